//! A whole node's definitions, made to run on the lab's image.
//!
//! They are real ones if `CORPUS` names their directory, and otherwise generated ones of the same
//! shape. Images, commands, probes and mount paths are stand-ins either way.

use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};

use super::node::{Node, path_from_env};

/// Which kind of OpenStack node the definitions are for.
#[derive(Clone, Copy)]
pub enum Role {
    /// 40 services, 32 jobs and 2 execs.
    Controller,
    /// 12 services and 5 jobs.
    Compute,
}

/// One definition, and where its file goes.
pub struct Entry {
    /// The name of its directory, such as `step_1`.
    pub step: String,
    pub name: String,
    pub definition: Json,
}

impl Entry {
    /// Whether it gets a unit.
    pub fn is_service(&self) -> bool {
        self.definition["restart"] == "always" || self.definition["restart"] == "unless-stopped"
    }

    /// Whether it is a command in another container.
    pub fn is_exec(&self) -> bool {
        self.definition["action"] == "exec"
    }

    /// Its file, relative to `/lab`.
    pub fn file(&self) -> String {
        format!("steps/{}/{}.json", self.step, self.name)
    }
}

/// The directory of real definitions, if there is one.
pub fn corpus() -> Option<PathBuf> {
    path_from_env("CORPUS")
}

/// Writes `copies` of the role's definitions to `/lab/steps`, and makes what they mount.
pub fn install(node: &Node, role: Role, copies: usize) -> Vec<Entry> {
    let originals = match corpus() {
        Some(corpus) => real(&corpus, role),
        None => generated(role),
    };
    let mut entries = Vec::new();
    let mut dirs = Vec::new();
    for original in &originals {
        for copy in 0..copies {
            let suffix = if copy == 0 {
                String::new()
            } else {
                format!("_{copy}")
            };
            let entry = Entry {
                step: original.step.clone(),
                name: format!("{}{suffix}", original.name),
                definition: runnable(original, &suffix, &mut dirs),
            };
            node.write(&entry.file(), &format!("{:#}", entry.definition));
            entries.push(entry);
        }
    }
    node.write("directories", &dirs.join("\n"));
    node.sh("sort -u directories | xargs -d '\\n' mkdir -p");
    entries
}

/// The definitions that the corpus lists for a role.
fn real(corpus: &Path, role: Role) -> Vec<Entry> {
    let list = match role {
        Role::Controller => "controller.txt",
        Role::Compute => "compute.txt",
    };
    let list = std::fs::read_to_string(corpus.join(list)).unwrap();
    let mut entries = Vec::new();
    for line in list.split_whitespace() {
        let mut path = corpus.join(format!("tripleo-ha/{line}.json"));
        if !path.exists() {
            path = corpus.join(format!("tripleo/{line}.json"));
        }
        let (step, name) = line.split_once('/').unwrap();
        entries.push(Entry {
            step: step.to_owned(),
            name: name.to_owned(),
            definition: serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap(),
        });
    }
    entries
}

/// As many definitions of each kind as the real role has, spread over its steps.
fn generated(role: Role) -> Vec<Entry> {
    match role {
        Role::Controller => (0..40)
            .map(generated_service)
            .chain((0..32).map(generated_job))
            .chain((0..2).map(generated_exec))
            .collect(),
        Role::Compute => (0..12)
            .map(generated_service)
            .chain((0..5).map(generated_job))
            .collect(),
    }
}

/// The keys that generated services and jobs have in common.
fn generated_container(number: usize) -> Json {
    let mut volumes: Vec<String> = (0..12).map(|n| format!("/data/{n}:/mnt:ro")).collect();
    volumes.push(format!(
        "/var/lib/config-data/puppet-generated/app{number}:/mnt:ro"
    ));
    json!({
        "net": "host",
        "volumes": volumes,
        "start_order": number % 3,
        "environment": {"KOLLA_CONFIG_STRATEGY": "COPY_ALWAYS"},
    })
}

/// A service with a healthcheck. Most are in the last step.
fn generated_service(number: usize) -> Entry {
    let mut definition = generated_container(number);
    definition["restart"] = json!("always");
    definition["healthcheck"] = json!({});
    Entry {
        step: format!("step_{}", [1, 3, 4, 4, 4][number % 5]),
        name: format!("service{number}"),
        definition,
    }
}

/// A job. Every other one is detached.
fn generated_job(number: usize) -> Entry {
    let mut definition = generated_container(number);
    definition["detach"] = json!(number.is_multiple_of(2));
    Entry {
        step: format!("step_{}", [1, 2, 2, 3][number % 4]),
        name: format!("job{number}"),
        definition,
    }
}

/// An exec in the first service.
fn generated_exec(number: usize) -> Entry {
    Entry {
        step: format!("step_{}", 3 + number),
        name: format!("exec{number}"),
        definition: json!({"action": "exec", "command": ["service0"], "start_order": 3}),
    }
}

/// The entry's definition, with stand-ins. The directories that it mounts are added to `dirs`.
fn runnable(entry: &Entry, suffix: &str, dirs: &mut Vec<String>) -> Json {
    let mut definition = entry.definition.clone();
    if entry.is_exec() {
        let target = entry.definition["command"][0].as_str().unwrap();
        definition["command"] = json!([format!("{target}{suffix}"), "true"]);
        return definition;
    }

    let mut volumes = Vec::new();
    for volume in entry.definition["volumes"].as_array().unwrap() {
        let volume = volume.as_str().unwrap_or_default();
        if volume.is_empty() {
            continue;
        }
        let mut parts: Vec<String> = volume.split(':').map(str::to_owned).collect();
        if !parts[0].starts_with("/var/lib/config-data/") {
            parts[0] = format!("/srv/node{}", parts[0]);
        }
        parts[1] = format!("/mnt/{}", volumes.len());
        dirs.push(parts[0].clone());
        volumes.push(parts.join(":"));
    }
    definition["volumes"] = json!(volumes);
    definition["command"] = if entry.is_service() {
        json!(["sh", "-c", "trap 'exit 0' TERM; sleep 2147483647 & wait"])
    } else {
        json!(["true"])
    };
    definition["image"] = json!("localhost/lab:1");
    definition["user"] = json!("root");
    if let Some(healthcheck) = definition.get_mut("healthcheck") {
        *healthcheck = json!({"test": "true"});
    }
    // A nested node cannot apply these.
    for key in ["ulimit", "pids_limit", "mem_limit"] {
        definition.as_object_mut().unwrap().remove(key);
    }
    definition
}
