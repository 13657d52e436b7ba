//! Which directories are steps, and which files in them are definitions.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::diagnostic::{Diagnostics, Mistake};
use super::options_file::{files_in, numbered};
use super::quadlet::{Listing, Sources};
use super::selection::Selection;
use super::source::{Source, read_text};
use crate::spec::keys::Key;
use crate::spec::quadlet::Form;
use crate::spec::secrets::printable;
use crate::spec::step::step_number;
use crate::syntax::Member;

const MAX_DEFINITIONS: usize = 20_000;

/// The listing of one directory.
#[derive(Default)]
pub struct Directory {
    /// With links resolved, so that one directory is known by one path.
    pub real_path: PathBuf,
    /// The path as it was given, if that leads through a link.
    pub link: Option<PathBuf>,
    /// Its name as it was given, or for a `step_N` that of its tree.
    pub stack: String,
    /// N, for a `step_N`.
    pub number: Option<u32>,
    /// The files of each name, JSON first.
    pub files: BTreeMap<String, Vec<PathBuf>>,
    /// Whether those are Quadlet files.
    pub is_quadlet: bool,
    /// Its unit files, even if there are definitions beside them, which then count instead.
    pub quadlets: Listing,
    /// The definitions that do not count, because the Quadlet files were asked for.
    pub set_aside: Vec<PathBuf>,
    /// The `step_N` directories within it, by number.
    steps: Vec<PathBuf>,
    /// What it holds that looks like a step, and is none.
    near_steps: Vec<PathBuf>,
}

/// The steps to apply, and the steps beside them.
#[derive(Default)]
pub struct Layout {
    pub applied: Vec<Directory>,
    /// The siblings of a step that is applied alone.
    beside: Vec<Directory>,
}

impl Directory {
    /// Stands for the directory of definitions that have none. Each is said to be in the module's
    /// argument.
    fn inline(dir: &Path, definitions: &[Member]) -> Self {
        let mut directory = Self {
            real_path: dir.to_owned(),
            ..Self::default()
        };
        for Member { key, .. } in definitions {
            let path = PathBuf::from(format!("containers.{key}"));
            directory.files.insert(key.clone(), vec![path]);
        }
        directory
    }

    /// Takes its unit files for its entries.
    fn choose_quadlets(&mut self, dir: &Path) {
        self.is_quadlet = true;
        self.files.clear();
        for (name, file_name) in self.quadlets.entries() {
            let folder = self.quadlets.units[file_name].folder();
            self.files
                .entry(name)
                .or_default()
                .push(dir.join(folder).join(file_name));
        }
    }

    /// Decides which format it has. JSON and YAML are data if a Quadlet file names them, or if they
    /// are plainly some other program's.
    fn choose_format(&mut self, path: &Path, has_quadlets: bool, selection: &Selection) {
        let files = Vec::from_iter(self.files.values().flatten().cloned());
        let is_plainly_other =
            !self.steps.is_empty() || files.iter().any(|file| may_be_definition(file));
        if !has_quadlets && is_plainly_other {
            return;
        }
        self.quadlets = Listing::read(Sources::Directory(path), &selection.realm);
        let is_named = |file: &PathBuf| {
            let mut named = self.quadlets.named.iter();
            named.any(|(named, _)| *named == entry_file_name(file))
        };
        let definitions = Vec::from_iter(
            files
                .into_iter()
                .filter(|file| !is_named(file) && may_be_definition(file)),
        );
        if self.quadlets.has_quadlets() && (selection.prefers_quadlet || definitions.is_empty()) {
            self.set_aside = definitions;
            self.choose_quadlets(path);
        }
    }

    /// Lists a directory, or reports why it cannot.
    fn read(path: &Path, selection: &Selection, diagnostics: &mut Diagnostics) -> Option<Self> {
        let may_be_missing = selection.missing_dir_is_empty && path == selection.dir;
        let mistake = match Self::list(path, selection) {
            Ok(directory) => return Some(directory),
            Err(cause) if cause.kind() == ErrorKind::NotFound && may_be_missing => {
                Mistake::warning(
                    "this directory does not exist, so nothing is applied or removed",
                    "check the path",
                )
            }
            Err(cause) if cause.kind() == ErrorKind::NotADirectory => Mistake::error(
                "this is not a directory",
                "give its directory, and pick the file with --pattern",
            ),
            Err(cause) => Mistake::error(
                format!("cannot read this directory: {cause}"),
                "check the path and its permissions",
            ),
        };
        diagnostics.add(path, None, mistake);
        None
    }

    fn read_steps(&self, selection: &Selection, to: &mut Diagnostics) -> Option<Vec<Self>> {
        let paths = self.steps.iter();
        paths.map(|path| Self::read(path, selection, to)).collect()
    }

    fn list(path: &Path, selection: &Selection) -> io::Result<Self> {
        let real_path = path.canonicalize()?;
        let given = std::path::absolute(path)?;
        let mut directory = Self {
            number: step_number(path).or_else(|| step_number(&real_path)),
            stack: stack_name(&given, &real_path),
            link: (given != real_path).then_some(given),
            real_path,
            ..Self::default()
        };
        let (mut has_quadlets, mut has_folders) = (false, false);
        for entry in path.read_dir()? {
            let path = entry?.path();
            // A link that leads nowhere counts, and is then reported as unreadable.
            if step_number(&path).is_some() && !path.is_file() {
                directory.steps.push(path);
            } else if resembles_step(&path) {
                directory.near_steps.push(path);
            } else if let Some(name) = definition_name(&path) {
                directory.files.entry(name).or_default().push(path);
            } else if path.is_dir() {
                has_folders = true;
            } else {
                has_quadlets |= Form::split(&entry_file_name(&path)).is_some();
            }
        }
        if has_quadlets || has_folders {
            directory.choose_format(path, has_quadlets, selection);
        }
        for paths in directory.files.values_mut() {
            paths.sort();
        }
        directory
            .steps
            .sort_by_cached_key(|path| (step_number(path), path.clone()));
        Ok(directory)
    }
}

/// Whether a name is `step_N` but for its case or its separator, as `Step_3` and `step-3` are.
fn resembles_step(path: &Path) -> bool {
    let name = entry_file_name(path).to_ascii_lowercase();
    let number = name.trim().strip_prefix("step").unwrap_or_default();
    let number = number.trim_start_matches(['s', '_', '-', ' ', '.']);
    number.parse::<u32>().is_ok()
}

/// A path's last part, as text.
pub fn entry_file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// The given name outlasts a link's move to the next release, and the real one would not.
fn stack_name(given: &Path, real_path: &Path) -> String {
    let step = numbered(given);
    let named = step.as_deref().and_then(Path::parent).unwrap_or(given);
    let real = real_path.ancestors().nth(usize::from(step.is_some()));
    let name = named.file_name().or(real.and_then(Path::file_name));
    printable(&name.unwrap_or("root".as_ref()).to_string_lossy())
}

/// The name that a file defines. Editors and package managers leave files with a leading dot or
/// another ending, and those define nothing.
fn definition_name(path: &Path) -> Option<String> {
    let file_name = path.file_name()?.to_string_lossy();
    let (name, extension) = file_name.rsplit_once('.')?;
    let is_definition = match extension.to_ascii_lowercase().as_str() {
        "json" => !name.starts_with("hashed-"),
        "yml" | "yaml" => true,
        _ => false,
    };
    (is_definition && !file_name.starts_with('.')).then(|| name.to_owned())
}

impl Layout {
    /// Lists the selected directory. If that fails, it says why and the layout is empty.
    pub fn read(selection: &Selection, diagnostics: &mut Diagnostics) -> Self {
        let layout = Self::find(selection, diagnostics).unwrap_or_default();
        let count: usize = layout.applied.iter().map(|step| step.files.len()).sum();
        if count > MAX_DEFINITIONS {
            let message = format!("there are more than {MAX_DEFINITIONS} definitions here");
            diagnostics.error(&selection.dir, message, "check the path");
            return Self::default();
        }
        layout
    }

    /// Every step, applied or not.
    pub fn all(&self) -> impl Iterator<Item = &Directory> {
        self.beside.iter().chain(&self.applied)
    }

    /// Every step but this one.
    pub fn siblings_of(&self, directory: &Directory) -> Vec<&Directory> {
        self.all()
            .filter(|other| other.real_path != directory.real_path)
            .collect()
    }

    fn of(applied: Vec<Directory>) -> Self {
        let beside = Vec::new();
        Self { applied, beside }
    }

    fn find(selection: &Selection, diagnostics: &mut Diagnostics) -> Option<Self> {
        if let Some(definitions) = &selection.inline {
            return Some(Self::of(vec![Directory::inline(
                &selection.dir,
                definitions,
            )]));
        }
        if let Some(texts) = &selection.inline_quadlets {
            let mut directory = Directory::inline(&selection.dir, &[]);
            directory.quadlets = Listing::read(Sources::Inline(texts), &selection.realm);
            directory.choose_quadlets(Path::new(""));
            return Some(Self::of(vec![directory]));
        }
        let top = Directory::read(&selection.dir, selection, diagnostics)?;
        let names_one_step =
            selection.config_id.is_some() && (selection.compat || !top.files.is_empty());
        for path in top.near_steps.iter().filter(|_| !names_one_step) {
            let remedy = "a step is a directory whose name is `step_` and a number, as in step_3";
            diagnostics.warning(path, "this is no step, and is not applied", remedy);
        }
        if top.steps.is_empty() || names_one_step {
            return Some(Self {
                beside: read_siblings(selection, &top, diagnostics)?,
                applied: vec![top],
            });
        }
        check_tree(selection, &top, diagnostics);
        top.read_steps(selection, diagnostics).map(Self::of)
    }
}

/// The other `step_N` directories beside this one. One that cannot be read is an error, because
/// its names are what keeps a moved container from being an orphan.
fn read_siblings(
    selection: &Selection,
    step: &Directory,
    diagnostics: &mut Diagnostics,
) -> Option<Vec<Directory>> {
    let numbered = numbered(&selection.dir);
    let Some(parent) = numbered.as_deref().and_then(Path::parent) else {
        return Some(Vec::new());
    };
    let tree = Directory::read(parent, selection, diagnostics)?;
    let mut siblings = tree.read_steps(selection, diagnostics)?;
    siblings.retain(|sibling| sibling.real_path != step.real_path);
    Some(siblings)
}

fn check_tree(selection: &Selection, top: &Directory, diagnostics: &mut Diagnostics) {
    if selection.config_id.is_some() {
        diagnostics.error(
            &selection.dir,
            "this is a tree of steps, and each has its own config_id",
            "leave out --config-id, or give one step's directory",
        );
    }
    for path in top.files.values().flatten() {
        let message = "a file beside step_N directories is not applied";
        diagnostics.warning(path, message, "move it into a step");
    }
    for path in top.steps.iter().flat_map(|step| files_in(step)) {
        let message = "the steps of a tree share their options, so these would not count";
        diagnostics.error(&path, message, "move them up, beside the steps");
    }
    for pair in top.steps.windows(2) {
        if step_number(&pair[0]) == step_number(&pair[1]) {
            let message = format!("this has the same number as {}", pair[0].display());
            diagnostics.error(&pair[1], message, "merge the two");
        }
    }
}

/// Whether a JSON or YAML file may be meant as a definition, be it a broken one.
fn may_be_definition(path: &Path) -> bool {
    let is_kubernetes = |text: &str| text.contains("apiVersion");
    let Some(source) = Source::read(path, &mut Diagnostics::default()) else {
        return !read_text(path, &mut Diagnostics::default())
            .is_some_and(|text| is_kubernetes(&text));
    };
    let mut keys = source
        .tree
        .members()
        .unwrap_or_default()
        .iter()
        .map(|member| member.key.as_str());
    !keys
        .clone()
        .any(|key| is_kubernetes(key) || key == "services")
        && keys.any(|key| key == "kind" || Key::named(key).is_some())
}
