//! Podman's version, and the keys that an older one ignores.

use std::fmt;

use crate::spec::settings::{Key, Settings};

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Version(pub u32, pub u32);

/// The keys that are newer than the oldest Podman that is supported.
const INTRODUCED: [(&str, Version); 5] = [
    ("hosts_file", Version(5, 3)),
    ("health_log_destination", Version(5, 3)),
    ("health_max_log_count", Version(5, 3)),
    ("health_max_log_size", Version(5, 3)),
    ("no_hostname", Version(5, 4)),
];

impl Version {
    /// Reads the start of a version such as `5.4.2-dev`.
    pub fn read(text: &str) -> Option<Self> {
        let mut parts = text.split('.');
        let major = parts.next()?.parse().ok()?;
        let minor = parts.next()?.parse().ok()?;
        Some(Self(major, minor))
    }

    /// A warning for each key that is set and that this version does not know.
    pub fn ignored_keys(self, settings: &Settings) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, since) in INTRODUCED {
            if self < since && Key::named(name).is_some_and(|key| key.is_set(settings)) {
                warnings.push(format!(
                    "Podman {self} ignores `{name}`, which needs {since}"
                ));
            }
        }
        warnings
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.0, self.1)
    }
}
