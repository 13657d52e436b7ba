//! What systemd's own keys and units mean beside Quadlet files.

use super::pulls::REGISTRIES;
use super::quadlet::{INSTALLED, define, full, quick, variable};
use super::quadlet_jobs::{once, requiring};
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    quick(scenario!(plain_units_are_applied_and_what_they_start_waits).root_only()),
    full(scenario!(units_may_need_each_other_and_have_conditions)),
    full(scenario!(a_setting_that_never_started_it_is_no_way_back)),
    full(scenario!(a_start_may_be_declined)),
    full(scenario!(a_container_that_was_found_at_rest_stays_so)),
    full(scenario!(
        a_file_that_is_added_in_place_goes_with_its_release
    )),
    full(scenario!(what_an_edit_in_place_has_brought_along_goes_back)),
    full(scenario!(an_edit_in_place_goes_back_on_a_full_disk).root_only()),
    full(scenario!(the_crash_of_a_pods_only_member_is_no_stop)),
    full(scenario!(an_edit_that_was_read_and_taken_back_is_a_change)),
    full(scenario!(the_daemon_keeps_a_rollback_in_place).root_only()),
    full(scenario!(going_back_writes_to_no_directory_of_the_users)),
    full(scenario!(a_mounted_directory_keeps_its_links)),
    full(scenario!(an_upheld_unit_is_judged_and_goes_back)),
    full(scenario!(credentials_and_patterns_of_env_files_are_inputs).root_only()),
    full(scenario!(inputs_go_back_however_their_paths_are_written)),
    full(scenario!(a_container_may_carry_its_units_alias)),
    full(scenario!(a_unit_may_stop_when_it_is_unneeded)),
    full(scenario!(a_kube_update_does_not_delete_an_images_volume)),
    full(scenario!(a_guest_restarts_with_its_host)),
    full(scenario!(a_death_after_its_turn_fails_the_run)),
    full(scenario!(a_pull_follows_the_file_and_goes_back).root_only()),
    full(scenario!(a_pods_name_that_was_left_in_storage_is_freed).root_only()),
    full(scenario!(a_wave_has_one_reload).root_only()),
];

fn plain_units_are_applied_and_what_they_start_waits(node: &Node) {
    once(node, "sweep", "echo swept >>/lab/log", "");
    node.define_quadlet("sweep.path", "[Path]\nPathChanged=/lab/inbox\n");
    node.define_quadlet(
        "restore.service",
        "[Service]\nType=oneshot\nExecStart=/bin/touch /lab/restored\n",
    );
    node.define_quadlet(
        "tell@.service",
        "[Service]\nType=oneshot\nExecStart=/bin/touch /lab/told\n",
    );
    node.define_quadlet("web.service.d/nice.conf", "[Service]\nNice=3\n");
    define(node, "web", "[Unit]\nOnFailure=tell@%n.service");
    for (name, port) in [("one", 8071), ("two", 8072)] {
        node.define_quadlet(
            &format!("{name}.socket"),
            &format!("[Socket]\nListenStream=127.0.0.1:{port}\nService=web.service\n"),
        );
    }
    node.sh("touch inbox");
    node.converge().is(
        0,
        "restore:create sweep-path:create sweep:create web:create",
    );
    node.converge().is(0, "");
    assert_eq!(node.run("status").code, 0);
    assert_eq!(node.sh("podman exec web sh -c 'xargs -0 -n1 </proc/1/environ' | grep LISTEN_FDS=; systemctl show -P Nice web"), "LISTEN_FDS=2\n3");
    node.sh("fails ls log; fails ls restored; systemctl cat tell@web.service; echo >inbox; await grep swept log");

    define(
        node,
        "web",
        "[Unit]\nOnFailure=tell@%n.service\nRequires=sweep.path",
    );
    node.converge();
    let before = node.identity("web");
    node.define_quadlet("sweep.path", "[Path]\nPathModified=/lab/inbox\n");
    node.converge().is(0, "sweep-path:replace");
    assert_eq!(node.identity("web"), before);

    once(node, "sweep", "echo again >>/lab/log", "");
    node.converge().is(0, "sweep:replace");
    node.sh("fails grep again log; container-manage start sweep; grep again log");
    node.sh("container-manage remove --dir steps; cd $UNITS; fails ls sweep.path; fails ls tell@.service; fails ls one.socket");
}

fn units_may_need_each_other_and_have_conditions(node: &Node) {
    define(
        node,
        "app",
        "[Unit]\nRequires=dbms.service\nAfter=dbms.service",
    );
    define(
        node,
        "dbms",
        "Volume=/lab/made:/made\n[Unit]\nBindsTo=app.service\nRequires=prepare.service\nAfter=prepare.service",
    );
    define(node, "gpu", "[Unit]\nConditionPathExists=/lab/card");
    node.write(
        "prepare.service",
        "[Service]\nType=oneshot\nExecStart=/bin/mkdir -p /lab/made\n",
    );
    node.sh("install -Dm644 -t $UNITS prepare.service");
    node.converge().is(0, "app:create dbms:create gpu:create");
    node.assert_running("app dbms");
    node.converge().is(0, "");
    assert_eq!(node.run("status").code, 0);

    node.sh("touch card");
    node.converge().is(0, "gpu:start");
    node.sh("rm card");
    define(
        node,
        "gpu",
        "Environment=V=1\n[Unit]\nConditionPathExists=/lab/card",
    );
    assert_contains(
        node.apply("").entry("gpu"),
        "would stop and not start again",
    );
    node.assert_running("gpu");
}

fn a_guest_restarts_with_its_host(node: &Node) {
    let host = |more: &str| define(node, "vpn", &format!("Network=\nNetwork=none\n{more}"));
    host("");
    define(
        node,
        "app",
        "Network=\nNetwork=container:vpn\n[Unit]\nAfter=vpn.service",
    );
    node.converge();
    for (more, code) in [("Environment=V=1", 0), ("Exec=false", 1)] {
        host(more);
        assert_contains(node.apply("--check").entry("vpn"), "app.service");
        node.apply("--settle 1s").is(
            code,
            if code == 0 {
                "vpn:replace"
            } else {
                "vpn:replace:rolled_back"
            },
        );
        node.assert_running("app vpn");
    }
    node.sh("podman run -d --name stranger --net container:vpn --init localhost/lab:1 sleep inf");
    host("Environment=V=2");
    assert_contains(node.apply("").entry("vpn"), "stranger holds on");
    assert_eq!(variable(node, "vpn"), "1");
}

fn a_death_after_its_turn_fails_the_run(node: &Node) {
    define(
        node,
        "web",
        "Exec=sh -c 'until rm /lab/die; do sleep 0.1; done; touch /lab/dead; exit 1'",
    );
    once(
        node,
        "later",
        "touch /lab/die",
        "ExecStartPost=sh -c 'until test $(systemctl show -P NRestarts web) != 0; do sleep 0.1; done'\n[X-ContainerManage]\nStartOrder=1",
    );
    node.sh("if [ $(id -u) != 0 ]; then sed -i 's/systemctl/& --user/' steps/step_1/later.container; fi");
    let report = node.apply("");
    assert_eq!(report.code, 1);
    assert_contains(&report.entry("web")["error"], "did not stay up");
}

fn a_pull_follows_the_file_and_goes_back(node: &Node) {
    node.sh(REGISTRIES);
    node.sh("podman login --authfile auth.json -u user -p open-sesame localhost:5001");
    let publish = |number: u32| {
        node.sh(&format!(
            "podman push -q localhost/lab:{number} localhost:5000/app:latest"
        ))
    };
    let only_on_1 =
        "Exec=sh -c \"grep 1 /version || exit 1; trap 'exit 0' TERM; sleep inf & wait\"";
    publish(1);
    define(
        node,
        "web",
        &format!("Image=localhost:5000/app:latest\nPull=newer\n{only_on_1}"),
    );
    define(
        node,
        "plain",
        "Image=127.0.0.1:5000/app:a\nPodmanArgs=--tls-verify=false",
    );
    define(
        node,
        "closed",
        "Image=localhost:5001/app:b\n[Service]\nEnvironment=REGISTRY_AUTH_FILE=/lab/auth.json",
    );
    node.converge();
    publish(2);
    node.apply("--settle 1s").is(1, "web:replace:rolled_back");
    node.sh(
        "systemctl restart web; await podman exec web grep 1 /version; systemctl stop test-open",
    );
    define(
        node,
        "web",
        &format!("Image=localhost/absent\nPull=never\n{only_on_1}"),
    );
    node.sh("rm /etc/containers/systemd/web.container.d/*pin*");
    assert_contains(node.apply("").entry("web"), "Pull=never");
    node.assert_running("web");
}

fn a_pods_name_that_was_left_in_storage_is_freed(node: &Node) {
    node.define_quadlet("group.pod", "[Pod]\nPodName=group\nNetwork=none\n");
    define(node, "app", "Network=\nPod=group.pod");
    node.converge();
    node.sh(
        "systemctl stop group-pod podman.service; cp $STORAGE/db.sql .
             podman create --name group-infra --net none localhost/lab:1 true; cp db.sql $STORAGE",
    );
    node.converge();
    node.assert_running("app");
}

fn a_wave_has_one_reload(node: &Node) {
    for version in [1, 2] {
        for number in 0..8 {
            define(
                node,
                &format!("web{number}"),
                &format!("Environment=V={version}"),
            );
        }
        let calls = node.sh("container-manage apply steps --concurrency 2 -v 2>&1");
        // A busy machine may split a wave.
        let reloads = calls.matches("reload systemd").count();
        assert!((1..=3).contains(&reloads), "{calls}");
        assert_eq!(variable(node, "web7"), version.to_string());
    }
}

fn a_setting_that_never_started_it_is_no_way_back(node: &Node) {
    define(node, "dbms", "");
    node.converge();
    define(node, "dbms", "[Service]\nExecStartPre=/bin/false");
    node.converge().is(0, "dbms:update_unit");
    define(
        node,
        "dbms",
        "Environment=V=2\n[Service]\nExecStartPre=/bin/false",
    );
    node.apply("").is(1, "dbms:replace:rolled_back");
    node.assert_running("dbms");
}

fn a_start_may_be_declined(node: &Node) {
    define(node, "web", "[Service]\nExecCondition=test -e /lab/wanted");
    assert_contains(&node.converge().json["warnings"], "ExecCondition= declines");
    node.sh("touch wanted");
    node.apply("").is(0, "web:start");
    node.assert_running("web");
}

fn a_unit_may_stop_when_it_is_unneeded(node: &Node) {
    let store = |more: &str| {
        define(
            node,
            "store",
            &format!("{more}\n[Unit]\nStopWhenUnneeded=yes\n[Install]\nWantedBy="),
        )
    };
    store("Environment=V=1");
    node.define_quadlet("ready.target", "[Unit]\nStopWhenUnneeded=yes\n");
    define(node, "app", &(requiring("store") + "Requires=ready.target"));
    node.converge();
    node.converge().is(0, "");
    store("Environment=V=2");
    node.converge().is(0, "store:replace");
    store("Environment=V=3\nExec=false");
    node.apply("--settle 1s").is(1, "store:replace:rolled_back");
    node.assert_running("app");
    assert_eq!(variable(node, "store"), "2");
}

fn a_kube_update_does_not_delete_an_images_volume(node: &Node) {
    let release = |version: u32| {
        let script = format!("trap 'exit {version}' TERM; sleep inf & wait");
        let container =
            json!({"name": "main", "image": "localhost/dbms", "command": ["sh", "-c", script]});
        let spec = json!({"hostNetwork": true, "containers": [container]});
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": spec});
        node.define_quadlet("app.yml", &pod.to_string());
        node.apply("--quadlet")
    };
    node.sh("podman create --name made localhost/lab:1; podman commit -q -c 'VOLUME /data' made localhost/dbms; podman rm made");
    node.define_quadlet("app.kube", "[Kube]\nYaml=app.yml\n");
    release(1).is(0, "app:create");
    release(2).is(0, "app:replace");
    node.sh("podman exec app-main touch /data/row");
    assert_contains(
        &release(3).entry("app")["error"],
        "app-main has data at /data",
    );
    node.sh("podman exec app-main ls /data/row; container-manage stop app");
    assert_eq!(release(3).code, 0);
}

fn a_container_that_was_found_at_rest_stays_so(node: &Node) {
    let restore = "[Container]\nImage=localhost/lab:1\nNetwork=none\nVolume=/lab:/lab\nExec=sh -c 'echo restored >>/lab/log; exit 1'\n";
    define(node, "web", "");
    node.define_quadlet("restore.container", restore);
    node.define_quadlet("wipe.container", &format!("{restore}ContainerName=wiper\n"));
    node.sh(&format!(
        "touch log; mv steps/step_1 shop; mkdir -p {INSTALLED}; cp shop/* {INSTALLED}
                      systemctl daemon-reload; systemctl start web"
    ));
    for change in [
        "container-manage apply shop",
        "container-manage restart --dir shop",
        "container-manage stop --dir shop; container-manage start --dir shop",
        "mv shop/restore.container shop/load.container; container-manage apply shop",
        "mv shop/wipe.container shop/clear.container; container-manage apply shop",
        "container-manage rollback; container-manage apply shop",
        "mv shop/load.container .; container-manage apply shop; container-manage rollback",
        "container-manage apply shop; mv load.container shop; container-manage apply shop",
    ] {
        node.sh(change);
        assert_eq!(
            node.sh("cat log; systemctl is-active web"),
            "active",
            "{change}"
        );
    }
    let installed = node.sh(&format!("cd {INSTALLED}; echo *.container"));
    assert_eq!(installed, "clear.container load.container web.container");
    // One that has failed by hand is not run again either.
    node.sh("fails container-manage start load");
    node.run("apply shop").is(0, "");
    assert_eq!(node.sh("cat log"), "restored");
}

fn a_file_that_is_added_in_place_goes_with_its_release(node: &Node) {
    define(node, "store", "");
    node.sh(&format!(
        "mkdir -p {INSTALLED}; mv steps/step_1 {INSTALLED}/shop; ln -s {INSTALLED}/shop shop"
    ));
    let apply = format!("container-manage apply {INSTALLED}/shop --settle 1s");
    let rename =
        "sed s/=store/=heir/ shop/store.container >shop/heir.container; rm shop/store.container";
    let fail = "echo Exec=false >>shop/heir.container";
    node.sh(&apply);
    for change in [
        format!(
            "sed s/=store/=heir/ shop/store.container >shop/heir.container; {apply}; container-manage rollback"
        ),
        format!("{rename}; {apply}; container-manage rollback"),
        format!("{rename}; {fail}; fails {apply}"),
    ] {
        node.sh(&change);
        let left = node.sh("podman ps --format '{{.Names}}'; echo shop/*.container");
        assert_eq!(left, "store\nshop/store.container", "{change}");
        node.sh("test -s shop/heir.container.removed; rm shop/*.removed");
    }
}

fn going_back_writes_to_no_directory_of_the_users(node: &Node) {
    node.define_quadlet("site/page", "first");
    define(node, "web", "Volume=./site:/site:ro");
    node.converge();
    node.write("elsewhere/page", "second");
    node.define_quadlet("renamed/page", "second");
    for source in ["/lab/elsewhere", "./renamed"] {
        define(
            node,
            "web",
            &format!("Volume={source}:/site:ro\nExec=false"),
        );
        node.apply("--settle 3s").is(1, "web:replace:rolled_back");
        assert_eq!(node.sh("podman exec web cat /site/page"), "first");
        assert_eq!(
            node.sh("cat elsewhere/page steps/*/renamed/page"),
            "secondsecond"
        );
    }
}

fn a_mounted_directory_keeps_its_links(node: &Node) {
    let release = |text: &str, more: &str| {
        node.define_quadlet("site/available", text);
        let unit = quadlet("web", more).replace("Volume=/lab:/lab", "Volume=./site:/site:ro");
        node.define_quadlet("web.container", &unit);
    };
    release("first", "");
    node.sh("ln -s /site/available steps/step_1/site/enabled; touch common; ln -s ../../../common steps/step_1/site");
    node.converge();
    release("second", "Exec=false");
    node.apply("--settle 3s").is(1, "web:replace:rolled_back");
    assert_eq!(node.sh("podman exec web cat /site/enabled"), "first");
}

fn the_daemon_keeps_a_rollback_in_place(node: &Node) {
    let shop = format!("{INSTALLED}/shop");
    define(node, "web", "EnvironmentFile=./env");
    node.sh(&format!(
        "mkdir -p {shop}; mv steps/step_1/* {shop}; cd {shop}; echo V=1 >env; container-manage apply .
         echo V=2 >env; echo Image=localhost/lab:2 >>web.container; container-manage apply .; container-manage rollback"
    ));
    node.start_daemon_on("", "");
    node.await_pass();
    assert_eq!(variable(node, "web"), "1");
    node.sh(&format!(
        "echo V=3 >{shop}/env; await 'podman exec web env | grep -x V=3'"
    ));
}

fn an_edit_that_was_read_and_taken_back_is_a_change(node: &Node) {
    node.write("web.env", "V=1");
    define(node, "web", "EnvironmentFile=/lab/web.env");
    node.converge();
    node.sh("touch web.env");
    node.converge().is(0, "");
    node.sh("systemctl restart web");
    node.converge().is(0, "");
    node.sh("echo V=2 >web.env; systemctl restart web; echo V=1 >web.env");
    node.converge().is(0, "web:replace");
    assert_eq!(variable(node, "web"), "1");
}

fn an_edit_in_place_goes_back_on_a_full_disk(node: &Node) {
    let shop = format!("{INSTALLED}/shop");
    define(node, "web", "Volume=./data:/data\nEnvironment=V=1");
    node.sh(&format!("mkdir -p {shop}; mount -t tmpfs -o size=1m small {shop}; mkdir {shop}/data; mv steps/step_1/* {shop}"));
    let apply = |line: &str| {
        format!("echo '{line}' >>{shop}/web.container; container-manage apply {shop} --settle 1s")
    };
    node.sh(&apply(""));
    node.sh(&apply("Environment=V=2"));
    assert_eq!(node.sh(&format!("ls -A {shop}")), "data\nweb.container");
    node.sh(&format!(
        "{} && exit 1; true",
        apply("Exec=cp /dev/zero /data/filling")
    ));
    assert_eq!(variable(node, "web"), "2");
    assert_eq!(
        node.sh(&format!("ls -A {shop}")),
        "data\nweb.container\nweb.container.rejected"
    );
    node.sh(&format!("systemctl stop web; umount {shop}"));
}

fn the_crash_of_a_pods_only_member_is_no_stop(node: &Node) {
    node.define_quadlet("shop.pod", "[Pod]\nNetwork=none\n");
    node.define_quadlet(
        "web.container",
        "[Container]\nPod=shop.pod\nImage=localhost/lab:1\nStopSignal=KILL\nExec=sleep inf\n",
    );
    let note_after = |deed: &str| {
        node.converge();
        node.sh(deed);
        node.sh("await 'systemctl is-failed web && ! systemctl is-active shop-pod'");
        node.run("status").entry("web").to_string()
    };
    let crashed = note_after("kill -9 $(podman inspect -f '{{.State.Pid}}' systemd-web)");
    assert!(!crashed.contains("stopped"), "{crashed}");
    assert_contains(note_after("systemctl stop shop-pod"), "stopped");
}

fn what_an_edit_in_place_has_brought_along_goes_back(node: &Node) {
    let member = "[Container]\nPod=shop.pod\nImage=localhost/lab:1\nVolume=./data:/data\nStopSignal=KILL\nExec=sleep inf\n";
    node.define_quadlet("shop.pod", "[Pod]\nNetwork=none\n");
    node.define_quadlet("web.container", member);
    node.sh(&format!("mkdir -p {INSTALLED}; mv steps/step_1 {INSTALLED}/shop; ln -s {INSTALLED}/shop shop; mkdir shop/data"));
    let apply = format!("container-manage apply {INSTALLED}/shop --settle 1s");
    let add = "cp shop/web.container shop/side.container";
    node.sh(&apply);
    for change in [
        format!(
            "{add}; echo Exec=false >>shop/web.container; echo PodmanArgs=--hostname=new >>shop/shop.pod; fails {apply}"
        ),
        format!("{add}; echo PodmanArgs=--no-such-flag >>shop/shop.pod; fails {apply} --atomic"),
        format!(
            "mkdir shop/sub; mv shop/web.container shop/sub; fails {apply}; container-manage rollback; container-manage restart web"
        ),
    ] {
        node.sh(&change);
        let left =
            node.sh("podman ps --format '{{.Names}}' | grep -v infra; echo shop/*.container");
        assert_eq!(left, "systemd-web\nshop/web.container", "{change}");
    }
}

fn an_upheld_unit_is_judged_and_goes_back(node: &Node) {
    node.define_quadlet(
        "shop.target",
        "[Unit]\nUpholds=web.service\n[Install]\nWantedBy=default.target\n",
    );
    let web = |more: &str| define(node, "web", &format!("{more}\n[Service]\nRestart=no"));
    web("Environment=V=1");
    node.converge();
    for script in ["exit 1", "sleep 2; exit 1"] {
        web(&format!("Environment=V=2\nExec=sh -c '{script}'"));
        node.apply("--probation 5s")
            .is(1, "web:replace:rolled_back");
        assert_eq!(variable(node, "web"), "1");
    }
    web("Environment=V=3");
    node.apply("--probation 2s").is(0, "web:replace");
}

fn credentials_and_patterns_of_env_files_are_inputs(node: &Node) {
    node.sh("mkdir -p /srv/own/env; cd /srv/own; echo W=1 >env/a.env; echo good >token");
    define(
        node,
        "web",
        "Environment=V=${W}\n[Service]\nEnvironmentFile=-/srv/own/env/*.env\nLoadCredential=token:/srv/own/token\n\
        ExecStartPre=grep -q good %d/token\nExecStartPre=test ${W} != bad",
    );
    node.converge();
    node.converge().is(0, "");
    for change in [
        "echo W=2 >env/a.env",
        "echo W=3 >env/b.env",
        "echo good too >token",
    ] {
        node.sh(&format!("cd /srv/own; {change}"));
        node.converge().is(0, "web:replace");
    }
    for change in [
        "echo W=bad >env/c.env",
        "mv env/c.env env/b.env",
        "echo W=4 >env/b.env; echo bad >token",
    ] {
        node.sh(&format!("cd /srv/own; {change}"));
        let report = node.apply("").is(1, "web:replace:rolled_back");
        assert_contains(&report.entry("web")["error"], "back and running");
        assert_eq!(variable(node, "web"), "3");
    }
}

fn inputs_go_back_however_their_paths_are_written(node: &Node) {
    let watch = "\n[X-ContainerManage]\nWatch=/lab/conf";
    let variable = "\n[Service]\nEnvironment=WHERE=/lab/conf";
    let flags = "PodmanArgs=--label 'say=a \"b\"'";
    let units = [
        ("flag", format!("{flags} --env-file /lab/conf/env")),
        (
            "joined",
            format!("PodmanArgs=--volume=/lab/conf:/conf:ro\n{flags}{watch}"),
        ),
        (
            "named",
            format!("EnvironmentFile=/lab/${{DIR}}/env{variable} DIR=conf"),
        ),
        (
            "mounted",
            format!("Volume=${{WHERE}}:/conf:ro{variable}{watch}"),
        ),
        (
            "optional",
            "Environment=V=${V}\n[Service]\nEnvironment=V=1\nEnvironmentFile=-/lab/more".to_owned(),
        ),
    ];
    for (name, more) in &units {
        define(node, name, more);
    }
    let values = || {
        let ask = |(name, _): &(&str, String)| {
            node.sh(&format!(
                "podman exec {name} sh -c 'test -e /conf && . /conf/env; echo $V'"
            ))
        };
        String::from_iter(units.iter().map(ask))
    };
    node.sh("mkdir conf; echo V=1 >conf/env");
    node.converge();
    node.sh("echo V=2 | tee conf/env >more");
    node.converge();
    assert_eq!(values(), "22222");
    assert_eq!(node.run("rollback").code, 0);
    assert_eq!(values(), "11111");
    assert_eq!(
        node.sh("podman inspect -f '{{.Config.Labels.say}}' flag joined | uniq"),
        "a \"b\""
    );
}

fn a_container_may_carry_its_units_alias(node: &Node) {
    // systemd gives `%n` that value only now and then.
    let alias = "PodmanArgs=--label=PODMAN_SYSTEMD_UNIT=database.service\n[Install]\nAlias=database.service";
    define(node, "store", alias);
    node.converge();
    define(node, "store", &format!("Environment=V=2\n{alias}"));
    node.converge().is(0, "store:replace");
    node.converge().is(0, "");
}
