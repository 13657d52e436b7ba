//! What only a virtual machine shows: SELinux, enforced limits and real power cuts.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(relabelled_volumes_survive_a_rollback).only_on(Machine),
    scenario!(what_is_created_has_the_policys_labels).only_on(Machine),
    scenario!(limits_are_enforced_and_a_kill_is_explained).only_on(Machine),
    scenario!(a_power_cut_after_a_create_or_in_a_swap_loses_nothing)
        .only_on(Machine)
        .needs(Need::Failpoints),
];

/// A service without `/lab`, which a confined container cannot use.
fn confined(script: &str, more: Json) -> Json {
    service(script, merged(json!({"volumes": []}), more))
}

#[track_caller]
fn assert_no_denial(node: &Node) {
    assert_eq!(node.sh("getenforce"), "Enforcing");
    // Debian's policy denies something to networkd at every boot. That only serves the lab's SSH.
    let denials = node.sh("cd /var/log/audit; test -s audit.log
                           grep 'denied.*permissive=0' audit.log | grep -v networkd_t || true");
    assert_eq!(denials, "");
}

fn relabelled_volumes_survive_a_rollback(node: &Node) {
    node.sh("mkdir /srv/shared /srv/private");
    let volumes = ["/srv/shared:/shared:z", "/srv/private:/private:Z"];
    let script = "echo x >>/shared/starts && echo x >>/private/starts || exit 9";
    node.define("dbms", confined(script, json!({"volumes": volumes})));
    node.converge();
    assert_contains(node.inspect("dbms")["ProcessLabel"].take(), "container_t");
    let id = node.id_of("dbms");

    let broken = format!("{script}; exit 1");
    node.define("dbms", confined(&broken, json!({"volumes": volumes})));
    node.apply("--settle 60").is(1, "dbms:replace:rolled_back");
    assert_eq!(node.id_of("dbms"), id);
    node.sh("podman exec dbms touch /shared/row /private/row /private/starts");
    assert_no_denial(node);
}

fn what_is_created_has_the_policys_labels(node: &Node) {
    node.define("web", confined("", json!({})));
    node.run("install-shutdown-units");
    node.converge();
    node.start_daemon("");
    node.sh("podman rm -f web");
    node.await_version("web", "1");
    let report = node.sh(
        "restorecon -Rnv /var/log/containers /var/lib/container-manage \\
                 /etc/systemd/system/*{tripleo,netns}* /usr/lib/systemd/system/{tripleo,netns}* \\
                 -i",
    );
    // Debian's policy takes any unit with `shutdown` in its name for one that powers the node off.
    let mislabelled = report.lines().filter(|line| !line.contains("power_unit_t"));
    assert_eq!(Vec::from_iter(mislabelled), [""; 0]);
    assert_no_denial(node);
}

fn limits_are_enforced_and_a_kill_is_explained(node: &Node) {
    let limits = json!({"mem_limit": "32m", "memswap_limit": "32m", "pids_limit": 20, "cpus": 0.5});
    node.define("web", confined("", limits.clone()));
    node.converge();
    let enforced = "podman exec -w /sys/fs/cgroup web cat memory.max pids.max cpu.max | xargs";
    assert_eq!(node.sh(enforced), "33554432 20 50000 100000");

    let more = merged(limits, json!({"volumes": []}));
    node.define(
        "greedy",
        job("exec dd if=/dev/zero of=/dev/null bs=200M", more),
    );
    let report = node.apply("").is(1, "greedy:run:failed");
    assert_contains(&report.entry("greedy")["error"], "ran out of memory");
    assert_no_denial(node);
}

fn a_power_cut_after_a_create_or_in_a_swap_loses_nothing(node: &Node) {
    let on_image = |number: u32| {
        let image = format!("localhost/lab:{number}");
        confined("", json!({"image": image, "volumes": ["/data"]}))
    };
    node.define("dbms", on_image(1));
    node.sh("sync");
    node.converge();
    node.crash();
    node.await_version("dbms", "1");
    node.converge().is(0, "");
    node.sh("podman exec dbms touch /data/row");

    // Once the old container has given up its name, only a run can give the service one again.
    for (call, number) in [(Call::Create, 2), (Call::RenameOld, 1)] {
        node.define("dbms", on_image(number));
        node.sh("sync");
        node.freeze_after(call, "apply steps");
        node.crash();
        node.converge();
        assert_eq!(node.version_of("dbms"), number.to_string());
        assert_eq!(node.sh("podman exec dbms ls /data"), "row");
        node.assert_only("dbms", "dbms");
    }
    assert_no_denial(node);
}
