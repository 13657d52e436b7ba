//! Where the node has a step's Quadlet files, and the data that they name by relative paths.
//!
//! Data never moves. So the installed files have the last word on where it is, whoever installed
//! them, and whatever has become of the state directory or of the step's own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Sources;
use super::listing::{COPY_HEADER, Listed, Listing};
use crate::input::diagnostic::Diagnostics;
use crate::spec::quadlet::paths::{self, Use, forwarding_file, join, own_base};
use crate::spec::quadlet::syntax::Document;
use crate::spec::quadlet::{Form, drop_in_dirs, template_of};
use crate::spec::realm::Realm;
use crate::spec::step::Step;

/// What a copy's first line has before the folder that it came from, and before that folder's base.
const ORIGIN_INTRODUCTION: &str = " from ";
const BASE_INTRODUCTION: &str = ". Relative paths led to ";

/// What the node has of one file.
#[derive(Clone, Default)]
pub struct Installed {
    /// The directory of the search path that has it or will, unless that is Quadlet's own.
    pub dir: Option<String>,
    /// Whether that is the step's very file.
    pub is_in_place: bool,
    /// Where its relative paths lead, if it has had any.
    pub base: Option<String>,
    mark: Option<Mark>,
}

/// What the node has of a step's files.
pub struct Whereabouts {
    files: BTreeMap<String, Installed>,
    /// The base of each folder that has one by now.
    bases: BTreeMap<String, String>,
    /// Those of any stack, if this one has data.
    marks: Vec<Mark>,
}

/// What the first line of a copy says of its data.
#[derive(Clone)]
pub struct Mark {
    /// The folder that its file was in when it was last applied.
    pub origin: String,
    pub base: String,
}

impl Mark {
    fn read(text: &str) -> Option<Self> {
        let rest = text
            .lines()
            .next()?
            .strip_prefix(COPY_HEADER)?
            .strip_prefix(ORIGIN_INTRODUCTION)?;
        let (origin, base) = rest.rsplit_once(BASE_INTRODUCTION)?;
        Some(Self {
            origin: origin.to_owned(),
            base: base.to_owned(),
        })
    }

    fn is_of(&self, folder: &str, step: &Step) -> bool {
        self.origin == origin(folder, step)
            || Path::new(&self.origin)
                .canonicalize()
                .is_ok_and(|real| real == step.dir.join(folder))
    }
}

fn origin(folder: &str, step: &Step) -> String {
    join(&step.given_dir().to_string_lossy(), folder).replace(['\n', '\\'], "_")
}

/// The first line of a copy, which has this base if it has any data.
pub fn header(base: Option<&str>, folder: &str, installed: &Installed, step: &Step) -> String {
    let kept = installed
        .mark
        .as_ref()
        .filter(|mark| mark.is_of(folder, step));
    let origin = kept.map_or_else(|| origin(folder, step), |mark| mark.origin.clone());
    let mark = base.map(|base| format!("{ORIGIN_INTRODUCTION}{origin}{BASE_INTRODUCTION}{base}"));
    format!("{COPY_HEADER}{}\n", mark.unwrap_or_default())
}

/// The marks of all the copies that the node has.
fn marks(search_path: &[PathBuf]) -> Vec<Mark> {
    let mut found = Vec::new();
    for dir in search_path {
        for name in Sources::Directory(dir)
            .names_in("")
            .iter()
            .filter(|name| Form::split(name).is_some())
        {
            found.extend(
                std::fs::read_to_string(dir.join(name))
                    .ok()
                    .and_then(|text| Mark::read(&text)),
            );
        }
    }
    found
}

impl Whereabouts {
    /// Looks for each file in the directories that the generator searches.
    pub fn find(
        listing: &Listing,
        sources: Sources<'_>,
        search_path: &[PathBuf],
        realm: &Realm,
    ) -> Self {
        let (mut files, mut bases) = (BTreeMap::new(), BTreeMap::new());
        for (name, listed) in listing
            .units
            .iter()
            .filter(|(_, listed)| listed.form.is_generated())
        {
            let installed = Installed::find(name, listed, sources, search_path, realm);
            if let Some(base) = &installed.base {
                bases.entry(listed.folder()).or_insert(base.clone());
            }
            files.insert(name.clone(), installed);
        }
        let has_data = listing
            .named
            .iter()
            .any(|(_, usage)| matches!(usage, Use::Writes | Use::Mounts | Use::Enters));
        Self {
            files,
            bases,
            marks: if has_data {
                marks(search_path)
            } else {
                Vec::new()
            },
        }
    }

    /// What the node has of one file.
    pub fn of(&self, file_name: &str) -> Installed {
        self.files.get(file_name).cloned().unwrap_or_default()
    }

    /// Where the relative paths of a folder's new files lead: where those of its other files do, or of
    /// its earlier ones, or else to a place of the step's own.
    pub fn base_for(&self, folder: &str, step: &Step, realm: &Realm) -> String {
        let (own, others): (Vec<_>, Vec<_>) =
            self.marks.iter().partition(|mark| mark.is_of(folder, step));
        if let Some(base) = self
            .bases
            .get(folder)
            .or(own.first().map(|mark| &mark.base))
        {
            return base.clone();
        }
        // A stack that has moved away from this path has taken its place along.
        let is_free = |base: &String| {
            !base.starts_with(&realm.data_dir) || others.iter().all(|mark| mark.base != *base)
        };
        let notes = [step.given_dir(), &step.dir].map(|dir| forwarding_file(dir, folder, realm));
        let forwarded = notes
            .iter()
            .filter_map(|note| std::fs::read_to_string(note).ok())
            .find(is_free);
        let beside = self.bases.iter().find_map(|(other, base)| {
            let root = Path::new(base)
                .ends_with(other)
                .then(|| base.strip_suffix(other))??;
            Some(join(root, folder))
        });
        forwarded.or(beside).unwrap_or_else(|| {
            let notes = Path::new(&notes[0])
                .parent()
                .and_then(|dir| dir.read_dir().ok());
            let left = Vec::from_iter(
                notes
                    .into_iter()
                    .flatten()
                    .flatten()
                    .filter_map(|it| std::fs::read_to_string(it.path()).ok()),
            );
            let root = own_base(step.given_dir(), "", realm);
            let roots = (1..).map(|number| {
                if number == 1 {
                    root.clone()
                } else {
                    format!("{root}-{number}")
                }
            });
            roots
                .map(|root| join(&root, folder))
                .find(|base| is_free(base) && !left.contains(base))
                .unwrap_or_default()
        })
    }
}

impl Installed {
    /// Whether its first line says where its data is.
    pub fn has_mark(&self) -> bool {
        self.mark.is_some()
    }

    fn find(
        name: &str,
        listed: &Listed,
        sources: Sources<'_>,
        search_path: &[PathBuf],
        realm: &Realm,
    ) -> Self {
        let own_dir = sources.locate(&listed.folder()).canonicalize().ok();
        let template = template_of(name).unwrap_or_default();
        let holder = |name: &str| {
            search_path
                .iter()
                .find(|dir| dir.join(name).is_file())
                .map(|dir| (dir, dir.join(name)))
        };
        let Some((dir, path)) = holder(name).or_else(|| holder(&template)) else {
            return Self::default();
        };
        let text = std::fs::read_to_string(path).unwrap_or_default();
        let mut document = Document::parse(&text);
        for drop_ins in drop_in_dirs(name) {
            let beside = Sources::Directory(dir);
            for file in beside.names_in(&drop_ins).iter().filter_map(|it| {
                beside.unit_file(&join(&drop_ins, it), &mut Diagnostics::default())
            }) {
                document
                    .assignments
                    .extend(Document::parse(&file.content.text()).assignments);
            }
        }
        let is_beside = dir.canonicalize().ok() == own_dir;
        // The generator resolves links. Quadlet's directory keeps its usual name among our copies.
        let is_top = *dir == Path::new(&realm.quadlet_dir);
        let real = dir.canonicalize().ok().filter(|_| is_beside || !is_top);
        let home = real.as_ref().unwrap_or(dir).to_string_lossy().into_owned();
        if !is_beside && !dir.starts_with(&realm.quadlet_dir) {
            // It is somebody else's, which the plan will say.
            return Self::default();
        }
        let named = paths::named(&document, listed.form);
        let has_relative = named.iter().any(|(path, _)| paths::is_relative(path));
        let mark = Mark::read(&text);
        Self {
            base: mark
                .as_ref()
                .map(|mark| mark.base.clone())
                .or((has_relative || is_beside).then(|| home.clone())),
            is_in_place: is_beside && listed.path.rsplit('/').next() == Some(name),
            dir: Some(home).filter(|home| *home != realm.quadlet_dir),
            mark,
        }
    }
}
