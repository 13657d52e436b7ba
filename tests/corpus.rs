//! Tests that need more than this repository, and so run only with `--ignored`.
//!
//! Those named `corpus_` read real definitions from TripleO and edpm-ansible, in the directory that
//! `CORPUS` names. Those with `schema` in their name need Python's jsonschema.

mod support;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value as Json;
use support::{Files, project, run};

/// Prints each file that the schema, its first argument, refuses.
const SCHEMA_CHECK: &str = "
import json, sys, jsonschema
schema = json.load(open(sys.argv[1]))
jsonschema.Draft7Validator.check_schema(schema)
for path in sys.argv[2:]:
    if not jsonschema.Draft7Validator(schema).is_valid(json.load(open(path))):
        print(path)
";

/// A `podman` command line, without the differences from the original's that are by design.
#[derive(Debug, PartialEq)]
struct CommandLine {
    flags: BTreeSet<(String, String)>,
    image_and_command: Vec<String>,
}

impl CommandLine {
    fn new(argv: &Json) -> Self {
        let argv: Vec<String> = serde_json::from_value(argv.clone()).unwrap();
        let words = argv.into_iter().skip_while(|word| !word.starts_with("--"));
        let mut words = words.peekable();
        let mut flags = BTreeSet::new();
        while let Some(word) = words.next_if(|word| word.starts_with("--")) {
            let flag = if let Some((flag, value)) = word.split_once('=') {
                normalised(flag, value)
            } else if ["--privileged", "--rm", "--tty"].contains(&word.as_str()) {
                normalised(&word, "True")
            } else {
                normalised(&word, &words.next().unwrap())
            };
            flags.extend(flag);
        }
        Self {
            flags,
            image_and_command: words.collect(),
        }
    }
}

/// One spelling for a flag, or `None` if it is not compared.
fn normalised(flag: &str, value: &str) -> Option<(String, String)> {
    let is_ignored = match flag {
        "--detach" | "--log-level" | "--annotation" | "--stop-timeout" => true,
        "--label" => value.starts_with("config_"),
        "--privileged" => value == "False",
        _ => false,
    };
    if is_ignored || value.is_empty() {
        return None;
    }
    let value = match flag {
        "--volume" => {
            let parts: Vec<&str> = value.split(':').map(without_final_slash).collect();
            parts.join(":")
        }
        "--security-opt" => value.replacen("label:", "label=", 1),
        _ => value.to_owned(),
    };
    Some((flag.replace("--healthcheck-command", "--health-cmd"), value))
}

fn without_final_slash(path: &str) -> &str {
    if path == "/" {
        return path;
    }
    path.trim_end_matches('/')
}

fn corpus() -> PathBuf {
    let dir = PathBuf::from(std::env::var_os("CORPUS").unwrap_or_default());
    assert!(
        dir.is_dir(),
        "set CORPUS to a directory of real definitions"
    );
    dir
}

fn find(dir: &Path, pattern: &str) -> Vec<PathBuf> {
    let paths = glob::glob(&format!("{}/{pattern}", dir.display())).unwrap();
    let paths: Vec<PathBuf> = paths.map(Result::unwrap).collect();
    assert!(!paths.is_empty(), "nothing matches {pattern}");
    paths
}

fn real_definitions() -> Vec<PathBuf> {
    let flavors = ["tripleo*", "edpm"].iter();
    let found = flavors.flat_map(|flavor| find(&corpus(), &format!("{flavor}/*/**/*.json")));
    found.collect()
}

fn refused_by_schema(files: &[PathBuf]) -> Vec<PathBuf> {
    let scratch = Files::new(&[("schema", &run(&["schema"]).stdout)]);
    let output = Command::new("python3")
        .args(["-c", SCHEMA_CHECK])
        .arg(scratch.path().join("schema"))
        .args(files)
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    let refused = String::from_utf8(output.stdout).unwrap();
    refused.lines().map(PathBuf::from).collect()
}

#[test]
#[ignore = "needs CORPUS, a directory of real definitions"]
fn corpus_is_valid_and_gets_no_warning() {
    let files = real_definitions();
    assert_eq!(files.len(), 300);
    let dirs: BTreeSet<&str> = files
        .iter()
        .map(|file| file.parent().unwrap().to_str().unwrap())
        .collect();
    let mut count = 0;
    for dir in dirs {
        let flavor = if dir.contains("/edpm/") {
            "edpm"
        } else {
            "tripleo"
        };
        let report = run(&["validate", dir, "--strict", "--json", "--flavor", flavor]).json();
        assert_eq!(report["failed"], false, "{report}");
        count += report["definitions"].as_u64().unwrap();
    }
    assert_eq!(count, 300);
}

#[test]
#[ignore = "needs CORPUS, a directory of real definitions"]
fn corpus_gives_the_same_commands_as_the_original() {
    let expected = std::fs::read(corpus().join("expected-argv.json")).unwrap();
    let expected: serde_json::Map<String, Json> = serde_json::from_slice(&expected).unwrap();
    assert_eq!(expected.len(), 265);
    for (file, theirs) in &expected {
        let path = corpus().join(file);
        let dir = path.parent().unwrap().to_str().unwrap();
        let name = path.file_name().unwrap().to_str().unwrap();
        let shown = run(&["show", dir, "--pattern", name, "--json", "--show-secrets"]).json();
        let mut ours = CommandLine::new(&shown["containers"][0]["argv"]);
        // The original's last release dropped this key in silence.
        ours.flags.retain(|(flag, _)| flag != "--memory");
        assert_eq!(ours, CommandLine::new(theirs), "{file}");
    }
}

#[test]
#[ignore = "needs CORPUS, and python3 with jsonschema"]
fn corpus_passes_the_schema() {
    assert_eq!(refused_by_schema(&real_definitions()), [] as [PathBuf; 0]);
}

#[test]
#[ignore = "needs python3 with jsonschema"]
fn the_schema_takes_rare_spellings_and_refuses_a_wrong_definition() {
    let rare = r#"{
        "image": "a", "healthcheck": false, "restart": "on-failure:3", "net": "backend:alias=db"
    }"#;
    let wrong = r#"{"image": "a", "volumes": {"a": 1}}"#;
    let scratch = Files::new(&[("rare.json", rare), ("wrong.json", wrong)]);
    assert_eq!(scratch.run("validate", &["--pattern=rare"]).code, 0);
    assert_eq!(scratch.run("validate", &["--pattern=wrong"]).code, 2);

    let mut files = find(project(), "tests/fixtures/definitions-1/*.json");
    files.extend(find(scratch.path(), "*.json"));
    let refused = refused_by_schema(&files);
    assert_eq!(refused, [scratch.path().join("wrong.json")]);
}
