//! What a run has left undone, as `status` is to show it.

use std::collections::BTreeMap;

use super::event::{Completion, Event, Finished};
use crate::observe::Snapshot;
use crate::plan::{Action, Reason};
use crate::spec::definition::Definition;
use crate::spec::entry_id::EntryId;
use crate::spec::secrets::Secrets;
use crate::spec::step::Step;
use crate::state::{Edit, Incident, Item, Setback};

/// The edits that bring the stored incidents up to date with a run of these steps.
pub fn edits(steps: &[Step], events: &[Event], snapshot: &Snapshot, secrets: Secrets) -> Vec<Edit> {
    let mut latest = BTreeMap::new();
    let mut failed_pulls = BTreeMap::new();
    for event in events {
        if let Some(finished) = event.entry().filter(|it| it.summary.kind.is_some()) {
            latest.insert(finished.summary.id(), finished);
        } else if let Event::Pulled(pull) = event
            && let Some(error) = &pull.error
        {
            failed_pulls.insert(pull.image.as_str(), error.as_str());
        }
    }
    let run = Findings {
        failed_pulls,
        snapshot,
        secrets,
    };
    let mut edits = Vec::new();
    for step in steps {
        for definition in &step.definitions {
            let key = EntryId::new(&step.config_id, &definition.name);
            if let Some(finished) = latest.get(&key) {
                edits.extend(run.edit(step, definition, finished));
            }
        }
        if !step.goal.is_healing() {
            edits.extend(outdated(step, snapshot));
        }
    }
    edits
}

/// Drops what is said of files that are gone, and a daemon's refusal of files that have been read
/// now.
fn outdated(step: &Step, snapshot: &Snapshot) -> Vec<Edit> {
    let mut edits = Vec::new();
    for incident in snapshot.state.incidents.values() {
        if incident.config_id == step.config_id && !step.names.contains(&incident.name) {
            edits.push(Edit::Delete(Item::Incident(incident.clone())));
        }
    }
    let is_whole = !step.is_partial();
    for (dir, refusal) in &snapshot.state.refusals {
        if is_whole && step.given_dir().starts_with(dir) {
            edits.push(Edit::Delete(Item::Refusal(refusal.clone())));
        }
    }
    edits
}

/// What bears on every entry of a run.
struct Findings<'a> {
    /// Each image with its error.
    failed_pulls: BTreeMap<&'a str, &'a str>,
    snapshot: &'a Snapshot,
    secrets: Secrets,
}

impl Findings<'_> {
    fn edit(&self, step: &Step, definition: &Definition, finished: &Finished) -> Option<Edit> {
        let key = finished.summary.id();
        let earlier = self.snapshot.state.incidents.get(&key);
        let is_healing = step.goal.is_healing();
        // What keeps a file from being applied is still so, however healing goes.
        let is_about_file = earlier.is_some_and(|earlier| !earlier.is_from_healing);
        let had_no_turn = matches!(
            finished.summary.reason,
            Reason::Busy | Reason::Interrupted | Reason::DaemonPaused | Reason::StaysQueued(_)
        );
        let is_undecided = self.snapshot.state.is_on_probation(&definition.name);
        if had_no_turn || is_undecided || (is_healing && is_about_file) {
            return None;
        }
        let EntryId { config_id, name } = key;
        let Some((setback, message)) = self.setback(definition, finished) else {
            return earlier.map(|it| Edit::Delete(Item::Incident(it.clone())));
        };
        let earlier = earlier.filter(|earlier| earlier.setback == setback);
        if setback == Setback::Skipped && earlier.is_some_and(|earlier| earlier.message == message)
        {
            return None;
        }
        Some(Edit::Save(Item::Incident(Incident {
            name,
            config_id,
            dir: step.dir.clone(),
            kind: definition.kind(),
            setback,
            message,
            is_from_healing: is_healing,
            since: earlier.map_or(self.snapshot.now, |earlier| earlier.since),
            count: earlier.map_or(1, |earlier| earlier.count.saturating_add(1)),
        })))
    }

    /// A rolled-back update is none, since its record's hold tells of it. A first move to another
    /// format has no record.
    fn setback(&self, definition: &Definition, finished: &Finished) -> Option<(Setback, String)> {
        let is_held_back =
            finished.completion == Completion::Skipped && finished.summary.action != Action::None;
        let mut records = self.snapshot.state.records_named(&definition.name);
        let is_unrecorded =
            finished.has_failed() && !records.any(|it| it.definition().is_like(definition));
        if !is_held_back && !is_unrecorded && finished.completion != Completion::Failed {
            return None;
        }
        if let Some(error) = definition
            .image()
            .and_then(|image| self.failed_pulls.get(image))
        {
            return Some((Setback::PullFailed, (*error).to_owned()));
        }
        let reason = &finished.summary.reason;
        Some(match (&finished.failure, reason) {
            (Some(failure), _) if self.secrets == Secrets::Hidden => {
                (Setback::Failed, failure.message.clone())
            }
            (Some(_), _) => (
                Setback::Failed,
                "the error is not kept under --show-secrets".to_owned(),
            ),
            (
                None,
                Reason::Edges(_)
                | Reason::EarlierStepFailed
                | Reason::EarlierStepWithheld
                | Reason::OrphanStayed
                | Reason::ProbationFailed(_)
                | Reason::WentBackWith(_),
            ) => (Setback::Skipped, reason.to_string()),
            (None, _) => (
                Setback::Skipped,
                "the run was given up before it began".to_owned(),
            ),
        })
    }
}
