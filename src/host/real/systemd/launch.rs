//! Commands that run as transient units, and so outlive this process and are free of its sandbox.

use std::time::{Duration, SystemTime};

use zbus::{OwnedObjectPath, Variant};

use super::Systemd;
use crate::host::Result;
use crate::host::init::Launch;
use crate::host::real::{atomic, own_program};
use crate::spec::unit_file;

/// A guard waits as long as a run may take, and this only keeps a stuck one from staying for ever.
const GUARD_LIMIT: Duration = Duration::from_secs(7 * 24 * 3600);

/// It must not look like a container's unit.
const BOOT_GUARD: &str = "cm-boot-guard.service";

const ENV: &str = "/usr/bin/env";

fn new_unit_name(purpose: &str) -> String {
    let serial = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_nanos();
    format!("container-manage-{purpose}-{serial:x}.service")
}

impl Systemd {
    pub(super) async fn start_transient(&self, launch: &Launch) -> Result<()> {
        self.start_transient_as(&new_unit_name(launch.purpose), launch)
            .await
    }

    async fn start_transient_as(&self, unit: &str, launch: &Launch) -> Result<()> {
        // `env` searches the path, and SELinux lets it run programs that it denies to systemd.
        let mut words = vec![ENV.to_owned(), "--".to_owned()];
        // `ExecStartEx` could switch variables off, but systemd 252 cannot read that again at a reload.
        words.extend(launch.command.iter().map(|word| word.replace('$', "$$")));
        let mut properties = vec![
            (
                "Description",
                Variant::from(format!("container-manage {}", launch.purpose)),
            ),
            (
                "SyslogIdentifier",
                Variant::from(format!("container-manage-{}", launch.purpose)),
            ),
            ("ExecStart", Variant::from(vec![(ENV, words, false)])),
            ("CollectMode", Variant::from("inactive-or-failed")),
            (
                "RuntimeMaxUSec",
                Variant::from(launch.limit.as_secs() * 1_000_000),
            ),
            ("StandardInput", Variant::from("data")),
            ("StandardInputData", Variant::from(launch.input.as_bytes())),
        ];
        if launch.dir.is_absolute() {
            properties.push((
                "WorkingDirectory",
                Variant::from(format!("-{}", launch.dir.display())),
            ));
        }
        let companions: Vec<(&str, Vec<(&str, Variant)>)> = Vec::new();
        let arguments = (unit, "fail", properties, companions);
        let what = format!("start {unit}");
        self.bus
            .call::<OwnedObjectPath>(&what, "StartTransientUnit", &arguments)
            .await
            .map(drop)
    }

    pub(super) async fn start_guard(&self) -> Result<()> {
        if self.guard.borrow().is_some() {
            return Ok(());
        }
        let unit = new_unit_name("guard");
        self.guard.replace(Some(unit.clone()));
        let command = self.own_command(&["guard"])?.split_off(1);
        let launch = Launch {
            purpose: "guard",
            command,
            limit: GUARD_LIMIT,
            ..Launch::default()
        };
        self.start_transient_as(&unit, &launch).await
    }

    /// The words that run this program on this node's state, with these arguments.
    pub(super) fn own_command(&self, arguments: &[&str]) -> Result<Vec<String>> {
        let program = own_program()?;
        let words = [&[ENV, &program], arguments].concat();
        Ok(words
            .into_iter()
            .map(str::to_owned)
            .chain(self.own_flags.iter().cloned())
            .collect())
    }

    pub(super) fn set_boot_guard(&self, is_on: bool) -> Result<()> {
        let path = self.files.path(BOOT_GUARD);
        if !is_on && !path.exists() {
            return Ok(());
        }
        if !is_on {
            atomic::remove(&self.files.wants_link(self.realm.boot_target, BOOT_GUARD))?;
            return self.change_files(None, || atomic::remove(&path));
        }
        let command = self.own_command(&["guard"])?;
        self.update_file(&path, &unit_file::boot_guard(&command), BOOT_GUARD)?;
        self.change_files(None, || self.link_into(self.realm.boot_target, BOOT_GUARD))
    }

    pub(super) async fn stop_guard(&self) -> Result<()> {
        let Some(unit) = self.guard.take() else {
            return Ok(());
        };
        let what = format!("stop {unit}");
        self.bus
            .call::<OwnedObjectPath>(&what, "StopUnit", &(unit, "replace"))
            .await
            .map(drop)
    }
}
