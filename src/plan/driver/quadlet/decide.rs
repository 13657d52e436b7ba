//! Whether a Quadlet unit is installed, restarted, started or kept.

use super::predecessor::predecessor;
use crate::host::container::{Container, Health};
use crate::host::unit::UnitState;
use crate::observe::Snapshot;
use crate::plan::decide::{Change, Decision, Subject, reason_to_repeat};
use crate::plan::driver::quadlet::{drift, files};
use crate::plan::operation::QuadletOperation;
use crate::plan::reason::{Names, Reason};
use crate::spec::definition::Definition;
use crate::spec::quadlet::{Files, Form, Quadlet, Role, pin};
use crate::spec::step::Step;
use crate::state::{HoldReason, Outcome, Record};

/// A Quadlet file that is being decided.
pub(super) struct Unit<'a> {
    pub subject: &'a Subject<'a>,
    pub quadlet: &'a Quadlet,
    /// What was last applied under its name, if that was a Quadlet file.
    pub applied: Option<(&'a Record, &'a Quadlet)>,
    pub container: Option<&'a Container>,
    /// What is to be installed.
    pub files: Files,
}

/// What is to become of a Quadlet unit.
pub fn decide(subject: &Subject<'_>, quadlet: &Quadlet) -> Decision {
    let snapshot = subject.snapshot;
    let record = subject.record.or_else(|| applied_elsewhere(subject));
    let unit = Unit {
        applied: record.and_then(|record| Some((record, record.definition().quadlet()?))),
        container: snapshot.container_of(&quadlet.runner),
        files: files::wanted(subject.step, &subject.wanted, quadlet, snapshot),
        subject,
        quadlet,
    };
    if subject.step.goal.is_healing() {
        return unit.heal();
    }
    if let Some(reason) = unit.conflict() {
        return subject.decision(Change::Conflict, reason);
    }
    let mut decision = match quadlet.runner.role {
        _ if !unit.is_to_be_started() => unit.decide_idle(),
        Role::Job => unit.decide_job(),
        _ => unit.decide_lasting(),
    };
    if !matches!(
        decision.change,
        Change::Keep | Change::Adopt | Change::UpdateUnit
    ) && let Some(reason) = unit.id_conflict()
    {
        return subject.decision(Change::Conflict, reason);
    }
    decision.warnings.extend(unit.warnings(decision.change));
    decision
}

/// Whether a run of this step starts it.
pub(super) fn is_started(quadlet: &Quadlet, step: &Step, snapshot: &Snapshot) -> bool {
    // A rollback ends the stops of what it brings back. The undoing of a rotation does not.
    let entry = snapshot.entry_of_unit(&quadlet.runner.unit);
    let stays_stopped = step.goal.goes_back()
        && snapshot.unit(&quadlet.runner.unit).state.is_down()
        && entry.is_some_and(|name| snapshot.state.is_stopped(name));
    !is_only_installed(quadlet, step) && !snapshot.is_passed_over(quadlet) && !stays_stopped
}

/// A rollback runs no job.
fn is_only_installed(quadlet: &Quadlet, step: &Step) -> bool {
    let role = quadlet.runner.role;
    role == Role::OnCall || (role == Role::Job && step.goal.goes_back())
}

fn applied_elsewhere<'a>(subject: &Subject<'a>) -> Option<&'a Record> {
    let (record, _) = subject
        .snapshot
        .state
        .applied_quadlet(subject.wanted.name())?;
    Some(record)
}

impl Unit<'_> {
    fn decision(&self, change: Change, reason: Reason) -> Decision {
        self.subject.decision(change, reason)
    }

    pub fn is_installed(&self) -> bool {
        self.subject
            .snapshot
            .quadlet_files
            .contains_key(&self.quadlet.file_name)
    }

    /// Healing writes no file, since an operator may have edited one on purpose.
    fn heal(&self) -> Decision {
        let runner = &self.quadlet.runner;
        let unit = self.subject.unit();
        let is_owed = self.applied.is_some_and(|(record, _)| record.is_start_owed);
        let is_due = match runner.role {
            Role::Job | Role::OnCall => false,
            Role::Resource => !drift::is_up(self.quadlet, self.subject.snapshot),
            Role::Service => {
                unit.state == UnitState::Failed
                    || (is_owed && unit.state.is_down())
                    || self.has_withdrawn_secret()
            }
        };
        if !is_due
            || !self.is_to_be_started()
            || !self.is_installed()
            || !unit.loaded
            || unit.text.is_some()
        {
            return self.decision(Change::Leave, Reason::NothingToRestore);
        }
        self.start()
    }

    /// Whether its update has gone back before its secret did, and a kill has come before its restart.
    fn has_withdrawn_secret(&self) -> bool {
        let Subject {
            snapshot, wanted, ..
        } = self.subject;
        snapshot.state.holds_on(wanted).has(HoldReason::RolledBack)
            && self.doubtful_secrets().next().is_some()
    }

    fn is_to_be_started(&self) -> bool {
        is_started(self.quadlet, self.subject.step, self.subject.snapshot)
    }

    /// A unit that a run only installs. Whatever starts it next gets the new version.
    fn decide_idle(&self) -> Decision {
        let changed = [self.changed_keys(), self.changed_inputs()].concat();
        let is_cut_short = self.applied.is_some_and(|(record, _)| record.is_start_owed);
        if !self.subject.snapshot.has_had(self.quadlet) || is_cut_short {
            return self.decision(Change::CreateService, Reason::New);
        }
        if changed.is_empty() {
            return self.keep();
        }
        let mut decision = self.decision(Change::ReplaceService, Reason::Changed(Names(changed)));
        if !self.subject.unit().state.is_down() && self.quadlet.runner.role != Role::Job {
            let name = self.subject.wanted.name();
            decision.warnings.push(format!(
                "{name} is running, and gets this change when it is next started"
            ));
        }
        decision
    }

    fn decide_lasting(&self) -> Decision {
        let subject = self.subject;
        let snapshot = subject.snapshot;
        if let Some(old) = predecessor(self.quadlet, snapshot) {
            return self.decision(Change::ReplaceService, Reason::MovesToQuadlet(old.name));
        }
        let is_up = drift::is_up(self.quadlet, snapshot);
        if let Some((_, old)) = self.applied
            && old.file_name != self.quadlet.file_name
            && old.form == self.quadlet.form
        {
            return self.replace(Reason::Changed(Names(vec!["its file's name".to_owned()])));
        }
        // A first start would leave a network that is there as it is.
        if !snapshot.has_had(self.quadlet)
            && subject.unit().state.is_down()
            && !drift::has_other_subnet(self.quadlet, snapshot)
        {
            let reason = if self.applied.is_some() {
                Reason::UnitMissing
            } else {
                Reason::New
            };
            return self.decision(Change::CreateService, reason);
        }
        if let Some(reason) = self.reason_to_restart() {
            if snapshot.has_unmet_condition(self.quadlet) {
                return self.decision(Change::Conflict, Reason::ConditionUnmet);
            }
            if let Some(member) = self.held_member() {
                return self.decision(Change::Leave, Reason::MemberHeld(member.name.clone()));
            }
            let is_instance = self.quadlet.file_name.contains('@');
            let has_way_back = self.applied.is_some() || self.is_installed() || is_instance;
            let wants_one = subject
                .definition()
                .settings
                .rollback
                .unwrap_or(subject.step.options.rollback);
            if !has_way_back
                && wants_one
                && self.container.is_some()
                && !subject.step.options.take_over
            {
                return self.decision(Change::Conflict, Reason::NoFormerFile);
            }
            return self.replace(reason);
        }
        // It was installed for another unit's start, and has not passed its own gate yet.
        let is_brought_up = self
            .applied
            .is_some_and(|(record, _)| record.is_start_owed && record.container_id.is_empty());
        let is_coming_up = matches!(
            subject.unit().state,
            UnitState::Starting | UnitState::Active
        ) && subject.unit().restarts == 0;
        if is_brought_up && (is_up || is_coming_up) && self.quadlet.runner.container.is_some() {
            return self.decision(Change::CreateService, Reason::New);
        }
        let unit = subject.unit();
        let is_crashing = self
            .container
            .is_some_and(|one| one.keeps_restarting(unit.restarts, snapshot.now));
        // systemd is still at it, and the daemon is woken again when it is done.
        let is_left = subject.is_for_daemon()
            && !unit.state.is_down()
            && self.quadlet.runner.role == Role::Service;
        if (!is_up || is_crashing) && !is_left {
            return self.start();
        }
        self.keep()
    }

    /// A member of this pod or volume whose failed update keeps the daemon from changing that alone.
    fn held_member(&self) -> Option<&Definition> {
        let Subject { step, snapshot, .. } = self.subject;
        if !self.subject.is_for_daemon() {
            return None;
        }
        let mut members = drift::members_of(self.subject.definition(), step).into_iter();
        members.find(|it| {
            crate::plan::decide::decide(step, it, snapshot, None).hold
                == Some(HoldReason::RolledBack)
        })
    }

    fn replace(&self, reason: Reason) -> Decision {
        let snapshot = self.subject.snapshot;
        let id = self.quadlet.runner.resource_id();
        let Some(id) = id.filter(|id| snapshot.resources.contains_key(id)) else {
            return self.decision(Change::ReplaceService, reason);
        };
        if self.quadlet.form == Form::Volume {
            // The file has come to name another volume, such as the one that it had before.
            if self
                .applied
                .is_some_and(|(_, old)| old.runner.resource != self.quadlet.runner.resource)
            {
                return self.decision(Change::ReplaceService, reason);
            }
            let keys = Names(self.changed_keys());
            return self.decision(Change::Conflict, Reason::VolumeDiffers(id, keys));
        }
        match drift::clinging_to(self.quadlet, snapshot) {
            Some(found) => self.decision(
                Change::Conflict,
                Reason::StrangerAttached(found.name.clone()),
            ),
            None => self.decision(Change::ReplaceService, reason),
        }
    }

    fn start(&self) -> Decision {
        let unit = self.subject.unit();
        let reason = if self.quadlet.runner.role == Role::Resource {
            Reason::ResourceGone
        } else if unit.state == UnitState::Failed {
            Reason::UnitFailed
        } else if unit.restarts > 0 {
            Reason::KeepsRestarting
        } else {
            Reason::NotRunning
        };
        let stops_first = !unit.state.is_down();
        self.decision(Change::StartService { stops_first }, reason)
    }

    fn keep(&self) -> Decision {
        let subject = self.subject;
        let name = subject.wanted.name();
        let unit = &self.quadlet.runner.unit;
        let mut wanted = self.files.clone();
        // Without its pin, its next start would take another image with no gate.
        let pin_path = self.quadlet.pin_path();
        let named = subject
            .definition()
            .image()
            .and_then(|it| subject.snapshot.images.get(it));
        if let Some(found) = subject.snapshot.quadlet_files.get(&pin_path)
            && named.is_some_and(|id| found.content != pin(id).content)
            && subject.step.goal.reads_files()
            && self.is_to_be_started()
        {
            wanted.insert(pin_path, found.clone());
        }
        let mut work = files::install_and_load(name, unit, &wanted, subject.snapshot);
        // The files are in place already if somebody has edited them there.
        if work.is_empty()
            && self
                .applied
                .is_some_and(|(_, old)| old.keys() != self.quadlet.keys())
        {
            work.add(QuadletOperation::Load(unit.clone()));
        }
        let mut decision = if self.applied.is_none() {
            self.decision(Change::Adopt, Reason::Matches)
        } else if work.is_empty() {
            self.decision(Change::Keep, Reason::UpToDate)
        } else if subject.unit().loaded {
            self.decision(Change::UpdateUnit, Reason::InstalledFilesDiffer)
        } else {
            self.decision(Change::UpdateUnit, Reason::NotGenerated)
        };
        decision.repairs = work;
        decision
    }

    fn decide_job(&self) -> Decision {
        let subject = self.subject;
        let run = Change::RunJob {
            is_new: true,
            awaits_earlier: false,
        };
        if let Some(old) = predecessor(self.quadlet, subject.snapshot) {
            return self.decision(run, Reason::MovesToQuadlet(old.name));
        }
        let reason = match self.applied.map(|(record, _)| record.outcome) {
            None if subject
                .snapshot
                .found_at_rest
                .contains(&self.quadlet.runner.unit) =>
            {
                self.reason_to_restart()
            }
            None if self.is_installed() && subject.unit().state == UnitState::Active => {
                self.reason_to_restart()
            }
            None => Some(Reason::NotRunYet),
            Some(Some(Outcome::Succeeded)) => self
                .reason_to_restart()
                .or_else(|| reason_to_repeat(subject)),
            Some(Some(Outcome::Failed)) => Some(Reason::LastRunFailed),
            Some(_) => Some(Reason::EndUnseen),
        };
        match reason {
            Some(reason) => self.decision(run, reason),
            None => self.keep(),
        }
    }

    fn warnings(&self, change: Change) -> Vec<String> {
        let name = self.subject.wanted.name();
        let mut warnings = Vec::new();
        if !is_only_installed(self.quadlet, self.subject.step)
            && self.subject.snapshot.is_passed_over(self.quadlet)
            && change != Change::Keep
        {
            let why = if self.subject.snapshot.has_unmet_condition(self.quadlet) {
                "a condition of its unit does not hold".to_owned()
            } else if self.quadlet.is_run_by_hand() {
                format!(
                    "nothing wants this job: `container-manage start {name}` runs it, and with `StartOrder=` under [X-ContainerManage] `apply` does"
                )
            } else if self.quadlet.stops_when_unneeded() {
                return warnings;
            } else {
                format!(
                    "it was down and nothing wants it: `container-manage start {name}` starts it"
                )
            };
            warnings.push(format!("{name} is not started, because {why}"));
        }
        let Some(container) = self
            .container
            .filter(|_| matches!(change, Change::Keep | Change::UpdateUnit))
        else {
            return warnings;
        };
        if container.health == Health::Unhealthy {
            warnings.push(format!("{name} is unhealthy"));
        }
        if let Some(path) = drift::foreign_drop_in(self.quadlet, self.subject.snapshot)
            && self.subject.step.goal.reads_files()
        {
            warnings.push(format!("{name} also gets {path}, whose changes are neither applied nor undone: move that into the stack"));
        }
        let applied = self.applied.map(|(record, _)| &record.revision.image_id);
        let has_moved = applied.is_some_and(|id| !id.is_empty() && *id != container.image_id);
        if has_moved && !container.image_id.is_empty() && !self.quadlet.updates_itself() {
            warnings.push(format!("{name} has restarted onto another image with no gate, because its image's name had moved"));
        }
        warnings
    }
}
