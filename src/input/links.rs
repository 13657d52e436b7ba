//! What must hold between the definitions of a step: `after`, `notify` and `target`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::boot_order;
use super::diagnostic::Mistake;
use super::suggestions::Suggestions;
use crate::spec::definition::{Definition, Kind};
use crate::spec::graph::{Cycle, Graph, topics_heard_by};
use crate::spec::options::Strategy;
use crate::spec::step::Step;
use crate::spec::values::{Dependency, When};

/// A mistake, and the key that it concerns.
pub type KeyMistake = (&'static str, Mistake);

/// The mistakes of each definition, by its name.
pub type Mistakes = BTreeMap<String, Vec<KeyMistake>>;

/// Whether this definition refers to others, so that they must be read to check it.
pub fn has_links(definition: &Definition) -> bool {
    let settings = &definition.settings;
    !settings.after.0.is_empty() || !settings.notify.is_empty() || settings.target.is_some()
}

/// Checks the links, and gives the step its graph and its services their boot order.
///
/// `left_out` are the step's definitions that no pattern selected. `has_errors` says whether any
/// file has had an error so far.
pub fn resolve(step: &mut Step, left_out: Vec<Definition>, has_errors: bool) -> Mistakes {
    let left_out = bring_notified_handlers(&mut step.definitions, left_out);
    step.definitions.sort_by(|a, b| a.name.cmp(&b.name));

    let mut checker = Checker::new(step, &left_out);
    // A file that did not parse may be the listener, and has an error of its own.
    let knows_all_listeners = checker.known.len() == step.names.len() || !has_errors;
    for definition in &step.definitions {
        for dependency in &definition.settings.after.0 {
            checker.check_dependency(definition, dependency);
        }
        if knows_all_listeners {
            checker.check_topics(definition);
        }
        checker.check_target(definition);
        checker.check_owners(definition);
    }
    let graph = checker.build_graph();
    let mut boot_after = boot_order::boot_after(&checker.known);
    let mut boot_healthy = boot_order::boot_healthy(&checker.known);
    let mistakes = checker.mistakes;

    step.graph = graph;
    for definition in &mut step.definitions {
        definition.boot_after = boot_after.remove(&definition.name).unwrap_or_default();
        definition.boot_healthy = boot_healthy.remove(&definition.name).unwrap_or_default();
    }
    mistakes
}

/// Moves to `selected` the handlers that it notifies, directly or through other handlers.
/// Returns the definitions that are still left out.
fn bring_notified_handlers(
    selected: &mut Vec<Definition>,
    left_out: Vec<Definition>,
) -> Vec<Definition> {
    let mut listeners: HashMap<&String, Vec<usize>> = HashMap::new();
    for (index, definition) in left_out.iter().enumerate() {
        if definition.is_handler() {
            for topic in topics_heard_by(definition) {
                listeners.entry(topic).or_default().push(index);
            }
        }
    }
    let mut is_notified = vec![false; left_out.len()];
    let mut topics: Vec<&String> = selected.iter().flat_map(|d| &d.settings.notify).collect();
    while let Some(topic) = topics.pop() {
        for index in listeners.remove(topic).unwrap_or_default() {
            if !is_notified[index] {
                is_notified[index] = true;
                topics.extend(&left_out[index].settings.notify);
            }
        }
    }
    let mut rest = Vec::new();
    for (definition, is_notified) in left_out.into_iter().zip(is_notified) {
        if is_notified {
            selected.push(definition);
        } else {
            rest.push(definition);
        }
    }
    rest
}

struct Checker<'a> {
    step: &'a Step,
    /// Every definition of the step that was read, selected or not.
    known: BTreeMap<&'a str, &'a Definition>,
    /// The topics that some handler hears.
    topics: BTreeSet<&'a str>,
    suggestions: Suggestions,
    mistakes: Mistakes,
}

impl<'a> Checker<'a> {
    fn new(step: &'a Step, left_out: &'a [Definition]) -> Self {
        let all = step.definitions.iter().chain(left_out);
        let handlers = all.clone().filter(|definition| definition.is_handler());
        Self {
            step,
            known: all.map(|d| (d.name.as_str(), d)).collect(),
            topics: handlers
                .flat_map(topics_heard_by)
                .map(String::as_str)
                .collect(),
            suggestions: Suggestions::default(),
            mistakes: Mistakes::new(),
        }
    }

    fn add(&mut self, definition: &Definition, key: &'static str, mistake: Mistake) {
        let mistakes = self.mistakes.entry(definition.name.clone()).or_default();
        mistakes.push((key, mistake));
    }

    fn suggest_name(&mut self, name: &str, otherwise: &str) -> String {
        let names = self.step.names.iter().map(String::as_str);
        self.suggestions.remedy(name, names, otherwise)
    }

    /// A guest's ports would be steered to a stand-in that has no such guest.
    fn check_owners(&mut self, guest: &Definition) {
        for owner in BTreeSet::from_iter(guest.settings.namespace_owners()) {
            if self
                .known
                .get(owner)
                .is_some_and(|it| it.settings.starts_first())
            {
                let message =
                    format!("{owner} starts first, so no other container can share its namespaces");
                let remedy = format!("reach it over a network, or leave {owner} at `stop-first`");
                self.add(guest, "net", Mistake::error(message, &remedy));
            }
        }
    }

    fn check_dependency(&mut self, child: &Definition, dependency: &Dependency) {
        let mistake = match self.known.get(dependency.name.as_str()) {
            Some(parent) => self.unsuitable_parent(parent, dependency.when),
            None => self.missing_parent(&dependency.name),
        };
        if let Some(mistake) = mistake {
            self.add(child, "after", mistake);
        }
    }

    fn missing_parent(&mut self, name: &str) -> Option<Mistake> {
        // Its file did not parse, and has an error of its own.
        if self.step.names.contains(name) {
            return None;
        }
        if self.step.sibling_names.contains(name) {
            let message = format!("`{name}` is in another step");
            let remedy = "remove it: steps already run in order";
            return Some(Mistake::error(message, remedy));
        }
        let message = format!("this step has no `{name}`");
        let remedy = self.suggest_name(name, "name a file of this step");
        Some(Mistake::error(message, remedy))
    }

    fn unsuitable_parent(&self, parent: &Definition, when: When) -> Option<Mistake> {
        let name = &parent.name;
        if parent.is_handler() {
            let message = format!("`{name}` is a handler");
            let remedy = "wait for an `action: flush_handlers` entry instead";
            return Some(Mistake::error(message, remedy));
        }
        if when == When::Healthy && !parent.settings.healthcheck.is_active() {
            let message = format!(
                "`{name}` has no `healthcheck`, so unless its image has one this waits only for \
                 it to run"
            );
            let remedy = "give it a `healthcheck`";
            return Some(Mistake::warning(message, remedy));
        }
        if parent.is_scheduled() {
            let message = format!("`{name}` is scheduled, so this waits for no run of it");
            return Some(Mistake::warning(message, "remove it"));
        }
        let is_detached = parent.kind() == Kind::Job && !parent.is_awaited(&self.step.options);
        if when != When::Healthy && is_detached {
            let message = format!("`{name}` is detached, so this waits only for it to start");
            let remedy = "give it `detach: false`";
            return Some(Mistake::warning(message, remedy));
        }
        None
    }

    fn check_topics(&mut self, notifier: &Definition) {
        for topic in &notifier.settings.notify {
            if self.topics.contains(topic.as_str()) {
                continue;
            }
            let message = format!("no handler listens for `{topic}`");
            let remedy = self.suggestions.remedy(
                topic,
                self.topics.iter().copied(),
                "give an entry of that name `handler: true`, or add it to a handler's `listen`",
            );
            self.add(notifier, "notify", Mistake::error(message, remedy));
        }
    }

    /// An exec may run in any container, but a restart or a reload needs a service of ours.
    fn check_target(&mut self, handler: &Definition) {
        let Some(target) = handler.target() else {
            return;
        };
        let may_be_service = match self.known.get(target) {
            Some(known) => known.kind() == Kind::Service,
            None => self.step.stack_defines(target),
        };
        if handler.kind() != Kind::Exec && !may_be_service {
            let message = format!("there is no service `{target}`");
            let otherwise = "name a service of this step or of a sibling";
            let remedy = if self.known.contains_key(target) {
                "give it `restart: always`, or name a service".to_owned()
            } else {
                self.suggest_name(target, otherwise)
            };
            self.add(handler, "target", Mistake::error(message, remedy));
        }
    }

    fn build_graph(&mut self) -> Graph {
        match Graph::build(&self.step.definitions, &self.step.options) {
            Ok(graph) => {
                if self.step.options.strategy == Strategy::Linear {
                    self.check_orders(&graph);
                }
                graph
            }
            Err(cycle) => {
                self.report_cycle(&cycle);
                Graph::unordered(&self.step.definitions)
            }
        }
    }

    fn report_cycle(&mut self, cycle: &Cycle) {
        let definitions = &self.step.definitions;
        let first = cycle.entries[0];
        let path: Vec<&str> = cycle
            .entries
            .iter()
            .chain([&first])
            .map(|entry| definitions[*entry].name.as_str())
            .collect();
        let message = format!("`{}` forms a cycle: {}", cycle.key, path.join(" -> "));
        let mistake = Mistake::error(message, "remove one of these links");
        self.add(&definitions[first], cycle.key, mistake);
    }

    fn check_orders(&mut self, graph: &Graph) {
        for (definition, vertex) in self.step.definitions.iter().zip(&graph.vertices) {
            if let Some(own) = definition.settings.start_order
                && own < vertex.order
            {
                let message = format!(
                    "this comes before order {}, yet waits for an entry of that order",
                    vertex.order
                );
                let remedy = "remove `start_order`, or raise it";
                self.add(definition, "start_order", Mistake::error(message, remedy));
            }
        }
    }
}
