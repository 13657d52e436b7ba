//! A run's dealings with a host, and what it has to keep in mind about them.

use crate::spec::names::base_name;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use chrono::{DateTime, Utc};
use tokio::sync::Mutex;

use crate::execute::context::Context;
use crate::execute::failure::Failure;
use crate::host::container::Container;
use crate::host::engine::{Details, EngineWriter};
use crate::host::init::SystemState;
use crate::host::{Error, ErrorKind, Host, Result};
use crate::observe::node;
use crate::plan::Cause;
use crate::spec::options::{Limit, Options, PullPolicy};
use crate::state::{Edit, Item, Transaction, directory};

/// What every live operation needs.
pub struct Session<'a> {
    pub context: &'a Context<'a>,
    pub host: &'a Host,
    pub pull_retries: u32,
    pub job_limit: Limit,
    /// False under `--pull never`.
    pub may_pull: bool,
    /// The entries whose containers this run has had to kill, and that the history has yet to name.
    pub killed: RefCell<BTreeSet<String>>,
    /// The images whose pulls have failed, which are not tried again.
    pub failed_pulls: RefCell<BTreeSet<String>>,
    /// When this run last started or signalled each container, by ID.
    pub since: RefCell<BTreeMap<String, DateTime<Utc>>>,
    /// The services whose units this run has started.
    pub started: RefCell<BTreeSet<String>>,
    /// The units of the jobs that this run has run, and that systemd would run again for a dependant.
    pub finished_units: RefCell<BTreeSet<String>>,
    /// For each pod's file, the lock that its members' stops and starts take.
    pub pod_turns: RefCell<BTreeMap<String, Rc<Mutex<()>>>>,
    /// Whether this run has asked for a reload that covers what others have written.
    pub has_doubted_units: Cell<bool>,
    /// Whether it has stored a config input, which may have made an older copy spare.
    pub has_stored_inputs: Cell<bool>,
    /// The IDs of the containers that were live when this run stopped their units.
    pub stopped: RefCell<BTreeSet<String>>,
    /// The generated units that this run has stopped for their own sakes.
    pub stopped_units: RefCell<BTreeSet<String>>,
    /// The IDs of the containers that this run has given their addresses.
    pub addressed: RefCell<BTreeSet<String>>,
    /// The entries whose units this run has given their addresses, each with its unit and the path of the drop-in.
    pub addressed_units: RefCell<BTreeMap<String, (String, String)>>,
    /// Replaced containers that another container still held on to.
    pub leftovers: RefCell<Vec<Container>>,
    /// The engine's caveats that have been passed on.
    pub caveats: RefCell<BTreeSet<String>>,
    /// Whether there may be a container or an image that is not on disk yet.
    pub needs_sync: Cell<bool>,
}

impl<'a> Session<'a> {
    /// A session that has done nothing yet.
    pub fn new(context: &'a Context<'a>, host: &'a Host, options: &Options) -> Self {
        Self {
            context,
            host,
            pull_retries: options.pull_retries,
            job_limit: options.job_limit(),
            may_pull: options.pull != PullPolicy::Never,
            killed: RefCell::default(),
            failed_pulls: RefCell::default(),
            since: RefCell::default(),
            started: RefCell::default(),
            finished_units: RefCell::default(),
            pod_turns: RefCell::default(),
            has_doubted_units: Cell::new(false),
            has_stored_inputs: Cell::new(false),
            stopped: RefCell::default(),
            stopped_units: RefCell::default(),
            addressed: RefCell::default(),
            addressed_units: RefCell::default(),
            leftovers: RefCell::default(),
            caveats: RefCell::default(),
            needs_sync: Cell::new(false),
        }
    }

    /// The engine's calls that change something.
    pub fn engine(&self) -> &'a dyn EngineWriter {
        self.host.engine.writer()
    }

    /// The container that has this name, which the plan counts on.
    pub fn container(&self, name: &str) -> Result<Container, Failure> {
        self.context.container(name).ok_or_else(Failure::removed)
    }

    /// Asks the engine for the container with exactly this name.
    pub async fn find(&self, name: &str) -> Result<Option<Container>> {
        let names = [base_name(name).to_owned()];
        let family = self.host.engine.containers_named(&names).await?;
        Ok(family.into_iter().find(|found| found.name == name))
    }

    /// Inspects a container, and puts what it sees in the snapshot.
    pub async fn inspect(&self, container: &Container) -> Result<Option<Details>> {
        let details = node::inspect(self.host, container).await?;
        self.forget(container);
        if let Some(details) = &details {
            self.saw(details.container.clone());
        }
        Ok(details)
    }

    /// Puts a container in the snapshot.
    pub fn saw(&self, container: Container) {
        let mut snapshot = self.context.snapshot_mut();
        snapshot
            .place_of(&container)
            .insert(container.name.clone(), container);
    }

    /// Takes a container out of the snapshot.
    pub fn forget(&self, container: &Container) {
        let mut snapshot = self.context.snapshot_mut();
        let containers = snapshot.place_of(container);
        let known = containers.get(&container.name);
        if known.is_some_and(|known| known.id == container.id) {
            containers.remove(&container.name);
        }
    }

    /// Notes that a container is about to be started or signalled. One that runs already has been
    /// up since its own start.
    pub fn mark_start(&self, container: &Container) {
        let since = if container.is_running() {
            container.started
        } else {
            self.host.init.now()
        };
        self.since.borrow_mut().insert(container.id.clone(), since);
        // A killed run may have created it.
        if !container.was_started() {
            self.needs_sync.set(true);
        }
    }

    /// Notes the jobs that a unit's start has just run, so that the next start of this run spares them.
    pub fn note_required_jobs(&self, unit: &str) {
        self.finished_units
            .borrow_mut()
            .extend(self.context.snapshot().required_jobs(unit));
    }

    /// Whether any unfinished replacement passes this test.
    pub fn has_transaction(&self, test: impl Fn(&Transaction) -> bool) -> bool {
        self.context
            .snapshot()
            .state
            .transactions
            .values()
            .any(test)
    }

    /// When this run started a container, if it did.
    pub fn since(&self, container: &Container) -> Option<DateTime<Utc>> {
        self.since.borrow().get(&container.id).copied()
    }

    /// The last lines of some output, with a container's variables and secrets masked.
    pub fn last_lines(&self, output: &str, details: &Details) -> Vec<String> {
        let container = &details.container;
        let name = container
            .labels
            .helps
            .as_deref()
            .unwrap_or(container.base_name());
        let mut values = self.context.snapshot().secret_values(name);
        values.extend(details.environment.values().cloned());
        self.context.caller.secrets.last_lines(output, &values)
    }

    /// The end of a container's log. A log file outlives its container, so `since` keeps earlier
    /// ones out.
    pub async fn logs(&self, details: &Details, since: DateTime<Utc>) -> Vec<String> {
        let log = self.host.engine.logs(&details.container.id, since).await;
        self.last_lines(&log.unwrap_or_default(), details)
    }

    /// A failure that is nobody's fault, if the node is going down.
    pub async fn shutdown(&self) -> Option<Failure> {
        let state = self.host.init.system_state().await;
        let is_stopping = matches!(state, Ok(SystemState::Stopping));
        is_stopping.then(|| Failure::new(Cause::Shutdown, "the node is shutting down"))
    }

    /// Puts what this run has created on disk.
    pub async fn sync(&self) -> Result<()> {
        if !self.needs_sync.replace(false) {
            return Ok(());
        }
        let synced = self.engine().sync().await;
        synced.inspect_err(|_| self.needs_sync.set(true))
    }

    /// Stores an edit. See `Performer::store`.
    pub fn store(&self, edit: Edit, is_required: bool) -> Result<(), Failure> {
        let store = self.host.store.as_ref();
        if let Err(error) = directory::save(store, &edit) {
            match &edit {
                _ if is_required => return Err(without_room(error)),
                Edit::Delete(Item::Record(_)) => return Err(error.into()),
                // What is left of it could bring an older version back, or pass for this run's result.
                Edit::Save(Item::Record(record))
                    if self.context.snapshot().state.contradicts(record) =>
                {
                    directory::save(store, &Edit::forget(record))?
                }
                _ => {}
            }
            self.context.warn(format!(
                "{error}; containers are not affected, but until an apply has recorded them, \
             services may not be healed, and jobs and execs may run again"
            ));
        }
        self.context.snapshot_mut().state.apply(edit);
        Ok(())
    }
}

/// The failure of a change that does not go on, because it could not be stored.
pub fn without_room(error: Error) -> Failure {
    let is_full = error.kind == ErrorKind::NoSpace;
    let failure = Failure::from(error);
    if is_full {
        return failure.and("make room, and try again");
    }
    failure
}
