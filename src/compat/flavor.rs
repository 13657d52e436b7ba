//! The conventions of each tool that this one replaces.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum FlavorName {
    #[default]
    Tripleo,
    Edpm,
}

#[derive(Debug, PartialEq)]
pub struct Flavor {
    /// The default `config_id`, and the start of the shutdown unit's name.
    pub name: &'static str,
    pub managed_by: &'static str,
    /// Other `managed_by` values that count as ours. A final `*` matches any ending.
    also_recognised: &'static [&'static str],
    pub unit_prefix: &'static str,
    pub logs_to_journal: bool,
    pub hash_variable: &'static str,
    pub hash_source: HashSource,
    pub overrides_are_patterns: bool,
    /// Where the original put its shutdown units; presets go in this path with `-preset` added.
    pub shutdown_unit_dir: &'static str,
}

#[derive(Debug, PartialEq)]
pub enum HashSource {
    /// A `.md5sum` file beside each mounted child of these directories. This reproduces the original's value.
    ChecksumFiles { parents: &'static [&'static str] },
    /// The content of each mount below this directory. The original's value depended on directory order.
    Content { below: &'static str },
}

pub static FLAVORS: [&Flavor; 2] = [&TRIPLEO, &EDPM];

static TRIPLEO: Flavor = Flavor {
    name: "tripleo",
    managed_by: "tripleo_ansible",
    also_recognised: &["tripleo-*", "tripleo_*", "paunch"],
    unit_prefix: "tripleo_",
    logs_to_journal: false,
    hash_variable: "TRIPLEO_CONFIG_HASH",
    hash_source: HashSource::ChecksumFiles {
        parents: &[
            "/var/lib/config-data/puppet-generated",
            "/var/lib/config-data",
        ],
    },
    overrides_are_patterns: false,
    shutdown_unit_dir: "/usr/lib/systemd/system",
};

static EDPM: Flavor = Flavor {
    name: "edpm",
    managed_by: "edpm_ansible",
    also_recognised: &[],
    unit_prefix: "edpm_",
    logs_to_journal: true,
    hash_variable: "EDPM_CONFIG_HASH",
    hash_source: HashSource::Content {
        below: "/var/lib/openstack",
    },
    overrides_are_patterns: true,
    shutdown_unit_dir: "/etc/systemd/system",
};

/// Whether it is named as some flavor names a container's unit.
pub fn is_container_unit(unit: &str) -> bool {
    container_of(unit).is_some()
}

/// The container that this unit runs, under any flavor.
pub fn container_of(unit: &str) -> Option<&str> {
    FLAVORS.iter().find_map(|flavor| flavor.container_of(unit))
}

impl FlavorName {
    pub fn table(self) -> &'static Flavor {
        match self {
            Self::Tripleo => &TRIPLEO,
            Self::Edpm => &EDPM,
        }
    }
}

impl Flavor {
    pub fn recognising(managed_by: &str) -> Option<&'static Flavor> {
        let matches = |pattern: &&str| match pattern.strip_suffix('*') {
            Some(prefix) => managed_by.starts_with(prefix),
            None => managed_by == *pattern,
        };
        FLAVORS.into_iter().find(|flavor| {
            flavor.managed_by == managed_by || flavor.also_recognised.iter().any(matches)
        })
    }

    pub fn unit(&self, container: &str) -> String {
        format!("{}{container}.service", self.unit_prefix)
    }

    /// The container that a unit of this flavor runs.
    pub fn container_of<'a>(&self, unit: &'a str) -> Option<&'a str> {
        unit.strip_prefix(self.unit_prefix)?
            .strip_suffix(".service")
    }

    pub fn shutdown_unit(&self) -> String {
        format!("{}-container-shutdown.service", self.name)
    }

    pub fn default_config_id(&self, step: Option<u32>) -> String {
        step.map_or_else(
            || self.name.to_owned(),
            |number| format!("{}_step{number}", self.name),
        )
    }
}
