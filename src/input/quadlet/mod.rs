//! Reads a step of Quadlet files. Podman's generator says what they mean, on a copy.

mod checks;
mod draft;
mod entry;
mod listing;
mod order;
mod placing;
mod sources;
mod whereabouts;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use draft::Draft;
pub use listing::Listing;
pub use sources::Sources;
use whereabouts::Whereabouts;

use super::diagnostic::{Diagnostics, Mistake};
use crate::host::generator::{Generated, Generator};
use crate::spec::definition::Definition;
use crate::spec::footprint::Footprint;
use crate::spec::graph::Graph;
use crate::spec::quadlet::syntax::Document;
use crate::spec::quadlet::{Files, Form, entry_name, merged};
use crate::spec::realm::Realm;
use crate::spec::step::{Step, is_inline, step_number};
use crate::spec::values::{Dependency, When};

/// Reads one step.
pub struct QuadletReader<'a> {
    pub sources: Sources<'a>,
    pub listing: &'a Listing,
    /// The other steps, whose files this one's may name.
    pub siblings: Vec<(&'a Path, &'a Listing)>,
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
        let search_path = self.generator.search_path();
        let whereabouts = Whereabouts::find(self.listing, self.sources, &search_path, self.realm);
        let drafts = self.drafts(step, selected, &whereabouts);
        if drafts.is_empty() {
            return;
        }
        let generated = match self
            .generator
            .generate(&self.staging(&drafts, &search_path))
        {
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
        let is_for_runs = step_number(&step.dir).is_some() || is_inline(&step.dir);
        let starts = order::starts(self.listing, is_for_runs, self.realm);
        let mut units = BTreeMap::new();
        for (file_name, draft) in &drafts {
            let Some((unit_name, unit)) = self.unit_of(draft, generated.as_ref()) else {
                continue;
            };
            let definition = entry::definition(
                draft,
                &unit_name,
                &unit,
                starts[file_name],
                self.listing,
                self.realm,
            );
            self.review(draft, &definition);
            step.definitions.push(definition);
            units.insert(file_name.clone(), unit);
        }
        step.definitions.sort_by(|a, b| a.name.cmp(&b.name));
        self.refuse_twins(step);
        self.link(step, &order::parents(self.listing, &units, self.realm));
    }

    fn drafts(
        &mut self,
        step: &Step,
        mut pending: Vec<String>,
        whereabouts: &Whereabouts,
    ) -> BTreeMap<String, Draft> {
        let mut drafts = BTreeMap::new();
        let mut tried = BTreeSet::new();
        while let Some(file_name) = pending.pop() {
            if tried.insert(file_name.clone())
                && let Some(draft) = self.draft(&file_name, step, whereabouts)
            {
                let used = draft
                    .references
                    .iter()
                    .filter(|name| !name.ends_with(".container"));
                pending.extend(
                    used.filter(|name| self.listing.units.contains_key(*name))
                        .cloned(),
                );
                drafts.insert(file_name, draft);
            }
        }
        drafts
    }

    /// The drafts' files, and those that they name in this step, in another or on the node.
    fn staging(&self, drafts: &BTreeMap<String, Draft>, search_path: &[PathBuf]) -> Files {
        let mut staged = Files::new();
        let mut pending = Vec::new();
        for draft in drafts.values().filter(|draft| draft.form.is_generated()) {
            staged.extend(draft.staged.clone());
            pending.extend(draft.references.clone());
        }
        let siblings = self
            .siblings
            .iter()
            .map(|(dir, listing)| (Sources::Directory(dir), *listing));
        let steps = Vec::from_iter([(self.sources, self.listing)].into_iter().chain(siblings));
        while let Some(name) = pending.pop() {
            let Some((_, form)) = Form::split(&name).filter(|_| !staged.contains_key(&name)) else {
                continue;
            };
            let listed = steps
                .iter()
                .filter_map(|(sources, listing)| Some((*sources, &listing.units.get(&name)?.path)));
            let installed = search_path
                .iter()
                .map(|dir| (Sources::Directory(dir), &name));
            if let Some(file) = listed
                .chain(installed)
                .find_map(|(sources, path)| sources.unit_file(path, &mut Diagnostics::default()))
            {
                pending.extend(draft::references(
                    &Document::parse(&file.content.text()),
                    form,
                ));
                staged.insert(name, file);
            }
        }
        staged
    }

    /// The name and the text of a draft's unit. Without a generator, the file stands for that.
    fn unit_of(
        &mut self,
        draft: &Draft,
        generated: Option<&Generated>,
    ) -> Option<(String, Document)> {
        let Some(generated) = generated.filter(|_| draft.form.is_generated()) else {
            let unit = self.listing.units[&draft.file_name].unit.clone();
            return Some((unit, merged(&draft.file_name, &draft.staged)));
        };
        if let Some((name, text)) = generated.units.get(&draft.file_name) {
            return Some((name.clone(), Document::parse(text)));
        }
        self.report_refusal(draft, generated);
        None
    }

    /// Warns of what an entry would lack.
    fn review(&mut self, draft: &Draft, definition: &Definition) {
        let Some(quadlet) = definition.quadlet() else {
            return;
        };
        let mut needed = quadlet.needed_paths(self.realm);
        needed.extend(
            definition
                .settings
                .env_file
                .iter()
                .map(|path| path.0.clone())
                .filter(|_| !quadlet.prepares_itself()),
        );
        for path in needed.iter().filter(|path| !Path::new(path).exists()) {
            let written = draft.spellings.get(path);
            let message = match written {
                Some(written) => format!("{written} does not exist"),
                None => format!("the host path {path} does not exist here"),
            };
            let mistake = Mistake::warning(message, "create it, unless an earlier entry does");
            draft.report_at(written.unwrap_or(path), mistake, self.diagnostics);
        }
        let arguments = merged(&draft.file_name, &draft.files).words("Container", "Exec");
        let words = &quadlet.command.words;
        if arguments.contains(&String::new())
            && !words.is_empty()
            && !words.contains(&String::new())
        {
            let message = "this Podman's generator drops an empty argument, and all after it";
            let mistake = Mistake::warning(
                message,
                "write `${NOTHING}` for it, which systemd leaves empty",
            );
            draft.report_at("Exec", mistake, self.diagnostics);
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
        draft.report_at(clue, mistake, self.diagnostics);
    }

    /// Warns of each template that no entry is made from, and that none starts.
    pub fn warn_of_idle_templates(&mut self) {
        let units = &self.listing.units;
        for (name, listed) in units.iter().filter(|(name, _)| entry_name(name).is_none()) {
            let start = name.trim_end_matches(&format!(".{}", listed.form));
            let path = self.sources.locate(&listed.path);
            if !self.read.contains(&path)
                && !units
                    .keys()
                    .any(|other| other != name && other.starts_with(start))
            {
                let remedy = format!("link {start}NAME to it, with the same ending");
                self.diagnostics
                    .warning(&path, "this template has no instance", remedy);
            }
        }
    }

    fn refuse_twins(&mut self, step: &Step) {
        let mut claimed = BTreeMap::new();
        for quadlet in step.definitions.iter().filter_map(Definition::quadlet) {
            let names = [
                ("unit", Some(&quadlet.runner.unit)),
                ("container", quadlet.runner.container.as_ref()),
            ];
            for (what, name) in names.into_iter().filter(|(_, name)| name.is_some()) {
                if let Some(other) = claimed.insert((what, name), &quadlet.file_name) {
                    let path = self
                        .sources
                        .locate(&self.listing.units[&quadlet.file_name].path);
                    self.diagnostics.error(
                        &path,
                        format!("{other} has the same {what}"),
                        "rename one of the two",
                    );
                }
            }
        }
    }

    /// Has each entry wait for those of its file's parents.
    fn link(&mut self, step: &mut Step, parents: &BTreeMap<String, BTreeSet<String>>) {
        for definition in &mut step.definitions {
            let files = definition
                .quadlet()
                .and_then(|it| parents.get(&it.file_name));
            for name in files
                .into_iter()
                .flatten()
                .filter_map(|file_name| entry_name(file_name))
            {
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
                    "these wait for each other, so systemd would leave one out: {}",
                    Vec::from_iter(names).join(", ")
                );
                self.diagnostics
                    .error(&step.dir, message, "remove one After= or Before=");
            }
        }
    }
}
