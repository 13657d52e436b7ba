//! The same workload as Quadlet files, and the script that an operator would run to install and start them.

use crate::bare::batches;
use crate::node::Node;
use crate::workload::Entry;

/// Gives the command that deploys, and that a second time finds nothing to do.
pub fn prepare(node: &Node, entries: &[Entry]) -> String {
    for entry in entries.iter().filter(|entry| !entry.is_exec()) {
        node.write(&format!("quadlet/{}.container", entry.name), &file(entry));
    }
    let start = |batch: Vec<&Entry>| {
        let (execs, containers): (Vec<&Entry>, Vec<&Entry>) =
            batch.into_iter().partition(|entry| entry.is_exec());
        let names: Vec<&str> = containers.iter().map(|entry| entry.name.as_str()).collect();
        let execs = execs
            .iter()
            .map(|exec| format!("; podman exec {} true", exec.definition["command"][0]));
        format!(
            "echo {} | xargs -r -P5 -n1 systemctl start{}",
            names.join(" "),
            execs.collect::<String>()
        )
    };
    let starts: Vec<String> = batches(entries).into_iter().map(start).collect();
    format!(
        "mkdir -p /etc/containers/systemd; cp quadlet/* /etc/containers/systemd; systemctl daemon-reload; {}",
        starts.join("; ")
    )
}

fn file(entry: &Entry) -> String {
    let definition = &entry.definition;
    let mut lines = vec![
        "[Container]".to_owned(),
        format!("ContainerName={}", entry.name),
        "Image=localhost/lab:1".to_owned(),
    ];
    let words: Vec<String> = definition["command"]
        .as_array()
        .unwrap()
        .iter()
        .map(ToString::to_string)
        .collect();
    lines.push(format!("Exec={}", words.join(" ")));
    lines.extend(
        definition["volumes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|volume| format!("Volume={}", volume.as_str().unwrap())),
    );
    for (key, flag) in [("net", "network"), ("pid", "pid"), ("ipc", "ipc")] {
        lines.extend(
            definition[key]
                .as_str()
                .map(|mode| format!("PodmanArgs=--{flag}={mode}")),
        );
    }
    lines.extend((definition["privileged"] == true).then(|| "PodmanArgs=--privileged".to_owned()));
    lines.extend(
        definition
            .get("healthcheck")
            .map(|_| "HealthCmd=true".to_owned()),
    );
    lines.push(
        if entry.is_service() {
            "[Service]\nRestart=always"
        } else {
            "[Service]\nType=oneshot\nRemainAfterExit=yes"
        }
        .to_owned(),
    );
    lines.join("\n") + "\n"
}
