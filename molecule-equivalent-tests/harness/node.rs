//! One disposable node. The benchmarks use this too.

use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

/// The source tree, which a node sees as `/project`.
pub const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
/// The binary that Cargo built beside this program.
pub const BUILT_BINARY: &str = env!("CARGO_BIN_EXE_container-manage");
/// The script that runs a playbook, as a node sees it.
pub const PLAYBOOK: &str = "/project/molecule-equivalent-tests/lab/playbook";

/// What every script begins with. `await` retries a command until it succeeds or time is up, and
/// `fails` expects a command to fail.
const PRELUDE: &str = r#"
export CONTAINER_MANAGE_PROBATION=200ms
cd /lab
await() {
    local end=$((SECONDS + AWAIT_SECONDS))
    until eval "$*" >/dev/null 2>&1; do
        if [ $SECONDS -ge $end ]; then
            echo "never came true: $*" >&2
            return 1
        fi
        sleep 0.2
    done
}
fails() {
    if "$@"; then
        echo "succeeded, and should not have: $*" >&2
        return 1
    fi
}
trap 'echo "failed at: $BASH_COMMAND" >&2' ERR
"#;

/// Where root's files are.
const AS_ROOT: &str = "
CONFIG=/etc UNITS=/etc/systemd/system WANTS=/etc/systemd/system/multi-user.target.wants RUN=/run
STATE=/var/lib/container-manage LOGS=/var/log/containers/stdouts STORAGE=/var/lib/containers/storage
";

/// Where a user's are. With these functions, the same script speaks to the user's systemd.
const AS_USER: &str = r#"
export XDG_RUNTIME_DIR=/run/user/$UID CONTAINER_MANAGE_ROOTLESS=1
CONFIG=~/.config UNITS=~/.config/systemd/user WANTS=~/.config/systemd/user/default.target.wants
RUN=$XDG_RUNTIME_DIR STATE=~/.local/state/container-manage LOGS=~/.local/state/log/containers/stdouts
STORAGE=~/.local/share/containers/storage
systemctl() { command systemctl --user "$@"; }
systemd-run() { command systemd-run --user "$@"; }
journalctl() { command journalctl --user "$@"; }
"#;

/// A play that runs the role over each step in `/lab/steps`.
const ROLE_PLAY: &str = r#"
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

/// A play that installs the original role's shutdown units.
const SHUTDOWN_PLAY: &str = "
- hosts: all
  tasks:
    - include_role: {name: tripleo_container_manage, tasks_from: shutdown.yml}
";

/// A Debian release, which decides a node's versions.
#[derive(Clone, Copy, PartialEq)]
pub enum Suite {
    /// Podman 4.3, systemd 252 and ansible-core 2.14.
    Bookworm,
    /// Podman 5.4, systemd 257 and ansible-core 2.19.
    Trixie,
    /// Debian's testing, with Podman 5.8 or later.
    Forky,
    /// The same with Podman 6.
    Experimental,
    /// Trixie in a virtual machine, with SELinux enforcing.
    Machine,
}

impl Suite {
    /// The suites whose versions stay as they are, the oldest first.
    pub const STABLE: [Self; 2] = [Self::Bookworm, Self::Trixie];

    /// The suites that `NODE_SUITES` names, or else the stable ones.
    pub fn chosen() -> Vec<Self> {
        let names = std::env::var("NODE_SUITES").unwrap_or_default();
        if names.trim().is_empty() {
            return Self::STABLE.to_vec();
        }
        names.split_whitespace().map(Self::named).collect()
    }

    fn named(name: &str) -> Self {
        let all = [
            Self::Bookworm,
            Self::Trixie,
            Self::Forky,
            Self::Experimental,
            Self::Machine,
        ];
        let found = all.into_iter().find(|suite| suite.name() == name);
        found.unwrap_or_else(|| panic!("NODE_SUITES names `{name}`, which is no suite"))
    }

    /// The script that boots its nodes.
    fn script(self) -> &'static str {
        match self {
            Self::Machine => "molecule-equivalent-tests/lab/machine",
            _ => "molecule-equivalent-tests/lab/node",
        }
    }

    /// Its name, which is Debian's.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bookworm => "bookworm",
            Self::Trixie => "trixie",
            Self::Forky => "forky",
            Self::Experimental => "experimental",
            Self::Machine => "machine",
        }
    }
}

/// A booted node, with systemd and Podman. Dropping it destroys it.
pub struct Node {
    /// The name that `lab/node` knows it by.
    pub name: String,
    pub suite: Suite,
    /// The host's path of the binary that it runs as `container-manage`.
    pub binary: PathBuf,
    /// Who runs its scripts. `None` is root.
    pub user: Option<User>,
    /// Whether it is another value's node, as seen by another user. Dropping it destroys nothing.
    is_borrowed: bool,
}

/// An ordinary user of a node.
#[derive(Clone, Copy)]
pub struct User {
    pub name: &'static str,
    pub uid: u32,
}

/// How a script ended, and what it printed, without trailing white space.
#[derive(Debug)]
pub struct Output {
    /// The exit code, or -1 after a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// The absolute form of the path in a variable, unless that is unset or empty.
pub fn path_from_env(variable: &str) -> Option<PathBuf> {
    let value = std::env::var_os(variable).filter(|value| !value.is_empty())?;
    Some(std::path::absolute(value).unwrap())
}

/// The binary under test: `TESTED_BINARY`, or else the one that Cargo built.
pub fn tested_binary() -> PathBuf {
    path_from_env("TESTED_BINARY").unwrap_or_else(|| BUILT_BINARY.into())
}

/// The host's directory for nodes and their base file systems.
pub fn lab_root() -> PathBuf {
    path_from_env("LAB_ROOT").unwrap_or_else(|| "/var/tmp/container-manage-lab".into())
}

/// Runs one of the project's scripts on the host.
fn attempt_on_host(script: &str, arguments: &[&str]) -> Output {
    let output = Command::new(Path::new(PROJECT).join(script))
        .args(arguments)
        .current_dir(PROJECT)
        .stdin(Stdio::null())
        .output()
        .unwrap();
    Output {
        code: output.status.code().unwrap_or(-1),
        stdout: String::from_utf8_lossy(&output.stdout).trim_end().into(),
        stderr: String::from_utf8_lossy(&output.stderr).trim_end().into(),
    }
}

/// Runs one of the project's scripts on the host, and expects success.
#[track_caller]
pub fn on_host(script: &str, arguments: &[&str]) {
    let output = attempt_on_host(script, arguments);
    assert_eq!(
        output.code, 0,
        "{script} {arguments:?}: {}{}",
        output.stdout, output.stderr
    );
}

/// Downloads the role that container-manage replaces, once. Nodes see it in `/original`.
pub fn fetch_original() {
    let dir = lab_root().join("original");
    on_host(
        "molecule-equivalent-tests/lab/fetch-original",
        &[dir.to_str().unwrap()],
    );
}

impl Node {
    /// Boots a fresh node. It has `binary` as `/build/container-manage`, and on its `PATH`.
    pub fn boot(suite: Suite, binary: &Path) -> Self {
        static BOOTED: AtomicU32 = AtomicU32::new(0);
        let number = BOOTED.fetch_add(1, Ordering::Relaxed);
        let node = Self {
            name: format!("{}-{number}", std::process::id()),
            suite,
            binary: binary.to_owned(),
            user: None,
            is_borrowed: false,
        };
        let original = lab_root().join("original");
        std::fs::create_dir_all(&original).unwrap();
        on_host(
            suite.script(),
            &[
                "up",
                &node.name,
                suite.name(),
                &format!("{PROJECT}:/project"),
                &format!("{}:/build/container-manage", binary.display()),
                &format!("{}:/original", original.display()),
            ],
        );
        node.sh("ln -s /build/container-manage /usr/local/bin/");
        if suite == Suite::Machine {
            // An installed program has this label. With any other, the daemon stays in init's
            // domain.
            node.sh("chcon -t bin_t /build/container-manage");
        }
        node
    }

    /// Adds a lingering user who has the lab's images, and gives the node as that user has it.
    pub fn add_user(&self, user: User) -> Self {
        let User { name, uid } = user;
        self.sh(&format!(
            "/project/molecule-equivalent-tests/lab/add-user {name} {uid}"
        ));
        self.seen_by(Some(user))
    }

    /// The same node, with scripts that root runs.
    pub fn as_root(&self) -> Self {
        self.seen_by(None)
    }

    /// Takes the lab's `default_ulimits` out of containers.conf. On Podman 4 a user is warned of it.
    pub fn drop_default_ulimits(&self) {
        self.as_root()
            .sh("sed -i /default_ulimits/d /etc/containers/containers.conf");
    }

    fn seen_by(&self, user: Option<User>) -> Self {
        Self {
            name: self.name.clone(),
            suite: self.suite,
            binary: self.binary.clone(),
            user,
            is_borrowed: true,
        }
    }

    /// Shuts down in order, and boots from the same disk.
    #[track_caller]
    pub fn reboot(&self) {
        on_host(self.suite.script(), &["reboot", &self.name]);
        self.await_users_boot();
    }

    /// Kills every process at once, and boots from the same disk.
    #[track_caller]
    pub fn crash(&self) {
        on_host(self.suite.script(), &["crash", &self.name]);
        self.await_users_boot();
    }

    /// The system's boot does not wait for a user's.
    fn await_users_boot(&self) {
        if self.user.is_some() {
            self.sh("await 'systemctl is-system-running | grep -e running -e degraded'");
        }
    }

    /// Runs a Bash script in `/lab`. It stops at the first command that fails.
    pub fn attempt(&self, script: &str) -> Output {
        let patience = std::env::var("AWAIT_SECONDS").unwrap_or_else(|_| "120".into());
        let mut words = vec!["exec", &self.name];
        let mut places = AS_ROOT;
        if let Some(User { name, .. }) = self.user {
            // Nobody logs in.
            words.extend([
                "setpriv",
                "--reset-env",
                "--init-groups",
                "--reuid",
                name,
                "--regid",
                name,
            ]);
            places = AS_USER;
        }
        let script = format!("AWAIT_SECONDS={patience}{places}{PRELUDE}{script}");
        words.extend(["bash", "-ec", &script]);
        attempt_on_host(self.suite.script(), &words)
    }

    /// Runs a script that must succeed, and gives its standard output.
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

    /// Where a path under the node's `/lab` is on the host. A virtual machine shares none.
    pub fn path(&self, relative: &str) -> PathBuf {
        let node_dir = lab_root().join("nodes").join(&self.name);
        node_dir.join("lab").join(relative)
    }

    /// Writes a file under `/lab`, and makes its directory.
    pub fn write(&self, relative: &str, text: &str) {
        if self.suite == Suite::Machine {
            let [path, text] = [relative, text].map(|word| shlex::try_quote(word).unwrap());
            self.sh(&format!(
                "mkdir -p \"$(dirname {path})\"; printf %s {text} >{path}; sync {path}"
            ));
            return;
        }
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
        if let Some(User { uid, .. }) = self.user {
            for part in Path::new(relative).ancestors() {
                chown(self.path("").join(part), Some(uid), Some(uid)).unwrap();
            }
        }
    }

    /// Copies one of the host's programs to `/lab/NAME`.
    pub fn copy_program(&self, program: &Path, name: &str) {
        // Another thread's fork would inherit a file that we wrote, and keep it from being run.
        let status = Command::new("cp")
            .arg(program)
            .arg(self.path(name))
            .status();
        assert!(status.unwrap().success(), "cannot copy {program:?}");
    }

    /// Installs the original role, and lets it set up its shutdown units.
    pub fn prepare_original(&self) {
        fetch_original();
        self.write("prepare.yml", SHUTDOWN_PLAY);
        self.sh(&format!("{PLAYBOOK} original prepare.yml"));
    }

    /// The command that runs the role over each step. `whose` is as for `lab/playbook`.
    pub fn role_command(&self, whose: &str, arguments: &str) -> String {
        self.write("role.yml", ROLE_PLAY);
        format!("{PLAYBOOK} {whose} role.yml {arguments}")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.is_borrowed {
            return;
        }
        if std::thread::panicking() && std::env::var_os("KEEP_NODES").is_some() {
            eprintln!("kept: {} exec {} bash", self.suite.script(), self.name);
            return;
        }
        attempt_on_host(self.suite.script(), &["down", &self.name]);
    }
}
