//! A task's arguments. Each becomes the flag of the same name, so the module takes whatever `apply` does.

use std::path::PathBuf;

use clap::{CommandFactory, Parser};

use crate::compat::flavor::FlavorName;
use crate::frontend::cli::first_paragraph;
use crate::frontend::cli::options::{DefinitionArgs, NodeArgs, RunArgs, SecretArgs};
use crate::host::Access;
use crate::input::{Override, Selection};
use crate::plan::operation::Operation;
use crate::spec::secrets::Secrets;
use crate::spec::settings::near_miss;
use crate::spec::values::Scalar;
use crate::syntax::{Member, Node, Value, literal};

/// The original module's names, and the flags that they are.
const RENAMED: [(&str, &str); 4] = [
    ("config_patterns", "pattern"),
    ("log_base_path", "log_path"),
    ("debug", "verbose"),
    ("names", "name"),
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum State {
    Present,
    Started,
    Stopped,
    Restarted,
    Absent,
}

#[derive(Parser)]
#[command(
    no_binary_name = true,
    disable_help_flag = true,
    args_override_self = true
)]
struct Flags {
    #[arg(long)]
    config_dir: Option<PathBuf>,
    #[arg(long, default_value = "present")]
    state: State,
    #[arg(long)]
    name: Vec<String>,
    #[arg(long)]
    shutdown_units: bool,
    #[command(flatten)]
    node: NodeArgs,
    #[command(flatten)]
    definitions: DefinitionArgs,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    secrets: SecretArgs,
}

pub enum Wanted {
    Converged(Selection),
    Named(Operation, Vec<String>),
    Selected(Operation, Selection),
    ShutdownUnits(FlavorName),
}

pub struct Task {
    pub wanted: Wanted,
    pub access: Access,
    pub check: bool,
    pub diff: bool,
    pub verbose: bool,
    pub secrets: Secrets,
}

/// ansible-core 2.14 sends a templated list or mapping as Python's spelling of it.
fn structured(node: &Node) -> Node {
    let text = node.scalar().filter(|text| text.starts_with(['[', '{']));
    text.and_then(|text| literal::read_python(text).ok())
        .unwrap_or_else(|| node.clone())
}

/// Every argument's name, without the original's synonyms.
fn names() -> Vec<String> {
    let command = Flags::command();
    let flags = command
        .get_arguments()
        .filter_map(|argument| argument.get_long());
    let names = flags.map(|flag| flag.trim_start_matches("no-").replace('-', "_"));
    names
        .chain(["config_overrides", "options"].map(str::to_owned))
        .collect()
}

fn flags_for(command: &clap::Command, key: &str, value: &Node) -> Result<Vec<String>, String> {
    let flag = RENAMED
        .iter()
        .find(|(theirs, _)| *theirs == key)
        .map_or(key, |(_, ours)| ours)
        .replace('_', "-");
    let find = |flag: &str| {
        command
            .get_arguments()
            .find(|argument| argument.get_long() == Some(flag))
    };
    let negation = format!("no-{flag}");
    let argument = find(&flag).or_else(|| find(&negation)).ok_or_else(|| {
        let known = names();
        let meant = near_miss(
            key,
            known
                .iter()
                .map(String::as_str)
                .chain(RENAMED.map(|(theirs, _)| theirs)),
        );
        format!(
            "unsupported argument `{key}`; {}",
            meant.map_or("see `ansible-doc`".to_owned(), |meant| format!(
                "did you mean `{meant}`?"
            ))
        )
    })?;
    if !argument.get_action().takes_values() {
        let is_on = value
            .scalar()
            .and_then(bool::read)
            .ok_or_else(|| format!("`{key}` must be true or false"))?;
        let chosen = if is_on { flag } else { negation };
        return Ok(find(&chosen)
            .map(|_| format!("--{chosen}"))
            .into_iter()
            .collect());
    }
    let value = structured(value);

    let texts = value.items().iter().map(|item| {
        item.scalar()
            .ok_or_else(|| format!("`{key}` cannot hold {}", item.describe()))
    });
    let mut texts = texts.collect::<Result<Vec<&str>, _>>()?;
    // Ansible's own modules read `a, b` as a list.
    if ["pattern", "name"].contains(&flag.as_str()) {
        texts = texts
            .into_iter()
            .flat_map(|text| text.split(','))
            .map(str::trim)
            .collect();
    }
    texts.retain(|text| !text.is_empty());
    // Patterns that a template left empty match nothing, and must not come to mean every file.
    if flag == "pattern" && texts.is_empty() {
        texts.push("");
    }
    Ok(texts
        .into_iter()
        .map(|text| format!("--{flag}={text}"))
        .collect())
}

impl Task {
    pub fn read(text: &str) -> Result<Self, String> {
        let mut tree = literal::read_json(text)
            .map_err(|problem| format!("the arguments are not JSON: {}", problem.message))?;
        // A role cannot pass a variable as a task's arguments without a warning from Ansible, so it nests them.
        if let Some(nested) = tree
            .get("options")
            .map(structured)
            .filter(|nested| !nested.is_null())
        {
            tree.set(Member::unplaced("options", Value::Null));
            nested
                .members()
                .ok_or("`options` must be a mapping")?
                .iter()
                .for_each(|member| tree.set(member.clone()));
        }
        let members = tree
            .members()
            .ok_or("the arguments are not a JSON object")?;
        let is_on = |key: &str| {
            tree.get(key)
                .and_then(Node::scalar)
                .and_then(bool::read)
                .unwrap_or(false)
        };
        let (command, mut words, mut overrides) = (Flags::command(), Vec::new(), Vec::new());
        for member in members
            .iter()
            .filter(|member| !member.key.starts_with("_ansible_") && !member.value.is_null())
        {
            match member.key.as_str() {
                "config_overrides" if matches!(&member.value.value, Value::Text(text) if text.is_empty()) =>
                    {}
                "config_overrides" => overrides = Override::from_tree(&structured(&member.value))?,
                key => words.extend(flags_for(&command, key, &member.value)?),
            }
        }
        let flags = Flags::try_parse_from(words)
            .map_err(|error| first_paragraph(&error).replace("'--", "'"))?;
        let selection = || {
            let dir = flags.config_dir.clone().ok_or("`config_dir` is required")?;
            let mut selection = flags.definitions.selection(dir, &flags.run)?;
            selection.overrides.splice(..0, overrides);
            Ok::<_, String>(Selection {
                missing_dir_is_empty: true,
                ..selection
            })
        };
        let operation = match flags.state {
            State::Present => None,
            State::Started => Some(Operation::Start),
            State::Stopped => Some(Operation::Stop),
            State::Restarted => Some(Operation::Restart),
            State::Absent => Some(Operation::Remove),
        };
        let has_null_patterns = tree
            .get("config_patterns")
            .or(tree.get("pattern"))
            .is_some_and(Node::is_null);
        let wanted = match operation {
            _ if flags.shutdown_units && flags.config_dir.is_some() => {
                return Err("`shutdown_units` needs a task of its own".to_owned());
            }
            _ if flags.shutdown_units => Wanted::ShutdownUnits(flags.definitions.flavor()),
            None if flags.name.is_empty() => Wanted::Converged(selection()?),
            None => {
                return Err(
                    "`name` needs a `state`; `config_patterns` picks files to apply".to_owned(),
                );
            }
            // A list that a template left empty names nothing, and must not come to mean the whole step.
            Some(operation)
                if tree.get("name").or(tree.get("names")).is_some() || has_null_patterns =>
            {
                Wanted::Named(operation, flags.name.clone())
            }
            Some(operation) => Wanted::Selected(operation, selection()?),
        };
        Ok(Self {
            wanted,
            access: flags.node.access(),
            check: is_on("_ansible_check_mode"),
            diff: is_on("_ansible_diff"),
            verbose: flags.node.verbose && !is_on("_ansible_no_log"),
            secrets: if is_on("_ansible_no_log") {
                Secrets::Hidden
            } else {
                flags.secrets.secrets()
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn selection(arguments: &str) -> Selection {
        match Task::read(arguments).unwrap().wanted {
            Wanted::Converged(selection) => selection,
            _ => panic!("{arguments} is no apply"),
        }
    }

    #[test]
    fn strings_stand_for_numbers_booleans_and_lists() {
        let found = selection(
            r#"{"config_dir": "/d", "concurrency": "5", "compat": "yes", "rollback": "True", "clean_orphans": "no",
                "valid_exit_code": "[0, 2]", "log_base_path": "/logs", "config_patterns": "a*.json", "job_timeout": 15,
                "config_overrides": "{'a': {'image': 'b'}}", "wait": null, "_ansible_future": {}}"#,
        );
        let options = &found.options;
        assert_eq!(
            (
                options.concurrency,
                options.rollback,
                options.clean_orphans,
                found.compat
            ),
            (5, true, false, true)
        );
        assert_eq!(
            (&options.valid_exit_codes[..], options.job_timeout.as_secs()),
            (&[0, 2][..], 15)
        );
        assert_eq!(
            (
                options.log_path.to_str(),
                found.patterns.len(),
                found.overrides.len()
            ),
            (Some("/logs"), 1, 1)
        );
    }

    #[test]
    fn mistakes_are_named() {
        for (arguments, expected) in [
            (
                r#"{"config_dir": "/d", "concurency": 1}"#,
                "did you mean `concurrency`",
            ),
            (
                r#"{"config_dir": "/d", "concurrency": "many"}"#,
                "invalid value 'many'",
            ),
            (
                r#"{"config_dir": "/d", "compat": "perhaps"}"#,
                "must be true or false",
            ),
            (
                r#"{"config_dir": "/d", "config_overrides": {"a": 1}}"#,
                "a mapping of keys",
            ),
            (r#"{"state": "absent"}"#, "`config_dir` is required"),
            ("[]", "not a JSON object"),
        ] {
            let message = Task::read(arguments).err().unwrap();
            assert!(message.contains(expected), "{arguments}: {message}");
        }
    }

    #[test]
    fn an_empty_list_of_names_removes_nothing() {
        for (member, expected) in [
            (r#""name": []"#, ""),
            (r#""config_patterns": null"#, ""),
            (r#""name": "a, b""#, "a+b"),
        ] {
            let task = Task::read(&format!(
                r#"{{"state": "absent", "config_dir": "/d", {member}}}"#
            ))
            .unwrap();
            assert!(
                matches!(task.wanted, Wanted::Named(Operation::Remove, names) if names.join("+") == expected)
            );
        }
        for empty in ["[]", "\"\"", "\",\""] {
            assert_eq!(
                selection(&format!(
                    r#"{{"config_dir": "/d", "config_patterns": {empty}}}"#
                ))
                .patterns
                .len(),
                1
            );
        }
    }

    #[test]
    fn the_documentation_lists_exactly_the_arguments() {
        let page = crate::syntax::yaml::read(include_str!(
            "../../../ansible/plugins/modules/container_manage.yml"
        ))
        .unwrap();
        let options = page
            .get("DOCUMENTATION")
            .and_then(|page| page.get("options"))
            .and_then(Node::members)
            .unwrap();
        let aliases = options.iter().flat_map(|option| {
            option
                .value
                .get("aliases")
                .map(Node::items)
                .unwrap_or_default()
        });
        let documented: BTreeSet<&str> = options
            .iter()
            .map(|option| option.key.as_str())
            .chain(aliases.filter_map(Node::scalar))
            .collect();
        let names = names();
        assert_eq!(
            documented,
            names
                .iter()
                .map(String::as_str)
                .chain(RENAMED.map(|(theirs, _)| theirs))
                .collect()
        );
    }
}
