//! Has a container call a resource by another name.

use super::{ResourceId, ResourceKind};
use crate::spec::settings::Settings;
use crate::spec::values::DataSource;
use crate::spec::values::{LongMount, MountSource, Network, Scalar, Secret};

impl Settings {
    /// Uses the resource that is called `name` wherever these settings use `old`.
    pub fn rename_resource(&mut self, old: &ResourceId, name: &str) {
        match old.kind {
            ResourceKind::Network => self.rename_network(&old.name, name),
            ResourceKind::Volume => self.rename_volume(&old.name, name),
            ResourceKind::Secret => self.rename_secret(&old.name, name),
        }
    }

    fn rename_network(&mut self, old: &str, new: &str) {
        for network in &mut self.net {
            if let Network::Named(names, _) = network {
                for name in names.iter_mut().filter(|name| *name == old) {
                    new.clone_into(name);
                }
            }
        }
    }

    fn rename_volume(&mut self, old: &str, new: &str) {
        for data in self
            .snapshot
            .iter_mut()
            .filter(|it| **it == DataSource::Volume(old.to_owned()))
        {
            *data = DataSource::Volume(new.to_owned());
        }
        let source = MountSource::Named(old.to_owned());
        for volume in self.volumes.iter_mut().filter(|it| it.0.source == source) {
            volume.0.source = MountSource::Named(new.to_owned());
        }
        for long in self
            .mounts
            .iter_mut()
            .filter(|it| it.mount.source == source)
        {
            if let Some(renamed) =
                LongMount::read(&format!("source={new},{}", without_source(long)))
            {
                *long = renamed;
            }
        }
    }

    /// The container finds the secret under the name that its definition wrote.
    fn rename_secret(&mut self, old: &str, new: &str) {
        for secret in self.secrets.iter_mut().filter(|it| it.source == old) {
            let text = format!("{new},target={old},{}", without_source(secret));
            if let Some(renamed) = Secret::read(text.trim_end_matches(',')) {
                *secret = renamed;
            }
        }
    }
}

/// The fields of a mount or a secret, but for the one that names its source. A secret's may be a
/// bare first word.
fn without_source<T: Scalar + ToString>(value: &T) -> String {
    let text = value.to_string();
    let names_source = |field: &&str| field.starts_with("src=") || field.starts_with("source=");
    let has_named_source = text.split(',').any(|field| names_source(&field));
    let fields = text.split(',').skip(usize::from(!has_named_source));
    Vec::from_iter(fields.filter(|field| !names_source(field))).join(",")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_spelling_follows_and_a_secret_keeps_its_place() {
        let mut settings: Settings = serde_json::from_value(json!({
            "net": ["a:alias=x"],
            "volumes": ["a:/short:ro", "/a:/host"],
            "mounts": ["ro,type=volume,src=a,dst=/long"],
            "secrets": ["a", "source=a,type=env,target=PW"],
        }))
        .unwrap();
        for kind in [
            ResourceKind::Network,
            ResourceKind::Volume,
            ResourceKind::Secret,
        ] {
            settings.rename_resource(&ResourceId::new(kind, "a"), "b");
        }
        assert!(
            ResourceId::used_by(&settings)
                .iter()
                .all(|id| id.name == "b")
        );
        assert_eq!(settings.net[0].to_string(), "b:alias=x");
        assert_eq!(settings.volumes[1].to_string(), "/a:/host");
        assert_eq!(settings.mounts[0].mount.options, ["ro"]);
        let targets = settings.secrets.iter().map(|it| it.target.as_deref());
        assert!(targets.eq([Some("a"), Some("PW")]));
    }
}
