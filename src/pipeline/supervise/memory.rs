//! What the daemon remembers between passes, so that it cannot loop.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use crate::execute::{Completion, Event, Finished};
use crate::plan::{Action, holds};
use crate::spec::fingerprint::sha256;

const ORPHAN_GRACE: Duration = Duration::from_secs(5);
const FIRST_BACKOFF: Duration = Duration::from_secs(5);
/// The longest back-off, and how long an action counts as recent.
const WINDOW: Duration = Duration::from_secs(600);
const REPEATS_ALLOWED: usize = 3;

/// A time in which something is not tried again.
#[derive(Clone, Copy)]
struct Backoff {
    until: Instant,
    length: Duration,
}

impl Backoff {
    /// Twice as long as a recent one.
    fn after(earlier: Option<&Self>) -> Self {
        let recent = earlier.filter(|earlier| earlier.until.elapsed() < WINDOW);
        let length = recent.map_or(FIRST_BACKOFF, |earlier| (earlier.length * 2).min(WINDOW));
        Self {
            until: Instant::now() + length,
            length,
        }
    }

    fn is_over(&self) -> bool {
        Instant::now() >= self.until
    }
}

/// The recent times at which one action was taken on one version of an entry's file.
struct Repeats {
    action: Action,
    file_digest: Option<String>,
    /// The digest of its secrets, its image and the files that it is given. A change to those is as
    /// deliberate as an edit.
    inputs: String,
    times: Vec<Instant>,
}

/// The daemon's back-offs and graces. They end with its process.
#[derive(Default)]
pub struct Memory {
    /// Identifies the files that were last seen.
    signature: String,
    /// A failure holds back whatever comes after it, so following the files backs off as a whole.
    converge_backoff: Option<Backoff>,
    /// Healing backs off name by name, so that one broken service does not delay another's repair.
    backoffs: BTreeMap<String, Backoff>,
    repeats: BTreeMap<String, Repeats>,
    orphaned_since: BTreeMap<String, Instant>,
    /// The names that have files, and that `--pattern` leaves out.
    pub unselected: BTreeSet<String>,
}

impl Memory {
    /// Ends every back-off.
    pub fn forget_failures(&mut self) {
        self.converge_backoff = None;
        self.backoffs.clear();
    }

    /// Takes note of the files as they are now. New ones are worth a try at once.
    pub fn notice_files(&mut self, signature: String) {
        if self.signature != signature {
            self.signature = signature;
            self.converge_backoff = None;
        }
        self.backoffs
            .retain(|_, backoff| backoff.until.elapsed() < WINDOW);
        self.repeats
            .retain(|_, repeats| repeats.times.iter().any(|time| time.elapsed() < WINDOW));
    }

    /// Whether the files may be applied now.
    pub fn may_converge(&self) -> bool {
        self.converge_backoff
            .is_none_or(|backoff| backoff.is_over())
    }

    /// Takes note of how applying the files went.
    pub fn converged(&mut self, events: &[Event]) {
        if events.iter().any(|event| self.is_setback(event)) {
            self.converge_backoff = Some(Backoff::after(self.converge_backoff.as_ref()));
        } else {
            self.converge_backoff = None;
        }
    }

    /// Whether it is a failure, or the same thing done once too often.
    fn is_setback(&self, event: &Event) -> bool {
        let Some(entry) = event.entry() else {
            return event.is_failure();
        };
        let action = entry.summary.action;
        let repeats = self.repeats.get(&entry.summary.name);
        let is_repeating = repeats.is_some_and(|repeats| {
            repeats.action == action && repeats.times.len() >= REPEATS_ALLOWED
        });
        entry.has_failed() || (entry.changed && action != Action::Replace && is_repeating)
    }

    /// Whether this name may be healed now.
    pub fn may_heal(&self, name: &str) -> bool {
        self.backoffs.get(name).is_none_or(Backoff::is_over)
            && !self.orphaned_since.contains_key(name)
            && !self.unselected.contains(name)
    }

    /// Takes note of what was done to an entry, and says whether that was one replacement too many.
    /// `is_repair` is false if it came from the entry's file.
    pub fn is_flapping_after(&mut self, entry: &Finished, is_repair: bool) -> bool {
        let name = &entry.summary.name;
        let action = entry.summary.action;
        let count = self.count_repeat(entry);

        let is_futile = entry.has_failed() || action == Action::Restart || count > REPEATS_ALLOWED;
        // What comes of a file, however badly, is no reason to stop healing.
        if is_futile && is_repair {
            let backoff = Backoff::after(self.backoffs.get(name));
            self.backoffs.insert(name.clone(), backoff);
        }
        let is_update = action == Action::Replace && !is_repair;
        is_update && entry.completion == Completion::Done && count >= REPEATS_ALLOWED
    }

    /// How often this has been done lately, with this time.
    fn count_repeat(&mut self, entry: &Finished) -> usize {
        let summary = &entry.summary;
        let revision = summary.revision.as_ref();
        let file_digest = revision.map(|revision| revision.definition.file_digest.clone());
        let inputs = revision.map(|it| json!([it.secrets, it.image_id, holds::given_files(it)]));
        let inputs = sha256(inputs.unwrap_or_default().to_string());
        let mut times = match self.repeats.remove(&summary.name) {
            Some(was)
                if was.action == summary.action
                    && was.file_digest == file_digest
                    && was.inputs == inputs =>
            {
                was.times
            }
            _ => Vec::new(),
        };
        times.retain(|time| time.elapsed() < WINDOW);
        times.push(Instant::now());
        let count = times.len();
        let repeats = Repeats {
            action: summary.action,
            file_digest,
            inputs,
            times,
        };
        self.repeats.insert(summary.name.clone(), repeats);
        count
    }

    /// When the last of these orphans may be removed, unless that time has come. Editors delete a
    /// file just before they write it.
    pub fn end_of_grace(&mut self, orphans: BTreeSet<String>) -> Option<Instant> {
        self.orphaned_since.retain(|name, _| orphans.contains(name));
        for name in orphans {
            self.orphaned_since.entry(name).or_insert_with(Instant::now);
        }
        let end = *self.orphaned_since.values().max()? + ORPHAN_GRACE;
        (end > Instant::now()).then_some(end)
    }

    /// The first back-off to end after `since`.
    pub fn next_deadline(&self, since: Instant) -> Option<Instant> {
        let backoffs = self.backoffs.values().chain(&self.converge_backoff);
        let ends = backoffs.map(|backoff| backoff.until);
        ends.filter(|until| *until > since).min()
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use tokio::time::advance;

    use super::*;
    use crate::plan::{Reason, Summary};
    use crate::spec::revision::Revision;

    fn replaced_from(file_digest: &str) -> Finished {
        let mut revision = Revision::default();
        revision.definition.file_digest = file_digest.to_owned();
        let summary = Summary {
            revision: Some(Rc::new(revision)),
            ..Summary::new("db", "step", Action::Replace, Reason::FilesChanged)
        };
        Finished::new(summary, Completion::Done)
    }

    #[tokio::test(start_paused = true)]
    async fn only_three_quick_replacements_from_one_file_are_flapping() {
        let mut memory = Memory::default();
        for file in ["a", "b", "c", "c"] {
            assert!(!memory.is_flapping_after(&replaced_from(file), false));
        }
        advance(WINDOW).await;
        let verdicts = [(); 3].map(|()| memory.is_flapping_after(&replaced_from("c"), false));
        assert_eq!(verdicts, [false, false, true]);
        assert!(memory.may_heal("db"));
    }

    #[tokio::test(start_paused = true)]
    async fn rotations_of_a_secret_are_no_flapping() {
        let mut memory = Memory::default();
        for version in ["1", "2", "3", "4"] {
            let mut replaced = replaced_from("a");
            let revision = Rc::make_mut(replaced.summary.revision.as_mut().unwrap());
            revision.secrets.insert("pw".to_owned(), version.to_owned());
            assert!(!memory.is_flapping_after(&replaced, false));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_repair_that_fails_backs_off_and_an_update_that_fails_does_not() {
        let failed = Finished {
            completion: Completion::Failed,
            ..replaced_from("a")
        };
        let mut memory = Memory::default();
        for action in [Action::Replace, Action::Create, Action::Conflict] {
            let mut from_file = failed.clone();
            from_file.summary.action = action;
            memory.is_flapping_after(&from_file, false);
            assert!(memory.may_heal("db"), "{action}");
        }
        memory.is_flapping_after(&failed, true);
        assert!(!memory.may_heal("db"));
        advance(FIRST_BACKOFF).await;
        assert!(memory.may_heal("db"));
    }

    #[tokio::test(start_paused = true)]
    async fn back_offs_double_up_to_a_limit_and_a_new_file_ends_them() {
        let mut memory = Memory::default();
        let failed = [Event::Error("no".to_owned())];
        for seconds in [5, 10, 20, 40, 80, 160, 320, 600, 600] {
            let length = Duration::from_secs(seconds);
            memory.converged(&failed);
            let now = Instant::now();
            assert_eq!(memory.next_deadline(now), Some(now + length));
            assert!(!memory.may_converge());
            advance(length).await;
            assert!(memory.may_converge());
        }
        memory.converged(&failed);
        memory.notice_files("other".to_owned());
        assert!(memory.may_converge());
    }

    #[tokio::test(start_paused = true)]
    async fn a_file_that_comes_back_starts_its_grace_anew() {
        let mut memory = Memory::default();
        let gone = BTreeSet::from(["db".to_owned()]);
        let end = memory.end_of_grace(gone.clone());
        assert_eq!(end, Some(Instant::now() + ORPHAN_GRACE));
        advance(ORPHAN_GRACE).await;
        assert_eq!(memory.end_of_grace(gone.clone()), None);
        memory.end_of_grace(BTreeSet::new());
        assert_eq!(
            memory.end_of_grace(gone),
            Some(Instant::now() + ORPHAN_GRACE)
        );
    }
}
