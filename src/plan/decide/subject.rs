//! One entry with all that is known about it, and the rules that every kind of entry shares.

use std::path::Path;
use std::rc::Rc;

use super::decision::{Change, Decision, Trigger, UnitWork};
use crate::host::container::{ConfigData, Container};
use crate::host::unit::Unit;
use crate::observe::Snapshot;
use crate::observe::inputs::Inputs;
use crate::plan::reason::{Holder, NewImage, Reason};
use crate::spec::definition::Definition;
use crate::spec::fingerprint::fingerprint;
use crate::spec::options::OnNewImage;
use crate::spec::revision::Revision;
use crate::spec::step::{Mode, Step, step_number};
use crate::state::Record;

/// Whose a container is, as one step sees it.
#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    Us,
    Other(Holder),
}

/// Whose a container is. One that has moved here from a sibling step is ours.
pub fn owner(step: &Step, container: &Container, snapshot: &Snapshot) -> Owner {
    if !container.is_managed_by(step.flavor()) {
        let manager = container.labels.managed_by.clone();
        return Owner::Other(manager.map_or(Holder::Nobody, Holder::Manager));
    }
    let config_id = snapshot.config_id_of(container);
    let dir = snapshot.dir_of(container);
    if config_id == step.config_id || has_moved_here(step, &container.name, config_id, dir) {
        return Owner::Us;
    }
    Owner::Other(Holder::Step(config_id.to_owned()))
}

/// Whether a sibling step applied this name, and no sibling defines it any more.
pub fn has_moved_here(step: &Step, name: &str, config_id: &str, dir: Option<&Path>) -> bool {
    let is_sibling_dir = dir.is_some_and(|dir| {
        dir != step.dir && step_number(dir).is_some() && dir.parent() == step.dir.parent()
    });
    (step.sibling_ids.contains(config_id) || is_sibling_dir) && !step.sibling_names.contains(name)
}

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
    /// Resolves a definition. Healing takes what was applied instead, whatever the files say now.
    pub fn new(
        step: &'a Step,
        definition: &Definition,
        snapshot: &'a Snapshot,
        trigger: Option<&'a Trigger>,
    ) -> Self {
        let record = snapshot.state.record(&step.config_id, &definition.name);
        let applied = record.filter(|_| step.mode == Mode::Heal);
        let inputs = snapshot.inputs(&step.config_id, &definition.name);
        Self {
            wanted: match applied {
                Some(record) => Rc::clone(&record.revision),
                None => Rc::new(resolve(step, definition, &inputs, snapshot)),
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
        Decision {
            change,
            reason,
            revision: Rc::clone(&self.wanted),
            unit_work: UnitWork::default(),
            hold: None,
            warnings: Vec::new(),
            is_quiet: false,
        }
    }

    /// Whether the daemon is deciding, which leaves more alone than `apply` does.
    pub fn is_for_daemon(&self) -> bool {
        matches!(self.step.mode, Mode::Converge | Mode::Heal)
    }

    /// Whether `recreate`, `run: always` and `--rerun` count.
    pub fn may_repeat(&self) -> bool {
        self.step.mode == Mode::Requested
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
        let follows = self.step.options.on_new_image == OnNewImage::Replace;
        let change = self.new_image(present_id).filter(|_| follows)?;
        Some(Reason::NewImage(change))
    }

    /// A warning for a container that is kept although its image's name has moved on.
    pub fn image_warning(&self, container: &Container) -> Option<String> {
        let change = self.new_image(&container.image_id)?;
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
        for (file, former) in &self.inputs.former_digests {
            if self.wanted.digests.get(file) == Some(former) {
                warnings.push(format!(
                    "{name} is kept, although it was made from a misreading of {file}, whose line \
                     ends are carriage returns: save the file with line feeds to have it replaced"
                ));
            }
        }
        warnings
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

fn resolve(step: &Step, definition: &Definition, inputs: &Inputs, snapshot: &Snapshot) -> Revision {
    let image = definition.image();
    let image_id = image.and_then(|image| snapshot.images.get(image));
    let mut revision = Revision {
        digests: inputs.digests(definition, &step.options),
        config_hash: config_hash(step, definition, inputs, snapshot),
        image_id: image_id.cloned().unwrap_or_default(),
        file_environment: inputs
            .problems
            .is_empty()
            .then(|| inputs.environment.clone()),
        ..Revision::unresolved(step, definition)
    };
    let hash = revision.config_hash.as_deref();
    revision.fingerprint = fingerprint(definition, &revision.digests, hash);

    // An upgrade restarts nothing, so what release 1.0 made of a misread env file stays as it is.
    if !inputs.former_digests.is_empty() {
        let mut digests = revision.digests.clone();
        digests.extend(inputs.former_digests.clone());
        let former = fingerprint(definition, &digests, hash);
        if is_in_effect(&former, &definition.name, snapshot) {
            revision.fingerprint = former;
            revision.digests = digests;
        }
    }
    revision
}

fn is_in_effect(fingerprint: &str, name: &str, snapshot: &Snapshot) -> bool {
    let container = snapshot.containers.get(name);
    if let Some(ConfigData::Fingerprint(found)) = container.map(|one| &one.labels.config_data) {
        return found == fingerprint;
    }
    let mut records = snapshot.state.records_named(name);
    records.any(|record| record.revision.fingerprint == fingerprint)
}

/// The config hash that the container is to have. Leaving `--config-hash` out is no reason to
/// restart, so then it is the one that the container has.
fn config_hash(
    step: &Step,
    definition: &Definition,
    inputs: &Inputs,
    snapshot: &Snapshot,
) -> Option<String> {
    if !definition.is_container() {
        return None;
    }
    let declared = definition.declared_hash.clone();
    let computed = inputs.config_hash.as_ref().map(|hash| hash.digest.clone());
    let record = snapshot.state.record(&step.config_id, &definition.name);
    let container = snapshot.containers.get(&definition.name);
    let container =
        container.filter(|found| record.is_none() || owner(step, found, snapshot) == Owner::Us);
    let existing = match container {
        Some(container) => present_hash(container, snapshot),
        None => record.and_then(|record| record.revision.config_hash.clone()),
    };
    if step.options.config_hash {
        computed.or(declared).or(existing)
    } else if computed.is_none() || computed == declared {
        declared.or(existing)
    } else {
        // The file's hash is stale: only the original keeps it up to date.
        existing.or(declared)
    }
}

/// The config hash that a container counts as having. An adopted one's record overrules its label.
pub fn present_hash(container: &Container, snapshot: &Snapshot) -> Option<String> {
    match snapshot.record_of(container) {
        Some(record) if container.legacy_settings().is_some() => {
            record.revision.config_hash.clone()
        }
        _ => container.labels.config_hash.clone(),
    }
}
