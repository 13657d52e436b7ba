//! The phases that bring a Quadlet unit's old version back.

use std::collections::BTreeSet;

use super::Replacement;
use crate::plan::decide::unit_work;
use crate::plan::driver::quadlet::{drift, files};
use crate::plan::lower::socket_operations;
use crate::plan::operation::{Check, Note, Operations, QuadletOperation, UnitOperation, Wait};
use crate::plan::removal;
use crate::plan::replacement::backward::with_earlier_inputs;
use crate::plan::replacement::rename;
use crate::spec::gate::Gate;
use crate::spec::quadlet::{Files, Role, entry_name};
use crate::state::{Edit, Predecessor, Record};

impl Replacement<'_> {
    pub(super) fn roll_back(&self) -> Operations {
        let mut operations = Operations::default();
        operations.0.extend(
            self.transaction
                .hold
                .clone()
                .map(|hold| Edit::hold(hold).into()),
        );
        let old = self.change.old.as_ref();
        let running = self.snapshot.container_of(self.new).map(|one| &one.id);
        let is_old_running =
            running.is_some() && running == old.and_then(|old| old.container_id.as_ref());
        // The predecessor's unit may have this name.
        let must_stop = !is_old_running && self.snapshot.unit(&self.new.unit).text.is_none();
        if must_stop {
            let old_files = old.map(|old| old.files.clone());
            operations.append(self.close_unless_kept(self.new, &old_files.unwrap_or_default()));
            operations.add(self.stop(self.new));
        }
        // A network that cannot go is better than none of its services.
        let quadlet = self.change.new.definition.quadlet();
        let is_held = quadlet.is_some_and(|one| drift::clinging_to(one, self.snapshot).is_some());
        if !is_held && old.is_some_and(|old| old.runner.resource == self.new.resource) {
            operations.append(self.remove_network(self.new));
        }
        if must_stop {
            operations.append(self.restore_dependants());
        }
        operations.append(self.restore_named_files());
        operations.append(self.remove_newcomers());
        let applied = self
            .snapshot
            .state
            .applied_quadlet(&self.transaction.name)
            .filter(|_| old.is_some());
        operations.extend(
            applied.map(|(record, _)| QuadletOperation::MatchInputs(record.revision.clone())),
        );
        operations.append(match old {
            Some(old) if self.change.predecessor.is_none() => {
                self.install(&old.runner.unit, &old.files, is_old_running)
            }
            _ => self.install(&self.new.unit, &Files::new(), false),
        });
        operations.append(self.spares(false));
        // A client or an `Upholds=` may have started the new version again, before the old files were loaded.
        if must_stop && (self.new.role == Role::Service || !self.new.sockets.is_empty()) {
            operations.add(self.stop(self.new));
        }
        if let Some(old) = &self.change.predecessor {
            operations.append(self.put_back(old));
        }
        operations
    }

    fn dependant_records(&self) -> impl Iterator<Item = &Record> {
        let units = self.transaction.dependants.iter();
        units.filter_map(|unit| self.snapshot.state.quadlet_named(unit))
    }

    fn remove_newcomers(&self) -> Operations {
        let mut operations = Operations::default();
        for name in &self.change.newcomers {
            if let Some((record, quadlet)) = self.snapshot.state.applied_quadlet(name) {
                operations.add(self.stop(&quadlet.runner));
                operations.append(files::install(
                    name,
                    &self.new.unit,
                    &Files::new(),
                    self.snapshot,
                ));
                operations.append(removal::forget(record.config_id(), name, self.snapshot));
            }
        }
        operations
    }

    /// A dependant has restarted on its mounted files as they are by now, and in place on its unit file too. So it was
    /// part of the change, and may be what has failed.
    fn restore_dependants(&self) -> Operations {
        let state = &self.snapshot.state;
        let records = self.dependant_records();
        let mut operations = Operations::default();
        for record in records.filter(|it| !state.transactions.contains_key(it.name())) {
            operations.add(QuadletOperation::MatchInputs(record.revision.clone()));
            if let Some(quadlet) = record.definition().quadlet().filter(|it| it.is_in_place) {
                let files = files::to_return_to(&record.revision, quadlet, self.snapshot);
                operations.append(files::install(
                    record.name(),
                    &self.new.unit,
                    &files,
                    self.snapshot,
                ));
            }
        }
        operations
    }

    /// The old version has no unit without the Quadlet files that it names, which a user who edits them
    /// in place may have deleted along with the change.
    fn restore_named_files(&self) -> Operations {
        let state = &self.snapshot.state;
        let dependants = self.dependant_records();
        let mut pending =
            Vec::from_iter(dependants.chain(state.quadlet_named(&self.transaction.name)));
        let (mut seen, mut operations) = (BTreeSet::new(), Operations::default());
        while let Some(record) = pending.pop() {
            let Some(quadlet) = record
                .definition()
                .quadlet()
                .filter(|it| it.is_in_place && seen.insert(&it.file_name))
            else {
                continue;
            };
            let names = quadlet
                .references
                .iter()
                .filter_map(|file_name| entry_name(file_name));
            pending.extend(
                names
                    .filter_map(|name| state.applied_quadlet(&name))
                    .map(|(it, _)| it),
            );
            pending.extend(
                state
                    .all_records()
                    .filter(|it| record.definition().requires(it.definition())),
            );
            let is_own = record.name() == self.transaction.name
                || self.transaction.dependants.contains(&quadlet.runner.unit);
            if !is_own && !self.snapshot.quadlet_files.contains_key(&quadlet.file_name) {
                operations.append(files::install(
                    record.name(),
                    &self.new.unit,
                    &quadlet.files,
                    self.snapshot,
                ));
            }
        }
        operations
    }

    fn put_back(&self, old: &Predecessor) -> Operations {
        let mut operations = Operations::default();
        if let Some(swap_container) = self
            .container_of(old)
            .filter(|one| one.has_temporary_name())
        {
            operations.add(rename(swap_container.name.clone(), old.name.clone()));
        }
        if let Some((container, record)) = self
            .container_of(old)
            .zip(self.snapshot.state.service(&old.name))
        {
            operations.append(with_earlier_inputs(
                container,
                &record.revision,
                &self.change.new,
                self.snapshot,
            ));
        }
        if let Some(text) = &old.unit_text {
            if let Some(record) = self.snapshot.state.service(&old.name) {
                let work = unit_work(&record.revision, None, self.snapshot);
                operations.append(socket_operations(&old.unit, &work));
            }
            operations.add(UnitOperation::Write {
                unit: old.unit.clone(),
                text: text.clone(),
            });
            operations.add(UnitOperation::Enable(old.unit.clone()));
        }
        operations
    }

    /// An old job is not run again.
    pub(super) fn restart_old(&self) -> Operations {
        let mut operations = Operations::default();
        let gate = Gate::running(self.change.gate.settle);
        let mut wait = None;
        if let Some(old) = &self.change.predecessor {
            // It may have been made again, for the sake of its earlier files.
            let remade = self
                .snapshot
                .containers
                .get(&old.name)
                .filter(|it| it.labels.flavor.is_some());
            if old.was_up && self.container_of(old).or(remade).is_some() {
                operations.add(UnitOperation::Start(old.unit.clone()));
                wait = Some(Wait::Gates {
                    checks: vec![Check::new(&old.name, None, self.change.gate.for_return())],
                    is_interruptible: false,
                });
            }
        } else if let Some(old) = self
            .change
            .old
            .as_ref()
            .filter(|old| old.was_up && !matches!(old.runner.role, Role::Job | Role::OnCall))
        {
            let runner = old.runner.clone();
            // Somebody may have deleted its file since a run was killed here.
            if !self.snapshot.unit(&runner.unit).loaded {
                operations.append(self.install(&runner.unit, &old.files, false));
            }
            wait = (runner.role == Role::Service).then(|| Wait::Units {
                runners: vec![runner.clone()],
                gate: self.change.gate.for_return(),
                is_interruptible: false,
            });
            // Should the start fail, the stopped unit must not pass for an operator's doing.
            let owe = |is_owed| Note::StartOwed {
                name: self.transaction.name.clone(),
                is_owed,
            };
            operations.add(owe(true));
            operations.add(QuadletOperation::Start { runner, gate });
            operations.add(owe(false));
        }
        operations.append(self.start_dependants(&self.transaction.dependants));
        operations.extend(wait);
        operations
    }
}
