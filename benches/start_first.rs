//! What `start-first` costs a server's clients, during an update and between updates.

use crate::load::{install_stand_ins, nginx_on_a_port, under_load};
use crate::measure::{median, podman_version, print_header, rounds, seconds};
use crate::node::{Node, Suite, tested_binary};

const UPDATES: usize = 10;
const REQUESTS: usize = 20_000;

/// Prints a row for each way to update, on each suite.
pub fn run() {
    print_header(&[
        "10 updates of nginx",
        "Answered",
        "Failed",
        "Slowest at rest, ms",
        "Slowest in updates, ms",
        "Requests a second",
    ]);
    for suite in Suite::STABLE {
        let node = Node::boot(suite, &tested_binary());
        install_stand_ins(&node);
        node.write("steps/back.yml", "kind: network");
        // The two take turns, since a machine's speed drifts by more than they differ.
        let mut rates = [("stop-first", Vec::new()), ("start-first", Vec::new())];
        for _ in 0..3 * rounds() {
            for (update, rates) in &mut rates {
                apply(&node, 0, update);
                let requests =
                    format!("curl -sf 'http://127.0.0.1:8080/?[1-{REQUESTS}]' >/dev/null");
                rates.push(REQUESTS as f64 / seconds(&node, &requests));
            }
        }
        for (update, rates) in rates {
            apply(&node, 0, update);
            let at_rest = under_load(&node, || drop(node.sh("sleep 10")));
            let tally = under_load(&node, || {
                (1..=UPDATES).for_each(|it| apply(&node, it, update))
            });
            println!(
                "| `{update}` on {} | {} | {} | {:.0} | {:.0} | {:.0} |",
                podman_version(suite),
                tally.answered,
                tally.refused + tally.broken,
                at_rest.longest_seconds * 1000.0,
                tally.longest_seconds * 1000.0,
                median(&rates)
            );
        }
    }
}

fn apply(node: &Node, version: usize, update: &str) {
    node.write(
        "steps/web.json",
        &nginx_on_a_port(&version.to_string(), update).to_string(),
    );
    node.sh("container-manage apply steps; await curl -f 127.0.0.1:8080");
}
