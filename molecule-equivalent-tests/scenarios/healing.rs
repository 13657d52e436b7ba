//! What was applied is remembered, and is exactly what comes back.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(it_uses_the_env_file_as_it_was_applied).quick_on(Trixie),
    scenario!(a_flapping_service_is_still_healed),
    scenario!(a_full_state_disk_never_brings_back_an_older_version)
        .root_only()
        .quick_on(Bookworm),
    scenario!(a_pattern_after_lost_state_notifies_nobody_later),
    scenario!(status_and_apply_agree_about_a_pruned_job).quick_on(Bookworm),
    scenario!(an_unreadable_state_file_is_an_error_and_not_damage),
];

fn it_uses_the_env_file_as_it_was_applied(node: &Node) {
    node.write("env", "MODE=sound");
    let more = json!({"env_file": "/lab/env"});
    node.define("dbms", service("test $MODE = sound || exit 1", more));
    node.converge();
    node.write("env", "MODE=broken");
    node.apply("--settle 10").is(1, "dbms:replace:rolled_back");

    node.start_daemon("");
    node.sh("podman rm -f dbms");
    node.await_version("dbms", "1");
    assert_eq!(node.sh("podman exec dbms sh -c 'echo $MODE'"), "sound");
}

fn a_flapping_service_is_still_healed(node: &Node) {
    node.write("watched/file", "0");
    node.define("dbms", version(1, json!({"watch": ["/lab/watched/file"]})));
    node.start_daemon("");
    for round in 1..=4 {
        node.write("watched/file", &round.to_string());
        node.await_pass();
    }
    assert_eq!(node.holds(), "dbms:flapping");
    node.sh("podman rm -f dbms");
    node.await_version("dbms", "1");
}

fn a_full_state_disk_never_brings_back_an_older_version(node: &Node) {
    node.define("dbms", version(1, json!({})));
    node.converge();
    node.fill_disk("$STATE");
    node.define("dbms", version(2, json!({})));
    node.converge().is(0, "dbms:replace");
    node.sh("rm $STATE/filler
             podman rm -f dbms");

    // Version 2 could not be stored, so healing may have nothing to restore.
    node.start_daemon("--mode heal");
    node.await_pass();
    assert_lacks(node.sh("podman ps -a --format '{{.Image}}'"), "lab:1");
    node.converge();
    assert_eq!(node.version_of("dbms"), "2");
}

fn a_pattern_after_lost_state_notifies_nobody_later(node: &Node) {
    node.define("dbms", version(1, json!({})));
    node.define("other", version(1, json!({})));
    node.define(
        "seed",
        json!({"action": "exec", "command": "dbms true", "notify": "bounce", "start_order": 1}),
    );
    node.define(
        "bounce",
        json!({"action": "restart", "target": "dbms", "handler": true}),
    );
    node.converge();
    let before = node.identity("dbms");
    node.sh("rm -r $STATE");
    node.apply("--pattern other.json").is(0, "");
    node.converge().is(0, "seed:exec");
    assert_eq!(node.identity("dbms"), before);
}

fn status_and_apply_agree_about_a_pruned_job(node: &Node) {
    node.define("job", job("true", json!({})));
    node.converge();
    node.sh("podman container prune -f");
    node.apply("--check --detailed-exitcode")
        .is(3, "job:run:planned");
    let status = node.run("status steps");
    assert_eq!(status.code, 3, "{:#}", status.json);
    assert_eq!(status.entry("job")["drift"]["action"], "run");
}

fn an_unreadable_state_file_is_an_error_and_not_damage(node: &Node) {
    node.define("dbms", version(1, json!({})));
    node.converge();
    let file = node.sh("ls $STATE/entries/dbms@*.json");
    node.sh(&format!(
        "mv {file} saved
         mkdir {file}"
    ));

    let report = node.apply("");
    assert_eq!(report.code, 1, "{:#}", report.json);
    assert_contains(&report.json["errors"], &file);
    assert_eq!(node.sh("find $STATE -name '*.damaged'"), "");

    node.sh(&format!(
        "rmdir {file}
         mv saved {file}"
    ));
    node.converge().is(0, "");
}
