//! Steps of every shape, so large that a quadratic graph or walk would not finish and a recursive
//! one would overflow its stack.

use crate::plan::walk::{Ending, Turn, Walk};
use crate::spec::definition::Definition;
use crate::spec::graph::Graph;
use crate::spec::options::Options;
use crate::spec::settings::Settings;
use crate::spec::step::Step;
use crate::spec::values::{Dependency, Name, UnitName, Verb, When};

const SIZE: usize = 50_000;
const LAST: usize = SIZE - 1;
const SUCCEEDED: Ending = Ending::Succeeded { changed: true };

fn name(entry: usize) -> String {
    format!("e{entry:06}")
}

fn after(settings: &mut Settings, parent: usize, when: When) {
    let name = name(parent);
    settings.after.0.push(Dependency { name, when });
}

fn unit(entry: usize) -> UnitName {
    UnitName(format!("tripleo_{}.service", name(entry)))
}

fn definitions(shape: impl Fn(usize, &mut Settings)) -> Vec<Definition> {
    let mut definitions = vec![Definition::default(); SIZE];
    for (entry, definition) in definitions.iter_mut().enumerate() {
        definition.name = name(entry);
        shape(entry, &mut definition.settings);
    }
    definitions
}

fn step(shape: impl Fn(usize, &mut Settings)) -> Step {
    let definitions = definitions(shape);
    Step {
        graph: Graph::build(&definitions, &Options::default()).unwrap(),
        definitions,
        ..Step::default()
    }
}

/// Walks to the end, one entry at a time, and returns the entries that ran.
fn run(walk: &mut Walk, ending: impl Fn(usize) -> Ending) -> Vec<usize> {
    let mut ran = Vec::new();
    while let Some(turn) = walk.next_turn() {
        if let Turn::Run(entry) = turn {
            ran.push(entry);
            walk.end(entry, ending(entry));
        }
    }
    assert_eq!(walk.unvisited().count(), 0);
    ran
}

fn run_without_failures(step: &Step) -> Vec<usize> {
    run(&mut Walk::new(&step.graph, false), |_| SUCCEEDED)
}

#[test]
fn a_chain_runs_from_its_root_and_inherits_its_order() {
    let step = step(|entry, settings| match entry {
        LAST => settings.start_order = Some(7),
        _ => after(settings, entry + 1, When::Success),
    });
    assert!(run_without_failures(&step).into_iter().eq((0..SIZE).rev()));
    assert!((0..SIZE).all(|entry| step.order_of(&name(entry)) == Some(7)));
    assert!((1..SIZE).all(|entry| step.children_of(&name(entry)).count() == 1));
}

#[test]
fn a_fan_opens_and_closes() {
    let step = step(|entry, settings| match entry {
        0 => {
            for parent in 1..LAST {
                after(settings, parent, When::Success);
            }
        }
        LAST => {}
        _ => after(settings, LAST, When::Success),
    });
    let ran = run_without_failures(&step);
    assert_eq!([ran[0], ran[LAST]], [LAST, 0]);
}

#[test]
fn a_ring_of_units_is_broken_in_one_place() {
    let step = step(|entry, settings| {
        settings.depends_on.push(unit((entry + 1) % SIZE));
        settings.part_of.push(unit((entry + 1) % SIZE));
    });
    assert!(run_without_failures(&step).into_iter().eq((0..SIZE).rev()));
}

#[test]
fn a_long_cycle_is_found() {
    let ring = definitions(|entry, settings| after(settings, (entry + 1) % SIZE, When::Success));
    let cycle = Graph::build(&ring, &Options::default()).unwrap_err();
    assert!(cycle.entries.into_iter().eq(0..SIZE));
}

#[test]
fn many_failures_block_many_orders() {
    let step = step(|entry, settings| {
        settings.start_order = Some(entry.saturating_sub(SIZE / 2) as i64);
    });
    let mut walk = Walk::new(&step.graph, false);
    let ran = run(&mut walk, |entry| match entry % 2 {
        0 => Ending::Failed,
        _ => Ending::Withheld,
    });
    assert!(ran.into_iter().eq(0..=SIZE / 2));
    assert_eq!(walk.obstacles().count(), SIZE / 2 + 1);
    assert!(walk.has_blocked() && walk.is_withheld());
}

#[test]
fn each_failure_has_its_own_rescue_in_a_later_order() {
    let step = step(|entry, settings| {
        settings.start_order = Some(entry as i64);
        if entry >= SIZE / 2 {
            after(settings, entry - SIZE / 2, When::Failure);
        }
    });
    let mut walk = Walk::new(&step.graph, false);
    let ran = run(&mut walk, |entry| {
        if entry < SIZE / 2 {
            Ending::Failed
        } else {
            SUCCEEDED
        }
    });
    assert_eq!(ran[..4], [0, SIZE / 2, 1, SIZE / 2 + 1]);
    assert!(walk.rescued().eq(0..SIZE / 2));
}

#[test]
fn the_last_of_a_chain_of_rescues_handles_them_all() {
    let step = step(|entry, settings| {
        if entry > 0 {
            after(settings, entry - 1, When::Failure);
        }
    });
    let mut walk = Walk::new(&step.graph, false);
    run(&mut walk, |entry| match entry {
        LAST => SUCCEEDED,
        _ => Ending::Failed,
    });
    assert!(walk.rescued().eq(0..LAST));
    assert_eq!(walk.obstacles().next(), None);
}

#[test]
fn handlers_that_notify_a_topic_run_before_its_listeners() {
    let step = step(|entry, settings| {
        settings.handler = true;
        if entry < SIZE / 2 {
            settings.listen.push("topic".to_owned());
        } else {
            settings.notify.push("topic".to_owned());
        }
    });
    let expected: Vec<usize> = (SIZE / 2..SIZE).chain(0..SIZE / 2).collect();
    assert_eq!(step.graph.handlers, expected);
    for entry in 0..SIZE {
        let mut stranger = Definition::default();
        stranger.settings.notify = vec![name(entry), name(entry)];
        let notified = step.handlers_notified_by(&stranger);
        assert!(notified.map(|handler| &handler.name).eq([&name(entry)]));
    }
}

#[test]
fn every_flush_waits_for_every_target() {
    const THIRD: usize = SIZE / 3;
    let step = step(|entry, settings| match entry / THIRD {
        0 => settings.action = Some(Verb::Flush),
        1 => {
            settings.handler = true;
            settings.action = Some(Verb::Restart);
            settings.target = Some(Name(name(entry + THIRD)));
        }
        _ => {}
    });
    let ran = run_without_failures(&step);
    assert!(ran[..THIRD].iter().copied().eq(2 * THIRD..3 * THIRD));
}
