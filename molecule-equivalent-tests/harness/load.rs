//! nginx behind a socket, and clients that never stop calling it. The benchmarks use this too.

use serde_json::{Value as Json, json};

use super::node::{Node, on_host};

/// The image that stands in for nginx's.
pub const NGINX: &str = "docker.io/library/nginx:stable";

/// Four clients, each with a new connection for every request, 25 times a second.
const CLIENTS: &str = r#"
for client in 1 2 3 4; do
    curl -s --rate 25/s --max-time 100 -H 'Connection: close' 'http://127.0.0.1:8080/?[1-9999999]' \
        -w '%{stderr}%{exitcode} %{time_total}\n' >/dev/null 2>client$client.log &
done
await test -s client4.log
"#;

/// curl's exit code for a connection that was refused.
const REFUSED: &str = "7";

/// What the clients have met.
#[derive(Debug, Default)]
pub struct Tally {
    pub answered: usize,
    pub refused: usize,
    /// Those that were accepted, and then got no whole answer.
    pub broken: usize,
    pub longest_seconds: f64,
}

/// Gives the node the example stack's images, among which is nginx's.
pub fn install_stand_ins(node: &Node) {
    on_host("molecule-equivalent-tests/lab/stand-ins", &["build"]);
    node.sh("/project/molecule-equivalent-tests/lab/stand-ins import");
}

/// A configuration that answers every request with `version`.
pub fn nginx_conf(version: &str) -> String {
    format!(
        "daemon off; events {{}}\n\
         http {{ access_log off; server {{ listen 127.0.0.1:8080; return 200 {version}; }} }}\n"
    )
}

/// nginx with this configuration. Its variable names the descriptors to listen on.
pub fn nginx_behind_a_socket(conf: &str) -> Json {
    json!({
        "image": NGINX,
        "restart": "always",
        "net": "none",
        "sockets": ["127.0.0.1:8080"],
        "environment": {"NGINX": "3;"},
        "stop_signal": "QUIT",
        "command": ["nginx", "-c", "/nginx.conf"],
        "files": {"/nginx.conf": {"content": conf}},
    })
}

/// Does some work while the clients call port 8080.
pub fn under_load(node: &Node, work: impl FnOnce()) -> Tally {
    node.sh(CLIENTS);
    work();
    let lines = node.sh(
        "pkill -x curl; await '! pgrep -x curl'; grep -hE '^[0-9]+ [0-9]+[.][0-9]+$' client?.log",
    );
    let mut tally = Tally::default();
    for (code, seconds) in lines.lines().filter_map(|line| line.split_once(' ')) {
        match code {
            "0" => tally.answered += 1,
            REFUSED => tally.refused += 1,
            _ => tally.broken += 1,
        }
        tally.longest_seconds = tally.longest_seconds.max(seconds.parse().unwrap());
    }
    tally
}
