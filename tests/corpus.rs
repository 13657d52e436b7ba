//! Real definitions from TripleO and edpm-ansible, which are not part of this repository. `CORPUS` names their directory.

mod support;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;
use support::run;

/// The test runner would swallow `eprintln!`.
fn left_out(why: &str) {
    std::io::stderr()
        .write_all(format!("LEFT OUT: {why}\n").as_bytes())
        .unwrap();
}

fn corpus(test: &str) -> Option<PathBuf> {
    let dir = std::env::var_os("CORPUS")
        .filter(|dir| !dir.is_empty())
        .map(PathBuf::from);
    if dir.is_none() {
        left_out(&format!(
            "{test} needs CORPUS, a directory of real definitions"
        ));
    }
    dir
}

fn definitions(corpus: &Path) -> Vec<PathBuf> {
    glob::glob(&format!("{}/*/*/**/*.json", corpus.display()))
        .unwrap()
        .map(Result::unwrap)
        .collect()
}

#[test]
fn every_real_definition_is_valid() {
    let Some(corpus) = corpus("validating real definitions") else {
        return;
    };
    let files = definitions(&corpus);
    let dirs: BTreeSet<&str> = files
        .iter()
        .map(|file| file.parent().unwrap().to_str().unwrap())
        .collect();
    let count = |dir: &str| {
        let report = run(&[
            "validate",
            dir,
            "--strict",
            "--json",
            "--flavor",
            if dir.contains("/edpm/") {
                "edpm"
            } else {
                "tripleo"
            },
        ])
        .json();
        assert_eq!(report["failed"], false, "{report}");
        report["definitions"].as_u64().unwrap()
    };
    assert_eq!(
        (files.len(), dirs.into_iter().map(count).sum::<u64>()),
        (300, 300)
    );
}

/// Flags as a set, then the image and the command. It drops the differences that are by design.
fn normalised(argv: &[&str]) -> (BTreeSet<(String, String)>, Vec<String>) {
    let mut words = argv
        .iter()
        .skip_while(|word| !word.starts_with("--"))
        .peekable();
    let mut flags = BTreeSet::new();
    while let Some(word) = words.next_if(|word| word.starts_with("--")) {
        let (flag, value) = match word.split_once('=') {
            Some(pair) => pair,
            None if ["--privileged", "--rm", "--tty"].contains(word) => (*word, "True"),
            None => (*word, *words.next().unwrap()),
        };
        let (flag, value) = match flag {
            "--detach" | "--log-level" | "--annotation" | "--stop-timeout" => continue,
            "--label" if value.starts_with("config_") => continue,
            "--privileged" if value == "False" => continue,
            _ if value.is_empty() => continue,
            "--healthcheck-command" => ("--health-cmd", value.to_owned()),
            "--volume" => (
                flag,
                value
                    .split(':')
                    .map(|part| {
                        if part == "/" {
                            part
                        } else {
                            part.trim_end_matches('/')
                        }
                    })
                    .collect::<Vec<_>>()
                    .join(":"),
            ),
            "--security-opt" => (flag, value.replacen("label:", "label=", 1)),
            _ => (flag, value.to_owned()),
        };
        flags.insert((flag.to_owned(), value));
    }
    (flags, words.map(|word| (*word).to_owned()).collect())
}

#[test]
fn our_commands_agree_with_the_originals() {
    let Some(corpus) = corpus("comparing commands with the original's") else {
        return;
    };
    let expected: Json =
        serde_json::from_slice(&std::fs::read(corpus.join("expected-argv.json")).unwrap()).unwrap();
    let words = |argv: &Json| {
        normalised(
            &argv
                .as_array()
                .unwrap()
                .iter()
                .map(|word| word.as_str().unwrap())
                .collect::<Vec<_>>(),
        )
    };
    for (file, theirs) in expected.as_object().unwrap() {
        let path = corpus.join(file);
        let (dir, name) = (
            path.parent().unwrap().to_str().unwrap(),
            path.file_name().unwrap().to_str().unwrap(),
        );
        let shown = run(&["show", dir, "--pattern", name, "--json", "--show-secrets"]).json();
        let ((mut flags, rest), theirs) = (words(&shown["containers"][0]["argv"]), words(theirs));
        // The original's last release dropped this key in silence.
        flags.retain(|(flag, _)| flag != "--memory");
        assert_eq!((flags, rest), theirs, "{file}");
    }
    assert_eq!(expected.as_object().unwrap().len(), 265);
}

#[test]
fn the_schema_takes_every_real_definition_and_refuses_a_wrong_one() {
    if std::env::var_os("NODE_TESTS").is_none() {
        return left_out("the schema test needs the Python jsonschema that `make test` installs");
    }
    let mut files = corpus("the schema's test on real definitions")
        .map(|corpus| definitions(&corpus))
        .unwrap_or_default();
    files.extend(
        glob::glob(&format!(
            "{}/tests/fixtures/definitions-1/*.json",
            support::project().display()
        ))
        .unwrap()
        .map(Result::unwrap),
    );
    let scratch = support::Files::new(&[
        ("schema", &run(&["schema"]).stdout),
        ("wrong", r#"{"image": "a", "volumes": {"a": 1}}"#),
        (
            "rare.json",
            r#"{"image": "a", "healthcheck": false, "restart": "on-failure:3", "net": "backend:alias=db"}"#,
        ),
    ]);
    assert_eq!(scratch.run("validate", &["--strict"]).code, 0);
    files.push(scratch.path().join("rare.json"));
    let passes = |files: &[PathBuf]| {
        let script = "import json, sys, jsonschema\nschema, *all = (json.load(open(path)) for path in sys.argv[1:])\n\
                      jsonschema.Draft7Validator.check_schema(schema)\n\
                      sys.exit(3 * any(not jsonschema.Draft7Validator(schema).is_valid(one) for one in all))";
        std::process::Command::new("python3")
            .args(["-c", script])
            .arg(scratch.path().join("schema"))
            .args(files)
            .status()
            .unwrap()
            .code()
    };
    assert_eq!(
        (passes(&files), passes(&[scratch.path().join("wrong")])),
        (Some(0), Some(3))
    );
}
