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
use crate::spec::quadlet::{drop_in_dirs, template_of};
use crate::spec::realm::Realm;
use crate::spec::step::Step;

/// What follows the header of a copy whose relative paths were made absolute, before their base.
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
    /// The paths that it names now.
    pub named: Vec<(String, Use)>,
}

/// What the node has of a step's files.
pub struct Whereabouts {
    files: BTreeMap<String, Installed>,
    /// The base of each folder that has one by now.
    bases: BTreeMap<String, String>,
}

/// The first line of a copy that has this base.
pub fn header(base: Option<&str>) -> String {
    let base = base.map(|base| format!("{BASE_INTRODUCTION}{base}"));
    format!("{COPY_HEADER}{}\n", base.unwrap_or_default())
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
        Self { files, bases }
    }

    /// What the node has of one file.
    pub fn of(&self, file_name: &str) -> Installed {
        self.files.get(file_name).cloned().unwrap_or_default()
    }

    /// Where the relative paths of a folder's new files lead: where those of its other files do, or
    /// did before they were removed, or else to a place of the step's own.
    pub fn base_for(&self, folder: &str, step: &Step, realm: &Realm) -> String {
        let beside = self.bases.iter().find_map(|(other, base)| {
            let root = Path::new(base)
                .ends_with(other)
                .then(|| base.strip_suffix(other))??;
            Some(join(root, folder))
        });
        let forwarded =
            |dir: &Path| std::fs::read_to_string(forwarding_file(dir, folder, realm)).ok();
        let known = self
            .bases
            .get(folder)
            .cloned()
            .or_else(|| forwarded(step.given_dir()))
            .or_else(|| forwarded(&step.dir));
        known
            .or(beside)
            .unwrap_or_else(|| own_base(step.given_dir(), folder, realm))
    }
}

impl Installed {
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
        let marked = text.lines().next().and_then(|line| {
            line.strip_prefix(COPY_HEADER)?
                .strip_prefix(BASE_INTRODUCTION)
        });
        Self {
            base: marked
                .map(str::to_owned)
                .or((has_relative || is_beside).then(|| home.clone())),
            is_in_place: is_beside && listed.path.rsplit('/').next() == Some(name),
            dir: Some(home).filter(|home| *home != realm.quadlet_dir),
            named,
        }
    }
}
