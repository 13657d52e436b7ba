//! Which files, variables, profiles and name a project has.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::OWN_KEYS;
use super::long_form::Base;
use super::model::Loader;
use super::nodes::{boolean, members, resolved, spelled, text};
use super::texts::Texts;
use super::variables::{Scope, fill};
use super::{data_variables, dotenv};
use crate::input::{OptionsFile, Selection};
use crate::spec::compose::{FILE_NAMES, ProjectReading, Remembered};
use crate::spec::fingerprint::sha256;
use crate::spec::revision::Variables;
use crate::spec::secrets::SHORTEST_MASKED;
use crate::syntax::{NOWHERE, Node};

const OVERRIDE_NAMES: [&str; 4] = [
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
];

/// A project's files as one tree, with what they were read by.
pub struct Project {
    pub name: String,
    /// Where its relative paths start.
    pub dir: PathBuf,
    pub files: Vec<PathBuf>,
    pub model: Node,
    pub profiles: BTreeSet<String>,
    pub scope: Scope,
    /// The variables that come from a caller, be it an earlier one.
    callers: Variables,
    /// What `.env` says.
    dotenv: Variables,
}

/// The files that Compose takes in a directory when none is named.
pub fn usual_files(dir: &Path) -> Vec<PathBuf> {
    let first_of = |names: [&str; 4]| {
        names
            .into_iter()
            .map(|name| dir.join(name))
            .find(|it| it.symlink_metadata().is_ok())
    };
    first_of(FILE_NAMES)
        .map(|main| Vec::from_iter([main].into_iter().chain(first_of(OVERRIDE_NAMES))))
        .unwrap_or_default()
}

/// The same, unless `.env` names others.
pub fn default_files(dir: &Path) -> Vec<PathBuf> {
    let selection = Selection {
        dir: dir.to_owned(),
        ..Selection::default()
    };
    Project::find(&selection, &mut Texts::default()).files
}

impl Project {
    /// Reads the selected project.
    pub fn read(selection: &Selection, texts: &mut Texts) -> Self {
        let mut project = Self::find(selection, texts);
        project.name = project.choose_name(&selection.project, texts);
        project
            .scope
            .values
            .insert("COMPOSE_PROJECT_NAME".to_owned(), project.name.clone());
        let named = Vec::from_iter(project.files.iter().map(|path| (path.clone(), NOWHERE)));
        project.model = Loader::new(texts).load(
            &named,
            &Base {
                dir: &project.dir,
                scope: &project.scope,
            },
        );
        project.require_options_read(&selection.dir, texts);
        project
    }

    /// Options are read before any flag is understood, so those of a file that only a flag names would be lost.
    fn require_options_read(&self, dir: &Path, texts: &mut Texts) {
        let Some(written) = self.model.get(OWN_KEYS) else {
            return;
        };
        let file = OptionsFile::read(dir).ok().flatten();
        let read = file.as_ref().map_or(&[][..], OptionsFile::members);
        for option in members(Some(written))
            .iter()
            .filter(|it| read.iter().all(|one| one.key != it.key))
        {
            texts.error(
                option.at,
                "this option would have no effect: a directory takes its options from one file, which no flag chooses",
                "move all of the options to .container-manage.yml",
            );
        }
    }

    /// All that is known of it before its files are read.
    fn find(selection: &Selection, texts: &mut Texts) -> Self {
        let given = &selection.project;
        let top = resolved(
            Path::new(""),
            std::path::absolute(&selection.dir).unwrap_or_default(),
        );
        let mut files = Vec::from_iter(given.files.iter().map(|it| resolved(&top, it)));
        let dir_of = |files: &[PathBuf]| {
            files
                .first()
                .and_then(|it| it.parent())
                .unwrap_or(&top)
                .to_owned()
        };

        let mut callers = Variables::from_iter(
            given
                .variables
                .iter()
                .map(|(name, it)| (name.clone(), it.value.clone())),
        );
        callers.extend(selection.environment.clone());
        // A remembered variable ends when `.env` says something new of it.
        let (_, first_look) = read_variables(
            given,
            &top,
            &dir_of(&files),
            &callers,
            &mut Texts::default(),
        );
        callers.retain(|name, _| {
            selection.environment.contains_key(name)
                || given.variables[name].dotenv_digest == first_look.get(name).map(sha256)
        });
        let (scope, dotenv) = read_variables(given, &top, &dir_of(&files), &callers, texts);

        if files.is_empty() {
            files = named_files(&scope, &top).unwrap_or_else(|| usual_files(&top));
        }
        let mut profiles = given.profiles.clone();
        if profiles.is_empty() {
            profiles.extend(
                scope
                    .get("COMPOSE_PROFILES")
                    .unwrap_or_default()
                    .split(',')
                    .map(|it| it.trim().to_owned()),
            );
        }
        Self {
            name: String::new(),
            dir: dir_of(&files),
            files,
            model: text(NOWHERE, ""),
            profiles,
            scope,
            callers,
            dotenv,
        }
    }

    /// A project's volumes are named after it, so a new name that nobody has asked for by the flag would start it
    /// on empty ones.
    fn choose_name(&self, given: &ProjectReading, texts: &mut Texts) -> String {
        if given.is_name_given {
            return given.name.clone();
        }
        let mut written = self
            .scope
            .get("COMPOSE_PROJECT_NAME")
            .filter(|it| !it.is_empty());
        if written.is_none() {
            // Its mistakes are reported when the files are read for good.
            let quiet = &mut Texts::default();
            let documents = Vec::from_iter(
                self.files
                    .iter()
                    .flat_map(|path| quiet.read_yaml(path, NOWHERE)),
            );
            let template = documents
                .iter()
                .filter_map(|it| spelled(it.get("name")?))
                .next_back();
            written = template.map(|it| fill(it, NOWHERE, &|name| self.scope.get(name), quiet));
        }
        let written = written
            .map(|it| normalised(&it))
            .filter(|it| !it.is_empty());
        let earlier = Some(given.name.clone()).filter(|it| !it.is_empty());
        if let Some((now, was)) = written
            .as_ref()
            .zip(earlier.as_ref())
            .filter(|(now, was)| now != was)
        {
            texts.error(
                NOWHERE,
                format!("this project was applied as {was}, and as {now} it would get new, empty volumes"),
                format!("pass --project-name {was} to keep its data, or --project-name {now} to start another project"),
            );
        }
        let name = written.or(earlier).unwrap_or_else(|| {
            normalised(&self.dir.file_name().unwrap_or_default().to_string_lossy())
        });
        if name.is_empty() {
            texts.error(
                NOWHERE,
                "the directory's name gives the project none",
                "write `name:` in the file, or pass --project-name",
            );
        }
        name
    }

    /// What a later run needs in order to read the same project. It comes last, when every variable has been asked for.
    pub fn reading(&self, given: &ProjectReading) -> ProjectReading {
        let used = self.scope.used.borrow();
        let of_callers = used
            .iter()
            .filter(|(name, value)| self.callers.get(name) == Some(value) && name != "PWD");
        let remembered = |name: &String, value: &String| Remembered {
            value: value.clone(),
            dotenv_digest: self.dotenv.get(name).map(sha256),
        };
        let mut variables = std::collections::BTreeMap::from_iter(
            of_callers.map(|(name, value)| (name.clone(), remembered(name, value))),
        );
        // It is set for every project, and a caller's is in the name.
        variables.remove("COMPOSE_PROJECT_NAME");
        let is_by_caller = self.callers.contains_key("COMPOSE_PROJECT_NAME");
        ProjectReading {
            name: self.name.clone(),
            is_name_given: given.is_name_given || is_by_caller,
            variables,
            data_variables: data_variables::with_values(self),
            ..given.clone()
        }
    }
}

/// The callers' variables over those of `.env`, and the latter alone.
fn read_variables(
    given: &ProjectReading,
    top: &Path,
    dir: &Path,
    callers: &Variables,
    texts: &mut Texts,
) -> (Scope, Variables) {
    let mut scope = Scope {
        values: callers.clone(),
        ..Scope::default()
    };
    // Whoever writes ${PWD} runs Compose in the project's directory, which a daemon does not.
    scope
        .values
        .insert("PWD".to_owned(), dir.display().to_string());

    let mut paths = Vec::from_iter(given.env_files.iter().map(|it| resolved(top, it)));
    if paths.is_empty() {
        let listed = scope.get("COMPOSE_ENV_FILES").unwrap_or_default();
        paths.extend(
            listed
                .split(',')
                .filter(|it| !it.is_empty())
                .map(|it| resolved(top, it)),
        );
    }
    let is_off = scope
        .get("COMPOSE_DISABLE_ENV_FILE")
        .is_some_and(|it| it == "1" || boolean(&text(NOWHERE, it)) == Some(true));
    let is_usual = paths.is_empty() && !is_off;
    if is_usual {
        paths.extend(Some(dir.join(".env")).filter(|it| it.is_file()));
    }
    let mut dotenv = Variables::new();
    for path in paths {
        dotenv::read(&path, NOWHERE, &scope, &mut dotenv, texts);
    }
    // COMPOSE_FILE may lead to another directory, whose `.env` adds what is not yet set.
    let so_far = scope.over(dotenv.clone());
    if is_usual
        && given.files.is_empty()
        && let Some(other) =
            named_files(&so_far, top).and_then(|all| Some(all.first()?.with_file_name(".env")))
        && other.parent() != Some(dir)
        && other.is_file()
    {
        let mut added = Variables::new();
        dotenv::read(&other, NOWHERE, &so_far, &mut added, texts);
        added.append(&mut dotenv);
        dotenv = added;
    }
    (scope.over(dotenv.clone()), dotenv)
}

/// The files that COMPOSE_FILE lists, if it is set.
fn named_files(scope: &Scope, top: &Path) -> Option<Vec<PathBuf>> {
    let paths = scope.get("COMPOSE_FILE").filter(|it| !it.is_empty())?;
    let separator = scope
        .get("COMPOSE_PATH_SEPARATOR")
        .filter(|it| !it.is_empty())
        .unwrap_or(":".to_owned());
    Some(
        paths
            .split(&separator)
            .map(|it| resolved(top, it))
            .collect(),
    )
}

fn normalised(name: &str) -> String {
    let kept = name.to_lowercase().replace(
        |c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-',
        "",
    );
    kept.trim_start_matches(['_', '-']).to_owned()
}

/// A service's mounts that it can write to, in their long form.
pub fn writable_mounts(service: &Node) -> impl Iterator<Item = &Node> {
    let mounts = service.get("volumes").map(Node::items).unwrap_or_default();
    mounts
        .iter()
        .filter(|it| it.get("read_only").and_then(boolean) != Some(true))
}

impl Project {
    /// The values of its variables that a text contains.
    pub fn values_in(&self, text: &str) -> Vec<String> {
        let used = self.scope.used.borrow();
        let values = used
            .iter()
            .map(|(_, value)| value)
            .filter(|it| it.len() >= SHORTEST_MASKED && **it != self.name);
        values.filter(|it| text.contains(*it)).cloned().collect()
    }

    /// The paths of the host that some service can write to. A tool with a profile often mounts the whole project,
    /// which does not make all of that data.
    pub fn written_paths(&self) -> impl Iterator<Item = &Path> {
        members(self.model.get("services"))
            .iter()
            .flat_map(move |service| {
                let binds = writable_mounts(&service.value)
                    .filter(|it| it.get("type").and_then(spelled) == Some("bind"));
                let sources = binds
                    .filter_map(|it| spelled(it.get("source")?))
                    .map(Path::new);
                sources.filter(move |it| {
                    service.value.get("profiles").is_none() || !self.dir.starts_with(it)
                })
            })
    }
}
