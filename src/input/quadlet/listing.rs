//! Finds the unit files of a step, in its subdirectories too, as Podman's generator would.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use strum::VariantNames;

use super::Sources;
use crate::input::diagnostic::{Diagnostics, Mistake};
use crate::input::options_file::files_in;
use crate::spec::quadlet::paths::{self, Use, join};
use crate::spec::quadlet::syntax::{Document, expand};
use crate::spec::quadlet::{
    Form, PULLING_KEYS, called_unit, drop_in_dirs, entry_name, is_addition, named_units,
    template_of, unit_of,
};
use crate::spec::realm::Realm;
use crate::spec::settings::near_miss;
use crate::spec::step::step_number;

/// How a copy begins that this program has installed with changes. It is no source of anything.
pub const COPY_HEADER: &str = "# Installed by container-manage";

const MAX_FOLDERS: usize = 20_000;

/// The keys of `[Unit]` whose units start when it ends.
pub const FOLLOWING_KEYS: [&str; 2] = ["OnFailure", "OnSuccess"];

/// One unit file.
pub struct Listed {
    /// For an instance that has no file, its template's.
    pub path: String,
    pub form: Form,
    pub unit: String,
    /// With its drop-ins. It is empty if the file cannot be read.
    pub document: Document,
}

impl Listed {
    /// The directory that its relative paths start from.
    pub fn folder(&self) -> String {
        join(&self.path, "..")
    }
}

/// The unit files of a step.
#[derive(Default)]
pub struct Listing {
    /// By the file's name. Templates and sockets are among them.
    pub units: BTreeMap<String, Listed>,
    /// The paths that those name, within the step, each with what is done to it.
    pub named: Vec<(String, Use)>,
    /// What looks as if it were meant to be applied, and is not.
    pub passed_over: Vec<(String, Mistake)>,
    /// The directories of drop-ins, by name, in the generator's order.
    drop_ins: BTreeMap<String, Vec<String>>,
    /// The mounted paths. What is in those is a container's, whatever it is called.
    mounted: BTreeSet<String>,
    /// Each path that a container can write to, with the path of that container's file.
    writers: BTreeSet<(String, String)>,
    /// The sockets that belong to another file's entry, each with that file.
    pub sockets: BTreeMap<String, String>,
}

impl Listing {
    /// Lists a step. A file's own mistakes are for whoever selects it.
    pub fn read(sources: Sources<'_>, realm: &Realm) -> Self {
        let mut listing = Self::default();
        let mut pending = VecDeque::from([String::new()]);
        let mut seen = BTreeSet::new();
        while let Some(folder) = pending.pop_front() {
            let place = sources.locate(&folder);
            if !folder.is_empty() && listing.is_mounted(&folder)
                || !seen.insert(place.canonicalize().unwrap_or(place))
            {
                continue;
            }
            if seen.len() > MAX_FOLDERS {
                let message = format!("there are more than {MAX_FOLDERS} directories here");
                listing
                    .passed_over
                    .push((String::new(), Mistake::error(message, "check the path")));
                break;
            }
            pending.extend(listing.add_folder(&folder, sources, realm));
        }
        // A later folder may have a drop-in for an earlier file, or mount an earlier folder.
        let names = Vec::from_iter(listing.units.keys().cloned());
        if seen.len() > 1 {
            listing.describe(&names, sources, realm);
        }
        let mut units = std::mem::take(&mut listing.units);
        units.retain(|_, listed| !listing.is_mounted(&listed.path));
        listing.units = units;
        listing.add_instances(sources, realm);
        listing.attach_sockets(realm);
        listing.note_idle_drop_ins();
        listing
    }

    /// Whether it has a file for Podman's generator.
    pub fn has_quadlets(&self) -> bool {
        self.units.values().any(|listed| listed.form.is_generated())
    }

    /// The name of each entry, with that of its file.
    pub fn entries(&self) -> impl Iterator<Item = (String, &String)> {
        let names = self
            .units
            .keys()
            .filter(|name| !self.sockets.contains_key(*name));
        names.filter_map(|name| Some((entry_name(name)?, name)))
    }

    /// The file that has this name, or that makes the unit of this name.
    pub fn file_of(&self, name: &str) -> Option<&String> {
        let own = self.units.get_key_value(name);
        own.or_else(|| self.units.iter().find(|(_, listed)| listed.unit == name))
            .map(|(file_name, _)| file_name)
    }

    /// The paths of the drop-ins for a file or a unit, by name. Of two with one name, only the more
    /// specific counts.
    pub fn drop_ins_for(&self, name: &str, sources: Sources<'_>) -> BTreeMap<String, String> {
        let mut found = BTreeMap::new();
        for dir in drop_in_dirs(name)
            .iter()
            .filter_map(|dir| self.drop_ins.get(dir))
            .flatten()
        {
            for name in sources.names_in(dir) {
                if name.ends_with(".conf") && !name.starts_with('.') && !is_addition(&name) {
                    found
                        .entry(name.clone())
                        .or_insert_with(|| join(dir, &name));
                }
            }
        }
        found
    }

    /// The outermost path that a container can write to, if this one is at or below it.
    pub fn data_around(&self, path: &str) -> Option<&str> {
        self.written()
            .filter(|data| Path::new(path).starts_with(data))
            .min_by_key(|data| data.len())
    }

    /// The paths that a container can write to.
    pub fn written(&self) -> impl Iterator<Item = &str> {
        self.writers.iter().map(|(path, _)| path.as_str())
    }

    /// The paths of the files whose containers can write to this path.
    pub fn writers_of(&self, path: &str) -> impl Iterator<Item = &String> {
        let writers = self
            .writers
            .iter()
            .filter(move |(data, _)| Path::new(path).starts_with(data));
        writers.map(|(_, file)| file)
    }

    fn is_mounted(&self, path: &str) -> bool {
        self.mounted
            .iter()
            .any(|mounted| Path::new(path).starts_with(mounted))
    }

    /// Gives the folders within it.
    fn add_folder(&mut self, folder: &str, sources: Sources<'_>, realm: &Realm) -> Vec<String> {
        let (mut added, mut folders) = (Vec::new(), Vec::new());
        for name in sources
            .names_in(folder)
            .into_iter()
            .filter(|name| !name.starts_with('.'))
        {
            let path = join(folder, &name);
            if !sources.is_dir(&path) {
                added.extend(self.add_file(name, path, sources));
            } else if name.ends_with(".d") {
                self.drop_ins.entry(name).or_default().push(path);
            } else if !files_in(&sources.locate(&path)).is_empty() {
                let message = "this directory has options of its own, so it is another stack";
                self.passed_over
                    .push((path, Mistake::warning(message, "apply it by itself")));
            } else if step_number(Path::new(&name)).is_none() && !is_of_users(&path, sources) {
                folders.push(path);
            }
        }
        self.describe(&added, sources, realm);
        folders
    }

    fn add_file(&mut self, name: String, path: String, sources: Sources<'_>) -> Option<String> {
        let Some((stem, form)) = Form::split_any(&name) else {
            self.passed_over
                .extend(near_unit(&name).map(|mistake| (path, mistake)));
            return None;
        };
        if text_of(&path, sources).starts_with(COPY_HEADER) {
            return None;
        }
        if let Some(first) = self.units.get(&name) {
            let message = format!("{} has the same name, and hides this file", first.path);
            self.passed_over
                .push((path, Mistake::warning(message, "rename one of the two")));
            return None;
        }
        let listed = Listed {
            path,
            form,
            unit: form.unit(stem),
            document: Document::default(),
        };
        self.units.insert(name.clone(), listed);
        Some(name)
    }

    /// Reads these files with their drop-ins, and notes the paths that they name.
    fn describe(&mut self, names: &[String], sources: Sources<'_>, realm: &Realm) {
        for name in names {
            let drop_ins = self.drop_ins_for(name, sources);
            let Some(listed) = self.units.get_mut(name) else {
                continue;
            };
            let parts = [&listed.path].into_iter().chain(drop_ins.values());
            let parts = parts.flat_map(|path| Document::parse(&text_of(path, sources)).assignments);
            listed.document.assignments = parts.collect();
            listed.unit = unit_of(name, &listed.document);
            for (written, usage) in paths::named(&listed.document, listed.form) {
                let Some(path) = within_step(&written, listed, sources, realm) else {
                    continue;
                };
                if matches!(usage, Use::Writes | Use::Mounts)
                    && !Path::new(&listed.path).starts_with(&path)
                {
                    self.mounted.insert(path.clone());
                }
                if usage == Use::Writes {
                    self.writers.insert((path.clone(), listed.path.clone()));
                }
                self.named.push((path, usage));
            }
        }
    }

    /// Gives a file to each instance of a Quadlet template that another unit starts, or a boot does.
    fn add_instances(&mut self, sources: Sources<'_>, realm: &Realm) {
        let mut pending = Vec::from_iter(self.units.keys().cloned());
        while let Some(name) = pending.pop() {
            let Listed {
                document,
                unit,
                form,
                ..
            } = &self.units[&name];
            let mut wanted = Vec::new();
            if entry_name(&name).is_some() {
                wanted = named_units(document, &PULLING_KEYS, unit, realm);
                wanted.extend(called_unit(&name, document, realm));
            } else if let Some(instance) = document.last("Install", "DefaultInstance") {
                wanted.push(name.replace(&format!("@.{form}"), &format!("@{instance}.{form}")));
            }
            for instance in wanted {
                if let Some(file_name) = self.add_instance(&instance) {
                    self.describe(std::slice::from_ref(&file_name), sources, realm);
                    pending.push(file_name);
                }
            }
        }
    }

    fn add_instance(&mut self, instance: &str) -> Option<String> {
        // A template may name an instance of itself that grows without end.
        let is_new = self.file_of(instance).is_none()
            && instance.len() < 256
            && self.units.len() < MAX_FOLDERS;
        let template = &self.units[self.file_of(&template_of(instance).filter(|_| is_new)?)?];
        let file_name = format!("{}.{}", Form::split_any(instance)?.0, template.form);
        let listed = Listed {
            path: template.path.clone(),
            form: template.form,
            unit: String::new(),
            document: Document::default(),
        };
        self.units.insert(file_name.clone(), listed);
        Some(file_name)
    }

    /// systemd opens no socket whose service it lacks, and none for one that runs. So the two are
    /// one entry.
    fn attach_sockets(&mut self, realm: &Realm) {
        for (name, listed) in self
            .units
            .iter()
            .filter(|(_, listed)| listed.form == Form::Socket)
        {
            let service = called_unit(name, &listed.document, realm).unwrap_or_default();
            if let Some(owner) = self
                .file_of(&service)
                .filter(|owner| entry_name(owner).is_some())
            {
                self.sockets.insert(name.clone(), owner.clone());
            } else if self.file_of(&service).is_none() {
                let mistake = Mistake::warning(
                    format!("this socket starts {service}, which no file here makes"),
                    "name it after its container's file, unless the node has that unit",
                );
                self.passed_over.push((listed.path.clone(), mistake));
            }
        }
    }

    fn note_idle_drop_ins(&mut self) {
        let names = self
            .units
            .iter()
            .flat_map(|(name, listed)| [name, &listed.unit]);
        let used = BTreeSet::from_iter(names.flat_map(|name| drop_in_dirs(name)));
        for (name, paths) in &self.drop_ins {
            if Form::split_any(name.trim_end_matches(".d")).is_some() && !used.contains(name) {
                let mistake = Mistake::warning(
                    "no unit here has this name, so these drop-ins are not applied",
                    "name the directory after its unit's file",
                );
                self.passed_over.push((paths[0].clone(), mistake));
            }
        }
    }
}

fn text_of(path: &str, sources: Sources<'_>) -> String {
    let file = sources.unit_file(path, &mut Diagnostics::default());
    file.map(|file| file.content.text()).unwrap_or_default()
}

/// The directory in which root keeps the Quadlet files of users.
fn is_of_users(path: &str, sources: Sources<'_>) -> bool {
    path.ends_with("users")
        && sources.on_disk(path).as_deref() == Some("/etc/containers/systemd/users")
}

/// What a path that a unit names is called within the step. An absolute one may lead there too, or
/// to where a copy of the step in Quadlet's directory would have it.
pub fn within_step(
    written: &str,
    listed: &Listed,
    sources: Sources<'_>,
    realm: &Realm,
) -> Option<String> {
    let path = expand(written, &listed.unit, realm)?;
    if paths::is_relative(written) {
        return Some(join(&listed.folder(), &path));
    }
    let copied = realm
        .within_quadlet_dir(written)
        .map(|rest| join(&listed.folder(), rest));
    copied.filter(|path| sources.has(path)).or_else(|| {
        let rest = Path::new(&path).strip_prefix(sources.on_disk("")?).ok()?;
        Some(join("", rest.to_str()?))
    })
}

/// The warning for a file whose name is nearly a unit file's.
fn near_unit(name: &str) -> Option<Mistake> {
    let (stem, ending) = name.rsplit_once('.')?;
    if ending == "rejected" {
        let message = "this version was rejected, and is not applied";
        return Some(Mistake::warning(
            message,
            "mend it and give it its name again, or delete it",
        ));
    }
    let long_endings = Form::VARIANTS.iter().copied().filter(|it| it.len() > 4);
    let meant = match Form::split(stem) {
        Some(_) if ending == "txt" => stem.to_owned(),
        _ => format!("{stem}.{}", near_miss(ending, long_endings)?),
    };
    Some(Mistake::warning(
        "this is no unit file, and is not applied",
        format!("did you mean {meant}?"),
    ))
}
