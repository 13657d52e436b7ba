//! Our own time and memory: at ten times the size, on large inputs, and as a daemon.

use crate::contest::{APPLY, controller, podman};
use crate::node::{BOOKWORM, Node, TRIXIE};
use crate::{median, numbers};

/// Prints the median wall time, processor time and peak resident memory of a command.
fn row(node: &Node, label: &str, command: &str, runs: usize) {
    let script = format!(
        "TIMEFORMAT='%R %U %S'; {{ time /usr/bin/time -f %M -o peak {command} >timed 2>&1; }} 2>&1 || {{ cat timed; false; }}; cat peak"
    );
    let samples: Vec<Vec<f64>> = (0..runs).map(|_| numbers(&node.sh(&script))).collect();
    let of = |value: fn(&[f64]) -> f64| median(samples.iter().map(|sample| value(sample)));
    println!(
        "| {label} | {:.3} | {:.3} | {:.1} |",
        of(|s| s[0]),
        of(|s| s[1] + s[2]),
        of(|s| s[3] * 1024.0 / 1e6)
    );
}

fn header() {
    println!("\n| | Wall seconds | Our CPU seconds | Peak MB |\n|---|---|---|---|");
}

pub fn scale() {
    header();
    for suite in [BOOKWORM, TRIXIE] {
        for copies in [1, 10] {
            let ((node, entries), version) = (controller(suite, copies), podman(suite));
            // The probes of 400 services would fill two cores by themselves.
            let apply = format!("{APPLY} --concurrency 16 --healthcheck-disabled");
            row(
                &node,
                &format!(
                    "{} definitions on {version}: first deployment",
                    entries.len()
                ),
                &apply,
                1,
            );
            node.sh(&format!("await '! {apply} -v 2>&1 | grep NRestarts'"));
            row(
                &node,
                &format!(
                    "{} definitions on {version}: nothing to change",
                    entries.len()
                ),
                &format!("{apply} --detailed-exitcode"),
                7,
            );
        }
    }
}

pub fn files() {
    header();
    let (node, entries) = controller(TRIXIE, 1);
    for (number, entry) in entries.iter().cycle().take(10_000).enumerate() {
        node.write(
            &format!("many/{}{number}.json", entry.name),
            &format!("{:#}", entry.definition),
        );
    }
    row(
        &node,
        "`validate` of 10,000 definitions",
        "container-manage validate many",
        5,
    );
    node.write(
        "hashed/a.json",
        r#"{"image": "localhost/lab:1", "volumes": ["/var/lib/openstack/a:/a"]}"#,
    );
    for megabytes in [1, 1000] {
        node.sh(&format!("mkdir -p /var/lib/openstack/a; head -c {megabytes}MB /dev/zero >/var/lib/openstack/a/file"));
        row(
            &node,
            &format!("config hash of {megabytes} MB"),
            "container-manage apply hashed --check --flavor edpm --config-hash",
            3,
        );
    }
}

pub fn daemon() {
    println!(
        "\n| Daemon | Idle CPU % | Podman's service: idle CPU %, MB | MB at start | after 100 changes | after 500 |\n|{}",
        "---|".repeat(6)
    );
    for suite in [BOOKWORM, TRIXIE] {
        let (node, entries) = controller(suite, 1);
        node.sh(&format!(
            "{APPLY}; systemd-run -q --unit test-daemon container-manage daemon /lab/steps --settle 0 --concurrency 5 --metrics-file /lab/metrics
             await test -e metrics"
        ));
        let process = |unit: &str| format!("/proc/$(systemctl show -P MainPID {unit})");
        let resident = |unit| {
            numbers(&node.sh(&format!(
                "awk '/VmRSS/ {{print $2}}' {}/status",
                process(unit)
            )))[0]
                * 1024.0
                / 1e6
        };
        let ticks = || {
            numbers(&node.sh(&format!(
                "awk '{{print $14 + $15}}' {}/stat {}/stat",
                process("test-daemon"),
                process("podman")
            )))
        };
        // Two rounds of the daemon's timer, and four of every healthcheck. A tick is one per cent of a second.
        const IDLE_SECONDS: u64 = 120;
        let before = ticks();
        std::thread::sleep(std::time::Duration::from_secs(IDLE_SECONDS));
        let idle: Vec<f64> = ticks()
            .iter()
            .zip(before)
            .map(|(after, before)| (after - before) / IDLE_SECONDS as f64)
            .collect();
        let (service, mut memory) = (resident("podman"), vec![resident("test-daemon")]);
        for round in 1..=25 {
            for entry in entries.iter().filter(|entry| entry.is_service()).take(20) {
                let mut definition = entry.definition.clone();
                definition["environment"]["ROUND"] = round.into();
                node.write(
                    &format!("steps/{}/{}.json", entry.step, entry.name),
                    &definition.to_string(),
                );
            }
            node.sh(&format!(
                "await 'sleep 0.5; test $(sed -n \"s/^container_manage_changes_total //p\" metrics) -ge {}'",
                round * 20
            ));
            memory.extend([5, 25].contains(&round).then(|| resident("test-daemon")));
        }
        println!(
            "| on {} | {:.2} | {:.2}, {service:.0} | {:.1} | {:.1} | {:.1} |",
            podman(suite),
            idle[0],
            idle[1],
            memory[0],
            memory[1],
            memory[2]
        );
    }
}
