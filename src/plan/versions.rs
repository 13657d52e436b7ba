//! What an entry asks that the node's Podman is too old for. Podman ignores a field of a request
//! that it does not know, so the container would be made without it.

use crate::host::version::Version;
use crate::spec::definition::Definition;
use crate::spec::settings::{Key, Settings};
use crate::spec::values::Network;

/// The keys that are newer than the oldest Podman that is supported.
const NEWER_KEYS: [(&str, Version); 5] = [
    ("hosts_file", Version(5, 3)),
    ("health_log_destination", Version(5, 3)),
    ("health_max_log_count", Version(5, 3)),
    ("health_max_log_size", Version(5, 3)),
    ("no_hostname", Version(5, 4)),
];

/// Why this Podman cannot make an entry as it is written, with the remedy.
pub fn obstacle(definition: &Definition, podman: Option<Version>) -> Option<String> {
    unmet(needs(definition), podman)
}

/// The same for these features, each with the version that brought it.
pub fn unmet(mut needs: Vec<(String, Version)>, podman: Option<Version>) -> Option<String> {
    let podman = podman?;
    needs.retain(|(_, since)| podman < *since);
    let lacks = needs
        .iter()
        .map(|(what, since)| format!("{what} needs Podman {since}"));
    let lacks = Vec::from_iter(lacks).join(", and ");
    (!needs.is_empty())
        .then(|| format!("{lacks}; this node has {podman}: upgrade Podman, or do without"))
}

fn needs(definition: &Definition) -> Vec<(String, Version)> {
    let mut needs = Vec::new();
    let resource = definition.resource();
    if resource.is_some_and(|network| !network.dns.servers.is_empty()) {
        needs.push(("a list in `dns`".to_owned(), Version(4, 4)));
    }
    if definition.is_container() {
        needs.extend(needs_of_container(&definition.settings));
    }
    needs
}

fn needs_of_container(settings: &Settings) -> Vec<(String, Version)> {
    let mut needs = Vec::new();
    for (name, since) in NEWER_KEYS {
        if Key::named(name).is_some_and(|key| key.is_set(settings)) {
            needs.push((format!("`{name}`"), since));
        }
    }
    if let Some(Network::Namespace(namespace)) = settings.net.first()
        && namespace.mode() == Some("pasta")
    {
        needs.push(("`net: pasta`".to_owned(), Version(4, 4)));
    }
    let hosts = || settings.extra_hosts.iter().map(|entry| &entry.0);

    if hosts().any(|entry| entry.contains(';')) {
        needs.push(("a `;` in `extra_hosts`".to_owned(), Version(5, 3)));
    }
    let mut options = settings.security_opt.iter();
    if options.any(|option| option.key == "label" && option.value == "nested") {
        needs.push(("`label=nested`".to_owned(), Version(4, 5)));
    }
    needs
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::spec::definition::Spec;

    #[test]
    fn each_need_is_refused_up_to_its_version() {
        let container = |settings| Definition {
            settings: serde_json::from_value(settings).unwrap(),
            ..Definition::default()
        };
        let network = json!({"kind": "network", "name": "a", "dns": ["10.0.0.53"]});
        let network = Definition {
            spec: Spec::Resource(serde_json::from_value(network).unwrap()),
            ..Definition::default()
        };
        let nested = json!({"security_opt": ["label=nested"]});
        for (definition, too_old, since) in [
            (container(json!({"no_hostname": true})), (5, 3), (5, 4)),
            (container(json!({"net": "pasta"})), (4, 3), (4, 4)),
            (container(nested), (4, 4), (4, 5)),
            (
                container(json!({"extra_hosts": ["a;b:10.0.0.1"]})),
                (5, 2),
                (5, 3),
            ),
            (network, (4, 3), (4, 4)),
        ] {
            let [too_old, since] = [too_old, since].map(|(major, minor)| Version(major, minor));
            let refusal = obstacle(&definition, Some(too_old)).unwrap();
            let expected = format!("needs Podman {since}; this node has {too_old}");
            assert!(refusal.contains(&expected), "{refusal}");
            assert_eq!(obstacle(&definition, Some(since)), None);
        }
    }
}
