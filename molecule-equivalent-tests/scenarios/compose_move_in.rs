//! Taking a project over from another Compose program.

use super::compose::{running, succeed, write_project};
use super::compose_example::{DOCKER_COMPOSE, PODMAN_COMPOSE};
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(anonymous_volumes_move_in_too).needs(Need::ComposePrograms),
    scenario!(the_old_containers_run_again_after_a_kill).needs(Need::ComposePrograms),
    scenario!(the_old_containers_run_again_after_a_crash).needs(Need::ComposePrograms),
    scenario!(podman_composes_anonymous_volumes_move_in_too).needs(Need::ComposePrograms),
    scenario!(nothing_starts_beside_an_old_container_on_its_data).needs(Need::ComposePrograms),
    scenario!(a_take_over_keeps_to_its_own_project_and_its_images_volumes)
        .needs(Need::ComposePrograms),
    scenario!(no_service_silently_leaves_an_anonymous_volume).needs(Need::ComposePrograms),
    scenario!(an_images_new_volume_hides_no_data),
    scenario!(a_volume_that_only_docker_has_is_refused).root_only(),
];

/// Has docker-compose start a project, with a row in each of its volumes.
fn start_theirs(node: &Node) {
    write_project(
        node,
        "
services:
  store: {<<: *idle, image: 'localhost/lab:1', volumes: [data:/data, /anonymous]}
  web:
    <<: *idle
    image: 'localhost/lab:${TAG:-1}'
    depends_on: [store]
    volumes: [/lab:/lab]
    healthcheck: {test: 'grep 1 /version || ! touch /lab/probed', start_period: 1h, interval: 1s}
volumes: {data: }",
    );
    node.sh(&format!(
        "systemctl start podman.socket; {DOCKER_COMPOSE} up --detach
                      podman exec shop-store-1 touch /data/row /anonymous/row"
    ));
}

fn assert_has_rows(node: &Node) {
    node.sh("podman exec shop-store-1 ls /data/row /anonymous/row");
    assert_eq!(
        node.sh("podman ps --all --format '{{.Names}}' | sort | xargs"),
        "shop-store-1 shop-web-1"
    );
    assert_eq!(running(node), "shop-store-1 shop-web-1");
}

fn anonymous_volumes_move_in_too(node: &Node) {
    start_theirs(node);
    succeed(node, "apply shop --take-over");
    assert_has_rows(node);
    node.run("apply shop").is(0, "");
}

fn the_old_containers_run_again_after_a_kill(node: &Node) {
    start_theirs(node);
    let theirs = node.id_of("shop-store-1");
    node.sh("echo TAG=2 >shop/.env");
    let run = node.spawn("apply shop --take-over");
    node.sh("await test -e probed");
    run.signal("KILL");
    node.sh(&format!(
        "await '[ $(podman ps --no-trunc --quiet --filter name=^shop-store-1$) = {theirs} ]'
                      await podman exec shop-web-1 grep 1 /version"
    ));
    assert_has_rows(node);

    node.sh("rm shop/.env");
    succeed(node, "apply shop --take-over");
    assert_has_rows(node);
}

fn the_old_containers_run_again_after_a_crash(node: &Node) {
    start_theirs(node);
    let theirs = node.sh("podman ps --quiet | sort | xargs");
    node.sh("echo TAG=2 >shop/.env");
    let _run = node.spawn("apply shop --take-over");
    node.sh("await test -e probed");
    node.crash();
    node.sh(&format!("await '[ \"$(podman ps --quiet | sort | xargs)\" = \"{theirs}\" ]'
                      await test ! -e $UNITS/cm-boot-guard.service; test -z \"$(find $UNITS -name '*shop*')\""));
    assert_has_rows(node);
}

fn podman_composes_anonymous_volumes_move_in_too(node: &Node) {
    write_project(
        node,
        "services: {store: {<<: *idle, image: 'localhost/lab:${TAG:-1}', volumes: [/data]}}",
    );
    for (project, last) in [("running", "ps"), ("ended", "down")] {
        node.sh(&format!("export COMPOSE_PROJECT_NAME={project}; rm -f shop/.env
                          {PODMAN_COMPOSE} up --detach >log 2>&1; podman exec {project}_store_1 touch /data/row
                          {PODMAN_COMPOSE} {last} >log 2>&1
                          container-manage apply shop --take-over; podman exec {project}-store-1 ls /data/row
                          echo TAG=2 >shop/.env; container-manage apply shop; podman exec {project}-store-1 ls /data/row"));
    }
    node.sh("sed -i 's/volumes:/scale: 2, volumes:/' shop/compose.yaml; container-manage apply shop --project-name ended
             podman exec ended-store-2 test ! -e /data/row");
}

fn nothing_starts_beside_an_old_container_on_its_data(node: &Node) {
    write_project(
        node,
        "services: {store: {<<: *idle, image: 'localhost/lab:1', volumes: [./data:/data]}}",
    );
    node.sh(&format!("systemctl start podman.socket; {DOCKER_COMPOSE} --project-name live up --detach; sed -i s/store/renamed/ shop/compose.yaml"));
    for (flags, remedy) in [
        ("", "--project-name live"),
        ("--project-name live", "stop it first"),
    ] {
        assert_contains(
            &node.run(&format!("apply shop --take-over {flags}")).json,
            remedy,
        );
        assert_eq!(running(node), "live-store-1");
    }
    node.sh("mv shop moved; sed -i s/renamed/store/ moved/compose.yaml; cp -r moved copy; sed -i s,./data,./other, copy/compose.yaml");
    for (arguments, remedy) in [
        ("moved", "--project-name live"),
        ("moved --project-name new", "stop it first"),
        (
            "copy --project-name live --take-over",
            "that it was started with",
        ),
    ] {
        assert_contains(&node.run(&format!("apply {arguments}")).json, remedy);
        assert_eq!(running(node), "live-store-1");
    }
    succeed(node, "apply moved --project-name live --take-over");
    assert_contains(
        &node.run("apply moved --project-name second").json,
        "stop it first",
    );
}

fn a_take_over_keeps_to_its_own_project_and_its_images_volumes(node: &Node) {
    node.never_reuse();
    write_project(
        node,
        "services: {store: {<<: *idle, image: 'localhost/lab:${TAG:-volume}', volumes: [./data/inner:/inner]}}",
    );
    node.sh(&format!("systemctl start podman.socket; podman create --name made --network none localhost/lab:1 true
                      podman commit --quiet --change VOLUME=/kept made localhost/lab:volume; podman rm made
                      cp -r shop blog; {DOCKER_COMPOSE} --file ../blog/compose.yaml up --detach
                      {DOCKER_COMPOSE} --project-name live up --detach; podman exec live-store-1 touch /kept/row
                      mkdir other; cp -r blog other"));
    let refusal = |arguments: &str| node.run(&format!("apply {arguments} --take-over")).json;
    assert_contains(refusal("shop"), "--project-name live");
    assert_contains(refusal("other/blog"), "from /lab/blog");
    node.sh("echo TAG=2 >shop/.env");
    assert_contains(
        refusal("shop --project-name live"),
        "anonymous volume at /kept",
    );
    node.sh("podman exec live-store-1 rm /kept/row; sed -i 's/store/renamed/; s,data/inner,data,' shop/compose.yaml");
    assert_contains(refusal("shop --project-name live"), "stop it first");
    assert_eq!(running(node), "blog-store-1 live-store-1");
}

fn a_volume_that_only_docker_has_is_refused(node: &Node) {
    node.never_reuse();
    write_project(
        node,
        "services: {store: {<<: *idle, volumes: [data:/data]}}\nvolumes: {data: }",
    );
    node.sh("mkdir -p /var/lib/docker/volumes/shop_data/_data; echo row >/var/lib/docker/volumes/shop_data/_data/row");
    let refused = node.run("apply shop");
    assert_eq!((refused.code, running(node)), (1, String::new()));
    // The remedy's commands are between backticks.
    for command in refused.entry("shop_data-volume")["reason"]
        .as_str()
        .unwrap()
        .split('`')
        .skip(1)
        .step_by(2)
    {
        node.sh(command);
    }
    succeed(node, "apply shop");
    assert_eq!(node.sh("container-manage exec store cat /data/row"), "row");
}

fn no_service_silently_leaves_an_anonymous_volume(node: &Node) {
    node.never_reuse();
    let define = |name: &str, tag: &str, more: &str| {
        write_project(
            node,
            &format!("services: {{{name}: {{<<: *idle, image: 'localhost/lab:{tag}', {more}}}}}"),
        )
    };
    define("store", "volume", "");
    node.sh(&format!("systemctl start podman.socket; podman create --name made --network none localhost/lab:1 true
                      podman commit --quiet --change VOLUME=/kept made localhost/lab:volume; podman rm made
                      {DOCKER_COMPOSE} up --detach --scale store=2; for n in 1 2; do podman exec shop-store-$n touch /kept/row; done"));
    assert_contains(
        node.run("apply shop --take-over").json,
        "shop-store-2 has its data at /kept",
    );
    define("renamed", "volume", "");
    assert_contains(
        node.run("apply shop --take-over").json,
        "shop-store-1 has its data at /kept",
    );

    define("store", "volume", "scale: 2");
    succeed(node, "apply shop --take-over");
    define("store", "2", "scale: 2");
    assert_contains(node.run("apply shop").json, "list /kept under `volumes`");
    define("store", "2", "scale: 2, volumes: [/kept]");
    succeed(node, "apply shop");
    node.sh("for n in 1 2; do podman exec shop-store-$n ls /kept/row; done");
}

fn an_images_new_volume_hides_no_data(node: &Node) {
    node.never_reuse();
    let define = |tag: &str, more: &str| {
        write_project(
            node,
            &format!(
                "services: {{store: {{<<: *idle, image: 'localhost/lab:{tag}', volumes: [data:/data], {more}}}}}\nvolumes: {{data: }}"
            ),
        )
    };
    define("1", "");
    succeed(node, "apply shop");
    node.sh("podman exec shop-store-1 sh -c 'mkdir /data/db; echo row >/data/db/row'
             podman create --name made --network none localhost/lab:1 true
             podman commit --quiet --change VOLUME=/data/db made localhost/lab:volume; podman rm made");
    define("volume", "");
    assert_contains(node.run("apply shop").json, "would hide the data");
    define("volume", "x-container-manage: {image_volume: ignore}");
    succeed(node, "apply shop");
    node.sh("podman exec shop-store-1 ls /data/db/row");
}
