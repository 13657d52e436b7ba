//! Nodes, and the words that scenarios are written in.

mod background;
mod daemon;
mod definitions;
pub mod load;
pub mod node;
pub mod pool;
mod product;
pub mod scenario;
pub mod workload;

pub use background::{Background, Call};
pub use definitions::{gated, job, merged, quadlet, service, version};
pub use node::Node;
pub use node::Suite::{Bookworm, Machine, Trixie};
pub use product::Report;
pub(crate) use scenario::scenario;
pub use scenario::{Need, Scenario};
pub use serde_json::{Value as Json, json};

/// Asserts that `part` is in a string, or in the text of a JSON value.
#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}

/// Asserts that `part` is not in a string, or in the text of a JSON value.
#[track_caller]
pub fn assert_lacks(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(!text.contains(part), "`{part}` is in:\n{text}");
}
