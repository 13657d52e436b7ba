//! What only a virtual machine shows: SELinux, enforced limits and real power cuts.

use crate::harness::pool::ALICE;
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(relabelled_volumes_survive_a_rollback).only_on(Machine),
    scenario!(what_is_created_has_the_policys_labels).only_on(Machine),
    scenario!(limits_are_enforced_and_a_kill_is_explained).only_on(Machine),
    scenario!(a_power_cut_after_a_create_or_in_a_swap_loses_nothing)
        .only_on(Machine)
        .needs(Need::Failpoints),
    scenario!(a_confined_server_answers_on_its_sockets).only_on(Machine),
    scenario!(sockets_with_an_earlier_label_are_opened_afresh).only_on(Machine),
    scenario!(sockets_that_the_policy_forbids_fail_the_gate).only_on(Machine),
    scenario!(a_quadlets_sockets_fail_the_gate_until_a_rule_allows_them).only_on(Machine),
    scenario!(a_users_sockets_are_labelled_and_checked_too).only_on(Machine),
];

/// A service without `/lab`, which a confined container cannot use.
fn confined(script: &str, more: Json) -> Json {
    service(script, merged(json!({"volumes": []}), more))
}

#[track_caller]
pub fn assert_no_denial(node: &Node) {
    assert_eq!(node.sh("getenforce"), "Enforcing");
    // Debian's policy denies something to networkd at every boot. That only serves the lab's SSH. It also denies
    // random bytes to every `nft`, Podman's included, which does without them.
    let denials = node.sh("cd /var/log/audit; test -s audit.log
                           grep 'denied.*permissive=0' audit.log | grep -v -e networkd_t -e 'iptables_t.*urandom_device_t' || true");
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

const SERVER_IMAGE: &str = "localhost/server";

/// Answers with its argument on a stream, a datagram socket and another stream, from descriptor 3
/// on. It exits if the first is no socket.
const SERVER: &str = r#"
    open($fd[$_], "+<&=$_") for 3 .. 5;
    getsockname($fd[3]) or die "no socket";
    if (!fork) { send($fd[4], $ARGV[0], 0, $from) while $from = recv($fd[4], $_, 9, 0); exit }
    $stream = $fd[fork() ? 3 : 5];
    while (accept($client, $stream)) { syswrite($client, $ARGV[0]); shutdown($client, 2) }
"#;

/// Asks at each of the server's addresses.
const CLIENT: &str = r#"
import os, socket
for family, kind, address in [
    (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 8080)),
    (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 8080)),
    (socket.AF_UNIX, socket.SOCK_STREAM, os.environ["RUN"] + "/web.sock"),
]:
    client = socket.socket(family, kind)
    client.settimeout(120)
    client.connect(address)
    if kind == socket.SOCK_DGRAM:
        client.send(b"?")
    print(client.recv(9).decode())
"#;

const DECOY: &str = "container-manage-decoy@tripleo_web.service";

/// Nothing in busybox takes a listening socket, so the server's image has the machine's Perl too.
fn install_server(node: &Node) {
    node.sh(&format!(
        "cp -r /opt/image server
         cp --parents -L /usr/bin/perl $(ldd /usr/bin/perl | grep -o '/[^ ]*') server
         cat >server/server.pl <<'END'{SERVER}END
         tar -C server -c . | podman import -q -c ENV=PATH=/bin:/usr/bin - {SERVER_IMAGE}"
    ));
}

fn define_server(node: &Node, answer: &str, more: Json) {
    let path = node.sh("echo $RUN/web.sock");
    let server = json!({
        "image": SERVER_IMAGE,
        "command": ["perl", "/server.pl", answer],
        "net": "none",
        "restart": "always",
        "stop_signal": "SIGKILL",
        "sockets": ["127.0.0.1:8080", "127.0.0.1:8080/udp", path],
    });
    node.define("web", merged(server, more));
}

#[track_caller]
fn assert_answers(node: &Node, answer: &str) {
    let answers = node.sh(&format!("RUN=$RUN python3 -c '{CLIENT}'"));
    assert_eq!(Vec::from_iter(answers.lines()), [answer; 3]);
}

/// Applies an update of `web` that must be rolled back, and gives its error.
#[track_caller]
fn refusal(node: &Node, flags: &str) -> String {
    let report = node.run(&format!("apply steps {flags}"));
    let report = report.is(1, "web:replace:rolled_back");
    report.entry("web")["error"].as_str().unwrap().to_owned()
}

/// What an error has between backticks that begins in this way.
#[track_caller]
fn remedy_in<'a>(error: &'a str, start: &str) -> &'a str {
    let found = error.split('`').find(|part| part.starts_with(start));
    found.unwrap_or_else(|| panic!("no `{start}` in: {error}"))
}

fn a_confined_server_answers_on_its_sockets(node: &Node) {
    install_server(node);
    define_server(node, "one", json!({}));
    node.converge().is(0, "web:create");
    assert_contains(node.inspect("web")["ProcessLabel"].take(), ":container_t:");
    assert_answers(node, "one");

    // A client that comes while no container runs starts the decoy, and gets the next one's answer.
    define_server(node, "two", json!({}));
    let answer = node.sh(&format!(
        "systemctl stop tripleo_web
         exec 7</dev/tcp/127.0.0.1/8080
         await systemctl is-active {DECOY}
         container-manage apply steps >&2 7<&-
         timeout 120 cat <&7"
    ));
    assert_eq!(answer, "two");
    node.converge().is(0, "");
    node.reboot();
    assert_answers(node, "two");
    assert_no_denial(node);
}

fn sockets_with_an_earlier_label_are_opened_afresh(node: &Node) {
    let take_up_an_earlier_decoy = || {
        node.sh(&format!(
            "sed -i '/^SELinuxContext=/d; s,^ExecStart=.*,ExecStart=/bin/true,' $UNITS/{DECOY}
             systemctl daemon-reload
             systemctl stop tripleo_web.socket tripleo_web
             systemctl start tripleo_web
             pid=$(podman inspect -f '{{{{.State.Pid}}}}' web)
             await \"readlink /proc/$pid/fd/3 | grep -x /null\""
        ));
        let before = node.identity("web");
        let report = node.apply("").is(1, "web:update_unit:failed");
        assert_contains(&report.entry("web")["error"], "a null device");
        node.run("apply steps --check").is(0, "");
        assert_eq!(node.identity("web"), before);
    };
    // It outlives the loss of its sockets, as a server with a port of its own to fall back on does.
    let patient = |answer: &str| {
        let script = format!("perl /server.pl {answer}; exec sleep inf");
        define_server(node, answer, json!({"command": ["sh", "-c", script]}));
    };
    install_server(node);
    patient("one");
    node.converge();
    take_up_an_earlier_decoy();
    node.run("restart web").is(0, "web:restart");
    assert_answers(node, "one");

    take_up_an_earlier_decoy();
    patient("two");
    node.converge().is(0, "web:replace");
    assert_answers(node, "two");

    // A label that no file accounts for any longer is seen only in the container.
    node.sh(&format!(
        "mkdir $UNITS/{DECOY}.d
         printf '[Service]\\nSELinuxContext=system_u:system_r:initrc_t:s0' >$UNITS/{DECOY}.d/a.conf
         systemctl daemon-reload
         systemctl stop tripleo_web.socket tripleo_web
         systemctl start tripleo_web
         rm -r $UNITS/{DECOY}.d
         systemctl daemon-reload"
    ));
    patient("three");
    assert_contains(refusal(node, "--settle 10s"), "a null device");
    node.run("stop web").is(0, "web:stop");
    node.run("start web").is(0, "web:start");
    node.converge();
    assert_answers(node, "three");
}

fn sockets_that_the_policy_forbids_fail_the_gate(node: &Node) {
    install_server(node);
    define_server(node, "one", json!({}));
    node.converge();
    forbid_and_remedy(node);

    // Where nothing is enforced against a container, any label will do.
    let unconfined = json!({"security_opt": ["label=disable"]});
    define_server(node, "three", unconfined);
    node.converge().is(0, "web:replace");
    assert_answers(node, "three");
    node.sh("setenforce 0");
    define_server(node, "four", json!({}));
    node.converge().is(0, "web:replace");
    assert_answers(node, "four");
}

/// Gives a server that answers `one` a type that may not use its sockets, and then does as the
/// error says.
fn forbid_and_remedy(node: &Node) {
    let other_type = json!({"security_opt": ["label=type:container_kvm_t"]});
    let idle = json!({"command": ["sh", "-c", "exec sleep inf 3<&- 4<&- 5<&-"]});
    let reason = "container_kvm_t may not use a tcp_socket";
    define_server(node, "two", merged(other_type.clone(), idle));
    assert_contains(refusal(node, "--settle 100ms"), reason);
    define_server(node, "two", other_type);
    let error = refusal(node, "--settle 10s");
    assert_contains(&error, reason);
    assert_answers(node, "one");

    let setting = remedy_in(&error, "SELinuxContext=");
    node.sh(&format!(
        "mkdir $UNITS/{DECOY}.d
         printf '[Service]\\n{setting}\\n' >$UNITS/{DECOY}.d/label.conf
         systemctl daemon-reload"
    ));
    node.converge().is(0, "web:replace");
    assert_answers(node, "two");
}

fn a_quadlets_sockets_fail_the_gate_until_a_rule_allows_them(node: &Node) {
    let define = |command: &str| {
        let text = format!(
            "[Container]\nContainerName=web\nImage={SERVER_IMAGE}\nNetwork=none\n\
             StopSignal=SIGKILL\nExec={command}\n"
        );
        node.define_quadlet("web.container", &text);
    };
    install_server(node);
    define("sleep inf");
    node.converge();
    node.define_quadlet("web.socket", "[Socket]\nListenStream=127.0.0.1:8080\n");
    let reason = "container_t may not use a tcp_socket";
    assert_contains(refusal(node, "--settle 100ms"), reason);
    define("perl /server.pl one");
    let error = refusal(node, "--settle 10s");
    assert_contains(&error, reason);
    node.assert_running("web");

    node.write("sockets.cil", remedy_in(&error, "(allow "));
    // The policy lets `semodule` read a home directory, and not `/lab`.
    node.sh("cp sockets.cil ~; semodule -i ~/sockets.cil");
    node.converge().is(0, "web:replace");
    assert_eq!(node.sh("timeout 120 cat </dev/tcp/127.0.0.1/8080"), "one");
}

fn a_users_sockets_are_labelled_and_checked_too(root: &Node) {
    let node = &root.add_user(ALICE);
    // Debian's policy has a user's systemd refuse units in a directory that was never relabelled.
    node.sh("mkdir -p $UNITS; /sbin/restorecon -R $CONFIG");
    root.sh("chown alice /lab");
    install_server(node);
    define_server(node, "one", json!({}));
    node.converge().is(0, "web:create");
    assert_contains(node.inspect("web")["ProcessLabel"].take(), ":container_t:");
    assert_answers(node, "one");
    forbid_and_remedy(node);
}
