//! What must hold of the parsers for any input. The fuzz targets and the seeded property tests both call these.

use crate::compat::flavor::FLAVORS;
use crate::input::{Override, excerpt};
use crate::spec::definition::Definition;
use crate::spec::settings::{Findings, Settings};
use crate::spec::unit_file;
use crate::syntax::{Node, Problem, literal, python, yaml};

/// JSON and Python literals: what is read is written so that it reads back the same.
pub fn literal(text: &str) {
    if let Ok(tree) = literal::read_python(text) {
        let written = python::repr(&tree);
        assert_eq!(
            literal::read_python(&written).map(|again| python::repr(&again)),
            Ok(written)
        );
    }
    let _ = Override::parse(text);
    definition(text, literal::read_json(text));
}

pub fn yaml(text: &str) {
    definition(text, yaml::read(text));
}

/// Every problem can be shown, and valid settings survive the state directory and stay on their own lines of a unit.
fn definition(text: &str, tree: Result<Node, Problem>) {
    let mut findings = Findings::default();
    let settings = tree
        .map(|tree| Settings::parse(&tree, &mut findings))
        .unwrap_or_else(|problem| {
            findings.errors.push(problem);
            Settings::default()
        });
    for problem in findings.errors.iter().chain(&findings.warnings).take(3) {
        assert!(
            !excerpt::place(text, problem.at)
                .excerpt
                .contains(char::is_control)
        );
    }
    if findings.errors.is_empty() {
        let stored = serde_json::json!(settings);
        assert_eq!(
            serde_json::from_value::<Settings>(stored).ok().as_ref(),
            Some(&settings)
        );
        let settings = Settings {
            systemd_exec_flags: Default::default(),
            ..settings
        };
        let unit = unit_file::render(
            &Definition {
                name: "x".to_owned(),
                settings,
                ..Definition::default()
            },
            FLAVORS[0],
        );
        assert_eq!(
            unit.lines()
                .filter(|line| line.starts_with('[') || line.ends_with('\\'))
                .count(),
            3
        );
    }
}
