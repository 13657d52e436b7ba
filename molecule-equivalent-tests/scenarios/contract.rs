//! The host's contract suite, on real Podman and systemd. `cargo test` runs it on the in-memory
//! host, so the two cannot drift apart.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[scenario!(the_real_host_keeps_the_contract)
    .needs(Need::UnitTests)
    .quick_on(Trixie)];

fn the_real_host_keeps_the_contract(node: &Node) {
    node.never_reuse();
    node.copy_program(&Need::UnitTests.program().unwrap(), "unit-tests");
    let output =
        node.sh("DISPOSABLE_NODE=1 ./unit-tests host::contract::real --ignored --test-threads 1");
    // A filter that matches nothing is a success too.
    assert_contains(&output, "test result: ok. ");
    assert_lacks(&output, "test result: ok. 0 passed");
}
