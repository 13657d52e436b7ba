//! Walks the steps over a copy of the snapshot, as a run in which nothing fails would.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::path::PathBuf;

use chrono::TimeDelta;

use super::describe::{self, View};
use super::orphans;
use super::removal::Removal;
use super::swaps::{self, Twins};
use super::walk::{Ending, Turn, Walk};
use super::{Decision, decide, holds, replacement};
use crate::host::container::{ConfigData, Container, ContainerState, Labels};
use crate::host::unit::{Unit, UnitState};
use crate::model::record::{Notification, Outcome};
use crate::model::report::{Action, Entry, Report, Verdict};
use crate::model::snapshot::Snapshot;
use crate::spec::definition::{Definition, Kind};
use crate::spec::names::{NEW_TWIN, OLD_TWIN};
use crate::spec::step::{Mode, Step};

pub struct Plan {
    pub report: Report,
    /// The missing images that the run may need, each with its auth file.
    pub pulls: BTreeMap<String, Option<PathBuf>>,
    /// The node as the run would leave it.
    pub outcome: Snapshot,
}

/// `view` is `None` when nobody will read the commands and diffs.
pub fn plan(steps: &[Step], snapshot: &Snapshot, view: Option<View>) -> Plan {
    let mut simulation = Simulation {
        steps,
        view,
        followed: BTreeSet::new(),
        plan: Plan {
            report: Report {
                check: true,
                ..Report::default()
            },
            pulls: BTreeMap::new(),
            outcome: snapshot.clone(),
        },
    };
    simulation.recover();
    for step in steps {
        if simulation.step(step).is_break() {
            break;
        }
    }
    let mut plan = simulation.plan;
    let pull = |image: &String| {
        describe::pull_entry(image).planned(vec![describe::shell(["podman", "pull", image])])
    };
    plan.report.images = plan.pulls.keys().map(pull).collect();
    plan
}

struct Simulation<'a> {
    steps: &'a [Step],
    view: Option<View>,
    /// Services that were replaced before their turn, with one that they share with.
    followed: BTreeSet<String>,
    plan: Plan,
}

impl Simulation<'_> {
    fn recover(&mut self) {
        let (Some(first), node) = (self.steps.first(), &mut self.plan.outcome) else {
            return;
        };
        for recovery in swaps::interrupted(self.steps, first.flavor(), node) {
            self.plan.report.entries.push(
                recovery
                    .entry(node)
                    .planned(describe::recovery(&recovery, node)),
            );
            for name in &recovery.names {
                let twins = Twins::of(name, recovery.flavor, node);
                let kept = if recovery.resumes {
                    twins.current
                } else {
                    twins.old.or(twins.current)
                };
                node.containers.retain(|other, _| {
                    ![NEW_TWIN, OLD_TWIN]
                        .iter()
                        .any(|ending| *other == format!("{name}{ending}"))
                });
                let Some(mut kept) = kept else { continue };
                if let Some(unit) = node
                    .units
                    .get_mut(&recovery.flavor.unit(name))
                    .filter(|unit| unit.enabled)
                {
                    (unit.state, kept.state) = (UnitState::Active, ContainerState::Running);
                }
                node.containers.insert(
                    name.clone(),
                    Container {
                        name: name.clone(),
                        ..kept
                    },
                );
            }
        }
    }

    /// Breaks if later steps must wait.
    fn step(&mut self, step: &Step) -> ControlFlow<()> {
        let has_kept = !self.remove_orphans(step).is_empty();
        // A check shows all that it can, past a conflict too. The daemon must know what would really be done.
        let keep_going = step.mode != Mode::Converge || step.options.keep_going;
        let mut walk = Walk::new(&step.graph, keep_going);
        while let Some(turn) = walk.next_turn() {
            match turn {
                Turn::Run(index) => {
                    let ending = self.entry(
                        step,
                        &step.definitions[index],
                        walk.trigger_reason(index, step).as_deref(),
                    );
                    walk.end(index, ending);
                }
                Turn::Skip(index, ending) => {
                    let definition = &step.definitions[index];
                    // A rescue's image is pulled now too: when it is needed, the registry may be what failed.
                    self.need_image(definition);
                    let reason = walk.skip_reason(index, ending, step);
                    let entry = Decision {
                        reason,
                        ..Decision::default()
                    }
                    .entry(step, definition);
                    self.plan.report.entries.push(Entry {
                        result: Verdict::Skipped,
                        ..entry
                    });
                }
            }
        }
        if has_kept {
            self.remove_orphans(step)
                .into_iter()
                .for_each(|warning| self.plan.report.warn(warning));
        }
        self.flush(step);
        if walk.is_withheld() && !keep_going {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    /// Says why it keeps any.
    fn remove_orphans(&mut self, step: &Step) -> Vec<String> {
        let orphans = orphans::sort_out(step, &self.plan.outcome);
        orphans
            .due
            .iter()
            .for_each(|orphan| self.remove(orphan, orphans::reason(step, orphan)));
        orphans.warnings
    }

    fn remove(&mut self, removal: &Removal, reason: &str) {
        let node = &mut self.plan.outcome;
        if removal.is_visible() {
            let diff = self
                .view
                .and_then(|view| describe::removal_diff(removal, node, view));
            self.plan.report.entries.push(Entry {
                diff,
                ..removal.entry(reason).planned(describe::removal(removal))
            });
        }
        removal
            .container
            .iter()
            .for_each(|container| drop(node.containers.remove(&container.name)));
        removal
            .unit
            .iter()
            .for_each(|unit| drop(node.units.remove(unit)));
        node.state.remove(&removal.config_id, &removal.name);
    }

    fn flush(&mut self, step: &Step) {
        for handler in step
            .graph
            .handlers
            .iter()
            .map(|index| &step.definitions[*index])
            .filter(|_| step.mode != Mode::Heal)
        {
            let notifiers = self
                .plan
                .outcome
                .state
                .notifiers(&step.config_id, &handler.name);
            if !notifiers.is_empty() {
                self.entry(step, handler, Some(&describe::notified_by(&notifiers)));
                self.plan.outcome.state.set_notification(Notification::new(
                    step,
                    handler,
                    Default::default(),
                ));
            }
        }
    }

    fn entry(&mut self, step: &Step, definition: &Definition, trigger: Option<&str>) -> Ending {
        if definition.kind() == Kind::Flush {
            self.flush(step);
            return Ending::Succeeded { changed: false };
        }
        let decision = decide(step, definition, &self.plan.outcome, trigger);
        let is_swap = decision.action == Action::Replace;
        let followers = if is_swap {
            swaps::followers(
                &definition.name,
                self.steps,
                step.flavor(),
                &self.plan.outcome,
            )
        } else {
            Vec::new()
        };
        let has_followed = self.followed.remove(&definition.name);
        if has_followed && decision.action == Action::None {
            return Ending::Succeeded { changed: true };
        }
        self.take(step, definition, &decision);
        for name in &followers {
            if let Some(home) = swaps::home_of(
                name,
                (step, &definition.name),
                self.steps,
                &self.plan.outcome,
            ) && let Some(follower) = home.definition(name)
            {
                let is_outdated = |e: &Entry| {
                    !e.changed
                        && !e.has_failed()
                        && e.name == *name
                        && e.config_id == home.config_id
                };
                self.plan.report.entries.retain(|entry| !is_outdated(entry));
                self.followed.insert(name.clone());
                self.take(
                    &home,
                    follower,
                    &replacement(&home, follower, &self.plan.outcome, &definition.name),
                );
            }
        }
        match decision.action {
            Action::Conflict => Ending::Failed,
            _ => holds::ending(step, definition, &decision, &self.plan.outcome).unwrap_or(
                Ending::Succeeded {
                    changed: decision.changes_something(),
                },
            ),
        }
    }

    fn need_image(&mut self, definition: &Definition) {
        if let Some(image) = definition
            .image()
            .filter(|image| !self.plan.outcome.images.contains_key(*image))
        {
            self.plan.pulls.insert(
                image.to_owned(),
                definition
                    .settings
                    .authfile
                    .as_ref()
                    .map(|path| path.0.clone().into()),
            );
        }
    }

    fn take(&mut self, step: &Step, definition: &Definition, decision: &Decision) {
        let mut entry = decision.entry(step, definition);
        if decision.action == Action::Conflict {
            entry = entry.failed(&decision.reason);
        } else if decision.changes_something() {
            entry = entry.planned(Vec::new());
            self.view.iter().for_each(|view| {
                view.illustrate(&mut entry, step, definition, decision, &self.plan.outcome)
            });
        }
        self.plan.report.entries.push(entry);
        decision
            .warning
            .iter()
            .for_each(|warning| self.plan.report.warn(warning.clone()));
        if decision.creates_container() && step.mode != Mode::Heal {
            self.need_image(definition);
        }
        if decision.changes_something() || decision.action == Action::Adopt {
            assume_success(step, definition, decision, &mut self.plan.outcome);
        }
    }
}

fn assume_success(step: &Step, definition: &Definition, decision: &Decision, node: &mut Snapshot) {
    for handler in decision.handlers(step, definition) {
        let mut notifiers = node.state.notifiers(&step.config_id, &handler.name);
        notifiers.insert(definition.name.clone());
        node.state
            .set_notification(Notification::new(step, handler, notifiers));
    }
    let (name, kind) = (&definition.name, definition.kind());
    let is_first_run = !node.containers.contains_key(name);
    if decision.creates_container() {
        node.now += TimeDelta::nanoseconds(1);
        let labels = Labels {
            flavor: Some(step.flavor()),
            config_id: step.config_id.clone(),
            config_data: ConfigData::Fingerprint(decision.fingerprint.clone()),
            config_hash: decision.config_hash.clone(),
            ..Labels::default()
        };
        let image_id = definition
            .image()
            .and_then(|image| node.images.get(image))
            .cloned()
            .unwrap_or_default();
        let id = format!("planned at {:?}", node.now);
        node.containers.insert(
            name.clone(),
            Container {
                id,
                name: name.clone(),
                image_id,
                created: node.now,
                labels,
                ..Container::default()
            },
        );
    }

    let subject = if kind == Kind::Exec {
        definition.target().unwrap_or_default()
    } else {
        name
    };
    let Some(container) = node.containers.get_mut(subject) else {
        return;
    };
    let mut outcome = Some(Outcome::Succeeded);
    match kind {
        Kind::Service => {
            if !container.is_live() || decision.is_cut_off {
                // Later than any real tick, and than any that was planned before it.
                node.now += TimeDelta::nanoseconds(1);
                container.start_tick = node.now.timestamp_nanos_opt().map(i64::unsigned_abs);
            }
            (container.state, outcome) = (ContainerState::Running, None);
            let unit = node.units.entry(step.flavor().unit(name)).or_default();
            let (text, has_legacy_timer) = (
                decision.unit.text.clone().or(unit.text.take()),
                unit.has_legacy_timer && !decision.unit.remove_legacy_timer,
            );
            *unit = Unit {
                text,
                has_legacy_timer,
                enabled: true,
                state: UnitState::Active,
                ..Unit::default()
            };
            node.ordered_scopes
                .extend(decision.unit.order_scope.then(|| container.id.clone()));
        }
        Kind::Job if decision.action != Action::Adopt => {
            let code = definition
                .settings
                .exit_codes
                .first()
                .or(step.options.valid_exit_codes.first());
            (container.state, container.exit_code) =
                (ContainerState::Exited, code.copied().unwrap_or(0).into());
            node.units
                .retain(|unit, _| !decision.unit.remove || *unit != step.flavor().unit(name));
        }
        _ => {}
    }
    let record = decision.record(step, definition, container, outcome);
    for superseded in node.state.superseded_by(&record, is_first_run) {
        node.state.remove(&superseded.config_id, name);
    }
    node.state.insert(record);
    if kind == Kind::Job && definition.settings.remove {
        node.containers.remove(name);
    }
}
