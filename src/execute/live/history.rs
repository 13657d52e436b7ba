//! Adds changes and failures to the history.

use super::session::Session;
use crate::execute::event::{Completion, Event, Finished, PullOutcome};
use crate::plan::{Action, Reason, Summary};
use crate::spec::secrets::Secrets;
use crate::spec::step::Step;
use crate::state::generation::NamedImage;
use crate::state::history::{self, HistoryEntry, Particulars};

/// Adds an entry's turn.
pub fn add_turn(session: &Session<'_>, finished: &Finished) {
    let summary = &finished.summary;
    // With `--show-secrets` nothing has been masked.
    let is_masked = session.context.caller.secrets == Secrets::Hidden;
    let failure = finished.failure.as_ref().filter(|_| is_masked);
    let mut entry = new_entry(session, summary, finished.completion);
    entry.error = failure.map(|failure| failure.message.clone());

    let particulars = &mut entry.particulars;
    particulars.killed = session.killed.borrow_mut().remove(&summary.name);
    let comparison = summary.comparison.as_deref();
    let is_made = comparison.is_some_and(|present| present.creates_container);
    if let Some(present) = comparison.filter(|_| is_made || summary.revision.is_none()) {
        let name = present.settings.as_ref().and_then(|old| old.image.as_ref());
        particulars.old_image = present.image_id.clone().map(|id| NamedImage {
            name: name.map(|name| name.0.clone()).unwrap_or_default(),
            id,
        });
    }
    if let Some(revision) = &summary.revision {
        particulars.new_image = NamedImage::of(revision).filter(|_| is_made);
        particulars
            .overrides
            .clone_from(&revision.definition.overridden_keys);
    }
    add(session, &entry);
}

/// Adds the pulls that have failed among the events of a run of these steps.
pub fn add_failed_pulls(session: &Session<'_>, steps: &[Step], events: &[Event]) {
    for event in events {
        let Event::Pulled(pull) = event else {
            continue;
        };
        if pull.error.is_none() {
            continue;
        }
        let reason = match pull.outcome {
            PullOutcome::Missing => Reason::ImageMissing,
            _ => Reason::AskedFor,
        };
        let summary = Summary::new(&pull.image, "", Action::Pull, reason);
        let mut entry = new_entry(session, &summary, Completion::Failed);
        entry.error.clone_from(&pull.error);
        for definition in steps.iter().flat_map(|step| &step.definitions) {
            if definition.image() == Some(&pull.image) {
                entry.particulars.needed_by.push(definition.name.clone());
            }
        }
        add(session, &entry);
    }
}

fn new_entry(session: &Session<'_>, summary: &Summary, completion: Completion) -> HistoryEntry {
    let caller = &session.context.caller;
    HistoryEntry {
        time: session.host.init.now(),
        front_end: caller.front_end,
        name: summary.name.clone(),
        config_id: summary.config_id.clone(),
        action: summary.action.to_string(),
        reason: summary.reason.to_string(),
        result: completion.to_string(),
        error: None,
        particulars: Particulars {
            user: caller.author.user.clone(),
            message: caller.author.message.clone(),
            ..Particulars::default()
        },
    }
}

fn add(session: &Session<'_>, entry: &HistoryEntry) {
    if let Err(error) = history::add(session.host.store.as_ref(), entry) {
        session
            .context
            .warn(format!("{error}; the history is incomplete"));
    }
}
