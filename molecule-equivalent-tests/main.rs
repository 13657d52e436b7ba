//! Drives the real binary on disposable nodes with Podman 4.3 and 5.4. `make test` runs it; see README.md here.

mod harness;
mod scenarios;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    if std::env::var_os("NODE_TESTS").is_none() {
        eprintln!(
            "LEFT OUT: the node suite, which needs root and real Podman. `make test` runs it."
        );
        return ExitCode::SUCCESS;
    }
    // Most of a scenario is waiting, so more run at once than there are cores.
    arguments.test_threads.get_or_insert(
        std::thread::available_parallelism()
            .map_or(2, usize::from)
            .min(4)
            * 2,
    );
    let trials = scenarios::all().into_iter().flat_map(|scenario| {
        scenario.suites.iter().map(move |suite| {
            Trial::test(format!("{}::{suite}", scenario.name), move || {
                harness::pool::with_node(suite, scenario.run);
                Ok(())
            })
        })
    });
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    harness::pool::close();
    conclusion.exit_code()
}
