//! The node, behind traits. `real` reaches Podman, systemd and the disk; `memory` stands in for
//! them in tests.
//!
//! Each trait only reads. All but `Files` have a writer beside them, which only the executor and
//! the state's own files ask for.

pub mod allowance;
pub mod container;
#[cfg(test)]
mod contract;
pub mod data;
pub mod engine;
mod error;
pub mod files;
pub mod generator;
pub mod init;
#[cfg(test)]
pub mod memory;
pub mod paths;
mod poll;
pub mod real;
pub mod resource;
pub mod store;
pub mod traffic;
pub mod unit;
pub mod version;

use std::rc::Rc;

pub use error::{Error, ErrorKind, Result};
pub use poll::Poll;

use crate::spec::realm::Realm;

/// One node.
pub struct Host {
    pub realm: Rc<Realm>,
    pub engine: Box<dyn engine::Engine>,
    pub init: Box<dyn init::Init>,
    pub store: Box<dyn store::Store>,
    pub files: Box<dyn files::Files>,
    pub data: Box<dyn data::Data>,
    pub traffic: Box<dyn traffic::Traffic>,
}
