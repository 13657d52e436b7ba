//! Reads JSON, and the Python literals that the original stored in labels.
//!
//! serde_json gives no positions for values, accepts duplicate keys and cannot say that a mistake
//! is a comment or a template, so one reader of our own serves both.

use std::collections::HashSet;

use super::problem::{MAX_DEPTH, Problem};
use super::python;
use super::tree::{Member, Node, Value};

/// How Jinja's expressions, statements and comments begin.
const TEMPLATE_OPENINGS: [&str; 3] = ["{{", "{%", "{#"];

/// Reads one JSON document, and stops at its first mistake.
pub fn read_json(text: &str) -> Result<Node, Problem> {
    Reader::new(text, Dialect::Json).document()
}

/// Reads one Python literal. It accepts JSON as well, which paunch wrote into the same label.
pub fn read_python(text: &str) -> Result<Node, Problem> {
    read_json(text).or_else(|_| Reader::new(text, Dialect::Python).document())
}

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Json,
    Python,
}

/// A recursive-descent parser.
struct Reader<'a> {
    text: &'a str,
    /// The byte offset of what has not been read yet.
    at: usize,
    dialect: Dialect,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str, dialect: Dialect) -> Self {
        Self {
            text,
            at: 0,
            dialect,
        }
    }

    fn document(mut self) -> Result<Node, Problem> {
        let node = self.value(0)?;
        self.skip_space();
        if self.rest().is_empty() {
            Ok(node)
        } else {
            Err(self.unexpected("the end of the file"))
        }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn is_at_any(&self, tokens: &[&str]) -> bool {
        tokens.iter().any(|token| self.rest().starts_with(token))
    }

    fn skip_space(&mut self) {
        let rest = self.rest().trim_start_matches([' ', '\t', '\n', '\r']);
        self.at = self.text.len() - rest.len();
    }

    /// Moves past `token` if it comes next, and returns whether it did.
    fn take(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token);
        if found {
            self.at += token.len();
        }
        found
    }

    fn next_char(&mut self) -> Option<char> {
        let next = self.rest().chars().next()?;
        self.at += next.len_utf8();
        Some(next)
    }

    /// The problem with what comes next. It names the likely cause, and never quotes the text,
    /// which may be a password.
    fn unexpected(&self, expected: &str) -> Problem {
        let at = self.at;
        if self.rest().is_empty() {
            let end = self.text.trim_end().len();
            let message = format!("the file ends where {expected} should be");
            Problem::new(end, message, "it looks cut off; write it again")
        } else if self.is_at_any(&["//", "/*", "#"]) {
            let remedy = "remove the comment, or use a .yml file";
            Problem::new(at, "JSON has no comments", remedy)
        } else if self.is_at_any(&TEMPLATE_OPENINGS) {
            Problem::template(at)
        } else if self.is_at_any(&["'", "\u{201c}", "\u{201d}", "\u{2018}"]) {
            let message = "JSON strings take plain double quotes";
            Problem::new(at, message, "replace the quotes with \"")
        } else if self.is_at_any(&["True", "False", "None"]) {
            Problem::new(at, "this is Python's spelling", "write true, false or null")
        } else if self.is_at_any(&["<<<<<<<", "=======", ">>>>>>>"]) {
            let message = "this is a merge conflict marker";
            Problem::new(at, message, "resolve the conflict")
        } else if self.rest().starts_with('\u{a0}') {
            Problem::non_breaking_space(at)
        } else {
            let remedy = "check the commas, quotes and brackets here";
            Problem::new(at, format!("expected {expected}"), remedy)
        }
    }

    fn value(&mut self, depth: usize) -> Result<Node, Problem> {
        self.skip_space();
        let at = self.at;
        if depth > MAX_DEPTH {
            return Err(Problem::too_deep(at));
        }
        if self.is_at_any(&TEMPLATE_OPENINGS) {
            return Err(Problem::template(at));
        }
        let value = if self.take("{") {
            let mut seen = HashSet::new();
            Value::Map(self.separated("}", |reader| reader.member(depth, &mut seen))?)
        } else if self.take("[") {
            Value::List(self.separated("]", |reader| reader.value(depth + 1))?)
        } else if self.take_keyword("null", "None") {
            Value::Null
        } else if self.take_keyword("true", "True") {
            Value::Bool(true)
        } else if self.take_keyword("false", "False") {
            Value::Bool(false)
        } else if let Some(text) = self.string()? {
            Value::Text(text)
        } else {
            Value::Number(self.number()?)
        };
        Ok(Node { at, value })
    }

    fn take_keyword(&mut self, in_json: &str, in_python: &str) -> bool {
        match self.dialect {
            Dialect::Json => self.take(in_json),
            Dialect::Python => self.take(in_python),
        }
    }

    /// Reads items with commas between them, up to and including `close`.
    fn separated<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T, Problem>,
    ) -> Result<Vec<T>, Problem> {
        let mut items = Vec::new();
        self.skip_space();
        if self.take(close) {
            return Ok(items);
        }
        loop {
            items.push(item(self)?);
            self.skip_space();
            let comma = self.at;
            if self.take(close) {
                return Ok(items);
            }
            if !self.take(",") {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
            self.skip_space();
            if self.rest().starts_with(close) {
                return Err(Problem::new(
                    comma,
                    "JSON allows no trailing comma",
                    "remove this comma",
                ));
            }
        }
    }

    fn member(&mut self, depth: usize, seen: &mut HashSet<String>) -> Result<Member, Problem> {
        let at = self.at;
        let key = self
            .string()?
            .ok_or_else(|| self.unexpected("a key in double quotes"))?;
        if !seen.insert(key.clone()) {
            return Err(Problem::duplicate(at, &key));
        }
        self.skip_space();
        if !self.take(":") {
            return Err(self.unexpected("`:`"));
        }
        Ok(Member {
            key,
            at,
            value: self.value(depth + 1)?,
        })
    }

    fn number(&mut self) -> Result<String, Problem> {
        let rest = self.rest();
        let end = rest.find(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c));
        let token = &rest[..end.unwrap_or(rest.len())];
        let number = python::number(token).ok_or_else(|| self.unexpected("a value"))?;
        self.at += token.len();
        Ok(number)
    }

    /// Moves past the opening of a string, if one comes next, and returns its quote.
    fn opening_quote(&mut self) -> Option<char> {
        if self.take("\"") {
            return Some('"');
        }
        if self.dialect == Dialect::Json {
            return None;
        }
        // Python 2 put a `u` before each string.
        if self.take("u\"") {
            return Some('"');
        }
        if self.take("'") || self.take("u'") {
            return Some('\'');
        }
        None
    }

    /// Reads a string, if one comes next.
    fn string(&mut self) -> Result<Option<String>, Problem> {
        let start = self.at;
        let Some(quote) = self.opening_quote() else {
            return Ok(None);
        };
        let mut text = String::new();
        loop {
            let at = self.at;
            match self.next_char() {
                Some(c) if c == quote => return Ok(Some(text)),
                None | Some('\n') => {
                    let remedy = "close it; a line break is \\n";
                    return Err(Problem::new(start, "this string is never closed", remedy));
                }
                Some('\\') => {
                    let Some(c) = self.escape() else {
                        let remedy = "write a backslash as \\\\";
                        return Err(Problem::new(at, "this is not a valid escape", remedy));
                    };
                    text.push(c);
                }
                Some('\0'..='\x1f') => {
                    let remedy = "escape it; a tab is \\t";
                    return Err(Problem::new(at, "a control character in a string", remedy));
                }
                Some(c) => text.push(c),
            }
        }
    }

    /// Reads what follows a backslash.
    fn escape(&mut self) -> Option<char> {
        match (self.next_char()?, self.dialect) {
            ('n', _) => Some('\n'),
            ('r', _) => Some('\r'),
            ('t', _) => Some('\t'),
            ('b', _) => Some('\u{8}'),
            ('f', _) => Some('\u{c}'),
            (c @ ('"' | '\\' | '/'), _) => Some(c),
            ('u', _) => self.utf16_escape(),
            ('\'', Dialect::Python) => Some('\''),
            ('x', Dialect::Python) => char::from_u32(self.hex(2)?),
            ('U', Dialect::Python) => char::from_u32(self.hex(8)?),
            _ => None,
        }
    }

    /// Reads the digits after `\u`, and a second such escape if the first is half of a pair.
    fn utf16_escape(&mut self) -> Option<char> {
        let first = self.hex(4)?;
        if let Some(c) = char::from_u32(first) {
            return Some(c);
        }
        if !self.take("\\u") {
            return None;
        }
        let second = self.hex(4)?;
        char::decode_utf16([first as u16, second as u16])
            .next()?
            .ok()
    }

    fn hex(&mut self, digits: usize) -> Option<u32> {
        let token = self.rest().get(..digits)?;
        if !token.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        self.at += digits;
        u32::from_str_radix(token, 16).ok()
    }
}
