//! Work that a run has begun. It is stored first, so that the next run can finish it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::hold::Hold;
use super::notification::Notice;
use crate::spec::gate::Gate;
use crate::spec::quadlet::{Files, Runner};
use crate::spec::resource::Resource;
use crate::spec::revision::Revision;

/// A replacement, with all that is needed to finish it or to take it back.
///
/// It is stored before it changes anything and again before it stops anything, or else it does not
/// begin. It is deleted once nothing is left to do. Each phase works out its operations from this
/// and the node as it is, so after a kill, a power cut or a write that was lost to a full disk,
/// the next run goes on from the phase that was last stored. Until then the old version is kept,
/// and no other change to these names begins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transaction {
    /// The entry whose turn began it.
    pub name: String,
    pub config_id: String,
    pub phase: Phase,
    /// The containers that are replaced together, each after those that it shares with.
    pub members: Vec<Member>,
    pub lead: Lead,
    /// The other units that stop with the members, ours and the host's, in the order to start them.
    pub dependants: Vec<String>,
    pub notices: Vec<Notice>,
    /// What to store if the new version is at fault. It is dropped when something else is.
    pub hold: Option<Hold>,
    /// Whether it has got as far as stopping the old containers.
    pub has_stopped_old: bool,
    /// Whether the old versions stay down after a rollback, until their data has gone back too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_data: bool,
}

/// What the entry that began a transaction is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lead {
    /// One of its members.
    Member,
    /// A network, which is made again while the members are down.
    Network(Box<NetworkChange>),
    /// A Quadlet unit. There are no members then.
    Quadlet(Box<QuadletChange>),
}

/// A network that is made again. Podman can change none in place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetworkChange {
    /// As it was found, with all of its labels.
    pub old: Resource,
    pub new: Rc<Revision>,
}

/// A Quadlet unit that gets new files, or a new image. No old container is kept, so the way back is
/// its old files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuadletChange {
    pub new: Rc<Revision>,
    pub new_files: Files,
    /// `None` if there was no such unit.
    pub old: Option<Former>,
    /// The service or the job of the other format whose place it takes.
    pub predecessor: Option<Predecessor>,
    pub gate: Gate,
    pub may_roll_back: bool,
    /// The units that were failing already. As with [`Member::is_excused`], none is judged.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub excused: BTreeSet<String>,
    /// The units that must be healthy again if they stop with a network or a pod, and by when.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub health_gates: BTreeMap<String, Gate>,
    /// The entries that have been added in place, and would start with its old version too. They go if that comes back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub newcomers: Vec<String>,
    /// The services that stand aside while this job runs, also when a later run takes it up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub writers: Vec<String>,
}

/// A Quadlet unit as it was before a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Former {
    pub runner: Runner,
    /// With the drop-in that pins its image, if that image's name has moved.
    pub files: Files,
    /// The ID of the container that was running.
    pub container_id: Option<String>,
    pub was_up: bool,
}

/// A container of a definition that a Quadlet unit replaces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Predecessor {
    pub name: String,
    pub container_id: Option<String>,
    pub unit: String,
    pub unit_text: Option<String>,
    pub was_up: bool,
}

/// The states of a replacement. `plan::replacement` says what each does and where it leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// The new containers are created under their swap containers' names. The old ones still run.
    Preparing,
    /// The old containers stop, and the new ones take their names.
    Exchanging,
    /// The new containers and the dependants start.
    Starting,
    /// The new containers must pass their gates.
    Proving,
    /// They have passed, and are watched while later work goes on. The old ones are still kept.
    Probation,
    /// The new revisions are recorded, and the old containers go.
    Committing,
    /// The new containers stop, and the old ones get their names and units back.
    RollingBack,
    /// The old containers and the dependants start.
    Restarting,
    /// The new containers go.
    Discarding,
}

impl Phase {
    /// Whether the new containers have been started, and the verdict on them is open.
    pub fn is_judging(self) -> bool {
        matches!(self, Self::Proving | Self::Probation)
    }
}

/// One container of a replacement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    /// What the new container is made from.
    pub revision: Rc<Revision>,
    /// Whether the revision was applied before, so that only its very image will do.
    pub is_restored: bool,
    /// `None` until the new container exists.
    pub new_id: Option<String>,
    pub old: Old,
    /// What the new container must pass. `None` if the replacement does not start it.
    pub gate: Option<Gate>,
    /// Whether it only follows another, and was failing already. It is started and not judged,
    /// or a broken follower would keep its partner from ever being updated.
    pub is_excused: bool,
    pub may_roll_back: bool,
}

/// The container that a member replaces, as it was before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Old {
    pub id: String,
    /// The name of its unit, which may be another flavor's.
    pub unit: String,
    /// Whether that unit had a file.
    pub has_unit: bool,
    /// Whether a rollback starts it.
    pub was_up: bool,
}

impl Transaction {
    /// One that this entry begins, with nothing to replace yet.
    pub fn new(name: &str, config_id: &str) -> Self {
        Self {
            name: name.to_owned(),
            config_id: config_id.to_owned(),
            phase: Phase::Preparing,
            members: Vec::new(),
            lead: Lead::Member,
            dependants: Vec::new(),
            notices: Vec::new(),
            hold: None,
            has_stopped_old: false,
            awaits_data: false,
        }
    }

    /// The names of all that it changes.
    pub fn names(&self) -> Vec<String> {
        let names = self.members.iter().map(|member| member.name.clone());
        let has_no_container = self.lead != Lead::Member;
        let mut names: Vec<String> = names
            .chain(has_no_container.then(|| self.name.clone()))
            .collect();
        names.extend(self.predecessor().map(|old| old.name.clone()));
        names
    }

    /// The container of a definition whose place its unit takes.
    pub fn predecessor(&self) -> Option<&Predecessor> {
        match &self.lead {
            Lead::Quadlet(change) => change.predecessor.as_ref(),
            _ => None,
        }
    }

    /// The network that it makes again.
    pub fn network(&self) -> Option<&NetworkChange> {
        match &self.lead {
            Lead::Network(change) => Some(change),
            _ => None,
        }
    }

    /// The units that it stops itself, and whose dependants stop with them. A Quadlet job's keep
    /// running.
    pub fn old_units(&self) -> Vec<String> {
        let mut units: Vec<String> = self
            .members
            .iter()
            .map(|one| one.old.unit.clone())
            .collect();
        if let Lead::Quadlet(change) = &self.lead {
            let lasting = change.old.iter().filter(|old| !old.runner.stops_alone());
            units.extend(lasting.map(|old| old.runner.unit.clone()));
        }
        units.extend(self.predecessor().map(|old| old.unit.clone()));
        units
    }

    /// What the entry that began it is to be.
    pub fn revision(&self) -> Option<&Rc<Revision>> {
        match &self.lead {
            Lead::Member => {
                let leader = self.members.iter().find(|member| member.name == self.name);
                leader.map(|member| &member.revision)
            }
            Lead::Network(change) => Some(&change.new),
            Lead::Quadlet(change) => Some(&change.new),
        }
    }

    /// The revisions of the services and scheduled jobs that it is to leave on the node.
    pub fn services(&self) -> impl Iterator<Item = &Rc<Revision>> {
        let members = self.members.iter().map(|member| &member.revision);
        let unit = self
            .revision()
            .filter(|_| matches!(self.lead, Lead::Quadlet(_)));
        members.chain(unit).filter(|it| it.is_restorable())
    }

    /// Whether a version that says `rollback: false` may have run under this name.
    pub fn is_past_return(&self, name: &str) -> bool {
        let is_going_back = matches!(
            self.phase,
            Phase::RollingBack | Phase::Restarting | Phase::Discarding
        );
        let forbids =
            |it: &Rc<Revision>| it.name() == name && it.definition.settings.rollback == Some(false);
        self.has_stopped_old && !is_going_back && self.services().any(forbids)
    }

    /// Keeps the old version of the entry with this name from coming back.
    pub fn forbid_rollback(&mut self, name: &str) {
        for member in self.members.iter_mut().filter(|it| it.name == name) {
            member.may_roll_back = false;
        }
        if let Lead::Quadlet(change) = &mut self.lead
            && self.name == name
        {
            change.may_roll_back = false;
        }
    }

    /// Has a rollback put the old versions back without starting them, or what stops with them.
    pub fn leave_old_down(&mut self) {
        self.awaits_data = true;
        self.dependants.clear();
        self.members.iter_mut().for_each(|it| it.old.was_up = false);
        if let Lead::Quadlet(change) = &mut self.lead {
            change.old.iter_mut().for_each(|it| it.was_up = false);
            change
                .predecessor
                .iter_mut()
                .for_each(|it| it.was_up = false);
        }
    }

    /// The gates that its new containers are judged by.
    pub fn gates_mut(&mut self) -> impl Iterator<Item = &mut Gate> {
        let own = match &mut self.lead {
            Lead::Quadlet(change) => Some(&mut change.gate),
            _ => None,
        };
        self.members
            .iter_mut()
            .flat_map(|member| &mut member.gate)
            .chain(own)
    }

    /// Whether its new files take the place of the old ones from the start, with no old container kept.
    pub fn has_files_in_place(&self) -> bool {
        matches!(self.lead, Lead::Quadlet(_))
    }

    /// How long it is on probation after its gates.
    pub fn probation(&self) -> Duration {
        if let Lead::Quadlet(change) = &self.lead {
            return change.gate.probation;
        }
        let judged = self.members.iter().filter(|member| !member.is_excused);
        let times = judged.filter_map(|member| Some(member.gate?.probation));
        times.max().unwrap_or_default()
    }

    /// Notes more units to start again. The members' own are left out.
    pub fn add_dependants(&mut self, mut units: Vec<String>) {
        for member in &self.members {
            units.retain(|unit| *unit != member.unit() && *unit != member.old.unit);
        }
        let own = self.old_units();
        units.retain(|unit| !own.contains(unit));
        add_units(&mut self.dependants, units);
    }
}

impl Member {
    /// The unit that runs the new container, if that is a service.
    pub fn unit(&self) -> String {
        self.revision.unit()
    }
}

/// Units that stop with a service which is stopped and started in place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwedStarts {
    /// The service.
    pub name: String,
    /// In the order to start them.
    pub units: Vec<String>,
}

impl OwedStarts {
    /// Notes more units to start again.
    pub fn add(&mut self, units: Vec<String>) {
        add_units(&mut self.units, units);
    }
}

/// Adds the units that a list lacks, and keeps its order.
fn add_units(list: &mut Vec<String>, more: Vec<String>) {
    let known: BTreeSet<String> = list.iter().cloned().collect();
    list.extend(more.into_iter().filter(|unit| !known.contains(unit)));
}
