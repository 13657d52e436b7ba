//! Keeps stacks apart: an entry may not take what another stack or a stranger has.

use crate::observe::Snapshot;
use crate::observe::claims::{Claim, Claimant, is_own_volume, new_claims};
use crate::observe::projects;
use crate::observe::renames::shared_claim;
use crate::plan::reason::{Reason, Shown};
use crate::plan::{driver, inventory, records};
use crate::spec::definition::Definition;
use crate::spec::entry_id::EntryId;
use crate::spec::resource::{ResourceId, ResourceKind};
use crate::spec::revision::Revision;
use crate::spec::step::{Step, stack_dir};
use crate::state::Record;

/// Why an entry of this step cannot be applied beside the others on the node, if it cannot.
pub fn conflict(step: &Step, definition: &Definition, snapshot: &Snapshot) -> Option<Reason> {
    if let Some(reason) = lingering_owner(step, definition, snapshot)
        .or_else(|| mixed_formats(step, definition, snapshot))
        .or_else(|| in_project(step, definition, snapshot))
    {
        return Some(reason);
    }
    if !step.keeps_apart() {
        return None;
    }
    let mut claims = new_claims(step, definition, &snapshot.state);
    // An exec or a handler means its own stack's container, if that stack has a file for one.
    let target = definition.target().filter(|name| step.stack_defines(name));
    if !claims.is_empty() {
        claims.extend(target.map(|name| Claim::Name(name.to_owned())));
    }
    for claim in &claims {
        for claimant in snapshot.claims.on(claim) {
            let reason = match claimant {
                Claimant::Entry(record) => with_stack(step, claim, record, snapshot),
                Claimant::Neighbour(name) => (*name != definition.name
                    && !snapshot.is_left_down(definition))
                .then(|| Reason::WantedTwice(claim.clone(), name.clone())),
                Claimant::Stranger(name) => with_stranger(step, claim, name, snapshot),
            };
            if reason.is_some() {
                return reason;
            }
        }
    }
    switched_resource(step, definition, snapshot)
}

/// What keeps an entry of a Compose project from being applied.
fn in_project(step: &Step, definition: &Definition, snapshot: &Snapshot) -> Option<Reason> {
    if step.reading.project.is_none() || !step.goal.reads_files() {
        return None;
    }
    let claims = &snapshot.claims;
    if let Some(id) = definition.resource_id() {
        let dir = claims
            .docker_volumes
            .get(&id.name)
            .filter(|_| id.kind == ResourceKind::Volume)?;
        return Some(Reason::VolumeInDocker {
            name: id.name.clone(),
            dir: dir.clone(),
        });
    }
    if let Some(name) = definition.service.as_ref()?.unset_variables.first() {
        return Some(Reason::UnsetVariable(name.clone()));
    }
    if let Some(other) = projects::gives_up_name(step, definition, &snapshot.state) {
        return Some(Reason::NamePasses {
            name: definition.name.clone(),
            other,
        });
    }
    if let Some(rival) = claims.rivals.get(&step.config_id) {
        return Some(Reason::Rival(rival.clone()));
    }
    let old = projects::forerunners(definition, snapshot)
        .into_iter()
        .next()?;
    Some(Reason::RunByCompose(old.name.clone()))
}

/// A service whose file is gone stays for as long as another needs it. Its heir must not start beside it.
fn lingering_owner(step: &Step, heir: &Definition, snapshot: &Snapshot) -> Option<Reason> {
    let id = EntryId::new(&step.config_id, &heir.name);
    let mut renames = snapshot
        .claims
        .renames
        .iter()
        .filter(|it| step.options.clean_orphans && it.heirs.contains(&id));
    renames.find_map(|rename| {
        let old = snapshot
            .state
            .record(&rename.old.config_id, &rename.old.name)?;
        // With the same name or container name, the one replaces the other.
        if old.name() == heir.name || old.definition().container_name() == heir.container_name() {
            return None;
        }
        let guest = snapshot
            .guests_of(old.name())
            .first()
            .map(|it| it.base_name());
        let requirer = || {
            Some(
                snapshot
                    .state
                    .all_records()
                    .find(|it| it.definition().requires(old.definition()))?
                    .name(),
            )
        };
        let user = guest
            .or_else(|| driver::of(old.definition()).user(&|_| false, snapshot))
            .or_else(requirer)?;
        Some(Reason::OwnerStays {
            claim: shared_claim(heir, old.definition())?,
            owner: old.name().to_owned(),
            guest: user.to_owned(),
        })
    })
}

/// A guest must stop and start with its owner, which only units of one format can do for each other.
fn mixed_formats(step: &Step, definition: &Definition, snapshot: &Snapshot) -> Option<Reason> {
    let applied = snapshot.state.record(&step.config_id, &definition.name);
    if !step.goal.reads_files() || applied.is_some_and(|it| it.definition() == definition) {
        return None;
    }
    // This is asked for every entry, so the cheap test comes first.
    let elsewhere = snapshot
        .state
        .all_records()
        .filter(|it| it.config_id() != step.config_id && !inventory::is_removed(it, snapshot));
    let mut others = elsewhere
        .map(Record::definition)
        .filter(|it| !it.is_like(definition));
    others.find_map(|other| {
        let mut pairs = [(definition, other), (other, definition)].into_iter();
        let (guest, owner) =
            pairs.find(|(guest, owner)| guest.stays_up() && guest.is_guest_of(owner))?;
        Some(Reason::MixedFormats {
            guest: guest.name.clone(),
            owner: owner.name.clone(),
        })
    })
}

fn with_stack(step: &Step, claim: &Claim, held: &Record, snapshot: &Snapshot) -> Option<Reason> {
    let state = &snapshot.state;
    // It may have moved here since the run began.
    let held = state.record(held.config_id(), held.name())?;
    if state.is_in_stack_of(held, step) || snapshot.is_stack_succeeded(held) {
        return None;
    }
    let may_take = step.options.take_over || snapshot.claims.is_abandoned(held);
    let is_there = !inventory::is_removed(held, snapshot);
    let remedy = match claim {
        // Its container has the port until it is replaced or removed, whatever its file says.
        Claim::Address(_) => {
            let is_replaced = may_take && step.stack_defines(held.name());
            let holds_it = is_there && held.definition().stays_up() && !is_replaced;
            holds_it.then_some("choose another, or remove that one")
        }
        _ if may_take => None,
        // A volume's data outlasts `remove`.
        Claim::Resource(id) => (is_there || id.kind == ResourceKind::Volume).then_some(
            "give this one another name, share it with `external: true`, or pass --take-over",
        ),
        Claim::Writing(_) => None,
        Claim::Name(_) | Claim::Unit(_) | Claim::Pod(_) => {
            is_there.then_some("rename one of the two, or pass --take-over")
        }
        Claim::Record(..) => is_there.then_some(
            "rename one of the two files, give this stack its own --config-id, or pass --take-over",
        ),
    };
    Some(Reason::Claimed {
        claim: claim.clone(),
        entry: held.name().to_owned(),
        stack: Shown(stack_dir(&held.revision.dir).to_owned()),
        remedy: remedy?,
    })
}

fn with_stranger(step: &Step, claim: &Claim, name: &str, snapshot: &Snapshot) -> Option<Reason> {
    // One whose name is wanted is a conflict for that, or is taken over.
    let is_replaced = step.stack_defines(name) || snapshot.has_successor(name);
    let is_live = snapshot.containers.get(name)?.is_live();
    if is_replaced || !(is_live || matches!(claim, Claim::Pod(_))) {
        return None;
    }
    let remedy = match claim {
        Claim::Writing(volume) if is_own_volume(volume, snapshot) => {
            "stop that, or share the volume with `external: true`"
        }
        Claim::Address(_) => "stop that, or choose another",
        Claim::Pod(_) if !step.options.take_over => {
            "give this pod another name, or pass --take-over"
        }
        _ => return None,
    };
    Some(Reason::UsedByStranger {
        claim: claim.clone(),
        container: name.to_owned(),
        remedy,
    })
}

/// A resource's file may name another resource than the one of its own name. A container must not
/// get other data, another password or another network because that file has come or gone.
fn switched_resource(step: &Step, definition: &Definition, snapshot: &Snapshot) -> Option<Reason> {
    let applied = snapshot
        .state
        .record(&step.config_id, &definition.name)?
        .definition();
    if step.options.take_over || applied.settings == definition.settings {
        return None;
    }
    let wanted = ResourceId::used_by(&definition.settings);
    let used = ResourceId::used_by(&applied.settings);

    let is_unedited = applied.file_digest == definition.file_digest
        && !applied.overridden
        && !definition.overridden;
    for old in used.difference(&wanted) {
        let former_file = snapshot.resources.get(old).and_then(|it| it.entry());
        for new in wanted.difference(&used).filter(|new| new.kind == old.kind) {
            if old.kind == ResourceKind::Volume && snapshot.declared.get(new) == Some(&old.name) {
                return Some(Reason::VolumeSwitched(old.name.clone(), new.name.clone()));
            }
            let has_lost_file = is_unedited || former_file == Some(&new.name);
            // The file has stayed in the stack that this entry has come from.
            let has_left_file = is_unedited
                && !snapshot.external_resources.contains(new)
                && snapshot
                    .claims
                    .on(&Claim::Resource(old.clone()))
                    .next()
                    .is_some();
            if has_left_file || (has_lost_file && !snapshot.wanted_resources.contains(new)) {
                return Some(Reason::LostAlias(old.clone(), new.name.clone()));
            }
        }
    }
    None
}

/// A service must not start on an empty volume while its data may lie under its stack's former path.
pub fn stranded_volume(wanted: &Revision, snapshot: &Snapshot) -> Option<Reason> {
    let left = snapshot.claims.stranded(wanted.name())?;
    let volume = left.volumes.values().next()?.clone();
    let would_start_empty =
        wanted.definition.has_unit() && records::remembered_volumes(wanted, snapshot).is_none();
    would_start_empty.then(|| Reason::StrandedVolume {
        dir: Shown(left.dir.clone()),
        volume,
    })
}
