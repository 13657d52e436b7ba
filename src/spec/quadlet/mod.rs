//! A Quadlet file with all that travels with it, and what Podman's generator has made of it.

mod command;
mod inputs;
mod needs;
pub mod syntax;

use std::collections::{BTreeMap, BTreeSet};

pub use command::Command;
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

/// The kinds of Quadlet file, by their endings.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Form {
    Container,
    Kube,
    Pod,
    Network,
    Volume,
    Image,
    Build,
}

impl Form {
    /// A file's name as its stem and its form, if it is a Quadlet file's.
    pub fn split(file_name: &str) -> Option<(&str, Self)> {
        let (stem, ending) = file_name.rsplit_once('.')?;
        let is_plain = !stem.is_empty() && !stem.starts_with('.') && !stem.contains('/');
        Some((stem, ending.parse().ok()?)).filter(|_| is_plain)
    }

    /// The section that has its own keys.
    pub fn section(self) -> &'static str {
        match self {
            Self::Container => "Container",
            Self::Kube => "Kube",
            Self::Pod => "Pod",
            Self::Network => "Network",
            Self::Volume => "Volume",
            Self::Image => "Image",
            Self::Build => "Build",
        }
    }

    /// The name of the unit that a file with this stem gets by default, without `.service`.
    pub fn unit_stem(self, stem: &str) -> String {
        match self {
            Self::Container | Self::Kube => stem.to_owned(),
            _ => format!("{stem}-{self}"),
        }
    }
}

/// The name of the entry that a file defines: that of its default unit, with `_` for what a name
/// cannot hold. A template defines none.
pub fn entry_name(file_name: &str) -> Option<String> {
    let (stem, form) = Form::split(file_name).filter(|(stem, _)| !stem.ends_with('@'))?;
    let is_foreign = |c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c);
    Some(form.unit_stem(stem).replace(is_foreign, "_"))
}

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
}

/// A file to install.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub content: Sensitive,
    pub mode: u32,
}

/// Files, by their paths within Quadlet's directory.
pub type Files = BTreeMap<String, File>;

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
    /// The socket unit that listens for it, which is among its files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub socket: Option<String>,
}

impl Runner {
    /// Its network or its volume.
    pub fn resource_id(&self) -> Option<ResourceId> {
        let (kind, name) = self.resource.as_ref()?;
        Some(ResourceId::new(*kind, name))
    }
}

/// One Quadlet file, validated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quadlet {
    pub file_name: String,
    pub form: Form,
    pub runner: Runner,
    /// The file itself, its drop-ins, and what they name by relative paths.
    pub files: Files,
    /// The other Quadlet files that it names.
    pub references: BTreeSet<String>,
    /// What its unit runs, or for a pod what creates that. It has no words where there is no generator.
    pub command: Command,
    /// The host's paths that are its volumes, and the relative ones that it does not bring along.
    pub mounted_paths: Vec<String>,
}

impl Quadlet {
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
        for path in self.files.keys().filter(|path| !self.is_unit_file(path)) {
            let digest = files.get(path).map(|file| sha256(&file.content.0));
            let values = if is_socket(path) {
                socket_lines(path, files)
            } else {
                Vec::from_iter(digest)
            };
            keys.insert(format!("file {path}"), values);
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
        let socket = self.runner.socket.as_ref();
        let file = socket.and_then(|name| self.files.get(name));
        let document = Document::parse(&file.map(|it| it.content.text()).unwrap_or_default());
        Vec::from_iter(document.all("Socket", key).into_iter().map(str::to_owned))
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
        if let (Some(hash), Some(own)) = (config_hash, files.get_mut(&self.file_name)) {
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
        format!("{}.d/{INPUTS_NAME}", self.file_name)
    }

    /// Where the drop-in that pins its image goes.
    pub fn pin_path(&self) -> String {
        format!("{}.d/{PIN_NAME}", self.file_name)
    }
}

/// Whether a word has no variable and no specifier left in it.
pub fn is_resolved(word: &str) -> bool {
    !word.contains(['$', '%'])
}

/// Whether it is a path on the host at which no file of ours is installed.
pub fn is_host_path(path: &str, realm: &Realm) -> bool {
    path.starts_with('/') && !path.starts_with(&realm.quadlet_dir) && is_resolved(path)
}

/// Whether a path among [`Files`] is that of a socket unit.
pub fn is_socket(path: &str) -> bool {
    path.ends_with(".socket") && !path.contains('/')
}

/// Where one of [`Files`] is on the node. The generator knows no sockets, so those go among the
/// units.
pub fn installed_path(path: &str, realm: &Realm) -> String {
    let dir = if is_socket(path) {
        &realm.unit_dir
    } else {
        &realm.quadlet_dir
    };
    format!("{dir}/{path}")
}

/// What the socket unit at this path among `files` says under `[Socket]`. A change to that takes
/// effect only when it listens anew.
pub fn socket_lines(path: &str, files: &Files) -> Vec<String> {
    let text = files.get(path).map(|file| file.content.text());
    let mut assignments = Document::parse(&text.unwrap_or_default()).assignments;
    assignments.retain(|found| found.section == "Socket");
    assignments.sort_by(|a, b| a.key.cmp(&b.key));
    assignments
        .iter()
        .map(|found| format!("{}={}", found.key, found.value))
        .collect()
}

const PIN_NAME: &str = "zz-container-manage-pin.conf";
const INPUTS_NAME: &str = "zz-container-manage-inputs.conf";

/// The drop-in that has a container run the image with this ID. Podman refuses to update such a
/// one.
pub fn pin(image_id: &str) -> File {
    let text = format!(
        "# Written by a rollback of container-manage, and removed by the next update.\n\
         [Container]\nImage=sha256:{image_id}\nAutoUpdate=\nPull=never\n"
    );
    File {
        content: Sensitive(text.into_bytes()),
        mode: 0o644,
    }
}

/// The directories whose drop-ins apply to a file, the most specific first.
pub fn drop_in_dirs(file_name: &str) -> Vec<String> {
    let Some((stem, form)) = Form::split(file_name) else {
        return Vec::new();
    };
    let mut dirs = vec![format!("{file_name}.d")];
    let template = stem.split_once('@').map(|(template, _)| template);
    dirs.extend(template.map(|template| format!("{template}@.{form}.d")));
    let base = template.unwrap_or(stem);
    for (index, _) in base.rmatch_indices('-') {
        dirs.push(format!("{}.{form}.d", &base[..=index]));
    }
    dirs.push(format!("{form}.d"));
    dirs
}

/// Whether a path is that of a drop-in for this file.
pub fn is_drop_in_for(path: &str, file_name: &str) -> bool {
    path.split_once('/').is_some_and(|(dir, name)| {
        name.ends_with(".conf")
            && !name.contains('/')
            && drop_in_dirs(file_name).iter().any(|own| own == dir)
    })
}

/// The paths of a file and of its drop-ins among `files`, in the order that they count. Of two
/// drop-ins with one name, only the more specific does.
pub fn unit_paths<'a>(file_name: &str, files: &'a Files) -> Vec<&'a String> {
    let mut by_name = BTreeMap::new();
    for dir in drop_in_dirs(file_name).into_iter().rev() {
        let start = format!("{dir}/");
        for (path, _) in files.range(start.clone()..) {
            let Some(name) = path.strip_prefix(&start) else {
                break;
            };
            if name.ends_with(".conf") && ![PIN_NAME, INPUTS_NAME].contains(&name) {
                by_name.insert(name, path);
            }
        }
    }
    let own = files.get_key_value(file_name).map(|(path, _)| path);
    own.into_iter().chain(by_name.into_values()).collect()
}

/// A file and its drop-ins as one document, without a pin.
pub fn merged(file_name: &str, files: &Files) -> Document {
    let mut whole = Document::default();
    for path in unit_paths(file_name, files) {
        let part = Document::parse(&files[path].content.text());
        whole.assignments.extend(part.assignments);
    }
    whole
}

/// The keys whose values differ.
pub fn differing(one: &Keys, other: &Keys) -> Vec<String> {
    let all: BTreeSet<&String> = one.keys().chain(other.keys()).collect();
    let differing = all
        .into_iter()
        .filter(|key| one.get(*key) != other.get(*key));
    differing.cloned().collect()
}
