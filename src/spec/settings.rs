//! Reads a tree into the typed settings that `keys` declares, and spells and compares them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value as Json;

use super::fingerprint::sha256;
use super::secrets::Secrets;

pub use super::keys::{Effect, Key, Settings};
use super::keys::{IGNORED, KEYS, NOT_BUILT};
use super::resource::ResourceKind;
use super::values::{
    ConfigFiles, FalseZero, Mount, Namespace, Network, Probe, Restart, Scalar, Setting, Shape,
    Span, Update, Verb, Volume,
};
use crate::syntax::{Member, Node, Problem, Value};

/// What an entry is, as its `action`, `restart` and `kind` keys decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    /// A container that a systemd unit keeps running.
    Service,
    /// A container that runs to its end.
    Job,
    /// A command in another container.
    Exec,
    /// A handler that restarts a service.
    Restart,
    /// A handler that reloads a service.
    Reload,
    /// A point at which queued handlers run.
    Flush,
    /// A Podman network.
    Network,
    /// A named volume.
    Volume,
    /// A Podman secret.
    Secret,
    /// A unit that Podman's generator makes of a Quadlet file.
    Quadlet,
}

impl From<ResourceKind> for Kind {
    fn from(kind: ResourceKind) -> Self {
        match kind {
            ResourceKind::Network => Self::Network,
            ResourceKind::Volume => Self::Volume,
            ResourceKind::Secret => Self::Secret,
        }
    }
}

/// What is wrong with one definition.
#[derive(Default)]
pub struct Findings {
    /// Faults that keep it from being applied.
    pub errors: Vec<Problem>,
    /// Likely mistakes that do not.
    pub warnings: Vec<Problem>,
    /// Whether a misspelt key is only a warning. The original ignores it, and ships one.
    pub forgives_typos: bool,
}

impl Settings {
    /// Reads what it can of a definition, and adds the rest to `findings`.
    pub fn parse(node: &Node, findings: &mut Findings) -> Self {
        let mut settings = Self::default();
        let Some(members) = node.members() else {
            let message = format!("a definition is a mapping of keys, not {}", node.describe());
            let remedy = "write at least {\"image\": \"...\"}";
            findings.errors.push(Problem::new(node.at, message, remedy));
            return settings;
        };
        let mut nested = Self::default();
        for member in members {
            match (member.key.as_str(), &member.value.value) {
                ("healthcheck", Value::Map(parts)) => nested.read_healthcheck(parts, findings),
                ("healthcheck", Value::Bool(false)) => nested.healthcheck = Probe::disabled(),
                ("entrypoint", Value::List(words)) if words.is_empty() => {
                    settings.entrypoint.0 = vec![String::new()];
                }
                ("files" | "schedule", _) => {}
                _ => settings.read_key(&member.key, member, findings),
            }
        }
        for member in members {
            settings.read_if_it_applies(member, findings);
        }
        settings.fill_healthcheck_from(&nested, findings);
        settings.normalise();
        settings
    }

    /// Reads `files` or `schedule`, once the kind is known. The roles ignore both, so where they
    /// can mean nothing they are only a warning.
    fn read_if_it_applies(&mut self, member: &Member, findings: &mut Findings) {
        let is_container = matches!(self.kind(), Kind::Service | Kind::Job);
        let (applies, remedy) = match member.key.as_str() {
            "files" => (
                is_container && ConfigFiles::is_meant(&member.value),
                "give a container `files: {/PATH: {source: FILE}}`, or remove it",
            ),
            "schedule" => (
                self.kind() == Kind::Job,
                "only a job can have one: leave out `restart` and `action`",
            ),
            _ => return,
        };
        let is_empty =
            member.value.is_null() || member.value.members().is_some_and(<[_]>::is_empty);
        if applies {
            self.read_key(&member.key, member, findings);
        } else if !is_empty {
            let message = format!("`{}` is ignored", member.key);
            let problem = Problem::new(member.at, message, remedy);
            findings.warnings.push(problem);
        }
    }

    /// Reads the value of `member` into the key that `name` spells.
    fn read_key(&mut self, name: &str, member: &Member, findings: &mut Findings) {
        let Some(key) = Key::named(name) else {
            report_unknown(name, member.at, findings);
            return;
        };
        if member.value.is_null() {
            return;
        }
        let earlier = (key.value)(self);
        for mut problem in self.read_value(key, &member.value) {
            problem.message = format!("{name}: {}", problem.message);
            findings.errors.push(problem);
        }
        if earlier.is_some() && earlier != (key.value)(self) {
            let message = format!(
                "`{}` sets `{}` a second time, to another value",
                member.key, key.name
            );
            let remedy = "keep one of the two spellings";
            findings
                .errors
                .push(Problem::new(member.at, message, remedy));
        }
    }

    /// Sets one key, and returns what is wrong with the value.
    fn read_value(&mut self, key: &Key, node: &Node) -> Vec<Problem> {
        let mut problems = Vec::new();
        if key.shape == Shape::Duration
            && let Some(text) = node.scalar()
            && let Some(false_zero) = FalseZero::of(text.trim())
        {
            // Even where it is refused, it reads as zero. A legacy label may hold it, and must
            // still match its file once that says 0.
            let zero = Node::unplaced(Value::Number("0".to_owned()));
            (key.read)(self, &zero, &mut problems);
            if let Err(problem) = check_false_zero(key, false_zero, node.at) {
                problems.push(problem);
            }
        } else {
            (key.read)(self, node, &mut problems);
        }
        problems
    }

    /// Reads the mapping form of `healthcheck`.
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

    /// Takes from the `healthcheck` mapping what no outer key has set. The outer key wins, because
    /// the original reads `check_interval` and ignores `healthcheck.interval`.
    fn fill_healthcheck_from(&mut self, nested: &Self, findings: &mut Findings) {
        for key in KEYS {
            if key.name.starts_with("healthcheck")
                && !key.is_set(self)
                && let Some(value) = (key.value)(nested)
            {
                (key.read)(self, &Node::from(&value), &mut findings.errors);
            }
        }
    }

    /// Removes differences that mean nothing.
    fn normalise(&mut self) {
        self.cpuset_cpus.take_if(|cpus| cpus.0 == "all");
        self.cpuset_mems.take_if(|nodes| nodes.0 == "all");
        self.update.take_if(|it| *it == Update::StopFirst);
        self.action.take_if(|verb| *verb == Verb::Run);
        if self.no_healthcheck && !self.healthcheck.is_active() {
            self.no_healthcheck = false;
            self.healthcheck = Probe::disabled();
        }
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

    /// Identifies what they say. Holds and records store it, so it never changes.
    pub fn digest(&self) -> String {
        sha256(serde_json::json!(self).to_string())
    }

    /// The kind of entry that these settings make.
    pub fn kind(&self) -> Kind {
        match (self.action, self.restart) {
            (Some(Verb::Exec), _) => Kind::Exec,
            (Some(Verb::Restart), _) => Kind::Restart,
            (Some(Verb::Reload), _) => Kind::Reload,
            (Some(Verb::Flush), _) => Kind::Flush,
            (_, Some(Restart::Always)) => Kind::Service,
            _ => Kind::Job,
        }
    }

    /// The same, with these values masked in its commands and labels, and the passwords that its commands name.
    pub fn masked(mut self, values: &[String], secrets: Secrets) -> Self {
        let mut texts = Vec::from_iter(
            self.labels
                .0
                .values_mut()
                .chain(self.annotations.0.values_mut()),
        );
        for words in [
            &mut self.command.0,
            &mut self.entrypoint.0,
            &mut self.healthcheck.0,
        ] {
            secrets.mask_command(words);
            texts.extend(words);
        }
        for text in texts.into_iter().filter(|_| !values.is_empty()) {
            *text = secrets.mask(text, values);
        }
        self
    }

    /// Whether it is a service of which two copies may run at once.
    pub fn starts_first(&self) -> bool {
        self.update == Some(Update::StartFirst) && self.kind() == Kind::Service
    }

    /// The value of `detach`, which is true by default.
    pub fn is_detached(&self) -> bool {
        self.detach.unwrap_or(true)
    }

    /// The volume that puts `healthcheck_mount` over the directory of the probe's program.
    pub fn probe_volume(&self) -> Option<Volume> {
        let source = self.healthcheck_mount.as_ref()?;
        let program = self.healthcheck.0.get(1)?.split_whitespace().next()?;
        let (directory, _) = program.rsplit_once('/')?;
        Volume::read(&format!("{source}:{directory}:ro,z"))
    }

    /// Every mount, from whichever key.
    pub fn all_mounts(&self) -> Vec<Mount> {
        let mut mounts: Vec<Mount> = self.volumes.iter().map(|volume| volume.0.clone()).collect();
        if let Some(volume) = self.probe_volume() {
            mounts.push(volume.0);
        }
        mounts.extend(self.mounts.iter().map(|long| long.mount.clone()));
        mounts.extend(self.tmpfs.iter().map(|tmpfs| tmpfs.0.clone()));
        mounts
    }

    /// The containers whose namespaces or volumes this one uses.
    pub fn shares(&self) -> impl Iterator<Item = &str> {
        let volume_owners = self
            .volumes_from
            .iter()
            .map(|source| source.container.as_str());
        self.namespace_owners().chain(volume_owners)
    }

    /// Whether this container joins a namespace of `owner`.
    pub fn is_guest_of(&self, owner: &str) -> bool {
        self.namespace_owners().any(|name| name == owner)
    }

    /// The containers whose namespaces this one joins, once for each namespace.
    pub fn namespace_owners(&self) -> impl Iterator<Item = &str> {
        let networks = self.net.iter().filter_map(|network| match network {
            Network::Namespace(namespace) => Some(namespace),
            Network::Named(..) => None,
        });
        let others = [
            &self.pid,
            &self.ipc,
            &self.uts,
            &self.cgroupns,
            &self.userns,
        ];
        let namespaces = networks.chain(others.into_iter().flatten());
        namespaces.filter_map(|namespace| match namespace {
            Namespace::Container(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// The networks that it joins, by name.
    pub fn networks(&self) -> impl Iterator<Item = &String> {
        self.net.iter().flat_map(|network| match network {
            Network::Named(names, _) => names.as_slice(),
            Network::Namespace(_) => &[],
        })
    }

    /// Whether it names its MAC address on any network.
    pub fn has_fixed_mac(&self) -> bool {
        let names_one =
            |network: &Network| matches!(network, Network::Named(_, it) if it.mac.is_some());
        self.mac_address.is_some() || self.net.iter().any(names_one)
    }

    /// The networks on which it names its address, each with that.
    pub fn networks_with_fixed_address(&self) -> Vec<(&String, IpAddr)> {
        let mut found = Vec::from_iter(self.networks().next().zip(self.ip));
        for network in &self.net {
            if let Network::Named(names, attachment) = network {
                found.extend(names.first().zip(attachment.ips.first().copied()));
            }
        }
        found
    }

    /// The networks on which Podman chooses its address, and where others find it by name. Each has
    /// the options with which `podman network connect` attaches it as these settings ask.
    pub fn networks_with_free_address(&self) -> Vec<(&String, Vec<String>)> {
        let mut found = Vec::new();
        let mut is_first = true;
        for network in &self.net {
            let Network::Named(names, attachment) = network else {
                continue;
            };
            for name in names {
                let is_first = std::mem::take(&mut is_first);
                let is_fixed = !attachment.ips.is_empty() || (is_first && self.ip.is_some());
                if is_fixed || name == "bridge" || !attachment.interface.is_empty() {
                    continue;
                }
                let aliases = attachment.aliases.iter().chain(&self.network_aliases);
                let mut options = Vec::from_iter(aliases.map(|it| format!("--alias={it}")));
                let mac = attachment
                    .mac
                    .as_ref()
                    .or(self.mac_address.as_ref().filter(|_| is_first));
                options.extend(mac.map(|it| format!("--mac-address={it}")));
                found.push((name, options));
            }
        }
        found
    }

    /// The canonical value of each key that is set and passes the filter.
    pub fn canonical(&self, filter: impl Fn(&Key) -> bool) -> BTreeMap<&'static str, Json> {
        let mut values = BTreeMap::new();
        for key in KEYS {
            if filter(key)
                && let Some(value) = (key.value)(self)
            {
                values.insert(key.name, value);
            }
        }
        values
    }

    /// Whether `key` is built into this container.
    ///
    /// Nobody may be there when a detached job's time is up, so that includes its `timeout`.
    pub fn is_shaped_by(&self, key: &Key) -> bool {
        key.shapes_container()
            || (key.name == "timeout" && self.kind() == Kind::Job && self.is_detached())
    }

    /// Whether it has a network of its own, without which published ports mean nothing.
    pub fn can_publish_ports(&self) -> bool {
        match self.net.first() {
            Some(Network::Namespace(Namespace::Container(_))) => false,
            Some(Network::Namespace(Namespace::Mode(mode))) => mode != "host" && mode != "none",
            _ => true,
        }
    }

    /// Every key that differs. Variables are named one by one.
    pub fn all_differences(&self, other: &Self) -> Vec<String> {
        self.differences_by(other, |settings, key| (key.value)(settings))
    }

    /// The keys that shape a container and differ. Variables are named one by one.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        self.differences_by(other, Self::shaping_value)
    }

    fn shaping_value(&self, key: &Key) -> Option<Json> {
        if !self.is_shaped_by(key) {
            return None;
        }
        (key.value)(self)
    }

    fn differences_by(&self, other: &Self, value: fn(&Self, &Key) -> Option<Json>) -> Vec<String> {
        let mut names = Vec::new();
        for key in KEYS {
            if key.name != "environment" && value(self, key) != value(other, key) {
                names.push(key.name.to_owned());
            }
        }
        for variable in differing_keys(&self.environment.0, &other.environment.0) {
            names.push(format!("environment.{variable}"));
        }
        names
    }
}

/// The keys whose values differ, or that only one of the maps has. Those of `a` come first.
pub fn differing_keys<'a>(
    a: &'a BTreeMap<String, String>,
    b: &'a BTreeMap<String, String>,
) -> Vec<&'a String> {
    let changed_or_only_in_a = a.keys().filter(|key| a.get(*key) != b.get(*key));
    let only_in_b = b.keys().filter(|key| !a.contains_key(*key));
    changed_or_only_in_a.chain(only_in_b).collect()
}

/// Refuses a duration that only looks like zero, except `disable` for the healthcheck interval.
fn check_false_zero(key: &Key, false_zero: FalseZero, at: usize) -> Result<(), Problem> {
    let message = match false_zero {
        FalseZero::Disable if key.name == "healthcheck_interval" => return Ok(()),
        FalseZero::Disable => "only a healthcheck's interval can be `disable`",
        FalseZero::TooShort => "this is less than a millisecond",
    };
    let remedy = match key.name {
        "timeout" => "write 0 for no limit, or a duration such as 30s",
        "stop_grace_period" => "write a duration such as 30s, or 0 to kill without waiting",
        _ => Span::REMEDY,
    };
    Err(Problem::new(at, message, remedy))
}

/// Reports a key that is not in the table. It is an error if it was probably meant to have effect.
fn report_unknown(name: &str, at: usize, findings: &mut Findings) {
    if IGNORED.contains(&name) || name.starts_with("x-") {
        return;
    }
    if NOT_BUILT.split_whitespace().any(|option| option == name) {
        let message =
            format!("`{name}` is a podman_container option that container-manage does not support");
        let remedy = "remove it; `container-manage schema` lists the keys";
        findings.errors.push(Problem::new(at, message, remedy));
        return;
    }
    let spellings = KEYS
        .iter()
        .flat_map(|key| std::iter::once(&key.name).chain(key.aliases));
    if let Some(meant) = near_miss(name, spellings.copied()) {
        let remedy = format!("did you mean `{meant}`?");
        if findings.forgives_typos {
            let message = format!("unknown key `{name}` is ignored");
            findings.warnings.push(Problem::new(at, message, remedy));
        } else {
            let message = format!("unknown key `{name}`");
            findings.errors.push(Problem::new(at, message, remedy));
        }
    } else {
        let message = format!("unknown key `{name}` is ignored");
        let remedy = "remove it, or start its name with `x-` to keep it as a note";
        findings.warnings.push(Problem::new(at, message, remedy));
    }
}

/// The candidate that `word` is probably a typo for. Of equally close ones, the first wins.
pub fn near_miss<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.trim().to_ascii_lowercase().replace('-', "_");
    let max_edits = if word.len() > 6 { 2 } else { 1 };
    let mut closest = None;
    let mut fewest_edits = max_edits + 1;
    for candidate in candidates {
        if candidate.len().abs_diff(word.len()) > max_edits {
            continue;
        }
        let edits = strsim::osa_distance(&word, &candidate.replace('-', "_"));
        if edits < fewest_edits {
            fewest_edits = edits;
            closest = Some(candidate);
        }
    }
    closest
}

impl Serialize for Settings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.canonical(|_| true).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = Json::deserialize(deserializer)?;
        let mut findings = Findings::default();
        let settings = Self::parse(&Node::from(&stored), &mut findings);
        match findings.errors.first() {
            Some(problem) => Err(serde::de::Error::custom(&problem.message)),
            None => Ok(settings),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Labels are read as this does: whatever the findings.
    #[test]
    fn a_false_zero_in_a_legacy_label_equals_a_stored_zero() {
        for key in KEYS.iter().filter(|key| key.shape == Shape::Duration) {
            let stored: Settings = serde_json::from_value(json!({key.name: "0s"})).unwrap();
            for text in ["disable", "100us", "0.0001"] {
                let label = Node::from(&json!({key.name: text}));
                let labelled = Settings::parse(&label, &mut Findings::default());
                assert_eq!(labelled, stored, "{}: {text}", key.name);
                assert_eq!(json!(labelled), json!({key.name: "0s"}));
            }
        }
    }
}
