//! The steps as they were last applied, which is what healing converges to.

use crate::spec::definition::Definition;
use crate::spec::graph::Graph;
use crate::spec::options::Options;
use crate::spec::step::{Mode, Step};
use crate::state::{Record, State, StepRecord};

/// A step made of those of its records that `includes` picks.
pub fn step(applied: &StepRecord, state: &State, includes: impl Fn(&Record) -> bool) -> Step {
    let definitions: Vec<Definition> = state
        .all_records()
        .filter(|record| record.config_id() == applied.config_id)
        .filter(|record| record.revision.dir == applied.dir && includes(record))
        .map(|record| record.definition().clone())
        .collect();
    // Records from different runs can form a cycle that no set of files had. Order matters less
    // than healing.
    let graph = Graph::build(&definitions, &applied.options)
        .unwrap_or_else(|_| Graph::unordered(&definitions));
    Step {
        config_id: applied.config_id.clone(),
        dir: applied.dir.clone(),
        names: definitions.iter().map(|entry| entry.name.clone()).collect(),
        definitions,
        graph,
        options: Options {
            keep_going: true,
            clean_orphans: false,
            ..applied.options.clone()
        },
        mode: Mode::Heal,
        ..Step::default()
    }
}
