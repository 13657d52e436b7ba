//! The conventions of each tool that this one replaces, and its own.

use serde::{Deserialize, Serialize};

/// The value of `--flavor`: whose conventions to follow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum FlavorName {
    #[default]
    Tripleo,
    Edpm,
    Plain,
}

/// How one role names, labels and logs its containers.
#[derive(Debug, PartialEq)]
pub struct Flavor {
    /// The start of the shutdown unit's name, and of a role's default `config_id`.
    pub name: &'static str,
    /// The `managed_by` label of new containers.
    pub managed_by: &'static str,
    /// Other `managed_by` values that count as ours. A final `*` matches any ending.
    also_recognised: &'static [&'static str],
    /// What comes before a container's name in the name of its unit.
    pub unit_prefix: &'static str,
    /// Whether it follows no role. Its default `config_id` is then the directory's name, and a
    /// unit with its prefix may be another program's.
    pub is_plain: bool,
    /// Whether containers log to the journal by default, and not to files.
    pub logs_to_journal: bool,
    /// The environment variable in which the original kept the config hash.
    pub hash_variable: &'static str,
    pub hash_source: HashSource,
    /// Whether the names in overrides are regular expressions.
    pub overrides_are_patterns: bool,
    /// Where the original put its shutdown units; presets go in this path with `-preset` added.
    pub shutdown_unit_dir: &'static str,
}

/// What a config hash is made from.
#[derive(Debug, PartialEq)]
pub enum HashSource {
    /// A `.md5sum` file beside each mounted child of these directories.
    ChecksumFiles { parents: &'static [&'static str] },
    /// The files of each service's configuration directory, which depends on the release.
    Content,
}

/// Every flavor.
pub static FLAVORS: [&Flavor; 3] = [&TRIPLEO, &EDPM, &PLAIN];

static TRIPLEO: Flavor = Flavor {
    name: "tripleo",
    managed_by: "tripleo_ansible",
    also_recognised: &["tripleo-*", "tripleo_*", "paunch"],
    unit_prefix: "tripleo_",
    is_plain: false,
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
    is_plain: false,
    logs_to_journal: true,
    hash_variable: "EDPM_CONFIG_HASH",
    hash_source: HashSource::Content,
    overrides_are_patterns: true,
    shutdown_unit_dir: "/etc/systemd/system",
};

static PLAIN: Flavor = Flavor {
    name: "plain",
    managed_by: "container-manage",
    also_recognised: &[],
    unit_prefix: "container-",
    is_plain: true,
    logs_to_journal: true,
    hash_variable: "CONTAINER_MANAGE_CONFIG_HASH",
    hash_source: HashSource::ChecksumFiles { parents: &[] },
    overrides_are_patterns: false,
    shutdown_unit_dir: "/etc/systemd/system",
};

/// The daemon's unit, which no container may have.
pub const DAEMON_UNIT: &str = "container-manage.service";

/// Whether `unit` is named as some flavor names a container's unit.
pub fn is_container_unit(unit: &str) -> bool {
    container_of(unit).is_some()
}

/// The container that this unit runs, under any flavor.
pub fn container_of(unit: &str) -> Option<&str> {
    FLAVORS.iter().find_map(|flavor| flavor.container_of(unit))
}

impl FlavorName {
    /// The conventions that this name stands for.
    pub fn table(self) -> &'static Flavor {
        match self {
            Self::Tripleo => &TRIPLEO,
            Self::Edpm => &EDPM,
            Self::Plain => &PLAIN,
        }
    }
}

impl Flavor {
    /// The flavor that counts a container with this `managed_by` label as its own.
    pub fn recognising(managed_by: &str) -> Option<&'static Flavor> {
        FLAVORS
            .into_iter()
            .find(|flavor| flavor.recognises(managed_by))
    }

    fn recognises(&self, managed_by: &str) -> bool {
        self.managed_by == managed_by
            || self
                .also_recognised
                .iter()
                .any(|pattern| matches_pattern(managed_by, pattern))
    }

    /// The name of a container's unit.
    pub fn unit(&self, container: &str) -> String {
        format!("{}{container}.service", self.unit_prefix)
    }

    /// The container that a unit of this flavor runs.
    pub fn container_of<'a>(&self, unit: &'a str) -> Option<&'a str> {
        // No container's name has an `@`, as that of systemd's `container-getty@1.service` does.
        if unit == DAEMON_UNIT || unit.contains('@') {
            return None;
        }
        unit.strip_prefix(self.unit_prefix)?
            .strip_suffix(".service")
    }

    /// The unit that every container's unit is ordered after, so that shutdown stops them first.
    pub fn shutdown_unit(&self) -> String {
        format!("{}-container-shutdown.service", self.name)
    }

    /// The `config_id` of a step that is given none. `stack` is the name of its directory, or for a
    /// `step_N` that of the tree, and `step` is that N.
    pub fn default_config_id(&self, stack: &str, step: Option<u32>) -> String {
        let base = if self.is_plain { stack } else { self.name };
        match step {
            Some(number) => format!("{base}_step{number}"),
            None => base.to_owned(),
        }
    }
}

fn matches_pattern(text: &str, pattern: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => text.starts_with(prefix),
        None => text == pattern,
    }
}
