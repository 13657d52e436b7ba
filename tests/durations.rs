//! No word, and no value that is rounded, is read as a duration of zero.

mod support;

use serde_json::{Value as Json, json};
use support::{Files, Output, run};

const KEYS: [&str; 8] = [
    "timeout",
    "stop_grace_period",
    "stop_timeout",
    "retry_sleep",
    "healthcheck_interval",
    "check_interval",
    "healthcheck_timeout",
    "healthcheck_start_period",
];
const FLAGS_THAT_TAKE_ZERO: [&str; 5] = [
    "job-timeout",
    "exec-timeout",
    "settle",
    "probation",
    "retry-sleep",
];
const FLAGS_THAT_REFUSE_ZERO: [&str; 2] = ["call-timeout", "pull-timeout"];
const ZEROS: [&str; 4] = ["0", "0.0", "0s", "0ms"];
const NOT_DURATIONS: [&str; 11] = [
    "never", "off", "false", "none", "infinity", "nan", "-1", "-5s", "0.0001", "1e-12", "100us",
];

/// Runs a command on a service whose third line is `line`.
fn with_line(command: &str, line: &str) -> Output {
    let text = format!("image: x\nrestart: always\n{line}\n");
    Files::new(&[("a.yml", &text)]).run(command, &[])
}

fn assert_refused(line: &str, remedy: &str) {
    let output = with_line("validate", line);
    assert_eq!(output.code, 2, "{line}");
    assert!(output.stderr.contains("a.yml:3:"), "{}", output.stderr);
    assert!(output.stderr.contains(remedy), "{}", output.stderr);
}

/// The error for a flag's value. `--help` comes last, so that nothing runs if it is accepted.
fn flag_error(flag: &str, value: &str) -> Option<String> {
    let output = run(&["daemon", &format!("--{flag}={value}"), "--help"]);
    match output.code {
        0 => None,
        2 => Some(output.stderr),
        code => panic!("--{flag}={value} exited with {code}"),
    }
}

/// The module's message for an argument. It has no `config_dir`, so nothing runs.
fn module_message(flag: &str, value: Json) -> String {
    let arguments = json!({flag.replace('-', "_"): value}).to_string();
    let files = Files::new(&[("arguments", &arguments)]);
    let path = files.path().join("arguments");
    let answer = run(&["module", path.to_str().unwrap()]).json();
    answer["msg"].as_str().unwrap().to_owned()
}

#[test]
fn every_key_takes_zero_and_refuses_what_only_resembles_it() {
    for key in KEYS {
        for zero in ZEROS {
            let line = format!("{key}: {zero}");
            assert_eq!(with_line("validate", &line).code, 0, "{line}");
        }
        for value in NOT_DURATIONS {
            assert_refused(&format!("{key}: {value}"), "a duration such as");
        }
    }
}

#[test]
fn only_the_healthcheck_interval_can_be_disabled() {
    for line in [
        "healthcheck: {test: ok, interval: disable}",
        "healthcheck: ok\nhealthcheck_interval: disable",
        "healthcheck: ok\ncheck_interval: disable",
    ] {
        let shown = with_line("show", line).stdout;
        assert!(shown.contains("--health-interval=0s"), "{line}: {shown}");
    }
    assert_refused("timeout: disable", "write 0 for no limit");
    assert_refused("stop_grace_period: disable", "0 to kill without waiting");
    assert_refused("stop_timeout: disable", "0 to kill without waiting");
    assert_refused("retry_sleep: disable", "write seconds");
    assert_refused("healthcheck_timeout: disable", "write seconds");
    assert_refused("healthcheck: {start_period: disable}", "write seconds");
}

#[test]
fn only_a_grace_period_of_zero_kills_without_waiting() {
    for (value, seconds) in [("0", 0), ("1ms", 1), ("0.4", 1)] {
        let shown = with_line("show", &format!("stop_grace_period: {value}")).stdout;
        assert!(shown.contains(&format!("stop -t {seconds} ")), "{shown}");
    }
}

#[test]
fn flags_and_module_arguments_refuse_words_and_rounded_zeros() {
    for flag in FLAGS_THAT_TAKE_ZERO.iter().chain(&FLAGS_THAT_REFUSE_ZERO) {
        for value in NOT_DURATIONS.iter().chain(&["disable"]) {
            let error = flag_error(flag, value).expect(value);
            assert!(error.contains("write seconds"), "{error}");
            let message = module_message(flag, json!(value));
            assert!(message.contains("write seconds"), "{message}");
        }
    }
}

#[test]
fn flags_and_module_arguments_take_zero_only_where_it_has_a_meaning() {
    for flag in FLAGS_THAT_TAKE_ZERO {
        assert_eq!(flag_error(flag, "0"), None);
        let message = module_message(flag, json!(0));
        assert!(message.contains("`config_dir` is required"), "{message}");
    }
    for flag in FLAGS_THAT_REFUSE_ZERO {
        assert!(flag_error(flag, "0").unwrap().contains("more than zero"));
        assert!(module_message(flag, json!(0)).contains("more than zero"));
    }
}
