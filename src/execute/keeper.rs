//! What a run knows for the sake of snapshots.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use tokio::sync::RwLock;
use tokio::time::Instant;

use crate::host::Host;
use crate::spec::entry_id::EntryId;

/// Only a run that changes the node has one.
pub struct Keeper<'a> {
    pub host: &'a Host,
    /// A turn that takes a snapshot has this to itself, since another's gate would fail while a database is down.
    pub turns: RwLock<()>,
    /// The generation that the run has begun from.
    pub origin: Cell<Option<u32>>,
    /// The services to which the run is to give new versions.
    pub changing: RefCell<BTreeSet<EntryId>>,
    /// When the last job that has a snapshot ended.
    pub job_ended: Cell<Option<Instant>>,
}

impl<'a> Keeper<'a> {
    /// One for a run that has not begun.
    pub fn new(host: &'a Host) -> Self {
        Self {
            host,
            turns: RwLock::default(),
            origin: Cell::default(),
            changing: RefCell::default(),
            job_ended: Cell::default(),
        }
    }
}
