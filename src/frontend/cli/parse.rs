//! Reads the process's arguments, and the options of the directory that they name.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use clap::FromArgMatches;

use super::commands::Cli;
use super::help;
use crate::frontend::named::directory_options;
use crate::frontend::process::Refusal;
use crate::spec::realm::Realm;

/// The command, with the options of its own directory, or with those of `other_dir` in their place.
pub fn parse(other_dir: Option<&Path>) -> Result<Cli, Refusal> {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let mut command = help::command();
    let mut matches = command
        .try_get_matches_from_mut(&words)
        .map_err(Refusal::Arguments)?;
    let mut options_file = None;
    if let Some((name, given)) = matches.subcommand()
        && name != "generate"
        && let Some(subcommand) = command.find_subcommand(name)
        && let Ok(own_dir) = given.try_get_one::<PathBuf>("dir")
        && let Some(dir) = other_dir
            .or(own_dir.map(PathBuf::as_path))
            .filter(|it| !it.as_os_str().is_empty())
    {
        let options = directory_options(dir, subcommand, given)?;
        options_file = options.file;
        let end = words.iter().take_while(|word| *word != "--").count();
        words.splice(end..end, options.words.into_iter().map(OsString::from));
    }
    if options_file.is_some() {
        matches = command
            .try_get_matches_from(words)
            .map_err(Refusal::Arguments)?;
    }
    let cli = Cli::from_arg_matches(&matches).map_err(Refusal::Arguments)?;
    Ok(Cli {
        options_file,
        ..cli
    })
}

/// The same, in a process that has found its realm. No file of options can change that.
pub fn parse_again(other_dir: Option<&Path>, realm: &Rc<Realm>) -> Result<Cli, Refusal> {
    let mut cli = parse(other_dir)?;
    cli.node.realm = Rc::clone(realm);
    Ok(cli)
}
