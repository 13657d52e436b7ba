//! Which directories are steps, and which files in them are definitions.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::{Diagnostics, Selection};
use crate::spec::step::step_number;

pub const MAX_DEFINITIONS: usize = 20_000;

#[derive(Default)]
pub struct Directory {
    /// With links resolved, so that one directory is known by one path.
    pub real_path: PathBuf,
    pub link: Option<PathBuf>,
    pub number: Option<u32>,
    /// The files of each name, JSON first.
    pub files: BTreeMap<String, Vec<PathBuf>>,
    steps: Vec<PathBuf>,
    is_applied: bool,
}

#[derive(Default)]
pub struct Layout(Vec<Directory>);

impl Directory {
    fn read(path: &Path) -> io::Result<Self> {
        let real_path = path.canonicalize()?;
        let number = step_number(path).or_else(|| step_number(&real_path));
        let link = Some(std::path::absolute(path)?).filter(|given| *given != real_path);
        let mut directory = Self {
            real_path,
            link,
            number,
            ..Self::default()
        };
        for entry in path.read_dir()? {
            let path = entry?.path();
            if step_number(&path).is_some() && path.is_dir() {
                directory.steps.push(path);
            } else if let Some(name) = definition_name(&path) {
                directory.files.entry(name).or_default().push(path);
            }
        }
        directory.files.values_mut().for_each(|paths| paths.sort());
        directory
            .steps
            .sort_by_key(|path| (step_number(path), path.clone()));
        Ok(directory)
    }
}

/// Editors and package managers leave files with a leading dot or another ending.
fn definition_name(path: &Path) -> Option<String> {
    let file_name = path.file_name()?.to_string_lossy();
    let (name, extension) = file_name.rsplit_once('.')?;
    let extension = extension.to_ascii_lowercase();
    let is_ignored =
        file_name.starts_with('.') || (name.starts_with("hashed-") && extension == "json");
    (["json", "yml", "yaml"].contains(&extension.as_str()) && !is_ignored).then(|| name.to_owned())
}

impl Layout {
    pub fn read(selection: &Selection, diagnostics: &mut Diagnostics) -> Self {
        let dir = &selection.dir;
        let layout = Self::find(selection, diagnostics).unwrap_or_else(|(path, cause)| {
            match cause.kind() {
                io::ErrorKind::NotFound if selection.missing_dir_is_empty && path == *dir => {
                    diagnostics.warning(
                        dir,
                        "this directory does not exist, so nothing is applied or removed",
                        "check the path",
                    );
                }
                io::ErrorKind::NotADirectory => {
                    diagnostics.error(
                        &path,
                        "this is not a directory",
                        "give its directory, and pick the file with --pattern",
                    );
                }
                _ => diagnostics.error(
                    &path,
                    format!("cannot read this directory: {cause}"),
                    "check the path and its permissions",
                ),
            }
            Self::default()
        });
        if layout
            .applied()
            .map(|directory| directory.files.len())
            .sum::<usize>()
            > MAX_DEFINITIONS
        {
            diagnostics.error(
                dir,
                format!("there are more than {MAX_DEFINITIONS} definitions here"),
                "check the path",
            );
            return Self::default();
        }
        layout
    }

    fn find(
        selection: &Selection,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, (PathBuf, io::Error)> {
        let read = |path: &Path| Directory::read(path).map_err(|cause| (path.to_owned(), cause));
        let top = Directory {
            is_applied: true,
            ..read(&selection.dir)?
        };
        let names_one_step =
            selection.config_id.is_some() && (selection.compat || !top.files.is_empty());
        if top.steps.is_empty() || names_one_step {
            let named = std::path::absolute(&selection.dir)
                .ok()
                .filter(|path| step_number(path).is_some());
            let parent = named
                .as_deref()
                .unwrap_or(&top.real_path)
                .parent()
                .filter(|_| top.number.is_some());
            // An unreadable sibling is an error: its names are what keeps a moved container from being an orphan.
            let paths = parent
                .map(read)
                .transpose()?
                .map(|parent| parent.steps)
                .unwrap_or_default();
            let mut all = paths
                .iter()
                .map(|path| read(path))
                .collect::<Result<Vec<_>, _>>()?;
            all.retain(|sibling| sibling.real_path != top.real_path);
            all.push(top);
            return Ok(Self(all));
        }
        if selection.config_id.is_some() {
            let remedy = "leave out --config-id, or give one step's directory";
            diagnostics.error(
                &selection.dir,
                "this is a tree of steps, and each has its own config_id",
                remedy,
            );
        }
        for path in top.files.values().flatten() {
            diagnostics.warning(
                path,
                "a file beside step_N directories is not applied",
                "move it into a step",
            );
        }
        for pair in top
            .steps
            .windows(2)
            .filter(|pair| step_number(&pair[0]) == step_number(&pair[1]))
        {
            diagnostics.error(
                &pair[1],
                format!("this has the same number as {}", pair[0].display()),
                "merge the two",
            );
        }
        let steps = top.steps.iter().map(|path| {
            Ok(Directory {
                is_applied: true,
                ..read(path)?
            })
        });
        steps.collect::<Result<_, _>>().map(Self)
    }

    pub fn applied(&self) -> impl Iterator<Item = &Directory> {
        self.0.iter().filter(|directory| directory.is_applied)
    }

    pub fn siblings_of(&self, directory: &Directory) -> Vec<&Directory> {
        self.0
            .iter()
            .filter(|other| other.real_path != directory.real_path)
            .collect()
    }
}
