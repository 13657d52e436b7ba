//! What came of the daemon's look at one stack, or at several.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tokio::time::Instant;

use super::scope::Restraint;
use crate::execute::Event;
use crate::input::diagnostic::Diagnostic;
use crate::render::rows::{Row, Status};
use crate::spec::step::is_in_stack;

/// What came of a pass.
#[derive(Default)]
pub struct Pass {
    pub status: Status,
    /// The events of each run that it made.
    pub runs: Vec<Vec<Event>>,
    pub diagnostics: Vec<Diagnostic>,
    pub restraint: Option<Restraint>,
    /// When to look again even if nothing happens.
    pub due: Option<Instant>,
    /// The files outside the directory that definitions depend on.
    pub inputs: BTreeSet<PathBuf>,
}

impl Pass {
    /// Asks for another look at this time, unless one comes sooner.
    pub fn look_again_at(&mut self, time: Option<Instant>) {
        self.due = self.due.into_iter().chain(time).min();
    }

    /// Adds the pass over the next stack. Each has seen the whole node, and only its own drift.
    pub fn add(&mut self, next: Self, stack: &Path) {
        let real = stack.canonicalize().unwrap_or_else(|_| stack.to_owned());
        let is_next = |row: &Row| row.dir.as_ref().is_some_and(|dir| is_in_stack(dir, &real));
        let earlier = std::mem::replace(&mut self.status, next.status).containers;
        for row in earlier
            .into_iter()
            .filter(|row| row.compared && !is_next(row))
        {
            let rows = &mut self.status.containers;
            match rows
                .iter_mut()
                .find(|it| (&it.name, &it.config_id) == (&row.name, &row.config_id))
            {
                Some(newer) => (newer.drift, newer.compared) = (row.drift, true),
                None => rows.push(row),
            }
        }
        self.runs.extend(next.runs);
        self.diagnostics.extend(next.diagnostics);
        self.restraint = self.restraint.take().or(next.restraint);
        self.inputs.extend(next.inputs);
        self.look_again_at(next.due);
    }
}
