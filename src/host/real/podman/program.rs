//! The programs that do what Podman's service cannot. Logins, credential helpers and proxy
//! variables belong to the caller, and work only in the process that pulls.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::File;
use std::io::BufRead;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use chrono::{DateTime, Utc};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use super::{Podman, errors};
use crate::host::engine::PullOptions;
use crate::host::real::Access;
use crate::host::real::retry::within;
use crate::host::real::{atomic, selinux};
use crate::host::{Error, Result};
use crate::spec::realm::Realm;
use crate::spec::revision::Variables;

const AUTH_FILE_VARIABLE: &str = "REGISTRY_AUTH_FILE";

/// The variables that bear on a pull, which a unit does not inherit by itself.
const PULL_VARIABLES: [&str; 10] = [
    AUTH_FILE_VARIABLE,
    "DOCKER_CONFIG",
    "CONTAINERS_REGISTRIES_CONF",
    "PATH",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
];

/// The variables that say which storage or which machine `podman` works on. It must be the one that
/// the service works on, so these are taken from systemd and never from the caller.
pub const STORAGE_VARIABLES: [&str; 8] = [
    "CONTAINERS_CONF",
    "CONTAINERS_CONF_OVERRIDE",
    "CONTAINERS_STORAGE_CONF",
    "CONTAINER_CONNECTION",
    "CONTAINER_HOST",
    "STORAGE_DRIVER",
    "STORAGE_OPTS",
    "XDG_DATA_HOME",
];

impl Podman {
    /// Makes one attempt at a pull, and tells `advanced` how many layers it has begun to copy.
    pub(super) async fn run_pull(
        &self,
        image: &str,
        options: &PullOptions,
        advanced: &dyn Fn(usize),
    ) -> Result<()> {
        let authfile = options.authfile.as_deref();
        if let Some(path) = authfile {
            // Podman would go on without it, and blame the registry.
            std::fs::metadata(path).map_err(|cause| Error::file("read", path, cause))?;
        }
        let tls = options.tls_verify.map(|on| format!("--tls-verify={on}"));
        let mut words = vec!["pull"];
        let platform = options
            .service
            .platform
            .as_ref()
            .map(|it| format!("--platform={it}"));
        words.extend(tls.iter().chain(&platform).map(String::as_str));
        words.extend(["--", image]);
        let variables = Variables::from_iter(
            authfile.map(|it| (AUTH_FILE_VARIABLE.to_owned(), it.display().to_string())),
        );
        let log = new_log(&self.realm)?;
        tokio::select! {
            result = self.run_into(&log, &words, &variables, self.pull_timeout) => result,
            never = count_layers(log.path(), advanced) => match never {},
        }
    }

    /// What keeps Podman from working at all, such as a mistake in its configuration. Its program
    /// can tell that when its service cannot.
    pub async fn complaint(&self) -> Option<Error> {
        self.run(&["info"]).await.err()
    }

    /// Runs `podman` on the node that the socket serves.
    pub(super) async fn run(&self, words: &[&str]) -> Result<()> {
        self.run_into(
            &new_log(&self.realm)?,
            words,
            &Variables::new(),
            self.call_timeout,
        )
        .await
    }

    pub(super) async fn run_into(
        &self,
        log: &NamedTempFile,
        words: &[&str],
        variables: &Variables,
        limit: Duration,
    ) -> Result<()> {
        self.run_program("podman", log, words, variables, limit)
            .await
    }

    /// Runs a program where `podman` would run, and has it write to `log`.
    pub(super) async fn run_program(
        &self,
        program: &str,
        log: &NamedTempFile,
        words: &[&str],
        variables: &Variables,
        limit: Duration,
    ) -> Result<()> {
        let stderr = File::options()
            .append(true)
            .open(log.path())
            .map_err(|cause| Error::io("write", log.path(), cause))?;
        let mut command = if self.is_sandboxed {
            in_its_own_unit(&self.realm, program, log.path(), variables, limit)
        } else {
            Command::from(in_realm(&self.realm, program))
        };
        // What systemd gives to every unit, as `NAME=VALUE`.
        let environment: Vec<String> = self.bus.manager().get("Environment").await?;
        for name in STORAGE_VARIABLES {
            let mut pairs = environment.iter();
            match pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')) {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.envs(variables);
        if program == "podman"
            && words.first() != Some(&"unshare")
            && self.socket != Path::new(&self.realm.podman_socket)
        {
            let mut url = OsString::from("--url=unix://");
            url.push(&self.socket);
            command.arg(url);
        }
        // systemd would fill variables in.
        let literal = |word: &&str| {
            if self.is_sandboxed {
                word.replace('$', "$$")
            } else {
                (*word).to_owned()
            }
        };
        command.args(words.iter().map(literal)).kill_on_drop(true);
        let stdout = stderr
            .try_clone()
            .map_err(|cause| Error::io("write", log.path(), cause))?;
        command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);

        tracing::debug!("podman {}", words.join(" "));
        let status = within(limit, async {
            let status = command.status().await;
            status.map_err(|cause| Error::new(format!("cannot run podman: {cause}")))
        })
        .await?;
        if status.success() {
            return Ok(());
        }
        let bytes =
            std::fs::read(log.path()).map_err(|cause| Error::io("read", log.path(), cause))?;
        let said = error_in(&String::from_utf8_lossy(&bytes));
        Err(errors::reported(
            said.unwrap_or_else(|| format!("podman ended with {status}")),
        ))
    }
}

/// The last lines that a unit has logged since a time.
pub async fn journal(
    realm: &Realm,
    unit: &str,
    since: DateTime<Utc>,
    limit: Duration,
) -> Result<String> {
    let mut command = Command::new("journalctl");
    command.args(["--quiet", "--output=cat", "--lines=100"]);
    let option = if realm.is_rootless() {
        "--user-unit"
    } else {
        "--unit"
    };
    command.arg(format!("{option}={unit}"));
    command.arg(format!(
        "--since=@{}.{:06}",
        since.timestamp(),
        since.timestamp_subsec_micros()
    ));
    within(limit, async {
        let output = command.kill_on_drop(true).output().await;
        let output =
            output.map_err(|cause| Error::new(format!("cannot run journalctl: {cause}")))?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    })
    .await
}

/// A program that finds the realm's Podman and systemd. After `sudo` or `su`, the variables and the
/// working directory may be missing or another user's.
pub fn in_realm(realm: &Realm, program: &str) -> std::process::Command {
    let mut command = std::process::Command::new(program);
    if let Some(user) = &realm.user {
        command.current_dir("/");
        command.env("HOME", &user.home).env("USER", &user.name);
        command.env("XDG_RUNTIME_DIR", &realm.run_dir);
        command.envs(
            realm
                .user_bus()
                .map(|bus| ("DBUS_SESSION_BUS_ADDRESS", bus)),
        );
    }
    command
}

/// Runs `podman` with our terminal and input, and gives its exit code.
pub async fn run_attached(access: &Access, words: &[String], variables: &Variables) -> Result<u8> {
    let failed = |cause: std::io::Error| Error::new(format!("cannot run podman: {cause}"));
    let mut command = Command::from(in_realm(&access.realm, "podman"));
    if access.podman_socket != Path::new(&access.realm.podman_socket) {
        command.arg(format!("--url=unix://{}", access.podman_socket.display()));
    }
    // The terminal sends Ctrl-C to Podman too, and we must outlive it.
    let _ctrl_c = signal(SignalKind::interrupt()).map_err(failed)?;
    let mut terminations = signal(SignalKind::terminate()).map_err(failed)?;
    let mut child = command
        .args(words)
        .envs(variables)
        .spawn()
        .map_err(failed)?;
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
    loop {
        tokio::select! {
            status = child.wait() => {
                let status = status.map_err(failed)?;
                return Ok(status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1) as u8);
            }
            _ = terminations.recv() => drop(pid.map(|pid| kill_process(pid, Signal::TERM))),
        }
    }
}

/// Copies a tree, for as long as `goes_on` says so. `cp` holds `lock` until it ends.
pub(super) fn copy_tree(
    from: &Path,
    to: &Path,
    lock: File,
    mut goes_on: impl FnMut() -> bool,
) -> std::io::Result<()> {
    let mut command = std::process::Command::new("cp");
    command
        .args(["--archive", "--reflink=auto", "--no-target-directory", "--"])
        .args([from, to]);
    let mut child = command
        .env("LC_ALL", "C")
        .stdin(lock)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let errors = child.stderr.take().map(std::io::BufReader::new);
    let (sender, first_error) = std::sync::mpsc::channel();
    // It would go on after an error, through every file of a disk that is full.
    std::thread::spawn(move || sender.send(errors.and_then(|it| it.lines().next()?.ok())));
    let complaint = loop {
        match first_error.recv_timeout(Duration::from_millis(200)) {
            Ok(line) => break line,
            Err(_) if goes_on() => {}
            Err(_) => break Some("it was interrupted".to_owned()),
        }
    };
    if complaint.is_some() {
        child.kill()?;
    }
    match (child.wait()?, complaint) {
        (status, None) if status.success() => Ok(()),
        (status, complaint) => Err(std::io::Error::other(
            complaint.unwrap_or(format!("cp ended with {status}")),
        )),
    }
}

/// What a program has printed.
pub struct Said {
    pub output: String,
    pub errors: String,
}

/// Runs a program that changes nothing and ends at once. `None` if there is no such program.
pub fn ask(
    realm: &Realm,
    program: &str,
    arguments: &[&str],
    variables: &[(&str, &Path)],
) -> Option<Said> {
    let mut command = in_realm(realm, program);
    command.args(arguments).envs(variables.iter().copied());
    let said = command.stdin(Stdio::null()).output().ok()?;
    Some(Said {
        output: String::from_utf8_lossy(&said.stdout).into_owned(),
        errors: String::from_utf8_lossy(&said.stderr).into_owned(),
    })
}

/// Passes what a program prints to `sink`, line by line, until it ends or `sink` says false.
pub async fn read_lines(
    realm: &Realm,
    program: &str,
    arguments: &[String],
    sink: &mut dyn FnMut(&str) -> bool,
) -> Result<()> {
    let failed = |cause| Error::new(format!("cannot run {program}: {cause}"));
    let mut command = Command::from(in_realm(realm, program));
    command
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.kill_on_drop(true).spawn().map_err(failed)?;
    let Some(output) = child.stdout.take() else {
        return Ok(());
    };
    let mut lines = BufReader::new(output).lines();
    while lines
        .next_line()
        .await
        .map_err(failed)?
        .is_some_and(|line| sink(&line))
    {}
    Ok(())
}

/// A file for what Podman says, which is deleted when it is dropped.
pub(super) fn new_log(realm: &Realm) -> Result<NamedTempFile> {
    let dir = Path::new(&realm.runtime_dir);
    atomic::create_dirs(dir, 0o755)?;
    NamedTempFile::new_in(dir).map_err(|cause| Error::io("write in", dir, cause))
}

/// Follows a pull's log. Without a terminal, Podman tells only when it begins a layer.
async fn count_layers(log: &Path, advanced: &dyn Fn(usize)) -> Infallible {
    let mut told = 0;
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let text = std::fs::read_to_string(log).unwrap_or_default();
        let layers = text.matches("Copying blob").count();
        if layers > told {
            told = layers;
            advanced(layers);
        }
    }
}

/// Gives a new tree the SELinux labels that the policy has for it. Podman works with the inherited
/// ones too, so a failure is only logged.
pub async fn relabel(dir: &Path) {
    if !selinux::is_enabled() {
        return;
    }
    let mut command = Command::new("/sbin/restorecon");
    let output = command.arg("-R").arg(dir).kill_on_drop(true).output().await;
    if !output.as_ref().is_ok_and(|output| output.status.success()) {
        tracing::warn!("cannot relabel {0}: run `restorecon -R {0}`", dir.display());
    }
}

/// `podman`, in a unit that has neither our sandbox nor our limits. It writes to a file, because
/// SELinux does not let a pipe through the system bus.
fn in_its_own_unit(
    realm: &Realm,
    program: &str,
    log: &Path,
    variables: &Variables,
    limit: Duration,
) -> Command {
    let mut command = Command::from(in_realm(realm, "systemd-run"));
    command.args(realm.is_rootless().then_some("--user"));
    command.args(["--quiet", "--wait", "--collect"]);
    command.arg(format!("--property=StandardError=append:{}", log.display()));
    command.arg(format!("--property=RuntimeMaxSec={}", limit.as_secs() + 1));
    command.arg(format!(
        "--property=StandardOutput=append:{}",
        log.display()
    ));
    let inherited = PULL_VARIABLES
        .into_iter()
        .filter(|name| std::env::var_os(name).is_some());
    for name in inherited.chain(variables.keys().map(String::as_str)) {
        // The value comes from the environment, so a proxy's password is on no command line.
        command.arg(format!("--setenv={name}"));
    }
    // SELinux lets `env` run programs that it denies to systemd.
    command
        .args((program != "podman").then_some("/usr/bin/env"))
        .arg(program);
    command
}

/// Podman's last word on one line, without the warnings before it.
fn error_in(output: &str) -> Option<String> {
    // A warning may quote an error too, but not at the start of its line.
    let start = output.find("\nError: ").map_or(0, |newline| newline + 1);
    let error = output[start..].trim_start_matches("Error: ");
    let words: Vec<&str> = error.split_whitespace().collect();
    (!words.is_empty()).then(|| words.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_registry_that_was_tried_is_in_the_error() {
        let output = "WARN[0000] Failed, retrying. Error: no\nError: 2 errors occurred:\n * a: no\n * b: no\n";
        assert_eq!(
            error_in(output).as_deref(),
            Some("2 errors occurred: * a: no * b: no")
        );
        assert_eq!(error_in("Error: no\n").as_deref(), Some("no"));
        assert_eq!(error_in(" \n"), None);
    }
}
