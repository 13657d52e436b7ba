//! One entry with all that is known about it, and the rules that every kind of entry shares.

use std::rc::Rc;

use super::decision::{Change, Decision, Trigger};
use super::resolve::Resolver;
use crate::host::container::{ConfigData, Container};
use crate::host::unit::Unit;
use crate::observe::Snapshot;
use crate::observe::inputs::Inputs;
use crate::plan::reason::{Names, NewImage, Reason};
use crate::spec::definition::Definition;
use crate::spec::options::{OnNewImage, PullPolicy};
use crate::spec::revision::Revision;
use crate::spec::step::{Asker, Goal, Step};
use crate::state::{HoldReason, Record};

/// The entry that is being decided.
pub struct Subject<'a> {
    pub step: &'a Step,
    pub snapshot: &'a Snapshot,
    pub inputs: Rc<Inputs>,
    /// What this step last applied under its name.
    pub record: Option<&'a Record>,
    /// The container that has its name, whoever's that is.
    pub container: Option<&'a Container>,
    /// What it is to be.
    pub wanted: Rc<Revision>,
    trigger: Option<&'a Trigger>,
}

impl<'a> Subject<'a> {
    /// Resolves a definition. Healing takes what was applied instead, whatever the files say now,
    /// and a rollback what it returns to.
    pub fn new(
        step: &'a Step,
        definition: &Definition,
        snapshot: &'a Snapshot,
        trigger: Option<&'a Trigger>,
    ) -> Self {
        let record = snapshot.state.record(&step.config_id, &definition.name);
        let given = match &step.goal {
            Goal::Resolve(_) => None,
            Goal::AsApplied => record.map(|record| &record.revision),
            Goal::Exactly(restoration) => restoration.revisions.get(&definition.name),
        };
        let inputs = snapshot.inputs(&step.config_id, &definition.name);
        let resolver = Resolver {
            step,
            definition,
            inputs: &inputs,
            snapshot,
        };
        Self {
            wanted: match given {
                Some(revision) => Rc::clone(revision),
                None => Rc::new(resolver.resolve()),
            },
            container: snapshot.containers.get(&definition.name),
            step,
            snapshot,
            inputs,
            record,
            trigger,
        }
    }

    /// The definition that it is to have.
    pub fn definition(&self) -> &Definition {
        &self.wanted.definition
    }

    /// The unit that has its name.
    pub fn unit(&self) -> &'a Unit {
        self.snapshot.unit(&self.wanted.unit())
    }

    /// A decision with no hold, warning or work on the unit.
    pub fn decision(&self, change: Change, reason: Reason) -> Decision {
        Decision::new(change, reason, Rc::clone(&self.wanted))
    }

    /// Whether the daemon is deciding, which leaves more alone than `apply` does.
    pub fn is_for_daemon(&self) -> bool {
        self.step.goal.is_unattended()
    }

    /// Whether a predecessor made this container, and no run has recorded it yet.
    pub fn is_new_to_us(&self, container: &Container) -> bool {
        container.legacy_settings().is_some() && self.snapshot.record_of(container).is_none()
    }

    /// Whether the container is the recorded one, or one that a killed heal made from the record.
    pub fn is_as_applied(&self, container: &Container) -> bool {
        let applied = &self.wanted;
        let has_fingerprint = match &container.labels.config_data {
            ConfigData::Fingerprint(found) => *found == applied.fingerprint,
            ConfigData::Legacy(found) => found.differences(&applied.definition.settings).is_empty(),
            ConfigData::Missing => false,
        };
        self.snapshot.record_of(container).is_some()
            || (has_fingerprint && container.image_id == applied.image_id)
    }

    /// Whether `recreate`, `run: always` and `--rerun` count.
    pub fn may_repeat(&self) -> bool {
        self.step.goal.is_for(Asker::Operator)
    }

    /// Why it must run even if it has converged.
    pub fn triggered(&self) -> Option<Reason> {
        match self.trigger? {
            Trigger::Notified(notifiers) => Some(Reason::Notified(notifiers.into())),
            Trigger::Edge(account) => Some(Reason::Edges(account.clone())),
        }
    }

    /// How the image has changed, if its name means another than this one now.
    pub fn new_image(&self, present_id: &str) -> Option<NewImage> {
        let name = self.definition().image()?;
        let id = self.snapshot.images.get(name)?;
        (id != present_id).then(|| NewImage {
            name: name.to_owned(),
            old_id: present_id.to_owned(),
            new_id: id.clone(),
        })
    }

    /// As `new_image`, if that calls for a new container.
    pub fn image_to_follow(&self, present_id: &str) -> Option<Reason> {
        let options = &self.step.options;
        if self.step.goal.goes_back() {
            let is_other = self.wanted.image_id != present_id;
            return is_other.then(|| Reason::Changed(Names(vec!["image".to_owned()])));
        }
        let follows = options.on_new_image == OnNewImage::Replace
            || (options.pull == PullPolicy::Newer && self.may_repeat());
        let change = self.new_image(present_id).filter(|_| follows)?;
        Some(Reason::NewImage(change))
    }

    /// Whether it is a job that last ran on a newer image, whose name has gone back since. The older migration must
    /// not run unasked on what the newer has left.
    pub fn ran_on_rejected_image(&self) -> bool {
        let Some(applied) = self.record.map(|it| &it.revision) else {
            return false;
        };
        let snapshot = self.snapshot;
        let staged = self
            .definition()
            .image()
            .and_then(|it| snapshot.staged_image(it));
        let mut services = snapshot
            .state
            .all_records()
            .filter(|it| it.definition().stays_up());
        let has_gone_back = snapshot.rejected_images.contains(&applied.image_id)
            && services.any(|it| it.revision.image_id == self.wanted.image_id);
        self.triggered().is_none()
            && applied.fingerprint == self.wanted.fingerprint
            && (Some(&applied.image_id) == staged || has_gone_back)
    }

    /// A warning for a container that is kept although its image's name has moved on.
    pub fn image_warning(&self, container: &Container) -> Option<String> {
        let change = self
            .new_image(&container.image_id)
            .filter(|_| !self.step.goal.goes_back())?;
        Some(format!("{} is kept, although {change}", container.name))
    }

    /// The warnings that any kind of entry may get.
    pub fn warnings(&self, change: Change) -> Vec<String> {
        let name = self.wanted.name();
        let mut warnings = Vec::new();
        if !matches!(change, Change::Leave | Change::Conflict)
            && let Some(keys) = self.dropped_override()
        {
            warnings.push(format!(
                "{name} was applied with an override{keys}, which this run drops"
            ));
        }
        let holds = self.snapshot.state.holds_on(&self.wanted);
        if self.step.goal.is_for(Asker::Operator)
            && change != Change::Conflict
            && holds.has(HoldReason::Reverted)
        {
            warnings.push(format!(
                "{name} was rolled back, and this run ends that hold"
            ));
        }
        if matches!(change, Change::Keep | Change::Adopt | Change::UpdateUnit) {
            warnings.extend(self.spared_rotation());
        }
        warnings
    }

    /// A container that is kept although nothing says that it has its secrets' latest values. It is
    /// said once: the record that this run stores counts the container as current.
    fn spared_rotation(&self) -> Option<String> {
        let container = self.container.filter(|_| self.step.goal.reads_files())?;
        let mut names = Vec::from_iter(self.wanted.secrets.keys().map(String::as_str));
        names.retain(|name| {
            let is_known = self
                .record
                .is_some_and(|it| it.revision.secrets.contains_key(*name));
            !is_known && self.is_secret_newer(name, container)
        });
        let (name, secrets) = (&container.name, names.join(", "));
        (!names.is_empty()).then(|| format!("{name} is kept, and gets this when it is next replaced: the latest secret {secrets}"))
    }

    /// Whether a secret has changed since a container was made.
    pub fn is_secret_newer(&self, name: &str, container: &Container) -> bool {
        let secret = self.snapshot.secret(name);
        secret.is_some_and(|secret| secret.updated > container.created)
    }

    /// The secrets that have new content since this container, or else the recorded work, was made.
    /// Podman copies a secret at creation, so a restart would not deliver it.
    pub fn rotated_secrets(&self, container: Option<&Container>) -> Option<Reason> {
        let record = match container {
            Some(container) => self.snapshot.record_of(container),
            None => self.record,
        };
        let is_spared =
            record.is_some() || container.is_some_and(|found| found.legacy_settings().is_some());
        let mut rotated = Vec::new();
        for (name, version) in &self.wanted.secrets {
            let has_changed = match record.and_then(|record| record.revision.secrets.get(name)) {
                Some(recorded) => recorded != version,
                None => !is_spared && container.is_some_and(|it| self.is_secret_newer(name, it)),
            };
            if has_changed {
                rotated.push(format!("secret {name}"));
            }
        }
        (!rotated.is_empty()).then_some(Reason::Changed(Names(rotated)))
    }

    /// Names the overridden keys that lose their values, where they are known.
    fn dropped_override(&self) -> Option<String> {
        let applied = self.record?.definition();
        let wanted = self.definition();
        if !applied.overridden {
            return None;
        }
        let differing = applied.settings.all_differences(&wanted.settings);
        if applied.overridden_keys.is_empty() {
            return (!wanted.overridden && !differing.is_empty()).then(String::new);
        }
        let mut dropped = applied.overridden_keys.clone();
        dropped.retain(|key| differing.contains(key) && !wanted.overridden_keys.contains(key));
        (!dropped.is_empty()).then(|| format!(" of {}", dropped.join(", ")))
    }
}
