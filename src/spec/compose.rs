//! What a Compose project says that no definition can, and how a project was read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::fingerprint::sha256;

/// The names of a project's main file, in Compose's order of preference.
pub const FILE_NAMES: [&str; 4] = [
    "compose.yaml",
    "compose.yml",
    "docker-compose.yml",
    "docker-compose.yaml",
];

/// The start of the name of the unit by which podman-compose can run a project at boot.
pub const PODMAN_COMPOSE_UNIT: &str = "podman-compose@";

/// The labels by which `docker compose ps` and `logs` find a project's containers.
pub mod label {
    pub const PREFIX: &str = "com.docker.compose.";
    pub const PROJECT: &str = "com.docker.compose.project";
    pub const SERVICE: &str = "com.docker.compose.service";
    pub const NUMBER: &str = "com.docker.compose.container-number";
    pub const ONE_OFF: &str = "com.docker.compose.oneoff";
    pub const CONFIG_HASH: &str = "com.docker.compose.config-hash";
    pub const WORKING_DIR: &str = "com.docker.compose.project.working_dir";
}

/// What a service says of one of its containers, beside the settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    pub name: String,
    pub restart: RestartPolicy,
    /// Whether a stop lasts through a boot, as `unless-stopped` asks.
    pub stays_stopped: bool,
    pub build: Option<Build>,
    /// The image to run in place of Docker Hub's, if the node has it.
    pub local_image: Option<String>,
    pub platform: Option<String>,
    pub runtime: Option<String>,
    pub always_pulls: bool,
    pub never_pulls: bool,
    /// The sources of bind mounts that become directories if they are missing.
    pub made_paths: Vec<String>,
    /// The values of variables that have been filled into its commands and labels.
    pub hidden: Vec<String>,
    /// The variables that its secrets and configs are to come from, and that nobody has set.
    pub unset_variables: Vec<String>,
}

/// When systemd starts a service by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RestartPolicy {
    /// After any exit, and at boot.
    #[default]
    Always,
    /// After an exit with another code than 0, at most so many times in a row. Zero is no limit.
    OnFailure {
        most: u32,
    },
    Never,
}

/// How an image is built.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Build {
    /// A directory or a URL.
    pub context: String,
    pub file: Option<String>,
    /// The Dockerfile's text, in place of a file.
    pub inline: Option<String>,
    pub arguments: BTreeMap<String, String>,
    /// Other flags of `podman build`.
    pub flags: Vec<String>,
    /// The images that the Dockerfile names, but for those that the project builds: as written, and without variables.
    pub bases: BTreeMap<String, String>,
    /// Whether each build pulls those again.
    pub pulls_bases: bool,
    /// The project's own images that must be built first, in order.
    pub prerequisites: Vec<(String, Build)>,
}

/// What says how a project is read. A stack stores it, so that a later run reads the same project.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProjectReading {
    /// Empty until it has been read once, unless it is given.
    pub name: String,
    /// Whether the name overrules what the files say.
    pub is_name_given: bool,
    /// Empty for Compose's usual files. A relative path starts at the stack's directory.
    pub files: Vec<PathBuf>,
    pub env_files: Vec<PathBuf>,
    pub profiles: BTreeSet<String>,
    /// The variables of callers that the files have used.
    pub variables: BTreeMap<String, Remembered>,
    /// The variables whose values have said where data is, whoever set them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub data_variables: BTreeSet<String>,
}

/// A caller's variable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Remembered {
    pub value: String,
    /// The digest of what `.env` said of it then, if anything.
    pub dotenv_digest: Option<String>,
}

/// Whether an image's name lacks a registry, and is no ID.
pub fn is_short_name(image: &str) -> bool {
    let is_id = image.starts_with("sha256:")
        || (image.len() == 64 && image.chars().all(|c| c.is_ascii_hexdigit()));
    let has_registry = image
        .split_once('/')
        .is_some_and(|(first, _)| first.contains(['.', ':']) || first == "localhost");
    !is_id && !has_registry
}

/// An image's name as Docker understands it.
pub fn on_docker_hub(image: &str) -> String {
    match (is_short_name(image), image.contains('/')) {
        (false, _) => image.to_owned(),
        (true, true) => format!("docker.io/{image}"),
        (true, false) => format!("docker.io/library/{image}"),
    }
}

/// podman-compose gives an anonymous volume a name: the project's, the service's, and this for its place.
pub fn volume_suffix(destination: &str) -> String {
    format!("_{}", sha256(destination))
}
