//! What another Compose program has of a project that a run applies.

use std::collections::{BTreeMap, BTreeSet};

use super::Snapshot;
use crate::host::container::{Container, Health, Replica};
use crate::host::{Host, Result};
use crate::spec::blueprint::Volumes;
use crate::spec::compose::PODMAN_COMPOSE_UNIT;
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

/// What would run on a project's data beside it.
#[derive(Clone, Debug, PartialEq, strum::Display)]
pub enum Rival {
    #[strum(
        to_string = "{0} would start the project a second time, on the same data: disable and stop that unit first"
    )]
    Unit(String),
    #[strum(
        to_string = "another Compose program has run this directory as the project {0}: pass `--project-name {0} --take-over` to keep its data, or another name for a second project"
    )]
    OtherName(String),
    #[strum(
        to_string = "{container} writes to {path}, and its service is no longer in the files: stop it first"
    )]
    Leftover { container: String, path: String },
}

/// The rival of each of these projects that has one.
pub async fn rivals(
    host: &Host,
    steps: &[Step],
    snapshot: &Snapshot,
) -> Result<BTreeMap<String, Rival>> {
    let mut found = BTreeMap::new();
    for step in steps
        .iter()
        .filter(|it| it.reading.project.is_some() && it.goal.reads_files())
    {
        found.extend(
            rival(host, step, snapshot)
                .await?
                .map(|it| (step.config_id.clone(), it)),
        );
    }
    Ok(found)
}

async fn rival(host: &Host, step: &Step, snapshot: &Snapshot) -> Result<Option<Rival>> {
    let is_new = |it: &Definition| snapshot.state.record(&step.config_id, &it.name).is_none();
    if step.definitions.iter().all(is_new)
        && step
            .reading
            .project
            .as_ref()
            .is_some_and(|it| !it.is_name_given)
    {
        let dirs = [step.dir.as_path(), step.given_dir()];
        let from_here = snapshot.containers.values().filter(|it| {
            it.labels
                .project_dir
                .as_ref()
                .is_some_and(|dir| dirs.contains(&dir.as_ref()))
        });
        let names = BTreeSet::from_iter(
            from_here.filter_map(|it| Some(&it.labels.replica.as_ref()?.project)),
        );
        if let Some(other) = names.first().filter(|_| !names.contains(&step.config_id)) {
            return Ok(Some(Rival::OtherName((*other).clone())));
        }
    }
    for (old, _) in taken_over(std::slice::from_ref(step), snapshot) {
        let unit = old
            .labels
            .unit
            .unwrap_or(format!("{PODMAN_COMPOSE_UNIT}{}.service", step.config_id));
        // After a `docker compose up`, our own unit starts the container that has the name.
        if unit != step.flavor().unit(&old.name) && host.init.may_start(&unit).await? {
            return Ok(Some(Rival::Unit(unit)));
        }
    }
    let mounts = Vec::from_iter(
        step.definitions
            .iter()
            .filter(|it| is_new(it))
            .flat_map(|it| it.settings.all_mounts()),
    );
    for old in leftovers(step, snapshot)
        .into_iter()
        .filter(|it| it.is_live() && !mounts.is_empty())
    {
        let written = host
            .engine
            .inspect(&old.id)
            .await?
            .map(|it| it.written_paths)
            .unwrap_or_default();
        if let Some(path) = written.into_iter().find(|path| {
            mounts
                .iter()
                .any(|it| !it.is_read_only() && it.host_path() == Some(path))
        }) {
            return Ok(Some(Rival::Leftover {
                container: old.name.clone(),
                path,
            }));
        }
    }
    Ok(None)
}

/// The containers that another Compose program has made for services which the project no longer has.
pub fn leftovers<'a>(step: &Step, snapshot: &'a Snapshot) -> Vec<&'a Container> {
    let is_left = |it: &&Container| {
        let Some(Replica {
            project, service, ..
        }) = it
            .labels
            .replica
            .as_ref()
            .filter(|it| it.project == step.config_id)
        else {
            return false;
        };
        let is_selected = step
            .definitions
            .iter()
            .filter_map(|it| it.service.as_ref())
            .any(|it| it.name == *service);
        !is_selected
            && !step.names.contains(&it.name)
            && !step.names.contains(&format!("{project}-{service}-1"))
    };
    snapshot.containers.values().filter(is_left).collect()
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

/// The anonymous volumes of the services whose containers get new names, by those names.
pub fn renamed_volumes(steps: &[Step], state: &State) -> BTreeMap<String, Volumes> {
    let definitions = steps
        .iter()
        .filter(|it| it.goal.reads_files())
        .flat_map(|it| &it.definitions);
    let new = definitions
        .filter(|it| it.service.is_some() && state.records_named(&it.name).next().is_none());
    new.filter_map(|now| {
        let was = state
            .all_records()
            .find(|it| is_same_replica(it.definition(), now))?;
        Some((now.name.clone(), was.volumes.clone()?))
    })
    .collect()
}
