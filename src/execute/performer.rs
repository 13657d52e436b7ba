//! What a run asks of whoever performs its operations.

use async_trait::async_trait;

use super::event::Finished;
use super::failure::Failure;
use crate::host::Result;
use crate::host::store::Attempt;
use crate::plan::operation::{
    ContainerOperation, Leftover, QuadletOperation, Recording, ResourceOperation, UnitOperation,
    Wait,
};
use crate::spec::definition::Definition;
use crate::spec::revision::Revision;
use crate::spec::step::Step;
use crate::state::{Edit, Transaction};

/// Performs operations, and keeps the run's snapshot true to them.
#[async_trait(?Send)]
pub trait Performer {
    /// How many turns may be under way at once, of the number that the options allow.
    fn concurrency(&self, allowed: usize) -> usize;

    /// Takes one entry's lock if it is free.
    fn try_lock(&self, name: &str, purpose: &str) -> Result<Attempt>;

    /// Looks again at these names, which another run may have changed before they were locked.
    async fn refresh(&self, names: &[String]) -> Result<()>;

    /// Reads an entry's files again, which an earlier entry may have written.
    async fn refresh_inputs(&self, step: &Step, definition: &Definition);

    /// The running units that a stop of this one would stop, in the order to start them again.
    async fn running_dependants(&self, unit: &str) -> Result<Vec<String>>;

    /// Changes a container.
    async fn change_container(&self, operation: &ContainerOperation) -> Result<(), Failure>;

    /// Changes a unit.
    async fn change_unit(&self, operation: &UnitOperation) -> Result<(), Failure>;

    /// Changes a network, a volume or a secret.
    async fn change_resource(&self, operation: &ResourceOperation) -> Result<(), Failure>;

    /// Changes a Quadlet unit.
    async fn change_quadlet(&self, operation: &QuadletOperation) -> Result<(), Failure>;

    /// Deletes an image or a log file.
    async fn discard(&self, leftover: &Leftover) -> Result<(), Failure>;

    /// Waits. Gives the exit code of a job or an exec that has ended well.
    async fn wait(&self, wait: &Wait) -> Result<Option<i32>, Failure>;

    /// Adds to a recording what only a look at its container tells.
    async fn complete(&self, recording: &Recording) -> Result<Recording, Failure>;

    /// Stores an edit. If that cannot be done and `is_required` is false, it only warns, as long as
    /// nothing false stays behind.
    fn store(&self, edit: Edit, is_required: bool) -> Result<(), Failure>;

    /// Makes sure that this revision can be recorded, whatever becomes of the disk.
    fn make_room(&self, revision: &Revision) -> Result<(), Failure>;

    /// Does what a phase needs of the node, and no plan can foresee: it hands addresses over, and
    /// lets old containers find the directories that have moved for the new.
    async fn prepare_phase(&self, transaction: &Transaction);

    /// Makes sure that somebody will finish this run's work if it is killed.
    async fn post_guard(&self);

    /// Adds an entry's turn to the history.
    fn remember(&self, finished: &Finished);

    /// Which of these services have died since their turns. Each is given by its name and its unit.
    /// `is_last` says that no more units will be written.
    async fn find_dead(
        &self,
        services: &[(String, String)],
        is_last: bool,
    ) -> Result<Vec<(String, Failure)>>;

    /// Does what was put off to the end of the run, whatever became of that.
    async fn close(&self);
}
