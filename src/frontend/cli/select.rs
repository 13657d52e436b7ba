//! What a command line selects, given its flags and what its directory remembers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::commands::{ApplyArgs, Cli, Command};
use super::parse::parse_again;
use crate::frontend::options::{DefinitionArgs, RunArgs};
use crate::frontend::process::Refusal;
use crate::frontend::remembered::{given_id, recall, settle_flavor, steps_of};
use crate::host::real;
use crate::input::{self, Selection};
use crate::pipeline::applied;
use crate::render::eprint;
use crate::spec::secrets::printable;
use crate::spec::step::{stack_dir, step_number};
use crate::state::{FrontEnd, State, StepRecord, directory};

impl Cli {
    /// What a command that applies nothing is to read from `dir`.
    pub fn selection(&self, dir: &Path, files: &DefinitionArgs) -> Result<Selection, Refusal> {
        self.selection_for_run(dir, files, &RunArgs::default())
    }

    /// What to read from `dir`, and how to apply it.
    pub fn selection_for_run(
        &self,
        dir: &Path,
        files: &DefinitionArgs,
        run: &RunArgs,
    ) -> Result<Selection, Refusal> {
        let mut steps = steps_of(dir, &self.node);
        steps.retain(|step| files.config_id.iter().all(|id| *id == step.config_id));
        self.selection_as(&steps, dir, files, run)
    }

    /// What `apply` reads: its directory, or each applied step below one that is no stack itself.
    pub fn selections(&self, given: &ApplyArgs) -> Result<Vec<Selection>, Refusal> {
        let (dir, files) = (&given.dir, &given.definitions);
        let own = self.selection_for_run(dir, files, &given.run)?;
        if !self.remembers(files) || files.config_id.is_some() || input::has_files(&own) {
            return Ok(vec![own]);
        }
        let store = real::open_store(&self.node.access());
        let state = directory::load(store.as_ref()).unwrap_or_default();
        let below = applied::stacks_below(dir, &state).unwrap_or_default();
        let mut parts: BTreeMap<_, Vec<StepRecord>> = BTreeMap::new();
        for step in state.steps.iter().filter(|it| below.has_dir(&it.dir)) {
            if let Some(dir) = applied::present_dir(step, &state) {
                let part =
                    tree_of(step, &state).map_or((dir, given_id(step, dir)), |tree| (tree, None));
                parts.entry(part).or_default().push(step.clone());
            }
        }
        let mut selections = Vec::new();
        for ((dir, config_id), steps) in parts {
            // Each may have a file of options, which need not say its `config_id`.
            let cli = parse_again(Some(dir), &self.node.realm)?;
            if let Command::Apply(given) = &cli.command {
                let mut files = given.definitions.clone();
                files.config_id = files.config_id.or(config_id);
                selections.push(cli.selection_as(&steps, dir, &files, &given.run)?);
            }
        }
        if selections.is_empty() {
            return Ok(vec![own]);
        }
        tell_of_left_out(&own, &selections);
        let stacks = BTreeSet::from_iter(selections.iter().map(|it| stack_dir(&it.dir)));
        if stacks.len() > 1 && given.expect.expect.is_some() {
            let message = "--expect is for one stack: give its own directory";
            return Err(Refusal::Usage(message.to_owned()));
        }
        Ok(selections)
    }

    /// A file of options says all that is wanted, so a line that is deleted from it takes effect.
    /// So does `--flavor` or `--compat`, which is how a remembered switch is turned off.
    fn remembers(&self, files: &DefinitionArgs) -> bool {
        self.options_file.is_none() && !files.names_flavor()
    }

    /// The selection of `dir`, with the flags that last applied these steps.
    fn selection_as(
        &self,
        steps: &[StepRecord],
        dir: &Path,
        given: &DefinitionArgs,
        run: &RunArgs,
    ) -> Result<Selection, Refusal> {
        let mut files = given.clone();
        let mut run = run.clone();
        if self.remembers(given) {
            recall(steps, dir, &mut files, &mut run);
        }
        let is_apply = matches!(self.command, Command::Apply(_));
        if is_apply && files.is_picking() && !given.is_picking() {
            tell_of_picking(&files);
        }
        let mut selection = files.selection(dir.to_owned(), &run, &self.node.realm)?;
        selection.options_file.clone_from(&self.options_file);
        settle_flavor(&mut selection, &files, &self.node);
        Ok(selection)
    }
}

/// A new file that no remembered pattern takes must not be passed over in silence.
fn tell_of_picking(files: &DefinitionArgs) {
    let patterns = files.pattern.iter().map(|it| format!("--pattern={it}"));
    let names = files.only.iter().map(|it| format!("--only={it}"));
    let flags = printable(&Vec::from_iter(patterns.chain(names)).join(" "));
    eprint(&format!(
        "Taking the files that module calls have picked: {flags}\n"
    ));
}

/// The tree that is applied whole for this step, so that a later step never runs without a new one
/// before it. A playbook writes every step's files long before it runs them, and steps that were
/// given flags of their own cannot be read together.
fn tree_of<'a>(step: &'a StepRecord, state: &State) -> Option<&'a Path> {
    step_number(step.given_dir())?;
    let mut siblings = state.steps.iter().filter(|it| it.stack() == step.stack());
    let is_whole = siblings.all(|it| {
        it.front_end != FrontEnd::Ansible
            && it.options.flavor == step.options.flavor
            && given_id(it, it.given_dir()).is_none()
    });
    is_whole.then(|| step.stack())
}

/// Names the directories with definitions that lie beside the applied ones.
fn tell_of_left_out(above: &Selection, applied: &[Selection]) {
    let taken = Vec::from_iter(applied.iter().filter_map(|it| it.dir.canonicalize().ok()));
    let parents = BTreeSet::from_iter(applied.iter().filter_map(|it| it.dir.parent()));
    for found in parents
        .iter()
        .flat_map(|it| it.read_dir())
        .flatten()
        .flatten()
    {
        let dir = found.path();
        let is_left = dir
            .canonicalize()
            .is_ok_and(|real| real.is_dir() && taken.iter().all(|it| !it.starts_with(&real)));
        let shown = printable(&dir.display().to_string());
        if is_left
            && input::has_files(&Selection {
                dir,
                ..above.clone()
            })
        {
            eprint(&format!(
                "Leaving out {shown}: apply it once by its own path\n"
            ));
        }
    }
}
