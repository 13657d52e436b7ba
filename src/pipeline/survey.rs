//! Read-only questions about the node: its status, its drift and its health.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::compat::flavor::{FLAVORS, FlavorName};
use crate::host::container::{Container, ContainerState, Health};
use crate::host::unit::UnitState;
use crate::host::{Node, Result};
use crate::model::record::{HoldReason, Outcome, State};
use crate::model::report::{Action, Entry, Report};
use crate::model::snapshot::Snapshot;
use crate::model::status::{Condition, Drift, HealthRow, Row, Status};
use crate::observe::inputs::missing_paths;
use crate::plan::{self, holds};
use crate::spec::definition::Kind;
use crate::spec::secrets::Secrets;
use crate::spec::step::{Mode, Step};

/// A plan cannot know what earlier jobs will write, so a missing path is only a warning until its entry's turn.
pub fn warn_of_host_problems(steps: &[Step], snapshot: &Snapshot, report: &mut Report) {
    let mut warnings = Vec::new();
    for entry in report.entries.iter().filter(|entry| {
        matches!(
            entry.action,
            Action::Create | Action::Replace | Action::Run | Action::Exec
        )
    }) {
        let mut homes = steps
            .iter()
            .filter(|step| step.config_id == entry.config_id);
        let Some((step, definition)) =
            homes.find_map(|step| Some((step, step.definition(&entry.name)?)))
        else {
            continue;
        };
        let problems = snapshot
            .inputs(step, definition)
            .problems
            .into_iter()
            .chain(missing_paths(definition));
        warnings.extend(problems.map(|problem| {
            format!(
                "{} will fail unless an earlier entry mends this: {problem}",
                entry.name
            )
        }));
    }
    report.warnings.extend(warnings);
}

/// The flavor that these files were applied with, if never with their own.
pub fn other_flavor(steps: &[Step], state: &State) -> Option<FlavorName> {
    let applied = state
        .steps
        .iter()
        .filter(|applied| steps.iter().any(|step| applied.is_of(step)));
    let flavors: Vec<FlavorName> = applied.map(|applied| applied.options.flavor).collect();
    flavors.first().copied().filter(|_| {
        steps
            .iter()
            .all(|step| !flavors.contains(&step.options.flavor))
    })
}

/// The files, to be compared with the node under the `config_id` and options that last applied them.
pub fn as_last_applied(steps: &[Step], state: &State) -> Vec<Step> {
    let survey = |step: &Step| {
        let is_it = |applied: &&crate::model::record::StepRecord| {
            applied.is_of(step)
                && applied.options.flavor == step.options.flavor
                && (step.config_id_is_default || applied.config_id == step.config_id)
        };
        let mut step = Step {
            mode: Mode::Survey,
            ..step.clone()
        };
        if let Some(applied) = state
            .steps
            .iter()
            .filter(is_it)
            .max_by_key(|applied| applied.dir == step.dir)
        {
            (step.config_id, step.options) = (applied.config_id.clone(), applied.options.clone());
            step.options.on_new_image = crate::spec::options::OnNewImage::Replace;
        }
        step
    };
    steps.iter().map(survey).collect()
}

pub async fn status(node: &Node, steps: &[Step], snapshot: &Snapshot) -> Result<Status> {
    let mut rows: BTreeMap<(String, String), Row> = BTreeMap::new();
    for container in snapshot
        .containers
        .values()
        .filter(|container| container.labels.flavor.is_some())
    {
        let row = container_row(node, container, snapshot).await?;
        rows.insert((row.config_id.clone(), row.name.clone()), row);
    }
    for record in snapshot
        .state
        .all_records()
        .filter(|record| record.definition.kind() == Kind::Service)
    {
        let (name, config_id) = (record.definition.name.clone(), record.config_id.clone());
        if snapshot
            .containers
            .get(&name)
            .is_none_or(|container| container.labels.flavor.is_none())
        {
            let unit = FLAVORS
                .iter()
                .find_map(|flavor| snapshot.units.get(&flavor.unit(&name)))
                .cloned()
                .unwrap_or_default();
            let stored = snapshot.state.holds.get(&name).map(|hold| hold.reason);
            let hold = stored.or(holds::by_other_means(&unit, None, Some(record)));
            let problem =
                (hold != Some(HoldReason::Removed)).then(|| "its container is gone".to_owned());
            let row = Row {
                hold,
                problem,
                image: record.definition.image().unwrap_or_default().to_owned(),
                ..Row::new(&name, &config_id, Kind::Service)
            };
            rows.insert((config_id, name), row);
        }
    }
    for record in snapshot
        .state
        .all_records()
        .filter(|record| record.outcome == Some(Outcome::Failed))
    {
        let (name, config_id) = (&record.definition.name, &record.config_id);
        if !snapshot.state.holds.contains_key(name) {
            let problem = Some("its last run failed".to_owned());
            let row = Row {
                problem,
                ..Row::new(name, config_id, record.definition.kind())
            };
            rows.entry((config_id.clone(), name.clone())).or_insert(row);
        }
    }
    let is_drift =
        |entry: &Entry| (entry.changed || entry.has_failed()) && entry.action != Action::Recover;
    for entry in plan::plan(steps, snapshot, None)
        .report
        .entries
        .into_iter()
        .filter(is_drift)
    {
        let new_row = || {
            Row::new(
                &entry.name,
                &entry.config_id,
                entry.kind.unwrap_or(Kind::Job),
            )
        };
        let row = rows
            .entry((entry.config_id.clone(), entry.name.clone()))
            .or_insert_with(new_row);
        row.drift = Some(Drift {
            action: entry.action,
            reason: entry.reason,
        });
    }
    Ok(Status {
        paused: snapshot.state.paused,
        containers: rows.into_values().collect(),
        queued_handlers: snapshot.state.notifications.clone(),
    })
}

async fn container_row(node: &Node, container: &Container, snapshot: &Snapshot) -> Result<Row> {
    let unit_name = container
        .labels
        .flavor
        .map(|flavor| flavor.unit(&container.name))
        .unwrap_or_default();
    let (unit, record) = (snapshot.unit(&unit_name), snapshot.record_of(container));
    let is_service = unit.text.is_some()
        || record.is_some_and(|record| record.definition.kind() == Kind::Service);
    let mut row = Row::new(
        &container.name,
        snapshot.config_id_of(container),
        if is_service { Kind::Service } else { Kind::Job },
    );
    (row.state, row.image, row.id) = (
        Some(container.state),
        container.image.clone(),
        Some(container.id.clone()),
    );
    row.exit_code = (container.state == ContainerState::Exited).then_some(container.exit_code);
    row.uptime_seconds = container
        .is_running()
        .then(|| (snapshot.now - container.started).num_seconds().max(0));
    row.health = match container.health {
        Health::Starting
            if node
                .podman
                .inspect(&container.id)
                .await?
                .is_some_and(|d| d.last_probe.is_none()) =>
        {
            Condition::NeverProbed
        }
        health => health.into(),
    };
    let overridden = record
        .filter(|record| record.definition.overridden)
        .map(|_| HoldReason::Overridden);
    let by_hand = holds::by_other_means(&unit, Some(container), record)
        .filter(|_| is_service && !container.is_twin());
    let stored = snapshot
        .state
        .holds
        .get(&container.name)
        .filter(|hold| !holds::is_lifted(hold, snapshot));
    row.hold = stored.map(|hold| hold.reason).or(by_hand).or(overridden);
    if is_service && !container.is_twin() {
        let restarts = if unit.loaded {
            node.systemd.restarts(&unit_name).await?
        } else {
            0
        };
        (row.unit, row.unit_state, row.restarts) =
            (Some(unit_name), Some(unit.state), Some(restarts));
    }
    let has_failed = match record {
        Some(record) if record.outcome == Some(Outcome::Started) => {
            let applied = snapshot
                .state
                .steps
                .iter()
                .find(|step| step.config_id == record.config_id);
            applied.zip(row.exit_code).is_some_and(|(step, code)| {
                !record.definition.accepts_exit_code(code, &step.options)
            })
        }
        record => record.is_some_and(|record| record.outcome == Some(Outcome::Failed)),
    };
    row.problem = match container.health {
        _ if container.is_twin() => Some("a replacement is unfinished"),
        _ if is_service && !container.is_running() => Some("it is not running"),
        _ if is_service && unit.state != UnitState::Active => Some("its unit is not active"),
        _ if container.keeps_restarting(row.restarts.unwrap_or(0), snapshot.now) => {
            Some("it keeps restarting")
        }
        Health::Unhealthy => Some("it is unhealthy"),
        _ => has_failed.then_some("its last run failed"),
    }
    .map(str::to_owned);
    Ok(row)
}

/// Runs the native healthchecks of these containers, or of every service and running job.
pub async fn health(
    node: &Node,
    names: &[String],
    snapshot: &Snapshot,
    secrets: Secrets,
) -> Result<Vec<HealthRow>> {
    let managed = |name: &String| {
        snapshot
            .containers
            .get(name)
            .filter(|container| container.labels.flavor.is_some())
    };
    let is_service = |name: &str| {
        snapshot
            .state
            .records_named(name)
            .any(|record| record.definition.kind() == Kind::Service)
            || snapshot
                .containers
                .get(name)
                .and_then(|c| c.labels.flavor)
                .is_some_and(|flavor| snapshot.unit(&flavor.unit(name)).text.is_some())
    };
    let is_removed = |name: &str| {
        snapshot
            .state
            .holds
            .get(name)
            .is_some_and(|hold| hold.reason == HoldReason::Removed)
    };
    let known: std::collections::BTreeSet<&String> = snapshot
        .containers
        .keys()
        .chain(snapshot.state.records.keys())
        .collect();
    let all = known.into_iter().filter(|name| {
        (is_service(name) && !is_removed(name)) || managed(name).is_some_and(Container::is_running)
    });
    let chosen: Vec<&String> = if names.is_empty() {
        all.collect()
    } else {
        names.iter().collect()
    };
    const AT_ONCE: usize = 4;
    stream::iter(chosen)
        .map(|name| probe(node, name, managed(name), secrets))
        .buffered(AT_ONCE)
        .try_collect()
        .await
}

async fn probe(
    node: &Node,
    name: &str,
    container: Option<&Container>,
    secrets: Secrets,
) -> Result<HealthRow> {
    let row = |health| HealthRow {
        name: name.to_owned(),
        health,
        never_probed: false,
        exit_code: None,
        output: Vec::new(),
    };
    let Some(container) = container else {
        return Ok(row(Condition::Missing));
    };
    let before = match node.podman.inspect(&container.id).await? {
        Some(details) if !details.container.is_running() => return Ok(row(Condition::NotRunning)),
        Some(details) if details.probe.is_empty() => return Ok(row(Condition::None)),
        Some(details) => details,
        None => return Ok(row(Condition::Missing)),
    };
    let never_probed = before.last_probe.is_none();
    if let Err(error) = node.podman.run_healthcheck(container).await {
        return Ok(HealthRow {
            never_probed,
            output: vec![error.message],
            ..row(Condition::Failing)
        });
    }
    let Some(after) = node.podman.inspect(&container.id).await? else {
        return Ok(row(Condition::Missing));
    };
    let Some(failed) = after.last_probe.filter(|probe| probe.exit_code != 0) else {
        return Ok(HealthRow {
            never_probed,
            ..row(after.container.health.into())
        });
    };
    let health = if after.container.health == Health::Unhealthy {
        Condition::Unhealthy
    } else {
        Condition::Failing
    };
    let output = secrets.last_lines(&failed.output, &after.environment_values);
    Ok(HealthRow {
        never_probed,
        exit_code: Some(failed.exit_code),
        output,
        ..row(health)
    })
}
