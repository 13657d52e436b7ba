//! One file, as people save them, read into a tree; and its mistakes, placed in that file.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::diagnostic::{Diagnostic, Diagnostics, Mistake, Severity};
use super::excerpt;
use super::safe_words::{Nesting, SafeWords, redact};
use crate::spec::settings::Findings;
use crate::syntax::{NOWHERE, Node, Problem, Value, literal, yaml};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Mistakes listed for one file. Placing each reads the file, and nobody reads a thousand.
const MAX_LISTED: usize = 100;

/// A JSON or YAML file that parses.
pub struct Source {
    path: PathBuf,
    text: String,
    pub tree: Node,
}

impl Source {
    /// A definition that was given without a file. `path` stands for one in diagnostics.
    pub fn inline(path: &Path, mut tree: Node) -> Self {
        tree.forget_positions();
        Self {
            path: path.to_owned(),
            text: String::new(),
            tree,
        }
    }

    /// A part of a file that has been parsed already.
    pub fn part(path: &Path, text: String, tree: Node) -> Self {
        Self {
            path: path.to_owned(),
            text,
            tree,
        }
    }

    /// Reads and parses a file that must not be empty, or reports why it cannot.
    pub fn read(path: &Path, diagnostics: &mut Diagnostics) -> Option<Self> {
        let source = Self::read_even_if_empty(path, diagnostics)?;
        if source.tree.is_null() {
            let remedy = "write a definition in it, or delete it";
            diagnostics.error(path, "this file is empty", remedy);
            return None;
        }
        Some(source)
    }

    /// Reads and parses a file, or reports why it cannot.
    pub fn read_even_if_empty(path: &Path, diagnostics: &mut Diagnostics) -> Option<Self> {
        let text = read_text(path, diagnostics)?;
        let mut source = Self {
            path: path.to_owned(),
            text,
            tree: Node::unplaced(Value::Null),
        };
        if let Err(mut problem) = source.parse() {
            problem.message = redact(&problem.message, &[]);
            diagnostics
                .0
                .push(source.diagnostic(Severity::Error, problem, &SafeWords::default()));
            return None;
        }
        Some(source)
    }

    /// How this file's format nests values, which its ending tells.
    pub fn nesting(&self) -> Nesting {
        let extension = self.path.extension().unwrap_or_default();
        if extension.eq_ignore_ascii_case("json") || self.text.is_empty() {
            Nesting::Brackets
        } else {
            Nesting::Indentation
        }
    }

    /// Reports a definition's mistakes, errors first. A message keeps what it quotes only if that
    /// is safe by this file, or by one of `also_safe`.
    pub fn report(
        &self,
        findings: Findings,
        also_safe: &[&SafeWords],
        diagnostics: &mut Diagnostics,
    ) {
        let errors = findings.errors.into_iter().map(|p| (Severity::Error, p));
        let warnings = findings
            .warnings
            .into_iter()
            .map(|p| (Severity::Warning, p));
        let mut problems: Vec<(Severity, Problem)> = errors.chain(warnings).collect();
        if problems.is_empty() {
            return;
        }
        problems.sort_by_key(|(severity, problem)| (Reverse(*severity), problem.at));
        let unlisted = problems.split_off(problems.len().min(MAX_LISTED));

        let safe = SafeWords::of_definition(&self.tree, self.nesting());
        let sources = [&[&safe], also_safe].concat();
        for (severity, mut problem) in problems {
            problem.message = redact(&problem.message, &sources);
            diagnostics
                .0
                .push(self.diagnostic(severity, problem, &safe));
        }
        if let Some((severity, _)) = unlisted.first() {
            let message = format!("the list of this file's mistakes omits {}", unlisted.len());
            let remedy = "mend those above, and try again";
            let mistake = Mistake {
                severity: *severity,
                ..Mistake::error(message, remedy)
            };
            diagnostics.add(&self.path, None, mistake);
        }
    }

    /// Places a problem in this file. Its message is taken as it is.
    pub fn diagnostic(&self, severity: Severity, problem: Problem, safe: &SafeWords) -> Diagnostic {
        let mut diagnostic = Diagnostic {
            severity,
            file: self.path.clone(),
            place: None,
            message: problem.message,
            remedy: problem.remedy,
        };
        if problem.at != NOWHERE {
            diagnostic.place = Some(excerpt::place(&self.text, problem.at, safe));
        } else if !self.text.is_empty() {
            diagnostic.message += " (in an override)";
        }
        diagnostic
    }

    fn parse(&mut self) -> Result<(), Problem> {
        let content = self.text.trim_start();
        if content.is_empty() {
            return Ok(());
        }
        if content.starts_with("```") {
            return Err(Problem::new(
                self.text.len() - content.len(),
                "this is a Markdown code fence",
                "remove this line, and the closing one",
            ));
        }
        self.tree = match self.nesting() {
            Nesting::Brackets => literal::read_json(&self.text)?,
            Nesting::Indentation => self.parse_yaml()?,
        };
        Ok(())
    }

    fn parse_yaml(&mut self) -> Result<Node, Problem> {
        let problem = match yaml::read(&self.text) {
            Ok(tree) => return Ok(tree),
            Err(problem) => problem,
        };
        // YAML forbids indenting with tabs, but what such a file means is plain.
        let untabbed = indent_with_spaces(&self.text);
        if let Ok(tree) = yaml::read(&untabbed) {
            self.text = untabbed;
            return Ok(tree);
        }
        match self.text.find(":\u{a0}") {
            Some(colon) => Err(Problem::non_breaking_space(colon + 1)),
            None => Err(problem),
        }
    }
}

fn indent_with_spaces(text: &str) -> String {
    let mut spaced = String::new();
    for line in text.split_inclusive('\n') {
        let content = line.trim_start_matches([' ', '\t']);
        let indent = &line[..line.len() - content.len()];
        spaced += &indent.replace('\t', "    ");
        spaced += content;
    }
    spaced
}

/// A file's text, with `\n` for every kind of line end. If the file has none, this reports why.
pub fn read_text(path: &Path, diagnostics: &mut Diagnostics) -> Option<String> {
    let text = read_bytes(path).and_then(|bytes| decode(&bytes));
    text.map_err(|mistake| diagnostics.add(path, None, mistake))
        .ok()
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, Mistake> {
    let unreadable = |cause: io::Error| {
        let remedy = "check its permissions, and where it links to";
        Mistake::error(format!("cannot read this file: {cause}"), remedy)
    };
    // Opening a pipe would wait for ever.
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        let remedy = "move it out of the directory";
        return Err(Mistake::error("this is not a regular file", remedy));
    }
    let mut bytes = Vec::with_capacity(metadata.len().min(MAX_FILE_BYTES) as usize + 1);
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let remedy = "mount large data into the container instead";
        return Err(Mistake::error("this file is larger than 1 MiB", remedy));
    }
    Ok(bytes)
}

fn decode(bytes: &[u8]) -> Result<String, Mistake> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // A tool that adds a byte-order mark may add it to a file that has one.
    let text = text.trim_start_matches('\u{feff}');
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if is_malformed {
        let is_sound = |line: &&str| !line.contains(char::REPLACEMENT_CHARACTER);
        let line = text.lines().take_while(is_sound).count() + 1;
        let message = format!("line {line} is not valid {}", encoding.name());
        return Err(Mistake::error(message, "save the file as UTF-8"));
    }
    Ok(text)
}
