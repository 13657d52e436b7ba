//! Bad input gets an error with its file, its place and its remedy, and never shows a secret.

mod support;

use support::Files;

/// A file's name, its text, and what is said of it.
const MISTAKES: &[(&str, &str, &str)] = &[
    (
        "comma.json",
        "{\n  \"image\": \"a\",\n}",
        "comma.json:2:15: JSON allows no trailing comma",
    ),
    (
        "comment.json",
        "{ // note\n}",
        "comment.json:1:3: JSON has no comments",
    ),
    (
        "twice.json",
        r#"{"image": "a", "image": "b"}"#,
        "twice.json:1:16: duplicate key `image`",
    ),
    (
        "twice2.yml",
        "image: a\nimage: b",
        "twice2.yml:2:1: duplicate key `image`",
    ),
    ("empty.json", " \n", "empty.json: this file is empty"),
    (
        "cut.json",
        r#"{"image": "a", "user""#,
        "cut.json:1:22: the file ends where",
    ),
    ("a b.json", "{}", "`a b` cannot be a container's name"),
    (
        "x.cm-old.json",
        "{}",
        "`x.cm-old` cannot be a container's name",
    ),
    (
        "jinja.yml",
        "image: {{ image }}",
        "jinja.yml:1:8: this is an unrendered template",
    ),
    (
        "jinja2.json",
        r#"{"image": "{{ image }}"}"#,
        "jinja2.json:1:11: image: this is an unrendered template",
    ),
    (
        "typo.json",
        r#"{"image": "a", "volums": []}"#,
        "did you mean `volumes`?",
    ),
    (
        "pod.json",
        r#"{"image": "a", "pod": "p"}"#,
        "`pod` is a podman_container option",
    ),
    (
        "type.json",
        r#"{"image": "a", "start_order": "first"}"#,
        "type.json:1:31: start_order: `first` is not a whole number",
    ),
    (
        "named.json",
        r#"{"image": "a", "name": "other"}"#,
        "named.json:1:16: `name` differs from the file's name",
    ),
    (
        "fence.yml",
        "```yaml\nimage: a\n```",
        "fence.yml:1:1: this is a Markdown code fence",
    ),
    (
        "pasted.yml",
        "image:\u{a0}a\nuser: b",
        "pasted.yml:1:7: this is a non-breaking space",
    ),
    ("bare.json", "{}", "a container needs an `image`"),
    (
        "mounts.yml",
        "image: a\nvolumes: [/a:/x, /b:/x]",
        "two mounts have the destination `/x`",
    ),
    (
        "flags.yml",
        "image: a\nsystemd_exec_flags: {A: \"1\\nExecStart=x\"}",
        "`A` would break the unit",
    ),
    (
        "both.json",
        r#"{"image": "a"}"#,
        "define `both` differently",
    ),
    ("both.yml", "image: b", "both.yml"),
];

#[test]
fn every_mistake_is_reported_at_once_with_its_place_and_cause() {
    let files = Files::new(&[]);
    for (name, text, _) in MISTAKES {
        files.write(name, text);
    }
    for command in ["validate", "apply"] {
        let output = files.run(command, &[]);
        for (_, _, expected) in MISTAKES {
            output.assert_says(2, expected);
        }
        let excerpt = concat!(
            "  2 |   \"image\": \"***\",\n",
            "    |                 ^\n",
            "  help: remove this comma"
        );
        output.assert_says(2, excerpt);
    }
    let report = files.run("apply", &["--json"]).json();
    assert_eq!(report["version"], 1);
    assert_eq!(report["failed"], true);
    assert_eq!(report["changed"], false);
}

#[test]
fn a_file_beyond_a_limit_is_refused() {
    let mut bomb = "a0: &a0 [x, x]\n".to_owned();
    for level in 1..12 {
        let aliases = format!("*a{}, ", level - 1).repeat(9);
        bomb += &format!("a{level}: &a{level} [{aliases}]\n");
    }
    let files = Files::new(&[
        ("bomb.yml", &bomb),
        ("deep.json", &"[".repeat(100_000)),
        ("large.json", &format!("\"{}\"", "x".repeat(1 << 20))),
    ]);
    let output = files.run("validate", &[]);
    output.assert_says(2, "YAML aliases expand to more than 4 MiB");
    output.assert_says(2, "nested more than 32 levels deep");
    output.assert_says(2, "larger than 1 MiB");
}

#[test]
fn malformed_text_is_refused_with_its_line() {
    let files = Files::new(&[]);
    files.write("latin.yml", b"image: a\r\nuser: ren\xe9\r\n");
    files.write("cut.yml", b"\xff\xfea\0\n\0\n\0b");
    let output = files.run("validate", &[]);
    output.assert_says(2, "latin.yml: line 2 is not valid UTF-8");
    output.assert_says(2, "cut.yml: line 3 is not valid UTF-16LE");
}

/// Validates jobs that each have these further keys, and expects this error.
#[track_caller]
fn assert_jobs_refused(jobs: &[(&str, &str)], expected: &str) {
    let files = Files::new(&[]);
    for (name, keys) in jobs {
        files.write(name, format!("image: a\ndetach: false\n{keys}"));
    }
    files.run("validate", &[]).assert_says(2, expected);
}

#[test]
fn a_cycle_shows_its_path() {
    assert_jobs_refused(
        &[
            ("a.yml", "after: [b]"),
            ("b.yml", "after: [c]"),
            ("c.yml", "after: [a]"),
        ],
        "a.yml:3:1: `after` forms a cycle: a -> b -> c -> a",
    );
    assert_jobs_refused(
        &[
            ("a.yml", "handler: true\nnotify: b"),
            ("b.yml", "handler: true\nnotify: a"),
        ],
        "`notify` forms a cycle: b -> a -> b",
    );
}

#[test]
fn a_link_to_nothing_is_refused() {
    assert_jobs_refused(
        &[("app.yml", "after: [migrat]"), ("migrate.yml", "")],
        "did you mean `migrate`?",
    );
    assert_jobs_refused(
        &[("a.yml", "notify: [reload]")],
        "a.yml:3:1: no handler listens for `reload`",
    );
    assert_jobs_refused(
        &[("a.yml", "action: restart\nhandler: true\ntarget: db")],
        "there is no service `db`",
    );
}

#[test]
fn orders_and_steps_must_agree_with_the_links() {
    assert_jobs_refused(
        &[
            ("a.yml", "start_order: 0\nafter: b"),
            ("b.yml", "start_order: 1"),
        ],
        "comes before order 1",
    );
    assert_jobs_refused(
        &[("step_1/a.yml", "restart: always"), ("step_2/a.yml", "")],
        "the service `a` is also defined in",
    );
    assert_jobs_refused(
        &[("step_1/a.yml", ""), ("step_2/b.yml", "after: a")],
        "`a` is in another step",
    );
}

#[test]
fn an_unknown_key_warns_and_strict_refuses_it() {
    let files = Files::new(&[("a.json", r#"{"image": "a", "owner": "team"}"#)]);
    let message = "unknown key `owner` is ignored";
    files.run("validate", &[]).assert_says(0, message);
    files.run("validate", &["--strict"]).assert_says(2, message);
}

#[test]
fn no_message_shows_an_environment_value_or_a_terminal_control() {
    let files = Files::new(&[
        (
            "a.json",
            r#"{"image": "a", "environment": {"P": "CANARY"}, "volums": 1}"#,
        ),
        ("b.json", r#"{"image": "a", "enviroment": {"P": "CANARY"}}"#),
        (
            "c.json",
            "{\"environment\": {\n\"P\": \"CAN\"}ARY\" \"Q\": \"CANARY\"}}",
        ),
        ("d.yml", "image: a\nenvironment:\n  P: CANARY: x\n"),
        ("e.yml", "image: a\nenv:\n- CANARY\n"),
        ("f.yml", "image: a\nenvironment:\n  A: 1\nP: CANARY\n"),
        ("g\u{1b}[2J.json", "{}"),
        (
            "h.json",
            "{\"image\": \"a\", \"\\u001b[2J\\u009b\": 1, \"user\": \"\u{1b}\"}",
        ),
        (
            "i.yml",
            "x-common: &e\n  PASSWORD: @CANARY\nenvironment: *e\n",
        ),
        (
            "j.json",
            r#"{"image": "a", "environment": {"A": "b"}, "PASSWORD":"CANARY"}"#,
        ),
        (
            "k.yml",
            "x-common: &c\n  KEY: |\n    one\n   CANARY\nimage: a\nenvironment: *c\n",
        ),
        ("l.yml", "image: \"a\nenvironment:\n  P: CANARY\n  Q: b\"\n"),
    ]);
    for arguments in [
        &[][..],
        &["--json"],
        &["--strict"],
        &["--override", "aCANARY"],
        &["--override", "a.environment=CANARY"],
        &["--override", "a.volumes=P=CANARY"],
        &["--override", "a.environment={'CANARY': 1, 'CANARY': 2}"],
    ] {
        let output = files.run("validate", arguments);
        let text = output.stdout + &output.stderr;
        assert_eq!(output.code, 2, "{text}");
        assert!(!text.contains("CAN"), "{text}");
        assert!(!text.contains(['\u{1b}', '\u{9b}']), "{text}");
    }
}
