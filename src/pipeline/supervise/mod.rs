//! One pass of the daemon: which steps follow their files, which are only healed, and what must rest.

mod memory;
mod scope;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use memory::Memory;
use tokio::time::Instant;

use super::{Request, survey};
use crate::execute;
use crate::host::container::Health;
use crate::host::{Node, Result, WritableNode};
use crate::input::diagnostic::Diagnostic;
use crate::input::{self, Selection};
use crate::model::record::{Hold, HoldReason, Record, StepRecord};
use crate::model::report::{Action, Entry, Report, Verdict};
use crate::model::snapshot::Snapshot;
use crate::model::status::Status;
use crate::observe::{self, inputs};
use crate::plan::operation::{self, Operation, Target};
use crate::plan::{self, holds, orphans};
use crate::spec::fingerprint::sha256;
use crate::spec::step::{Mode, Step, step_number};
use crate::spec::values::OnUnhealthy;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum DaemonMode {
    /// Apply the files
    Converge,
    /// Restore what was last applied, and only report newer files
    Heal,
    /// Change nothing
    Report,
}

pub struct Supervisor {
    pub selection: Selection,
    pub mode: Option<DaemonMode>,
    memory: Memory,
}

#[derive(Default)]
pub struct Pass {
    pub status: Status,
    pub reports: Vec<Report>,
    pub diagnostics: Vec<Diagnostic>,
    /// Why the daemon is doing less than it might.
    pub restraint: Option<&'static str>,
    /// When to look again even if nothing happens.
    pub due: Option<Instant>,
    /// Files outside the directory that definitions depend on.
    pub inputs: BTreeSet<PathBuf>,
}

impl Supervisor {
    pub fn new(selection: Selection, mode: Option<DaemonMode>) -> Self {
        Self {
            selection,
            mode,
            memory: Memory::default(),
        }
    }

    pub fn forget_failures(&mut self) {
        self.memory.forget_failures();
    }

    /// `acted` is called after each change and before the next look, so that the events it caused can be dropped.
    /// `None` if the daemon was told to stop before it had seen the node.
    pub async fn pass(
        &mut self,
        request: &Request,
        files_are_whole: bool,
        acted: impl Fn(),
    ) -> Result<Option<Pass>> {
        let (lock, _) = request.lock("a pass").await?;
        let began = Instant::now();
        let (node, loaded) = (
            Node::connect(&request.access).await?,
            input::load(&self.selection),
        );
        let (state, is_usable) = (node.store.load()?, loaded.is_valid() && files_are_whole);
        let mut pass = Pass {
            diagnostics: loaded.diagnostics,
            ..Pass::default()
        };
        let files = if is_usable { loaded.steps } else { Vec::new() };
        let surveyed = survey::as_last_applied(&files, &state);
        let mut followed: Vec<Step> = files
            .into_iter()
            .filter(|step| self.follows_files(step, &state))
            .collect();
        let is_at_odds = followed
            .extract_if(.., |step| self.is_at_odds(step, &state))
            .count()
            > 0;
        for step in &mut followed {
            let as_applied = surveyed.iter().find(|other| other.dir == step.dir);
            (step.mode, step.config_id) =
                (Mode::Converge, as_applied.unwrap_or(step).config_id.clone());
        }
        pass.inputs = followed.iter().flat_map(input_paths).collect();

        let observed = [surveyed.as_slice(), &followed].concat();
        let Some(first_look) = request
            .interrupt
            .unless(observe::observe(&node, &observed))
            .await
        else {
            return Ok(None);
        };
        let mut snapshot = first_look?;
        pass.restraint = self.restraint(&snapshot);
        if pass.restraint.is_none() {
            let look_again = async || {
                acted();
                observe::observe(&node, &observed).await
            };
            snapshot = self
                .act(
                    &node.writable(&lock),
                    &followed,
                    snapshot,
                    request,
                    look_again,
                    &mut pass,
                )
                .await?;
        }
        drop(lock);
        pass.restraint = (pass.restraint)
            .or((!is_usable)
                .then_some("the files are missing, broken or half-written, and are not applied"))
            .or(is_at_odds.then_some(
                "a step is only healed: `apply` was given other options than the daemon",
            ));
        pass.due = pass
            .due
            .into_iter()
            .chain(self.memory.next_deadline(began))
            .min();
        pass.status = survey::status(&node, &surveyed, &snapshot).await?;
        Ok(Some(pass))
    }

    /// Follows the files, heals, and restarts the unhealthy. Gives the node as it is afterwards.
    async fn act(
        &mut self,
        node: &WritableNode<'_>,
        followed: &[Step],
        mut snapshot: Snapshot,
        request: &Request,
        look_again: impl AsyncFn() -> Result<Snapshot>,
        pass: &mut Pass,
    ) -> Result<Snapshot> {
        let is_unsettled = |steps: &[Step], snapshot: &Snapshot| {
            plan::plan(steps, snapshot, None).report.changed()
        };
        if let Err(error) = notice_starts(node, &mut snapshot) {
            tracing::warn!("{error}");
        }
        // Orphans go first, or a renamed file would run twice. So their grace holds the other files back too.
        let orphans = followed
            .iter()
            .flat_map(|step| orphans::find(step, &snapshot))
            .map(|orphan| orphan.name);
        pass.due = self.memory.end_of_grace(orphans.collect());
        self.memory.notice_files(signature(followed, &snapshot));
        if pass.due.is_none() && self.memory.may_converge() && needs_run(followed, &snapshot) {
            let report = execute::apply(node, followed, request).await?;
            self.memory.converged(&report);
            self.learn(node, report, pass)?;
            snapshot = look_again().await?;
        }
        let healed = self.healing_steps(followed, &snapshot);
        if is_unsettled(&healed, &snapshot) && !request.interrupt.is_requested() {
            self.learn(node, execute::apply(node, &healed, request).await?, pass)?;
            snapshot = look_again().await?;
        }
        let unhealthy = self.unhealthy(&snapshot);
        if !unhealthy.is_empty() {
            self.learn(
                node,
                execute::operate(node, snapshot, Operation::Restart, unhealthy, request).await,
                pass,
            )?;
            snapshot = look_again().await?;
        }
        // Something else may have happened while the pass's own events were being dropped.
        if pass.reports.iter().any(Report::changed)
            && ((self.memory.may_converge() && is_unsettled(followed, &snapshot))
                || is_unsettled(&self.healing_steps(followed, &snapshot), &snapshot))
        {
            pass.due = Some(Instant::now() + Duration::from_secs(1));
        }
        Ok(snapshot)
    }

    /// What was last applied, less what is resting and what is about to be an orphan.
    fn healing_steps(&self, followed: &[Step], snapshot: &Snapshot) -> Vec<Step> {
        let mut state = snapshot.state.clone();
        state
            .records
            .retain(|name, _| !self.memory.is_resting(name) && !self.memory.is_orphan(name));
        let is_selected = |name: &String| {
            followed
                .iter()
                .all(|step| !step.names.contains(name) || step.definition(name).is_some())
        };
        state.records.retain(|name, _| is_selected(name));
        let mut applied: Vec<&StepRecord> = state
            .steps
            .iter()
            .filter(|applied| self.is_in_scope(&applied.dir, &state))
            .collect();
        applied.sort_by_key(|applied| (step_number(&applied.dir), &applied.dir));
        applied
            .into_iter()
            .map(|applied| Step::from_records(applied, &state))
            .collect()
    }

    fn unhealthy(&self, snapshot: &Snapshot) -> Vec<Target> {
        let asks_for_restart = |container: &&crate::host::container::Container| {
            let record = snapshot
                .record_of(container)
                .filter(|record| self.is_in_scope(&record.dir, &snapshot.state));
            let unit = snapshot.unit(
                &container
                    .labels
                    .flavor
                    .map(|flavor| flavor.unit(&container.name))
                    .unwrap_or_default(),
            );
            record.is_some_and(|record| {
                record.definition.settings.on_unhealthy == Some(OnUnhealthy::Restart)
            }) && holds::by_other_means(&unit, Some(container), record).is_none()
                && !self.memory.is_resting(&container.name)
        };
        let sick = snapshot
            .containers
            .values()
            .filter(|container| container.health == Health::Unhealthy)
            .filter(asks_for_restart);
        let targets =
            sick.map(|container| operation::plan(Operation::Restart, &container.name, snapshot));
        let explain = |target: Target| Target {
            entry: Entry {
                reason: "it is unhealthy".to_owned(),
                ..target.entry
            },
            ..target
        };
        targets
            .filter(|target| target.entry.action == Action::Restart)
            .map(explain)
            .collect()
    }

    fn learn(&mut self, node: &WritableNode<'_>, report: Report, pass: &mut Pass) -> Result<()> {
        let state = node.read.store.load()?;
        for entry in report
            .entries
            .iter()
            .filter(|entry| entry.changed || entry.has_failed())
        {
            let file_digest = state
                .record(&entry.config_id, &entry.name)
                .map(|record| record.definition.file_digest.clone());
            if self.memory.is_flapping_after(entry, file_digest.clone()) {
                node.store.save(&Hold {
                    name: entry.name.clone(),
                    reason: HoldReason::Flapping,
                    file_digest,
                    attempt: None,
                })?;
            }
        }
        pass.reports.push(report);
        Ok(())
    }
}

/// A service that is up again, by whatever means, is neither stopped nor owed a start.
fn notice_starts(node: &WritableNode<'_>, snapshot: &mut Snapshot) -> Result<()> {
    let is_paid =
        |record: &&Record| record.is_start_owed && holds::is_up(&record.definition.name, snapshot);
    let paid = snapshot
        .state
        .all_records()
        .filter(is_paid)
        .map(|record| Record {
            is_start_owed: false,
            ..record.clone()
        });
    for record in paid.collect::<Vec<_>>() {
        node.store.save(&record)?;
        snapshot.state.insert(record);
    }
    let lifted: Vec<Hold> = snapshot
        .state
        .holds
        .values()
        .filter(|hold| holds::is_lifted(hold, snapshot))
        .cloned()
        .collect();
    for hold in lifted {
        snapshot.state.holds.remove(&hold.name);
        match hold.after_start() {
            Some(rest) => {
                node.store.save(&rest)?;
                snapshot.state.holds.insert(hold.name, rest);
            }
            None => node.store.delete(&hold)?,
        }
    }
    Ok(())
}

/// Whether an apply would change the node or its records.
fn needs_run(steps: &[Step], snapshot: &Snapshot) -> bool {
    let plan::Plan {
        report, outcome, ..
    } = plan::plan(steps, snapshot, None);
    let is_recorded = |entry: &Entry| {
        let wanted = steps
            .iter()
            .filter(|step| step.config_id == entry.config_id)
            .find_map(|step| step.definition(&entry.name));
        let applied = snapshot
            .state
            .record(&entry.config_id, &entry.name)
            .map(|record| &record.definition);
        let has_stale_hold = snapshot.state.holds.contains_key(&entry.name);
        entry.hold.is_some()
            || entry.result == Verdict::Skipped
            || (applied == wanted && !has_stale_hold)
    };
    let has_orphans = outcome.state.all_records().count() < snapshot.state.all_records().count();
    let has_moved = steps.iter().any(|step| {
        snapshot
            .state
            .steps
            .iter()
            .any(|applied| applied.has_moved_to(step))
    });
    report.changed()
        || report.failed()
        || has_orphans
        || has_moved
        || !report.entries.iter().all(is_recorded)
}

/// Changes when there is something new to try.
fn signature(steps: &[Step], snapshot: &Snapshot) -> String {
    let entries = steps.iter().flat_map(|step| {
        step.definitions
            .iter()
            .map(move |definition| (step, definition))
    });
    let parts = entries.map(|(step, d)| {
        format!(
            "{} {} {:?}",
            d.name,
            d.file_digest,
            snapshot.inputs(step, d).digests(d, &step.options)
        )
    });
    sha256(format!(
        "{}{:?}",
        parts.collect::<String>(),
        snapshot.images
    ))
}

fn input_paths(step: &Step) -> Vec<PathBuf> {
    let of = |definition: &crate::spec::definition::Definition| {
        let named = definition
            .settings
            .env_file
            .iter()
            .chain(&definition.settings.watch)
            .map(|path| PathBuf::from(&path.0));
        named
            .chain(
                inputs::hashed_paths(step, definition)
                    .into_iter()
                    .filter(|_| step.options.config_hash),
            )
            .collect::<Vec<_>>()
    };
    step.definitions.iter().flat_map(of).collect()
}
