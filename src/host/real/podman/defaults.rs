//! containers.conf: where it has Podman keep things, and the defaults in it that only Podman's
//! command line applies. Its service applies the rest.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::host::real::atomic;
use crate::host::version::Version;
use crate::spec::realm::Realm;

/// Each such default, with its table, and the version from which the service applies it too.
const CLIENT_SIDE: [(&str, &str, Option<Version>); 7] = [
    ("containers", "env_host", None),
    ("containers", "label_users", None),
    ("containers", "mounts", None),
    ("containers", "read_only", None),
    ("containers", "volumes", None),
    ("engine", "image_volume_mode", Some(Version(5, 0))),
    ("engine", "pull_policy", None),
];

/// One more, which Podman 4's service applies for root alone.
const CLIENT_SIDE_FOR_USERS: (&str, &str, Option<Version>) =
    ("containers", "default_ulimits", Some(Version(5, 0)));

/// The words that those defaults have unless they are changed.
const USUAL_WORDS: [&str; 3] = ["missing", "bind", "anonymous"];

/// A warning for each that this node sets.
pub fn unapplied(version: Version, realm: &Realm) -> Vec<String> {
    unapplied_in(&read_files(realm), version, realm)
}

/// The path that this node sets under these nested keys, if it sets one.
pub fn path(keys: &[&str], realm: &Realm) -> Option<PathBuf> {
    read_files(realm).into_iter().rev().find_map(|(file, _)| {
        let file = Value::Table(file);
        let value = keys.iter().try_fold(&file, |table, key| table.get(key))?;
        value.as_str().map(PathBuf::from)
    })
}

/// Every file, in the order that Podman reads them.
fn read_files(realm: &Realm) -> Vec<(Table, PathBuf)> {
    let mut files = Vec::new();
    for path in realm.containers_conf.iter().map(Path::new) {
        if path.is_dir() {
            let mut names = atomic::names_in(path).unwrap_or_default();
            names.retain(|name| name.ends_with(".conf"));
            names.sort();
            files.extend(names.iter().map(|name| path.join(name)));
        } else {
            files.push(path.to_owned());
        }
    }
    // Podman itself reports a file that cannot be read.
    let read = |path: PathBuf| Some((fs::read_to_string(&path).ok()?.parse().ok()?, path));
    files.into_iter().filter_map(read).collect()
}

/// Later files overrule earlier ones.
fn unapplied_in(files: &[(Table, PathBuf)], version: Version, realm: &Realm) -> Vec<String> {
    let mut setters = BTreeMap::new();
    for (file, path) in files {
        let for_users = realm.is_rootless().then_some(CLIENT_SIDE_FOR_USERS);
        for (table, key, applied_since) in CLIENT_SIDE.into_iter().chain(for_users) {
            if applied_since.is_some_and(|since| version >= since) {
                continue;
            }
            match file.get(table).and_then(|table| table.get(key)) {
                Some(value) if is_usual(value) => setters.remove(key),
                Some(_) => setters.insert(key, path),
                None => None,
            };
        }
    }
    let warning = |(key, path): (&str, &PathBuf)| {
        format!(
            "{} sets `{key}`, which only Podman's command line applies: \
             put it in the definitions that need it",
            path.display()
        )
    };
    setters.into_iter().map(warning).collect()
}

fn is_usual(value: &Value) -> bool {
    match value {
        Value::Boolean(value) => !value,
        Value::String(value) => USUAL_WORDS.contains(&value.as_str()),
        Value::Array(items) => items.is_empty(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_file_to_set_a_default_is_named() {
        let first = "[containers]\nread_only = true\nvolumes = ['/a:/a']\ntz = 'UTC'";
        let second = "[containers]\nread_only = false\nmounts = []\nvolumes = ['/b:/b']";
        let files = [(first, "first"), (second, "second")];
        let files = files.map(|(text, path)| (text.parse().unwrap(), PathBuf::from(path)));
        let warnings = unapplied_in(&files, Version(5, 4), &Realm::system());
        assert_eq!(warnings.len(), 1, "{warnings:?}");
        assert!(warnings[0].starts_with("second sets `volumes`"));
    }
}
