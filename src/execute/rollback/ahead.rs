//! Finds the entries that are ahead of a service which has stayed on its old version, and which cannot work with them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::execute::run::Run;
use crate::host::container::Health;
use crate::observe::Snapshot;
use crate::plan::driver::quadlet::quiet;
use crate::plan::{holds, inventory};
use crate::spec::entry_id::EntryId;
use crate::spec::step::{Step, stack_dir};
use crate::state::archive::Archive;
use crate::state::generation::{AS_FOUND, Inventory};
use crate::state::{HoldReason, Record};

/// The entries that have had their turns before a service which has not followed, and that must go back to `origin`
/// for its sake. Each comes with that service's name.
///
/// - A service that a rollback has removed.
/// - A job, if the service's old version has not started after it.
/// - A service that has taken an edit of a file which the other reads too, such as a password.
pub fn gone_ahead(
    steps: &[Step],
    origin: &Inventory,
    snapshot: &Snapshot,
    has_come_up: &dyn Fn(&EntryId) -> bool,
) -> BTreeMap<EntryId, String> {
    let state = &snapshot.state;
    let mut entries = Vec::new();
    for step in steps
        .iter()
        .filter(|it| !it.goal.is_healing() && it.options.rollback)
    {
        let applied = step
            .definitions
            .iter()
            .filter_map(|it| Some((step, it, state.record(&step.config_id, &it.name)?)));
        entries.extend(applied);
    }
    let goes_back = steps.iter().any(|it| it.goal.goes_back());
    let mut behind = Vec::from_iter(entries.iter().map(|(_, _, now)| *now));
    behind.retain(|it| {
        let has_failed = !goes_back && state.holds_named(it.name()).has(HoldReason::RolledBack);
        it.definition().stays_up() && (has_failed || !has_come_up(&it.id()))
    });
    let mut found = BTreeMap::new();
    for (step, wanted, now) in entries {
        let then = inventory::counterpart(now, &origin.records);
        if then.is_some_and(|then| inventory::is_same(then, now))
            || wanted.settings.rollback == Some(false)
            || state.transactions.contains_key(&wanted.name)
        {
            continue;
        }
        let blamed = if wanted.job_unit().is_some() && step.goal.reads_files() {
            let starters = quiet::starters_of(wanted, step).into_iter();
            let mut applied = starters.filter_map(|it| state.record(&step.config_id, &it.name));
            applied.find(|it| quiet::is_stranded(it, snapshot))
        } else if let Some(then) = then.filter(|_| wanted.stays_up()) {
            // A newer image may have converted its data, so that is given up only for a service that is not well.
            let is_cheap = (step.goal.goes_back()
                || then.revision.image_id == now.revision.image_id)
                && !step.options.keep_going;
            let left = then.revision.read_files_unlike(&now.revision);
            let mut sharing = behind
                .iter()
                .copied()
                .filter(|it| it.revision.reads_any(&left));
            sharing.find(|it| is_cheap || !is_well(it, snapshot))
        } else {
            None
        };
        found.extend(blamed.map(|it| (now.id(), it.name().to_owned())));
    }
    if goes_back {
        behind.retain(|it| {
            steps
                .iter()
                .all(|step| step.definition(it.name()).is_none() || !step.is_bystander(it.name()))
        });
        found.extend(removed_beside(&behind, origin, snapshot));
    }
    found
}

/// The services that a rollback has removed from the stack of one that it has left on its newer version. If it has
/// brought another back, they may be that one under a newer name, and count only if they are asked for.
fn removed_beside(
    behind: &[&Record],
    origin: &Inventory,
    snapshot: &Snapshot,
) -> Vec<(EntryId, String)> {
    let remaining = Vec::from_iter(inventory::remaining_records(snapshot));
    let may_be_renamed = remaining
        .iter()
        .any(|it| it.definition().stays_up() && !origin.records.contains_key(&it.id()));
    let mut found = Vec::new();
    for gone in origin.records.values().filter(|it| {
        it.definition().stays_up() && remaining.iter().all(|now| now.name() != it.name())
    }) {
        let needs_it = |it: &&&Record| {
            let own = it.definition();
            let is_asked_for = own.starts(gone.definition())
                || own.settings.after.0.iter().any(|it| it.name == gone.name());
            stack_dir(&it.revision.dir) == stack_dir(&gone.revision.dir)
                && (is_asked_for || !may_be_renamed)
        };
        found.extend(
            behind
                .iter()
                .find(needs_it)
                .map(|it| (gone.id(), it.name().to_owned())),
        );
    }
    found
}

/// A run that was cut short may have updated some entries and not those that have failed now. So the former go into
/// `origin` as they were before that run.
pub fn add_those_ahead_since_earlier(
    archive: &Archive<'_>,
    run: &Run<'_>,
    origin: &mut Inventory,
    has_come_up: &dyn Fn(&EntryId) -> bool,
) {
    let snapshot = run.context.snapshot();
    let previous = archive.previous().unwrap_or_default();
    let (mut whole, mut seen) = (origin.clone(), BTreeSet::new());
    for generation in archive.generations().unwrap_or_default().iter().rev() {
        let heading = &generation.heading;
        for change in heading
            .changes
            .iter()
            .filter(|it| seen.insert(it.name.clone()))
        {
            if heading.failed || heading.reason == AS_FOUND {
                let earlier = previous.iter().filter(|(id, _)| id.name == change.name);
                whole
                    .records
                    .extend(earlier.map(|(id, it)| (id.clone(), Rc::clone(it))));
            }
        }
    }
    let mut ahead = gone_ahead(run.steps, &whole, &snapshot, has_come_up);
    ahead.retain(|_, behind| {
        snapshot
            .state
            .holds_named(behind)
            .has(HoldReason::RolledBack)
    });
    for id in ahead.into_keys() {
        origin
            .records
            .extend(whole.records.get(&id).map(|it| (id, Rc::clone(it))));
    }
}

fn is_well(service: &Record, snapshot: &Snapshot) -> bool {
    let container = service
        .definition()
        .container_name()
        .and_then(|it| snapshot.containers.get(it));
    let restarts = snapshot.unit(&service.revision.unit()).restarts;
    holds::is_up(service.name(), snapshot)
        && container.is_none_or(|it| {
            it.health != Health::Unhealthy && !it.keeps_restarting(restarts, snapshot.now)
        })
}
