//! Runs the turns that a walk hands out, a bounded number at once.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::slots::Slots;
use crate::plan::walk::{Ending, Turn, Walk};

/// Calls `start` for each entry that is to run and `skipped` for each that is not.
///
/// A turn that has lent its slot does not count, unless `concurrency` is 1: that asks for one thing
/// at a time. Once `must_stop` says so, what is running finishes and nothing more starts.
pub async fn drive<'w, F: Future<Output = Ending>>(
    walk: &mut Walk<'w>,
    concurrency: usize,
    slots: &Slots,
    must_stop: impl Fn() -> bool,
    mut start: impl FnMut(&Walk<'w>, usize) -> F,
    mut skipped: impl FnMut(&Walk<'w>, usize, Ending),
) {
    let mut running = FuturesUnordered::new();
    let mut lent = slots.watch();
    loop {
        let borrowed = *lent.borrow_and_update();
        let limit = if concurrency > 1 {
            concurrency + borrowed
        } else {
            1
        };
        while running.len() < limit && !must_stop() {
            match walk.next_turn() {
                Some(Turn::Run(entry)) => {
                    let work = start(walk, entry);
                    running.push(async move { (entry, work.await) });
                }
                Some(Turn::Skip(entry, ending)) => skipped(walk, entry, ending),
                None => break,
            }
        }
        slots.report(concurrency, running.len(), borrowed);
        tokio::select! { biased; ended = running.next() => match ended {
                Some((entry, ending)) => walk.end(entry, ending),
                None => return slots.report(0, 0, 0), },
            _ = lent.changed() => {}
        }
    }
}

#[cfg(test)]
mod large_steps;
#[cfg(test)]
mod tests;
