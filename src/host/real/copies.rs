//! Copies, moves and deletes trees whose files may belong to containers.

use std::io;
use std::path::Path;
use std::process::Stdio;

use super::podman::program::{STORAGE_VARIABLES, in_realm};
use crate::host::{Error, Result};
use crate::spec::realm::Realm;

/// Copies a file or tree with all of its attributes, SELinux labels among them.
pub fn copy(realm: &Realm, from: &Path, to: &Path) -> Result<()> {
    let words = ["--archive", "-H", "--no-target-directory"];
    as_containers_root(realm, "cp", &words, &[from, to])
        .map_err(|cause| Error::io("copy", from, cause))
}

/// Deletes a tree that [`copy`] has made.
pub fn remove_tree(realm: &Realm, path: &Path) -> Result<()> {
    as_containers_root(realm, "rm", &["--recursive", "--force"], &[path])
        .map_err(|cause| Error::io("remove", path, cause))
}

/// Renames a directory over an empty one, and leaves a link in its place. It can be repeated.
pub fn move_and_link(realm: &Realm, from: &Path, to: &Path) -> Result<()> {
    let script = r#"[ -L "$0" ] || { { [ ! -e "$0" ] || mv -T "$0" "$1"; } && ln -s "$1" "$0"; }"#;
    // `mv` would copy what it cannot rename, as between root's volumes that have quotas.
    let renamed = if realm.is_rootless() || from.is_symlink() {
        Ok(())
    } else {
        std::fs::rename(from, to)
    };
    let moved = super::atomic::if_found(renamed)
        .and_then(|_| as_containers_root(realm, "sh", &["-c", script], &[from, to]));
    moved.map_err(|cause| Error::io("move", from, cause))
}

/// Runs a program on files that may belong to the IDs of a user's containers. Only in Podman's user
/// namespace can that user give a file such an owner, or empty such a directory.
fn as_containers_root(
    realm: &Realm,
    program: &str,
    words: &[&str],
    paths: &[&Path],
) -> io::Result<()> {
    let mut command = in_realm(realm, program);
    if realm.is_rootless() {
        command = in_realm(realm, "podman");
        command.args(["unshare", program]);
        for name in STORAGE_VARIABLES {
            command.env_remove(name);
        }
    }
    command.args(words);
    for path in paths {
        command.arg(std::path::absolute(path)?);
    }
    let output = command.stdin(Stdio::null()).output()?;
    if output.status.success() {
        return Ok(());
    }
    Err(io::Error::other(
        String::from_utf8_lossy(&output.stderr).trim(),
    ))
}
