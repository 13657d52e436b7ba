//! Files to typed, validated steps. It needs no Podman, systemd or root, and reports every mistake at once.

pub mod diagnostic;
pub mod excerpt;
mod layout;
mod links;
mod overrides;
mod rules;
mod source;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use layout::{Directory, Layout};
pub use overrides::Override;
use overrides::Overrides;
use source::Source;

use crate::input::diagnostic::{Diagnostic, Severity, count_errors};
use crate::spec::definition::{Definition, Kind};
use crate::spec::fingerprint::sha256;
use crate::spec::options::Options;
use crate::spec::settings::{Findings, Settings};
use crate::spec::step::Step;
use crate::syntax::python;

/// What to read, and how it is to be applied.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub dir: PathBuf,
    pub config_id: Option<String>,
    pub patterns: Vec<glob::Pattern>,
    pub overrides: Vec<Override>,
    pub override_file: Option<PathBuf>,
    /// Playbooks pass one set of overrides to every step, and a `config_id` with any directory.
    pub compat: bool,
    pub missing_dir_is_empty: bool,
    pub options: Options,
}

#[derive(Default)]
pub struct Loaded {
    pub steps: Vec<Step>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Loaded {
    pub fn is_valid(&self) -> bool {
        count_errors(&self.diagnostics) == 0
    }
}

#[derive(Default)]
struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    fn add(
        &mut self,
        severity: Severity,
        file: &Path,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        self.0.push(Diagnostic {
            severity,
            file: file.to_owned(),
            place: None,
            message: message.into(),
            remedy: remedy.into(),
        });
    }

    fn error(&mut self, file: &Path, message: impl Into<String>, remedy: impl Into<String>) {
        self.add(Severity::Error, file, message, remedy);
    }

    fn warning(&mut self, file: &Path, message: impl Into<String>, remedy: impl Into<String>) {
        self.add(Severity::Warning, file, message, remedy);
    }
}

pub fn load(selection: &Selection) -> Loaded {
    let mut diagnostics = Diagnostics::default();
    let mut overrides = Overrides::new(selection, &mut diagnostics);
    let layout = Layout::read(selection, &mut diagnostics);
    let mut reader = Reader {
        selection,
        overrides: &mut overrides,
        diagnostics: &mut diagnostics,
    };
    let steps: Vec<Step> = layout
        .applied()
        .map(|directory| reader.step(directory, &layout))
        .collect();
    if !selection.compat {
        overrides.report_unused(&steps, &mut diagnostics);
    }
    if let Some(first) = steps
        .first()
        .filter(|_| steps.iter().all(|step| step.definitions.is_empty()))
    {
        report_nothing_selected(selection, first, &steps, &mut diagnostics);
    }
    Loaded {
        steps,
        diagnostics: diagnostics.0,
    }
}

/// Identifies what a definition's file says now.
pub fn file_digest(dir: &Path, name: &str) -> Option<String> {
    Some(load_one(dir, name)?.definition(name)?.file_digest.clone())
}

/// Whether there is a file for this name, valid or not.
pub fn defines(dir: &Path, name: &str) -> bool {
    load_one(dir, name)
        .is_some_and(|step| step.names.contains(name) || step.sibling_names.contains(name))
}

fn load_one(dir: &Path, name: &str) -> Option<Step> {
    let patterns = vec![glob::Pattern::new(name).ok()?];
    let selection = Selection {
        dir: dir.to_owned(),
        config_id: Some(String::new()),
        patterns,
        ..Selection::default()
    };
    load(&selection).steps.into_iter().next()
}

fn report_nothing_selected(
    selection: &Selection,
    first: &Step,
    steps: &[Step],
    diagnostics: &mut Diagnostics,
) {
    let is_empty = steps.iter().all(|step| step.names.is_empty());
    if count_errors(&diagnostics.0) > 0 {
        return;
    }
    if !is_empty {
        let patterns: Vec<&str> = selection
            .patterns
            .iter()
            .map(glob::Pattern::as_str)
            .collect();
        let message = format!(
            "no file matches `{}`, so nothing is applied or removed",
            patterns.join("`, `")
        );
        diagnostics.warning(
            &selection.dir,
            message,
            "a pattern matches file names, such as `nova_*.json`",
        );
    } else if !first.options.allow_empty {
        let remedy = "add NAME.json or NAME.yml files, or pass --allow-empty to clear the step";
        diagnostics.warning(
            &selection.dir,
            "there are no definitions here, so nothing is applied or removed",
            remedy,
        );
    }
}

struct Reader<'a> {
    selection: &'a Selection,
    overrides: &'a mut Overrides,
    diagnostics: &'a mut Diagnostics,
}

impl Reader<'_> {
    fn step(&mut self, directory: &Directory, layout: &Layout) -> Step {
        let options = &self.selection.options;
        let siblings = layout.siblings_of(directory);
        let mut step = Step {
            config_id: self
                .selection
                .config_id
                .clone()
                .unwrap_or_else(|| options.flavor().default_config_id(directory.number)),
            config_id_is_default: self.selection.config_id.is_none(),
            dir: directory.real_path.clone(),
            link: directory.link.clone(),
            names: directory.files.keys().cloned().collect(),
            sibling_names: siblings
                .iter()
                .flat_map(|sibling| sibling.files.keys().cloned())
                .collect(),
            sibling_ids: siblings
                .iter()
                .map(|sibling| options.flavor().default_config_id(sibling.number))
                .collect(),
            options: options.clone(),
            ..Step::default()
        };
        let mut left_out = Vec::new();
        for (name, paths) in &directory.files {
            let selected: Vec<&PathBuf> = paths
                .iter()
                .filter(|path| self.selection.selects(name, path))
                .collect();
            match selected[..] {
                [] => left_out.push((name, &paths[0])),
                _ => step
                    .definitions
                    .extend(self.agreed_definition(name, &selected)),
            }
        }
        // A file that was left out matters only to the workflow keys, and its own mistakes wait for its own run.
        let is_linked = step.definitions.iter().any(links::has_links);
        let others = left_out
            .into_iter()
            .filter(|_| is_linked)
            .filter_map(|(name, path)| self.quietly(name, path));
        let others: Vec<Definition> = others.collect();
        self.check_against_siblings(&step, directory, &siblings);
        links::resolve(&mut step, others, directory, self.diagnostics);
        step
    }

    fn agreed_definition(&mut self, name: &str, paths: &[&PathBuf]) -> Option<Definition> {
        let mut read = paths
            .iter()
            .filter_map(|path| Some((path, self.definition(name, path)?)))
            .collect::<Vec<_>>()
            .into_iter();
        let (first_path, first) = read.next()?;
        for (path, _) in read.filter(|(_, other)| other.file_digest != first.file_digest) {
            let message = format!(
                "this and {} define `{name}` differently",
                first_path.display()
            );
            self.diagnostics
                .error(path, message, "keep one of the two files");
        }
        Some(first)
    }

    fn quietly(&mut self, name: &str, path: &Path) -> Option<Definition> {
        let known = self.diagnostics.0.len();
        let definition = self.definition(name, path);
        self.diagnostics.0.truncate(known);
        definition
    }

    fn definition(&mut self, name: &str, path: &Path) -> Option<Definition> {
        rules::check_name(name, path, self.diagnostics)?;
        let mut source = Source::read(path, self.diagnostics)?;
        let mut findings = Findings::default();
        let mut settings = Settings::parse(&source.tree, &mut findings);
        let file_digest = sha256(serde_json::json!(settings).to_string());
        let mut overridden_keys = Vec::new();
        if self.overrides.apply(name, &mut source.tree) {
            findings = Findings::default();
            let as_filed =
                std::mem::replace(&mut settings, Settings::parse(&source.tree, &mut findings));
            overridden_keys = as_filed.all_differences(&settings);
        }
        let options = &self.selection.options;
        let definition = Definition {
            name: name.to_owned(),
            declared_hash: settings
                .environment
                .0
                .remove(options.flavor().hash_variable)
                .filter(|hash| !hash.is_empty()),
            settings,
            boot_after: Vec::new(),
            file_digest,
            overridden: !overridden_keys.is_empty(),
            overridden_keys,
            as_written: options.legacy_labels.then(|| python::repr(&source.tree)),
        };
        rules::check(&definition, &source.tree, &mut findings);
        source.report(findings, self.diagnostics);
        Some(definition)
    }

    /// Two steps would take turns to replace a container that both define, unless it is a job in both.
    fn check_against_siblings(
        &mut self,
        step: &Step,
        directory: &Directory,
        siblings: &[&Directory],
    ) {
        let recurring = step
            .definitions
            .iter()
            .filter(|d| d.is_container() && step.sibling_names.contains(&d.name));
        let recurring: BTreeMap<&str, Kind> =
            recurring.map(|d| (d.name.as_str(), d.kind())).collect();
        for (name, kind) in recurring {
            for path in siblings
                .iter()
                .filter_map(|sibling| sibling.files.get(name)?.first())
            {
                let other = self.quietly(name, path).filter(Definition::is_container);
                if other.is_some_and(|other| kind == Kind::Service || other.kind() == Kind::Service)
                {
                    let message =
                        format!("the service `{name}` is also defined in {}", path.display());
                    self.diagnostics.error(
                        &directory.files[name][0],
                        message,
                        "keep it in one step",
                    );
                }
            }
        }
    }
}

impl Selection {
    fn selects(&self, name: &str, path: &Path) -> bool {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        self.patterns.is_empty()
            || self
                .patterns
                .iter()
                .any(|pattern| pattern.matches(&file_name) || pattern.matches(name))
    }
}
