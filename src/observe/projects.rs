//! What another Compose program has of a project that a run applies.

use std::collections::BTreeMap;

use super::Snapshot;
use crate::host::Host;
use crate::host::container::{Container, Health, Replica};
use crate::spec::blueprint::Volumes;
use crate::spec::definition::Definition;
use crate::spec::entry_id::EntryId;
use crate::spec::resource::ResourceKind;
use crate::spec::step::Step;
use crate::state::State;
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

/// Whether two definitions are of one container of a Compose service, whatever their `container_name`.
pub fn is_same_replica(one: &Definition, other: &Definition) -> bool {
    let replica = |it: &Definition| {
        it.service
            .as_ref()
            .and_then(|_| Replica::of(&it.settings.labels.0))
    };
    replica(one).is_some_and(|it| replica(other) == Some(it))
}

/// The other service that has this one's container name, unless the one is merely the other renamed.
pub fn gives_up_name(step: &Step, definition: &Definition, state: &State) -> Option<String> {
    let holder = state
        .record(&step.config_id, &definition.name)?
        .definition();
    let is_other = !is_same_replica(holder, definition)
        && (step
            .definitions
            .iter()
            .any(|it| is_same_replica(it, holder))
            || state
                .all_records()
                .any(|it| is_same_replica(it.definition(), definition)));
    Some(holder.service.as_ref().filter(|_| is_other)?.name.clone())
}

/// The anonymous volumes of the services whose containers get new names, by those names.
pub fn renamed_volumes(steps: &[Step], snapshot: &Snapshot) -> BTreeMap<String, Volumes> {
    let definitions = steps
        .iter()
        .filter(|it| it.goal.reads_files())
        .flat_map(|it| &it.definitions);
    let new = definitions
        .filter(|it| it.service.is_some() && !snapshot.containers.contains_key(&it.name));
    new.filter_map(|now| {
        let earlier = snapshot
            .state
            .all_records()
            .filter(|it| is_same_replica(it.definition(), now));
        // A rollback leaves the name that it has removed on record.
        let was = earlier.max_by_key(|it| {
            (
                snapshot.containers.contains_key(it.name()),
                it.name() == now.name,
            )
        })?;
        Some((
            now.name.clone(),
            was.volumes.clone().filter(|_| was.name() != now.name)?,
        ))
    })
    .collect()
}
