//! Every scenario, by subject.

use crate::harness::Scenario;

mod adoption;
mod ansible;
mod apart;
mod boot;
mod changes;
mod collection;
mod compose;
mod compose_example;
mod compose_move_in;
mod contract;
mod daemon;
mod dependants;
mod drop_in;
mod engine;
mod fleet;
mod generations;
mod healing;
mod interruption;
mod jobs;
mod keys;
mod kinds;
mod machine;
mod manual;
mod molecule;
mod operator;
mod ownership;
mod package;
mod parity;
mod privacy;
mod probation;
mod pulls;
mod quadlet;
mod quadlet_export;
mod quadlet_jobs;
mod quadlet_layouts;
mod quadlet_paths;
mod quadlet_restarts;
mod quadlet_units;
mod quadlet_users;
mod recovery;
mod replacement;
mod resources;
mod rollback_neighbours;
mod rootless;
mod schedules;
mod snapshots;
mod sockets;
mod stack;
mod stack_commands;
mod start_first;
mod surroundings;
mod units;
mod upgrade;
mod upgrade_stacks;
mod vigil;
mod volumes;
mod waiting;
mod way_back;
mod workflow;

/// Every scenario. The slowest subjects come first, so that a run does not end on one of them.
pub fn all() -> impl Iterator<Item = &'static Scenario> {
    let subjects = [
        interruption::SCENARIOS,
        machine::SCENARIOS,
        sockets::SCENARIOS,
        quadlet_users::SCENARIOS,
        quadlet_export::SCENARIOS,
        quadlet::SCENARIOS,
        quadlet_layouts::SCENARIOS,
        quadlet_paths::SCENARIOS,
        quadlet_jobs::SCENARIOS,
        quadlet_restarts::SCENARIOS,
        quadlet_units::SCENARIOS,
        stack::SCENARIOS,
        compose::SCENARIOS,
        compose_example::SCENARIOS,
        compose_move_in::SCENARIOS,
        snapshots::SCENARIOS,
        start_first::SCENARIOS,
        manual::SCENARIOS,
        rootless::SCENARIOS,
        generations::SCENARIOS,
        rollback_neighbours::SCENARIOS,
        resources::SCENARIOS,
        parity::SCENARIOS,
        contract::SCENARIOS,
        upgrade::SCENARIOS,
        upgrade_stacks::SCENARIOS,
        apart::SCENARIOS,
        adoption::SCENARIOS,
        ansible::SCENARIOS,
        collection::SCENARIOS,
        daemon::SCENARIOS,
        package::SCENARIOS,
        units::SCENARIOS,
        boot::SCENARIOS,
        drop_in::SCENARIOS,
        engine::SCENARIOS,
        healing::SCENARIOS,
        waiting::SCENARIOS,
        recovery::SCENARIOS,
        replacement::SCENARIOS,
        probation::SCENARIOS,
        way_back::SCENARIOS,
        vigil::SCENARIOS,
        dependants::SCENARIOS,
        changes::SCENARIOS,
        jobs::SCENARIOS,
        workflow::SCENARIOS,
        pulls::SCENARIOS,
        fleet::SCENARIOS,
        privacy::SCENARIOS,
        surroundings::SCENARIOS,
        ownership::SCENARIOS,
        volumes::SCENARIOS,
        kinds::SCENARIOS,
        operator::SCENARIOS,
        schedules::SCENARIOS,
        stack_commands::SCENARIOS,
        molecule::SCENARIOS,
        keys::SCENARIOS,
    ];
    subjects.into_iter().flatten()
}

/// The scenarios that an ordinary user runs too.
pub fn core() -> impl Iterator<Item = &'static Scenario> {
    let subjects = [
        stack::SCENARIOS,
        compose::SCENARIOS,
        compose_example::SCENARIOS,
        compose_move_in::SCENARIOS,
        snapshots::SCENARIOS,
        start_first::SCENARIOS,
        quadlet::SCENARIOS,
        quadlet_layouts::SCENARIOS,
        quadlet_paths::SCENARIOS,
        quadlet_jobs::SCENARIOS,
        quadlet_restarts::SCENARIOS,
        quadlet_units::SCENARIOS,
        generations::SCENARIOS,
        rollback_neighbours::SCENARIOS,
        resources::SCENARIOS,
        parity::SCENARIOS,
        daemon::SCENARIOS,
        healing::SCENARIOS,
        recovery::SCENARIOS,
        replacement::SCENARIOS,
        probation::SCENARIOS,
        way_back::SCENARIOS,
        vigil::SCENARIOS,
        dependants::SCENARIOS,
        changes::SCENARIOS,
        jobs::SCENARIOS,
        workflow::SCENARIOS,
        volumes::SCENARIOS,
        operator::SCENARIOS,
        schedules::SCENARIOS,
        stack_commands::SCENARIOS,
        sockets::SCENARIOS,
    ];
    subjects
        .into_iter()
        .flatten()
        .filter(|scenario| !scenario.needs_root)
}
