//! Whether a network, a volume or a secret is created, made again or kept.

use super::decision::{Change, Decision};
use super::ownership::is_own_resource;
use super::subject::Subject;
use crate::host::resource::Existing;
use crate::observe::Snapshot;
use crate::plan::driver;
use crate::plan::reason::{Names, Reason};
use crate::spec::copies::OWN_VALUE;
use crate::spec::resource::{Resource, ResourceId, ResourceKind};
use crate::spec::step::stack_dir;

/// What is to become of a resource.
pub fn decide(subject: &Subject<'_>, wanted: &Resource) -> Decision {
    if wanted.external {
        return share(subject, wanted);
    }
    let mut decision = match subject.snapshot.resources.get(&wanted.id) {
        Some(found) => compare(subject, wanted, found),
        None => create(subject, wanted),
    };
    let makes_it = matches!(
        decision.change,
        Change::CreateResource | Change::ReplaceResource
    );
    if makes_it && let Some(other) = overlapping(wanted, subject.snapshot) {
        return subject.decision(Change::Conflict, Reason::SubnetTaken(other.clone()));
    }
    if decision.change == Change::ReplaceResource
        && wanted.id.kind == ResourceKind::Secret
        && subject.step.keeps_apart()
    {
        let state = &subject.snapshot.state;
        for user in state.all_records().filter(|it| {
            it.revision.is_restorable()
                && it.revision.secrets.contains_key(&wanted.id.name)
                && !state.is_in_stack_of(it, subject.step)
        }) {
            if driver::of(user.definition()).is_edited_in_place(user, subject.snapshot)
                && subject.step.goal.reads_files()
            {
                let reason = Reason::UserEdited {
                    user: user.name().to_owned(),
                    dir: stack_dir(&user.revision.dir).display().to_string(),
                };
                return subject.decision(Change::Conflict, reason);
            }
            let how = if state.is_held_down(user.name()) {
                "gets it when it is started"
            } else {
                "changes with it"
            };
            decision.warnings.push(format!(
                "{} of another stack uses {}, and {how}",
                user.name(),
                wanted.id
            ));
        }
    }
    let applied = subject
        .record
        .and_then(|record| record.definition().resource_id());
    if let Some(former) = applied.filter(|id| **id != wanted.id) {
        decision
            .warnings
            .extend(kept_volume_warning(former, subject.snapshot));
    }
    decision
}

/// The warning for a resource that is no longer defined, if it is a volume that the node has.
pub fn kept_volume_warning(id: &ResourceId, snapshot: &Snapshot) -> Option<String> {
    let is_kept = id.kind == ResourceKind::Volume && snapshot.resources.contains_key(id);
    is_kept.then(|| {
        format!(
            "{id} is kept with its data: `podman volume rm {}` deletes that",
            id.name
        )
    })
}

/// An external resource is another's, so it has no record, and nothing here makes or changes it.
fn share(subject: &Subject<'_>, wanted: &Resource) -> Decision {
    if !subject.snapshot.resources.contains_key(&wanted.id) {
        return subject.decision(Change::Conflict, Reason::NoExternal(wanted.id.clone()));
    }
    match subject.record {
        Some(_) => subject.decision(Change::Forget, Reason::UsedAsItIs),
        None => subject.decision(Change::Leave, Reason::UsedAsItIs),
    }
}

fn create(subject: &Subject<'_>, wanted: &Resource) -> Decision {
    let id = &wanted.id;
    let applied = subject
        .record
        .and_then(|record| record.definition().resource_id());
    if applied != Some(id) {
        return subject.decision(Change::CreateResource, Reason::New);
    }
    let mut decision = subject.decision(Change::CreateResource, Reason::ResourceGone);
    if id.kind == ResourceKind::Volume {
        decision.warnings.push(format!(
            "{id} was deleted, and is made again without its data"
        ));
    }
    decision
}

fn compare(subject: &Subject<'_>, wanted: &Resource, found: &Existing) -> Decision {
    let is_own = is_own_resource(subject.step, found, subject.snapshot);
    let differences = differences(subject, wanted, found, is_own);
    if differences.is_empty() {
        let reason = if is_own {
            Reason::UpToDate
        } else {
            Reason::UsedAsItIs
        };
        return subject.decision(Change::KeepResource, reason);
    }
    // Another has made it anew since, which a rollback of other things must not undo.
    let is_outdated = subject.step.is_bystander(subject.wanted.name())
        && found.labels().config_id != subject.step.config_id;
    if subject.step.goal.is_healing() || is_outdated {
        return subject.decision(Change::Forget, Reason::NotAsApplied);
    }
    let id = wanted.id.clone();
    let keys = Names(differences);
    if id.kind == ResourceKind::Volume {
        return subject.decision(Change::Conflict, Reason::VolumeDiffers(id, keys));
    }
    // Without a value to compare, the file that cannot be read is the thing to tell of.
    if !is_own && !subject.step.options.take_over && subject.inputs.problems.is_empty() {
        return subject.decision(Change::Conflict, Reason::ResourceTaken(id, keys));
    }
    subject.decision(Change::ReplaceResource, Reason::Changed(keys))
}

fn differences(
    subject: &Subject<'_>,
    wanted: &Resource,
    found: &Existing,
    is_own: bool,
) -> Vec<String> {
    let mut keys = Vec::new();
    if !found.has_fingerprint(&subject.wanted.fingerprint) {
        keys = wanted.differences(&found.resource, is_own);
    }
    if wanted.id.kind == ResourceKind::Secret {
        // Where the engine's value cannot be read, the one that was applied stands for it.
        let applied = subject
            .record
            .and_then(|record| record.revision.contents.get(OWN_VALUE));
        let present = found.content.as_ref().or(applied);
        if present.is_none() || present != subject.wanted.contents.get(OWN_VALUE) {
            keys.push("value".to_owned());
        }
    }
    keys
}

/// Another network that has some of this one's addresses.
fn overlapping<'a>(wanted: &Resource, snapshot: &'a Snapshot) -> Option<&'a ResourceId> {
    for subnet in &wanted.subnet {
        for (id, found) in &snapshot.resources {
            let mut taken = found.resource.subnet.iter();
            if *id != wanted.id && taken.any(|other| other.overlaps(subnet)) {
                return Some(id);
            }
        }
    }
    None
}
