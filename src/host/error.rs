//! How a call to the host fails.

use std::io;
use std::path::Path;

/// The result of a call to the host.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call. The kind is for decisions, and the message for people.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

/// What a caller can conclude from a failed call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    /// There is no such container, image or unit.
    NotFound,
    /// Something else has the container's name.
    NameInUse,
    /// A disk is full.
    NoSpace,
    /// The init system ran a unit's job, and the unit failed in it.
    UnitFailed,
    /// A unit could not start, because one that it requires has failed.
    RequirementFailed,
    /// The call may or may not have taken effect, and may work if tried again.
    Transient,
    /// The call was answered with a fault that may pass.
    Fault,
    /// Anything else.
    Lasting,
}

impl Error {
    /// A failure that trying again will not mend.
    pub fn new(message: impl Into<String>) -> Self {
        Self::of_kind(ErrorKind::Lasting, message)
    }

    /// A failure of any kind.
    pub fn of_kind(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    /// A failure to `verb` a file.
    pub fn file(verb: &str, path: &Path, cause: impl std::fmt::Display) -> Self {
        Self::new(format!("cannot {verb} {}: {cause}", path.display()))
    }

    /// As `file`, and it tells a full disk from other causes.
    pub fn io(verb: &str, path: &Path, cause: io::Error) -> Self {
        let kind = match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::NoSpace,
            _ => ErrorKind::Lasting,
        };
        Self {
            kind,
            ..Self::file(verb, path, cause)
        }
    }

    /// Whether the same call may work if it is made again.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::Transient | ErrorKind::Fault)
    }

    /// Says what was being done, as in "cannot `what`: ...".
    pub fn during(self, what: &str) -> Self {
        Self {
            message: format!("cannot {what}: {}", self.message),
            ..self
        }
    }
}

/// Turns "no such thing" into `None`, and leaves every other error an error.
pub(super) fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
