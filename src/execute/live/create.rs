//! Creates a container: finds what it inherits and shares, and frees its name.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::image_volumes;
use super::session::Session;
use super::{addresses, config_inputs, holder, images, resources};
use crate::execute::failure::Failure;
use crate::host::container::ContainerState;
use crate::host::engine::Details;
use crate::host::{ErrorKind, Poll, Result};
use crate::observe::inputs::unchanged_environment;
use crate::observe::needs;
use crate::observe::needs::{missing_paths, missing_paths_to_restore};
use crate::plan::operation::{Creation, Recording};
use crate::plan::{Cause, inventory, records};
use crate::spec::blueprint::{Blueprint, IdMaps, Volumes};
use crate::spec::copies::secret_key;
use crate::spec::resource::ResourceKind;
use crate::spec::revision::Revision;
use crate::spec::settings::Settings;
use crate::spec::values::{ImageVolume, MountSource};
use crate::spec::{compose, start_first};

/// For this long, a name that is in storage alone may belong to a create that is still under way.
const CREATE_IN_FLIGHT: Duration = Duration::from_secs(2);

/// How long a name may be in use by something that cannot be seen.
const NAME_WAIT: Duration = Duration::from_secs(10);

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

fn has_automatic_ids(settings: &Settings) -> bool {
    let userns = settings.userns.as_ref();
    userns.is_some_and(|userns| userns.mode() == Some("auto"))
}

/// The IDs that Podman chose for the last container of this name. It would choose others for the
/// next, which then could not write to the files in its volumes.
async fn inherited_ids(
    session: &Session<'_>,
    blueprint: &Blueprint<'_>,
) -> Result<Option<IdMaps>, Failure> {
    let name = blueprint.revision.name();
    let settings = &blueprint.definition().settings;
    let (mut ids, earlier) = {
        let snapshot = session.context.snapshot();
        let mut records = snapshot.state.records_named(name);
        let record = records.find(|record| record.definition().is_container());
        let earlier = record.map(|record| record.definition().settings.clone());
        (
            records::remembered_ids(blueprint.revision, &snapshot),
            earlier,
        )
    };
    if let Some(old) = session.context.container(name)
        && let Some(details) = session.inspect(&old).await?
    {
        ids = details.id_maps.or(ids);
    }
    let Some(earlier) = earlier.filter(|earlier| earlier.userns != settings.userns) else {
        warn_of_shared_ids(session, name, ids.as_ref());
        return Ok(ids);
    };
    let mounts = settings.all_mounts();
    match mounts.iter().find(|mount| mount.needs_same_ids()) {
        Some(mount) if has_automatic_ids(&earlier) => {
            let message = format!(
                "a change to `userns` gives it other IDs, which could not write to {}: add the \
                 option `U` to that volume",
                mount.destination
            );
            Err(Failure::new(Cause::Refused, message))
        }
        _ => Ok(None),
    }
}

fn warn_of_shared_ids(session: &Session<'_>, name: &str, ids: Option<&IdMaps>) {
    let other = {
        let snapshot = session.context.snapshot();
        let mut others = snapshot.state.all_records().filter(|it| it.name() != name);
        let other = others.find(|it| ids.is_some() && it.id_maps.as_ref() == ids);
        other.map(|record| record.name().to_owned())
    };
    if let Some(other) = other {
        session.context.warn(format!(
            "{name} gets the IDs that own its data, and Podman has given {other} the same"
        ));
    }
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

/// The anonymous volumes that this name has had, as far as the new container declares them still.
async fn inherited_volumes(
    session: &Session<'_>,
    blueprint: &Blueprint<'_>,
    latest: &Volumes,
) -> Result<Volumes> {
    let revision = blueprint.revision;
    let settings = &revision.definition.settings;
    let mounts = settings.all_mounts();
    let mut kept = Volumes::new();
    let mut undeclared = Volumes::new();
    let former = session
        .context
        .snapshot()
        .former_volumes
        .get(revision.name())
        .cloned();
    let mut earlier = records::volumes_ever_had(revision, &session.context.snapshot());
    earlier.extend(former.clone().unwrap_or_default());
    earlier.extend(latest.clone());
    // A Compose service's own volumes count for more than what another has left under its new name.
    if revision.definition.service.is_some() && session.context.container(revision.name()).is_none()
    {
        earlier.extend(former.unwrap_or_default());
    }
    for (place, volume) in earlier {
        match mounts.iter().find(|mount| mount.destination == place) {
            Some(mount) if mount.source == MountSource::Anonymous => kept.insert(place, volume),
            Some(_) => None,
            None => undeclared.insert(place, volume),
        };
    }
    // `podman-compose down` leaves them, for its next `up`.
    let lacking =
        Vec::from_iter(mounts.iter().filter(|it| {
            it.source == MountSource::Anonymous && !kept.contains_key(&it.destination)
        }));
    if let Some(service) = revision
        .definition
        .service
        .as_ref()
        // That name has no replica's number in it, and only one replica may have the volume.
        .filter(|_| {
            !lacking.is_empty()
                && (revision.name().ends_with("-1")
                    || !revision.name().starts_with(&revision.config_id))
        })
    {
        let present = session.host.engine.resources(ResourceKind::Volume).await?;
        for mount in lacking {
            let name = format!(
                "{}_{}{}",
                revision.config_id,
                service.name,
                compose::volume_suffix(&mount.destination)
            );
            kept.extend(
                present
                    .iter()
                    .any(|it| it.resource.id.name == name)
                    .then(|| (mount.destination.clone(), name)),
            );
        }
    }
    let takes_from_image = matches!(settings.image_volume, None | Some(ImageVolume::Anonymous));
    if undeclared.is_empty() || !takes_from_image {
        return Ok(kept);
    }
    let image = blueprint.image_id.as_deref();
    let image = image.or(revision.definition.image()).unwrap_or_default();
    let image = session.host.engine.image(image).await?;
    let declared = image.map(|image| image.volumes).unwrap_or_default();
    undeclared.retain(|place, _| declared.contains(place));
    // An inherited volume would hide what a partner brings to the same place.
    for source in &settings.volumes_from {
        let id = &blueprint.shared_ids[&source.container];
        if let Some(partner) = session.host.engine.inspect(id).await? {
            undeclared.retain(|place, _| !partner.mount_points.contains(place));
        }
    }
    kept.extend(undeclared);
    Ok(kept)
}

/// The own anonymous volumes of the container that has the name, or of the last one that had it.
async fn earlier_volumes(session: &Session<'_>, revision: &Revision) -> Result<Volumes> {
    let context = session.context;
    if let Some(old) = context.container(revision.name()) {
        let known = records::known_volumes(&old, &context.snapshot()).cloned();
        if let Some(known) = known {
            return Ok(known);
        }
        let applied = context.snapshot().settings_of(&old).cloned();
        let settings = applied.as_ref().unwrap_or(&revision.definition.settings);
        // One that a power cut has ruined may tell nothing. It inherited what is on record.
        let tells_nothing = |details: &Details| {
            details.container.state == ContainerState::Broken && details.mount_points.is_empty()
        };
        if let Some(details) = session.inspect(&old).await?
            && !tells_nothing(&details)
        {
            return own_volumes(session, &details, settings).await;
        }
    }
    Ok(records::remembered_volumes(revision, &context.snapshot()).unwrap_or_default())
}

/// What a container has through `volumes_from` is its partner's, and comes with the partner.
pub async fn own_volumes(
    session: &Session<'_>,
    details: &Details,
    settings: &Settings,
) -> Result<Volumes> {
    let mut volumes = details.anonymous_volumes.clone();
    let mut partners = Vec::new();
    for source in &settings.volumes_from {
        let snapshot = session.context.snapshot();
        partners.extend(snapshot.family(&source.container).map(|one| one.id.clone()));
    }
    for id in partners {
        if let Some(partner) = session.host.engine.inspect(&id).await? {
            volumes.retain(|place, volume| partner.anonymous_volumes.get(place) != Some(volume));
        }
    }
    Ok(volumes)
}

/// Makes a call that needs a name, and clears away what a killed run or a power cut has left under
/// it. Podman finishes a create whose client was killed, perhaps after the next run's listing.
pub async fn with_free_name<T>(
    session: &Session<'_>,
    name: &str,
    call: impl AsyncFn() -> Result<T>,
) -> Result<T> {
    let began = Instant::now();
    let mut poll = Poll::default();
    loop {
        let error = match call().await {
            Err(error) if error.kind == ErrorKind::NameInUse => error,
            other => return other,
        };
        if began.elapsed() > NAME_WAIT {
            return Err(error);
        }
        if let Some(holder) = session.find(name).await? {
            if holder.labels.flavor.is_none() || holder.was_started() {
                return Err(error);
            }
            session.engine().remove(&holder).await?;
            session.forget(&holder);
        } else if began.elapsed() > CREATE_IN_FLIGHT
            && let Some(remnant) = session.host.engine.remnant(name).await?
        {
            session.engine().remove_remnant(&remnant).await?;
            let warning = format!("{name} was left in Podman's storage alone, and is removed");
            session.context.warn(warning);
        } else {
            poll.pause().await;
        }
    }
}
