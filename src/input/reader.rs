//! Reads the files of a step into its definitions.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::diagnostic::Diagnostics;
use super::layout::{Directory, Layout, entry_file_name};
use super::links::{self, KeyMistake};
use super::overrides::Overrides;
use super::quadlet::{QuadletReader, Sources};
use super::review::Review;
use super::safe_words::SafeWords;
use super::selection::Selection;
use super::source::Source;
use super::{habits, idle_keys, resources, rootless, rules};
use crate::compat::flavor::DAEMON_UNIT;
use crate::host::generator::Generator;
use crate::spec::definition::{Definition, Kind, Spec};
use crate::spec::fingerprint::sha256;
use crate::spec::quadlet::Form;
use crate::spec::resource::{Resource, ResourceId};
use crate::spec::settings::{Findings, Settings};
use crate::spec::step::Step;
use crate::syntax::{Node, Value, python};

/// Reads steps, and gathers what it finds on the way.
pub struct Reader<'a> {
    selection: &'a Selection,
    layout: &'a Layout,
    overrides: &'a Overrides,
    generator: &'a dyn Generator,
    diagnostics: &'a mut Diagnostics,
    /// The name of every definition. Files' names are no secret.
    names: SafeWords,
    /// The kind of container in each file that was read because its name recurs in another step.
    sibling_kinds: HashMap<PathBuf, Option<Kind>>,
    /// Every definition's file that it has read, or tried to.
    pub files: BTreeSet<PathBuf>,
}

impl<'a> Reader<'a> {
    /// A reader for the steps of this layout.
    pub fn new(
        selection: &'a Selection,
        layout: &'a Layout,
        overrides: &'a Overrides,
        generator: &'a dyn Generator,
        diagnostics: &'a mut Diagnostics,
    ) -> Self {
        let mut names = SafeWords::default();
        for name in layout.all().flat_map(|step| step.files.keys()) {
            names.allow(name);
        }
        Self {
            selection,
            layout,
            overrides,
            generator,
            diagnostics,
            names,
            sibling_kinds: HashMap::new(),
            files: BTreeSet::new(),
        }
    }

    /// Reads and checks the selected files of one directory.
    pub fn read_step(&mut self, directory: &Directory) -> Step {
        let siblings = self.layout.siblings_of(directory);
        let mut step = self.empty_step(directory, &siblings);
        if directory.is_quadlet {
            self.read_quadlets(&mut step, directory, &siblings);
            return step;
        }
        if let Some(listed) = directory
            .quadlets
            .units
            .values()
            .find(|it| it.form.is_generated())
        {
            // What was applied from them before a definition came is no orphan.
            step.names
                .extend(directory.quadlets.entries().map(|(name, _)| name));
            let path = &directory.real_path.join(&listed.path);
            let message = "Quadlet files are not applied in a directory that has definitions";
            let remedy = "give them a step of their own, or pass --quadlet if the JSON and YAML here are data";
            self.diagnostics.warning(path, message, remedy);
        }
        let mut unselected = Vec::new();
        for (name, paths) in &directory.files {
            let selected: Vec<&PathBuf> = paths
                .iter()
                .filter(|path| self.selection.selects(name, path))
                .collect();
            if selected.is_empty() {
                unselected.push((name, &paths[0]));
            } else if let Some(definition) = self.read_agreeing(name, &selected, &step) {
                step.definitions.push(definition);
            }
        }
        self.follow_file_names(&mut step);
        self.bring_used_resources(&mut step, &mut unselected);

        // A file that was left out matters only to the workflow keys.
        let mut left_out = Vec::new();
        if step.definitions.iter().any(links::has_links) {
            for (name, path) in unselected {
                left_out.extend(self.read_quietly(name, path));
            }
        }
        for definition in &step.definitions {
            if definition.is_container() && step.sibling_names.contains(&definition.name) {
                self.check_recurring_name(definition, directory, &siblings);
            }
        }
        for (name, mistakes) in links::resolve(&mut step, left_out, self.diagnostics.has_errors()) {
            self.report_links(directory, &name, mistakes);
        }
        step
    }

    fn read_quadlets(&mut self, step: &mut Step, directory: &Directory, siblings: &[&Directory]) {
        let selection = self.selection;
        let mut selected = Vec::new();
        for (name, paths) in &directory.files {
            if !selection.selects(name, &paths[0]) {
                continue;
            }
            let elsewhere = siblings
                .iter()
                .filter_map(|step| step.files.get(name))
                .flatten();
            if let Some(other) = paths[1..].iter().chain(elsewhere).next() {
                let message = format!("{} defines `{name}` too", other.display());
                self.diagnostics
                    .error(&paths[0], message, "rename one of the two");
            }
            if self
                .overrides
                .apply(name, &mut Node::unplaced(Value::Map(Vec::new())))
            {
                let message = "an override cannot change a Quadlet file";
                self.diagnostics
                    .error(&paths[0], message, "edit the file, or give it a drop-in");
            }
            selected.push(entry_file_name(&paths[0]));
        }
        let listing = &directory.quadlets;
        let given = directory.link.as_ref().unwrap_or(&directory.real_path);
        let sources = match &selection.inline_quadlets {
            Some(texts) => Sources::Inline(texts),
            None if selection
                .dir
                .canonicalize()
                .is_ok_and(|dir| dir == directory.real_path) =>
            {
                Sources::Directory(&selection.dir)
            }
            None => Sources::Directory(given),
        };
        for (path, mistake) in &listing.passed_over {
            self.diagnostics
                .add(&sources.locate(path), None, mistake.clone());
        }
        for path in &directory.set_aside {
            let message = "this looks like a definition, and is not applied beside Quadlet files";
            self.diagnostics.warning(
                path,
                message,
                "give it a step of its own, unless it is data",
            );
        }
        let mut reader = QuadletReader {
            sources,
            listing,
            siblings: siblings
                .iter()
                .map(|step| (step.real_path.as_path(), &step.quadlets))
                .collect(),
            generator: self.generator,
            realm: &selection.realm,
            diagnostics: self.diagnostics,
            read: BTreeSet::new(),
        };
        reader.read_into(step, selected);
        reader.warn_of_idle_templates();
        self.files.extend(reader.read);
    }

    fn empty_step(&self, directory: &Directory, siblings: &[&Directory]) -> Step {
        let flavor = self.selection.options.flavor();
        let config_id = self.selection.config_id.clone();
        let stack = &directory.stack;
        Step {
            config_id_is_default: config_id.is_none(),
            config_id: config_id
                .unwrap_or_else(|| flavor.default_config_id(stack, directory.number)),
            dir: directory.real_path.clone(),
            link: directory.link.clone(),
            names: directory.files.keys().cloned().collect(),
            sibling_names: siblings
                .iter()
                .flat_map(|sibling| sibling.files.keys().cloned())
                .collect(),
            sibling_ids: siblings
                .iter()
                .filter_map(|sibling| sibling.number)
                .map(|number| (number, flavor.default_config_id(stack, Some(number))))
                .collect(),
            reading: self.selection.reading(),
            options: self.selection.options.clone(),
            ..Step::default()
        }
    }

    /// A container may call a resource by its file's name, where `name` gives it another.
    fn follow_file_names(&mut self, step: &mut Step) {
        let real = step.definitions.iter().filter_map(Definition::resource_id);
        let real = BTreeSet::from_iter(real.cloned());
        let layout = self.layout;
        for definition in &mut step.definitions {
            for used in ResourceId::used_by(&definition.settings).difference(&real) {
                for paths in layout.all().filter_map(|step| step.files.get(&used.name)) {
                    let found = self.read_quietly(&used.name, &paths[0]);
                    if let Some(meant) = found.as_ref().and_then(Definition::resource_id)
                        && meant.kind == used.kind
                        && meant.name != used.name
                    {
                        definition.settings.rename_resource(used, &meant.name);
                    }
                }
            }
        }
    }

    /// Selects the resources that the selected definitions use, which must be ready before them.
    fn bring_used_resources(&mut self, step: &mut Step, unselected: &mut Vec<(&String, &PathBuf)>) {
        let definitions = step.definitions.iter();
        let used: BTreeSet<ResourceId> = definitions
            .flat_map(|definition| ResourceId::used_by(&definition.settings))
            .collect();
        if used.is_empty() {
            return;
        }
        for (name, path) in std::mem::take(unselected) {
            let found = self.read_quietly(name, path);
            let id = found.as_ref().and_then(Definition::resource_id);
            if id.is_some_and(|id| used.contains(id)) {
                let definition = self.read_checked(name, path, step);
                step.definitions.extend(definition);
            } else {
                unselected.push((name, path));
            }
        }
    }

    /// Reads the files of one name, such as `a.json` and `a.yml`, which must say the same.
    fn read_agreeing(&mut self, name: &str, paths: &[&PathBuf], step: &Step) -> Option<Definition> {
        let mut first: Option<(&Path, Definition)> = None;
        for path in paths {
            let Some(definition) = self.read_checked(name, path, step) else {
                continue;
            };
            let Some((first_path, agreed)) = &first else {
                first = Some((path, definition));
                continue;
            };
            if definition.file_digest != agreed.file_digest {
                let other = first_path.display();
                let message = format!("this and {other} define `{name}` differently");
                let remedy = "keep one of the two files";
                self.diagnostics.error(path, message, remedy);
            }
        }
        first.map(|(_, definition)| definition)
    }

    /// Reads a selected file, and reports its mistakes.
    fn read_checked(&mut self, name: &str, path: &Path, step: &Step) -> Option<Definition> {
        if let Some(remedy) = rules::remedy_for_name(name) {
            let message = format!("`{name}` cannot be a container's name");
            self.diagnostics.error(path, message, remedy);
            return None;
        }
        if step.flavor().unit(name) == DAEMON_UNIT {
            let message = format!("this name's unit would be the daemon's own, {DAEMON_UNIT}");
            self.diagnostics.error(path, message, "rename the file");
            return None;
        }
        self.files.insert(path.to_owned());
        let mut source = open(self.selection, name, path, self.diagnostics)?;
        let (definition, findings) = interpret(name, &mut source.tree, self.selection, &|tree| {
            self.overrides.apply(name, tree)
        });
        let mut review = Review::new(&source.tree, findings);
        if Resource::is_meant(&source.tree) {
            if let Some(resource) = definition.resource() {
                resources::check(resource, &mut review);
            }
        } else if let Some(problem) = habits::whole_file(&source.tree) {
            review.findings = Findings::default();
            review.findings.errors.push(problem);
        } else {
            rules::check(&definition, &mut review);
            idle_keys::check(&definition, self.generator, &mut review);
            habits::advise(&definition, &source.tree, step, &mut review.findings);
            // The roles' own files are JSON, and rely on how those values are read.
            let is_for_a_role = self.selection.compat
                || (path.extension().is_none_or(|it| it == "json") && !step.flavor().is_plain);
            if !is_for_a_role {
                habits::warn_of_other_meanings(&source.tree, &mut review.findings);
            }
        }
        if self.selection.realm.is_rootless() {
            rootless::check(&definition, &mut review);
        }
        rules::check_sources(&definition, &step.dir, &mut review);
        self.report(&source, review.findings);
        Some(definition)
    }

    /// Reads a file that is not selected. Its own mistakes wait for its own run.
    fn read_quietly(&mut self, name: &str, path: &Path) -> Option<Definition> {
        if rules::remedy_for_name(name).is_some()
            || Form::split_any(&entry_file_name(path)).is_some()
        {
            return None;
        }
        self.files.insert(path.to_owned());
        let mut source = open(self.selection, name, path, &mut Diagnostics::default())?;
        let (definition, _) = interpret(name, &mut source.tree, self.selection, &|tree| {
            self.overrides.apply(name, tree)
        });
        Some(definition)
    }

    /// Two steps would take turns to replace a container that both define, unless it is a job in
    /// both.
    fn check_recurring_name(
        &mut self,
        definition: &Definition,
        directory: &Directory,
        siblings: &[&Directory],
    ) {
        let name = &definition.name;
        for paths in siblings.iter().filter_map(|step| step.files.get(name)) {
            let Some(kind) = self.kind_of_container(name, &paths[0]) else {
                continue;
            };
            if kind == Kind::Service || definition.kind() == Kind::Service {
                let other = paths[0].display();
                let message = format!("the service `{name}` is also defined in {other}");
                let path = &directory.files[name][0];
                self.diagnostics.error(path, message, "keep it in one step");
                return;
            }
        }
    }

    fn kind_of_container(&mut self, name: &str, path: &Path) -> Option<Kind> {
        if let Some(kind) = self.sibling_kinds.get(path) {
            return *kind;
        }
        let container = self
            .read_quietly(name, path)
            .filter(Definition::is_container);
        let kind = container.map(|definition| definition.kind());
        self.sibling_kinds.insert(path.to_owned(), kind);
        kind
    }

    /// Reads the file once more to place its mistakes. That is cheaper than keeping every file's
    /// text in case it has one.
    pub fn report_links(&mut self, directory: &Directory, name: &str, mistakes: Vec<KeyMistake>) {
        let paths = &directory.files[name];
        let selected = paths.iter().find(|path| self.selection.selects(name, path));
        let path = selected.unwrap_or(&paths[0]);
        let Some(source) = open(self.selection, name, path, self.diagnostics) else {
            return;
        };
        let mut review = Review::new(&source.tree, Findings::default());
        for (key, mistake) in mistakes {
            review.add(key, mistake);
        }
        self.report(&source, review.findings);
    }

    fn report(&mut self, source: &Source, findings: Findings) {
        let also_safe = [&self.names, &self.overrides.safe_words];
        source.report(findings, &also_safe, self.diagnostics);
    }
}

/// A definition's source: its file, or what the caller gave in place of one.
fn open(
    selection: &Selection,
    name: &str,
    path: &Path,
    diagnostics: &mut Diagnostics,
) -> Option<Source> {
    let Some(definitions) = &selection.inline else {
        return Source::read(path, diagnostics);
    };
    let definition = definitions.iter().find(|member| member.key == name)?;
    Some(Source::inline(path, definition.value.clone()))
}

/// Reads a resource from its tree as it was written, and as overrides have left it.
fn interpret_resource(name: &str, written: &Node, overridden: &Node) -> (Definition, Findings) {
    let original = Resource::parse(name, written, &mut Findings::default());
    let mut findings = Findings::default();
    let resource = Resource::parse(name, overridden, &mut findings);
    let definition = Definition {
        name: name.to_owned(),
        file_digest: sha256(serde_json::json!(original).to_string()),
        overridden: resource != original,
        spec: resource
            .map(|it| Spec::Resource(it.into()))
            .unwrap_or_default(),
        ..Definition::default()
    };
    (definition, findings)
}

/// Applies the overrides to a tree, and reads its keys.
pub fn interpret(
    name: &str,
    tree: &mut Node,
    selection: &Selection,
    overriding: &dyn Fn(&mut Node) -> bool,
) -> (Definition, Findings) {
    if Resource::is_meant(tree) {
        let mut overridden = tree.clone();
        overriding(&mut overridden);
        if Resource::is_meant(&overridden) {
            let written = std::mem::replace(tree, overridden);
            return interpret_resource(name, &written, tree);
        }
    }
    let no_findings = || Findings {
        forgives_typos: selection.compat,
        ..Findings::default()
    };
    let mut findings = no_findings();
    let mut settings = Settings::parse(tree, &mut findings);
    let file_digest = settings.digest();
    let mut overridden_keys = Vec::new();
    if overriding(tree) {
        findings = no_findings();
        let overridden = Settings::parse(tree, &mut findings);
        overridden_keys = settings.all_differences(&overridden);
        settings = overridden;
    }
    let options = &selection.options;
    let declared_hash = settings
        .environment
        .0
        .remove(options.flavor().hash_variable);
    let definition = Definition {
        name: name.to_owned(),
        settings,
        spec: Spec::Settings,
        service: None,
        declared_hash: declared_hash.filter(|hash| !hash.is_empty()),
        boot_after: Vec::new(),
        boot_healthy: Vec::new(),
        file_digest,
        overridden: !overridden_keys.is_empty(),
        overridden_keys,
        as_written: options.legacy_labels.then(|| python::repr(tree)),
    };
    (definition, findings)
}
