//! The files of one project. Their positions follow each other, so that a tree which is merged from
//! several files still knows where each of its parts was written.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::input::diagnostic::{Diagnostic, Diagnostics, Severity};
use crate::input::excerpt;
use crate::input::safe_words::{SafeWords, redact};
use crate::input::source::read_text;
use crate::spec::secrets::names_a_password;
use crate::spec::settings::Findings;
use crate::syntax::{NOWHERE, Node, Problem, Value, yaml};

/// With `include` and `extends`, a few small files could otherwise stand for millions.
const MAX_READS: usize = 1000;
const MAX_LISTED: usize = 100;

/// The keys whose values a diagnostic may show.
const PUBLIC_KEYS: &str = "\
    aliases build cap_add cap_drop condition configs container_name context cpus depends_on devices dns dockerfile driver \
    env_file expose extends file gateway healthcheck image include interval ipv4_address links mem_limit memory name \
    network_mode networks path ports profiles published pull_policy restart retries schedule secrets security_opt service \
    shm_size source start_period stop_grace_period stop_signal subnet target timeout tmpfs type user volumes working_dir";

struct Text {
    path: PathBuf,
    start: usize,
    text: String,
}

/// What has been read, and what is wrong with it.
#[derive(Default)]
pub struct Texts {
    texts: Vec<Text>,
    safe: SafeWords,
    findings: Findings,
    unreadable: Diagnostics,
    /// Every file that was read or looked for.
    pub paths: BTreeSet<PathBuf>,
}

impl Texts {
    /// A file's text, and the position of its start. `named_at` is where another file names it.
    pub fn read(&mut self, path: &Path, named_at: usize) -> Option<(String, usize)> {
        self.paths.insert(path.to_owned());
        if named_at != NOWHERE && !path.exists() {
            self.error(
                named_at,
                format!("there is no file {}", path.display()),
                "create it, or correct the path",
            );
            return None;
        }
        if self.texts.len() >= MAX_READS {
            self.error(
                named_at,
                format!("the project reads more than {MAX_READS} files"),
                "include fewer",
            );
            return None;
        }
        let text = read_text(path, &mut self.unreadable)?;
        let start = self
            .texts
            .last()
            .map_or(0, |last| last.start + last.text.len() + 1);
        self.texts.push(Text {
            path: path.to_owned(),
            start,
            text: text.clone(),
        });
        Some((text, start))
    }

    /// The documents of a YAML file.
    pub fn read_yaml(&mut self, path: &Path, named_at: usize) -> Vec<Node> {
        let Some((text, start)) = self.read(path, named_at) else {
            return Vec::new();
        };
        match yaml::read_compose(&text, start) {
            Ok(documents) => {
                documents.iter().for_each(|it| self.allow_words(it, false));
                documents
            }
            Err(problem) => {
                self.error(problem.at, redact(&problem.message, &[]), problem.remedy);
                Vec::new()
            }
        }
    }

    fn allow_words(&mut self, node: &Node, is_public: bool) {
        match &node.value {
            Value::Map(members) => {
                for member in members {
                    self.safe.allow_identifier(&member.key);
                    if names_a_password(&member.key)
                        && member.value.scalar().is_some()
                        && member.key != "secrets"
                    {
                        self.safe.add_secret(&member.value);
                    }
                    self.allow_words(
                        &member.value,
                        PUBLIC_KEYS.split(' ').any(|key| key == member.key),
                    );
                }
            }
            Value::List(items) => items.iter().for_each(|it| self.allow_words(it, is_public)),
            _ if is_public => self.safe.add_plain(node),
            _ => {}
        }
    }

    /// Adds a mistake that stops the run. Its message must hold no value of a variable.
    pub fn error(&mut self, at: usize, message: impl Into<String>, remedy: impl Into<String>) {
        self.findings.errors.push(Problem::new(at, message, remedy));
    }

    /// The same for one that does not.
    pub fn warn(&mut self, at: usize, message: impl Into<String>, remedy: impl Into<String>) {
        self.findings
            .warnings
            .push(Problem::new(at, message, remedy));
    }

    /// Adds what the rules for definitions have found, which may quote any value.
    pub fn add(&mut self, findings: Findings) {
        for problem in findings.errors {
            self.error(
                problem.at,
                redact(&problem.message, &[&self.safe]),
                problem.remedy,
            );
        }
        for problem in findings.warnings {
            self.warn(
                problem.at,
                redact(&problem.message, &[&self.safe]),
                problem.remedy,
            );
        }
    }

    /// Whether any mistake so far is an error.
    pub fn has_errors(&self) -> bool {
        !self.findings.errors.is_empty() || self.unreadable.has_errors()
    }

    /// Places every mistake in its file. One that has no place is put down to `main`.
    pub fn report(self, main: &Path, to: &mut Diagnostics) {
        to.0.extend(self.unreadable.0);
        for (severity, mut problems) in [
            (Severity::Error, self.findings.errors),
            (Severity::Warning, self.findings.warnings),
        ] {
            // An anchor, `extends` and replicas each repeat a mistake.
            problems.sort_by(|a, b| (a.at, &a.message).cmp(&(b.at, &b.message)));
            problems.dedup();
            for Problem {
                at,
                message,
                remedy,
            } in problems.into_iter().take(MAX_LISTED)
            {
                let found = self
                    .texts
                    .iter()
                    .rfind(|it| it.start <= at && at != NOWHERE);
                let diagnostic = Diagnostic {
                    severity,
                    file: found.map_or(main, |it| &it.path).to_owned(),
                    place: found.map(|it| excerpt::place(&it.text, at - it.start, &self.safe)),
                    message,
                    remedy,
                };
                // `.env` is often an `env_file` too, and so is read twice.
                if !to.0.contains(&diagnostic) {
                    to.0.push(diagnostic);
                }
            }
        }
    }
}
