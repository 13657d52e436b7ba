//! The bare engine: REST calls, one reload and systemd jobs in the same order, with no checks.
//!
//! This program is copied into a node, and runs there with `--inside TASK`.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::time::Instant;

use futures_util::StreamExt;
use serde_json::{Value as Json, json};
use zbus::wire::OwnedObjectPath;

use crate::measure::numbers;
use crate::node::Node;
use crate::workload::Entry;

const CONCURRENCY: usize = 5;
const LOG_DIR: &str = "/var/log/containers/stdouts";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
/// Podman's default interval and timeout of a probe.
const PROBE_NANOSECONDS: u64 = 30_000_000_000;

/// Copies this program into a node, and waits until that is on disk.
pub fn install(node: &Node) {
    node.copy_program(&std::env::current_exe().unwrap(), "bare");
    node.sh("sync bare");
}

/// The seconds that `list`, `deploy` or `update` takes in a node, without the program's own start.
pub fn time(node: &Node, task: &str) -> f64 {
    numbers(&node.sh(&format!("./bare --inside {task}")))[0]
}

/// The entries of each order of each step, in turn.
pub fn batches(entries: &[Entry]) -> Vec<Vec<&Entry>> {
    let mut batches: BTreeMap<(&str, i64), Vec<&Entry>> = BTreeMap::new();
    for entry in entries {
        let order = entry.definition["start_order"].as_i64().unwrap_or(0);
        batches.entry((&entry.step, order)).or_default().push(entry);
    }
    batches.into_values().collect()
}

/// Does a task inside the node, and prints how long it took.
pub fn run(task: &str) {
    let paths = glob::glob("/lab/steps/*/*.json").unwrap();
    let entries: Vec<Entry> = paths.map(|path| read_entry(&path.unwrap())).collect();
    let began = Instant::now();
    match task {
        "list" => drop(request("GET", "/containers/json?all=true", &Json::Null)),
        "deploy" => deploy(&entries),
        _ => in_batches(&entries, replace),
    }
    println!("{}", began.elapsed().as_secs_f64());
}

/// Reads a definition's file.
fn read_entry(path: &Path) -> Entry {
    Entry {
        step: path.parent().unwrap().display().to_string(),
        name: path.file_stem().unwrap().display().to_string(),
        definition: serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap(),
    }
}

/// Makes a request of Podman that must succeed, and gives the body of the answer.
fn request(method: &str, path: &str, body: &Json) -> String {
    let body = body.to_string();
    let request = format!(
        "{method} /v4.3.1/libpod{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut socket = UnixStream::connect("/run/podman/podman.sock").unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    let mut answer = Vec::new();
    // Podman may reset the connection once it has answered. The status line decides.
    let _ = socket.read_to_end(&mut answer);
    let answer = String::from_utf8_lossy(&answer);
    let status = answer.split(' ').nth(1).unwrap_or_default();
    assert!(status.starts_with('2'), "{path}: {answer}");
    answer.split_once("\r\n\r\n").unwrap().1.to_owned()
}

/// Writes every unit, reloads once, and then starts each batch in turn.
fn deploy(entries: &[Entry]) {
    std::fs::create_dir_all(LOG_DIR).unwrap();
    for entry in entries.iter().filter(|entry| entry.is_service()) {
        let name = &entry.name;
        let unit = format!(
            "[Service]\n\
             Type=forking\n\
             PIDFile=/run/{name}.pid\n\
             Restart=always\n\
             ExecStart=/usr/bin/podman start {name}\n\
             ExecStop=/usr/bin/podman stop {name}\n"
        );
        std::fs::write(format!("/etc/systemd/system/bare_{name}.service"), unit).unwrap();
    }
    let reload = Command::new("systemctl").arg("daemon-reload").status();
    assert!(reload.unwrap().success());
    in_batches(entries, start);
}

/// Does the same to every entry, one batch after another.
fn in_batches(entries: &[Entry], work: fn(&Entry)) {
    for batch in batches(entries) {
        let queue = Mutex::new(batch.into_iter());
        std::thread::scope(|scope| {
            for _ in 0..CONCURRENCY {
                scope.spawn(|| drain(&queue, work));
            }
        });
    }
}

/// Takes entries from a shared queue until it is empty.
fn drain(queue: &Mutex<std::vec::IntoIter<&Entry>>, work: fn(&Entry)) {
    loop {
        let Some(entry) = queue.lock().unwrap().next() else {
            return;
        };
        work(entry);
    }
}

/// Starts an entry that has no container.
fn start(entry: &Entry) {
    if entry.is_exec() {
        run_exec(entry);
    } else {
        run_container(entry);
    }
}

/// Stops and removes an entry's container, and then starts the entry.
fn replace(entry: &Entry) {
    if entry.is_service() {
        run_job("StopUnit", entry);
    }
    if !entry.is_exec() {
        request(
            "DELETE",
            &format!("/containers/{}?force=true", entry.name),
            &Json::Null,
        );
    }
    start(entry);
}

/// Runs an exec to its end.
fn run_exec(entry: &Entry) {
    let target = entry.definition["command"][0].as_str().unwrap();
    let exec = json!({"Cmd": ["true"], "AttachStdout": true});
    let created = request("POST", &format!("/containers/{target}/exec"), &exec);
    let session: Json = serde_json::from_str(&created).unwrap();
    let id = session["Id"].as_str().unwrap();
    request("POST", &format!("/exec/{id}/start"), &json!({}));
}

/// Creates and starts a service or a job, and waits for a job that is not detached.
fn run_container(entry: &Entry) {
    let name = &entry.name;
    request("POST", "/containers/create", &create_body(entry));
    if entry.is_service() {
        return run_job("StartUnit", entry);
    }
    request("POST", &format!("/containers/{name}/start"), &Json::Null);
    if entry.definition["detach"] == false {
        let wait = format!("/containers/{name}/wait?interval=20ms");
        request("POST", &wait, &Json::Null);
    }
}

/// The body of the request that creates an entry's container.
fn create_body(entry: &Entry) -> Json {
    let name = &entry.name;
    let definition = &entry.definition;
    let mut environment = BTreeMap::new();
    for (key, value) in definition["environment"].as_object().into_iter().flatten() {
        let text = value.as_str().map_or(value.to_string(), str::to_owned);
        environment.insert(key, text);
    }
    let volumes = definition["volumes"].as_array().unwrap();
    let mut body = json!({
        "name": name,
        "image": definition["image"],
        "command": definition["command"],
        "user": "root",
        "env": environment,
        "privileged": definition["privileged"],
        "mounts": volumes.iter().map(bind_mount).collect::<Json>(),
        "conmon_pid_file": format!("/run/{name}.pid"),
        "log_configuration": {"driver": "k8s-file", "path": format!("{LOG_DIR}/{name}.log")},
    });
    for (key, field) in [("net", "netns"), ("pid", "pidns"), ("ipc", "ipcns")] {
        if let Some(mode) = definition[key].as_str() {
            body[field] = json!({"nsmode": mode});
        }
    }
    if definition.get("healthcheck").is_some() {
        body["healthconfig"] = json!({
            "Test": ["CMD-SHELL", "true"],
            "Interval": PROBE_NANOSECONDS,
            "Timeout": PROBE_NANOSECONDS,
            "Retries": 3,
        });
    }
    body
}

/// Podman's form of `SOURCE:DESTINATION:OPTIONS`.
fn bind_mount(volume: &Json) -> Json {
    let parts: Vec<&str> = volume.as_str().unwrap().split([':', ',']).collect();
    json!({"type": "bind", "source": parts[0], "destination": parts[1], "options": parts[2..]})
}

/// Starts or stops a service's unit.
fn run_job(method: &str, entry: &Entry) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let unit = format!("bare_{}.service", entry.name);
    runtime.block_on(call_and_wait(method, &unit)).unwrap();
}

/// Queues a job over D-Bus, and waits for it to end.
async fn call_and_wait(method: &str, unit: &str) -> zbus::Result<()> {
    let bus = zbus::Connection::system().await?;
    let rule = zbus::MatchRule::builder()
        .msg_type(zbus::message::Type::Signal)
        .interface(MANAGER)
        .member("JobRemoved")
        .build()?;
    let mut signals =
        zbus::MessageStream::for_match_rule(rule, &bus, std::num::NonZero::new(4096)).await?;
    bus.call_method(
        Some("org.freedesktop.systemd1"),
        "/org/freedesktop/systemd1",
        Some(MANAGER),
        method,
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
