//! Steps of Quadlet files, and each way in which a plain copy, reload and restart goes wrong.

use super::interruption::{strike, sweep};
use crate::harness::node::PLAYBOOK;
use crate::harness::*;

/// Podman 4.3 has no Quadlet.
pub const fn full(scenario: Scenario) -> Scenario {
    scenario.only_on(Trixie)
}

pub const fn quick(scenario: Scenario) -> Scenario {
    full(scenario).quick_on(Trixie)
}

pub const SCENARIOS: &[Scenario] = &[
    full(scenario!(an_update_killed_anywhere).root_only()).needs(Need::Failpoints),
    full(scenario!(a_failing_update_killed_anywhere)).needs(Need::Failpoints),
    quick(scenario!(
        the_example_deploys_survives_a_boot_and_is_removed
    )),
    quick(scenario!(what_the_generator_lets_through_is_refused)),
    quick(scenario!(a_file_as_people_save_it_changes_nothing)),
    quick(scenario!(
        a_bad_image_goes_back_to_the_old_files_and_the_old_image
    )),
    quick(scenario!(what_runs_decides_and_not_what_was_copied)),
    full(scenario!(what_the_node_lacks_stops_nothing)),
    full(scenario!(a_unit_may_make_what_it_needs)),
    full(scenario!(a_bad_service_setting_does_not_spoil_the_stop)),
    full(scenario!(a_containers_arguments_are_no_flags_of_podmans)),
    full(scenario!(
        a_secret_or_an_env_file_counts_however_it_is_named
    )),
    full(scenario!(what_was_broken_by_hand_is_reported_and_mended)),
    full(scenario!(an_edited_network_really_changes)),
    full(scenario!(
        a_failing_notify_healthy_does_not_wait_for_systemd
    )),
    full(scenario!(
        a_job_runs_again_without_restarting_what_requires_it
    )),
    full(scenario!(
        what_stops_with_a_service_is_named_and_started_again
    )),
    full(scenario!(a_dependant_is_reported_only_if_it_stays_down)),
    full(scenario!(credentials_are_hidden)),
    full(scenario!(no_two_units_are_left_to_fight)),
    full(scenario!(auto_update_is_left_its_image)),
    full(scenario!(a_pod_that_harms_its_only_member_is_undone)),
    full(scenario!(pods_templates_and_drop_ins_work)),
    full(scenario!(
        kube_image_and_build_files_are_judged_by_their_units
    )),
    full(scenario!(the_daemon_and_the_commands_cover_it)),
    full(scenario!(the_module_takes_texts).root_only()),
    scenario!(without_quadlet_nothing_changes)
        .only_on(Bookworm)
        .quick_on(Bookworm),
    scenario!(a_full_storage_refuses_an_update_before_anything_stops)
        .only_on(Trixie)
        .root_only(),
];

pub const INSTALLED: &str = "$CONFIG/containers/systemd";

/// Lasts 0.3 s on image 2, which is long enough for `systemctl restart`.
const DIES_ON_2: &str =
    "Exec=sh -c \"trap 'exit 0' TERM; grep 2 /version && sleep 0.3 && exit 1; sleep inf & wait\"";

pub fn define(node: &Node, name: &str, more: &str) {
    node.define_quadlet(&format!("{name}.container"), &quadlet(name, more));
}

fn problem(node: &Node, name: &str) -> String {
    node.run("status").entry(name)["problem"].to_string()
}

pub fn variable(node: &Node, name: &str) -> String {
    node.sh(&format!("podman exec {name} sh -c 'echo $V'"))
}

fn an_update_killed_anywhere(node: &Node) {
    define(node, "dbms", "");
    node.converge();
    sweep(&["kill"], 6, |fault, call| {
        let version = format!("{fault}{call}");
        define(node, "dbms", &format!("Environment=V={version}"));
        let struck = strike(node, fault, call, "--settle 0");
        node.converge();
        assert_eq!(variable(node, "dbms"), version);
        node.converge().is(0, "");
        struck.is_some()
    });
}

fn a_failing_update_killed_anywhere(node: &Node) {
    define(node, "dbms", "Environment=V=good");
    node.converge();
    sweep(&["kill"], 6, |fault, call| {
        define(node, "dbms", "Exec=false");
        let struck = strike(node, fault, call, "--settle 5");
        if call % 2 == 0 {
            define(node, "dbms", "Environment=V=good");
        }
        let report = node.apply("--settle 5");
        assert_eq!(report.code, i32::from(call % 2 == 1), "{:#}", report.json);
        assert_eq!(variable(node, "dbms"), "good");
        node.sh(&format!("grep V=good {INSTALLED}/dbms.container"));
        struck.is_some()
    });
}

fn the_example_deploys_survives_a_boot_and_is_removed(node: &Node) {
    node.enable_quadlet();
    node.sh("mkdir -p steps
             cp -r /project/config-examples/quadlet steps/step_1
             podman tag localhost/lab:1 docker.io/library/busybox:stable");
    let all = "pages-volume:create seed:run site-network:create web:create";
    assert_eq!(node.apply("--check").did().replace(":planned", ""), all);
    node.sh(&format!("fails test -e {INSTALLED}/web.container"));
    node.converge().is(0, all);
    let fetch = "podman exec web wget -qO- localhost:8080";
    assert_eq!(node.sh(fetch), "It works.");
    let calls = node.sh("container-manage apply steps -v 2>&1");
    assert_contains(&calls, "Nothing to change. 4 up to date.");
    assert_lacks(&calls, "reload systemd");

    node.reboot();
    node.sh(&format!("await {fetch}"));
    node.converge().is(0, "");
    node.sh("echo 'E404:/pages/index.html' >steps/step_1/httpd.conf");
    node.converge().is(0, "web:replace");
    node.sh("rm steps/step_1/httpd.conf");
    assert_contains(&node.apply("").entry("web")["error"], "httpd.conf");
    node.sh("podman exec web grep E404 /etc/httpd.conf");

    node.sh(&format!(
        "echo [Volume] >{INSTALLED}/theirs.volume; rm steps/step_1/*"
    ));
    assert_eq!(node.apply("--allow-empty").code, 0);
    assert_eq!(
        node.sh(&format!("ls {INSTALLED}; podman ps -aq")),
        "theirs.volume"
    );
    node.sh("podman volume exists pages; fails podman network exists site");
}

fn what_the_generator_lets_through_is_refused(node: &Node) {
    define(node, "web", "");
    node.converge();
    let before = node.identity("web");
    let mistakes = [
        ("Imge=x", "Imge"),
        ("Network=absent.network", "absent.network"),
        ("PodmanArgs=--memry=1g", "--memry"),
        ("PublishPort=80:eighty", "PublishPort"),
        ("Environment=A=\"hunter2", "quote"),
        ("ReadOnly=ture", "true or false"),
        ("ReadOnly=y", "true or false"),
        ("[Sevice]", "[Service]"),
        ("[Service]\nRestrt=always", "`Restart`"),
        ("[X-ContainerManage]\nStartOrdr=1", "`StartOrder`"),
        ("hunter2", "Key=value"),
    ];
    for (lines, said) in mistakes {
        define(node, "web", lines);
        let report = node.apply("").is(2, "");
        let found = &report.json["diagnostics"][0];
        assert_contains(found, said);
        assert_contains(&found["file"], "web.container");
        assert_eq!(found["line"], 10 + lines.lines().count(), "{found}");
        assert_lacks(&report.json, "hunter2");
    }
    for line in [
        "Volume=/absent:/data",
        "Volume=./absent:/data",
        "Volume=../absent:/data",
        "EnvironmentFile=./absent",
    ] {
        define(node, "web", line);
        let report = node.apply("");
        assert_eq!(report.json["diagnostics"][0]["line"], 11, "{line}");
        assert_contains(&report.entry("web")["error"], "/absent");
    }
    assert_eq!(node.identity("web"), before);
    assert_eq!(
        node.sh(&format!("cat {INSTALLED}/*")),
        quadlet("web", "").trim()
    );
}

fn what_the_node_lacks_stops_nothing(node: &Node) {
    let pod =
        |more: &str| node.define_quadlet("group.pod", &format!("[Pod]\nNetwork=host\n{more}\n"));
    pod("");
    define(node, "member", "Network=\nPod=group.pod");
    define(node, "web", "");
    node.converge();
    let before = node.identity("member web");
    for lines in [
        "Mount=type=bind,source=/absent,destination=/data",
        "AddDevice=/dev/absent",
        "Secret=absent",
        "Network=\nNetwork=absent:alias=web",
        "[Service]\nEnvironmentFile=%t/absent",
        "[Service]\nExecStartPre=true\nEnvironmentFile=/absent",
        "[Service]\nWorkingDirectory=/absent",
    ] {
        define(node, "web", lines);
        assert_contains(node.apply("--check").json, "absent");
        let report = node.apply("");
        assert_contains(&report.entry("web")["error"], "absent");
        assert_eq!(report.json["changed"], false, "{lines}");
    }
    define(node, "web", "");
    pod("Volume=/absent:/data");
    let report = node.apply("");
    assert_contains(
        &report.entry("group-pod")["error"],
        "/absent does not exist",
    );
    assert_eq!(node.identity("member web"), before);
    node.sh(&format!("fails grep absent {INSTALLED}/*.*"));
}

fn a_unit_may_make_what_it_needs(node: &Node) {
    define(node, "web", "");
    node.converge();
    for (value, lines) in [
        "Volume=/lab/made:/data\nEnvironmentFile=/lab/made/env\n\
         [Service]\nExecStartPre=sh -c 'mkdir -p /lab/made; echo W=1 >/lab/made/env'",
        "Volume=%t/web:/data\n[Service]\nRuntimeDirectory=web",
        "AddDevice=-/dev/absent\n\
         [Service]\nEnvironmentFile=-/lab/absent\nWorkingDirectory=-/lab/absent",
    ]
    .into_iter()
    .enumerate()
    {
        define(node, "web", &format!("Environment=V={value}\n{lines}"));
        node.converge().is(0, "web:replace");
        assert_eq!(variable(node, "web"), value.to_string());
    }
}

fn a_bad_service_setting_does_not_spoil_the_stop(node: &Node) {
    let flushes = "StopSignal=USR1\n\
                   Exec=sh -c \"trap 'touch /lab/flushed; exit 0' USR1; touch /lab/up; \
                   sleep inf & wait\"";
    define(node, "dbms", flushes);
    node.converge();
    node.sh("await test -e up");
    // Under this setting systemd can run no command, nor the one that stops a container.
    let broken =
        format!("{flushes}\nEnvironment=V=new\n[Service]\nStandardInput=file:/absent/input");
    define(node, "dbms", &broken);
    node.apply("").is(1, "dbms:replace:rolled_back");
    node.sh("test -e flushed");
    assert_eq!(variable(node, "dbms"), "");
}

fn a_containers_arguments_are_no_flags_of_podmans(node: &Node) {
    node.sh("podman save -q -o saved.tar localhost/lab:2");
    let image = "[Image]\nImage=docker-archive:/lab/saved.tar\nImageTag=localhost/lab:2\n";
    node.define_quadlet("base.image", image);
    let command =
        "StopTimeout=0\nExec=sh -c 'sleep inf' --name other --env-file /absent -v /absent:/x";
    define(node, "pulled", &format!("Image=base.image\n{command}"));
    let lines =
        format!("Image=${{IMAGE}}\n{command}\n[Service]\nEnvironment=IMAGE=localhost/lab:1");
    define(node, "varied", &lines);
    node.converge()
        .is(0, "base-image:run pulled:create varied:create");
    node.converge().is(0, "");
    node.assert_running("pulled varied");
}

fn a_secret_or_an_env_file_counts_however_it_is_named(node: &Node) {
    let rotate = |value: &str| {
        node.sh(&format!(
            "printf {value} | podman secret create --replace pw -"
        ))
    };
    rotate("old");
    node.sh("echo W=1 >$RUN/web.env");
    let lines = "Secret=type=env,source=pw,target=V\n[Service]\nEnvironmentFile=%t/%N.env";
    define(node, "web", lines);
    node.converge();
    rotate("new");
    node.converge().is(0, "web:replace");
    assert_eq!(variable(node, "web"), "new");
    node.sh("echo W=2 >$RUN/web.env");
    node.converge().is(0, "web:replace");
    node.converge().is(0, "");
}

fn a_file_as_people_save_it_changes_nothing(node: &Node) {
    define(
        node,
        "web",
        "Environment=V=%n-hunter2 W=2\nLabel=a=1\nLabel=b=2",
    );
    node.converge();
    assert_eq!(variable(node, "web"), "web.service-hunter2");
    let before = node.identity("web");
    let more = "Label=b=2\n; note\n[Unit]\n[Container]\nEnvironment=W=2 \\\n# why\n  \
                V=%n-hunter2\nLabel = a=1";
    let saved = format!("\u{feff}# web\n{}", quadlet("web", more)).replace('\n', "\r\n");
    node.define_quadlet("web.container", &saved);
    node.converge().is(0, "web:update_unit");
    assert_eq!(node.identity("web"), before);

    define(
        node,
        "web",
        "Environment=V=hunter3\nExec=sh -c 'echo said $$V; exit 1'",
    );
    let output = node.sh("container-manage show steps
         container-manage apply steps --check --diff
         fails container-manage apply steps --diff --settle 5 2>&1
         container-manage history");
    assert_contains(&output, "said");
    assert_lacks(&output, "hunter");
}

fn a_bad_image_goes_back_to_the_old_files_and_the_old_image(node: &Node) {
    node.sh("podman tag localhost/lab:1 localhost/app:latest");
    define(
        node,
        "web",
        &format!("Image=localhost/app:latest\n{DIES_ON_2}"),
    );
    node.converge();
    node.sh("podman tag localhost/lab:2 localhost/app:latest");
    node.apply("--settle 5").is(1, "web:replace:rolled_back");
    assert_eq!(node.version_of("web"), "1");
    node.reboot();
    node.sh("await podman exec web true");
    assert_eq!(node.version_of("web"), "1");

    define(node, "web", "Image=localhost/app:latest");
    node.converge().is(0, "web:replace");
    assert_eq!(node.version_of("web"), "2");
    assert_eq!(node.sh(&format!("ls {INSTALLED}")), "web.container");
    node.sh("rm -r steps");
    node.run("rollback").is(0, "web:replace");
    assert_eq!(node.version_of("web"), "1");
}

fn what_runs_decides_and_not_what_was_copied(node: &Node) {
    define(node, "kept", "");
    define(node, "stale", "Environment=V=1");
    let copy = format!("cp steps/step_1/* {INSTALLED}; systemctl daemon-reload");
    node.sh(&format!(
        "mkdir -p {INSTALLED}; {copy}; systemctl start kept stale"
    ));
    define(node, "stale", "Environment=V=2");
    node.sh(&copy);
    let before = node.identity("kept");
    node.converge().is(0, "kept:adopt stale:replace");
    assert_eq!(node.identity("kept"), before);
    assert_eq!(variable(node, "stale"), "2");

    node.sh("echo V=1 >env; printf 1 | podman secret create token -; touch watched");
    let more = "EnvironmentFile=/lab/env\nSecret=token\n[X-ContainerManage]\nWatch=/lab/watched";
    define(node, "stale", more);
    let rotate = "printf 2 | podman secret create --replace token -";
    for change in ["true", "echo V=3 >env", "echo 1 >watched", rotate] {
        node.sh(change);
        node.converge().is(0, "stale:replace");
        node.converge().is(0, "");
    }
}

fn what_was_broken_by_hand_is_reported_and_mended(node: &Node) {
    node.sh("podman tag localhost/lab:1 localhost/app:latest");
    define(node, "web", "Image=localhost/app:latest");
    node.converge();
    let before = node.identity("web");
    node.sh(&format!(
        "echo Imge=x >>{INSTALLED}/web.container; systemctl daemon-reload"
    ));
    assert_contains(problem(node, "web"), "would not come back");
    node.converge().is(0, "web:update_unit");
    assert_eq!(node.identity("web"), before);
    assert_eq!(problem(node, "web"), "null");

    node.sh("podman tag localhost/lab:2 localhost/app:latest");
    assert!(node.run("status").entry("web")["newer_image"].is_string());
    node.sh("podman kill web; await podman exec web grep 2 /version");
    assert_contains(problem(node, "web"), "another image");

    // This time the image that it restarts onto is a bad one.
    node.sh("podman tag localhost/lab:1 localhost/app:latest");
    define(
        node,
        "web",
        &format!("Image=localhost/app:latest\n{DIES_ON_2}"),
    );
    node.converge();
    node.sh("podman tag localhost/lab:2 localhost/app:latest
             podman kill web
             await 'test $(systemctl show -P NRestarts web) -gt 1'");
    node.apply("--settle 5").is(1, "web:replace:rolled_back");
    assert_eq!(node.version_of("web"), "1");
}

fn an_edited_network_really_changes(node: &Node) {
    let network = |number| format!("[Network]\nNetworkName=back\nSubnet=10.91.{number}.0/24\n");
    node.define_quadlet("back.network", &network(1));
    define(node, "web", "Network=\nNetwork=back.network");
    node.converge().is(0, "back-network:create web:create");
    node.define_quadlet("back.network", &network(2));
    assert_contains(node.apply("--check").entry("back-network"), "web.service");
    node.converge();
    assert_contains(node.sh("podman exec web ip address"), "10.91.2.");
    node.converge().is(0, "");

    node.define_quadlet("back.network", &(network(3) + "Gateway=192.0.2.1\n"));
    assert_eq!(node.apply("").code, 1);
    assert_contains(node.sh("podman exec web ip address"), "10.91.2.");

    // This one names the network and not its file, so it would not stop with that unit.
    node.define_quadlet("back.network", &network(2));
    define(node, "loose", "Network=\nNetwork=back");
    node.converge();
    let before = node.identity("web loose");
    node.define_quadlet("back.network", &network(4));
    assert_contains(&node.apply("").entry("back-network")["error"], "loose");
    assert_eq!(node.identity("web loose"), before);
}

fn a_failing_notify_healthy_does_not_wait_for_systemd(node: &Node) {
    let more = |probe| {
        format!(
            "Notify=healthy\nHealthCmd={probe}\nHealthInterval=1s\nHealthRetries=1\n\
             [Service]\nTimeoutStartSec=infinity"
        )
    };
    define(node, "web", &more("true"));
    node.converge();
    define(node, "web", &more("false"));
    let report = node.apply("").is(1, "web:replace:rolled_back");
    assert_contains(&report.entry("web")["error"], "unhealthy");
    node.sh("podman healthcheck run web");
}

fn a_job_runs_again_without_restarting_what_requires_it(node: &Node) {
    node.sh("mkdir /var/tmp/jobs; ln -s /var/tmp/jobs/runs runs");
    let job = |script| {
        format!(
            "[Container]\nImage=localhost/lab:1\nNetwork=none\nVolume=/var/tmp/jobs:/lab\n\
             Exec=sh -c '{script}'\n[Service]\nType=oneshot\nRemainAfterExit=yes\n"
        )
    };
    node.define_quadlet("init.container", &job("echo 1 >>/lab/runs"));
    define(
        node,
        "web",
        "[Unit]\nRequires=init.service\nAfter=init.service",
    );
    node.converge().is(0, "init:run web:create");
    let before = node.identity("web");
    node.define_quadlet("init.container", &job("echo 2 >>/lab/runs"));
    node.converge().is(0, "init:run");
    node.converge().is(0, "");
    node.define_quadlet("init.container", &job("echo no such table; exit 3"));
    let report = node.apply("");
    assert_eq!(report.code, 1);
    assert_contains(report.entry("init"), "no such table");
    assert_eq!(node.sh("xargs <runs"), "1 2");
    assert_eq!(node.identity("web"), before);

    // systemd forgets a unit that is inactive, and that nothing refers to.
    node.define_quadlet("init.container", &job("true"));
    node.define_quadlet("once.container", &(job("true") + "RemainAfterExit=no\n"));
    node.converge().is(0, "init:run once:run");
    node.converge().is(0, "");
    assert_eq!(node.run("status").code, 0);
}

fn what_stops_with_a_service_is_named_and_started_again(node: &Node) {
    define(node, "dbms", "");
    define(
        node,
        "web",
        "[Unit]\nRequires=dbms.service\nAfter=dbms.service",
    );
    node.converge();
    node.write(
        "host.service",
        "[Unit]\nPartOf=dbms.service\n[Service]\nExecStart=/bin/sleep inf\n",
    );
    node.sh("install -Dm644 -t $UNITS host.service; systemctl start host");
    for (more, code) in [("Environment=V=1", 0), ("Exec=false", 1)] {
        define(node, "dbms", more);
        let check = node.apply("--check");
        assert_contains(check.entry("dbms"), "host.service");
        assert_contains(check.entry("dbms"), "web.service");
        assert_eq!(node.apply("--settle 2").code, code);
        node.sh("systemctl is-active host");
        node.assert_running("dbms web");
    }
}

fn a_dependant_is_reported_only_if_it_stays_down(node: &Node) {
    define(node, "dbms", "Environment=V=1");
    node.converge();
    let unit = "[Unit]\nPartOf=dbms.service\n[Service]\nExecStart=/bin/sleep inf\n\
                ExecStartPre=/bin/sh -c 'podman exec dbms env | grep V=1'\n";
    node.write("host.service", unit);
    node.sh("install -Dm644 -t $UNITS host.service; systemctl start host");
    define(node, "dbms", "Exec=false");
    let report = node.apply("--settle 10").is(1, "dbms:replace:rolled_back");
    assert_eq!(report.json["errors"], json!([]));
    node.sh("systemctl is-active host");

    define(node, "dbms", "Environment=V=2");
    let report = node.apply("").is(1, "dbms:replace");
    assert_eq!(report.json["errors"].as_array().unwrap().len(), 1);
    assert_contains(&report.json["errors"], "did not come back");
}

fn credentials_are_hidden(node: &Node) {
    let image = "[Image]\nImage=localhost/lab:1\nCreds=me:hunter2\nDecryptionKey=/key:hunter3\n\
                 PodmanArgs=--creds=me:hunter4\n";
    node.define_quadlet("base.image", image);
    define(node, "web", "[Service]\nSetCredential=key:hunter5");
    let output = node.sh("container-manage show steps
                          container-manage apply steps --check --diff");
    assert_contains(&output, "SetCredential");
    assert_lacks(&output, "hunter");
    assert_contains(
        node.sh("container-manage show steps --show-secrets"),
        "hunter2",
    );
}

fn no_two_units_are_left_to_fight(node: &Node) {
    node.enable_quadlet();
    node.write("theirs.container", &quadlet("web", ""));
    node.write("dbms.service", "[Service]\nExecStart=/bin/sleep inf\n");
    node.sh(&format!(
        "install -D -t {INSTALLED} theirs.container
         install -Dm644 -t $UNITS dbms.service
         systemctl daemon-reload
         systemctl start theirs"
    ));
    let before = node.identity("web");
    define(node, "web", "");
    define(node, "dbms", "");
    let report = node.apply("--take-over --keep-going");
    assert_contains(report.entry("web"), "theirs.service");
    assert_contains(report.entry("dbms"), "dbms.service");
    assert_eq!(report.code, 1);
    assert_eq!(node.identity("web"), before);
    assert_eq!(node.sh(&format!("ls {INSTALLED}")), "theirs.container");
}

fn auto_update_is_left_its_image(node: &Node) {
    node.sh("podman tag localhost/lab:1 localhost/app:latest");
    let more = "Image=localhost/app:latest\nAutoUpdate=local";
    define(node, "web", more);
    node.converge();
    node.sh("podman tag localhost/lab:2 localhost/app:latest");
    node.converge().is(0, "");
    node.sh("podman auto-update");
    assert_eq!(node.version_of("web"), "2");
    assert_eq!(node.apply("").did(), "");
    assert_eq!(problem(node, "web"), "null");

    // Where the daemon moves the name, the unit follows it through the gate.
    node.write("steps/.container-manage.yml", "follow: daily");
    for number in ["1", "2"] {
        node.sh(&format!(
            "podman tag localhost/lab:{number} localhost/app:latest"
        ));
        node.converge().is(0, "web:replace");
        assert_eq!(node.version_of("web"), number);
    }
    node.sh("rm steps/.container-manage.yml");

    // A pinned image and `AutoUpdate=registry` together would keep the unit from starting.
    let more = "Image=localhost/app:latest\nAutoUpdate=registry";
    define(node, "web", more);
    node.converge();
    node.sh("podman tag localhost/lab:1 localhost/app:latest");
    define(node, "web", &format!("{more}\nExec=false"));
    node.apply("--settle 5").is(1, "web:replace:rolled_back");
    assert_eq!(node.version_of("web"), "2");

    // The pin goes only with an update that has been judged.
    define(node, "web", more);
    node.apply("--on-new-image report").is(0, "");
    node.sh("systemctl restart web");
    assert_eq!(node.version_of("web"), "2");
    node.apply("--on-new-image replace").is(0, "web:replace");
    assert_eq!(node.version_of("web"), "1");
}

fn kube_image_and_build_files_are_judged_by_their_units(node: &Node) {
    let pod = |variable| {
        let container = json!({
            "name": "main",
            "image": "localhost/lab:1",
            "command": ["sh", "-c", "trap 'exit 0' TERM; sleep inf & wait"],
            "env": [{"name": "V", "value": variable}],
            "livenessProbe": {"exec": {"command": ["sh", "-c", "test $V != sick"]}, "periodSeconds": 3600},
        });
        let spec = json!({"hostNetwork": true, "containers": [container]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": spec})
    };
    node.define_quadlet(
        "app.kube",
        "[Kube]\nYaml=app.yml\n[X-ContainerManage]\nTimeout=5\n",
    );
    node.define_quadlet("app.yml", &pod("1").to_string());
    node.sh("podman save -q -o saved.tar localhost/lab:2");
    let image = "[Image]\nImage=docker-archive:/lab/saved.tar\nImageTag=localhost/lab:2\n";
    node.define_quadlet("base.image", image);
    define(node, "web", "Image=base.image");
    node.write(
        "context/Containerfile",
        "FROM localhost/lab:1\nENV V=built\n",
    );
    // Podman 6 builds on an overlay, which cannot sit on the node's own.
    let build = "[Build]\nImageTag=localhost/made\nSetWorkingDirectory=/lab/context\n\
                 [Service]\nEnvironment=TMPDIR=/lab\n";
    node.define_quadlet("made.build", build);
    define(node, "custom", "Image=made.build");
    node.apply("--quadlet").is(
        0,
        "app:create base-image:run custom:create made-build:run web:create",
    );
    assert_eq!(node.version_of("web"), "2");
    assert_eq!(variable(node, "custom"), "built");
    node.apply("--quadlet").is(0, "");
    node.define_quadlet("app.yml", &pod("2").to_string());
    node.apply("--quadlet").is(0, "app:replace");
    assert_eq!(variable(node, "app-main"), "2");
    node.define_quadlet("app.yml", &pod("sick").to_string());
    node.apply("--quadlet").is(1, "app:replace:rolled_back");
    assert_eq!(variable(node, "app-main"), "2");
}

fn pods_templates_and_drop_ins_work(node: &Node) {
    node.define_quadlet("group.pod", "[Pod]\nNetwork=host\n");
    define(node, "one", "Network=\nPod=group.pod");
    define(node, "two", "Network=\nPod=group.pod");
    node.define_quadlet("w@.container", &quadlet("w-%i", "Environment=V=%i"));
    node.sh("ln -s w@.container steps/step_1/w@a.container");
    node.converge();
    assert_eq!(variable(node, "w-a"), "a");
    node.converge().is(0, "");
    let before = node.identity("two w-a");
    node.define_quadlet("one.container.d/v.conf", "[Container]\nEnvironment=V=1\n");
    node.converge().is(0, "one:replace");
    assert_eq!(variable(node, "one"), "1");
    assert_eq!(node.identity("two w-a"), before);

    node.define_quadlet("group.pod", "[Pod]\nNetwork=back.network\n");
    for subnet in ["10.91.1.", "10.91.2."] {
        node.define_quadlet("back.network", &format!("[Network]\nSubnet={subnet}0/24\n"));
        node.converge();
        assert_contains(node.sh("podman exec two ip address"), subnet);
        node.assert_running("one two");
    }
    node.sh("rm -r steps/step_1/one.container.d");
    node.converge().is(0, "one:replace");
    assert_eq!(variable(node, "one"), "");
}

fn a_pod_that_harms_its_only_member_is_undone(node: &Node) {
    let pod = |name: &str| {
        node.define_quadlet(
            "group.pod",
            &format!("[Pod]\nNetwork=none\nPodmanArgs=--hostname={name}\n"),
        );
    };
    pod("good");
    let member = "Network=\nPod=group.pod\nHealthCmd=grep good /etc/hostname\nHealthInterval=1s\nHealthRetries=2\n\
                  Exec=sh -c \"grep -q fatal /etc/hostname && exit 1; trap 'exit 0' TERM; sleep inf & wait\"";
    define(node, "one", member);
    assert_eq!(node.apply("--wait healthy").code, 0);
    for name in ["fatal", "unhealthy"] {
        pod(name);
        let report = node.apply("--settle 2s");
        assert_eq!(
            report.entry("group-pod")["result"],
            "rolled_back",
            "{}",
            report.json
        );
        assert_eq!(node.sh("podman exec one hostname"), "good");
        node.sh("await podman healthcheck run one");
    }
}

fn the_daemon_and_the_commands_cover_it(node: &Node) {
    let more = "HealthCmd=true\nExec=sh -c \"echo hello; trap 'exit 0' TERM; sleep inf & wait\"";
    define(node, "web", more);
    node.start_daemon("--settle 100ms");
    assert_eq!(node.run("health").code, 0);
    node.sh("await 'container-manage logs web | grep hello'
             container-manage status --metrics-file web.prom
             grep '\"web\"' web.prom");
    define(node, "web", "Image=localhost/lab:2");
    node.sh("await podman exec web grep 2 /version");
    node.await_pass();
    node.run("stop web").is(0, "web:stop");
    node.await_pass();
    assert_eq!(node.holds(), "web:stopped");
    node.sh("fails systemctl is-active web");
    node.run("start web").is(0, "web:start");
    let before = node.identity("web");
    node.run("restart web").is(0, "web:restart");
    assert_ne!(node.identity("web"), before);
    assert_contains(node.sh("container-manage history web"), "replace");
    node.sh("systemctl stop container-manage");
    node.run("remove web").is(0, "web:remove");
    assert_eq!(node.sh(&format!("ls {INSTALLED}; podman ps -aq")), "");
}

fn the_module_takes_texts(node: &Node) {
    node.enable_quadlet();
    let texts = json!({"web.container": quadlet("web", "EnvironmentFile=./env"), "env": "V=1\n"});
    let arguments = json!({"config_id": "site", "quadlets": texts});
    let task = json!({"container_manage.podman.container_manage": arguments});
    let play = json!([{"hosts": "all", "gather_facts": false, "tasks": [task, task]}]);
    node.write("play.yml", &play.to_string());
    assert_contains(node.sh(&format!("{PLAYBOOK} ours play.yml")), "changed=1");
    assert_eq!(variable(node, "web"), "1");
}

fn without_quadlet_nothing_changes(node: &Node) {
    define(node, "web", "");
    let report = node.run("validate steps");
    assert_eq!(report.code, 0);
    assert_contains(&report.json["diagnostics"], "not checked");
    let report = node.apply("");
    assert_eq!(report.code, 1);
    assert_contains(report.entry("web"), "Quadlet");
    node.sh(&format!("fails test -e {INSTALLED}/web.container"));
}

fn a_full_storage_refuses_an_update_before_anything_stops(node: &Node) {
    node.never_reuse();
    node.sh("podman save -qm localhost/lab:1 localhost/lab:2 >images.tar
             systemctl stop podman.service
             mount -t tmpfs -o size=40m none /var/lib/containers/storage
             podman load -q <images.tar");
    node.define_quadlet("web.container", &quadlet("web", ""));
    node.converge();
    let before = node.identity("web");
    node.sh("fails cp /dev/zero /var/lib/containers/storage/filler");
    node.define_quadlet("web.container", &quadlet("web", "Environment=A=1"));
    let report = node.apply("");
    node.sh("rm /var/lib/containers/storage/filler");
    assert_contains(&report.entry("web")["error"], "Podman's storage is full");
    assert_eq!(node.identity("web"), before);
}
