//! Holds our reading of Compose projects against `docker-compose config`.
//!
//! Each side's answer is turned into plain facts, such as `shop-db-1 --env=A=1`, and the two sets must be equal.
//! These tests need `packaging/install-tools compose`, and so run only with `--ignored`.

#[path = "compose_oracle/generated.rs"]
mod generated;
#[path = "compose_oracle/ours.rs"]
mod ours;
mod support;
#[path = "compose_oracle/theirs.rs"]
mod theirs;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use serde_json::Value as Json;
use support::{BINARY, Files, project};

type Facts = BTreeSet<String>;

/// Both programs get these variables, and no others.
const ENVIRONMENT: [(&str, &str); 3] = [
    ("HOME", "/home/lab"),
    ("FROM_CALLER", "caller"),
    ("EMPTY", ""),
];

/// What a program prints in a project's directory, or else its complaint.
fn ask(program: &Path, arguments: &[&str], dir: &Path) -> Result<Json, String> {
    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir(dir)
        .env_clear()
        .envs(ENVIRONMENT)
        .env("PWD", dir);
    let output = command
        .output()
        .expect("run `packaging/install-tools compose`");
    serde_json::from_slice(&output.stdout)
        .ok()
        .filter(|_| output.status.success())
        .ok_or_else(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

/// Whether both take the project, which they then read alike, or both refuse it. An error says how they differ.
fn compare(dir: &Path) -> Result<bool, String> {
    let dir = dir.canonicalize().unwrap();
    let oracle = project().join("target/tools/compose/docker-compose");
    let their_answer = ask(&oracle, &["config", "--format", "json"], &dir);
    let our_answer = ask(
        BINARY.as_ref(),
        &["show", ".", "--json", "--show-secrets"],
        &dir,
    );
    match (their_answer, our_answer) {
        (Err(_), Err(_)) => Ok(false),
        (Ok(_), Err(why)) => Err(format!("only we refuse it:\n{why}")),
        (Err(why), Ok(_)) => Err(format!("only docker-compose refuses it:\n{why}")),
        (Ok(config), Ok(shown)) => {
            let (theirs, ours) = (theirs::facts(&config), ours::facts(&shown));
            let missing = theirs
                .difference(&ours)
                .map(|it| format!("theirs: {it:?}\n"));
            let extra = ours
                .difference(&theirs)
                .map(|it| format!("ours:   {it:?}\n"));
            let differences = String::from_iter(missing.chain(extra));
            if differences.is_empty() {
                Ok(true)
            } else {
                Err(differences)
            }
        }
    }
}

#[test]
#[ignore = "it needs docker-compose"]
fn the_example_is_read_alike() {
    assert_eq!(
        compare(&project().join("config-examples/compose")),
        Ok(true)
    );
}

#[test]
#[ignore = "it needs docker-compose"]
fn generated_projects_are_read_alike() {
    let count: u64 = std::env::var("COMPOSE_PROJECTS").map_or(300, |it| it.parse().unwrap());
    let mut taken = 0;
    let mut failures = Vec::new();
    for seed in 0..count {
        let files = Files::new(&[]);
        let texts = generated::project(seed);
        texts
            .iter()
            .for_each(|(name, text)| files.write(&format!("My Shop/{name}"), text));
        match compare(&files.path().join("My Shop")) {
            Ok(is_taken) => taken += u64::from(is_taken),
            Err(difference) => {
                let listing = texts
                    .iter()
                    .filter(|_| failures.is_empty())
                    .map(|(name, text)| format!("--- {name}\n{text}\n"));
                failures.push(format!(
                    "seed {seed}: {difference}{}",
                    String::from_iter(listing)
                ));
            }
        }
    }
    assert!(
        failures.is_empty(),
        "{} differ\n{}",
        failures.len(),
        failures.join("\n")
    );
    assert!(
        taken > count / 2 && taken < count,
        "{taken} of {count} are valid"
    );
}

#[test]
#[ignore = "it needs docker-compose and CORPUS"]
fn corpus_projects_are_read_alike() {
    let root = Path::new(&std::env::var("CORPUS").unwrap()).join("compose");
    let dirs = Vec::from_iter(
        root.read_dir()
            .unwrap()
            .map(|it| it.unwrap().path())
            .filter(|it| it.is_dir()),
    );
    let results = dirs.iter().map(|dir| (dir, compare(dir)));
    let failures = Vec::from_iter(results.filter(|(_, it)| *it != Ok(true)).map(|(dir, it)| {
        format!(
            "{}: {}",
            dir.display(),
            it.err().unwrap_or("both refuse it".to_owned())
        )
    }));
    assert!(
        failures.is_empty() && !dirs.is_empty(),
        "{}",
        failures.join("\n")
    );
    println!("{} projects agree", dirs.len());
}
