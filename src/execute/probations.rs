//! The replacements that a run has on probation, and the entries that a failed one holds back.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::watch;

use super::event::Finished;
use crate::plan::{Action, Plan, Reason, Summary, held_back};
use crate::spec::entry_id::EntryId;
use crate::spec::revision::Revision;
use crate::spec::step::Step;
use crate::state::State;

/// A turn that has ended with its replacement on probation.
pub struct Probationer {
    pub finished: Finished,
    /// The entries that were replaced along with it.
    pub followers: Vec<Summary>,
    /// Whether its turn waits for the verdict, so that a failure is like one at the gate.
    pub is_awaited: bool,
}

/// The probations of one run. `probation::beside` serves them.
#[derive(Default)]
pub struct Probations {
    /// Those that nothing serves yet.
    arrivals: RefCell<Vec<Probationer>>,
    /// Each name that is on probation, with what it is to be.
    open: watch::Sender<BTreeMap<String, Option<Rc<Revision>>>>,
    /// The entries that failed probations hold back, each with the name of the one that failed.
    pub held_back: RefCell<BTreeMap<EntryId, String>>,
}

impl Probationer {
    /// Its own entry, and the followers.
    pub fn summaries(&self) -> impl Iterator<Item = &Summary> {
        [&self.finished.summary].into_iter().chain(&self.followers)
    }
}

impl Probations {
    /// Hands one over to be served.
    pub fn begin(&self, probationer: Probationer) {
        let names = probationer
            .summaries()
            .map(|it| (it.name.clone(), it.revision.clone()));
        self.open.send_modify(|open| open.extend(names));
        self.arrivals.borrow_mut().push(probationer);
    }

    /// Waits for some that nothing serves yet.
    pub async fn next_arrivals(&self) -> Vec<Probationer> {
        let _ = self
            .open
            .subscribe()
            .wait_for(|_| !self.arrivals.borrow().is_empty())
            .await;
        self.arrivals.take()
    }

    /// Lets those go on that have waited for this one.
    pub fn end(&self, probationer: &Probationer) {
        self.open.send_modify(|open| {
            for summary in probationer.summaries() {
                open.remove(&summary.name);
            }
        });
    }

    /// Notes what this entry's failure would have held back in these steps.
    pub fn hold_back(&self, failed: &EntryId, steps: &[Step]) {
        let ids = held_back::by(failed, steps).into_iter();
        self.held_back
            .borrow_mut()
            .extend(ids.map(|id| (id, failed.name.clone())));
    }

    /// Whether any has yet to end.
    pub fn are_open(&self) -> bool {
        !self.open.borrow().is_empty()
    }

    /// Returns once none is open.
    pub async fn await_all(&self) {
        let _ = self.open.subscribe().wait_for(BTreeMap::is_empty).await;
    }

    /// Returns once this name's has ended.
    pub async fn await_one(&self, name: &str) {
        let _ = self
            .open
            .subscribe()
            .wait_for(|open| !open.contains_key(name))
            .await;
    }

    /// Whether a plan must wait for the verdicts: it could not be taken back, or it builds on a
    /// container that may yet go, or it may be refused only because an old one is still kept.
    pub fn bear_on(&self, plan: &Plan, state: &State) -> bool {
        let open = self.open.borrow();
        let summary = &plan.summary;
        if open.is_empty() {
            return false;
        }
        if summary.reason == Reason::ReplacementUnfinished {
            // One that was down has come along without a start, which its own turn owes it.
            let mut members = state
                .transaction_of(&summary.name)
                .into_iter()
                .flat_map(|it| &it.members);
            let is_left_down =
                members.any(|it| it.name == summary.name && (it.gate.is_none() || it.is_excused));
            let version =
                |revision: &Option<Rc<Revision>>| revision.as_ref().map(|it| it.version());
            return open
                .get(&summary.name)
                .is_some_and(|it| is_left_down || version(it) != version(&summary.revision));
        }
        if !summary.is_change {
            return summary.action == Action::Conflict;
        }
        let mut names = plan.names_to_lock();
        let revisions = [summary]
            .into_iter()
            .chain(&plan.followers)
            .flat_map(|it| &it.revision);
        for settings in revisions.map(|it| &it.definition.settings) {
            if settings.rollback == Some(false) || !settings.snapshot.is_empty() {
                return true;
            }
            names.extend(settings.shares().map(str::to_owned));
        }
        let only_signals = matches!(summary.action, Action::Restart | Action::Reload);
        !only_signals && names.iter().any(|name| open.contains_key(name))
    }
}
