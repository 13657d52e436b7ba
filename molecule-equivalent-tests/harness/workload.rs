//! A whole node's definitions, runnable on the lab's image: real ones if `CORPUS` names their directory, and otherwise
//! generated ones of the same shape. Images, commands, probes and mount paths are stand-ins either way.

use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};

use super::node::Node;

#[derive(Clone, Copy)]
pub enum Role {
    Controller,
    Compute,
}

pub struct Entry {
    pub step: String,
    pub name: String,
    pub definition: Json,
}

impl Entry {
    pub fn is_service(&self) -> bool {
        self.definition["restart"] == "always" || self.definition["restart"] == "unless-stopped"
    }

    pub fn is_exec(&self) -> bool {
        self.definition["action"] == "exec"
    }
}

pub fn corpus() -> Option<PathBuf> {
    std::env::var_os("CORPUS")
        .filter(|dir| !dir.is_empty())
        .map(PathBuf::from)
}

/// Writes `copies` of the role's definitions to `/lab/steps`, and makes the directories that they mount.
pub fn install(node: &Node, role: Role, copies: usize) -> Vec<Entry> {
    let originals = corpus().map_or_else(|| generated(role), |corpus| real(&corpus, role));
    let (mut entries, mut dirs) = (Vec::new(), Vec::new());
    for original in &originals {
        for suffix in (0..copies).map(|copy| {
            if copy == 0 {
                String::new()
            } else {
                format!("_{copy}")
            }
        }) {
            let definition = runnable(original, &suffix, &mut dirs);
            let entry = Entry {
                step: original.step.clone(),
                name: format!("{}{suffix}", original.name),
                definition,
            };
            node.write(
                &format!("steps/{}/{}.json", entry.step, entry.name),
                &format!("{:#}", entry.definition),
            );
            entries.push(entry);
        }
    }
    node.write("directories", &dirs.join("\n"));
    node.sh("sort -u directories | xargs -d '\\n' mkdir -p");
    entries
}

fn real(corpus: &Path, role: Role) -> Vec<Entry> {
    let list = std::fs::read_to_string(corpus.join(if matches!(role, Role::Controller) {
        "controller.txt"
    } else {
        "compute.txt"
    }));
    let entry = |line: &str| {
        let text = ["tripleo-ha", "tripleo"]
            .iter()
            .find_map(|dir| std::fs::read(corpus.join(format!("{dir}/{line}.json"))).ok());
        let (step, name) = line.split_once('/').unwrap();
        Entry {
            step: step.to_owned(),
            name: name.to_owned(),
            definition: serde_json::from_slice(&text.unwrap()).unwrap(),
        }
    };
    list.unwrap().split_whitespace().map(entry).collect()
}

fn generated(role: Role) -> Vec<Entry> {
    let (services, jobs, execs) = if matches!(role, Role::Controller) {
        (40, 32, 2)
    } else {
        (12, 5, 0)
    };
    let container = |number: usize| {
        let mounts = (0..12).map(|mount| format!("/data/{mount}:/mnt:ro"));
        let volumes: Vec<String> = mounts
            .chain([format!(
                "/var/lib/config-data/puppet-generated/app{number}:/mnt:ro"
            )])
            .collect();
        json!({"net": "host", "volumes": volumes, "start_order": number % 3, "environment": {"KOLLA_CONFIG_STRATEGY": "COPY_ALWAYS"}})
    };
    let entry = |step: usize, name: String, mut definition: Json, more: Json| {
        definition
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        Entry {
            step: format!("step_{step}"),
            name,
            definition,
        }
    };
    let service = |n: usize| {
        entry(
            [1, 3, 4, 4, 4][n % 5],
            format!("service{n}"),
            container(n),
            json!({"restart": "always", "healthcheck": {}}),
        )
    };
    let job = |n: usize| {
        entry(
            [1, 2, 2, 3][n % 4],
            format!("job{n}"),
            container(n),
            json!({"detach": n.is_multiple_of(2)}),
        )
    };
    let exec = |n: usize| {
        entry(
            3 + n,
            format!("exec{n}"),
            json!({"action": "exec", "command": ["service0"]}),
            json!({"start_order": 3}),
        )
    };
    (0..services)
        .map(service)
        .chain((0..jobs).map(job))
        .chain((0..execs).map(exec))
        .collect()
}

fn runnable(entry: &Entry, suffix: &str, dirs: &mut Vec<String>) -> Json {
    let mut definition = entry.definition.clone();
    if entry.is_exec() {
        definition["command"] = json!([
            format!("{}{suffix}", definition["command"][0].as_str().unwrap()),
            "true"
        ]);
        return definition;
    }
    let volumes = entry.definition["volumes"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(Json::as_str)
        .filter(|volume| !volume.is_empty());
    let stand_in = |(index, volume): (usize, &str)| {
        let mut parts: Vec<String> = volume.split(':').map(str::to_owned).collect();
        if !parts[0].starts_with("/var/lib/config-data/") {
            parts[0] = format!("/srv/node{}", parts[0]);
        }
        parts[1] = format!("/mnt/{index}");
        dirs.push(parts[0].clone());
        parts.join(":")
    };
    definition["volumes"] = volumes.enumerate().map(stand_in).collect();
    definition["command"] = if entry.is_service() {
        json!(["sh", "-c", "trap 'exit 0' TERM; sleep 2147483647 & wait"])
    } else {
        json!(["true"])
    };
    (definition["image"], definition["user"]) = ("localhost/lab:1".into(), "root".into());
    let keys = definition.as_object_mut().unwrap();
    keys.entry("healthcheck")
        .and_modify(|healthcheck| *healthcheck = json!({"test": "true"}));
    // A nested node cannot apply these.
    keys.retain(|key, _| !["ulimit", "pids_limit", "mem_limit"].contains(&key.as_str()));
    definition
}
