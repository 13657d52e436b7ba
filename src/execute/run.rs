//! What the entries of one run share: the node, a snapshot that each change keeps current, and the report.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use super::failure::Failure;
use crate::compat::flavor::Flavor;
use crate::host::container::{Container, ContainerState};
use crate::host::podman::Details;
use crate::host::{Result, WritableNode};
use crate::model::record::{HistoryEntry, Hold, Record, Swap};
use crate::model::report::{Entry, Report};
use crate::model::snapshot::Snapshot;
use crate::observe;
use crate::pipeline::Request;
use crate::spec::secrets::Secrets;
use crate::spec::step::Step;

const KILLED: i32 = 137;

pub struct Run<'a> {
    pub node: &'a WritableNode<'a>,
    pub steps: &'a [Step],
    pub request: &'a Request,
    pub report: RefCell<Report>,
    snapshot: RefCell<Snapshot>,
    /// Whether anything has been done since the host's files were first read.
    pub has_acted: Cell<bool>,
    /// Services that were dealt with before their turn, by a recovery or as followers of another's swap.
    pub settled: RefCell<BTreeMap<String, Result<(), Failure>>>,
    /// The services that this run has started, and when.
    pub started: RefCell<BTreeMap<String, DateTime<Utc>>>,
    /// Two services may have a follower in common, so swaps with followers take turns.
    pub group_swap: tokio::sync::Mutex<()>,
    /// Replaced containers that another container still held on to.
    leftovers: RefCell<Vec<Container>>,
}

impl<'a> Run<'a> {
    pub fn new(
        node: &'a WritableNode<'a>,
        steps: &'a [Step],
        snapshot: Snapshot,
        request: &'a Request,
    ) -> Self {
        let mut report = Report::default();
        for path in &snapshot.state.damaged {
            report.warn(format!(
                "{} is damaged, and counts as absent",
                path.display()
            ));
            let _ = node.store.set_aside(path);
        }
        Self {
            node,
            steps,
            request,
            report: report.into(),
            snapshot: snapshot.into(),
            has_acted: Cell::new(false),
            settled: RefCell::default(),
            started: RefCell::default(),
            group_swap: Default::default(),
            leftovers: RefCell::default(),
        }
    }

    pub fn see<T>(&self, read: impl FnOnce(&Snapshot) -> T) -> T {
        read(&self.snapshot.borrow())
    }

    pub fn edit<T>(&self, change: impl FnOnce(&mut Snapshot) -> T) -> T {
        change(&mut self.snapshot.borrow_mut())
    }

    pub fn container(&self, name: &str) -> Option<Container> {
        self.see(|snapshot| snapshot.containers.get(name).cloned())
    }

    pub fn saw(&self, container: Container) {
        self.edit(|snapshot| {
            snapshot
                .containers
                .insert(container.name.clone(), container)
        });
    }

    fn lost(&self, container: &Container) {
        self.edit(|snapshot| {
            snapshot
                .containers
                .retain(|_, other| other.id != container.id)
        });
    }

    pub async fn inspect(&self, container: &Container) -> Result<Option<Details>> {
        let mut details = self.node.podman.inspect(&container.id).await?;
        match &mut details {
            Some(Details {
                container: found, ..
            }) => {
                // Only a listing tells a run that a boot cut off from one that ended well.
                let is_same_run = found.started.timestamp() == container.started.timestamp();
                if is_same_run
                    && (container.state, found.state)
                        == (ContainerState::Created, ContainerState::Exited)
                {
                    found.state = ContainerState::Created;
                }
                self.saw(found.clone());
            }
            None => self.lost(container),
        }
        Ok(details)
    }

    /// Lists the node again. Only for when no entry is running: a listing could undo what one has just noted.
    pub async fn observe_again(&self) -> Result<()> {
        let live = observe::list(self.node.read).await?;
        self.edit(|snapshot| live.replace_in(snapshot));
        Ok(())
    }

    /// Reads these names, their twins and their units afresh.
    pub async fn look_again(&self, flavor: &Flavor, names: &[String]) -> Result<()> {
        let (containers, mut files) =
            tokio::try_join!(self.node.podman.containers(), self.node.systemd.units())?;
        let is_meant =
            |container: &Container| names.iter().any(|name| name == container.base_name());
        self.edit(|snapshot| {
            snapshot
                .containers
                .retain(|_, container| !is_meant(container));
            snapshot.containers.extend(
                containers
                    .into_iter()
                    .filter(is_meant)
                    .map(|c| (c.name.clone(), c)),
            );
            for unit in names.iter().map(|name| flavor.unit(name)) {
                snapshot
                    .units
                    .insert(unit.clone(), files.units.remove(&unit).unwrap_or_default());
            }
        });
        Ok(())
    }

    pub async fn rename(&self, container: &Container, name: &str) -> Result<Container> {
        self.node.podman.rename(container, name).await?;
        let renamed = Container {
            name: name.to_owned(),
            ..container.clone()
        };
        self.lost(container);
        self.saw(renamed.clone());
        Ok(renamed)
    }

    pub async fn unpause_if_paused(&self, container: &Container) -> Result<()> {
        if container.state == ContainerState::Paused {
            self.node.podman.unpause(container).await
        } else {
            Ok(())
        }
    }

    /// Stops a container with its full grace: through its unit, so that systemd does not start it again.
    pub async fn stop(&self, container: &Container, unit: Option<&str>) -> Result<()> {
        self.unpause_if_paused(container).await?;
        if let Some(unit) = unit {
            self.node.systemd.stop(unit).await?;
        }
        self.see_stopped(container).await
    }

    /// Once its unit is down. It may have been running outside that.
    pub async fn see_stopped(&self, container: &Container) -> Result<()> {
        let mut details = self.inspect(container).await?;
        if let Some(live) = details
            .as_ref()
            .filter(|details| details.container.is_live())
        {
            self.node.podman.stop(container, live.stop_timeout).await?;
            details = self.inspect(container).await?;
        }
        if container.is_live()
            && details.is_some_and(|details| details.container.exit_code == KILLED)
        {
            self.warn(format!(
                "{} did not stop within its grace period, and was killed",
                container.base_name()
            ));
        }
        Ok(())
    }

    pub async fn remove(&self, container: &Container) -> Result<()> {
        self.node.podman.remove(container).await?;
        self.lost(container);
        if self.edit(|snapshot| snapshot.ordered_scopes.remove(&container.id)) {
            self.node.systemd.forget_scope(&container.id)?;
        }
        Ok(())
    }

    /// Podman keeps a container for as long as another shares its namespaces, and that one may be replaced later.
    pub async fn remove_by_the_end(&self, twin: &Container) {
        if self.remove(twin).await.is_err() {
            self.leftovers.borrow_mut().push(twin.clone());
        }
    }

    /// The end of a container's log since `since`, with its environment masked.
    pub async fn logs(&self, details: &Details, since: DateTime<Utc>) -> Vec<String> {
        match self.node.podman.logs(&details.container.id, since).await {
            Ok(text) => self
                .request
                .view
                .secrets
                .last_lines(&text, &details.environment_values),
            Err(_) => Vec::new(),
        }
    }

    pub fn warn(&self, warning: String) {
        self.report.borrow_mut().warn(warning);
    }

    /// The state only saves work, so failing to write it is no reason to fail a run.
    pub fn tolerate(&self, result: Result<()>) {
        if let Err(error) = result {
            self.warn(format!(
                "{error}; containers are not affected, but jobs and execs may run again"
            ));
        }
    }

    pub fn save_record(&self, record: Record, container_was_gone: bool) {
        for superseded in
            self.see(|snapshot| snapshot.state.superseded_by(&record, container_was_gone))
        {
            self.delete_record(&superseded.config_id, &superseded.definition.name);
        }
        if self.see(|snapshot| {
            snapshot
                .state
                .record(&record.config_id, &record.definition.name)
                != Some(&record)
        }) {
            self.tolerate(self.node.store.save(&record));
            self.edit(|snapshot| snapshot.state.insert(record));
        }
    }

    pub fn delete_record(&self, config_id: &str, name: &str) {
        if let Some(record) = self.edit(|snapshot| snapshot.state.remove(config_id, name)) {
            self.tolerate(self.node.store.delete(record.as_ref()));
        }
    }

    pub fn begin_swap(&self, swap: Swap) {
        self.tolerate(self.node.store.save(&swap));
        self.edit(|snapshot| {
            snapshot
                .state
                .swaps
                .insert(swap.record.definition.name.clone(), swap)
        });
    }

    pub fn end_swap(&self, name: &str) {
        if let Some(swap) = self.edit(|snapshot| snapshot.state.swaps.remove(name)) {
            self.tolerate(self.node.store.delete(&swap));
        }
    }

    /// Fails the run, because an interrupt has left work undone.
    pub fn cut_short(&self) {
        let errors = &mut self.report.borrow_mut().errors;
        errors.extend(
            errors
                .is_empty()
                .then(|| "the run was interrupted; run it again to finish".to_owned()),
        );
    }

    pub fn hold(&self, hold: Hold) {
        self.tolerate(self.node.store.save(&hold));
        self.edit(|snapshot| snapshot.state.holds.insert(hold.name.clone(), hold));
    }

    pub fn release(&self, name: &str) {
        if let Some(hold) = self.edit(|snapshot| snapshot.state.holds.remove(name)) {
            self.tolerate(self.node.store.delete(&hold));
        }
    }

    pub fn finish(&self, entry: Entry) {
        self.request.progress.ended(&entry);
        self.remember(&entry);
        self.has_acted.set(self.has_acted.get() || entry.changed);
        self.report.borrow_mut().entries.push(entry);
    }

    pub fn remember(&self, entry: &Entry) {
        if entry.changed || entry.has_failed() {
            self.tolerate(
                self.node.store.add_history(&HistoryEntry {
                    time: Utc::now(),
                    front_end: self.request.front_end,
                    name: entry.name.clone(),
                    config_id: entry.config_id.clone(),
                    action: entry.action.to_string(),
                    reason: entry.reason.clone(),
                    result: entry.result.to_string(),
                    error: entry
                        .error
                        .clone()
                        .filter(|_| self.request.view.secrets == Secrets::Hidden),
                }),
            );
        }
    }

    /// Tidies up, whatever became of the run.
    pub async fn close(self) -> Report {
        for twin in self.leftovers.take() {
            if let Err(error) = self.remove(&twin).await {
                self.warn(format!("{error}; the next run tries again"));
            }
        }
        let reloaded = self.node.systemd.reload().await;
        let mut report = self.report.into_inner();
        report
            .errors
            .extend(reloaded.err().map(|error| error.message));
        report
    }
}
