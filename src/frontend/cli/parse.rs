//! Reads the process's arguments, and the options of the directory that they name.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgMatches, FromArgMatches, Parser};

use super::commands::Cli;
use super::{help, remembered};
use crate::frontend::named::{DirectoryOptions, directory_options};
use crate::input::diagnostic::Diagnostic;

/// Why there is no command to run.
pub enum Unparsed {
    /// The help or the version is asked for, or the arguments have a mistake.
    Arguments(clap::Error),
    /// The directory's options have.
    Options(Vec<Diagnostic>),
}

/// The command, and the file that has given some of its options if one has.
pub fn parse() -> Result<(Cli, Option<PathBuf>), Unparsed> {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let mut command = help::command();
    let matches = command
        .try_get_matches_from_mut(&words)
        .map_err(Unparsed::Arguments)?;
    let options = options_of(&command, &matches).map_err(Unparsed::Options)?;
    if options.words.is_empty() {
        let cli = Cli::from_arg_matches(&matches).map_err(Unparsed::Arguments)?;
        return Ok((cli, options.file));
    }
    let end = words
        .iter()
        .position(|word| word == "--")
        .unwrap_or(words.len());
    words.splice(end..end, options.words.into_iter().map(OsString::from));
    Ok((
        Cli::try_parse_from(words).map_err(Unparsed::Arguments)?,
        options.file,
    ))
}

fn options_of(
    command: &clap::Command,
    matches: &ArgMatches,
) -> Result<DirectoryOptions, Vec<Diagnostic>> {
    if let Some((name, matches)) = matches.subcommand()
        && name != "generate"
        && let Some(command) = command.find_subcommand(name)
        && let Ok(Some(dir)) = matches.try_get_one::<PathBuf>("dir")
    {
        let mut options = directory_options(dir, command, matches)?;
        // A file of options says all that is wanted, so a line that is deleted from it takes effect.
        if options.file.is_none() {
            options.words = remembered::words(dir, command, matches);
        }
        return Ok(options);
    }
    Ok(DirectoryOptions::default())
}
