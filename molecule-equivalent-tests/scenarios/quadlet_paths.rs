//! What Quadlet files name by relative paths, and where the files themselves lie.

use super::quadlet::{INSTALLED, define, full, quick, variable};
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    quick(scenario!(data_is_seeded_once_and_is_its_stacks_own)),
    full(scenario!(inputs_keep_their_modes_and_owners_and_stay_private).root_only()),
    full(scenario!(data_follows_its_stack_through_moves_and_renames)),
    full(scenario!(what_is_data_is_told_by_who_writes_it)),
    full(scenario!(a_directory_above_stacks_is_not_one_of_its_own)),
    full(scenario!(a_member_edited_in_place_goes_back_with_its_pod)),
    full(scenario!(
        an_edited_image_counts_whoever_has_started_the_container
    )),
    full(scenario!(a_read_only_directory_refuses_an_update_in_place).root_only()),
    full(scenario!(no_container_gets_other_data_than_the_copy)),
    full(scenario!(a_pods_anonymous_volume_is_kept)),
    full(scenario!(
        a_mount_moves_to_a_member_only_once_that_is_removed
    )),
    full(scenario!(a_pod_is_adopted_only_if_it_runs_as_its_file_says)),
    full(scenario!(each_build_has_its_own_context)),
    full(scenario!(a_volume_file_goes_back_with_its_user)),
    full(scenario!(a_pods_member_comes_back_past_its_hanging_job)),
    full(scenario!(
        a_hanging_job_keeps_no_service_down_however_it_is_pulled_in
    )),
    full(scenario!(
        a_failing_job_leaves_the_service_that_requires_it_on_its_old_version
    )),
    full(scenario!(
        linked_instances_stay_links_when_their_template_goes_back
    )),
    full(scenario!(
        an_owner_stays_for_its_guest_and_takes_none_of_another_format
    )),
    full(scenario!(
        a_required_unit_stays_or_returns_for_the_old_version
    )),
    full(scenario!(an_heir_must_outlast_a_probation_in_either_format)),
    full(scenario!(a_rival_comes_back_when_a_first_start_fails)),
    full(scenario!(
        a_rollback_undoes_an_edit_in_place_that_was_refused
    )),
    full(scenario!(
        a_pod_goes_back_with_its_member_after_a_kill_or_a_rename
    )),
    full(scenario!(two_spellings_of_one_directory_are_a_conflict)),
    full(scenario!(a_unit_whose_file_is_gone_has_no_way_back)),
    full(scenario!(a_full_directory_refuses_an_update_in_place).root_only()),
    full(scenario!(a_renamed_file_is_an_update_with_a_way_back)),
    full(scenario!(an_env_file_may_lie_among_a_units_drop_ins)),
    full(scenario!(what_the_old_version_names_comes_back_with_it)),
    full(scenario!(each_unit_goes_back_alone_from_what_is_shared)),
    full(scenario!(
        a_file_edited_in_place_is_kept_when_it_is_rejected
    )),
    full(scenario!(what_is_not_ours_is_neither_hidden_nor_removed).root_only()),
    full(scenario!(a_kube_file_has_its_yaml_and_its_data_beside_it)),
    full(scenario!(a_build_and_a_variable_are_inputs_of_the_image).root_only()),
    full(scenario!(a_definition_beside_quadlet_files_removes_nothing)),
];

fn data_is_seeded_once_and_is_its_stacks_own(node: &Node) {
    node.enable_quadlet();
    let deploy = |stack: &str, name: &str, more: &str| {
        node.write(
            &format!("{stack}/app/{name}.container"),
            &quadlet(name, &format!("Volume=./data:/data\n{more}")),
        );
        node.run(&format!("apply {stack}/app --config-id {name} --settle 1s"))
    };
    for (stack, name) in [("one", "blog"), ("two", "wiki")] {
        node.write(&format!("{stack}/app/data/rows"), "seed\n");
        assert_eq!(deploy(stack, name, "").code, 0);
        node.sh(&format!(
            "podman exec {name} sh -c 'echo {name} >>/data/rows'"
        ));
    }
    let rows = || {
        node.sh("podman exec blog cat /data/rows; podman exec wiki cat /data/rows")
            .replace('\n', " ")
    };
    node.write("one/app/data/rows", "another seed\n");
    let report = deploy("one", "blog", "").is(0, "");
    assert_contains(&report.json["diagnostics"], "add `:ro`");
    deploy("one", "blog", "Exec=false").is(1, "blog:replace:rolled_back");
    assert_eq!(rows(), "seed blog seed wiki");

    node.sh("mv one moved; rm -r $STATE");
    deploy("moved", "blog", "Environment=V=1 \n");
    node.sh("container-manage apply moved/app --config-id blog --take-over; container-manage remove blog");
    deploy("moved", "blog", "").is(0, "blog:create");
    assert_eq!(rows(), "seed blog seed wiki");
}

fn inputs_keep_their_modes_and_owners_and_stay_private(node: &Node) {
    define(
        node,
        "web",
        "User=70\nVolume=./conf:/conf:ro\nVolume=cache:/conf/cache\nEnvironmentFile=web.env",
    );
    node.define_quadlet("web.env", "\u{feff}V=hunter2\r\n");
    node.define_quadlet("conf/key", "hunter3");
    node.define_quadlet("conf/sample.container", &quadlet("sample", ""));
    node.sh("cd steps/step_1; chown 70 conf/key; chmod 600 conf/key; mkdir conf/cache");
    node.converge().is(0, "web:create");
    assert_eq!(variable(node, "web"), "hunter2");
    assert_eq!(
        node.sh("podman exec web stat -c '%u %a' /conf/key; systemctl show -P LoadState sample"),
        "70 600\nnot-found"
    );
    let found = "setpriv --reuid 70 --regid 70 --clear-groups grep -rls hunter /etc /run/systemd /var/lib || true";
    assert_eq!(node.sh(found), "");

    node.sh("chmod 400 steps/step_1/conf/key");
    node.converge().is(0, "web:update_unit");
    node.sh("head -c 5M /dev/zero >steps/step_1/conf/large");
    node.converge().is(0, "web:replace");
    node.sh("echo more >>steps/step_1/conf/large");
    node.converge().is(0, "web:replace");
}

fn each_unit_goes_back_alone_from_what_is_shared(node: &Node) {
    let picky = "Exec=sh -c \"test $$V = $$(cat /conf/v) -a $$V != 2 || exit 1; trap 'exit 0' TERM; sleep inf & wait\"";
    define(node, "one", "Volume=./conf:/conf:ro");
    define(
        node,
        "two",
        &format!("Volume=./conf:/conf:ro\n{picky}\n[Unit]\nAfter=one.service"),
    );
    let share = |value: &str| {
        node.define_quadlet(
            "container.d/v.conf",
            &format!("[Container]\nEnvironment=V={value}\n"),
        );
        node.define_quadlet("conf/v", value);
    };
    share("1");
    node.converge();
    node.write("other/third.container", &quadlet("third", ""));
    node.run("apply other").is(0, "third:create");
    share("2");
    node.apply("--settle 1s --keep-going")
        .is(1, "one:replace two:replace:rolled_back");
    assert_eq!(
        ["one", "two", "third"].map(|name| variable(node, name)),
        ["2", "1", ""]
    );
    assert_eq!(
        node.sh("podman exec one cat /conf/v; podman exec two cat /conf/v"),
        "21"
    );
    node.sh("rm -r steps/step_1/container.d steps/step_1/two.container");
    node.converge().is(0, "one:replace two:remove");
    assert_eq!(variable(node, "one"), "");
}

fn a_file_edited_in_place_is_kept_when_it_is_rejected(node: &Node) {
    node.enable_quadlet();
    let edit = |more: &str| {
        node.write("web.container", &quadlet("web", more));
        node.sh(&format!("install -Dm644 -t {INSTALLED} web.container"));
        node.run(&format!("apply {INSTALLED} --settle 1s"))
    };
    edit("Environment=V=1").is(0, "web:start");
    edit("Environment=V=2").is(0, "web:replace");
    let report = edit("Exec=false").is(1, "web:replace:rolled_back");
    assert_contains(&report.json["warnings"], "web.container.rejected");
    node.sh(&format!(
        "cd {INSTALLED}; grep Exec=false web.container.rejected; grep V=2 web.container"
    ));
    assert_eq!(variable(node, "web"), "2");
    edit("Environment=V=2\n[Service]\nRestartSec=7").is(0, "web:update_unit");
    assert_eq!(node.sh("systemctl show -P RestartUSec web"), "7s");
    edit("Exec=true").is(1, "web:replace:rolled_back");
    node.sh(&format!("cd {INSTALLED}; grep Exec=true web.container.rejected; grep Exec=false web.container.rejected.1"));
}

fn what_is_not_ours_is_neither_hidden_nor_removed(node: &Node) {
    node.write("web.service", "[Service]\nExecStart=/bin/sleep inf\n");
    define(node, "web", "");
    define(node, "hidden", "");
    node.sh("cp web.service /usr/lib/systemd/system; systemctl start web; install -D -t /run/containers/systemd steps/step_1/hidden.container");
    let id = node.sh("podman run -d --name stranger --net none --init localhost/lab:1 sleep inf");
    define(node, "short", &format!("ContainerName={id:.2}"));
    let report = node.apply("--keep-going");
    assert_contains(report.entry("web"), "/usr/lib/systemd/system/web.service");
    assert_contains(
        report.entry("hidden"),
        "/run/containers/systemd/hidden.container",
    );
    assert_contains(report.entry("short"), "stranger");
    assert_eq!(
        node.sh("systemctl is-active web; podman ps --format '{{.Names}}'"),
        "active\nstranger"
    );
}

fn a_kube_file_has_its_yaml_and_its_data_beside_it(node: &Node) {
    let pod = |script: &str| {
        let container = json!({
            "name": "main", "image": "localhost/lab:1",
            "command": ["sh", "-c", format!("{script}; trap 'exit 0' TERM; sleep inf & wait")],
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        });
        let volumes = [json!({"name": "data", "hostPath": {"path": "./data"}})];
        let spec = json!({"hostNetwork": true, "containers": [container], "volumes": volumes});
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": spec});
        node.define_quadlet("app.yml", &pod.to_string());
    };
    node.define_quadlet(
        "app.kube",
        "[Kube]\nYaml=app.yml\nSetWorkingDirectory=yaml\n",
    );
    node.define_quadlet("data/rows", "seed\n");
    pod("echo good >>/data/rows");
    node.converge().is(0, "app:create");
    pod("exit 1");
    node.apply("--settle 2s --probation 0")
        .is(1, "app:replace:rolled_back");
    assert_eq!(
        node.sh("podman exec app-main xargs -a /data/rows"),
        "seed good good"
    );
}

fn a_build_and_a_variable_are_inputs_of_the_image(node: &Node) {
    let release = |number: u32| {
        node.define_quadlet("Containerfile", &format!("FROM localhost/lab:{number}\n"));
        node.sh(&format!(
            "podman tag localhost/lab:{number} localhost/app:7"
        ));
    };
    // Podman 6 builds on an overlay, which cannot sit on the node's own.
    let build = "[Build]\nImageTag=localhost/made\nSetWorkingDirectory=unit\n[Service]\nEnvironment=TMPDIR=/lab\n";
    node.define_quadlet("made.build", build);
    define(node, "built", "Image=made.build");
    define(
        node,
        "varied",
        "Image=localhost/app:${TAG}\n[Service]\nEnvironment=TAG=7",
    );
    release(1);
    node.converge();
    node.converge().is(0, "");
    release(2);
    node.converge()
        .is(0, "built:replace made-build:run varied:replace");
    assert_eq!(
        [node.version_of("built"), node.version_of("varied")],
        ["2", "2"]
    );
    node.run("rollback").is(0, "built:replace varied:replace");
    node.reboot();
    node.sh("await podman exec built grep 1 /version; await podman exec varied grep 1 /version");
}

fn a_definition_beside_quadlet_files_removes_nothing(node: &Node) {
    define(node, "web", "");
    node.define_quadlet("compose.yml", "services: {web: {image: x}}");
    node.define_quadlet("wiki.contianer", "");
    let report = node.converge().is(0, "web:create");
    assert_contains(&report.json["diagnostics"], "did you mean wiki.container?");
    node.sh("rm steps/step_1/compose.yml");
    node.define("token", json!({"kind": "secret", "value": "hush"}));
    node.converge().is(0, "token:create");
    node.assert_running("web");
}

fn data_follows_its_stack_through_moves_and_renames(node: &Node) {
    node.enable_quadlet();
    let file = |name: &str| quadlet(name, "Volume=./data:/data\nVolume=/cache");
    node.write("shop/one.container", &file("live"));
    node.write("shop/data/rows", "");
    node.sh("container-manage apply shop; podman exec live sh -c 'echo row | tee /data/rows >/cache/rows'
             mv shop moved; container-manage apply moved");
    node.write("shop/staging.container", &file("staging"));
    node.write("shop/data/rows", "");
    node.run("apply shop").is(0, "staging:create");
    assert_eq!(node.sh("podman exec staging cat /data/rows"), "");

    node.sh("mv moved/one.container moved/two.container");
    node.run("apply moved").is(0, "two:replace");
    assert_eq!(
        node.sh("podman exec live cat /data/rows /cache/rows"),
        "row\nrow"
    );

    // Nothing but its record ties a file without its first line to the stack.
    node.sh(&format!(
        "sed -i 1d {INSTALLED}/two.container
                      mv moved/two.container moved/three.container"
    ));
    assert_contains(
        node.run("apply moved").entry("three"),
        "would start on a new copy",
    );
    node.assert_running("live");
}

fn what_is_data_is_told_by_who_writes_it(node: &Node) {
    let mounts = |more: &str| {
        define(
            node,
            "web",
            &format!(
                "Volume=./data/db:/db\nVolume=./data/db/conf:/conf:ro\nVolume=./disk:/disk\n{more}"
            ),
        );
    };
    for path in [
        "data/db/conf",
        "data/beside",
        "written/file",
        "untouched/file",
    ] {
        node.define_quadlet(path, "1");
    }
    node.sh("mkdir disk; ln -s /lab/disk steps/step_1");
    mounts("Volume=./written:/written\nVolume=./untouched:/untouched");
    node.converge();
    node.sh(
        "podman exec web sh -c 'echo 2 | tee /written/file /db/row >/disk/row'; test -e disk/row",
    );

    node.define_quadlet("data/db/conf", "3");
    node.define_quadlet("untouched/file", "3");
    mounts("Volume=./written:/written:ro\nVolume=./untouched:/untouched:ro");
    node.converge().is(0, "web:replace");
    assert_eq!(
        node.sh("podman exec web cat /conf /untouched/file /written/file"),
        "332"
    );

    let job = "Volume=./data:/data\nExec=sh -c 'echo V=made >/data/env'\n[Service]\nType=oneshot\nRestart=no\nRemainAfterExit=yes";
    define(node, "maker", job);
    node.define_quadlet("data/env", "V=placeholder");
    define(
        node,
        "reader",
        "EnvironmentFile=./data/env\nVolume=./data:/data:ro\n[Unit]\nAfter=maker.service",
    );
    node.converge();
    node.converge().is(0, "");
    assert_eq!(variable(node, "reader"), "made");
    assert_eq!(
        node.sh("podman exec reader cat /data/beside /data/db/row"),
        "12"
    );
}

fn a_directory_above_stacks_is_not_one_of_its_own(node: &Node) {
    node.enable_quadlet();
    for (name, version) in [("blog", 1), ("wiki", 1), ("blog", 2), ("wiki", 2)] {
        node.write(
            &format!("all/{name}/{name}.container"),
            &quadlet(name, &format!("Environment=V={version}")),
        );
        if version == 1 {
            node.run(&format!("apply all/{name}"))
                .is(0, &format!("{name}:create"));
        }
    }
    node.run("apply all").is(0, "blog:replace wiki:replace");

    node.write("one/part/shop.container", &quadlet("shop", ""));
    node.run("apply one").is(0, "shop:create");
    node.run("apply one").is(0, "");
}

fn a_member_edited_in_place_goes_back_with_its_pod(node: &Node) {
    node.enable_quadlet();
    let edit = |label: u32, more: &str| {
        node.write(
            "shop/group.pod",
            &format!("[Pod]\nNetwork=back.network\nPodmanArgs=--label=v={label}\n"),
        );
        node.write("shop/back.network", "[Network]\n");
        node.write(
            "shop/app.container",
            &quadlet("app", &format!("Network=\nPod=group.pod\n{more}")),
        );
        node.sh(&format!("mkdir -p {INSTALLED}; cp -r shop {INSTALLED}"));
        node.run(&format!("apply {INSTALLED}/shop --settle 1s"))
    };
    assert_eq!(edit(1, "Environment=V=1").code, 0);
    assert_eq!(edit(2, "Exec=false").code, 1);
    assert_eq!(variable(node, "app"), "1");
    node.sh(&format!(
        "grep Exec=false {INSTALLED}/shop/app.container.rejected"
    ));
    assert_eq!(edit(2, "Environment=V=2").code, 0);
    assert_eq!(variable(node, "app"), "2");
}

fn a_full_directory_refuses_an_update_in_place(node: &Node) {
    node.enable_quadlet();
    let dir = format!("{INSTALLED}/shop");
    node.write("web.container", &quadlet("web", ""));
    node.sh(&format!("mkdir -p {dir}; mount -t tmpfs -o size=64k none {dir}; cp web.container {dir}; container-manage apply {dir}"));
    let before = node.identity("web");
    node.sh(&format!(
        "echo Exec=false >>{dir}/web.container; fails cp /dev/zero {dir}/filler"
    ));
    assert_contains(node.run(&format!("apply {dir}")).entry("web"), "is full");
    assert_eq!(node.identity("web"), before);
}

fn a_renamed_file_is_an_update_with_a_way_back(node: &Node) {
    node.enable_quadlet();
    for (dir, name) in [
        ("shop".to_owned(), "copied"),
        (format!("{INSTALLED}/shop"), "own"),
    ] {
        let apply = |stem: &str, more: &str| {
            node.write("next", &quadlet(name, &format!("Volume=/data\n{more}")));
            node.sh(&format!(
                "rm -f {dir}/*.container; install -Dm644 next {dir}/{name}-{stem}.container"
            ));
            node.run(&format!("apply {dir} --config-id {name} --settle 1s"))
        };
        assert_eq!(apply("a", "").code, 0);
        node.sh(&format!("podman exec {name} touch /data/row"));
        apply("b", "Exec=false").is(1, &format!("{name}-b:replace:rolled_back"));
        node.sh(&format!(
            "podman exec {name} ls /data/row; systemctl is-active {name}-a"
        ));
        apply("c", "").is(0, &format!("{name}-c:replace"));
        node.sh(&format!(
            "podman exec {name} ls /data/row; fails systemctl cat {name}-a"
        ));
        assert_eq!(node.run(&format!("rollback --dir {dir}")).code, 0);
        node.sh(&format!(
            "podman exec {name} ls /data/row; systemctl is-active {name}-a"
        ));
    }
}

fn an_env_file_may_lie_among_a_units_drop_ins(node: &Node) {
    define(node, "web", "EnvironmentFile=./%n.d/env");
    node.define_quadlet("web.service.d/env", "V=1");
    node.sh(&format!("mkdir -p {INSTALLED}; cp -r steps/step_1/* {INSTALLED}; systemctl daemon-reload; systemctl start web"));
    node.converge().is(0, "web:adopt");
    node.define_quadlet("web.service.d/env", "V=2");
    node.converge().is(0, "web:replace");
    assert_eq!(variable(node, "web"), "2");
    node.converge().is(0, "");
}

fn what_the_old_version_names_comes_back_with_it(node: &Node) {
    node.enable_quadlet();
    let dir = format!("{INSTALLED}/shop");
    let apply = |pod: &str, volume: &str, more: &str| {
        node.sh(&format!("rm -rf shop {dir}"));
        node.write(
            &format!("shop/{pod}.pod"),
            "[Pod]\nPodName=group\nNetwork=none\n",
        );
        node.write(
            &format!("shop/{volume}.volume"),
            "[Volume]\nVolumeName=data\n",
        );
        node.write(
            "shop/app.container",
            &quadlet(
                "app",
                &format!("Network=\nPod={pod}.pod\nVolume={volume}.volume:/data\n{more}"),
            ),
        );
        node.sh(&format!("mkdir -p {INSTALLED}; cp -r shop {INSTALLED}"));
        node.run(&format!("apply {dir} --settle 1s"))
    };
    assert_eq!(apply("one", "one", "").code, 0);
    let before = node.identity("app");
    assert_contains(
        apply("two", "one", "").entry("two-pod"),
        "keep that file's name",
    );
    assert_eq!(node.identity("app"), before);
    assert_eq!(
        apply("one", "two", "Exec=false").entry("app")["result"],
        "rolled_back"
    );
    node.assert_running("app");
}

fn an_edited_image_counts_whoever_has_started_the_container(node: &Node) {
    node.enable_quadlet();
    node.write("web.container", &quadlet("web", "AutoUpdate=local"));
    let dir = format!("{INSTALLED}/shop");
    node.sh(&format!(
        "mkdir -p {dir}; cp web.container {dir}; systemctl daemon-reload"
    ));
    // First before it is adopted, and then after a restart.
    for (old, new) in [("1", "2"), ("2", "1")] {
        node.sh(&format!(
            "systemctl restart web; sed -i s/lab:{old}/lab:{new}/ {dir}/web.container"
        ));
        node.run(&format!("apply {dir}")).is(0, "web:replace");
        assert_eq!(node.version_of("web"), new);
    }
}

fn a_read_only_directory_refuses_an_update_in_place(node: &Node) {
    node.enable_quadlet();
    node.never_reuse();
    let dir = format!("{INSTALLED}/shop");
    node.write("shop/web.container", &quadlet("web", ""));
    node.sh(&format!(
        "mkdir -p {dir}; mount --bind -o ro shop {dir}; container-manage apply {dir}"
    ));
    let before = node.identity("web");
    node.sh("echo Exec=false >>shop/web.container");
    assert_contains(
        node.run(&format!("apply {dir}")).entry("web"),
        "cannot be written",
    );
    assert_eq!(node.identity("web"), before);
    node.write(
        "shop/web.container",
        &quadlet(
            "web",
            "Environment=V=2\n[X-ContainerManage]\nRollback=false",
        ),
    );
    node.run(&format!("apply {dir}")).is(0, "web:replace");
}

fn two_spellings_of_one_directory_are_a_conflict(node: &Node) {
    for (name, first, second) in [
        ("one", "/lab/steps/step_1", "."),
        ("two", ".", "/lab/steps/step_1"),
    ] {
        node.sh(&format!("mkdir -p steps/step_1/{name}"));
        let mounting = |base: &str| define(node, name, &format!("Volume={base}/{name}:/data"));
        mounting(first);
        node.converge();
        mounting(second);
        assert_contains(&node.apply("").entry(name)["error"], "whose data is a copy");
        mounting(first);
    }
    define(node, "backup", "Volume=/lab/steps/step_1/two:/data:ro");
    assert_contains(
        &node.apply("").entry("backup")["error"],
        "whose data is a copy",
    );
}

fn a_unit_whose_file_is_gone_has_no_way_back(node: &Node) {
    define(node, "web", "");
    node.sh(&format!(
        "install -D steps/step_1/web.container {INSTALLED}/web.container
        systemctl daemon-reload; systemctl start web; rm {INSTALLED}/web.container"
    ));
    let before = node.identity("web");
    define(node, "web", "Exec=false");
    assert_contains(&node.apply("").entry("web")["error"], "no way back");
    assert_eq!(node.identity("web"), before);
    assert_eq!(node.run("apply steps --take-over --settle 1s").code, 1);
    define(node, "web", "");
    node.converge();
    node.assert_running("web");
}

fn no_container_gets_other_data_than_the_copy(node: &Node) {
    node.sh("mkdir -p steps/step_1/store/db; ln -s store/db steps/step_1/link");
    define(node, "web", "Volume=./store:/data");
    define(node, "other", "Volume=./link:/data");
    assert_eq!(node.apply("").code, 2);
    define(node, "other", "");
    node.converge();

    for other in ["./renamed", "${DIR}/store", "named"] {
        define(node, "web", &format!("Volume={other}:/data"));
        assert_contains(&node.apply("").entry("web")["error"], "other data");
    }
    define(node, "web", "Volume=./store:/data");
    define(node, "other", "Volume=/lab/steps:/source:ro");
    assert_contains(
        &node.apply("").entry("other")["error"],
        "whose data is a copy",
    );
}

fn a_pods_anonymous_volume_is_kept(node: &Node) {
    let pod = |more: &str| {
        let text = format!(
            "[Pod]\nNetwork=none\nVolume=/shared\n{more}\n[Install]\nWantedBy=default.target\n"
        );
        node.write("steps/step_1/group.pod", &text);
    };
    pod("");
    define(node, "web", "Network=\nPod=group.pod");
    node.converge();
    node.sh("podman exec web sh -c 'echo row >/shared/rows'; systemctl restart group-pod; await 'podman exec web grep row /shared/rows'");
    define(
        node,
        "web",
        "Network=\nPod=group.pod\nEnvironment=VERSION=2",
    );
    node.converge();
    pod("PodmanArgs=--hostname=group");
    node.converge();
    assert_eq!(node.sh("podman exec web cat /shared/rows"), "row");

    node.write("steps/step_1/group.pod", "[Pod]\nNetwork=none\n");
    define(node, "web", "Network=\nPod=group.pod\nVolume=/shared");
    assert_contains(
        &node.apply("").entry("group-pod")["error"],
        "keeps its anonymous volume",
    );
}

fn a_mount_moves_to_a_member_only_once_that_is_removed(node: &Node) {
    let mount = |in_pod: &str, in_member: &str| {
        node.write(
            "steps/step_1/group.pod",
            &format!("[Pod]\nNetwork=none\n{in_pod}\n"),
        );
        define(
            node,
            "web",
            &format!("Network=\nPod=group.pod\n{in_member}"),
        );
    };
    mount("Volume=rows:/data", "");
    node.converge();
    node.sh("podman exec web sh -c 'echo row >/data/rows'");
    mount("Volume=rows:/moved", "Environment=DATA=/moved");
    assert_contains(&node.apply("").entry("group-pod")["error"], "remove web");

    mount("Volume=rows:/data\nVolume=more:/more", "Exec=false");
    assert_eq!(node.apply("--settle 1s").code, 1);
    node.sh("podman exec web sh -c 'test ! -e /more && grep row /data/rows'");

    mount("", "Volume=rows:/data");
    assert_contains(&node.apply("").entry("group-pod")["error"], "remove web");
    node.sh("container-manage remove web");
    node.converge();
    assert_eq!(node.sh("podman exec web cat /data/rows"), "row");
}

fn a_pod_is_adopted_only_if_it_runs_as_its_file_says(node: &Node) {
    for name in ["same", "edited"] {
        node.write(
            &format!("steps/step_1/{name}.pod"),
            "[Pod]\nNetwork=none\nVolume=rows:/data\nPodmanArgs=--label version=1\n",
        );
        define(
            node,
            &format!("{name}-web"),
            &format!("Network=\nPod={name}.pod"),
        );
    }
    node.sh(&format!(
        "install -D -t {INSTALLED} steps/step_1/*; systemctl daemon-reload; systemctl start same-web edited-web
        sed -i s/version=1/version=2/ steps/step_1/edited.pod {INSTALLED}/edited.pod"
    ));
    let report = node.converge();
    assert_eq!(report.entry("same-pod")["action"], "adopt");
    assert_eq!(report.entry("edited-pod")["action"], "replace");
    node.sh("podman pod inspect systemd-edited -f '{{.Labels}}' | grep version:2");
}

fn each_build_has_its_own_context(node: &Node) {
    node.enable_quadlet();
    for name in ["one", "two"] {
        node.write(
            &format!("{name}/context/Containerfile"),
            &format!("FROM scratch\nLABEL from={name}\n"),
        );
        let build = format!("[Build]\nImageTag=localhost/{name}\nSetWorkingDirectory=./context\n");
        node.write(&format!("{name}/{name}.build"), &build);
        node.sh(&format!("container-manage apply {name}; podman image inspect {name} -f '{{{{.Labels}}}}' | grep from:{name}"));
    }
}

fn a_volume_file_goes_back_with_its_user(node: &Node) {
    let release = |volume: &str, more: &str| {
        node.write(
            "steps/step_1/rows.volume",
            &format!("[Volume]\nVolumeName={volume}\n"),
        );
        define(node, "web", &format!("Volume=rows.volume:/data\n{more}"));
    };
    release("first", "");
    node.converge();
    node.sh("podman exec web sh -c 'echo row >/data/rows'");
    for failure in ["Exec=false", "Volume=/missing:/missing"] {
        release("second", failure);
        assert_eq!(node.apply("--settle 1s").code, 1);
        assert_eq!(node.sh("podman exec web cat /data/rows"), "row");
    }
}

fn a_pod_goes_back_with_its_member_after_a_kill_or_a_rename(node: &Node) {
    node.enable_quadlet();
    let write = |version: u32, member: &str, more: &str| {
        node.sh("rm -f shop/*.container");
        node.write(
            "shop/group.pod",
            &format!("[Pod]\nNetwork=none\nPodmanArgs=--label=v={version}\n"),
        );
        node.write(
            &format!("shop/{member}.container"),
            &quadlet(member, &format!("Network=\nPod=group.pod\n{more}")),
        );
    };
    let await_first_version = || {
        node.sh("await 'podman pod inspect systemd-group -f {{.Labels.v}} | grep -x 1 && podman exec app true'");
    };
    write(1, "app", "");
    assert_eq!(node.run("apply shop").code, 0);

    write(
        2,
        "app",
        "Exec=sh -c 'until [ -e /lab/die ]; do sleep 0.1; done; exit 1'\nLabel=new=1",
    );
    node.sh("container-manage apply shop --settle 3s >/dev/null 2>&1 &
        await 'podman ps -q --filter label=new=1 | grep .'; kill -KILL $!; wait $! || true; touch die");
    await_first_version();

    write(2, "web", "Exec=false");
    assert_eq!(node.run("apply shop").code, 1);
    await_first_version();
}

fn a_required_unit_stays_or_returns_for_the_old_version(node: &Node) {
    node.enable_quadlet();
    let write = |store: Option<&str>, more: &str| {
        node.sh("rm -f shop/*");
        let mut app = more.to_owned();
        if let Some(store) = store {
            node.write(&format!("shop/{store}.container"), &quadlet("store", ""));
            app += &format!("\n[Unit]\nRequires={store}.service\nAfter={store}.service");
        }
        node.write("shop/app.container", &quadlet("app", &app));
        node.run("apply shop --settle 1s").code
    };
    assert_eq!(write(Some("store"), ""), 0);
    for store in [None, Some("renamed")] {
        assert_eq!(write(store, "Exec=false"), 1);
        node.sh("systemctl is-active app && systemctl is-active store && systemctl restart app");
    }
    assert_eq!(write(None, ""), 0);
    assert_eq!(node.sh("podman ps --format '{{.Names}}'"), "app");
}

fn an_heir_must_outlast_a_probation_in_either_format(node: &Node) {
    node.enable_quadlet();
    node.write("shop/old.container", &quadlet("old", "Volume=rows:/data"));
    assert_eq!(node.run("apply shop").code, 0);
    let heirs = [
        (
            "new.container",
            quadlet("new", "Volume=rows:/data\nExec=sh -c 'sleep 3; exit 1'"),
        ),
        (
            "old.json",
            service("sleep 3; exit 1", json!({"volumes": ["rows:/data"]})).to_string(),
        ),
    ];
    for (file, text) in heirs {
        node.sh("rm shop/*");
        node.write(&format!("shop/{file}"), &text);
        assert_eq!(node.run("apply shop --probation 60s").code, 1);
        node.sh("systemctl is-active old && podman exec old true");
    }
}

fn a_rival_comes_back_when_a_first_start_fails(node: &Node) {
    node.enable_quadlet();
    node.write("shop/blue.container", &quadlet("blue", ""));
    assert_eq!(node.run("apply shop").code, 0);
    node.write(
        "shop/green.container",
        &quadlet(
            "green",
            "Exec=false\n[Unit]\nConflicts=blue.service\nAfter=blue.service",
        ),
    );
    assert_eq!(node.run("apply shop").code, 1);
    node.sh("systemctl is-active blue");
}

fn a_rollback_undoes_an_edit_in_place_that_was_refused(node: &Node) {
    node.enable_quadlet();
    let dir = format!("{INSTALLED}/shop");
    node.write("web.container", &quadlet("web", ""));
    node.sh(&format!(
        "install -D -t {dir} web.container; container-manage apply {dir}"
    ));
    node.sh(&format!(
        "echo Secret=absent >>{dir}/web.container; fails container-manage apply {dir}"
    ));
    node.sh(&format!(
        "container-manage rollback; systemctl restart web; grep absent {dir}/web.container.rejected"
    ));
}

fn an_owner_stays_for_its_guest_and_takes_none_of_another_format(node: &Node) {
    node.enable_quadlet();
    node.write(
        "shop/vpn.container",
        &quadlet("vpn", "Network=\nNetwork=none"),
    );
    node.write(
        "shop/guest.container",
        &quadlet(
            "guest",
            "Network=\nNetwork=container:vpn\n[Unit]\nAfter=vpn.service",
        ),
    );
    assert_eq!(node.run("apply shop").code, 0);

    node.define("side", version(1, json!({"net": "container:vpn"})));
    assert_contains(node.apply("").entry("side"), "make both");

    node.sh("rm shop/vpn.container; container-manage apply shop; systemctl is-active vpn");
    node.sh("rm shop/guest.container; container-manage apply shop --allow-empty");
    assert_eq!(node.sh("podman ps -aq"), "");
}

fn linked_instances_stay_links_when_their_template_goes_back(node: &Node) {
    node.enable_quadlet();
    let dir = format!("{INSTALLED}/shop");
    let edit = |more: &str| {
        node.write(
            "template",
            &quadlet("app", &format!("ContainerName=app-%i\n{more}")),
        );
        node.sh(&format!("mkdir -p {dir}; cp template {dir}/app@.container"));
        node.run(&format!("apply {dir} --settle 1s")).code
    };
    node.sh(&format!("mkdir -p {dir}; for name in one two; do ln -s app@.container {dir}/app@$name.container; done"));
    assert_eq!(edit("Environment=V=1"), 0);
    assert_eq!(edit("Exec=false"), 1);
    node.sh(&format!("cd {dir}; grep Exec=false app@.container.rejected; grep V=1 app@.container; test -L app@one.container -a -L app@two.container"));
    assert_eq!(edit("Environment=V=2"), 0);
    assert_eq!(
        [variable(node, "app-one"), variable(node, "app-two")],
        ["2", "2"]
    );
}

fn a_failing_job_leaves_the_service_that_requires_it_on_its_old_version(node: &Node) {
    node.enable_quadlet();
    let shared = "EnvironmentFile=/lab/shared.env";
    let needs = |units: &str| format!("{shared}\n[Unit]\nRequires={units}\nAfter={units}");
    let job = "[Service]\nType=oneshot\n[Container]\nImage=localhost/lab:1\nNetwork=host\nVolume=/lab:/lab\n\
               Exec=sh -c 'env | grep -x V=1 && test ! -e /lab/offline'";
    node.write("shared.env", "V=1\n");
    node.write("shop/cache.container", &quadlet("cache", shared));
    node.write(
        "shop/upgrade.container",
        &format!("{job}\n{}\n", needs("cache.service")),
    );
    node.write(
        "shop/app.container",
        &quadlet("app", &needs("cache.service upgrade.service")),
    );
    assert_eq!(node.run("apply shop").code, 0);

    node.write("shared.env", "V=2\n");
    assert_eq!(node.run("apply shop").code, 1);
    assert_eq!(variable(node, "app"), "1");
    node.sh("systemctl restart app");
    assert_eq!(variable(node, "app"), "1");

    node.write("shared.env", "V=1\n");
    assert_eq!(node.run("apply shop").code, 0);
    node.sh("touch offline; sed -i 's/^ContainerName=app/&\\nLabel=new=1/' shop/app.container");
    assert_eq!(node.run("apply shop").code, 1);
    assert_eq!(variable(node, "app"), "1");

    // Now only systemd can start the two.
    node.sh("rm offline; printf '[Unit]\\nBindsTo=app.service\\n' >>shop/cache.container");
    assert_eq!(node.run("apply shop").code, 0);
    node.sh("touch offline; sed -i s/new=1/new=2/ shop/app.container");
    assert_eq!(node.run("apply shop").code, 1);
    assert_eq!(variable(node, "app"), "1");
}

fn a_hanging_job_keeps_no_service_down_however_it_is_pulled_in(node: &Node) {
    node.enable_quadlet();
    let oneshot =
        "[Service]\nType=oneshot\nExecStart=sh -c 'test ! -e /lab/offline || sleep 999'\n";
    let limit = "[X-ContainerManage]\nTimeout=5s";
    let app = |variable: u8| {
        let units = "cache.service between.service foreign.service";
        let needs =
            format!("[Unit]\nRequires={units}\nWants=wanted.service\nAfter=wanted.service {units}");
        quadlet(
            "app",
            &format!("Environment=V={variable}\n{needs}\n{limit}"),
        )
    };
    node.write("foreign.service", oneshot);
    node.sh("mkdir -p $UNITS; cp foreign.service $UNITS; systemctl daemon-reload");
    node.write("shop/far.service", &format!("{oneshot}{limit}\n"));
    node.write("shop/wanted.service", &format!("{oneshot}{limit}\n"));
    node.write(
        "shop/between.service",
        "[Unit]\nRequires=far.service\nAfter=far.service\n[Service]\nType=oneshot\nExecStart=true\n",
    );
    node.write("shop/cache.container", &quadlet("cache", "Environment=V=1"));
    node.write("shop/app.container", &app(1));
    assert_eq!(node.run("apply shop").code, 0);

    node.sh("touch offline");
    node.write("shop/app.container", &app(2));
    assert_eq!(node.run("apply shop").code, 1);
    assert_eq!(variable(node, "app"), "1");

    node.write("shop/app.container", &app(1));
    node.write("shop/cache.container", &quadlet("cache", "Environment=V=2"));
    node.run("apply shop --job-timeout 2s");
    assert_eq!([variable(node, "app"), variable(node, "cache")], ["1", "2"]);
    node.sh("systemctl show -p ActiveState foreign | grep =activating");
}

fn a_pods_member_comes_back_past_its_hanging_job(node: &Node) {
    node.enable_quadlet();
    let member = quadlet(
        "app",
        "Environment=V=1\nPod=shop.pod\n[Unit]\nRequires=job.service\nAfter=job.service",
    );
    node.write("shop/app.container", &member.replace("Network=host\n", ""));
    node.write("shop/shop.pod", "[Pod]\nNetwork=none\n");
    node.write(
        "shop/job.service",
        "[Service]\nType=oneshot\nExecStart=sh -c 'test ! -e /lab/offline || sleep 999'\n[X-ContainerManage]\nTimeout=3s\n",
    );
    assert_eq!(node.run("apply shop").code, 0);

    node.sh("touch offline; echo AddHost=new:192.0.2.1 >>shop/shop.pod");
    assert_eq!(node.run("apply shop").code, 0);
    node.sh("podman pod inspect systemd-shop | grep new:192.0.2.1");
    assert_eq!(variable(node, "app"), "1");
}
