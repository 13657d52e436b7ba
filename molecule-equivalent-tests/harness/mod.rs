//! Nodes, and the words that scenarios are written in.

pub mod node;
pub mod pool;
mod product;
pub mod workload;

pub use node::Node;
pub use product::{job, merged, service};
pub use serde_json::{Value as Json, json};

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
