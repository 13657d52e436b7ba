//! Why an entry failed, and how that left the node.

use crate::host::Error;

#[derive(Clone, Debug)]
pub struct Failure {
    pub message: String,
    pub output: Vec<String>,
    pub exit_code: Option<i32>,
    pub aftermath: Aftermath,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aftermath {
    Untouched,
    /// Something ran or was changed, and that is over.
    Changed,
    /// The work goes on, so a retry would run it twice.
    LeftRunning,
    RolledBack,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            output: Vec::new(),
            exit_code: None,
            aftermath: Aftermath::Changed,
        }
    }

    pub fn exited(code: i32, output: Vec<String>) -> Self {
        Self {
            exit_code: Some(code),
            output,
            ..Self::new(format!("it ended with exit code {code}"))
        }
    }

    pub fn left_running(why: impl std::fmt::Display) -> Self {
        Self::new(format!(
            "{why}; it is left running, and the next run waits for it"
        ))
        .leaving(Aftermath::LeftRunning)
    }

    pub fn untouched(error: Error) -> Self {
        Self::from(error).leaving(Aftermath::Untouched)
    }

    pub fn leaving(self, aftermath: Aftermath) -> Self {
        Self { aftermath, ..self }
    }

    pub fn and(self, more: impl std::fmt::Display) -> Self {
        Self {
            message: format!("{}; {more}", self.message),
            ..self
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(error.message)
    }
}
