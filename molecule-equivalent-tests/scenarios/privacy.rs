//! Values are neither lost nor told to anybody but their owner.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_full_disk_costs_no_secret).quick(),
    scenario!(podman_and_we_change_secrets_side_by_side),
];

fn a_full_disk_costs_no_secret(node: &Node) {
    node.never_reuse();
    node.sh("mkdir -p $STORAGE/secrets
             mount -t tmpfs -o size=256k,mode=700 none $STORAGE/secrets
             printf foreign | podman secret create theirs -
             head -c 300000 /dev/urandom >big");
    let assert_theirs_is_whole = || {
        let script = "podman run --rm --net none --secret theirs localhost/lab:1 \
                      cat /run/secrets/theirs";
        assert_eq!(node.sh(script), "foreign");
    };
    node.define("pw", json!({"kind": "secret", "value": "first"}));
    let files = json!({"files": {"/big": {"source": "/lab/big"}}});
    node.define("web", version(1, files));
    let report = node.apply("").is(1, "pw:create web:create:failed");
    assert_contains(report.entry("web")["error"].to_string(), "No space left");
    assert_theirs_is_whole();

    // A removal rewrites the files too.
    node.sh("fails cp /dev/zero $STORAGE/secrets/filler");
    node.undefine("web");
    node.define("pw", json!({"kind": "secret", "value": "second"}));
    node.apply("").is(1, "pw:replace:failed");
    assert_theirs_is_whole();

    node.sh("rm $STORAGE/secrets/filler");
    node.converge().is(0, "pw:replace");
    assert_theirs_is_whole();
}

fn podman_and_we_change_secrets_side_by_side(node: &Node) {
    for number in 0..30 {
        let secret = json!({"kind": "secret", "value": format!("value {number}")});
        node.define(&format!("ours{number}"), secret);
    }
    node.sh(
        "for n in $(seq 30); do printf $n | podman secret create theirs$n - >/dev/null; done &
             container-manage apply steps
             wait $!",
    );
    assert_eq!(node.sh("podman secret ls -q | wc -l"), "60");
    let script = "podman run --rm --net none --secret ours7 --secret theirs7 localhost/lab:1 \
                  cat /run/secrets/ours7 /run/secrets/theirs7";
    assert_eq!(node.sh(script), "value 77");
}
