//! Reads what the node has of Quadlet units: their files, their states and what they run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use super::{Snapshot, renames};
use crate::compat::flavor::container_of;
use crate::host::container::Container;
use crate::host::unit::{Unit, UnitState};
use crate::host::{Host, Result};
use crate::spec::definition::{Definition, Spec};
use crate::spec::footprint::Footprint;
use crate::spec::quadlet::paths::{self, join};
use crate::spec::quadlet::{Files, Form, Quadlet, Role, Runner, named_units};
use crate::spec::revision::Revision;
use crate::spec::step::{Step, stack_dir};
use crate::spec::unit_file::is_ours;
use crate::state::{Edit, HoldReason, Record, State};

/// Every Quadlet file that these steps, the records or the unfinished replacements are about.
pub fn in_play(steps: &[Step], snapshot: &Snapshot) -> Vec<Definition> {
    let state = &snapshot.state;
    let wanted = steps.iter().flat_map(|step| &step.definitions);
    let recorded = state.all_records().map(|record| record.definition());
    let begun = state
        .transactions
        .values()
        .filter_map(|transaction| transaction.revision());
    let all = wanted
        .chain(recorded)
        .chain(begun.map(|new| &new.definition));
    all.filter(|one| one.quadlet().is_some()).cloned().collect()
}

/// The units and the installed files of some Quadlet files.
#[derive(Default)]
pub struct Installation {
    units: BTreeMap<String, Unit>,
    paths: BTreeSet<String>,
    files: Files,
    left_homes: BTreeSet<String>,
    /// Whether each set of conditions holds.
    conditions: BTreeMap<Vec<String>, bool>,
}

impl Installation {
    /// Reads them in two calls, and asks more about a unit that is not plainly well.
    pub async fn read(host: &Host, quadlets: &[&Quadlet]) -> Result<Self> {
        if quadlets.is_empty() {
            return Ok(Self::default());
        }
        let mut names = BTreeSet::new();
        let mut paths = BTreeSet::new();
        for quadlet in quadlets {
            paths.extend(quadlet.files.keys().cloned());
            paths.extend([quadlet.pin_path(), quadlet.inputs_path()]);
            names.insert(quadlet.runner.unit.clone());
            names.extend(quadlet.runner.sockets.iter().cloned());
        }
        let mut units = host.init.units_named(&Vec::from_iter(names)).await?;
        for (name, unit) in &mut units {
            // Its own file hides nothing.
            unit.schedule.take_if(|_| name.ends_with(".timer"));
            unit.text.take_if(|text| {
                paths.contains(name) && !(name.ends_with(".service") && is_ours(text))
            });
            if !matches!(unit.state, UnitState::Active | UnitState::Inactive) {
                unit.restarts = host.init.restarts(name).await?;
            }
            if unit.state == UnitState::Failed && unit.loaded {
                unit.failure = host.init.failure(name).await?;
            }
        }
        let files = host.init.quadlet_files(&paths).await?;
        Ok(Self {
            units,
            paths,
            left_homes: quadlets
                .iter()
                .filter_map(|it| left_home(host, it, &files))
                .collect(),
            files,
            conditions: test_conditions(host, quadlets),
        })
    }

    /// Puts it in the place of what a snapshot knew of the same things.
    pub fn replace_in(self, snapshot: &mut Snapshot) {
        snapshot.units.extend(self.units);
        snapshot.conditions.extend(self.conditions);
        snapshot.left_homes.extend(self.left_homes);
        for path in &self.paths {
            snapshot.quadlet_files.remove(path);
        }
        snapshot.quadlet_files.extend(self.files);
    }
}

/// Where a version's file lay, if it has been moved since, and what its relative paths lead to has not come along.
fn left_home(host: &Host, quadlet: &Quadlet, found: &Files) -> Option<String> {
    let name = &quadlet.file_name;
    let then = quadlet.files.get(name)?.location(name, &host.realm);
    let now = found.get(name)?.location(name, &host.realm);
    if !quadlet.is_in_place || then == now {
        return None;
    }
    let mut relative = paths::named(&quadlet.document_in(&quadlet.files), quadlet.form);
    relative.retain(|(path, _)| paths::is_relative(path));
    let count_beside = |file: &str| {
        let targets = relative
            .iter()
            .map(|(path, _)| join(&join(file, ".."), path));
        targets
            .filter(|it| host.files.exists(Path::new(it)))
            .count()
    };
    (count_beside(&then) >= count_beside(&now).max(1)).then_some(then)
}

/// Whether the conditions of these files hold now.
pub fn test_conditions(host: &Host, quadlets: &[&Quadlet]) -> BTreeMap<Vec<String>, bool> {
    let mut sets = BTreeSet::from_iter(quadlets.iter().map(|it| it.conditions(&host.realm)));
    sets.retain(|set| !set.is_empty());
    sets.into_iter()
        .map(|set| (set.clone(), host.init.conditions_hold(&set)))
        .collect()
}

/// Adds these Quadlet files' units to a snapshot that has the containers and the state. Only a
/// container that no run has seen yet is inspected.
pub async fn observe(
    host: &Host,
    definitions: &[Definition],
    snapshot: &mut Snapshot,
) -> Result<()> {
    let quadlets: Vec<&Quadlet> = definitions.iter().filter_map(|one| one.quadlet()).collect();
    Installation::read(host, &quadlets)
        .await?
        .replace_in(snapshot);
    for definition in definitions {
        let Spec::Quadlet(quadlet) = &definition.spec else {
            continue;
        };
        let known = snapshot
            .quadlets
            .entry(definition.name.clone())
            .or_default();
        known.push(Rc::clone(quadlet));
        let Some(container) = snapshot.witness_of(quadlet).cloned() else {
            continue;
        };
        let is_recorded = snapshot
            .state
            .records_named(&definition.name)
            .any(|record| record.container_id == container.id || quadlet.form == Form::Pod);
        if !is_recorded && !snapshot.created_by.contains_key(&container.id) {
            look_closer(host, &quadlet.runner, &container, snapshot).await?;
        }
    }
    Ok(())
}

/// The edits that give a renamed file the record of its former name, if the two have the same container.
/// The rename is then an update like any other, with a way back.
pub fn follow_renames(steps: &[Step], state: &State) -> Vec<Edit> {
    let is_free = |name: &str| state.transaction_of(name).is_none() && !state.is_held_down(name);
    let mut edits = Vec::new();
    for step in steps
        .iter()
        .filter(|step| step.goal.reads_files() && step.options.clean_orphans)
    {
        let mut gone = Vec::from_iter(
            state
                .all_records()
                .filter(|it| it.config_id() == step.config_id && !step.stack_defines(it.name())),
        );
        gone.retain(|it| {
            it.definition().quadlet().is_some()
                && it.definition().stays_up()
                && state.is_in_stack_of(it, step)
                && is_free(it.name())
        });
        for new in step
            .definitions
            .iter()
            .filter(|it| it.quadlet().is_some() && it.stays_up() && it.container_name().is_some())
        {
            let old = gone
                .iter()
                .find(|it| it.definition().container_name() == new.container_name());
            if let Some(old) = old
                .filter(|_| state.records_named(&new.name).next().is_none() && is_free(&new.name))
            {
                let mut revision = Revision::clone(&old.revision);
                revision.definition.name.clone_from(&new.name);
                edits.extend([
                    Edit::record(Record {
                        revision: Rc::new(revision),
                        ..Record::clone(old)
                    }),
                    Edit::forget(old),
                ]);
            }
        }
    }
    edits
}

/// The units that are installed and inactive, in steps that plain Quadlet runs and no run has seen.
pub fn found_at_rest(steps: &[Step], snapshot: &Snapshot) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for step in steps.iter().filter(|step| {
        step.names
            .iter()
            .all(|name| snapshot.state.applied_quadlet(name).is_none())
    }) {
        let mut installed = Vec::from_iter(step.definitions.iter().filter_map(Definition::quadlet));
        installed.retain(|it| snapshot.quadlet_files.contains_key(&it.file_name));
        if installed
            .iter()
            .any(|it| snapshot.container_of(&it.runner).is_some())
        {
            installed.retain(|it| {
                snapshot.unit(&it.runner.unit).state == UnitState::Inactive
                    && !matches!(it.form, Form::Image | Form::Build)
            });
            found.extend(installed.iter().map(|it| it.runner.unit.clone()));
        }
    }
    found
}

/// See [`Snapshot::added_in_place`].
pub fn added_in_place(steps: &[Step], snapshot: &Snapshot) -> BTreeSet<String> {
    let state = &snapshot.state;
    let was_applied = |step: &&Step| {
        step.goal.reads_files() && state.all_records().any(|it| state.is_in_stack_of(it, step))
    };
    let definitions = steps
        .iter()
        .filter(was_applied)
        .flat_map(|it| &it.definitions);
    definitions
        .filter_map(Definition::quadlet)
        .filter(|it| it.is_in_place && snapshot.is_unapplied(it))
        .map(|it| it.runner.unit.clone())
        .collect()
}

/// The units that are for an operator to start while nothing wants them: those that were found at rest, now or by an
/// earlier run, and those that take the place of one.
pub fn manual_units(steps: &[Step], snapshot: &Snapshot) -> BTreeSet<String> {
    let state = &snapshot.state;
    let noted = |dir: &Path, definition: &Definition| {
        let mut own = state
            .steps
            .iter()
            .filter(|it| stack_dir(&it.dir) == stack_dir(dir));
        let unit = definition.generated_unit()?;
        own.find_map(|it| it.manual_units.get(unit)).cloned()
    };
    let records = Vec::from_iter(state.all_records());
    let mut manual = records.clone();
    manual.retain(|it| noted(&it.revision.dir, it.definition()).is_some());
    let mut found = snapshot.found_at_rest.clone();
    found.extend(manual.iter().map(|it| it.revision.unit()));
    manual.retain(|it| snapshot.unit(&it.revision.unit()).state.is_down());
    for step in steps {
        found.extend(
            step.definitions
                .iter()
                .filter_map(|it| noted(&step.dir, it)),
        );
        let mut own = manual.clone();
        own.retain(|it| step.goal.reads_files() && it.config_id() == step.config_id);
        // A record that has followed a rename has the new name already.
        let mut names = Vec::from_iter(own.iter().map(|it| it.name().to_owned()));
        own.retain(|it| !step.stack_defines(it.name()));
        let heirs = renames::among(step, &records, &own)
            .into_iter()
            .flat_map(|it| it.heirs);
        names.extend(heirs.map(|it| it.name));
        found.extend(
            names
                .iter()
                .filter_map(|it| step.definition(it)?.generated_unit().cloned()),
        );
    }
    found
}

/// Finds the data that a renamed file would leave behind, because nothing on the node but its old
/// file's record ties that to the step.
pub fn stranded_data(host: &Host, steps: &[Step], state: &State) -> BTreeMap<String, String> {
    let by_relative_path = |quadlet: &Quadlet| {
        let (base, folder) = (quadlet.base.clone().unwrap_or_default(), quadlet.folder());
        Vec::from_iter(quadlet.data.iter().filter_map(|data| {
            Some((
                join(
                    &folder,
                    Path::new(&data.path).strip_prefix(&base).ok()?.to_str()?,
                ),
                data.path.clone(),
            ))
        }))
    };
    let mut stranded = BTreeMap::new();
    for step in steps.iter().filter(|step| step.goal.reads_files()) {
        let mut gone = Vec::from_iter(
            state
                .all_records()
                .filter(|it| !step.stack_defines(it.name()) && it.config_id() == step.config_id),
        );
        gone.retain(|it| state.is_in_stack_of(it, step) || !host.files.exists(&it.revision.dir));
        let had = BTreeMap::from_iter(
            gone.iter()
                .filter_map(|it| it.definition().quadlet())
                .flat_map(by_relative_path),
        );
        for (relative, path) in step
            .definitions
            .iter()
            .filter_map(Definition::quadlet)
            .flat_map(by_relative_path)
        {
            let old = had.get(&relative).filter(|old| {
                **old != path
                    && !host.files.exists(Path::new(&path))
                    && host.files.exists(Path::new(old))
            });
            stranded.extend(old.map(|old| (path, old.clone())));
        }
    }
    stranded
}

/// Each restart makes a new container, so this one may be in a crash loop, or have another image.
async fn look_closer(
    host: &Host,
    runner: &Runner,
    container: &Container,
    snapshot: &mut Snapshot,
) -> Result<()> {
    if let Some(details) = host.engine.inspect(&container.id).await? {
        snapshot
            .created_by
            .insert(container.id.clone(), details.created_by);
    }
    let restarts = host.init.restarts(&runner.unit).await?;
    if let Some(unit) = snapshot.units.get_mut(&runner.unit) {
        unit.restarts = restarts;
    }
    if let Some(image) = host.engine.image(&container.image).await? {
        snapshot
            .images
            .entry(container.image.clone())
            .or_insert(image.id);
    }
    Ok(())
}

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
        let is_added =
            self.added_in_place.contains(&quadlet.runner.unit) && self.is_unapplied(quadlet);
        self.quadlet_files.contains_key(&quadlet.file_name) && !is_added
    }

    /// Whether a unit is down, and has never been applied or has been removed since.
    fn is_unapplied(&self, quadlet: &Quadlet) -> bool {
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

    /// Whether a generated unit's installed files name another unit, or the file that makes that.
    pub fn names_unit(&self, unit: &str, other: &str) -> bool {
        let mut names = Vec::from_iter(self.quadlets_of(other).map(|it| it.file_name.as_str()));
        names.push(other);
        self.quadlets_of(unit).any(|it| {
            let mut values = it.document_in(&self.quadlet_files).assignments.into_iter();
            values.any(|found| names.iter().any(|name| found.value.contains(name)))
        })
    }

    /// The generated jobs that a start of this unit runs first.
    pub fn required_jobs(&self, unit: &str) -> Vec<String> {
        let mut found = Vec::new();
        for quadlet in self.quadlets_of(unit) {
            let document = quadlet.document_in(&self.quadlet_files);
            let is_named = |job: &Quadlet, key| {
                named_units(&document, &[key], unit, &self.realm)
                    .iter()
                    .any(|it| *it == job.runner.unit || *it == job.file_name)
            };
            let jobs = self.installed_quadlets().filter(|it| {
                it.runner.role == Role::Job && is_named(it, "Requires") && is_named(it, "After")
            });
            found.extend(jobs.map(|it| it.runner.unit.clone()));
        }
        // Each may be known in two versions.
        Vec::from_iter(BTreeSet::from_iter(found))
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

    /// The generated units whose installed files put them on the network that this unit makes.
    pub fn members_of(&self, unit: &str) -> Vec<String> {
        let mut installed = self.installed_quadlets();
        let network = installed.find(|it| it.form == Form::Network && it.runner.unit == unit);
        self.installed_quadlets()
            .filter(|it| network.is_some_and(|network| it.references.contains(&network.file_name)))
            .map(|it| it.runner.unit.clone())
            .filter(|member| self.names_unit(member, unit))
            .collect()
    }

    /// Adds to the units that stop with this one those whose containers name its container.
    pub fn add_guests(&self, unit: &str, parts: &mut BTreeMap<String, UnitState>) {
        for name in self
            .quadlets_of(unit)
            .filter_map(|it| it.runner.container.as_deref())
        {
            for guest in self
                .installed_quadlets()
                .filter(|it| it.hosts().contains(&name))
            {
                let unit = &guest.runner.unit;
                parts.entry(unit.clone()).or_insert(self.unit(unit).state);
            }
        }
    }

    /// Whether a generated unit's container holds on to another.
    pub fn is_guest(&self, unit: &str) -> bool {
        self.quadlets_of(unit).any(|it| !it.hosts().is_empty())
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
