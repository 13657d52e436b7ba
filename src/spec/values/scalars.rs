//! Numbers, names and choices.

use std::net::IpAddr;
use std::time::Duration;

use super::{Scalar, Shape, spelled};

impl Scalar for String {
    const WHAT: &'static str = "a string";
    const REMEDY: &'static str = "write one string";

    fn read(text: &str) -> Option<Self> {
        Some(text.to_owned())
    }
}

impl Scalar for bool {
    const SHAPE: Shape = Shape::Boolean;
    const WHAT: &'static str = "a boolean";
    const REMEDY: &'static str = "write true or false";

    /// The spellings that Ansible takes.
    fn read(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "y" | "t" | "1" | "1.0" => Some(true),
            "false" | "no" | "off" | "n" | "f" | "0" | "0.0" => Some(false),
            _ => None,
        }
    }
}

macro_rules! from_str {
    ($($type:ty: $shape:ident, $what:literal, $remedy:literal;)*) => {$(
        impl Scalar for $type {
            const SHAPE: Shape = Shape::$shape;
            const WHAT: &'static str = $what;
            const REMEDY: &'static str = $remedy;

            fn read(text: &str) -> Option<Self> {
                text.strip_suffix(".0").and_then(|whole| whole.parse().ok()).or_else(|| text.parse().ok())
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

/// Declares a string that must pass a check.
macro_rules! checked {
    ($(#[$doc:meta])* $name:ident, $what:literal, $remedy:literal, |$text:ident| $read:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name(pub String);

        spelled!($name, |this| this.0);

        impl Scalar for $name {
            const WHAT: &'static str = $what;
            const REMEDY: &'static str = $remedy;

            fn read($text: &str) -> Option<Self> {
                $read.map(|text| Self(text.to_string()))
            }
        }
    };
}

fn made_of(text: &str, punctuation: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// Podman's rule for names, kept short enough for a unit name and a file name.
pub fn is_name(text: &str) -> bool {
    made_of(text, "_.-") && text.len() <= 180
}

checked!(
    Name,
    "a usable name",
    "use letters, digits, `_`, `.` and `-`",
    |text| is_name(text).then_some(text)
);
checked!(
    Image,
    "an image name",
    "write it as registry/name:tag",
    |text| {
        let text = text.strip_prefix("docker://").unwrap_or(text);
        (made_of(text, "_.-/:@[]") && !text.ends_with([':', '/', '@'])).then_some(text)
    }
);
checked!(
    AbsolutePath,
    "an absolute path",
    "start it with /",
    |text| text.starts_with('/').then_some(text)
);
checked!(
    /// `.service` is added to a name that has no unit type, as paunch did.
    UnitName, "a systemd unit name", "write one unit per item, such as openvswitch.service", |text| {
    const TYPES: [&str; 11] =
        ["service", "socket", "target", "mount", "automount", "device", "path", "timer", "slice", "scope", "swap"];
    let typed = text.rsplit_once('.').is_some_and(|(_, suffix)| TYPES.contains(&suffix));
    (made_of(text, "_.-@:\\") && !text.ends_with('\\'))
        .then(|| if typed { text.to_owned() } else { format!("{text}.service") })
});
checked!(CpuSet, "a list of CPUs", "write it as 0-3,8", |text| {
    (text == "all" || text.chars().all(|c| c.is_ascii_digit() || ",-".contains(c))).then_some(text)
});
checked!(
    Capability,
    "a capability",
    "write one per item, such as NET_ADMIN",
    |text| {
        let upper = text.to_ascii_uppercase();
        made_of(text, "_")
            .then(|| upper.trim_start_matches("CAP_").to_owned())
            .filter(|name| made_of(name, "_"))
    }
);
checked!(
    MacAddress,
    "a MAC address",
    "write it as 92:d0:c6:0a:29:33",
    |text| {
        let is_byte = |part: &str| part.len() == 2 && u8::from_str_radix(part, 16).is_ok();
        (text.len() == 17 && text.split(':').all(is_byte)).then_some(text)
    }
);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span(pub Duration);

spelled!(Span, |this| match this.0.subsec_millis() {
    0 => format!("{}s", this.0.as_secs()),
    _ => format!("{}ms", this.0.as_millis()),
});

impl Scalar for Span {
    const SHAPE: Shape = Shape::Duration;
    const WHAT: &'static str = "a duration of up to a year";
    const REMEDY: &'static str = "write seconds, or a duration such as 500ms, 30s or 1m30s";

    fn read(text: &str) -> Option<Self> {
        let duration = match text.parse::<f64>() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
            // Podman's word for a healthcheck with no timer.
            Err(_) if text == "disable" => Duration::ZERO,
            Err(_) => humantime::parse_duration(text).ok()?,
        };
        let milliseconds = u64::try_from((duration.as_micros() + 500) / 1000).ok()?;
        (milliseconds <= 366 * 86_400_000).then(|| Self(Duration::from_millis(milliseconds)))
    }
}

/// Bytes; -1 is unlimited.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub i64);

spelled!(Size, |this| this.0);

impl Scalar for Size {
    const SHAPE: Shape = Shape::Size;
    const WHAT: &'static str = "a size";
    const REMEDY: &'static str = "write bytes, or a size such as 512m or 2g";

    fn read(text: &str) -> Option<Self> {
        if text == "-1" {
            return Some(Self(-1));
        }
        let lower = text.to_ascii_lowercase();
        let (number, unit) = lower.split_at(
            lower
                .find(|c: char| c.is_ascii_alphabetic())
                .unwrap_or(lower.len()),
        );
        let unit = unit
            .strip_suffix("ib")
            .or_else(|| unit.strip_suffix('b'))
            .unwrap_or(unit);
        let power = ["", "k", "m", "g", "t"]
            .iter()
            .position(|known| *known == unit)?;
        let bytes = number.trim().parse::<f64>().ok()? * 1024_f64.powi(power as i32);
        (0.0..9e15).contains(&bytes).then_some(Self(bytes as i64))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cpus(pub f64);

spelled!(Cpus, |this| this.0);

impl Scalar for Cpus {
    const SHAPE: Shape = Shape::Number;
    const WHAT: &'static str = "a number of CPUs";
    const REMEDY: &'static str = "write a number such as 1.5";

    fn read(text: &str) -> Option<Self> {
        text.parse()
            .ok()
            .filter(|cpus| (0.0..1e6).contains(cpus))
            .map(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Signal(pub u8);

/// Linux's signals from 1, as numbered on x86, Arm, POWER and s390x.
const SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];
const FIRST_REAL_TIME_SIGNAL: u8 = 34;

spelled!(Signal, |this| SIGNALS
    .get(usize::from(this.0) - 1)
    .map_or(this.0.to_string(), |name| name.to_string()));

impl Scalar for Signal {
    const WHAT: &'static str = "a signal";
    const REMEDY: &'static str = "write a name such as SIGTERM, or a number";

    fn read(text: &str) -> Option<Self> {
        let upper = text.to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        let number = match (
            SIGNALS.iter().position(|known| *known == name),
            name.strip_prefix("RTMIN"),
        ) {
            (Some(index), _) => index as u8 + 1,
            (_, Some("")) => FIRST_REAL_TIME_SIGNAL,
            (_, Some(offset)) => FIRST_REAL_TIME_SIGNAL.checked_add(offset.parse().ok()?)?,
            _ => name.parse().ok()?,
        };
        (1..=64).contains(&number).then_some(Self(number))
    }
}

/// Declares an enum read from fixed words. The first word of each variant is the canonical one.
macro_rules! choice {
    ($($name:ident { $($variant:ident = $word:literal $(| $alias:literal)*),* $(,)? })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),* }

        spelled!($name, |this| match this { $($name::$variant => $word),* });

        impl Scalar for $name {
            const SHAPE: Shape = Shape::Choice(&[$($word, $($alias,)*)*]);
            const WHAT: &'static str = "a value that this key takes";
            const REMEDY: &'static str = concat!("write one of:", $(" ", $word),*);

            fn read(text: &str) -> Option<Self> {
                // Podman's `on-failure:3` is a job here like any other, whatever its count.
                match if text.starts_with("on-failure:") { "on-failure" } else { text }.to_ascii_lowercase().as_str() {
                    $($word $(| $alias)* => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    )*};
}

choice! {
    Verb { Run = "run" | "create", Exec = "exec", Restart = "restart", Reload = "reload", Flush = "flush_handlers" }
    Restart {
        Always = "always" | "unless-stopped",
        Never = "never" | "no" | "none" | "false",
        OnFailure = "on-failure",
    }
    RunPolicy { Once = "once", Always = "always" }
    Converge { All = "all", Any = "any" }
    When { Success = "success", Healthy = "healthy", Failure = "failure", Always = "always" }
    OnUnhealthy { Report = "report", Restart = "restart" }
    KillMode { ControlGroup = "control-group", Mixed = "mixed", Process = "process", None = "none" }
    LogDriver { File = "k8s-file" | "json-file", Journald = "journald", None = "none" }
    CgroupsMode { Enabled = "enabled", Disabled = "disabled", NoConmon = "no-conmon", Split = "split" }
    SystemdMode { True = "true", False = "false", Always = "always" }
    ImageVolume { Anonymous = "anonymous" | "bind", Tmpfs = "tmpfs", Ignore = "ignore" }
}
