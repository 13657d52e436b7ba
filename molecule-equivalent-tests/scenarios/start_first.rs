//! Updates that fail no request.

use super::compose::{succeed, write_project};
use crate::harness::load::{
    NGINX, install_stand_ins, nginx_conf, nginx_on_a_port, under_load, under_load_at,
};
use crate::harness::node::PLAYBOOK;
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(no_request_to_a_real_server_fails),
    scenario!(an_update_a_bad_one_a_restart_and_a_rollback_fail_no_request).quick_on(Trixie),
    scenario!(every_port_network_and_address_family_is_steered),
    scenario!(a_late_failure_goes_back_with_no_failed_request),
    scenario!(an_unhealthy_server_keeps_its_clients_from_a_worse_one),
    scenario!(the_only_copy_that_works_is_kept),
    scenario!(a_healthy_stand_in_outlasts_an_unhealthy_service),
    scenario!(the_daemon_restarts_an_unhealthy_server_once),
    scenario!(a_port_that_opens_late_is_waited_for),
    scenario!(a_crash_loop_is_not_taken_for_a_start),
    scenario!(a_server_finds_itself_by_its_names),
    scenario!(a_bad_edit_of_a_mounted_directory_is_undone),
    scenario!(a_shared_unix_socket_gets_no_stand_in),
    scenario!(a_slow_request_is_finished),
    scenario!(a_stand_in_that_dies_hands_its_clients_back),
    scenario!(a_kill_leaves_a_version_answering_and_nothing_stray).needs(Need::Failpoints),
    scenario!(a_crash_in_mid_update_ends_with_the_service_up).needs(Need::Failpoints),
    scenario!(what_moves_the_holder_costs_an_ordinary_replacement),
    scenario!(the_service_comes_back_and_stops_like_any_other),
    scenario!(the_daemon_updates_a_compose_service),
    scenario!(the_module_updates_and_rolls_back).root_only(),
    scenario!(what_cannot_work_is_refused)
        .root_only()
        .only_on(Trixie),
    scenario!(confined_copies_share_a_private_volume)
        .only_on(Machine)
        .root_only(),
];

/// A server that answers with its image's version, and with its client's address under `/cgi-bin/peer`. It runs
/// `script` first, and does not stop gracefully.
fn server(number: u32, script: &str, more: Json) -> Json {
    let script = format!(
        "mkdir -p /tmp/cgi-bin; cd /tmp; cp /version index.html
         printf '#!/bin/sh\\nsleep ${{QUERY_STRING:-0}}; echo; echo $REMOTE_ADDR' >cgi-bin/peer; chmod +x cgi-bin/peer
         {script}
         exec httpd -f -p 80"
    );
    let base = json!({
        "image": format!("localhost/lab:{number}"),
        "command": ["sh", "-c", script],
        "restart": "always",
        "update": "start-first",
        "ports": ["8080:80"],
        "volumes": ["/lab:/lab"],
        "stop_signal": "KILL",
    });
    merged(base, more)
}

/// A user's pasta needs the node to have a route.
fn deploy(node: &Node, definition: Json) {
    node.never_reuse();
    node.as_root().sh(
        "ip link add wan up type veth peer name far; ip link set far up
                       ip address add 192.0.2.2/24 dev wan; ip route add default via 192.0.2.1",
    );
    node.define("web", definition);
    node.converge();
    node.sh("await curl -f 127.0.0.1:8080");
}

fn answer(node: &Node) -> String {
    node.sh("curl -fsS --max-time 20 127.0.0.1:8080")
}

/// Does some work, during which no request may fail.
#[track_caller]
fn unnoticed(node: &Node, work: impl FnOnce()) {
    let tally = under_load(node, work);
    assert!(
        tally.answered > 0 && tally.refused + tally.broken == 0,
        "{tally:?}"
    );
}

/// Asserts that the service has one holder, and no other container, link or rule.
#[track_caller]
fn assert_tidy(node: &Node) {
    let found = node.sh(
        r#"podman ps -a --format '{{.Names}}' | grep ^web | sed 's/-[0-9a-f]*$//' | sort | xargs
           [ $UID = 0 ] || unshare="podman unshare"
           ${unshare:-} nsenter -n -t $(podman inspect -f '{{.State.Pid}}' web) sh -c \
               '/sbin/nft list tables; ip link | grep stand-in; ip route show table all | grep 169.254.77' || true
           ls $UNITS | grep -c 'cm-holder.*service$'
           systemctl list-units --no-legend 'container-manage-stand-in*'"#,
    );
    assert_eq!(found, "web web.cm-holder\n2");
}

fn no_request_to_a_real_server_fails(node: &Node) {
    const PROXY: &str = "daemon off; events {} http { access_log off; upstream web { server web:80; keepalive 4; }
        server { location / { proxy_pass http://web; proxy_http_version 1.1; proxy_set_header Connection ''; } } }";
    node.never_reuse();
    install_stand_ins(node);
    node.define("back", json!({"kind": "network"}));
    let proxy = json!({
        "image": NGINX, "restart": "always", "net": "back", "ports": ["8081:80"], "after": ["web"],
        "command": ["nginx", "-c", "/nginx.conf"], "files": {"/nginx.conf": {"content": PROXY}},
    });
    node.define("proxy", proxy);
    let apply = |version: &str, update: &str| {
        node.define("web", nginx_on_a_port(version, update));
        node.apply("").code
    };
    let addresses = "127.0.0.1:8080 127.0.0.1:8081";

    assert_eq!(apply("first", "start-first"), 0);
    node.sh("await curl -f 127.0.0.1:8081");
    assert_eq!(
        node.sh("podman exec proxy getent ahostsv4 web | grep -c STREAM"),
        "1"
    );
    let tally = under_load_at(node, addresses, || {
        for number in 1..=50 {
            assert_eq!(apply(&format!("v{number}"), "start-first"), 0);
            assert_eq!(answer(node), format!("v{number}"));
            if number % 5 == 0 {
                succeed(node, "rollback");
                assert_eq!(apply("no such thing", "start-first"), 1);
                assert_eq!(
                    node.sh("curl -f 127.0.0.1:8081"),
                    format!("v{}", number - 1)
                );
            }
        }
    });
    assert!(
        tally.answered > 1000 && tally.refused + tally.broken == 0,
        "{tally:?}"
    );
    assert_tidy(node);

    assert_eq!(apply("first", "stop-first"), 0);
    let tally = under_load_at(node, addresses, || {
        assert_eq!(apply("second", "stop-first"), 0)
    });
    assert!(tally.refused + tally.broken > 0, "{tally:?}");
}

fn an_update_a_bad_one_a_restart_and_a_rollback_fail_no_request(node: &Node) {
    deploy(node, server(1, "", json!({})));
    node.define("web", server(2, "sleep 0.5", json!({})));
    assert_contains(
        node.apply("--check").json,
        "send new connections to web.cm-stand-in",
    );
    unnoticed(node, || {
        node.converge().is(0, "web:replace");
        assert_eq!(answer(node), "2");

        let identity = node.identity("web");
        node.define("web", server(1, "echo no settings; exit 3", json!({})));
        let bad = node.apply("").is(1, "web:replace:rolled_back");
        assert_contains(&bad.json, "no settings");
        assert_contains(&bad.json, "was never stopped");
        assert_eq!(node.identity("web"), identity);

        node.run("restart web").is(0, "web:restart");
        assert_ne!(node.identity("web"), identity);
        succeed(node, "rollback --to 1");
        assert_eq!(answer(node), "1");
    });
    assert_tidy(node);
    assert_lacks(node.run("status").json, "cm-holder");

    succeed(node, "remove web");
    node.assert_only("", "");
    node.sh("! ls $UNITS | grep cm-holder");
}

fn every_port_network_and_address_family_is_steered(node: &Node) {
    node.define("front", json!({"kind": "network"}));
    node.define(
        "back",
        json!({"kind": "network", "ipv6": true, "subnet": ["10.77.0.0/24", "fd77::/64"]}),
    );
    for name in ["front", "back"] {
        node.define(
            &format!("on_{name}"),
            service("httpd", json!({"net": name})),
        );
    }
    // Each copy must reach its neighbours by name from its start on.
    let script = "nc -w 5 on_back 80 </dev/null || exit 1; sleep 0.5; httpd -p 81";
    let more =
        json!({"net": ["front", "back"], "ports": ["8080:80", "8081:81"], "after": ["on_back"]});
    deploy(node, server(1, script, more.clone()));
    let field = |name: &str, key: &str| {
        node.inspect(name)["NetworkSettings"]["Networks"]["back"][key]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let v6 = format!("[{}]", field("web", "GlobalIPv6Address"));
    let clients = [
        ("on_front", "web:80", "10."),
        ("on_back", "web:81", ""),
        ("on_back", &*v6, &*field("on_back", "GlobalIPv6Address")),
    ];
    for (index, (client, target, _)) in clients.iter().enumerate() {
        node.sh(&format!(
            "await \"podman exec {client} wget -qO- 'http://{target}/'\"
             podman exec -d {client} sh -c 'until [ -e /lab/enough ]; do wget -qO- http://{target}/cgi-bin/peer || echo failed; done >/lab/seen{index}'"
        ));
    }
    let tally = under_load_at(node, "127.0.0.1:8080 127.0.0.1:8081", || {
        node.define("web", server(2, script, more.clone()));
        node.converge().is(0, "web:replace");
    });
    assert_eq!(tally.refused + tally.broken, 0, "{tally:?}");
    for (index, (_, _, own_address)) in clients.iter().enumerate() {
        let seen = node.sh(&format!("touch enough; sort -u seen{index}"));
        assert_contains(&seen, own_address);
        assert_lacks(&seen, "failed");
        assert_lacks(&seen, "169.254");
    }
}

fn a_late_failure_goes_back_with_no_failed_request(node: &Node) {
    let probe = json!({"healthcheck": {"test": "test ! -e /lab/sick$(cat /version)", "interval": "1s", "retries": 1}});
    deploy(node, server(1, "", probe.clone()));
    node.sh("await podman healthcheck run web");
    unnoticed(node, || {
        node.define("web", server(2, "mkdir /lab/once || exit 1", probe.clone()));
        node.apply("").is(1, "web:replace:rolled_back");
        assert_eq!(answer(node), "1");

        node.define("web", server(2, "", probe.clone()));
        let run = node.spawn("apply steps --probation 5m");
        node.sh("await 'container-manage status | grep probation'; touch sick2");
        run.report().is(1, "web:replace:rolled_back");
        assert_eq!(answer(node), "1");
    });
    assert_tidy(node);
}

fn an_unhealthy_server_keeps_its_clients_from_a_worse_one(node: &Node) {
    let test = "test -e /tmp/index.html -a ! -e /dev/shm/sick -a ! -e /lab/epidemic";
    let probe = json!({"healthcheck": {"test": test, "interval": "1s", "retries": 4}});
    // It listens at once, and has nothing to serve until later.
    let warming = "mv index.html /; (sleep 1; mv /index.html .) &";
    let sicken =
        || node.sh("podman exec web touch /dev/shm/sick; await 'podman ps | grep unhealthy'");
    deploy(node, server(1, warming, probe.clone()));
    sicken();
    let identity = node.identity("web");
    unnoticed(node, || {
        node.define("web", server(2, "rm index.html", probe.clone()));
        node.apply("").is(1, "web:replace:rolled_back");
        assert_eq!(node.identity("web"), identity);

        node.define("web", server(2, warming, probe.clone()));
        assert_lacks(node.converge().json, "no health gate");
        sicken();
        succeed(node, "restart web");

        // What ails every copy is no reason to refuse a restart.
        node.sh("touch epidemic; await 'podman ps | grep unhealthy'");
        let identity = node.identity("web");
        succeed(node, "restart web");
        assert_ne!(node.identity("web"), identity);
    });
    assert_tidy(node);
}

fn the_only_copy_that_works_is_kept(node: &Node) {
    // A container can start only once, unless its lock is ignored.
    let locking = "mkdir /lock || test -e /lab/lenient || exit 1";
    deploy(node, server(1, locking, json!({})));
    unnoticed(node, || {
        let failed = node.run("restart web");
        assert_eq!(failed.code, 1);
        assert_contains(failed.json, "web.cm-stand-in goes on answering");
        assert_eq!(node.apply("").code, 1);
        node.sh("systemctl stop tripleo_web; touch lenient");
        node.converge();
        assert_tidy(node);

        // Neither the new version's second start works, nor the old version's.
        node.sh("rm lenient");
        node.define("web", server(2, "mkdir /lab/once || exit 1", json!({})));
        let failed = node.apply("");
        assert_eq!(failed.code, 1);
        assert_contains(failed.json, "web.cm-stand-in goes on answering");
        node.define("web", server(2, "", json!({})));
        node.converge();
    });
    assert_tidy(node);
}

fn a_healthy_stand_in_outlasts_an_unhealthy_service(node: &Node) {
    let probe =
        json!({"healthcheck": {"test": "wget -qO- 127.0.0.1", "interval": "1s", "retries": 3}});
    deploy(
        node,
        server(1, "mkdir /lock || rm index.html", probe.clone()),
    );
    node.write("other/side.json", &service("", json!({})).to_string());
    unnoticed(node, || {
        assert_eq!(node.run("restart web").code, 1);
        node.define("web", server(2, "rm index.html", probe.clone()));
        assert_contains(node.apply("").json, "goes on answering");
        succeed(node, "--state-dir /lab/second apply other");
    });
    node.define("web", server(2, "", json!({"update": "stop-first"})));
    node.converge();
    node.sh("await curl -f 127.0.0.1:8080");
    assert_lacks(node.sh("podman ps -a"), ".cm-");
}

fn the_daemon_restarts_an_unhealthy_server_once(node: &Node) {
    let probe = json!({"test": "test -e /well", "interval": "1s", "retries": 6});
    // The restart takes long enough for the daemon to begin healing beside it.
    let script = "echo start >>/lab/starts; sleep 3; touch /well";
    deploy(
        node,
        server(
            1,
            script,
            json!({"healthcheck": probe, "on_unhealthy": "restart"}),
        ),
    );
    node.start_daemon("");
    unnoticed(node, || {
        node.sh("podman exec web rm /well; await 'container-manage history | grep restart'");
        node.await_pass();
    });
    assert_eq!(node.sh("wc -l <starts"), "3");
    assert_tidy(node);
}

fn a_port_that_opens_late_is_waited_for(node: &Node) {
    let script = "httpd -p 9000; sleep 5";
    deploy(node, server(1, script, json!({})));
    unnoticed(node, || {
        node.define("web", server(2, script, json!({})));
        node.converge().is(0, "web:replace");
    });
}

fn a_crash_loop_is_not_taken_for_a_start(node: &Node) {
    let probe = json!({"healthcheck": {"test": "wget -qO- 127.0.0.1", "interval": "30s"}});
    deploy(
        node,
        server(1, "mkdir /lock || { sleep 2; exit 1; }", probe),
    );
    node.sh("podman kill web");
    for command in ["apply steps", "restart web"] {
        node.sh("await 'test $(systemctl show -P NRestarts tripleo_web) -ge 3'");
        assert_eq!(node.run(command).code, 1, "{command}");
    }
}

fn a_server_finds_itself_by_its_names(node: &Node) {
    node.define("back", json!({"kind": "network"}));
    let more = json!({
        "net": "back:alias=shop",
        "healthcheck": {"test": "wget -qO- shop && wget -qO- web", "interval": "1s", "retries": 8},
    });

    // Each copy listens before it can answer, so only its own probes can tell when it is ready.
    let bound = "mv index.html /; (sleep 3; mv /index.html .) & exec httpd -f -p $(hostname -i):80";
    deploy(node, server(1, bound, more.clone()));
    node.sh("await podman healthcheck run web");
    unnoticed(node, || {
        node.define("web", server(2, bound, more.clone()));
        node.converge();
        let identity = node.identity("web");
        node.define(
            "web",
            server(1, &format!("rm index.html; {bound}"), more.clone()),
        );
        node.apply("").is(1, "web:replace:rolled_back");
        assert_eq!(node.identity("web"), identity);
    });
}

fn a_bad_edit_of_a_mounted_directory_is_undone(node: &Node) {
    node.write("site/index.html", "good");
    let more = json!({"volumes": ["/lab/site:/site:ro"], "watch": ["/lab/site"]});
    deploy(
        node,
        server(1, "cd /site; grep good index.html || exit 1", more),
    );
    node.write("site/index.html", "bad");
    unnoticed(node, || {
        assert_lacks(
            node.apply("").is(1, "web:replace:rolled_back").json,
            "never stopped",
        );
    });
    assert_eq!(
        [answer(node), node.sh("cat site/index.html")],
        ["good", "bad"]
    );
    assert_tidy(node);
}

fn a_shared_unix_socket_gets_no_stand_in(node: &Node) {
    install_stand_ins(node);
    node.never_reuse();
    node.define("back", json!({"kind": "network"}));
    for version in ["first", "second"] {
        let conf = nginx_conf(version).replace("127.0.0.1:8080", "80; listen unix:/lab/web.sock");
        let more = json!({"volumes": ["/lab:/lab"], "files": {"/nginx.conf": {"content": conf}}});
        node.define("web", merged(nginx_on_a_port(version, "start-first"), more));
        let report = node.converge().json.to_string();
        assert_eq!(
            report.contains("cannot both listen at /lab/web.sock"),
            version == "second"
        );
        node.sh(&format!(
            "await 'curl --unix-socket web.sock web | grep {version}'"
        ));
    }
}

fn a_slow_request_is_finished(node: &Node) {
    deploy(node, server(1, "", json!({})));
    node.define("web", server(2, "", json!({})));
    node.sh("curl -f '127.0.0.1:8080/cgi-bin/peer?10' >slow &
             await 'podman top web | grep sleep'
             container-manage apply steps
             wait $!; test -s slow");
}

fn a_stand_in_that_dies_hands_its_clients_back(node: &Node) {
    deploy(node, server(1, "", json!({})));
    let identity = node.identity("web");
    node.define("web", server(2, "", json!({})));
    // An open connection keeps the run waiting, with the stand-in answering.
    node.sh("socat -u TCP:127.0.0.1:8080 - >/dev/null 2>&1 &");
    let run = node.spawn("apply steps");
    node.sh("await 'curl 127.0.0.1:8080 | grep 2'");
    run.signal("STOP");
    node.sh("podman kill web.cm-stand-in; await 'curl --max-time 1 127.0.0.1:8080 | grep 1'");
    unnoticed(node, || {
        node.sh("pkill socat");
        run.signal("CONT");
        run.report().is(1, "web:replace:rolled_back");
    });
    assert_eq!(node.identity("web"), identity);
    assert_tidy(node);
}

/// Kills an update after every `stride`th of its changes, until one ends by itself.
fn sweep(node: &Node, stride: usize, then: impl Fn()) {
    for nth in (1..).step_by(stride) {
        node.define("web", server(2, &format!(": {nth}"), json!({})));
        let run = node.attempt(&format!(
            "CONTAINER_MANAGE_FAILPOINT=kill:{nth} container-manage apply steps"
        ));
        if run.code == 0 {
            return assert!(nth > 15);
        }
        assert_contains(run.stderr, "failpoint: kill");
        then();
        node.converge();
        assert_tidy(node);
    }
}

fn a_kill_leaves_a_version_answering_and_nothing_stray(node: &Node) {
    deploy(node, server(1, "", json!({})));
    unnoticed(node, || sweep(node, 1, || node.dismiss_guards()));
}

fn a_crash_in_mid_update_ends_with_the_service_up(node: &Node) {
    deploy(node, server(1, "", json!({})));
    sweep(node, 3, || {
        node.crash();
        node.sh("await curl -f 127.0.0.1:8080");
    });
}

fn what_moves_the_holder_costs_an_ordinary_replacement(node: &Node) {
    let on = |more: Json| server(1, "", merged(json!({"net": "back"}), more));
    node.define("back", json!({"kind": "network"}));
    deploy(node, on(json!({"update": "stop-first"})));
    for (more, why) in [
        (json!({}), "`update` has changed"),
        (json!({"ports": ["8080:80", "8081:80"]}), "its ports"),
    ] {
        node.define("web", on(more));
        assert_contains(node.converge().is(0, "web:replace").json, why);
        node.sh("await curl -f 127.0.0.1:8080");
        assert_tidy(node);
    }

    node.define(
        "web",
        on(json!({"ports": ["8080:80", "8081:80"], "user": "root"})),
    );
    assert_contains(
        node.apply("--no-rollback").is(0, "web:replace").json,
        "rollback is off",
    );

    node.define("web", on(json!({})));
    node.converge();
    node.define("back", json!({"kind": "network", "subnet": "10.78.0.0/24"}));
    node.converge();
    node.sh("await curl -f 127.0.0.1:8080; podman run --rm --network back lab:1 wget -qO- web; podman exec web ip address | grep 10.78");
    node.converge().is(0, "");

    node.sh("socat TCP-LISTEN:8082,fork - >/dev/null 2>&1 &");
    node.define("web", on(json!({"ports": ["8082:80"]})));
    assert_contains(
        node.apply("").is(1, "web:replace:rolled_back").json,
        "already in use",
    );
    node.sh("pkill socat; await curl -f 127.0.0.1:8080");
    assert_tidy(node);

    node.define("web", on(json!({"update": "stop-first"})));
    node.converge();
    node.sh("await curl -f 127.0.0.1:8080");
    node.assert_only("web", "web");
}

fn the_service_comes_back_and_stops_like_any_other(node: &Node) {
    deploy(node, server(1, "", json!({})));
    let holder = node.sh("podman ps --format '{{.Names}}' | grep holder");
    for mishap in [
        "podman kill web",
        &format!("podman kill {holder}"),
        // A user's Podman may find its own pasta still on the port.
        &format!("podman restart {holder} || true"),
        "podman restart web",
        "podman stop --all",
        "systemctl restart tripleo_web",
    ] {
        let before = node.sh("podman inspect -f '{{.State.Pid}}' web");
        node.sh(&format!("{mishap}; await 'podman inspect -f {{{{.State.Pid}}}} web | grep -vx -e 0 -e {before} && curl -f --max-time 1 127.0.0.1:8080'"));
    }
    node.sh("systemctl stop tripleo_web; await 'test -z \"$(podman ps -q)\"'");
    succeed(node, "start web");
    succeed(node, "stop web");
    assert_eq!(node.sh("podman ps -q"), "");
    succeed(node, "start web");
    node.sh(&format!("podman rm --force --depend {holder}"));
    node.converge();
    node.reboot();
    node.sh("await curl -f 127.0.0.1:8080");
    node.converge().is(0, "");
}

fn the_daemon_updates_a_compose_service(node: &Node) {
    node.never_reuse();
    let release = |tag: u32| {
        write_project(
            node,
            &format!(
                "
services:
  web:
    image: lab:{tag}
    container_name: web
    restart: always
    command: sh -c 'cp /version /tmp/index.html; exec httpd -f -h /tmp'
    stop_signal: SIGKILL
    ports: ['8080:80']
    deploy: {{update_config: {{order: start-first}}}}"
            ),
        );
    };
    release(1);
    succeed(node, "apply shop");
    node.start_daemon_on("/lab/shop", "");
    node.sh("await curl -f 127.0.0.1:8080");
    unnoticed(node, || {
        release(2);
        node.sh("await 'podman exec web grep 2 /version && ! podman container exists web.cm-old'");
    });
    assert_tidy(node);
}

fn the_module_updates_and_rolls_back(node: &Node) {
    deploy(node, server(1, "", json!({})));
    node.define("web", server(2, "", json!({})));
    node.write(
        "play.yml",
        "
- hosts: all
  gather_facts: false
  tasks:
    - container_manage.podman.container_manage: {config_dir: /lab/steps, probation: 1s}
    - command: podman exec web grep 2 /version
    - container_manage.podman.container_manage: {name: web, state: restarted}
    - container_manage.podman.container_manage: {name: web, state: rolled_back}
",
    );
    unnoticed(node, || {
        assert_contains(node.sh(&format!("{PLAYBOOK} ours play.yml")), "changed=4");
    });
    assert_eq!(answer(node), "1");
    assert_tidy(node);
}

fn what_cannot_work_is_refused(node: &Node) {
    node.never_reuse();
    for more in [
        json!({"net": "host"}),
        json!({"pid": "container:other"}),
        json!({"snapshot": ["/lab"]}),
        json!({"sockets": ["81"]}),
        json!({"userns": "auto"}),
        json!({"part_of": ["other.service"]}),
        json!({"rollback": false}),
    ] {
        node.define("web", server(1, "", more));
        let refusal = node.attempt("container-manage apply steps");
        assert_eq!(refusal.code, 2);
        assert_contains(refusal.stderr, ": start-first ");
    }
    node.define("web", server(1, "", json!({})));
    node.define(
        "guest",
        service("", json!({"net": "container:web", "after": ["web"]})),
    );
    assert_contains(node.apply("").json, "no other container can share");
    node.undefine("guest");
    write_project(node, "
services:
  store: *idle
  site: {<<: *idle, deploy: {update_config: {order: start-first}}, depends_on: {store: {condition: service_started, restart: true}}}");
    let refusal = node.attempt("container-manage apply shop").stderr;
    assert_contains(&refusal, "compose.yaml:5:");
    assert_contains(refusal, "whenever another service does");
    node.sh("mv /usr/sbin/nft /root");
    assert_contains(node.apply("").json, "needs the program `nft`");
    node.assert_only("", "");

    node.write(
        "units/web.container",
        &quadlet("web", "[X-ContainerManage]\nUpdate=start-first"),
    );
    assert_contains(
        node.attempt("container-manage validate units").stderr,
        "start-first",
    );
}

fn confined_copies_share_a_private_volume(node: &Node) {
    node.sh("mkdir /srv/site; echo hello >/srv/site/page");
    let release = |number: u32| {
        let script = "cat /etc/hosts /etc/resolv.conf || exit 1; ln -sf /site/page index.html";
        node.define(
            "web",
            server(number, script, json!({"volumes": ["/srv/site:/site:Z"]})),
        );
        node.converge();
    };
    release(1);
    node.sh("await curl -f 127.0.0.1:8080");
    unnoticed(node, || release(2));
    assert_eq!(node.version_of("web"), "2");
    assert_contains(node.inspect("web")["ProcessLabel"].take(), ":container_t:");
    assert_tidy(node);
    super::machine::assert_no_denial(node);
}
