//! Data that goes back with the code.

use super::compose::{succeed, write_project};
use crate::harness::load::install_stand_ins;
use crate::harness::node::PLAYBOOK;
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_real_database_goes_back_from_each_kind_of_failure),
    scenario!(the_operator_restores_and_removes_and_rolls_back),
    scenario!(what_cannot_be_copied_is_refused_before_anything_stops),
    scenario!(a_disk_that_fills_leaves_the_old_version_on_its_data).root_only(),
    scenario!(a_quadlet_units_data_goes_back).only_on(Trixie),
    scenario!(a_rollback_leaves_no_version_on_the_others_data_unasked).quick_on(Trixie),
    scenario!(a_rollback_takes_no_other_stacks_update_out_of_the_data),
    scenario!(a_rollback_minds_every_later_writer),
    scenario!(the_data_from_before_a_failure_that_stays_can_come_back),
    scenario!(a_rollback_knows_which_updates_the_data_has),
    scenario!(a_quadlet_job_goes_back_with_its_data).only_on(Trixie),
    scenario!(the_daemon_takes_data_back_and_alerts),
    scenario!(a_playbook_lists_restores_removes_and_rolls_back).root_only(),
    scenario!(labels_and_extended_attributes_survive)
        .only_on(Machine)
        .root_only(),
    scenario!(a_kill_never_leaves_a_version_on_the_others_data),
    scenario!(a_crash_never_leaves_a_version_on_the_others_data),
    scenario!(a_power_cut_never_leaves_a_version_on_the_others_data)
        .only_on(Machine)
        .root_only(),
];

/// The copies, as `kind:id`.
fn listed(node: &Node) -> String {
    node.sh(
        r#"container-manage snapshots --json | jq -r '.snapshots[] | "\(.kind):\(.id)"' | xargs"#,
    )
}

/// A service that adds its version to `/data/log` as it starts, and then runs `script`.
fn store(number: u32, script: &str, source: &str) -> Json {
    let more = json!({
        "image": format!("localhost/lab:{number}"),
        "volumes": ["/lab:/lab:ro,z", format!("{source}:/data:z")],
        "snapshot": [source],
    });
    service(&format!("echo {number} >>/data/log; {script}"), more)
}

/// The versions that have run on the data that `store` has now.
fn writers(node: &Node) -> String {
    node.sh("await podman exec store test -s /data/log >/dev/null 2>&1; podman exec store cat /data/log | uniq | xargs")
}

fn a_real_database_goes_back_from_each_kind_of_failure(node: &Node) {
    node.never_reuse();
    install_stand_ins(node);
    write_project(node, "
services:
  db:
    image: mariadb:${DB:-11}
    restart: always
    environment: {MARIADB_DATABASE: app, MARIADB_USER: app, MARIADB_PASSWORD: word, MARIADB_RANDOM_ROOT_PASSWORD: 'yes'}
    volumes: [data:/var/lib/mysql]
    healthcheck: {test: mariadb-admin ping --host 127.0.0.1, interval: 1s, start_period: 2m}
    x-container-manage: {snapshot: [data]}
  migrate:
    image: mariadb:11
    depends_on: {db: {condition: service_healthy}}
    command: [mariadb, -hdb, -uapp, -pword, app, -e, '${SQL}']
    x-container-manage: {snapshot: [data]}
  app:
    <<: *idle
    depends_on: {migrate: {condition: service_completed_successfully}}
    healthcheck: {test: 'test ${WORKS:-yes} = yes', interval: 1s, retries: 1}
volumes: {data: }");
    let apply = |variables: &str| {
        node.write("shop/.env", variables);
        node.run("apply shop --wait healthy")
    };
    let ask = |sql: &str| {
        node.sh(&format!(
            "podman exec shop-db-1 mariadb -N app -e '{sql}' | xargs"
        ))
    };
    let first = "SQL=CREATE TABLE IF NOT EXISTS t (old INT)";
    assert_eq!(apply(first).code, 0);
    node.write(
        "ruin",
        "#!/bin/sh\necho newer | tee /var/lib/mysql/ibdata1 /var/lib/mysql/app/t.ibd; exit 1\n",
    );
    node.sh("chmod +x ruin; podman create --name next --network none mariadb:11; podman cp ruin next:/ruin
             podman commit --quiet --change 'ENTRYPOINT [\"/ruin\"]' next mariadb:12; podman rm next");

    let rename = "SQL=ALTER TABLE t RENAME COLUMN old TO new";
    let failures = [
        format!("{rename}; nonsense\nTAG=2"),
        format!("{rename}\nTAG=2\nWORKS=no"),
        format!("{first}\nDB=12"),
    ];
    for (earlier, variables) in failures.iter().enumerate() {
        ask("INSERT INTO t VALUES (1)");
        let failed = apply(variables);
        assert_eq!(failed.code, 1, "{:#}", failed.json);
        assert_eq!(ask("SELECT SUM(old) FROM t"), (earlier + 1).to_string());
        assert_eq!(node.version_of("shop-app-1"), "1");
        assert_eq!(listed(node).matches("set_aside").count(), earlier + 1);
    }
    let good = apply(&format!("{rename}\nTAG=2"));
    assert_eq!(good.code, 0, "{:#}", good.json);
    assert_eq!(ask("SELECT SUM(new) FROM t"), "3");
    let copies = listed(node);
    node.run("apply shop").is(0, "");
    assert_eq!(listed(node), copies);

    succeed(node, "rollback --data");
    assert_eq!(ask("SELECT SUM(old) FROM t"), "3");
    assert_eq!(node.version_of("shop-app-1"), "1");
}

fn the_operator_restores_and_removes_and_rolls_back(node: &Node) {
    node.define("store", store(1, "", "data"));
    node.converge();
    assert_eq!(listed(node), "");
    node.sh("podman exec store sh -ec 'cd /data; truncate -s 1G hole; ln hole twin; ln -s none link; chown 7:8 hole; chmod 4750 hole'");
    let files = || {
        node.sh("podman exec store stat -c '%N %u %g %a %h %b %Y' /data/hole /data/twin /data/link")
    };
    let before = files();

    node.define("store", store(2, "", "data"));
    assert_contains(
        node.apply("--check").json,
        "it stops store, and copies data",
    );
    assert_eq!(listed(node), "");
    node.converge().is(0, "store:replace");
    assert_eq!([writers(node), listed(node)], ["1 2", "snapshot:1"]);

    assert_contains(node.run("rollback").json, "--keep-data");
    succeed(node, "rollback --data");
    assert_eq!(
        [writers(node), listed(node), files()],
        ["1", "set_aside:2", &before]
    );
    assert_contains(
        node.run("rollback --to 2 --data").json,
        "has gone back since",
    );
    succeed(node, "snapshots --restore 2");
    assert_eq!([writers(node), listed(node)], ["1 2 1", "set_aside:3"]);

    for number in 3..8 {
        node.define("store", store(2, &format!(": {number}"), "data"));
        node.converge();
    }
    assert_eq!(listed(node), "set_aside:3 snapshot:6 snapshot:7 snapshot:8");
    succeed(node, "snapshots --remove 8");
    assert_contains(node.run("rollback --data").json, "no longer kept");
    succeed(node, "rollback --keep-data");
    assert_eq!(writers(node), "1 2 1 2");
}

fn a_rollback_leaves_no_version_on_the_others_data_unasked(node: &Node) {
    for number in [1, 2] {
        node.define("store", store(number, "", "data"));
        node.define("client", version(number, json!({"after": ["store"]})));
        node.converge();
    }
    assert_contains(
        node.run("rollback store --data").json,
        "client would keep its newer version",
    );
    succeed(node, "rollback store client --data");
    assert_eq!([writers(node), node.version_of("client")], ["1", "1"]);

    node.converge();
    succeed(node, "rollback --keep-data");
    assert_eq!(writers(node), "1 2 1");
    assert_eq!(
        succeed(node, "rollback --to 3 --data").json["changed"],
        true
    );
    assert_eq!(writers(node), "1");
}

fn a_rollback_takes_no_other_stacks_update_out_of_the_data(node: &Node) {
    node.write(
        "other/shared.json",
        r#"{"kind": "volume", "name": "data", "external": true}"#,
    );
    for number in [1, 2] {
        node.define("store", store(number, "", "data"));
        node.converge();
        node.write("other/tenant.json", &store(number, "", "data").to_string());
        succeed(node, "apply other");
    }
    assert_contains(node.run("rollback --dir steps --data").json, "tenant of");
    assert_eq!(writers(node), "1 2");
    succeed(node, "rollback --dir other --data");
    succeed(node, "rollback --dir steps --data");
    assert_eq!(
        [
            writers(node),
            node.version_of("store"),
            node.version_of("tenant")
        ],
        ["1"; 3]
    );
}

/// A job that adds a word to the log of `store`'s directory, or of one below, and then runs `script`.
fn migration(word: &str, script: &str, dir: &str, more: Json) -> Json {
    let base =
        json!({"volumes": [format!("/lab/{dir}:/data")], "snapshot": [format!("/lab/{dir}")]});
    job(
        &format!("echo {word} >>/data/log; {script}"),
        merged(base, more),
    )
}

fn a_rollback_minds_every_later_writer(node: &Node) {
    node.sh("mkdir -p data/below");
    let cases = [
        ("data", json!({})),
        ("data/below", json!({})),
        ("data", json!({"snapshot": []})),
    ];
    for (index, (dir, more)) in cases.into_iter().enumerate() {
        for number in [1, 2] {
            let word = format!("{index}.{number}");
            node.define("migrate", migration(&word, "", "data", json!({})));
            node.define("app", version(number, json!({"after": ["migrate"]})));
            node.converge();
            node.write(
                "other/theirs.json",
                &migration(&format!("their{word}"), "", dir, more.clone()).to_string(),
            );
            node.write(
                "other/tenant.json",
                &version(number, json!({"after": ["theirs"]})).to_string(),
            );
            succeed(node, "apply other");
        }
        if index == 0 {
            succeed(node, "snapshots --remove 4");
        }
        assert_contains(node.run("rollback --dir steps --data").json, "tenant of");
        succeed(node, "rollback --dir other --keep-data");
        succeed(node, "rollback --dir steps --data");
        node.sh(&format!("! grep -r --exclude-dir='.c*' {index}.2 data"));
        node.run("apply other").is(0, "tenant:replace theirs:run");
    }
}

fn the_data_from_before_a_failure_that_stays_can_come_back(node: &Node) {
    node.sh("mkdir data");
    let release = |number: u32, word: &str, script: &str| {
        node.define("migrate", migration(word, script, "data", json!({})));
        node.define("app", version(number, json!({"after": ["migrate"]})));
        node.apply("--no-rollback").code
    };
    assert_eq!(release(1, "sound", ""), 0);
    for _ in 0..5 {
        assert_eq!(release(2, "half", "exit 1"), 1);
    }
    // Another stack has a good release and a failure of its own meanwhile.
    node.sh("mkdir theirs");
    node.write("other/tenant.json", &version(1, json!({})).to_string());
    succeed(node, "apply other");
    node.write(
        "other/theirs.json",
        &migration("half", "exit 1", "theirs", json!({})).to_string(),
    );
    assert_eq!(node.run("apply other --no-rollback").code, 1);
    succeed(node, "rollback --dir steps --data");
    assert_eq!(node.sh("cat data/log theirs/log | xargs"), "sound half");

    assert_eq!(release(2, "half", "exit 1"), 1);
    assert_eq!(release(2, "whole", ""), 0);
    let refusal = node.run("rollback --data").json.to_string();
    let before = refusal.split('`').nth(1).unwrap();
    succeed(node, &format!("rollback --data {before}"));
    assert_eq!(
        [node.sh("cat data/log"), node.version_of("app")],
        ["sound", "1"]
    );
}

fn a_rollback_knows_which_updates_the_data_has(node: &Node) {
    node.sh("mkdir data");
    let release = |number: u32, word: &str, script: &str| {
        node.define("migrate", migration(word, script, "data", json!({})));
        node.define("app", version(number, json!({"after": ["migrate"]})));
        node.define("side", version(number, json!({})));
        node.apply("--no-rollback").code
    };
    // The failed run has changed only a service that has nothing to do with the data.
    assert_eq!(
        [release(1, "sound", ""), release(2, "half", "exit 1")],
        [0, 1]
    );
    succeed(node, "rollback --data");
    assert_eq!(
        [node.sh("cat data/log"), node.version_of("side")],
        ["sound", "1"]
    );

    // Nothing but the data has changed.
    assert_eq!(release(1, "half", "exit 1"), 1);
    assert_eq!(
        node.run("rollback --data --to 3 --check").json["changed"],
        true
    );
    succeed(node, "rollback --data --to 3");
    assert_eq!(node.sh("cat data/log"), "sound");

    // A restore is reversed, and has used the snapshot up.
    assert_eq!(release(2, "whole", ""), 0);
    for _ in 0..2 {
        succeed(
            node,
            "snapshots --restore $(container-manage snapshots --json | jq .snapshots[-1].id)",
        );
    }
    assert_contains(node.run("rollback --data").json, "no longer kept");

    // A release without the job has followed its failure.
    assert_eq!(release(1, "half", "exit 1"), 1);
    node.undefine("migrate");
    node.define("app", version(1, json!({})));
    node.converge();
    assert_contains(node.run("rollback --data").json, "failed and stayed");
}

fn what_cannot_be_copied_is_refused_before_anything_stops(node: &Node) {
    node.sh("podman volume create --opt type=tmpfs --opt device=tmpfs fleeting");
    for (source, remedy) in [
        ("data", "stranger uses the data"),
        ("fleeting", "a mount of something else"),
    ] {
        node.define(
            "store",
            merged(store(1, "", source), json!({"snapshot": []})),
        );
        node.converge();
        node.sh("podman run --detach --replace --name stranger --stop-timeout 0 --network none --volume data:/data localhost/lab:1 sleep inf");
        let identity = node.identity("store");
        node.define("store", store(2, "", source));
        let refused = node.apply("");
        assert_eq!(refused.code, 1);
        assert_contains(refused.json, remedy);
        assert_eq!(node.identity("store"), identity);
    }
}

fn a_disk_that_fills_leaves_the_old_version_on_its_data(node: &Node) {
    node.never_reuse();
    node.sh("mkdir /disk; mount -t tmpfs -o size=40m none /disk; mkdir /disk/data; head -c 8M /dev/urandom >/disk/data/rows");
    // It takes the room as it stops, which is after the room was measured.
    node.define(
        "store",
        store(
            1,
            "trap 'dd if=/dev/zero of=/data/late bs=1M count=20; exit 0' TERM",
            "/disk/data",
        ),
    );
    node.converge();
    node.define("store", store(2, "", "/disk/data"));
    assert_contains(node.apply("").json, "No space left");
    assert_eq!(
        [node.version_of("store"), writers(node), listed(node)],
        ["1", "1", ""]
    );
    assert_eq!(node.sh("find /disk -name rows"), "/disk/data/rows");

    let identity = node.identity("store");
    assert_contains(node.apply("").json, "no room");
    assert_eq!(node.identity("store"), identity);
}

fn a_quadlet_units_data_goes_back(node: &Node) {
    node.define_quadlet("data.volume", "[Volume]\n");
    let define = |script: &str| {
        let more = format!(
            "Volume=data.volume:/data\nExec=sh -c \"trap 'exit 0' TERM; {script}\"\n[X-ContainerManage]\nSnapshot=data.volume"
        );
        node.define_quadlet("store.container", &quadlet("store", &more));
    };
    define("echo 1 >>/data/log; sleep inf & wait");
    node.converge();
    define("echo 2 >>/data/log; exit 1");
    node.apply("").is(1, "store:replace:rolled_back");
    assert_eq!([writers(node), listed(node)], ["1", "set_aside:2"]);
    define("echo 3 >>/data/log; sleep inf & wait");
    node.converge();
    assert_eq!(writers(node), "1 3");
    succeed(node, "rollback --data");
    assert_eq!(writers(node), "1");
}

fn a_quadlet_job_goes_back_with_its_data(node: &Node) {
    node.define_quadlet("store.container", &quadlet("store", "Volume=data:/data"));
    let define = |schema: u32, app: &str, needs: &str| {
        let job = format!(
            "[Unit]\nRequires=store.service\nAfter=store.service\n[Service]\nType=oneshot\nRemainAfterExit=yes\n[X-ContainerManage]\nSnapshot=data\n\
             [Container]\nImage=localhost/lab:1\nNetwork=none\nVolume=data:/data\nExec=sh -c 'echo {schema} >>/data/log'\n"
        );
        node.define_quadlet("migrate.container", &job);
        node.define_quadlet(
            "shop.container",
            &quadlet(
                "shop",
                &format!("{app}\n[Unit]\nAfter=migrate.service\n{needs}"),
            ),
        );
    };
    for needs in ["Requires=migrate.service", ""] {
        define(1, "", needs);
        node.converge();
        define(2, "Exec=false", needs);
        assert_eq!(node.apply("").code, 1);
        assert_eq!(writers(node), "1", "{needs}");
        node.assert_running("shop store");
        define(2, "Environment=MENDED=1", needs);
        node.converge();
        assert_eq!(writers(node), "1 2", "{needs}");
        succeed(node, "rollback --data");
        assert_eq!(writers(node), "1", "{needs}");
        node.assert_running("shop store");
    }
}

fn the_daemon_takes_data_back_and_alerts(node: &Node) {
    node.alert_in("steps", "");
    node.define("store", store(1, "", "data"));
    node.start_daemon("");
    node.await_version("store", "1");
    node.define("store", store(2, "exit 1", "data"));
    node.sh("await grep rolled_back alerts");
    node.await_pass();
    assert_eq!(
        [node.version_of("store"), writers(node), listed(node)],
        ["1", "1", "set_aside:2"]
    );
}

fn a_playbook_lists_restores_removes_and_rolls_back(node: &Node) {
    let play = |arguments: Json| {
        let task = json!({"container_manage.podman.container_manage": arguments});
        let play = json!([{"hosts": "all", "gather_facts": false, "tasks": [task]}]);
        node.write("play.yml", &play.to_string());
        node.sh(&format!("{PLAYBOOK} ours play.yml -v"))
    };
    for number in [1, 2] {
        node.define("store", store(number, "", "data"));
        node.converge();
    }
    assert_contains(play(json!({"state": "snapshots"})), r#""kind": "snapshot""#);
    play(json!({"state": "rolled_back", "data": true}));
    assert_eq!([writers(node), listed(node)], ["1", "set_aside:2"]);
    play(json!({"state": "snapshots", "restore": 2}));
    assert_eq!([writers(node), listed(node)], ["1 2 1", "set_aside:3"]);
    play(json!({"state": "snapshots", "remove": 3}));
    assert_eq!(listed(node), "");

    node.converge();
    play(json!({"state": "rolled_back", "keep_data": true}));
    assert_eq!(writers(node), "1 2 1 2 1");
}

fn labels_and_extended_attributes_survive(node: &Node) {
    node.sh("mkdir /srv/data; chcon -t container_file_t /srv/data");
    // With `z`, Podman would relabel the data at each start.
    let unlabelled = json!({"volumes": ["/srv/data:/data"]});
    node.define(
        "store",
        merged(store(1, "", "/srv/data"), unlabelled.clone()),
    );
    node.converge();
    node.sh(r#"cd /srv/data; touch row; chcon -l s0:c1,c2 row
               python3 -c 'import os; os.setxattr("row", "user.colour", b"red")'"#);
    let attributes = || {
        node.sh(r#"python3 -c 'import os; print([os.getxattr(path, key) for path in ["/srv/data", "/srv/data/row"] for key in sorted(os.listxattr(path))])'"#)
    };
    let before = attributes();
    assert_contains(&before, "s0:c1,c2");
    assert_contains(&before, "red");

    node.define("store", merged(store(2, "exit 1", "/srv/data"), unlabelled));
    node.apply("--settle 60").is(1, "store:replace:rolled_back");
    assert_eq!([writers(node), attributes()], ["1", &before]);
}

/// Runs `apply`, and sends it a signal once it has made so many writes, to files and sockets. Prints how many it made.
const SIGNAL_AT: &str = r#"
import subprocess, sys
run = subprocess.Popen(["container-manage", "apply", "steps"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
writes = 0
while run.poll() is None and writes < int(sys.argv[1]):
    try:
        writes = int(open(f"/proc/{run.pid}/task/{run.pid}/io").read().split()[7])
    except OSError:
        pass
run.send_signal(int(sys.argv[2]))
print(writes)
"#;

/// Cuts a failing update short at `cuts` evenly spread points, and lets the node mend itself with no further run.
fn sweep(node: &Node, cuts: usize, signal: u8, then: fn(&Node)) {
    node.never_reuse();
    node.write("signal_at.py", SIGNAL_AT);
    node.define("store", store(1, "", "data"));
    node.converge();
    let cut_at = |nth: usize| -> usize {
        node.define("store", store(2, &format!("exit 1; : {nth}"), "data"));
        node.sh(&format!("sync; python3 signal_at.py {nth} {signal}"))
            .parse()
            .unwrap()
    };
    let whole = cut_at(usize::MAX);
    assert!(whole > cuts);
    for nth in (1..=cuts).map(|cut| cut * whole / (cuts + 1)) {
        cut_at(nth);
        then(node);
        node.sh("await 'test -z \"$(pgrep -f container-manage.*[g]uard)\"'");
        node.await_version("store", "1");
        assert_eq!(writers(node), "1", "{nth}");
        node.define("store", store(1, "", "data"));
        node.converge();
        assert_eq!(writers(node), "1", "{nth}");
    }
}

fn a_kill_never_leaves_a_version_on_the_others_data(node: &Node) {
    sweep(node, 30, 9, |_| {});
}

fn a_crash_never_leaves_a_version_on_the_others_data(node: &Node) {
    sweep(node, 10, 19, Node::crash);
}

fn a_power_cut_never_leaves_a_version_on_the_others_data(node: &Node) {
    sweep(node, 10, 19, Node::crash);
}
