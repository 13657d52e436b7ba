//! Finds the parts of a text that any of many strings cover.

use std::ops::Range;

use aho_corasick::AhoCorasick;

/// The parts of `text` that the strings cover, in order. Matches that overlap make one range.
pub fn covered_ranges<'a>(strings: impl Iterator<Item = &'a str>, text: &str) -> Vec<Range<usize>> {
    let Ok(searcher) = AhoCorasick::new(strings) else {
        // The strings are too many to search for, and any part may be one of them.
        return Vec::from_iter(Some(0..text.len()));
    };
    let mut ranges: Vec<Range<usize>> = Vec::new();
    // Matches come in the order of their ends.
    for found in searcher.find_overlapping_iter(text) {
        let mut start = found.start();
        while let Some(overlapped) = ranges.pop_if(|earlier| earlier.end > start) {
            start = start.min(overlapped.start);
        }
        ranges.push(start..found.end());
    }
    ranges
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::covered_ranges;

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
            let ranges = covered_ranges(strings.iter().map(String::as_str), &text);
            let covered: Vec<usize> = ranges.into_iter().flatten().collect();
            prop_assert_eq!(covered, Vec::from_iter(expected));
        }
    }
}
