//! Values are neither lost nor told to anybody but their owner.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_password_in_a_command_is_not_shown).only_on(Trixie),
    scenario!(a_full_disk_costs_no_secret).quick_on(Trixie),
    scenario!(podman_and_we_change_secrets_side_by_side),
    scenario!(no_other_user_learns_a_value_or_can_test_a_guess).quick_on(Trixie),
    scenario!(losing_the_state_or_the_key_restarts_nothing),
    scenario!(logs_mask_what_earlier_containers_were_given),
    scenario!(a_variable_gets_a_files_one_line_without_its_break),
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
    node.define("pw", json!({"kind": "secret", "file": "/lab/big"}));
    node.apply("").is(1, "pw:replace:failed");
    let script = "podman run --rm --net none --secret pw localhost/lab:1 cat /run/secrets/pw";
    assert_eq!(node.sh(script), "first");

    node.define("pw", json!({"kind": "secret", "value": "second"}));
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

/// A service that has a value in every place where one can be.
fn define_with_values(node: &Node, value: &str) {
    node.sh(&format!("umask 077; echo FROM_FILE={value} >web.env"));
    node.define("pw", json!({"kind": "secret", "value": value}));
    let more = json!({
        "environment": {"PW": value, "TRIPLEO_CONFIG_HASH": "0123456789abcdef"},
        "env_file": "/lab/web.env",
        "secrets": ["pw", "pw,type=env,target=FROM_SECRET"],
        "files": {"/conf": {"content": value}},
    });
    node.define("web", service("env; cat /run/secrets/pw; echo", more));
}

fn no_other_user_learns_a_value_or_can_test_a_guess(node: &Node) {
    let options = json!({"type": "cifs", "device": "//a/b", "o": "user=u,password=hunter2first"});
    node.define("share", json!({"kind": "volume", "options": options}));
    node.sh("find $STORAGE -maxdepth 1 -name db.sql -exec chmod 644 {} +");
    let file_copy = || node.sh("grep -ho 'cm-copy-[0-9a-f]* /conf' /proc/*/mountinfo | sort -u");
    define_with_values(node, "hunter2first");
    let mut said = node.sh("container-manage apply steps --check --diff");
    node.converge();
    let first_copy = file_copy();
    define_with_values(node, "hunter2second");
    said += &node.sh("container-manage apply steps --diff --json");
    assert_eq!(file_copy(), first_copy);

    said += &node.sh("await 'journalctl -o cat | grep container_name=web'
         journalctl -o export | tr -d '\\0'
         setpriv --reuid 65534 --regid 65534 --clear-groups \\
             grep -rasD skip hunter2 /var/lib/container* /etc/systemd /run/container* || true
         podman volume inspect -f '{{.Labels}}' share");
    let state = node.sh("jq -r '.fingerprint, .digests[]' $STATE/entries/{web,share}@*");
    let digests = state
        .lines()
        .map(|line| &line.trim_start_matches("sha256:")[..12]);
    for telling in digests.chain(["hunter2", "0123456789abcdef"]) {
        assert!(!said.contains(telling), "{telling} is in {said}");
    }
    node.sh("podman volume rm share");
}

fn losing_the_state_or_the_key_restarts_nothing(node: &Node) {
    define_with_values(node, "hunter2first");
    node.converge();
    let before = node.identity("web");
    node.sh("rm -r $STATE");
    node.converge().is(0, "");
    node.sh("rm /var/lib/containers/container-manage.key");
    node.converge().is(0, "");
    node.converge().is(0, "");
    assert_eq!(node.identity("web"), before);

    node.sh("echo FROM_FILE=other >web.env");
    node.converge().is(0, "web:replace");
    node.converge().is(0, "");
}

fn logs_mask_what_earlier_containers_were_given(node: &Node) {
    for value in ["hunter2first", "hunter2second", "hunter2third"] {
        define_with_values(node, value);
        assert_eq!(node.apply("--keep-generations 2").code, 0);
    }
    let more = json!({"environment": {"PW": "hunter2failed"}});
    node.define("web", service("env; exit 1", more));
    node.apply("").is(1, "web:replace:rolled_back");

    let shown = node.sh("container-manage logs web --show-secrets");
    assert_contains(&shown, "PW=hunter2first");
    assert_contains(&shown, "PW=hunter2failed");
    let masked = node.sh("container-manage logs web");
    assert_contains(&masked, "FROM_SECRET=***");
    assert!(!masked.contains("hunter2"), "{masked}");
}

fn a_variable_gets_a_files_one_line_without_its_break(node: &Node) {
    node.write("pw", "hunter2\n");
    node.define("pw", json!({"kind": "secret", "file": "/lab/pw"}));
    let secrets = json!({"secrets": ["pw", "pw,type=env,target=PW"]});
    node.define("web", version(1, secrets));
    node.converge();
    let script = "podman exec web sh -c 'echo ${#PW} $(wc -c </run/secrets/pw)'";
    assert_eq!(node.sh(script), "7 8");
}

fn a_password_in_a_command_is_not_shown(node: &Node) {
    node.enable_quadlet();
    let more = json!({
        "command": ["sh", "-c", "exec sleep inf", "--requirepass", "CANARY"],
        "healthcheck": {"test": "true --password=CANARY"},
    });
    node.define("web", service("", more));
    node.write(
        "units/store.container",
        "[Container]\nImage=localhost/lab:1\nExec=sh -c 'exec sleep inf' --requirepass CANARY\nHealthCmd=true --token CANARY\n",
    );
    for dir in ["steps", "units"] {
        let said = node.sh(&format!(
            "exec 2>&1; container-manage show {dir}; container-manage apply {dir} --check --diff --json || true
             container-manage apply {dir} -v --diff; container-manage history"
        ));
        assert_contains(&said, "--requirepass");
        assert_lacks(said, "CANARY");
    }
    assert_eq!(
        node.sh("podman ps --no-trunc --format '{{.Command}}' | grep -c 'requirepass CANARY'"),
        "2"
    );
}
