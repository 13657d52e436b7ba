//! Reads JSON, and the Python literals that the original stored in labels. serde_json gives no positions for values,
//! accepts duplicate keys and cannot say that a mistake is a comment or a template, so one reader serves both.

use std::collections::HashSet;

use super::{MAX_DEPTH, Member, Node, Problem, Value, python};

pub fn read_json(text: &str) -> Result<Node, Problem> {
    Reader {
        text,
        at: 0,
        python: false,
    }
    .document()
}

/// Accepts JSON as well: paunch wrote that into the same label.
pub fn read_python(text: &str) -> Result<Node, Problem> {
    read_json(text).or_else(|_| {
        Reader {
            text,
            at: 0,
            python: true,
        }
        .document()
    })
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
    python: bool,
}

impl<'a> Reader<'a> {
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

    fn skip_space(&mut self) {
        self.at = self.text.len()
            - self
                .rest()
                .trim_start_matches([' ', '\t', '\n', '\r'])
                .len();
    }

    fn take(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token);
        self.at += if found { token.len() } else { 0 };
        found
    }

    fn next_char(&mut self) -> Option<char> {
        let next = self.rest().chars().next()?;
        self.at += next.len_utf8();
        Some(next)
    }

    /// Names the likely cause. Never quotes the text, which may be a password.
    fn unexpected(&self, expected: &str) -> Problem {
        let (at, rest) = (self.at, self.rest());
        let starts = |tokens: &[&str]| tokens.iter().any(|token| rest.starts_with(token));
        if rest.is_empty() {
            let end = self.text.trim_end().len();
            Problem::new(
                end,
                format!("the file ends where {expected} should be"),
                "it looks cut off; write it again",
            )
        } else if starts(&["//", "/*", "#"]) {
            Problem::new(
                at,
                "JSON has no comments",
                "remove the comment, or use a .yml file",
            )
        } else if starts(&["{{", "{%", "{#"]) {
            Problem::template(at)
        } else if starts(&["'", "\u{201c}", "\u{201d}", "\u{2018}"]) {
            Problem::new(
                at,
                "JSON strings take plain double quotes",
                "replace the quotes with \"",
            )
        } else if starts(&["True", "False", "None"]) {
            Problem::new(at, "this is Python's spelling", "write true, false or null")
        } else if starts(&["<<<<<<<", "=======", ">>>>>>>"]) {
            Problem::new(
                at,
                "this is a merge conflict marker",
                "resolve the conflict",
            )
        } else if starts(&["\u{a0}"]) {
            Problem::non_breaking_space(at)
        } else {
            Problem::new(
                at,
                format!("expected {expected}"),
                "check the commas, quotes and brackets here",
            )
        }
    }

    fn value(&mut self, depth: usize) -> Result<Node, Problem> {
        self.skip_space();
        let at = self.at;
        if depth > MAX_DEPTH {
            return Err(Problem::too_deep(at));
        }
        let [null, yes, no] = if self.python {
            ["None", "True", "False"]
        } else {
            ["null", "true", "false"]
        };
        let value = if ["{{", "{%", "{#"]
            .iter()
            .any(|opening| self.rest().starts_with(opening))
        {
            return Err(Problem::template(at));
        } else if self.take("{") {
            let mut seen = HashSet::new();
            Value::Map(self.separated("}", |reader| reader.member(depth, &mut seen))?)
        } else if self.take("[") {
            Value::List(self.separated("]", |reader| reader.value(depth + 1))?)
        } else if self.take(null) {
            Value::Null
        } else if self.take(yes) {
            Value::Bool(true)
        } else if self.take(no) {
            Value::Bool(false)
        } else if let Some(text) = self.string()? {
            Value::Text(text)
        } else {
            Value::Number(self.number()?)
        };
        Ok(Node { at, value })
    }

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
        let token = &rest[..rest
            .find(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c))
            .unwrap_or(rest.len())];
        let number = python::number(token).ok_or_else(|| self.unexpected("a value"))?;
        self.at += token.len();
        Ok(number)
    }

    fn string(&mut self) -> Result<Option<String>, Problem> {
        let start = self.at;
        // Python 2 put a `u` before each string.
        let quote = if self.take("\"") || (self.python && self.take("u\"")) {
            '"'
        } else if self.python && (self.take("'") || self.take("u'")) {
            '\''
        } else {
            return Ok(None);
        };
        let mut text = String::new();
        loop {
            let at = self.at;
            match self.next_char() {
                Some(c) if c == quote => return Ok(Some(text)),
                None | Some('\n') => {
                    return Err(Problem::new(
                        start,
                        "this string is never closed",
                        "close it; a line break is \\n",
                    ));
                }
                Some('\\') => text.push(self.escape().ok_or_else(|| {
                    Problem::new(
                        at,
                        "this is not a valid escape",
                        "write a backslash as \\\\",
                    )
                })?),
                Some(c) if c < ' ' => {
                    return Err(Problem::new(
                        at,
                        "a control character in a string",
                        "escape it; a tab is \\t",
                    ));
                }
                Some(c) => text.push(c),
            }
        }
    }

    fn escape(&mut self) -> Option<char> {
        match self.next_char()? {
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'b' => Some('\u{8}'),
            'f' => Some('\u{c}'),
            c @ ('"' | '\\' | '/') => Some(c),
            '\'' if self.python => Some('\''),
            'x' if self.python => char::from_u32(self.hex(2)?),
            'U' if self.python => char::from_u32(self.hex(8)?),
            'u' => {
                let first = self.hex(4)?;
                char::from_u32(first).or_else(|| {
                    let second = self.take("\\u").then(|| self.hex(4))??;
                    char::decode_utf16([first as u16, second as u16])
                        .next()?
                        .ok()
                })
            }
            _ => None,
        }
    }

    fn hex(&mut self, digits: usize) -> Option<u32> {
        let token = self
            .rest()
            .get(..digits)
            .filter(|token| token.bytes().all(|b| b.is_ascii_hexdigit()))?;
        self.at += digits;
        u32::from_str_radix(token, 16).ok()
    }
}
