//! Reads what the node has of Quadlet units: their files, their states and what they run.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::Snapshot;
use crate::host::container::Container;
use crate::host::unit::{Unit, UnitState};
use crate::host::{Host, Result};
use crate::spec::definition::Definition;
use crate::spec::definition::Spec;
use crate::spec::quadlet::{Files, Quadlet, Runner, is_socket};
use crate::spec::step::Step;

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
            paths.insert(quadlet.pin_path());
            names.insert(quadlet.runner.unit.clone());
            names.extend(quadlet.runner.socket.clone());
        }
        let mut units = host.init.units_named(&Vec::from_iter(names)).await?;
        for (name, unit) in units.iter_mut().filter(|(name, _)| !is_socket(name)) {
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
            files,
        })
    }

    /// Puts it in the place of what a snapshot knew of the same things.
    pub fn replace_in(self, snapshot: &mut Snapshot) {
        snapshot.units.extend(self.units);
        for path in &self.paths {
            snapshot.quadlet_files.remove(path);
        }
        snapshot.quadlet_files.extend(self.files);
    }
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
        let Some(container) = snapshot.container_of(&quadlet.runner).cloned() else {
            continue;
        };
        let is_recorded = snapshot
            .state
            .records_named(&definition.name)
            .any(|record| record.container_id == container.id);
        if !is_recorded && !snapshot.created_by.contains_key(&container.id) {
            look_closer(host, &quadlet.runner, &container, snapshot).await?;
        }
    }
    Ok(())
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
