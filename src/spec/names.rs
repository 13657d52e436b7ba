//! The names that this program gives to containers, labels and files.

/// The directory, beside some data, that has its snapshots. An exchange needs both on one file system.
pub const SNAPSHOTS_DIR: &str = ".container-manage-snapshots";

/// The ending under which a replacement is created, so that a bad definition fails before anything
/// stops.
pub const CANDIDATE_SUFFIX: &str = ".cm-new";

/// The ending under which a replaced container waits until the new one has passed its gate.
pub const PREVIOUS_SUFFIX: &str = ".cm-old";

/// The keys of the labels that mark a container as managed.
pub mod label {
    pub const MANAGED_BY: &str = "managed_by";
    pub const CONFIG_ID: &str = "config_id";
    pub const CONTAINER_NAME: &str = "container_name";
    pub const CONFIG_DATA: &str = "config_data";
    pub const CONFIG_DIR: &str = "config_dir";
    pub const CONFIG_HASH: &str = "config_hash";
    pub const TOOK_OVER: &str = "took_over";
    pub const STORED_INPUTS: &str = "stored_inputs";
    /// On a container, the copies of secrets that it needs in order to start.
    pub const COPIES: &str = "container-manage.copies";
    /// On a container, where conmon writes its process ID, unless that is `NAME.pid`.
    pub const PID_FILE: &str = "container-manage.pid-file";
    /// On a service that may exit with 0, and then stay down.
    pub const MAY_END: &str = "container-manage.may-end";
    /// On a copy of a secret, the entry that it was made for.
    pub const COPY_FOR: &str = "container-manage.copy-for";
    /// On a start-first service, the container that holds its network namespace.
    pub const HOLDER: &str = "container-manage.holder";
    /// On a holder or a stand-in, the service that it helps. It has no other label.
    pub const HELPS: &str = "container-manage.helps";

    /// The keys that a definition may not use.
    pub const RESERVED: [&str; 9] = [
        HOLDER,
        HELPS,
        MANAGED_BY,
        CONFIG_ID,
        CONTAINER_NAME,
        CONFIG_DATA,
        CONFIG_DIR,
        CONFIG_HASH,
        TOOK_OVER,
    ];
}

/// The name of the container that is to replace `name`.
pub fn candidate_name(name: &str) -> String {
    format!("{name}{CANDIDATE_SUFFIX}")
}

/// The name of the container that `name` has replaced.
pub fn previous_name(name: &str) -> String {
    format!("{name}{PREVIOUS_SUFFIX}")
}

/// A container's name without a swap container's ending.
pub fn base_name(name: &str) -> &str {
    name.strip_suffix(CANDIDATE_SUFFIX)
        .or_else(|| name.strip_suffix(PREVIOUS_SUFFIX))
        .unwrap_or(name)
}

/// The name of the timer that starts a scheduled job's unit.
pub fn timer_of(unit: &str) -> String {
    format!("{}.timer", unit.trim_end_matches(".service"))
}

/// The name of the socket unit that listens for a service's unit.
pub fn socket_of(unit: &str) -> String {
    format!("{}.socket", unit.trim_end_matches(".service"))
}

/// The repository under which images are named so that `podman image prune` spares them.
const KEPT_REPOSITORY: &str = "localhost/container-manage/kept";

/// The name that keeps the image with this ID on the node.
pub fn kept_image(id: &str) -> String {
    format!("{KEPT_REPOSITORY}:{id:.32}")
}

/// Whether [`kept_image`] made this name.
pub fn is_kept_image(name: &str) -> bool {
    split_tag(name).0 == KEPT_REPOSITORY
}

/// Whether a name in full is one that a definition's `image` can stand for.
pub fn is_name_for(name: &str, reference: &str) -> bool {
    let (repository, tag) = split_tag(name);
    let (written, written_tag) = split_tag(reference);
    let last_part = written.rsplit('/').next().unwrap_or(written);
    let without_registry = repository.split_once('/').map(|(_, path)| path);
    let may_be_official = written == last_part || written == format!("docker.io/{last_part}");
    let is_same = repository == written
        || without_registry == Some(written)
        || (may_be_official && repository == format!("docker.io/library/{last_part}"));
    is_same && tag == written_tag
}

/// Whether a name in full is that of an image which was built on the node, and has no registry.
pub fn is_local_image(name: &str) -> bool {
    name.starts_with("localhost/")
}

/// An image's name as its repository and its tag.
pub fn split_tag(name: &str) -> (&str, &str) {
    let parts = name.rsplit_once(':');
    // A colon before a slash is that of a registry's port.
    parts
        .filter(|(_, tag)| !tag.contains('/'))
        .unwrap_or((name, "latest"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_leaves_out_the_registry_and_nothing_else() {
        for (name, reference, is_for) in [
            ("localhost/app:1", "app:1", true),
            ("registry.example:5000/team/app:latest", "team/app", true),
            ("docker.io/library/app:1", "app:1", true),
            ("docker.io/library/app:1", "docker.io/app:1", true),
            ("docker.io/library/app:1", "docker.io/team/app:1", false),
            ("localhost/archive/app:1", "app:1", false),
            ("localhost/app:2", "app:1", false),
        ] {
            assert_eq!(is_name_for(name, reference), is_for, "{name} {reference}");
        }
    }
}
