//! Each habit from Compose files gets a message that names the remedy.

mod support;

use support::{Files, Output};

const VALID: i32 = 0;
const INVALID: i32 = 2;

/// Validates a container with these further keys, beside a service and before a later step.
fn validate_with(keys: &str) -> Output {
    let files = Files::new(&[
        ("step_1/web.yml", &format!("image: a\n{keys}")),
        ("step_1/db.yml", "image: a\nrestart: always"),
        ("step_2/late.yml", "image: a\nrestart: always"),
    ]);
    files.run("validate", &[])
}

#[test]
fn depends_on_that_names_a_definition_warns() {
    validate_with("depends_on: [db]").assert_says(VALID, "`after: [db]`");
    validate_with("depends_on: db").assert_says(VALID, "write `db.service`");
    validate_with("depends_on: [late]").assert_says(VALID, "`tripleo_late.service`");
}

#[test]
fn conditions_get_one_error_that_translates_them() {
    for keys in [
        "depends_on: {db: {condition: service_healthy}}",
        "depends_on:\n- db: {condition: service_started}",
        "depends_on: {db: }",
        "after: {db: {condition: service_healthy}}",
        "after: [{name: db, condition: service_healthy}]",
        "after: [{name: db, when: service_healthy}]",
    ] {
        let output = validate_with(keys);
        output.assert_says(INVALID, "`after: [{name: NAME, when: healthy}]`");
        assert_eq!(output.stdout, "Not valid: 1 error.\n");
    }
}

#[test]
fn restart_on_failure_warns_that_it_makes_a_job() {
    for keys in ["restart: on-failure", "restart: on-failure:3"] {
        validate_with(keys).assert_says(VALID, "write `restart: always` for a service");
    }
}

#[test]
fn a_whole_compose_file_gets_one_error() {
    for text in [
        "version: '3'\nservices:\n  web:\n    image: a\nvolumes:\n  data:\nnetworks:\n  back:",
        "name: shop\nservices: {web: {build: .}}",
        "web:\n  image: a\ndb:\n  build: .",
    ] {
        let output = Files::new(&[("stack.yml", text)]).run("validate", &[]);
        output.assert_says(INVALID, "Compose file");
        output.assert_says(INVALID, " of its own");
        assert_eq!(output.stdout, "Not valid: 1 error.\n");
    }
}

#[test]
fn a_key_of_compose_names_its_counterpart() {
    for (keys, code, remedy) in [
        ("build: .", VALID, "build the image beforehand"),
        ("container_name: web", VALID, "named after its file"),
        ("links: [db]", VALID, "order them with `after`"),
        ("deploy: {replicas: 2}", VALID, "`cpus` and `mem_limit`"),
        ("logging: {driver: journald}", VALID, "write `log_driver`"),
        ("healthcheck: {start_interval: 1s}", VALID, "`interval`"),
        ("stdin_open: true", VALID, "write `interactive`"),
        ("networks: [back]", INVALID, "`kind: network`"),
        ("sysctls: {a: 1}", INVALID, "write `sysctl`"),
    ] {
        let output = validate_with(keys);
        output.assert_says(code, "is a Compose key");
        output.assert_says(code, remedy);
    }
}

#[test]
fn a_value_in_the_style_of_compose_names_our_form() {
    for (keys, code, remedy) in [
        ("volumes: [./data:/data]", INVALID, "write an absolute path"),
        ("env_file: .env", INVALID, "write an absolute path"),
        ("volumes: [{type: bind}]", INVALID, "in `mounts`"),
        ("ports: [{target: 80}]", INVALID, "PUBLISHED:TARGET"),
        ("ports: ['${PORT}:80']", INVALID, "write the value out"),
        ("user: ${UID}", VALID, "write the value out"),
        ("environment: {A: '${A:-1}'}", VALID, "write the value out"),
        ("environment: ['A=${A}']", VALID, "write the value out"),
    ] {
        validate_with(keys).assert_says(code, remedy);
    }
}

#[test]
fn a_value_that_compose_reads_otherwise_warns() {
    for (keys, meaning) in [
        ("environment: {SIGNUPS: false}", "True or False"),
        ("labels: {traefik.enable: true}", "True or False"),
        ("environment:\n  TOKEN:", "the word None"),
        ("command: sh -c \"echo a b\"", "split at each space"),
        ("entrypoint: sh /start.sh", "taken whole"),
        ("command: [sh, -c, 'echo $$HOME']", "a single $"),
        ("healthcheck: {test: 'ping $${HOST}'}", "a single $"),
        ("environment: [HASH=$$2y$$10]", "a single $"),
    ] {
        validate_with(keys).assert_says(VALID, meaning);
    }
}

#[test]
fn a_roles_own_file_gets_no_such_warning() {
    let text = r#"{"image": "a", "command": "sh -c 'a b'", "environment": {"A": true}}"#;
    let files = Files::new(&[("step_1/web.json", text)]);
    assert_eq!(files.run("validate", &[]).stderr, "");
    files
        .run("validate", &["--flavor", "plain"])
        .assert_says(VALID, "True or False");
}

#[test]
fn what_only_resembles_a_habit_gets_no_warning() {
    for keys in [
        "restart: always\ndepends_on: [db.service, tripleo_db.service, openvswitch, web]",
        "restart: 'no'",
        "command: [sh, -c, 'echo ${HOME}']",
        "environment: {PROMPT: '${USER} at ${HOST}'}",
        "command: [sh, -c, 'kill $$']",
        "environment: {SIGNUPS: 'false'}",
        "x-defaults: {image: a}",
    ] {
        assert_eq!(validate_with(keys).stderr, "", "{keys}");
    }
}
