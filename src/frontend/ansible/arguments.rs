//! A task's arguments.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{CommandFactory, Parser};

use crate::compat::flavor::FlavorName;
use crate::execute::Author;
use crate::execute::rollback::Order;
use crate::frontend::named::{
    self, as_bool, directory_options, is_flag, structured, without_dashes, words_for,
};
use crate::frontend::options::{
    DefinitionArgs, ExpectArgs, MessageArgs, NodeArgs, RunArgs, SecretArgs,
};
use crate::frontend::process::Refusal;
use crate::host::real::Access;
use crate::input::{Override, Selection};
use crate::pipeline::{FileWork, Subjects};
use crate::plan::rollback::Goal;
use crate::plan::targets::Verb;
use crate::spec::secrets::Secrets;
use crate::spec::settings::near_miss;
use crate::spec::step::inline_dir;
use crate::state::stacks::StackName;
use crate::syntax::{Member, Node, Value, literal};

/// The value of `state`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum State {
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
}

impl State {
    /// What it does to each of its containers, if it is such a command.
    fn verb(self, persists: bool) -> Option<Verb> {
        match self {
            Self::Started => Some(Verb::Start),
            Self::Stopped => Some(Verb::Stop { persists }),
            Self::Restarted => Some(Verb::Restart),
            Self::Absent => Some(Verb::Remove),
            Self::Reconnected => Some(Verb::Reconnect),
            _ => None,
        }
    }
}

#[derive(Parser)]
#[command(
    no_binary_name = true,
    disable_help_flag = true,
    args_override_self = true
)]
/// The flags that the arguments become.
struct Flags {
    #[arg(long)]
    config_dir: Option<PathBuf>,
    #[arg(long, default_value = "present")]
    state: State,
    #[arg(long)]
    name: Vec<String>,
    #[arg(long)]
    shutdown_units: bool,
    #[arg(long)]
    persist: bool,
    #[arg(long)]
    generation: Option<u32>,
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    expect: ExpectArgs,
    #[command(flatten)]
    message: MessageArgs,
    #[command(flatten)]
    node: NodeArgs,
    #[command(flatten)]
    definitions: DefinitionArgs,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    secrets: SecretArgs,
}

/// The arguments that no flag can carry.
#[derive(Default)]
struct Trees {
    /// `config_overrides`.
    overrides: Vec<Override>,
    /// `containers`, if that is a mapping and not a list of names.
    definitions: Option<Vec<Member>>,
    /// `quadlets`: the texts of files, by their paths.
    quadlets: Option<BTreeMap<String, String>>,
}

impl Trees {
    /// Whether the task has its own files.
    fn is_inline(&self) -> bool {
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

/// What a task asks for.
pub enum Wanted {
    /// Apply these definitions, or pull their images.
    Files(Box<Selection>, FileWork),
    RolledBack(Order),
    Pruned,
    /// Act on these containers.
    Operated(Verb, Subjects),
    /// Install the units that order shutdown.
    ShutdownUnits(FlavorName),
    Answer(Question),
}

/// What a task that only looks wants to know.
pub enum Question {
    /// Of one stack, or of the node.
    Status(Option<Box<Selection>>),
    /// Of the containers with these names, or of all.
    Health(Vec<String>),
    Generations,
}

/// One call of the module.
pub struct Task {
    pub wanted: Wanted,
    pub access: Access,
    pub author: Author,
    /// Ansible's check mode.
    pub check: bool,
    /// Ansible's diff mode.
    pub diff: bool,
    pub verbose: bool,
    /// Whether Ansible lets its changes be logged on the node.
    pub is_logged: bool,
    pub secrets: Secrets,
}

impl Task {
    /// Reads the JSON that Ansible wrote.
    pub fn read(text: &str) -> Result<Self, Refusal> {
        let mut arguments = literal::read_json(text)
            .map_err(|problem| format!("the arguments are not JSON: {}", problem.message))?;
        lift_options(&mut arguments)?;
        let (flags, trees) = parse_arguments(&arguments)?;
        flags.node.enter_realm()?;
        let no_log = is_on(&arguments, "_ansible_no_log");
        let secrets = if no_log {
            Secrets::Hidden
        } else {
            flags.secrets.secrets()
        };
        Ok(Self {
            wanted: flags.wanted(&arguments, trees)?,
            access: flags.node.access(),
            author: flags.message.author(),
            check: is_on(&arguments, "_ansible_check_mode"),
            diff: is_on(&arguments, "_ansible_diff"),
            verbose: flags.node.verbose && !no_log,
            is_logged: !no_log && !is_on(&arguments, "_ansible_no_target_syslog"),
            secrets,
        })
    }
}

impl Flags {
    fn wanted(&self, arguments: &Node, trees: Trees) -> Result<Wanted, String> {
        if self.persist && self.state != State::Stopped {
            return Err("`persist` needs `state: stopped`".to_owned());
        }
        if (self.generation.is_some() || self.force) && self.state != State::RolledBack {
            return Err("`generation` and `force` need `state: rolled_back`".to_owned());
        }
        if self.expect.is_given() && (self.state != State::Present || self.shutdown_units) {
            return Err("`expect` needs `state: present`".to_owned());
        }
        if self.state == State::RolledBack {
            let goal = self.goal(arguments, &trees)?;
            let stacks = self.stacks(arguments)?;
            return Ok(Wanted::RolledBack(
                self.run.rollback_order(goal, stacks, self.force),
            ));
        }
        if self.state == State::Pruned {
            return Ok(Wanted::Pruned);
        }
        if matches!(
            self.state,
            State::Status | State::Health | State::Generations
        ) {
            return self.question(trees).map(Wanted::Answer);
        }
        if self.shutdown_units {
            if self.config_dir.is_some() || trees.is_inline() {
                return Err("`shutdown_units` needs a task of its own".to_owned());
            }
            return Ok(Wanted::ShutdownUnits(self.definitions.flavor()));
        }
        let Some(verb) = self.state.verb(self.persist) else {
            if !self.name.is_empty() {
                let message = "`name` needs a `state`; `config_patterns` picks files to apply";
                return Err(message.to_owned());
            }
            let work = match self.state {
                State::Pulled => FileWork::Pull,
                _ => self.expect.work(),
            };
            return Ok(Wanted::Files(Box::new(self.selection(trees)?), work));
        };
        if selects_by_name(arguments) {
            return Ok(Wanted::Operated(verb, Subjects::Named(self.name.clone())));
        }
        let selection = Box::new(self.selection(trees)?);
        Ok(Wanted::Operated(verb, Subjects::DefinedIn(selection)))
    }

    fn question(&self, trees: Trees) -> Result<Question, String> {
        let has_files = self.config_dir.is_some() || trees.is_inline();
        match (self.state, has_files, self.name.is_empty()) {
            (State::Status, true, true) => {
                Ok(Question::Status(Some(Box::new(self.selection(trees)?))))
            }
            (State::Status, false, true) => Ok(Question::Status(None)),
            (State::Health, false, _) => Ok(Question::Health(self.name.clone())),
            (State::Generations, false, true) => Ok(Question::Generations),
            _ => Err(
                "`status` may have definitions, `health` may have `name`, and `generations` \
                      has neither"
                    .to_owned(),
            ),
        }
    }

    /// The stack that `state: rolled_back` keeps to. An argument that seems to narrow it must never
    /// leave it the whole node, also if a template has left it empty.
    fn stacks(&self, arguments: &Node) -> Result<Option<StackName>, String> {
        if selects_by_name(arguments) {
            return Ok(None);
        }
        let is_given = |key: &&str| arguments.get(key).is_some_and(|value| !value.is_null());
        let picking = ["only", "containers", "config_patterns", "pattern"];
        if let Some(key) = picking.into_iter().find(is_given) {
            return Err(format!(
                "`state: rolled_back` takes `name`, and not `{key}`"
            ));
        }
        let by_dir = self.config_dir.clone().map(StackName::Dir);
        let stacks = by_dir.or(self.definitions.config_id().cloned().map(StackName::Word));
        match ["config_dir", "config_id"].into_iter().find(is_given) {
            Some(key) if stacks.is_none() => Err(format!("`{key}` is empty")),
            _ => Ok(stacks),
        }
    }

    /// What `state: rolled_back` returns to.
    fn goal(&self, arguments: &Node, trees: &Trees) -> Result<Goal, String> {
        if trees.is_inline() {
            return Err(
                "`state: rolled_back` reads no definitions: give their `config_id` alone"
                    .to_owned(),
            );
        }
        match (selects_by_name(arguments), self.generation) {
            (true, Some(_)) => Err("give either `name` or `generation`".to_owned()),
            (true, None) => Ok(Goal::Entries(self.name.clone())),
            (false, Some(number)) => Ok(Goal::Generation(number)),
            (false, None) => Ok(Goal::Previous),
        }
    }

    /// `config_overrides` come first, so that `override` overrules them.
    fn selection(&self, trees: Trees) -> Result<Selection, String> {
        let mut selection = self.definitions.selection(PathBuf::new(), &self.run)?;
        if trees.quadlets.is_some() && (trees.definitions.is_some() || self.config_dir.is_some()) {
            return Err(
                "give either `quadlets`, `config_dir` or definitions in `containers`".to_owned(),
            );
        }
        selection.dir = match (&self.config_dir, trees.is_inline(), &selection.config_id) {
            (Some(dir), false, _) => dir.clone(),
            (None, true, Some(config_id)) => inline_dir(config_id),
            (None, true, None) => {
                return Err(
                    "`quadlets`, and definitions in `containers`, need a `config_id`".to_owned(),
                );
            }
            (Some(_), true, _) => {
                return Err("give either `config_dir` or definitions in `containers`".to_owned());
            }
            (None, false, _) => {
                return Err("`config_dir` is required, or definitions in `containers`".to_owned());
            }
        };
        selection.inline = trees.definitions;
        selection.inline_quadlets = trees.quadlets;
        selection.overrides.splice(..0, trees.overrides);
        selection.missing_dir_is_empty = true;
        Ok(selection)
    }
}

/// Whether only the named containers are meant, even if there are none. A list that a template
/// left empty names nothing, and must not come to mean the whole step.
fn selects_by_name(arguments: &Node) -> bool {
    let has_names = arguments.get("name").is_some() || arguments.get("names").is_some();
    let patterns = arguments
        .get("config_patterns")
        .or(arguments.get("pattern"));
    has_names || patterns.is_some_and(Node::is_null)
}

fn is_on(arguments: &Node, key: &str) -> bool {
    arguments.get(key).and_then(as_bool).unwrap_or(false)
}

/// Moves the arguments under `options` up beside the others. A role nests them, because it cannot
/// pass a variable as a task's arguments without a warning from Ansible.
fn lift_options(arguments: &mut Node) -> Result<(), String> {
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
fn parse_arguments(arguments: &Node) -> Result<(Flags, Trees), Refusal> {
    let (own, trees) = as_words(arguments)?;
    let command = Flags::command();
    let matches = command
        .clone()
        .try_get_matches_from(&own)
        .map_err(|error| without_dashes(&error))?;
    let mut words = original_defaults(arguments);
    if let Some(dir) = matches.get_one::<PathBuf>("config_dir") {
        words.extend(
            directory_options(dir, &command, &matches)
                .map_err(Refusal::Input)?
                .words,
        );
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

    fn selection(arguments: &str) -> Selection {
        match Task::read(arguments).unwrap().wanted {
            Wanted::Files(selection, _) => *selection,
            _ => panic!("{arguments} is no apply"),
        }
    }

    #[test]
    fn strings_stand_for_numbers_booleans_and_lists() {
        let found = selection(
            r#"{"config_dir": "/d", "concurrency": "5", "compat": "yes", "rollback": "True",
                "clean_orphans": "no", "valid_exit_code": "[0, 2]", "log_base_path": "/logs",
                "config_patterns": "a*.json", "job_timeout": 15, "wait": null,
                "config_overrides": "{'a': {'image': 'b'}}", "_ansible_future": {}}"#,
        );
        let options = &found.options;
        assert_eq!(options.concurrency, 5);
        assert!(options.rollback);
        assert!(!options.clean_orphans);
        assert_eq!(options.valid_exit_codes, [0, 2]);
        assert_eq!(options.job_timeout.as_secs(), 15);
        assert_eq!(options.log_path.to_str(), Some("/logs"));
        assert!(found.compat);
        assert_eq!(found.patterns.len(), 1);
        assert_eq!(found.overrides.len(), 1);
    }

    #[test]
    fn an_argument_that_a_template_left_empty_never_widens_a_rollback_or_a_plan() {
        for arguments in [
            r#"{"state": "rolled_back", "generation": ""}"#,
            r#"{"state": "rolled_back", "config_dir": ""}"#,
            r#"{"state": "rolled_back", "config_id": ""}"#,
            r#"{"state": "rolled_back", "only": []}"#,
            r#"{"state": "rolled_back", "config_dir": "/d", "config_patterns": "a.json"}"#,
            r#"{"state": "rolled_back", "name": "a", "generation": 2}"#,
            r#"{"config_dir": "/d", "generation": 2}"#,
            r#"{"config_dir": "/d", "expect": ""}"#,
        ] {
            assert!(Task::read(arguments).is_err(), "{arguments}");
        }
        let task = Task::read(r#"{"state": "rolled_back", "name": []}"#).unwrap();
        let nothing = Goal::Entries(Vec::new());
        assert!(matches!(task.wanted, Wanted::RolledBack(order) if order.goal == nothing));
    }

    #[test]
    fn an_originals_name_brings_its_defaults() {
        let found = selection(
            r#"{"config_dir": "/d", "containers": ["a"], "concurrency": 3,
                "_ansible_module_name": "osp.edpm.edpm_container_manage"}"#,
        );
        assert!(found.compat && !found.options.clean_orphans);
        assert_eq!(found.options.flavor, FlavorName::Edpm);
        assert_eq!(found.options.concurrency, 3);
        assert_eq!(found.patterns[0].as_str(), "*.json");
        assert_eq!(found.only, ["a"]);

        let found = selection(
            r#"{"config_dir": "/d", "compat": false, "clean_orphans": true,
                "_ansible_module_name": "tripleo_container_manage"}"#,
        );
        assert!(!found.compat && found.options.clean_orphans);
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
            (r#"{"containers": {"a": {}}}"#, "need a `config_id`"),
            (r#"{"containers": {}, "config_dir": "/d"}"#, "give either"),
            (
                r#"{"name": "a", "state": "started", "persist": true}"#,
                "needs `state: stopped`",
            ),
            ("[]", "not a JSON object"),
        ] {
            let refusal = Task::read(arguments).err().unwrap();
            let message = refusal.into_report().errors.concat();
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
            let arguments = format!(r#"{{"state": "absent", "config_dir": "/d", {member}}}"#);
            let task = Task::read(&arguments).unwrap();
            let Wanted::Operated(Verb::Remove, Subjects::Named(names)) = task.wanted else {
                panic!("{arguments} does not remove by name");
            };
            assert_eq!(names.join("+"), expected);
        }
        for empty in ["[]", "\"\"", "\",\""] {
            let arguments = format!(r#"{{"config_dir": "/d", "config_patterns": {empty}}}"#);
            assert_eq!(selection(&arguments).patterns.len(), 1);
        }
    }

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
