//! Why an operation failed.

use std::fmt::Display;

use crate::host::Error;
use crate::plan::Cause;

/// A failed operation. The cause is for decisions, and the rest is for people.
#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
    /// The last lines of the log, the probe or the exec, with secrets masked.
    pub output: Vec<String>,
    pub exit_code: Option<i32>,
    /// Whether the message already says which container it is about.
    pub is_attributed: bool,
    /// Whether it is that of a stand-in, beside which the old version has gone on running.
    pub has_spared_old: bool,
}

impl Failure {
    /// A failure with no output.
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self {
            cause,
            message: message.into(),
            output: Vec::new(),
            exit_code: None,
            is_attributed: false,
            has_spared_old: false,
        }
    }

    /// A job or an exec that ended badly.
    pub fn exited(code: i32, output: Vec<String>) -> Self {
        Self {
            exit_code: Some(code),
            output,
            ..Self::new(Cause::Itself, format!("it ended with exit code {code}"))
        }
    }

    /// Work that goes on without this run.
    pub fn left_running(why: impl Display) -> Self {
        let message = format!("{why}; it is left running, and the next run waits for it");
        Self::new(Cause::Unfinished, message)
    }

    /// A container that somebody has taken away.
    pub fn removed() -> Self {
        Self::new(Cause::Removed, "its container was removed during the run")
    }

    /// The same, with more to say.
    pub fn and(self, more: impl Display) -> Self {
        Self {
            message: format!("{}; {more}", self.message),
            ..self
        }
    }

    /// The same, said of another container than the entry's own.
    pub fn of(self, whom: impl Display) -> Self {
        if self.is_attributed {
            return self;
        }
        Self {
            message: format!("{whom}: {}", self.message),
            ..self
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(Cause::Host, error.message)
    }
}
