//! What another Compose program has of a project that a run applies.

use std::collections::BTreeMap;

use super::Snapshot;
use crate::host::container::{Container, Health, Replica};
use crate::host::{Host, Result};
use crate::spec::compose::PODMAN_COMPOSE_UNIT;
use crate::spec::definition::Definition;
use crate::spec::entry_id::EntryId;
use crate::spec::resource::ResourceKind;
use crate::spec::step::Step;
use crate::state::generation::Rename;

/// The containers that docker-compose or podman-compose has made for this entry's service.
pub fn forerunners<'a>(definition: &Definition, snapshot: &'a Snapshot) -> Vec<&'a Container> {
    let Some(own) = definition
        .service
        .as_ref()
        .and_then(|_| Replica::of(&definition.settings.labels.0))
    else {
        return Vec::new();
    };
    let is_alike = |it: &Replica| it.project == own.project && it.service == own.service;
    snapshot
        .containers
        .values()
        .filter(|it| it.labels.replica.as_ref().is_some_and(is_alike))
        .collect()
}

/// Those of them that these steps take over, each with the entry that takes its very place, oldest first.
pub fn taken_over<'a>(
    steps: &'a [Step],
    snapshot: &Snapshot,
) -> Vec<(Container, Option<&'a Definition>)> {
    let mut found = BTreeMap::new();
    for definition in steps
        .iter()
        .filter(|it| it.options.take_over && it.goal.reads_files())
        .flat_map(|it| &it.definitions)
    {
        for old in forerunners(definition, snapshot) {
            let (_, heir) = found
                .entry((old.created, old.id.clone()))
                .or_insert((old.clone(), None));
            if old.labels.replica == Replica::of(&definition.settings.labels.0) {
                *heir = Some(definition);
            }
        }
    }
    found.into_values().collect()
}

/// Each service that takes another program's place is an heir, and is judged as one.
pub fn successions(steps: &[Step], snapshot: &Snapshot) -> Vec<Rename> {
    let succession = |(old, heir): (Container, Option<&Definition>)| {
        let project = old.labels.replica?.project;
        Some(Rename {
            old: EntryId::new(&project, &old.name),
            heirs: vec![EntryId::new(&project, &heir?.name)],
            guests: Vec::new(),
            is_final: false,
            was_healthy: old.health == Health::Healthy,
        })
    };
    taken_over(steps, snapshot)
        .into_iter()
        .filter_map(succession)
        .collect()
}

/// The projects' volumes that Podman lacks and Docker has, each with Docker's directory.
pub fn docker_volumes(
    host: &Host,
    steps: &[Step],
    snapshot: &Snapshot,
) -> BTreeMap<String, String> {
    let definitions = steps
        .iter()
        .filter(|it| it.reading.project.is_some())
        .flat_map(|it| &it.definitions);
    let volumes = definitions
        .filter_map(Definition::resource_id)
        .filter(|id| id.kind == ResourceKind::Volume && !snapshot.resources.contains_key(id));
    let own = host
        .realm
        .user
        .iter()
        .map(|user| format!("{}/.local/share/docker", user.home));
    let roots = Vec::from_iter(
        own.chain(["/var/lib/docker", "/var/snap/docker/common/var-lib-docker"].map(str::to_owned)),
    );
    let place = |name: &String| {
        roots
            .iter()
            .map(|root| format!("{root}/volumes/{name}/_data"))
            .find(|it| host.files.exists(it.as_ref()))
    };
    volumes
        .filter_map(|id| Some((id.name.clone(), place(&id.name)?)))
        .collect()
}

/// The units that would have another Compose program start these projects again beside ours, by project.
pub async fn rival_units(
    host: &Host,
    steps: &[Step],
    snapshot: &Snapshot,
) -> Result<BTreeMap<String, String>> {
    let mut units = BTreeMap::new();
    for (old, _) in taken_over(steps, snapshot) {
        let project = old.labels.replica.map(|it| it.project).unwrap_or_default();
        let unit = old
            .labels
            .unit
            .unwrap_or(format!("{PODMAN_COMPOSE_UNIT}{project}.service"));
        if host.init.may_start(&unit).await? {
            units.insert(project, unit);
        }
    }
    Ok(units)
}
