//! Mistakes in a text, each with its place and its remedy.

/// Lists and mappings may nest this deep. Real definitions use three levels.
pub const MAX_DEPTH: usize = 32;

/// Something wrong at a byte offset, and what to do about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub at: usize,
    pub message: String,
    pub remedy: String,
}

impl Problem {
    /// A problem at this byte offset.
    pub fn new(at: usize, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            at,
            message: message.into(),
            remedy: remedy.into(),
        }
    }

    /// Jinja that should have been rendered before the file was installed.
    pub fn template(at: usize) -> Self {
        Self::new(
            at,
            "this is an unrendered template",
            "render the file first, such as with Ansible's template module",
        )
    }

    /// A space that was probably pasted from a web page.
    pub fn non_breaking_space(at: usize) -> Self {
        Self::new(
            at,
            "this is a non-breaking space",
            "replace it with a plain space",
        )
    }

    /// A value that is nested deeper than [`MAX_DEPTH`].
    pub(super) fn too_deep(at: usize) -> Self {
        Self::new(
            at,
            format!("nested more than {MAX_DEPTH} levels deep"),
            "flatten the value",
        )
    }

    /// A key that its mapping already has.
    pub(super) fn duplicate(at: usize, key: &str) -> Self {
        Self::new(at, format!("duplicate key `{key}`"), "keep one of the two")
    }
}
