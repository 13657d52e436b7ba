//! Gives Podman's failures their kinds. It answers 500 to most of them, so only its words tell them
//! apart, and this is the one place that reads those.

use crate::host::{Error, ErrorKind};
use crate::spec::realm::Realm;

/// From the storage library, from the two databases on a rename, and from BoltDB on a create.
const NAME_IN_USE: [&str; 4] = [
    "that name is already in use",
    "UNIQUE constraint failed: ContainerConfig.Name",
    "already in use, cannot rename",
    "is in use: container already exists",
];

/// From the kernel, and from SQLite.
const NO_SPACE: [&str; 2] = ["no space left on device", "database or disk is full"];

/// A failure that Podman reported with an HTTP status.
pub fn answered(status: u16, message: String) -> Error {
    let kind = match status {
        404 => ErrorKind::NotFound,
        // A locked database and a bad request get the same status, so it is worth another look.
        500.. if !is_about_a_lost_layer(&message) => ErrorKind::Fault,
        _ => ErrorKind::Lasting,
    };
    Error::of_kind(kind_in(&message).unwrap_or(kind), message)
}

/// A failure that Podman reported inside an answer.
pub fn reported(message: String) -> Error {
    Error::of_kind(kind_in(&message).unwrap_or(ErrorKind::Lasting), message)
}

/// A call that got no whole answer, and so may have taken effect.
pub fn unanswered(cause: impl std::fmt::Display, realm: &Realm) -> Error {
    let message = format!(
        "Podman did not answer: {cause}; {}",
        realm.see_journal("podman.service")
    );
    Error::of_kind(ErrorKind::Transient, message)
}

/// Whether an inspection failed because the container's layer is empty or gone.
pub fn is_about_a_lost_layer(message: &str) -> bool {
    let is_unreadable = message.contains("getting graph driver info")
        && (message.ends_with("invalid argument")
            || message.ends_with("no such file or directory"));
    // A removal on a full disk can take it out of the storage, and leave it in Podman's database.
    is_unreadable
        || (message.contains("getting container from store")
            && message.ends_with("container not known"))
}

fn kind_in(message: &str) -> Option<ErrorKind> {
    if NAME_IN_USE.iter().any(|words| message.contains(words)) {
        return Some(ErrorKind::NameInUse);
    }
    if NO_SPACE.iter().any(|words| message.contains(words)) {
        return Some(ErrorKind::NoSpace);
    }
    None
}

/// podman-api's errors overflow the stack when cloned, so none leaves this module.
pub fn from_api(error: podman_api::Error, realm: &Realm) -> Error {
    match error {
        podman_api::Error::Fault { code, message } => answered(code.as_u16(), message),
        other => unanswered(other, realm),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_counts_as_a_name_in_use() {
        let cases = [
            ("that name is already in use", ErrorKind::NameInUse),
            ("bind: address already in use", ErrorKind::Fault),
            (
                "has dependent containers: container already exists",
                ErrorKind::Fault,
            ),
            ("mkdir /x: no space left on device", ErrorKind::NoSpace),
            (
                "getting container from store \"22\": container not known",
                ErrorKind::Lasting,
            ),
        ];
        for (message, kind) in cases {
            assert_eq!(answered(500, message.to_owned()).kind, kind, "{message}");
        }
    }
}
