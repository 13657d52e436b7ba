//! `apply`, and its check mode.

use std::collections::BTreeSet;

use crate::execute::{self, Caller, Event, Finished, Interrupt};
use crate::host::store::Lock;
use crate::host::{Error, Host, Result};
use crate::observe::inputs::missing_paths;
use crate::observe::{Snapshot, node};
use crate::plan::Action;
use crate::spec::resource::{ResourceId, ResourceKind};
use crate::spec::revision::Revision;
use crate::spec::step::Step;

/// The node, with as much of the state as can be read. A signal ends the hashing of files.
pub async fn observe_partly(
    host: &Host,
    steps: &[Step],
    interrupt: &Interrupt,
) -> Result<Snapshot> {
    let observed = interrupt.unless(node::observe(host, steps)).await;
    observed.unwrap_or_else(|| Err(Error::new("the run was interrupted before it began")))
}

/// The node, for a run that needs all of the state.
async fn observe(host: &Host, steps: &[Step], interrupt: &Interrupt) -> Result<Snapshot> {
    let snapshot = observe_partly(host, steps, interrupt).await?;
    if let Some(unreadable) = snapshot.state.unreadable.first() {
        let remedy = "make it readable, or delete it if what it held is lost";
        return Err(Error::new(format!("{}; {remedy}", unreadable.message)));
    }
    Ok(snapshot)
}

/// Makes the node match the steps.
pub async fn apply(
    host: &Host,
    steps: &[Step],
    caller: &Caller<'_>,
    run_lock: &Lock,
) -> Result<Vec<Event>> {
    let snapshot = observe(host, steps, &caller.interrupt).await?;
    Ok(execute::apply(host, steps, snapshot, caller, run_lock).await)
}

/// The events that `apply` would have if nothing failed.
pub async fn check(host: &Host, steps: &[Step], interrupt: &Interrupt) -> Result<Vec<Event>> {
    let snapshot = observe(host, steps, interrupt).await?;
    let forecast = execute::forecast(Some(host), steps, snapshot.clone()).await;
    let mut warnings = Vec::new();
    let mut caveats = BTreeSet::new();
    for finished in forecast.changes() {
        let Some(revision) = revision_to_make(finished) else {
            continue;
        };
        let name = revision.name();
        for problem in host_problems(host, revision, &snapshot).await? {
            let warning = format!("{name} will fail unless an earlier entry mends this: {problem}");
            warnings.push(Event::Warning(warning));
        }
        if revision.definition.is_container() {
            caveats.extend(host.engine.caveats(&revision.definition.settings).await?);
        }
    }
    warnings.extend(caveats.into_iter().map(Event::Warning));
    Ok([forecast.events, warnings].concat())
}

/// The revision of an entry that would need things of the node.
fn revision_to_make(finished: &Finished) -> Option<&Revision> {
    let summary = &finished.summary;
    let is_made = matches!(
        summary.action,
        Action::Create | Action::Replace | Action::Run | Action::Exec
    );
    summary.revision.as_deref().filter(|_| is_made)
}

/// A check cannot know what earlier jobs will make, so what is missing is only worth a warning.
async fn host_problems(
    host: &Host,
    revision: &Revision,
    snapshot: &Snapshot,
) -> Result<Vec<String>> {
    let inputs = snapshot.inputs(&revision.config_id, revision.name());
    let mut problems = inputs.problems.clone();
    problems.extend(missing_paths(host.files.as_ref(), &revision.definition));
    let settings = &revision.definition.settings;
    let is_defined = |kind, name: &str| {
        snapshot
            .wanted_resources
            .contains(&ResourceId::new(kind, name))
    };
    for secret in &settings.secrets {
        let name = &secret.source;
        if snapshot.secret(name).is_none() && !is_defined(ResourceKind::Secret, name) {
            problems.push(format!(
                "there is no secret {name}: give it a file that says `kind: secret`"
            ));
        }
    }
    for name in settings.networks() {
        // These two stand for the node's default network.
        let is_default = name == "bridge" || name == "default";
        if !is_default
            && !is_defined(ResourceKind::Network, name)
            && !host.engine.has_network(name).await?
        {
            problems.push(format!(
                "there is no network {name}: give it a file that says `kind: network`"
            ));
        }
    }
    Ok(problems)
}
