//! What a run did, or would do, as built from its events. The serialised names are a public
//! interface.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::Serialize;

use super::commands;
use super::diff::{self, Diff};
use crate::execute::{Completion, Event, Finished, Pull, PullOutcome};
use crate::host::container::short_id;
use crate::input::diagnostic::{Diagnostic, count_errors};
use crate::plan::operation::{Leftover, Operation};
use crate::plan::{Action, Proof, Reason, Summary};
use crate::spec::definition::Kind;
use crate::spec::realm::Realm;
use crate::spec::secrets::Secrets;
use crate::spec::values::When;
use crate::state::HoldReason;

/// How a run is to be shown.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// Whether the run is only a rehearsal.
    pub check: bool,
    pub diff: bool,
    pub secrets: Secrets,
    /// Whose paths and systemd the commands name.
    pub realm: Rc<Realm>,
}

impl View {
    /// That of a real run, without diffs or secrets.
    pub fn plain(realm: &Rc<Realm>) -> Self {
        Self {
            realm: Rc::clone(realm),
            ..Self::default()
        }
    }
}

/// How an entry's turn went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    #[default]
    Ok,
    Failed,
    RolledBack,
    Rescued,
    Skipped,
    Planned,
}

/// One definition, orphan, recovery or image.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Entry {
    pub name: String,
    pub config_id: String,
    pub kind: Option<Kind>,
    pub action: Action,
    pub reason: String,
    pub result: Verdict,
    pub changed: bool,
    pub seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The last lines of the log, or the output of the probe or the exec.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<Diff>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notifies: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<HoldReason>,
    /// What a replacement has to show.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<Proof>,
    /// The ID of an image that is staged, or is taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// The services and scheduled jobs that a staged image would replace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<String>,
}

impl Entry {
    /// The entry for one that has had its turn.
    pub fn of_turn(finished: &Finished, view: &View) -> Self {
        let summary = &finished.summary;
        let mut entry = Self {
            name: summary.name.clone(),
            config_id: summary.config_id.clone(),
            kind: summary.kind,
            action: summary.action,
            reason: summary.reason.to_string(),
            result: verdict(finished, view),
            changed: finished.changed,
            exit_code: finished.exit_code,
            commands: commands::lines(&finished.operations, view.secrets, &view.realm),
            after: edges(summary),
            hold: summary.hold,
            ..Self::default()
        };
        if !view.check {
            entry.seconds = finished.duration.as_secs_f64();
        }
        if let Some(failure) = &finished.failure {
            entry.error = Some(failure.message.clone());
            entry.output.clone_from(&failure.output);
        }
        if finished.completion != Completion::Skipped {
            entry.notifies.clone_from(&summary.notifies);
            entry.gate = summary.proof;
            if view.diff {
                entry.diff = diff::of(summary, view.secrets);
            }
        }
        entry
    }

    /// The entry for an image.
    pub fn of_pull(pull: &Pull, view: &View) -> Self {
        let mut entry = Self {
            name: pull.image.clone(),
            action: Action::Pull,
            reason: Reason::ImageMissing.to_string(),
            changed: pull.error.is_none(),
            seconds: pull.duration.as_secs_f64(),
            error: pull.error.clone(),
            commands: vec![commands::shell(["podman", "pull", &pull.image])],
            ..Self::default()
        };
        entry.add_outcome(&pull.outcome);
        if pull.error.is_some() {
            entry.action = Action::Pull;
            entry.result = Verdict::Failed;
        } else if view.check {
            entry.result = Verdict::Planned;
        }
        entry
    }

    fn add_outcome(&mut self, outcome: &PullOutcome) {
        match outcome {
            PullOutcome::Missing => {}
            PullOutcome::Current => {
                self.action = Action::None;
                self.changed = false;
                self.reason = Reason::UpToDate.to_string();
            }
            PullOutcome::Staged {
                id,
                is_new,
                replaces,
            } => {
                self.changed &= is_new;
                self.reason = format!("the newer image {} is staged", short_id(id));
                if !replaces.is_empty() {
                    self.reason += &format!(", and would replace {}", replaces.join(", "));
                }
                self.image_id = Some(id.clone());
                self.replaces.clone_from(replaces);
            }
            PullOutcome::Taken(id) => {
                self.reason = format!("it takes the staged image {}", short_id(id));
                self.commands = vec![commands::shell(["podman", "tag", id, &self.name])];
                self.image_id = Some(id.clone());
            }
        }
    }

    /// Whether it fails the run.
    pub fn has_failed(&self) -> bool {
        matches!(self.result, Verdict::Failed | Verdict::RolledBack)
    }
}

fn verdict(finished: &Finished, view: &View) -> Verdict {
    match finished.completion {
        Completion::Done if view.check && finished.changed => Verdict::Planned,
        Completion::Done => Verdict::Ok,
        Completion::OnProbation if view.check => Verdict::Planned,
        Completion::OnProbation => Verdict::Ok,
        Completion::Failed => Verdict::Failed,
        Completion::RolledBack => Verdict::RolledBack,
        Completion::Rescued => Verdict::Rescued,
        Completion::Skipped => Verdict::Skipped,
    }
}

fn removes_image(finished: &Finished) -> bool {
    matches!(
        finished.operations[..],
        [Operation::Discard(Leftover::Image(_))]
    )
}

/// The entries that it waits for, each with its condition unless that is success.
fn edges(summary: &Summary) -> Vec<String> {
    let Some(revision) = &summary.revision else {
        return Vec::new();
    };
    let parents = revision.definition.settings.after.0.iter();
    parents
        .map(|parent| match parent.when {
            When::Success => parent.name.clone(),
            when => format!("{} ({when})", parent.name),
        })
        .collect()
}

/// A whole run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub check: bool,
    #[serde(rename = "containers")]
    pub entries: Vec<Entry>,
    /// Pulls and removals of images, each under its image's name.
    pub images: Vec<Entry>,
    #[serde(skip)]
    pub diagnostics: Vec<Diagnostic>,
    pub warnings: Vec<String>,
    /// Failures that belong to no one entry.
    pub errors: Vec<String>,
    pub seconds: f64,
    /// The ID of the plan, for a check of `apply`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_id: Option<String>,
    /// The generation that the run has recorded, and the one that it began from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_generation: Option<u32>,
    /// The generation that a rollback returns to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub returns_to: Option<u32>,
}

impl Report {
    /// The report of a run that had these events.
    pub fn of(events: &[Event], view: View) -> Self {
        let mut report = Self {
            check: view.check,
            ..Self::default()
        };
        let mut places = BTreeMap::new();
        let mut warned = BTreeSet::new();
        for event in events {
            match event {
                Event::Finished(finished) if removes_image(finished) => {
                    report.images.push(Entry::of_turn(finished, &view))
                }
                Event::Identified(id) => report.plan_id = Some(id.clone()),
                Event::ReturningTo(number, _) => report.returns_to = Some(*number),
                Event::Recorded {
                    generation,
                    previous,
                } => {
                    // Several stacks that are applied in turn each record one.
                    if report.generation.replace(*generation).is_none() {
                        report.previous_generation = *previous;
                    }
                }
                Event::Finished(finished) => {
                    places.insert(finished.summary.id(), report.entries.len());
                    report.entries.push(Entry::of_turn(finished, &view));
                }
                Event::Revised(finished) => {
                    if let Some(place) = places.get(&finished.summary.id()) {
                        report.entries[*place] = Entry::of_turn(finished, &view);
                    }
                }
                Event::Pulled(pull) => report.images.push(Entry::of_pull(pull, &view)),
                Event::Warning(warning) => {
                    if warned.insert(warning) {
                        report.warnings.push(warning.clone());
                    }
                }
                Event::Error(error) => {
                    if report.errors.last() != Some(error) {
                        report.errors.push(error.clone());
                    }
                }
                Event::Began { .. }
                | Event::Advanced { .. }
                | Event::Ended { .. }
                | Event::Probation { .. }
                | Event::Progress(_) => {}
            }
        }
        report
    }

    /// The report of a run that could not begin.
    pub fn of_error(error: String) -> Self {
        Self {
            errors: vec![error],
            ..Self::default()
        }
    }

    /// The images, and then the other entries.
    pub fn all_entries(&self) -> impl Iterator<Item = &Entry> {
        self.images.iter().chain(&self.entries)
    }

    /// Whether anything changed, or would.
    pub fn changed(&self) -> bool {
        self.all_entries().any(|entry| entry.changed)
    }

    /// Whether the files have an error.
    pub fn has_bad_input(&self) -> bool {
        count_errors(&self.diagnostics) > 0
    }

    /// Whether the run failed, for any reason.
    pub fn failed(&self) -> bool {
        self.has_bad_input() || !self.errors.is_empty() || self.all_entries().any(Entry::has_failed)
    }
}
