//! Definitions in `/lab/steps`, and runs of the binary on them.

use super::{Json, Node, json};

pub fn merged(mut base: Json, more: Json) -> Json {
    base.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    base
}

/// It runs `script`, and then stays up until it is asked to stop. `/lab` is the node's.
pub fn service(script: &str, more: Json) -> Json {
    let command = [
        "sh",
        "-c",
        &format!("trap 'exit 0' TERM\n{script}\nwhile true; do sleep 3600 & wait; done"),
    ];
    merged(
        json!({"image": "localhost/lab:1", "command": command, "net": "host", "restart": "always", "volumes": ["/lab:/lab"]}),
        more,
    )
}

pub fn job(script: &str, more: Json) -> Json {
    let base = json!({"image": "localhost/lab:1", "command": ["sh", "-c", script], "net": "host", "detach": false, "volumes": ["/lab:/lab"]});
    merged(base, more)
}

pub struct Report {
    pub code: i32,
    pub json: Json,
}

impl Report {
    /// Every entry that had something to do, as `name:action`, with `:result` unless that is `ok`.
    pub fn did(&self) -> String {
        let entries = self.json["containers"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|e| e["action"] != "none" || e["result"] == "failed");
        let word = |entry: &Json| {
            ["name", "action", "result"]
                .map(|key| entry[key].as_str().unwrap())
                .join(":")
                .replace(":ok", "")
        };
        let mut words: Vec<String> = entries.map(word).collect();
        words.sort();
        words.join(" ")
    }

    #[track_caller]
    pub fn entry(&self, name: &str) -> &Json {
        let found = self.json["containers"]
            .as_array()
            .unwrap()
            .iter()
            .rfind(|entry| entry["name"] == name);
        found.unwrap_or_else(|| panic!("no {name} in {:#}", self.json))
    }

    #[track_caller]
    pub fn is(self, code: i32, did: &str) -> Self {
        assert_eq!(
            (self.code, self.did().as_str()),
            (code, did),
            "{:#}",
            self.json
        );
        assert_eq!(self.json["failed"], code == 1 || code == 2);
        self
    }
}

impl Node {
    /// `name` may start with its step, as in `step_2/db`. The default is `step_1`.
    pub fn define(&self, name: &str, definition: Json) {
        self.write(&file_of(name), &definition.to_string());
    }

    pub fn undefine(&self, name: &str) {
        std::fs::remove_file(self.path(&file_of(name))).unwrap();
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Report {
        let output = self.attempt(&format!("container-manage {arguments} --json"));
        Report {
            code: output.code,
            json: serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")),
        }
    }

    #[track_caller]
    pub fn apply(&self, flags: &str) -> Report {
        self.run(&format!("apply steps --settle 100ms {flags}"))
    }

    /// Applies, and expects success.
    #[track_caller]
    pub fn converge(&self) -> Report {
        let report = self.apply("");
        assert_eq!(report.code, 0, "{:#}", report.json);
        report
    }

    #[track_caller]
    pub fn inspect(&self, name: &str) -> Json {
        serde_json::from_str::<Json>(&self.sh(&format!("podman container inspect {name}"))).unwrap()
            [0]
        .take()
    }

    /// The IDs and start times of these containers, which must be running. It stays the same while they are untouched.
    #[track_caller]
    pub fn identity(&self, names: &str) -> String {
        let found = self.sh(&format!(
            "podman container inspect {names} -f '{{{{.State.Running}}}} {{{{.Id}}}} {{{{.State.StartedAt}}}}'"
        ));
        assert!(
            found.lines().all(|line| line.starts_with("true")),
            "not all of {names} run: {found}"
        );
        found
    }

    /// Exactly these containers exist, and exactly these of them have a unit, enabled and active. Nothing is left over.
    #[track_caller]
    pub fn assert_holds(&self, containers: &str, services: &str) {
        let found = self.sh(
            "podman ps -a --format '{{.Names}}' | sort | xargs
             cd /etc/systemd/system
             for dir in . multi-user.target.wants; do ls $dir | sed -n 's/^tripleo_//p' | sed 's/.service$//' | xargs; done
             systemctl list-units --plain --no-legend 'tripleo_*' | awk '{print $3 == \"active\" ? $1 : $1 $3}' | sed 's/^tripleo_//; s/.service$//' | xargs
             echo end",
        );
        assert_eq!(
            found,
            [containers, services, services, services, "end"].join("\n")
        );
    }
}

fn file_of(name: &str) -> String {
    format!(
        "steps/{}{name}.json",
        if name.contains('/') { "" } else { "step_1/" }
    )
}
