//! Whole directories that plain Quadlet has started, or an earlier release, through all their lives.

use super::quadlet::{INSTALLED, define, full, quick, variable};
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    full(scenario!(a_pod_in_a_subdirectory_is_managed_where_it_lies)),
    full(scenario!(a_target_with_a_timer_that_was_copied_by_hand)),
    full(scenario!(
        a_linked_checkout_with_instances_and_an_images_volume
    )),
    full(scenario!(the_last_releases_data_stays_where_it_is)).needs(Need::StacksRelease),
    full(scenario!(fifty_updates_and_fifty_failed_ones_of_a_pod).root_only()),
    quick(scenario!(a_pods_only_member_is_updated_and_goes_back).root_only()),
];

/// A server that reads its release from `/conf/release`, and exits on a bad one.
const SERVER: &str = "Exec=sh -c \"grep -v bad /conf/release >/seen || exit 1; trap 'exit 0' TERM; sleep inf & wait\"";

/// A directory that plain Quadlet runs. Its container `dbms` has `/data`, and `app` is a [`SERVER`].
struct Layout<'a> {
    dir: &'a str,
    /// The file that is `/conf/release`, within the directory.
    release: &'a str,
    /// Two drop-ins' directories, of `dbms` and of `app`.
    drop_ins: [&'a str; 2],
}

fn write(node: &Node, files: &[(&str, String)]) {
    node.enable_quadlet();
    for (path, text) in files {
        node.write(&format!("shop/{path}"), text);
    }
}

/// Adopts, updates, breaks, rolls back and reboots it, with a row written before each.
fn live_through(node: &Node, layout: &Layout<'_>) {
    let Layout {
        dir,
        release,
        drop_ins: [dbms, app],
    } = layout;
    let apply = || node.run(&format!("apply {dir} --settle 1s"));
    let rows = std::cell::RefCell::new(Vec::new());
    let check = |next: &'static str, release: &str| {
        node.sh(&format!(
            "await podman exec dbms true; await podman exec app test -s /seen # before {next}"
        ));
        assert_eq!(
            node.sh("podman exec app cat /seen"),
            release,
            "before {next}"
        );
        node.sh(&format!(
            "podman exec dbms sh -c 'echo {next} >>/data/rows'"
        ));
        rows.borrow_mut().push(next);
        assert_eq!(
            node.sh("podman exec dbms xargs -a /data/rows"),
            rows.borrow().join(" ")
        );
    };
    let set = |drop_ins: &str, line: &str| {
        node.sh(&format!("mkdir -p {dir}/{drop_ins}; printf '[Container]\\n{line}\\n' >{dir}/{drop_ins}/local.conf"));
    };

    check("adoption", "1");
    let before = node.identity("dbms app");
    let report = apply();
    assert_eq!(report.code, 0, "{:#}", report.json);
    assert_eq!(node.identity("dbms app"), before, "{:#}", report.json);
    apply().is(0, "");

    check("update", "1");
    node.sh(&format!("echo 2 >{dir}/{release}"));
    set(dbms, "Environment=V=2");
    let report = apply();
    assert_eq!(report.code, 0, "{:#}", report.json);
    assert_eq!(variable(node, "dbms"), "2");

    check("bad-config", "2");
    node.sh(&format!("echo bad >{dir}/{release}"));
    assert_eq!(apply().code, 1);
    assert_eq!(node.sh(&format!("cat {dir}/{release}")), "bad");

    check("bad-database", "2");
    node.sh(&format!("echo 2 >{dir}/{release}"));
    set(dbms, "Exec=false");
    assert_eq!(apply().code, 1);

    check("third", "2");
    set(dbms, "Environment=V=3");
    set(app, "Environment=V=3");
    node.sh(&format!("echo 3 >{dir}/{release}"));
    assert_eq!(apply().code, 0);

    check("rollback", "3");
    let report = node.run("rollback");
    assert_eq!(report.code, 0, "{:#}", report.json);
    assert_eq!([variable(node, "dbms"), variable(node, "app")], ["2", ""]);

    check("reboot", "2");
    node.reboot();
    check("end", "2");
}

fn a_pod_in_a_subdirectory_is_managed_where_it_lies(node: &Node) {
    let member = "Network=\nPod=shop.pod";
    write(
        node,
        &[
            (
                "shop.pod",
                "[Pod]\nNetwork=none\n[Install]\nWantedBy=default.target\n".to_owned(),
            ),
            (
                "dbms.container",
                quadlet(
                    "dbms",
                    &format!("{member}\nVolume=./data:/data\nEnvironmentFile=dbms.env"),
                ),
            ),
            (
                "web/app.container",
                quadlet(
                    "app",
                    &format!(
                        "{member}\nVolume=../conf:/conf:ro\n{SERVER}\n[Unit]\nAfter=dbms.service"
                    ),
                ),
            ),
            ("dbms.env", "PASSWORD=hunter2\n".to_owned()),
            ("conf/release", "1\n".to_owned()),
            ("data/seed", String::new()),
        ],
    );
    node.sh(&format!("mkdir -p {INSTALLED}; cp -r shop {INSTALLED}; systemctl daemon-reload; systemctl start shop-pod dbms app"));
    let dir = format!("{INSTALLED}/shop");
    live_through(
        node,
        &Layout {
            dir: &dir,
            release: "conf/release",
            drop_ins: ["dbms.container.d", "web/app.container.d"],
        },
    );
    node.sh(&format!("grep V=3 {dir}/dbms.container.d/local.conf.rejected; grep end {dir}/data/rows; fails test -e {INSTALLED}/dbms.container"));

    assert_eq!(node.run(&format!("remove --dir {dir}")).code, 0);
    node.sh(&format!("grep end {dir}/data/rows; ls {dir}/dbms.container.removed {dir}/dbms.env {dir}/conf/release"));
    assert_eq!(node.sh("podman ps -aq"), "");
}

fn a_target_with_a_timer_that_was_copied_by_hand(node: &Node) {
    let part = "[Unit]\nPartOf=shop.target\n[Install]\nWantedBy=\nWantedBy=shop.target";
    let backup = "[Container]\nImage=localhost/lab:1\nNetwork=none\nVolume=./data:/data:ro\nVolume=/lab:/lab\n\
                  Exec=cp /data/rows /lab/backup\n[Service]\nType=oneshot\n";
    write(
        node,
        &[
            (
                "shop.target",
                "[Unit]\nDescription=Shop\n[Install]\nWantedBy=default.target\n".to_owned(),
            ),
            (
                "backup.timer",
                "[Timer]\nOnCalendar=2199-01-01\n[Install]\nWantedBy=timers.target\n".to_owned(),
            ),
            ("backup.container", backup.to_owned()),
            (
                "dbms.container",
                quadlet("dbms", &format!("Volume=./data:/data\n{part}")),
            ),
            (
                "app.container",
                quadlet(
                    "app",
                    &format!(
                        "Volume=./release:/conf/release:ro\n{SERVER}\n{part}\n[Unit]\nRequires=dbms.service\nAfter=dbms.service"
                    ),
                ),
            ),
            ("release", "1\n".to_owned()),
            ("data/rows", String::new()),
        ],
    );
    node.sh(&format!(
        "mkdir -p {INSTALLED} $UNITS; cp -r shop/*.container shop/release shop/data {INSTALLED}; cp shop/*.target shop/*.timer $UNITS
         systemctl daemon-reload; systemctl enable --now shop.target backup.timer"
    ));
    live_through(
        node,
        &Layout {
            dir: "shop",
            release: "release",
            drop_ins: ["dbms.container.d", "app.container.d"],
        },
    );
    node.sh("systemctl is-active backup.timer; fails test -e backup; systemctl start backup; grep end backup");

    assert_eq!(node.run("remove --dir shop").code, 0);
    node.sh("fails systemctl is-active backup.timer; test -z \"$(find $UNITS -name backup.timer -o -name shop.target)\"");
    assert_eq!(node.run("apply shop").code, 0);
    node.sh("podman exec dbms grep end /data/rows; systemctl is-enabled backup.timer shop.target");
}

fn a_linked_checkout_with_instances_and_an_images_volume(node: &Node) {
    node.sh(
        "podman run --name made --net none localhost/lab:1 sh -c 'mkdir /data; chown 70:70 /data'
             podman commit -q -c 'VOLUME /data' made localhost/dbms; podman rm made",
    );
    write(
        node,
        &[
            ("back.network", "[Network]\n".to_owned()),
            (
                "container.d/all.conf",
                "[Container]\nNetwork=\nNetwork=back.network\n".to_owned(),
            ),
            (
                "dbms/dbms.container",
                quadlet("dbms", "Image=localhost/dbms\nUser=70"),
            ),
            (
                "worker@.container",
                quadlet("worker-%i", "[Install]\nWantedBy="),
            ),
            (
                "app.container",
                quadlet(
                    "app",
                    &format!(
                        "Volume=\nMount=type=bind,source=./conf,destination=/conf,ro\n{SERVER}\n[Unit]\nWants=worker@a.service"
                    ),
                ),
            ),
            ("conf/release", "1\n".to_owned()),
        ],
    );
    node.sh(&format!("mkdir -p {INSTALLED}; ln -s /lab/shop {INSTALLED}; systemctl daemon-reload; systemctl start dbms app worker@a"));
    let before = node.identity("worker-a");
    assert_eq!(node.run("apply shop --pattern 'worker*'").code, 0);
    assert_eq!(node.identity("worker-a"), before);
    live_through(
        node,
        &Layout {
            dir: "shop",
            release: "conf/release",
            drop_ins: ["dbms/dbms.container.d", "app.container.d"],
        },
    );
    node.sh("await podman exec worker-a true");
}

fn the_last_releases_data_stays_where_it_is(node: &Node) {
    node.copy_program(&Need::StacksRelease.program().unwrap(), "previous");
    write(
        node,
        &[
            ("dbms.container", quadlet("dbms", "Volume=./data:/data")),
            (
                "reader.container",
                quadlet(
                    "reader",
                    "Volume=./data:/data:ro\nEnvironmentFile=reader.env",
                ),
            ),
            (
                "app.container",
                quadlet("app", &format!("Volume=./conf:/conf:ro\n{SERVER}")),
            ),
            (
                "container.d/all.conf",
                "[Container]\nEnvironment=ALL=1\n".to_owned(),
            ),
            ("reader.env", "\u{feff}A=1\n".to_owned()),
            ("conf/release", "1\n".to_owned()),
            ("data/rows", String::new()),
        ],
    );
    node.sh("./previous apply shop");
    let before = node.identity("reader");
    node.sh("container-manage apply shop --pattern 'reader*'");
    assert_eq!(node.identity("reader"), before);
    live_through(
        node,
        &Layout {
            dir: "shop",
            release: "conf/release",
            drop_ins: ["dbms.container.d", "app.container.d"],
        },
    );

    assert_eq!(node.run("rollback --to 1").code, 0);
    node.sh(
        "rm -r shop/container.d; container-manage apply shop; fails podman exec app printenv ALL",
    );
    node.sh("container-manage remove --dir shop; container-manage apply shop");
    node.sh(&format!(
        "podman exec reader grep end /data/rows; grep adoption {INSTALLED}/data/rows"
    ));
}

/// Updates the members, and fails to, in turn.
fn churn(node: &Node, rounds: u32, members: fn(u32) -> &'static [&'static str]) {
    node.define_quadlet("group.pod", "[Pod]\nNetwork=none\n");
    let member =
        |name: &str, more: &str| define(node, name, &format!("Network=\nPod=group.pod\n{more}"));
    for round in 0..=rounds {
        for name in members(round) {
            member(name, &format!("Environment=V={round}"));
        }
        node.converge();
        for name in members(round) {
            member(name, &format!("Exec=sh -c 'exit {}'", round + 1));
        }
        let report = node.apply("--settle 1s");
        assert_eq!(report.code, 1, "{:#}", report.json);
        for name in members(round) {
            assert_eq!(
                report.entry(name)["result"],
                "rolled_back",
                "{:#}",
                report.json
            );
            assert_lacks(&report.entry(name)["error"], "NOT");
            assert_eq!(variable(node, name), round.to_string());
        }
    }
}

fn fifty_updates_and_fifty_failed_ones_of_a_pod(node: &Node) {
    churn(node, 50, |round| {
        if round < 25 {
            &["one"]
        } else {
            &["one", "two"]
        }
    });
}

fn a_pods_only_member_is_updated_and_goes_back(node: &Node) {
    churn(node, 1, |_| &["one"]);
    node.run("remove --dir steps")
        .is(0, "group-pod:remove one:remove");
}
