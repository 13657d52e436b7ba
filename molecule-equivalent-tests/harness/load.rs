//! nginx behind a socket, and clients that never stop calling it. The benchmarks use this too.

use serde_json::{Value as Json, json};

use super::node::{Node, on_host};

/// The image that stands in for nginx's.
pub const NGINX: &str = "docker.io/library/nginx:stable";

/// Two clients for each of `$addresses`, each with a new connection for every request, 25 times a second.
const CLIENTS: &str = r#"
rm -f client*.log
client=0
for address in $addresses $addresses; do
    client=$((client + 1))
    curl -sf --rate 25/s --max-time 100 -H 'Connection: close' "http://$address/?[1-9999999]" \
        -w '%{stderr}%{exitcode} %{time_total}\n' >/dev/null 2>client$client.log &
    await test -s client$client.log
done
"#;

/// curl's exit code for a connection that was refused.
const REFUSED: &str = "7";

/// What the clients have met.
#[derive(Debug, Default)]
pub struct Tally {
    pub answered: usize,
    pub refused: usize,
    /// Those that were accepted, and then got an error or no whole answer.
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

/// nginx on port 8080, and on the network `back`. It answers with `version`, and is replaced as `update` says.
pub fn nginx_on_a_port(version: &str, update: &str) -> Json {
    json!({
        "image": NGINX,
        "restart": "always",
        "net": "back",
        "ports": ["8080:80"],
        "update": update,
        "stop_signal": "QUIT",
        "stop_grace_period": "1s",
        "command": ["nginx", "-c", "/nginx.conf"],
        "files": {"/nginx.conf": {"content": nginx_conf(version).replace("127.0.0.1:8080", "80")}},
    })
}

/// Does some work while four clients call port 8080.
pub fn under_load(node: &Node, work: impl FnOnce()) -> Tally {
    under_load_at(node, "127.0.0.1:8080 127.0.0.1:8080", work)
}

/// The same with two clients for each of these addresses.
pub fn under_load_at(node: &Node, addresses: &str, work: impl FnOnce()) -> Tally {
    node.sh(&format!("addresses='{addresses}'{CLIENTS}"));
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
