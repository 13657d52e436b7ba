//! Random graphs with random failures, on a paused clock, against a model that has no scheduler in it.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use proptest::prelude::*;
use tokio::time::{Instant, sleep};

use super::drive;
use crate::plan::walk::{Ending, Walk};
use crate::spec::definition::Definition;
use crate::spec::graph::Graph;
use crate::spec::options::{self, Options};
use crate::spec::values::{Converge, Dependency, When};

#[derive(Clone, Debug)]
struct Work {
    order: i64,
    /// Each parent comes earlier in the list.
    after: Vec<(usize, When)>,
    any: bool,
    fails: bool,
    seconds: u64,
}

fn any_work() -> impl Strategy<Value = Vec<Work>> {
    let when = prop::sample::select(
        &[
            When::Success,
            When::Success,
            When::Healthy,
            When::Failure,
            When::Always,
        ][..],
    );
    let edges = prop::collection::vec((any::<prop::sample::Index>(), when), 0..3);
    prop::collection::vec(
        (
            0..3_i64,
            edges,
            any::<bool>(),
            prop::bool::weighted(0.25),
            1..5_u64,
        ),
        1..10,
    )
    .prop_map(|all| {
        let work =
            all.into_iter()
                .enumerate()
                .map(|(index, (order, edges, any, fails, seconds))| {
                    let after = edges
                        .into_iter()
                        .filter(|_| index > 0)
                        .map(|(parent, when)| (parent.index(index), when))
                        .collect();
                    Work {
                        order,
                        after,
                        any,
                        fails,
                        seconds,
                    }
                });
        work.collect()
    })
}

fn graph(work: &[Work], strategy: options::Strategy) -> Graph {
    let definition = |(index, work): (usize, &Work)| {
        let mut definition = Definition {
            name: index.to_string(),
            ..Definition::default()
        };
        definition.settings.start_order = Some(work.order);
        definition.settings.converge = work.any.then_some(Converge::Any);
        definition.settings.after.0 = work
            .after
            .iter()
            .map(|(parent, when)| Dependency {
                name: parent.to_string(),
                when: *when,
            })
            .collect();
        definition
    };
    Graph::build(
        &work.iter().enumerate().map(definition).collect::<Vec<_>>(),
        &Options {
            strategy,
            ..Options::default()
        },
    )
    .unwrap()
}

fn edges_are_met(work: &[Work], entry: usize, ran: &[bool]) -> bool {
    let is_met = |(parent, when): &(usize, When)| {
        *when == When::Always || (ran[*parent] && work[*parent].fails == (*when == When::Failure))
    };
    let after = &work[entry].after;
    after.iter().all(is_met) || (work[entry].any && after.iter().any(is_met))
}

fn is_unhandled(work: &[Work], entry: usize, ran: &[bool]) -> bool {
    let rescues = |rescue: usize| {
        ran[rescue]
            && work[rescue].after.contains(&(entry, When::Failure))
            && !is_unhandled(work, rescue, ran)
    };
    ran[entry] && work[entry].fails && !(0..work.len()).any(rescues)
}

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn the_scheduler_agrees_with_the_model(work in any_work(), concurrency in 1..4_usize, free: bool, keep_going: bool) {
        let graph = graph(&work, if free { options::Strategy::Free } else { options::Strategy::Linear });
        let (spans, running, peak, blocked) = (RefCell::new(vec![None; work.len()]), Cell::new(0), Cell::new(0), Cell::new(false));
        let mut walk = Walk::new(&graph, keep_going);
        let perform = async |entry: usize| {
            let began = Instant::now();
            running.set(running.get() + 1);
            peak.set(peak.get().max(running.get()));
            sleep(Duration::from_secs(work[entry].seconds)).await;
            running.set(running.get() - 1);
            assert!(spans.borrow_mut()[entry].replace((began, Instant::now())).is_none(), "{entry} ran twice");
            if work[entry].fails { Ending::Failed } else { Ending::Succeeded { changed: true } }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let skipped = |_: &Walk<'_>, _, ending| blocked.set(blocked.get() || ending != Ending::NotNeeded);
        runtime.block_on(drive(&mut walk, concurrency, || false, |_, entry| perform(entry), skipped));

        prop_assert_eq!(walk.unvisited().count(), 0);
        prop_assert!(peak.get() <= concurrency);
        let spans = spans.take();
        let ran: Vec<bool> = spans.iter().map(Option::is_some).collect();
        let order = |entry: usize| graph.vertices[entry].order;
        for (entry, (began, _)) in spans.iter().enumerate().filter_map(|(entry, span)| Some((entry, (*span)?))) {
            let had_ended: Vec<bool> = spans.iter().map(|span| span.is_some_and(|(_, ended)| ended <= began)).collect();
            prop_assert!(work[entry].after.iter().all(|(parent, _)| had_ended[*parent] == ran[*parent]), "{entry} began before a parent ended");
            prop_assert!(edges_are_met(&work, entry, &ran), "{entry} ran with unmet edges");
            let is_conditional = work[entry].after.iter().any(|(_, when)| matches!(when, When::Failure | When::Always));
            let overtakes = is_conditional && !keep_going && (0..work.len()).any(|other| is_unhandled(&work, other, &had_ended));
            for lower in (0..work.len()).filter(|other| order(*other) < order(entry) && !overtakes && (!free || work[entry].after.is_empty())) {
                prop_assert_eq!(had_ended[lower], ran[lower], "{} passed the barrier before {}", entry, lower);
                prop_assert!(keep_going || !is_unhandled(&work, lower, &had_ended), "{entry} ran after {lower} failed");
            }
        }
        let unhandled: Vec<usize> = (0..work.len()).filter(|entry| is_unhandled(&work, *entry, &ran)).collect();
        let mut reported: Vec<usize> = walk.unhandled_failures().collect();
        reported.sort_unstable();
        prop_assert_eq!(reported, unhandled);
        prop_assert!(!blocked.get() || (!keep_going && (0..work.len()).any(|entry| ran[entry] && work[entry].fails)));
        if !blocked.get() {
            prop_assert!((0..work.len()).all(|entry| ran[entry] == edges_are_met(&work, entry, &ran)), "something due did not run");
        }
    }
}
