//! `health`: runs the containers' own healthchecks now.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::host::container::Health;
use crate::host::{Host, Result};
use crate::observe::Snapshot;
use crate::plan::driver;
use crate::render::rows::{Condition, HealthRow};
use crate::spec::secrets::Secrets;

/// How many probes run at once.
const AT_ONCE: usize = 4;

/// Probes the containers with these names, or with none every service and running job.
pub async fn health(
    host: &Host,
    names: &[String],
    snapshot: &Snapshot,
    secrets: Secrets,
) -> Result<Vec<HealthRow>> {
    let mut chosen: Vec<&String> = names.iter().collect();
    if chosen.is_empty() {
        let containers = snapshot.containers.keys();
        let known: BTreeSet<&String> = containers.chain(snapshot.state.records.keys()).collect();
        chosen.extend(
            known
                .into_iter()
                .filter(|name| driver::named(name, None, snapshot).should_run(name, snapshot)),
        );
    }
    stream::iter(chosen)
        .map(|name| probe(host, name, snapshot, secrets))
        .buffered(AT_ONCE)
        .try_collect()
        .await
}

async fn probe(
    host: &Host,
    name: &str,
    snapshot: &Snapshot,
    secrets: Secrets,
) -> Result<HealthRow> {
    let mut row = HealthRow {
        name: name.to_owned(),
        health: Condition::Missing,
        never_probed: false,
        exit_code: None,
        output: Vec::new(),
    };
    let Some(id) = snapshot
        .managed_container(name)
        .map(|container| &container.id)
    else {
        return Ok(row);
    };
    let Some(before) = host.engine.inspect(id).await? else {
        return Ok(row);
    };
    if !before.container.is_running() {
        row.health = Condition::NotRunning;
        return Ok(row);
    }
    if before.probe.is_empty() {
        row.health = Condition::None;
        return Ok(row);
    }
    row.never_probed = before.last_probe.is_none();
    if let Err(error) = host.engine.run_healthcheck(id).await {
        row.health = Condition::Failing;
        row.output.push(error.message);
        return Ok(row);
    }
    let Some(after) = host.engine.inspect(id).await? else {
        return Ok(row);
    };
    row.health = after.container.health.into();
    if let Some(failed) = after.last_probe.filter(|probe| probe.exit_code != 0) {
        if after.container.health != Health::Unhealthy {
            row.health = Condition::Failing;
        }
        let mut values = snapshot.secret_values(name);
        values.extend(after.environment.into_values());
        row.exit_code = Some(failed.exit_code);
        row.output = secrets.last_lines(&failed.output, &values);
    }
    Ok(row)
}
