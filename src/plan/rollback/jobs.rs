//! What a rollback does about Quadlet jobs, which systemd runs whenever a unit that requires them starts.
//!
//! A job keeps its newer file, since the data is as that version has left it. The earlier file comes back
//! only where a unit could not start otherwise. Neither version runs.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::destination::{Destination, Return};
use crate::observe::Snapshot;
use crate::plan::inventory::{is_same, remaining_records};
use crate::spec::quadlet::Role;
use crate::state::Record;
use crate::state::generation::Inventory;

fn is_job(record: &Record) -> bool {
    let runner = record.definition().runner();
    runner.is_some_and(|it| it.role == Role::Job)
}

/// The Quadlet jobs of an inventory.
pub(super) fn of(inventory: &Inventory) -> impl Iterator<Item = Rc<Record>> {
    inventory.records.values().filter(|it| is_job(it)).cloned()
}

impl Destination {
    /// Adds the jobs whose earlier files must come back. Call it once nothing else is to be left out.
    pub fn add_jobs(&mut self, snapshot: &Snapshot) {
        self.returns.retain(|it| !is_job(&it.to));
        let present = Vec::from_iter(remaining_records(snapshot).filter(|it| is_job(it)));
        let stranded = self.stranded(&present);
        loop {
            let due = self.former_jobs.iter().find_map(|former| {
                let now = present.iter().find(|it| it.id() == former.id());
                let mut returns = self.returns.iter().map(|it| &it.to);
                let is_due = match now {
                    Some(now) => stranded.contains(now) && !is_same(now, former),
                    None => returns
                        .clone()
                        .any(|it| it.definition().requires(former.definition())),
                };
                (is_due && returns.all(|it| it.id() != former.id())).then(|| Return {
                    to: Rc::clone(former),
                    from: now.map(|it| Rc::new(Record::clone(it))),
                    former_dir: former.revision.dir.clone(),
                    is_change: true,
                })
            });
            let Some(due) = due else { return };
            self.returns.push(due);
        }
    }

    /// Those of these jobs that require a unit which goes, by themselves or through each other.
    fn stranded<'a>(&self, jobs: &[&'a Record]) -> Vec<&'a Record> {
        let mut found: Vec<&Record> = Vec::new();
        while let Some(job) = jobs.iter().find(|job| {
            let mut lost = self
                .dropped
                .iter()
                .map(AsRef::as_ref)
                .chain(found.iter().copied());
            !found.contains(job) && lost.any(|it| job.definition().requires(it.definition()))
        }) {
            found.push(job);
        }
        found
    }

    /// The units of the jobs that have come, gone or changed since, in the steps that it changes.
    pub fn changed_jobs(&self, snapshot: &Snapshot) -> BTreeSet<String> {
        let changed = self.changes().map(|it| &it.to).chain(&self.dropped);
        let steps = BTreeSet::from_iter(changed.map(|it| it.config_id()));
        let mut newer = Vec::from_iter(remaining_records(snapshot));
        newer.retain(|now| {
            steps.contains(now.config_id())
                && !self
                    .former_jobs
                    .iter()
                    .any(|it| it.name() == now.name() && is_same(it, now))
        });
        let returning = self.changes().map(|it| it.to.as_ref());
        let jobs = newer.into_iter().chain(returning).filter(|it| is_job(it));
        jobs.map(|it| it.revision.unit()).collect()
    }
}
