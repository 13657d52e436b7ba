//! What the operator of many nodes sees of each.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(status_and_metrics_show_the_drift_of_every_stack).quick_on(Trixie),
    scenario!(a_task_that_only_looks_answers_and_one_that_changes_is_logged),
    scenario!(a_failed_move_to_quadlet_brings_back_a_service_without_a_unit_file).only_on(Trixie),
    scenario!(a_new_step_is_drift_of_the_node),
];

/// Runs the module, and gives its result.
fn task(node: &Node, arguments: &Json) -> Json {
    node.write("task", &arguments.to_string());
    serde_json::from_str(&node.attempt("container-manage module task").stdout).unwrap()
}

/// Applies one service of a directory as edpm's roles do.
fn apply_as_a_role(node: &Node, dir: &str, name: &str) {
    let arguments = json!({
        "flavor": "edpm",
        "compat": true,
        "config_dir": format!("/lab/steps/{dir}"),
        "config_id": dir,
        "config_patterns": format!("{name}.json"),
        "clean_orphans": false,
    });
    assert_eq!(task(node, &arguments)["failed"], false);
}

fn status_and_metrics_show_the_drift_of_every_stack(node: &Node) {
    for (dir, name) in [("nova", "compute"), ("meter", "agent"), ("meter", "probe")] {
        node.define(&format!("{dir}/{name}"), version(1, json!({})));
        node.write(&format!("steps/{dir}/polling.yaml"), "sources: []");
        apply_as_a_role(node, dir, name);
    }
    let inline = json!({"config_id": "shop", "containers": {"web": version(1, json!({}))}});
    task(node, &inline);
    let drift = || {
        let code = node.run("status --metrics-file metrics").code;
        let script = r#"sed -n 's/^container_manage_drift{name="\([a-z]*\)".* /\1=/p' metrics"#;
        format!("{code}: {}", node.sh(script).replace('\n', " "))
    };
    assert_eq!(drift(), "0: agent=0 probe=0 compute=0");
    let image = node.inspect("web")["Image"].take();
    let status = node.run("status");
    assert_eq!(status.entry("web")["image_id"], image);
    assert_eq!(status.json["generation"], 4);
    let metrics = node.sh("cat metrics");
    assert_contains(&metrics, &format!("image_id={image}}} 1"));
    assert_contains(&metrics, "container_manage_generation 4");
    assert_contains(
        &metrics,
        &format!("{{version={}}} 1", status.json["release"]),
    );

    node.define("meter/agent", version(2, json!({})));
    assert_eq!(drift(), "3: agent=1 probe=0 compute=0");
    node.write("steps/meter/agent.json", "{");
    assert_eq!(drift(), "3: compute=0");
    assert_contains(
        node.attempt("container-manage status").stdout,
        "agent.json:1",
    );
    node.sh("rm -r steps/meter");
    assert_eq!(drift(), "0: compute=0");
}

fn a_task_that_only_looks_answers_and_one_that_changes_is_logged(node: &Node) {
    node.define("nova/compute", version(1, json!({"healthcheck": "false"})));
    apply_as_a_role(node, "nova", "compute");
    node.sh(
        "await 'journalctl -t container-manage CONTAINER_NAME=compute ACTION=create | grep new'",
    );
    node.define("nova/compute", version(2, json!({})));
    let before = node.identity("compute");
    for (state, field, expected) in [
        ("status", "drift", json!(true)),
        ("health", "healthy", json!(false)),
        ("generations", "generation", json!(1)),
    ] {
        let result = task(node, &json!({"state": state}));
        assert_eq!(result[field], expected, "{result}");
        assert_eq!([&result["changed"], &result["failed"]], [false, false]);
    }
    assert_eq!(node.identity("compute"), before);
}

fn a_failed_move_to_quadlet_brings_back_a_service_without_a_unit_file(node: &Node) {
    node.never_reuse();
    node.enable_quadlet();
    node.sh("mkdir rendered old");
    node.define(
        "nova/agent",
        version(1, json!({"volumes": ["/lab/old:/conf:ro"]})),
    );
    apply_as_a_role(node, "nova", "agent");
    let id = node.id_of("agent");
    node.sh("mv old new");
    let staged = |command: &str| {
        let keys = "ContainerName=agent\nImage=localhost/lab:2\nNetwork=none\nRunInit=true\n\
                    Volume=/lab/new:/conf";
        let text = format!("[Container]\n{keys}\nExec={command}\n[Service]\nRestart=always\n");
        node.write("rendered/edpm_agent.container", &text);
        node.attempt(
            "ANSIBLE_ROLES_PATH=/project/ansible/roles ansible localhost -c local -m include_role \
             -a 'name=edpm_container_manage tasks_from=quadlet.yml' -e '{
                 edpm_container_standalone_service: agent,
                 edpm_container_standalone_quadlet_staging_dir: /lab/rendered,
                 edpm_container_standalone_quadlet_defs: {agent: x}}' </dev/null 2>&1 | cat",
        )
    };
    for reload in ["true", "systemctl daemon-reload"] {
        node.sh(&format!("rm $UNITS/edpm_agent.service; {reload}"));
        assert_contains(staged("false").stdout, "the old version is back");
        assert_eq!(node.id_of("agent"), id);
        node.sh("systemctl is-active edpm_agent");
    }
    assert_eq!(
        node.run("status").entry("edpm_agent")["undone"]["why"],
        "failed"
    );

    // The move fails before anything is stopped.
    node.sh("rm $UNITS/edpm_agent.service old");
    assert_contains(staged("true\nImage=localhost/absent").stdout, "FAILED");
    node.reboot();
    node.sh("await systemctl is-active edpm_agent");
    assert_eq!(node.id_of("agent"), id);

    node.sh("rm $UNITS/edpm_agent.service");
    staged("sleep 9999");
    assert_eq!(node.version_of("agent"), "2");

    // A pull ahead of the maintenance window restarts nothing.
    let before = node.identity("agent");
    node.sh("podman tag localhost/lab:1 localhost/lab:2");
    assert_contains(staged("sleep 9999").stdout, "\"changed\": false");
    assert_eq!(node.identity("agent"), before);
}

fn a_new_step_is_drift_of_the_node(node: &Node) {
    node.define("step_1/store", version(1, json!({})));
    node.converge();
    node.define("step_2/web", version(1, json!({})));
    let status = node.run("status");
    assert_eq!(status.code, 3);
    assert_eq!(status.entry("web")["drift"]["action"], "create");
}
