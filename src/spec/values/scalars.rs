//! Numbers, names and sizes.

use std::fmt::{self, Formatter};
use std::net::IpAddr;
use std::str::FromStr;

use derive_more::Display;

use super::setting::{Scalar, Shape};

impl Scalar for String {
    const WHAT: &'static str = "a string";
    const REMEDY: &'static str = "write one string";

    fn read(text: &str) -> Option<Self> {
        Some(text.to_owned())
    }
}

/// Parses `text`, with or without the `.0` that a template may add to a whole number.
fn parse_whole<T: FromStr>(text: &str) -> Option<T> {
    if let Some(whole) = text.strip_suffix(".0")
        && let Ok(value) = whole.parse()
    {
        return Some(value);
    }
    text.parse().ok()
}

/// Implements [`Scalar`] for types that the standard library parses.
macro_rules! from_str {
    ($($type:ty: $shape:ident, $what:literal, $remedy:literal;)*) => {$(
        impl Scalar for $type {
            const SHAPE: Shape = Shape::$shape;
            const WHAT: &'static str = $what;
            const REMEDY: &'static str = $remedy;

            fn read(text: &str) -> Option<Self> {
                parse_whole(text)
            }
        }
    )*};
}

from_str! {
    u8: Number, "a number from 0 to 255", "write a number such as 0";
    u32: Number, "a whole number of 0 or more", "write a number such as 3";
    i64: Number, "a whole number", "write a number such as 3";
    IpAddr: Text, "an IP address", "write an address such as 192.0.2.1";
}

/// Whether `text` starts with a letter or a digit, and holds only those and `punctuation`.
fn made_of(text: &str, punctuation: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// Whether Podman takes `text` as a name, and it is short enough for a unit's name and a file's.
pub fn is_name(text: &str) -> bool {
    made_of(text, "_.-") && text.len() <= 180
}

/// The name of a container or of an entry.
#[derive(Clone, Debug, Display, PartialEq)]
pub struct Name(pub String);

impl Scalar for Name {
    const WHAT: &'static str = "a usable name";
    const REMEDY: &'static str = "use letters, digits, `_`, `.` and `-`";

    fn read(text: &str) -> Option<Self> {
        is_name(text).then(|| Self(text.to_owned()))
    }
}

/// A reference to an image, without `docker://`.
#[derive(Clone, Debug, Display, PartialEq)]
pub struct Image(pub String);

impl Scalar for Image {
    const WHAT: &'static str = "an image name";
    const REMEDY: &'static str = "write it as registry/name:tag";

    fn read(text: &str) -> Option<Self> {
        let text = text.strip_prefix("docker://").unwrap_or(text);
        let is_valid = made_of(text, "_.-/:@[]") && !text.ends_with([':', '/', '@']);
        is_valid.then(|| Self(text.to_owned()))
    }
}

/// A path that starts with `/`, on the host or in a container.
#[derive(Clone, Debug, Display, PartialEq)]
pub struct AbsolutePath(pub String);

impl Scalar for AbsolutePath {
    const WHAT: &'static str = "an absolute path";
    const REMEDY: &'static str = "start it with /";

    fn read(text: &str) -> Option<Self> {
        text.starts_with('/').then(|| Self(text.to_owned()))
    }
}

/// A device of the host, by its path or by its name in the Container Device Interface.
#[derive(Clone, Debug, Display, PartialEq)]
pub struct Device(pub String);

impl Scalar for Device {
    const WHAT: &'static str = "a device";
    const REMEDY: &'static str = "write an absolute path, or a CDI name such as nvidia.com/gpu=all";

    fn read(text: &str) -> Option<Self> {
        let is_cdi = text.split_once('=').is_some_and(|(kind, name)| {
            kind.contains('/') && !kind.starts_with('.') && !name.is_empty()
        });
        (text.starts_with('/') || is_cdi).then(|| Self(text.to_owned()))
    }
}

/// Where a service keeps data.
#[derive(Clone, Debug, Display, PartialEq)]
pub enum DataSource {
    Volume(String),
    Directory(String),
}

impl Scalar for DataSource {
    const WHAT: &'static str = "a volume or a directory";
    const REMEDY: &'static str = "write a volume's name, or an absolute path";

    fn read(text: &str) -> Option<Self> {
        match text.trim_end_matches('/') {
            path if path.starts_with('/') => Some(Self::Directory(path.to_owned())),
            name => is_name(name).then(|| Self::Volume(name.to_owned())),
        }
    }
}

/// A size as a person reads it.
pub fn bytes_in_words(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string()
}

const UNIT_TYPES: [&str; 11] = [
    "service",
    "socket",
    "target",
    "mount",
    "automount",
    "device",
    "path",
    "timer",
    "slice",
    "scope",
    "swap",
];

/// The name of a systemd unit. `.service` is added to one that has no type, as paunch did.
#[derive(Clone, Debug, Display, PartialEq)]
pub struct UnitName(pub String);

impl Scalar for UnitName {
    const WHAT: &'static str = "a systemd unit name";
    const REMEDY: &'static str = "write one unit per item, such as openvswitch.service";

    fn read(text: &str) -> Option<Self> {
        if !made_of(text, "_.-@:\\") || text.ends_with('\\') {
            return None;
        }
        match text.rsplit_once('.') {
            Some((_, suffix)) if UNIT_TYPES.contains(&suffix) => Some(Self(text.to_owned())),
            _ => Some(Self(format!("{text}.service"))),
        }
    }
}

/// Ranges of CPUs or of memory nodes, or `all`.
#[derive(Clone, Debug, Display, PartialEq)]
pub struct CpuSet(pub String);

impl Scalar for CpuSet {
    const WHAT: &'static str = "a list of CPUs";
    const REMEDY: &'static str = "write it as 0-3,8";

    fn read(text: &str) -> Option<Self> {
        let is_list = text.chars().all(|c| c.is_ascii_digit() || ",-".contains(c));
        (is_list || text == "all").then(|| Self(text.to_owned()))
    }
}

/// A Linux capability, in capitals and without `CAP_`.
#[derive(Clone, Debug, Display, PartialEq)]
pub struct Capability(pub String);

impl Scalar for Capability {
    const WHAT: &'static str = "a capability";
    const REMEDY: &'static str = "write one per item, such as NET_ADMIN";

    fn read(text: &str) -> Option<Self> {
        let upper = text.to_ascii_uppercase();
        let name = upper.trim_start_matches("CAP_");
        made_of(name, "_").then(|| Self(name.to_owned()))
    }
}

/// Six hexadecimal bytes with colons between them.
#[derive(Clone, Debug, Display, PartialEq)]
pub struct MacAddress(pub String);

impl Scalar for MacAddress {
    const WHAT: &'static str = "a MAC address";
    const REMEDY: &'static str = "write it as 92:d0:c6:0a:29:33";

    fn read(text: &str) -> Option<Self> {
        let is_valid = text.len() == 17 && text.split(':').all(is_hex_byte);
        is_valid.then(|| Self(text.to_owned()))
    }
}

fn is_hex_byte(text: &str) -> bool {
    text.len() == 2 && u8::from_str_radix(text, 16).is_ok()
}

/// A number of bytes, or -1 for no limit.
#[derive(Clone, Copy, Debug, Display, PartialEq)]
pub struct Size(pub i64);

impl Scalar for Size {
    const SHAPE: Shape = Shape::Size;
    const WHAT: &'static str = "a size";
    const REMEDY: &'static str = "write bytes, or a size such as 512m or 2g";

    fn read(text: &str) -> Option<Self> {
        Self::read_in(text, 1024.0)
    }
}

impl Size {
    /// Reads the size of a log, which Podman counts in thousands whatever its unit.
    pub fn read_decimal(text: &str) -> Option<Self> {
        Self::read_in(text, 1000.0)
    }

    fn read_in(text: &str, kilo: f64) -> Option<Self> {
        if text == "-1" {
            return Some(Self(-1));
        }
        let lower = text.to_ascii_lowercase();
        let unit_start = lower.find(|c: char| c.is_ascii_alphabetic());
        let (number, unit) = lower.split_at(unit_start.unwrap_or(lower.len()));
        let unit = unit
            .strip_suffix("ib")
            .or_else(|| unit.strip_suffix('b'))
            .unwrap_or(unit);
        let power = ["", "k", "m", "g", "t"]
            .iter()
            .position(|known| *known == unit)?;
        let bytes = number.trim().parse::<f64>().ok()? * kilo.powi(power as i32);
        (0.0..9e15).contains(&bytes).then_some(Self(bytes as i64))
    }
}

/// An amount of CPU time, counted in CPUs.
#[derive(Clone, Copy, Debug, Display, PartialEq)]
pub struct Cpus(pub f64);

impl Scalar for Cpus {
    const SHAPE: Shape = Shape::Number;
    const WHAT: &'static str = "a number of CPUs";
    const REMEDY: &'static str = "write a number such as 1.5";

    fn read(text: &str) -> Option<Self> {
        let cpus: f64 = text.parse().ok()?;
        (0.0..1e6).contains(&cpus).then_some(Self(cpus))
    }
}

/// A signal, by its number from 1 to 64.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Signal(pub u8);

/// Linux's signals from 1, as numbered on x86, Arm, POWER and s390x.
const SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];
const FIRST_REAL_TIME_SIGNAL: u8 = 34;

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match SIGNALS.get(usize::from(self.0) - 1) {
            Some(name) => f.write_str(name),
            None => write!(f, "{}", self.0),
        }
    }
}

impl Scalar for Signal {
    const WHAT: &'static str = "a signal";
    const REMEDY: &'static str = "write a name such as SIGTERM, or a number";

    fn read(text: &str) -> Option<Self> {
        let upper = text.to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        if let Some(index) = SIGNALS.iter().position(|known| *known == name) {
            return Some(Self(index as u8 + 1));
        }
        let number = match name.strip_prefix("RTMIN") {
            Some("") => FIRST_REAL_TIME_SIGNAL,
            Some(offset) => FIRST_REAL_TIME_SIGNAL.checked_add(offset.parse().ok()?)?,
            None => name.parse().ok()?,
        };
        (1..=64).contains(&number).then_some(Self(number))
    }
}
