//! Which files make up the config hash that the original roles put in a container's environment.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Where edpm 18.0-fr1 to fr4 keep configuration.
pub const CONFIG_DATA: &str = "/var/lib/config-data";

/// Where later releases do.
pub const OPENSTACK: &str = "/var/lib/openstack";

/// The edpm role hashes only for the definitions below this directory.
const STARTUP_CONFIG: &str = "/var/lib/edpm-config/container-startup-config";

/// The value of `--edpm-release`. `Any` hashes what any release would.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum EdpmRelease {
    #[default]
    Any,
    #[value(name = "fr1-fr3")]
    Fr1ToFr3,
    Fr4,
    #[value(name = "fr5-fr6")]
    Fr5ToFr6,
    Stable,
}

/// TripleO's checksum files, for a container that mounts these host paths. As in the original, they
/// are sorted and one may count twice.
pub fn checksum_files(parents: &[&str], mounted: &[&str]) -> Vec<PathBuf> {
    let mut mounted = mounted.to_vec();
    mounted.retain(|source| {
        parents
            .iter()
            .all(|dir| Path::new(dir) != Path::new(source))
    });
    let bases = children_of(parents, &mounted).into_iter();
    bases.map(|base| PathBuf::from(base + ".md5sum")).collect()
}

/// The directories that edpm hashes, in its order, for a container that mounts these host paths and
/// is defined in `step_dir`.
pub fn edpm_trees(release: EdpmRelease, step_dir: &Path, mounted: &[&str]) -> Vec<PathBuf> {
    if release != EdpmRelease::Any && !step_dir.starts_with(STARTUP_CONFIG) {
        return Vec::new();
    }
    let early = children_of_root(CONFIG_DATA, &["ansible-generated"], mounted);
    // These hold a directory for each service.
    let shared: &[&str] = match release {
        EdpmRelease::Fr1ToFr3 | EdpmRelease::Fr4 => return early,
        EdpmRelease::Fr5ToFr6 => &["certs", "cacerts", "configs"],
        EdpmRelease::Any | EdpmRelease::Stable => &["certs", "cacerts", "config", "healthchecks"],
    };
    let mut trees = children_of_root(OPENSTACK, shared, mounted);
    trees.dedup();
    if release == EdpmRelease::Any {
        return [early, trees].concat();
    }
    trees
}

fn children_of_root(root: &str, shared: &[&str], mounted: &[&str]) -> Vec<PathBuf> {
    let shared: Vec<String> = shared.iter().map(|dir| format!("{root}/{dir}")).collect();
    let mut parents: Vec<&str> = shared.iter().map(String::as_str).collect();
    parents.push(root);
    let children = children_of(&parents, mounted).into_iter();
    children.map(PathBuf::from).collect()
}

/// For each mount, the child that it lies in of the first parent that has one. They are sorted as
/// text.
fn children_of(parents: &[&str], mounted: &[&str]) -> Vec<String> {
    let mut children = Vec::new();
    for source in mounted {
        children.extend(parents.iter().find_map(|parent| child_of(parent, source)));
    }
    children.sort();
    children
}

fn child_of(parent: &str, source: &str) -> Option<String> {
    let rest = Path::new(source).strip_prefix(parent).ok()?;
    let child = rest.components().next()?;
    Some(Path::new(parent).join(child).display().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTED: [&str; 5] = [
        "/var/lib/config-data/ansible-generated/agent/b.conf",
        "/var/lib/config-data/ansible-generated/agent",
        "/var/lib/openstack/config/agent/a.conf",
        "/var/lib/openstack/config/agent/b.conf",
        "/var/lib/openstack/cacerts/agent/ca.pem",
    ];

    fn trees(release: EdpmRelease, dir: &str, mounted: &[&str]) -> String {
        let trees = edpm_trees(release, Path::new(dir), mounted);
        let trees: Vec<_> = trees.iter().map(|tree| tree.to_string_lossy()).collect();
        trees.join(" ").replace("/var/lib/", "")
    }

    #[test]
    fn each_release_hashes_its_own_directories() {
        let early = "config-data/ansible-generated/agent config-data/ansible-generated/agent";
        let middle = "openstack/cacerts/agent openstack/config";
        let late = "openstack/cacerts/agent openstack/config/agent";
        assert_eq!(trees(EdpmRelease::Fr4, STARTUP_CONFIG, &MOUNTED), early);
        assert_eq!(
            trees(EdpmRelease::Fr5ToFr6, STARTUP_CONFIG, &MOUNTED),
            middle
        );
        assert_eq!(trees(EdpmRelease::Stable, STARTUP_CONFIG, &MOUNTED), late);
        assert_eq!(trees(EdpmRelease::Stable, "/elsewhere", &MOUNTED), "");
        assert_eq!(trees(EdpmRelease::Any, "/elsewhere", &MOUNTED[2..]), late);
        let both = format!("{early} {late}");
        assert_eq!(trees(EdpmRelease::Any, "/elsewhere", &MOUNTED), both);
    }

    #[test]
    fn a_mount_of_a_shared_directory_has_no_checksum_file() {
        let parents = ["/data/generated", "/data"];
        let mounted = [
            "/data/generated",
            "/data/generated/a/etc",
            "/data/b",
            "/data",
        ];
        let files = checksum_files(&parents, &mounted);
        let expected = ["/data/b.md5sum", "/data/generated/a.md5sum"];
        assert_eq!(files, expected.map(PathBuf::from));
    }
}
