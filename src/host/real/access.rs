//! What it takes to reach the node.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::podman::program::ask;
use crate::host::{Error, Result};
use crate::spec::realm::{Realm, User};

/// Where the node's services are, and how long each may take to answer.
#[derive(Clone, Debug)]
pub struct Access {
    pub realm: Rc<Realm>,
    pub podman_socket: PathBuf,
    pub state_dir: PathBuf,
    pub call_timeout: Duration,
    pub pull_timeout: Duration,
    /// Whether this process may be in a unit that forbids what `podman` needs, as the daemon's
    /// does.
    pub is_sandboxed: bool,
}

impl Access {
    /// The flags that give another process the same realm, Podman and state.
    pub(super) fn flags(&self) -> Vec<String> {
        let mut flags = Vec::from_iter(self.realm.is_rootless().then(|| "--rootless".to_owned()));
        for (flag, path) in [
            ("--state-dir", &self.state_dir),
            ("--podman-socket", &self.podman_socket),
        ] {
            let whole = std::path::absolute(path).unwrap_or_else(|_| path.clone());
            flags.push(format!("{flag}={}", whole.display()));
        }
        flags
    }
}

/// Fails, with the remedy, unless this process is the realm's owner and its systemd runs.
pub fn require_rights(realm: &Realm) -> Result<()> {
    let is_root = rustix::process::geteuid().is_root();
    let message = match &realm.user {
        None if is_root => return Ok(()),
        None => {
            "this needs root: run it with sudo, or with `become: true` in Ansible; for your own \
                 containers pass --rootless, or set CONTAINER_MANAGE_ROOTLESS=1"
                .to_owned()
        }
        Some(_) if is_root => {
            "--rootless is for an ordinary user's own containers: run it without \
                               sudo, or with `become_user` in Ansible"
                .to_owned()
        }
        Some(_) if Path::new(&realm.systemd_runtime_dir).is_dir() => return Ok(()),
        Some(user) => format!(
            "no systemd runs for {0}: run `sudo loginctl enable-linger {0}`",
            user.name
        ),
    };
    Err(Error::new(message))
}

/// Whoever runs this process. The node's user database gives the home, as it does to systemd: after
/// `su` or `sudo`, `HOME` may still be the caller's.
pub fn current_user() -> Result<User> {
    let uid = rustix::process::geteuid().as_raw();
    let said = ask(
        &Realm::system(),
        "getent",
        &["passwd", &uid.to_string()],
        &[],
    );
    let entry = said.map(|said| said.output).unwrap_or_default();
    let fields: Vec<&str> = entry.split(':').collect();
    let [name, _, _, _, _, home, ..] = fields[..] else {
        return Err(Error::new(format!(
            "`getent passwd {uid}` finds no account: --rootless needs one with a home directory"
        )));
    };
    Ok(User {
        name: name.to_owned(),
        uid,
        gid: rustix::process::getegid().as_raw(),
        home: home.to_owned(),
        config_home: xdg_dir("XDG_CONFIG_HOME", home, ".config"),
        state_home: xdg_dir("XDG_STATE_HOME", home, ".local/state"),
    })
}

/// By the XDG specification, a value that is no absolute path counts as unset.
fn xdg_dir(variable: &str, home: &str, default: &str) -> String {
    match std::env::var(variable) {
        Ok(dir) if dir.starts_with('/') => dir.trim_end_matches('/').to_owned(),
        _ => format!("{}/{default}", home.trim_end_matches('/')),
    }
}
