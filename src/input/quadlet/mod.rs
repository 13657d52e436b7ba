//! Reads a step of Quadlet files. Podman's generator says what they mean, on a copy.

mod checks;
mod entry;
mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use checks::UnitFile;
use entry::Draft;
pub use sources::Sources;

use super::diagnostic::{Diagnostics, Mistake};
use super::rules;
use crate::host::generator::{Generated, Generator};
use crate::spec::footprint::Footprint;
use crate::spec::graph::Graph;
use crate::spec::names::socket_of;
use crate::spec::quadlet::syntax::{Assignment, Document};
use crate::spec::quadlet::{Files, Form, entry_name, is_socket, merged, unit_paths};
use crate::spec::realm::Realm;
use crate::spec::step::Step;
use crate::spec::values::{Dependency, When};

/// Reads one step.
pub struct QuadletReader<'a> {
    pub sources: Sources<'a>,
    /// The other steps, whose files this one's may name.
    pub siblings: Vec<&'a Path>,
    pub generator: &'a dyn Generator,
    pub realm: &'a Rc<Realm>,
    pub diagnostics: &'a mut Diagnostics,
    /// Every file that it has read.
    pub read: BTreeSet<PathBuf>,
}

impl QuadletReader<'_> {
    /// Gives a step the entries of these files, and of the networks, volumes, pods and images that
    /// they name.
    pub fn read_into(&mut self, step: &mut Step, selected: Vec<String>) {
        let mut drafts = BTreeMap::new();
        let mut pending = selected;
        while let Some(file_name) = pending.pop() {
            if drafts.contains_key(&file_name) {
                continue;
            }
            let Some(draft) = self.draft(&file_name) else {
                continue;
            };
            let used = draft
                .references
                .iter()
                .filter(|name| !name.ends_with(".container"));
            pending.extend(used.filter(|name| self.sources.has(name)).cloned());
            drafts.insert(file_name, draft);
        }
        if drafts.is_empty() {
            return;
        }
        let generated = match self.generator.generate(&self.staging(&drafts)) {
            Ok(generated) => generated,
            Err(error) => {
                return self
                    .diagnostics
                    .error(&step.dir, error.message, "check the disk");
            }
        };
        if generated.is_none() {
            self.diagnostics.warning(
                &step.dir,
                "there is no Quadlet generator here, so Podman's keys and the references between files are not checked",
                "validate on a machine with Podman 5",
            );
        }
        let mut parents = BTreeMap::new();
        for draft in drafts.into_values() {
            self.add_entry(step, draft, generated.as_ref(), &mut parents);
        }
        self.warn_of_stray_sockets();
        self.link(step, &parents);
    }

    fn draft(&mut self, file_name: &str) -> Option<Draft> {
        let (_, form) = Form::split(file_name)?;
        let name = entry_name(file_name)?;
        if let Some(remedy) = rules::remedy_for_name(&name) {
            let message = format!("`{name}` cannot be an entry's name");
            self.diagnostics
                .error(&self.sources.locate(file_name), message, remedy);
            return None;
        }
        self.read.insert(self.sources.locate(file_name));
        let files = self.sources.unit_files(file_name, self.diagnostics);
        let mut is_parsed = files.contains_key(file_name);
        for (path, file) in self.parsed(file_name, &files) {
            is_parsed &= file.document.bad_lines.is_empty();
            // A drop-in may serve many files.
            if self.read.insert(file.path.clone()) || path == file_name {
                file.check(form, self.generator, self.diagnostics);
            }
        }
        // One file that it cannot parse keeps the generator from making any unit.
        is_parsed.then(|| Draft {
            references: sources::references(&merged(file_name, &files), form),
            file_name: file_name.to_owned(),
            name,
            form,
            files,
            absent: Vec::new(),
        })
    }

    fn parsed(&self, file_name: &str, files: &Files) -> Vec<(String, UnitFile)> {
        let mut parsed = Vec::new();
        for path in unit_paths(file_name, files) {
            let file = UnitFile {
                path: self.sources.locate(path),
                document: Document::parse(&files[path].content.text()),
                realm: Rc::clone(self.realm),
            };
            parsed.push((path.clone(), file));
        }
        parsed
    }

    /// The drafts' files, and those that they name in this step, in another or on the node.
    fn staging(&self, drafts: &BTreeMap<String, Draft>) -> Files {
        let mut staged = Files::new();
        let mut pending = Vec::new();
        for draft in drafts.values() {
            staged.extend(draft.files.clone());
            pending.extend(draft.references.clone());
        }
        let others = self
            .siblings
            .iter()
            .copied()
            .chain([Path::new(&self.realm.quadlet_dir)]);
        let others: Vec<Sources<'_>> = others.map(Sources::Directory).collect();
        while let Some(file_name) = pending.pop() {
            let place = [&self.sources]
                .into_iter()
                .chain(&others)
                .find(|place| place.has(&file_name));
            let (Some(place), Some((_, form))) = (place, Form::split(&file_name)) else {
                continue;
            };
            if staged.contains_key(&file_name) {
                continue;
            }
            let files = place.unit_files(&file_name, &mut Diagnostics::default());
            pending.extend(sources::references(&merged(&file_name, &files), form));
            staged.extend(files.into_iter().filter(|(path, _)| *path == file_name));
        }
        staged
    }

    fn add_entry(
        &mut self,
        step: &mut Step,
        mut draft: Draft,
        generated: Option<&Generated>,
        parents: &mut BTreeMap<String, BTreeSet<String>>,
    ) {
        let mut unit_name = format!("{}.service", draft.name);
        let mut unit = Document::default();
        if let Some(generated) = generated {
            let Some((name, text)) = generated.units.get(&draft.file_name) else {
                return self.report_refusal(&draft, generated);
            };
            unit_name.clone_from(name);
            unit = Document::parse(text);
        }
        for path in entry::relative_paths(&unit, self.realm) {
            self.carry(&mut draft, &path);
        }
        self.add_socket(&mut draft, &socket_of(&unit_name));
        parents.insert(draft.name.clone(), entry::parents(&unit));
        let file_name = draft.file_name.clone();
        let definition = entry::definition(draft, &unit_name, &unit, self.realm);
        if let Some(quadlet) = definition.quadlet() {
            let needed = quadlet.needed_paths(self.realm);
            for path in needed.iter().filter(|path| !Path::new(path).exists()) {
                let relative = self.realm.within_quadlet_dir(path);
                let message = match relative {
                    Some(relative) => {
                        format!("./{relative} is missing or empty, and is not installed")
                    }
                    None => format!("the host path {path} does not exist here"),
                };
                let mistake = Mistake::warning(message, "create it, unless an earlier entry does");
                let clue = relative.unwrap_or(path);
                self.report_at(&file_name, &quadlet.files, clue, mistake);
            }
        }
        step.definitions.push(definition);
    }

    /// Adds to a draft the socket that has its unit's name, if there is one.
    fn add_socket(&mut self, draft: &mut Draft, name: &str) {
        if draft.form != Form::Container || !self.sources.has(name) {
            return;
        }
        let path = self.sources.locate(name);
        self.read.insert(path.clone());
        let files = self.sources.unit_files(name, self.diagnostics);
        if let Some(file) = files.get(name) {
            let document = Document::parse(&file.content.text());
            let realm = Rc::clone(self.realm);
            let socket = UnitFile {
                path,
                document,
                realm,
            };
            socket.check_socket(self.generator, self.diagnostics);
        }
        draft.files.extend(files);
    }

    /// Warns of each socket that is named after no unit here.
    fn warn_of_stray_sockets(&mut self) {
        for name in self
            .sources
            .names_in("")
            .into_iter()
            .filter(|name| is_socket(name))
        {
            let path = self.sources.locate(&name);
            let container = format!("{}.container", name.trim_end_matches(".socket"));
            if !self.read.contains(&path) && !self.sources.has(&container) {
                let message = "no container's unit has this name, so this socket is not applied";
                self.diagnostics
                    .warning(&path, message, "name it after its .container file");
            }
        }
    }

    /// Adds to a draft what it names by a relative path.
    fn carry(&mut self, draft: &mut Draft, path: &str) {
        let found = if path.is_empty() {
            Err("is Quadlet's whole directory once it is installed".to_owned())
        } else {
            self.sources.carried(path)
        };
        // An absolute path may lead into that directory too, to a file of somebody else's.
        let mut written = merged(&draft.file_name, &draft.files)
            .assignments
            .into_iter();
        let installed = format!("{}/{path}", self.realm.quadlet_dir);
        let is_absolute = written.any(|found| found.value.contains(&installed));
        match found {
            Ok(files) if files.is_empty() => {
                draft.absent.push(installed);
            }
            Ok(files) => {
                self.read
                    .extend(files.keys().map(|path| self.sources.locate(path)));
                draft.files.extend(files);
            }
            Err(_) if is_absolute => {}
            Err(problem) => {
                let remedy = "a relative path is for configuration beside this file; give data an absolute one";
                let mistake = Mistake::error(format!("./{path} {problem}"), remedy);
                self.report_at(&draft.file_name, &draft.files, path, mistake);
            }
        }
    }

    /// The generator's reason quotes a key or a file's name, which tells the line.
    fn report_refusal(&mut self, draft: &Draft, generated: &Generated) {
        let reason = generated.refusals.get(&draft.file_name);
        let reason = reason.map_or("it gives no reason", String::as_str);
        let reason = reason
            .split(&format!(" in {}", self.realm.quadlet_dir))
            .next()
            .unwrap_or(reason);
        let named = draft.references.iter().find(|name| reason.contains(*name));
        let of_pod = reason.starts_with("pod ").then_some("Pod");
        let clue = reason
            .split('\'')
            .nth(1)
            .or(named.map(String::as_str))
            .or(of_pod)
            .unwrap_or("\0");
        let mistake = Mistake::error(
            format!("Podman's generator refuses this file: {reason}"),
            "see `man podman-systemd.unit` for this Podman's keys",
        );
        self.report_at(&draft.file_name, &draft.files, clue, mistake);
    }

    /// Reports a mistake at the first assignment that has `clue` as its key or in its value.
    fn report_at(&mut self, file_name: &str, files: &Files, clue: &str, mistake: Mistake) {
        let has_clue = |found: &&Assignment| found.key == clue || found.value.contains(clue);
        for (_, file) in self.parsed(file_name, files) {
            if let Some(found) = file.document.assignments.iter().find(has_clue) {
                return file.report(found, mistake, self.diagnostics);
            }
        }
        let path = self.sources.locate(file_name);
        self.diagnostics.add(&path, None, mistake);
    }

    /// Has each entry wait for those whose units its own comes after.
    fn link(&mut self, step: &mut Step, parents: &BTreeMap<String, BTreeSet<String>>) {
        step.definitions.sort_by(|a, b| a.name.cmp(&b.name));
        let mut entries = BTreeMap::new();
        let mut containers = BTreeMap::new();
        for quadlet in step.definitions.iter().filter_map(|one| one.quadlet()) {
            let runner = &quadlet.runner;
            let same_unit = entries.insert(runner.unit.clone(), quadlet.file_name.clone());
            let same_name = runner
                .container
                .as_ref()
                .and_then(|name| containers.insert(name, quadlet.file_name.clone()));
            if let Some(other) = same_unit.or(same_name) {
                let message = format!("{other} has the same unit or the same container");
                self.diagnostics.error(
                    &self.sources.locate(&quadlet.file_name),
                    message,
                    "rename one of the two",
                );
            }
        }
        for definition in &mut step.definitions {
            let files = parents[&definition.name]
                .iter()
                .filter_map(|unit| entries.get(unit));
            for name in files.filter_map(|file_name| entry_name(file_name)) {
                definition.settings.after.0.push(Dependency {
                    name,
                    when: When::Success,
                });
            }
        }
        match Graph::build(&step.definitions, &step.options) {
            Ok(graph) => step.graph = graph,
            Err(cycle) => {
                let names = cycle
                    .entries
                    .iter()
                    .map(|index| step.definitions[*index].name.as_str());
                let message = format!(
                    "these wait for each other: {}",
                    Vec::from_iter(names).join(", ")
                );
                self.diagnostics
                    .error(&step.dir, message, "remove one After= or Requires=");
            }
        }
    }
}
