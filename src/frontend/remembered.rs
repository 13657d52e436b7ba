//! What the node remembers of how each directory was applied, so that a later command need not
//! repeat the flags.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::options::{DefinitionArgs, NodeArgs, RunArgs, usual_probation};
use crate::host::real;
use crate::input::{self, Selection};
use crate::spec::definition::Definition;
use crate::spec::names::split_tag;
use crate::spec::options::Options;
use crate::spec::step::{is_inline, stack_dir, step_number};
use crate::state::Record;
use crate::state::stacks::applied_from;
use crate::state::stacks::stack_of_file;
use crate::state::{State, StepRecord, directory};

/// The steps that were applied from a directory, or from where it was before a move. A state that
/// cannot be read, as by a user who validates, remembers none.
pub fn steps_of(dir: &Path, node: &NodeArgs) -> Vec<StepRecord> {
    let store = real::open_store(&node.access());
    let all = directory::steps(store.as_ref());
    // The whole state takes long to read, and is seldom needed.
    let state = LazyCell::new(|| directory::load(store.as_ref()).unwrap_or_default());
    let mut found = applied_from(dir, &all);
    if found.is_empty() {
        found.extend(all.iter().filter(|step| {
            if is_inline(&step.dir) {
                return step.dir == dir;
            }
            !step.dir.exists() && has_moved_to(dir, step, &state)
        }));
    }
    found.into_iter().cloned().collect()
}

/// Whether one of a step's services or scheduled jobs has a file in this directory.
fn has_moved_to(dir: &Path, step: &StepRecord, state: &State) -> bool {
    let mut new_dir = dir.to_owned();
    if step_number(&step.dir).is_some() && step_number(dir).is_none() {
        new_dir.extend(step.dir.file_name());
    }
    let own = state
        .all_records()
        .filter(|it| state.step_of(it) == Some(step));
    let mut services = own.filter(|record| record.has_unit() || record.definition().stays_up());
    if step.reading.project.is_none() {
        return services.any(|it| input::defines(&new_dir, &step.reading, it.name()));
    }
    // Many projects have a service called `db`, and must not get another's data for that.
    let selection = Selection::again(
        stack_of_file(dir),
        &step.reading,
        &step.options,
        &Rc::default(),
    );
    let Some(now) = input::is_project(&selection)
        .then(|| input::load(&selection).steps.pop())
        .flatten()
    else {
        return false;
    };
    let repository = |it: &Definition| {
        it.image().map(|image| {
            split_tag(image.trim_start_matches("localhost/"))
                .0
                .rsplit('/')
                .next()
                .map(str::to_owned)
        })
    };
    let is_there = |it: &Record| {
        now.definition(it.name())
            .map_or(now.names.contains(it.name()), |now| {
                repository(now) == repository(it.definition())
            })
    };
    services.next().is_some_and(is_there) && services.all(is_there)
}

/// Fills in the flags that were not given for `dir` with those that all of these steps have,
/// and with every file that any of the steps has picked.
pub fn recall(steps: &[StepRecord], dir: &Path, files: &mut DefinitionArgs, run: &mut RunArgs) {
    let readings = Vec::from_iter(steps.iter().map(|it| it.reading.clone()));
    let Some(mut picked) = readings.first().cloned() else {
        return;
    };
    if let [step] = steps {
        files.config_id = files.config_id.take().or(given_id(step, dir));
    }
    if !files.is_picking() {
        readings.iter().for_each(|other| picked.widen(other));
        let patterns = picked.patterns.iter();
        files.pattern = patterns.flat_map(|it| glob::Pattern::new(it)).collect();
        files.only = picked.only.into_iter().collect();
    }
    let all = |is_on: fn(&Options) -> bool| steps.iter().all(|step| is_on(&step.options));
    files.quadlet |= readings.iter().all(|it| it.prefers_quadlet);
    files.legacy_labels |= all(|it| it.legacy_labels);
    files.healthcheck_disabled |= all(|it| it.healthcheck_disabled);
    run.no_clean_orphans |= all(|it| !it.clean_orphans);
    if run.alert.is_empty() {
        let command = agreed(steps, |it| {
            shlex::try_join(it.alert.iter().map(String::as_str)).ok()
        });
        run.alert.extend(command);
    }
    fill(&mut run.follow, steps, |it| it.follow.clone());
    fill(&mut run.min_age, steps, |it| Some(it.min_age));
    fill(&mut files.flavor, steps, |it| Some(it.flavor));
    fill(&mut files.edpm_release, steps, |it| Some(it.edpm_release));
    fill(&mut files.log_path, steps, |it| Some(it.log_path.clone()));
    fill(&mut files.log_max_size, steps, |it| it.log_max_size);
    fill(&mut run.on_new_image, steps, |it| Some(it.on_new_image));
    fill(&mut run.on_restart_never, steps, |it| {
        Some(it.on_restart_never)
    });
    // The roles' way of reading files is remembered. Their way of running is not: a hotfix by
    // hand keeps its gate and its rollback, and repeats no job.
    if readings.iter().all(|it| it.compat) {
        let usual = Options::default();
        files.compat = true;
        run.rollback |= !run.no_rollback;
        run.wait.get_or_insert(usual.wait);
        run.probation.get_or_insert_with(usual_probation);
        run.rerun.get_or_insert(usual.rerun);
        run.on_timeout.get_or_insert(usual.on_timeout);
    }
}

/// Gives a selection what its project remembers, and if its flags name no flavor, the one that suits its files and its past.
pub fn settle_flavor(selection: &mut Selection, files: &DefinitionArgs, node: &NodeArgs) {
    let applied = steps_of(&selection.dir, node);
    files.project.complete(selection, &applied);
    if files.names_flavor() {
        return;
    }
    selection.options.flavor = input::default_flavor(selection, || {
        let dir = &selection.dir;
        let mut steps = steps_of(dir, node);
        if steps.is_empty() && step_number(dir).is_some() {
            steps = steps_of(stack_dir(&std::path::absolute(dir).ok()?), node);
        }
        let flavor = agreed(&steps, |it| Some(it.flavor));
        (!steps.is_empty()).then(|| flavor.unwrap_or_default())
    });
}

/// Gives a flag that is not set the value on which these steps agree.
fn fill<T: PartialEq>(flag: &mut Option<T>, steps: &[StepRecord], of: fn(&Options) -> Option<T>) {
    *flag = flag.take().or_else(|| agreed(steps, of));
}

fn agreed<T: PartialEq>(steps: &[StepRecord], of: fn(&Options) -> Option<T>) -> Option<T> {
    let value = of(&steps.first()?.options);
    let is_shared = steps.iter().all(|step| of(&step.options) == value);
    value.filter(|_| is_shared)
}

/// The `config_id` that a step was given, if `dir` is that step and not its tree.
pub fn given_id(step: &StepRecord, dir: &Path) -> Option<String> {
    let stack = step.stack().file_name().unwrap_or_default();
    let number = step_number(step.given_dir()).or(step_number(&step.dir));
    let flavor = step.options.flavor();
    let is_step = |real: PathBuf| {
        real == step.dir || dir == step.given_dir() || step_number(&step.dir).is_none()
    };
    let is_given = step.reading.project.is_none()
        && step.config_id != flavor.default_config_id(&stack.to_string_lossy(), number);
    (is_given && dir.canonicalize().is_ok_and(is_step)).then(|| step.config_id.clone())
}
