//! Reads what the node has of Quadlet units: their files, their states and what they run.

mod questions;
mod relations;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use super::{Snapshot, renames};
use crate::host::container::Container;
use crate::host::unit::{Unit, UnitState};
use crate::host::{Host, Result};
use crate::spec::definition::{Definition, Spec};
use crate::spec::quadlet::paths::{self, join};
use crate::spec::quadlet::{Files, Form, Quadlet, Runner};
use crate::spec::revision::Revision;
use crate::spec::step::{Step, stack_dir};
use crate::spec::unit_file::is_ours;
use crate::state::{Edit, Record, State};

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
