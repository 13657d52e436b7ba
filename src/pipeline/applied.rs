//! The directories that were applied, read again as they were read then.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use crate::input::diagnostic::Severity;
use crate::input::{self, Loaded, Selection};
use crate::render::diagnostic;
use crate::render::rows::Refused;
use crate::spec::options::Options;
use crate::spec::realm::Realm;
use crate::spec::step::{Asker, Goal, Step, is_inline, step_number};
use crate::state::stacks::{StackName, Stacks, applied_from};
use crate::state::{FrontEnd, State, StepRecord};

/// The stacks below a directory from which nothing was applied itself, if there are any.
pub fn stacks_below(dir: &Path, state: &State) -> Option<Stacks> {
    if !applied_from(dir, &state.steps).is_empty() {
        return None;
    }
    Stacks::named(&StackName::Dir(dir.to_owned()), state).ok()
}

/// The entries that a step has applied, or has tried to.
fn names_on_node(applied: &StepRecord, state: &State) -> BTreeSet<String> {
    let records = state
        .all_records()
        .filter(|it| state.step_of(it) == Some(applied));
    let mut names: BTreeSet<String> = records.map(|record| record.name().to_owned()).collect();
    let undone = state.incidents.values().filter(|it| it.dir == applied.dir);
    names.extend(undone.map(|incident| incident.name.clone()));
    names
}

/// Where a step's files are now. A step has none if its directory is gone, or if nothing of the
/// step is left on the node.
pub fn present_dir<'a>(applied: &'a StepRecord, state: &State) -> Option<&'a Path> {
    let link = applied.link.as_deref().filter(|link| link.is_dir());
    let dir = link.unwrap_or(&applied.dir);
    let is_present = !is_inline(dir) && dir.is_dir() && !names_on_node(applied, state).is_empty();
    is_present.then_some(dir)
}

/// What reads these steps again, and then the steps that have since been added to their trees.
pub(super) fn selections(
    applied: &[&StepRecord],
    state: &State,
    realm: &Rc<Realm>,
) -> Vec<Selection> {
    let again = |step: &&StepRecord| {
        let dir = present_dir(step, state)?;
        Some(Selection {
            config_id: Some(step.config_id.clone()),
            ..Selection::again(dir, &step.reading, &step.options, realm)
        })
    };
    let known = applied.iter().filter_map(again);
    known.chain(new_steps(applied, state, realm)).collect()
}

/// A playbook writes every step's files long before it runs them, so its trees have no new steps.
fn new_steps(applied: &[&StepRecord], state: &State, realm: &Rc<Realm>) -> Vec<Selection> {
    let mut found = BTreeMap::new();
    for step in applied
        .iter()
        .filter(|it| it.front_end != FrontEnd::Ansible)
    {
        let dir = step.given_dir();
        let siblings = step_number(dir).and_then(|_| dir.parent()?.read_dir().ok());
        for path in siblings.into_iter().flatten().flatten().map(|it| it.path()) {
            let real = path.canonicalize().unwrap_or_default();
            let is_known =
                |known: &StepRecord| known.dir == real || known.link.as_ref() == Some(&path);
            if step_number(&path).is_some() && path.is_dir() && !state.steps.iter().any(is_known) {
                let selection = Selection::again(&path, &step.reading, &step.options, realm);
                found.insert(path, selection);
            }
        }
    }
    found.into_values().collect()
}

/// The selected steps, to be compared with the node, or else their errors.
pub(super) fn load(selection: &Selection) -> Result<Vec<Step>, Refused> {
    let mut loaded = input::load(selection);
    if !loaded.is_valid() {
        return Err(Refused {
            dir: selection.dir.clone(),
            messages: diagnostic::lines(&loaded.diagnostics, Severity::Error),
        });
    }
    for step in &mut loaded.steps {
        step.goal = Goal::Resolve(Asker::Status);
        // Another directory may have the same `config_id`, and its containers are no orphans.
        step.config_id_is_default = step.reading.project.is_none();
    }
    Ok(loaded.steps)
}

/// The files, to be compared with the node under the `config_id` and the options that last applied
/// them.
pub fn as_last_applied(steps: &[Step], state: &State) -> Vec<Step> {
    let mut surveyed = steps.to_vec();
    for step in &mut surveyed {
        step.goal = Goal::Resolve(Asker::Status);
        if let Some(applied) = last_applied(step, state) {
            step.config_id.clone_from(&applied.config_id);
            step.options.clone_from(&applied.options);
            step.reading.compat |= applied.reading.compat;
        }
    }
    surveyed
}

fn last_applied<'a>(step: &Step, state: &'a State) -> Option<&'a StepRecord> {
    state
        .steps
        .iter()
        .filter(|applied| applied.is_of(step) && applied.options.flavor == step.options.flavor)
        .filter(|applied| step.config_id_is_default || applied.config_id == step.config_id)
        .max_by_key(|applied| applied.dir == step.dir)
}

/// The steps that one run takes together, each in its order. What holds one stack back says
/// nothing of another.
pub(super) fn by_stack(steps: Vec<Step>) -> Vec<Vec<Step>> {
    let mut stacks: BTreeMap<_, Vec<Step>> = BTreeMap::new();
    for step in steps {
        let is_in_tree = step_number(step.given_dir()).is_some();
        let config_id = (!is_in_tree).then(|| step.config_id.clone());
        let key = (step.stack().to_owned(), config_id);
        stacks.entry(key).or_default().push(step);
    }
    for stack in stacks.values_mut() {
        stack.sort_by_key(|step| step_number(step.given_dir()));
    }
    stacks.into_values().collect()
}

/// A stack's files, read as they were last applied. What one run was let do is not let again, and
/// `adjust` changes the other options.
pub fn load_stack(
    stack: &Path,
    state: &State,
    realm: &Rc<Realm>,
    adjust: impl Fn(&mut Options),
) -> Loaded {
    let applied = Vec::from_iter(state.steps.iter().filter(|it| it.stack() == stack));
    let mut all = Loaded::default();
    for mut selection in selections(&applied, state, realm) {
        selection.options.take_over = false;
        selection.options.allow_empty = false;
        selection.options.rollback = true;
        adjust(&mut selection.options);
        let loaded = input::load(&selection);
        all.steps.extend(loaded.steps);
        all.files.extend(loaded.files);
        all.diagnostics.extend(loaded.diagnostics);
    }
    for step in &mut all.steps {
        step.config_id_is_default = step.reading.project.is_none();
    }
    all.steps.sort_by_key(|step| step_number(step.given_dir()));
    all
}
