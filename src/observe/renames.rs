//! Tells a service whose file was renamed from one that was removed while another was added.

use super::claims::{Claim, claims_of};
use super::projects::is_same_replica;
use crate::spec::definition::Definition;
use crate::spec::entry_id::EntryId;
use crate::spec::names::split_tag;
use crate::spec::step::Step;
use crate::state::Record;
use crate::state::generation::Rename;

/// The renames that these steps make of the entries that were applied `before`.
pub fn find(steps: &[Step], before: &[&Record]) -> Vec<Rename> {
    let mut found = Vec::new();
    for step in steps.iter().filter(|it| it.goal.reads_files()) {
        let mut gone = before.to_vec();
        gone.retain(|it| {
            it.definition().stays_up()
                && it.config_id() == step.config_id
                && (!step.stack_defines(it.name()) || loses_unit(it, step))
        });
        found.extend(among(step, before, &gone));
    }
    found
}

/// The same for one step, which removes the services that are `gone`.
pub fn among(step: &Step, before: &[&Record], gone: &[&Record]) -> Vec<Rename> {
    let succession = Succession { step, before, gone };
    Vec::from_iter(gone.iter().filter_map(|old| succession.rename(old)))
}

/// Whether an entry keeps its name and loses its generated unit, as when it becomes a definition.
fn loses_unit(old: &Record, step: &Step) -> bool {
    let unit = old.definition().generated_unit();
    unit.is_some()
        && step
            .definition(old.name())
            .is_some_and(|now| now.generated_unit() != unit)
}

/// What a service takes that no second one can have beside it: its addresses, and the data that it writes.
fn exclusive_claims(definition: &Definition) -> Vec<Claim> {
    let mut claims = claims_of("", definition);
    let mounts = definition.footprint().mounts();
    let written = mounts
        .iter()
        .filter(|it| !it.is_read_only())
        .filter_map(|it| it.host_path());
    claims.extend(written.map(|path| Claim::Writing(path.trim_end_matches('/').to_owned())));
    claims
}

/// The first of those that these two services both have.
pub fn shared_claim(one: &Definition, other: &Definition) -> Option<Claim> {
    let theirs = exclusive_claims(other);
    exclusive_claims(one)
        .into_iter()
        .find(|claim| theirs.iter().any(|it| it.clashes_with(claim)))
}

struct Succession<'a> {
    step: &'a Step,
    before: &'a [&'a Record],
    /// The step's services that it no longer defines.
    gone: &'a [&'a Record],
}

impl<'a> Succession<'a> {
    fn earlier(&self, now: &Definition) -> Option<&'a Definition> {
        let record = self.before.iter().find(|it| {
            it.name() == now.name
                && (it.revision.is_restorable() || it.definition().generated_unit().is_some())
                && !loses_unit(it, self.step)
        })?;
        Some(record.definition())
    }

    fn services(&self) -> impl Iterator<Item = &'a Definition> + use<'a> {
        self.step.definitions.iter().filter(|it| it.stays_up())
    }

    fn rename(&self, old: &Record) -> Option<Rename> {
        let needs_it =
            |it: &Definition| it.settings.is_guest_of(old.name()) || it.requires(old.definition());
        let lasting = self
            .step
            .definitions
            .iter()
            .filter(|it| it.stays_up() || it.generated_unit().is_some());
        let guests = Vec::from_iter(
            lasting.filter(|it| !needs_it(it) && self.earlier(it).is_some_and(needs_it)),
        );
        let heirs = self.heirs(old.definition(), &guests);
        let ids = |all: &[&Definition]| {
            Vec::from_iter(
                all.iter()
                    .map(|it| EntryId::new(&self.step.config_id, &it.name)),
            )
        };
        (!heirs.is_empty()).then(|| Rename {
            old: old.id(),
            heirs: ids(&heirs),
            guests: ids(&guests),
            was_healthy: false,
            is_final: heirs
                .iter()
                .chain(&guests)
                .any(|it| it.settings.rollback == Some(false)),
        })
    }

    /// The services that take one of its ports, its data, its guests or its place in a pod, or else the new one with its image that
    /// is most like it.
    fn heirs(&self, old: &Definition, guests: &[&Definition]) -> Vec<&'a Definition> {
        if let Some(same) = self.services().find(|it| is_same_replica(it, old)) {
            return vec![same];
        }
        let pod = old.footprint().joined_pod();
        // A directory that a third service goes on writing is as weak a sign as an image.
        let is_common = |claim: &Claim| {
            let mut staying = self.services().filter(|it| {
                self.earlier(it)
                    .is_some_and(|was| exclusive_claims(was).contains(claim))
            });
            self.step.options.keep_going && staying.any(|it| exclusive_claims(it).contains(claim))
        };
        let takes_over = |it: &&Definition| match self.earlier(it) {
            Some(was) => shared_claim(it, old).is_some() && shared_claim(was, old).is_none(),
            None => {
                shared_claim(it, old).is_some_and(|claim| !is_common(&claim))
                    || pod.is_some_and(|pod| it.footprint().joined_pod() == Some(pod))
                    || guests
                        .iter()
                        .any(|guest| guest.settings.is_guest_of(&it.name))
            }
        };
        let takers = Vec::from_iter(self.services().filter(takes_over));
        // An image alone is too weak a sign to undo a removal that was asked for despite failures.
        if !takers.is_empty() || self.step.options.keep_going {
            return takers;
        }
        let repository = |it: &Definition| it.image().map(|image| split_tag(image).0.to_owned());
        let text = |it: &Definition| serde_json::json!([it.settings, it.spec]).to_string();
        let likeness =
            |new: &Definition, old: &Definition| strsim::sorensen_dice(&text(new), &text(old));
        let is_anothers = |new: &Definition| {
            self.gone
                .iter()
                .any(|other| likeness(new, other.definition()) > likeness(new, old))
        };
        let alike = self.services().filter(|it| {
            self.earlier(it).is_none() && repository(it) == repository(old) && !is_anothers(it)
        });
        Vec::from_iter(alike.max_by(|a, b| likeness(a, old).total_cmp(&likeness(b, old))))
    }
}
