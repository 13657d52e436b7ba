//! The controller workload under each contestant.

use std::collections::BTreeMap;

use crate::measure::{
    APPLY, await_steady, controller, median, numbers, podman_version, print_header, rounds, seconds,
};
use crate::node::{Node, Suite};
use crate::workload::Entry;
use crate::{bare, quadlet};

/// How often each node repeats what takes milliseconds, and what takes a second.
const QUICK_RUNS: usize = 15;
const SLOW_RUNS: usize = 5;

// The contestants.
const OURS: &str = "ours";
const BARE: &str = "bare";
const QUADLET: &str = "Quadlet";
const OUR_QUADLET: &str = "ours, Quadlet files";
const OUR_ROLE: &str = "our role";
const ORIGINAL: &str = "original";

// What is timed.
const DEPLOY: &str = "first deployment";
const NOTHING: &str = "nothing to change";
const COLD: &str = "nothing to change, cold socket";
const CHECK: &str = "check mode";
const CHANGE: &str = "one image changed";
const UPDATE: &str = "every image changed";
const WATCHED: &str = "the same with the default probation";
const ROLLBACK: &str = "all of that rolled back";
const DOWN: &str = "service down";

/// A contestant, and what it was timed at.
type Event = (&'static str, &'static str);

/// The columns of the table of times.
const COLUMNS: [(&str, Suite); 8] = [
    (OURS, Suite::Bookworm),
    (OURS, Suite::Trixie),
    (BARE, Suite::Bookworm),
    (BARE, Suite::Trixie),
    (QUADLET, Suite::Trixie),
    (OUR_QUADLET, Suite::Trixie),
    (OUR_ROLE, Suite::Bookworm),
    (ORIGINAL, Suite::Bookworm),
];

/// One time divided by another, and what we aim for.
struct Ratio {
    label: &'static str,
    target: &'static str,
    above: Event,
    below: Event,
}

const RATIOS: [Ratio; 13] = [
    Ratio {
        label: "every image changed / bare engine",
        target: "at most 1.2",
        above: (OURS, UPDATE),
        below: (BARE, UPDATE),
    },
    Ratio {
        label: "every image changed / Quadlet",
        target: "under 1",
        above: (OURS, UPDATE),
        below: (QUADLET, UPDATE),
    },
    Ratio {
        label: "our Quadlet / Quadlet, first deployment",
        target: "at most 1.3",
        above: (OUR_QUADLET, DEPLOY),
        below: (QUADLET, DEPLOY),
    },
    Ratio {
        label: "our Quadlet / Quadlet, every image changed",
        target: "at most 1.3",
        above: (OUR_QUADLET, UPDATE),
        below: (QUADLET, UPDATE),
    },
    Ratio {
        label: "rollback / update",
        target: "at most 1",
        above: (OURS, ROLLBACK),
        below: (OURS, UPDATE),
    },
    Ratio {
        label: "nothing to change / one listing",
        target: "at most 2",
        above: (OURS, NOTHING),
        below: (BARE, NOTHING),
    },
    Ratio {
        label: "check mode / one listing",
        target: "at most 3",
        above: (OURS, CHECK),
        below: (BARE, NOTHING),
    },
    Ratio {
        label: "first deployment / bare engine",
        target: "at most 1.05",
        above: (OURS, DEPLOY),
        below: (BARE, DEPLOY),
    },
    Ratio {
        label: "service down / `systemctl restart`",
        target: "at most 1.25",
        above: (OURS, DOWN),
        below: (BARE, DOWN),
    },
    Ratio {
        label: "original / ours, nothing to change",
        target: "at least 500",
        above: (ORIGINAL, NOTHING),
        below: (OURS, NOTHING),
    },
    Ratio {
        label: "original / ours, check mode",
        target: "at least 500",
        above: (ORIGINAL, CHECK),
        below: (OURS, CHECK),
    },
    Ratio {
        label: "original / ours, one image changed",
        target: "at least 40",
        above: (ORIGINAL, CHANGE),
        below: (OURS, CHANGE),
    },
    Ratio {
        label: "original / our role, nothing to change",
        target: "at least 8",
        above: (ORIGINAL, NOTHING),
        below: (OUR_ROLE, NOTHING),
    },
];

/// Samples in seconds, by event and by the name of the suite.
#[derive(Default)]
struct Results {
    samples: BTreeMap<(Event, &'static str), Vec<f64>>,
}

impl Results {
    /// Adds a sample.
    fn add(&mut self, node: &Node, event: Event, seconds: f64) {
        let key = (event, node.suite.name());
        self.samples.entry(key).or_default().push(seconds);
    }

    /// Times a script, and adds the sample.
    fn time(&mut self, node: &Node, event: Event, script: &str) {
        self.add(node, event, seconds(node, script));
    }

    /// The median, if the event took place on this suite.
    fn median(&self, event: Event, suite: Suite) -> Option<f64> {
        let samples = self.samples.get(&(event, suite.name()))?;
        Some(median(samples))
    }
}

/// Times our binary, the bare engine and Quadlet.
pub fn without_roles() {
    print(&hold_rounds(false));
}

/// Times those, and both Ansible roles. The original takes five minutes, so it gets one node.
pub fn with_roles() {
    let mut results = hold_rounds(true);
    time_original(&mut results);
    print(&results);
}

/// Gives each contestant but the original `RUNS` fresh nodes of each suite.
fn hold_rounds(with_our_role: bool) -> Results {
    let mut results = Results::default();
    for _ in 0..rounds() {
        for suite in Suite::STABLE {
            time_ours(&mut results, suite, with_our_role);
            let (node, _) = controller(suite, 1);
            bare::install(&node);
            results.add(&node, (BARE, DEPLOY), bare::time(&node, "deploy"));
            change_every_image(&node);
            results.add(&node, (BARE, UPDATE), bare::time(&node, "update"));
        }
        time_quadlet(&mut results);
    }
    results
}

/// Times the same Quadlet files under a plain script and under our binary, each on a fresh node.
fn time_quadlet(results: &mut Results) {
    let (node, entries) = controller(Suite::Trixie, 1);
    let deploy = quadlet::prepare(&node, &entries);
    results.time(&node, (QUADLET, DEPLOY), &deploy);
    results.time(&node, (QUADLET, NOTHING), &deploy);
    change_every_image(&node);
    results.time(
        &node,
        (QUADLET, UPDATE),
        &deploy.replace("systemctl start", "systemctl restart"),
    );
    drop(node);

    let (node, entries) = controller(Suite::Trixie, 1);
    quadlet::prepare(&node, &entries);
    let apply = "container-manage apply quadlet --concurrency 5";
    results.time(&node, (OUR_QUADLET, DEPLOY), apply);
    await_steady(&node, apply);
    for _ in 0..QUICK_RUNS {
        results.time(
            &node,
            (OUR_QUADLET, NOTHING),
            &format!("{apply} --detailed-exitcode"),
        );
    }
    change_every_image(&node);
    results.time(&node, (OUR_QUADLET, UPDATE), apply);
}

/// Times Quadlet files alone.
pub fn quadlet_alone() {
    let mut results = Results::default();
    for _ in 0..rounds() {
        time_quadlet(&mut results);
    }
    print(&results);
}

/// Times our binary on a fresh node, in turn with what the bare engine takes for the same.
fn time_ours(results: &mut Results, suite: Suite, with_our_role: bool) {
    let (node, entries) = controller(suite, 1);
    results.time(&node, (OURS, DEPLOY), APPLY);
    bare::install(&node);
    await_steady(&node, APPLY);
    for _ in 0..QUICK_RUNS {
        results.add(&node, (BARE, NOTHING), bare::time(&node, "list"));
        results.time(
            &node,
            (OURS, NOTHING),
            &format!("{APPLY} --detailed-exitcode"),
        );
        results.time(&node, (OURS, CHECK), &format!("{APPLY} --check"));
    }
    change_every_image(&node);
    results.time(&node, (OURS, UPDATE), APPLY);
    results.time(&node, (OURS, ROLLBACK), "container-manage rollback");
    results.time(
        &node,
        (OURS, WATCHED),
        &format!("env -u CONTAINER_MANAGE_PROBATION {APPLY}"),
    );
    for _ in 0..SLOW_RUNS {
        node.sh("systemctl stop podman.service podman.socket");
        results.time(&node, (OURS, COLD), APPLY);
        let unit = change_image(&node, &entries);
        results.time(&node, (OURS, CHANGE), APPLY);
        results.add(&node, (OURS, DOWN), downtime(&node, &unit));
        node.sh(&format!("systemctl restart {unit}"));
        results.add(&node, (BARE, DOWN), downtime(&node, &unit));
    }
    if with_our_role {
        let role = node.role_command("ours", "");
        results.time(&node, (OUR_ROLE, NOTHING), &role);
        results.time(&node, (OUR_ROLE, CHECK), &format!("{role} --check"));
    }
}

/// Times the original role on a fresh node.
fn time_original(results: &mut Results) {
    let (node, entries) = controller(Suite::Bookworm, 1);
    node.prepare_original();
    let role = node.role_command("original", "");
    results.time(&node, (ORIGINAL, DEPLOY), &role);
    results.time(&node, (ORIGINAL, NOTHING), &role);
    results.time(&node, (ORIGINAL, CHECK), &format!("{role} --check"));
    change_image(&node, &entries);
    results.time(&node, (ORIGINAL, CHANGE), &role);
}

/// Gives every file the second image, once each service that has a probe is healthy.
fn change_every_image(node: &Node) {
    node.sh(
        "grep -rl lab:1 steps $(ls -d quadlet 2>/dev/null) | xargs sed -i s/lab:1/lab:2/
             await '! podman ps | grep starting'
             sync",
    );
}

/// Flips the last service that no exec runs in between the two images, and gives its unit.
fn change_image(node: &Node, entries: &[Entry]) -> String {
    let service = entries
        .iter()
        .rfind(|entry| entry.is_service() && !is_exec_target(entry, entries))
        .unwrap();
    let flip = "s/lab:1/lab:x/; s/lab:2/lab:1/; s/lab:x/lab:2/";
    node.sh(&format!("sed -i '{flip}' {}", service.file()));
    format!("tripleo_{}", service.name)
}

/// Whether an exec runs in this entry's container.
fn is_exec_target(entry: &Entry, entries: &[Entry]) -> bool {
    entries
        .iter()
        .any(|other| other.definition["command"][0] == *entry.name)
}

/// The seconds from when the unit last began to stop until it was active again.
fn downtime(node: &Node, unit: &str) -> f64 {
    let microseconds = numbers(&node.sh(&format!(
        "systemctl show -P ActiveExitTimestampMonotonic {unit}
         systemctl show -P ActiveEnterTimestampMonotonic {unit}"
    )));
    (microseconds[1] - microseconds[0]) / 1e6
}

/// Prints the table of times, and the table of ratios.
fn print(results: &Results) {
    let titles = COLUMNS.map(|(who, suite)| format!("{who} {}", podman_version(suite)));
    let mut header = vec!["Median seconds"];
    header.extend(titles.iter().map(String::as_str));
    print_header(&header);
    for what in [
        DEPLOY, NOTHING, COLD, CHECK, CHANGE, UPDATE, WATCHED, ROLLBACK, DOWN,
    ] {
        let cells = COLUMNS.map(|(who, suite)| time_cell(results.median((who, what), suite)));
        println!("| {what} | {} |", cells.join(" | "));
    }

    print_header(&["Ratio", "Target", "4.3", "5.4"]);
    for ratio in &RATIOS {
        let cells = Suite::STABLE.map(|suite| ratio_cell(results, ratio, suite));
        println!(
            "| {} | {} | {} |",
            ratio.label,
            ratio.target,
            cells.join(" | ")
        );
    }
}

/// A time, with three decimals if it is under a second.
fn time_cell(seconds: Option<f64>) -> String {
    let Some(seconds) = seconds else {
        return String::new();
    };
    let decimals = if seconds < 1.0 { 3 } else { 1 };
    format!("{seconds:.decimals$}")
}

/// A ratio, if both of its times were measured on this suite.
fn ratio_cell(results: &Results, ratio: &Ratio, suite: Suite) -> String {
    let above = results.median(ratio.above, suite);
    let below = results.median(ratio.below, suite);
    match above.zip(below) {
        Some((above, below)) => format!("{:.2}", above / below),
        None => String::new(),
    }
}
