//! Decides where each relative path of a Quadlet file leads on the node, and what goes there.
//!
//! | The path | Leads to | And is |
//! |---|---|---|
//! | any, in a file that is managed in place | where it does now | watched, unless it is data |
//! | one that a container can write to | the base | seeded once |
//! | one that is only read | the entry's own inputs, or the base if the file had one before | carried |
//! | one that is too large to carry, leads out of the step, or holds a link that leaves it | the source | watched |

use std::cell::Cell;
use std::path::{Path, PathBuf};

use super::Sources;
use super::listing::{Listed, Listing, within_step};
use super::sources::PLACEHOLDER;
use super::whereabouts::Installed;
use crate::input::diagnostic::Mistake;
use crate::spec::quadlet::paths::{self, Use, join};
use crate::spec::quadlet::syntax::expand;
use crate::spec::quadlet::{
    Data, File, Files, Form, Seed, UNSEEDED, form_of, form_of_drop_ins, without_mark,
};
use crate::spec::realm::Realm;
use crate::syntax::{Node, Value, yaml};

/// Data with more files than this counts as written to.
const MOST_LOOKS: usize = 1000;

/// What the relative paths of one file come to.
#[derive(Default)]
pub struct Placed {
    /// The files to install with it.
    pub files: Files,
    pub data: Vec<Data>,
    /// The paths on the node that it reads where they lie.
    pub watched: Vec<String>,
    /// The sources that were read.
    pub read: Vec<PathBuf>,
    /// What is wrong, each with the path as it is written.
    pub mistakes: Vec<(String, Mistake)>,
}

/// Places the paths of one file.
pub struct Placer<'a> {
    pub sources: Sources<'a>,
    pub listing: &'a Listing,
    pub listed: &'a Listed,
    pub installed: &'a Installed,
    /// Where its data is.
    pub base: &'a str,
    /// Where what it only reads goes.
    pub inputs: String,
    pub realm: &'a Realm,
    pub placed: Placed,
}

impl Placer<'_> {
    /// The absolute path for one that is written so, or `None` if it stays as it is.
    pub fn place(&mut self, written: &str, usage: Use) -> Option<String> {
        let folder = self.listed.folder();
        let is_relative = paths::is_relative(written);
        let Some(source) = within_step(written, self.listed, self.sources, self.realm) else {
            return is_relative.then(|| join(self.base, written));
        };
        let path = expand(written, &self.listed.unit, self.realm)?;
        let at_base = join(self.base, &path);
        let on_disk = self.sources.on_disk(&source);
        let is_source = on_disk.as_ref() == Some(&at_base) || self.installed.is_in_place;
        let target = if is_source {
            if is_relative || self.installed.is_in_place {
                self.watch(&source, usage);
            }
            at_base
        } else if source.starts_with("..") {
            self.leave_outside(written, &source, at_base, usage)
        } else if let Some(real) = self.linked_data(&source, &at_base) {
            real
        } else if let Some(data) = self.data_around(&source, &at_base, usage) {
            self.seed(written, &data, &back(&at_base, &source, &data));
            at_base
        } else {
            let has_data = self.holds_data(&source);
            let is_apart = is_relative && self.is_own() && !(has_data && usage == Use::Mounts);
            let is_kube_dir = usage == Use::Enters && self.listed.form == Form::Kube;
            let target = if is_apart && !is_kube_dir {
                join(&self.inputs, &source)
            } else {
                at_base
            };
            self.carry(written, &source, target, usage)
        };
        if usage == Use::Enters && self.listed.form == Form::Kube && !is_source {
            self.seed_host_paths(&folder, &source, &target);
        }
        // What was expanded here must not be expanded again.
        is_relative.then(|| {
            if path == written {
                target
            } else {
                target.replace('%', "%%").replace('$', "$$")
            }
        })
    }

    /// Whether its base is one that this program chose.
    fn is_own(&self) -> bool {
        Path::new(self.base).starts_with(&self.realm.data_dir)
    }

    /// The data that a path is part of, as a path within the step.
    fn data_around(&self, source: &str, at_base: &str, usage: Use) -> Option<String> {
        let data = self.listing.data_around(source);
        if !self.is_own() || usage == Use::Writes {
            return data.map(str::to_owned);
        }
        if matches!(usage, Use::Context | Use::Enters) {
            return None;
        }
        let is_written = !self.holds_data(source) && has_been_written(Path::new(at_base));
        let Some(data) = data else {
            // It stays data when its last writer has gone, or has become a reader.
            return is_written.then(|| source.to_owned());
        };
        // A file of configuration may lie among the unit's own data.
        let is_file = source != data && self.sources.has(source) && !self.sources.is_dir(source);
        let mut others = self
            .listing
            .writers_of(source)
            .filter(|path| **path != self.listed.path);
        (!is_file || is_written || others.next().is_some()).then(|| data.to_owned())
    }

    /// Where data really is, if a link leads from the step to there, and the node has no copy of it.
    fn linked_data(&self, source: &str, at_base: &str) -> Option<String> {
        self.listing
            .data_around(source)
            .filter(|_| !Path::new(at_base).exists())?;
        let real = self.sources.locate(source).canonicalize().ok()?;
        (!real.starts_with(self.sources.on_disk("")?)).then(|| real.to_string_lossy().into_owned())
    }

    fn holds_data(&self, source: &str) -> bool {
        self.listing
            .written()
            .any(|data| Path::new(data).starts_with(source))
    }

    fn leave_outside(
        &mut self,
        written: &str,
        source: &str,
        at_base: String,
        usage: Use,
    ) -> String {
        let Some(on_disk) = self.sources.on_disk(source) else {
            let mistake = Mistake::error(
                "this path leads out of the files that were given",
                "write an absolute path",
            );
            self.placed.mistakes.push((written.to_owned(), mistake));
            return at_base;
        };
        if !self.is_own() && Path::new(&at_base).exists() {
            return at_base;
        }
        self.watch(source, usage);
        on_disk
    }

    /// Has a change to what it only reads restart it. Data within that is left out.
    fn watch(&mut self, source: &str, usage: Use) {
        let is_input = matches!(usage, Use::Mounts | Use::Reads | Use::Context);
        if !is_input || self.listing.data_around(source).is_some() {
            return;
        }
        if !self.holds_data(source) && !Path::new(&self.listed.path).starts_with(source) {
            return self.placed.watched.extend(self.sources.on_disk(source));
        }
        for name in self
            .sources
            .names_in(source)
            .iter()
            .filter(|name| !is_no_input(name))
        {
            self.watch(&join(source, name), usage);
        }
    }

    fn seed(&mut self, written: &str, source: &str, target: &str) {
        if self.placed.data.iter().any(|data| data.path == target) {
            return;
        }
        if !Path::new(target).exists()
            && let Some(other) = self.same_through_link(source)
        {
            let message = format!(
                "a link makes this a part of the data ./{other}, and each would get a copy of its own"
            );
            self.placed.mistakes.push((
                written.to_owned(),
                Mistake::error(message, "write the path that the link leads to"),
            ));
        }
        let files = || {
            self.sources
                .carried(source, &|_| true)
                .ok()
                .flatten()
                .unwrap_or_default()
        };
        let seed = match self.sources.on_disk(source) {
            _ if !self.sources.has(source) => None,
            Some(path) => Some(Seed::Copy(path.into())),
            None => Some(Seed::Files(
                files()
                    .into_iter()
                    .map(|(path, file)| (rest_of(&path, source), file))
                    .collect(),
            )),
        };
        if Path::new(target).exists()
            && files()
                .iter()
                .any(|(path, file)| self.is_edited(path, &file.content.0, source, target))
        {
            let message =
                format!("./{source} has changed, but it is data, so {target} is left as it is");
            let remedy = if self.listing.data_around(source).is_some() {
                "if it is configuration, add `:ro` to each mount that has it; otherwise change the data there"
            } else {
                "a container has written there: change it there, or delete it to use the source"
            };
            let mistake = Mistake::warning(message, remedy);
            self.placed.mistakes.push((written.to_owned(), mistake));
        }
        self.placed.data.push(Data {
            path: target.to_owned(),
            seed,
        });
    }

    /// Other data that overlaps this once links are followed.
    fn same_through_link(&self, source: &str) -> Option<&str> {
        let real = |path: &str| {
            self.sources
                .on_disk(path)
                .and_then(|it| Path::new(&it).canonicalize().ok())
        };
        let own = real(source)?;
        self.listing.written().find(|other| {
            !Path::new(other).starts_with(source)
                && !Path::new(source).starts_with(other)
                && real(other).is_some_and(|it| own.starts_with(it))
        })
    }

    /// Whether a file of a seed was written after what the data has in its place, and differs.
    fn is_edited(&self, path: &str, content: &[u8], source: &str, target: &str) -> bool {
        let time = |path: &Path| path.metadata().and_then(|found| found.modified()).ok();
        let copy = PathBuf::from(join(target, &rest_of(path, source)));
        let is_same = copy
            .metadata()
            .is_ok_and(|it| it.is_file() && it.len() == content.len() as u64)
            && std::fs::read(&copy).is_ok_and(|found| found == content);
        time(&self.sources.locate(path)) > time(&copy).or(time(Path::new(target))) && !is_same
    }

    /// Gives the path that it has on the node.
    fn carry(&mut self, written: &str, source: &str, target: String, usage: Use) -> String {
        if usage == Use::Enters && self.sources.is_dir(source) {
            return target;
        }
        if !self.sources.has(source) {
            return if self.is_own() && paths::is_relative(written) {
                self.sources.on_disk(source).unwrap_or(target)
            } else {
                target
            };
        }
        let listing = self.listing;
        let has_units = Path::new(&self.listed.path).starts_with(source);
        let is_wanted = |path: &str| {
            (usage != Use::Mounts || listing.written().all(|data| data != path))
                && !(has_units && path.rsplit('/').next().is_some_and(is_no_input))
        };
        let has_outer_link = Cell::new(false);
        let look_at = |path: &str| {
            let is_wanted = is_wanted(path);
            has_outer_link.set(
                has_outer_link.get() || (is_wanted && self.sources.is_link_out_of(path, source)),
            );
            is_wanted
        };
        let carried = self.sources.carried(source, &look_at);
        // Only the container can follow such a link, and a copy has none.
        let must_stay = usage == Use::Mounts && self.is_own() && has_outer_link.get();
        let files = match carried.map(|files| files.filter(|_| !must_stay)) {
            Ok(Some(files)) if files.is_empty() && self.sources.is_dir(source) => {
                [(join(source, PLACEHOLDER), File::of_text(String::new()))].into()
            }
            Ok(Some(files)) => files,
            Ok(None) if self.sources.on_disk(source).is_some() => {
                self.watch(source, usage);
                return self.sources.on_disk(source).unwrap_or(target);
            }
            other => {
                let why = other
                    .err()
                    .map_or("is larger than 4 MiB or 500 files".to_owned(), |cause| {
                        format!("cannot be read: {cause}")
                    });
                let mistake =
                    Mistake::error(format!("{written} {why}"), "give it an absolute path");
                self.placed.mistakes.push((written.to_owned(), mistake));
                return target;
            }
        };
        for data in listing
            .written()
            .filter(|data| usage == Use::Mounts && Path::new(data).starts_with(source))
        {
            self.seed(written, data, &join(&target, &rest_of(data, source)));
        }
        for (path, mut file) in files {
            if matches!(usage, Use::Variables | Use::UnitVariables) {
                file.content.0 = without_mark(&file.content.0).to_vec();
            }
            if usage != Use::Mounts && !self.sources.is_exposed(&path) {
                file.mode &= 0o700;
            }
            if self.realm.is_rootless() || self.is_chowned(written) {
                file.owner = None;
            }
            let location = join(&target, &rest_of(&path, source));
            let key = self.realm.within_quadlet_dir(&location);
            if key.is_some() && path.rsplit('/').next().and_then(Form::split).is_some() {
                let mistake = Mistake::error(
                    format!("Podman's generator would make a unit of {location}"),
                    "rename that file",
                );
                self.placed.mistakes.push((written.to_owned(), mistake));
            }
            self.placed.files.insert(
                key.filter(|key| form_of(key).is_none())
                    .unwrap_or(&location)
                    .to_owned(),
                file,
            );
            self.placed.read.push(self.sources.locate(&path));
        }
        target
    }

    /// Whether Podman gives what is mounted from this path another owner.
    fn is_chowned(&self, written: &str) -> bool {
        let mut values = self
            .listed
            .document
            .assignments
            .iter()
            .map(|found| &found.value);
        values.any(|value| {
            value.contains(written)
                && value
                    .split([':', ',', '='])
                    .any(|it| it == "U" || it == "chown")
        })
    }

    /// A YAML's relative host paths start from the working directory, and may all be written to.
    fn seed_host_paths(&mut self, folder: &str, source: &str, target: &str) {
        if self.is_own() {
            let placeholder = Files::from([(String::new(), File::of_text(String::new()))]);
            self.placed.data.push(Data {
                path: join(target, UNSEEDED),
                seed: Some(Seed::Files(placeholder)),
            });
        }
        let mut found = Vec::new();
        for path in self.listed.document.words("Kube", "Yaml") {
            let files = self
                .sources
                .carried(&join(folder, &path), &|_| false)
                .ok()
                .flatten();
            for file in files.unwrap_or_default().values() {
                for object in file
                    .content
                    .text()
                    .split("\n---")
                    .filter_map(|it| yaml::read(it).ok())
                {
                    add_host_paths(&object, &mut found);
                }
            }
        }
        for path in found.iter().filter(|path| paths::is_relative(path)) {
            self.seed(path, &join(source, path), &join(target, path));
        }
    }
}

/// Whether anything has been written to a seed since it was copied, which kept the times of its files.
fn has_been_written(root: &Path) -> bool {
    let mut pending = vec![root.to_owned()];
    for _ in 0..MOST_LOOKS {
        let Some(path) = pending.pop() else {
            return false;
        };
        let Ok(found) = path.symlink_metadata() else {
            continue;
        };
        if found.created().ok() <= found.modified().ok()
            || (found.is_dir() && path.read_dir().is_err())
        {
            return true;
        }
        pending.extend(
            path.read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path()),
        );
    }
    true
}

fn add_host_paths(node: &Node, found: &mut Vec<String>) {
    let path = node.get("hostPath").and_then(|it| it.get("path")?.scalar());
    found.extend(path.map(str::to_owned));
    match &node.value {
        Value::Map(members) => members
            .iter()
            .for_each(|member| add_host_paths(&member.value, found)),
        Value::List(items) => items.iter().for_each(|item| add_host_paths(item, found)),
        _ => {}
    }
}

/// Whether a name beside the unit files is none of what they read, when they name their own folder.
fn is_no_input(name: &str) -> bool {
    let set_aside = name.split_once(".rejected").or(name.split_once(".removed"));
    let unit = set_aside.map_or(name, |(unit, _)| unit);
    form_of(unit).or(form_of_drop_ins(name)).is_some()
        || name == ".git"
        || name.starts_with(".container-manage")
}

/// What follows `start` in a path.
fn rest_of(path: &str, start: &str) -> String {
    let rest = Path::new(path).strip_prefix(start).unwrap_or(Path::new(""));
    rest.to_string_lossy().into_owned()
}

/// The place of `outer`, given that `inner`, which is within it, is at `place`.
fn back(place: &str, inner: &str, outer: &str) -> String {
    let depth = Path::new(&rest_of(inner, outer)).components().count();
    join(place, &"../".repeat(depth))
}
