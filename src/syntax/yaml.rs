//! Builds a located tree from YAML events, within fixed limits.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::loose_indents::{self, Indents};
use super::problem::{MAX_DEPTH, Problem};
use super::python;
use super::tree::{Member, Node, Value};

/// Roughly the bytes that anchors and aliases may copy in one file.
const MAX_ALIAS_BYTES: usize = 4 << 20;

/// The parser's anchor number for a value that has no anchor.
const NO_ANCHOR: usize = 0;

/// The keys under which [`read_compose`] puts a value that has this tag.
pub const RESET: &str = "!reset";
pub const OVERRIDE: &str = "!override";

/// Reads the one document in `text` that is not empty. If there is none, the result is null.
pub fn read(text: &str) -> Result<Node, Problem> {
    let mut builder = Builder::new(text);
    let first = builder.document()?;
    if let Some(second) = builder.document()? {
        return Err(Problem::new(
            second.at,
            "a second YAML document",
            "put each container in a file of its own",
        ));
    }
    Ok(first.unwrap_or(Node {
        at: 0,
        value: Value::Null,
    }))
}

/// Reads every document, with Compose's numbers, tags and loose indentation. Positions count from `start`.
pub fn read_compose(text: &str, start: usize) -> Result<Vec<Node>, Problem> {
    let indents = loose_indents::find(text).unwrap_or_default();
    let indented = loose_indents::apply(text, &indents);
    let mut builder = Builder {
        start,
        is_compose: true,
        parser: Parser::new_from_str(&indented),
        ..Builder::new(text)
    };
    builder.locator.indents = indents;
    std::iter::from_fn(|| builder.document().transpose()).collect()
}

/// Turns the parser's lines and columns into byte offsets. A marker's own index will not do: the
/// parser counts it in characters in some places, and in bytes in others.
struct Locator {
    /// The byte offset of each character.
    offsets: Vec<usize>,
    /// For each line, the number of characters before it.
    line_starts: Vec<usize>,
    /// What the parser has been given beyond the text.
    indents: Indents,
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
            indents: Indents::new(),
            end: text.len(),
        }
    }

    fn offset(&self, marker: Marker) -> usize {
        let start = self.line_starts.get(marker.line().saturating_sub(1));
        let column = marker
            .col()
            .saturating_sub(self.indents.get(&marker.line()).copied().unwrap_or(0));
        let offset = start.and_then(|start| self.offsets.get(start + column));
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
    /// The position of the text's first byte.
    start: usize,
    is_compose: bool,
}

impl<'a> Builder<'a> {
    fn new(text: &'a str) -> Self {
        Self {
            text,
            start: 0,
            is_compose: false,
            locator: Locator::new(text),
            parser: Parser::new_from_str(text),
            anchors: HashMap::new(),
            copied: 0,
        }
    }

    /// The next document that is not empty.
    fn document(&mut self) -> Result<Option<Node>, Problem> {
        loop {
            let (event, at) = self.next()?;
            let node = match event {
                Event::StreamEnd => return Ok(None),
                Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => continue,
                _ => self.node(event, at, 0)?,
            };
            if !node.is_null() {
                return Ok(Some(node));
            }
        }
    }

    /// The next event and its byte offset.
    fn next(&mut self) -> Result<(Event<'a>, usize), Problem> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.start + self.locator.offset(span.start))),
            Some(Err(error)) => {
                let problem = self.explain(&error);
                Err(Problem {
                    at: self.start + problem.at,
                    ..problem
                })
            }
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
        let merge_tag = match &event {
            Event::Scalar(.., tag) | Event::SequenceStart(_, tag) | Event::MappingStart(_, tag)
                if self.is_compose =>
            {
                tag.as_ref().and_then(|tag| {
                    [RESET, OVERRIDE]
                        .into_iter()
                        .find(|it| it[1..] == tag.suffix)
                })
            }
            _ => None,
        };
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) if self.is_compose => {
                let value = scalar(
                    &text,
                    style,
                    tag.as_deref().filter(|_| merge_tag.is_none()),
                    at,
                )?;
                let is_plain =
                    style == ScalarStyle::Plain && tag.is_none_or(|it| it.suffix != "str");
                (
                    go_number(&text)
                        .filter(|_| is_plain)
                        .map_or(value, Value::Number),
                    anchor,
                )
            }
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
        let mut node = Node { at, value };
        if let Some(tag) = merge_tag {
            node.value = Value::Map(vec![Member {
                key: tag.to_owned(),
                at,
                value: node.clone(),
            }]);
        }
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

/// An unquoted number as docker-compose passes it on: `1.10` is 1.1, and `010` is 8.
fn go_number(text: &str) -> Option<String> {
    let digits = text.replace('_', "");
    let (sign, unsigned) = digits.split_at(usize::from(digits.starts_with(['-', '+'])));
    if text.starts_with('_') || !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let prefixes = [
        ("0x", 16),
        ("0X", 16),
        ("0o", 8),
        ("0b", 2),
        ("0", 8),
        ("", 10),
    ];
    let (rest, radix) = prefixes
        .into_iter()
        .find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    if let Ok(whole) = u64::from_str_radix(rest, radix)
        && !rest.starts_with('+')
    {
        return Some(if sign == "-" && whole > 0 {
            format!("-{whole}")
        } else {
            whole.to_string()
        });
    }
    let number: f64 = digits.parse().ok().filter(|it: &f64| it.is_finite())?;
    let scientific = format!("{number:e}");
    let (mantissa, exponent) = scientific.split_once('e')?;
    let exponent: i32 = exponent.parse().ok()?;
    Some(if (-4..21).contains(&exponent) {
        number.to_string()
    } else {
        format!("{mantissa}e{exponent:+03}")
    })
}
