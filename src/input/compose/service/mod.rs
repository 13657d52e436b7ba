//! One container of a service, as a definition.
//!
//! The values keep their positions, so whatever the rules for definitions find is shown in the Compose file.

mod lifecycle;
mod mounts;
mod networking;
mod process;

use std::collections::{BTreeMap, BTreeSet};

use super::names::Named;
use super::nodes::{Fields, list, map, members, set, spelled, text};
use super::project::Project;
use super::resources::strings;
use super::texts::Texts;
use crate::input::Selection;
use crate::spec::compose::{Service, label};
use crate::spec::fingerprint::sha256;
use crate::spec::resource::ResourceKind;
use crate::syntax::{Member, Node};

/// The key under which a file has this program's own.
pub const OWN_KEYS: &str = "x-container-manage";

/// What a container's translation may look at.
pub struct Surroundings<'a> {
    pub project: &'a Project,
    pub services: &'a BTreeMap<&'a str, Named<'a>>,
    pub selection: &'a Selection,
}

/// One container, and what it brings along.
pub struct Translated {
    pub tree: Node,
    pub service: Service,
    /// The networks and volumes that it uses, by their keys in the file.
    pub resources: BTreeSet<(ResourceKind, String)>,
    /// The execs that follow its creation.
    pub hooks: Vec<Node>,
}

/// A translation under way.
struct Translator<'a> {
    around: &'a Surroundings<'a>,
    name: &'a str,
    /// Which replica it is, from 0.
    index: usize,
    fields: Fields<'a>,
    texts: &'a mut Texts,
    out: Translated,
}

/// Translates one replica of a service.
pub fn translate<'a>(
    around: &'a Surroundings<'a>,
    service: &'a Member,
    index: usize,
    texts: &'a mut Texts,
) -> Translated {
    let out = Translated {
        tree: map::<&str>(service.at, []),
        service: Service {
            name: service.key.clone(),
            ..Service::default()
        },
        resources: BTreeSet::new(),
        hooks: Vec::new(),
    };
    let mut translator = Translator {
        around,
        name: &service.key,
        index,
        fields: Fields::of(&service.value, texts),
        texts,
        out,
    };
    translator.process();
    translator.networking();
    translator.mounts();
    translator.lifecycle();
    translator.labels();
    translator.finish()
}

impl<'a> Translator<'a> {
    fn set(&mut self, key: &str, value: Node) {
        set(&mut self.out.tree, key, value);
    }

    /// Adds an item to one of the definition's lists.
    fn push(&mut self, key: &str, item: Node) {
        let earlier = self.out.tree.get(key).map(Node::items).unwrap_or_default();
        let at = earlier.first().unwrap_or(&item).at;
        let items = list(at, earlier.iter().cloned().chain([item]));
        self.set(key, items);
    }

    fn container(&self) -> &'a str {
        &self.around.services[self.name].containers[self.index]
    }

    /// Another service that this one names at this position, and so waits for.
    fn needed(&mut self, name: &str, at: usize) -> Option<&'a Named<'a>> {
        let found = self.around.services.get(name);
        match found {
            None => self.texts.error(
                at,
                "the project has no such service",
                "name one of the project's services",
            ),
            Some(it) if !it.is_active => self.texts.error(
                at,
                format!("{name} is in a profile that is not active"),
                "pass --profile, or give both the same profile",
            ),
            Some(_) => {}
        }
        found.filter(|it| it.is_active)
    }

    /// Has it start after a container, unless it waits for that already.
    fn wait_for(&mut self, container: &str, when: &str, at: usize) {
        let earlier = self
            .out
            .tree
            .get("after")
            .map(Node::items)
            .unwrap_or_default();
        if when == "healthy"
            || !earlier
                .iter()
                .any(|it| it.get("name").and_then(spelled) == Some(container))
        {
            let others = earlier
                .iter()
                .filter(|it| it.get("name").and_then(spelled) != Some(container))
                .cloned();
            let edges = list(
                at,
                others.chain([map(
                    at,
                    [("name", text(at, container)), ("when", text(at, when))],
                )]),
            );
            self.set("after", edges);
        }
    }

    /// The container that a `service:NAME` stands for.
    fn partner(&mut self, service: &str, at: usize) -> String {
        let container = self
            .needed(service, at)
            .and_then(|it| it.containers.first());
        if let Some(container) = container {
            self.wait_for(container, "success", at);
        }
        container.map_or(service, String::as_str).to_owned()
    }

    fn labels(&mut self) {
        let at = self.fields.at("labels");
        let mut from_files = BTreeMap::new();
        for file in self.fields.items("label_file") {
            super::dotenv::read(
                spelled(file).unwrap_or_default().as_ref(),
                file.at,
                &self.around.project.scope,
                &mut from_files,
                self.texts,
            );
        }
        let mut labels = map(
            at,
            from_files
                .into_iter()
                .map(|(key, value)| (key, text(at, value))),
        );
        for member in members(Some(&self.pairs("labels"))) {
            labels.set(member.clone());
        }
        // docker-compose lists only containers that have a hash. Ours covers what no setting says.
        let Service {
            restart,
            platform,
            runtime,
            ..
        } = &self.out.service;
        let hash = sha256(serde_json::json!([restart, platform, runtime]).to_string());
        let own = [
            (label::PROJECT, self.around.project.name.clone()),
            (label::SERVICE, self.name.to_owned()),
            (label::NUMBER, (self.index + 1).to_string()),
            (label::ONE_OFF, "False".to_owned()),
            (label::CONFIG_HASH, hash),
        ];
        own.into_iter()
            .for_each(|(key, value)| set(&mut labels, key, text(at, value)));
        self.set("labels", labels);
    }

    /// The value of a key that takes names with values.
    fn pairs(&mut self, key: &'static str) -> Node {
        let node = self.fields.get(key);
        if let Some(node) = node.filter(|it| {
            it.members().is_none_or(|all| {
                all.iter()
                    .any(|it| spelled(&it.value).is_none() && !it.value.is_null())
            })
        }) {
            self.texts.error(
                node.at,
                format!("`{key}` takes names with plain values"),
                "write NAME: VALUE, or - NAME=VALUE, and quote a value that has `: `",
            );
        }
        strings(node)
    }

    fn finish(mut self) -> Translated {
        self.fields
            .pass("container_name profiles scale extends attach develop");
        let unsupported = "blkio_config cpu_count cpu_percent cpu_rt_period cpu_rt_runtime credential_spec device_cgroup_rules \
                           isolation models oom_kill_disable pre_start provider storage_opt use_api_socket";
        self.fields.refuse(unsupported, self.texts);
        self.fields.finish(self.texts);
        self.out
    }
}
