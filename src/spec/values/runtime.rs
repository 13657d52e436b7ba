//! Values in the small syntaxes of Podman's command line, which its API wants taken apart.

use std::net::IpAddr;

use super::{MacAddress, Scalar, is_name, spelled};

/// `--pid`, `--ipc`, `--uts`, `--cgroupns` and `--userns`.
#[derive(Clone, Debug, PartialEq)]
pub enum Namespace {
    Mode(String),
    Container(String),
    Path(String),
}

spelled!(Namespace, |this| match this {
    Namespace::Mode(mode) => mode.clone(),
    Namespace::Container(name) => format!("container:{name}"),
    Namespace::Path(path) => format!("ns:{path}"),
});

impl Scalar for Namespace {
    const WHAT: &'static str = "a namespace";
    const REMEDY: &'static str = "write host, private, container:NAME or ns:/path";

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
            _ => MODES.contains(&text).then(|| Self::Mode(text.to_owned())),
        }
    }
}

/// `--network`.
#[derive(Clone, Debug, PartialEq)]
pub enum Network {
    Namespace(Namespace),
    Named(Vec<String>, Attachment),
}

/// What may follow one network's name, as in `backend:ip=10.89.0.5,alias=db`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachment {
    text: String,
    pub ips: Vec<IpAddr>,
    pub mac: Option<MacAddress>,
    pub aliases: Vec<String>,
    pub interface: String,
}

impl Attachment {
    fn read(options: &str) -> Option<Self> {
        let mut attachment = Self {
            text: format!(":{options}"),
            ..Self::default()
        };
        for option in options.split(',') {
            match option.split_once('=')? {
                ("ip" | "ip6", address) => attachment.ips.push(address.parse().ok()?),
                ("mac", address) => attachment.mac = Some(MacAddress::read(address)?),
                ("alias", name) if is_name(name) => attachment.aliases.push(name.to_owned()),
                ("interface_name", name) if is_name(name) => attachment.interface = name.to_owned(),
                _ => return None,
            }
        }
        Some(attachment)
    }
}

spelled!(Network, |this| match this {
    Network::Namespace(namespace) => namespace.to_string(),
    Network::Named(names, attachment) => names.join(",") + &attachment.text,
});

impl Scalar for Network {
    const WHAT: &'static str = "a network";
    const REMEDY: &'static str = "write host, none, bridge, container:NAME, ns:/path, or a network's name with any of \
                                  :ip=,ip6=,mac=,alias=,interface_name=";

    fn read(text: &str) -> Option<Self> {
        let (head, options) = text
            .split_once(':')
            .map_or((text, None), |(head, options)| (head, Some(options)));
        let names = || head.split(',').map(str::to_owned).collect();
        match (head, options) {
            ("slirp4netns" | "pasta" | "host" | "none" | "private", options) => options
                .is_none()
                .then(|| Self::Namespace(Namespace::Mode(head.to_owned()))),
            ("container" | "ns", Some(_)) => Namespace::read(text).map(Self::Namespace),
            (_, Some(options)) => Attachment::read(options)
                .filter(|_| is_name(head))
                .map(|it| Self::Named(names(), it)),
            (_, None) => head
                .split(',')
                .all(is_name)
                .then(|| Self::Named(names(), Attachment::default())),
        }
    }
}

/// `--publish` and `--expose`.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    text: String,
    pub host_ip: Option<IpAddr>,
    pub host_port: Option<u16>,
    pub container_port: u16,
    pub count: u16,
    pub protocol: String,
}

spelled!(Port, |this| this.text);

impl Scalar for Port {
    const WHAT: &'static str = "a port";
    const REMEDY: &'static str = "write it as 8080:80, 127.0.0.1:8080:80 or 53:53/udp";

    fn read(text: &str) -> Option<Self> {
        fn range(text: &str) -> Option<(u16, u16)> {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let first = first.parse::<u16>().ok().filter(|port| *port > 0)?;
            Some((first, last.parse::<u16>().ok()?.checked_sub(first)? + 1))
        }
        let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        let mut parts = ports.rsplitn(3, ':');
        let (container_port, count) = range(parts.next()?)?;
        let host_port = match parts.next() {
            None | Some("") => None,
            Some(host) => Some(range(host).filter(|(_, length)| *length == count)?.0),
        };
        let host_ip = parts
            .next()
            .map(|ip| ip.trim_matches(['[', ']']).parse())
            .transpose()
            .ok()?;
        let (text, protocol) = (text.to_owned(), protocol.to_owned());
        ["tcp", "udp", "sctp"]
            .contains(&protocol.as_str())
            .then_some(())?;
        Some(Self {
            text,
            host_ip,
            host_port,
            container_port,
            count,
            protocol,
        })
    }
}

/// `--add-host`.
#[derive(Clone, Debug, PartialEq)]
pub struct HostEntry(pub String);

spelled!(HostEntry, |this| this.0);

impl Scalar for HostEntry {
    const WHAT: &'static str = "a host entry";
    const REMEDY: &'static str = "write NAME:ADDRESS";
    const FROM_MAP: bool = true;

    fn read(text: &str) -> Option<Self> {
        let (name, address) = text.split_once(':')?;
        (!name.is_empty() && (address == "host-gateway" || address.parse::<IpAddr>().is_ok()))
            .then(|| Self(text.to_owned()))
    }
}

/// `--ulimit`. Unlimited is `u64::MAX`.
#[derive(Clone, Debug, PartialEq)]
pub struct Ulimit {
    text: String,
    pub name: String,
    pub soft: u64,
    pub hard: u64,
}

spelled!(Ulimit, |this| this.text);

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
        let limit = |text: &str| {
            if text == "-1" || text == "unlimited" {
                Some(u64::MAX)
            } else {
                text.parse().ok()
            }
        };
        let lower = text.to_ascii_lowercase();
        let text = lower.strip_prefix("rlimit_").unwrap_or(&lower);
        let (name, limits) = text
            .split_once('=')
            .filter(|(name, _)| NAMES.contains(name))?;
        let (soft, hard) = limits.split_once(':').unwrap_or((limits, limits));
        let (soft, hard) = (limit(soft)?, limit(hard)?);
        (soft <= hard).then(|| Self {
            text: text.to_owned(),
            name: name.to_owned(),
            soft,
            hard,
        })
    }
}

/// `--security-opt`. The old `label:type:x` spelling means the same as `label=type:x`.
#[derive(Clone, Debug, PartialEq)]
pub struct SecurityOption {
    pub key: String,
    pub value: String,
}

spelled!(SecurityOption, |this| format!(
    "{}={}",
    this.key, this.value
));

impl Scalar for SecurityOption {
    const WHAT: &'static str = "a security option";
    const REMEDY: &'static str = "write label=, seccomp=, apparmor=, mask=, unmask=, proc-opts=, systempaths=unconfined or no-new-privileges";

    fn read(text: &str) -> Option<Self> {
        let (key, value) = match text.split_once(['=', ':']).unwrap_or((text, "")) {
            (key @ "no-new-privileges", value) => {
                (key, (value.is_empty() || bool::read(value)?).to_string())
            }
            (_, "") => return None,
            (key @ ("label" | "seccomp" | "apparmor" | "mask" | "unmask" | "proc-opts"), value)
            | (key @ "systempaths", value @ "unconfined") => (key, value.to_owned()),
            _ => return None,
        };
        Some(Self {
            key: key.to_owned(),
            value,
        })
    }
}

/// `--secret`: a reference to one of Podman's secrets, never its content.
#[derive(Clone, Debug, PartialEq)]
pub struct Secret {
    text: String,
    pub source: String,
    pub target: Option<String>,
    pub as_environment: bool,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

spelled!(Secret, |this| this.text);

impl Scalar for Secret {
    const WHAT: &'static str = "a reference to a secret";
    const REMEDY: &'static str = "write NAME, or NAME,type=env,target=VARIABLE";

    fn read(text: &str) -> Option<Self> {
        let (text, source) = (text.to_owned(), String::new());
        let mut secret = Self {
            text,
            source,
            target: None,
            as_environment: false,
            uid: 0,
            gid: 0,
            mode: 0o444,
        };
        for (index, field) in secret.text.split(',').enumerate() {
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

/// `--uidmap` and `--gidmap`.
#[derive(Clone, Debug, PartialEq)]
pub struct IdMap {
    pub container: u32,
    pub host: u32,
    pub size: u32,
}

spelled!(IdMap, |this| format!(
    "{}:{}:{}",
    this.container, this.host, this.size
));

impl Scalar for IdMap {
    const WHAT: &'static str = "an ID mapping";
    const REMEDY: &'static str = "write CONTAINER_ID:HOST_ID:COUNT";

    fn read(text: &str) -> Option<Self> {
        match text
            .split(':')
            .map(|id| id.parse().ok())
            .collect::<Option<Vec<u32>>>()?[..]
        {
            [container, host, size] => Some(Self {
                container,
                host,
                size,
            }),
            _ => None,
        }
    }
}
