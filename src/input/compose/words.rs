//! Splits a command as Compose does. It knows quotes and backslashes, and runs no shell.

use super::nodes::{list, text, word};
use super::texts::Texts;
use crate::syntax::{Node, Value};

/// A `command` or an `entrypoint` as a list of strings.
pub fn arguments(node: &Node, texts: &mut Texts) -> Node {
    let words = match &node.value {
        Value::List(items) => Vec::from_iter(
            items
                .iter()
                .filter_map(|it| word(it, texts))
                .map(str::to_owned),
        ),
        _ => split(word(node, texts).unwrap_or_default(), node.at, texts),
    };
    list(node.at, words.into_iter().map(|it| text(node.at, it)))
}

fn split(line: &str, at: usize, texts: &mut Texts) -> Vec<String> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None | Some('"'), '\\') => {
                word.get_or_insert_default()
                    .extend(chars.next().map(|next| match next {
                        'n' => '\n',
                        't' => '\t',
                        other => other,
                    }))
            }
            // What a shell would substitute stays in one word, as it is written.
            (None, '`' | '(') if c == '`' || word.as_ref().is_some_and(|it| it.ends_with('$')) => {
                let end = if c == '`' { c } else { ')' };
                word.get_or_insert_default().extend(
                    [c].into_iter()
                        .chain(chars.by_ref().take_while(|it| *it != end))
                        .chain([end]),
                );
            }
            (Some(open), c) if c == open => quote = None,
            (None, '"' | '\'') => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (None, ' ' | '\t' | '\r' | '\n') => words.extend(word.take()),
            (None, ';' | '&' | '|' | '<' | '>') => {
                // The 2 of `2>` belongs to the redirection.
                word.take_if(|it| c == '>' && it.starts_with(|first: char| first.is_ascii_digit()));
                texts.warn(
                    at,
                    format!("no shell runs this, so it ends at the first {c}"),
                    "write sh -c '...' to have the rest run",
                );
                break;
            }
            (_, c) => word.get_or_insert_default().push(c),
        }
    }
    if quote.is_some() {
        texts.error(
            at,
            "a quote is never closed",
            "close it, or write a list of arguments",
        );
    }
    words.extend(word);
    words
}
