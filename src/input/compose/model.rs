//! Makes one tree of a project's files, with all that they include and extend.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::dotenv;
use super::long_form::Base;
use super::merge::{self, KeyPath};
use super::nodes::{Fields, map, members, resolved, set, spelled, word};
use super::texts::Texts;
use super::variables::Scope;
use crate::spec::revision::Variables;
use crate::syntax::{MAX_DEPTH, NOWHERE, Node};

/// A file, and where another names it.
pub type Named = (PathBuf, usize);

/// One document in its long form, and the places where it replaces all that came before.
struct Layer {
    tree: Node,
    tagged: Vec<KeyPath>,
}

/// Reads the files of a project, and of those that it includes.
pub struct Loader<'a> {
    texts: &'a mut Texts,
    /// The files whose `include` is being read.
    including: Vec<PathBuf>,
    /// The files that services are extended from.
    extended: BTreeMap<PathBuf, Option<Rc<Layer>>>,
}

impl<'a> Loader<'a> {
    /// One that has read nothing yet.
    pub fn new(texts: &'a mut Texts) -> Self {
        Self {
            texts,
            including: Vec::new(),
            extended: BTreeMap::new(),
        }
    }

    /// The tree of these files, each laid over those before it.
    pub fn load(&mut self, files: &[Named], base: &Base<'_>) -> Node {
        let mut model = map::<&str>(NOWHERE, []);
        for (path, named_at) in files {
            if self.including.contains(path) || self.including.len() > MAX_DEPTH {
                self.texts.error(
                    *named_at,
                    format!("{} includes itself", path.display()),
                    "remove one of the includes",
                );
                continue;
            }
            self.including.push(path.clone());
            for layer in self.layers(path, *named_at, base) {
                let mut tree = map::<&str>(layer.tree.at, []);
                for entry in layer
                    .tree
                    .get("include")
                    .map(Node::items)
                    .unwrap_or_default()
                {
                    merge::merge_documents(&mut tree, self.include(entry, base));
                }
                let own = self.with_extensions(&layer, &tree, base.scope);
                for place in &layer.tagged {
                    merge::remove(&mut model, place);
                    merge::remove(&mut tree, place);
                }
                merge::merge_documents(&mut tree, own);
                merge::merge_documents(&mut model, tree);
            }
            self.including.pop();
        }
        model
    }

    fn layers(&mut self, path: &Path, named_at: usize, base: &Base<'_>) -> Vec<Layer> {
        let mut layers = Vec::new();
        for mut tree in self.texts.read_yaml(path, named_at) {
            if tree.members().is_none() {
                self.texts.error(
                    tree.at,
                    format!("a Compose file is a mapping, not {}", tree.describe()),
                    "start it with `services:`",
                );
                continue;
            }
            let tagged = merge::take_tags(&mut tree);
            base.scope.fill_tree(&mut tree, self.texts);
            base.rewrite(&mut tree);
            layers.push(Layer { tree, tagged });
        }
        layers
    }

    /// An included project has its own directory, and its own `.env` for what the including one does not set.
    fn include(&mut self, entry: &Node, outer: &Base<'_>) -> Node {
        let (mut paths, mut env_files, mut dir) = (entry.items(), &[][..], None);
        if entry.members().is_some() {
            let mut fields = Fields::of(entry, self.texts);
            (paths, env_files) = (fields.items("path"), fields.items("env_file"));
            dir = fields
                .word("project_directory", self.texts)
                .map(|it| resolved(outer.dir, it));
            fields.finish(self.texts);
        }
        let mut named = |all: &[Node]| {
            Vec::from_iter(
                all.iter()
                    .filter_map(|it| Some((resolved(outer.dir, word(it, self.texts)?), it.at))),
            )
        };
        let (files, mut env_files) = (named(paths), named(env_files));
        let dir = dir
            .or_else(|| Some(files.first()?.0.parent()?.to_owned()))
            .unwrap_or_default();
        if env_files.is_empty() && dir.join(".env").is_file() {
            env_files.push((dir.join(".env"), entry.at));
        }
        let mut variables = Variables::new();
        for (path, at) in &env_files {
            dotenv::read(path, *at, outer.scope, &mut variables, self.texts);
        }
        let mut tree = self.load(
            &files,
            &Base {
                dir: &dir,
                scope: &outer.scope.over(variables),
            },
        );
        for own in ["name", "x-container-manage"] {
            merge::remove(&mut tree, &[own.to_owned()]);
        }
        // A build with no context of its own must not get the including project's.
        for service in members(tree.clone().get("services")).iter().filter(|it| {
            it.value
                .get("build")
                .is_some_and(|it| it.get("context").is_none())
        }) {
            let at = service.at;
            let build = map(
                at,
                [("context", super::nodes::text(at, dir.display().to_string()))],
            );
            merge::merge_documents(
                &mut tree,
                map(
                    at,
                    [(
                        "services",
                        map(at, [(&service.key, map(at, [("build", build)]))]),
                    )],
                ),
            );
        }
        tree
    }

    /// A layer's tree, in which each service has all that it extends.
    fn with_extensions(&mut self, layer: &Layer, included: &Node, scope: &Scope) -> Node {
        let mut tree = layer.tree.clone();
        if let Some(mut services) = tree.get("services").cloned() {
            for service in members(layer.tree.get("services"))
                .iter()
                .filter(|it| it.value.get("extends").is_some())
            {
                let value = self.extended(&service.key, layer, included, scope, &mut Vec::new());
                services.set(crate::syntax::Member {
                    value: value.unwrap_or(service.value.clone()),
                    ..service.clone()
                });
            }
            set(&mut tree, "services", services);
        }
        tree
    }

    /// `chain` has the position of each `extends` that has led here.
    fn extended(
        &mut self,
        name: &str,
        layer: &Layer,
        included: &Node,
        scope: &Scope,
        chain: &mut Vec<usize>,
    ) -> Option<Node> {
        let mut service = [&layer.tree, included]
            .iter()
            .find_map(|it| it.get("services")?.get(name))?
            .clone();
        let Some(extends) = service.get("extends").filter(|it| !it.is_null()).cloned() else {
            return Some(service);
        };
        merge::remove(&mut service, &["extends".to_owned()]);
        if chain.contains(&extends.at) || chain.len() > MAX_DEPTH {
            self.texts.error(
                extends.at,
                format!("{name} extends itself, directly or through others"),
                "remove one `extends`",
            );
            return Some(service);
        }
        chain.push(extends.at);

        let mut fields = Fields::of(&extends, self.texts);
        let other = fields.word("service", self.texts).unwrap_or_default();
        let file = fields
            .get("file")
            .and_then(|it| Some((PathBuf::from(spelled(it)?), it.at)));
        fields.finish(self.texts);
        let base = match file {
            Some((path, at)) => {
                let Some(layer) = self.extended_file(path, at, scope) else {
                    return Some(service);
                };
                self.extended(other, &layer, &map::<&str>(at, []), scope, chain)
            }
            None => self.extended(other, layer, included, scope, chain),
        };
        let Some(mut base) = base else {
            self.texts.error(
                extends.at,
                format!("there is no service {other} to extend"),
                "name one of that file's services",
            );
            return Some(service);
        };
        for place in layer
            .tagged
            .iter()
            .filter(|it| it.len() > 2 && it[0] == "services" && it[1] == name)
        {
            merge::remove(&mut base, &place[2..]);
        }
        merge::merge_services(&mut base, service);
        Some(base)
    }

    fn extended_file(
        &mut self,
        path: PathBuf,
        named_at: usize,
        scope: &Scope,
    ) -> Option<Rc<Layer>> {
        if !self.extended.contains_key(&path) {
            let layer = self
                .layers(
                    &path,
                    named_at,
                    &Base {
                        dir: path.parent()?,
                        scope,
                    },
                )
                .pop();
            self.extended.insert(path.clone(), layer.map(Rc::new));
        }
        self.extended[&path].clone()
    }
}
