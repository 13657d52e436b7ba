//! `apply`, and its check mode.

use crate::execute::{self, Caller, Event, Finished, Interrupt};
use crate::host::store::Lock;
use crate::host::{Error, Host, Result};
use crate::observe::inputs::missing_paths;
use crate::observe::{Snapshot, node};
use crate::plan::Action;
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
    for finished in forecast.changes() {
        let name = &finished.summary.name;
        for problem in host_problems(host, finished, &snapshot) {
            let warning = format!("{name} will fail unless an earlier entry mends this: {problem}");
            warnings.push(Event::Warning(warning));
        }
    }
    Ok([forecast.events, warnings].concat())
}

/// A check cannot know what earlier jobs will write, so a missing path is only worth a warning.
fn host_problems(host: &Host, finished: &Finished, snapshot: &Snapshot) -> Vec<String> {
    let summary = &finished.summary;
    let needs_files = matches!(
        summary.action,
        Action::Create | Action::Replace | Action::Run | Action::Exec
    );
    let Some(revision) = summary.revision.as_ref().filter(|_| needs_files) else {
        return Vec::new();
    };
    let inputs = snapshot.inputs(&summary.config_id, &summary.name);
    let mut problems = inputs.problems.clone();
    problems.extend(missing_paths(host.files.as_ref(), &revision.definition));
    problems
}
