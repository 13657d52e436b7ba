//! What an old version needs beside its container: its address, its files and its secrets.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_user_in_another_stack_changes_and_goes_back_with_the_secret),
    scenario!(a_service_keeps_its_address_unless_that_is_taken).quick_on(Trixie),
    scenario!(the_old_version_gets_its_mounted_files_as_they_were).quick_on(Trixie),
    scenario!(a_service_that_returns_has_the_address_that_it_had),
    scenario!(a_kept_address_gives_way_to_a_named_one),
    scenario!(a_start_that_fails_for_another_cause_costs_no_address),
    scenario!(a_neighbours_port_is_refused_before_anything_stops),
    scenario!(a_failed_rollback_leaves_all_users_on_the_newer_value),
    scenario!(a_stored_copy_keeps_its_owner),
    scenario!(a_rename_that_fails_goes_back),
    scenario!(an_heir_stays_while_there_is_no_room_for_the_old_service).root_only(),
    scenario!(an_undone_rotation_has_its_user_up_before_what_comes_after_that),
    scenario!(a_failed_rename_takes_its_network_and_its_secret_back),
    scenario!(the_daemon_removes_the_old_service_before_it_tries_a_mended_heir),
    scenario!(a_failed_rollback_of_a_rename_brings_the_newer_service_back),
    scenario!(any_stacks_next_run_takes_a_killed_rename_back),
    scenario!(a_unit_that_has_gone_back_gets_the_earlier_secret_too).only_on(Trixie),
    scenario!(an_address_follows_a_rename_and_its_rollback),
    scenario!(a_fixed_address_keeps_its_mac_address),
    scenario!(a_guest_that_goes_back_with_its_owner_gets_its_earlier_files),
    scenario!(a_renamed_owner_never_runs_beside_its_heir),
    scenario!(a_rename_goes_back_only_while_its_heir_is_not_up),
    scenario!(a_failed_rotation_leaves_all_users_on_the_old_value).quick_on(Bookworm),
    scenario!(a_rotation_waits_for_a_running_backup),
    scenario!(a_quadlet_gets_its_files_as_they_were).only_on(Trixie),
    scenario!(a_quadlet_goes_back_with_its_secret).only_on(Trixie),
    scenario!(a_rotation_that_a_reboot_cuts_short_goes_back).root_only(),
    scenario!(a_rename_that_a_reboot_cuts_short_goes_back).root_only(),
    scenario!(a_rotation_waits_for_an_edit_in_place).only_on(Trixie),
    scenario!(another_stacks_quadlet_restarts_after_the_secret_is_back).only_on(Trixie),
    scenario!(the_readers_of_an_env_file_go_back_together),
    scenario!(a_failed_rollback_brings_back_what_the_newer_version_needs),
];

fn address_of(node: &Node, name: &str) -> Json {
    node.inspect(name)["NetworkSettings"]["Networks"]["lan"]["IPAddress"].take()
}

fn a_service_keeps_its_address_unless_that_is_taken(node: &Node) {
    let on_lan = json!({"net": "lan", "network_aliases": ["backend"]});
    node.define("lan", json!({"kind": "network"}));
    node.define("app", version(1, on_lan.clone()));
    node.converge();
    let first = address_of(node, "app");
    let mac = || node.inspect("app")["NetworkSettings"]["Networks"]["lan"]["MacAddress"].take();
    let first_mac = mac();
    assert_contains(&first_mac, ":");
    for (file, code) in [
        (service("exit 1", on_lan.clone()), 1),
        (version(2, on_lan.clone()), 0),
    ] {
        node.define("app", file);
        assert_eq!(node.apply("").code, code);
        assert_eq!(address_of(node, "app"), first);
        assert_eq!(mac(), first_mac);
    }

    // As at a boot, where another container may start first.
    node.sh(&format!(
        "systemctl stop tripleo_app
         podman run -d --name squatter --net lan --ip {first} localhost/lab:1 sleep inf
         systemctl start tripleo_app || await systemctl is-active tripleo_app"
    ));
    let second = address_of(node, "app");
    assert_ne!(second, first);
    assert_contains(
        &node.inspect("app")["NetworkSettings"]["Networks"]["lan"]["Aliases"],
        "backend",
    );

    node.define("app", version(1, on_lan));
    node.converge();
    node.sh(&format!(
        "container-manage stop app
         podman run -d --name another --net lan --ip {second} localhost/lab:1 sleep inf"
    ));
    node.run("start app").is(0, "app:start");
}

fn the_old_version_gets_its_mounted_files_as_they_were(node: &Node) {
    let seen = || node.sh("podman exec web cat /conf/site /one");
    let edit = |text: &str| {
        node.write("conf/site", &format!("{text}\n"));
        node.write("one", text);
    };
    edit("first");
    let mounts = json!({"volumes": ["/lab/conf:/conf:ro", "/lab/one:/one:ro"], "watch": ["/lab/conf/site", "/lab/one"]});
    node.define(
        "web",
        service("grep -v broken /conf/site || exit 1", mounts),
    );
    node.converge();

    edit("broken");
    node.apply("").is(1, "web:replace:rolled_back");
    assert_eq!(seen(), "first\nfirst");
    assert_eq!(node.sh("cat conf/site"), "broken");
    node.assert_only("web", "web");

    edit("second");
    node.converge().is(0, "web:replace");
    assert_eq!(seen(), "second\nsecond");
    node.sh("rm one");
    node.run("rollback").is(0, "web:replace");
    assert_eq!(seen(), "first\nfirst");
    edit("first");
    node.converge().is(0, "web:replace");
    assert_lacks(&node.inspect("web")["Mounts"], "/configs/");
}

fn a_stored_copy_keeps_its_owner(node: &Node) {
    node.write("conf/site", "good");
    node.sh(
        "podman run --rm --net none -v /lab/conf:/conf localhost/lab:1 \
             sh -c 'chown -R 0:1000 /conf; chmod -R o= /conf'",
    );
    let mounts =
        json!({"volumes": ["/lab/conf:/conf:ro"], "watch": ["/lab/conf"], "user": "1000:1000"});
    node.define("web", service("grep good /conf/site || exit 1", mounts));
    node.converge();
    node.sh("echo broken >conf/site");
    node.apply("").is(1, "web:replace:rolled_back");
    assert_eq!(node.sh("podman exec web cat /conf/site"), "good");
}

fn define_password(node: &Node, value: &str) {
    node.define("password", json!({"kind": "secret", "value": value}));
}

fn passwords(node: &Node) -> String {
    node.sh("for name in dbms web; do podman exec $name cat /run/secrets/password; done")
}

fn a_failed_rotation_leaves_all_users_on_the_old_value(node: &Node) {
    define_password(node, "first");
    node.define("dbms", service("", json!({"secrets": ["password"]})));
    let web = json!({"secrets": ["password"], "after": ["dbms"]});
    node.define(
        "web",
        service("grep -q first /run/secrets/password || exit 1", web),
    );
    node.converge();
    define_password(node, "second");
    assert_eq!(node.apply("").code, 1);
    assert_eq!(passwords(node), "firstfirst");
}

fn a_user_in_another_stack_changes_and_goes_back_with_the_secret(node: &Node) {
    let user = json!({"secrets": ["password"]});
    define_password(node, "first");
    node.define("dbms", service("", user.clone()));
    node.converge();
    let web = service("grep -q bad /run/secrets/password && exit 1", user);
    node.write("other/web.json", &web.to_string());
    node.sh("container-manage apply other --flavor plain --settle 1s");

    define_password(node, "second");
    node.converge();
    assert_eq!(passwords(node), "secondsecond");
    node.sh("container-manage apply other --detailed-exitcode");

    define_password(node, "bad");
    assert_eq!(node.apply("").code, 1);
    assert_eq!(passwords(node), "secondsecond");

    assert_contains(node.sh("container-manage status || true"), "held");

    define_password(node, "third");
    node.converge();
    node.sh("container-manage rollback --dir steps");
    assert_eq!(passwords(node), "secondsecond");
    node.converge();
    node.sh("container-manage rollback --dir other");
    assert_eq!(passwords(node), "secondsecond");

    node.sh("container-manage stop --persist web");
    node.converge();
    node.sh("container-manage start web");
    assert_eq!(passwords(node), "thirdthird");

    node.sh("container-manage stop web");
    define_password(node, "fourth");
    node.converge();
    // As a boot starts it.
    node.sh("fails systemctl is-active container-web; systemctl start container-web");
    assert_eq!(passwords(node), "fourthfourth");
}

fn a_rename_that_fails_goes_back(node: &Node) {
    let data = json!({"volumes": ["/data"]});
    node.define("app", version(1, data.clone()));
    node.converge();
    node.sh("podman exec app sh -c 'echo row >/data/rows'; rm steps/*/app.json");
    node.define("web", service("exit 1", data.clone()));
    assert_eq!(node.apply("").code, 1);
    assert_eq!(node.sh("podman exec app cat /data/rows"), "row");
    assert_eq!(node.sh("podman ps -a --format '{{.Names}}'"), "app");

    node.define("web", version(2, data));
    node.converge();
    assert_eq!(node.sh("podman ps -a --format '{{.Names}}'"), "web");
}

fn a_renamed_owner_never_runs_beside_its_heir(node: &Node) {
    // It keeps its rows in memory until it stops, so a second copy would lose some.
    let store = "cat /data/rows >/rows; trap 'cp /rows /data/rows; exit' TERM; while :; do sleep 1 & wait; done";
    let define = |owner: &str, script: &str| {
        let mut definition = version(
            1,
            json!({"net": "none", "volumes": ["/lab/data:/data"], "probation": "3s"}),
        );
        definition["command"] = json!(["sh", "-c", script]);
        node.sh("mkdir -p data; rm -f steps/*/{old,new}.json");
        node.define(owner, definition);
        let guest =
            json!({"net": format!("container:{owner}"), "start_order": 1, "volumes": ["/own"]});
        node.define("guest", version(1, guest));
    };
    let assert_runs = |owner: &str, rows: &str| {
        assert_eq!(
            node.sh("podman ps -a --format '{{.Names}}' | sort | xargs"),
            format!("guest {owner}")
        );
        node.sh(&format!(
            "await podman exec {owner} test -e /rows; podman exec guest test -e /own/row"
        ));
        assert_eq!(
            node.sh(&format!(
                "podman exec {owner} sh -c 'echo {owner} >>/rows; xargs </rows'"
            )),
            rows
        );
    };
    define("old", store);
    node.converge();
    node.sh("podman exec guest touch /own/row");
    assert_runs("old", "old");

    define("new", "sleep 2; exit 1");
    assert_eq!(node.apply("").code, 1);
    assert_runs("old", "old old");

    define("new", store);
    node.converge();
    assert_runs("new", "old old new");

    assert_contains(
        node.sh("! container-manage rollback old 2>&1"),
        "takes both back",
    );
    node.sh("container-manage rollback");
    assert_runs("old", "old old new old");

    node.define(
        "guest",
        version(
            1,
            json!({"net": "container:old", "start_order": 1, "volumes": ["/own"]}),
        ),
    );
    assert_ne!(node.apply("").code, 0);
    assert_runs("old", "old old new old old");
}

fn a_rename_goes_back_only_while_its_heir_is_not_up(node: &Node) {
    let names = || node.sh("podman ps --format '{{.Names}}' | sort | xargs");
    node.define("app", version(1, json!({})));
    node.define("old", version(1, json!({"volumes": ["rows:/data"]})));
    node.converge();
    node.sh("rm steps/*/old.json");
    node.define(
        "new",
        version(1, json!({"volumes": ["rows:/data"], "start_order": 2})),
    );

    let pause = "touch /lab/pausing; until [ -e /lab/go ]; do sleep 0.1; done";
    node.define("pause", job(pause, json!({"start_order": 1})));
    node.sh("container-manage apply steps >/dev/null 2>&1 &
        await test -e pausing; kill -KILL $!; wait $! || true; touch go
        await systemctl is-active tripleo_old");

    let dies = "while ! [ -e /lab/die ]; do sleep 0.1; done; exit 1";
    node.define("app", service(dies, json!({"probation": "60s"})));
    node.sh("container-manage apply steps >/dev/null 2>&1 &
        await systemctl is-active tripleo_new; touch die; ! wait $!");
    assert_eq!(names(), "app old");

    node.define("app", version(1, json!({})));
    node.define("helper", service("exit 1", json!({"start_order": 3})));
    assert_eq!(node.apply("").code, 1);
    node.assert_running("new");
    node.sh("! podman container exists old");
}

fn a_rotation_waits_for_a_running_backup(node: &Node) {
    define_password(node, "first");
    node.define("dbms", service("", json!({"secrets": ["password"]})));
    node.define(
        "web",
        service("", json!({"secrets": ["password"], "start_order": 1})),
    );
    let backup = json!({"secrets": ["password"], "schedule": "yearly", "detach": null});
    node.define(
        "backup",
        job(
            "touch /lab/begun; until [ -e /lab/go ]; do sleep 0.1; done",
            backup,
        ),
    );
    node.converge();
    node.sh("systemctl start --no-block tripleo_backup; await test -e begun");
    define_password(node, "second");
    node.sh("container-manage apply steps >said 2>&1 &
             await grep waiting.for.the.running.copy said");
    assert_eq!(passwords(node), "firstfirst");
    node.sh("touch go; await grep Done said");
    assert_eq!(passwords(node), "secondsecond");
}

fn a_quadlet_gets_its_files_as_they_were(node: &Node) {
    let seen = || node.sh("podman exec web sh -c 'echo $V $(cat /conf/site)'");
    let edit = |text: &str| {
        node.write("conf/site", text);
        node.write("web.env", &format!("V={text}"));
    };
    edit("first");
    let more = "EnvironmentFile=/lab/web.env\nVolume=\nVolume=/lab/conf:/conf:ro\n\
                Exec=sh -c 'grep -v broken /conf/site && exec sleep inf'\nStopSignal=KILL\n\
                [X-ContainerManage]\nWatch=/lab/conf";
    node.define_quadlet("web.container", &quadlet("web", more));
    node.converge();

    edit("broken");
    node.apply("").is(1, "web:replace:rolled_back");
    assert_eq!(seen(), "first first");
    edit("second");
    node.converge().is(0, "web:replace");
    assert_eq!(seen(), "second second");
    node.run("rollback").is(0, "web:replace");
    node.sh("systemctl restart web");
    assert_eq!(seen(), "first first");
    node.sh(
        "container-manage remove web; test -z \"$(find $CONFIG/containers/systemd -name 'zz-*')\"",
    );
}

fn a_quadlet_goes_back_with_its_secret(node: &Node) {
    node.enable_quadlet();
    define_password(node, "first");
    node.define("dbms", service("", json!({"secrets": ["password"]})));
    let more = "Secret=password\nExec=sh -c 'grep -v bad /run/secrets/password && exec sleep inf'\nStopSignal=KILL";
    node.write("steps/step_2/web.container", &quadlet("web", more));
    node.converge();

    define_password(node, "bad");
    assert_eq!(node.apply("").code, 1);
    assert_eq!(passwords(node), "firstfirst");
    define_password(node, "second");
    node.converge();
    assert_eq!(node.run("rollback dbms").code, 0);
    assert_eq!(passwords(node), "firstfirst");
}

fn a_rotation_that_a_reboot_cuts_short_goes_back(node: &Node) {
    define_password(node, "first");
    node.converge();
    for (name, order, script) in [
        ("dbms", 1, ""),
        ("web", 2, "grep -q bad /run/secrets/password && exit 1"),
    ] {
        let user = service(
            script,
            json!({"secrets": ["password"], "start_order": order, "settle": "3s"}),
        );
        node.write(&format!("other/{name}.json"), &user.to_string());
    }
    node.sh("container-manage apply other --flavor plain");

    define_password(node, "bad");
    node.sh("systemd-run -d container-manage apply steps; await 'podman exec dbms grep -q bad /run/secrets/password'");
    node.reboot();
    node.sh("fails container-manage apply other; container-manage rollback");
    assert_eq!(passwords(node), "firstfirst");
}

fn a_rename_that_a_reboot_cuts_short_goes_back(node: &Node) {
    let data = json!({"volumes": ["/data"], "settle": "5s"});
    node.define("app", version(1, data.clone()));
    node.converge();
    node.undefine("app");
    node.define("web", service("sleep 3; exit 1", data));
    node.sh("systemd-run -d container-manage apply steps; await 'podman exec web true'");
    node.reboot();
    assert_eq!(node.apply("").code, 1);
    assert_eq!(node.sh("podman ps -a --format '{{.Names}}'"), "app");
}

fn a_rotation_waits_for_an_edit_in_place(node: &Node) {
    node.enable_quadlet();
    define_password(node, "first");
    node.define("dbms", service("", json!({"secrets": ["password"]})));
    node.converge();
    node.write("blog/web.container", &quadlet("web", "Secret=password"));
    let blog = format!("{}/blog", super::quadlet::INSTALLED);
    node.sh(&format!(
        "mkdir -p {blog}; mv blog/* {blog}; container-manage apply {blog}"
    ));
    let add_drop_in = format!(
        "cd {blog}; mkdir -p web.container.d; printf '[Container]\\nExec=false\\n' >web.container.d/new.conf"
    );

    node.sh(&add_drop_in);
    node.define("broken", service("exit 1", json!({})));
    assert_eq!(node.apply("--atomic").code, 1);
    node.undefine("broken");
    define_password(node, "second");
    assert_contains(
        node.sh("fails container-manage apply steps 2>&1"),
        "web would restart with an edit",
    );
    assert_eq!(passwords(node), "firstfirst");

    node.sh(&format!(
        "container-manage rollback --dir {blog}; test -s {blog}/web.container.d/new.conf.rejected"
    ));
    node.converge();
    assert_eq!(passwords(node), "secondsecond");
    node.sh(&add_drop_in);
    node.sh("container-manage rollback --dir steps");
    assert_eq!(passwords(node), "firstfirst");
}

fn another_stacks_quadlet_restarts_after_the_secret_is_back(node: &Node) {
    node.enable_quadlet();
    let user = json!({"secrets": ["password"]});
    define_password(node, "first");
    node.define("dbms", service("", user.clone()));
    node.converge();
    // Its directory sorts before the secret's.
    node.write("blog/web.container", &quadlet("web", "Secret=password"));
    let picky = service("grep -q bad /run/secrets/password && exit 1", user);
    node.write("wiki/picky.json", &picky.to_string());
    node.sh("container-manage apply blog; container-manage apply wiki --flavor plain --settle 1s");

    define_password(node, "bad");
    assert_eq!(node.apply("").code, 1);
    assert_eq!(passwords(node), "firstfirst");
    define_password(node, "second");
    node.converge();
    node.sh("container-manage rollback --dir steps");
    assert_eq!(passwords(node), "firstfirst");
}

fn a_service_that_returns_has_the_address_that_it_had(node: &Node) {
    let on_lan = json!({"net": "lan"});
    node.define("lan", json!({"kind": "network"}));
    for name in ["app", "client", "idle", "lost"] {
        node.define(name, version(1, on_lan.clone()));
    }
    node.converge();
    let addresses = || ["app", "idle", "lost"].map(|name| address_of(node, name));
    let first = addresses();

    node.sh("container-manage restart app; systemctl restart tripleo_idle");
    node.define(
        "lan",
        json!({"kind": "network", "labels": {"made": "again"}}),
    );
    node.converge();
    node.sh("container-manage restart app; systemctl restart tripleo_idle");
    assert_eq!(addresses(), first);

    node.undefine("app");
    node.define("renamed", service("exit 1", on_lan.clone()));
    assert_eq!(node.apply("--atomic").code, 1);
    assert_eq!(addresses(), first);

    node.undefine("renamed");
    node.converge();
    node.run("rollback").is(0, "app:create");
    node.sh("container-manage stop idle; container-manage start idle; podman rm -f lost");
    node.define("app", version(1, on_lan));
    node.converge();
    assert_eq!(addresses(), first);
}

fn a_kept_address_gives_way_to_a_named_one(node: &Node) {
    node.define("lan", json!({"kind": "network"}));
    node.define("app", version(1, json!({"net": "lan"})));
    node.converge();
    let first = address_of(node, "app");
    node.sh("container-manage stop app");
    node.define("fixed", version(1, json!({"net": "lan", "ip": first})));
    node.apply("--only fixed").is(0, "fixed:create");
    node.sh(
        "systemctl stop tripleo_fixed; systemctl start tripleo_app; systemctl start tripleo_fixed",
    );
    assert_eq!(address_of(node, "fixed"), first);
}

fn a_start_that_fails_for_another_cause_costs_no_address(node: &Node) {
    node.define("lan", json!({"kind": "network"}));
    node.define(
        "app",
        version(1, json!({"net": "lan", "volumes": ["/lab/disk:/disk"]})),
    );
    node.sh("mkdir disk");
    node.converge();
    let first = address_of(node, "app");
    node.sh("systemctl stop tripleo_app; rmdir disk
         fails systemctl start tripleo_app; fails container-manage start app
         mkdir disk; await systemctl is-active tripleo_app");
    assert_eq!(address_of(node, "app"), first);
}

fn a_neighbours_port_is_refused_before_anything_stops(node: &Node) {
    let publishing =
        |number, port: &str| version(number, json!({"net": "bridge", "ports": [port]}));
    node.define("web", publishing(1, "8190:80"));
    node.define("admin", publishing(1, "8191:80"));
    node.converge();
    let before = node.identity("web admin");
    node.define("web", publishing(2, "8190:80"));
    node.define("admin", publishing(2, "8190:80"));
    for flags in ["", "--only admin"] {
        let report = node.apply(flags);
        assert_contains(&report.entry("admin")["error"], "web has port 8190/tcp too");
        assert_eq!(node.identity("web admin"), before);
    }
}

fn a_failed_rollback_leaves_all_users_on_the_newer_value(node: &Node) {
    let release = |value: &str, script: &str| {
        node.define("password", json!({"kind": "secret", "value": value}));
        node.define("dbms", version(1, json!({"secrets": ["password"]})));
        node.define(
            "web",
            service(script, json!({"secrets": ["password"], "start_order": 1})),
        );
        node.converge();
    };
    release("first", "[ ! -e /lab/migrated ] || exit 1");
    release("second", "touch /lab/migrated");
    assert_eq!(node.run("rollback --settle 1s").code, 1);
    for name in ["dbms", "web"] {
        assert_eq!(
            node.sh(&format!("podman exec {name} cat /run/secrets/password")),
            "second"
        );
    }
    assert_eq!(node.apply("").code, 0);
}

fn a_failed_rename_takes_its_network_and_its_secret_back(node: &Node) {
    let define = |number: u32, name: &str, script: &str| {
        node.sh("rm -f steps/*/old.json");
        node.define(
            "lan",
            json!({"kind": "network", "subnet": format!("10.71.{number}.0/24")}),
        );
        node.define(
            "word",
            json!({"kind": "secret", "value": format!("value{number}")}),
        );
        node.define("peer", version(1, json!({"secrets": ["word"]})));
        let more = json!({"net": "lan", "ip": format!("10.71.{number}.5"), "secrets": ["word"], "volumes": ["rows:/data"]});
        node.define(name, service(script, more));
    };
    define(1, "old", "");
    node.converge();
    define(2, "new", "exit 1");
    assert_eq!(node.apply("").code, 1);
    assert_eq!(
        node.sh("for name in old peer; do podman exec $name cat /run/secrets/word; done"),
        "value1value1"
    );
}

fn the_daemon_removes_the_old_service_before_it_tries_a_mended_heir(node: &Node) {
    let data = json!({"volumes": ["rows:/data"]});
    node.define("old", version(1, data.clone()));
    node.converge();
    node.sh("rm steps/*/old.json");
    node.define("new", service("exit 1", data.clone()));
    assert_eq!(node.apply("").code, 1);

    node.define("new", version(2, data));
    node.sh("container-manage daemon steps >/dev/null 2>&1 &
        await podman exec new true; fails podman container exists old; kill $!");
}

fn a_fixed_address_keeps_its_mac_address(node: &Node) {
    let mac_of_version = |number| {
        node.define(
            "app",
            version(number, json!({"net": "lan", "ip": "10.71.1.5"})),
        );
        node.converge();
        node.sh("podman exec app cat /sys/class/net/eth0/address")
    };
    node.define("lan", json!({"kind": "network", "subnet": "10.71.1.0/24"}));
    assert_eq!(mac_of_version(1), mac_of_version(2));
}

fn a_guest_that_goes_back_with_its_owner_gets_its_earlier_files(node: &Node) {
    node.write("conf/word", "good");
    node.define("owner", version(1, json!({"net": "none"})));
    let guest = json!({"net": "container:owner", "volumes": ["/lab/conf:/conf:ro"], "watch": ["/lab/conf"], "start_order": 1});
    node.define("guest", service("grep good /conf/word || exit 1", guest));
    node.converge();

    node.write("conf/word", "bad");
    node.define(
        "owner",
        service(
            "sleep 2; exit 1",
            json!({"net": "none", "probation": "60s"}),
        ),
    );
    assert_eq!(node.apply("").code, 1);
    assert_eq!(node.sh("podman exec guest cat /conf/word"), "good");
}

fn an_undone_rotation_has_its_user_up_before_what_comes_after_that(node: &Node) {
    let release = |number: u32, app_ending: &str| {
        node.define(
            "word",
            json!({"kind": "secret", "value": format!("value{number}")}),
        );
        node.define(
            "store",
            service(
                "cp /run/secrets/word /lab/accepted",
                json!({"secrets": ["word"]}),
            ),
        );
        let app = format!(
            "rm -f /lab/serving; cmp /run/secrets/word /lab/accepted || exit 1; touch /lab/serving; {app_ending}"
        );
        node.define(
            "app",
            service(
                &app,
                json!({"secrets": ["word"], "after": ["store"], "probation": "60s"}),
            ),
        );
        let proxy = format!("test -e /lab/serving || exit 1; echo {number} >/lab/release");
        node.define(
            "proxy",
            service(&proxy, json!({"after": ["app"], "probation": "1s"})),
        );
        node.apply("").code
    };
    assert_eq!(release(1, "true"), 0);
    assert_eq!(
        release(
            2,
            "until grep 2 /lab/release; do sleep 0.1; done; sleep 3; exit 1"
        ),
        1
    );
    assert_eq!(node.sh("cat release"), "1");
    node.assert_running("app proxy");
}

fn a_failed_rollback_of_a_rename_brings_the_newer_service_back(node: &Node) {
    node.define(
        "old",
        service("[ ! -e /lab/migrated ] || exit 1", json!({})),
    );
    node.converge();
    node.undefine("old");
    node.define("new", version(2, json!({})));
    node.converge();
    node.sh("touch migrated");
    assert_eq!(node.run("rollback --settle 1s").code, 1);
    assert_eq!(node.version_of("new"), "2");
    node.assert_only("new", "new");
}

fn any_stacks_next_run_takes_a_killed_rename_back(node: &Node) {
    node.alert_in("steps", "");
    for number in [1, 2] {
        node.define("old", version(number, json!({})));
        node.converge();
    }
    node.undefine("old");
    node.define(
        "new",
        service(
            "touch /lab/begun; sleep 1; exit 1",
            json!({"probation": "5s"}),
        ),
    );
    node.write("other/cache.json", &version(1, json!({})).to_string());
    // As after a power cut, there is no guard.
    node.sh("container-manage apply steps >/dev/null 2>&1 &
        await test -e begun; kill -KILL $!; systemctl stop 'container-manage-guard-*'
        container-manage apply other --flavor plain");
    assert_eq!(node.version_of("old"), "2");
    assert_eq!(node.alerts(), "rolled_back:steps:new");
    let report = node.run("rollback --dir steps").is(0, "");
    assert_contains(
        &report.json["warnings"],
        "the release before it still stands",
    );
}

fn a_unit_that_has_gone_back_gets_the_earlier_secret_too(node: &Node) {
    node.enable_quadlet();
    let web = |more: &str| {
        node.write(
            "steps/step_2/web.container",
            &quadlet("web", &format!("Secret=password\n{more}")),
        )
    };
    define_password(node, "first");
    node.define("dbms", service("", json!({"secrets": ["password"]})));
    web("");
    node.converge();
    define_password(node, "second");
    web("Exec=false");
    for flags in ["", "--atomic"] {
        assert_eq!(node.apply(flags).code, 1);
        assert_eq!(passwords(node), "firstfirst");
    }
    define_password(node, "first");
    web("");
    node.converge().is(0, "");
}

fn an_address_follows_a_rename_and_its_rollback(node: &Node) {
    node.define("lan", json!({"kind": "network"}));
    node.define("old", version(1, json!({"net": "lan"})));
    node.converge();
    let first = address_of(node, "old");
    node.undefine("old");
    for number in [1, 2] {
        node.define("new", version(number, json!({"net": "lan"})));
        node.converge();
        assert_eq!(address_of(node, "new"), first);
    }
    assert_eq!(node.run("rollback --to 1").code, 0);
    assert_eq!(address_of(node, "old"), first);
}

fn an_heir_stays_while_there_is_no_room_for_the_old_service(node: &Node) {
    node.never_reuse();
    node.sh("podman save -qm localhost/lab:1 localhost/lab:2 >images.tar
             systemctl stop podman.service
             mount -t tmpfs -o size=40m none /var/lib/containers/storage
             podman load -q <images.tar; mkdir /var/lib/containers/storage/room");
    node.define("old", version(1, json!({})));
    node.converge();
    node.undefine("old");
    node.define("new", version(2, json!({})));
    let more = json!({"after": ["new"], "volumes": ["/var/lib/containers/storage/room:/room"]});
    node.define("fill", job("cat /dev/zero >/room/filler", more));
    assert_eq!(node.apply("--atomic").code, 1);
    assert_eq!(
        node.sh("rm /var/lib/containers/storage/room/filler; podman ps --format '{{.Names}}'"),
        "new"
    );
    assert_eq!(node.run("rollback").code, 0);
    assert_eq!(node.sh("podman ps --format '{{.Names}}'"), "old");
}

fn the_readers_of_an_env_file_go_back_together(node: &Node) {
    let reads = |order: u32| json!({"env_file": ["/lab/env"], "start_order": order});
    node.define("dbms", service("true", reads(0)));
    node.define("app", service("test $PW != bad || exit 1; test $PW != late || { until test -e /lab/doomed; do sleep 0.1; done; exit 1; }", reads(1)));
    let passwords = "for name in dbms app; do podman exec $name sh -c 'echo $PW'; done | xargs";
    node.write("env", "PW=one");
    node.converge();
    node.write("env", "PW=bad");
    assert_eq!(node.apply("").code, 1);
    assert_eq!(node.sh(passwords), "one one");

    // The same if a run is killed while both are on probation.
    node.write("env", "PW=late");
    node.sh("container-manage apply steps --probation 8s >/dev/null 2>&1 & await 'podman exec app env | grep -x PW=late'; kill -9 $!; touch doomed");
    node.sh("AWAIT_SECONDS=120; await 'podman exec dbms env | grep -x PW=one'; await '! systemctl list-units | grep -q container-manage-guard'");
    node.write("env", "PW=bad");
    // The same if a run is cut short between the two.
    node.sh("old=$(podman inspect -f '{{.Id}}' dbms); container-manage apply steps --settle 3s >/dev/null 2>&1 &
         await 'test $(podman inspect -f {{.Id}} dbms) != '$old; kill -9 $!");
    node.reboot();
    assert_eq!(node.apply("").code, 1);
    assert_eq!(node.sh(passwords), "one one");
    node.start_daemon("");
    node.await_pass();
    assert_eq!(node.sh(passwords), "one one");
    node.write("env", "PW=two");
    node.sh("await 'podman exec app env | grep -x PW=two'");
    assert_eq!(node.sh(passwords), "two two");
}

fn a_failed_rollback_brings_back_what_the_newer_version_needs(node: &Node) {
    let reads = |order: u32| json!({"env_file": ["/lab/env"], "start_order": order});
    node.define("dbms", service("true", reads(0)));
    node.define(
        "app",
        service("test ! -e /lab/migrated || exit 1", reads(1)),
    );
    node.write("env", "PW=one");
    node.converge();
    node.define("cache", service("true", json!({})));
    node.define("app", service("touch /lab/migrated", reads(1)));
    node.write("env", "PW=two");
    node.converge();
    assert_eq!(node.run("rollback").code, 1);
    let passwords = "for name in dbms app; do podman exec $name sh -c 'echo $PW'; done | xargs";
    assert_eq!(node.sh(passwords), "two two");
    node.sh("podman exec cache true");
    assert_eq!(node.holds(), "");
}
