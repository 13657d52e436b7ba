//! How long a snapshot and a restore keep a service down, beside a plain copy of the same data.
//! A node's `/home` is on the file system of `LAB_ROOT`.

use crate::measure::{median, numbers, print_header, rounds, seconds};
use crate::node::{Node, Suite, tested_binary};

const SHAPES: [(&str, &str); 2] = [
    ("1 GB in one file", "head -c 1G /dev/urandom >one"),
    (
        "100,000 small files",
        "head -c 100000K /dev/urandom | split -b 1K -a 5",
    ),
];

/// Prints the table.
pub fn run() {
    print_header(&[
        "Median seconds",
        "cp and sync",
        "added stop",
        "Ratio",
        "down for a restore",
        "peak MiB",
    ]);
    for (shape, fill) in SHAPES {
        let node = Node::boot(Suite::Trixie, &tested_binary());
        node.sh(&format!("mkdir /home/data; cd /home/data; {fill}; sync"));
        update(&node, 0, "");
        let [mut plain, mut added, mut restore] = [Vec::new(), Vec::new(), Vec::new()];
        for round in 1..=rounds() {
            plain.push(seconds(
                &node,
                "cp -a --reflink=auto /home/data /home/copy; sync -f /home/copy",
            ));
            node.sh("rm -r /home/copy; sync");
            let without = update(&node, 2 * round - 1, "");
            added.push(update(&node, 2 * round, "/home/data") - without);
            let latest = "$(container-manage snapshots --json | jq .snapshots[-1].id)";
            restore.push(downtime(
                &node,
                &format!("container-manage snapshots --restore {latest}"),
            ));
            node.sh(&format!(
                "container-manage snapshots --remove {latest}; sync"
            ));
        }
        let [plain, added, restore] = [plain, added, restore].map(|samples| median(&samples));
        let peak = numbers(&node.sh("cat peak"))[0] / 1024.0;
        println!(
            "| {shape} | {plain:.2} | {added:.2} | {:.2} | {restore:.2} | {peak:.0} |",
            added / plain
        );
    }
}

/// Applies another version, and leaves in `peak` the KiB of the largest process that this took.
fn update(node: &Node, version: usize, snapshot: &str) -> f64 {
    let script =
        format!("trap 'touch /lab/down; exit 0' TERM; touch /lab/up; sleep inf & wait # {version}");
    node.write("steps/store.yml", &format!(
        "{{image: 'localhost/lab:1', restart: always, net: host, volumes: [/lab:/lab, /home/data:/data], snapshot: [{snapshot}], command: [sh, -c, \"{script}\"]}}"
    ));
    downtime(node, "python3 -c 'import os, sys; _, status, used = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(used.ru_maxrss, file=open(\"peak\", \"w\")); sys.exit(status != 0)' container-manage apply steps")
}

/// From when the service is asked to stop until its successor runs.
fn downtime(node: &Node, command: &str) -> f64 {
    node.sh("touch down");
    seconds(node, command);
    let times = numbers(&node.sh("stat -c %.3Y down up"));
    times[1] - times[0]
}
