//! Values in the small syntaxes of Podman's command line, which its API wants taken apart.

use derive_more::Display;

use super::files::ConfigFile;
use super::scalars::is_name;
use super::setting::Scalar;

/// The namespace that `--pid`, `--ipc`, `--uts`, `--cgroupns` or `--userns` asks for.
#[derive(Clone, Debug, Display, PartialEq)]
pub enum Namespace {
    /// A word such as `host` or `private`.
    Mode(String),
    /// A word with options, such as `auto:size=4096` or `pasta:--ipv4-only`.
    #[display("{_0}:{}", _1.join(","))]
    Tuned(String, Vec<String>),
    /// That of the container with this name.
    #[display("container:{_0}")]
    Container(String),
    /// The one at this path on the host.
    #[display("ns:{_0}")]
    Path(String),
}

impl Scalar for Namespace {
    const WHAT: &'static str = "a namespace";
    const REMEDY: &'static str = "write host, private, container:NAME or ns:/path; a user \
        namespace may be auto:size=,uidmapping=,gidmapping= or keep-id:uid=,gid=,size=";

    fn read(text: &str) -> Option<Self> {
        const MODES: [&str; 7] = [
            "host",
            "private",
            "shareable",
            "none",
            "auto",
            "keep-id",
            "nomap",
        ];
        match text.split_once(':') {
            Some(("container", name)) => is_name(name).then(|| Self::Container(name.to_owned())),
            Some(("ns", path)) => path.starts_with('/').then(|| Self::Path(path.to_owned())),
            Some((mode, options)) => {
                let is_valid = options.split(',').all(|one| is_userns_option(mode, one));
                is_valid.then(|| Self::tuned(mode, options))
            }
            None => MODES.contains(&text).then(|| Self::Mode(text.to_owned())),
        }
    }
}

impl Namespace {
    pub(super) fn tuned(mode: &str, options: &str) -> Self {
        let options = options.split(',').map(str::to_owned);
        Self::Tuned(mode.to_owned(), options.collect())
    }

    /// Its word, without options. `None` for another container's namespace or a path.
    pub fn mode(&self) -> Option<&str> {
        match self {
            Self::Mode(mode) | Self::Tuned(mode, _) => Some(mode),
            Self::Container(_) | Self::Path(_) => None,
        }
    }

    /// The values of its options that are written `KEY=VALUE` with this key.
    pub fn values_of(&self, key: &str) -> Vec<&str> {
        let Self::Tuned(_, options) = self else {
            return Vec::new();
        };
        let pairs = options.iter().filter_map(|option| option.split_once('='));
        let matching = pairs.filter(|(found, _)| *found == key);
        matching.map(|(_, value)| value).collect()
    }
}

fn is_userns_option(mode: &str, option: &str) -> bool {
    let Some((key, value)) = option.split_once('=') else {
        return false;
    };
    match (mode, key) {
        ("auto", "size") | ("keep-id", "uid" | "gid" | "size") => value.parse::<u32>().is_ok(),
        ("auto", "uidmapping" | "gidmapping") => IdMap::read(value).is_some(),
        _ => false,
    }
}

/// Where the results of probes go, as `--health-log-destination` takes it.
#[derive(Clone, Debug, Display, PartialEq)]
pub struct HealthLog(pub String);

impl Scalar for HealthLog {
    const WHAT: &'static str = "a place for the health log";
    const REMEDY: &'static str = "write local, events_logger or a directory's absolute path";

    fn read(text: &str) -> Option<Self> {
        let is_valid = text.starts_with('/') || text == "local" || text == "events_logger";
        is_valid.then(|| Self(text.to_owned()))
    }
}

/// A resource limit, as `--ulimit` takes it. Unlimited is `u64::MAX`.
#[derive(Clone, Debug, Display, PartialEq)]
#[display("{text}")]
pub struct Ulimit {
    text: String,
    /// In lower case and without `rlimit_`, such as `nofile`.
    pub name: String,
    pub soft: u64,
    pub hard: u64,
}

fn resource_limit(text: &str) -> Option<u64> {
    match text {
        "-1" | "unlimited" => Some(u64::MAX),
        number => number.parse().ok(),
    }
}

impl Scalar for Ulimit {
    const WHAT: &'static str = "a ulimit";
    const REMEDY: &'static str = "write NAME=LIMIT or NAME=SOFT:HARD, such as nofile=1024:4096";

    fn read(text: &str) -> Option<Self> {
        const NAMES: [&str; 16] = [
            "as",
            "core",
            "cpu",
            "data",
            "fsize",
            "locks",
            "memlock",
            "msgqueue",
            "nice",
            "nofile",
            "nproc",
            "rss",
            "rtprio",
            "rttime",
            "sigpending",
            "stack",
        ];
        let lower = text.to_ascii_lowercase();
        let text = lower.strip_prefix("rlimit_").unwrap_or(&lower);
        let (name, limits) = text.split_once('=')?;
        let (soft, hard) = limits.split_once(':').unwrap_or((limits, limits));
        let soft = resource_limit(soft)?;
        let hard = resource_limit(hard)?;
        if !NAMES.contains(&name) || soft > hard {
            return None;
        }
        Some(Self {
            text: text.to_owned(),
            name: name.to_owned(),
            soft,
            hard,
        })
    }
}

/// One `--security-opt`. The old `label:type:x` spelling means the same as `label=type:x`.
#[derive(Clone, Debug, Display, PartialEq)]
#[display("{key}={value}")]
pub struct SecurityOption {
    pub key: String,
    pub value: String,
}

impl Scalar for SecurityOption {
    const WHAT: &'static str = "a security option";
    const REMEDY: &'static str = "write label=, seccomp=, apparmor=, mask=, unmask=, \
        proc-opts=, systempaths=unconfined or no-new-privileges";

    fn read(text: &str) -> Option<Self> {
        let (key, value) = text.split_once(['=', ':']).unwrap_or((text, ""));
        let value = match (key, value) {
            ("no-new-privileges", "") => "true".to_owned(),
            ("no-new-privileges", _) => bool::read(value)?.to_string(),
            (_, "") => return None,
            ("label" | "seccomp" | "apparmor" | "mask" | "unmask" | "proc-opts", _)
            | ("systempaths", "unconfined") => value.to_owned(),
            _ => return None,
        };
        Some(Self {
            key: key.to_owned(),
            value,
        })
    }
}

/// A reference to one of Podman's secrets, as `--secret` takes it. It never holds the content.
#[derive(Clone, Debug, Display, PartialEq)]
#[display("{text}")]
pub struct Secret {
    text: String,
    /// The secret's name in Podman.
    pub source: String,
    /// The file or the variable that holds it in the container.
    pub target: Option<String>,
    /// Whether it becomes a variable and not a file.
    pub as_environment: bool,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

impl Secret {
    /// A reference that puts a secret at this path in the container.
    pub fn as_file(source: &str, path: &str, file: &ConfigFile) -> Self {
        let ConfigFile { uid, gid, mode, .. } = *file;
        Self {
            text: format!("{source},target={path},uid={uid},gid={gid},mode={mode:04o}"),
            source: source.to_owned(),
            target: Some(path.to_owned()),
            as_environment: false,
            uid,
            gid,
            mode,
        }
    }
}

impl Scalar for Secret {
    const WHAT: &'static str = "a reference to a secret";
    const REMEDY: &'static str = "write NAME, or NAME,type=env,target=VARIABLE";

    fn read(text: &str) -> Option<Self> {
        let mut secret = Self {
            text: text.to_owned(),
            source: String::new(),
            target: None,
            as_environment: false,
            uid: 0,
            gid: 0,
            mode: 0o444,
        };
        for (index, field) in text.split(',').enumerate() {
            match field.split_once('=') {
                None if index == 0 => secret.source = field.to_owned(),
                Some(("source", name)) => secret.source = name.to_owned(),
                Some(("type", kind @ ("env" | "mount"))) => secret.as_environment = kind == "env",
                Some(("target", target)) => secret.target = Some(target.to_owned()),
                Some(("uid", id)) => secret.uid = id.parse().ok()?,
                Some(("gid", id)) => secret.gid = id.parse().ok()?,
                Some(("mode", mode)) => secret.mode = u32::from_str_radix(mode, 8).ok()?,
                _ => return None,
            }
        }
        is_name(&secret.source).then_some(secret)
    }
}

/// A range of IDs in the container and where it starts on the host, for `--uidmap` and `--gidmap`.
#[derive(Clone, Debug, Display, PartialEq)]
#[display("{container}:{host}:{size}")]
pub struct IdMap {
    pub container: u32,
    pub host: u32,
    pub size: u32,
}

impl Scalar for IdMap {
    const WHAT: &'static str = "an ID mapping";
    const REMEDY: &'static str = "write CONTAINER_ID:HOST_ID:COUNT";

    fn read(text: &str) -> Option<Self> {
        let parts: Vec<&str> = text.split(':').collect();
        let [container, host, size] = parts[..] else {
            return None;
        };
        Some(Self {
            container: container.parse().ok()?,
            host: host.parse().ok()?,
            size: size.parse().ok()?,
        })
    }
}
