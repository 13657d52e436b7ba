//! Podman's stream of events.

use std::time::Duration;

use containers_api::conn::http::Method;
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::errors::unanswered;
use super::http::{Client, query};
use super::wire;
use crate::host::Result;
use crate::host::container::Health;
use crate::host::real::Access;
use crate::host::real::retry::within;

/// How long a stream must stay open to count as working.
const PROOF_OF_LIFE: Duration = Duration::from_millis(300);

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

/// Something that happened in Podman.
pub enum Event {
    /// A container or an image came, went or changed state.
    Changed { id: String },
    /// A container's healthcheck ran, whether or not its health changed.
    Probed { id: String, health: Health },
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Line {
    action: String,
    #[serde(rename = "id")]
    id: String,
    health_status: String,
}

/// Follows Podman's events until the connection breaks. `connected` is called once they flow.
pub async fn follow(
    access: &Access,
    connected: impl FnOnce(),
    mut handle: impl FnMut(Event),
) -> Result<()> {
    let http = Client::new(access);
    let filters = json!({"event": WANTED}).to_string();
    let path = format!("/events?{}", query(&[("filters", &filters)]));
    let mut body = within(access.call_timeout, http.send(Method::GET, &path, None)).await?;
    // With `events_logger = "none"`, Podman 4.3 accepts the request and then ends the stream.
    // What is dropped meanwhile is no loss, since whoever is told `connected` looks at the node.
    let until_its_end = async { while let Some(Ok(_)) = body.next().await {} };
    if timeout(PROOF_OF_LIFE, until_its_end).await.is_ok() {
        return Ok(());
    }
    connected();
    let mut buffer = Vec::new();
    while let Some(chunk) = body.next().await {
        buffer.extend_from_slice(&chunk.map_err(|cause| unanswered(cause, &access.realm))?);
        while let Some(end) = buffer.iter().position(|byte| *byte == b'\n') {
            handle(parse(&buffer[..end]));
            buffer.drain(..=end);
        }
    }
    Ok(())
}

/// A line that cannot be read still says that something changed.
fn parse(line: &[u8]) -> Event {
    let line: Line = serde_json::from_slice(line).unwrap_or_default();
    if line.action != "health_status" {
        return Event::Changed { id: line.id };
    }
    Event::Probed {
        id: line.id,
        health: wire::health(&line.health_status),
    }
}
