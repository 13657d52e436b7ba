//! Drives the real planner and executor on the node in memory, with a paused clock.
//!
//! `histories` makes random ones from seeds, and `checks` says what must hold of each. The other
//! files are stories that are told on purpose.

mod alerts;
mod as_quadlet;
mod careers;
mod cases;
mod cast;
mod checks;
mod generations;
mod histories;
mod neighbour;
mod ownership;
mod past;
mod probation;
mod pulls;
mod quadlets;
mod releases;
mod resources;
mod rollbacks;
mod schedules;
mod site;
mod snapshots;
mod start_first;
mod upgrades;
