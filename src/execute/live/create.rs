//! Creates a container from a revision.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::free_name::with_free_name;
use super::inheritance::{
    earlier_volumes, has_automatic_ids, inherited_ids, inherited_volumes, own_volumes,
};
use super::session::Session;
use super::{addresses, config_inputs, holder, image_volumes, images, resources};
use crate::execute::failure::Failure;
use crate::host::Result;
use crate::host::engine::Details;
use crate::observe::inputs::unchanged_environment;
use crate::observe::needs::{self, missing_paths, missing_paths_to_restore};
use crate::plan::operation::{Creation, Recording};
use crate::plan::{Cause, inventory, records};
use crate::spec::blueprint::{Blueprint, Volumes};
use crate::spec::copies::secret_key;
use crate::spec::resource::ResourceKind;
use crate::spec::revision::Revision;
use crate::spec::settings::Settings;
use crate::spec::start_first;

/// Creates a container. A failure changes nothing.
pub async fn create(session: &Session<'_>, creation: &Creation) -> Result<(), Failure> {
    make_sources(session, creation).await?;
    check_needs(session, creation)?;
    let revision = with_environment(session, &creation.revision).await?;
    let mut blueprint = Blueprint::new(&revision, &creation.name, &session.host.realm);
    blueprint.took_over.clone_from(&creation.took_over);
    blueprint.image_id = images::ensure(session, creation).await?;
    blueprint.shared_ids = partner_ids(session, creation).await?;
    blueprint.macs = addresses::macs(session, &revision.definition).await?;
    blueprint.host_gateway =
        addresses::host_gateway(session, &revision.definition.settings).await?;
    let mut notes = Vec::new();
    if creation.is_restored {
        for (path, now) in
            needs::moved_sources(session.host, &revision, &session.context.snapshot().state)
        {
            blueprint.stored_inputs.insert(path.into(), now.into());
        }
        let copies = config_inputs::changed(session, &revision).await;
        let moved = blueprint
            .stored_inputs
            .iter()
            .filter(|(path, _)| !copies.contains_key(*path));
        notes.extend(moved.map(|(path, now)| {
            format!("mounts {}, since {} is gone", now.display(), path.display())
        }));
        notes.extend(copies.keys().map(|path| {
            format!(
                "has a copy of {} as it was applied; the original is left as it is",
                path.display()
            )
        }));
        blueprint.stored_inputs.extend(copies);
    }
    let earlier = earlier_volumes(session, &revision).await?;
    let inherited = inherited_volumes(session, &blueprint, &earlier).await?;
    if !creation.is_restored
        && revision.definition.service.is_some()
        && revision.definition.stays_up()
    {
        image_volumes::require_data_in_sight(session, &blueprint, &earlier, &inherited).await?;
    }
    // Podman would delete them along with the container.
    if !revision.removes_itself() {
        blueprint.inherited_volumes.clone_from(&inherited);
    }

    let settings = &revision.definition.settings;
    if has_automatic_ids(settings) {
        blueprint.inherited_ids = inherited_ids(session, &blueprint).await?;
    }
    for caveat in session.host.engine.caveats().await? {
        if session.caveats.borrow_mut().insert(caveat.clone()) {
            session.context.warn(caveat);
        }
    }

    session.needs_sync.set(true);
    resources::provide_copies(session, &revision).await?;
    let level = Box::pin(holder::provide(session, &blueprint)).await?;
    let guest = start_first::guest(&revision, level.as_deref());
    let blueprint = Blueprint {
        revision: guest.as_ref().unwrap_or(&revision),
        ..blueprint
    };
    let attempt = async || session.engine().create(&blueprint).await;
    let details = with_free_name(session, &creation.name, attempt).await?;
    session.saw(details.container.clone());
    if guest.is_some() {
        // For its holder's networks.
        session.inspect(&details.container).await?;
    }
    // The end of the run tries again, and tells of a failure.
    let _ = config_inputs::store(session, &revision).await;
    let volumes = if revision.removes_itself() {
        inherited
    } else {
        own_volumes(session, &details, settings).await?
    };
    for note in notes {
        session.context.warn(format!("{} {note}", revision.name()));
    }
    if blueprint.times_images_healthcheck() && details.probe.is_empty() {
        session.context.warn(format!(
            "{} sets the times of a healthcheck, and neither it nor its image has one",
            revision.name()
        ));
    }
    note_details(session, details, volumes, settings);
    Ok(())
}

/// Keeps what a container's record needs of an inspection.
fn note_details(session: &Session<'_>, details: Details, volumes: Volumes, settings: &Settings) {
    let mut snapshot = session.context.snapshot_mut();
    let id = details.container.id;
    if let Some(maps) = details.id_maps.filter(|_| has_automatic_ids(settings)) {
        snapshot.id_maps.insert(id.clone(), maps);
    }
    snapshot.volumes.insert(id, volumes);
}

fn check_needs(session: &Session<'_>, creation: &Creation) -> Result<(), Failure> {
    let revision = &creation.revision;
    let mut problems = Vec::new();
    if !creation.is_restored {
        let snapshot = session.context.snapshot();
        problems.clone_from(
            &snapshot
                .inputs(&revision.config_id, revision.name())
                .problems,
        );
    }
    problems.extend(if creation.is_restored {
        missing_paths_to_restore(session.host, revision, &session.context.snapshot().state)
    } else {
        missing_paths(session.host, &revision.definition)
    });
    // Podman would make a missing volume itself, without its keys.
    for id in session
        .context
        .snapshot()
        .missing_resources(&revision.definition.settings)
    {
        let has_copy = id.kind == ResourceKind::Secret
            && revision.contents.contains_key(&secret_key(&id.name));
        if !has_copy {
            problems.push(format!(
                "{id} is defined, but not on the node: apply its file first"
            ));
        }
    }
    if problems.is_empty() {
        return Ok(());
    }
    Err(Failure::new(Cause::Refused, problems.join("; ")))
}

/// Makes a Compose service's missing bind sources, as Docker does. One is left missing if the applied version's source
/// for that place is gone: a file that was deleted or a disk that is not mounted must not become an empty directory.
async fn make_sources(session: &Session<'_>, creation: &Creation) -> Result<()> {
    let revision = &creation.revision;
    let mut paths = needs::paths_to_make(session.host, &revision.definition);
    {
        let snapshot = session.context.snapshot();
        let applied = snapshot
            .state
            .record(&revision.config_id, revision.name())
            .filter(|it| !inventory::is_removed(it, &snapshot));
        let mut lost = applied
            .map(|it| it.definition().settings.all_mounts())
            .unwrap_or_default();
        lost.retain(|it| {
            it.host_path()
                .is_some_and(|path| !session.host.files.exists(path.as_ref()))
        });
        for mount in revision
            .definition
            .settings
            .all_mounts()
            .iter()
            .filter(|new| lost.iter().any(|it| it.destination == new.destination))
        {
            paths.retain(|path| mount.host_path() != Some(path));
        }
    }
    for path in paths.iter().filter(|_| !creation.is_restored) {
        session.engine().make_source(path.as_ref()).await?;
    }
    Ok(())
}

/// The revision with its env files' variables. If they were not stored, they come from the files if
/// those are unchanged, and otherwise from the container that was made from them.
pub async fn with_environment(
    session: &Session<'_>,
    revision: &Rc<Revision>,
) -> Result<Rc<Revision>, Failure> {
    if revision.file_environment.is_some() {
        return Ok(Rc::clone(revision));
    }
    let mut variables = unchanged_environment(session.host.files.as_ref(), revision);
    if variables.is_none()
        && revision.definition.is_container()
        && let Some(container) = session.context.container(revision.name())
    {
        let details = session.inspect(&container).await?;
        variables = details.map(|details| details.environment);
    }
    if variables.is_none() {
        let message = "its env files have changed or gone, and what they held when it was applied \
                       is not on record: run `apply`";
        return Err(Failure::new(Cause::Refused, message));
    }
    Ok(Rc::new(Revision {
        file_environment: variables,
        ..Revision::clone(revision)
    }))
}

/// Adds what only an inspection tells, for a container that this run did not create.
pub async fn complete(session: &Session<'_>, recording: &Recording) -> Result<Recording, Failure> {
    let mut recording = recording.clone();
    let revision = &recording.revision;
    let container = session.context.container(revision.name());
    let Some(container) = container.filter(|_| revision.definition.is_container()) else {
        return Ok(recording);
    };
    let lacks_details = records::lacks_details(revision, &session.context.snapshot());
    if lacks_details && let Some(details) = session.inspect(&container).await? {
        let settings = &revision.definition.settings;
        let volumes = own_volumes(session, &details, settings).await?;
        note_details(session, details, volumes, settings);
    }
    if let Ok(resolved) = with_environment(session, revision).await {
        recording.revision = resolved;
    }
    Ok(recording)
}

/// The IDs of the containers that a new one shares with, by name.
pub async fn partner_ids(
    session: &Session<'_>,
    creation: &Creation,
) -> Result<BTreeMap<String, String>, Failure> {
    let mut ids = BTreeMap::new();
    for partner in creation.revision.definition.settings.shares() {
        let name = creation.new_partners.get(partner);
        // It would hold on to a container that a rollback may have to remove.
        let is_unsettled = session
            .context
            .snapshot()
            .state
            .transaction_of(partner)
            .is_some();
        if is_unsettled && name.is_none() && !creation.is_restored {
            let message = format!(
                "it shares with {partner}, whose replacement is unfinished: run `apply` again"
            );
            return Err(Failure::new(Cause::Refused, message));
        }
        let name = name.map_or(partner, String::as_str);
        let found = match session.context.container(name) {
            Some(known) => Some(known),
            None => session.find(name).await?,
        };
        let Some(found) = found else {
            let message = format!(
                "it shares with {partner}, which does not exist: give that a lower start_order"
            );
            return Err(Failure::new(Cause::Refused, message));
        };
        ids.insert(partner.to_owned(), found.id);
    }
    Ok(ids)
}
