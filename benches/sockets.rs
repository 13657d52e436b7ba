//! What clients meet while their server is replaced, with and without `sockets`.

use serde_json::{Value as Json, json};

use crate::load::{install_stand_ins, nginx_behind_a_socket, nginx_conf, under_load};
use crate::measure::{podman_version, print_header};
use crate::node::{Node, Suite, tested_binary};

const REPLACEMENTS: usize = 20;

/// Prints a row for each way to listen, on each suite.
pub fn run() {
    print_header(&[
        "20 replacements of nginx",
        "Answered",
        "Refused",
        "Broken",
        "Longest wait in seconds",
    ]);
    for suite in Suite::STABLE {
        let node = Node::boot(suite, &tested_binary());
        install_stand_ins(&node);
        print_row(&node, "its own socket", on_the_hosts_network);
        print_row(&node, "`sockets`", nginx_behind_a_socket);
    }
}

fn on_the_hosts_network(conf: &str) -> Json {
    let mut definition = nginx_behind_a_socket(conf);
    definition["net"] = json!("host");
    definition["sockets"] = Json::Null;
    definition["environment"] = Json::Null;
    definition
}

fn print_row(node: &Node, label: &str, definition: fn(&str) -> Json) {
    let apply = |version: usize| {
        let text = definition(&nginx_conf(&version.to_string())).to_string();
        node.write("steps/web.json", &text);
        node.sh("container-manage apply steps; await curl -f 127.0.0.1:8080");
    };
    apply(0);
    let tally = under_load(node, || (1..=REPLACEMENTS).for_each(apply));
    println!(
        "| {label} on {} | {} | {} | {} | {:.2} |",
        podman_version(node.suite),
        tally.answered,
        tally.refused,
        tally.broken,
        tally.longest_seconds
    );
}
