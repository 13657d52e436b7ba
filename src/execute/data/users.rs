//! Finds, stops and starts the containers that use some data.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use crate::execute::failure::Failure;
use crate::execute::run::{Run, Trace};
use crate::host::container::Container;
use crate::host::{Host, Result};
use crate::observe::Snapshot;
use crate::plan::operation::{Operations, UnitOperation};
use crate::plan::{driver, sequence};
use crate::spec::gate::Gate;
use crate::state::Record;

/// How long a user must stay up once it is started again. Its version has run before.
const SETTLE: Duration = Duration::from_millis(250);

/// A container that has the data mounted.
pub struct User {
    pub container: Container,
    /// `None` for a stranger.
    pub record: Option<Rc<Record>>,
}

/// The running users of these directories. The engine is asked, since only it knows what every format has come to mount.
pub async fn find(host: &Host, dirs: &[PathBuf], snapshot: &Snapshot) -> Result<Vec<User>> {
    find_among(host, dirs, snapshot, Container::is_live).await
}

/// The same among the containers that `counts` picks, running or not.
pub async fn find_among(
    host: &Host,
    dirs: &[PathBuf],
    snapshot: &Snapshot,
    counts: impl Fn(&Container) -> bool,
) -> Result<Vec<User>> {
    let mut users = Vec::new();
    for container in host.engine.containers().await?.into_iter().filter(counts) {
        let mounted = host
            .engine
            .inspect(&container.id)
            .await?
            .map(|it| it.mounted)
            .unwrap_or_default();
        let is_user = mounted.iter().any(|mount| {
            let source = host
                .files
                .real_path(mount.source.as_ref())
                .unwrap_or(PathBuf::from(&mount.source));
            // What only reads a directory above, as a monitor does, sees an exchange by itself.
            let uses = |dir: &Path| {
                source.starts_with(dir)
                    || (mount.is_writable && dir.starts_with(&source))
                    || mount
                        .seen_at
                        .as_ref()
                        .is_some_and(|it| host.files.are_same(it, dir))
            };
            dirs.iter().any(|it| uses(it))
        });
        if is_user {
            let name = match &container.labels.unit {
                Some(unit) => snapshot.entry_of_unit(unit),
                None => container.labels.flavor.map(|_| container.base_name()),
            };
            let record = name.and_then(|name| {
                snapshot
                    .state
                    .records_named(name)
                    .find(|it| it.definition().is_workload())
            });
            users.push(User {
                record: record.cloned().map(Rc::new),
                container,
            });
        }
    }
    Ok(users)
}

/// These units with all that stop with them, as far as they run.
pub async fn with_dependants(
    run: &Run<'_>,
    units: impl IntoIterator<Item = String>,
) -> Result<BTreeSet<String>> {
    let mut all = BTreeSet::new();
    for unit in units {
        all.extend(run.performer.running_dependants(&unit).await?);
        all.insert(unit);
    }
    Ok(all)
}

/// The service that a unit runs, if it is one of ours.
pub fn service_of(unit: &str, snapshot: &Snapshot) -> Option<Record> {
    let name = snapshot.entry_of_unit(unit)?;
    snapshot
        .state
        .records_named(name)
        .find(|it| it.definition().stays_up())
        .cloned()
}

/// A Quadlet job that has ended can be active, and stop with a service. Starting it again would run it.
fn is_job(unit: &str, snapshot: &Snapshot) -> bool {
    snapshot
        .state
        .all_records()
        .any(|it| it.definition().job_unit().is_some_and(|it| it == unit))
}

/// In the order in which they start. Those of the host come last.
fn in_order(run: &Run<'_>, units: &BTreeSet<String>) -> Vec<String> {
    let snapshot = run.context.snapshot();
    let places = sequence::places(&[], &snapshot.state);
    let mut units = Vec::from_iter(units.iter().cloned());
    units.sort_by_key(|unit| {
        snapshot
            .entry_of_unit(unit)
            .and_then(|name| places.get(name))
            .unwrap_or(&usize::MAX)
    });
    units
}

/// Stops these units, each with its full grace.
pub async fn stop(run: &Run<'_>, units: &BTreeSet<String>) -> Result<(), Failure> {
    let stops = in_order(run, units)
        .into_iter()
        .rev()
        .map(|unit| UnitOperation::Stop(unit).into());
    run.perform_all(Operations(stops.collect()), &mut Trace::default())
        .await
}

/// Starts those of these units that are down, each once those before it are healthy. It goes on past a failure, and
/// gives the first.
pub async fn start(host: &Host, run: &Run<'_>, units: &BTreeSet<String>) -> Result<(), Failure> {
    let mut result = Ok(());
    for unit in in_order(run, units) {
        let service = service_of(&unit, &run.context.snapshot());
        let is_wanted_down = service
            .as_ref()
            .is_some_and(|it| run.context.snapshot().state.is_held_down(it.name()));
        if is_wanted_down
            || is_job(&unit, &run.context.snapshot())
            || host.init.state(&unit).await.is_ok_and(|it| !it.is_down())
        {
            continue;
        }
        let operations = match &service {
            Some(record) => driver::of(record.definition()).bring_up(
                &record.revision,
                Gate::new(record.definition(), SETTLE, true),
            ),
            None => Operations::of(UnitOperation::TryStart(unit.clone())),
        };
        let name = service.as_ref().map_or(&*unit, Record::name);
        result = result.and(
            run.perform_all(operations, &mut Trace::default())
                .await
                .map_err(|it| it.of(name)),
        );
    }
    result
}
