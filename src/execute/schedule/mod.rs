//! Runs the turns that a walk hands out, a bounded number at once.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::plan::walk::{Ending, Turn, Walk};

/// Calls `start` for each entry that is to run and `skipped` for each that is not.
///
/// Once `must_stop` says so, what is running finishes and nothing more starts.
pub async fn drive<'w, F: Future<Output = Ending>>(
    walk: &mut Walk<'w>,
    concurrency: usize,
    must_stop: impl Fn() -> bool,
    mut start: impl FnMut(&Walk<'w>, usize) -> F,
    mut skipped: impl FnMut(&Walk<'w>, usize, Ending),
) {
    let mut running = FuturesUnordered::new();
    loop {
        while running.len() < concurrency.max(1) && !must_stop() {
            match walk.next_turn() {
                Some(Turn::Run(entry)) => {
                    let work = start(walk, entry);
                    running.push(async move { (entry, work.await) });
                }
                Some(Turn::Skip(entry, ending)) => skipped(walk, entry, ending),
                None => break,
            }
        }
        let Some((entry, ending)) = running.next().await else {
            return;
        };
        walk.end(entry, ending);
    }
}

#[cfg(test)]
mod large_steps;
#[cfg(test)]
mod tests;
