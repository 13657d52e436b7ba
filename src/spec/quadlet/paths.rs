//! The paths that a Quadlet file names, and the same file with others in their place.

use std::path::{Component, Path, PathBuf};

use super::Form;
use super::syntax::{Assignment, Document, boolean, split_words};
use crate::spec::fingerprint::sha256;
use crate::spec::realm::Realm;

/// What a unit does with a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    /// A container can write to it.
    Writes,
    /// A container can only read it.
    Mounts,
    /// Podman reads variables from it.
    Variables,
    /// systemd does, and takes no relative path.
    UnitVariables,
    /// Podman reads it for anything else.
    Reads,
    /// An image is built from it.
    Context,
    /// It is the working directory.
    Enters,
}

/// Gives the path to write in the place of another, or `None` to leave that.
pub type Place<'a> = &'a mut dyn FnMut(&str, Use) -> Option<String>;

/// The paths that a file and its drop-ins name, as they are written.
pub fn named(whole: &Document, form: Form) -> Vec<(String, Use)> {
    let mut paths = Vec::new();
    for found in &whole.assignments {
        respell(found, whole, form, &mut |path, usage| {
            paths.push((path.to_owned(), usage));
            None
        });
    }
    paths
}

/// The key that says the same as a flag of Podman's which names a path.
pub fn key_of_flag(flag: &str) -> Option<&'static str> {
    match flag {
        "-v" | "--volume" => Some("Volume"),
        "--mount" => Some("Mount"),
        "--env-file" => Some("EnvironmentFile"),
        _ => None,
    }
}

/// One of the texts that make up `whole`, with other paths. Its other lines stay as they are.
pub fn replace(text: &str, whole: &Document, form: Form, place: Place<'_>) -> String {
    let mut lines = Vec::from_iter(text.split_inclusive('\n').map(str::to_owned));
    for found in Document::parse(text).assignments {
        if let Some(value) = respell(&found, whole, form, place) {
            lines[found.line - 1..found.last_line].fill(String::new());
            lines[found.line - 1] = format!("{}={value}\n", found.key);
        }
    }
    lines.concat()
}

/// An assignment's value with other paths, if it is in effect and gets any.
pub(super) fn respell(
    found: &Assignment,
    whole: &Document,
    form: Form,
    place: Place<'_>,
) -> Option<String> {
    let (section, key, value) = (
        found.section.as_str(),
        found.key.as_str(),
        found.value.as_str(),
    );
    if !whole.all(section, key).contains(&value) {
        return None;
    }
    match (section, key) {
        ("Service", "EnvironmentFile") => {
            let path = value.trim_start_matches('-');
            Some(value.replacen(path, &place(path, Use::UnitVariables)?, 1))
        }
        ("Service", "LoadCredential" | "LoadCredentialEncrypted") => {
            let (name, path) = value
                .split_once(':')
                .filter(|(_, path)| !is_relative(path))?;
            Some(format!("{name}:{}", place(path, Use::Reads)?))
        }
        _ if section != form.section() || !form.is_generated() => None,
        (_, "Volume") => in_volume(value.trim_matches('"'), place),
        (_, "Mount") => in_mount(value.trim_matches('"'), place),
        (_, "EnvironmentFile") => in_words(value, Use::Variables, place),
        (_, "Yaml" | "ConfigMap") => in_words(value, Use::Reads, place),
        (_, "SetWorkingDirectory") if whole.last("Service", "WorkingDirectory").is_none() => {
            with_working_directory(value, whole, form, place)
        }
        _ => None,
    }
}

fn in_volume(value: &str, place: Place<'_>) -> Option<String> {
    let (source, rest) = value
        .split_once(':')
        .filter(|(source, _)| is_path(source))?;
    let mut options = rest
        .split(':')
        .skip(1)
        .flat_map(|options| options.split(','));
    let is_read_only = options.any(|option| option == "ro" || option == "O");
    let usage = if is_read_only {
        Use::Mounts
    } else {
        Use::Writes
    };
    Some(format!("{}:{rest}", place(source, usage)?))
}

fn in_mount(value: &str, place: Place<'_>) -> Option<String> {
    let fields = value
        .split(',')
        .map(|field| field.split_once('=').unwrap_or((field, "true")));
    let is_read_only = fields.clone().any(|(key, value)| match key {
        "ro" | "readonly" => boolean(value) == Some(true),
        "rw" => boolean(value) == Some(false),
        _ => false,
    });
    let usage = if is_read_only {
        Use::Mounts
    } else {
        Use::Writes
    };
    let (key, source) = fields
        .into_iter()
        .find(|(key, source)| ["source", "src"].contains(key) && is_path(source))?;
    let placed = format!("{key}={}", place(source, usage)?);
    Some(value.replacen(&format!("{key}={source}"), &placed, 1))
}

/// Any other source of a mount is the name of a volume.
fn is_path(source: &str) -> bool {
    source.starts_with(['.', '/', '%'])
}

fn in_words(value: &str, usage: Use, place: Place<'_>) -> Option<String> {
    let words = split_words(value)?;
    let placed = Vec::from_iter(words.iter().map(|word| place(word, usage)));
    placed.iter().flatten().next()?;
    let pairs = placed.into_iter().zip(words);
    let quoted = pairs.map(|(placed, word)| format!("\"{}\"", placed.unwrap_or(word)));
    Some(Vec::from_iter(quoted).join(" "))
}

/// The generator leaves a working directory as it is if the file has one, so this adds one.
fn with_working_directory(
    value: &str,
    whole: &Document,
    form: Form,
    place: Place<'_>,
) -> Option<String> {
    let section = form.section();
    let file = whole.last(section, if form == Form::Kube { "Yaml" } else { "File" });
    let usage = if form == Form::Kube {
        Use::Enters
    } else {
        Use::Context
    };
    let (value, dir) = match value.to_ascii_lowercase().as_str() {
        "unit" => (value.to_owned(), place(".", usage)?),
        "yaml" | "file" => (
            value.to_owned(),
            place(&join(".", &format!("{}/..", file?)), usage)?,
        ),
        _ if !is_relative(value) || value.contains(':') => return None,
        _ => {
            let context = place(value, Use::Context);
            // Podman looks for this in the working directory, and then in the context.
            let file = file.filter(|file| is_relative(file) && !file.contains(':'));
            file.and_then(|file| place(file, Use::Enters));
            // Both are asked for before either may be missing, or `named` would not hear of the second.
            let dir = place(".", Use::Enters);
            (context?, dir?)
        }
    };
    Some(format!(
        "{value}\n[Service]\nWorkingDirectory={dir}\n[{section}]"
    ))
}

/// Whether the generator takes a path as relative to its file.
pub fn is_relative(path: &str) -> bool {
    !path.starts_with(['/', '%'])
}

/// Where a path leads from a directory, without a look at the disk. Only a relative result can
/// keep a `..`, and is empty for the directory that it starts from.
pub fn join(dir: &str, path: &str) -> String {
    let mut joined = PathBuf::new();
    for part in Path::new(dir).join(path).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if joined.has_root() || joined.file_name().is_some() => {
                joined.pop();
            }
            other => joined.push(other),
        }
    }
    joined.to_string_lossy().into_owned()
}

/// Where the data of a folder of a step goes, unless that folder has some elsewhere already. Two
/// directories of one name get different places.
pub fn own_base(step_dir: &Path, folder: &str, realm: &Realm) -> String {
    let dir = join("", &step_dir.to_string_lossy());
    let name = crate::spec::step::stack_dir(Path::new(&dir)).file_name();
    let name = name.unwrap_or_default().to_string_lossy();
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    join(
        &format!("{}/{name:.40}-{:.8}", realm.data_dir, sha256(&dir)),
        folder,
    )
}

/// The file that says where such a folder had its data when its units were removed.
pub fn forwarding_file(step_dir: &Path, folder: &str, realm: &Realm) -> String {
    format!(
        "{}/removed/{:.16}",
        realm.data_dir,
        sha256(own_base(step_dir, folder, realm))
    )
}

/// Whether systemd takes the path of an `EnvironmentFile=` for a pattern.
pub fn is_pattern(path: &str) -> bool {
    path.contains(['*', '?', '['])
}

/// Whether a path is among those that such a pattern stands for.
pub fn matches(pattern: &str, path: &Path) -> bool {
    path != Path::new(pattern) && glob::Pattern::new(pattern).is_ok_and(|it| it.matches_path(path))
}

/// The files on this machine that it stands for, in systemd's order.
pub fn matching(pattern: &str) -> Vec<String> {
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..Default::default()
    };
    let found = glob::glob_with(pattern, options)
        .into_iter()
        .flatten()
        .flatten();
    found.map(|it| it.display().to_string()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_paths_of_a_file_change() {
        let text = "# note\n[Container]\nVolume=./a:/a:ro,z\nVolume=name:/b\nEnvironmentFile=x.env \\\n  /y.env\n\
                    Mount=type=bind,dst=/c.d,src=.\nExec=cat ./a\n";
        let whole = Document::parse(text);
        let mut place = |path: &str, _| is_relative(path).then(|| join("/base", path));
        assert_eq!(
            replace(text, &whole, Form::Container, &mut place),
            "# note\n[Container]\nVolume=/base/a:/a:ro,z\nVolume=name:/b\nEnvironmentFile=\"/base/x.env\" \"/y.env\"\n\
             Mount=type=bind,dst=/c.d,src=/base\nExec=cat ./a\n"
        );
        let uses = named(&whole, Form::Container)
            .into_iter()
            .map(|(_, usage)| usage);
        assert_eq!(
            Vec::from_iter(uses),
            [Use::Mounts, Use::Variables, Use::Variables, Use::Writes]
        );
    }

    #[test]
    fn a_path_leads_where_the_generator_says() {
        for (dir, path, joined) in [
            ("/a/b", "../c/", "/a/c"),
            ("wiki", "..", ""),
            ("", "../../x", "../../x"),
            ("/a", "/b", "/b"),
            ("/", "..", "/"),
        ] {
            assert_eq!(join(dir, path), joined);
        }
    }
}
