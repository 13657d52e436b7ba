//! Builds a located tree from YAML events, within fixed limits.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, StrInput};

use super::{MAX_DEPTH, Member, Node, Problem, Value, python};

/// Roughly the bytes that anchors and aliases may copy in one file.
const MAX_ALIAS_BYTES: usize = 4 << 20;

pub fn read(text: &str) -> Result<Node, Problem> {
    let line_starts = std::iter::once(0)
        .chain(text.match_indices('\n').map(|(at, _)| at + 1))
        .collect();
    let mut builder = Builder {
        text,
        line_starts,
        last_position: (0, 0, 0),
        parser: Parser::new_from_str(text),
        anchors: HashMap::new(),
        copied: 0,
    };
    let mut document = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => {
                return Ok(document.unwrap_or(Node {
                    at: 0,
                    value: Value::Null,
                }));
            }
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, at) => match builder.node(event, at, 0)? {
                node if node.is_null() => {}
                node if document.is_none() => document = Some(node),
                _ => {
                    return Err(Problem::new(
                        at,
                        "a second YAML document",
                        "put each container in a file of its own",
                    ));
                }
            },
        }
    }
}

struct Builder<'a> {
    text: &'a str,
    line_starts: Vec<usize>,
    /// Line, column and offset. Counting on from here keeps one long line from taking quadratic time.
    last_position: (usize, usize, usize),
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    copied: usize,
}

impl<'a> Builder<'a> {
    fn offset(&mut self, marker: Marker) -> usize {
        let (line, column) = (marker.line(), marker.col());
        let (from, skip) = match self.last_position {
            (last, counted, offset) if last == line && counted <= column => {
                (offset, column - counted)
            }
            _ => (
                self.line_starts
                    .get(line.saturating_sub(1))
                    .copied()
                    .unwrap_or(self.text.len()),
                column,
            ),
        };
        let offset = self.text[from..]
            .char_indices()
            .nth(skip)
            .map_or(self.text.len(), |(at, _)| from + at);
        self.last_position = (line, column, offset);
        offset
    }

    fn next(&mut self) -> Result<(Event<'a>, usize), Problem> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.offset(span.start))),
            None => Ok((Event::StreamEnd, self.text.len())),
            Some(Err(error)) => Err(
                match self
                    .text
                    .find("{%")
                    .or_else(|| self.text.find(": {{").map(|at| at + 2))
                {
                    Some(at) => Problem::template(at),
                    None => Problem::new(
                        self.offset(*error.marker()),
                        format!("invalid YAML: {}", error.info()),
                        "check the indentation and quotes here",
                    ),
                },
            ),
        }
    }

    fn node(&mut self, event: Event<'a>, at: usize, depth: usize) -> Result<Node, Problem> {
        if depth > MAX_DEPTH {
            return Err(Problem::too_deep(at));
        }
        let (value, anchor) = match event {
            Event::Scalar(_, _, _, Some(tag))
                if !tag.is_yaml_core_schema() && tag.suffix != "unsafe" =>
            {
                return Err(Problem::new(
                    at,
                    "this YAML tag is not understood",
                    "quote a value that starts with `!`",
                ));
            }
            Event::Scalar(text, ScalarStyle::Plain, anchor, tag)
                if tag.as_ref().is_none_or(|t| t.suffix != "str") =>
            {
                (plain(&text), anchor)
            }
            Event::Scalar(text, _, anchor, _) => (Value::Text(text.into_owned()), anchor),
            Event::SequenceStart(anchor, _) => (Value::List(self.list(depth)?), anchor),
            Event::MappingStart(anchor, _) => (Value::Map(self.map(depth)?), anchor),
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned();
                let node = node.ok_or_else(|| {
                    Problem::new(at, "this alias contains itself", "write the value out")
                })?;
                self.count_copy(&node, at, depth)?;
                return Ok(node);
            }
            _ => {
                return Err(Problem::new(
                    at,
                    "invalid YAML: expected a value",
                    "check the indentation here",
                ));
            }
        };
        let node = Node { at, value };
        if anchor != 0 {
            self.count_copy(&node, at, depth)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn count_copy(&mut self, node: &Node, at: usize, depth: usize) -> Result<(), Problem> {
        self.copied += size_of::<Member>() + node.scalar().map_or(0, str::len);
        if self.copied > MAX_ALIAS_BYTES {
            return Err(Problem::new(
                at,
                "YAML aliases expand to more than 4 MiB",
                "write the values out",
            ));
        }
        match &node.value {
            _ if depth > MAX_DEPTH => Err(Problem::too_deep(at)),
            Value::List(items) => items
                .iter()
                .try_for_each(|item| self.count_copy(item, at, depth + 1)),
            Value::Map(members) => members.iter().try_for_each(|member| {
                self.copied += member.key.len();
                self.count_copy(&member.value, at, depth + 1)
            }),
            _ => Ok(()),
        }
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Node>, Problem> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(items),
                (event, at) => items.push(self.node(event, at, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Vec<Member>, Problem> {
        let (mut members, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        loop {
            let (key, at) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(key, ..), at) => (key.into_owned(), at),
                // `image: {{ name }}` is valid YAML: a mapping whose key is a mapping.
                (Event::MappingStart(..), at) => {
                    return Err(Problem::template(at.saturating_sub(1)));
                }
                (_, at) => {
                    return Err(Problem::new(
                        at,
                        "a key must be a string",
                        "write the key out",
                    ));
                }
            };
            let (event, value_at) = self.next()?;
            let value = self.node(event, value_at, depth + 1)?;
            if key == "<<" {
                merged.extend(
                    value
                        .items()
                        .iter()
                        .filter_map(Node::members)
                        .flatten()
                        .cloned(),
                );
            } else if seen.insert(key.clone()) {
                members.push(Member { key, at, value });
            } else {
                return Err(Problem::duplicate(at, &key));
            }
        }
        members.extend(
            merged
                .into_iter()
                .filter(|member| seen.insert(member.key.clone())),
        );
        Ok(members)
    }
}

/// YAML 1.2's core types, except that a number which would be respelled (`1.10`, `007`) stays as it was typed.
fn plain(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        _ if python::number(text).is_some_and(|number| number == text) => {
            Value::Number(text.to_owned())
        }
        _ => Value::Text(text.to_owned()),
    }
}
