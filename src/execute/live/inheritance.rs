//! What a new container takes from the last one of its name: the anonymous volumes, and the IDs that own their files.

use super::session::Session;
use crate::execute::failure::Failure;
use crate::host::Result;
use crate::host::container::ContainerState;
use crate::host::engine::Details;
use crate::plan::{Cause, records};
use crate::spec::blueprint::{Blueprint, IdMaps, Volumes};
use crate::spec::compose;
use crate::spec::resource::ResourceKind;
use crate::spec::revision::Revision;
use crate::spec::settings::Settings;
use crate::spec::values::{ImageVolume, MountSource};

/// The anonymous volumes that this name has had, as far as the new container declares them still.
pub async fn inherited_volumes(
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
pub async fn earlier_volumes(session: &Session<'_>, revision: &Revision) -> Result<Volumes> {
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

pub fn has_automatic_ids(settings: &Settings) -> bool {
    let userns = settings.userns.as_ref();
    userns.is_some_and(|userns| userns.mode() == Some("auto"))
}

/// The IDs that Podman chose for the last container of this name. It would choose others for the
/// next, which then could not write to the files in its volumes.
pub async fn inherited_ids(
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
