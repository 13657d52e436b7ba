//! The three ways to write a mount. Podman's API wants each taken apart.

use std::fmt::{self, Formatter};
use std::path::Path;

use derive_more::Display;

use super::scalars::is_name;
use super::setting::Scalar;

/// What is mounted.
#[derive(Clone, Debug, PartialEq)]
pub enum MountSource {
    /// A path on the host.
    Host(String),
    /// A named volume.
    Named(String),
    /// A volume that Podman makes and names.
    Anonymous,
    Tmpfs,
}

/// One mount, however it was written.
#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub source: MountSource,
    /// The path in the container.
    pub destination: String,
    /// As `--volume` spells them, such as `ro` and `z`.
    pub options: Vec<String>,
}

impl Mount {
    /// The path on the host, if this is a bind mount.
    pub fn host_path(&self) -> Option<&str> {
        match &self.source {
            MountSource::Host(path) => Some(path),
            _ => None,
        }
    }

    /// Whether it shows the container some of what is at this path on the host.
    pub fn overlaps(&self, path: &str) -> bool {
        self.host_path()
            .is_some_and(|own| Path::new(own).starts_with(path) || Path::new(path).starts_with(own))
    }

    /// Whether the container cannot write to it.
    pub fn is_read_only(&self) -> bool {
        self.options.iter().any(|option| option == "ro")
    }

    /// Whether it is a volume that a container with other IDs could not write to.
    pub fn needs_same_ids(&self) -> bool {
        let is_volume = matches!(self.source, MountSource::Named(_) | MountSource::Anonymous);
        let is_adapted = |option: &String| ["U", "ro", "idmap"].contains(&option.as_str());
        is_volume && !self.options.iter().any(is_adapted)
    }
}

/// The mount options that take no value.
const OPTIONS: [&str; 26] = [
    "ro",
    "rw",
    "z",
    "Z",
    "O",
    "U",
    "shared",
    "rshared",
    "slave",
    "rslave",
    "private",
    "rprivate",
    "unbindable",
    "runbindable",
    "bind",
    "rbind",
    "exec",
    "noexec",
    "suid",
    "nosuid",
    "dev",
    "nodev",
    "copy",
    "nocopy",
    "idmap",
    "noatime",
];

/// Whether Podman has this option for a volume.
pub fn is_mount_option(option: &str) -> bool {
    OPTIONS.contains(&option)
        || ["upperdir=", "workdir=", "idmap="]
            .iter()
            .any(|prefix| option.starts_with(prefix))
}

fn are_options(options: &[String]) -> bool {
    options.iter().all(|option| is_mount_option(option))
}

/// An absolute path without its trailing slashes, so that they are no reason for a restart.
fn absolute(path: &str) -> Option<String> {
    if !path.starts_with('/') {
        return None;
    }
    match path.trim_end_matches(['/', ' ']) {
        "" => Some("/".to_owned()),
        trimmed => Some(trimmed.to_owned()),
    }
}

fn split_options(options: &str) -> Vec<String> {
    options
        .split(',')
        .map(str::trim)
        .filter(|option| !option.is_empty())
        .map(str::to_owned)
        .collect()
}

/// Joins the parts that are not empty with colons.
fn joined(parts: &[&str]) -> String {
    parts
        .iter()
        .copied()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(":")
}

/// Reads the first part of a `--volume`: a path on the host, or a volume's name.
fn volume_source(text: &str) -> Option<MountSource> {
    if let Some(path) = absolute(text) {
        return Some(MountSource::Host(path));
    }
    is_name(text).then(|| MountSource::Named(text.to_owned()))
}

/// A mount in the syntax of `--volume`: `[SOURCE:]DESTINATION[:OPTIONS]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Volume(pub Mount);

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mount = &self.0;
        let source = match &mount.source {
            MountSource::Host(source) | MountSource::Named(source) => source,
            MountSource::Anonymous | MountSource::Tmpfs => "",
        };
        f.write_str(&joined(&[
            source,
            &mount.destination,
            &mount.options.join(","),
        ]))
    }
}

impl Scalar for Volume {
    const WHAT: &'static str = "a volume";
    const REMEDY: &'static str =
        "write /host/path:/container/path or NAME:/container/path, then options such as :ro,z";

    fn read(text: &str) -> Option<Self> {
        let parts: Vec<&str> = text.split(':').collect();
        let (source, destination, options) = match parts[..] {
            [destination] => (MountSource::Anonymous, destination, ""),
            [source, destination] => (volume_source(source)?, destination, ""),
            [source, destination, options] => (volume_source(source)?, destination, options),
            _ => return None,
        };
        let options = split_options(options);
        if !are_options(&options) {
            return None;
        }
        Some(Self(Mount {
            source,
            destination: absolute(destination)?,
            options,
        }))
    }
}

/// A mount in the syntax of `--tmpfs`: `DESTINATION[:OPTIONS]`.
#[derive(Clone, Debug, Display, PartialEq)]
#[display("{}", joined(&[&_0.destination, &_0.options.join(",")]))]
pub struct Tmpfs(pub Mount);

impl Scalar for Tmpfs {
    const WHAT: &'static str = "a tmpfs mount";
    const REMEDY: &'static str = "write /path, or /path:size=64m";
    const FROM_MAP: bool = true;

    fn read(text: &str) -> Option<Self> {
        let (path, options) = text.split_once(':').unwrap_or((text, ""));
        Some(Self(Mount {
            source: MountSource::Tmpfs,
            destination: absolute(path)?,
            options: split_options(options),
        }))
    }
}

/// A mount in the syntax of `--mount`: `KEY=VALUE` fields. It is spelled as it was written.
#[derive(Clone, Debug, Display, PartialEq)]
#[display("{text}")]
pub struct LongMount {
    text: String,
    pub mount: Mount,
}

/// The `--volume` option that a field of `--mount` stands for, if it is a valid one.
fn volume_option(field: &str) -> Option<&str> {
    let (key, value) = field.split_once('=').unwrap_or((field, "true"));
    match (key, value) {
        ("ro" | "readonly", _) => Some(if bool::read(value)? { "ro" } else { "rw" }),
        ("rw", _) => Some(if bool::read(value)? { "rw" } else { "ro" }),
        ("relabel", "shared") => Some("z"),
        ("relabel", "private") => Some("Z"),
        ("bind-propagation", _) => is_mount_option(value).then_some(value),
        ("bind-nonrecursive", _) => Some("bind"),
        ("tmpfs-size" | "tmpfs-mode", _) => field.strip_prefix("tmpfs-"),
        _ => is_mount_option(field).then_some(field),
    }
}

impl Scalar for LongMount {
    const WHAT: &'static str = "a bind, volume or tmpfs mount";
    const REMEDY: &'static str =
        "write it as type=bind,source=/host/path,destination=/container/path,ro";

    fn read(text: &str) -> Option<Self> {
        let mut kind = "volume";
        let mut source = None;
        let mut destination = None;
        let mut options = Vec::new();
        for field in text.split(',') {
            let (key, value) = field.split_once('=').unwrap_or((field, "true"));
            match key {
                "type" => kind = value,
                "src" | "source" => source = Some(value),
                "dst" | "dest" | "destination" | "target" => destination = absolute(value),
                "U" | "chown" => {
                    if bool::read(value)? {
                        options.push("U".to_owned());
                    }
                }
                _ => options.push(volume_option(field)?.to_owned()),
            }
        }
        let source = match (kind, source) {
            ("bind", Some(path)) => MountSource::Host(absolute(path)?),
            ("volume", Some(name)) if is_name(name) => MountSource::Named(name.to_owned()),
            ("volume", None) => MountSource::Anonymous,
            ("tmpfs", None) => MountSource::Tmpfs,
            _ => return None,
        };
        Some(Self {
            text: text.to_owned(),
            mount: Mount {
                source,
                destination: destination?,
                options,
            },
        })
    }
}

/// A container whose volumes are mounted, in the syntax of `--volumes-from`: `NAME[:OPTIONS]`.
#[derive(Clone, Debug, Display, PartialEq)]
#[display("{}", joined(&[container, options]))]
pub struct VolumesFrom {
    pub container: String,
    /// As written, with commas between them.
    pub options: String,
}

impl Scalar for VolumesFrom {
    const WHAT: &'static str = "a container to take volumes from";
    const REMEDY: &'static str = "write NAME, or NAME:ro";

    fn read(text: &str) -> Option<Self> {
        let (container, options) = text.split_once(':').unwrap_or((text, ""));
        if !is_name(container) || !are_options(&split_options(options)) {
            return None;
        }
        Some(Self {
            container: container.to_owned(),
            options: options.to_owned(),
        })
    }
}
