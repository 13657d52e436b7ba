//! Anonymous volumes follow their service while it declares them, and are never deleted or leaked.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(one_that_nothing_declares_any_more_is_kept_but_not_mounted).quick_on(Trixie),
    scenario!(one_outlives_a_job_that_removes_itself),
    scenario!(one_outlives_podman_rm).quick_on(Trixie),
    scenario!(a_removed_job_does_not_add_one_for_each_run),
    scenario!(one_returns_with_its_file),
    scenario!(automatic_ids_stay_with_their_volume).root_only(),
    scenario!(a_move_to_quadlet_does_not_cost_a_service_its_ids).only_on(Trixie),
];

/// The name of the only volume that a container mounts.
fn volume_of(node: &Node, name: &str) -> String {
    let mounts = node.inspect(name)["Mounts"].take();
    assert_eq!(mounts.as_array().unwrap().len(), 1, "{mounts}");
    mounts[0]["Name"].as_str().unwrap().to_owned()
}

fn one_that_nothing_declares_any_more_is_kept_but_not_mounted(node: &Node) {
    node.sh("tar -C /opt/image -c . |
                 podman import -q -c ENV=PATH=/bin -c VOLUME=/tmp - localhost/declaring");
    node.define(
        "dbms",
        service("", json!({"image": "localhost/declaring", "volumes": []})),
    );
    node.converge();
    let volume = volume_of(node, "dbms");
    node.sh("podman exec dbms touch /tmp/stale");

    node.define("dbms", version(2, json!({"volumes": []})));
    node.converge().is(0, "dbms:replace");
    assert_eq!(node.sh("podman exec dbms ls /tmp"), "");
    node.sh(&format!("podman volume exists {volume}"));
}

fn one_outlives_a_job_that_removes_itself(node: &Node) {
    node.define("dbms", service("", json!({"volumes": ["/data"]})));
    node.converge();
    let volume = volume_of(node, "dbms");
    let more = json!({"volumes": ["/data"], "remove": true, "detach": true});
    node.define("dbms", job("true", more));
    // An earlier scenario's exec sessions may have left processes that wait to clean up.
    node.sh("pgrep -f 'container.*[c]leanup' >earlier || true");
    node.converge();
    // Podman removes the container, and then its volumes, in a process that conmon starts.
    node.sh(&format!(
        "await fails podman container exists dbms
         is_cleaning() {{ pgrep -f 'container.*[c]leanup' | grep -qvxFf earlier; }}
         await fails is_cleaning
         podman volume exists {volume}"
    ));
}

fn one_outlives_podman_rm(node: &Node) {
    node.define("dbms", service("", json!({"volumes": ["/data"]})));
    node.converge();
    node.sh("podman exec dbms touch /data/row
             podman rm -f dbms");
    node.converge().is(0, "dbms:create");
    assert_eq!(node.sh("podman exec dbms ls /data"), "row");
}

fn a_removed_job_does_not_add_one_for_each_run(node: &Node) {
    let more = json!({"volumes": ["/scratch"], "remove": true, "run": "always"});
    node.define("job", job("true", more));
    node.converge().is(0, "job:run");
    let after_one_run = node.sh("podman volume ls -q | wc -l");
    for _ in 0..2 {
        node.converge().is(0, "job:run");
    }
    assert_eq!(node.sh("podman volume ls -q | wc -l"), after_one_run);
}

fn one_returns_with_its_file(node: &Node) {
    let dbms = || node.define("dbms", service("", json!({"volumes": ["/data"]})));
    dbms();
    node.define("other", version(1, json!({})));
    node.converge();
    node.sh("podman exec dbms touch /data/row");
    let volume = node.inspect("dbms")["Mounts"][0]["Name"].take();
    node.undefine("dbms");
    let report = node.converge().is(0, "dbms:remove");
    assert_contains(
        report.json["warnings"].to_string(),
        volume.as_str().unwrap(),
    );
    node.converge().is(0, "");

    dbms();
    node.converge().is(0, "dbms:create");
    assert_eq!(node.sh("podman exec dbms ls /data"), "row");
    assert_eq!(node.sh("ls $STATE/volumes"), "");
}

fn automatic_ids_stay_with_their_volume(node: &Node) {
    node.never_reuse();
    node.sh("echo containers:2000000:1000000 | tee -a /etc/subuid >>/etc/subgid");
    // A nested node starts a container with a user namespace only if that is privileged.
    let define = |number, userns: &str, volume: &str| {
        let more =
            json!({"userns": userns, "privileged": true, "net": "none", "volumes": [volume]});
        node.define("web", version(number, more));
    };
    let write = || node.sh("podman exec web sh -c 'echo row >>/data/rows; wc -l </data/rows'");
    define(1, "auto", "rows:/data");
    node.converge();
    write();
    define(2, "auto", "rows:/data");
    node.converge().is(0, "web:replace");
    assert_eq!(write(), "2");
    node.sh("systemctl stop tripleo_web; podman rm web");
    node.converge().is(0, "web:create");
    assert_eq!(write(), "3");

    // Another takes its range while its file is away, so Podman would choose a new one.
    let automatic = json!({"userns": "auto", "privileged": true, "net": "none"});
    node.undefine("web");
    node.define("other", version(1, automatic));
    node.converge();
    define(2, "auto", "rows:/data");
    node.converge().is(0, "web:create");
    node.sh("podman exec web touch /data/rows");

    define(2, "auto:size=4096", "rows:/data");
    let report = node.apply("").is(1, "web:replace:failed");
    assert_contains(report.entry("web")["error"].to_string(), "`U`");
    define(2, "auto:size=4096", "rows:/data:U");
    node.converge().is(0, "web:replace");
    assert_eq!(write(), "4");
}

fn a_move_to_quadlet_does_not_cost_a_service_its_ids(node: &Node) {
    node.never_reuse();
    node.enable_quadlet();
    node.as_root()
        .sh("echo containers:2000000:1000000 | tee -a /etc/subuid >>/etc/subgid");
    let more =
        json!({"userns": "auto", "privileged": true, "net": "none", "volumes": ["rows:/data"]});
    node.define("web", version(1, more));
    node.converge();
    node.sh("container-manage export steps exported; rm -r steps; mv exported steps");
    assert_contains(
        node.apply("--take-over")
            .is(1, "tripleo_web:conflict:failed")
            .json,
        "`U`",
    );
}
