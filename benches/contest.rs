//! The controller workload under each contestant.

use std::collections::BTreeMap;

use crate::node::{BOOKWORM, Node, TRIXIE};
use crate::workload::{self, Entry, Role};
use crate::{bare, median, numbers, quadlet, seconds};

pub const APPLY: &str = "container-manage apply steps --concurrency 5";
const QUICK_RUNS: usize = 15;

const DEPLOY: &str = "first deployment";
const NOTHING: &str = "nothing to change";
const COLD: &str = "nothing to change, cold socket";
const CHECK: &str = "check mode";
const CHANGE: &str = "one image changed";
const DOWN: &str = "service down";

#[derive(Default)]
struct Results(BTreeMap<(String, &'static str), Vec<f64>>);

impl Results {
    fn add(&mut self, who: &str, node: &Node, what: &'static str, seconds: f64) {
        self.0
            .entry((format!("{who} {}", podman(node.suite)), what))
            .or_default()
            .push(seconds);
    }

    fn median(&self, who: &str, what: &'static str) -> Option<f64> {
        self.0
            .get(&(who.to_owned(), what))
            .map(|samples| median(samples.iter().copied()))
    }
}

pub fn podman(suite: &str) -> &'static str {
    if suite == BOOKWORM { "4.3" } else { "5.4" }
}

pub fn controller(suite: &'static str, copies: usize) -> (Node, Vec<Entry>) {
    let node = Node::boot(suite);
    let entries = workload::install(&node, Role::Controller, copies);
    node.sh("systemctl start podman.socket; sync");
    (node, entries)
}

/// Flips one service of the last step between the two images, and gives its unit.
fn change_image(node: &Node, entries: &[Entry]) -> String {
    let is_plain = |entry: &&Entry| {
        entries
            .iter()
            .all(|other| other.definition["command"][0] != *entry.name)
    };
    let Entry { step, name, .. } = entries
        .iter()
        .filter(is_plain)
        .rfind(|entry| entry.is_service())
        .unwrap();
    node.sh(&format!(
        "sed -i 's/lab:1/lab:x/; s/lab:2/lab:1/; s/lab:x/lab:2/' steps/{step}/{name}.json"
    ));
    format!("tripleo_{name}")
}

/// From when the unit began to stop until it was active again.
fn downtime(node: &Node, unit: &str) -> f64 {
    let times =
        numbers(&node.sh(&format!(
            "for edge in Exit Enter; do systemctl show -P Active${{edge}}TimestampMonotonic {unit}; done"
        )));
    (times[1] - times[0]) / 1e6
}

fn ours(results: &mut Results, suite: &'static str, with_role: bool) {
    let (node, entries) = controller(suite, 1);
    results.add("ours", &node, DEPLOY, seconds(&node, APPLY));
    node.sh(&format!("await '! {APPLY} -v 2>&1 | grep NRestarts'"));
    for _ in 0..QUICK_RUNS {
        results.add(
            "bare",
            &node,
            NOTHING,
            numbers(&node.sh(&bare::command("list")))[0],
        );
        results.add(
            "ours",
            &node,
            NOTHING,
            seconds(&node, &format!("{APPLY} --detailed-exitcode")),
        );
        results.add(
            "ours",
            &node,
            CHECK,
            seconds(&node, &format!("{APPLY} --check")),
        );
    }
    for _ in 0..5 {
        node.sh("systemctl stop podman.service podman.socket");
        results.add("ours", &node, COLD, seconds(&node, APPLY));
        let unit = change_image(&node, &entries);
        results.add("ours", &node, CHANGE, seconds(&node, APPLY));
        results.add("ours", &node, DOWN, downtime(&node, &unit));
        node.sh(&format!("systemctl restart {unit}"));
        results.add("bare", &node, DOWN, downtime(&node, &unit));
    }
    if with_role {
        let role = node.role_command("ours", "");
        results.add("our role", &node, NOTHING, seconds(&node, &role));
        results.add(
            "our role",
            &node,
            CHECK,
            seconds(&node, &format!("{role} --check")),
        );
    }
}

fn original(results: &mut Results) {
    let (node, entries) = controller(BOOKWORM, 1);
    node.prepare_original();
    let role = node.role_command("original", "");
    results.add("original", &node, DEPLOY, seconds(&node, &role));
    results.add("original", &node, NOTHING, seconds(&node, &role));
    results.add(
        "original",
        &node,
        CHECK,
        seconds(&node, &format!("{role} --check")),
    );
    change_image(&node, &entries);
    results.add("original", &node, CHANGE, seconds(&node, &role));
}

pub fn run(with_role: bool) {
    let (runs, mut results) = (
        std::env::var("RUNS").map_or(3, |runs| runs.parse().unwrap()),
        Results::default(),
    );
    for _ in 0..runs {
        for suite in [BOOKWORM, TRIXIE] {
            ours(&mut results, suite, with_role);
            let (node, _) = controller(suite, 1);
            results.add(
                "bare",
                &node,
                DEPLOY,
                numbers(&node.sh(&bare::command("deploy")))[0],
            );
        }
        let (node, entries) = controller(TRIXIE, 1);
        let deploy = quadlet::prepare(&node, &entries);
        [DEPLOY, NOTHING]
            .into_iter()
            .for_each(|what| results.add("Quadlet", &node, what, seconds(&node, &deploy)));
    }
    // It takes five minutes a node.
    if with_role {
        original(&mut results);
    }
    print(&results);
}

fn print(results: &Results) {
    let columns = [
        "ours 4.3",
        "ours 5.4",
        "bare 4.3",
        "bare 5.4",
        "Quadlet 5.4",
        "our role 4.3",
        "original 4.3",
    ];
    println!(
        "\n| Median seconds | {} |\n|{}",
        columns.join(" | "),
        "---|".repeat(columns.len() + 1)
    );
    for what in [DEPLOY, NOTHING, COLD, CHECK, CHANGE, DOWN] {
        let cell = |who| {
            results
                .median(who, what)
                .map(|time| format!("{time:.*}", if time < 1.0 { 3 } else { 1 }))
                .unwrap_or_default()
        };
        println!("| {what} | {} |", columns.map(cell).join(" | "));
    }
    println!("\n| Ratio | Target | 4.3 | 5.4 |\n|---|---|---|---|");
    let ratios = [
        (
            "nothing to change / one listing",
            "at most 3",
            ("ours", NOTHING),
            ("bare", NOTHING),
        ),
        (
            "check mode / one listing",
            "at most 3",
            ("ours", CHECK),
            ("bare", NOTHING),
        ),
        (
            "first deployment / bare engine",
            "at most 1.15",
            ("ours", DEPLOY),
            ("bare", DEPLOY),
        ),
        (
            "service down / `systemctl restart`",
            "at most 1.25",
            ("ours", DOWN),
            ("bare", DOWN),
        ),
        (
            "original / ours, nothing to change",
            "at least 500",
            ("original", NOTHING),
            ("ours", NOTHING),
        ),
        (
            "original / ours, check mode",
            "at least 500",
            ("original", CHECK),
            ("ours", CHECK),
        ),
        (
            "original / ours, one image changed",
            "at least 40",
            ("original", CHANGE),
            ("ours", CHANGE),
        ),
        (
            "original / our role, nothing to change",
            "at least 8",
            ("original", NOTHING),
            ("our role", NOTHING),
        ),
    ];
    for (label, target, above, below) in ratios {
        let time = |(who, what): (&str, &'static str), version| {
            results.median(&format!("{who} {version}"), what)
        };
        let ratio = |version| {
            time(above, version)
                .zip(time(below, version))
                .map(|(a, b)| format!("{:.2}", a / b))
                .unwrap_or_default()
        };
        println!(
            "| {label} | {target} | {} | {} |",
            ratio("4.3"),
            ratio("5.4")
        );
    }
}
