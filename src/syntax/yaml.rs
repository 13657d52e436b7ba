//! Builds a located tree from YAML events, within fixed limits.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::problem::{MAX_DEPTH, Problem};
use super::python;
use super::tree::{Member, Node, Value};

/// Roughly the bytes that anchors and aliases may copy in one file.
const MAX_ALIAS_BYTES: usize = 4 << 20;

/// The parser's anchor number for a value that has no anchor.
const NO_ANCHOR: usize = 0;

/// Reads the one document in `text` that is not empty. If there is none, the result is null.
pub fn read(text: &str) -> Result<Node, Problem> {
    let mut builder = Builder::new(text);
    let mut document = Node {
        at: 0,
        value: Value::Null,
    };
    loop {
        let (event, at) = builder.next()?;
        let node = match event {
            Event::StreamEnd => return Ok(document),
            Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => continue,
            _ => builder.node(event, at, 0)?,
        };
        if node.is_null() {
            continue;
        }
        if !document.is_null() {
            let remedy = "put each container in a file of its own";
            return Err(Problem::new(at, "a second YAML document", remedy));
        }
        document = node;
    }
}

/// Turns the parser's lines and columns into byte offsets. A marker's own index will not do: the
/// parser counts it in characters in some places, and in bytes in others.
struct Locator {
    /// The byte offset of each character.
    offsets: Vec<usize>,
    /// For each line, the number of characters before it.
    line_starts: Vec<usize>,
    end: usize,
}

impl Locator {
    fn new(text: &str) -> Self {
        let breaks = text.chars().enumerate().filter(|(_, c)| *c == '\n');
        let mut line_starts = vec![0];
        line_starts.extend(breaks.map(|(place, _)| place + 1));
        Self {
            offsets: text.char_indices().map(|(at, _)| at).collect(),
            line_starts,
            end: text.len(),
        }
    }

    fn offset(&self, marker: Marker) -> usize {
        let start = self.line_starts.get(marker.line().saturating_sub(1));
        let offset = start.and_then(|start| self.offsets.get(start + marker.col()));
        offset.copied().unwrap_or(self.end)
    }
}

/// Assembles the parser's events into nodes.
struct Builder<'a> {
    text: &'a str,
    locator: Locator,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    /// What anchors and aliases have used of [`MAX_ALIAS_BYTES`].
    copied: usize,
}

impl<'a> Builder<'a> {
    fn new(text: &'a str) -> Self {
        Self {
            text,
            locator: Locator::new(text),
            parser: Parser::new_from_str(text),
            anchors: HashMap::new(),
            copied: 0,
        }
    }

    /// The next event and its byte offset.
    fn next(&mut self) -> Result<(Event<'a>, usize), Problem> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.locator.offset(span.start))),
            Some(Err(error)) => Err(self.explain(&error)),
            None => Ok((Event::StreamEnd, self.text.len())),
        }
    }

    /// The problem behind a syntax error. If the text holds Jinja, that is the likely cause.
    fn explain(&self, error: &ScanError) -> Problem {
        if let Some(at) = self.text.find("{%") {
            return Problem::template(at);
        }
        if let Some(colon) = self.text.find(": {{") {
            return Problem::template(colon + 2);
        }
        let at = self.locator.offset(*error.marker());
        let message = format!("invalid YAML: {}", error.info());
        Problem::new(at, message, "check the indentation and quotes here")
    }

    /// Reads the value that begins with `event`.
    fn node(&mut self, event: Event<'a>, at: usize, depth: usize) -> Result<Node, Problem> {
        if depth > MAX_DEPTH {
            return Err(Problem::too_deep(at));
        }
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                (scalar(&text, style, tag.as_deref(), at)?, anchor)
            }
            Event::SequenceStart(anchor, _) => (Value::List(self.list(depth)?), anchor),
            Event::MappingStart(anchor, _) => (Value::Map(self.map(depth)?), anchor),
            Event::Alias(anchor) => return self.alias(anchor, at, depth),
            _ => {
                let message = "invalid YAML: expected a value";
                return Err(Problem::new(at, message, "check the indentation here"));
            }
        };
        let node = Node { at, value };
        if anchor != NO_ANCHOR {
            self.count_copy(&node, at, depth)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn alias(&mut self, anchor: usize, at: usize, depth: usize) -> Result<Node, Problem> {
        let Some(node) = self.anchors.get(&anchor).cloned() else {
            return Err(Problem::new(
                at,
                "this alias contains itself",
                "write the value out",
            ));
        };
        self.count_copy(&node, at, depth)?;
        Ok(node)
    }

    /// Charges a copy of `node` to the limits on size and depth, which aliases could else evade.
    fn count_copy(&mut self, node: &Node, at: usize, depth: usize) -> Result<(), Problem> {
        self.copied += size_of::<Member>() + node.scalar().map_or(0, str::len);
        if self.copied > MAX_ALIAS_BYTES {
            let message = "YAML aliases expand to more than 4 MiB";
            return Err(Problem::new(at, message, "write the values out"));
        }
        if depth > MAX_DEPTH {
            return Err(Problem::too_deep(at));
        }
        match &node.value {
            Value::List(items) => {
                for item in items {
                    self.count_copy(item, at, depth + 1)?;
                }
            }
            Value::Map(members) => {
                for member in members {
                    self.copied += member.key.len();
                    self.count_copy(&member.value, at, depth + 1)?;
                }
            }
            _ => {}
        }
        Ok(())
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

    /// Reads a mapping. What `<<` merges in comes last, and yields to the mapping's own keys.
    fn map(&mut self, depth: usize) -> Result<Vec<Member>, Problem> {
        let mut members = Vec::new();
        let mut merged = Vec::new();
        let mut seen = HashSet::new();
        while let Some((key, at)) = self.key()? {
            let (event, value_at) = self.next()?;
            let value = self.node(event, value_at, depth + 1)?;
            if key == "<<" {
                for source in value.items() {
                    merged.extend_from_slice(source.members().unwrap_or_default());
                }
            } else if seen.insert(key.clone()) {
                members.push(Member { key, at, value });
            } else {
                return Err(Problem::duplicate(at, &key));
            }
        }
        for member in merged {
            if seen.insert(member.key.clone()) {
                members.push(member);
            }
        }
        Ok(members)
    }

    /// The next key of a mapping and its byte offset, or `None` at the mapping's end.
    fn key(&mut self) -> Result<Option<(String, usize)>, Problem> {
        let (event, at) = self.next()?;
        match event {
            Event::MappingEnd => Ok(None),
            Event::Scalar(key, ..) => Ok(Some((key.into_owned(), at))),
            // `image: {{ name }}` is valid YAML: a mapping whose key is a mapping.
            Event::MappingStart(..) => Err(Problem::template(at.saturating_sub(1))),
            _ => Err(Problem::new(
                at,
                "a key must be a string",
                "write the key out",
            )),
        }
    }
}

/// The value of a scalar. Of the tags beyond YAML's own, only Ansible's `!unsafe` is accepted.
fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>, at: usize) -> Result<Value, Problem> {
    if tag.is_some_and(|tag| !tag.is_yaml_core_schema() && tag.suffix != "unsafe") {
        let remedy = "quote a value that starts with `!`";
        return Err(Problem::new(at, "this YAML tag is not understood", remedy));
    }
    if style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix == "str") {
        return Ok(Value::Text(text.to_owned()));
    }
    Ok(plain(text))
}

/// The value of an unquoted scalar, by YAML 1.2's core types. A number that would be respelled,
/// such as `1.10` or `007`, stays the text that was typed.
fn plain(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        _ => match python::number(text) {
            Some(number) if number == text => Value::Number(number),
            _ => Value::Text(text.to_owned()),
        },
    }
}
