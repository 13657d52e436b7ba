//! Text to located trees and back: JSON, YAML and Python literals.
//!
//! Nothing here knows about containers.

mod edit;
pub mod literal;
mod loose_indents;
mod problem;
pub mod python;
mod tree;
pub mod yaml;

#[cfg(test)]
mod tests;

pub use problem::*;
pub use tree::*;
