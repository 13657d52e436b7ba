//! Lengths of time.
//!
//! Zero has a meaning of its own for most keys, such as "no limit" or "kill without waiting". So
//! only a zero that was written as one is read as zero: no word is, and no rounded value.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use super::setting::{Scalar, Shape};

const MAX_MILLISECONDS: u64 = 366 * 86_400_000;

/// A length of time, in whole milliseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span(pub Duration);

/// A spelling that is not zero, and that a legacy label may have for zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FalseZero {
    /// `disable`, which is Podman's word for a healthcheck with no timer.
    Disable,
    /// Less than half a millisecond.
    TooShort,
}

impl FalseZero {
    /// The kind of false zero that `text` is, if it is one.
    pub fn of(text: &str) -> Option<Self> {
        if text == "disable" {
            return Some(Self::Disable);
        }
        let is_zero = text.parse::<f64>().is_ok_and(|seconds| seconds == 0.0)
            || humantime::parse_duration(text).is_ok_and(|duration| duration.is_zero());
        if !is_zero && milliseconds(text)? == 0 {
            return Some(Self::TooShort);
        }
        None
    }
}

/// Reads seconds, or a duration with units, to the nearest millisecond.
fn milliseconds(text: &str) -> Option<u64> {
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => humantime::parse_duration(text).ok()?,
    };
    u64::try_from((duration.as_micros() + 500) / 1000).ok()
}

impl Display for Span {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0.subsec_millis() == 0 {
            write!(f, "{}s", self.0.as_secs())
        } else {
            write!(f, "{}ms", self.0.as_millis())
        }
    }
}

impl Scalar for Span {
    const SHAPE: Shape = Shape::Duration;
    const WHAT: &'static str = "a duration of up to a year";
    const REMEDY: &'static str = "write seconds, or a duration such as 500ms, 30s or 1m30s";

    fn read(text: &str) -> Option<Self> {
        let milliseconds = milliseconds(text)?;
        if milliseconds > MAX_MILLISECONDS || FalseZero::of(text).is_some() {
            return None;
        }
        Some(Self(Duration::from_millis(milliseconds)))
    }
}
