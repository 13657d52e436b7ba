//! The same workload as Quadlet files, and the script with which an operator would start them.

use crate::bare::batches;
use crate::node::Node;
use crate::workload::Entry;

/// Writes the files. Gives the script that deploys them, and a second time finds nothing to do.
pub fn prepare(node: &Node, entries: &[Entry]) -> String {
    let mut script = vec![
        "mkdir -p /etc/containers/systemd".to_owned(),
        "cp quadlet/*/* /etc/containers/systemd".to_owned(),
        "systemctl daemon-reload".to_owned(),
    ];
    for batch in batches(entries) {
        let mut units = Vec::new();
        let mut execs = Vec::new();
        for entry in batch {
            if entry.is_exec() {
                let target = &entry.definition["command"][0];
                execs.push(format!("podman exec {target} true"));
            } else {
                let path = format!("quadlet/{}/{}.container", entry.step, entry.name);
                node.write(&path, &file(entry));
                units.push(entry.name.as_str());
            }
        }
        let units = units.join(" ");
        script.push(format!("echo {units} | xargs -r -P5 -n1 systemctl start"));
        script.append(&mut execs);
    }
    script.join("\n")
}

/// The `.container` file of a service or a job.
fn file(entry: &Entry) -> String {
    let definition = &entry.definition;
    let command = definition["command"].as_array().unwrap();
    let quoted: Vec<String> = command.iter().map(ToString::to_string).collect();
    let mut lines = vec![
        "[Container]".to_owned(),
        format!("ContainerName={}", entry.name),
        "Image=localhost/lab:1".to_owned(),
        format!("Exec={}", quoted.join(" ")),
    ];
    for volume in definition["volumes"].as_array().unwrap() {
        lines.push(format!("Volume={}", volume.as_str().unwrap()));
    }
    for (key, flag) in [("net", "network"), ("pid", "pid"), ("ipc", "ipc")] {
        if let Some(mode) = definition[key].as_str() {
            lines.push(format!("PodmanArgs=--{flag}={mode}"));
        }
    }
    if definition["privileged"] == true {
        lines.push("PodmanArgs=--privileged".to_owned());
    }
    if definition.get("healthcheck").is_some() {
        lines.push("HealthCmd=true".to_owned());
    }
    if entry.is_service() {
        lines.push("[Service]\nRestart=always".to_owned());
    } else {
        lines.push("[Service]\nType=oneshot\nRemainAfterExit=yes".to_owned());
    }
    let order = definition["start_order"].as_i64().unwrap_or(0);
    lines.push(format!("[X-ContainerManage]\nStartOrder={order}"));
    lines.join("\n") + "\n"
}
