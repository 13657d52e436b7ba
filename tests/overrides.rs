//! Overrides change what they match, and one that matches nothing is reported.

mod support;

use support::Files;

fn databases() -> Files {
    Files::new(&[
        ("db.1.json", r#"{"image": "a", "env": {"A": "1"}}"#),
        ("db2.json", r#"{"image": "a"}"#),
        ("web.json", r#"{"image": "a"}"#),
    ])
}

/// The image of each container, by name. With no command, it ends the command line.
fn images(files: &Files, arguments: &[&str]) -> Vec<String> {
    let shown = files.run("show", &[arguments, &["--json"]].concat()).json();
    let mut images = Vec::new();
    for container in shown["containers"].as_array().unwrap() {
        let image = container["argv"].as_array().unwrap().last().unwrap();
        images.push(image.as_str().unwrap().to_owned());
    }
    images
}

#[test]
fn an_override_replaces_a_key_or_one_variable() {
    let files = databases();
    assert_eq!(
        images(&files, &["--override=db.1.image=b"]),
        ["b", "a", "a"]
    );
    let arguments = ["--show-secrets", "--override=db.1.environment.B=x=y"];
    let shown = files.run("show", &arguments).stdout;
    assert!(shown.contains("--env=A=1 --env=B=x=y"), "{shown}");
}

#[test]
fn for_edpm_a_name_is_a_pattern_and_the_last_override_wins() {
    let files = databases();
    let patterns = ["--flavor=edpm", "--override=d.+.image=b"];
    assert_eq!(images(&files, &patterns), ["b", "b", "a"]);
    let prefixes = [
        "--flavor=edpm",
        "--override=db2.image=b",
        "--override=d.image=c",
    ];
    assert_eq!(images(&files, &prefixes), ["c", "c", "a"]);
    let invalid = files.run("validate", &["--flavor=edpm", "--override=d(.image=b"]);
    invalid.assert_says(2, "`d(` is not a regular expression");
}

#[test]
fn a_misspelt_name_is_an_error_except_for_playbooks() {
    let files = databases();
    let output = files.run("validate", &["--override=db3.image=b"]);
    output.assert_says(2, "the override for `db3` matches no selected definition");
    output.assert_says(2, "did you mean `db2`?");
    let output = files.run("validate", &["--override=db3.image=b", "--compat"]);
    assert_eq!(output.code, 0);
    assert_eq!(output.stderr, "");
}

#[test]
fn an_override_outside_the_pattern_is_a_warning_even_if_its_file_is_read() {
    let files = Files::new(&[
        ("step_1/Sql-1.yml", "image: a\nrestart: always"),
        ("step_1/web.yml", "image: a\nafter: Sql-1\nnotify: flush"),
        ("step_1/flush.yml", "image: a\nhandler: true"),
        ("step_1/job.yml", "image: a"),
        ("step_2/job.yml", "image: a"),
    ]);
    for flavor in ["--flavor=tripleo", "--flavor=edpm"] {
        let arguments = [flavor, "--pattern=web", "--override=Sql-1.image=b"];
        let output = files.run("validate", &arguments);
        output.assert_says(0, "the override for `Sql-1` matches no selected definition");

        let arguments = [flavor, "--pattern=web", "--override=flush.image=b"];
        assert_eq!(files.run("validate", &arguments).stderr, "");
    }
    let arguments = ["--flavor=edpm", "--pattern=job", "--override=S.*.image=b"];
    let output = files.run("validate", &arguments);
    output.assert_says(0, "check DIR and --pattern");
}
