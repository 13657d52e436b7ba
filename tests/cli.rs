//! The commands that need no node, on valid files, through the real binary.

mod support;

use std::process::Command;

use serde_json::{Value as Json, json};
use support::{BINARY, Files, project, run};

const CLEAN_JSON: &str = concat!(
    r#"{"image": "a", "tty": true, "cpus": 2, "volumes": ["/a:/b"], "#,
    r#""environment": {"N": "1", "B": "True"}}"#
);
const LOOSE_JSON: &str = concat!(
    r#"{"env": ["B=True", "N=1"], "volume": "/a/:/b/", "cpus": "2", "tty": "yes", "#,
    r#""image": "a", "user": ""}"#
);
const CLEAN_YAML: &str =
    "image: a\ntty: true\ncpus: 2\nvolumes:\n  - /a:/b\nenvironment:\n  N: 1\n  B: true\n";

fn fingerprint(name: &str, content: impl AsRef<[u8]>) -> String {
    let files = Files::new(&[]);
    files.write(name, content);
    let shown = files.run("show", &["--json"]).json();
    let fingerprint = shown["containers"][0]["fingerprint"].as_str();
    fingerprint.unwrap_or_else(|| panic!("{shown}")).to_owned()
}

#[test]
fn files_as_people_save_them_give_one_fingerprint() {
    let expected = fingerprint("x.json", CLEAN_JSON);
    assert!(expected.starts_with("sha256:"));
    let windows_json = format!("\u{feff}{}\r\n", CLEAN_JSON.replace(", ", ",\r\n\t"));
    let windows_yaml = format!("\u{feff}---\n{}", CLEAN_YAML.trim_end()).replace('\n', "\r\n");
    let idle_keys = r#"{"start_order": 3, "depends_on": "y", "cpuset_cpus": "all", "x-note": 1, "#;
    for (name, text) in [
        ("x.json", windows_json.as_str()),
        ("x.json", LOOSE_JSON),
        ("x.json", &CLEAN_JSON.replacen('{', idle_keys, 1)),
        ("x.JSON", CLEAN_JSON),
        ("x.yml", CLEAN_YAML),
        ("x.YML", CLEAN_YAML),
        ("x.yaml", &windows_yaml),
        ("x.yml", &CLEAN_YAML.replace("  ", "\t")),
        ("x.yml", &CLEAN_YAML.replace('\n', "\r")),
    ] {
        assert_eq!(fingerprint(name, text), expected, "{text}");
    }
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let utf16: Vec<u8> = windows_json.encode_utf16().flat_map(to_bytes).collect();
        assert_eq!(fingerprint("x.json", utf16), expected);
    }
    let changed = CLEAN_JSON.replace("\"1\"", "\"2\"");
    assert_ne!(fingerprint("x.json", changed), expected);
}

#[test]
fn healthcheck_spellings_mean_what_they_did() {
    for (keys, expected) in [
        ("healthcheck: false", "--health-cmd=none"),
        (
            "check_interval: 60\nhealthcheck: {test: x, interval: 10s, retries: 2}",
            "--health-interval=60s --health-retries=2",
        ),
    ] {
        let files = Files::new(&[("a.yml", &format!("image: a\n{keys}"))]);
        let shown = files.run("show", &[]).stdout;
        assert!(shown.contains(expected), "{shown}");
    }
}

#[test]
fn leftovers_are_not_definitions() {
    let files = Files::new(&[("a.json", r#"{"image": "a"}"#)]);
    for leftover in [
        "a.json~",
        ".a.json.swp",
        ".#a.json",
        "#a.json#",
        "a.json.rpmnew",
        "a.yml.dpkg-old",
        "a.json.bak",
        "hashed-a.json",
    ] {
        files.write(leftover, "{");
    }
    let output = files.run("validate", &["--strict"]);
    assert_eq!(output.stdout, "Valid: 1 definition in 1 step.\n");
}

#[test]
fn a_printed_command_reads_back_word_for_word() {
    let words = [
        "a b",
        "it's",
        "$HOME `id`",
        "line\nbreak\u{1b}",
        "back\\slash",
        "",
        "*",
        "é",
    ];
    let definition = json!({"image": "IMAGE", "command": words}).to_string();
    let shown = Files::new(&[("a.json", &definition)]).run("show", &[]);
    let command_line = shown.stdout.lines().nth(1).unwrap();
    let (_, command) = command_line.split_once(" IMAGE ").unwrap();
    let echoed = Command::new("bash")
        .args(["-c", &format!("printf '%s\\0' {command}")])
        .output()
        .unwrap();
    let echoed = String::from_utf8(echoed.stdout).unwrap();
    assert_eq!(echoed.split_terminator('\0').collect::<Vec<_>>(), words);
}

/// Containers carry these fingerprints, so a difference here would restart them on an upgrade.
#[test]
fn fingerprints_and_units_of_earlier_releases_hold() {
    assert_holds("tests/fixtures/definitions-1");
    assert_holds("tests/fixtures/definitions-1-stacks");
}

fn assert_holds(fixture: &str) {
    let shown = run(&["show", fixture, "--json"]).json();
    let shown = shown["containers"].as_array().unwrap();
    let golden = std::fs::read(project().join(format!("{fixture}.json"))).unwrap();
    let golden: Vec<Json> = serde_json::from_slice(&golden).unwrap();
    assert_eq!(shown.len(), golden.len());
    for (now, then) in shown.iter().zip(&golden) {
        assert_eq!(now["name"], then["name"]);
        assert_eq!(now["fingerprint"], then["fingerprint"]);
        // A socket that differed would be closed at the next replacement.
        assert_eq!(now["socket"], then["socket"]);
        // A unit is rewritten in place, and may gain lines. It still says all that it said, but for
        // the commands that named a container by what could be an ID, or that run a scheduled job.
        let name = now["name"].as_str().unwrap();
        let mut lines = now["unit"].as_str().unwrap_or_default().lines();
        for line in then["unit"].as_str().unwrap_or_default().lines() {
            let named_an_id = name == "db" && line.split(' ').any(|word| word == name);
            let is_reworded = line.starts_with("Exec") && (named_an_id || now["timer"].is_string());
            // `show` gives a new container's unit. One that exists keeps its own PID file.
            let renamed = line.replace("PIDFile=/run/", "PIDFile=/run/container-");
            let is_kept = is_reworded || lines.any(|it| it == line || it == renamed);
            assert!(is_kept, "{name} has lost {line}");
        }
    }
}

/// Whether an error is printed in colour when only these variables are set.
fn is_coloured(variables: &[(&str, &str)]) -> bool {
    let files = Files::new(&[("a.json", "{")]);
    let output = Command::new(BINARY)
        .arg("validate")
        .arg(files.path())
        .env_clear()
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    output.stderr.contains(&0x1b)
}

#[test]
fn colour_follows_the_environment() {
    assert!(!is_coloured(&[]));
    assert!(is_coloured(&[("CLICOLOR_FORCE", "1")]));
    assert!(!is_coloured(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]));
}

#[test]
fn bad_usage_is_json_when_json_was_asked_for() {
    let output = run(&["apply", ".", "--json", "--concurrency", "0"]);
    assert_eq!(output.code, 2);
    let error = output.json()["errors"][0].to_string();
    assert!(error.contains("--concurrency"), "{error}");
    assert_eq!(run(&["apply", "/no/such/directory"]).code, 2);
}

#[test]
fn graphs_are_drawn_in_each_format() {
    for (format, expected) in [
        ("text", "db (service)\n    └─ healthy: migrate (job)\n"),
        ("mermaid", "s1e0 -.->|notify| s1e3"),
        ("dot", "s1e2 -> s1e4 [label=failure, style=solid];"),
    ] {
        let drawn = run(&["graph", "config-examples", "--format", format]).stdout;
        assert!(drawn.contains(expected), "{drawn}");
    }
}
