//! Runs of the binary, and what they leave on the node.

use serde_json::Value as Json;

use super::node::{Node, Output};

/// Prints four lines of names: containers, unit files, enabled units, and loaded units. A loaded
/// unit that is not active has its state after its name.
const INVENTORY: &str = r#"
names() {
    sed -n 's/^tripleo_//p' | sed 's/.service$//' | xargs
}
podman ps -a --format '{{.Names}}' | sort | xargs
ls $UNITS | sed 's/service.d$/service/' | uniq | names
ls $WANTS | names
systemctl list-units --plain --no-legend 'tripleo_*' |
    awk '{print $3 == "active" ? $1 : $1 $3}' | names
echo end
"#;

/// The exit code and the output of a command that was given `--json`.
pub struct Report {
    pub code: i32,
    pub json: Json,
}

impl Report {
    /// Reads a finished command's output.
    #[track_caller]
    pub fn parse(output: &Output) -> Self {
        let Ok(json) = serde_json::from_str(&output.stdout) else {
            panic!("not JSON: {output:?}");
        };
        Self {
            code: output.code,
            json,
        }
    }

    /// Every entry, in the report's order.
    pub fn entries(&self) -> &[Json] {
        self.json["containers"].as_array().unwrap()
    }

    /// Each entry that had something to do, sorted, as `name:action`, with `:result` unless `ok`.
    pub fn did(&self) -> String {
        let mut words = Vec::new();
        for entry in self.entries() {
            let name = entry["name"].as_str().unwrap();
            let action = entry["action"].as_str().unwrap();
            let result = entry["result"].as_str().unwrap();
            if action == "none" && result != "failed" {
                continue;
            }
            if result == "ok" {
                words.push(format!("{name}:{action}"));
            } else {
                words.push(format!("{name}:{action}:{result}"));
            }
        }
        words.sort();
        words.join(" ")
    }

    /// The last entry of this name.
    #[track_caller]
    pub fn entry(&self, name: &str) -> &Json {
        let Some(entry) = self.entries().iter().rfind(|entry| entry["name"] == name) else {
            panic!("no {name} in {:#}", self.json);
        };
        entry
    }

    /// Asserts the exit code, and what [`Self::did`] gives.
    #[track_caller]
    pub fn is(self, code: i32, did: &str) -> Self {
        assert_eq!(self.did(), did, "{:#}", self.json);
        assert_eq!(self.code, code, "{:#}", self.json);
        assert_eq!(self.json["failed"], code == 1 || code == 2);
        self
    }
}

impl Node {
    /// Runs `container-manage` with these arguments and `--json`.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Report {
        Report::parse(&self.attempt(&format!("container-manage {arguments} --json")))
    }

    /// Applies every step, with a short time to settle.
    #[track_caller]
    pub fn apply(&self, flags: &str) -> Report {
        self.run(&format!("apply steps --settle 100ms {flags}"))
    }

    /// Applies every step, and expects success.
    #[track_caller]
    pub fn converge(&self) -> Report {
        let report = self.apply("");
        assert_eq!(report.code, 0, "{:#}", report.json);
        report
    }

    /// The holds that `status` shows, sorted, as `name:hold`.
    #[track_caller]
    pub fn holds(&self) -> String {
        let mut words = Vec::new();
        for entry in self.run("status").entries() {
            if let Some(hold) = entry["hold"].as_str() {
                words.push(format!("{}:{hold}", entry["name"].as_str().unwrap()));
            }
        }
        words.sort();
        words.join(" ")
    }

    /// What `podman container inspect` says of one container.
    #[track_caller]
    pub fn inspect(&self, name: &str) -> Json {
        let text = self.sh(&format!("podman container inspect {name}"));
        let mut list: Json = serde_json::from_str(&text).unwrap();
        list[0].take()
    }

    /// A container's ID.
    #[track_caller]
    pub fn id_of(&self, name: &str) -> String {
        self.inspect(name)["Id"].as_str().unwrap().to_owned()
    }

    /// Which image a running container has: `1` or `2`.
    #[track_caller]
    pub fn version_of(&self, name: &str) -> String {
        self.sh(&format!("podman exec {name} cat /version"))
    }

    /// The IDs and start times of containers that must be running. Any restart changes it.
    #[track_caller]
    pub fn identity(&self, names: &str) -> String {
        let format = "{{.State.Running}} {{.Id}} {{.State.StartedAt}}";
        let found = self.sh(&format!("podman container inspect {names} -f '{format}'"));
        assert!(
            found.lines().all(|line| line.starts_with("true")),
            "not all of {names} run: {found}"
        );
        found
    }

    /// Asserts that these containers are running.
    #[track_caller]
    pub fn assert_running(&self, names: &str) {
        self.identity(names);
    }

    /// Asserts that exactly these containers exist, and that exactly these services have a unit,
    /// which is enabled and active. Both lists are sorted.
    #[track_caller]
    pub fn assert_only(&self, containers: &str, services: &str) {
        let expected = [containers, services, services, services, "end"];
        assert_eq!(self.sh(INVENTORY), expected.join("\n"));
    }

    /// Moves a directory to a small file system, which `DIR/filler` then fills.
    #[track_caller]
    pub fn fill_disk(&self, dir: &str) {
        self.never_reuse();
        self.sh(&format!(
            "cp -a {dir} saved
             mount -t tmpfs -o size=1m none {dir}
             cp -a saved/. {dir}
             rm -r saved
             fails cp /dev/zero {dir}/filler"
        ));
    }
}
