//! Networks, volumes and secrets, as a file defines one or as the engine has it.

mod keys;
mod renaming;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use crate::spec::compose;

pub use keys::{RESOURCE_KEYS, Resource, ResourceKey};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value as Json, json};

use super::fingerprint::{PREFIX, sha256};
use super::names::label;
use super::secrets::{HIDDEN, Secrets, names_a_password};
use super::settings::{Findings, Settings, near_miss};
pub use super::values::ResourceKind;
use super::values::{MountSource, Name, Origin, Scalar, Setting, Subnet};
use crate::syntax::{Member, Node, Problem};

/// Where `Resource::unkeyed` is stored. The parser passes over such a key.
const UNKEYED: &str = "x-unkeyed";

/// What tells one resource from all others on a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ResourceId {
    pub kind: ResourceKind,
    /// Its name in Podman.
    pub name: String,
}

impl ResourceId {
    /// The resource of this kind with this name.
    pub fn new(kind: ResourceKind, name: &str) -> Self {
        Self {
            kind,
            name: name.to_owned(),
        }
    }

    /// The networks, named volumes and secrets that a container with these settings uses.
    pub fn used_by(settings: &Settings) -> BTreeSet<Self> {
        let mut used = BTreeSet::new();
        for network in settings.networks() {
            used.insert(Self::new(ResourceKind::Network, network));
        }
        for mount in settings.all_mounts() {
            if let MountSource::Named(name) = &mount.source {
                used.insert(Self::new(ResourceKind::Volume, name));
            }
        }
        for secret in &settings.secrets {
            used.insert(Self::new(ResourceKind::Secret, &secret.source));
        }
        used
    }
}

impl Display for ResourceId {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        write!(formatter, "the {} {}", self.kind, self.name)
    }
}

impl Resource {
    /// Whether a file is about a resource: it has `kind`, and neither an image nor an action.
    pub fn is_meant(tree: &Node) -> bool {
        tree.get("kind").is_some() && tree.get("image").is_none() && tree.get("action").is_none()
    }

    /// Reads what it can of a resource, and adds the rest to `findings`. `file_name` names it
    /// unless it has a `name`. `None` if its kind is unknown.
    pub fn parse(file_name: &str, tree: &Node, findings: &mut Findings) -> Option<Self> {
        let written = tree.get("kind")?;
        let Some(kind) = ResourceKind::read(written.scalar().unwrap_or_default().trim()) else {
            let remedy = "write network, volume or secret, or give a container an `image`";
            let problem = Problem::new(written.at, "this is no kind of resource", remedy);
            findings.errors.push(problem);
            return None;
        };
        let mut resource = Self::new(ResourceId::new(kind, file_name));
        for member in tree.members().unwrap_or_default() {
            resource.read_key(member, findings);
        }
        resource.take_owner_from_options();
        Some(resource)
    }

    fn read_key(&mut self, member: &Member, findings: &mut Findings) {
        let name = member.key.as_str();
        if name == "kind" || name == "$schema" || name.starts_with("x-") || member.value.is_null() {
            return;
        }
        let mut problems = Vec::new();
        if name == "name" {
            if let Some(Name(own)) = Setting::parse(&member.value, &mut problems) {
                self.id.name = own;
            }
        } else if let Some(key) = self.keys().find(|key| key.name == name) {
            (key.read)(self, &member.value, &mut problems);
        } else {
            findings.errors.push(self.unknown_key(member));
        }
        for mut problem in problems {
            problem.message = format!("{name}: {}", problem.message);
            findings.errors.push(problem);
        }
    }

    fn unknown_key(&self, member: &Member) -> Problem {
        let names: Vec<&str> = self.keys().map(|key| key.name).collect();
        let remedy = match near_miss(&member.key, names.iter().copied()) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!("its keys are name, {}", names.join(", ")),
        };
        let message = format!("a {} has no key `{}`", self.id.kind, member.key);
        Problem::new(member.at, message, remedy)
    }

    /// The keys that its kind has.
    pub fn keys(&self) -> impl Iterator<Item = &'static ResourceKey> + use<> {
        let kind = self.id.kind;
        let all = RESOURCE_KEYS.iter();
        all.filter(move |key| key.kinds.contains(&kind))
    }

    /// Podman takes a volume's owner among its mount options, so it may be written there too.
    pub fn take_owner_from_options(&mut self) {
        let Some(written) = self.options.0.remove("o") else {
            return;
        };
        let mut rest = Vec::new();
        for option in written.split(',') {
            match option.split_once('=').map(|(key, id)| (key, id.parse())) {
                Some(("uid", Ok(id))) => self.uid = self.uid.or(Some(id)),
                Some(("gid", Ok(id))) => self.gid = self.gid.or(Some(id)),
                _ => rest.push(option),
            }
        }
        if !rest.is_empty() {
            self.options.0.insert("o".to_owned(), rest.join(","));
        }
    }

    /// Its driver's options, with a volume's owner among them.
    pub fn driver_options(&self) -> BTreeMap<String, String> {
        let mut options = self.options.0.clone();
        let mut mount_options = Vec::from_iter(options.remove("o"));
        mount_options.extend(self.uid.map(|id| format!("uid={id}")));
        mount_options.extend(self.gid.map(|id| format!("gid={id}")));
        if !mount_options.is_empty() {
            options.insert("o".to_owned(), mount_options.join(","));
        }
        options
    }

    /// The same without the passwords among its options, unless those are shown.
    pub fn as_shown(&self, secrets: Secrets) -> Self {
        let mut shown = self.clone();
        for (name, value) in &mut shown.options.0 {
            if secrets == Secrets::Hidden && names_a_password(name) {
                HIDDEN.clone_into(value);
            }
            *value = secrets.mask_options(value);
        }
        shown
    }

    /// Where a secret's value comes from.
    pub fn origin(&self) -> Option<Origin> {
        let inline = self.value.clone().map(Origin::Inline);
        inline.or(self.file.clone().map(Origin::Path))
    }

    /// The canonical value of each key that is set, without a secret's value.
    pub fn canonical(&self) -> BTreeMap<&'static str, Json> {
        let mut values = BTreeMap::new();
        values.insert("kind", self.id.kind.to_string().into());
        values.insert("name", self.id.name.as_str().into());
        for key in self.keys().filter(|key| key.name != "value") {
            values.extend((key.value)(self).map(|value| (key.name, value)));
        }
        values
    }

    /// The digest of its keys, which it carries in a label. A secret's value is no part of it.
    pub fn fingerprint(&self) -> String {
        format!("{PREFIX}{}", sha256(json!(self.canonical()).to_string()))
    }

    /// The keys in which the engine's resource is not as this one asks. What Podman chooses when a
    /// key is not set is no difference. Unless `is_exact`, further options and labels are none
    /// either.
    pub fn differences(&self, found: &Self, is_exact: bool) -> Vec<String> {
        let mut labels = found.labels.0.clone();
        let mut own_labels = self.labels.0.clone();
        // Each Compose program marks what it makes in its own way.
        for all in [&mut labels, &mut own_labels] {
            all.retain(|key, _| {
                !label::RESERVED.contains(&key.as_str()) && !key.starts_with(compose::label::PREFIX)
            });
        }
        let has_all = |wanted: &BTreeMap<String, String>, present: &BTreeMap<String, String>| {
            let mut pairs = wanted.iter();
            pairs.all(|(key, value)| present.get(key) == Some(value))
                && (!is_exact || wanted.len() == present.len())
        };
        // Only a bridge can have names.
        let has_same_dns = self.dns == found.dns || self.driver_or_default() != "bridge";
        let comparisons = [
            (
                "driver",
                self.driver_or_default() == found.driver_or_default(),
            ),
            (
                "subnet",
                self.subnet.iter().all(|one| found.subnet.contains(one)),
            ),
            (
                "gateway",
                self.gateway.iter().all(|one| found.gateway.contains(one)),
            ),
            ("ip_range", self.ip_range == found.ip_range),
            ("internal", self.internal == found.internal),
            ("ipv6", self.has_ipv6() == found.has_ipv6()),
            ("dns", has_same_dns),
            ("options", has_all(&self.options.0, &found.options.0)),
            ("labels", has_all(&own_labels, &labels)),
            ("uid", self.uid == found.uid),
            ("gid", self.gid == found.gid),
        ];
        let differing = comparisons.into_iter().filter(|(_, is_same)| !is_same);
        differing.map(|(key, _)| key.to_owned()).collect()
    }

    fn driver_or_default(&self) -> &str {
        let default = match self.id.kind {
            ResourceKind::Network => "bridge",
            ResourceKind::Volume => "local",
            ResourceKind::Secret => "file",
        };
        self.driver.as_deref().unwrap_or(default)
    }

    fn has_ipv6(&self) -> bool {
        self.ipv6 || self.subnet.iter().any(Subnet::is_ipv6)
    }
}

impl Serialize for Resource {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut values = self.canonical();
        if self.value.is_some() {
            values.insert("value", self.value.canonical());
        }
        if !self.unkeyed.is_empty() {
            values.insert(UNKEYED, self.unkeyed.clone().into());
        }
        values.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Resource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = Json::deserialize(deserializer)?;
        let mut findings = Findings::default();
        let resource = Self::parse("", &Node::from(&stored), &mut findings);
        let mut resource = resource.filter(|_| findings.errors.is_empty());
        if let (Some(resource), Some(unkeyed)) = (&mut resource, stored[UNKEYED].as_object()) {
            resource.unkeyed.clone_from(unkeyed);
        }
        resource.ok_or_else(|| serde::de::Error::custom("this is no resource"))
    }
}

impl Serialize for ResourceKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ResourceKind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let word = String::deserialize(deserializer)?;
        Self::read(&word).ok_or_else(|| serde::de::Error::custom("this is no kind of resource"))
    }
}
