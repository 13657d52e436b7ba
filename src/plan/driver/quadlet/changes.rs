//! What has changed about a Quadlet unit since it was applied, or since its container started.

use std::collections::BTreeSet;

use super::decide::Unit;
use crate::host::unit::UnitState;
use crate::plan::decide::Subject;
use crate::plan::driver::quadlet::drift;
use crate::plan::reason::{Names, Reason};
use crate::spec::options::PullPolicy;
use crate::spec::quadlet::{Role, differing};
use crate::spec::settings::differing_keys;
use crate::state::{HoldReason, Record};

impl Unit<'_> {
    pub(super) fn reason_to_restart(&self) -> Option<Reason> {
        let snapshot = self.subject.snapshot;
        let changed = [self.changed_keys(), self.changed_inputs()].concat();
        if !changed.is_empty() {
            return Some(Reason::Changed(Names(changed)));
        }
        if self.subject.step.goal.reads_files()
            && snapshot
                .quadlet_files
                .contains_key(&self.quadlet.inputs_path())
        {
            return Some(Reason::OnStoredInputs);
        }
        if drift::runs_other_command(self.quadlet, snapshot) {
            return Some(Reason::OtherCommand);
        }
        if drift::has_other_subnet(self.quadlet, snapshot) {
            return Some(Reason::OtherSubnet);
        }
        // `podman auto-update` moves the name first, and restarts the unit a moment later.
        let step = self.subject.step;
        let is_asked_for = step.goal.goes_back()
            || (step.options.pull == PullPolicy::Newer && self.subject.may_repeat());
        // It does not update a pinned unit.
        let is_pinned = snapshot
            .quadlet_files
            .contains_key(&self.quadlet.pin_path());
        // Nor does it go back from an image that a pull and a boot have put in place.
        let unit = self.subject.unit();
        let is_failing = self.quadlet.runner.role == Role::Service
            && (unit.state == UnitState::Failed || snapshot.is_in_crash_loop(self.container, unit));
        if self.quadlet.updates_itself()
            && !is_failing
            && !is_pinned
            && !is_asked_for
            && !self.is_image_followed()
        {
            return None;
        }
        if self.quadlet.runner.role == Role::Job
            && self.subject.is_for_daemon()
            && self.subject.ran_on_rejected_image()
        {
            return None;
        }
        self.subject.image_to_follow(self.present_image()?)
    }

    /// The keys in which it differs from what was last applied, or else from what is installed.
    pub(super) fn changed_keys(&self) -> Vec<String> {
        let snapshot = self.subject.snapshot;
        let wanted = self.quadlet.shape();
        let installed = differing(&self.quadlet.shape_in(&snapshot.quadlet_files), &wanted);
        let has_no_files = wanted.keys().all(|key| !key.starts_with("file "));
        let is_running = has_no_files && drift::runs_its_command(self.quadlet, snapshot);
        let Some((_, applied)) = self.applied else {
            // An instance that systemd has made of a template has no file yet.
            return if is_running && !self.is_installed() {
                Vec::new()
            } else {
                installed
            };
        };
        // Somebody may have made this very change by hand.
        // The command does not show what systemd gives to it.
        let has_same_variables = !differing(&applied.shape(), &wanted)
            .iter()
            .any(|key| key.starts_with("Service."));
        if installed.is_empty()
            && is_running
            && has_same_variables
            && applied.runner.sockets.is_empty()
        {
            return Vec::new();
        }
        let mut changed = differing(&applied.shape(), &wanted);
        if applied.runner.unit != self.quadlet.runner.unit && changed.is_empty() {
            changed.push("its unit's name".to_owned());
        }
        changed
    }

    pub(super) fn changed_inputs(&self) -> Vec<String> {
        let subject = self.subject;
        let wanted = &subject.wanted;
        let mut changed = Vec::new();
        if let Some((record, _)) = self.applied {
            let applied = &record.revision;
            changed.extend(
                differing_keys(&applied.digests, &wanted.digests)
                    .into_iter()
                    .cloned(),
            );
            // An env file among its data was not there yet when it was last applied, and an earlier release watched less.
            changed.retain(|name| {
                let is_older = subject
                    .inputs
                    .files
                    .get(name)
                    .zip(self.container)
                    .is_some_and(|(content, it)| content.modified <= it.read_its_files());
                applied.digests.contains_key(name) || !is_older
            });
            if changed.is_empty() {
                changed.extend(self.doubtful_inputs(record).cloned());
            }
            let mut secrets =
                BTreeSet::from_iter(differing_keys(&applied.secrets, &wanted.secrets));
            secrets.extend(self.doubtful_secrets());
            changed.extend(secrets.into_iter().map(|name| format!("secret {name}")));
            if applied.config_hash.is_some() && applied.config_hash != wanted.config_hash {
                changed.push("config hash".to_owned());
            }
            return changed;
        }
        // Nothing says what the files held when it started.
        let Some(container) = self.container else {
            return changed;
        };
        let hash = subject
            .inputs
            .config_hash
            .iter()
            .map(|content| ("config hash", content));
        let named = subject
            .inputs
            .files
            .iter()
            .map(|(name, content)| (name.as_str(), content));
        for (name, content) in named.chain(hash) {
            if content.modified > container.read_its_files() {
                changed.push(name.to_owned());
            }
        }
        changed
    }

    /// The files that have been written since a start which no record tells of. They are as they were applied, but the
    /// container may have read an edit that has been taken back since.
    fn doubtful_inputs(&self, record: &Record) -> impl Iterator<Item = &String> {
        let subject = self.subject;
        let unrecorded = self.container.filter(|it| {
            subject.step.goal.reads_files()
                && record.definition().stays_up()
                && it.is_running()
                && record.container_id != it.id
        });
        let written = subject.inputs.files.iter().filter(move |(name, content)| {
            subject.wanted.digests.contains_key(*name)
                && unrecorded.is_some_and(|it| content.modified > it.read_its_files())
        });
        written.map(|(name, _)| name)
    }

    /// The secrets that have changed since a start which no record tells of, such as that of a rollback. A unit
    /// makes its container at each start, so that may have a value which has been taken back since.
    pub(super) fn doubtful_secrets(&self) -> impl Iterator<Item = &String> {
        let subject = self.subject;
        let unrecorded = self
            .applied
            .zip(self.container)
            .filter(|((record, _), container)| {
                record.definition().stays_up()
                    && container.is_running()
                    && (record.container_id != container.id
                        || subject
                            .snapshot
                            .state
                            .holds_on(&record.revision)
                            .has(HoldReason::RolledBack))
            });
        let names = subject.wanted.secrets.keys();
        names.filter(move |name| {
            unrecorded.is_some_and(|(_, container)| subject.is_secret_newer(name, container))
        })
    }

    /// Whether the daemon moves its image's name, for this stack or another. Then no `podman auto-update` restarts it,
    /// and its next start would take the new image with no gate.
    fn is_image_followed(&self) -> bool {
        let Subject { step, snapshot, .. } = self.subject;
        let (image, state) = (self.subject.definition().image(), &snapshot.state);
        let users = state
            .all_records()
            .filter(|it| it.definition().image() == image);
        let mut options = users
            .filter_map(|it| state.step_of(it))
            .map(|it| &it.options)
            .chain([&step.options]);
        options.any(|it| it.follow.is_some())
    }

    fn present_image(&self) -> Option<&str> {
        let recorded = self
            .applied
            .map(|(record, _)| record.revision.image_id.as_str());
        let steady = drift::steady_container(&self.quadlet.runner, self.subject.snapshot);
        // A rollback is for the very image, however briefly another has run.
        let judged = steady.or(self
            .container
            .filter(|_| self.subject.step.goal.goes_back()));
        let running = judged.map(|one| one.image_id.as_str());
        let found = running.filter(|id| !id.is_empty()).or(recorded);
        found.filter(|id| !id.is_empty() && self.subject.definition().image().is_some())
    }
}
