//! The engine's calls, on the node in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, Utc};

use super::containers::fault;
use super::data::volume_dir;
use super::process::{Fault, Process};
use super::world::{Action, Event, Session, StoredContainer};
use crate::host::container::{Container, ContainerState};
use crate::host::engine::{
    Details, Engine, EngineWriter, ExecRequest, ExecResult, ExecState, Image, LogRequest,
    PullOptions,
};
use crate::host::memory::world::HostFile;
use crate::host::resource::Existing;
use crate::host::version::Version;
use crate::host::{Error, ErrorKind, Result};
use crate::spec::blueprint::{Blueprint, Endpoint};
use crate::spec::resource::{Resource, ResourceId, ResourceKind};
use crate::spec::settings::Settings;
use crate::spec::values::Sensitive;

/// How late a running command may notice that its container has stopped.
const EXEC_POLL: Duration = Duration::from_secs(5);

#[async_trait(?Send)]
impl Engine for Process {
    async fn containers(&self) -> Result<Vec<Container>> {
        let world = self.look().await;
        Ok(world
            .containers
            .values()
            .map(StoredContainer::listed)
            .collect())
    }

    async fn containers_named(&self, names: &[String]) -> Result<Vec<Container>> {
        let world = self.look().await;
        let found = world.containers.values().filter(|stored| {
            let container = stored.container();
            names
                .iter()
                .any(|name| *name == container.name || name == container.base_name())
        });
        Ok(found.map(StoredContainer::listed).collect())
    }

    async fn inspect(&self, id: &str) -> Result<Option<Details>> {
        let world = self.look().await;
        Ok(world.containers.get(id).map(StoredContainer::inspected))
    }

    async fn remnant(&self, name: &str) -> Result<Option<String>> {
        Ok(self.look().await.remnants.get(name).cloned())
    }

    async fn image_ids(&self, references: &BTreeSet<&str>) -> Result<BTreeMap<String, String>> {
        let world = self.look().await;
        let found = references
            .iter()
            .filter_map(|&name| Some((name.to_owned(), world.image_id(name)?.clone())));
        Ok(found.collect())
    }

    async fn image(&self, reference: &str) -> Result<Option<Image>> {
        let world = self.look().await;
        Ok(world.image_id(reference).map(|id| world.describe_image(id)))
    }

    async fn images(&self) -> Result<Vec<Image>> {
        let world = self.look().await;
        Ok(world
            .images
            .keys()
            .map(|id| world.describe_image(id))
            .collect())
    }

    async fn resources(&self, kind: ResourceKind) -> Result<Vec<Existing>> {
        let mut found = self.look().await.resources_of(kind);
        for volume in found.iter_mut().filter(|_| kind == ResourceKind::Volume) {
            volume.dir = Some(volume_dir(&volume.resource.id.name));
        }
        Ok(found)
    }

    async fn has_network(&self, name: &str) -> Result<bool> {
        Ok(self.look().await.has_network(name))
    }

    async fn version(&self) -> Result<Version> {
        Ok(Version(5, 4))
    }

    async fn caveats(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn is_volume_empty(&self, _: &str) -> Result<bool> {
        Ok(false)
    }

    async fn free_space(&self) -> Result<u64> {
        Ok(u64::MAX)
    }

    async fn logs(&self, id: &str, since: DateTime<Utc>) -> Result<String> {
        let mut world = self.look().await;
        let stored = world.get(id)?;
        match &stored.outcome {
            Some(outcome) if stored.container().started >= since => Ok(outcome.output.clone()),
            _ => Ok(String::new()),
        }
    }

    /// A container prints all that it has to say when it starts, so there is nothing to follow.
    async fn stream_log(
        &self,
        id: &str,
        request: &LogRequest,
        sink: &mut dyn for<'a> FnMut(&'a [u8]) -> bool,
    ) -> Result<()> {
        let log = self.logs(id, request.since.unwrap_or_default()).await?;
        let lines: Vec<&str> = log.split_inclusive('\n').collect();
        let wanted = request.tail.map_or(lines.len(), |count| count as usize);
        sink(
            lines[lines.len().saturating_sub(wanted)..]
                .concat()
                .as_bytes(),
        );
        Ok(())
    }

    /// It keeps no journal.
    async fn stream_journal(
        &self,
        _: &str,
        _: &LogRequest,
        _: &mut dyn for<'a> FnMut(&'a str, &'a [u8]) -> bool,
    ) -> Result<()> {
        Ok(())
    }

    async fn exec_state(&self, session: &str) -> Result<Option<ExecState>> {
        let world = self.look().await;
        let Some(session) = world.sessions.get(session) else {
            return Ok(None);
        };
        if session.is_running {
            return Ok(Some(ExecState::Running));
        }
        let exit_code = session.result.exit_code;
        Ok(Some(ExecState::Ended { exit_code }))
    }

    async fn run_healthcheck(&self, id: &str) -> Result<()> {
        let mut world = self.look().await;
        let can_probe = world.containers.get(id).is_some_and(|stored| {
            stored.container().is_running() && !stored.details.probe.is_empty()
        });
        if !can_probe {
            return Err(Error::new(
                "cannot run the healthcheck: it has none, or is not running",
            ));
        }
        world.probe(id);
        Ok(())
    }

    fn writer(&self) -> &dyn EngineWriter {
        self
    }
}

#[async_trait(?Send)]
impl EngineWriter for Process {
    async fn create(&self, blueprint: &Blueprint<'_>) -> Result<Details> {
        self.change(Action::Create, blueprint.name, |world| {
            let stored = world.build(blueprint)?;
            let details = stored.inspected();
            if let Some(Fault::KillDuring(delay)) = self.fault() {
                let name = blueprint.name.to_owned();
                world.unfinished.insert(name.clone(), stored);
                world.schedule(delay, Event::FinishCreate { name });
            } else {
                world.add(stored);
            }
            Ok(details)
        })
        .await
    }

    async fn start(&self, container: &Container) -> Result<()> {
        self.change(Action::Start, &container.name, |world| {
            world.start_container(&container.id)
        })
        .await
    }

    async fn start_error(&self, container: &Container) -> Option<Error> {
        let mut world = self.look().await;
        match world.get(&container.id) {
            Ok(stored) if stored.container().is_live() => None,
            Ok(_) => world.refusal(&world.containers[&container.id]),
            Err(error) => Some(error),
        }
    }

    async fn stop(&self, container: &Container, _grace: u64) -> Result<()> {
        self.change(Action::Stop, &container.name, |world| {
            let stored = world.containers.get(&container.id);
            if stored.is_some_and(|stored| stored.container().state == ContainerState::Paused) {
                return Err(fault("it is paused: container state improper"));
            }
            world.stop_container(&container.id);
            Ok(())
        })
        .await
    }

    async fn unpause(&self, container: &Container) -> Result<()> {
        self.change(Action::Unpause, &container.name, |world| {
            let container = &mut world.get(&container.id)?.details.container;
            if !container.is_live() {
                return Err(fault("it is not paused: container state improper"));
            }
            container.state = ContainerState::Running;
            Ok(())
        })
        .await
    }

    async fn rename(&self, container: &Container, name: &str) -> Result<()> {
        let subject = format!("{} {name}", container.name);
        self.change(Action::Rename, &subject, |world| {
            if world.id_of(name).as_ref() != Some(&container.id) {
                world.claim(name)?;
                world.get(&container.id)?.details.container.name = name.to_owned();
            }
            Ok(())
        })
        .await
    }

    async fn remove(&self, container: &Container) -> Result<()> {
        self.change(Action::Remove, &container.name, |world| {
            world.remove_container(&container.id)
        })
        .await
    }

    async fn remove_remnant(&self, id: &str) -> Result<()> {
        self.change(Action::RemoveRemnant, id, |world| {
            world.remnants.retain(|_, remnant| remnant != id);
            Ok(())
        })
        .await
    }

    async fn create_resource(
        &self,
        resource: &Resource,
        content: Option<&Sensitive>,
    ) -> Result<Existing> {
        self.change(Action::CreateResource, &resource.id.name, |world| {
            world.create_resource(resource, content)
        })
        .await
    }

    async fn remove_resource(&self, id: &ResourceId) -> Result<()> {
        self.change(Action::RemoveResource, &id.name, |world| {
            world.remove_resource(id)
        })
        .await
    }

    async fn attach(
        &self,
        container: &Container,
        network: &str,
        settings: &Settings,
        _: Option<&Endpoint>,
    ) -> Result<()> {
        self.change(Action::Attach, &container.name, |world| {
            if !world.has_network(network) {
                return Err(Error::of_kind(ErrorKind::NotFound, "network not found"));
            }
            world.get(&container.id)?.attach(network, settings);
            Ok(())
        })
        .await
    }

    async fn detach(&self, container: &Container, network: &str) -> Result<()> {
        self.change(Action::Detach, &container.name, |world| {
            if let Ok(stored) = world.get(&container.id) {
                stored.detach(network);
            }
            Ok(())
        })
        .await
    }

    /// Its volumes hold no data.
    async fn move_volume(&self, _: &str, _: &str) -> Result<()> {
        Ok(())
    }

    async fn reconnect(&self, container: &Container) -> Result<()> {
        self.change(Action::Reconnect, &container.name, |world| {
            world.get(&container.id).map(drop)
        })
        .await
    }

    async fn keep_private(&self) -> Result<()> {
        Ok(())
    }

    async fn sync(&self) -> Result<()> {
        self.change(Action::Sync, "", |world| {
            for stored in world.containers.values_mut() {
                stored.is_on_disk = true;
            }
            Ok(())
        })
        .await
    }

    async fn pull(&self, reference: &str, _: &PullOptions, _: &dyn Fn(usize)) -> Result<()> {
        self.change(Action::Pull, reference, |world| world.pull(reference))
            .await
    }

    async fn name_image(&self, id: &str, name: &str) -> Result<()> {
        self.change(Action::NameImage, name, |world| {
            if !world.images.contains_key(id) {
                return Err(Error::of_kind(ErrorKind::NotFound, "image not known"));
            }
            world.tags.insert(name.to_owned(), id.to_owned());
            Ok(())
        })
        .await
    }

    async fn unname_image(&self, id: &str, name: &str) -> Result<()> {
        self.change(Action::UnnameImage, name, |world| {
            world.tags.retain(|own, named| own != name || named != id);
            Ok(())
        })
        .await
    }

    async fn remove_image(&self, id: &str) -> Result<()> {
        self.change(Action::RemoveImage, id, |world| world.remove_image(id))
            .await
    }

    /// The node in memory has no links, so the source gets a copy.
    /// It knows only files, so the directory gets an empty one.
    async fn make_source(&self, source: &Path) -> Result<()> {
        let source = source.to_string_lossy();
        self.change(Action::LinkSource, &source, |world| {
            world.host_files.insert(
                format!("{source}/.keep"),
                HostFile {
                    bytes: Vec::new(),
                    modified: Default::default(),
                    is_open_for_writing: false,
                },
            );
            Ok(())
        })
        .await
    }

    async fn link_source(&self, source: &Path, target: &Path) -> Result<()> {
        let (source, target) = (source.to_string_lossy(), target.to_string_lossy());
        self.change(Action::LinkSource, &source, |world| {
            let files = world.files_at(&target);
            let copies = files.map(|(rest, file)| (format!("{source}{rest}"), file.clone()));
            let copies = Vec::from_iter(copies);
            world.host_files.extend(copies);
            Ok(())
        })
        .await
    }

    async fn remove_log(&self, path: &Path) -> Result<()> {
        let path = path.to_string_lossy();
        self.change(Action::RemoveLog, &path, |world| {
            world.host_files.remove(&*path);
            Ok(())
        })
        .await
    }

    async fn create_exec(
        &self,
        container: &Container,
        request: &ExecRequest<'_>,
    ) -> Result<String> {
        self.change(Action::CreateExec, &container.name, |world| {
            if !world.get(&container.id)?.container().is_running() {
                return Err(fault("can only create exec sessions on running containers"));
            }
            let session = Session {
                container: container.id.clone(),
                command: request.command.to_vec(),
                is_running: false,
                result: ExecResult::default(),
                ends_at: None,
            };
            let id = world.next_id();
            world.sessions.insert(id.clone(), session);
            Ok(id)
        })
        .await
    }

    async fn run_exec(&self, session: &str, started: &dyn Fn()) -> Result<ExecResult> {
        self.change(Action::RunExec, session, |world| world.start_exec(session))
            .await?;
        started();
        loop {
            let time_left = {
                let world = self.look().await;
                let Some(session) = world.sessions.get(session) else {
                    return Err(Error::new("the container stopped while the command ran"));
                };
                if !session.is_running {
                    return Ok(session.result.clone());
                }
                session.ends_at.map_or(EXEC_POLL, |end| end - world.time)
            };
            tokio::time::sleep(time_left.min(EXEC_POLL)).await;
        }
    }
}
