//! What must hold of the parsers for any input. The fuzz targets and the seeded property tests
//! both call these, and a panic is a finding.

use crate::compat::flavor::FLAVORS;
use crate::input::safe_words::{Nesting, SafeWords, redact};
use crate::input::{Override, Selection, excerpt, load};
use crate::observe::env_file;
use crate::spec::definition::Definition;
use crate::spec::quadlet::Command;
use crate::spec::quadlet::syntax::{Document, expand, split_words};
use crate::spec::realm::Realm;
use crate::spec::settings::{Findings, Settings};
use crate::spec::unit_file;
use crate::spec::values::{Calendar, IpRange, Listener, Scalar, Subnet};
use crate::syntax::{Node, Problem, literal, python, yaml};

/// Reads the text as a Python literal, an override and a JSON definition.
pub fn literal(text: &str) {
    if let Ok(tree) = literal::read_python(text) {
        let written = python::repr(&tree);
        let read_back = literal::read_python(&written).map(|again| python::repr(&again));
        assert_eq!(read_back, Ok(written));
    }
    if let Err(message) = Override::parse(text) {
        assert!(message.contains("override"));
    }
    check_definition(text, literal::read_json(text), Nesting::Brackets);
}

/// Reads the text as a YAML definition.
pub fn yaml(text: &str) {
    check_definition(text, yaml::read(text), Nesting::Indentation);
}

/// Reads the text in the syntaxes that go line by line: a unit or Quadlet file, an env file, and
/// the values within those.
pub fn lines(text: &str) {
    let realm = Realm::system();
    let document = Document::parse(text);
    let count = text.split('\n').count();
    assert!(
        document
            .bad_lines
            .iter()
            .all(|line| (1..=count).contains(line))
    );
    for found in &document.assignments {
        assert!((1..=count).contains(&found.line));
        let words = split_words(&found.value).unwrap_or_default();
        let expanded = words
            .iter()
            .filter_map(|word| expand(word, "a@b.service", &realm));
        let command = Command::new(expanded.collect(), true, words.last().map(String::as_str));
        assert_ne!(command.has_created(&command.words), Some(false));
        check_is_spelled_as_read::<Calendar>(&found.value);
        check_is_spelled_as_read::<Listener>(&found.value);
        check_is_spelled_as_read::<Subnet>(&found.value);
        check_is_spelled_as_read::<IpRange>(&found.value);
    }
    if let Ok(file) = env_file::parse(text.as_bytes()) {
        assert!(
            file.variables
                .keys()
                .all(|name| !name.is_empty() && !name.contains(['=', '\n']))
        );
    }
}

/// Reads the text as a Compose file, and as the `.env` beside it.
pub fn compose(text: &str) {
    // A build's context is read whole, and could be any directory of this machine.
    if text.contains("build") {
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let selection = Selection {
        dir: dir.path().to_owned(),
        ..Selection::default()
    };
    for (main, dotenv) in [
        (text, ""),
        ("services: {a: {image: a, env_file: .env}}", text),
    ] {
        std::fs::write(dir.path().join("compose.yaml"), main).unwrap();
        std::fs::write(dir.path().join(".env"), dotenv).unwrap();
        let loaded = load(&selection);
        for definition in loaded
            .steps
            .iter()
            .flat_map(|it| &it.definitions)
            .filter(|_| loaded.is_valid())
        {
            check_survives_storage(&definition.settings);
        }
    }
}

fn check_is_spelled_as_read<T: Scalar>(text: &str) {
    if let Some(value) = T::read(text) {
        assert!(T::read(&value.to_string()) == Some(value));
    }
}

fn check_definition(text: &str, tree: Result<Node, Problem>, nesting: Nesting) {
    let tree = match tree {
        Ok(tree) => tree,
        Err(problem) => return check_can_be_shown(text, &problem, &SafeWords::default()),
    };
    let mut findings = Findings::default();
    let settings = Settings::parse(&tree, &mut findings);
    let safe = SafeWords::of_definition(&tree, nesting);
    for problem in findings.errors.iter().chain(&findings.warnings).take(3) {
        check_can_be_shown(text, problem, &safe);
    }
    if findings.errors.is_empty() {
        check_survives_storage(&settings);
        check_keeps_to_its_lines_of_a_unit(settings);
    }
}

fn check_can_be_shown(text: &str, problem: &Problem, safe: &SafeWords) {
    let place = excerpt::place(text, problem.at, safe);
    assert!(!place.excerpt.contains(char::is_control));
    assert!(place.caret <= place.excerpt.chars().count());
    assert!(!redact(&problem.message, &[safe]).is_empty());
}

fn check_survives_storage(settings: &Settings) {
    let stored = serde_json::json!(settings);
    let read_back = serde_json::from_value::<Settings>(stored).ok();
    assert_eq!(read_back.as_ref(), Some(settings));
}

/// No value may open a section or continue a line, so only the unit's three headings remain.
fn check_keeps_to_its_lines_of_a_unit(mut settings: Settings) {
    // These are checked with the rules between keys, which do not run here.
    settings.systemd_exec_flags.0.clear();
    let definition = Definition {
        name: "x".to_owned(),
        settings,
        ..Definition::default()
    };
    let unit = unit_file::render(&definition, FLAVORS[0], &Realm::system());
    let structural = unit
        .lines()
        .filter(|line| line.starts_with('[') || line.ends_with('\\'));
    assert_eq!(structural.count(), 3);
}
