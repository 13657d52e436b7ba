//! What must hold between the definitions of a step: `after`, `notify` and `target`.

use std::collections::{BTreeMap, BTreeSet};

use super::layout::Directory;
use super::source::Source;
use super::{Diagnostics, rules};
use crate::input::diagnostic::Severity;
use crate::spec::definition::{Definition, Kind};
use crate::spec::graph::Graph;
use crate::spec::options::Strategy;
use crate::spec::settings::near_miss;
use crate::spec::step::Step;
use crate::spec::values::When;
use crate::syntax::Problem;

pub fn has_links(definition: &Definition) -> bool {
    let s = &definition.settings;
    !s.after.0.is_empty() || !s.notify.is_empty() || s.target.is_some()
}

/// Checks the links and builds the graph. `others` are the step's files that a pattern left out.
pub fn resolve(
    step: &mut Step,
    mut others: Vec<Definition>,
    directory: &Directory,
    diagnostics: &mut Diagnostics,
) {
    // A pattern picks what is applied; the handlers that this notifies come along.
    let is_notified = |handler: &Definition, step: &Step| {
        step.definitions
            .iter()
            .flat_map(|definition| &definition.settings.notify)
            .any(|topic| handler.hears(topic))
    };
    while let Some(index) = others.iter().position(|other| is_notified(other, step)) {
        step.definitions.push(others.swap_remove(index));
    }
    step.definitions.sort_by(|a, b| a.name.cmp(&b.name));

    let known: BTreeMap<&str, &Definition> = step
        .definitions
        .iter()
        .chain(&others)
        .map(|d| (d.name.as_str(), d))
        .collect();
    let handlers = known
        .values()
        .copied()
        .filter(|definition| definition.is_handler())
        .collect();
    let mut checker = Checker {
        step,
        known: &known,
        handlers,
        directory,
        diagnostics,
    };
    step.definitions
        .iter()
        .for_each(|definition| checker.check(definition));
    let graph = checker.graph();
    let boot_orders: Vec<_> = step
        .definitions
        .iter()
        .map(|definition| boot_after(definition, &known))
        .collect();
    step.definitions
        .iter_mut()
        .zip(boot_orders)
        .for_each(|(definition, parents)| definition.boot_after = parents);
    step.graph = graph;
}

/// Jobs do not run at boot, so a service that waits for one inherits the services that the job waits for.
fn boot_after(definition: &Definition, known: &BTreeMap<&str, &Definition>) -> Vec<String> {
    let (mut services, mut seen, mut pending) =
        (BTreeSet::new(), BTreeSet::new(), vec![definition]);
    while let Some(child) = pending.pop().filter(|_| definition.kind() == Kind::Service) {
        for parent in child
            .settings
            .after
            .0
            .iter()
            .filter_map(|dependency| known.get(dependency.name.as_str()))
        {
            if parent.kind() == Kind::Service {
                services.insert(parent.name.clone());
            } else if seen.insert(&parent.name) {
                pending.push(parent);
            }
        }
    }
    services.into_iter().collect()
}

struct Checker<'a> {
    step: &'a Step,
    known: &'a BTreeMap<&'a str, &'a Definition>,
    handlers: Vec<&'a Definition>,
    directory: &'a Directory,
    diagnostics: &'a mut Diagnostics,
}

impl Checker<'_> {
    /// Reads the file again for the position: that is cheaper than keeping every file's text in case of a mistake.
    fn report(
        &mut self,
        severity: Severity,
        definition: &Definition,
        key: &str,
        message: String,
        remedy: String,
    ) {
        let path = &self.directory.files[&definition.name][0];
        match Source::read(path, &mut Diagnostics::default()) {
            Some(source) => {
                let problem = Problem::new(rules::position(&source.tree, key), message, remedy);
                self.diagnostics
                    .0
                    .push(source.diagnostic(severity, problem));
            }
            None => self.diagnostics.add(severity, path, message, remedy),
        }
    }

    fn check(&mut self, definition: &Definition) {
        let (step, s) = (self.step, &definition.settings);
        let suggest = |word: &str, candidates: Vec<&str>, otherwise: &str| {
            near_miss(word, candidates.into_iter()).map_or(otherwise.to_owned(), |meant| {
                format!("did you mean `{meant}`?")
            })
        };
        let names = || step.names.iter().map(String::as_str).collect();
        for dependency in &s.after.0 {
            let name = &dependency.name;
            let (severity, message, remedy) = match self.known.get(name.as_str()) {
                None if step.names.contains(name) => continue,
                None if step.sibling_names.contains(name) => (
                    Severity::Error,
                    format!("`{name}` is in another step"),
                    "remove it: steps already run in order".into(),
                ),
                None => (
                    Severity::Error,
                    format!("this step has no `{name}`"),
                    suggest(name, names(), "name a file of this step"),
                ),
                Some(parent) if parent.is_handler() => (
                    Severity::Error,
                    format!("`{name}` is a handler"),
                    "wait for an `action: flush_handlers` entry instead".into(),
                ),
                Some(parent)
                    if parent.kind() == Kind::Job
                        && !parent.is_awaited(&step.options)
                        && dependency.when != When::Healthy =>
                {
                    (
                        Severity::Warning,
                        format!("`{name}` is detached, so this waits only for it to start"),
                        "give it `detach: false`".into(),
                    )
                }
                Some(parent)
                    if dependency.when == When::Healthy
                        && !parent.settings.healthcheck.is_active() =>
                {
                    let message = format!(
                        "`{name}` has no `healthcheck`, so unless its image has one this waits only for it to run"
                    );
                    (Severity::Warning, message, "give it a `healthcheck`".into())
                }
                Some(_) => continue,
            };
            self.report(severity, definition, "after", message, remedy);
        }
        // A file that did not parse may be the listener, and has an error of its own.
        let is_complete = self.known.len() == step.names.len()
            || self
                .diagnostics
                .0
                .iter()
                .all(|d| d.severity != Severity::Error);
        for topic in s.notify.iter().filter(|_| is_complete) {
            if !self.handlers.iter().any(|handler| handler.hears(topic)) {
                let heard = self
                    .handlers
                    .iter()
                    .flat_map(|h| h.settings.listen.iter().chain([&h.name]))
                    .map(String::as_str);
                let remedy = suggest(
                    topic,
                    heard.collect(),
                    "give an entry of that name `handler: true`, or add it to a handler's `listen`",
                );
                self.report(
                    Severity::Error,
                    definition,
                    "notify",
                    format!("no handler listens for `{topic}`"),
                    remedy,
                );
            }
        }
        if let Some(target) = definition
            .target()
            .filter(|_| definition.kind() != Kind::Exec)
        {
            let is_service = self
                .known
                .get(target)
                .map(|known| known.kind() == Kind::Service);
            if !is_service
                .unwrap_or(step.names.contains(target) || step.sibling_names.contains(target))
            {
                let remedy = suggest(
                    target,
                    names(),
                    "name a service of this step or of a sibling",
                );
                self.report(
                    Severity::Error,
                    definition,
                    "target",
                    format!("there is no service `{target}`"),
                    remedy,
                );
            }
        }
    }

    fn graph(&mut self) -> Graph {
        let definitions = &self.step.definitions;
        let graph = Graph::build(definitions, &self.step.options).unwrap_or_else(|cycle| {
            let path: Vec<&str> = cycle
                .entries
                .iter()
                .chain(cycle.entries.first())
                .map(|e| definitions[*e].name.as_str())
                .collect();
            let message = format!("`{}` forms a cycle: {}", cycle.key, path.join(" -> "));
            self.report(
                Severity::Error,
                &definitions[cycle.entries[0]],
                cycle.key,
                message,
                "remove one of these links".into(),
            );
            Graph::unordered(definitions)
        });
        for (definition, vertex) in definitions.iter().zip(&graph.vertices) {
            let is_too_early = definition
                .settings
                .start_order
                .is_some_and(|own| own < vertex.order);
            if is_too_early
                && !vertex.edges.is_empty()
                && self.step.options.strategy == Strategy::Linear
            {
                let message = format!(
                    "this comes before order {}, yet waits for an entry of that order",
                    vertex.order
                );
                self.report(
                    Severity::Error,
                    definition,
                    "start_order",
                    message,
                    "remove `start_order`, or raise it".into(),
                );
            }
        }
        graph
    }
}
