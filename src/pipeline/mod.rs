//! Joins the stages for the front ends: `input`, `observe`, `plan`, `execute` and `render`.
//!
//! `request` is where the real node is reached. Everything else here takes any host.

pub mod applied;
pub mod command;
pub mod converge;
pub mod crashes;
pub mod guard;
pub mod health;
pub mod images;
pub mod logs;
mod quadlet_rows;
mod request;
mod rows;
pub mod supervise;
pub mod survey;

pub use request::{FileWork, Request, Subjects, Work};
