//! Calls that change nothing. Containers are addressed by full ID, because Podman takes a name for an ID's prefix.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, SecondsFormat, Utc};
use containers_api::conn::http::Method;
use futures_util::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::http::{broken, query};
use super::output::Tail;
use super::{Details, Podman, wire};
use crate::host::container::Container;
use crate::host::retry::{repeating, within};
use crate::host::{Result, optional};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ExecState {
    pub running: bool,
    pub exit_code: i32,
}

pub enum Event {
    /// A container or an image came, went or changed state.
    Changed {
        id: String,
    },
    Probed {
        id: String,
        status: String,
    },
}

impl Podman {
    async fn get<T: DeserializeOwned>(&self, what: &str, path: &str) -> Result<T> {
        repeating(what, async || {
            within(self.call_timeout, self.http.get(path)).await
        })
        .await
    }

    pub async fn containers(&self) -> Result<Vec<Container>> {
        let listed: Vec<wire::Listed> = self
            .get("list containers", "/containers/json?all=true")
            .await?;
        Ok(listed.into_iter().map(Container::from).collect())
    }

    pub async fn find(&self, name: &str) -> Result<Option<Container>> {
        let filters = json!({"name": [format!("^{}$", name.replace('.', "\\."))]}).to_string();
        let path = format!(
            "/containers/json?{}",
            query(&[("all", "true"), ("filters", &filters)])
        );
        let listed: Vec<wire::Listed> = self.get(&format!("look for {name}"), &path).await?;
        Ok(listed
            .into_iter()
            .map(Container::from)
            .find(|container| container.name == name))
    }

    pub async fn inspect(&self, id: &str) -> Result<Option<Details>> {
        let found = self
            .get::<wire::Inspected>("inspect a container", &format!("/containers/{id}/json"))
            .await;
        Ok(optional(found)?.map(Details::from))
    }

    /// The ID of each of these images that the node has.
    pub async fn image_ids(&self, references: &BTreeSet<&str>) -> Result<BTreeMap<String, String>> {
        let mut ids = BTreeMap::new();
        if references.is_empty() {
            return Ok(ids);
        }
        let images: Vec<wire::Image> = self.get("list images", "/images/json").await?;
        let known: BTreeMap<&str, &str> = images
            .iter()
            .flat_map(|image| {
                let names = image
                    .names
                    .iter()
                    .chain(&image.repo_digests)
                    .flatten()
                    .chain([&image.id]);
                names.map(|name| (name.as_str(), image.id.as_str()))
            })
            .collect();
        for reference in references {
            let id = match known
                .get(reference)
                .or_else(|| known.get(format!("{reference}:latest").as_str()))
            {
                Some(id) => Some((*id).to_owned()),
                // Only Podman knows how the node resolves a short name.
                None => self.image_id(reference).await?,
            };
            ids.extend(id.map(|id| ((*reference).to_owned(), id)));
        }
        Ok(ids)
    }

    pub async fn image_id(&self, reference: &str) -> Result<Option<String>> {
        let path = format!(
            "/images/{}/json",
            reference.replace('[', "%5B").replace(']', "%5D")
        );
        Ok(optional(
            self.get::<wire::Image>(&format!("look for {reference}"), &path)
                .await,
        )?
        .map(|image| image.id))
    }

    /// The end of a container's log. A log file outlives its container, so `since` keeps earlier ones out.
    pub async fn logs(&self, id: &str, since: DateTime<Utc>) -> Result<String> {
        let since = since.to_rfc3339_opts(SecondsFormat::Nanos, true);
        let options = query(&[
            ("stdout", "true"),
            ("stderr", "true"),
            ("tail", "100"),
            ("since", &since),
        ]);
        let mut tail = Tail::default();
        let path = format!("/containers/{id}/logs?{options}");
        within(self.call_timeout, async {
            tail.read(self.http.send(Method::GET, &path, None).await?)
                .await
        })
        .await?;
        Ok(tail.text())
    }

    pub async fn exec_state(&self, session: &str) -> Result<Option<ExecState>> {
        optional(
            self.get("inspect an exec", &format!("/exec/{session}/json"))
                .await,
        )
    }

    /// Follows events until the connection breaks. `connected` is called once they flow.
    pub async fn follow_events(
        &self,
        connected: impl FnOnce(),
        mut handle: impl FnMut(Event),
    ) -> Result<()> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        struct Raw {
            action: String,
            #[serde(rename = "id")]
            id: String,
            health_status: String,
        }
        const WANTED: [&str; 11] = [
            "died",
            "remove",
            "rename",
            "start",
            "pause",
            "unpause",
            "tag",
            "untag",
            "pull",
            "loadfromarchive",
            "health_status",
        ];
        let path = format!(
            "/events?{}",
            query(&[("filters", &json!({"event": WANTED}).to_string())])
        );
        let mut body = within(self.call_timeout, self.http.send(Method::GET, &path, None)).await?;
        connected();
        let mut buffer = Vec::new();
        while let Some(chunk) = body.next().await {
            buffer.extend_from_slice(&chunk.map_err(broken)?);
            while let Some(end) = buffer.iter().position(|byte| *byte == b'\n') {
                let raw: Raw = serde_json::from_slice(&buffer[..end]).unwrap_or_default();
                buffer.drain(..=end);
                handle(match raw.action.as_str() {
                    "health_status" => Event::Probed {
                        id: raw.id,
                        status: raw.health_status,
                    },
                    _ => Event::Changed { id: raw.id },
                });
            }
        }
        Ok(())
    }
}
