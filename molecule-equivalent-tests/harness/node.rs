//! One disposable node. The benchmarks use this too.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

/// Podman 4.3, systemd 252 and ansible-core 2.14.
pub const BOOKWORM: &str = "bookworm";
/// Podman 5.4, systemd 257 and ansible-core 2.19.
pub const TRIXIE: &str = "trixie";

pub const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
pub const BINARY: &str = env!("CARGO_BIN_EXE_container-manage");

/// Shell functions for scripts. `await` retries a command until it succeeds, for at most two minutes.
const PRELUDE: &str = r#"cd /lab
await() { local end=$((SECONDS + 120)); until eval "$*" >/dev/null 2>&1; do
    [ $SECONDS -lt $end ] || { echo "never came true: $*" >&2; return 1; }; sleep 0.2; done; }
fails() { if "$@"; then echo "succeeded, and should not have: $*" >&2; return 1; fi; }
trap 'echo "failed at: $BASH_COMMAND" >&2' ERR
"#;

pub struct Node {
    pub name: String,
    pub suite: &'static str,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn lab_root() -> PathBuf {
    std::env::var_os("LAB_ROOT").map_or("/var/tmp/container-manage-lab".into(), PathBuf::from)
}

fn capture(command: &mut Command) -> Output {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
    Output {
        code: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

#[track_caller]
pub fn on_host(script: &str, arguments: &[&str]) {
    let output = capture(
        Command::new(Path::new(PROJECT).join(script))
            .args(arguments)
            .current_dir(PROJECT),
    );
    assert_eq!(
        output.code, 0,
        "{script} {arguments:?}: {}{}",
        output.stdout, output.stderr
    );
}

impl Node {
    /// `/project` is the source tree, `/build` holds the binary, and `/original` the role that this replaces.
    pub fn boot(suite: &'static str) -> Self {
        static NUMBER: AtomicU32 = AtomicU32::new(0);
        let node = Self {
            name: format!(
                "{}-{}",
                std::process::id(),
                NUMBER.fetch_add(1, Ordering::Relaxed)
            ),
            suite,
        };
        let original = lab_root().join("original");
        std::fs::create_dir_all(&original).unwrap();
        let build = Path::new(BINARY).parent().unwrap().display();
        node.control(
            "up",
            &[
                suite,
                &format!("{PROJECT}:/project"),
                &format!("{build}:/build"),
                &format!("{}:/original", original.display()),
            ],
        );
        node.sh("ln -s /build/container-manage /usr/local/bin/");
        node
    }

    /// `reboot` or `crash`.
    #[track_caller]
    pub fn control(&self, verb: &str, arguments: &[&str]) {
        on_host(
            "molecule-equivalent-tests/lab/node",
            &[&[verb, &self.name], arguments].concat(),
        );
    }

    /// Runs a script in `/lab`. It stops at the first command that fails.
    pub fn attempt(&self, script: &str) -> Output {
        let mut command =
            Command::new(Path::new(PROJECT).join("molecule-equivalent-tests/lab/node"));
        capture(command.args([
            "exec",
            &self.name,
            "bash",
            "-ec",
            &format!("{PRELUDE}{script}"),
        ]))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.attempt(script);
        assert_eq!(
            output.code, 0,
            "{script}\n{}\n{}",
            output.stdout, output.stderr
        );
        output.stdout
    }

    /// Where a path under the node's `/lab` is on the host.
    pub fn path(&self, relative: &str) -> PathBuf {
        lab_root()
            .join("nodes")
            .join(&self.name)
            .join("lab")
            .join(relative)
    }

    pub fn write(&self, relative: &str, text: &str) {
        std::fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        std::fs::write(self.path(relative), text).unwrap();
    }

    /// Installs the original role, and lets it set up its shutdown units.
    pub fn prepare_original(&self) {
        on_host(
            "molecule-equivalent-tests/lab/fetch-original",
            &[lab_root().join("original").to_str().unwrap()],
        );
        self.write(
            "prepare.yml",
            "[{hosts: all, tasks: [{include_role: {name: tripleo_container_manage, tasks_from: shutdown.yml}}]}]",
        );
        self.sh("/project/molecule-equivalent-tests/lab/playbook original prepare.yml");
    }

    /// The command that runs the role over each step in `steps`. `whose` is as for `lab/playbook`.
    pub fn role_command(&self, whose: &str, arguments: &str) -> String {
        let play = r#"
- hosts: all
  gather_facts: false
  tasks:
    - include_role: {name: tripleo_container_manage}
      vars:
        tripleo_container_manage_config: "/lab/steps/step_{{ step }}"
        tripleo_container_manage_config_id: "tripleo_step{{ step }}"
        tripleo_container_manage_concurrency: 5
      loop: "{{ lookup('pipe', 'ls /lab/steps | cut -d_ -f2').split() }}"
      loop_control: {loop_var: step}
"#;
        self.write("role.yml", play);
        format!("/project/molecule-equivalent-tests/lab/playbook {whose} role.yml {arguments}")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() && std::env::var_os("KEEP_NODES").is_some() {
            return eprintln!(
                "kept: molecule-equivalent-tests/lab/node exec {} bash",
                self.name
            );
        }
        capture(
            Command::new(Path::new(PROJECT).join("molecule-equivalent-tests/lab/node"))
                .args(["down", &self.name]),
        );
    }
}
