//! Loads a selection: its overrides, its layout and then each of its steps.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::compose;
use super::diagnostic::{Diagnostic, Diagnostics, count_errors};
use super::layout::{Directory, Layout};
use super::overrides::Overrides;
use super::reader::Reader;
use super::resources;
use super::selection::Selection;
use crate::compat::flavor::FlavorName;
use crate::host::generator::Generator;
use crate::host::real::HostGenerator;
use crate::spec::options::Options;
use crate::spec::realm::Realm;
use crate::spec::step::Reading;
use crate::spec::step::Step;

/// What a load found. The steps are fit to apply only if it [is valid](Self::is_valid).
#[derive(Default)]
pub struct Loaded {
    pub steps: Vec<Step>,
    pub diagnostics: Vec<Diagnostic>,
    /// Every file of definitions, overrides or options that it read or tried to read, sorted and
    /// once each. That includes files outside the selection that were read to check a link or a
    /// name.
    pub files: Vec<PathBuf>,
}

impl Loaded {
    /// Whether there is no error. There may be warnings.
    pub fn is_valid(&self) -> bool {
        count_errors(&self.diagnostics) == 0
    }
}

/// Reads and checks the selected definitions.
pub fn load(selection: &Selection) -> Loaded {
    load_with(selection, &HostGenerator::new(Rc::clone(&selection.realm)))
}

/// The same, with this generator for Quadlet files.
pub fn load_with(selection: &Selection, generator: &dyn Generator) -> Loaded {
    let mut diagnostics = Diagnostics::default();
    let overrides = Overrides::new(
        selection.override_file.as_deref(),
        &selection.overrides,
        selection.options.flavor(),
        &mut diagnostics,
    );
    if compose::is_meant(selection) {
        return compose::load(selection, &overrides, diagnostics);
    }
    let layout = Layout::read(selection, &mut diagnostics);
    let mut reader = Reader::new(selection, &layout, &overrides, generator, &mut diagnostics);
    let steps: Vec<Step> = layout
        .applied
        .iter()
        .map(|directory| reader.read_step(directory))
        .collect();
    for (place, name, mistake) in resources::check_across(&steps) {
        reader.report_links(&layout.applied[place], &name, vec![mistake]);
    }
    let mut files = reader.files;
    files.extend(selection.options_file.clone());
    files.extend(selection.override_file.clone());

    if !selection.compat {
        let selected = selected_names(selection, &layout, &steps);
        let defined = layout.all().flat_map(|step| step.files.keys());
        let defined = defined.map(String::as_str).collect();
        overrides.report_unused(&selected, &defined, &mut diagnostics);
    }
    let is_nothing_selected = steps.iter().all(|step| step.definitions.is_empty());
    if is_nothing_selected && !diagnostics.has_errors() && !steps.is_empty() {
        warn_of_nothing_selected(selection, &steps, &mut diagnostics);
    }
    Loaded {
        steps,
        diagnostics: diagnostics.0,
        files: files.into_iter().collect(),
    }
}

/// Identifies what a definition's file says now.
pub fn file_digest(dir: &Path, reading: &Reading, name: &str, realm: &Rc<Realm>) -> Option<String> {
    let selection = Selection {
        patterns: vec![glob::Pattern::new(name).ok()?],
        realm: Rc::clone(realm),
        ..one_step(dir, reading)
    };
    let loaded = load(&selection);
    Some(loaded.steps.first()?.definition(name)?.file_digest.clone())
}

/// Whether this step or a sibling has a file for this name, valid or not.
pub fn defines(dir: &Path, reading: &Reading, name: &str) -> bool {
    let selection = one_step(dir, reading);
    if compose::is_meant(&selection) {
        let loaded = load(&selection);
        return !loaded.is_valid() || loaded.steps.iter().any(|step| step.names.contains(name));
    }
    let layout = Layout::read(&selection, &mut Diagnostics::default());
    layout.all().any(|step| step.files.contains_key(name))
}

/// Whether the selected directory, or a step in it, has any file of its own that defines something.
pub fn has_files(selection: &Selection) -> bool {
    if compose::is_meant(selection) {
        return true;
    }
    let layout = Layout::read(selection, &mut Diagnostics::default());
    // Quadlet files in subdirectories alone may be those of several stacks.
    let is_own = |step: &Directory| {
        !step.is_quadlet
            || step
                .quadlets
                .units
                .values()
                .any(|it| it.folder().is_empty())
    };
    layout
        .applied
        .iter()
        .any(|step| !step.files.is_empty() && is_own(step))
}

/// The flavor of a stack for which none is named. `applied_as` gives the flavor that the stack was
/// last applied with, if it ever was.
///
/// Definitions are TripleO's unless they say otherwise. Quadlet files come from no role, so a new
/// stack of them is plain. The exception is the output of `export`, which is known by the names of
/// its units: it needs the `config_id` of the containers that it takes over from.
pub fn default_flavor(
    selection: &Selection,
    applied_as: impl FnOnce() -> Option<FlavorName>,
) -> FlavorName {
    if compose::is_meant(selection) {
        return FlavorName::Plain;
    }
    let usual = FlavorName::default();
    let layout = Layout::read(selection, &mut Diagnostics::default());
    if !layout.all().any(|step| step.is_quadlet) {
        return usual;
    }
    let has_definitions = layout
        .all()
        .any(|step| !step.is_quadlet && !step.files.is_empty());
    let mut names = layout.all().flat_map(|step| step.files.keys());
    let is_exported = names.any(|name| name.starts_with(usual.table().unit_prefix));
    match applied_as() {
        Some(flavor) => flavor,
        None if has_definitions || is_exported => usual,
        None => FlavorName::Plain,
    }
}

/// With a `config_id`, a directory that has files is one step, whatever else is in it.
fn one_step(dir: &Path, reading: &Reading) -> Selection {
    let mut options = Options::default();
    // A project's units are named in its definitions.
    if reading.project.is_some() {
        options.flavor = FlavorName::Plain;
    }
    Selection {
        options,
        project: reading.project.clone().unwrap_or_default(),
        dir: dir.to_owned(),
        config_id: Some(String::new()),
        ..Selection::default()
    }
}

/// The names that a pattern picks, valid or not, and the handlers that those bring along.
fn selected_names<'a>(
    selection: &Selection,
    layout: &'a Layout,
    steps: &'a [Step],
) -> BTreeSet<&'a str> {
    let definitions = steps.iter().flat_map(|step| &step.definitions);
    let mut names: BTreeSet<&str> = definitions.map(|d| d.name.as_str()).collect();
    for (name, paths) in layout.applied.iter().flat_map(|step| &step.files) {
        if paths.iter().any(|path| selection.selects(name, path)) {
            names.insert(name);
        }
    }
    names
}

fn warn_of_nothing_selected(selection: &Selection, steps: &[Step], diagnostics: &mut Diagnostics) {
    if steps.iter().any(|step| !step.names.is_empty()) {
        let mut patterns: Vec<&str> = selection.only.iter().map(String::as_str).collect();
        patterns.extend(selection.patterns.iter().map(|p| p.as_str()));
        let patterns = patterns.join("`, `");
        diagnostics.warning(
            &selection.dir,
            format!("no file matches `{patterns}`, so nothing is applied or removed"),
            "a pattern matches file names, such as `nova_*.json`",
        );
    } else if !selection.options.allow_empty {
        diagnostics.warning(
            &selection.dir,
            "there are no definitions here, so nothing is applied or removed",
            "add NAME.json, NAME.yml or Quadlet files, or pass --allow-empty to clear the step",
        );
    }
}
