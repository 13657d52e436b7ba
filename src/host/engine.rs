//! The container engine.
//!
//! Containers are addressed by full ID, because Podman takes a name for the start of an ID.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, Utc};

use super::container::Container;
use super::error::{Error, Result};
use super::resource::Existing;
use super::version::Version;
use crate::spec::blueprint::{Addresses, Blueprint, Endpoint, IdMaps, Volumes};
use crate::spec::compose::Service;
use crate::spec::definition::Definition;
use crate::spec::resource::{Resource, ResourceId, ResourceKind};
use crate::spec::revision::Variables;
use crate::spec::settings::Settings;
use crate::spec::values::{Port, Sensitive};

/// What can be asked of the engine without changing anything. Every call has a deadline.
#[async_trait(?Send)]
pub trait Engine {
    /// The engine's version. After any other call, this takes none.
    async fn version(&self) -> Result<Version>;

    /// Every container.
    async fn containers(&self) -> Result<Vec<Container>>;

    /// The containers that have one of these names, or are a swap container of one.
    async fn containers_named(&self, names: &[String]) -> Result<Vec<Container>>;

    /// `None` if there is no such container. One that has lost its files in a power cut is
    /// `ContainerState::Broken`, and its details may then hold nothing but `container`.
    async fn inspect(&self, id: &str) -> Result<Option<Details>>;

    /// The ID of a container that holds this name in the engine's storage and is unknown to its
    /// database, as a power cut leaves it. Another program's container is never such a remnant.
    async fn remnant(&self, name: &str) -> Result<Option<String>>;

    /// The ID of each of these images that the node has.
    async fn image_ids(&self, references: &BTreeSet<&str>) -> Result<BTreeMap<String, String>>;

    /// The image with this name or ID, if the node has it.
    async fn image(&self, reference: &str) -> Result<Option<Image>>;

    /// Every image, without its volumes. It fails while any image is damaged.
    async fn images(&self) -> Result<Vec<Image>>;

    /// Every network, every volume or every secret.
    async fn resources(&self, kind: ResourceKind) -> Result<Vec<Existing>>;

    /// Whether there is a network with this name.
    async fn has_network(&self, name: &str) -> Result<bool>;

    /// How our containers differ from those of the engine's own command line, as warnings.
    async fn caveats(&self) -> Result<Vec<String>>;

    /// The bytes that are free where the engine keeps its containers.
    async fn free_space(&self) -> Result<u64>;

    /// Whether a volume is known to hold nothing.
    async fn is_volume_empty(&self, name: &str) -> Result<bool>;

    /// The end of what a container has printed since a time.
    async fn logs(&self, id: &str, since: DateTime<Utc>) -> Result<String>;

    /// Passes a container's log to `sink` as it comes, until that ends or `sink` says false. It has
    /// no deadline once the log flows, or if it is followed.
    async fn stream_log(
        &self,
        id: &str,
        request: &LogRequest,
        sink: &mut dyn for<'a> FnMut(&'a [u8]) -> bool,
    ) -> Result<()>;

    /// The same for what the journal has of every container that has had this name, each line with
    /// its container's ID. It does not follow.
    async fn stream_journal(
        &self,
        name: &str,
        request: &LogRequest,
        sink: &mut dyn for<'a> FnMut(&'a str, &'a [u8]) -> bool,
    ) -> Result<()>;

    /// `None` if the engine has forgotten the session. One that never started has exit code 0.
    async fn exec_state(&self, session: &str) -> Result<Option<ExecState>>;

    /// Runs a container's healthcheck once, as its timer would.
    async fn run_healthcheck(&self, id: &str) -> Result<()>;

    /// The calls that change something.
    fn writer(&self) -> &dyn EngineWriter;
}

/// The engine's calls that change something. After a lost answer each looks at the node again, so
/// that nothing is done twice.
#[async_trait(?Send)]
pub trait EngineWriter {
    /// Fails with `ErrorKind::NameInUse` if a container or a remnant has the name.
    async fn create(&self, blueprint: &Blueprint<'_>) -> Result<Details>;

    /// Starts a container outside any unit. One that runs already is no error.
    async fn start(&self, container: &Container) -> Result<()>;

    /// Why a container cannot start, if the runtime refuses it now.
    async fn start_error(&self, container: &Container) -> Option<Error>;

    /// Sends the stop signal, and SIGKILL after `grace` seconds. One that is gone is no error.
    async fn stop(&self, container: &Container, grace: u64) -> Result<()>;

    /// Lets a paused container run.
    async fn unpause(&self, container: &Container) -> Result<()>;

    /// Fails with `ErrorKind::NameInUse`, and changes nothing, if a container or a remnant has the
    /// name. Fails with `ErrorKind::NotFound` if the container is gone.
    async fn rename(&self, container: &Container, name: &str) -> Result<()>;

    /// Removes a container by force, and never its volumes. One that is gone is no error. It fails
    /// while another container is in this one's namespaces.
    async fn remove(&self, container: &Container) -> Result<()>;

    /// Removes what `Engine::remnant` found.
    async fn remove_remnant(&self, id: &str) -> Result<()>;

    /// Creates a network, a volume or, with its content, a secret. A secret takes the place of one
    /// with its name, whole or not at all. A definition that the engine will never take fails with
    /// `ErrorKind::Lasting`.
    async fn create_resource(
        &self,
        resource: &Resource,
        content: Option<&Sensitive>,
    ) -> Result<Existing>;

    /// Removes a network or a secret. It fails for a network that has a container, and for any
    /// volume. One that is gone is no error.
    async fn remove_resource(&self, id: &ResourceId) -> Result<()>;

    /// Attaches a container to a network, as these settings ask, and with these addresses if they
    /// give none. One that is attached is no error.
    async fn attach(
        &self,
        container: &Container,
        network: &str,
        settings: &Settings,
        kept: Option<&Endpoint>,
    ) -> Result<()>;

    /// Detaches a container from a network. One that is not attached, or is gone, is no error.
    async fn detach(&self, container: &Container, network: &str) -> Result<()>;

    /// Sets a running container's firewall rules up again.
    async fn reconnect(&self, container: &Container) -> Result<()>;

    /// Gives a new volume the very directory of another, in which a running container goes on.
    async fn move_volume(&self, from: &str, to: &str) -> Result<()>;

    /// Keeps other users from reading the variables that the engine stores.
    async fn keep_private(&self) -> Result<()>;

    /// Returns once every image and container is on disk, and so outlives a power cut.
    async fn sync(&self) -> Result<()>;

    /// Makes one attempt to fetch an image. If the node has another under that name, the name
    /// moves. `advanced` is told how many layers it has begun to copy.
    async fn pull(
        &self,
        reference: &str,
        options: &PullOptions,
        advanced: &dyn Fn(usize),
    ) -> Result<()>;

    /// Gives an image a name in full, which any other image loses.
    async fn name_image(&self, id: &str, name: &str) -> Result<()>;

    /// Takes a name from an image, which stays. One that does not have the name is no error.
    async fn unname_image(&self, id: &str, name: &str) -> Result<()>;

    /// Removes an image with all of its names. It fails, and the image keeps them, if a container
    /// uses it. One that is gone is no error.
    async fn remove_image(&self, id: &str) -> Result<()>;

    /// Deletes a container's log file. One that is gone is no error.
    async fn remove_log(&self, path: &Path) -> Result<()>;

    /// Makes a mount's missing source a directory.
    async fn make_source(&self, source: &Path) -> Result<()>;

    /// Makes a mount's missing source a symbolic link to another path.
    async fn link_source(&self, source: &Path, target: &Path) -> Result<()>;

    /// Prepares a command in a running container, and gives its session. Nothing runs yet.
    async fn create_exec(&self, container: &Container, request: &ExecRequest<'_>)
    -> Result<String>;

    /// Runs a prepared command, and calls `started` once it runs. This call alone has no deadline,
    /// and dropping it leaves the command running.
    async fn run_exec(&self, session: &str, started: &dyn Fn()) -> Result<ExecResult>;
}

/// What only an inspection tells of a container.
#[derive(Clone, Debug, Default)]
pub struct Details {
    pub container: Container,
    /// Its first process, as the host numbers it. 0 if it does not run.
    pub pid: u32,
    /// The SELinux label of its processes. Empty if it is given none.
    pub process_label: String,
    /// The command line that created it, if one did.
    pub created_by: Vec<String>,
    /// The healthcheck as a command. Empty if there is none.
    pub probe: Vec<String>,
    /// How long its probe may take. Zero is no limit.
    pub probe_timeout: Duration,
    pub last_probe: Option<ExecResult>,
    /// The seconds between its stop signal and SIGKILL.
    pub stop_timeout: u64,
    /// The IDs of the containers whose namespaces it is in, or that it requires.
    pub owners: Vec<String>,
    /// The host's IDs for its users and groups, if it has a user namespace.
    pub id_maps: Option<IdMaps>,
    /// In bytes.
    pub memory_limit: Option<i64>,
    /// Why the runtime could not start it, where the engine records that.
    pub start_error: Option<Error>,
    /// Its anonymous volumes, with those that it has through `volumes_from`.
    pub anonymous_volumes: Volumes,
    /// The named volumes that it may write to.
    pub written_volumes: Vec<String>,
    /// The secrets that it has as files. Only `created_by` tells of those that it has as variables.
    pub mounted_secrets: Vec<String>,
    /// Its volumes, and the paths of the host that it mounts.
    pub mounted: Vec<Mounted>,
    /// Its addresses, while it runs.
    pub addresses: Addresses,
    /// The node's ports that lead to it.
    pub published: Vec<Port>,
    /// Everywhere that something is mounted in it.
    pub mount_points: Vec<String>,
    /// Its variables, without `PATH`, `HOME`, `HOSTNAME`, `TERM` and `container`.
    pub environment: Variables,
}

/// An image on the node.
#[derive(Clone, Debug)]
pub struct Image {
    pub id: String,
    /// Its names in full, each with its tag.
    pub names: BTreeSet<String>,
    /// The digests of its manifests, by which a registry serves it.
    pub digests: BTreeSet<String>,
    /// The paths that its `VOLUME` lines name, without trailing slashes.
    pub volumes: BTreeSet<String>,
}

/// Which part of a log to read.
#[derive(Clone, Debug, Default)]
pub struct LogRequest {
    /// Whether to go on for as long as the container runs.
    pub follows: bool,
    pub since: Option<DateTime<Utc>>,
    /// How many of its last lines.
    pub tail: Option<u32>,
}

/// One mount of a container.
#[derive(Clone, Debug, PartialEq)]
pub struct Mounted {
    /// The path on the host, as it was when the container was made.
    pub source: String,
    pub volume: Option<String>,
    pub destination: String,
    pub is_writable: bool,
    /// A path that leads to what a running container really has there.
    pub seen_at: Option<PathBuf>,
}

/// How to get an image.
#[derive(Clone, Debug, Default)]
pub struct PullOptions {
    pub authfile: Option<PathBuf>,
    /// `None` leaves it to the node's registry configuration.
    pub tls_verify: Option<bool>,
    /// What a Compose file says of the image, such as how to build it.
    pub service: Rc<Service>,
    /// Whether an image that the node has is built again, from newer bases.
    pub is_refresh: bool,
}

impl From<&Definition> for PullOptions {
    fn from(definition: &Definition) -> Self {
        let settings = &definition.settings;
        Self {
            service: definition.service.clone().unwrap_or_default(),
            is_refresh: false,
            authfile: settings
                .authfile
                .as_ref()
                .map(|path| PathBuf::from(&path.0)),
            tls_verify: settings.tls_verify,
        }
    }
}

/// A command to run in a container.
#[derive(Default)]
pub struct ExecRequest<'a> {
    pub command: &'a [String],
    pub environment: Variables,
    pub user: Option<&'a str>,
    pub workdir: Option<&'a str>,
    pub privileged: bool,
}

/// How far a command in a container has got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExecState {
    Running,
    Ended { exit_code: i32 },
}

/// How a command or a probe ended.
#[derive(Clone, Debug, Default)]
pub struct ExecResult {
    pub exit_code: i32,
    /// The end of what it printed.
    pub output: String,
}

/// The variables that `Details::environment` leaves out.
pub(super) const SET_BY_THE_ENGINE: [&str; 5] = ["PATH", "HOME", "HOSTNAME", "TERM", "container"];

/// Whether a volume is anonymous. Podman names those with 64 hexadecimal digits.
pub(super) fn is_anonymous_volume(name: &str) -> bool {
    name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The command that a healthcheck's `test` stands for.
pub(super) fn probe_command(test: &[String]) -> Vec<String> {
    let Some((mode, rest)) = test.split_first() else {
        return Vec::new();
    };
    match mode.as_str() {
        "CMD-SHELL" => vec!["/bin/sh".to_owned(), "-c".to_owned(), rest.join(" ")],
        "CMD" => rest.to_vec(),
        "NONE" => Vec::new(),
        _ => test.to_vec(),
    }
}
