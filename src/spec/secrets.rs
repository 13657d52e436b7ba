//! Keeps environment values and terminal controls out of what is shown.

pub const HIDDEN: &str = "***";

/// Shorter values, such as `1` or `no`, would blot out ordinary text.
const SHORTEST_MASKED: usize = 4;
const MAX_LINES: usize = 20;
const MAX_LINE_LENGTH: usize = 400;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Secrets {
    #[default]
    Hidden,
    Shown,
}

impl Secrets {
    /// Hides each line of each value, since logs split a value at its line breaks.
    pub fn mask(self, text: &str, values: &[String]) -> String {
        let lines = values
            .iter()
            .filter(|_| self == Self::Hidden)
            .flat_map(|value| value.lines());
        let mut parts: Vec<&str> = lines
            .map(str::trim)
            .filter(|part| part.len() >= SHORTEST_MASKED)
            .collect();
        parts.sort_by_key(|part| std::cmp::Reverse(part.len()));
        parts
            .into_iter()
            .fold(text.to_owned(), |text, part| text.replace(part, HIDDEN))
    }

    /// The last lines of a container's output, fit to be shown.
    pub fn last_lines(self, output: &str, values: &[String]) -> Vec<String> {
        let masked = self.mask(output, values);
        let lines: Vec<&str> = masked
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        let shown =
            |line: &&str| printable(&line.chars().take(MAX_LINE_LENGTH).collect::<String>());
        lines[lines.len().saturating_sub(MAX_LINES)..]
            .iter()
            .map(shown)
            .collect()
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
        match c {
            '\t' => out.push(' '),
            _ if is_terminal_control(c) => out.extend(c.escape_default()),
            _ => out.push(c),
        }
    }
    out
}

pub fn printable_lines(text: &str) -> String {
    text.lines().map(|line| printable(line) + "\n").collect()
}
