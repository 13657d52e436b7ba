//! The flags that last applied a directory, which a later command need not repeat.

use std::path::Path;

use clap::parser::ValueSource;
use clap::{ArgMatches, Command, FromArgMatches, ValueEnum};

use crate::frontend::options::NodeArgs;
use crate::host::real;
use crate::input::defines;
use crate::render::eprint;
use crate::spec::options::{OnOtherConfigId, Options};
use crate::spec::secrets::printable;
use crate::spec::step::{Reading, is_inline, step_number};
use crate::state::stacks::applied_from;
use crate::state::{State, StepRecord, directory};

/// The words to add to a command line that names this directory. One that gives `--flavor` or
/// `--compat` says all for itself, which is how a remembered switch is turned off. A state that
/// cannot be read, as by a user who validates, remembers nothing.
pub fn words(dir: &Path, command: &Command, matches: &ArgMatches) -> Vec<String> {
    let is_open = |flag: &str| {
        let mut arguments = command.get_arguments();
        arguments.any(|argument| {
            let source = || matches.value_source(argument.get_id().as_str());
            argument.get_long() == Some(flag) && source() != Some(ValueSource::CommandLine)
        })
    };
    let node = NodeArgs::from_arg_matches(matches).ok();
    let Some(node) =
        node.filter(|node| is_open("flavor") && is_open("compat") && node.enter_realm().is_ok())
    else {
        return Vec::new();
    };
    let store = real::open_store(&node.access());
    let steps = directory::steps(store.as_ref());
    let mut applied = applied_from(dir, &steps);
    if applied.is_empty() && steps.iter().any(|step| !step.dir.exists()) {
        let state = directory::load(store.as_ref()).unwrap_or_default();
        applied.extend(steps.iter().filter(|step| has_moved_to(dir, step, &state)));
    }
    if let Ok(Some(config_id)) = matches.try_get_one::<String>("config_id") {
        applied.retain(|step| step.config_id == *config_id);
    }
    let mut words = agreed(&applied);
    if let [step] = applied[..]
        && !has_default_id(step)
        && dir
            .canonicalize()
            .is_ok_and(|real| real == step.dir || step_number(&step.dir).is_none())
    {
        words.push(format!("--config-id={}", step.config_id));
    }
    let is_picking = !is_open("pattern") || !is_open("only");
    words.retain(
        |word| match word[2..].split('=').next().unwrap_or_default() {
            "pattern" | "only" if is_picking => false,
            "rollback" if !is_open("no-rollback") => false,
            flag => is_open(flag),
        },
    );
    // A new file that no pattern takes must not be passed over in silence.
    let picks = |word: &&String| word.starts_with("--pattern=") || word.starts_with("--only=");
    let picking = Vec::from_iter(words.iter().filter(picks).map(String::as_str));
    if command.get_name() == "apply" && !picking.is_empty() {
        let picking = printable(&picking.join(" "));
        eprint(&format!(
            "Taking the files that module calls have picked: {picking}\n"
        ));
    }
    words
}

/// Whether a step's directory is gone, and one of its services has a file in this one.
fn has_moved_to(dir: &Path, step: &StepRecord, state: &State) -> bool {
    let mut new_dir = dir.to_owned();
    if step_number(&step.dir).is_some() && step_number(dir).is_none() {
        new_dir.extend(step.dir.file_name());
    }
    let own = state
        .all_records()
        .filter(|it| state.step_of(it) == Some(step));
    let mut services = own.filter(|record| record.definition().stays_up());
    !is_inline(&step.dir) && !step.dir.exists() && services.any(|it| defines(&new_dir, it.name()))
}

/// The flags that all of these steps have, and every file that any of them has picked.
fn agreed(applied: &[&StepRecord]) -> Vec<String> {
    let Some((first, others)) = applied.split_first() else {
        return Vec::new();
    };
    let mut words = flags_of(first);
    let mut reading = first.reading.clone().unwrap_or_default();
    for other in others {
        let theirs = flags_of(other);
        words.retain(|word| theirs.contains(word));
        reading.widen(other.reading.as_ref().unwrap_or(&Reading::default()));
    }
    words.extend(reading.patterns.iter().map(|it| format!("--pattern={it}")));
    words.extend(reading.only.iter().map(|it| format!("--only={it}")));
    words
}

fn flags_of(step: &StepRecord) -> Vec<String> {
    let options = &step.options;
    let reading = step.reading.as_ref();
    let replaces_others = options.on_other_config_id == OnOtherConfigId::Replace;
    let is_compat = reading.map_or(replaces_others, |it| it.compat);
    let mut words = vec![
        choice("flavor", &options.flavor),
        choice("edpm-release", &options.edpm_release),
        choice("on-new-image", &options.on_new_image),
        choice("on-restart-never", &options.on_restart_never),
        format!("--log-path={}", options.log_path.display()),
    ];
    words.extend(
        options
            .log_max_size
            .map(|it| format!("--log-max-size={it}")),
    );
    for (flag, is_on) in [
        ("--quadlet", reading.is_some_and(|it| it.prefers_quadlet)),
        ("--legacy-labels", options.legacy_labels),
        ("--healthcheck-disabled", options.healthcheck_disabled),
        ("--no-clean-orphans", !options.clean_orphans),
    ] {
        words.extend(is_on.then(|| flag.to_owned()));
    }
    // The roles' way of reading files is remembered. Their way of running is not: a hotfix by hand
    // keeps its gate and its rollback, and repeats no job.
    if is_compat {
        let own = Options::default();
        words.extend(["--compat".to_owned(), "--rollback".to_owned()]);
        words.push(choice("wait", &own.wait));
        words.push(choice("rerun", &own.rerun));
        words.push(choice("on-timeout", &own.on_timeout));
    }
    words
}

fn choice(flag: &str, value: &impl ValueEnum) -> String {
    let value = value.to_possible_value().unwrap_or_default();
    format!("--{flag}={}", value.get_name())
}

fn has_default_id(step: &StepRecord) -> bool {
    let stack = step
        .stack()
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let number = step_number(step.given_dir()).or(step_number(&step.dir));
    step.config_id == step.options.flavor().default_config_id(&stack, number)
}
