//! A Quadlet file with all that travels with it, and what Podman's generator has made of it.

mod addresses;
mod command;
mod files;
mod form;
mod inputs;
mod links;
mod needs;
pub mod paths;
pub mod syntax;
pub mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

pub use command::Command;
pub use files::{
    File, Files, drop_in_dirs, form_of, form_of_drop_ins, installed_path, is_addition,
    is_drop_in_for, is_socket, merged, pin, socket_lines, spare_of,
};
pub use form::{Form, entry_name, template_of};
pub use links::{INSTALL_KEYS, PULLING_KEYS, REQUIREMENTS, called_unit, named_units, unit_of};
use serde::{Deserialize, Serialize};
use syntax::Document;

use super::fingerprint::sha256;
use super::realm::Realm;
use super::resource::{ResourceId, ResourceKind};
use super::values::Sensitive;

/// The section that holds this program's own keys.
pub const OWN_SECTION: &str = "X-ContainerManage";

/// The keys whose values are variables.
pub const ENVIRONMENT: &str = "Environment";

/// The keys whose repetitions mean the same in any order.
const UNORDERED_KEYS: [&str; 9] = [
    "Volume",
    "Label",
    "Annotation",
    "PublishPort",
    "AddCapability",
    "DropCapability",
    "Secret",
    "AddHost",
    "AddDevice",
];

/// The comment that edpm's templates leave for the config hash.
const HASH_COMMENT: &str = "# config_hash=";

/// The file that marks a directory which was made only to hold other data, and has had no seed itself.
pub const UNSEEDED: &str = ".container-manage-unseeded";

/// What a unit is for, which decides when it counts as done.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It stays up.
    Service,
    /// It runs to its end, once for each revision.
    Job,
    /// It creates a network or a volume.
    Resource,
    /// A timer, a path or another unit starts it, and a run only installs it.
    OnCall,
}

/// Every key that is set, as `Section.Key`, with its values. A variable is a key of its own.
pub type Keys = BTreeMap<String, Vec<String>>;

/// A unit, and what it leaves on the node when it is started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Runner {
    pub unit: String,
    pub role: Role,
    /// The name of its container, if it has one and that is known.
    pub container: Option<String>,
    /// The name of its network or its volume.
    pub resource: Option<(ResourceKind, String)>,
    /// The socket units that listen for it, which are among its files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sockets: Vec<String>,
}

impl Runner {
    /// Whether its dependants keep running while it is replaced. They need only a job's result, and
    /// nothing of a timer or a path.
    pub fn stops_alone(&self) -> bool {
        self.role == Role::Job || self.unit.ends_with(".timer") || self.unit.ends_with(".path")
    }

    /// Its network or its volume.
    pub fn resource_id(&self) -> Option<ResourceId> {
        let (kind, name) = self.resource.as_ref()?;
        Some(ResourceId::new(*kind, name))
    }
}

/// A relative path that some container can write to. No run overwrites or deletes what is there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Data {
    /// Where it is on the node.
    pub path: String,
    /// What it starts out as, if the node does not have it.
    pub seed: Option<Seed>,
}

/// What data starts out as.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seed {
    /// A copy of this file or tree.
    Copy(PathBuf),
    /// These files, by their paths within it. The empty path makes it a file itself.
    Files(Files),
}

/// One Quadlet file, or another unit file beside such files, validated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quadlet {
    pub file_name: String,
    pub form: Form,
    pub runner: Runner,
    /// The file itself, its drop-ins and its sockets, and what they only read by relative paths.
    pub files: Files,
    /// The other Quadlet files that it names.
    pub references: BTreeSet<String>,
    /// What its unit runs, or for a pod what creates that. It has no words where there is no generator.
    pub command: Command,
    /// The host's paths that are its volumes, but for those that it brings along.
    pub mounted_paths: Vec<String>,
    /// The unit's variables that stand in the paths of its mounts and env files. Its command has their values there.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub path_variables: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub data: Vec<Data>,
    /// The directory from which its relative paths lead to that data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// Its file's path within the step, unless that is its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// Whether the generator reads the user's very file, of which there is then no copy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_place: bool,
    /// Whether it is left to a unit to make its image, or to fetch that in some way of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_own_image: bool,
    /// Whether it is a container's service that neither a boot nor another unit starts, or a job for an operator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unwanted: bool,
}

impl Quadlet {
    /// The units and the Quadlet files that it names under these keys of `[Unit]`.
    pub fn named_units(&self, keys: &[&str]) -> Vec<String> {
        links::named_units(
            &self.document_in(&self.files),
            keys,
            &self.runner.unit,
            &Realm::default(),
        )
    }

    /// Whether it names the other's file or unit under one of these keys.
    pub fn names(&self, other: &Self, keys: &[&str]) -> bool {
        let names = self.named_units(keys);
        names.contains(&other.file_name) || names.contains(&other.runner.unit)
    }

    /// Whether its own file has it start along with the other, as a pod's member or by `[Install]`.
    pub fn starts_with(&self, other: &Self) -> bool {
        let document = self.document_in(&self.files);
        let mut starters = INSTALL_KEYS
            .iter()
            .flat_map(|(key, _)| document.words("Install", key));
        let is_member = other.form == Form::Pod && self.references.contains(&other.file_name);
        is_member || starters.any(|unit| unit == other.runner.unit)
    }

    /// Its file and its drop-ins among `files`, as one.
    pub fn document_in(&self, files: &Files) -> Document {
        merged(&self.file_name, files)
    }

    /// What it would be set to by these files. Comments and the order of keys leave no trace.
    pub fn keys_in(&self, files: &Files) -> Keys {
        let document = self.document_in(files);
        let mut keys = Keys::new();
        for found in &document.assignments {
            let section = &found.section;
            let key = &found.key;
            if key == ENVIRONMENT {
                for word in document.words(section, key) {
                    let (name, value) = word.split_once('=').unwrap_or((&word, ""));
                    keys.insert(format!("{section}.{key}.{name}"), vec![value.to_owned()]);
                }
                continue;
            }
            let mut values =
                Vec::from_iter(document.all(section, key).into_iter().map(str::to_owned));
            if UNORDERED_KEYS.contains(&key.as_str()) {
                values.sort();
            }
            if !values.is_empty() {
                keys.insert(format!("{section}.{key}"), values);
            }
        }
        keys
    }

    /// All that its own files set.
    pub fn keys(&self) -> Keys {
        self.keys_in(&self.files)
    }

    /// What in `files` only a restart puts in effect: the keys of its own section, the unit's
    /// variables, and the digests of the files that it names.
    pub fn shape_in(&self, files: &Files) -> Keys {
        let own = format!("{}.", self.form.section());
        let mut keys = self.keys_in(files);
        keys.retain(|key, _| key.starts_with(&own) || key.starts_with("Service.Environment"));
        for socket in &self.runner.sockets {
            keys.insert(format!("file {socket}"), socket_lines(socket, files));
        }
        for path in self.files.keys().filter(|path| form_of(path).is_none()) {
            let content = files.get(path).map(|file| without_mark(&file.content.0));
            keys.insert(format!("file {path}"), Vec::from_iter(content.map(sha256)));
        }
        keys
    }

    /// The addresses at which its socket listens.
    pub fn listened_at(&self) -> Vec<String> {
        [
            self.socket_values("ListenStream"),
            self.socket_values("ListenDatagram"),
        ]
        .concat()
    }

    fn socket_values(&self, key: &str) -> Vec<String> {
        let mut values = Vec::new();
        for socket in &self.runner.sockets {
            let document = merged(socket, &self.files);
            values.extend(document.all("Socket", key).into_iter().map(str::to_owned));
        }
        values
    }

    /// [`Self::shape_in`] for its own files.
    pub fn shape(&self) -> Keys {
        self.shape_in(&self.files)
    }

    /// Whether a path is that of its file or of a drop-in.
    pub fn is_unit_file(&self, path: &str) -> bool {
        path == self.file_name || is_drop_in_for(path, &self.file_name)
    }

    /// Whether `podman auto-update` looks after its image.
    pub fn updates_itself(&self) -> bool {
        let mut labels = self.command.values(&["--label", "-l"]).into_iter();
        labels.any(|label| {
            label
                .strip_prefix("io.containers.autoupdate=")
                .is_some_and(|policy| policy != "disabled")
        })
    }

    /// Its files as they are installed. With `pinned`, a drop-in has it run the image with that ID.
    pub fn files_to_install(&self, config_hash: Option<&str>, pinned: Option<&str>) -> Files {
        let mut files = self.files.clone();
        if let (Some(hash), Some(own)) = (
            config_hash.filter(|_| !self.is_in_place),
            files.get_mut(&self.file_name),
        ) {
            let mut text = String::new();
            for line in own.content.text().split_inclusive('\n') {
                if line.starts_with(HASH_COMMENT) {
                    text += &format!("{HASH_COMMENT}{hash}\n");
                } else {
                    text += line;
                }
            }
            own.content = Sensitive(text.into_bytes());
        }
        files.extend(pinned.map(|id| (self.pin_path(), pin(id))));
        files
    }

    /// Where the drop-in goes that gives it the stored copies of its config inputs.
    pub fn inputs_path(&self) -> String {
        files::addition(&self.file_name, "inputs")
    }

    /// Where the drop-in goes that gives it its earlier addresses.
    pub fn addresses_path(&self) -> String {
        files::addition(&self.file_name, "addresses")
    }

    /// Where the drop-in goes that gives it its kept volumes. It counts after that of its inputs.
    pub fn volumes_path(&self) -> String {
        files::addition(&self.file_name, "volumes")
    }

    /// The folder of the step that its file is in.
    pub fn folder(&self) -> String {
        paths::join(self.source.as_ref().unwrap_or(&self.file_name), "..")
    }

    /// Where the drop-in that pins its image goes.
    pub fn pin_path(&self) -> String {
        files::addition(&self.file_name, "pin")
    }

    /// Whether a word of its command is a path on the host that it does not bring along.
    pub fn is_host_path(&self, path: &str, realm: &Realm) -> bool {
        let seeded = self
            .data
            .iter()
            .filter(|data| data.seed.is_some())
            .map(|data| data.path.clone());
        let mut brought = self
            .files
            .keys()
            .map(|own| installed_path(own, realm))
            .chain(seeded);
        // A mount of `/etc` holds what it brings too, and is the host's all the same.
        let mut roots = [&realm.inputs_dir, &realm.data_dir, &realm.quadlet_dir].into_iter();
        let may_hold = !self.is_in_place && roots.any(|root| Path::new(path).starts_with(root));
        let is_brought = brought.any(|own| {
            Path::new(path).starts_with(&own) || (may_hold && Path::new(&own).starts_with(path))
        });
        path.starts_with('/') && is_resolved(path) && !is_brought
    }

    /// The absolute path that one of its files means by these words, if that can be told.
    pub fn resolve(&self, written: &str, realm: &Realm) -> Option<String> {
        let home = self
            .files
            .get(&self.file_name)
            .and_then(|it| it.dir.as_ref());
        let path = syntax::expand(written, &self.runner.unit, realm)?;
        Some(paths::join(home.unwrap_or(&realm.quadlet_dir), &path))
    }

    /// A text of its files, with the values of its `path_variables`.
    pub fn with_variables(&self, text: &str) -> String {
        let put = |text: String, (name, value): (&String, &String)| {
            text.replace(&format!("${{{name}}}"), value)
        };
        self.path_variables.iter().fold(text.to_owned(), put)
    }
}

/// Whether a word has no variable and no specifier left in it.
pub fn is_resolved(word: &str) -> bool {
    !word.contains(['$', '%'])
}

/// The keys whose values differ.
pub fn differing(one: &Keys, other: &Keys) -> Vec<String> {
    let all: BTreeSet<&String> = one.keys().chain(other.keys()).collect();
    let differing = all
        .into_iter()
        .filter(|key| one.get(*key) != other.get(*key));
    differing.cloned().collect()
}

/// A file's content without a byte-order mark.
pub fn without_mark(content: &[u8]) -> &[u8] {
    content
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(content)
}

/// The name of the image that an `.image` or a `.build` file leaves on the node.
pub fn made_image(form: Form, document: &Document) -> Option<&str> {
    let tag = document.all(form.section(), "ImageTag").first().copied();
    tag.or(document.last("Image", "Image"))
        .map(|name| name.trim_matches('"'))
}
