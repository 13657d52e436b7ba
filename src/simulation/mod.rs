//! Drives the real planner and executor on the node in memory, with a paused clock.
//!
//! `histories` makes random ones from seeds, and `checks` says what must hold of each. `cases` and
//! `ownership` are stories that are told on purpose.

mod cases;
mod cast;
mod checks;
mod histories;
mod ownership;
mod rollbacks;
mod site;
mod upgrades;
