//! Whether time grows in step with the input: ten times the definitions, ten times the time.

use serde_json::{Value as Json, json};

use crate::measure::{median, numbers, print_header};
use crate::node::{Node, Suite, tested_binary};

const SMALL: usize = 500;
const LARGE: usize = 5000;
const RUNS: usize = 3;

/// A run is killed after this many seconds, and `timeout` then exits with `KILLED`.
const LIMIT_SECONDS: u32 = 60;
const KILLED: i32 = 137;

/// A kind of step directory that can be made in any size.
struct Shape {
    label: &'static str,
    /// The definition of the entry named `entry{number}`.
    definition: fn(usize) -> Json,
    /// How every command must exit on it.
    exit_code: i32,
}

const SHAPES: [Shape; 6] = [
    Shape {
        label: "flat",
        definition: unrelated,
        exit_code: 0,
    },
    Shape {
        label: "a chain of `after`",
        definition: chained,
        exit_code: 0,
    },
    Shape {
        label: "a handler for each job",
        definition: own_handler,
        exit_code: 0,
    },
    Shape {
        label: "one handler for all jobs",
        definition: shared_handler,
        exit_code: 0,
    },
    Shape {
        label: "one job for all handlers",
        definition: shared_topic,
        exit_code: 0,
    },
    Shape {
        label: "an unknown name in each",
        definition: mistaken,
        exit_code: 2,
    },
];

/// A job with no edges.
fn unrelated(_number: usize) -> Json {
    json!({"image": "localhost/lab:1", "command": ["true"], "net": "host", "detach": false})
}

/// A job that comes after the one before it.
fn chained(number: usize) -> Json {
    let mut job = unrelated(number);
    if number > 0 {
        job["after"] = json!([format!("entry{}", number - 1)]);
    }
    job
}

/// In turn a job, and the handler that it alone notifies.
fn own_handler(number: usize) -> Json {
    let mut job = unrelated(number);
    if number.is_multiple_of(2) {
        job["notify"] = json!([format!("entry{}", number + 1)]);
    } else {
        job["handler"] = json!(true);
    }
    job
}

/// A handler, and then jobs that all notify it.
fn shared_handler(number: usize) -> Json {
    let mut job = unrelated(number);
    if number == 0 {
        job["handler"] = json!(true);
    } else {
        job["notify"] = json!(["entry0"]);
    }
    job
}

/// A job that notifies a topic, and then handlers that all listen to it.
fn shared_topic(number: usize) -> Json {
    let mut job = unrelated(number);
    if number == 0 {
        job["notify"] = json!(["topic"]);
    } else {
        job["listen"] = json!(["topic"]);
    }
    job
}

/// A job that comes after a misspelt name, for which a suggestion is sought.
fn mistaken(number: usize) -> Json {
    let mut job = unrelated(number);
    job["after"] = json!([format!("entyr{number}")]);
    job
}

/// Prints the time of each command on each shape at both sizes, and their ratio.
pub fn run() {
    let node = Node::boot(Suite::Trixie, &tested_binary());
    node.sh("systemctl start podman.service");
    print_header(&[
        "Median seconds",
        "Shape",
        "500",
        "5,000",
        "Ratio (linear is 10)",
    ]);
    for shape in &SHAPES {
        for size in [SMALL, LARGE] {
            for number in 0..size {
                let definition = (shape.definition)(number).to_string();
                node.write(&format!("size_{size}/entry{number}.json"), &definition);
            }
        }
        for command in ["validate", "graph", "apply --check"] {
            let small = time(&node, command, shape, SMALL);
            let large = time(&node, command, shape, LARGE);
            let ratio = match (small, large) {
                (Some(small), Some(large)) => format!("{:.1}", large / small),
                _ => String::new(),
            };
            let label = shape.label;
            println!(
                "| `{command}` | {label} | {} | {} | {ratio} |",
                cell(small),
                cell(large)
            );
        }
    }
}

/// The median wall time of a command, or `None` if it was cut off.
fn time(node: &Node, command: &str, shape: &Shape, size: usize) -> Option<f64> {
    let command = format!("container-manage {command} size_{size}");
    let mut samples = Vec::new();
    for _ in 0..RUNS {
        let output = node.attempt(&format!(
            "trap 'echo $began $EPOCHREALTIME' EXIT
             began=$EPOCHREALTIME
             timeout --foreground -s KILL {LIMIT_SECONDS} {command} >/dev/null 2>&1"
        ));
        if output.code == KILLED {
            return None;
        }
        assert_eq!(output.code, shape.exit_code, "{command}: {}", shape.label);
        let times = numbers(&output.stdout);
        samples.push(times[1] - times[0]);
    }
    Some(median(&samples))
}

/// A time, as the table shows it.
fn cell(seconds: Option<f64>) -> String {
    match seconds {
        Some(seconds) => format!("{seconds:.3}"),
        None => format!("over {LIMIT_SECONDS}"),
    }
}
