//! The offending line of a file, with every word masked that is not known to be safe.

use super::diagnostic::Place;
use super::safe_words::{SafeWords, is_key_name, is_separator};
use crate::spec::secrets::{HIDDEN, printable};

/// Bytes of the line that are shown on each side of the mistake.
const REACH: usize = 70;

/// The keys within `healthcheck`, `after` and `files` that are no keys of a definition.
const NESTED_KEYS: [&str; 9] = [
    "test",
    "interval",
    "start_period",
    "disable",
    "when",
    "source",
    "content",
    "mode",
    "owner",
];

/// The line, column and excerpt of the byte offset `at`.
pub fn place(text: &str, at: usize, safe: &SafeWords) -> Place {
    let at = text.floor_char_boundary(at);
    let line_start = text[..at].rfind('\n').map_or(0, |index| index + 1);
    let line_end = text[at..].find('\n').map_or(text.len(), |index| at + index);
    let start = text.ceil_char_boundary(at.saturating_sub(REACH).max(line_start));
    let end = text.floor_char_boundary((at + REACH).min(line_end));

    let mut before = masked(&text[start..at], safe);
    let after = masked(&text[at..end], safe);
    if before.ends_with(HIDDEN) && after.starts_with(HIDDEN) {
        before.truncate(before.len() - HIDDEN.len());
    }
    Place {
        line: 1 + text[..at].matches('\n').count(),
        column: 1 + text[line_start..at].chars().count(),
        caret: before.chars().count(),
        excerpt: before + &after,
    }
}

/// Neighbouring hidden words become one mask, which also hides the punctuation within a secret.
fn masked(text: &str, safe: &SafeWords) -> String {
    let mut shown = String::new();
    let mut follows_mask = false;
    let mut rest = text;
    while let Some(word_start) = rest.find(|c| !is_separator(c)) {
        let (punctuation, from_word) = rest.split_at(word_start);
        let word_end = from_word.find(is_separator).unwrap_or(from_word.len());
        let (word, after_word) = from_word.split_at(word_end);
        let is_list_marker = word == "-" && !follows_mask;
        if is_list_marker || safe.allows(word) || is_known_key(word, after_word) {
            shown += punctuation;
            shown += word;
            follows_mask = false;
        } else if !follows_mask {
            shown += punctuation;
            shown += HIDDEN;
            follows_mask = true;
        }
        rest = after_word;
    }
    printable(&(shown + rest))
}

/// A key's name counts only where a key stands, since `test` is also a password.
fn is_known_key(word: &str, after_word: &str) -> bool {
    let has_colon =
        after_word == ":" || after_word.starts_with(": ") || after_word.starts_with("\":");
    has_colon && (is_key_name(word) || NESTED_KEYS.contains(&word))
}
