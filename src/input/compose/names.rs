//! What a project's services, networks and volumes are called on the node.

use std::collections::BTreeMap;

use super::nodes::{boolean, members, spelled};
use super::project::Project;
use super::texts::Texts;
use crate::spec::resource::ResourceKind;
use crate::spec::values::is_name;
use crate::syntax::{Member, Node};

const MAX_REPLICAS: u32 = 1000;

/// One service of the project.
pub struct Named<'a> {
    pub member: &'a Member,
    /// One for each replica.
    pub containers: Vec<String>,
    /// Whether it has no profile, or one that is active.
    pub is_active: bool,
}

impl Project {
    /// Every service, by its own name.
    pub fn services(&self, texts: &mut Texts) -> BTreeMap<&str, Named<'_>> {
        let mut services = BTreeMap::new();
        for member in members(self.model.get("services")) {
            let (name, service) = (member.key.as_str(), &member.value);
            let profiles = service.get("profiles").map(Node::items).unwrap_or_default();
            let is_chosen =
                |profile: &Node| spelled(profile).is_some_and(|it| self.profiles.contains(it));
            let is_active = profiles.is_empty()
                || self.profiles.contains("*")
                || profiles.iter().any(is_chosen);

            let count = replicas(service, texts);
            let own_name = service
                .get("container_name")
                .filter(|it| spelled(it).is_some_and(|it| !it.is_empty()));
            let containers = match own_name.and_then(spelled) {
                Some(own) => vec![own.to_owned(); count as usize],
                None => Vec::from_iter(
                    (1..=count).map(|number| format!("{}-{name}-{number}", self.name)),
                ),
            };
            if let Some(own) = own_name.filter(|_| count > 1) {
                texts.error(
                    own.at,
                    "replicas cannot share one `container_name`",
                    "remove it",
                );
            } else if !containers.iter().all(|it| is_name(it)) && !self.name.is_empty() {
                let remedy = "use up to 180 letters, digits, `_`, `.` and `-`, starting with a letter or a digit";
                texts.error(
                    own_name.map_or(member.at, |it| it.at),
                    "this cannot be a container's name",
                    remedy,
                );
            }
            services.insert(
                name,
                Named {
                    member,
                    containers,
                    is_active,
                },
            );
        }
        services
    }

    /// The declaration of a network, a volume, a secret or a config.
    pub fn declared(&self, section: &str, key: &str) -> Option<&Node> {
        self.model.get(section)?.get(key)
    }

    /// Podman's name for one of them.
    pub fn real_name(&self, section: &str, key: &str) -> String {
        let declared = self.declared(section, key);
        let own =
            declared.and_then(|it| it.get("name").or_else(|| it.get("external")?.get("name")));
        match own.and_then(spelled).filter(|it| !it.is_empty()) {
            Some(name) => name.to_owned(),
            None if declared.is_some_and(is_external) => key.to_owned(),
            None => format!("{}_{key}", self.name),
        }
    }
}

/// Whether a declaration leaves it to somebody else to make the thing.
pub fn is_external(declared: &Node) -> bool {
    declared
        .get("external")
        .is_some_and(|it| it.members().is_some() || boolean(it) == Some(true))
}

/// The name of a resource's entry. A network and a volume may have one name.
pub fn entry_name(kind: ResourceKind, real_name: &str) -> String {
    format!("{real_name}-{kind}")
}

fn replicas(service: &Node, texts: &mut Texts) -> u32 {
    let given = service
        .get("scale")
        .or_else(|| service.get("deploy")?.get("replicas"));
    let Some(node) = given.filter(|it| !it.is_null()) else {
        return 1;
    };
    let count = spelled(node)
        .and_then(|it| it.parse().ok())
        .filter(|it| *it <= MAX_REPLICAS);
    if count.is_none() {
        texts.error(
            node.at,
            "this is no number of replicas",
            format!("write a number from 0 to {MAX_REPLICAS}"),
        );
    }
    count.unwrap_or(1)
}
