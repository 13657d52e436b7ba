//! Options by name, as a task and a directory's own file give them. Each becomes the flag of the
//! same name, so they take whatever the command line does.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, CommandFactory, Parser};

use super::options::{DefinitionArgs, NodeArgs, RunArgs, first_paragraph};
use super::process::Refusal;
use crate::input::OptionsFile;
use crate::spec::settings::near_miss;
use crate::spec::values::Scalar;
use crate::syntax::{Member, Node, Problem, Value, literal};

/// The original module's names, and the flags that they are.
const RENAMED: [(&str, &str); 5] = [
    ("containers", "only"),
    ("config_patterns", "pattern"),
    ("log_base_path", "log_path"),
    ("debug", "verbose"),
    ("names", "name"),
];

/// A value as a boolean, in any of the spellings that Ansible takes.
pub fn as_bool(node: &Node) -> Option<bool> {
    bool::read(node.scalar()?)
}

/// The list or mapping that a string spells, or else the value as it is. ansible-core 2.14 sends
/// a templated list or mapping as Python's spelling of it.
pub fn structured(node: &Node) -> Node {
    if let Some(text) = node.scalar()
        && text.starts_with(['[', '{'])
        && let Ok(parsed) = literal::read_python(text)
    {
        return parsed;
    }
    node.clone()
}

/// The words of a command line that mean the same as one argument.
pub fn words_for(command: &Command, key: &str, value: &Node) -> Result<Vec<String>, String> {
    let flag = flag_name(key);
    let negation = format!("no-{flag}");
    if spellings(command, key)
        .iter()
        .any(|argument| argument.get_action().takes_values())
    {
        return words_with_values(&flag, key, value);
    }
    let is_on = as_bool(value).ok_or_else(|| format!("`{key}` must be true or false"))?;
    let switch = if is_on { flag } else { negation };
    if find_flag(command, &switch).is_none() {
        // There is no switch for what is the default anyway.
        return Ok(Vec::new());
    }
    Ok(vec![format!("--{switch}")])
}

/// Repeats `flag` for each item of `value`.
fn words_with_values(flag: &str, key: &str, value: &Node) -> Result<Vec<String>, String> {
    let value = structured(value);
    let mut texts = Vec::new();
    for item in value.items() {
        let Some(text) = item.scalar() else {
            return Err(format!("`{key}` cannot hold {}", item.describe()));
        };
        if ["pattern", "only", "name"].contains(&flag) {
            // Ansible's own modules read `a, b` as a list.
            texts.extend(text.split(',').map(str::trim));
        } else {
            texts.push(text);
        }
    }
    // An ID that a template left empty must not come to mean any plan.
    texts.retain(|text| !text.is_empty() || flag == "expect" || flag == "generation");
    // Patterns that a template left empty match nothing, and must not come to mean every file.
    if flag == "pattern" && texts.is_empty() {
        texts.push("");
    }
    Ok(texts
        .iter()
        .map(|text| format!("--{flag}={text}"))
        .collect())
}

fn flag_name(key: &str) -> String {
    match RENAMED.iter().find(|(theirs, _)| *theirs == key) {
        Some((_, ours)) => ours.replace('_', "-"),
        None => key.replace('_', "-"),
    }
}

fn find_flag<'a>(command: &'a Command, flag: &str) -> Option<&'a Arg> {
    command
        .get_arguments()
        .find(|argument| argument.get_long() == Some(flag))
}

/// What a directory may set.
#[derive(Parser)]
#[command(
    no_binary_name = true,
    disable_help_flag = true,
    args_override_self = true
)]
struct DirectoryFlags {
    #[command(flatten)]
    node: NodeArgs,
    #[command(flatten)]
    definitions: DefinitionArgs,
    #[command(flatten)]
    run: RunArgs,
}

/// A directory's options, as words to add to a command line.
#[derive(Default)]
pub struct DirectoryOptions {
    /// The file that has them, if there is one.
    pub file: Option<PathBuf>,
    pub words: Vec<String>,
}

/// Reads a directory's options. All are checked, and only those are given that `command` takes and
/// that its `matches` do not set already.
pub fn directory_options(
    dir: &Path,
    command: &Command,
    matches: &ArgMatches,
) -> Result<DirectoryOptions, Refusal> {
    let Some(file) = OptionsFile::read(dir).map_err(Refusal::Input)? else {
        return Ok(DirectoryOptions::default());
    };
    let mut words = Vec::new();
    let mut errors = Vec::new();
    for member in file.members() {
        if member.value.is_null() || member.key == "$schema" || member.key.starts_with("x-") {
            continue;
        }
        let mut spellings = spellings(command, &member.key);
        // The `--follow` of `logs` is another flag than the stack's.
        spellings.retain(|flag| member.key != "follow" || flag.get_action().takes_values());
        let is_given = spellings.iter().any(|flag| {
            matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
        });
        match read_option(member, &file.path) {
            Ok(more) if !spellings.is_empty() && !is_given => words.extend(more),
            Ok(_) => {}
            Err(problem) => errors.push(file.error(problem)),
        }
    }
    if !errors.is_empty() {
        return Err(Refusal::Input(errors));
    }
    Ok(DirectoryOptions {
        file: Some(file.path),
        words,
    })
}

fn read_option(member: &Member, file: &Path) -> Result<Vec<String>, Problem> {
    let Member { key, at, .. } = member;
    let command = DirectoryFlags::command();
    let Some(flag) = spellings(&command, key).first().copied() else {
        let names = argument_names(&command);
        let remedy = match near_miss(key, names.iter().map(String::as_str)) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => {
                "`container-manage apply --help` lists the options, with `-` for `_`".to_owned()
            }
        };
        let message = format!("a directory has no option `{key}`");
        return Err(Problem::new(*at, message, remedy));
    };
    let mut value = member.value.clone();
    let is_path = matches!(flag.get_value_names(), Some([name]) if ["DIR", "FILE", "PATH"].contains(&name.as_str()));
    if is_path && let Some(path) = value.scalar() {
        value.value = Value::Text(file.with_file_name("").join(path).display().to_string());
    }
    let remedy = "correct it; `container-manage apply --help` describes it";
    let refuse = |message: String| Problem::new(*at, message, remedy);
    let words = words_for(&command, key, &value).map_err(refuse)?;
    let flags =
        DirectoryFlags::try_parse_from(&words).map_err(|error| refuse(without_dashes(&error)))?;
    // Only its error counts, which is the same in every realm.
    flags
        .definitions
        .selection(PathBuf::new(), &flags.run, &Rc::default())
        .map_err(refuse)?;
    Ok(words)
}

/// clap's message, with names as a task or a file writes them.
pub fn without_dashes(error: &clap::Error) -> String {
    first_paragraph(error).replace("'--", "'")
}

/// The flag that a name stands for, and its negation, as far as the command has them.
fn spellings<'a>(command: &'a Command, key: &str) -> Vec<&'a Arg> {
    let flag = flag_name(key);
    let negation = format!("no-{flag}");
    [flag, negation]
        .iter()
        .filter_map(|name| find_flag(command, name))
        .collect()
}

/// Whether a name stands for one of the command's flags.
pub fn is_flag(command: &Command, key: &str) -> bool {
    !spellings(command, key).is_empty()
}

/// Every name that stands for one of the command's flags.
pub fn argument_names(command: &Command) -> Vec<String> {
    let mut names = Vec::new();
    for flag in command.get_arguments().filter_map(Arg::get_long) {
        names.push(flag.trim_start_matches("no-").replace('-', "_"));
    }
    let renamed = RENAMED
        .iter()
        .filter(|(theirs, _)| is_flag(command, theirs));
    names.extend(renamed.map(|(theirs, _)| (*theirs).to_owned()));
    names
}
