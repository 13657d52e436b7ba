//! Refuses a Quadlet unit that could not start, before its old container is stopped.

use std::path::Path;

use chrono::TimeDelta;

use super::awaited_jobs::spared_for;
use crate::execute::failure::Failure;
use crate::execute::live::resources;
use crate::execute::live::session::Session;
use crate::host::Result;
use crate::host::container::Container;
use crate::host::unit::UnitState;
use crate::observe::{Snapshot, needs};
use crate::plan::Cause;
use crate::plan::driver::quadlet::files;
use crate::spec::definition::Definition;
use crate::spec::quadlet::{Role, form_of, named_units};
use crate::spec::revision::Revision;

/// A file that is managed in place is kept when it fails, so its good version needs room beside it.
const ROOM_TO_GO_BACK: u64 = 32 << 10;

/// Fails if the node lacks something that a revision's unit needs.
pub async fn check(session: &Session<'_>, revision: &Revision) -> Result<(), Failure> {
    let definition = &revision.definition;
    let lacks_files = !needs::missing_paths(session.host, definition).is_empty()
        || !session
            .context
            .snapshot()
            .inputs(&revision.config_id, revision.name())
            .problems
            .is_empty();
    let is_prepared = lacks_files && start_requirements(session, definition).await?;
    let mut problems = needs::missing_paths(session.host, definition);
    problems.extend(missing_image(session, definition));
    problems.extend(super::volumes::lost_with_kube(session, revision).await?);
    problems.extend(stranger_within(session, definition).await?);
    problems.extend(deleted_but_needed(revision, &session.context.snapshot()));
    if !definition.footprint().prepares_itself() {
        let inputs = session
            .context
            .snapshot()
            .inputs(&revision.config_id, revision.name());
        let has_env_files = definition
            .settings
            .env_file
            .iter()
            .all(|it| session.host.files.exists(Path::new(&it.0)));
        problems.extend(
            inputs
                .problems
                .iter()
                .filter(|_| !(is_prepared && has_env_files))
                .cloned(),
        );
        problems.extend(missing_resources(session, definition).await?);
    }
    // A unit makes its container anew at each start, so the old version could not come back either.
    if is_up(session, definition) {
        problems.extend(needs::full_storage(session.host).await?);
    }
    let is_full = session
        .host
        .files
        .free_space(&revision.dir)
        .is_some_and(|room| room < ROOM_TO_GO_BACK);
    if is_full
        && is_up(session, definition)
        && definition.quadlet().is_some_and(|it| it.is_in_place)
    {
        problems.push(format!(
            "{} is full, so its last good files could not come back: make room, and try again",
            revision.dir.display()
        ));
    }
    problems.extend(unwritable_files(session, revision));
    if problems.is_empty() {
        return Ok(());
    }
    Err(Failure::new(Cause::Refused, problems.join("; ")))
}

/// A file that is managed in place goes back by being written where it lies.
fn unwritable_files(session: &Session<'_>, revision: &Revision) -> Option<String> {
    let definition = &revision.definition;
    let new = definition
        .quadlet()
        .filter(|it| it.is_in_place && is_up(session, definition))?;
    let snapshot = session.context.snapshot();
    let (_, old) = snapshot
        .state
        .applied_quadlet(revision.name())
        .filter(|_| definition.settings.rollback != Some(false))?;
    let edited = new
        .files
        .iter()
        .filter(|(path, file)| new.is_unit_file(path) && old.files.get(*path) != Some(file));
    let mut locations = edited.map(|(path, file)| file.location(path, &snapshot.realm));
    let location = locations.find(|it| {
        Path::new(it)
            .parent()
            .is_some_and(|dir| session.host.files.is_read_only(dir))
    })?;
    Some(format!(
        "{location} cannot be written, so its last good version could not come back: make its directory writable, \
         for the daemon with `ReadWritePaths=`, or say `Rollback=false`"
    ))
}

/// Starts what its own start would wait for, which may make what it lacks. Says whether there was any.
async fn start_requirements(session: &Session<'_>, definition: &Definition) -> Result<bool> {
    let Some(quadlet) = definition
        .quadlet()
        .filter(|it| it.runner.role != Role::OnCall)
    else {
        return Ok(false);
    };
    let document = quadlet.document_in(&quadlet.files);
    let named =
        |keys: &[&str]| named_units(&document, keys, &quadlet.runner.unit, &session.host.realm);
    let (mut names, earlier) = (named(&["Requires", "BindsTo", "Wants"]), named(&["After"]));
    names.retain(|name| earlier.contains(name));
    let mut has_started = false;
    for name in names {
        let generated = session
            .context
            .snapshot()
            .installed_quadlets()
            .find(|it| it.file_name == name)
            .map(|it| it.runner.unit.clone());
        let unit = generated.unwrap_or(name);
        let is_down = session
            .host
            .init
            .state(&unit)
            .await
            .is_ok_and(UnitState::is_down);
        if is_down
            && !spared_for(session, &quadlet.runner.unit).contains(&unit)
            && session.host.init.writer().start(&unit).await.is_ok()
        {
            session.finished_units.borrow_mut().insert(unit);
        }
        has_started |= is_down;
    }
    Ok(has_started)
}

fn missing_image(session: &Session<'_>, definition: &Definition) -> Option<String> {
    let quadlet = definition
        .quadlet()
        .filter(|it| it.pull_policy() == "never" && !it.has_own_image)?;
    let snapshot = session.context.snapshot();
    let is_pinned = snapshot.quadlet_files.contains_key(&quadlet.pin_path());
    let image = definition
        .image()
        .filter(|it| !is_pinned && !snapshot.images.contains_key(*it))?;
    Some(format!(
        "the node does not have {image}, and its file says `Pull=never`: load that image"
    ))
}

/// Podman could not remove the old container while one that no run restarts is in its namespaces.
async fn stranger_within(session: &Session<'_>, definition: &Definition) -> Result<Option<String>> {
    let (own, mut others) = {
        let snapshot = session.context.snapshot();
        let own = definition
            .runner()
            .and_then(|runner| snapshot.container_of(runner))
            .cloned();
        let is_ours = |it: &&Container| {
            it.labels
                .unit
                .as_ref()
                .is_some_and(|unit| snapshot.is_generated(unit))
        };
        (
            own,
            Vec::from_iter(
                snapshot
                    .containers
                    .values()
                    .filter(|it| !is_ours(it))
                    .cloned(),
            ),
        )
    };
    let Some(own) = own else {
        return Ok(None);
    };
    // A guest is younger than its host.
    others.retain(|it| it.created >= own.created - TimeDelta::seconds(1) && it.pod.is_none());
    let unit = own.labels.unit.as_deref().unwrap_or_default();
    for other in others {
        let details = session.host.engine.inspect(&other.id).await?;
        if details.is_some_and(|it| it.owners.contains(&own.id)) {
            let stopping = session.host.init.dependants(unit).await?;
            if other
                .labels
                .unit
                .is_none_or(|unit| !stopping.contains_key(&unit))
            {
                return Ok(Some(format!(
                    "{} holds on to its container, and would not stop with it: remove that first",
                    other.name
                )));
            }
        }
    }
    Ok(None)
}

/// A unit that is down has nothing to lose by trying, and may require another that makes them.
async fn missing_resources(session: &Session<'_>, definition: &Definition) -> Result<Vec<String>> {
    if !is_up(session, definition) {
        return Ok(Vec::new());
    }
    // A job may have made one since the run began.
    let unseen = needs::missing_secrets(definition, &session.context.snapshot());
    for id in &unseen {
        resources::refresh(session, id).await?;
    }
    let mut missing = needs::missing_secrets(definition, &session.context.snapshot());
    missing.extend(needs::missing_networks(session.host, definition).await?);
    let messages = missing.iter().map(|id| needs::absence(id, definition));
    Ok(messages.collect())
}

/// What is on the node only because an earlier revision brought it along would go with that one.
fn deleted_but_needed(revision: &Revision, snapshot: &Snapshot) -> Vec<String> {
    let Some(quadlet) = revision.definition.quadlet() else {
        return Vec::new();
    };
    let mut going = files::installed(revision.name(), snapshot);
    going.retain(|path, _| form_of(path).is_none() && !quadlet.files.contains_key(path));
    let env_files = revision
        .definition
        .settings
        .env_file
        .iter()
        .map(|path| &path.0);
    let needed = quadlet.mounted_paths.iter().chain(env_files);
    let mut problems = Vec::new();
    for path in needed
        .filter(|path| quadlet.data.iter().all(|data| data.path != **path))
        .filter_map(|path| snapshot.realm.within_quadlet_dir(path))
    {
        if !quadlet.is_in_place && going.keys().any(|own| Path::new(own).starts_with(path)) {
            problems.push(format!(
                "./{path} was deleted, and is still named: put it back"
            ));
        }
    }
    problems
}

fn is_up(session: &Session<'_>, definition: &Definition) -> bool {
    let snapshot = session.context.snapshot();
    definition
        .runner()
        .is_some_and(|runner| !snapshot.unit(&runner.unit).state.is_down())
}
