//! Random graphs with random failures, on a paused clock, against a model that has no scheduler
//! in it.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use tokio::time::{Instant, sleep};

use super::drive;
use crate::execute::slots::Slots;
use crate::plan::walk::{Ending, Walk};
use crate::spec::definition::Definition;
use crate::spec::graph::Graph;
use crate::spec::options::{self, Options};
use crate::spec::values::{Converge, Dependency, When};

/// One entry, and what it does when it runs.
#[derive(Clone, Debug)]
struct Work {
    order: i64,
    /// Each parent comes earlier in the list.
    after: Vec<(usize, When)>,
    any_edge_suffices: bool,
    fails: bool,
    seconds: u64,
}

/// A step, and the options to run it with.
#[derive(Debug)]
struct Case {
    work: Vec<Work>,
    concurrency: usize,
    is_free: bool,
    keep_going: bool,
}

#[derive(Clone, Copy)]
struct Span {
    began: Instant,
    ended: Instant,
}

/// What the scheduler did with a case.
struct Outcome {
    /// When each entry ran, if it did.
    spans: Vec<Option<Span>>,
    peak_concurrency: usize,
    has_blocked: bool,
    unhandled_failures: Vec<usize>,
}

const CONDITIONS: &[When] = &[
    When::Success,
    When::Success,
    When::Healthy,
    When::Failure,
    When::Always,
];

fn any_work(entry: usize) -> impl Strategy<Value = Work> {
    let parent = any::<Index>().prop_map(move |parent| parent.index(entry));
    let most_edges = if entry == 0 { 0 } else { 2 };
    let after = prop::collection::vec((parent, select(CONDITIONS)), 0..=most_edges);
    let fails = prop::bool::weighted(0.25);
    (0..3_i64, after, any::<bool>(), fails, 1..5_u64).prop_map(
        |(order, after, any_edge_suffices, fails, seconds)| Work {
            order,
            after,
            any_edge_suffices,
            fails,
            seconds,
        },
    )
}

fn any_case() -> impl Strategy<Value = Case> {
    let work = (1..10_usize).prop_flat_map(|size| (0..size).map(any_work).collect::<Vec<_>>());
    (work, 1..4_usize, any::<bool>(), any::<bool>()).prop_map(
        |(work, concurrency, is_free, keep_going)| Case {
            work,
            concurrency,
            is_free,
            keep_going,
        },
    )
}

impl Case {
    fn graph(&self) -> Graph {
        let mut definitions = Vec::new();
        for (entry, work) in self.work.iter().enumerate() {
            let mut definition = Definition {
                name: entry.to_string(),
                ..Definition::default()
            };
            definition.settings.start_order = Some(work.order);
            definition.settings.converge = work.any_edge_suffices.then_some(Converge::Any);
            for &(parent, when) in &work.after {
                let name = parent.to_string();
                definition.settings.after.0.push(Dependency { name, when });
            }
            definitions.push(definition);
        }
        let mut options = Options::default();
        if self.is_free {
            options.strategy = options::Strategy::Free;
        }
        Graph::build(&definitions, &options).unwrap()
    }

    #[tokio::main(flavor = "current_thread", start_paused = true)]
    async fn run(&self, graph: &Graph) -> Outcome {
        let recorder = Recorder {
            spans: RefCell::new(vec![None; self.work.len()]),
            ..Recorder::default()
        };
        let mut has_blocked = false;
        let mut walk = Walk::new(graph, self.keep_going);
        drive(
            &mut walk,
            self.concurrency,
            &Slots::default(),
            || false,
            |_, entry| recorder.perform(entry, &self.work[entry]),
            |_, _, ending| has_blocked |= ending != Ending::NotNeeded,
        )
        .await;
        assert_eq!(walk.unvisited().count(), 0);
        let mut unhandled_failures: Vec<usize> = walk.unhandled_failures().collect();
        unhandled_failures.sort_unstable();
        Outcome {
            spans: recorder.spans.take(),
            peak_concurrency: recorder.peak.get(),
            has_blocked,
            unhandled_failures,
        }
    }

    fn entries(&self) -> std::ops::Range<usize> {
        0..self.work.len()
    }

    fn edges_are_met(&self, entry: usize, ran: &[bool]) -> bool {
        let work = &self.work[entry];
        let met = work.after.iter().filter(|&&(parent, when)| match when {
            When::Always => true,
            When::Failure => ran[parent] && self.work[parent].fails,
            When::Success | When::Healthy => ran[parent] && !self.work[parent].fails,
        });
        let met = met.count();
        met == work.after.len() || (work.any_edge_suffices && met > 0)
    }

    fn is_unhandled(&self, entry: usize, ran: &[bool]) -> bool {
        let is_rescued = self.entries().any(|rescue| {
            ran[rescue]
                && self.work[rescue].after.contains(&(entry, When::Failure))
                && !self.is_unhandled(rescue, ran)
        });
        ran[entry] && self.work[entry].fails && !is_rescued
    }

    /// Checks that an entry was allowed to begin, given which others had ended by then.
    fn check_start(&self, graph: &Graph, entry: usize, had_ended: &[bool], ran: &[bool]) {
        let after = &self.work[entry].after;
        for &(parent, _) in after {
            assert_eq!(had_ended[parent], ran[parent], "{entry} overtook {parent}");
        }
        assert!(self.edges_are_met(entry, ran), "{entry} had unmet edges");

        let is_conditional = after
            .iter()
            .any(|(_, when)| matches!(when, When::Failure | When::Always));
        let is_stopped =
            !self.keep_going && self.entries().any(|e| self.is_unhandled(e, had_ended));
        if (is_conditional && is_stopped) || (self.is_free && !after.is_empty()) {
            return;
        }
        for lower in self.entries() {
            if graph.vertices[lower].order < graph.vertices[entry].order {
                assert_eq!(had_ended[lower], ran[lower], "{entry} overtook {lower}");
                let has_stopped = !self.keep_going && self.is_unhandled(lower, had_ended);
                assert!(!has_stopped, "{entry} ran after {lower} failed");
            }
        }
    }

    fn check(&self) {
        let graph = self.graph();
        let outcome = self.run(&graph);
        assert!(outcome.peak_concurrency <= self.concurrency);
        let ran: Vec<bool> = outcome.spans.iter().map(Option::is_some).collect();
        for entry in self.entries() {
            if let Some(Span { began, .. }) = outcome.spans[entry] {
                let had_ended: Vec<bool> = outcome
                    .spans
                    .iter()
                    .map(|span| span.is_some_and(|span| span.ended <= began))
                    .collect();
                self.check_start(&graph, entry, &had_ended, &ran);
            } else if !outcome.has_blocked {
                assert!(!self.edges_are_met(entry, &ran), "{entry} was due");
            }
        }
        let unhandled = self.entries().filter(|e| self.is_unhandled(*e, &ran));
        assert_eq!(outcome.unhandled_failures, unhandled.collect::<Vec<_>>());
        if outcome.has_blocked {
            assert!(!self.keep_going);
            assert!(self.entries().any(|e| ran[e] && self.work[e].fails));
        }
    }
}

/// Performs work, and notes when it ran and how much ran at once.
#[derive(Default)]
struct Recorder {
    spans: RefCell<Vec<Option<Span>>>,
    running: Cell<usize>,
    peak: Cell<usize>,
}

impl Recorder {
    async fn perform(&self, entry: usize, work: &Work) -> Ending {
        let began = Instant::now();
        self.running.set(self.running.get() + 1);
        self.peak.set(self.peak.get().max(self.running.get()));
        sleep(Duration::from_secs(work.seconds)).await;
        self.running.set(self.running.get() - 1);
        let ended = Instant::now();
        let earlier = self.spans.borrow_mut()[entry].replace(Span { began, ended });
        assert!(earlier.is_none(), "{entry} ran twice");
        if work.fails {
            Ending::Failed
        } else {
            Ending::Succeeded { changed: true }
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn the_scheduler_agrees_with_the_model(case in any_case()) {
        case.check();
    }
}

/// How long six entries take that each work for a second, and then settle for ten, and how many
/// work at once.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn settle_six(concurrency: usize, last_order: i64) -> (u64, usize) {
    let mut definitions = vec![Definition::default(); 6];
    for (number, definition) in definitions.iter_mut().enumerate() {
        definition.name = format!("e{number}");
    }
    definitions[5].settings.start_order = Some(last_order);
    let graph = Graph::build(&definitions, &Options::default()).unwrap();
    let slots = Slots::default();
    let working = Cell::new(0);
    let most = Cell::new(0);
    let turn = async || {
        working.set(working.get() + 1);
        most.set(most.get().max(working.get()));
        sleep(Duration::from_secs(1)).await;
        working.set(working.get() - 1);
        let _loan = slots.lend();
        sleep(Duration::from_secs(10)).await;
        Ending::Succeeded { changed: true }
    };
    let began = Instant::now();
    let mut walk = Walk::new(&graph, false);
    drive(
        &mut walk,
        concurrency,
        &slots,
        || false,
        |_, _| turn(),
        |_, _, _| {},
    )
    .await;
    (began.elapsed().as_secs(), most.get())
}

#[test]
fn a_lent_slot_is_used_within_its_order_unless_concurrency_is_one() {
    assert_eq!(settle_six(2, 0), (13, 2));
    assert_eq!(settle_six(2, 1), (24, 2));
    assert_eq!(settle_six(1, 0), (66, 1));
}
