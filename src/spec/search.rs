//! Finds many strings in a text in one pass, by the Aho-Corasick method.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

/// The state in which nothing has matched.
const START: usize = 0;

/// A prefix of one or more of the strings.
#[derive(Default)]
struct State {
    /// The prefixes that are one byte longer.
    next: BTreeMap<u8, usize>,
    /// The longest shorter prefix that this one ends with. A search goes on there after a mismatch.
    fallback: usize,
    /// The length of the longest whole string that this prefix ends with, or 0.
    matched: usize,
}

/// A set of strings to look for.
pub struct Searcher {
    states: Vec<State>,
}

impl Searcher {
    /// Prepares a search, in time linear in the strings' total length.
    pub fn new<'a>(strings: impl Iterator<Item = &'a str>) -> Self {
        let mut searcher = Self {
            states: vec![State::default()],
        };
        for string in strings {
            searcher.add(string);
        }
        searcher.link_fallbacks();
        searcher
    }

    /// The parts of `text` that the strings cover, in order. Matches that overlap make one range.
    pub fn covered_ranges(&self, text: &str) -> Vec<Range<usize>> {
        let mut ranges: Vec<Range<usize>> = Vec::new();
        let mut state = START;
        for (index, byte) in text.bytes().enumerate() {
            state = self.step(state, byte);
            let length = self.states[state].matched;
            if length == 0 {
                continue;
            }
            let end = index + 1;
            let mut start = end - length;
            while let Some(overlapped) = ranges.pop_if(|earlier| earlier.end > start) {
                start = start.min(overlapped.start);
            }
            ranges.push(start..end);
        }
        ranges
    }

    fn add(&mut self, string: &str) {
        let mut state = START;
        for byte in string.bytes() {
            let unused = self.states.len();
            state = *self.states[state].next.entry(byte).or_insert(unused);
            if state == unused {
                self.states.push(State::default());
            }
        }
        self.states[state].matched = string.len();
    }

    /// Visits shorter prefixes first, because a prefix's fallback is found through theirs.
    fn link_fallbacks(&mut self) {
        let mut queue: VecDeque<usize> = self.states[START].next.values().copied().collect();
        while let Some(parent) = queue.pop_front() {
            for (byte, child) in self.states[parent].next.clone() {
                let fallback = self.step(self.states[parent].fallback, byte);
                self.states[child].fallback = fallback;
                if self.states[child].matched == 0 {
                    self.states[child].matched = self.states[fallback].matched;
                }
                queue.push_back(child);
            }
        }
    }

    fn step(&self, mut state: usize, byte: u8) -> usize {
        loop {
            if let Some(next) = self.states[state].next.get(&byte) {
                return *next;
            }
            if state == START {
                return START;
            }
            state = self.states[state].fallback;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::Searcher;

    proptest! {
        #![proptest_config(crate::seeded(1000))]

        #[test]
        fn it_covers_what_trying_every_position_covers(
            strings in prop::collection::vec("[abé]{1,5}", 0..6),
            text in "[abé]{0,40}",
        ) {
            let mut expected = BTreeSet::new();
            for (start, _) in text.char_indices() {
                for string in &strings {
                    if text[start..].starts_with(string) {
                        expected.extend(start..start + string.len());
                    }
                }
            }
            let ranges = Searcher::new(strings.iter().map(String::as_str)).covered_ranges(&text);
            let covered: Vec<usize> = ranges.into_iter().flatten().collect();
            prop_assert_eq!(covered, Vec::from_iter(expected));
        }
    }
}
