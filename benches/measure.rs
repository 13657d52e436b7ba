//! What every part needs: a node with a workload, a stopwatch, and a table to print.

use crate::node::{Node, Suite, tested_binary};
use crate::workload::{self, Entry, Role};

/// The command that deploys the workload.
pub const APPLY: &str = "container-manage apply steps --concurrency 5";

/// A suite's version of Podman.
pub fn podman_version(suite: Suite) -> &'static str {
    match suite {
        Suite::Bookworm => "4.3",
        Suite::Trixie | Suite::Machine => "5.4",
        Suite::Forky | Suite::Experimental => suite.name(),
    }
}

/// A fresh node with `copies` of a controller's definitions, none of them applied.
pub fn controller(suite: Suite, copies: usize) -> (Node, Vec<Entry>) {
    let node = Node::boot(suite, &tested_binary());
    let entries = workload::install(&node, Role::Controller, copies);
    node.sh("systemctl start podman.socket
             sync");
    (node, entries)
}

/// Waits until no container is so new that `apply` asks systemd about its restarts.
pub fn await_steady(node: &Node, apply: &str) {
    node.sh(&format!("await '! {apply} -v 2>&1 | grep NRestarts'"));
}

/// The wall time of a script that must succeed, in seconds, measured inside the node. Updates have
/// no probation, unless the script unsets the variable.
pub fn seconds(node: &Node, script: &str) -> f64 {
    let times = numbers(&node.sh(&format!(
        "trap 'tail timed >&2' EXIT
         CONTAINER_MANAGE_PROBATION=0
         began=$EPOCHREALTIME
         (
             {script}
         ) >timed 2>&1
         echo $began $EPOCHREALTIME"
    )));
    times[1] - times[0]
}

/// The numbers in a text that has nothing else.
pub fn numbers(text: &str) -> Vec<f64> {
    let parsed: Result<Vec<f64>, _> = text.split_whitespace().map(str::parse).collect();
    parsed.unwrap_or_else(|_| panic!("not numbers: {text}"))
}

/// The middle sample, or the mean of the middle two.
pub fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

/// Begins a Markdown table.
pub fn print_header(columns: &[&str]) {
    println!("\n| {} |", columns.join(" | "));
    println!("|{}", "---|".repeat(columns.len()));
}

/// How many fresh nodes each contestant gets.
pub fn rounds() -> usize {
    std::env::var("RUNS").map_or(3, |runs| runs.parse().unwrap())
}
