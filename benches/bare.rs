//! The bare engine, run inside a node: REST creates, one reload and unit starts in the same order, with no checks.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::Instant;

use futures_util::StreamExt;
use serde_json::{Value as Json, json};
use zbus::wire::OwnedObjectPath;

use crate::workload::Entry;

/// The command that runs this program inside a node. It prints its own time, which leaves out its start.
pub fn command(task: &str) -> String {
    let program = std::env::current_exe().unwrap();
    format!(
        "/build/deps/{} --inside {task}",
        program.file_name().unwrap().display()
    )
}

/// The entries of each order of each step, in turn.
pub fn batches(entries: &[Entry]) -> Vec<Vec<&Entry>> {
    let mut batches: BTreeMap<(&str, i64), Vec<&Entry>> = BTreeMap::new();
    for entry in entries {
        batches
            .entry((
                &entry.step,
                entry.definition["start_order"].as_i64().unwrap_or(0),
            ))
            .or_default()
            .push(entry);
    }
    batches.into_values().collect()
}

pub fn run(task: &str) {
    let read = |path: std::path::PathBuf| Entry {
        step: path.parent().unwrap().display().to_string(),
        name: path.file_stem().unwrap().display().to_string(),
        definition: serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap(),
    };
    let entries: Vec<Entry> = glob::glob("/lab/steps/*/*.json")
        .unwrap()
        .map(|path| read(path.unwrap()))
        .collect();
    let began = Instant::now();
    match task {
        "list" => drop(podman("GET", "/containers/json?all=true", &Json::Null)),
        _ => deploy(&entries),
    }
    println!("{}", began.elapsed().as_secs_f64());
}

fn podman(method: &str, path: &str, body: &Json) -> String {
    let (mut socket, body, mut answer) = (
        UnixStream::connect("/run/podman/podman.sock").unwrap(),
        body.to_string(),
        Vec::new(),
    );
    let request = format!(
        "{method} /v4.3.1/libpod{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes()).unwrap();
    let _ = socket.read_to_end(&mut answer);
    let answer = String::from_utf8_lossy(&answer);
    assert!(answer[9..].starts_with('2'), "{path}: {answer}");
    answer.split_once("\r\n\r\n").unwrap().1.to_owned()
}

fn deploy(entries: &[Entry]) {
    std::fs::create_dir_all("/var/log/containers/stdouts").unwrap();
    for Entry { name, .. } in entries.iter().filter(|entry| entry.is_service()) {
        let unit = format!(
            "[Service]\nType=forking\nPIDFile=/run/{name}.pid\nRestart=always\nExecStart=/usr/bin/podman start {name}\n"
        );
        std::fs::write(format!("/etc/systemd/system/bare_{name}.service"), unit).unwrap();
    }
    assert!(
        std::process::Command::new("systemctl")
            .arg("daemon-reload")
            .status()
            .unwrap()
            .success()
    );
    for batch in batches(entries) {
        let queue = Mutex::new(batch.into_iter());
        let next = || queue.lock().unwrap().next();
        std::thread::scope(|scope| {
            (0..5).for_each(|_| drop(scope.spawn(|| std::iter::from_fn(next).for_each(perform))))
        });
    }
}

fn perform(entry: &Entry) {
    let (name, definition) = (&entry.name, &entry.definition);
    if entry.is_exec() {
        let target = definition["command"][0].as_str().unwrap();
        let created = podman(
            "POST",
            &format!("/containers/{target}/exec"),
            &json!({"Cmd": ["true"], "AttachStdout": true}),
        );
        let session: Json = serde_json::from_str(&created).unwrap();
        podman(
            "POST",
            &format!("/exec/{}/start", session["Id"].as_str().unwrap()),
            &json!({}),
        );
        return;
    }
    podman("POST", "/containers/create", &spec(entry));
    if entry.is_service() {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        return runtime
            .block_on(start_unit(&format!("bare_{name}.service")))
            .unwrap();
    }
    podman("POST", &format!("/containers/{name}/start"), &Json::Null);
    if definition["detach"] == false {
        podman(
            "POST",
            &format!("/containers/{name}/wait?interval=20ms"),
            &Json::Null,
        );
    }
}

fn spec(
    Entry {
        name, definition, ..
    }: &Entry,
) -> Json {
    let mount = |volume: &Json| {
        let parts: Vec<&str> = volume.as_str().unwrap().split([':', ',']).collect();
        json!({"type": "bind", "source": parts[0], "destination": parts[1], "options": parts[2..]})
    };
    let text = |value: &Json| value.as_str().map_or(value.to_string(), str::to_owned);
    let environment = definition["environment"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key, text(value)));
    let namespace = |key: &str| definition[key].as_str().map(|mode| json!({"nsmode": mode}));
    let probe = json!({"Test": ["CMD-SHELL", "true"], "Interval": 30e9 as u64, "Timeout": 30e9 as u64, "Retries": 3});
    json!({
        "name": name, "image": definition["image"], "command": definition["command"], "user": "root",
        "env": environment.collect::<BTreeMap<_, _>>(), "privileged": definition["privileged"],
        "mounts": definition["volumes"].as_array().unwrap().iter().map(mount).collect::<Json>(),
        "netns": namespace("net"), "pidns": namespace("pid"), "ipcns": namespace("ipc"),
        "healthconfig": definition.get("healthcheck").map(|_| probe), "conmon_pid_file": format!("/run/{name}.pid"),
        "log_configuration": {"driver": "k8s-file", "path": format!("/var/log/containers/stdouts/{name}.log")},
    })
}

async fn start_unit(unit: &str) -> zbus::Result<()> {
    let (bus, manager) = (
        zbus::Connection::system().await?,
        "org.freedesktop.systemd1.Manager",
    );
    let rule = zbus::MatchRule::builder()
        .msg_type(zbus::message::Type::Signal)
        .interface(manager)
        .member("JobRemoved")
        .build()?;
    let mut signals =
        zbus::MessageStream::for_match_rule(rule, &bus, std::num::NonZero::new(4096)).await?;
    bus.call_method(
        Some("org.freedesktop.systemd1"),
        "/org/freedesktop/systemd1",
        Some(manager),
        "StartUnit",
        &(unit, "replace"),
    )
    .await?;
    while let Some(signal) = signals.next().await {
        let (_, _, ended, result): (u32, OwnedObjectPath, String, String) =
            signal?.body().deserialize()?;
        if ended == unit {
            assert_eq!(result, "done");
            break;
        }
    }
    Ok(())
}
