//! Requests in our own JSON.

use std::cell::Cell;
use std::rc::Rc;

use containers_api::conn::http::{Method, Request};
use containers_api::conn::hyper::{self, Body};
use containers_api::conn::{Transport, get_unix_connector};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::errors::{answered, unanswered};
use crate::host::Result;
use crate::host::real::Access;
use crate::host::version::Version;
use crate::spec::realm::Realm;

/// A later version would change the shapes that Podman answers in.
const PREFIX: &str = "/v4.3.1/libpod";

/// Sends requests to Podman's socket, with no deadline and no second attempt.
pub struct Client {
    realm: Rc<Realm>,
    transport: Transport,
    /// What the latest answer said of itself.
    version: Cell<Option<Version>>,
}

#[derive(Deserialize)]
struct Refusal {
    message: String,
}

#[derive(Deserialize)]
struct Created {
    #[serde(rename = "Id")]
    id: String,
}

/// The part of a URL after its `?`.
pub fn query(pairs: &[(&str, &str)]) -> String {
    containers_api::url::encoded_pairs(pairs.iter().copied())
}

impl Client {
    /// Makes no connection yet.
    pub fn new(access: &Access) -> Self {
        // An idle connection would keep Podman's service from exiting.
        let client = hyper::Client::builder()
            .pool_max_idle_per_host(0)
            .build(get_unix_connector());
        let path = access.podman_socket.clone();
        Self {
            realm: Rc::clone(&access.realm),
            transport: Transport::Unix { client, path },
            version: Cell::new(None),
        }
    }

    /// Podman's version, once it has answered.
    pub fn version(&self) -> Option<Version> {
        self.version.get()
    }

    /// Gives the answer as a stream. "It is so already" (304) counts as success.
    pub async fn send(&self, method: Method, path: &str, body: Option<&Json>) -> Result<Body> {
        let body = body.map_or_else(Body::empty, |json| json.to_string().into());
        let uri = self.transport.make_uri(&format!("{PREFIX}{path}"));
        let request = Request::builder()
            .method(method)
            .uri(uri.map_err(|cause| unanswered(cause, &self.realm))?)
            .header("Host", "podman")
            .header("Content-Type", "application/json")
            .body(body)
            .map_err(|cause| unanswered(cause, &self.realm))?;
        let response = self.transport.request(request).await;
        let response = response.map_err(|cause| unanswered(cause, &self.realm))?;
        if let Some(version) = response.headers().get("Libpod-API-Version") {
            self.version
                .set(version.to_str().ok().and_then(Version::read));
        }
        let status = response.status();
        if status.as_u16() < 400 {
            return Ok(response.into_body());
        }
        let message = match read::<Refusal>(response.into_body(), &self.realm).await {
            Ok(refusal) => refusal.message,
            Err(_) => format!("Podman said {status}"),
        };
        Err(answered(status.as_u16(), message))
    }

    /// Reads something.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        read(self.send(Method::GET, path, None).await?, &self.realm).await
    }

    /// Creates something and gives its ID.
    pub async fn create(&self, path: &str, body: &Json) -> Result<String> {
        let answer = self.send(Method::POST, path, Some(body)).await?;
        let created: Created = read(answer, &self.realm).await?;
        Ok(created.id)
    }
}

async fn read<T: DeserializeOwned>(body: Body, realm: &Realm) -> Result<T> {
    let bytes = hyper::body::to_bytes(body).await;
    let bytes = bytes.map_err(|cause| unanswered(cause, realm))?;
    // serde's own message may quote the answer, and answers hold environments.
    serde_json::from_slice(&bytes).map_err(|cause| {
        let place = cause.column();
        unanswered(format!("its answer is unreadable at byte {place}"), realm)
    })
}
