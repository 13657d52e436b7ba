//! One file, as people save them, read into a tree.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Diagnostics, excerpt};
use crate::input::diagnostic::{Diagnostic, Severity};
use crate::spec::settings::Findings;
use crate::syntax::{NOWHERE, Node, Problem, Value, literal, yaml};

pub const MAX_FILE_BYTES: u64 = 1 << 20;

pub struct Source {
    path: PathBuf,
    text: String,
    pub tree: Node,
}

impl Source {
    pub fn read(path: &Path, diagnostics: &mut Diagnostics) -> Option<Self> {
        let text = read_text(path)
            .map_err(|(message, remedy)| diagnostics.error(path, message, remedy))
            .ok()?;
        let mut source = Self {
            path: path.to_owned(),
            text,
            tree: Node::unplaced(Value::Null),
        };
        match source.parse() {
            Ok(tree) if tree.is_null() => diagnostics.error(
                path,
                "this file is empty",
                "write a definition in it, or delete it",
            ),
            Ok(tree) => return Some(Self { tree, ..source }),
            Err(problem) => diagnostics
                .0
                .push(source.diagnostic(Severity::Error, problem)),
        }
        None
    }

    fn parse(&mut self) -> Result<Node, Problem> {
        if self.text.trim().is_empty() {
            return Ok(Node::unplaced(Value::Null));
        }
        if let Some(at) = self
            .text
            .find("```")
            .filter(|at| self.text[..*at].trim().is_empty())
        {
            return Err(Problem::new(
                at,
                "this is a Markdown code fence",
                "remove this line, and the closing one",
            ));
        }
        if self
            .path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
        {
            return literal::read_json(&self.text);
        }
        yaml::read(&self.text).or_else(|problem| {
            // YAML forbids indenting with tabs, but what such a file means is plain.
            let untabbed = self.text.split_inclusive('\n').map(|line| {
                let (indent, rest) =
                    line.split_at(line.len() - line.trim_start_matches([' ', '\t']).len());
                indent.replace('\t', "    ") + rest
            });
            let text: String = untabbed.collect();
            let pasted = self
                .text
                .find(":\u{a0}")
                .map(|at| Problem::non_breaking_space(at + 1));
            let tree = yaml::read(&text).map_err(|_| pasted.unwrap_or(problem))?;
            self.text = text;
            Ok(tree)
        })
    }

    pub fn report(&self, findings: Findings, diagnostics: &mut Diagnostics) {
        let errors = findings
            .errors
            .into_iter()
            .map(|problem| (Severity::Error, problem));
        let mut all: Vec<_> = errors
            .chain(
                findings
                    .warnings
                    .into_iter()
                    .map(|p| (Severity::Warning, p)),
            )
            .collect();
        all.sort_by_key(|(severity, problem)| (std::cmp::Reverse(*severity), problem.at));
        // Each excerpt reads the whole file, and nobody reads a thousand of them.
        const MOST: usize = 100;
        diagnostics.0.extend(
            all.into_iter()
                .take(MOST)
                .map(|(severity, problem)| self.diagnostic(severity, problem)),
        );
    }

    pub fn diagnostic(&self, severity: Severity, problem: Problem) -> Diagnostic {
        let (place, message) = match problem.at {
            NOWHERE => (None, format!("{} (in an override)", problem.message)),
            at => (Some(excerpt::place(&self.text, at)), problem.message),
        };
        Diagnostic {
            severity,
            file: self.path.clone(),
            place,
            message,
            remedy: problem.remedy,
        }
    }
}

fn read_text(path: &Path) -> Result<String, (String, &'static str)> {
    let unreadable = |cause| {
        (
            format!("cannot read this file: {cause}"),
            "check its permissions, and where it links to",
        )
    };
    // Opening a pipe would wait for ever.
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err((
            "this is not a regular file".to_owned(),
            "move it out of the directory",
        ));
    }
    let mut bytes = Vec::with_capacity(metadata.len().min(MAX_FILE_BYTES) as usize + 1);
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err((
            "this file is larger than 1 MiB".to_owned(),
            "mount large data into the container instead",
        ));
    }
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(
            &rest
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(unit)
                .collect::<Vec<_>>(),
        )
        .map_err(|_| 1)
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        all => str::from_utf8(all).map(str::to_owned).map_err(|error| {
            1 + all[..error.valid_up_to()]
                .iter()
                .filter(|byte| **byte == b'\n')
                .count()
        }),
    };
    let text = text.map_err(|line| {
        (
            format!("line {line} is not valid UTF-8"),
            "save the file as UTF-8",
        )
    })?;
    Ok(text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}
