//! Going back. A rollback is a run like any other, of steps that are made from earlier revisions.
//!
//! `destination` says what to return to, `steps` makes the steps and the holds for that, and
//! `limits` says what cannot be restored.

mod by_name;
pub mod data;
mod destination;
mod jobs;
pub mod limits;
mod narrowing;
mod past;
pub mod retention;
mod secrets;
mod steps;

pub use destination::{Destination, Return, ReturnTo, WORK_STAYS};
pub use past::Past;
pub use secrets::{
    Split, behind_rotations, has_missed_rotation, is_owed_value, is_rotated, splits,
};
pub use steps::{holds, steps};
