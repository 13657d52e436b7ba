//! Requests in our own JSON.

use std::path::Path;

use containers_api::conn::http::{Method, Request};
use containers_api::conn::hyper::{self, Body};
use containers_api::conn::{Transport, get_unix_connector};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::host::{Error, Result};

/// A later version would change the shapes that Podman answers in.
const PREFIX: &str = "/v4.3.1/libpod";

pub struct Client(Transport);

pub fn broken(cause: impl std::fmt::Display) -> Error {
    Error::transient(format!(
        "Podman did not answer: {cause}; see `journalctl -u podman.service`"
    ))
}

pub fn query(pairs: &[(&str, &str)]) -> String {
    containers_api::url::encoded_pairs(pairs.iter().copied())
}

impl Client {
    pub fn new(socket: &Path) -> Self {
        // An idle connection would keep Podman's service from exiting.
        let client = hyper::Client::builder()
            .pool_max_idle_per_host(0)
            .build(get_unix_connector());
        Self(Transport::Unix {
            client,
            path: socket.to_owned(),
        })
    }

    pub async fn send(&self, method: Method, path: &str, body: Option<&Json>) -> Result<Body> {
        #[derive(Deserialize)]
        struct Fault {
            message: String,
        }
        let uri = self
            .0
            .make_uri(&format!("{PREFIX}{path}"))
            .map_err(broken)?;
        let request = Request::builder()
            .method(method)
            .uri(uri)
            .header("Host", "podman");
        let request = request.header("Content-Type", "application/json");
        let request = request
            .body(body.map_or_else(Body::empty, |json| json.to_string().into()))
            .map_err(broken)?;
        let response = self.0.request(request).await.map_err(broken)?;
        let status = response.status();
        if status.as_u16() < 400 {
            return Ok(response.into_body());
        }
        let fault = read::<Fault>(response.into_body()).await;
        Err(super::answer(
            status.as_u16(),
            fault.map_or_else(|_| format!("Podman said {status}"), |f| f.message),
        ))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        read(self.send(Method::GET, path, None).await?).await
    }

    /// Creates something and gives its ID.
    pub async fn create(&self, path: &str, body: &Json) -> Result<String> {
        #[derive(Deserialize)]
        struct Created {
            #[serde(rename = "Id")]
            id: String,
        }
        Ok(
            read::<Created>(self.send(Method::POST, path, Some(body)).await?)
                .await?
                .id,
        )
    }
}

async fn read<T: DeserializeOwned>(body: Body) -> Result<T> {
    let bytes = hyper::body::to_bytes(body).await.map_err(broken)?;
    // serde's own message may quote the answer, and answers hold environments.
    serde_json::from_slice(&bytes).map_err(|cause| {
        broken(format!(
            "its answer is unreadable at byte {}",
            cause.column()
        ))
    })
}
