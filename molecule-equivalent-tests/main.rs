//! Drives the real binary on disposable nodes with Podman 4.3 and 5.4. See README.md here.

mod harness;
mod scenarios;

use std::process::ExitCode;

use harness::node::Suite;
use harness::pool;
use harness::scenario::{Scenario, Tier};
use libtest_mimic::{Arguments, Completion, Trial};

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    // Most of a scenario is waiting, so more run at once than there are cores.
    let cores = std::thread::available_parallelism().map_or(2, usize::from);
    arguments.test_threads.get_or_insert(cores.min(4) * 2);

    let mut trials = Vec::new();
    for scenario in scenarios::all() {
        for suite in scenario.suites() {
            trials.push(trial(scenario, suite, false));
        }
    }
    for scenario in scenarios::core() {
        for suite in scenario.suites() {
            trials.push(trial(scenario, suite, true));
        }
    }
    if let Err(reason) = requested_tier() {
        eprintln!("Every node scenario is ignored: {reason}.");
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    pool::close();
    conclusion.exit_code()
}

/// The tier that `NODE_TESTS` asks for, or why no node can be booted.
fn requested_tier() -> Result<Tier, &'static str> {
    let setting = std::env::var("NODE_TESTS").unwrap_or_default();
    if setting.is_empty() {
        return Err("NODE_TESTS is not set, as it is by `make test`");
    }
    if !rustix::process::geteuid().is_root() {
        return Err("nodes need root");
    }
    if setting == "quick" {
        Ok(Tier::Quick)
    } else {
        Ok(Tier::Full)
    }
}

/// One scenario on one suite. If it cannot run it is ignored, even under `--include-ignored`.
fn trial(scenario: &'static Scenario, suite: Suite, is_rootless: bool) -> Trial {
    let mode = if is_rootless { "::as_user" } else { "" };
    let name = format!("{}::{}{mode}", scenario.name(), suite.name());
    let trial = Trial::ignorable_test(name, move || {
        let readiness = requested_tier().and_then(|tier| scenario.can_run(tier, suite));
        if let Err(reason) = readiness {
            return Ok(Completion::ignored_with(reason));
        }
        if is_rootless && requested_tier() == Ok(Tier::Quick) {
            return Ok(Completion::ignored_with("left to `make test-full`"));
        }
        pool::with_node(suite, &scenario.binary(), is_rootless, scenario.body());
        Ok(Completion::Completed)
    });
    trial.with_ignored_flag(requested_tier().is_err())
}
