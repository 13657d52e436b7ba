//! Reads a task's arguments as the command line's flags.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{CommandFactory, Parser};

use crate::frontend::data::{DataArgs, SnapshotArgs};
use crate::frontend::named::{
    self, directory_options, is_flag, structured, without_dashes, words_for,
};
use crate::frontend::options::{
    DefinitionArgs, ExpectArgs, MessageArgs, NodeArgs, RunArgs, SecretArgs,
};
use crate::frontend::process::Refusal;
use crate::input::Override;
use crate::spec::settings::near_miss;
use crate::syntax::{Member, Node, Value};

/// The value of `state`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum State {
    Present,
    Started,
    Stopped,
    Restarted,
    Absent,
    Reconnected,
    #[value(name = "rolled_back")]
    RolledBack,
    Pulled,
    Pruned,
    Status,
    Health,
    Generations,
    Snapshots,
}

#[derive(Parser)]
#[command(
    no_binary_name = true,
    disable_help_flag = true,
    args_override_self = true
)]
/// The flags that the arguments become.
pub struct Flags {
    #[arg(long)]
    pub config_dir: Option<PathBuf>,
    #[arg(long, default_value = "present")]
    pub state: State,
    #[arg(long)]
    pub name: Vec<String>,
    #[arg(long)]
    pub shutdown_units: bool,
    #[arg(long)]
    pub persist: bool,
    #[arg(long)]
    pub generation: Option<u32>,
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub data: DataArgs,
    #[command(flatten)]
    pub snapshot: SnapshotArgs,
    #[command(flatten)]
    pub expect: ExpectArgs,
    #[command(flatten)]
    pub message: MessageArgs,
    #[command(flatten)]
    pub node: NodeArgs,
    #[command(flatten)]
    pub definitions: DefinitionArgs,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub secrets: SecretArgs,
}

/// The arguments that no flag can carry.
#[derive(Default)]
pub struct Trees {
    /// `config_overrides`.
    pub overrides: Vec<Override>,
    /// `containers`, if that is a mapping and not a list of names.
    pub definitions: Option<Vec<Member>>,
    /// `quadlets`: the texts of files, by their paths.
    pub quadlets: Option<BTreeMap<String, String>>,
}

impl Trees {
    /// Whether the task has its own files.
    pub fn is_inline(&self) -> bool {
        self.definitions.is_some() || self.quadlets.is_some()
    }
}

fn quadlet_texts(value: &Node) -> Result<BTreeMap<String, String>, String> {
    let tree = structured(value);
    let members = tree
        .members()
        .ok_or("`quadlets` must be a mapping of file names to texts")?;
    let mut texts = BTreeMap::new();
    for Member { key, value, .. } in members {
        if key
            .split('/')
            .any(|part| part.is_empty() || part.starts_with('.'))
        {
            return Err(format!(
                "`{key}` in `quadlets` must be a plain relative path"
            ));
        }
        let text = value
            .scalar()
            .ok_or_else(|| format!("`{key}` in `quadlets` must be a text"))?;
        texts.insert(key.clone(), text.to_owned());
    }
    Ok(texts)
}

/// Moves the arguments under `options` up beside the others. A role nests them, because it cannot
/// pass a variable as a task's arguments without a warning from Ansible.
pub fn lift_options(arguments: &mut Node) -> Result<(), String> {
    let nested = match arguments.get("options") {
        Some(options) if !options.is_null() => structured(options),
        _ => return Ok(()),
    };
    arguments.set(Member::unplaced("options", Value::Null));
    for member in nested.members().ok_or("`options` must be a mapping")? {
        arguments.set(member.clone());
    }
    Ok(())
}

/// Parses the arguments as flags, and adds the options of their directory.
pub fn parse_arguments(arguments: &Node) -> Result<(Flags, Trees), Refusal> {
    let (own, trees) = as_words(arguments)?;
    let command = Flags::command();
    let matches = command
        .clone()
        .try_get_matches_from(&own)
        .map_err(|error| without_dashes(&error))?;
    let mut words = original_defaults(arguments);
    if let Some(dir) = matches.get_one::<PathBuf>("config_dir") {
        words.extend(directory_options(dir, &command, &matches)?.words);
    }
    words.extend(own);
    let flags = Flags::try_parse_from(words).map_err(|error| without_dashes(&error))?;
    Ok((flags, trees))
}

fn as_words(arguments: &Node) -> Result<(Vec<String>, Trees), String> {
    let members = arguments
        .members()
        .ok_or("the arguments are not a JSON object")?;
    let command = Flags::command();
    let mut words = Vec::new();
    let mut trees = Trees::default();
    for Member { key, value, .. } in members {
        if key.starts_with("_ansible_") || value.is_null() {
            continue;
        }
        if key == "config_overrides" {
            if value.scalar() != Some("") {
                trees.overrides = Override::from_tree(&structured(value))?;
            }
        } else if key == "quadlets" {
            trees.quadlets = Some(quadlet_texts(value)?);
        } else if key == "containers"
            && let Some(definitions) = structured(value).members()
        {
            trees.definitions = Some(definitions.to_vec());
        } else if is_flag(&command, key) {
            words.extend(words_for(&command, key, value)?);
        } else {
            return Err(unsupported(key));
        }
    }
    Ok((words, trees))
}

/// The flags that make this module behave as the original whose name it was called by. The task's
/// own come later, and so win.
fn original_defaults(arguments: &Node) -> Vec<String> {
    let called = arguments.get("_ansible_module_name").and_then(Node::scalar);
    let flavor = match called.and_then(|name| name.rsplit('.').next()) {
        Some("tripleo_container_manage") => "--flavor=tripleo",
        Some("edpm_container_manage") => "--flavor=edpm",
        _ => return Vec::new(),
    };
    let mut words = vec![flavor, "--concurrency=1"];
    // A switch cannot be taken back, and patterns add up.
    let defaults: [(&[&str], &str); 3] = [
        (&["compat"], "--compat"),
        (&["clean_orphans"], "--no-clean-orphans"),
        (&["config_patterns", "pattern"], "--pattern=*.json"),
    ];
    for (keys, word) in defaults {
        if keys
            .iter()
            .all(|key| arguments.get(key).is_none_or(Node::is_null))
        {
            words.push(word);
        }
    }
    words.into_iter().map(str::to_owned).collect()
}

/// The message for an argument that the module does not have.
fn unsupported(key: &str) -> String {
    let names = argument_names();
    match near_miss(key, names.iter().map(String::as_str)) {
        Some(meant) => format!("unsupported argument `{key}`; did you mean `{meant}`?"),
        None => format!("unsupported argument `{key}`; see `ansible-doc`"),
    }
}

/// Every name that an argument may have.
fn argument_names() -> Vec<String> {
    let mut names = named::argument_names(&Flags::command());
    names.extend(["config_overrides", "options", "quadlets"].map(str::to_owned));
    names
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_documentation_lists_exactly_the_arguments() {
        let text = include_str!("../../../ansible/plugins/modules/container_manage.yml");
        let page = crate::syntax::yaml::read(text).unwrap();
        let options = page.get("DOCUMENTATION").unwrap().get("options").unwrap();
        let mut documented = BTreeSet::new();
        for option in options.members().unwrap() {
            documented.insert(option.key.clone());
            if let Some(aliases) = option.value.get("aliases") {
                for alias in aliases.items() {
                    documented.insert(alias.scalar().unwrap().to_owned());
                }
            }
        }
        assert_eq!(documented, BTreeSet::from_iter(argument_names()));
    }
}
