//! A replacement that something cuts across: a power loss, a shutdown, a kill or an operator.

use super::units::STOPS_ON_CUE;
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_prune_in_mid_swap_takes_no_network_for_good).needs(Need::Failpoints),
    scenario!(a_name_that_only_storage_knows_is_reclaimed).quick_on(Bookworm),
    scenario!(a_container_whose_layer_was_lost_is_made_again)
        .root_only()
        .quick(),
    scenario!(a_health_gate_outlives_a_crash).needs(Need::Failpoints),
    scenario!(a_shutdown_in_mid_swap_is_no_bad_update).root_only(),
    scenario!(the_hosts_own_dependant_is_started_again_after_a_kill)
        .quick_on(Trixie)
        .needs(Need::Failpoints),
    scenario!(removing_the_new_container_in_its_gate_is_no_bad_update),
    scenario!(a_pruned_old_container_is_still_rolled_back_to).quick_on(Trixie),
];

fn a_name_that_only_storage_knows_is_reclaimed(node: &Node) {
    node.never_reuse();
    node.define("dbms", version(1, json!({})));
    node.converge();
    // A power loss can keep a create in Podman's storage, and lose it from Podman's database.
    node.sh("systemctl stop podman.service
             cd $STORAGE
             database=$(find . -maxdepth 2 -name bolt_state.db -o -name db.sql)
             cp $database /lab/earlier
             podman create --name dbms.cm-new --net host localhost/lab:2 true
             cp /lab/earlier $database
             fails podman container exists dbms.cm-new
             podman container exists --external dbms.cm-new");
    node.define("dbms", version(2, json!({})));
    node.converge();
    assert_eq!(node.version_of("dbms"), "2");
    node.assert_only("dbms", "dbms");
}

fn a_container_whose_layer_was_lost_is_made_again(node: &Node) {
    node.never_reuse();
    node.define("dbms", version(1, json!({})));
    node.converge();
    // A power loss can leave the files of a new layer empty.
    node.sh("systemctl stop tripleo_dbms
             upper=$(podman container inspect dbms -f '{{.GraphDriver.Data.UpperDir}}')
             cd $(dirname $upper)
             truncate -s 0 link lower");
    node.converge();
    assert_eq!(node.version_of("dbms"), "1");
    node.assert_only("dbms", "dbms");
}

fn a_health_gate_outlives_a_crash(node: &Node) {
    let only_version_1 = json!({"test": "grep -x 1 /version", "interval": 1, "retries": 2});
    node.define("dbms", version(1, json!({"healthcheck": only_version_1})));
    node.apply("--wait healthy").is(0, "dbms:create");
    node.define("dbms", version(2, json!({"healthcheck": only_version_1})));
    node.freeze_after(Call::RenameNew, "apply steps --wait healthy");
    node.crash();
    node.sh("await 'test $(podman exec dbms cat /version) = 2'");

    let report = node.apply("");
    assert_eq!(report.code, 1, "{:#}", report.json);
    assert_eq!(node.version_of("dbms"), "1");
    node.assert_only("dbms", "dbms");
}

fn a_shutdown_in_mid_swap_is_no_bad_update(node: &Node) {
    node.define(
        "dbms",
        service(STOPS_ON_CUE, json!({"stop_grace_period": 100})),
    );
    node.start_daemon("");
    node.await_version("dbms", "1");
    // The old container ends only once the shutdown has begun.
    node.sh("systemctl enable container-manage
             systemd-run -q --unit test-shutdown -p RemainAfterExit=yes \
                 -p 'ExecStop=/bin/touch /lab/go' true
             await test -e up");
    node.define("dbms", version(2, json!({})));
    node.sh("await test -e stopping");
    node.reboot();
    node.await_version("dbms", "2");
    assert_eq!(node.holds(), "");
}

fn the_hosts_own_dependant_is_started_again_after_a_kill(node: &Node) {
    node.define("dbms", version(1, json!({})));
    node.converge();
    let unit = "[Unit]\nPartOf=tripleo_dbms.service\n[Service]\nExecStart=/bin/sleep 3600\n";
    node.write("test-exporter.service", unit);
    node.sh("cp test-exporter.service $UNITS
             systemctl start test-exporter");
    node.define("dbms", version(2, json!({})));
    node.freeze_after(Call::RenameOld, "apply steps").kill();
    node.sh("await fails systemctl is-active test-exporter");

    node.converge();
    assert_eq!(node.version_of("dbms"), "2");
    node.sh("systemctl is-active test-exporter");
}

/// Deploys version 1 of `dbms`, healthy.
fn deploy_gated(node: &Node) {
    node.write("ready1", "");
    node.define("dbms", gated(1));
    node.apply("--wait healthy").is(0, "dbms:create");
}

/// Begins an update of `dbms`, and waits until version 2 runs in its gate.
fn update_into_gate(node: &Node) -> Background<'_> {
    node.define("dbms", gated(2));
    let update = node.spawn("apply steps --settle 100ms");
    node.sh("await 'test $(podman exec dbms cat /version) = 2'
             await systemctl is-active tripleo_dbms");
    update
}

fn removing_the_new_container_in_its_gate_is_no_bad_update(node: &Node) {
    deploy_gated(node);
    let old = node.id_of("dbms");
    let update = update_into_gate(node);
    node.sh("podman rm -f -t 0 dbms");
    update.wait();
    assert_contains(node.identity("dbms"), &old);
    assert_eq!(node.holds(), "");
    node.assert_only("dbms", "dbms");
}

fn a_pruned_old_container_is_still_rolled_back_to(node: &Node) {
    deploy_gated(node);
    let update = update_into_gate(node);
    node.sh("podman container prune -f
             fails podman container exists dbms.cm-old
             touch crash2");
    update.report().is(1, "dbms:replace:rolled_back");
    assert_eq!(node.version_of("dbms"), "1");
    node.assert_only("dbms", "dbms");
}

fn a_prune_in_mid_swap_takes_no_network_for_good(node: &Node) {
    node.define("back", json!({"kind": "network", "subnet": "10.79.0.0/24"}));
    node.define("web", version(1, json!({"net": "back:ip=10.79.0.9"})));
    node.converge();
    node.define("web", version(2, json!({"net": "back:ip=10.79.0.9"})));
    let run = node.freeze_after(Call::RenameNew, "apply steps");
    node.sh("podman rm --all; podman network prune --force; fails podman network exists back");
    run.signal("CONT");
    assert_eq!(run.report().code, 1);
    assert_eq!(node.version_of("web"), "1");
}
