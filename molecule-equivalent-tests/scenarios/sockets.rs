//! Services whose sockets systemd holds, in both formats.

use crate::harness::load::{
    NGINX, install_stand_ins, nginx_behind_a_socket, nginx_conf, under_load,
};
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_hundred_changes_to_a_definition_refuse_nobody)
        .needs(Need::Failpoints)
        .root_only(),
    scenario!(a_hundred_changes_to_a_quadlet_refuse_nobody)
        .needs(Need::Failpoints)
        .only_on(Trixie)
        .root_only(),
    scenario!(a_client_starts_nothing_in_mid_swap)
        .needs(Need::Failpoints)
        .quick(),
    scenario!(a_definitions_socket_follows_it_everywhere),
    scenario!(a_quadlets_socket_follows_it_everywhere).only_on(Trixie),
    scenario!(a_socket_moves_to_quadlet_and_back).only_on(Trixie),
    scenario!(a_port_has_a_socket_for_each_family),
    scenario!(a_container_without_its_sockets_fails_the_gate),
    scenario!(a_quadlet_without_its_sockets_fails_the_gate).only_on(Trixie),
    scenario!(a_server_may_move_or_close_its_sockets),
];

const APPLY: &str = "apply steps --settle 300ms";

/// A configuration that nginx refuses.
const BROKEN: &str = "lisen";

fn a_hundred_changes_to_a_definition_refuse_nobody(node: &Node) {
    a_hundred_changes(node, &|conf| {
        node.define("web", nginx_behind_a_socket(conf))
    });
}

fn a_hundred_changes_to_a_quadlet_refuse_nobody(node: &Node) {
    node.define_quadlet("web.socket", "[Socket]\nListenStream=127.0.0.1:8080\n");
    node.define_quadlet(
        "web.container",
        &format!(
            "[Unit]\nStartLimitIntervalSec=0\n[Container]\nImage={NGINX}\nNetwork=none\n\
             Environment=NGINX=3;\nStopSignal=SIGQUIT\nVolume=./nginx.conf:/nginx.conf:ro\n\
             Exec=nginx -c /nginx.conf\n[Service]\nRestart=always\n"
        ),
    );
    a_hundred_changes(node, &|conf| node.write("steps/step_1/nginx.conf", conf));
}

/// In turn: an update, its rollback, a bad update, a killed update, and a killed bad update. Each
/// kill comes one change later than the last of its kind.
fn a_hundred_changes(node: &Node, configure: &dyn Fn(&str)) {
    node.never_reuse();
    install_stand_ins(node);
    let serves = |version: &str| {
        assert_eq!(node.sh("curl -fsS --max-time 100 127.0.0.1:8080"), version);
    };
    let killed_at = |change: usize| {
        let failpoint = format!("CONTAINER_MANAGE_FAILPOINT=kill:{change}");
        node.attempt(&format!("{failpoint} container-manage {APPLY}"))
            .code
            == 137
    };
    configure(&nginx_conf("0b"));
    node.converge();
    let mut kills = 0;
    let tally = under_load(node, || {
        for round in 1..=20 {
            let before = format!("{}b", round - 1);
            configure(&nginx_conf(&format!("{round}a")));
            node.run(APPLY).is(0, "web:replace");
            serves(&format!("{round}a"));
            node.run("rollback").is(0, "web:replace");
            serves(&before);

            configure(BROKEN);
            node.run("apply steps --settle 10s")
                .is(1, "web:replace:rolled_back");
            serves(&before);

            let wanted = format!("{round}b");
            configure(&nginx_conf(&wanted));
            kills += usize::from(killed_at(round));
            node.converge();
            serves(&wanted);

            configure(BROKEN);
            killed_at(round + 4);
            configure(&nginx_conf(&wanted));
            node.converge();
            serves(&wanted);
        }
    });
    eprint!("{kills} kills, {tally:?} ");
    assert!(
        kills >= 5 && tally.answered > 1000,
        "{kills} kills, {tally:?}"
    );
    assert_eq!(tally.refused, 0, "{tally:?}");
}

/// The shell's own connection, which the kernel completes whether or not a server accepts it.
fn listens(node: &Node, port: u16) -> bool {
    node.attempt(&format!(": </dev/tcp/127.0.0.1/{port}")).code == 0
}

/// Asserts that of the two ports only this one is open, and that the container has it.
#[track_caller]
fn assert_holds(node: &Node, port: u16) {
    assert_eq!(
        [8080, 8081].map(|one| listens(node, one)),
        [8080, 8081].map(|one| one == port)
    );
    node.sh(&format!(
        "inode=$(ss -Hlte sport = {port} | grep -o 'ino:[0-9]*' | cut -c5-)
         await \"podman exec web readlink /proc/1/fd/3 | grep $inode\""
    ));
}

fn a_client_starts_nothing_in_mid_swap(node: &Node) {
    let sockets = json!({"sockets": ["127.0.0.1:8080"]});
    node.define("web", version(1, sockets.clone()));
    node.converge();
    node.define("web", version(2, sockets));
    let run = node.freeze_after(Call::RenameOld, APPLY);
    assert!(listens(node, 8080));
    node.sh(
        "await systemctl is-active container-manage-decoy@tripleo_web.service
             test $(systemctl show -P ActiveState tripleo_web) = inactive",
    );
    run.signal("CONT");
    run.report().is(0, "web:replace");
    assert_eq!(node.version_of("web"), "2");
    assert_holds(node, 8080);
}

fn a_definitions_socket_follows_it_everywhere(node: &Node) {
    node.never_reuse();
    let define = |port: Option<u16>, script: &str| {
        let sockets = Vec::from_iter(port.map(|port| format!("127.0.0.1:{port}")));
        node.define("web", service(script, json!({"sockets": sockets})));
    };
    a_socket_follows(node, "tripleo_web", &define);
}

fn a_quadlets_socket_follows_it_everywhere(node: &Node) {
    let define = |port: Option<u16>, script: &str| {
        let command = format!("Exec=sh -c \"trap 'exit 0' TERM; {script}; sleep inf & wait\"");
        node.define_quadlet("web.container", &quadlet("web", &command));
        match port {
            Some(port) => node.define_quadlet(
                "web.socket",
                &format!("[Socket]\nListenStream=127.0.0.1:{port}\n"),
            ),
            None => drop(node.sh("rm -f steps/step_1/web.socket")),
        }
    };
    a_socket_follows(node, "web", &define);
    node.sh("echo '# A note.' >>steps/step_1/web.socket");
    node.converge();
    node.sh("echo '# Another.' >>steps/step_1/web.socket");
    node.converge().is(0, "web:update_unit");
}

/// `define` writes a service that runs a script, with a socket at this port.
fn a_socket_follows(node: &Node, unit: &str, define: &dyn Fn(Option<u16>, &str)) {
    let fails = || {
        node.run("apply steps --settle 10s")
            .is(1, "web:replace:rolled_back")
    };
    define(None, "true");
    node.converge();
    define(Some(8080), "exit 1");
    fails();
    assert!(!listens(node, 8080));
    define(Some(8080), "true");
    node.converge().is(0, "web:replace");
    assert_holds(node, 8080);
    node.converge().is(0, "");

    define(Some(8081), "exit 1");
    fails();
    assert_holds(node, 8080);
    define(Some(8081), "true");
    node.sh(
        "socat TCP-LISTEN:8081,bind=127.0.0.1,fork /dev/null >/dev/null 2>&1 &
             await 'ss -Hlt sport = 8081 | grep .'",
    );
    assert_contains(&fails().entry("web")["error"], ".socket");
    node.sh("pkill socat; await '! pgrep socat'");
    assert_holds(node, 8080);
    node.converge().is(0, "web:replace");
    assert_holds(node, 8081);
    node.run("rollback").is(0, "web:replace");
    assert_holds(node, 8080);
    define(Some(8080), "true");

    let before = node.identity("web");
    node.sh(&format!("rm $UNITS/{unit}.socket"));
    node.converge().is(0, "web:update_unit");
    assert_eq!(node.identity("web"), before);
    node.reboot();
    assert_holds(node, 8080);
    node.run("restart web").is(0, "web:restart");
    assert_holds(node, 8080);

    node.sh(&format!("systemctl stop {unit}"));
    node.run("stop web").is(0, "web:stop");
    assert!(!listens(node, 8080));
    node.run("stop web").is(0, "");
    node.run("start web").is(0, "web:start");

    node.run("stop --persist web").is(0, "web:stop");
    assert!(!listens(node, 8080));
    node.reboot();
    assert!(!listens(node, 8080));
    node.run("start web").is(0, "web:start");
    assert_holds(node, 8080);

    define(None, "true");
    node.converge().is(0, "web:replace");
    assert!(!listens(node, 8080));
    define(Some(8080), "true");
    node.converge();
    node.run("remove web").is(0, "web:remove");
    assert!(!listens(node, 8080));
    assert_eq!(node.sh("find $UNITS -name '*web*'"), "");
}

fn a_socket_moves_to_quadlet_and_back(node: &Node) {
    node.enable_quadlet();
    node.define("web", version(1, json!({"sockets": ["127.0.0.1:8080"]})));
    node.converge();
    node.sh(
        "container-manage export steps out; rm -r steps; cp -r out steps
             echo -e '[Container]\\nExec=false' >>steps/step_1/tripleo_web.container",
    );
    node.run("apply steps --settle 10s")
        .is(1, "tripleo_web:replace:rolled_back");
    assert_holds(node, 8080);
    node.sh("rm -r steps; mv out steps");
    node.converge().is(0, "tripleo_web:replace");
    assert_holds(node, 8080);
    node.converge().is(0, "");
}

fn a_port_has_a_socket_for_each_family(node: &Node) {
    let sockets = ["0.0.0.0:8080", "[::]:8080", "[::]:8081", "127.0.0.1:8081"];
    node.define("web", version(1, json!({"sockets": sockets})));
    node.converge().is(0, "web:create");
    node.sh("for to in {127.0.0.1,::1}/{8080,8081}; do : </dev/tcp/$to; done");
    let held = "podman exec web ls -l /proc/1/fd | grep -c ' [3-6] -> socket:'";
    assert_eq!(node.sh(held), "4");
    assert_ne!(node.attempt(": </dev/tcp/127.0.0.2/8081").code, 0);
}

/// Lines of a service's unit with which Podman does not learn of its sockets.
const WITHHOLDING: &str = "[Service]\nUnsetEnvironment=LISTEN_FDS\n";

fn a_container_without_its_sockets_fails_the_gate(node: &Node) {
    let sockets = json!({"sockets": ["127.0.0.1:8080"]});
    node.define("web", version(1, sockets.clone()));
    node.converge();
    let id = node.id_of("web");
    // The probe never passes, and the gate does not wait for it.
    let more = json!({"systemd_exec_flags": {"UnsetEnvironment": "LISTEN_FDS"}});
    node.define("web", merged(merged(gated(2), sockets), more));
    let report = node.apply("").is(1, "web:replace:rolled_back");
    let error = &report.entry("web")["error"];
    assert_contains(error, "not given the sockets of tripleo_web.socket");
    assert_eq!(node.id_of("web"), id);
    assert_holds(node, 8080);

    node.run("remove web");
    let report = node.apply("").is(1, "web:create:failed");
    assert_contains(&report.entry("web")["error"], "not given the sockets");
    assert_fails_again(node);
}

fn a_quadlet_without_its_sockets_fails_the_gate(node: &Node) {
    node.define_quadlet("web.socket", "[Socket]\nListenStream=127.0.0.1:8080\n");
    node.define_quadlet("web.container", &quadlet("web", ""));
    node.converge();
    let changed = format!("Environment=A=1\n{WITHHOLDING}");
    node.define_quadlet("web.container", &quadlet("web", &changed));
    let report = node.apply("").is(1, "web:replace:rolled_back");
    let error = &report.entry("web")["error"];
    assert_contains(error, "not given the sockets of web.socket");
    assert_holds(node, 8080);

    node.run("remove web");
    node.apply("").is(1, "web:create:failed");
    assert_fails_again(node);
}

/// A container that had no other to go back to is left running, and must not pass for that.
#[track_caller]
fn assert_fails_again(node: &Node) {
    let before = node.identity("web");
    let report = node.apply("");
    assert_eq!(report.code, 1, "{:#}", report.json);
    assert_contains(&report.entry("web")["error"], "not given the sockets");
    assert_eq!(node.identity("web"), before);
}

fn a_server_may_move_or_close_its_sockets(node: &Node) {
    let sockets = json!({"sockets": ["127.0.0.1:8080", "127.0.0.1:8081"]});
    node.define("web", service("", sockets.clone()));
    node.converge();
    for script in [
        "exec 7<&3 8<&4 3</dev/null 4<&-",
        "sleep inf & exec 3<&- 4<&-",
        "exec env -i sleep inf 3<&- 4<&-",
    ] {
        let killed = merged(sockets.clone(), json!({"stop_signal": "SIGKILL"}));
        node.define("web", service(script, killed));
        node.run(APPLY).is(0, "web:replace");
        node.converge().is(0, "");
    }
}
