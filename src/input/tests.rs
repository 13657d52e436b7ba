//! What a load reads, and that no diagnostic shows a secret, however the file is broken.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::{Loaded, Selection, defines, load};

/// Every secret below has this letter, and nothing else has. It stands at both ends of each word,
/// so that half of one is noticed too.
const CANARY: char = 'Q';

const YAML_DEFINITIONS: &[&str] = &[
    "image: a\nstart_order: 1\nenvironment:\n  A: QQ1QQ\n  B: \"QQ: QQ\"\n  timeout: QQ2QQ\n\
     user: 'b'\nvolumes:\n  - /a:/b\n",
    "image: a\nvolumes:\n- /a:/b\nenvironment:\n- A=QQ1QQ\n- b=QQ,QQ\n- \"C=QQ QQ\"\n\
     notify:\n- x\n",
    "image: a\nx-common: &common\n  A: &one QQ1QQ\n  KEY: |\n    QQ2QQ\n    QQ3QQ: QQ\n    \
     retries: QQ4QQ\n    QQ5QQ==\nenvironment:\n  <<: *common\n  B: *one\nstart_order: 1\n",
    "image: \"a\"\nafter: [x]\nenv:\n  A: QQ1QQ\n    QQ2QQ\n  B: >-\n    QéQ\n    QéQ\n  \
     C: 'QQ`QQ`QQ'\nhealthcheck:\n  test: x\n  interval: 1s\n",
    "{image: a, ports: ['80'], environment: {A: QQ1QQ, B: 'QQ,QQ', C: \"QQ}QQ\"}, retries: 1}\n",
    "image: a\nextra_hosts:\n  h: 192.0.2.1\nenvironment:\n  A: &shared QQ1QQ\n  \
     URL: mysql://u:QQ2QQ@db/x\nexit_codes: [*shared]\n",
];

const JSON_DEFINITIONS: &[&str] = &[
    r#"{"image": "a", "environment": {"A": "QQ1QQ", "B": "QQ\"QQ", "C": "QQ},QQ"}, "cpus": 1}"#,
    "{\n  \"volumes\": [\n    \"/a:/b\"\n  ],\n  \"env\": [\n    \"A=QQ1QQ\",\n    \
     \"b=QQ\\nQQ\"\n  ],\n  \"image\": \"a\"\n}\n",
    "{\n  \"command\": [\"db\", \"-pQQ1QQ\"],\n  \"environment\": {\n    \"A\": \"QéQ\",\n    \
     \"timeout\": \"QQ2QQ\"\n  },\n  \"image\": \"a\"\n}\n",
];

const YAML_OVERRIDES: &[&str] = &[
    "a:\n  image: b\n  environment:\n    A: QQ1QQ\n    KEY: |\n      QQ2QQ:\n        QQ: QQ\n      \
     QQ3QQ: QQ\n    timeout: QQ4QQ\n  retries: 1\n",
    "a:\n  volumes:\n  - /a:/b\n  env:\n  - A=QQ1QQ\n  - \"b=QQ QQ\"\n",
];

const JSON_OVERRIDES: &[&str] =
    &[r#"{"a": {"image": "b", "environment": {"A": "QQ1QQ", "B": "QQ\\QQ"}, "retries": 1}}"#];

/// One slip of an editor, a template or a merge.
#[derive(Clone, Debug)]
enum Damage {
    Insert(Index, &'static str),
    DeleteCharacter(Index),
    CutOff(Index),
    DeleteLine(Index),
    RepeatLine(Index),
    /// Gives a line this much indentation.
    Indent(Index, usize),
    /// Takes all indentation from this line on.
    Flatten(Index),
}

impl Damage {
    fn apply(&self, text: &str) -> String {
        let mut characters: Vec<String> = text.chars().map(String::from).collect();
        let mut lines: Vec<String> = text.split_inclusive('\n').map(String::from).collect();
        if lines.is_empty() {
            return String::new();
        }
        match self {
            Self::Insert(at, junk) => {
                characters.insert(at.index(characters.len()), (*junk).to_owned());
                return characters.concat();
            }
            Self::DeleteCharacter(at) => {
                at.get_mut(&mut characters).clear();
                return characters.concat();
            }
            Self::CutOff(at) => return characters[..at.index(characters.len())].concat(),
            Self::DeleteLine(at) => at.get_mut(&mut lines).clear(),
            Self::RepeatLine(at) => {
                let line = at.get_mut(&mut lines);
                *line = line.repeat(2);
            }
            Self::Indent(at, width) => {
                let line = at.get_mut(&mut lines);
                *line = " ".repeat(*width) + line.trim_start_matches(' ');
            }
            Self::Flatten(at) => {
                let first = at.index(lines.len());
                for line in &mut lines[first..] {
                    *line = line.trim_start_matches(' ').to_owned();
                }
            }
        }
        lines.concat()
    }
}

fn any_damage() -> impl Strategy<Value = Vec<Damage>> {
    const JUNK: &[&str] = &[
        "\"", "'", "`", ":", ": ", ",", "{", "}", "[", "]", "\n", "\t", " ", "#", "- ", "&", "*",
        "!", "|", "\\", "@", "%", "? ", "{{ ", "\u{a0}", "\u{201d}", "\0", "\n---\n",
    ];
    let place = any::<Index>;
    let one = prop_oneof![
        4 => (place(), select(JUNK)).prop_map(|(at, junk)| Damage::Insert(at, junk)),
        2 => place().prop_map(Damage::DeleteCharacter),
        1 => place().prop_map(Damage::CutOff),
        2 => place().prop_map(Damage::DeleteLine),
        1 => place().prop_map(Damage::RepeatLine),
        3 => (place(), 0..7_usize).prop_map(|(at, width)| Damage::Indent(at, width)),
        1 => place().prop_map(Damage::Flatten),
    ];
    prop::collection::vec(one, 1..4)
}

/// A file's path, and its text before the damage.
fn any_file() -> impl Strategy<Value = (&'static str, &'static str)> {
    prop_oneof![
        6 => (Just("step/a.yml"), select(YAML_DEFINITIONS)),
        2 => (Just("step/a.json"), select(JSON_DEFINITIONS)),
        2 => (Just("overrides.yml"), select(YAML_OVERRIDES)),
        1 => (Just("overrides.json"), select(JSON_OVERRIDES)),
    ]
}

fn write(root: &Path, name: &str, text: &str) {
    let path = root.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}

/// Loads a step with this one definition, or with a sound one and this overrides file.
fn load_file(name: &str, text: &str) -> Loaded {
    let root = tempfile::tempdir().unwrap();
    let mut selection = Selection {
        dir: root.path().join("step"),
        ..Selection::default()
    };
    write(root.path(), name, text);
    if name.starts_with("overrides") {
        write(root.path(), "step/a.yml", "image: a");
        selection.override_file = Some(root.path().join(name));
    }
    load(&selection)
}

/// All that the diagnostics show, apart from their paths.
fn shown(loaded: &Loaded) -> String {
    let mut text = String::new();
    for diagnostic in &loaded.diagnostics {
        let excerpt = diagnostic.place.as_ref().map_or("", |place| &place.excerpt);
        text += &format!("{}\n{excerpt}\n{}\n", diagnostic.message, diagnostic.remedy);
    }
    text
}

proptest! {
    #![proptest_config(crate::seeded(5000))]

    #[test]
    fn no_damage_reveals_a_secret((name, sound) in any_file(), damage in any_damage()) {
        let mut text = sound.to_owned();
        for slip in &damage {
            text = slip.apply(&text);
        }
        let shown = shown(&load_file(name, &text));
        prop_assert!(!shown.contains(CANARY), "{name}:\n{text}\nshows:\n{shown}");
    }
}

#[test]
fn what_is_known_to_be_safe_is_shown_and_the_rest_is_masked() {
    let cases = [
        (
            "step/a.json",
            r#"{"env": {"A": "x"}, "image": "a", "cpus": "many"}"#,
            "`many` is not",
            r#"{"env": {"***"}, "image": "a", "cpus": "many"}"#,
        ),
        (
            "step/a.json",
            r#"{"user": "nova", "env": {"A": "nova"}, "imag": 1}"#,
            "unknown key `imag`",
            r#"{"user": "***", "env": {"***"}, "imag": ***}"#,
        ),
        (
            "step/a.json",
            r#"{"image": "a" "env": {"A": "test"}}"#,
            "expected `,` or `}`",
            r#"{"image": "***" "env": {"***"}}"#,
        ),
        (
            "step/a.yml",
            "image: a\nenv: {A: &a hunter2}\nafter: [*a]",
            "this step has no `***`",
            "after: [***]",
        ),
        (
            "step/a.yml",
            "image: a\nenv: {A: hunter2}\nafter: [b]",
            "this step has no `b`",
            "after: [b]",
        ),
        (
            "step/a.json",
            r#"{"image": "a", "A": "x", "timeout": "hunter2"}"#,
            "timeout: `***` is not",
            r#"{"image": "a", "A": "***", "timeout": "***"}"#,
        ),
        (
            "step/a.yml",
            "image: a\nvolumes:\n  - A=hunter2",
            "`***` is not",
            "  - ***",
        ),
    ];
    for (name, text, message, excerpt) in cases {
        let diagnostic = &load_file(name, text).diagnostics[0];
        assert!(diagnostic.message.contains(message), "{diagnostic:?}");
        assert_eq!(diagnostic.place.as_ref().unwrap().excerpt, excerpt);
    }
}

#[test]
fn a_load_lists_the_files_that_it_read() {
    let root = tempfile::tempdir().unwrap();
    let read = [
        ("overrides.yml", "a: {user: b}"),
        ("step_1/a.yml", "image: a\nafter: b"),
        ("step_1/b.json", "{"),
        ("step_2/a.yml", "image: a"),
    ];
    for (name, text) in read {
        write(root.path(), name, text);
    }
    write(root.path(), "step_1/notes.txt", "");
    write(root.path(), "step_2/c.yml", "image: a");
    let step = root.path().join("step_1");
    let loaded = load(&Selection {
        dir: step.clone(),
        patterns: vec![glob::Pattern::new("a").unwrap()],
        override_file: Some(root.path().join("overrides.yml")),
        ..Selection::default()
    });
    assert_eq!(loaded.files, read.map(|(name, _)| root.path().join(name)));
    let has = |name| defines(&step, &Default::default(), name);
    assert!(has("b") && has("c") && !has("notes"));
}

#[test]
fn a_service_boots_after_the_services_behind_its_jobs() {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("app", "restart: always\nafter: [migrate, queue]"),
        ("migrate", "after: [prepare, db]"),
        ("prepare", "after: [migrate, cache]"),
        ("db", "restart: always\nafter: [disk]"),
        ("cache", "restart: always"),
        ("disk", "restart: always"),
        ("queue", "restart: always"),
    ] {
        write(
            root.path(),
            &format!("{name}.yml"),
            &format!("image: a\n{text}"),
        );
    }
    // The two jobs form a cycle, which is no error while they are left out.
    let loaded = load(&Selection {
        dir: root.path().to_owned(),
        patterns: vec![glob::Pattern::new("app").unwrap()],
        ..Selection::default()
    });
    assert!(loaded.is_valid());
    let app = loaded.steps[0].definition("app").unwrap();
    assert_eq!(app.boot_after, ["cache", "db", "queue"]);
}
