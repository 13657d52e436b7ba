//! The commands that need no node, through the real binary.

mod support;

use std::process::{Command, Stdio};

use serde_json::{Value as Json, json};
use support::{BINARY, Files, project, run};

fn fingerprint(name: &str, content: impl AsRef<[u8]>) -> Json {
    let files = Files::new(&[]);
    std::fs::write(files.path().join(name), content).unwrap();
    files.run("show", &["--json"]).json()["containers"][0]["fingerprint"].clone()
}

#[test]
fn files_as_people_save_them_give_one_fingerprint() {
    let clean = r#"{"image": "a", "tty": true, "cpus": 2, "volumes": ["/a:/b"], "environment": {"N": "1", "B": "True"}}"#;
    let yaml =
        "image: a\ntty: true\ncpus: 2\nvolumes:\n  - /a:/b\nenvironment:\n  N: 1\n  B: true\n";
    let expected = fingerprint("x.json", clean);
    assert!(expected.as_str().unwrap().starts_with("sha256:"));
    for (name, text) in [
        ("x.json", format!("\u{feff}{}\r\n", clean.replace(", ", ",\r\n\t"))),
        (
            "x.json",
            r#"{"env": ["B=True", "N=1"], "volume": "/a/:/b/", "cpus": "2", "tty": "yes", "image": "a", "user": ""}"#
                .into(),
        ),
        (
            "x.json",
            clean.replace(
                "{\"image",
                r#"{"start_order": 3, "depends_on": "y", "cpuset_cpus": "all", "x-note": 1, "image"#,
            ),
        ),
        ("x.yml", yaml.into()),
        ("x.YML", yaml.into()),
        ("x.JSON", clean.into()),
        ("x.yaml", format!("\u{feff}---\r\n{}", yaml.trim_end().replace('\n', "\r\n"))),
        ("x.yml", yaml.replace("  ", "\t")),
    ] {
        assert_eq!(fingerprint(name, &text), expected, "{text}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(fingerprint("x.json", utf16), expected);
    assert_ne!(
        fingerprint("x.json", clean.replace("\"1\"", "\"2\"")),
        expected
    );
}

#[test]
fn healthcheck_spellings_mean_what_they_did() {
    let shown = |text: &str| {
        Files::new(&[("a.yml", &format!("image: a\nrestart: on-failure:3\n{text}"))])
            .run("show", &[])
            .stdout
    };
    assert!(shown("healthcheck: false").contains("--health-cmd=none"));
    assert!(
        shown("check_interval: 60\nhealthcheck: {test: x, interval: 10s, retries: 2}")
            .contains("--health-interval=60s --health-retries=2")
    );
}

#[test]
fn leftovers_are_not_definitions() {
    let leftovers = [
        "a.json~",
        ".a.json.swp",
        ".#a.json",
        "#a.json#",
        "a.json.rpmnew",
        "a.yml.dpkg-old",
        "a.json.bak",
        "hashed-a.json",
    ];
    let files = Files::new(&leftovers.map(|name| (name, "{")));
    std::fs::write(files.path().join("a.json"), r#"{"image": "a"}"#).unwrap();
    assert_eq!(
        files.run("validate", &["--strict"]).stdout,
        "Valid: 1 definition in 1 step.\n"
    );
}

#[test]
fn every_mistake_is_reported_at_once_with_its_place_and_cause() {
    let bomb = (1..12).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| {
        format!(
            "{text}a{n}: &a{n} [{}]\n",
            format!("*a{}, ", n - 1).repeat(9)
        )
    });
    let (deep, large) = ("[".repeat(100_000), format!("\"{}\"", "x".repeat(1 << 20)));
    let cases = [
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
            "two mounts have the destination /x",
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
        ("bomb.yml", &bomb, "YAML aliases expand to more than 4 MiB"),
        ("deep.json", &deep, "nested more than 32 levels deep"),
        ("large.json", &large, "larger than 1 MiB"),
    ];
    let files = Files::new(&cases.map(|(name, text, _)| (name, text)));
    for command in ["validate", "apply"] {
        let output = files.run(command, &[]);
        assert_eq!(output.code, 2);
        cases.iter().for_each(|(_, _, expected)| {
            assert!(
                output.stderr.contains(expected),
                "{expected} is not in {}",
                output.stderr
            )
        });
        assert!(output.stderr.contains(
            "  2 |   \"image\": \"a\",\n    |               ^\n  help: remove this comma"
        ));
    }
    let report = files.run("apply", &["--json"]).json();
    assert_eq!(
        (&report["version"], &report["failed"], &report["changed"]),
        (&json!(1), &json!(true), &json!(false))
    );
}

#[test]
fn workflow_mistakes_show_their_path() {
    let job = |more: &str| format!("image: a\ndetach: false\n{more}");
    for (files, expected) in [
        (
            vec![
                ("a.yml", job("after: [b]")),
                ("b.yml", job("after: [c]")),
                ("c.yml", job("after: [a]")),
            ],
            "a.yml:3:1: `after` forms a cycle: a -> b -> c -> a",
        ),
        (
            vec![
                ("a.yml", job("handler: true\nnotify: b")),
                ("b.yml", job("handler: true\nnotify: a")),
            ],
            "`notify` forms a cycle",
        ),
        (
            vec![
                ("app.yml", job("after: [migrat]")),
                ("migrate.yml", job("")),
            ],
            "did you mean `migrate`?",
        ),
        (
            vec![("a.yml", job("notify: [reload]"))],
            "a.yml:3:1: no handler listens for `reload`",
        ),
        (
            vec![("a.yml", "action: restart\nhandler: true\ntarget: db".into())],
            "there is no service `db`",
        ),
        (
            vec![
                ("a.yml", job("start_order: 0\nafter: b")),
                ("b.yml", job("start_order: 1")),
            ],
            "comes before order 1",
        ),
        (
            vec![
                ("step_1/a.yml", "image: a\nrestart: always".into()),
                ("step_2/a.yml", job("")),
            ],
            "the service `a` is also defined in",
        ),
    ] {
        let output = Files::new(
            &files
                .iter()
                .map(|(name, text)| (*name, text.as_str()))
                .collect::<Vec<_>>(),
        )
        .run("validate", &[]);
        assert!(
            output.code == 2 && output.stderr.contains(expected),
            "{expected} is not in {}",
            output.stderr
        );
    }
}

#[test]
fn an_unknown_key_warns_and_strict_refuses_it() {
    let files = Files::new(&[("a.json", r#"{"image": "a", "owner": "team"}"#)]);
    let output = files.run("validate", &[]);
    assert!(output.code == 0 && output.stderr.contains("unknown key `owner` is ignored"));
    assert_eq!(files.run("validate", &["--strict"]).code, 2);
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
        (
            "i.yml",
            "x-common: &e\n  PASSWORD: @CANARY\nenvironment: *e\n",
        ),
        (
            "j.json",
            r#"{"image": "a", "environment": {"A": "b"}, "PASSWORD":"CANARY"}"#,
        ),
        ("g\u{1b}[2J.json", "{}"),
        (
            "h.json",
            "{\"image\": \"a\", \"\\u001b[2J\\u009b\": 1, \"user\": \"\u{1b}\"}",
        ),
    ]);
    for arguments in [
        &[][..],
        &["--json"],
        &["--strict"],
        &["--override", "aCANARY"],
        &["--override", "a.environment=CANARY"],
    ] {
        let output = files.run("validate", arguments);
        let text = output.stdout + &output.stderr;
        assert!(
            output.code == 2 && !text.contains("CAN") && !text.contains(['\u{1b}', '\u{9b}']),
            "{text}"
        );
    }
}

#[test]
fn overrides_replace_keys_and_a_misspelt_name_is_an_error() {
    let files = Files::new(&[
        ("db.1.json", r#"{"image": "a", "env": {"A": "1"}}"#),
        ("db2.json", r#"{"image": "a"}"#),
    ]);
    let shown = files
        .run(
            "show",
            &[
                "--show-secrets",
                "--override",
                "db.1.image=b",
                "--override",
                "db.1.environment.B=x=y",
            ],
        )
        .stdout;
    assert!(
        shown.contains("--env=A=1 --env=B=x=y") && shown.contains(" b\n") && shown.contains(" a\n"),
        "{shown}"
    );
    assert!(
        files
            .run("show", &["--override", "db3.image=b"])
            .stderr
            .contains("did you mean `db2`?")
    );
    assert_eq!(
        files
            .run("show", &["--override", "db3.image=b", "--compat"])
            .code,
        0
    );
    assert_eq!(
        files
            .run("show", &["--flavor", "edpm", "--override", "d.+.image=b"])
            .stdout
            .matches(" b\n")
            .count(),
        2
    );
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
    let shown = Files::new(&[(
        "a.json",
        &json!({"image": "IMAGE", "command": words}).to_string(),
    )])
    .run("show", &[])
    .stdout;
    let command = shown
        .lines()
        .nth(1)
        .unwrap()
        .split_once(" IMAGE ")
        .unwrap()
        .1;
    let echoed = Command::new("bash")
        .args(["-c", &format!("printf '%s\\0' {command}")])
        .output()
        .unwrap()
        .stdout;
    assert_eq!(
        String::from_utf8(echoed)
            .unwrap()
            .split_terminator('\0')
            .collect::<Vec<_>>(),
        words
    );
}

/// Containers carry these fingerprints, so a difference here would restart them on an upgrade.
#[test]
fn fingerprints_and_units_of_the_first_release_hold() {
    let fixtures = project().join("tests/fixtures");
    let shown = run(&[
        "show",
        fixtures.join("definitions-1").to_str().unwrap(),
        "--json",
    ])
    .json();
    let golden: Json =
        serde_json::from_slice(&std::fs::read(fixtures.join("definitions-1.json")).unwrap())
            .unwrap();
    let stored = |entry: &Json| json!({"name": entry["name"], "fingerprint": entry["fingerprint"], "unit": entry["unit"]});
    assert_eq!(
        shown["containers"]
            .as_array()
            .unwrap()
            .iter()
            .map(stored)
            .collect::<Json>(),
        golden
    );
}

#[test]
fn a_closed_pipe_is_no_panic_and_colour_follows_the_environment() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = Command::new(BINARY)
        .arg("schema")
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty());

    let files = Files::new(&[("a.json", "{")]);
    let is_coloured = |variables: &[(&str, &str)]| {
        let command = Command::new(BINARY)
            .arg("validate")
            .arg(files.path())
            .env_clear()
            .envs(variables.iter().copied())
            .output();
        command.unwrap().stderr.contains(&0x1b)
    };
    assert!(
        !is_coloured(&[])
            && is_coloured(&[("CLICOLOR_FORCE", "1")])
            && !is_coloured(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")])
    );
}

#[test]
fn bad_usage_is_json_when_json_was_asked_for() {
    let output = run(&["apply", ".", "--json", "--concurrency", "0"]);
    assert!(
        output.code == 2
            && output.json()["errors"][0]
                .as_str()
                .unwrap()
                .contains("--concurrency")
    );
    assert_eq!(run(&["apply", "/no/such/directory"]).code, 2);
}

#[test]
fn graphs_are_drawn_in_each_format() {
    let draw = |format| {
        run(&[
            "graph",
            project().join("config-examples").to_str().unwrap(),
            "--format",
            format,
        ])
        .stdout
    };
    assert!(draw("text").contains("db (service)\n    └─ healthy: migrate (job)\n"));
    assert!(draw("mermaid").contains("s1e0 -.->|notify| s1e3"));
    assert!(draw("dot").contains("s1e2 -> s1e4 [label=failure, style=solid];"));
}
