//! The offending line of a file, with its environment masked. It works on text, since the file may not parse.

use std::ops::Range;

use crate::input::diagnostic::Place;
use crate::spec::secrets::{HIDDEN, printable};
use crate::spec::settings::{Key, near_miss};

/// Characters shown on each side of the mistake.
const REACH: usize = 70;

pub fn place(text: &str, at: usize) -> Place {
    let at = text.floor_char_boundary(at);
    let start = text[..at].rfind('\n').map_or(0, |index| index + 1);
    let end = text[at..].find('\n').map_or(text.len(), |index| at + index);
    let mut regions = environment_regions(text, end);
    if let Some(from) = stray_variable(text, start..end, &regions) {
        regions.retain(|region| region.start < from);
        regions.push(from..end);
    }
    let before: Vec<char> = masked(text, start..at, &regions).chars().collect();
    let before: String = before[before.len().saturating_sub(REACH)..]
        .iter()
        .collect();
    let after: String = masked(text, at..end, &regions)
        .chars()
        .take(REACH)
        .collect();
    Place {
        line: 1 + text[..at].matches('\n').count(),
        column: 1 + text[start..at].chars().count(),
        caret: before.chars().count(),
        excerpt: before + &after,
    }
}

fn is_masked(regions: &[Range<usize>], at: usize) -> bool {
    regions
        .get(regions.partition_point(|region| region.end <= at))
        .is_some_and(|region| region.contains(&at))
}

fn masked(text: &str, range: Range<usize>, regions: &[Range<usize>]) -> String {
    let mut out = String::new();
    for (index, c) in text[range.clone()].char_indices() {
        let at = range.start + index;

        if !is_masked(regions, at) || "{}[],:\" ".contains(c) {
            out.push(c);
        } else if !out.ends_with(HIDDEN) {
            out.push_str(HIDDEN);
        }
    }
    printable(&out)
}

/// Where the value of the line's first unknown key begins. It may be a variable under a YAML anchor, or out of place.
fn stray_variable(text: &str, line: Range<usize>, regions: &[Range<usize>]) -> Option<usize> {
    const NESTED: [&str; 7] = [
        "test",
        "interval",
        "start_period",
        "mount",
        "disable",
        "name",
        "when",
    ];

    let separators = text[line.clone()]
        .match_indices([':', '='])
        .map(|(index, _)| line.start + index);
    separators
        .filter(|at| !is_masked(regions, *at))
        .find_map(|at| {
            let before = text[line.start..at].trim_end_matches(['"', '\'']);
            let word = &before[before
                .trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_-".contains(c))
                .len()..];
            let is_key = text[at..].starts_with(": ")
                || (text[at..].starts_with(':') && line.start + before.len() < at);
            let is_variable =
                text[at..].starts_with('=') && word.contains(|c: char| c.is_ascii_uppercase());
            (is_variable || (is_key && Key::named(word).is_none() && !NESTED.contains(&word)))
                .then_some(at + 1)
        })
}

/// The value of each key that is, or was meant to be, `environment`. In order, and not overlapping.
fn environment_regions(text: &str, until: usize) -> Vec<Range<usize>> {
    let (mut regions, mut from) = (Vec::new(), 0);
    while let Some(offset) = text[from..until.max(from)].find(|c: char| c.is_ascii_alphabetic()) {
        let start = from + offset;
        let rest =
            text[start..].trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        from = text.len() - rest.len();
        let is_key = rest.starts_with(['"', '\'', ':', '=', '\u{201d}'])
            || rest.trim_start_matches(' ').starts_with([':', '{']);
        let word = &text[start..from];
        let is_meant = word.starts_with("environ")
            || near_miss(word, ["environment", "env"].into_iter()).is_some();
        if is_key && is_meant {
            let value = text.len()
                - rest
                    .trim_start_matches(['"', '\'', '\u{201d}'])
                    .trim_start_matches([' ', ':'])
                    .len();
            from = value_end(text, start, value);
            regions.push(value..from);
        }
    }
    regions
}

/// A value runs to its closing bracket, or else over every line that is indented under its key.
fn value_end(text: &str, key: usize, value: usize) -> usize {
    if text[value..].starts_with(['{', '[']) {
        let (mut depth, mut quote, mut escaped) = (0, None, false);
        for (index, c) in text[value..].char_indices() {
            match (c, quote) {
                _ if escaped => escaped = false,
                ('\\', Some('"')) => escaped = true,
                ('"' | '\'', None) => quote = Some(c),
                (_, Some(open)) => quote = quote.filter(|_| c != open),
                ('{' | '[', None) => depth += 1,
                ('}' | ']', None) => depth -= 1,
                _ => {}
            }
            // A stray quote could make a bracket inside a password look like the end, so the end must look like one.
            if depth == 0
                && quote.is_none()
                && text[value + index + c.len_utf8()..].starts_with([',', '\n', '}'])
            {
                return value + index;
            }
        }
        return text.len();
    }
    let indent = |line: &str| line.len() - line.trim_start().len();
    let key_indent = indent(&text[text[..key].rfind('\n').map_or(0, |index| index + 1)..]);
    // A variable that lost its indentation is still a variable: only a known key ends the block.
    let ends_block = |line: &str| {
        let name = line
            .split(':')
            .next()
            .unwrap_or_default()
            .trim()
            .trim_matches('"');
        indent(line) <= key_indent && Key::named(name).is_some()
    };
    let mut lines = text[value..].split_inclusive('\n');
    let first = lines.next().map_or(0, str::len);
    value
        + first
        + lines
            .take_while(|line| !ends_block(line))
            .map(str::len)
            .sum::<usize>()
}
