//! The calls to Podman that change nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, SecondsFormat, Utc};
use containers_api::conn::http::Method;
use futures_util::StreamExt;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value as Json, json};

use super::http::query;
use super::output::{Frames, Tail};
use super::{Podman, defaults, errors, resources, wire};
use crate::host::container::{Container, ContainerState, UNIT_LABEL};
use crate::host::engine::{Details, Engine, EngineWriter, ExecState, Image, LogRequest};
use crate::host::error::optional;
use crate::host::real::journal;
use crate::host::real::retry::{repeating, within};
use crate::host::resource::Existing;
use crate::host::version::Version;
use crate::host::{Error, ErrorKind, Result};
use crate::spec::names::is_local_image;
use crate::spec::names::{candidate_name, previous_name};
use crate::spec::resource::{ResourceId, ResourceKind};

/// Podman tries each pattern on each container, so past this a whole listing is quicker.
const MOST_NAMES_IN_A_FILTER: usize = 3;

impl Podman {
    /// Where a volume's data is.
    pub(super) async fn volume_dir(&self, name: &str) -> Result<std::path::PathBuf> {
        let found: serde_json::Value = self
            .get("inspect a volume", &format!("/volumes/{name}/json"))
            .await?;
        Ok(found["Mountpoint"].as_str().unwrap_or_default().into())
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, what: &str, path: &str) -> Result<T> {
        repeating(what, async || {
            within(self.call_timeout, self.http.get(path)).await
        })
        .await
    }

    async fn list(&self, what: &str, filters: Json) -> Result<Vec<Container>> {
        let options = query(&[("all", "true"), ("filters", &filters.to_string())]);
        let listed = self.listing(what, &options).await?;
        Ok(listed.into_iter().map(Container::from).collect())
    }

    async fn listing(&self, what: &str, options: &str) -> Result<Vec<wire::Listed>> {
        let path = format!("/containers/json?{options}");
        let mut listed: Vec<wire::Listed> = self.get(what, &path).await?;
        self.read_labels(listed.iter_mut().flat_map(|one| &mut one.labels))?;
        Ok(listed)
    }

    /// Decrypts containers' labels, and gives their units their own names. systemd may spell `%n` as an alias.
    fn read_labels<'a>(
        &self,
        all: impl IntoIterator<Item = &'a mut BTreeMap<String, String>>,
    ) -> Result<()> {
        let mut all = Vec::from_iter(all);
        for labels in &mut all {
            if let Some(unit) = labels.get_mut(UNIT_LABEL)
                && let Ok(own) = Path::new(&self.realm.generated_unit_dir)
                    .join(&unit)
                    .read_link()
                && let Some(own) = own
                    .file_name()
                    .and_then(|it| it.to_str())
                    .filter(|it| !it.contains("@."))
            {
                own.clone_into(unit);
            }
        }
        self.unseal(all)
    }

    async fn list_kind<T: DeserializeOwned>(&self, kind: ResourceKind) -> Result<Vec<T>> {
        let what = format!("list {kind}s");
        let listed: Option<Vec<T>> = self.get(&what, &format!("/{kind}s/json")).await?;
        Ok(listed.unwrap_or_default())
    }

    /// The resource with exactly this name. Podman's own lookup also takes the start of an ID.
    pub(super) async fn resource(&self, id: &ResourceId) -> Result<Option<Existing>> {
        let mut all = self.resources(id.kind).await?.into_iter();
        Ok(all.find(|found| found.resource.id == *id))
    }

    /// Every secret, with its labels. Early versions of Podman 4 give those only in an inspection.
    async fn secrets(&self) -> Result<Vec<resources::Secret>> {
        let listed: Vec<resources::Secret> = self.list_kind(ResourceKind::Secret).await?;
        if self.version().await? >= Version(5, 0) {
            return Ok(listed);
        }
        let mut secrets = Vec::new();
        for secret in listed {
            let path = format!("/secrets/{}/json", secret.id);
            secrets.extend(optional(self.get("inspect a secret", &path).await)?);
        }
        Ok(secrets)
    }

    /// Makes one attempt to have Podman answer.
    pub async fn ping(&self, limit: Duration) -> Result<()> {
        let answer = within(limit, self.http.send(Method::GET, "/_ping", None)).await;
        answer.map(drop)
    }

    /// Whatever has this name in Podman's storage, which other programs use too.
    pub(super) async fn holder_of(&self, name: &str) -> Result<Option<wire::Listed>> {
        // This is asked while a service is down, and a listing takes much longer. Only a "no"
        // counts, since Podman also takes the name for the start of an ID.
        let path = format!("/containers/{name}/exists?external=true");
        let exists = within(self.call_timeout, self.http.send(Method::GET, &path, None)).await;
        if matches!(optional(exists), Ok(None)) {
            return Ok(None);
        }
        // For a container in its storage alone, Podman 5.8 takes a filter for a part of the name,
        // and earlier versions ignore it.
        let what = format!("look for {name}");
        let listed = self.listing(&what, "all=true&external=true").await?;
        Ok(listed.into_iter().find(|found| found.name() == name))
    }

    pub(super) async fn inspect_image(&self, reference: &str) -> Result<Option<wire::Image>> {
        // The brackets are those of a registry's IPv6 address.
        let escaped = reference.replace('[', "%5B").replace(']', "%5D");
        let path = format!("/images/{escaped}/json");
        optional(self.get(&format!("look for {reference}"), &path).await)
    }

    /// Where Podman keeps images and containers. Asking is slow, but an inspection usually told.
    pub(super) async fn storage_dir(&self) -> Result<PathBuf> {
        if let Some(dir) = self.storage_dir.get() {
            return Ok(dir.clone());
        }
        let info: wire::Info = self.get("find Podman's storage", "/info").await?;
        let dir = self.storage_dir.get_or_init(|| info.store.graph_root);
        Ok(dir.clone())
    }

    /// Podman cannot inspect a container whose layer is lost, but still lists it.
    async fn inspect_without_layer(&self, id: &str, cause: Error) -> Result<Option<Details>> {
        let filters = json!({"id": [id]});
        let mut listed = self.list("look for a container", filters).await?;
        let Some(mut container) = listed.pop() else {
            return Ok(None);
        };
        if container.is_live() {
            return Err(cause);
        }
        container.state = ContainerState::Broken;
        Ok(Some(Details {
            container,
            ..Details::default()
        }))
    }

    /// The images' IDs, by each of their names.
    async fn image_ids_by_name(&self) -> Result<BTreeMap<String, String>> {
        let images: Vec<wire::Image> = match self.get("list images", "/images/json").await {
            Ok(images) => images,
            // One damaged image spoils the listing, and the others can still be inspected.
            Err(error) if error.kind == ErrorKind::Fault => Vec::new(),
            Err(error) => return Err(error),
        };
        let mut ids = BTreeMap::new();
        for image in &images {
            for name in image.references() {
                ids.insert(name.clone(), image.id.clone());
            }
        }
        Ok(ids)
    }
}

fn log_path(id: &str, request: &LogRequest) -> String {
    let mut path = format!(
        "/containers/{id}/logs?stdout=true&stderr=true&follow={}",
        request.follows
    );
    if let Some(lines) = request.tail {
        path += &format!("&tail={lines}");
    }
    if let Some(since) = request.since {
        let since = since.to_rfc3339_opts(SecondsFormat::Nanos, true);
        path += &format!("&{}", query(&[("since", &since)]));
    }
    path
}

#[async_trait(?Send)]
impl Engine for Podman {
    async fn version(&self) -> Result<Version> {
        if self.http.version().is_none() {
            repeating("reach Podman", async || self.ping(self.call_timeout).await).await?;
        }
        let version = self.http.version();
        version.ok_or_else(|| Error::new("what answers at the socket is not Podman"))
    }

    async fn containers(&self) -> Result<Vec<Container>> {
        let listed = self.listing("list containers", "all=true").await?;
        Ok(listed.into_iter().map(Container::from).collect())
    }

    async fn containers_named(&self, names: &[String]) -> Result<Vec<Container>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let wanted: BTreeSet<String> = names
            .iter()
            .flat_map(|name| [name.clone(), candidate_name(name), previous_name(name)])
            .collect();
        let mut containers = if names.len() > MOST_NAMES_IN_A_FILTER {
            self.containers().await?
        } else {
            // Podman compiles each pattern anew for each container, and a bare name is the
            // cheapest. It finds the swap containers too.
            let what = format!("look for {}", names.join(", "));
            self.list(&what, json!({"name": names})).await?
        };
        containers.retain(|container| wanted.contains(&container.name));
        Ok(containers)
    }

    async fn inspect(&self, id: &str) -> Result<Option<Details>> {
        let path = format!("/containers/{id}/json");
        let mut found: wire::Inspected =
            match optional(self.get("inspect a container", &path).await) {
                Ok(Some(found)) => found,
                Ok(None) => return Ok(None),
                Err(error) if errors::is_about_a_lost_layer(&error.message) => {
                    return self.inspect_without_layer(id, error).await;
                }
                Err(error) => return Err(error),
            };
        if let Some(dir) = found.storage_dir() {
            self.storage_dir.get_or_init(|| dir.to_owned());
        }
        self.read_labels(found.labels_mut())?;
        let pod_path = found.is_infra.then(|| format!("/pods/{}/json", found.pod));
        let mut details = Details::from(found);
        // A pod's first container is made by the command that makes the pod.
        if let Some(path) = pod_path {
            let pod: Option<wire::Pod> = optional(self.get("inspect a pod", &path).await)?;
            details.created_by = pod.unwrap_or_default().create_command;
        }
        Ok(Some(details))
    }

    async fn remnant(&self, name: &str) -> Result<Option<String>> {
        let holder = self.holder_of(name).await?;
        Ok(holder
            .filter(wire::Listed::is_remnant)
            .map(|found| found.id))
    }

    async fn image_ids(&self, references: &BTreeSet<&str>) -> Result<BTreeMap<String, String>> {
        let mut ids = BTreeMap::new();
        if references.is_empty() {
            return Ok(ids);
        }
        let known = self.image_ids_by_name().await?;
        for &reference in references {
            let latest = format!("{reference}:latest");
            if let Some(id) = known.get(reference).or_else(|| known.get(&latest)) {
                ids.insert(reference.to_owned(), id.clone());
            } else if (known.is_empty() || reference.contains('@') || !is_local_image(reference))
                && let Some(image) = self.image(reference).await?
            {
                // Only Podman knows how the node resolves a short name.
                ids.insert(reference.to_owned(), image.id);
            }
        }
        Ok(ids)
    }

    async fn image(&self, reference: &str) -> Result<Option<Image>> {
        Ok(self.inspect_image(reference).await?.map(Image::from))
    }

    async fn images(&self) -> Result<Vec<Image>> {
        let listed: Vec<wire::Image> = self.get("list images", "/images/json").await?;
        Ok(listed.into_iter().map(Image::from).collect())
    }

    async fn resources(&self, kind: ResourceKind) -> Result<Vec<Existing>> {
        let mut found: Vec<Existing> = match kind {
            ResourceKind::Network => {
                let networks = self.list_kind::<resources::Network>(kind).await?;
                networks.into_iter().map(Existing::from).collect()
            }
            ResourceKind::Volume => {
                let volumes = self.list_kind::<resources::Volume>(kind).await?;
                volumes.into_iter().map(Existing::from).collect()
            }
            ResourceKind::Secret => resources::with_values(self.secrets().await?),
        };
        self.unseal(found.iter_mut().map(|one| &mut one.resource.labels.0))?;
        Ok(found)
    }

    async fn has_network(&self, name: &str) -> Result<bool> {
        let path = format!("/networks/{name}/json");
        let found: Result<IgnoredAny> = self.get(&format!("look for {name}"), &path).await;
        Ok(optional(found)?.is_some())
    }

    async fn caveats(&self) -> Result<Vec<String>> {
        let version = self.version().await?;
        let unapplied = self
            .unapplied_defaults
            .get_or_init(|| defaults::unapplied(version, &self.realm));
        Ok(unapplied.clone())
    }

    async fn is_volume_empty(&self, name: &str) -> Result<bool> {
        let entries = std::fs::read_dir(self.volume_dir(name).await?);
        Ok(entries.is_ok_and(|mut it| it.next().is_none()))
    }

    async fn free_space(&self) -> Result<u64> {
        let dir = self.storage_dir().await?;
        let disk =
            rustix::fs::statvfs(&dir).map_err(|cause| Error::io("measure", &dir, cause.into()))?;
        let blocks = if self.realm.is_rootless() {
            disk.f_bavail
        } else {
            disk.f_bfree
        };
        // A file system that does not count its inodes says that it has none.
        let has_inodes = disk.f_files == 0 || disk.f_ffree > 0;
        Ok(if has_inodes {
            blocks * disk.f_frsize
        } else {
            0
        })
    }

    async fn logs(&self, id: &str, since: DateTime<Utc>) -> Result<String> {
        // A log file outlives its container, so `since` keeps earlier containers' lines out.
        let request = LogRequest {
            follows: false,
            since: Some(since),
            tail: Some(100),
        };
        let path = log_path(id, &request);
        within(self.call_timeout, async {
            let stream = self.http.send(Method::GET, &path, None).await?;
            let mut tail = Tail::default();
            tail.read(stream, &self.realm).await?;
            Ok(tail.text())
        })
        .await
    }

    async fn stream_log(
        &self,
        id: &str,
        request: &LogRequest,
        sink: &mut dyn for<'a> FnMut(&'a [u8]) -> bool,
    ) -> Result<()> {
        let path = log_path(id, request);
        let answer = self.http.send(Method::GET, &path, None);
        // Podman sends no header until it has a line to go with it.
        let stream = if request.follows {
            answer.await
        } else {
            within(self.call_timeout, answer).await
        };
        let mut stream = stream.map_err(|error| error.during("read the log"))?;
        let mut frames = Frames::default();
        while let Some(chunk) = stream.next().await {
            let chunk = chunk.map_err(|cause| errors::unanswered(cause, &self.realm))?;
            if !sink(&frames.unpack(&chunk)) {
                break;
            }
        }
        Ok(())
    }

    async fn stream_journal(
        &self,
        name: &str,
        request: &LogRequest,
        sink: &mut dyn for<'a> FnMut(&'a str, &'a [u8]) -> bool,
    ) -> Result<()> {
        journal::container_lines(&self.realm, name, request, &mut |id, line| sink(id, line)).await
    }

    async fn exec_state(&self, session: &str) -> Result<Option<ExecState>> {
        let path = format!("/exec/{session}/json");
        let found: Result<wire::Exec> = self.get("inspect an exec", &path).await;
        Ok(optional(found)?.map(ExecState::from))
    }

    async fn run_healthcheck(&self, id: &str) -> Result<()> {
        let path = format!("/containers/{id}/healthcheck");
        match within(self.call_timeout, self.http.get::<IgnoredAny>(&path)).await {
            Ok(_) => Ok(()),
            Err(error) => Err(Error::new(error.message).during("run the healthcheck")),
        }
    }

    fn writer(&self) -> &dyn EngineWriter {
        self
    }
}
