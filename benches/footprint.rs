//! Our own time and memory: at ten times the size, on large inputs, and as a daemon.

use std::time::Duration;

use crate::measure::{
    APPLY, await_steady, controller, median, numbers, podman_version, print_header,
};
use crate::node::{Node, Suite};
use crate::workload::Entry;

const COST_COLUMNS: [&str; 4] = ["", "Wall seconds", "Our CPU seconds", "Peak MB"];

/// Two rounds of the daemon's timer, and four of every healthcheck.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// How many services each round of edits changes.
const CHANGES_PER_ROUND: usize = 20;
const LONG_JOB: &str =
    r#"{"image": "localhost/lab:1", "net": "none", "command": "sleep 500", "detach": false}"#;
const DAEMON_UNIT: &str = "test-daemon";

/// Linux counts memory in units of 1,024 bytes.
fn megabytes(kibibytes: f64) -> f64 {
    kibibytes * 1024.0 / 1e6
}

/// Prints the median wall time, processor time and peak resident memory of a command.
fn print_cost(node: &Node, label: &str, command: &str, runs: usize) {
    let mut wall = Vec::new();
    let mut processor = Vec::new();
    let mut memory = Vec::new();
    for _ in 0..runs {
        let sample = numbers(&node.sh(&format!(
            "trap 'tail timed >&2' EXIT
             TIMEFORMAT='%R %U %S'
             {{ time /usr/bin/time -f %M -o peak {command} >timed 2>&1; }} 2>&1
             cat peak"
        )));
        wall.push(sample[0]);
        processor.push(sample[1] + sample[2]);
        memory.push(megabytes(sample[3]));
    }
    println!(
        "| {label} | {:.3} | {:.3} | {:.1} |",
        median(&wall),
        median(&processor),
        median(&memory)
    );
}

/// A controller, and ten of them on one node.
pub fn scale() {
    print_header(&COST_COLUMNS);
    // The probes of 400 services would fill two cores by themselves.
    let apply = format!("{APPLY} --concurrency 16 --healthcheck-disabled");
    for suite in Suite::STABLE {
        for copies in [1, 10] {
            let (node, entries) = controller(suite, copies);
            let size = format!("{} definitions on {}", entries.len(), podman_version(suite));
            print_cost(&node, &format!("{size}: first deployment"), &apply, 1);
            await_steady(&node, &apply);
            let again = format!("{apply} --detailed-exitcode");
            print_cost(&node, &format!("{size}: nothing to change"), &again, 7);
        }
    }
}

/// Many definitions to read, and a large file to hash.
pub fn files() {
    print_header(&COST_COLUMNS);
    let (node, entries) = controller(Suite::Trixie, 1);
    for (number, entry) in entries.iter().cycle().take(10_000).enumerate() {
        let file = format!("many/{}{number}.json", entry.name);
        node.write(&file, &format!("{:#}", entry.definition));
    }
    let validate = "container-manage validate many";
    print_cost(&node, "`validate` of 10,000 definitions", validate, 5);

    let definition = r#"{"image": "localhost/lab:1", "volumes": ["/var/lib/openstack/a:/a"]}"#;
    node.write("hashed/a.json", definition);
    let check = "container-manage apply hashed --check --flavor edpm --config-hash";
    for size in [1, 1000] {
        node.sh(&format!(
            "mkdir -p /var/lib/openstack/a
             head -c {size}MB /dev/zero >/var/lib/openstack/a/file"
        ));
        print_cost(&node, &format!("config hash of {size} MB"), check, 3);
    }
}

/// Deploys the workload, and has the daemon make its first pass.
fn start_daemon(node: &Node) {
    node.sh(&format!(
        "{APPLY}
         systemd-run -q --unit {DAEMON_UNIT} container-manage daemon /lab/steps \
             --settle 0 --concurrency 5 --metrics-file /lab/metrics
         await test -e metrics"
    ));
}

/// How soon the daemon makes a lost container again.
pub fn healing() {
    print_header(&[
        "Most seconds to a new container",
        "at rest",
        "during a long job",
    ]);
    for suite in Suite::STABLE {
        let (node, entries) = controller(suite, 1);
        start_daemon(&node);
        let at_rest = seconds_to_heal(&node, &entries);
        node.write("steps/step_1/long.json", LONG_JOB);
        node.sh("await 'podman ps | grep -w long'");
        let during_a_job = seconds_to_heal(&node, &entries);
        println!(
            "| on {} | {at_rest:.2} | {during_a_job:.2} |",
            podman_version(suite)
        );
    }
}

/// The daemon at rest, and its memory as changes go by.
pub fn daemon() {
    print_header(&[
        "Daemon",
        "Idle CPU %",
        "Podman's service: idle CPU %, MB",
        "MB at start",
        "after 100 changes",
        "after 500",
    ]);
    for suite in Suite::STABLE {
        let (node, entries) = controller(suite, 1);
        start_daemon(&node);

        let our_ticks = ticks(&node, DAEMON_UNIT);
        let podman_ticks = ticks(&node, "podman");
        std::thread::sleep(IDLE_TIME);
        let our_load = (ticks(&node, DAEMON_UNIT) - our_ticks) / IDLE_TIME.as_secs_f64();
        let podman_load = (ticks(&node, "podman") - podman_ticks) / IDLE_TIME.as_secs_f64();
        let podman_memory = resident_megabytes(&node, "podman");

        let mut memory = vec![format!("{:.1}", resident_megabytes(&node, DAEMON_UNIT))];
        for rounds in [1..=5, 6..=25] {
            for round in rounds {
                edit_services(&node, &entries, round);
            }
            memory.push(format!("{:.1}", resident_megabytes(&node, DAEMON_UNIT)));
        }
        println!(
            "| on {} | {our_load:.2} | {podman_load:.2}, {podman_memory:.0} | {} |",
            podman_version(suite),
            memory.join(" | ")
        );
    }
}

/// The longest time, among five services, from the end of `podman rm` to the new container's
/// creation.
fn seconds_to_heal(node: &Node, entries: &[Entry]) -> f64 {
    let mut longest: f64 = 0.0;
    for Entry { name, .. } in entries
        .iter()
        .filter(|entry| entry.is_service())
        .rev()
        .take(5)
    {
        let times = numbers(&node.sh(&format!(
            "podman rm -f {name} >/dev/null
             echo $EPOCHREALTIME
             await 'systemctl -q is-active tripleo_{name} && podman exec {name} true'
             date -d $(podman container inspect {name} | jq -r .[].Created) +%s.%N"
        )));
        longest = longest.max(times[1] - times[0]);
    }
    longest
}

/// Edits some services, and waits until the daemon has replaced them. Rounds count from 1.
fn edit_services(node: &Node, entries: &[Entry], round: usize) {
    let services = entries.iter().filter(|entry| entry.is_service());
    for service in services.take(CHANGES_PER_ROUND) {
        let mut definition = service.definition.clone();
        definition["environment"]["ROUND"] = round.into();
        node.write(&service.file(), &definition.to_string());
    }
    node.sh(&format!(
        "await 'test $(sed -n s/^container_manage_changes_total.//p metrics) -ge {}'",
        round * CHANGES_PER_ROUND
    ));
}

/// The processor time of a unit's main process so far, in hundredths of a second.
fn ticks(node: &Node, unit: &str) -> f64 {
    read_process(node, unit, "stat", "{print $14 + $15}")
}

/// The resident memory of a unit's main process.
fn resident_megabytes(node: &Node, unit: &str) -> f64 {
    megabytes(read_process(node, unit, "status", "/VmRSS/ {print $2}"))
}

/// The number that an awk program picks from a `/proc` file of a unit's main process.
fn read_process(node: &Node, unit: &str, file: &str, awk: &str) -> f64 {
    let path = format!("/proc/$(systemctl show -P MainPID {unit})/{file}");
    numbers(&node.sh(&format!("awk '{awk}' {path}")))[0]
}
