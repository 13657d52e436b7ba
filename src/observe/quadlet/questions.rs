//! What the state and a snapshot can say about Quadlet units.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::compat::flavor::container_of;
use crate::host::container::Container;
use crate::host::unit::UnitState;
use crate::observe::Snapshot;
use crate::spec::definition::Definition;
use crate::spec::footprint::Footprint;
use crate::spec::quadlet::{Form, Quadlet, Role, Runner};
use crate::spec::step::stack_dir;
use crate::state::{HoldReason, Record, State};

impl State {
    /// The entry that has this name, or whose generated unit or its container has.
    pub fn entry_named<'a>(&'a self, name: &'a str) -> &'a str {
        self.quadlet_named(name).map_or(name, Record::name)
    }

    /// What was last applied under an entry's name, in any step, if that was a Quadlet file.
    pub fn applied_quadlet(&self, name: &str) -> Option<(&Record, &Quadlet)> {
        let mut records = self.records_named(name);
        records.find_map(|record| Some((record, record.definition().quadlet()?)))
    }

    /// The record of the Quadlet file whose entry, unit or container has this name.
    pub fn quadlet_named(&self, name: &str) -> Option<&Record> {
        let own = self.applied_quadlet(name).map(|(record, _)| record);
        own.or_else(|| {
            self.all_records().find(|record| {
                record.definition().runner().is_some_and(|runner| {
                    runner.container.as_deref() == Some(name)
                        || runner.unit.trim_end_matches(".service")
                            == name.trim_end_matches(".service")
                })
            })
        })
    }

    /// Whether a run has stopped this service for a job's sake, and has yet to start it again.
    pub fn is_standing_aside(&self, unit: &str) -> bool {
        let mut owing = self
            .owed_starts
            .values()
            .filter(|it| it.units.iter().any(|it| it == unit));
        owing.any(|owed| {
            self.quadlet_named(unit)
                .is_some_and(|it| it.name() == owed.name)
        })
    }

    /// Whether any service is.
    pub fn has_one_aside(&self) -> bool {
        self.owed_starts
            .values()
            .filter_map(|it| it.units.first())
            .any(|unit| self.is_standing_aside(unit))
    }
}

impl Snapshot {
    /// The same for a Quadlet unit, with the values of its variables in any version.
    pub fn quadlet_values(&self, unit: &str) -> Vec<String> {
        let mut values = Vec::new();
        for (name, versions) in &self.quadlets {
            for quadlet in versions.iter().filter(|one| one.runner.unit == unit) {
                values.extend(quadlet.variable_values());
                values.extend(self.secret_values(name));
                let read = self.inputs.iter().filter(|(id, _)| id.name == *name);
                values.extend(read.flat_map(|(_, inputs)| inputs.environment.values().cloned()));
            }
        }
        values
    }

    /// Whether systemd would pass over a start of this file's unit.
    pub fn has_unmet_condition(&self, quadlet: &Quadlet) -> bool {
        self.conditions.values().any(|holds| !holds)
            && self.conditions.get(&quadlet.conditions(&self.realm)) == Some(&false)
    }

    /// Whether an entry is one that a run only installs.
    pub fn is_left_down(&self, definition: &Definition) -> bool {
        definition.is_on_call()
            || definition
                .quadlet()
                .is_some_and(|it| self.is_passed_over(it))
    }

    /// Whether a unit is down, and a run leaves it so.
    pub fn is_passed_over(&self, quadlet: &Quadlet) -> bool {
        let state = self.unit(&quadlet.runner.unit).state;
        if self.state.is_standing_aside(&quadlet.runner.unit) {
            return false;
        }
        quadlet.is_run_by_hand()
            || (state.is_down() && self.has_unmet_condition(quadlet))
            || (state.is_down() && self.is_manual(quadlet))
            || (state == UnitState::Inactive && quadlet.stops_when_unneeded())
    }

    /// Whether a unit is for an operator to start, as a step of a setup is: nothing wants it, and it
    /// was down when its running stack was adopted.
    pub fn is_manual(&self, quadlet: &Quadlet) -> bool {
        quadlet.is_unwanted && self.manual_units.contains(&quadlet.runner.unit)
    }

    /// Whether a unit is installed, and not only because its file has just been added in place.
    pub fn has_had(&self, quadlet: &Quadlet) -> bool {
        self.quadlet_files.contains_key(&quadlet.file_name) && !self.is_added_in_place(quadlet)
    }

    /// Whether its file has been added in place, and this run has yet to apply it.
    pub fn is_added_in_place(&self, quadlet: &Quadlet) -> bool {
        self.added_in_place.contains(&quadlet.runner.unit) && self.is_unapplied(quadlet)
    }

    /// Whether a unit is down, and has never been applied or has been removed since.
    pub(super) fn is_unapplied(&self, quadlet: &Quadlet) -> bool {
        let unit = &quadlet.runner.unit;
        let is_removed = |it: &Record| self.state.holds_on(&it.revision).has(HoldReason::Removed);
        self.unit(unit).state.is_down() && self.state.quadlet_named(unit).is_none_or(is_removed)
    }

    /// The same for an entry of either format.
    pub fn is_for_operator(&self, definition: &Definition) -> bool {
        definition.stays_up() && definition.quadlet().is_some_and(|it| self.is_manual(it))
    }

    /// The container that a Quadlet unit runs now.
    pub fn container_of(&self, runner: &Runner) -> Option<&Container> {
        let container = self.containers.get(runner.container.as_ref()?);
        container.filter(|found| found.labels.unit.as_ref() == Some(&runner.unit))
    }

    /// The container that shows by which command a unit was started: its own, or its pod's first.
    pub fn witness_of(&self, quadlet: &Quadlet) -> Option<&Container> {
        if quadlet.form != Form::Pod {
            return self.container_of(&quadlet.runner);
        }
        let name = quadlet.command.values(&["--infra-name"]).pop()?;
        self.containers.get(name).filter(|it| it.is_live())
    }

    /// The managed container that an operator means by a name, in either format.
    pub fn managed_container(&self, name: &str) -> Option<&Container> {
        let own = self
            .containers
            .get(name)
            .filter(|found| found.labels.flavor.is_some());
        own.or_else(|| self.container_of(self.state.quadlet_named(name)?.definition().runner()?))
    }

    /// The entry that an operator means by a name, which may be that of its unit or its container.
    pub fn entry_named<'a>(&'a self, name: &'a str) -> &'a str {
        let container = self.containers.get(name);
        let is_container = container.is_some_and(|it| it.labels.flavor.is_some());
        if is_container {
            name
        } else {
            self.state.entry_named(name)
        }
    }

    /// The entry that a unit belongs to, if it is one of ours in either format.
    pub fn entry_of_unit<'a>(&'a self, unit: &'a str) -> Option<&'a str> {
        let generated = self
            .state
            .quadlet_named(unit)
            .filter(|_| self.unit(unit).text.is_none());
        generated.map(Record::name).or(container_of(unit))
    }

    /// Whether a unit has drop-ins that keep it on its inputs, its image or its addresses.
    pub fn has_additions(&self, unit: &str) -> bool {
        let mut paths = self
            .quadlets_of(unit)
            .flat_map(|it| [it.inputs_path(), it.pin_path(), it.addresses_path()]);
        paths.any(|it| self.quadlet_files.contains_key(&it))
    }

    /// The jobs whose files have been edited in place, and whose turns have yet to come.
    pub fn edited_jobs(&self) -> BTreeSet<String> {
        let records = self
            .state
            .all_records()
            .filter(|it| !self.state.transactions.contains_key(it.name()));
        let jobs = records
            .filter_map(|it| it.definition().quadlet())
            .filter(|it| it.runner.role == Role::Job);
        let edited = jobs.filter(|it| self.is_edited_in_place(it));
        edited.map(|it| it.runner.unit.clone()).collect()
    }

    /// Whether the next start of an applied unit would read another file than it was applied with.
    pub fn is_edited_in_place(&self, applied: &Quadlet) -> bool {
        applied.is_in_place
            && self.quadlet_files.contains_key(&applied.file_name)
            && applied.shape_in(&self.quadlet_files) != applied.shape()
    }

    /// The versions of the file that makes this unit, wanted or applied.
    pub fn quadlets_of(&self, unit: &str) -> impl Iterator<Item = &Rc<Quadlet>> {
        let known = self.quadlets.values().flatten();
        known.filter(move |it| it.runner.unit == unit)
    }

    /// The Quadlet files that are wanted or applied, and that are installed in some version.
    pub fn installed_quadlets(&self) -> impl Iterator<Item = &Rc<Quadlet>> {
        let known = self.quadlets.values().flatten();
        known.filter(|it| self.quadlet_files.contains_key(&it.file_name))
    }

    /// Whether the generator makes this unit of a file that is wanted or applied.
    pub fn is_generated(&self, unit: &str) -> bool {
        self.quadlets_of(unit).next().is_some()
    }

    /// Whether a generated unit of the run takes the place of the container or the unit with this name.
    pub fn has_successor(&self, name: &str) -> bool {
        self.claimed_by_quadlets.contains(name)
    }

    /// Whether the run's generated units take the place of the definitions that a record came with, as
    /// after an `export`.
    pub fn is_stack_succeeded(&self, held: &Record) -> bool {
        let stack = stack_dir(&held.revision.dir);
        let claimed = self.claimed_by_quadlets.iter();
        let mut records = claimed.flat_map(|name| self.state.records_named(name));
        held.definition().quadlet().is_none()
            && records
                .any(|it| it.definition().is_container() && stack_dir(&it.revision.dir) == stack)
    }
}
