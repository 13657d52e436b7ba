//! A node in memory with its definitions, and the commands that can be run there.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::as_quadlet;
use crate::execute::rollback::Order;
use crate::execute::{self, Caller, Event, Interrupt};
use crate::host::memory::{ContainerView, ImageSpec, MemoryGenerator, Node, Process};
use crate::host::store::Lock;
use crate::host::{Host, Result};
use crate::input::{Loaded, Selection, load_with};
use crate::observe::{Snapshot, node};
use crate::pipeline::supervise::{DaemonMode, Pass, Scope, Supervisor};
use crate::pipeline::{command, converge, guard, images, survey};
use crate::plan::command::Command;
use crate::plan::rollback::ReturnTo;
use crate::plan::rollback::data::DataChoice;
use crate::plan::targets::{self, Target, Verb};
use crate::plan::{Action, Reason};
use crate::render::report::{Report, Verdict, View};
use crate::render::rows::Status;
use crate::spec::definition::{Definition, Spec};
use crate::spec::fingerprint::sha256;
use crate::spec::graph::Graph;
use crate::spec::options::Options;
use crate::spec::realm::Realm;
use crate::spec::secrets::Secrets;
use crate::spec::step::Step;
use crate::state::archive::Archive;
use crate::state::generation::Generation;
use crate::state::{FrontEnd, State, directory};

/// The directory that the steps are said to be in. Nothing reads it.
const TREE: &str = "/simulated/steps";

/// Long enough for a container to have passed its probe, or to have crashed several times.
pub const A_WHILE: Duration = Duration::from_secs(5);

/// The numbers of the steps.
const STEPS: [u32; 2] = [1, 2];

/// A node, and the files that say what is to run on it.
pub struct Site {
    pub node: Node,
    pub options: RefCell<Options>,
    /// Whether its definitions are applied as Quadlet files, all in the first step.
    pub is_quadlet: bool,
    pub tree: &'static str,
    /// By step number and name.
    files: RefCell<BTreeMap<(u32, String), Definition>>,
    /// Texts by their paths. If there are any, they are the first step.
    pub quadlets: RefCell<BTreeMap<String, String>>,
}

/// `more` laid over `base`.
pub fn merged(mut base: Json, more: Json) -> Json {
    if let (Some(base), Json::Object(more)) = (base.as_object_mut(), more) {
        base.extend(more);
    }
    base
}

/// A service that stays up.
pub fn service(more: Json) -> Json {
    merged(json!({"image": "app:1", "restart": "always"}), more)
}

/// A service with this `VERSION`, which runs this script.
pub fn release(version: u32, script: &str, more: Json) -> Json {
    service(merged(
        json!({"environment": {"VERSION": version}, "command": ["sh", "-c", script]}),
        more,
    ))
}

/// A job that runs this script, and is waited for.
pub fn job(script: &str, more: Json) -> Json {
    let base = json!({"image": "app:1", "detach": false, "command": ["sh", "-c", script]});
    merged(base, more)
}

/// Who asks, with nobody listening.
pub fn caller(front_end: FrontEnd) -> Caller<'static> {
    Caller {
        front_end,
        author: Default::default(),
        interrupt: Interrupt::default(),
        secrets: Secrets::Hidden,
        listener: &(),
    }
}

/// The result of `work`, or `None` if the process dies first.
pub async fn unless_killed<T>(process: &Process, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        () = process.killed() => None,
        value = Box::pin(work) => (!process.is_dead()).then_some(value),
    }
}

/// Every entry that had something to do, as `name:action`, with `:result` unless that is ok.
pub fn did(report: &Report) -> String {
    let mut words = Vec::new();
    for entry in &report.entries {
        if entry.action == Action::None && !entry.has_failed() {
            continue;
        }
        let mut word = format!("{}:{}", entry.name, entry.action);
        if !matches!(entry.result, Verdict::Ok | Verdict::Planned) {
            word += &format!(":{}", entry.result);
        }
        words.push(word);
    }
    words.sort();
    words.join(" ")
}

/// The numbers of the changes at which a long sweep strikes: every `stride`th, but all of them in `make simulate`.
pub fn strikes(stride: usize, offset: usize) -> impl Iterator<Item = u32> {
    let is_thorough = std::env::var("SIMULATION_HISTORIES").is_ok();
    let stride = if is_thorough { 1 } else { stride };
    (1..).skip(offset % stride).step_by(stride)
}

/// A rollback with no flag.
pub fn order(goal: ReturnTo) -> Order {
    Order {
        goal,
        stacks: None,
        force: false,
        data: DataChoice::Unsaid,
        keep_going: false,
        wait: None,
        settle: None,
        probation: None,
    }
}

/// The report of a command that takes the run lock. `None` if its process is killed.
async fn under_run_lock(
    process: &Process,
    work: impl AsyncFnOnce(&Host, &Caller<'_>, &Lock) -> Result<Vec<Event>>,
) -> Option<Report> {
    let host = process.host();
    let caller = caller(FrontEnd::Cli);
    let working = async {
        let (lock, _) = execute::lock_run(host.store.as_ref(), "a test", &caller).await?;
        work(&host, &caller, &lock).await
    };
    Some(report(
        unless_killed(process, working).await?,
        false,
        &host.realm,
    ))
}

fn report(events: Result<Vec<Event>>, check: bool, realm: &Rc<Realm>) -> Report {
    let view = View {
        check,
        ..View::plain(realm)
    };
    match events {
        Ok(events) => Report::of(&events, view),
        Err(error) => Report::of_error(error.message),
    }
}

impl Site {
    /// A node that has the images `app:1` and `app:2`, and no definitions.
    pub fn new() -> Self {
        Self::on(Node::default())
    }

    /// The same for a user.
    pub fn rootless() -> Self {
        Self::on(Node::rootless())
    }

    fn on(node: Node) -> Self {
        node.tag("app:1", ImageSpec::new("1"));
        node.tag("app:2", ImageSpec::new("2"));
        let options = Options {
            concurrency: 2,
            allow_empty: true,
            pull_retries: 0,
            settle: Some(Duration::from_millis(200)),
            probation: Duration::ZERO,
            ..Options::default_in(&node.realm())
        };
        Self {
            node,
            options: RefCell::new(options),
            is_quadlet: false,
            tree: TREE,
            files: RefCell::default(),
            quadlets: RefCell::default(),
        }
    }

    /// Another stack on the same node, with no definitions.
    pub fn beside(&self, tree: &'static str) -> Self {
        Self {
            node: self.node.clone(),
            options: self.options.clone(),
            tree,
            ..Self::new()
        }
    }

    /// The name of a service's unit.
    pub fn unit_of(&self, name: &str) -> String {
        if self.is_quadlet {
            return format!("{name}.service");
        }
        self.options.borrow().flavor().unit(name)
    }

    /// Writes a definition in the first step.
    pub fn define(&self, name: &str, file: Json) {
        self.define_in(1, name, file);
    }

    /// Writes a definition in a step, and deletes any of that name in another.
    pub fn define_in(&self, mut step: u32, name: &str, mut file: Json) {
        self.undefine(name);
        if self.is_quadlet {
            let Some(reduced) = as_quadlet::reduced(file) else {
                return;
            };
            (step, file) = (1, reduced);
        }
        // Another stack tells by this that the entry has not moved.
        self.node
            .write_file(&format!("{}/step_{step}/{name}.yml", self.tree), "");
        let mut definition = Definition {
            name: name.to_owned(),
            file_digest: sha256(file.to_string()),
            ..Definition::default()
        };
        if file["kind"].is_string() {
            let file = merged(json!({"name": name}), file);
            definition.spec = Spec::Resource(serde_json::from_value(file).unwrap());
        } else {
            definition.settings = serde_json::from_value(file).unwrap();
            definition.file_digest = definition.settings.digest();
        }
        let key = (step, name.to_owned());
        self.files.borrow_mut().insert(key, definition);
    }

    /// Deletes a definition.
    pub fn undefine(&self, name: &str) {
        self.files.borrow_mut().retain(|(_, own), _| own != name);
    }

    /// Every definition.
    pub fn definitions(&self) -> Vec<Definition> {
        self.files.borrow().values().cloned().collect()
    }

    /// The steps, as reading the files would give them.
    pub fn steps(&self) -> Vec<Step> {
        let mut steps = STEPS.map(|number| self.step(number)).to_vec();
        if self.is_quadlet {
            let boot_target = self.node.realm().boot_target;
            let file_of = |definition: &Definition| as_quadlet::file_of(definition, boot_target);
            self.quadlets
                .replace(self.definitions().iter().map(file_of).collect());
        }
        if !self.quadlets.borrow().is_empty() {
            self.read_quadlets_into(&mut steps[0]);
        }
        steps
    }

    fn read_quadlets_into(&self, step: &mut Step) {
        let selection = Selection {
            inline_quadlets: Some(self.quadlets.borrow().clone()),
            config_id: Some(step.config_id.clone()),
            realm: self.node.realm(),
            ..Selection::default()
        };
        let mut loaded = load_with(&selection, &MemoryGenerator(self.node.realm()));
        assert!(loaded.is_valid(), "{:#?}", loaded.diagnostics);
        let read = loaded.steps.remove(0);
        step.definitions = read.definitions;
        step.names = read.names;
        step.graph = read.graph;
        for file_name in self.quadlets.borrow().keys() {
            self.node
                .write_file(&format!("{}/{file_name}", step.dir.display()), "");
        }
    }

    fn step(&self, number: u32) -> Step {
        let options = self.options.borrow().clone();
        let flavor = options.flavor();
        let mut definitions = Vec::new();
        let mut sibling_names = BTreeSet::new();
        for ((step, name), definition) in self.files.borrow().iter() {
            if *step == number {
                definitions.push(definition.clone());
            } else {
                sibling_names.insert(name.clone());
            }
        }
        let siblings = STEPS.into_iter().filter(|other| *other != number);
        Step {
            config_id: flavor.default_config_id("steps", Some(number)),
            config_id_is_default: true,
            dir: PathBuf::from(format!("{}/step_{number}", self.tree)),
            names: definitions.iter().map(|one| one.name.clone()).collect(),
            sibling_names,
            sibling_ids: siblings
                .map(|other| (other, flavor.default_config_id("steps", Some(other))))
                .collect(),
            graph: Graph::build(&definitions, &options).unwrap(),
            definitions,
            options,
            ..Step::default()
        }
    }

    /// The steps and their files' paths, as the daemon loads them.
    pub fn load(&self) -> Loaded {
        let files = self.files.borrow();
        let paths = files.keys().map(|(step, name)| Self::path_of(*step, name));
        Loaded {
            steps: self.steps(),
            files: paths.map(PathBuf::from).collect(),
            ..Loaded::default()
        }
    }

    /// Where a definition's file is said to be.
    pub fn path_of(step: u32, name: &str) -> String {
        format!("{TREE}/step_{step}/{name}.yml")
    }

    /// `apply`, with no fault.
    pub async fn apply(&self) -> Report {
        self.apply_as(&self.node.process()).await.unwrap()
    }

    /// `apply`, which must succeed.
    pub async fn converge(&self) -> Report {
        let report = self.apply().await;
        assert!(!report.failed(), "{report:#?}");
        report
    }

    /// `apply` in this process. `None` if it is killed.
    pub async fn apply_as(&self, process: &Process) -> Option<Report> {
        self.apply_steps(process, &self.steps()).await
    }

    /// As `apply_as`, for other steps than the files give.
    pub async fn apply_steps(&self, process: &Process, steps: &[Step]) -> Option<Report> {
        under_run_lock(process, async |host, caller, lock| {
            converge::apply(host, steps, None, false, caller, lock).await
        })
        .await
    }

    /// `apply --check`.
    pub async fn check(&self) -> Report {
        let host = self.node.host();
        let events = converge::check(&host, &self.steps(), None, &Interrupt::default()).await;
        report(events, true, &host.realm)
    }

    /// `apply --expect`.
    pub async fn apply_expecting(&self, id: &str) -> Report {
        let process = self.node.process();
        let steps = self.steps();
        let applying = async |host: &Host, caller: &Caller<'_>, lock: &Lock| {
            converge::apply(host, &steps, Some(id), false, caller, lock).await
        };
        under_run_lock(&process, applying).await.unwrap()
    }

    /// `rollback` in this process. `None` if it is killed.
    pub async fn roll_back_as(&self, process: &Process, order: &Order) -> Option<Report> {
        under_run_lock(process, async |host, caller, _| {
            converge::roll_back(host, order, caller, false).await
        })
        .await
    }

    /// `rollback`, with no fault.
    pub async fn roll_back(&self, goal: ReturnTo) -> Report {
        self.roll_back_as(&self.node.process(), &order(goal))
            .await
            .unwrap()
    }

    /// `rollback --check`.
    pub async fn check_rollback(&self, order: &Order) -> Report {
        let host = self.node.host();
        report(
            converge::roll_back(&host, order, &caller(FrontEnd::Cli), true).await,
            true,
            &host.realm,
        )
    }

    /// What a killed run's guard does, if it has one.
    pub async fn stand_guard(&self) {
        if self.node.has_guard() {
            let process = self.node.process();
            let connect = async || Ok(process.host());
            let load = |selection: &Selection| {
                let mut loaded = self.load();
                loaded
                    .steps
                    .retain(|it| Some(&it.config_id) == selection.config_id.as_ref());
                loaded
            };
            Box::pin(guard::stand_guard(
                process.host().store.as_ref(),
                connect,
                &load,
                &caller(FrontEnd::Cli),
            ))
            .await
            .unwrap();
        }
    }

    /// The value of `VERSION` in a service, which must be running.
    #[track_caller]
    pub fn version(&self, name: &str) -> String {
        self.running(name).environment["VERSION"].clone()
    }

    /// `pull` in this process. `None` if it is killed.
    pub async fn pull_as(&self, process: &Process) -> Option<Report> {
        let steps = self.steps();
        under_run_lock(process, async |host, caller, lock| {
            images::pull(host, &steps, caller, lock).await
        })
        .await
    }

    /// `prune` in this process. `None` if it is killed.
    pub async fn prune_as(&self, process: &Process) -> Option<Report> {
        under_run_lock(process, async |host, caller, _| {
            images::prune(host, caller, false).await
        })
        .await
    }

    /// The generations that are kept.
    pub fn generations(&self) -> Vec<Generation> {
        Archive(self.node.host().store.as_ref())
            .generations()
            .unwrap()
    }

    /// `status DIR`.
    pub async fn status(&self) -> Status {
        let host = self.node.host();
        let steps = survey::as_last_applied(&self.steps(), &self.state());
        let snapshot = node::observe(&host, &steps).await.unwrap();
        survey::status(&host, &steps, &snapshot).await.unwrap()
    }

    /// `start`, `stop`, `restart` or `remove` in this process. `None` if it is killed.
    pub async fn operate(&self, process: &Process, verb: Verb, name: &str) -> Option<Report> {
        self.operate_on(process, verb, |_| vec![Target::new(name)])
            .await
    }

    /// The same with `--all`.
    pub async fn operate_on_all(&self, process: &Process, verb: Verb) -> Option<Report> {
        self.operate_on(process, verb, |snapshot| {
            targets::applied_from(|_| true, verb, snapshot)
        })
        .await
    }

    async fn operate_on(
        &self,
        process: &Process,
        verb: Verb,
        pick: impl FnOnce(&Snapshot) -> Vec<Target>,
    ) -> Option<Report> {
        let host = process.host();
        let operating = async {
            let snapshot = node::observe(&host, &[]).await?;
            let command = Command {
                verb,
                targets: pick(&snapshot),
                reason: Reason::AskedFor,
            };
            Ok(
                command::run_command(&host, &command, snapshot, &caller(FrontEnd::Cli), false)
                    .await,
            )
        };
        Some(report(
            unless_killed(process, operating).await?,
            false,
            &host.realm,
        ))
    }

    /// What a daemon in this mode looks after.
    pub fn scope(&self, mode: DaemonMode) -> Scope {
        Scope {
            dir: PathBuf::from(TREE),
            flavor: self.options.borrow().flavor,
            mode: Some(mode),
            is_alone: true,
        }
    }

    /// One pass of a daemon that has just started in this process. `None` if it does not end.
    pub async fn pass_as(&self, process: &Process, mode: DaemonMode) -> Option<Pass> {
        let load = || self.load();
        let supervisor = Supervisor::new(self.scope(mode), load);
        let host = process.host();
        let caller = caller(FrontEnd::Daemon);
        let passing = supervisor.pass(&host, &caller, &|| {});
        unless_killed(process, passing).await?.ok()
    }

    /// One pass with no fault, and all that it did as one report.
    pub async fn pass(&self, mode: DaemonMode) -> Report {
        let pass = self.pass_as(&self.node.process(), mode).await.unwrap();
        report(Ok(pass.runs.concat()), false, &self.node.realm())
    }

    /// What is stored.
    pub fn state(&self) -> State {
        directory::load(self.node.host().store.as_ref()).unwrap()
    }

    /// The container with this name, which must be running.
    #[track_caller]
    pub fn running(&self, name: &str) -> ContainerView {
        let found = self.node.container(name);
        let found = found.unwrap_or_else(|| panic!("there is no {name}"));
        assert!(found.container.is_running(), "{name} is not running");
        found
    }

    /// The names of all containers, with spaces between them.
    pub fn names(&self) -> String {
        Vec::from_iter(self.node.containers().into_keys()).join(" ")
    }
}
