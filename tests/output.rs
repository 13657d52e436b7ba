//! What a command does when its report cannot be written.

mod support;

use std::fs::File;
use std::process::{Command, Stdio};

use support::{BINARY, Files};

const LOST: &str = "error: cannot write the report to standard output: No space left on device";

/// Runs the program with this standard output, and returns its exit status and standard error.
fn run_into(stdout: impl Into<Stdio>, arguments: &[&str]) -> (Option<i32>, String) {
    let output = Command::new(BINARY)
        .args(arguments)
        .stdout(stdout)
        .output()
        .unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn full_disk() -> File {
    File::options().write(true).open("/dev/full").unwrap()
}

fn closed_pipe() -> std::io::PipeWriter {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    writer
}

#[test]
fn a_full_disk_fails_a_command_and_a_closed_pipe_does_not() {
    let files = Files::new(&[("a.yml", "image: x")]);
    let dir = files.path().to_str().unwrap();
    let commands: [&[&str]; 7] = [
        &["validate", dir],
        &["validate", dir, "--json"],
        &["show", dir],
        &["show", dir, "--json"],
        &["graph", dir],
        &["schema"],
        &["completions", "bash"],
    ];
    for command in commands {
        let (status, stderr) = run_into(full_disk(), command);
        assert_eq!(status, Some(1), "{command:?}");
        assert_eq!(stderr.matches(LOST).count(), 1, "{command:?}: {stderr}");

        let (status, stderr) = run_into(closed_pipe(), command);
        assert_eq!(status, Some(0), "{command:?}");
        assert_eq!(stderr, "", "{command:?}");
    }
}

#[test]
fn bad_input_keeps_its_status_when_the_report_is_lost() {
    let files = Files::new(&[("a.yml", "image: [")]);
    let dir = files.path().to_str().unwrap();
    let (status, stderr) = run_into(full_disk(), &["validate", dir, "--json"]);
    assert_eq!(status, Some(2));
    assert!(stderr.contains(LOST), "{stderr}");
}

#[test]
fn the_ansible_module_says_that_its_answer_was_lost() {
    let files = Files::new(&[("arguments", "{}")]);
    let path = files.path().join("arguments");
    let path = path.to_str().unwrap();
    for command in [&[path][..], &["module", path]] {
        let (status, stderr) = run_into(full_disk(), command);
        assert_eq!(status, Some(1), "{command:?}");
        assert!(stderr.contains(LOST), "{command:?}: {stderr}");
    }
}
