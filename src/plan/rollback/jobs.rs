//! What a rollback does about Quadlet jobs. systemd runs such a job at a boot, or with a unit that wants it, so its
//! files are a part of the release: they go back, with its variables. Neither version runs meanwhile.
//!
//! A job that only `apply` starts is left as it is, as a definition's is.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::destination::{Destination, Return};
use crate::observe::Snapshot;
use crate::plan::inventory::{is_same, remaining_records};
use crate::spec::entry_id::EntryId;
use crate::state::Record;
use crate::state::generation::Inventory;

fn is_job(record: &Record) -> bool {
    record.definition().job_unit().is_some()
}

fn starts(one: &Record, other: &Record) -> bool {
    one.definition().starts(other.definition())
}

fn may_go_back(record: &Record) -> bool {
    record.definition().settings.rollback != Some(false)
}

impl Destination {
    /// Notes the jobs of an earlier inventory, and the ways back of those that have changed or gone since.
    pub(super) fn note_jobs(&mut self, target: &Inventory, present: &Inventory) {
        for former in target.records.values().filter(|it| is_job(it)) {
            let now = present.records.get(&former.id());
            if now.is_some_and(|now| is_same(now, former)) {
                self.unchanged_jobs.insert(former.name().to_owned());
            } else if now.is_none_or(|now| is_job(now) && may_go_back(now))
                && (former.definition().is_enabled_unit()
                    || target.records.values().any(|it| starts(it, former)))
            {
                self.job_returns.push(Return {
                    to: Rc::clone(former),
                    from: now.cloned(),
                    former_dir: former.revision.dir.clone(),
                    is_change: true,
                });
            }
        }
    }

    /// Takes all of those ways back, and drops the jobs that have come since and would run at a boot.
    pub(super) fn return_all_jobs(&mut self, target: &Inventory, present: &Inventory) {
        self.returns.extend(self.job_returns.iter().cloned());
        let new = present.records.values().filter(|it| {
            is_job(it)
                && it.definition().is_enabled_unit()
                && may_go_back(it)
                && !target.records.contains_key(&it.id())
                && !target.unknown.contains(it.name())
        });
        self.dropped.extend(new.cloned());
    }

    /// Takes these jobs back whatever starts them, since their work goes with their data and must count as not done.
    pub fn return_jobs(
        &mut self,
        ids: &BTreeSet<EntryId>,
        target: &Inventory,
        snapshot: &Snapshot,
    ) {
        for now in remaining_records(snapshot).filter(|it| is_job(it) && ids.contains(&it.id())) {
            let (id, now) = (now.id(), Rc::new(Record::clone(now)));
            if self
                .changes()
                .map(|it| &it.to)
                .chain(&self.dropped)
                .any(|it| it.id() == id)
            {
                continue;
            }
            match target.records.get(&id) {
                None => self.dropped.push(now),
                Some(former) if is_same(former, &now) => {}
                Some(former) => self.returns.push(Return {
                    to: Rc::clone(former),
                    from: Some(now),
                    former_dir: former.revision.dir.clone(),
                    is_change: true,
                }),
            }
        }
    }

    /// Adds the jobs that belong with what it changes, since they start that or are started by it. Call it once
    /// nothing else is to be left out.
    pub fn add_linked_jobs(&mut self) {
        while let Some(index) = self.job_returns.iter().position(|it| self.is_linked(it)) {
            let job = self.job_returns.swap_remove(index);
            if self.returns.iter().all(|it| it.to.id() != job.to.id()) {
                self.returns.push(job);
            }
        }
    }

    fn is_linked(&self, job: &Return) -> bool {
        let mut returning = self.changes().map(|it| &it.to);
        let mut going = self.dropped.iter();
        returning.any(|it| starts(it, &job.to) || starts(&job.to, it))
            || going.any(|it| job.from.as_ref().is_some_and(|now| starts(now, it)))
    }

    /// The units of the jobs that have come, gone or changed since, in the steps that it changes.
    pub fn changed_jobs(&self, snapshot: &Snapshot) -> BTreeSet<String> {
        let changed = self.changes().map(|it| &it.to).chain(&self.dropped);
        let steps = BTreeSet::from_iter(changed.map(|it| it.config_id()));
        let newer = remaining_records(snapshot).filter(|it| {
            steps.contains(it.config_id()) && !self.unchanged_jobs.contains(it.name())
        });
        let jobs = newer.chain(self.changes().map(|it| it.to.as_ref()));
        jobs.filter_map(|it| it.definition().job_unit().cloned())
            .collect()
    }
}
