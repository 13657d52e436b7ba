//! YAML wants each line within brackets or quotes indented further than its key. docker-compose does not, and
//! many projects put a closing bracket under the key. Leading spaces mean nothing there, so adding some is safe.

use std::collections::BTreeMap;

use saphyr_parser::Parser;

/// The spaces to add to each line that needs some, by its number from 1.
pub type Indents = BTreeMap<usize, usize>;

/// Each mended line costs one more parse. This many bytes of them are enough for any real file.
const MOST_PARSED_BYTES: usize = 16 << 20;
const STEP: usize = 16;

/// What makes the text valid, if more indentation does.
pub fn find(text: &str) -> Option<Indents> {
    let mut indents = Indents::new();
    for _ in 0..(MOST_PARSED_BYTES / (text.len() + 1)).min(1000) {
        let indented = apply(text, &indents);
        let Some(error) = Parser::new_from_str(&indented).find_map(Result::err) else {
            return Some(indents);
        };
        let line = error.marker().line();
        let lines = match error.info() {
            "invalid indentation" | "invalid indentation in flow construct" => line..=line,
            // The marker is at the opening quote.
            "invalid indentation in quoted scalar" => {
                let onward = indented
                    .split_inclusive('\n')
                    .skip(line - 1)
                    .flat_map(str::chars);
                line + 1..=line + breaks_in_quotes(onward.skip(error.marker().col()))?
            }
            _ => return None,
        };
        lines.for_each(|line| *indents.entry(line).or_default() += STEP);
    }
    None
}

/// The text with those spaces.
pub fn apply(text: &str, indents: &Indents) -> String {
    let lines = text.split_inclusive('\n').zip(1..);
    lines
        .map(|(line, number)| " ".repeat(indents.get(&number).copied().unwrap_or(0)) + line)
        .collect()
}

/// How many line breaks the quoted string has that these characters start with.
fn breaks_in_quotes(chars: impl Iterator<Item = char>) -> Option<usize> {
    let mut chars = chars.peekable();
    let quote = chars.next()?;
    let mut breaks = 0;
    loop {
        match (quote, chars.next()?) {
            (_, '\n') => breaks += 1,
            ('"', '\\') => drop(chars.next_if(|next| *next != '\n')),
            ('\'', '\'') if chars.next_if_eq(&'\'').is_some() => {}
            (_, c) if c == quote => return Some(breaks),
            _ => {}
        }
    }
}
