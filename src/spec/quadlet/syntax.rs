//! The syntax of unit files, which Quadlet files share.

use crate::spec::realm::Realm;

/// One `Key=value` of a unit file.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub section: String,
    pub key: String,
    /// With continuation lines joined.
    pub value: String,
    /// The line on which it begins, from 1.
    pub line: usize,
    pub last_line: usize,
}

/// A unit file, parsed as far as it can be.
#[derive(Debug, Default)]
pub struct Document {
    /// Each heading with its line.
    pub sections: Vec<(String, usize)>,
    pub assignments: Vec<Assignment>,
    /// The lines that are neither a comment, a heading nor an assignment within a section.
    pub bad_lines: Vec<usize>,
}

impl Document {
    /// Parses a file. A comment may stand between continuation lines.
    pub fn parse(text: &str) -> Self {
        let mut document = Self::default();
        let mut lines = text.lines().map(str::trim).zip(1..);
        while let Some((first, number)) = lines.next() {
            if first.is_empty() || is_comment(first) {
                continue;
            }
            let mut whole = first.to_owned();
            let mut last = number;
            while whole.ends_with('\\') {
                whole.pop();
                whole = whole.trim_end().to_owned() + " ";
                let Some((next, next_number)) = lines.find(|(line, _)| !is_comment(line)) else {
                    break;
                };
                last = next_number;
                whole += next;
            }
            document.add(whole.trim_end(), number, last);
        }
        document
    }

    fn add(&mut self, text: &str, line: usize, last_line: usize) {
        if let Some(name) = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        {
            self.sections.push((name.to_owned(), line));
        } else if let Some((key, value)) = text.split_once('=')
            && let Some((section, _)) = self.sections.last()
            && is_key(key.trim_end())
        {
            self.assignments.push(Assignment {
                section: section.clone(),
                key: key.trim_end().to_owned(),
                value: value.trim_start().to_owned(),
                line,
                last_line,
            });
        } else {
            self.bad_lines.push(line);
        }
    }

    /// The values of a key that may be repeated. An empty one drops those before it.
    pub fn all(&self, section: &str, key: &str) -> Vec<&str> {
        let mut values = Vec::new();
        for found in &self.assignments {
            if found.section != section || found.key != key {
                continue;
            }
            if found.value.is_empty() {
                values.clear();
            } else {
                values.push(found.value.as_str());
            }
        }
        values
    }

    /// The value of a key that has only one.
    pub fn last(&self, section: &str, key: &str) -> Option<&str> {
        self.all(section, key).pop()
    }

    /// Whether a key is set to true.
    pub fn is_true(&self, section: &str, key: &str) -> bool {
        self.last(section, key).and_then(boolean) == Some(true)
    }

    /// The words of all the values of a key.
    pub fn words(&self, section: &str, key: &str) -> Vec<String> {
        let values = self.all(section, key).into_iter();
        values.filter_map(split_words).flatten().collect()
    }
}

fn is_comment(line: &str) -> bool {
    line.starts_with(['#', ';'])
}

fn is_key(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
}

/// A value as one of systemd's booleans.
pub fn boolean(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "1" | "yes" | "y" | "true" | "t" | "on" => Some(true),
        "0" | "no" | "n" | "false" | "f" | "off" => Some(false),
        _ => None,
    }
}

/// The words of a value, without their quotes and escapes. `None` if a quote is left open.
pub fn split_words(value: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        if character == '\\' {
            word.get_or_insert_default().push(unescape(&mut characters));
        } else if quote == Some(character) {
            quote = None;
        } else if quote.is_none() && matches!(character, '"' | '\'') {
            quote = Some(character);
            word.get_or_insert_default();
        } else if quote.is_none() && character.is_ascii_whitespace() {
            words.extend(word.take());
        } else {
            word.get_or_insert_default().push(character);
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

/// The character that follows a backslash, as systemd reads it.
fn unescape(rest: &mut std::str::Chars<'_>) -> char {
    match rest.next() {
        Some('a') => '\x07',
        Some('b') => '\x08',
        Some('f') => '\x0c',
        Some('n') => '\n',
        Some('r') => '\r',
        Some('s') => ' ',
        Some('t') => '\t',
        Some('v') => '\x0b',
        Some('x') => {
            let digits: String = rest.take(2).collect();
            u8::from_str_radix(&digits, 16).map_or(char::REPLACEMENT_CHARACTER, char::from)
        }
        Some(other) => other,
        None => '\\',
    }
}

/// A word of a command line as systemd passes it on for this unit. `None` if it has a
/// variable, or a specifier that only the node can resolve.
pub fn expand(word: &str, unit: &str, realm: &Realm) -> Option<String> {
    let stem = unit.rsplit_once('.').map_or(unit, |(stem, _)| stem);
    let (prefix, instance) = stem.split_once('@').unwrap_or((stem, ""));
    let mut expanded = String::new();
    let mut characters = word.chars().peekable();
    while let Some(character) = characters.next() {
        match (character, characters.peek()) {
            ('$', Some('$')) | ('%', Some('%')) => expanded.extend(characters.next()),
            ('$', Some('{')) => return None,
            // A bare variable is one only if it is the whole word.
            ('$', Some(_)) if expanded.is_empty() => return None,
            ('%', Some(_)) => {
                expanded += match characters.next()? {
                    'n' => unit,
                    'N' => stem,
                    'p' => prefix,
                    'i' => instance,
                    letter => {
                        let mut known = realm.specifiers.iter();
                        &known.find(|(key, _)| *key == letter)?.1
                    }
                };
            }
            _ => expanded.push(character),
        }
    }
    Some(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_as_it_does_for_podman() {
        let text = "# c\r\n[A]\r\n  K = one \\\r\n# skipped\r\n  two\r\n[B]\r\nK=b\r\n[A]\r\nL=x\r\nL=\r\nL=y\r\njunk\r\n";
        let document = Document::parse(text);
        assert_eq!(document.all("A", "K"), ["one two"]);
        assert_eq!(document.all("A", "L"), ["y"]);
        assert_eq!(document.assignments[0].line, 3);
        assert_eq!(document.bad_lines, [12]);
        assert_eq!(Document::parse("K=v").bad_lines, [1]);
    }

    #[test]
    fn words_lose_their_quotes_and_gain_their_specifiers() {
        let words = split_words(r#"a "b c" d='e\x20f' "" \""#).unwrap();
        assert_eq!(words, ["a", "b c", "d=e f", "", "\""]);
        assert_eq!(split_words("\"open"), None);

        let expanded = |word| expand(word, "app@one.service", &Realm::system());
        assert_eq!(
            expanded("%t/%p_%i 100%% $$A a$b").unwrap(),
            "/run/app_one 100% $A a$b"
        );
        assert_eq!(["$A", "x${A}", "%H"].map(expanded), [None, None, None]);
    }
}
