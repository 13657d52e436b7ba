//! Reads `.env` and `env_file` by Compose's rules. Unlike Podman's, those honour quotes, comments and variables.

use std::path::Path;

use super::texts::Texts;
use super::variables::{Scope, fill};
use crate::spec::revision::Variables;

/// Adds a file's variables to `found`. A value may name those of `scope`, and then those found so far.
pub fn read(path: &Path, named_at: usize, scope: &Scope, found: &mut Variables, texts: &mut Texts) {
    let Some((text, start)) = texts.read(path, named_at) else {
        return;
    };
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let at = start + text.len() - rest.len();
        let (line, next_lines) = rest.split_once('\n').unwrap_or((rest, ""));
        if line.starts_with('#') {
            rest = next_lines.trim_start();
            continue;
        }
        let end = line.find(['=', ':']).unwrap_or(line.len());
        let Some(name) = name_in(&line[..end]) else {
            return texts.error(
                at,
                "this line does not start with a variable's name",
                "write NAME=VALUE, or start a comment with #",
            );
        };
        if end == line.len() {
            found.extend(scope.get(name).map(|value| (name.to_owned(), value)));
            rest = next_lines.trim_start();
            continue;
        }
        let Some((template, after)) =
            value_in(rest[end + 1..].trim_start_matches([' ', '\t', '\u{a0}']))
        else {
            return texts.error(at, "this value's quote is never closed", "close it");
        };
        let value = fill(
            &template,
            at,
            &|name| scope.get(name).or_else(|| found.get(name).cloned()),
            texts,
        );
        found.insert(name.to_owned(), value);
        rest = after.trim_start();
    }
}

/// The same for a file with `format: raw`, whose values are taken as they stand.
pub fn read_raw(
    path: &Path,
    named_at: usize,
    scope: &Scope,
    found: &mut Variables,
    texts: &mut Texts,
) {
    let (text, _) = texts.read(path, named_at).unwrap_or_default();
    for line in text
        .lines()
        .map(str::trim_start)
        .filter(|it| !it.is_empty() && !it.starts_with('#'))
    {
        found.extend(match line.split_once('=') {
            Some((name, value)) => Some((name.to_owned(), value.to_owned())),
            None => scope.get(line).map(|value| (line.to_owned(), value)),
        });
    }
}

fn name_in(text: &str) -> Option<&str> {
    let exported = text
        .strip_prefix("export")
        .filter(|it| it.starts_with([' ', '\t']));
    let name = exported.unwrap_or(text).trim();
    (!name.is_empty()
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "_.-[]".contains(c)))
    .then_some(name)
}

/// The value that a text starts with, with `$$` for each dollar sign that names no variable, and the text after it.
fn value_in(text: &str) -> Option<(String, &str)> {
    let Some(quote) = text.chars().next().filter(|c| ['"', '\''].contains(c)) else {
        let (line, rest) = text.split_once('\n').unwrap_or((text, ""));
        let value = line.split_once(" #").map_or(line, |(value, _)| value);
        return Some((value.trim_end().to_owned(), rest));
    };
    let mut value = String::new();
    let mut chars = text[1..].chars();
    loop {
        match chars.next()? {
            c if c == quote => break,
            '\\' => match (quote, chars.next()?) {
                (_, c) if c == quote => value.push(c),
                ('"', '$') => value += "$$",
                ('"', c) if let Some(meant) = escaped(c) => value.push(meant),
                (_, c) => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
    if quote == '\'' {
        value = value.replace('$', "$$");
    }
    Some((value, chars.as_str()))
}

/// What a character means after a backslash, within double quotes.
fn escaped(c: char) -> Option<char> {
    let index = "abfnrtv\\".find(c)?;
    "\x07\x08\x0c\n\r\t\x0b\\".chars().nth(index)
}
