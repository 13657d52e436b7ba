//! One Compose project, under our binary and under docker-compose on the same Podman.

use crate::measure::{await_steady, median, podman_version, print_header, rounds, seconds};
use crate::node::{Node, Suite, tested_binary};

const OURS: &str = "container-manage apply shop";
const THEIRS: &str = "env -C shop DOCKER_HOST=unix:///run/podman/podman.sock /project/target/tools/compose/docker-compose up --detach --wait";

/// A usual self-hosted application: two stores, a migration, two servers, two workers and a proxy.
const PROJECT: &str = r#"
x-service: &service
  image: localhost/lab:${TAG}
  restart: always
  command: [sh, -c, "trap 'exit 0' TERM; sleep inf & wait"]
x-store: &store
  <<: *service
  healthcheck: {test: "true", interval: 1s}
x-app: &app
  <<: *service
  depends_on:
    migrate: {condition: service_completed_successfully}
    cache: {condition: service_healthy}
services:
  store: {<<: *store, volumes: [store:/data]}
  cache: {<<: *store, volumes: [cache:/data]}
  migrate:
    image: localhost/lab:${TAG}
    command: "true"
    depends_on: {store: {condition: service_healthy}}
  web: *app
  api: *app
  worker: *app
  scheduler: *app
  proxy: {<<: *service, depends_on: [web, api], ports: ["8080:80"]}
volumes: {store: , cache: }
"#;

/// The same with nothing to wait for, which leaves only each program's own work.
const FLAT_PROJECT: &str = r#"
x-service: &service
  image: localhost/lab:${TAG}
  restart: always
  command: [sh, -c, "trap 'exit 0' TERM; sleep inf & wait"]
services:
  store: {<<: *service, volumes: [store:/data]}
  cache: {<<: *service, volumes: [cache:/data]}
  web: *service
  api: *service
  worker: *service
  scheduler: *service
  mailer: *service
  proxy: {<<: *service, ports: ["8080:80"]}
volumes: {store: , cache: }
"#;

const CASES: [(&str, &str); 3] = [
    ("first deployment", "1.2"),
    ("every image changed", "1.2"),
    ("nothing to change", "0.25"),
];

/// Prints the table.
pub fn run() {
    print_header(&[
        "Median seconds",
        "Podman",
        "docker-compose",
        "ours",
        "Ratio",
        "Target",
    ]);
    for (shape, project) in [("ordered", PROJECT), ("flat", FLAT_PROJECT)] {
        for suite in Suite::chosen() {
            let [theirs, ours] = [THEIRS, OURS].map(|command| medians(suite, project, command));
            for (index, (case, target)) in CASES.into_iter().enumerate() {
                let (theirs, ours, version) = (theirs[index], ours[index], podman_version(suite));
                println!(
                    "| {shape}, {case} | {version} | {theirs:.2} | {ours:.2} | {:.2} | at most {target} |",
                    ours / theirs
                );
            }
        }
    }
}

/// One figure for each case.
fn medians(suite: Suite, project: &str, command: &str) -> [f64; 3] {
    let [mut first, mut update, mut idle] = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..rounds() {
        let node = Node::boot(suite, &tested_binary());
        node.write("shop/compose.yaml", project);
        node.sh("echo TAG=1 >shop/.env; systemctl start podman.socket; podman --remote info >/dev/null; sync");
        first.push(seconds(&node, command));
        for tag in [2, 1, 2] {
            node.sh(&format!("echo TAG={tag} >shop/.env; sync"));
            update.push(seconds(&node, command));
        }
        if command == OURS {
            await_steady(&node, OURS);
        }
        idle.extend((0..5).map(|_| seconds(&node, command)));
    }
    [first, update, idle].map(|samples| median(&samples))
}
