//! The units of a scheduled job.
//!
//! A timer remembers a time that comes while its unit runs, and starts the unit again as soon as
//! that has ended, at no time of the calendar. So ours starts a *trigger*, which asks for the job's
//! start and ends at once. systemd merges that request into a run that is under way.

use std::path::{Path, PathBuf};

use super::words::{self, PODMAN};
use super::{
    JOB_HEADER, ScheduleFiles, Section, is_for_unit_section, selector, stop_timeout, unit_section,
};
use crate::compat::flavor::Flavor;
use crate::spec::definition::Definition;
use crate::spec::options::Limit;
use crate::spec::realm::Realm;

/// The job's unit and its timer.
pub fn render(definition: &Definition, flavor: &Flavor, realm: &Realm) -> ScheduleFiles {
    let name = &definition.name;
    let mut about = Section::new("Unit");
    about.add("Description", &format!("{name} schedule"));
    let mut timer = Section::new("Timer");
    if let Some(calendar) = &definition.settings.schedule {
        timer.add("OnCalendar", &calendar.0);
    }
    timer.add("AccuracySec", "1s");
    timer.add("Unit", &trigger_of(&flavor.unit(name)));
    let mut install = Section::new("Install");
    install.add("WantedBy", "timers.target");

    let unit = unit_section(definition, flavor, realm);
    let service = service_section(definition);
    ScheduleFiles {
        service: format!("{JOB_HEADER}\n{}\n{}", unit.0, service.0),
        timer: format!("{JOB_HEADER}\n{}\n{}\n{}", about.0, timer.0, install.0),
    }
}

fn service_section(definition: &Definition) -> Section {
    let name = &definition.name;
    let mut section = Section::new("Service");
    section.add("Type", "oneshot");
    // `start --attach` mixes Podman's errors with the job's output, which has its own log. So
    // `init` sets the container up first, and tells the journal if it cannot.
    let script = format!(
        "id=$({}); {PODMAN} init \"${{id:?there is no container}}\"; \
         exec {PODMAN} start --attach \"$id\" 2>/dev/null",
        find_container(name)
    );
    section.add("ExecStart", &words::shell(&script));
    section.add("StandardOutput", "null");
    section.add("StandardError", "journal");
    let grace = definition.grace_seconds();
    let stop = format!("-{PODMAN} stop -t {grace} {}", selector(name));
    section.add("ExecStopPost", &stop);
    add_job_terms(&mut section, definition);
    section.add("TimeoutStopSec", &stop_timeout(definition));
    section.add_flags(definition, |key| !is_for_unit_section(key));
    section
}

/// How long a job may take, and which exit codes are no failure.
pub(super) fn add_job_terms(section: &mut Section, definition: &Definition) {
    if let Some(limit) = definition.timeout().and_then(Limit::duration) {
        section.add("TimeoutStartSec", &format!("{}ms", limit.as_millis()));
    }
    for code in &definition.settings.exit_codes {
        section.add("SuccessExitStatus", &code.to_string());
    }
}

/// A command that prints the ID of the container with exactly this name.
fn find_container(name: &str) -> String {
    let filter = words::name_filter(name);
    format!("{PODMAN} ps -aq --no-trunc --filter '{filter}'")
}

/// The name of the trigger for a job's unit. With its `@` it is no container's unit.
pub fn trigger_of(unit: &str) -> String {
    format!("container-manage-trigger@{unit}")
}

/// The trigger's file.
pub fn render_trigger(unit: &str, realm: &Realm) -> String {
    let mut about = Section::new("Unit");
    about.add("Description", &format!("Starts {unit}, unless it runs"));
    about.add("StartLimitIntervalSec", "0");
    let mut service = Section::new("Service");
    service.add("Type", "oneshot");
    let start = format!("{} start --no-block {unit}", realm.systemctl);
    service.add("ExecStart", &start);
    format!("{JOB_HEADER}\n{}\n{}", about.0, service.0)
}

/// The file that says how a job's last run went, and by its time when that began.
pub fn result_file(name: &str, realm: &Realm) -> PathBuf {
    Path::new(&realm.key_file).with_file_name(format!("container-manage-runs/{name}"))
}

/// The drop-in that makes a job's container again before a run. `podman system prune` removes every
/// container that does not run, with its networks, and only the record says how to make those. This
/// is the one place where a unit calls this program, and it does so only after such a loss.
/// The container is also all that tells of the last run, so the drop-in keeps a note of each.
///
/// `program` is for a node that has none on its PATH, and `flags` say where the state is.
pub fn render_restoration(name: &str, program: &str, flags: &[String], realm: &Realm) -> String {
    let script = format!(
        "[ -n \"$({})\" ] || exec \"$(command -v container-manage || echo \"$0\")\" \"$@\" >&2",
        find_container(name)
    );
    let mut words = vec![
        program.to_owned(),
        "restore-job".to_owned(),
        name.to_owned(),
    ];
    words.extend_from_slice(flags);
    let mut service = Section::new("Service");
    let line = format!("{} {}", words::shell(&script), words::command_line(&words));
    let file = words::command_line(&[result_file(name, realm).display().to_string()]);
    let begin = words::shell(r#"mkdir -p "${0%/*}" && : >"$0""#);
    let end = words::shell(
        r#"t=$(stat -c %Y "$0") && echo "$SERVICE_RESULT" >"$0" && touch -d "@$t" "$0""#,
    );
    service.add("ExecStartPre", &format!("-{begin} {file}"));
    service.add("ExecStartPre", &line);
    service.add("ExecStopPost", &format!("-{end} {file}"));
    format!("{JOB_HEADER}\n{}", service.0)
}
