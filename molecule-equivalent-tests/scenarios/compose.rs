//! What the keys of a Compose file mean on a node.

use crate::harness::node::PLAYBOOK;
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_project_is_deployed_updated_and_taken_back).quick_on(Trixie),
    scenario!(restart_decides_what_comes_back),
    scenario!(a_server_that_ends_with_0_goes_back),
    scenario!(a_build_comes_first_and_its_image_goes_back),
    scenario!(replicas_are_replaced_one_at_a_time),
    scenario!(the_daemon_reads_a_project_as_it_was_applied),
    scenario!(a_renamed_directory_keeps_its_data),
    scenario!(an_old_version_follows_its_mounts_to_their_new_paths),
    scenario!(a_new_container_name_keeps_the_anonymous_volumes),
    scenario!(a_lost_variable_moves_no_data),
    scenario!(a_build_follows_its_bases),
    scenario!(a_stop_outlasts_a_boot_if_the_file_says_so),
    scenario!(run_has_the_secrets_and_takes_any_profile),
    scenario!(a_gpu_is_a_cdi_device).root_only(),
    scenario!(a_config_that_a_check_refuses_is_not_started_on),
    scenario!(two_projects_share_a_directory),
    scenario!(dockers_habits_work),
    scenario!(exec_and_run_pass_on_input_and_exit_code),
    scenario!(the_module_applies_a_project).root_only(),
];

/// Writes `shop/compose.yaml`. In it, `*idle` is a service that only stays up.
pub fn write_project(node: &Node, text: &str) {
    let idle = "x-idle: &idle {image: 'lab:${TAG:-1}', restart: always, command: [sh, -c, \"trap 'exit 0' TERM; sleep inf & wait\"]}";
    node.write("shop/compose.yaml", &format!("{idle}\n{text}\n"));
}

/// Runs a command that must succeed.
#[track_caller]
pub fn succeed(node: &Node, arguments: &str) -> Report {
    let report = node.run(arguments);
    assert_eq!(report.code, 0, "{:#}", report.json);
    report
}

/// The names of the running containers.
pub fn running(node: &Node) -> String {
    node.sh("podman ps --format '{{.Names}}' | sort | xargs")
}

fn a_project_is_deployed_updated_and_taken_back(node: &Node) {
    write_project(
        node,
        "
services:
  store: {<<: *idle, image: 'lab:1', volumes: [data:/data]}
  web:
    <<: *idle
    depends_on: [store]
    env_file: web.env
    secrets: [token]
    healthcheck: {test: 'grep good /run/secrets/token', retries: 1, interval: 1s}
volumes: {data: }
secrets: {token: {file: token}}",
    );
    node.sh("echo 'A=\"CANARY one\"' >shop/web.env; echo good >shop/token");
    let first = node.run("apply shop --diff").is(
        0,
        "shop-store-1:create shop-web-1:create shop_data-volume:create shop_default-network:create",
    );
    assert_lacks(&first.json, "CANARY");
    node.sh("container-manage exec web ping -c1 store || container-manage exec web nslookup store");
    node.run("apply shop/compose.yaml").is(0, "");

    node.sh("echo A=two >shop/web.env; echo bad >shop/token");
    node.run("apply shop")
        .is(1, "shop-web-1:replace:rolled_back");
    assert_eq!(
        node.sh("container-manage exec web sh -c 'echo $A; cat /run/secrets/token'"),
        "CANARY one\ngood"
    );
}

fn restart_decides_what_comes_back(node: &Node) {
    write_project(node, "
services:
  always: *idle
  never: {<<: *idle, restart: 'no'}
  once: {image: 'lab:1', volumes: [/lab:/lab], command: sh -c 'echo ran >>/lab/once'}
  retried:
    <<: *idle
    restart: on-failure
    volumes: [/lab:/lab]
    command: sh -c 'until [ -e /lab/code ]; do sleep 0.1; done; c=$$(cat /lab/code); rm /lab/code; echo $$c >>/lab/exits; exit $$c'
    stop_grace_period: 0s");
    succeed(node, "apply shop");
    node.sh("await test -s once; echo 3 >new; mv new code; await test -s exits; echo 0 >new; mv new code
             await '[ $(wc -l <exits) = 2 ]'; await '! systemctl is-active container-shop-retried-1'");
    succeed(node, "status shop");
    node.start_daemon_on("/lab/shop", "");
    node.await_pass();
    assert_eq!(running(node), "shop-always-1 shop-never-1");

    node.reboot();
    node.sh("await systemctl is-active container-shop-always-1; systemctl is-system-running --wait || true");
    assert_eq!(running(node), "shop-always-1");
    assert_eq!(node.sh("cat once"), "ran");
    succeed(node, "apply shop");
    assert_eq!(running(node), "shop-always-1 shop-never-1 shop-retried-1");
}

fn a_server_that_ends_with_0_goes_back(node: &Node) {
    let release = |restart: &str, script: &str| {
        let command = format!("[sh, -c, \"trap 'exit 0' TERM; {script} & wait\"]");
        write_project(
            node,
            &format!(
                "services: {{web: {{<<: *idle, restart: '{restart}', ports: ['8080:80'], command: {command}}}}}"
            ),
        );
    };
    for restart in ["no", "on-failure"] {
        release(restart, "sleep inf");
        succeed(node, "apply shop");
        for script in ["true", "sleep 2"] {
            release(restart, script);
            node.run("apply shop --probation 5m")
                .is(1, "shop-web-1:replace:rolled_back");
            assert_eq!(running(node), "shop-web-1");
        }
    }

    // An operator's stop is no such end.
    release("no", "sleep 99999");
    let run = node.spawn("apply shop --probation 15s");
    node.sh("await 'container-manage status | grep probation'; container-manage stop web");
    run.report().is(0, "shop-web-1:replace");
}

fn a_build_comes_first_and_its_image_goes_back(node: &Node) {
    node.never_reuse();
    write_project(
        node,
        "services: {web: {<<: *idle, image: shop/web, build: {context: web, network: host, args: [WORD]}}}",
    );
    node.write(
        "shop/web/Dockerfile",
        "FROM lab:1\nARG WORD\nCOPY page /\nRUN echo $WORD >>/page\n",
    );
    node.sh(
        "echo one >shop/web/page; echo WORD=word >shop/.env; echo notes >shop/web/.dockerignore",
    );
    let page = || node.sh("container-manage exec web cat /page | xargs");
    succeed(node, "apply shop");
    assert_eq!(page(), "one word");
    node.sh("touch shop/web/page shop/web/notes");
    node.run("apply shop").is(0, "");

    let before = node.identity("shop-web-1");
    node.sh("rm shop/web/page");
    let failed = node.run("apply shop");
    assert_eq!(failed.code, 1);
    assert_contains(&failed.json, "page");
    assert_eq!(node.identity("shop-web-1"), before);

    node.sh("echo two >shop/web/page");
    node.run("apply shop").is(0, "shop-web-1:replace");
    assert_eq!(page(), "two word");
    succeed(node, "prune");
    node.run("rollback").is(0, "shop-web-1:replace");
    assert_eq!(page(), "one word");
}

fn replicas_are_replaced_one_at_a_time(node: &Node) {
    write_project(
        node,
        "services: {web: {<<: *idle, scale: '${COUNT:-3}', healthcheck: {test: 'grep 1 /version', retries: 1, interval: 1s}}}",
    );
    succeed(node, "apply shop");
    let others = node.identity("shop-web-2 shop-web-3");
    node.sh("echo TAG=2 >shop/.env");
    assert_eq!(node.run("apply shop").code, 1);
    assert_eq!(node.identity("shop-web-2 shop-web-3"), others);
    node.sh("echo COUNT=2 >shop/.env");
    node.run("apply shop").is(0, "shop-web-3:remove");
    node.run("restart web")
        .is(0, "shop-web-1:restart shop-web-2:restart");
}

fn the_daemon_reads_a_project_as_it_was_applied(node: &Node) {
    write_project(
        node,
        "
services:
  web: {<<: *idle, environment: {WORD: '${WORD:?}'}}
  tool: {<<: *idle, profiles: [tools]}
  spare: {<<: *idle, profiles: [spares]}",
    );
    node.sh("WORD=given container-manage apply shop --profile spares; container-manage apply shop --profile tools");
    assert_contains(&node.run("apply shop --check").is(0, "").json, "WORD");
    node.start_daemon_on("", "");
    node.sh("echo TAG=2 >shop/.env");
    node.sh("for name in web tool; do await \"podman exec shop-$name-1 grep 2 /version\"; done");
    assert_eq!(node.version_of("shop-spare-1"), "1");
    assert_eq!(
        node.sh("podman exec shop-web-1 sh -c 'echo $WORD'"),
        "given"
    );
    node.sh(
        "echo WORD=written >>shop/.env; await 'podman exec shop-web-1 env | grep WORD=written'",
    );
}

fn a_renamed_directory_keeps_its_data(node: &Node) {
    write_project(
        node,
        "services: {store: {<<: *idle, volumes: [data:/data]}}\nvolumes: {data: }",
    );
    succeed(node, "apply shop");
    let before = node.identity("shop-store-1");
    node.sh("mv shop market");
    node.run("apply market").is(0, "");
    assert_eq!(node.identity("shop-store-1"), before);
    node.sh("echo 'name: other' >>market/compose.yaml");
    assert_contains(
        node.attempt("container-manage apply market").stderr,
        "--project-name shop",
    );
    assert_eq!(running(node), "shop-store-1");
}

fn an_old_version_follows_its_mounts_to_their_new_paths(node: &Node) {
    write_project(
        node,
        "services: {store: {<<: *idle, volumes: [./data:/data, ./old.conf:/conf:ro], healthcheck: {test: 'grep 1 /version', retries: 1, interval: 1s}}}",
    );
    node.sh("echo old >shop/old.conf");
    succeed(node, "apply shop");
    node.sh("echo row >shop/data/row; mv shop market; cd market
             rm old.conf; echo new >new.conf; sed -i s/old.conf/new.conf/ compose.yaml; echo TAG=2 >.env");
    let contents = || node.sh("container-manage exec store cat /data/row /conf | xargs");
    node.run("apply market")
        .is(1, "shop-store-1:replace:rolled_back");
    assert_eq!(contents(), "row old");

    node.sh("rm market/.env");
    node.run("apply market").is(0, "shop-store-1:replace");
    assert_eq!(contents(), "row new");
    node.run("rollback").is(0, "shop-store-1:replace");
    assert_eq!(contents(), "row old");
    node.sh("test ! -e shop; test ! -L market/old.conf");
}

fn a_new_container_name_keeps_the_anonymous_volumes(node: &Node) {
    write_project(
        node,
        "services: {store: {<<: *idle, container_name: '${CALLED:-}', volumes: [/data]}}",
    );
    succeed(node, "apply shop");
    node.sh("container-manage exec store touch /data/row; echo CALLED=market >shop/.env");
    assert_lacks(&succeed(node, "apply shop").json, "volume rm");
    node.sh("podman exec market test -e /data/row");
    succeed(node, "rollback");
    node.sh("podman exec shop-store-1 test -e /data/row");

    // Its name goes to another service.
    write_project(
        node,
        "services: {store: {<<: *idle, container_name: market, volumes: [/data]}, next: {<<: *idle, container_name: shop-store-1, volumes: [/data]}}",
    );
    assert_contains(&node.run("apply shop").json, "an `apply` of its own");
    node.sh("cp shop/compose.yaml both; sed -i 's/, next: .*/}/' shop/compose.yaml; container-manage apply shop; cp both shop/compose.yaml");
    succeed(node, "apply shop");
    node.sh("podman exec market test -e /data/row; podman exec shop-store-1 test ! -e /data/row");
}

fn a_lost_variable_moves_no_data(node: &Node) {
    write_project(
        node,
        "
services:
  store:
    <<: *idle
    volumes:
      - ${DATA:-./data}:/data
      - {type: bind, source: '/lab/logs${SUFFIX}', target: /logs, bind: {create_host_path: true}}
      - cache:/cache
      - ${SITE:-/lab}:/site:ro
volumes:
  cache: {name: '${CACHE:-spare}'}",
    );
    node.write(
        "whole",
        "DATA=/lab/disk\nSUFFIX=1\nCACHE=kept\nSITE=/etc\nTAG=2\n",
    );
    node.sh("cp whole shop/.env; container-manage apply shop");
    let identity = node.identity("shop-store-1");
    for (loss, name) in [
        ("rm", "DATA"),
        ("truncate -s 0", "DATA"),
        ("sed -i s/SUFFIX=1/SUFFIX=/", "SUFFIX"),
        ("sed -i /CACHE/d", "CACHE"),
    ] {
        let refusal = node.attempt(&format!(
            "cp whole shop/.env; {loss} shop/.env; container-manage apply shop"
        ));
        assert_eq!(refusal.code, 2);
        assert_contains(refusal.stderr, &format!("{name} said where this data is"));
    }
    assert_eq!(node.identity("shop-store-1"), identity);

    node.sh("grep -v -e SITE -e TAG whole | sed s,/lab/disk,./data, >shop/.env");
    succeed(node, "apply shop");
    node.sh("container-manage exec store touch /data/row; ls shop/data/row; rm shop/.env");
    succeed(node, "rollback");
    succeed(node, "remove --dir shop");
    assert_eq!(running(node), "");
}

fn a_build_follows_its_bases(node: &Node) {
    node.never_reuse();
    write_project(node, "
services:
  hidden: {profiles: [build], build: {context: empty, dockerfile_inline: \"ARG TAG=1\\nFROM lab:$${TAG}\\nRUN echo 1 >/hidden\", network: host}}
  base: {<<: *idle, image: team/base, build: {context: empty, dockerfile_inline: \"FROM localhost/outer\\nENV A=1\"}}
  app: {<<: *idle, image: app, build: {context: empty, dockerfile_inline: \"ARG B=team/base\\nFROM $$B\\nCOPY --from=more page /\\nCOPY --from=shop-hidden /hidden /\", additional_contexts: {more: more}}}");
    node.sh("mkdir shop/empty shop/more; echo one >shop/more/page; podman tag localhost/lab:1 localhost/outer");
    succeed(node, "apply shop");
    assert_eq!(
        node.sh("container-manage exec app sh -c 'echo $A; cat /page /hidden' | xargs"),
        "1 one 1"
    );
    node.run("apply shop --pull newer").is(0, "");

    node.sh("podman tag localhost/lab:2 localhost/outer");
    succeed(node, "apply shop --pull newer");
    assert_eq!(
        [
            node.version_of("shop-base-1"),
            node.version_of("shop-app-1")
        ],
        ["2", "2"]
    );
    succeed(node, "rollback");
    assert_eq!(node.version_of("shop-app-1"), "1");
}

fn a_stop_outlasts_a_boot_if_the_file_says_so(node: &Node) {
    write_project(
        node,
        "services: {always: *idle, one: {<<: *idle, restart: unless-stopped}, two: {<<: *idle, restart: unless-stopped}}",
    );
    succeed(node, "apply shop");
    succeed(node, "stop --dir shop");
    succeed(node, "start two");
    node.reboot();
    node.sh("await systemctl is-active container-shop-always-1; await systemctl is-active container-shop-two-1");
    node.start_daemon_on("", "");
    node.await_pass();
    assert_eq!(running(node), "shop-always-1 shop-two-1");
    succeed(node, "apply shop");
    node.sh("systemctl is-enabled container-shop-one-1; systemctl is-active container-shop-one-1");
}

fn run_has_the_secrets_and_takes_any_profile(node: &Node) {
    write_project(node, "
services:
  web: {<<: *idle, user: nobody, secrets: [token]}
  tool: {image: 'localhost/lab:2', profiles: [tools], secrets: [token], command: cat /run/secrets/token}
secrets: {token: {file: token}}");
    node.sh("echo CANARY >shop/token");
    succeed(node, "apply shop");
    assert_eq!(
        node.sh("container-manage run --rm -it web cat /run/secrets/token"),
        "CANARY"
    );
    assert_eq!(node.sh("container-manage run tool"), "CANARY");
    node.sh("test -z \"$(find $RUN -maxdepth 1 -name '.tmp*')\"");
}

fn a_gpu_is_a_cdi_device(node: &Node) {
    node.never_reuse();
    write_project(
        node,
        "services: {model: {<<: *idle, deploy: {resources: {reservations: {devices: [{driver: nvidia, capabilities: [gpu]}]}}}}}",
    );
    let devices = json!([{"name": "all", "containerEdits": {"env": ["GPU=there"]}}]);
    node.write(
        "gpu.json",
        &json!({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices}).to_string(),
    );
    node.sh("mkdir -p /etc/cdi; mv gpu.json /etc/cdi");
    succeed(node, "apply shop");
    node.sh("container-manage exec model grep GPU=there /proc/1/environ");
}

fn a_config_that_a_check_refuses_is_not_started_on(node: &Node) {
    write_project(node, "
services:
  check: {image: 'lab:1', volumes: [./conf:/conf:ro], command: grep good /conf}
  web: {<<: *idle, volumes: [./conf:/conf:ro], depends_on: {check: {condition: service_completed_successfully}}}");
    node.sh("echo good >shop/conf");
    succeed(node, "apply shop");
    let address = || {
        node.inspect("shop-web-1")["NetworkSettings"]["Networks"]["shop_default"]["IPAddress"]
            .clone()
    };
    for (round, interrupt) in [
        &(|| drop(node.sh("podman kill shop-web-1"))) as &dyn Fn(),
        &|| node.reboot(),
    ]
    .into_iter()
    .enumerate()
    {
        let (before, had) = (node.identity("shop-web-1"), address());
        // The second run fails before any entry's turn.
        node.sh(&format!(
            "echo bad >shop/conf; echo TAG={} >shop/.env",
            ["1", "absent"][round]
        ));
        assert_eq!(node.run("apply shop --pull never").code, 1);
        assert_eq!(node.identity("shop-web-1"), before);
        interrupt();
        node.sh("await podman exec shop-web-1 grep good /conf");
        assert!(round > 0 || address() == had);

        node.sh(&format!("echo good {round} >shop/conf; rm shop/.env"));
        node.run("apply shop")
            .is(0, "shop-check-1:run shop-web-1:replace");
        node.sh("fails grep -r restore-inputs $UNITS");
    }
}

fn two_projects_share_a_directory(node: &Node) {
    write_project(node, "services: {web: *idle}");
    succeed(node, "apply shop --project-name live");
    succeed(node, "apply shop --project-name trial");
    let before = node.identity("live-web-1 trial-web-1");
    node.sh("sed s/web/other/ shop/compose.yaml >shop/other.yaml");
    assert_contains(
        &node.run("apply shop/other.yaml --project-name live").json,
        "none of the project's services",
    );
    node.start_daemon_on("", "");
    assert_eq!(node.identity("live-web-1 trial-web-1"), before);
    node.sh("echo TAG=2 >shop/.env; for name in live trial; do await \"podman exec $name-web-1 grep 2 /version\"; done");
    assert_lacks(node.daemon_log(), "its file is gone");
}

fn dockers_habits_work(node: &Node) {
    node.never_reuse();
    // A user's container reaches the host only at an address that is not the loopback's.
    node.as_root().sh("ip link add outer type veth peer name far; ip address add 192.0.2.1/24 dev outer
                       ip link set outer up; ip link set far up; ip route add default via 192.0.2.2");
    write_project(
        node,
        "
services:
  web:
    <<: *idle
    volumes: [./made/here:/data, /var/run/docker.sock:/var/run/docker.sock]
    extra_hosts: ['host.docker.internal:host-gateway']",
    );
    succeed(node, "apply shop --check");
    node.sh("test ! -e shop/made");
    succeed(node, "apply shop");
    node.sh("test -d shop/made/here
             podman exec shop-web-1 test -S /var/run/docker.sock
             systemd-run --unit page python3 -m http.server --directory /lab/shop 8099
             host=$(podman exec shop-web-1 awk '/host.docker.internal/ {print $1; exit}' /etc/hosts)
             await \"podman exec shop-web-1 sh -c '(echo GET /compose.yaml; echo; sleep 1) | nc -w 2 $host 8099' | grep services\"
             systemctl stop page");

    // An absent disk must not become an empty directory.
    node.sh("mv shop/made gone; echo TAG=2 >shop/.env");
    assert_eq!(node.run("apply shop").code, 1);
    node.sh("test ! -e shop/made");
    assert_eq!(node.version_of("shop-web-1"), "1");
}

fn exec_and_run_pass_on_input_and_exit_code(node: &Node) {
    write_project(
        node,
        "services: {web: {<<: *idle, ports: ['8098:80'], environment: {A: b}, volumes: [data:/data]}}\nvolumes: {data: }",
    );
    succeed(node, "apply shop");
    node.sh("echo row | container-manage exec web sh -c 'cat >/data/row'");
    assert_eq!(
        node.sh("echo in | container-manage run web sh -c 'cat - /data/row; echo $A' | xargs"),
        "in row b"
    );
    for verb in ["exec", "run"] {
        assert_eq!(
            node.attempt(&format!("container-manage {verb} web sh -c 'exit 7'"))
                .code,
            7
        );
        assert_contains(
            node.sh(&format!(
                "script -qec 'container-manage {verb} web tty' /dev/null"
            )),
            "/dev/pts/",
        );
    }
    assert_eq!(
        node.sh("podman ps --all --format '{{.Names}}'"),
        "shop-web-1"
    );

    node.sh("cp -r shop blog; sed -i s/8098/8097/ blog/compose.yaml");
    succeed(node, "apply blog");
    assert_contains(
        node.attempt("container-manage exec web true").stderr,
        "--dir",
    );
    assert_eq!(
        node.sh("container-manage exec --dir shop web cat /data/row"),
        "row"
    );
}

fn the_module_applies_a_project(node: &Node) {
    write_project(node, "services: {web: {<<: *idle, profiles: [site]}}");
    node.write("play.yml", "
- hosts: all
  gather_facts: false
  tasks:
    - container_manage.podman.container_manage: {config_dir: /lab/shop, profile: [site], project_name: market}
      environment: {TAG: '2'}
    - container_manage.podman.container_manage: {config_dir: /lab/shop/compose.yaml}
      register: again
      failed_when: again.changed
    - container_manage.podman.container_manage: {name: web, state: restarted}
");
    assert_contains(node.sh(&format!("{PLAYBOOK} ours play.yml")), "changed=2");
    assert_eq!(node.version_of("market-web-1"), "2");
}
