//! What the phases do for a Quadlet unit. Where they can, the files change while the old container
//! still runs, so that a file which systemd does not take stops nothing.

mod backward;

use std::path::Path;
use std::time::Duration;

use crate::host::container::Container;
use crate::host::unit::UnitState;
use crate::observe::Snapshot;
use crate::plan::driver::Phases;
use crate::plan::driver::quadlet::{files, quiet};
use crate::plan::operation::{
    ContainerOperation, Operations, QuadletOperation, Recording, ResourceOperation, UnitOperation,
    Wait,
};
use crate::plan::replacement::{Relation, rename, start_dependants};
use crate::spec::gate::{Gate, START_SETTLE};
use crate::spec::names::previous_name;
use crate::spec::options::Limit;
use crate::spec::quadlet::{
    File, Files, Quadlet, Role, Runner, form_of, is_addition, socket_lines, spare_of,
};
use crate::spec::resource::ResourceKind;
use crate::state::{Edit, Item, Outcome, Phase, Predecessor, QuadletChange, Transaction};

/// A replacement of a Quadlet unit, on the node as it is.
struct Replacement<'a> {
    transaction: &'a Transaction,
    change: &'a QuadletChange,
    new: &'a Runner,
    snapshot: &'a Snapshot,
}

impl Phases for QuadletChange {
    fn operations(
        &self,
        transaction: &Transaction,

        relation: Relation,
        snapshot: &Snapshot,
    ) -> Operations {
        let Some(new) = self.new.definition.runner() else {
            return Operations::default();
        };
        let replacement = Replacement {
            transaction,
            change: self,
            new,
            snapshot,
        };
        match transaction.phase {
            Phase::Preparing => replacement.prepare(),
            Phase::Discarding => replacement.spares(false),
            Phase::Exchanging => replacement.exchange(relation),
            Phase::Starting => replacement.start_new(),
            Phase::Proving => replacement.prove(relation),
            Phase::Probation => Operations::of(Wait::UnitsOnProbation {
                runners: replacement.judged(),
                gate: self.gate,
            }),
            Phase::Committing => replacement.commit(),
            Phase::RollingBack => replacement.roll_back(),
            Phase::Restarting => replacement.restart_old(),
        }
    }

    fn resume(&self, transaction: &Transaction, relation: Relation, snapshot: &Snapshot) -> Phase {
        let is_installed =
            files::install(&transaction.name, "", &self.new_files, snapshot).is_empty();
        let is_job = self
            .new
            .definition
            .runner()
            .is_some_and(|new| new.role == Role::Job);
        match transaction.phase {
            Phase::Preparing => Phase::Discarding,
            Phase::Exchanging if relation == Relation::Superseded => Phase::RollingBack,
            // The files have been changed by hand, or by a rollback that could not be stored.
            Phase::Starting | Phase::Proving | Phase::Probation if !is_installed => {
                Phase::RollingBack
            }
            // A boot may have come between.
            Phase::Proving | Phase::Probation if !is_job => Phase::Starting,
            phase => phase,
        }
    }

    fn obstacle(&self, _: &Transaction, _: &Snapshot) -> Option<String> {
        (!self.may_roll_back).then(|| "rollback is off".to_owned())
    }

    /// There is no swap container whose name would.
    fn shows_starts(&self) -> bool {
        false
    }
}

impl Replacement<'_> {
    /// The predecessor's container, under whichever name it has now.
    fn container_of(&self, old: &Predecessor) -> Option<&Container> {
        let mut family = self.snapshot.family(&old.name);
        family.find(|one| Some(&one.id) == old.container_id.as_ref())
    }

    fn stop(&self, runner: &Runner) -> QuadletOperation {
        QuadletOperation::Stop {
            runner: runner.clone(),
            is_alone: runner.stops_alone(),
        }
    }

    /// Closes a unit's socket, unless these files have the same.
    fn close_unless_kept(&self, runner: &Runner, next: &Files) -> Operations {
        let installed = &self.snapshot.quadlet_files;
        if runner
            .sockets
            .iter()
            .any(|path| socket_lines(path, installed) != socket_lines(path, next))
        {
            return files::close_socket(runner);
        }
        Operations::default()
    }

    /// Podman keeps a network that exists, so it goes before its unit makes another.
    fn remove_network(&self, runner: &Runner) -> Operations {
        let network = runner
            .resource_id()
            .filter(|id| id.kind == ResourceKind::Network);
        Operations(Vec::from_iter(
            network.map(|id| ResourceOperation::Remove(id).into()),
        ))
    }

    /// A reload that a killed run owed is made here too. `can_wait` says that nothing is down.
    fn install(&self, unit: &str, wanted: &Files, can_wait: bool) -> Operations {
        let mut operations = files::install(&self.transaction.name, unit, wanted, self.snapshot);
        if can_wait {
            files::await_wave(&mut operations, self.transaction.phase == Phase::Exchanging);
        }
        if !wanted.is_empty() {
            operations.add(QuadletOperation::Load(unit.to_owned()));
        }
        operations
    }

    fn prepare(&self) -> Operations {
        let mut operations = Operations::of(QuadletOperation::Prepare(self.change.new.clone()));
        operations.append(self.spares(true));
        operations
    }

    /// Writes or deletes a copy of each old file that has been edited in place. The failed file is kept, and so frees
    /// no room for the old one on a disk that has filled meanwhile.
    fn spares(&self, are_wanted: bool) -> Operations {
        let snapshot = self.snapshot;
        let quadlet = self.change.new.definition.quadlet();
        let old = self
            .change
            .old
            .iter()
            .filter(|_| self.change.may_roll_back && quadlet.is_some_and(|it| it.is_in_place));
        let mut operations = Operations::default();
        for (path, file) in old.flat_map(|it| &it.files) {
            let new = self.change.new_files.get(path);
            if let Some(new) = new.filter(|it| {
                it.content != file.content && form_of(path).is_some() && !is_addition(path)
            }) {
                let spare = spare_of(Path::new(&new.location(path, &snapshot.realm)));
                operations.add(QuadletOperation::Install {
                    unit: self.new.unit.clone(),
                    path: spare.display().to_string(),
                    file: are_wanted.then(|| File {
                        dir: None,
                        ..file.clone()
                    }),
                });
            }
        }
        operations
    }

    fn stops_differently(&self) -> bool {
        let quadlet = self.change.new.definition.quadlet();
        quadlet.is_some_and(|quadlet| {
            quadlet.stops_differently(&self.snapshot.quadlet_files, &self.change.new_files)
        })
    }

    fn exchange(&self, relation: Relation) -> Operations {
        let mut operations = Operations::default();
        // The transaction has taken over the starts that were owed since it stood aside.
        let owed = self.snapshot.state.owed_starts.get(&self.transaction.name);
        let owed = owed.filter(|it| it.units.contains(&self.new.unit));
        operations.extend(owed.map(|it| Edit::Delete(Item::OwedStarts(it.clone()))));
        if let Some(old) = &self.change.predecessor {
            operations.append(self.set_aside(old));
        }
        let old = self.change.old.as_ref().map(|old| &old.runner);
        // A stop runs the commands that are loaded by then. Those may name another container, or
        // fail for a bad setting, and systemd would then end the old one with SIGKILL.
        if let Some(old) = old {
            let closing = self.close_unless_kept(old, &self.change.new_files);
            let must_stop = old != self.new || !closing.is_empty() || self.stops_differently();
            operations.append(closing);
            operations
                .0
                .extend(must_stop.then(|| self.stop(old).into()));
        }
        let can_wait =
            relation == Relation::Own && operations.is_empty() && self.new.container.is_some();
        operations.add(QuadletOperation::MatchInputs(self.change.new.clone()));
        operations.append(self.install(&self.new.unit, &self.change.new_files, can_wait));
        operations.add(self.stop(self.new));
        if old.is_some_and(|old| old.resource == self.new.resource) {
            operations.append(self.remove_network(self.new));
        }
        operations
    }

    /// Its unit goes before the new file comes, or a boot would start both.
    fn set_aside(&self, old: &Predecessor) -> Operations {
        let mut operations = Operations::default();
        let in_place = self
            .container_of(old)
            .filter(|one| !one.has_temporary_name());
        // systemd keeps a unit running whose file has been deleted.
        let is_lost = old.unit_text.is_some() && in_place.is_some();
        if self.snapshot.unit(&old.unit).text.is_some() || is_lost {
            operations.add(UnitOperation::Stop(old.unit.clone()));
            operations.add(UnitOperation::Remove(old.unit.clone()));
        }
        if let Some(container) = in_place {
            operations.add(ContainerOperation::Stop(container.name.clone()));
            operations.add(rename(container.name.clone(), previous_name(&old.name)));
        }
        operations
    }

    /// Our Quadlet services among the dependants of a network or a pod, which have no gate of their
    /// own.
    fn members(&self) -> Vec<Runner> {
        if self.new.container.is_some() {
            return Vec::new();
        }
        let state = &self.snapshot.state;
        let records = self
            .transaction
            .dependants
            .iter()
            .filter(|unit| !self.change.excused.contains(*unit))
            .filter_map(|unit| state.quadlet_named(unit));
        // One that has a replacement of its own is judged there.
        let running = records.filter(|record| {
            !state.is_held_down(record.name()) && !state.transactions.contains_key(record.name())
        });
        let runners = running.filter_map(|record| record.definition().runner());
        runners
            .filter(|runner| runner.role == Role::Service)
            .cloned()
            .collect()
    }

    fn start_new(&self) -> Operations {
        let gate = self.change.gate;
        // After the stop, since the old version may have been writing to the seed itself.
        let mut operations = self
            .change
            .new
            .definition
            .quadlet()
            .map(files::seed)
            .unwrap_or_default();
        operations.append(quiet::stop(&self.change.writers, self.snapshot));
        let quadlet = self.change.new.definition.quadlet();
        if quadlet.is_some_and(Quadlet::stops_when_unneeded)
            && !self.transaction.dependants.is_empty()
        {
            // Only their starts keep it up.
            operations.append(self.start_dependants(&self.transaction.dependants));
        }
        for runner in [self.new.clone()].into_iter().chain(self.members()) {
            operations.add(QuadletOperation::Start { runner, gate });
        }
        let mut others = self.transaction.dependants.clone();
        let members = self.members();
        others.retain(|unit| members.iter().all(|member| member.unit != *unit));
        // Each restart of a crashing unit stops its dependants, and one that is stopped as it starts can
        // hang for its whole timeout. So a version that dies at once is found out before they start.
        if self.new.role == Role::Service && self.new.container.is_some() && !others.is_empty() {
            operations.add(Wait::Units {
                runners: vec![self.new.clone()],
                gate: Gate::running(gate.settle.min(START_SETTLE)),
                is_interruptible: false,
            });
        }
        operations.append(self.start_dependants(&others));
        operations
    }

    /// The services by which the change is judged.
    fn judged(&self) -> Vec<Runner> {
        let mut runners = self.members();
        if self.new.role == Role::Service {
            runners.insert(0, self.new.clone());
        }
        runners
    }

    fn prove(&self, relation: Relation) -> Operations {
        let wait = |runners, mut gate: Gate| {
            // Only a run that wants this very update waits for it.
            if matches!(relation, Relation::Superseded | Relation::Unrelated) {
                gate.timeout = Limit::After(gate.settle);
            }
            Wait::Units {
                runners,
                gate,
                is_interruptible: relation != Relation::Own,
            }
        };
        let mut operations = Operations::of(wait(self.judged(), self.change.gate));
        for member in self.members() {
            if let Some(gate) = self.change.health_gates.get(&member.unit) {
                // It has settled beside the others.
                operations.add(wait(
                    vec![member],
                    Gate {
                        settle: Duration::ZERO,
                        ..*gate
                    },
                ));
            }
        }
        operations
    }

    /// Starts dependants, and does not insist on those that were failing.
    fn start_dependants(&self, units: &[String]) -> Operations {
        let (excused, others): (Vec<_>, Vec<_>) = units
            .iter()
            .cloned()
            .partition(|unit| self.change.excused.contains(unit));
        let mut operations = start_dependants(&others, self.snapshot);
        let state = &self.snapshot.state;
        for unit in excused {
            if !state
                .quadlet_named(&unit)
                .is_some_and(|it| state.is_held_down(it.name()))
            {
                operations.add(UnitOperation::TryStart(unit));
            }
        }
        operations
    }

    fn commit(&self) -> Operations {
        let mut operations = Operations::default();
        let mut recording = Recording::of_commit(&self.change.new);
        if self.new.role == Role::Job {
            let has_failed = self.snapshot.unit(&self.new.unit).state == UnitState::Failed;
            recording.outcome = Some(if has_failed {
                Outcome::Failed
            } else {
                Outcome::Succeeded
            });
        }
        if let Some(old) = &self.change.predecessor {
            let records = self.snapshot.state.records_named(&old.name);
            for record in records.filter(|record| record.definition().is_container()) {
                operations.add(Edit::forget(record));
            }
        }
        operations.add(recording);
        operations.append(self.spares(false));
        operations.append(self.start_dependants(&self.transaction.dependants));
        let old = self.change.predecessor.as_ref();
        if let Some(swap_container) = old
            .and_then(|old| self.container_of(old))
            .filter(|one| one.has_temporary_name())
        {
            operations.add(ContainerOperation::Retire(swap_container.name.clone()));
        }
        operations
    }
}
