//! Keeps a change in an image's own volumes from leaving a Compose service without its data. Nothing in the
//! project's files shows such a change.

use std::path::{Path, PathBuf};

use super::session::Session;
use crate::host::{Error, Result};
use crate::spec::blueprint::{Blueprint, Volumes};
use crate::spec::resource::ResourceKind;
use crate::spec::values::{ImageVolume, MountSource};

/// Fails if the new image drops a volume that has data, or declares one over data. The old container has `earlier`,
/// and the new one gets `kept`.
pub async fn require_data_in_sight(
    session: &Session<'_>,
    blueprint: &Blueprint<'_>,
    earlier: &Volumes,
    kept: &Volumes,
) -> Result<()> {
    let (revision, context) = (blueprint.revision, session.context);
    let name = revision.name();
    let applied = context
        .snapshot()
        .state
        .record(&revision.config_id, name)
        .cloned();
    let applied = applied.filter(|_| context.container(name).is_some());
    if let Some(applied) = &applied {
        let written = [
            revision.definition.settings.all_mounts(),
            applied.definition().settings.all_mounts(),
        ]
        .concat();
        for (place, volume) in earlier {
            let is_dropped =
                !kept.contains_key(place) && written.iter().all(|it| it.destination != *place);
            if is_dropped && !session.host.engine.is_volume_empty(volume).await? {
                return Err(Error::new(format!(
                    "it has data at {place}, where the new image has no volume: list {place} under `volumes` to keep it there, or `remove` the service first"
                )));
            }
        }
    }
    let has_new_image = applied.is_some_and(|it| it.revision.image_id != revision.image_id);
    let moves_in = context.snapshot().former_volumes.contains_key(name);
    if (has_new_image || moves_in)
        && let Some(place) = covered(session, blueprint, kept).await?
    {
        return Err(Error::new(format!(
            "the new image's volume at {place} would hide the data there: set `image_volume: ignore` under `x-container-manage` to keep that, or list {place} under `volumes`"
        )));
    }
    Ok(())
}

/// A place where the image would put a new volume over files of a mount above it.
async fn covered(
    session: &Session<'_>,
    blueprint: &Blueprint<'_>,
    kept: &Volumes,
) -> Result<Option<String>> {
    let (host, definition) = (session.host, &blueprint.revision.definition);
    if definition.settings.image_volume == Some(ImageVolume::Ignore)
        || !definition.settings.volumes_from.is_empty()
    {
        return Ok(None);
    }
    let inherited = kept
        .iter()
        .map(|(place, volume)| (place.clone(), MountSource::Named(volume.clone())));
    let written = definition
        .settings
        .all_mounts()
        .into_iter()
        .map(|it| (it.destination, it.source));
    let mounts = Vec::from_iter(written.chain(inherited));
    let image = blueprint
        .image_id
        .as_deref()
        .or(definition.image())
        .unwrap_or_default();
    for place in host
        .engine
        .image(image)
        .await?
        .into_iter()
        .flat_map(|it| it.volumes)
    {
        let above = mounts.iter().filter_map(|(at, source)| {
            Some((at, source, Path::new(&place).strip_prefix(at).ok()?))
        });
        let Some((_, source, rest)) = above
            .max_by_key(|(at, ..)| at.len())
            .filter(|(at, ..)| **at != place)
        else {
            continue;
        };
        let dir = match source {
            MountSource::Host(path) => Some(PathBuf::from(path)),
            MountSource::Named(name) => {
                let volumes = host.engine.resources(ResourceKind::Volume).await?;
                volumes
                    .into_iter()
                    .find(|it| it.resource.id.name == *name)
                    .and_then(|it| it.dir)
            }
            _ => None,
        };
        if let Some(dir) = dir
            && host
                .data
                .measure(&dir.join(rest))
                .await
                .is_ok_and(|it| it.size > 0)
        {
            return Ok(Some(place));
        }
    }
    Ok(None)
}
