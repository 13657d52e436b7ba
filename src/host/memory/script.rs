//! What containers, probes and execs do: a few commands that mean the same to BusyBox.
//!
//! A command is one statement, or `sh -c` with several joined by `&&`.
//!
//! | Statement | What it does |
//! |-|-|
//! | `sleep inf` | stays up |
//! | `sleep 2.5` | takes that many seconds |
//! | `true`, `false`, `exit 3` | succeeds or fails. Words after `true` and `false` are ignored |
//! | `echo some words` | prints |
//! | `grep -q 2 /version` | fails unless the image's version has `2` in it. `-qv` inverts that |
//! | `test -e /some/path` | fails unless the host has that path, as if it were mounted there |
//!
//! A container whose program is anything else cannot start. A stop gives exit code 137, or 3 with
//! `trap 'exit 3' TERM; sleep inf & wait`. A script is judged once, when it begins.

use std::time::Duration;

/// The exit code of a process that was killed.
pub const KILLED: i32 = 137;
const NOT_FOUND: i32 = 127;
const PROGRAMS: [&str; 9] = [
    "/catatonit",
    "sh",
    "/bin/sh",
    "sleep",
    "true",
    "false",
    "echo",
    "grep",
    "test",
];

/// How a command will go.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// `None` if it never ends by itself.
    pub duration: Option<Duration>,
    pub exit_code: i32,
    pub exit_code_when_stopped: i32,
    pub output: String,
}

/// What a command can see.
pub struct Surroundings<'a> {
    pub version: &'a str,
    pub exists: &'a dyn Fn(&str) -> bool,
}

/// Whether the runtime finds a command's program.
pub fn can_start(command: &[String]) -> bool {
    let program = command.first();
    program.is_some_and(|program| PROGRAMS.contains(&program.as_str()))
}

/// Works out how a command will go.
pub fn judge(command: &[String], surroundings: &Surroundings) -> Outcome {
    let mut outcome = Outcome {
        duration: Some(Duration::ZERO),
        exit_code: 0,
        exit_code_when_stopped: KILLED,
        output: String::new(),
    };
    let whole = match command {
        [_shell, flag, script] if flag == "-c" => script.clone(),
        _ => command.join(" "),
    };
    let mut script = whole.trim_end_matches(" & wait");
    if let Some(rest) = script.strip_prefix("trap 'exit ")
        && let Some((code, rest)) = rest.split_once("' TERM;")
    {
        outcome.exit_code_when_stopped = code.parse().expect("a trap has an exit code");
        script = rest;
    }
    for statement in script.split("&&") {
        let words: Vec<&str> = statement.split_whitespace().collect();
        run(&words, surroundings, &mut outcome);
        if outcome.exit_code != 0 || outcome.duration.is_none() || words[0] == "exit" {
            break;
        }
    }
    outcome
}

fn run(words: &[&str], surroundings: &Surroundings, outcome: &mut Outcome) {
    match words {
        ["sleep", "inf"] | ["/catatonit", "-P"] => outcome.duration = None,
        ["sleep", seconds] => {
            let pause = Duration::from_secs_f64(seconds.parse().expect("a sleep has seconds"));
            outcome.duration = outcome.duration.map(|so_far| so_far + pause);
        }
        ["true", ..] => {}
        ["false", ..] => outcome.exit_code = 1,
        ["exit", code] => outcome.exit_code = code.parse().expect("an exit has a code"),
        ["echo", text @ ..] => {
            outcome.output.push_str(&text.join(" "));
            outcome.output.push('\n');
        }
        ["grep", "-q", text, "/version"] => {
            outcome.exit_code = i32::from(!surroundings.version.contains(text));
        }
        ["grep", "-qv", text, "/version"] => {
            outcome.exit_code = i32::from(surroundings.version.contains(text));
        }
        ["test", "-e", path] => outcome.exit_code = i32::from(!(surroundings.exists)(path)),
        _ => outcome.exit_code = NOT_FOUND,
    }
}
