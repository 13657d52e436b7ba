//! Keeps environment values and terminal controls out of what is shown.

use super::search::Searcher;

/// Stands in for a value that is not shown.
pub const HIDDEN: &str = "***";

/// Shorter values, such as `1` or `no`, would blot out ordinary text.
const SHORTEST_MASKED: usize = 4;
const MAX_LINES: usize = 20;
const MAX_LINE_LENGTH: usize = 400;

/// Whether environment values may be shown, as `--show-secrets` decides.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Secrets {
    #[default]
    Hidden,
    Shown,
}

impl Secrets {
    /// Replaces each of `values` in `text` with [`HIDDEN`], in time linear in both.
    ///
    /// Each line of a value is hidden by itself, since logs split a value at its line breaks.
    /// Values that overlap in the text are hidden as one.
    pub fn mask(self, text: &str, values: &[String]) -> String {
        if self == Self::Shown {
            return text.to_owned();
        }
        let parts = values
            .iter()
            .flat_map(|value| value.lines())
            .map(str::trim)
            .filter(|part| part.len() >= SHORTEST_MASKED);
        let mut masked = String::with_capacity(text.len());
        let mut copied = 0;
        for secret in Searcher::new(parts).covered_ranges(text) {
            masked.push_str(&text[copied..secret.start]);
            masked.push_str(HIDDEN);
            copied = secret.end;
        }
        masked.push_str(&text[copied..]);
        masked
    }

    /// The last lines of a container's output, fit to be shown.
    pub fn last_lines(self, output: &str, values: &[String]) -> Vec<String> {
        let masked = self.mask(output, values);
        let lines: Vec<&str> = masked
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        let mut shown = Vec::new();
        for line in &lines[lines.len().saturating_sub(MAX_LINES)..] {
            let start: String = line.chars().take(MAX_LINE_LENGTH).collect();
            shown.push(printable(&start));
        }
        shown
    }
}

/// Whether a character could move the cursor or reorder the text around it.
pub fn is_terminal_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text as one line that a terminal only displays.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if c == '\t' {
            out.push(' ');
        } else if is_terminal_control(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// As [`printable`], but keeps the line breaks, and ends the last line with one.
pub fn printable_lines(text: &str) -> String {
    text.lines().map(|line| printable(line) + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_value_is_left() {
        let values = ["abcd", "cdefgh", "no", "première\n  seconde"].map(str::to_owned);
        for (text, expected) in [
            ("no abcd, abcdabcd", "no ***, ******"),
            ("<abcdefgh>", "<***>"),
            ("1: première 2: seconde", "1: *** 2: ***"),
        ] {
            assert_eq!(Secrets::Hidden.mask(text, &values), expected);
            assert_eq!(Secrets::Shown.mask(text, &values), text);
        }
    }
}
