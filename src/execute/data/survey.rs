//! What a snapshot would copy and stop, and whether it can be taken. Nothing here changes the node.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::users::{self, User};
use crate::host::data::Extent;
use crate::host::{Error, Host, Result};
use crate::observe::Snapshot;
use crate::plan::{Action, Summary};
use crate::spec::definition::Definition;
use crate::spec::resource::ResourceKind;
use crate::spec::revision::Revision;
use crate::spec::step::Step;
use crate::spec::values::{DataSource, MountSource, bytes_in_words};

/// What must stay free after a copy, so that the users can start and the state can be written.
const SPARE_BYTES: u64 = 16 << 20;

/// One volume or directory that is there to be copied.
pub struct Place {
    pub source: String,
    pub dir: PathBuf,
    pub extent: Extent,
}

/// All that one entry's snapshot involves.
pub struct Survey {
    pub places: Vec<Place>,
    pub users: Vec<User>,
}

impl Survey {
    /// Where the data is.
    pub fn dirs(&self) -> Vec<PathBuf> {
        self.places.iter().map(|it| it.dir.clone()).collect()
    }
}

/// Whether a revision must have a snapshot before it runs. A service needs one only in the place of another version.
pub fn is_due(revision: &Revision, snapshot: &Snapshot) -> bool {
    let definition = &revision.definition;
    let is_update = || {
        let applied = snapshot.state.record(&revision.config_id, revision.name());
        applied.is_some_and(|it| it.revision.version() != revision.version())
    };
    !definition.settings.snapshot.is_empty() && (!definition.stays_up() || is_update())
}

/// The revision that a change runs, if it runs one.
pub fn started_by(summary: &Summary) -> Option<&Revision> {
    let starts = matches!(
        summary.action,
        Action::Create | Action::Replace | Action::Run | Action::Exec
    );
    summary
        .revision
        .as_deref()
        .filter(|it| starts && summary.is_change && !it.definition.settings.snapshot.is_empty())
}

/// Fails with what is in the way. `promised` has the bytes that copies are yet to take of each file system.
pub async fn survey(
    host: &Host,
    revision: &Revision,
    steps: &[Step],
    snapshot: &Snapshot,
    promised: &mut BTreeMap<u64, u64>,
) -> Result<Survey> {
    let mut places: Vec<Place> = Vec::new();
    for source in sources(&revision.definition, steps, snapshot)? {
        let named =
            |error: Error| Error::new(format!("{source} cannot be copied, because {error}"));
        // What this very run is to make has nothing to lose.
        let Some(dir) = locate(host, &source).await.map_err(named)? else {
            continue;
        };
        if let Some(other) = places
            .iter()
            .find(|it| it.dir.starts_with(&dir) || dir.starts_with(&it.dir))
        {
            return Err(Error::new(format!(
                "{source} and {} overlap: name only the outer one",
                other.source
            )));
        }
        let extent = host.data.measure(&dir).await.map_err(named)?;
        let needed = promised.entry(extent.device).or_insert(SPARE_BYTES);
        *needed += extent.needed;
        if *needed > extent.free {
            let (needed, free) = (bytes_in_words(*needed), bytes_in_words(extent.free));
            return Err(Error::new(format!(
                "there is no room for a copy of {source}, which needs {needed} where {free} are free: free some space, as with `container-manage snapshots --remove`"
            )));
        }
        places.push(Place {
            source: source.to_string(),
            dir,
            extent,
        });
    }
    let mut found = Survey {
        places,
        users: Vec::new(),
    };
    if !found.places.is_empty() {
        found.users = users::find(host, &found.dirs(), snapshot).await?;
    }
    require_services(&found.users)?;
    Ok(found)
}

/// Only a service of ours can be stopped and started again.
pub fn require_services(users: &[User]) -> Result<()> {
    match users.iter().find(|it| {
        it.record
            .as_ref()
            .is_none_or(|it| !it.definition().stays_up())
    }) {
        None => Ok(()),
        Some(User {
            container,
            record: None,
        }) => Err(Error::new(format!(
            "{} uses the data, and is not managed here: stop it first",
            container.name
        ))),
        Some(User { container, .. }) => Err(Error::new(format!(
            "the job {} is at work on the data: try again when it has ended",
            container.name
        ))),
    }
}

/// An entry's data, with Podman's names for volumes. A misspelt name must not pass for data that is yet to be made.
pub fn sources(
    definition: &Definition,
    steps: &[Step],
    snapshot: &Snapshot,
) -> Result<Vec<DataSource>> {
    let known = Vec::from_iter(
        steps
            .iter()
            .flat_map(|it| &it.definitions)
            .chain(snapshot.state.all_records().map(|it| it.definition())),
    );
    let mounts = Vec::from_iter(known.iter().flat_map(|it| it.footprint().mounts()));
    let mut found = Vec::new();
    for written in &definition.settings.snapshot {
        let declared = known.iter().find_map(|it| {
            it.made_resource()
                .filter(|_| it.is_called(&written.to_string()))
        });
        let source = declared
            .filter(|id| id.kind == ResourceKind::Volume)
            .map_or(written.clone(), |id| DataSource::Volume(id.name));
        let is_mounted = mounts.iter().any(|mount| match (&source, &mount.source) {
            (DataSource::Volume(name), MountSource::Named(other)) => name == other,
            (DataSource::Directory(dir), MountSource::Host(path)) => {
                Path::new(path).starts_with(dir)
                    || (!mount.is_read_only() && Path::new(dir).starts_with(path))
            }
            _ => false,
        });
        if !is_mounted {
            return Err(Error::new(format!(
                "no container mounts {written}: write it as the container that has the data does"
            )));
        }
        found.extend((!found.contains(&source)).then_some(source));
    }
    Ok(found)
}

async fn locate(host: &Host, source: &DataSource) -> Result<Option<PathBuf>> {
    let name = match source {
        DataSource::Directory(path) => return Ok(host.files.real_path(path.as_ref())),
        DataSource::Volume(name) => name,
    };
    let volumes = host.engine.resources(ResourceKind::Volume).await?;
    let Some(found) = volumes.into_iter().find(|it| it.resource.id.name == *name) else {
        return Ok(None);
    };
    let options = &found.resource.options.0;
    if found
        .resource
        .driver
        .as_ref()
        .is_some_and(|it| it != "local")
    {
        return Err(Error::new("its driver is not `local`"));
    }
    if options.contains_key("device") || options.contains_key("type") {
        return Err(Error::new(
            "it is a mount of something else: for a directory of this node, mount and name that directory",
        ));
    }
    Ok(found
        .dir
        .map(|dir| host.files.real_path(&dir).unwrap_or(dir)))
}
