//! The files of a unit, their drop-ins, and where each lies on the node.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Form;
use super::syntax::Document;
use crate::spec::realm::Realm;
use crate::spec::values::Sensitive;

/// How the names of the drop-ins begin that this program adds on the node.
const ADDITION_PREFIX: &str = "zz-container-manage-";

/// A file to install.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub content: Sensitive,
    pub mode: u32,
    /// Its user and its group, where those matter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<(u32, u32)>,
    /// The directory of the generator's search path that has it, unless that is Quadlet's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dir: Option<String>,
}

impl File {
    /// A text that anybody may read.
    pub fn of_text(text: String) -> Self {
        Self::new(text.into_bytes(), 0o644)
    }

    /// A file of whoever installs it, in the usual place.
    pub fn new(content: Vec<u8>, mode: u32) -> Self {
        Self {
            content: Sensitive(content),
            mode,
            owner: None,
            dir: None,
        }
    }

    /// Where it is on the node, given its path among [`Files`].
    pub fn location(&self, path: &str, realm: &Realm) -> String {
        match &self.dir {
            Some(dir) => format!("{dir}/{path}"),
            None => installed_path(path, realm),
        }
    }
}

/// Files, by path. A unit file and a drop-in go by the names under which systemd or the generator
/// finds them, wherever they lie. Any other path is absolute, or is within Quadlet's directory.
pub type Files = BTreeMap<String, File>;

/// The form of the unit that a path among [`Files`] is the file of, or a drop-in for.
pub fn form_of(path: &str) -> Option<Form> {
    match path.split_once('/') {
        Some((dir, name)) => {
            form_of_drop_ins(dir).filter(|_| name.ends_with(".conf") && !name.contains('/'))
        }
        None => Form::split_any(path).map(|(_, form)| form),
    }
}

/// The form of the units whose drop-ins a directory of this name holds.
pub fn form_of_drop_ins(dir: &str) -> Option<Form> {
    dir.strip_suffix(".d")?.rsplit('.').next()?.parse().ok()
}

/// Where a copy of a file waits to take its place. A rename needs no room on the disk.
pub fn spare_of(location: &Path) -> PathBuf {
    let name = location.file_name().unwrap_or_default().to_string_lossy();
    location.with_file_name(format!(".container-manage-{name}.spare"))
}

/// Whether a path among [`Files`] is that of a socket unit.
pub fn is_socket(path: &str) -> bool {
    path.ends_with(".socket") && !path.contains('/')
}

/// Whether a path is that of a drop-in which this program adds on the node.
pub fn is_addition(path: &str) -> bool {
    path.rsplit('/')
        .next()
        .is_some_and(|name| name.starts_with(ADDITION_PREFIX))
}

/// The path of the drop-in that this program adds to a file for this purpose.
pub(super) fn addition(file_name: &str, purpose: &str) -> String {
    format!("{file_name}.d/{ADDITION_PREFIX}{purpose}.conf")
}

/// Where one of [`Files`] goes by default. What the generator does not read goes among the units.
pub fn installed_path(path: &str, realm: &Realm) -> String {
    if path.starts_with('/') {
        return path.to_owned();
    }
    match form_of(path) {
        Some(form) if !form.is_generated() => format!("{}/{path}", realm.unit_dir),
        _ => format!("{}/{path}", realm.quadlet_dir),
    }
}

/// What the socket unit at this path among `files` says under `[Socket]`. A change to that takes
/// effect only when it listens anew.
pub fn socket_lines(path: &str, files: &Files) -> Vec<String> {
    let mut assignments = merged(path, files).assignments;
    assignments.retain(|found| found.section == "Socket");
    assignments.sort_by(|a, b| a.key.cmp(&b.key));
    assignments
        .iter()
        .map(|found| format!("{}={}", found.key, found.value))
        .collect()
}

/// The drop-in that has a container run the image with this ID. Podman refuses to update such a
/// one.
pub fn pin(image_id: &str) -> File {
    let text = format!(
        "# Written by a rollback of container-manage, and removed by the next update.\n\
         [Container]\nImage=sha256:{image_id}\nAutoUpdate=\nPull=never\n"
    );
    File::of_text(text)
}

/// The directories whose drop-ins apply to a file, the most specific first.
pub fn drop_in_dirs(file_name: &str) -> Vec<String> {
    let Some((stem, form)) = Form::split_any(file_name) else {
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
            if name.ends_with(".conf") && !is_addition(name) {
                by_name.insert(name, path);
            }
        }
    }
    let own = files.get_key_value(file_name).map(|(path, _)| path);
    own.into_iter().chain(by_name.into_values()).collect()
}

/// A file and its drop-ins as one document, without our own additions.
pub fn merged(file_name: &str, files: &Files) -> Document {
    let mut whole = Document::default();
    for path in unit_paths(file_name, files) {
        let part = Document::parse(&files[path].content.text());
        whole.assignments.extend(part.assignments);
    }
    whole
}
