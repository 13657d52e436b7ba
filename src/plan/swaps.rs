//! Which containers are swapped together, and what an interrupted swap left. The twins' names alone tell.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::{Decision, decide, replacement};
use crate::compat::flavor::Flavor;
use crate::host::container::Container;
use crate::model::record::{Record, Swap};
use crate::model::report::{Action, Entry};
use crate::model::snapshot::Snapshot;
use crate::spec::definition::{Definition, Kind};
use crate::spec::names::{NEW_TWIN, OLD_TWIN};
use crate::spec::step::{Mode, Step};

/// The containers that bear one name during a swap.
#[derive(Clone, Default)]
pub struct Twins {
    pub current: Option<Container>,
    pub new: Option<Container>,
    pub old: Option<Container>,
}

impl Twins {
    /// A stranger under a twin's name is left out, unless one of ours says that it took that stranger over.
    pub fn of(name: &str, flavor: &Flavor, snapshot: &Snapshot) -> Self {
        let named = |ending: &str| snapshot.containers.get(&format!("{name}{ending}")).cloned();
        let (current, new) = (
            named(""),
            named(NEW_TWIN).filter(|new| new.is_managed_by(flavor)),
        );
        let was_taken_over = |old: &Container| {
            current
                .iter()
                .chain(&new)
                .any(|c| c.labels.took_over.as_ref() == Some(&old.id))
        };
        let old = named(OLD_TWIN).filter(|old| old.is_managed_by(flavor) || was_taken_over(old));
        Self { current, new, old }
    }

    pub fn exist(&self) -> bool {
        self.new.is_some() || self.old.is_some()
    }

    /// The new container has the name, and only its gate and the commit are left.
    pub fn are_swapped(&self) -> bool {
        self.current.is_some() && self.old.is_some() && self.new.is_none()
    }
}

pub const FINISHED: &str = "an interrupted replacement is finished";
pub const UNDONE: &str = "an interrupted replacement is undone";

pub struct Recovery {
    /// The leader, then those that follow it.
    pub names: Vec<String>,
    pub flavor: &'static Flavor,
    pub resumes: bool,
}

impl Recovery {
    pub fn entry(&self, snapshot: &Snapshot) -> Entry {
        let twins = Twins::of(&self.names[0], self.flavor, snapshot);
        let any = twins
            .new
            .or(twins.current)
            .or(twins.old)
            .unwrap_or_default();
        let reason = if self.resumes { FINISHED } else { UNDONE };
        Entry::new(
            &self.names[0],
            &any.labels.config_id,
            Action::Recover,
            reason,
        )
    }
}

pub fn interrupted(steps: &[Step], flavor: &'static Flavor, snapshot: &Snapshot) -> Vec<Recovery> {
    let mut twins: Vec<&Container> = snapshot
        .containers
        .values()
        .filter(|container| container.is_twin())
        .collect();
    // A leader's containers are older than its followers'.
    twins.sort_by_key(|twin| (twin.name.ends_with(NEW_TWIN), twin.created));
    let (mut seen, mut recoveries) = (BTreeSet::new(), Vec::new());
    for leader in twins.into_iter().map(Container::base_name) {
        let mut names: Vec<String> = [leader.to_owned()]
            .into_iter()
            .chain(followers(leader, steps, flavor, snapshot))
            .collect();
        names.retain(|name| Twins::of(name, flavor, snapshot).exist() && seen.insert(name.clone()));
        let resumes = names
            .iter()
            .all(|name| Twins::of(name, flavor, snapshot).are_swapped());
        recoveries.extend((!names.is_empty()).then_some(Recovery {
            names,
            flavor,
            resumes,
        }));
    }
    recoveries
}

/// The managed containers that share the leader's namespaces or volumes, however indirectly, each after its partners.
pub fn followers(
    leader: &str,
    steps: &[Step],
    flavor: &Flavor,
    snapshot: &Snapshot,
) -> Vec<String> {
    let mut sharers: Vec<(&Container, Vec<&str>)> = Vec::new();
    for container in snapshot
        .containers
        .values()
        .filter(|container| container.is_managed_by(flavor))
    {
        let wanted = || {
            steps
                .iter()
                .find_map(|step| step.definition(container.base_name()))
                .map(|d| &d.settings)
        };
        let partners: Vec<&str> = snapshot
            .settings_of(container)
            .or_else(wanted)
            .into_iter()
            .flat_map(|s| s.shares())
            .collect();
        sharers.extend((!partners.is_empty()).then_some((container, partners)));
    }
    sharers.sort_by_key(|(container, _)| container.created);
    let mut group = vec![leader];
    while let Some((next, _)) = sharers
        .iter()
        .find(|(c, with)| !group.contains(&c.base_name()) && with.iter().any(|p| group.contains(p)))
    {
        group.push(next.base_name());
    }
    group.into_iter().skip(1).map(str::to_owned).collect()
}

/// The step to remake a follower from. It is remade at its leader's turn, so a newer file counts only if the follower's
/// own turn could be now. Otherwise it is remade as it was last applied.
pub fn home_of<'a>(
    name: &str,
    leader: (&'a Step, &str),
    steps: &'a [Step],
    snapshot: &Snapshot,
) -> Option<Cow<'a, Step>> {
    let service = |step: &'a Step| {
        step.definition(name)
            .filter(|definition| definition.kind() == Kind::Service)
    };
    let (step, leader) = leader;
    let is_due = service(step).is_some_and(|follower| {
        let waits_for_others = follower
            .settings
            .after
            .0
            .iter()
            .any(|parent| parent.name != leader);
        step.order_of(name) <= step.order_of(leader)
            && !waits_for_others
            && decide(step, follower, snapshot, None).hold.is_none()
    });
    let recorded = || {
        let record = snapshot
            .state
            .records_named(name)
            .find(|record| record.definition.kind() == Kind::Service)?;
        let applied = snapshot
            .state
            .steps
            .iter()
            .find(|step| step.config_id == record.config_id && step.dir == record.dir)?;
        Some(Cow::Owned(Step::from_records(applied, &snapshot.state)))
    };
    let wanted = || {
        steps
            .iter()
            .find(|step| service(step).is_some())
            .map(Cow::Borrowed)
    };
    is_due
        .then_some(Cow::Borrowed(step))
        .or_else(recorded)
        .or_else(wanted)
}

/// How an update that is in flight stands to the present run.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Wanted,
    /// The run wants something else under that name.
    Superseded,
    Unrelated,
}

/// The step and the decision that an interrupted swap came from. Its own definition says whether it may be rolled back.
pub fn update_in_flight<'a>(
    name: &str,
    steps: &'a [Step],
    snapshot: &Snapshot,
) -> (Origin, Cow<'a, Step>, Decision) {
    let mut origin = Origin::Unrelated;
    let mut applying = steps.iter().filter(|step| step.mode != Mode::Heal);
    if let Some((step, definition)) = applying.find_map(|step| Some((step, step.definition(name)?)))
    {
        let wanted = decide(step, definition, snapshot, None);
        if wanted.keeps_container {
            return (
                Origin::Wanted,
                Cow::Borrowed(step),
                Decision {
                    action: Action::Replace,
                    ..wanted
                },
            );
        }
        origin = if wanted.hold.is_some() {
            Origin::Unrelated
        } else {
            Origin::Superseded
        };
    }
    let is_of_this = |swap: &&Swap| {
        snapshot
            .containers
            .get(name)
            .is_some_and(|new| new.id == swap.record.container_id)
    };
    let Some(Swap {
        record, options, ..
    }) = snapshot.state.swaps.get(name).filter(is_of_this).cloned()
    else {
        let definitions = vec![Definition {
            name: name.to_owned(),
            ..Definition::default()
        }];
        let options = steps
            .first()
            .map(|step| step.options.clone())
            .unwrap_or_default();
        return (
            origin,
            Cow::Owned(Step {
                definitions,
                options,
                ..Step::default()
            }),
            Decision::default(),
        );
    };
    let Record {
        config_id,
        dir,
        definition,
        fingerprint,
        digests,
        config_hash,
        ..
    } = record;
    let step = Step {
        config_id,
        dir,
        definitions: vec![definition],
        options,
        ..Step::default()
    };
    let decision = Decision {
        fingerprint,
        digests,
        config_hash,
        ..replacement(&step, &step.definitions[0], snapshot, name)
    };
    (origin, Cow::Owned(step), decision)
}
