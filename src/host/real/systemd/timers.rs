//! The timers of scheduled jobs.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use chrono::{DateTime, NaiveDateTime, Utc};

use super::Systemd;
use super::files::UnitDirs;
use crate::compat::flavor::container_of;
use crate::host::Result;
use crate::host::init::{Init, InitWriter};
use crate::host::real::atomic;
use crate::host::real::podman::program::ask;
use crate::spec::names::timer_of;
use crate::spec::realm::Realm;
use crate::spec::unit_file::ScheduleFiles;
use crate::spec::unit_file::schedule::{
    render_restoration, render_trigger, result_file, trigger_of,
};

/// The target that starts timers at boot.
pub const TIMERS_TARGET: &str = "timers.target";

impl Systemd {
    fn restoration_drop_in(&self, unit: &str) -> PathBuf {
        self.files
            .path(&format!("{unit}.d"))
            .join("container-manage-restore.conf")
    }

    /// Writes those of a scheduled job's files that differ. The timer's own says by its time since
    /// when its calendar holds, and comes last because it tells that the rest is there.
    pub(super) fn write_schedule_files(&self, unit: &str, texts: &ScheduleFiles) -> Result<()> {
        let name = container_of(unit).unwrap_or_default();
        let restoration = render_restoration(name, &own_program(), &self.own_flags, &self.realm);
        let (trigger, timer) = (trigger_of(unit), timer_of(unit));
        for (path, text, stale) in [
            (self.restoration_drop_in(unit), &restoration, unit),
            (self.files.path(unit), &texts.service, unit),
            (
                self.files.path(&trigger),
                &render_trigger(unit, &self.realm),
                &trigger,
            ),
            (self.files.path(&timer), &texts.timer, &timer),
        ] {
            self.update_file(&path, text, stale)?;
        }
        Ok(())
    }

    /// Enables and starts a timer, so that it next goes off at a time that is still to come.
    ///
    /// systemd counts from the timer's previous start for as long as it has the unit in memory, and
    /// goes off at once if a time has passed since. It forgets a stopped timer that nothing wants.
    pub(super) async fn start_timer(&self, unit: &str) -> Result<()> {
        let timer = timer_of(unit);
        if self.state(&timer).await?.is_down() {
            let link = self.files.wants_link(TIMERS_TARGET, &timer);
            self.change_files(Some(&timer), || atomic::remove(&link))?;
            self.reload().await?;
        }
        self.change_files(None, || self.link_into(TIMERS_TARGET, &timer))?;
        self.start_own(&timer).await
    }

    /// Stops and deletes a job's timer, with all that serves it.
    pub(super) async fn remove_timer(&self, unit: &str) -> Result<()> {
        let (trigger, timer) = (trigger_of(unit), timer_of(unit));
        self.stop(&timer).await?;
        self.stop(&trigger).await?;
        self.forget_failure(&trigger).await?;
        self.change_files(Some(unit), || {
            atomic::remove(&self.files.path(&trigger))?;
            atomic::remove_with_dir(&self.restoration_drop_in(unit))
        })?;
        atomic::remove(&result_file(
            container_of(unit).unwrap_or_default(),
            &self.realm,
        ))?;
        self.delete(&timer).await
    }
}

/// This program's path, unless somebody else could put another program there.
fn own_program() -> String {
    let user = rustix::process::geteuid().as_raw();
    let is_guarded = |part: &Path| {
        let metadata = part.metadata();
        metadata.is_ok_and(|found| [0, user].contains(&found.uid()) && found.mode() & 0o022 == 0)
    };
    match std::env::current_exe() {
        Ok(path) if path.ancestors().all(is_guarded) => path.display().to_string(),
        _ => "container-manage".to_owned(),
    }
}

/// As `Init::first_due`.
pub fn first_due(
    files: &UnitDirs,
    unit: &str,
    calendar: &str,
    since: DateTime<Utc>,
) -> Option<DateTime<Utc>> {
    let written = files.path(&timer_of(unit)).metadata().ok()?.modified();
    next_time(&files.realm, calendar, since.max(written.ok()?.into()))
}

/// As `Init::next_time`.
pub fn next_time(realm: &Realm, calendar: &str, since: DateTime<Utc>) -> Option<DateTime<Utc>> {
    let base = format!("--base-time=@{}", since.timestamp());
    let said = ask(
        realm,
        "systemd-analyze",
        &["calendar", &base, "--", calendar],
        &[],
    )?;
    elapse_in(&said.output)
}

/// The time is given in the node's zone, and once more in UTC if that is another.
fn elapse_in(report: &str) -> Option<DateTime<Utc>> {
    report.lines().find_map(|line| {
        let (heading, time) = line.trim().split_once(": ")?;
        let time = NaiveDateTime::parse_from_str(time, "%a %F %T UTC").ok()?;
        matches!(heading, "Next elapse" | "(in UTC)").then(|| time.and_utc())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_elapse_is_read_in_any_zone() {
        let expected = "2030-01-01T02:00:00Z".parse().ok();
        let form = "Normalized form: Tue 2030-01-01 01:00:00 UTC\n";
        let in_utc = format!("{form}    Next elapse: Tue 2030-01-01 02:00:00 UTC\n");
        assert_eq!(elapse_in(&in_utc), expected);
        let elsewhere = "    Next elapse: Tue 2030-01-01 03:00:00 CET
       (in UTC): Tue 2030-01-01 02:00:00 UTC";
        assert_eq!(elapse_in(elsewhere), expected);
        assert_eq!(elapse_in(&format!("{form}    Next elapse: never")), None);
    }
}
