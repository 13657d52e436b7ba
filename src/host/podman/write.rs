//! Calls that change something. After a lost answer each looks at the node again, so that nothing is done twice.

use std::cell::RefCell;
use std::ops::Deref;
use std::path::Path;
use std::time::Duration;

use chrono::Utc;
use containers_api::conn::http::Method;
use futures_util::StreamExt;
use podman_api::opts::{ContainerDeleteOpts, PullOpts, PullPolicy};
use serde_json::{Value as Json, json};

use super::output::Tail;
use super::{Details, Podman, auth, spec};
use crate::host::container::Container;
use crate::host::failpoint::{self, Service};
use crate::host::retry::{looking_again, repeating, within};
use crate::host::{Error, ErrorKind, Poll, Result, optional};
use crate::spec::blueprint::Blueprint;

pub struct PodmanWriter<'a>(pub(super) &'a Podman);

impl Deref for PodmanWriter<'_> {
    type Target = Podman;

    fn deref(&self) -> &Podman {
        self.0
    }
}

#[derive(Default)]
pub struct ExecRequest<'a> {
    pub command: &'a [String],
    pub environment: Vec<String>,
    pub user: Option<&'a str>,
    pub workdir: Option<&'a str>,
    pub privileged: bool,
}

impl PodmanWriter<'_> {
    async fn change<T, E: Into<Error>>(
        &self,
        extra: Duration,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let call = failpoint::around(Service::Podman, async { call.await.map_err(Into::into) });
        within(self.call_timeout + extra, call).await
    }

    async fn post(&self, path: &str, extra: Duration) -> Result<()> {
        self.change(extra, self.http.send(Method::POST, path, None))
            .await
            .map(drop)
    }

    /// Creates the container under `name`, which may be a twin's.
    pub async fn create(&self, blueprint: &Blueprint<'_>) -> Result<Container> {
        let name = blueprint.name;
        if let Some(dir) = blueprint.log_file().as_deref().and_then(Path::parent) {
            std::fs::create_dir_all(dir).map_err(|cause| Error::file("create", dir, cause))?;
        }
        let (body, since, what) = (
            spec::build(blueprint, name),
            Utc::now(),
            format!("create {name}"),
        );
        let create = async || {
            self.change(
                Duration::ZERO,
                self.http.create("/containers/create", &body),
            )
            .await
        };
        let is_mine = |found: &Container| {
            found.created >= since && found.is_managed_by(blueprint.revision.flavor())
        };
        let made = async || {
            Ok(self
                .find(name)
                .await?
                .filter(is_mine)
                .map(|container| container.id))
        };
        let id = looking_again(&what, create, made).await?;
        let details = self.inspect(&id).await?;
        details
            .map(|details| details.container)
            .ok_or_else(|| Error::new(format!("{name} vanished once created")))
    }

    pub async fn start(&self, container: &Container) -> Result<()> {
        let (path, since) = (format!("/containers/{}/start", container.id), Utc::now());
        let fault = RefCell::new(None);
        let start = async || {
            // A container that removes itself does so after a failed start too, and then the first fault is the cause.
            match (self.post(&path, Duration::ZERO).await, fault.take()) {
                (Err(error), Some(first)) if error.kind == ErrorKind::NotFound => {
                    Err(Error::new(first))
                }
                (result, _) => result.inspect_err(|e| {
                    drop(fault.replace((e.kind == ErrorKind::Fault).then(|| e.message.clone())))
                }),
            }
        };
        let started = async || {
            let has_started = |details: Details| {
                details.container.is_running() || details.container.started >= since
            };
            Ok(self
                .inspect(&container.id)
                .await?
                .map_or_else(|| fault.borrow().is_none(), has_started)
                .then_some(()))
        };
        looking_again(&format!("start {}", container.name), start, started).await
    }

    /// Why a container cannot start. Podman 4.3 tells only whoever asked, so this has the runtime set it up once more.
    pub async fn start_error(&self, container: &Container) -> String {
        let path = format!("/containers/{}/init", container.id);
        match within(self.call_timeout, self.http.send(Method::POST, &path, None)).await {
            Ok(_) => self
                .stop(container, 0)
                .await
                .err()
                .map(|error| error.message)
                .unwrap_or_default(),
            Err(error) => error.message,
        }
    }

    /// Sends the stop signal, and SIGKILL after `grace` seconds.
    pub async fn stop(&self, container: &Container, grace: u64) -> Result<()> {
        let path = format!("/containers/{}/stop?timeout={grace}", container.id);
        let stop = async || self.post(&path, Duration::from_secs(grace)).await;
        optional(repeating(&format!("stop {}", container.name), stop).await).map(drop)
    }

    pub async fn unpause(&self, container: &Container) -> Result<()> {
        let unpause = async || {
            self.change(
                Duration::ZERO,
                self.api.containers().get(&*container.id).unpause(),
            )
            .await
        };
        let running = async || {
            Ok(self
                .inspect(&container.id)
                .await?
                .filter(|d| d.container.is_running())
                .map(drop))
        };
        looking_again(&format!("unpause {}", container.name), unpause, running).await
    }

    pub async fn rename(&self, container: &Container, name: &str) -> Result<()> {
        let rename = async || {
            self.change(
                Duration::ZERO,
                self.api.containers().get(&*container.id).rename(name),
            )
            .await
        };
        let renamed = async || {
            Ok(self
                .inspect(&container.id)
                .await?
                .filter(|d| d.container.name == name)
                .map(drop))
        };
        looking_again(
            &format!("rename {} to {name}", container.name),
            rename,
            renamed,
        )
        .await
    }

    /// Never removes volumes. Force is for exec sessions and stuck states: callers stop the container first.
    pub async fn remove(&self, container: &Container) -> Result<()> {
        let options = ContainerDeleteOpts::builder().force(true).build();
        let handle = self.api.containers().get(&*container.id);
        let remove = async || self.change(Duration::ZERO, handle.delete(&options)).await;
        optional(repeating(&format!("remove {}", container.name), remove).await).map(drop)
    }

    /// One attempt. Podman applies the node's registry configuration; credentials come from the node's auth files.
    pub async fn pull(&self, reference: &str, authfile: Option<&Path>) -> Result<()> {
        let mut options = PullOpts::builder()
            .reference(reference)
            .policy(PullPolicy::Missing)
            .quiet(true);
        if let Some(credentials) = auth::credentials(reference, authfile)? {
            options.auth(credentials);
        }
        let (options, images) = (options.build(), self.api.images());
        let pull = async {
            let mut reports = images.pull(&options);
            while let Some(report) = reports.next().await {
                // A failed pull is an ordinary item with `error` set.
                if let Some(message) = report?.error.filter(|message| !message.is_empty()) {
                    return Err(Error::new(message));
                }
            }
            Ok(())
        };
        within(self.pull_timeout, pull)
            .await
            .map_err(|error| error.during(&format!("pull {reference}")))
    }

    /// Prepares an exec and gives its session. Nothing runs until `run_exec`.
    pub async fn create_exec(
        &self,
        container: &Container,
        request: &ExecRequest<'_>,
    ) -> Result<String> {
        let body = json!({
            "Cmd": request.command, "Env": request.environment, "User": request.user, "WorkingDir": request.workdir,
            "Privileged": request.privileged, "AttachStdout": true, "AttachStderr": true,
        });
        let path = format!("/containers/{}/exec", container.id);
        let create = async || {
            self.change(Duration::ZERO, self.http.create(&path, &body))
                .await
        };
        repeating(&format!("exec in {}", container.name), create).await
    }

    /// Gives the exit code and the end of the output. It takes as long as the command does: the caller sets the limit,
    /// and dropping the call leaves the command running.
    pub async fn run_exec(&self, session: &str, started: impl FnOnce()) -> Result<(i32, String)> {
        let (path, body, mut tail) = (
            format!("/exec/{session}/start"),
            json!({"Detach": false}),
            Tail::default(),
        );
        let stream = self
            .change(
                Duration::ZERO,
                self.http.send(Method::POST, &path, Some(&body)),
            )
            .await;
        let interruption = match stream {
            Ok(stream) => {
                started();
                // If the stream breaks, only output is lost.
                let _ = tail.read(stream).await;
                None
            }
            Err(error) => Some(error),
        };
        match (self.await_exec(session).await?, interruption) {
            // A session that never started reads as exit code 0 too.
            (Some(0) | None, Some(error)) => {
                Err(Error::new(error.during("run the command").message))
            }
            (Some(code), _) => Ok((code, tail.text())),
            (None, None) => Err(Error::new("the container stopped while the command ran")),
        }
    }

    /// `None` if Podman has forgotten the session.
    pub async fn await_exec(&self, session: &str) -> Result<Option<i32>> {
        let mut poll = Poll::default();
        loop {
            match self.exec_state(session).await? {
                Some(state) if state.running => poll.pause().await,
                state => return Ok(state.map(|state| state.exit_code)),
            }
        }
    }
}

impl Podman {
    /// Runs the native healthcheck once, as its timer would. It needs no lock, so it answers during a long apply.
    pub async fn run_healthcheck(&self, container: &Container) -> Result<()> {
        let path = format!("/containers/{}/healthcheck", container.id);
        let result = within(self.call_timeout, self.http.get::<Json>(&path)).await;
        result.map(drop).map_err(|error| Error {
            kind: ErrorKind::Lasting,
            ..error.during("run the healthcheck")
        })
    }
}
