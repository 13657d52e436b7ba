//! Makes a node's Podman containers and systemd units match a directory of definitions.
//!
//! The program is the interface; this library exists for it and for the fuzz targets.
//! A folder imports only from those before it: `syntax`, `compat`, `spec`, `host`, `state`,
//! `input`, `observe`, `plan`, `execute`, `render`, `pipeline`, `frontend`.

mod compat;
mod execute;
mod frontend;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod host;
mod input;
mod observe;
mod pipeline;
mod plan;
mod render;
#[cfg(test)]
mod simulation;
mod spec;
mod state;
mod syntax;

pub use frontend::main;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
