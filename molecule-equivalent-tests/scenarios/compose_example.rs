//! The example as a Compose project, on real MariaDB, PHP and nginx. Another Compose program has started it.

use super::stack::assert_visit;
use crate::harness::load::install_stand_ins;
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(it_moves_in_from_docker_compose).needs(Need::ComposePrograms),
    scenario!(it_moves_in_from_podman_compose).needs(Need::ComposePrograms),
];

pub const DOCKER_COMPOSE: &str = "env -C shop DOCKER_HOST=unix://$RUN/podman/podman.sock /project/target/tools/compose/docker-compose";
pub const PODMAN_COMPOSE: &str =
    "env -C shop python3 /project/target/tools/compose/podman_compose.py";

const SERVICES: &str = "shop-app-1 shop-db-1 shop-proxy-1";

fn it_moves_in_from_docker_compose(node: &Node) {
    prepare(node);
    node.sh(&format!("{DOCKER_COMPOSE} up --detach"));
    keeps_its_rows_through_everything(node);
}

fn it_moves_in_from_podman_compose(node: &Node) {
    prepare(node);
    // podman-compose cannot start a service that waits for a job.
    node.sh(&format!("sed 's/migrate: {{condition: .*/db: {{condition: service_healthy}}/' shop/compose.yaml >shop/theirs.yaml
                      {PODMAN_COMPOSE} --file theirs.yaml up --detach >log 2>&1
                      await podman start --attach shop_migrate_1"));
    keeps_its_rows_through_everything(node);
}

fn prepare(node: &Node) {
    node.never_reuse();
    install_stand_ins(node);
    node.sh("cp -r /project/config-examples/compose shop
             systemctl start podman.socket
             podman create --name next --network none adminer:5 true
             podman commit --quiet --change LABEL=release=2 next adminer:6
             podman commit --quiet --change 'ENTRYPOINT [\"false\"]' next adminer:broken
             podman rm next");
}

fn keeps_its_rows_through_everything(node: &Node) {
    assert_visit(node, 1);
    let theirs = || node.sh("podman ps --format '{{.ID}} {{.Names}}' | sort");
    let before = theirs();
    let refused = node.run("apply shop");
    assert_eq!(refused.code, 1);
    assert_contains(&refused.json, "--take-over");
    assert_eq!(theirs(), before);

    node.sh("cp shop/.env good.env; echo APP_IMAGE=adminer:broken >>shop/.env");
    let failed = node.run("apply shop --take-over");
    assert_eq!(failed.code, 1, "{:#}", failed.json);
    assert_eq!(theirs(), before, "{:#}", failed.json);
    assert_visit(node, 2);

    node.sh("cp good.env shop/.env");
    let moved = node.run("apply shop --take-over");
    assert_eq!(moved.code, 0, "{:#}", moved.json);
    assert_eq!(
        node.sh("podman ps --all --format '{{.Names}}' | sort | xargs"),
        "shop-app-1 shop-db-1 shop-migrate-1 shop-proxy-1"
    );
    assert_serves(node, 3);
    node.run("apply shop").is(0, "");

    node.sh("echo APP_IMAGE=adminer:6 >>shop/.env");
    node.run("apply shop").is(0, "shop-app-1:replace");
    assert_serves(node, 4);

    node.sh("sed -i s/adminer:6/adminer:broken/ shop/.env");
    node.run("apply shop")
        .is(1, "shop-app-1:replace:rolled_back");
    assert_serves(node, 5);

    node.sh("sed -i s/adminer:broken/adminer:6/ shop/.env; sed -i s/listen/lisen/ shop/nginx.conf");
    let broken = node
        .run("apply shop")
        .is(1, "shop-proxy-1:replace:rolled_back");
    assert_contains(&broken.entry("shop-proxy-1")["output"], "lisen");
    assert_serves(node, 6);

    node.run("rollback app").is(0, "shop-app-1:replace");
    assert_eq!(
        node.inspect("shop-app-1")["ImageName"],
        "docker.io/library/adminer:5"
    );
    assert_serves(node, 7);

    node.reboot();
    node.sh("systemctl start podman.socket");
    assert_serves(node, 8);
}

#[track_caller]
fn assert_serves(node: &Node, visit: u32) {
    assert_visit(node, visit);
    assert_eq!(
        node.sh(&format!(
            "{DOCKER_COMPOSE} ps --format '{{{{.Name}}}}' | sort | xargs"
        )),
        SERVICES
    );
}
