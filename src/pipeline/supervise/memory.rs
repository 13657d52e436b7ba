//! What the daemon remembers between passes, so that it cannot loop.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::model::report::{Action, Entry, Report, Verdict};

const ORPHAN_GRACE: Duration = Duration::from_secs(5);
const FIRST_REST: Duration = Duration::from_secs(5);
/// The longest rest, and how long an action counts as recent.
const WINDOW: Duration = Duration::from_secs(600);
const REPEATS_ALLOWED: usize = 3;

#[derive(Clone, Copy)]
struct Rest {
    until: Instant,
    length: Duration,
}

impl Rest {
    fn after(earlier: Option<&Self>) -> Self {
        let recent = earlier.filter(|earlier| earlier.until.elapsed() < WINDOW);
        let length = recent.map_or(FIRST_REST, |earlier| (earlier.length * 2).min(WINDOW));
        Self {
            until: Instant::now() + length,
            length,
        }
    }

    fn is_over(&self) -> bool {
        Instant::now() >= self.until
    }
}

struct Repeats {
    action: Action,
    file_digest: Option<String>,
    times: Vec<Instant>,
}

#[derive(Default)]
pub struct Memory {
    signature: String,
    /// A failure holds back whatever comes after it, so following the files rests as a whole.
    converge_rest: Option<Rest>,
    /// Healing rests name by name, so that one broken service does not delay the repair of another.
    rests: BTreeMap<String, Rest>,
    repeats: BTreeMap<String, Repeats>,
    orphaned_since: BTreeMap<String, Instant>,
}

impl Memory {
    pub fn forget_failures(&mut self) {
        (self.converge_rest, self.rests) = (None, BTreeMap::new());
    }

    pub fn notice_files(&mut self, signature: String) {
        if std::mem::replace(&mut self.signature, signature) != self.signature {
            self.converge_rest = None;
        }
        self.rests.retain(|_, rest| rest.until.elapsed() < WINDOW);
        self.repeats.retain(|_, repeats| {
            repeats
                .times
                .last()
                .is_some_and(|last| last.elapsed() < WINDOW)
        });
    }

    pub fn may_converge(&self) -> bool {
        self.converge_rest.is_none_or(|rest| rest.is_over())
    }

    pub fn converged(&mut self, report: &Report) {
        let is_repeating = report.entries.iter().any(|entry| {
            let is_same = |repeats: &Repeats| {
                repeats.action == entry.action && repeats.times.len() >= REPEATS_ALLOWED
            };
            entry.changed
                && entry.action != Action::Replace
                && self.repeats.get(&entry.name).is_some_and(is_same)
        });
        self.converge_rest = (report.failed()
            || is_repeating
            || report
                .entries
                .iter()
                .any(|entry| entry.result == Verdict::Rescued))
        .then(|| Rest::after(self.converge_rest.as_ref()));
    }

    pub fn is_resting(&self, name: &str) -> bool {
        self.rests.get(name).is_some_and(|rest| !rest.is_over())
    }

    /// Notes what was done to an entry, and says whether that was one replacement too many.
    pub fn is_flapping_after(&mut self, entry: &Entry, file_digest: Option<String>) -> bool {
        let fresh = || Repeats {
            action: entry.action,
            file_digest: file_digest.clone(),
            times: Vec::new(),
        };
        let repeats = self.repeats.entry(entry.name.clone()).or_insert_with(fresh);
        if (repeats.action, &repeats.file_digest) != (entry.action, &file_digest) {
            *repeats = fresh();
        }
        repeats.times.retain(|time| time.elapsed() < WINDOW);
        repeats.times.push(Instant::now());
        let count = repeats.times.len();
        // What a rollback restored is sound, and stays under repair.
        let has_failed = entry.has_failed() && entry.action != Action::Replace;
        if has_failed
            || entry.action == Action::Restart
            || (count > REPEATS_ALLOWED && entry.action != Action::Replace)
        {
            self.rests
                .insert(entry.name.clone(), Rest::after(self.rests.get(&entry.name)));
        }
        entry.action == Action::Replace && !entry.has_failed() && count >= REPEATS_ALLOWED
    }

    /// When the last of these may be removed, unless that time has come. Editors delete a file just before they write it.
    pub fn end_of_grace(&mut self, orphans: BTreeSet<String>) -> Option<Instant> {
        let since = |name: String| {
            (
                name.clone(),
                self.orphaned_since
                    .get(&name)
                    .copied()
                    .unwrap_or_else(Instant::now),
            )
        };
        self.orphaned_since = orphans.into_iter().map(since).collect();
        self.orphaned_since
            .values()
            .map(|since| *since + ORPHAN_GRACE)
            .max()
            .filter(|end| *end > Instant::now())
    }

    pub fn is_orphan(&self, name: &str) -> bool {
        self.orphaned_since.contains_key(name)
    }

    /// The first rest to end after `since`.
    pub fn next_deadline(&self, since: Instant) -> Option<Instant> {
        self.rests
            .values()
            .chain(&self.converge_rest)
            .map(|rest| rest.until)
            .filter(|until| *until > since)
            .min()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn done(action: Action) -> Entry {
        Entry {
            changed: true,
            ..Entry::new("db", "step", action, "")
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_three_quick_replacements_from_one_file_are_flapping() {
        let mut memory = Memory::default();
        let mut replace =
            |file: &str| memory.is_flapping_after(&done(Action::Replace), Some(file.to_owned()));
        assert_eq!(["a", "b", "c", "c"].map(&mut replace), [false; 4]);
        advance(WINDOW).await;
        assert_eq!(["c", "c", "c"].map(&mut replace), [false, false, true]);
    }

    #[tokio::test(start_paused = true)]
    async fn rests_double_up_to_a_limit_and_a_new_file_ends_them() {
        let (mut memory, failed) = (
            Memory::default(),
            Report {
                errors: vec!["no".into()],
                ..Report::default()
            },
        );
        for seconds in [5, 10, 20, 40, 80, 160, 320, 600, 600] {
            memory.converged(&failed);
            assert_eq!(
                memory.next_deadline(Instant::now()),
                Some(Instant::now() + Duration::from_secs(seconds))
            );
            assert!(!memory.may_converge());
            advance(Duration::from_secs(seconds)).await;
            assert!(memory.may_converge());
        }
        memory.converged(&failed);
        memory.notice_files("other".to_owned());
        assert!(memory.may_converge());
    }

    #[tokio::test(start_paused = true)]
    async fn a_file_that_comes_back_starts_its_grace_anew() {
        let (mut memory, gone) = (Memory::default(), || BTreeSet::from(["db".to_owned()]));
        assert_eq!(
            memory.end_of_grace(gone()),
            Some(Instant::now() + ORPHAN_GRACE)
        );
        advance(ORPHAN_GRACE).await;
        assert_eq!(memory.end_of_grace(gone()), None);
        memory.end_of_grace(BTreeSet::new());
        assert_eq!(
            memory.end_of_grace(gone()),
            Some(Instant::now() + ORPHAN_GRACE)
        );
    }
}
