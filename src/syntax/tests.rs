//! The readers against Python itself, and against damaged input.

use std::io::{Seek, Write};
use std::process::Command;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value as Json, json};

use super::{literal, python, yaml};
use crate::spec::keys::KEYS;
use crate::{fuzzing, seeded};

/// Characters whose Unicode category has not changed between any Python's tables and Rust's.
const TEXT: &str = "[\\x00-\\x{17f}'\"\\\\\u{301}\u{200b}\u{2028}\u{3000}\u{4e2d}\u{e000}\
    \u{feff}\u{1f600}\u{10ffff}]{0,12}";

/// Fragments of the small syntaxes that values are written in.
const WORD: &str = "(/[a-c]/?|[0-9]{1,3}|[:=,. -]|ro|host|container|type=bind|src|dst|nofile|\
    label|[smg]|CMD|true|%|\\\\){1,6}";

/// Prints two lines for each line of JSON: its `repr`, and Python's own JSON for it.
const PYTHON_SCRIPT: &str = r"
import json, sys
for line in sys.stdin.buffer.read().split(b'\n'):
    value = json.loads(line)
    sys.stdout.buffer.write(f'{value!r}\n{json.dumps(value)}\n'.encode())
";

fn any_json() -> impl Strategy<Value = Json> {
    let floats = prop_oneof![
        proptest::num::f64::NORMAL,
        -1e6..1e6,
        (-25..25).prop_map(|power| 10_f64.powi(power))
    ];
    let leaf = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::from),
        any::<i64>().prop_map(Json::from),
        floats.prop_map(Json::from),
        TEXT.prop_map(Json::from),
    ];
    leaf.prop_recursive(3, 24, 5, |inner| {
        let map = prop::collection::btree_map(TEXT, inner.clone(), 0..5).prop_map(|map| json!(map));
        prop_oneof![prop::collection::vec(inner, 0..5).prop_map(Json::from), map]
    })
}

fn ask_python(documents: &[String]) -> String {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(documents.join("\n").as_bytes()).unwrap();
    input.rewind().unwrap();
    let output = Command::new("python3")
        .args(["-c", PYTHON_SCRIPT])
        .stdin(input)
        .output()
        .expect("this test needs python3");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn literals_are_written_and_read_as_python_does() {
    let mut runner = TestRunner::new(seeded(1));
    let strategy = any_json();
    let documents: Vec<String> = (0..2000)
        .map(|_| {
            strategy
                .new_tree(&mut runner)
                .unwrap()
                .current()
                .to_string()
        })
        .collect();
    let answers = ask_python(&documents);
    let answers: Vec<&str> = answers.split_terminator('\n').collect();
    assert_eq!(answers.len(), documents.len() * 2);
    for (document, answer) in documents.iter().zip(answers.chunks(2)) {
        for spelling in [document.as_str(), answer[0], answer[1]] {
            assert_eq!(
                python::repr(&literal::read_python(spelling).unwrap()),
                answer[0],
                "reading {spelling}"
            );
        }
    }
}

fn almost_a_definition() -> impl Strategy<Value = Json> {
    let key = prop::sample::select(KEYS.iter().map(|key| key.name).collect::<Vec<_>>());
    let value = prop_oneof![
        4 => WORD.prop_map(Json::from),
        2 => prop::collection::vec(WORD, 0..3).prop_map(Json::from),
        1 => any_json(),
    ];
    prop::collection::btree_map(key, value, 1..3).prop_map(|map| json!(map))
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_definition_is_refused_or_survives_storage(definition in almost_a_definition()) {
        fuzzing::literal(&definition.to_string());
        fuzzing::yaml(&format!("{definition:#}"));
    }

    #[test]
    fn any_lines_are_read_without_a_panic(text in "(\\[A]\n|K=|[\n\r\\\\'\" %$#é]|--name|x2|:80){0,24}") {
        fuzzing::lines(&text);
    }

    #[test]
    fn damaged_text_is_refused_without_a_panic(
        definition in almost_a_definition(),
        at: prop::sample::Index,
        junk in "[\\[\\]{}:,'\"\\\\&*!#\n\té-]{0,3}",
    ) {
        let mut text = format!("{definition:#}");
        let at = text.floor_char_boundary(at.index(text.len()));
        text.replace_range(at..text.ceil_char_boundary(at + 1), &junk);
        fuzzing::literal(&text);
        fuzzing::yaml(&text);
    }
}

#[test]
fn yaml_keeps_what_it_would_respell_and_merges_anchors() {
    let tree = yaml::read("base: &b {a: 1.10, b: 007, c: 2, d: no}\nuse: {<<: *b, c: ~}").unwrap();
    assert_eq!(
        python::repr(tree.get("use").unwrap()),
        "{'c': None, 'a': '1.10', 'b': '007', 'd': 'no'}"
    );
}
