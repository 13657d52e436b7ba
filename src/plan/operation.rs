//! The things that a run can do. Check mode prints these, and the executor performs them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use serde::Serialize;

use crate::compat::shutdown_units::HostUnit;
use crate::spec::definition::HealthWait;
use crate::spec::gate::Gate;
use crate::spec::options::{Limit, OnTimeout};
use crate::spec::quadlet::{Data, File, Runner};
use crate::spec::resource::{Resource, ResourceId};
use crate::spec::revision::Revision;
use crate::spec::settings::Settings;
use crate::spec::unit_file::ScheduleFiles;
use crate::spec::values::Sensitive;
use crate::state::{Edit, Notice, Outcome};

/// One step of a change. A container is given by the name that it has at that point.
#[derive(Clone, Debug)]
pub enum Operation {
    /// Changes a container.
    Container(ContainerOperation),
    /// Changes a unit.
    Unit(UnitOperation),
    /// Changes a network, a volume or a secret.
    Resource(ResourceOperation),
    /// Changes a Quadlet unit.
    Quadlet(QuadletOperation),
    /// Deletes what nothing needs any more.
    Discard(Leftover),
    /// Waits. No entry's lock is held meanwhile, unless it is for the gate of a replacement.
    Wait(Wait),
    /// Changes what is remembered.
    Note(Note),
}

/// A change to a container.
#[derive(Clone, Debug, Serialize)]
pub enum ContainerOperation {
    Create(Creation),
    /// Makes a stopped container again, under a swap container's name at first, if its config inputs
    /// have changed. If that fails, it stays as it is.
    Remake(Creation),
    /// Starts it outside any unit.
    Start(String),
    /// Stops it with its full grace, if it still runs.
    Stop(String),
    Unpause(String),
    Rename {
        from: String,
        to: String,
    },
    Remove(String),
    /// Removes it now, or by the end of the run if another container still holds on to it.
    Retire(String),
    /// Removes a job's container, unless the run has stopped waiting for it.
    RemoveIfEnded(String),
    /// Sets its firewall rules up again.
    Reconnect(String),
    /// Puts every new container on disk.
    Sync,
    /// Has a stand-in take a start-first service's new connections, and waits until its open ones have ended.
    Cover(Cover),
    /// Gives new connections back to the service, and removes its stand-in once that has finished its own. With a
    /// gate, the service must pass that first, or else the stand-in goes on answering.
    Uncover {
        name: String,
        gate: Option<Gate>,
        /// Whether a failure at the gate is only a warning, because that is reported elsewhere.
        is_tidying: bool,
    },
    /// Removes the holder with this name and its units, unless a container is in it.
    RemoveHolder(String),
}

/// A stand-in to start, unless a sound one runs. One that fails is removed, and has not disturbed the service.
#[derive(Clone, Debug, Serialize)]
pub struct Cover {
    pub revision: Rc<Revision>,
    /// The container of that revision, whose image and volumes it gets.
    pub model: String,
    /// What it must pass before it gets a client.
    pub gate: Gate,
    /// Whether the service is a version that has failed. That is left soon, and also if no stand-in will run.
    pub is_retreat: bool,
}

/// A container to create.
#[derive(Clone, Debug, Serialize)]
pub struct Creation {
    pub revision: Rc<Revision>,
    /// The entry's name, or its swap container's.
    pub name: String,
    /// Whether the revision was applied before, so that only its very image will do.
    pub is_restored: bool,
    /// The partners that are being replaced with it, each with the name of its new container.
    pub new_partners: BTreeMap<String, String>,
    /// The ID of the stranger that it replaces.
    pub took_over: Option<String>,
}

impl Creation {
    /// A container under the entry's own name.
    pub fn new(revision: &Rc<Revision>, is_restored: bool) -> Self {
        Self {
            revision: Rc::clone(revision),
            name: revision.name().to_owned(),
            is_restored,
            new_partners: BTreeMap::new(),
            took_over: None,
        }
    }
}

/// A change to a network, a volume or a secret.
#[derive(Clone, Debug, Serialize)]
pub enum ResourceOperation {
    /// Creates the resource that an entry defines.
    Create(Rc<Revision>),
    /// Gives a secret another value. If that fails, it has the one that it had.
    Rotate(Rc<Revision>),
    /// Makes a resource again as it was: a network that was replaced, or a container's lost copy of
    /// a secret.
    Restore {
        resource: Rc<Resource>,
        content: Option<Sensitive>,
    },
    Remove(ResourceId),
    /// Attaches a container to a network, as the settings that it was made from ask.
    Attach {
        container: String,
        network: String,
        settings: Rc<Settings>,
    },
    Detach {
        container: String,
        network: String,
    },
}

/// A change to a Quadlet unit. Its container comes with each start, and goes with each stop.
#[derive(Clone, Debug, Serialize)]
pub enum QuadletOperation {
    /// Makes sure that the node has the paths and the files that a revision needs.
    Prepare(Rc<Revision>),
    /// Writes one of a unit's files, or with `None` deletes it.
    Install {
        unit: String,
        path: String,
        file: Option<File>,
    },
    /// Renames a user's own file, which is in the way, by adding an ending.
    SetAside {
        unit: String,
        path: String,
        location: String,
        ending: &'static str,
        /// The file that is to take its place.
        next: Option<File>,
    },
    /// Names the anonymous volumes of a unit that is adopted, so that they outlast its container.
    KeepVolumes(String),
    /// Gives data its seed, if the node does not have it yet.
    Seed(Data),
    /// Writes the drop-in that gives a revision the stored copies of its config inputs, if those have
    /// changed since, and otherwise deletes it.
    MatchInputs(Rc<Revision>),
    /// Waits until the other entries that are due have written their files too, so that one reload
    /// serves them all. With `may_give_up`, it fails if the run is to start nothing more by then.
    AwaitWave { may_give_up: bool },
    /// Has the generator make this unit of the files as they are.
    Load(String),
    /// Starts it, and waits for a job to end. A start that waits for health has the gate's timeout.
    Start { runner: Runner, gate: Gate },
    /// Stops it, and unless `is_alone` its dependants with it.
    Stop { runner: Runner, is_alone: bool },
}

/// Something that `prune` deletes.
#[derive(Clone, Debug, Serialize)]
pub enum Leftover {
    /// The image with this ID.
    Image(String),
    Log(PathBuf),
}

/// A change to a unit.
#[derive(Clone, Debug, Serialize)]
pub enum UnitOperation {
    Write {
        unit: String,
        text: String,
    },
    /// Keeps the present file for a rollback.
    Save(String),
    /// Puts the kept file back, or removes the unit if there was none.
    Restore(String),
    DiscardSaved(String),
    Enable(String),
    Disable(String),
    /// Starts a service's own unit.
    Start(String),
    /// Starts any unit that stopped with another. If it fails, the run does, and the entry does
    /// not.
    StartDependant(String),
    /// Starts a unit that was failing already. If it fails again, that is only a warning.
    TryStart(String),
    /// Stops it, and its dependants with it.
    Stop(String),
    /// Stops a unit that is going for good, and leaves its dependants running.
    StopAlone(String),
    Restart(String),
    Reload(String),
    /// A container that answers its stop signal with an error leaves its unit failed, which is not
    /// what happened.
    ForgetFailure(String),
    Remove(String),
    RemoveLegacyTimer(String),
    /// Removes the legacy timer if the container, now that it runs, has a probe of its own.
    RemoveSpareTimer(String),
    /// Gives an adopted container its place in the shutdown order.
    OrderScope(String),
    /// Removes that order for the container with this ID, which is gone.
    ForgetScope(String),
    Install(Rc<HostUnit>),
    /// Writes a scheduled job's unit and timer, and starts the timer.
    Schedule {
        unit: String,
        files: ScheduleFiles,
    },
    /// Writes the socket unit for a service's unit, or with `None` deletes it.
    Socket {
        unit: String,
        text: Option<String>,
    },
    /// Starts or stops the timer of a scheduled job's unit.
    SwitchTimer {
        unit: String,
        is_on: bool,
    },
    /// Has systemd pass over every start of it, or ends that.
    KeepDown {
        unit: String,
        is_kept_down: bool,
    },
}

/// Something to wait for.
#[derive(Clone, Debug, Serialize)]
pub enum Wait {
    /// These containers must pass their gates, side by side.
    Gates {
        checks: Vec<Check>,
        /// False for a replacement that this run began, which is seen through whatever signal
        /// comes.
        is_interruptible: bool,
    },
    /// These Quadlet units must stay up and pass this gate, side by side.
    Units {
        runners: Vec<Runner>,
        gate: Gate,
        is_interruptible: bool,
    },
    /// These containers must go on working for their gates' probations.
    Probation(Vec<Check>),
    /// The same for Quadlet units.
    UnitsOnProbation { runners: Vec<Runner>, gate: Gate },
    /// The container with this name, if it runs, must have been given the sockets of this unit.
    Sockets { name: String, unit: String },
    /// An earlier copy of a job must end, well or badly.
    EarlierJob(Task),
    /// A job must end well.
    Job(Task),
    /// The scheduled job with this name must run under this unit, and end well.
    Scheduled { name: String, unit: String },
    /// An exec's target must run.
    Target(Task),
    /// An exec must run and end well. With `resumes`, the copy that is running counts.
    Exec { task: Task, resumes: bool },
}

/// A container and the gate that it must pass.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: String,
    /// Its unit, if that was just started, so that any automatic restart means a death.
    pub unit: Option<String>,
    pub gate: Gate,
    /// Whether a failure must name it, because it is not the entry's own container.
    pub is_named: bool,
}

impl Check {
    /// A check of the entry's own container.
    pub fn new(name: &str, unit: Option<String>, gate: Gate) -> Self {
        Self {
            name: name.to_owned(),
            unit,
            gate,
            is_named: false,
        }
    }

    /// A check that a service is healthy, for the sake of one that comes after it.
    pub fn of_parent(wait: &HealthWait, unit: Option<String>) -> Self {
        let timeout = Limit::from_timeout(Duration::from_secs(wait.seconds));
        Self {
            name: wait.name.clone(),
            unit,
            gate: Gate {
                needs_health: true,
                timeout,
                ..Gate::running(Duration::ZERO)
            },
            is_named: true,
        }
    }
}

/// A job or an exec, and the terms on which the run waits for it.
#[derive(Clone, Debug, Serialize)]
pub struct Task {
    pub revision: Rc<Revision>,
    /// The exit codes that count as success.
    pub valid_exit_codes: Vec<u8>,
    /// How long the run waits if the definition has no `timeout`.
    pub patience: Limit,
    pub on_timeout: OnTimeout,
}

impl Task {
    /// Whether this exit code counts as success.
    pub fn accepts(&self, code: i32) -> bool {
        u8::try_from(code).is_ok_and(|code| self.valid_exit_codes.contains(&code))
    }
}

/// A change to what is remembered.
#[derive(Clone, Debug)]
pub enum Note {
    /// A change that is known in full.
    Edit(Box<Edit>),
    /// Records a revision as applied, with the container that has its name by then.
    Record(Recording),
    /// Says of a recorded service whether a run has yet to start it.
    StartOwed { name: String, is_owed: bool },
    /// Remembers the running units that a stop of this service's unit will stop too.
    Dependants { name: String, unit: String },
    /// Remembers the service's own unit with them. It must not stop if this cannot be stored.
    StandAside { name: String, unit: String },
    /// Starts the units that `Dependants` has remembered, and forgets them.
    StartDependants(String),
    /// Warns of the running units that a stop of this service's unit will stop too.
    WarnOfDependants { name: String, unit: String },
    /// Queues a handler. The change must not be made if this cannot be stored.
    Notify(Notice),
    /// Takes back a notice whose change did not stand.
    Withdraw(Notice),
    /// Has a handler run although the run fails.
    Insist(Notice),
}

/// A revision to record.
#[derive(Clone, Debug)]
pub struct Recording {
    pub revision: Rc<Revision>,
    pub outcome: Option<Outcome>,
    /// Whether this change created the container.
    pub is_new: bool,
    /// Whether there was no container of this name before the change.
    pub was_gone: bool,
    /// Whether the change fails if this cannot be stored.
    pub is_required: bool,
    pub is_start_owed: bool,
    pub exec_session: Option<String>,
    /// The text of a running service's unit that is about to be rewritten.
    pub proven_unit: Option<String>,
}

impl Recording {
    /// A revision whose container was there already.
    pub fn new(revision: &Rc<Revision>) -> Self {
        Self {
            revision: Rc::clone(revision),
            outcome: None,
            is_new: false,
            was_gone: false,
            is_required: false,
            is_start_owed: false,
            exec_session: None,
            proven_unit: None,
        }
    }

    /// A transaction's result. If that cannot be stored, the transaction stays for the next run.
    pub fn of_commit(revision: &Rc<Revision>) -> Self {
        Self {
            is_required: true,
            ..Self::new(revision)
        }
    }

    /// The same, with this outcome.
    pub fn with(&self, outcome: Outcome) -> Self {
        Self {
            outcome: Some(outcome),
            ..self.clone()
        }
    }
}

impl Operation {
    /// The revision that it makes a container of, and whether that was applied before.
    pub fn made_revision(&self) -> Option<(&Rc<Revision>, bool)> {
        match self {
            Self::Container(ContainerOperation::Create(it)) => Some((&it.revision, it.is_restored)),
            Self::Quadlet(QuadletOperation::Prepare(revision)) => Some((revision, false)),
            _ => None,
        }
    }

    /// Whether a user could notice that it was tried. A swap container that comes and goes disturbs
    /// nobody.
    pub fn is_noticeable(&self) -> bool {
        match self {
            Self::Container(operation) => !matches!(
                operation,
                ContainerOperation::Create(_)
                    | ContainerOperation::Retire(_)
                    | ContainerOperation::Sync
            ),
            Self::Unit(operation) => !matches!(
                operation,
                UnitOperation::Save(_) | UnitOperation::DiscardSaved(_)
            ),
            Self::Resource(operation) => !matches!(
                operation,
                ResourceOperation::Create(_) | ResourceOperation::Rotate(_)
            ),
            Self::Wait(wait) => matches!(
                wait,
                Wait::Job(_) | Wait::Exec { .. } | Wait::Scheduled { .. }
            ),
            Self::Quadlet(operation) => !matches!(
                operation,
                QuadletOperation::Prepare(_)
                    | QuadletOperation::MatchInputs(_)
                    | QuadletOperation::KeepVolumes(_)
                    | QuadletOperation::AwaitWave { .. }
                    | QuadletOperation::Load(_)
            ),
            Self::Discard(_) | Self::Note(_) => false,
        }
    }
}

impl From<ContainerOperation> for Operation {
    fn from(operation: ContainerOperation) -> Self {
        Self::Container(operation)
    }
}

impl From<UnitOperation> for Operation {
    fn from(operation: UnitOperation) -> Self {
        Self::Unit(operation)
    }
}

impl From<ResourceOperation> for Operation {
    fn from(operation: ResourceOperation) -> Self {
        Self::Resource(operation)
    }
}

impl From<QuadletOperation> for Operation {
    fn from(operation: QuadletOperation) -> Self {
        Self::Quadlet(operation)
    }
}

impl From<Wait> for Operation {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}

impl From<Note> for Operation {
    fn from(note: Note) -> Self {
        Self::Note(note)
    }
}

impl From<Edit> for Operation {
    fn from(edit: Edit) -> Self {
        Self::Note(Note::Edit(Box::new(edit)))
    }
}

impl From<Recording> for Operation {
    fn from(recording: Recording) -> Self {
        Self::Note(Note::Record(recording))
    }
}

impl From<Check> for Operation {
    fn from(check: Check) -> Self {
        Self::Wait(Wait::Gates {
            checks: vec![check],
            is_interruptible: true,
        })
    }
}

/// Operations, in the order to perform them.
#[derive(Clone, Debug, Default)]
pub struct Operations(pub Vec<Operation>);

impl<T: Into<Operation>> FromIterator<T> for Operations {
    fn from_iter<I: IntoIterator<Item = T>>(all: I) -> Self {
        Self(all.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Operation>> Extend<T> for Operations {
    fn extend<I: IntoIterator<Item = T>>(&mut self, more: I) {
        self.0.extend(more.into_iter().map(Into::into));
    }
}

impl Operations {
    /// A list of one.
    pub fn of(operation: impl Into<Operation>) -> Self {
        Self(vec![operation.into()])
    }

    /// Adds one at the end.
    pub fn add(&mut self, operation: impl Into<Operation>) {
        self.0.push(operation.into());
    }

    /// Adds several at the end.
    pub fn append(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    /// Whether there is nothing to do.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
