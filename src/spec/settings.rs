//! Reads a tree into the typed settings that `keys` declares, and spells them canonically.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value as Json;

use super::definition::Kind;
pub use super::keys::Settings;
use super::keys::{IGNORED, KEYS, NOT_BUILT};
use super::values::{Mount, Namespace, Network, Probe, Scalar, Setting, Shape, Verb, Volume};
use crate::syntax::{Member, Node, Problem, Value};

/// What a change to a key leads to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// The container is replaced.
    Container,
    /// As `Container`, and the key applies to an exec as well.
    Process,
    /// The key names files; their content decides.
    Input,
    /// The unit is rewritten.
    Unit,
    /// Nothing on the node changes.
    Schedule,
}

pub struct Key {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub shape: Shape,
    pub effect: Effect,
    /// Empty if the key has no flag, or one that needs more than the key's own value.
    pub flag: &'static str,
    pub description: &'static str,
    pub(super) read: fn(&mut Settings, &Node, &mut Vec<Problem>),
    pub(super) value: fn(&Settings) -> Option<Json>,
    pub arguments: fn(&Settings) -> Vec<String>,
}

macro_rules! define_keys {
    ($($name:ident [$($alias:ident),*]: $type:ty, $effect:ident, $flag:literal, $description:literal;)*) => {
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct Settings { $(pub $name: $type,)* }

        pub static KEYS: &[super::settings::Key] = &[$(super::settings::Key {
            name: stringify!($name),
            aliases: &[$(stringify!($alias)),*],
            shape: <$type as Setting>::SHAPE,
            effect: super::settings::Effect::$effect,
            flag: $flag,
            description: $description,
            read: |settings, node, problems| settings.$name = Setting::parse(node, problems),
            value: |settings| (settings.$name != <$type>::default()).then(|| settings.$name.canonical()),
            arguments: |settings| settings.$name.arguments(),
        }),*];
    };
}
pub(super) use define_keys;

impl Key {
    pub fn named(name: &str) -> Option<&'static Key> {
        KEYS.iter()
            .find(|key| key.name == name || key.aliases.contains(&name))
    }

    pub fn is_set(&self, settings: &Settings) -> bool {
        (self.value)(settings).is_some()
    }

    pub fn shapes_container(&self) -> bool {
        matches!(self.effect, Effect::Container | Effect::Process)
    }
}

#[derive(Default)]
pub struct Findings {
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

impl Settings {
    /// Reads what it can, and reports the rest.
    pub fn parse(node: &Node, findings: &mut Findings) -> Self {
        let mut settings = Self::default();
        let Some(members) = node.members() else {
            let message = format!("a definition is a mapping of keys, not {}", node.describe());
            findings.errors.push(Problem::new(
                node.at,
                message,
                "write at least {\"image\": \"...\"}",
            ));
            return settings;
        };
        let mut nested = Self::default();
        for member in members {
            match (member.key.as_str(), &member.value.value) {
                ("healthcheck", Value::Map(parts)) => nested.read_healthcheck(parts, findings),
                ("healthcheck", Value::Bool(false)) => nested.healthcheck = Probe::disabled(),
                _ => settings.read_key(&member.key, member, findings),
            }
        }
        // The original reads `check_interval` and ignores `healthcheck.interval`, so the outer key wins.
        for key in KEYS
            .iter()
            .filter(|key| key.name.starts_with("healthcheck"))
        {
            if let Some(value) = (key.value)(&nested).filter(|_| !key.is_set(&settings)) {
                (key.read)(&mut settings, &Node::from(&value), &mut findings.errors);
            }
        }
        settings.normalise();
        settings
    }

    fn read_key(&mut self, name: &str, member: &Member, findings: &mut Findings) {
        let Some(key) = Key::named(name) else {
            return report_unknown(name, member.at, findings);
        };
        if member.value.is_null() {
            return;
        }
        let (earlier, known_errors) = ((key.value)(self), findings.errors.len());
        (key.read)(self, &member.value, &mut findings.errors);
        for problem in &mut findings.errors[known_errors..] {
            problem.message = format!("{name}: {}", problem.message);
        }
        if earlier.is_some() && earlier != (key.value)(self) {
            let message = format!(
                "`{}` sets `{}` a second time, to another value",
                member.key, key.name
            );
            findings.errors.push(Problem::new(
                member.at,
                message,
                "keep one of the two spellings",
            ));
        }
    }

    fn read_healthcheck(&mut self, parts: &[Member], findings: &mut Findings) {
        let mut disabled = false;
        for part in parts {
            match part.key.as_str() {
                "test" => self.read_key("healthcheck", part, findings),
                "disable" => disabled = bool::parse(&part.value, &mut findings.errors),
                other => self.read_key(&format!("healthcheck_{other}"), part, findings),
            }
        }
        if disabled {
            self.healthcheck = Probe::disabled();
        }
    }

    /// Removes differences that mean nothing.
    fn normalise(&mut self) {
        self.cpuset_cpus.take_if(|cpus| cpus.0 == "all");
        self.cpuset_mems.take_if(|nodes| nodes.0 == "all");
        self.action.take_if(|verb| *verb == Verb::Run);
        if let Some(tag) = self.log_tag.take() {
            self.log_opt.0.insert("tag".to_owned(), tag);
        }
        if let Some(size) = self.log_opt.0.remove("max-size") {
            self.log_opt.0.insert("max_size".to_owned(), size);
        }
        // edpm's labels list the probe's mount among the volumes; its files do not.
        if let Some(volume) = self.probe_volume() {
            self.volumes.retain(|other| *other != volume);
        }
    }

    pub fn probe_volume(&self) -> Option<Volume> {
        let program = self.healthcheck.0.get(1)?.split_whitespace().next()?;
        let (directory, _) = program.rsplit_once('/')?;
        Volume::read(&format!(
            "{}:{directory}:ro,z",
            self.healthcheck_mount.as_ref()?
        ))
    }

    pub fn all_mounts(&self) -> Vec<Mount> {
        let volumes = self
            .volumes
            .iter()
            .cloned()
            .chain(self.probe_volume())
            .map(|volume| volume.0);
        let mounts = self.mounts.iter().map(|long| long.mount.clone());
        volumes
            .chain(mounts)
            .chain(self.tmpfs.iter().map(|tmpfs| tmpfs.0.clone()))
            .collect()
    }

    /// The containers whose namespaces or volumes this one uses.
    pub fn shares(&self) -> impl Iterator<Item = &str> {
        self.namespace_owners().chain(
            self.volumes_from
                .iter()
                .map(|source| source.container.as_str()),
        )
    }

    pub fn is_guest_of(&self, owner: &str) -> bool {
        self.namespace_owners().any(|name| name == owner)
    }

    pub fn namespace_owners(&self) -> impl Iterator<Item = &str> {
        let networks = self.net.iter().filter_map(|network| match network {
            Network::Namespace(namespace) => Some(namespace),
            Network::Named(..) => None,
        });
        let namespaces = [
            &self.pid,
            &self.ipc,
            &self.uts,
            &self.cgroupns,
            &self.userns,
        ]
        .into_iter()
        .flatten();
        networks
            .chain(namespaces)
            .filter_map(|namespace| match namespace {
                Namespace::Container(name) => Some(name.as_str()),
                _ => None,
            })
    }

    /// The canonical value of each key that is set and passes the filter.
    pub fn canonical(&self, filter: impl Fn(&Key) -> bool) -> BTreeMap<&'static str, Json> {
        KEYS.iter()
            .filter(|key| filter(key))
            .filter_map(|key| Some((key.name, (key.value)(self)?)))
            .collect()
    }

    /// Nobody may be there when a detached job's time is up, so its `timeout` is built into its container.
    pub fn is_shaped_by(&self, key: &Key) -> bool {
        key.shapes_container()
            || (key.name == "timeout" && self.kind() == Kind::Job && self.is_detached())
    }

    /// Every key that differs. Variables are named one by one.
    pub fn all_differences(&self, other: &Self) -> Vec<String> {
        let keys = KEYS
            .iter()
            .filter(|key| key.name != "environment" && (key.value)(self) != (key.value)(other));
        let variables = differing_keys(&self.environment.0, &other.environment.0);
        keys.map(|key| key.name.to_owned())
            .chain(
                variables
                    .into_iter()
                    .map(|name| format!("environment.{name}")),
            )
            .collect()
    }

    /// The keys that shape a container and differ. Variables are named one by one.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let value = |settings: &Self, key: &Key| {
            settings
                .is_shaped_by(key)
                .then(|| (key.value)(settings))
                .flatten()
        };
        let differs = |key: &&Key| value(self, key) != value(other, key);
        let keys = KEYS
            .iter()
            .filter(differs)
            .filter(|key| key.name != "environment")
            .map(|key| key.name.to_owned());
        let variables = differing_keys(&self.environment.0, &other.environment.0);
        keys.chain(
            variables
                .into_iter()
                .map(|name| format!("environment.{name}")),
        )
        .collect()
    }
}

pub fn differing_keys<'a>(
    a: &'a BTreeMap<String, String>,
    b: &'a BTreeMap<String, String>,
) -> Vec<&'a String> {
    let only_in_b = b.keys().filter(|key| !a.contains_key(*key));
    a.keys()
        .filter(|key| a.get(*key) != b.get(*key))
        .chain(only_in_b)
        .collect()
}

fn report_unknown(name: &str, at: usize, findings: &mut Findings) {
    let known = KEYS
        .iter()
        .flat_map(|key| [&key.name].into_iter().chain(key.aliases))
        .copied();
    if IGNORED.contains(&name) || name.starts_with("x-") {
    } else if NOT_BUILT.split_whitespace().any(|option| option == name) {
        let message =
            format!("`{name}` is a podman_container option that container-manage does not support");
        findings.errors.push(Problem::new(
            at,
            message,
            "remove it; `container-manage schema` lists the keys",
        ));
    } else if let Some(meant) = near_miss(name, known) {
        findings.errors.push(Problem::new(
            at,
            format!("unknown key `{name}`"),
            format!("did you mean `{meant}`?"),
        ));
    } else {
        let remedy = "remove it, or start its name with `x-` to keep it as a note";
        findings.warnings.push(Problem::new(
            at,
            format!("unknown key `{name}` is ignored"),
            remedy,
        ));
    }
}

/// The candidate that `word` is probably a slip for.
pub fn near_miss<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.trim().to_ascii_lowercase().replace('-', "_");
    let allowed = if word.len() > 6 { 2 } else { 1 };
    let close = candidates.filter(|candidate| candidate.len().abs_diff(word.len()) <= allowed);
    let scored = close.map(|candidate| {
        (
            strsim::osa_distance(&word, &candidate.replace('-', "_")),
            candidate,
        )
    });
    scored
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

impl Serialize for Settings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.canonical(|_| true).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut findings = Findings::default();
        let settings = Self::parse(
            &Node::from(&Json::deserialize(deserializer)?),
            &mut findings,
        );
        match findings.errors.first() {
            Some(problem) => Err(serde::de::Error::custom(&problem.message)),
            None => Ok(settings),
        }
    }
}
