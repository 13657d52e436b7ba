//! The contract's rig on the machine that the tests run on, which must be a disposable node.

use std::any::Any;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use tempfile::TempDir;

use super::support::{IMAGE, Rig};
use crate::compat::timers::legacy_healthcheck;
use crate::host::Host;
use crate::host::real::{Access, connect};
use crate::spec::realm::Realm;

/// This machine, and a directory for the state and the host's files.
pub struct RealRig(TempDir);

/// Runs a script, and gives what it printed.
fn sh(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{script}: {complaint}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

impl RealRig {
    /// Removes what an earlier test left: every container, and every unit of ours.
    pub fn new() -> Self {
        assert!(
            std::env::var_os("DISPOSABLE_NODE").is_some(),
            "this removes every container: run it on a disposable node, with DISPOSABLE_NODE=1"
        );
        sh(&format!(
            "cd {unit_dir}
            if [ -n \"$(find . -name 'tripleo_*')\" ]; then
                systemctl stop 'tripleo_*'
                rm -rf tripleo_* */tripleo_*
                systemctl daemon-reload
                systemctl reset-failed
            fi
            # An owner cannot go before its guests.
            podman rm --all --force --time 0 || podman rm --all --force --time 0
            rm -rf {runtime_dir}",
            unit_dir = Realm::system().unit_dir,
            runtime_dir = Realm::system().runtime_dir
        ));
        Self(tempfile::tempdir().unwrap())
    }
}

impl Rig for RealRig {
    async fn host(&self) -> Host {
        let access = Access {
            podman_socket: Realm::system().podman_socket.into(),
            realm: Rc::default(),
            state_dir: self.0.path().join("state"),
            call_timeout: Duration::from_secs(60),
            pull_timeout: Duration::from_secs(300),
            is_sandboxed: false,
        };
        connect(&access).await.unwrap()
    }

    fn image_with_volume(&self) -> &'static str {
        let name = "localhost/contract:volume";
        sh(&format!(
            "podman image exists {name} && exit
            podman create --name source --net none {IMAGE} true
            podman commit --change 'VOLUME /data/' source {name}
            podman rm source"
        ));
        name
    }

    fn plant_remnant(&self, name: &str) {
        // The database goes back to before the container was created.
        let copy = self.0.path().join("database");
        sh(&format!(
            "systemctl stop podman.service
            db=$(find /var/lib/containers/storage -maxdepth 2 -name db.sql -o -name bolt_state.db)
            cp $db {copy}
            podman create --name {name} --net none {IMAGE} true
            cp {copy} $db",
            copy = copy.display()
        ));
    }

    fn lose_layer(&self, name: &str) {
        sh(&format!(
            "upper=$(podman inspect --format '{{{{.GraphDriver.Data.UpperDir}}}}' {name})
            truncate --size 0 $upper/../lower $upper/../link"
        ));
    }

    fn kill(&self, name: &str) {
        sh(&format!("podman kill {name}"));
    }

    fn pause(&self, name: &str) {
        sh(&format!("podman pause {name}"));
    }

    fn has_volume(&self, name: &str) -> bool {
        sh("podman volume ls --quiet")
            .lines()
            .any(|line| line == name)
    }

    fn plant_legacy_timer(&self, unit: &str) {
        let [timer, service] = legacy_healthcheck(unit);
        sh(&format!(
            "cd {unit_dir}
            printf '[Service]\\nType=oneshot\\nExecStart=/bin/true\\n' >{service}
            printf '[Timer]\\nOnActiveSec=1h\\n' >{timer}
            systemctl add-requires {unit} {timer}
            systemctl start {timer}",
            unit_dir = Realm::system().unit_dir
        ));
    }

    fn write_file(&self, relative: &str, content: &str) -> PathBuf {
        let path = self.0.path().join(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn open_for_writing(&self, path: &Path) -> Box<dyn Any> {
        Box::new(fs::OpenOptions::new().append(true).open(path).unwrap())
    }
}
