//! What a task's arguments ask for.

use std::path::PathBuf;
use std::rc::Rc;

use super::arguments::{Flags, State, Trees, lift_options, parse_arguments};
use super::questions::Question;
use crate::execute::Author;
use crate::execute::rollback::Order;
use crate::frontend::named::as_bool;
use crate::frontend::options::probation_from_environment;
use crate::frontend::process::Refusal;
use crate::frontend::remembered::settle_flavor;
use crate::frontend::services;
use crate::host::real::Access;
use crate::input;
use crate::input::Selection;
use crate::pipeline::{FileWork, Subjects, Work};
use crate::plan::rollback::ReturnTo;
use crate::plan::rollback::data::DataChoice;
use crate::plan::targets::Verb;
use crate::render::report::View;
use crate::spec::realm::Realm;
use crate::spec::secrets::Secrets;
use crate::spec::step::inline_dir;
use crate::state::stacks::StackName;
use crate::state::stacks::stack_of_file;
use crate::syntax::{Node, literal};

/// What a task asks for.
pub enum Wanted {
    Work(Work),
    Answer(Question),
}

/// One call of the module.
pub struct Task {
    pub wanted: Wanted,
    pub access: Access,
    pub author: Author,
    /// Has Ansible's check mode and diff mode.
    pub view: View,
    pub verbose: bool,
    /// Whether Ansible lets its changes be logged on the node.
    pub is_logged: bool,
}

impl Task {
    /// Reads the JSON that Ansible wrote. `realm` is the command line's, and holds unless the task
    /// asks for a user's.
    pub fn read(text: &str, realm: &Rc<Realm>) -> Result<Self, Refusal> {
        let mut arguments = literal::read_json(text)
            .map_err(|problem| format!("the arguments are not JSON: {}", problem.message))?;
        lift_options(&mut arguments)?;
        let (mut flags, trees) = parse_arguments(&arguments)?;
        flags.node.realm = Rc::clone(realm);
        flags.node.find_realm()?;
        let dir = flags
            .config_dir
            .as_deref()
            .filter(|it| input::is_project_dir(stack_of_file(it)));
        services::resolve(&mut flags.name, dir, &flags.node.access())?;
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
            view: View {
                check: is_on(&arguments, "_ansible_check_mode"),
                diff: is_on(&arguments, "_ansible_diff"),
                secrets,
                realm: flags.node.realm,
            },
            verbose: flags.node.verbose && !no_log,
            is_logged: !no_log && !is_on(&arguments, "_ansible_no_target_syslog"),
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
        if self.expect.expect.is_some() && (self.state != State::Present || self.shutdown_units) {
            return Err("`expect` needs `state: present`".to_owned());
        }
        if self.data.choice() != DataChoice::Unsaid && self.state != State::RolledBack {
            return Err("`data` and `keep_data` need `state: rolled_back`".to_owned());
        }
        if self.snapshot.work().is_some() && self.state != State::Snapshots {
            return Err("`restore` and `remove` need `state: snapshots`".to_owned());
        }
        probation_from_environment()?;
        let work = match self.state {
            State::Status | State::Health | State::Generations => {
                return self.question(trees).map(Wanted::Answer);
            }
            State::RolledBack => Work::RollBack(Order {
                goal: self.goal(arguments, &trees)?,
                stacks: self.stacks(arguments)?,
                force: self.force,
                data: self.data.choice(),
                keep_going: self.run.keep_going,
                wait: self.run.wait,
                settle: self.run.settle,
                probation: self.run.probation,
            }),
            State::Pruned => Work::Prune,
            State::Snapshots => match self.snapshot.work() {
                Some(work) => Work::Snapshot(work),
                None => return Ok(Wanted::Answer(Question::Snapshots)),
            },
            _ if self.shutdown_units => {
                if self.has_files(&trees) {
                    return Err("`shutdown_units` needs a task of its own".to_owned());
                }
                Work::InstallShutdownUnits(self.definitions.flavor.unwrap_or_default())
            }
            State::Present | State::Pulled if !self.name.is_empty() => {
                let message = "`name` needs a `state`; `config_patterns` picks files to apply";
                return Err(message.to_owned());
            }
            State::Present => Work::Files(vec![self.selection(trees)?], self.expect.work()),
            State::Pulled => Work::Files(vec![self.selection(trees)?], FileWork::Pull),
            State::Started => Work::Operate(Verb::Start, self.subjects(arguments, trees)?),
            State::Stopped => {
                let persists = self.persist;
                Work::Operate(Verb::Stop { persists }, self.subjects(arguments, trees)?)
            }
            State::Restarted => Work::Operate(Verb::Restart, self.subjects(arguments, trees)?),
            State::Absent => Work::Operate(Verb::Remove, self.subjects(arguments, trees)?),
            State::Reconnected => Work::Operate(Verb::Reconnect, self.subjects(arguments, trees)?),
        };
        Ok(Wanted::Work(work))
    }

    fn has_files(&self, trees: &Trees) -> bool {
        self.config_dir.is_some() || trees.is_inline()
    }

    fn subjects(&self, arguments: &Node, trees: Trees) -> Result<Subjects, String> {
        if selects_by_name(arguments) {
            return Ok(Subjects::Named(self.name.clone()));
        }
        Ok(Subjects::DefinedIn(Box::new(self.selection(trees)?)))
    }

    fn question(&self, trees: Trees) -> Result<Question, String> {
        match (self.state, self.has_files(&trees), self.name.is_empty()) {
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
        let stacks = by_dir.or(self.definitions.config_id.clone().map(StackName::Word));
        match ["config_dir", "config_id"].into_iter().find(is_given) {
            Some(key) if stacks.is_none() => Err(format!("`{key}` is empty")),
            _ => Ok(stacks),
        }
    }

    /// What `state: rolled_back` returns to.
    fn goal(&self, arguments: &Node, trees: &Trees) -> Result<ReturnTo, String> {
        if trees.is_inline() {
            return Err(
                "`state: rolled_back` reads no definitions: give their `config_id` alone"
                    .to_owned(),
            );
        }
        match (selects_by_name(arguments), self.generation) {
            (true, Some(_)) => Err("give either `name` or `generation`".to_owned()),
            (true, None) => Ok(ReturnTo::Entries(self.name.clone())),
            (false, Some(number)) => Ok(ReturnTo::Generation(number)),
            (false, None) => Ok(ReturnTo::Previous),
        }
    }

    /// `config_overrides` come first, so that `override` overrules them.
    fn selection(&self, trees: Trees) -> Result<Selection, String> {
        let mut selection =
            self.definitions
                .selection(PathBuf::new(), &self.run, &self.node.realm)?;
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
        settle_flavor(&mut selection, &self.definitions, &self.node);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compat::flavor::FlavorName;

    fn selection(arguments: &str) -> Selection {
        match Task::read(arguments, &Rc::default()).unwrap().wanted {
            Wanted::Work(Work::Files(mut selections, _)) => selections.remove(0),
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
            assert!(
                Task::read(arguments, &Rc::default()).is_err(),
                "{arguments}"
            );
        }
        let task = Task::read(r#"{"state": "rolled_back", "name": []}"#, &Rc::default()).unwrap();
        let nothing = ReturnTo::Entries(Vec::new());
        assert!(
            matches!(task.wanted, Wanted::Work(Work::RollBack(order)) if order.goal == nothing)
        );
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
            let refusal = Task::read(arguments, &Rc::default()).err().unwrap();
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
            let task = Task::read(&arguments, &Rc::default()).unwrap();
            let Wanted::Work(Work::Operate(Verb::Remove, Subjects::Named(names))) = task.wanted
            else {
                panic!("{arguments} does not remove by name");
            };
            assert_eq!(names.join("+"), expected);
        }
        for empty in ["[]", "\"\"", "\",\""] {
            let arguments = format!(r#"{{"config_dir": "/d", "config_patterns": {empty}}}"#);
            assert_eq!(selection(&arguments).patterns.len(), 1);
        }
    }
}
