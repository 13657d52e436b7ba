//! Times container-manage beside the original role, Quadlet and the bare engine, on fresh nodes. `make bench` runs it.
//!
//! An argument picks parts by name. `RUNS` sets how many fresh nodes each contestant gets.

mod bare;
mod contest;
mod footprint;
#[allow(dead_code, reason = "the node suite uses the rest")]
#[path = "../molecule-equivalent-tests/harness/node.rs"]
mod node;
mod quadlet;
#[allow(dead_code, reason = "the node suite uses the rest")]
#[path = "../molecule-equivalent-tests/harness/workload.rs"]
mod workload;

use node::Node;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.first().map(String::as_str) {
        Some("--inside") => return bare::run(&arguments[1]),
        _ if !arguments.iter().any(|argument| argument == "--bench") => {
            return eprintln!("LEFT OUT: `make bench` runs the benchmarks.");
        }
        _ => {}
    }
    let workload = if workload::corpus().is_some() {
        "real"
    } else {
        "generated"
    };
    println!(
        "{} cores, {workload} definitions, concurrency 5",
        std::thread::available_parallelism().map_or(0, usize::from)
    );
    let picks: Vec<&String> = arguments
        .iter()
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let is_picked = |name: &str| picks.is_empty() || picks.iter().any(|pick| *pick == name);
    if is_picked("engine") || is_picked("role") {
        contest::run(is_picked("role"));
    }
    let parts: [(&str, fn()); 3] = [
        ("scale", footprint::scale),
        ("files", footprint::files),
        ("daemon", footprint::daemon),
    ];
    parts
        .into_iter()
        .filter(|(name, _)| is_picked(name))
        .for_each(|(_, part)| part());
}

/// The wall time of a command, in seconds, measured inside the node.
fn seconds(node: &Node, command: &str) -> f64 {
    let script = format!(
        "began=$EPOCHREALTIME; {{ {command}; }} >timed 2>&1 || {{ cat timed; false; }}; echo $began $EPOCHREALTIME"
    );
    let times = numbers(&node.sh(&script));
    times[1] - times[0]
}

fn numbers(text: &str) -> Vec<f64> {
    text.split_whitespace()
        .map(|word| {
            word.parse()
                .unwrap_or_else(|_| panic!("not numbers: {text}"))
        })
        .collect()
}

fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<f64> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
}
