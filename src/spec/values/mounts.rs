//! The three ways to write a mount. Podman's API wants each taken apart.

use super::{Scalar, is_name, spelled};

#[derive(Clone, Debug, PartialEq)]
pub enum MountSource {
    Host(String),
    Named(String),
    Anonymous,
    Tmpfs,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub source: MountSource,
    pub destination: String,
    pub options: Vec<String>,
}

impl Mount {
    pub fn host_path(&self) -> Option<&str> {
        match &self.source {
            MountSource::Host(path) => Some(path),
            _ => None,
        }
    }
}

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

fn is_option(option: &str) -> bool {
    OPTIONS.contains(&option)
        || ["upperdir=", "workdir=", "idmap="]
            .iter()
            .any(|prefix| option.starts_with(prefix))
}

/// Without trailing slashes, so that they are no reason for a restart.
fn absolute(path: &str) -> Option<String> {
    let trimmed = path.trim_end_matches(['/', ' ']);
    path.starts_with('/')
        .then(|| if trimmed.is_empty() { "/" } else { trimmed }.to_owned())
}

fn split_options(options: &str) -> Vec<String> {
    options
        .split(',')
        .map(str::trim)
        .filter(|option| !option.is_empty())
        .map(str::to_owned)
        .collect()
}

fn joined(parts: [&str; 3]) -> String {
    parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(":")
}

/// `--volume`.
#[derive(Clone, Debug, PartialEq)]
pub struct Volume(pub Mount);

spelled!(Volume, |this| {
    let source = match &this.0.source {
        MountSource::Host(source) | MountSource::Named(source) => source,
        _ => "",
    };
    joined([source, &this.0.destination, &this.0.options.join(",")])
});

impl Scalar for Volume {
    const WHAT: &'static str = "a volume";
    const REMEDY: &'static str =
        "write /host/path:/container/path or NAME:/container/path, then options such as :ro,z";

    fn read(text: &str) -> Option<Self> {
        let source = |text: &str| match absolute(text) {
            Some(path) => Some(MountSource::Host(path)),
            None => is_name(text).then(|| MountSource::Named(text.to_owned())),
        };
        let (source, destination, options) = match text.split(':').collect::<Vec<_>>()[..] {
            [destination] => (MountSource::Anonymous, destination, ""),
            [from, destination] => (source(from)?, destination, ""),
            [from, destination, options] => (source(from)?, destination, options),
            _ => return None,
        };
        let options = split_options(options);
        options
            .iter()
            .all(|option| is_option(option))
            .then_some(())?;
        Some(Self(Mount {
            source,
            destination: absolute(destination)?,
            options,
        }))
    }
}

/// `--tmpfs`.
#[derive(Clone, Debug, PartialEq)]
pub struct Tmpfs(pub Mount);

spelled!(Tmpfs, |this| joined([
    "",
    &this.0.destination,
    &this.0.options.join(",")
]));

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

/// `--mount`.
#[derive(Clone, Debug, PartialEq)]
pub struct LongMount {
    text: String,
    pub mount: Mount,
}

spelled!(LongMount, |this| this.text);

impl Scalar for LongMount {
    const WHAT: &'static str = "a bind, volume or tmpfs mount";
    const REMEDY: &'static str =
        "write it as type=bind,source=/host/path,destination=/container/path,ro";

    fn read(text: &str) -> Option<Self> {
        let (mut kind, mut source, mut destination, mut options) =
            ("volume", None, None, Vec::new());
        for field in text.split(',') {
            let (key, value) = field.split_once('=').unwrap_or((field, "true"));
            match key {
                "type" => kind = value,
                "src" | "source" => source = Some(value),
                "dst" | "dest" | "destination" | "target" => destination = absolute(value),
                "ro" | "readonly" => {
                    options.push(if bool::read(value)? { "ro" } else { "rw" }.to_owned())
                }
                "rw" => options.push(if bool::read(value)? { "rw" } else { "ro" }.to_owned()),
                "U" | "chown" => options.extend(bool::read(value)?.then(|| "U".to_owned())),
                "relabel" if value == "shared" => options.push("z".to_owned()),
                "relabel" if value == "private" => options.push("Z".to_owned()),
                "bind-propagation" if is_option(value) => options.push(value.to_owned()),
                "bind-nonrecursive" => options.push("bind".to_owned()),
                "tmpfs-size" | "tmpfs-mode" => {
                    options.push(field.trim_start_matches("tmpfs-").to_owned())
                }
                _ if is_option(field) => options.push(field.to_owned()),
                _ => return None,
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

/// `--volumes-from`.
#[derive(Clone, Debug, PartialEq)]
pub struct VolumesFrom {
    pub container: String,
    pub options: String,
}

spelled!(VolumesFrom, |this| joined([
    "",
    &this.container,
    &this.options
]));

impl Scalar for VolumesFrom {
    const WHAT: &'static str = "a container to take volumes from";
    const REMEDY: &'static str = "write NAME, or NAME:ro";

    fn read(text: &str) -> Option<Self> {
        let (container, options) = text.split_once(':').unwrap_or((text, ""));
        (is_name(container)
            && split_options(options)
                .iter()
                .all(|option| is_option(option)))
        .then(|| Self {
            container: container.to_owned(),
            options: options.to_owned(),
        })
    }
}
