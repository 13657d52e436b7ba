//! The calls to Podman that change something. After a lost answer each looks at the node again, so
//! that nothing is done twice.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use chrono::Utc;
use containers_api::conn::http::Method;
use podman_api::opts::ContainerDeleteOpts;
use serde_json::{Value as Json, json};

use super::http::query;
use super::output::Tail;
use super::secret_store::SecretStore;
use super::{Podman, defaults, errors, privacy, process, program, request, resources};
use crate::host::container::{Container, short_id};
use crate::host::engine::{
    Details, Engine, EngineWriter, ExecRequest, ExecResult, ExecState, PullOptions,
};
use crate::host::error::optional;
use crate::host::real::retry::{PAUSES, looking_again, repeating, within};
use crate::host::real::{atomic, background, copies, failpoint};
use crate::host::resource::Existing;
use crate::host::{Error, ErrorKind, Poll, Result};
use crate::spec::blueprint::{Blueprint, Endpoint};
use crate::spec::names::split_tag;
use crate::spec::resource::{Resource, ResourceId, ResourceKind};
use crate::spec::settings::Settings;
use crate::spec::values::{Pairs, Sensitive};

impl Podman {
    /// Makes one attempt at a call that changes something.
    async fn change<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        within(self.call_timeout, failpoint::around_podman(call)).await
    }

    /// The same for a call that podman-api makes.
    async fn change_by_api<T>(
        &self,
        call: impl Future<Output = podman_api::Result<T>>,
    ) -> Result<T> {
        let convert = |error| errors::from_api(error, &self.realm);
        self.change(async { call.await.map_err(convert) }).await
    }

    /// `Some` if a container exists and passes a test, as `looking_again` wants to be told.
    async fn confirm(&self, id: &str, test: impl Fn(&Container) -> bool) -> Result<Option<()>> {
        let details = self.inspect(id).await?;
        Ok(details.filter(|found| test(&found.container)).map(drop))
    }

    /// The ID of the container that a create whose answer was lost has made, if it has.
    async fn find_created(&self, blueprint: &Blueprint<'_>) -> Result<Option<String>> {
        let holder = self.holder_of(blueprint.name).await?;
        let created = holder.filter(|found| found.is_fresh_from(blueprint));
        Ok(created.map(|found| found.id))
    }

    /// Creates a container and gives its ID.
    async fn create_once(&self, blueprint: &Blueprint<'_>) -> Result<String> {
        let mut of_image = None;
        if blueprint.times_images_healthcheck() {
            let image = blueprint
                .image_id
                .as_deref()
                .or(blueprint.definition().image());
            let image = self.inspect_image(image.unwrap_or_default()).await?;
            of_image = image.and_then(|image| image.healthcheck);
        }
        let mut body = request::build(blueprint, of_image, self.version().await?);
        body["labels"] = json!(self.label_key().await?.seal(blueprint.labels())?);
        let has_lost_an_answer = Cell::new(false);
        let result = looking_again(
            &format!("create {}", blueprint.name),
            async || {
                let call = self.http.create("/containers/create", &body);
                let result = self.change(call).await;
                if matches!(&result, Err(error) if error.kind == ErrorKind::Transient) {
                    has_lost_an_answer.set(true);
                }
                result
            },
            async || self.find_created(blueprint).await,
        )
        .await;
        let is_name_in_use = matches!(&result, Err(error) if error.kind == ErrorKind::NameInUse);
        if is_name_in_use && has_lost_an_answer.get() {
            // Podman may still be busy with the earlier attempt, which has taken the name.
            for pause in PAUSES {
                tokio::time::sleep(pause).await;
                if let Some(id) = self.find_created(blueprint).await? {
                    return Ok(id);
                }
            }
        }
        result
    }

    /// Never removes volumes. Force is for exec sessions and stuck states, since callers stop a
    /// container first.
    async fn delete(&self, id: &str, name: &str) -> Result<()> {
        let options = ContainerDeleteOpts::builder().force(true).build();
        let handle = self.api.containers().get(id);
        let removal = repeating(&format!("remove {name}"), async || {
            self.change_by_api(handle.delete(&options)).await
        })
        .await;
        optional(removal).map(drop)
    }

    async fn add_resource(&self, resource: &Resource, value: Option<&Sensitive>) -> Result<()> {
        let resource = &Resource {
            labels: Pairs(self.label_key().await?.seal(resource.labels.0.clone())?),
            ..resource.clone()
        };
        if let Some(value) = value {
            let store = SecretStore::lock(&self.storage_dir().await?).await?;
            return store.add(
                resource,
                value,
                defaults::path(&["secrets", "opts", "path"], &self.realm),
            );
        }
        let path = format!("/{}s/create", resource.id.kind);
        let body = resources::creation(resource);
        self.http
            .send(Method::POST, &path, Some(&body))
            .await
            .map(drop)
    }

    async fn delete_resource(&self, id: &ResourceId) -> Result<()> {
        if id.kind == ResourceKind::Secret {
            let store = SecretStore::lock(&self.storage_dir().await?).await?;
            return store.remove(&id.name);
        }
        let path = format!("/{}s/{}", id.kind, id.name);
        self.http.send(Method::DELETE, &path, None).await.map(drop)
    }

    /// Attaches a container to a network or detaches it, unless that is done already.
    async fn rewire(
        &self,
        container: &Container,
        network: &str,
        attaches: bool,
        body: &Json,
    ) -> Result<()> {
        let is_done = async || {
            let test = |now: &Container| now.is_attached_to(network) == attaches;
            self.confirm(&container.id, test).await
        };
        if is_done().await?.is_some() {
            return Ok(());
        }
        let verb = if attaches { "connect" } else { "disconnect" };
        let path = format!("/networks/{network}/{verb}");
        let call = async || {
            let call = self.http.send(Method::POST, &path, Some(body));
            self.change(call).await.map(drop)
        };
        looking_again(
            &format!("{verb} {} and {network}", container.name),
            call,
            is_done,
        )
        .await
    }

    /// Adds a name to an image or takes one away, as `verb` says.
    async fn change_name(&self, verb: &str, id: &str, name: &str) -> Result<()> {
        let (repository, tag) = split_tag(name);
        let options = query(&[("repo", repository), ("tag", tag)]);
        let path = format!("/images/{id}/{verb}?{options}");
        repeating(&format!("{verb} {name}"), async || {
            let call = self.http.send(Method::POST, &path, None);
            within(self.call_timeout, call).await.map(drop)
        })
        .await
    }

    /// A command's exit code, once it has one. `None` if Podman has forgotten the session.
    async fn await_exec(&self, session: &str) -> Result<Option<i32>> {
        let mut poll = Poll::default();
        loop {
            match self.exec_state(session).await? {
                Some(ExecState::Running) => poll.pause().await,
                Some(ExecState::Ended { exit_code }) => return Ok(Some(exit_code)),
                None => return Ok(None),
            }
        }
    }
}

/// A new directory inherits its parent's SELinux label, where the policy has one for containers'
/// logs.
async fn create_log_dir(dir: &Path, mode: u32) -> Result<()> {
    let missing = dir.ancestors().take_while(|part| !part.exists());
    let Some(topmost) = missing.last() else {
        return Ok(());
    };
    atomic::create_dirs(dir, mode)?;
    program::relabel(topmost).await;
    Ok(())
}

#[async_trait(?Send)]
impl EngineWriter for Podman {
    async fn create(&self, blueprint: &Blueprint<'_>) -> Result<Details> {
        if let Some(dir) = blueprint.log_file().as_deref().and_then(Path::parent) {
            create_log_dir(dir, self.realm.dir_mode).await?;
        }
        // Under a swap container's name, the file may be what the old container has made of it.
        let pid_file = blueprint.pid_file();
        if blueprint.name == blueprint.revision.name()
            && let Some(unit) = process::unit_named_by(Path::new(&pid_file))
            && unit != blueprint.revision.unit()
        {
            return Err(Error::new(format!(
                "its PID file would be {pid_file}, which {unit} uses: rename it, or say \
                 `flavor: plain` in the directory's options"
            )));
        }
        self.steady_bridges(&blueprint.definition().settings).await;
        let id = self.create_once(blueprint).await?;
        self.inspect(&id).await?.ok_or_else(|| {
            let message = format!("{} vanished once created", blueprint.name);
            Error::of_kind(ErrorKind::NotFound, message)
        })
    }

    async fn start(&self, container: &Container) -> Result<()> {
        let path = format!("/containers/{}/start", container.id);
        let since = Utc::now();
        // A container that removes itself does so after a failed start too. When it is then found
        // gone, the fault of that start is the cause.
        let last_fault = RefCell::new(None);
        looking_again(
            &format!("start {}", container.name),
            async || {
                let result = self.change(self.http.send(Method::POST, &path, None)).await;
                let Err(error) = result else {
                    return Ok(());
                };
                if let Some(fault) = last_fault.take()
                    && error.kind == ErrorKind::NotFound
                {
                    return Err(Error::new(fault));
                }
                if error.kind == ErrorKind::Fault {
                    last_fault.replace(Some(error.message.clone()));
                }
                Err(error)
            },
            async || {
                let has_started = match self.inspect(&container.id).await? {
                    Some(Details { container: now, .. }) => {
                        let is_first_start = now.was_started() && !container.was_started();
                        now.is_running() || is_first_start || now.started >= since
                    }
                    None => last_fault.borrow().is_none(),
                };
                Ok(has_started.then_some(()))
            },
        )
        .await
    }

    async fn start_error(&self, container: &Container) -> Option<Error> {
        // Podman 4.3 tells only whoever asked for the start, so the runtime sets it up once more.
        let path = format!("/containers/{}/init", container.id);
        let init = self.http.send(Method::POST, &path, None);
        if let Err(error) = within(self.call_timeout, init).await {
            return Some(error);
        }
        // Podman answers the same if it runs already, as it may after an automatic restart.
        let details = self.inspect(&container.id).await.ok()??;
        if details.container.is_live() {
            return None;
        }
        if let Err(error) = self.stop(container, 0).await {
            return Some(error);
        }
        // The service read its configuration when it started, and the unit's `podman` did just now.
        self.complaint().await
    }

    async fn stop(&self, container: &Container, grace: u64) -> Result<()> {
        let path = format!("/containers/{}/stop?timeout={grace}", container.id);
        let limit = self.call_timeout.saturating_add(Duration::from_secs(grace));
        let stopped = repeating(&format!("stop {}", container.name), async || {
            let call = self.http.send(Method::POST, &path, None);
            within(limit, failpoint::around_podman(call)).await
        })
        .await;
        optional(stopped).map(drop)
    }

    async fn unpause(&self, container: &Container) -> Result<()> {
        let handle = self.api.containers().get(&*container.id);
        looking_again(
            &format!("unpause {}", container.name),
            async || self.change_by_api(handle.unpause()).await,
            async || self.confirm(&container.id, Container::is_running).await,
        )
        .await
    }

    async fn rename(&self, container: &Container, name: &str) -> Result<()> {
        let what = format!("rename {} to {name}", container.name);
        // Podman would take the name from a container that is in its storage alone. That one could
        // then never be found again, and may be another program's.
        if let Some(holder) = self.holder_of(name).await? {
            if holder.id == container.id {
                return Ok(());
            }
            let message = format!("that name is already in use by {}", short_id(&holder.id));
            return Err(Error::of_kind(ErrorKind::NameInUse, message).during(&what));
        }
        let handle = self.api.containers().get(&*container.id);
        looking_again(
            &what,
            async || self.change_by_api(handle.rename(name)).await,
            async || self.confirm(&container.id, |now| now.name == name).await,
        )
        .await
    }

    async fn remove(&self, container: &Container) -> Result<()> {
        self.delete(&container.id, &container.name).await
    }

    async fn remove_remnant(&self, id: &str) -> Result<()> {
        // A container looks like a remnant for a moment while Podman creates it.
        if let Some(details) = self.inspect(id).await? {
            let message = format!("{} has just been created", details.container.name);
            return Err(Error::of_kind(ErrorKind::NameInUse, message));
        }
        self.delete(id, short_id(id)).await
    }

    async fn create_resource(
        &self,
        resource: &Resource,
        content: Option<&Sensitive>,
    ) -> Result<Existing> {
        let id = &resource.id;
        let is_this_one = |found: &Existing| {
            found.resource.labels == resource.labels && found.content.as_ref() == content
        };
        let what = format!("create {id}");
        let result = looking_again(
            &what,
            async || self.change(self.add_resource(resource, content)).await,
            async || Ok(self.resource(id).await?.filter(is_this_one).map(drop)),
        );
        if let Err(mut error) = result.await {
            // Podman has given the same answer to every attempt.
            if error.kind == ErrorKind::Fault {
                error.kind = ErrorKind::Lasting;
            }
            return Err(error);
        }
        self.resource(id).await?.ok_or_else(|| {
            Error::of_kind(ErrorKind::NotFound, format!("{id} vanished once created"))
        })
    }

    async fn remove_resource(&self, id: &ResourceId) -> Result<()> {
        if id.kind == ResourceKind::Volume {
            return Err(Error::new(format!("{id} holds data, and is never removed")));
        }
        // Podman would take a name that nothing has for the start of another's ID.
        let is_gone = async || Ok(self.resource(id).await?.is_none().then_some(()));
        if is_gone().await?.is_some() {
            return Ok(());
        }
        let removal = async || self.change(self.delete_resource(id)).await;
        optional(looking_again(&format!("remove {id}"), removal, is_gone).await).map(drop)
    }

    async fn attach(
        &self,
        container: &Container,
        network: &str,
        settings: &Settings,
        kept: Option<&Endpoint>,
    ) -> Result<()> {
        let mut body = request::attachment(settings, network, self.version().await?);
        if let Some(kept) = kept {
            body["static_ips"] = json!(kept.ips);
            if body["static_mac"].is_null() {
                body["static_mac"] = json!(kept.mac);
            }
        }
        body["container"] = container.id.as_str().into();
        self.rewire(container, network, true, &body).await
    }

    async fn detach(&self, container: &Container, network: &str) -> Result<()> {
        let body = json!({"Container": container.id});
        optional(self.rewire(container, network, false, &body).await).map(drop)
    }

    async fn reconnect(&self, container: &Container) -> Result<()> {
        // The service has no call that sets a container's firewall rules up again.
        let reload = self.run(&["network", "reload", &container.id]).await;
        let what = format!("reconnect {}", container.name);
        reload.map_err(|error| error.during(&what))
    }

    async fn move_volume(&self, from: &str, to: &str) -> Result<()> {
        let id = ResourceId::new(ResourceKind::Volume, to);
        if self.resource(&id).await?.is_none() {
            self.create_resource(&Resource::new(id), None).await?;
        }
        let (from, to) = (self.volume_dir(from).await?, self.volume_dir(to).await?);
        copies::move_and_link(&self.realm, &from, &to)
    }

    async fn keep_private(&self) -> Result<()> {
        // Asking where the storage is takes longer than a whole run that changes nothing.
        let usual = Path::new(&self.realm.podman_storage);
        privacy::close_database(
            self.storage_dir.get().map_or(usual, PathBuf::as_path),
            &self.realm,
        )?;
        self.label_key().await.map(drop)
    }

    async fn sync(&self) -> Result<()> {
        let dir = self.storage_dir().await?;
        privacy::close_database(&dir, &self.realm)?;
        tracing::debug!("sync {}", dir.display());
        let opened = dir.clone();
        let flush = background::run(move |_| Ok(rustix::fs::syncfs(File::open(opened)?)?));
        // There may be whole images to write, so this may take as long as a pull.
        within(self.pull_timeout.max(self.call_timeout), async {
            Ok(flush.await)
        })
        .await
        .map_err(|error| error.during(&format!("sync {}", dir.display())))?
        .map_err(|cause| Error::io("sync", &dir, cause))
    }

    async fn pull(
        &self,
        reference: &str,
        options: &PullOptions,
        advanced: &dyn Fn(usize),
    ) -> Result<()> {
        if let Some(build) = &options.service.build {
            let built = self.build(reference, build, options).await;
            return built.map_err(|error| error.during(&format!("build {reference}")));
        }
        let pull = self.run_pull(reference, options, advanced).await;
        pull.map_err(|error| error.during(&format!("pull {reference}")))
    }

    async fn name_image(&self, id: &str, name: &str) -> Result<()> {
        self.change_name("tag", id, name).await
    }

    async fn unname_image(&self, id: &str, name: &str) -> Result<()> {
        let is_done = async || {
            let image = self.image(id).await?;
            Ok::<_, Error>(image.is_none_or(|image| !image.names.contains(name)))
        };
        match self.change_name("untag", id, name).await {
            Err(_) if is_done().await? => Ok(()),
            result => result,
        }
    }

    async fn remove_image(&self, id: &str) -> Result<()> {
        let Some(image) = self.image(id).await? else {
            return Ok(());
        };
        // Podman removes an image with several names only by force, which takes its containers too.
        let spare_names = Vec::from_iter(image.names.iter().skip(1));
        for name in &spare_names {
            self.unname_image(id, name).await?;
        }
        let path = format!("/images/{id}");
        let removal = repeating(&format!("remove the image {}", short_id(id)), async || {
            self.change(self.http.send(Method::DELETE, &path, None))
                .await
        })
        .await;
        let Err(error) = optional(removal) else {
            return Ok(());
        };
        for name in spare_names {
            self.name_image(id, name).await?;
        }
        Err(error)
    }

    async fn remove_log(&self, path: &Path) -> Result<()> {
        atomic::remove(path)
    }

    async fn make_source(&self, source: &Path) -> Result<()> {
        atomic::create_dirs(source, 0o755)
    }

    async fn link_source(&self, source: &Path, target: &Path) -> Result<()> {
        atomic::create_dirs(atomic::parent_of(source), 0o755)?;
        atomic::link(target, source)
    }

    async fn create_exec(
        &self,
        container: &Container,
        request: &ExecRequest<'_>,
    ) -> Result<String> {
        let environment: Vec<String> = request
            .environment
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        let body = json!({
            "Cmd": request.command,
            "Env": environment,
            "User": request.user,
            "WorkingDir": request.workdir,
            "Privileged": request.privileged,
            "AttachStdout": true,
            "AttachStderr": true,
        });
        let path = format!("/containers/{}/exec", container.id);
        repeating(&format!("exec in {}", container.name), async || {
            self.change(self.http.create(&path, &body)).await
        })
        .await
    }

    async fn run_exec(&self, session: &str, started: &dyn Fn()) -> Result<ExecResult> {
        let path = format!("/exec/{session}/start");
        let body = json!({"Detach": false});
        let call = self.http.send(Method::POST, &path, Some(&body));
        let mut tail = Tail::default();
        let interruption = match self.change(call).await {
            Ok(stream) => {
                started();
                // If the stream breaks, only output is lost.
                let _ = tail.read(stream, &self.realm).await;
                None
            }
            Err(error) => Some(error),
        };
        match (self.await_exec(session).await?, interruption) {
            // A session that never started reads as exit code 0 too.
            (Some(0) | None, Some(error)) => {
                Err(Error::new(error.message).during("run the command"))
            }
            (Some(exit_code), _) => Ok(ExecResult {
                exit_code,
                output: tail.text(),
            }),
            (None, None) => Err(Error::new("the container stopped while the command ran")),
        }
    }
}
