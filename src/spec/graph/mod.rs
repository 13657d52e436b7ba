//! What waits for what within a step. Entries are numbered as in the step's list of definitions.

pub mod sort;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::definition::{Definition, Kind};
use super::options::{Options, Strategy};
use super::values::{Converge, When};
use crate::spec::resource::ResourceKind;

/// The order of networks, which come before all containers. Volumes and secrets come before them,
/// since a change to a network makes its containers again.
pub const NETWORKS_ORDER: i64 = i64::MIN + 1;

/// The links between a step's entries. Its size is linear in what the files say.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// One vertex for each definition.
    pub vertices: Vec<Vertex>,
    /// Handlers in the order that a flush runs them. They take no other turn.
    pub handlers: Vec<usize>,
    /// The entries that handlers act on. Each flush waits for a prefix of this one list, which
    /// spares a link from every flush to every target.
    pub handler_targets: Vec<usize>,
    /// For each topic, the places in `handlers` of those that hear it.
    listeners: HashMap<String, Vec<usize>>,
    /// For each name in an `after`, the entries that wait for it.
    children: HashMap<String, Vec<(usize, When)>>,
}

/// What one entry waits for.
#[derive(Clone, Debug, Default)]
pub struct Vertex {
    /// Its `start_order`, raised to that of its latest parent.
    pub order: i64,
    /// Whether it waits for every lower order.
    pub behind_barrier: bool,
    /// Its `after`, in the order written.
    pub edges: Vec<Edge>,
    /// Whether it has `converge: any`.
    pub any_edge_suffices: bool,
    /// Entries that must not be changing while this one does. Their results do not matter.
    pub not_before: Vec<usize>,
    /// For a flush, how many of the graph's `handler_targets` must end first.
    pub awaited_targets: usize,
    /// Whether any entry waits for this one to fail.
    pub has_rescue: bool,
    pub is_handler: bool,
}

/// One item of an entry's `after`.
#[derive(Clone, Copy, Debug)]
pub struct Edge {
    /// `None` for a parent that `--pattern` left out, which counts as a success.
    pub parent: Option<usize>,
    pub when: When,
}

/// Entries that each name the next under `key`, and the last the first.
#[derive(Debug)]
pub struct Cycle {
    pub key: &'static str,
    pub entries: Vec<usize>,
}

/// The number of each entry, by name.
type Numbers<'a> = HashMap<&'a str, usize>;

impl Vertex {
    fn new(definition: &Definition, numbers: &Numbers, options: &Options) -> Self {
        let after = &definition.settings.after.0;
        let edges = after.iter().map(|dependency| Edge {
            parent: numbers.get(dependency.name.as_str()).copied(),
            when: dependency.when,
        });
        Self {
            behind_barrier: options.strategy == Strategy::Linear || after.is_empty(),
            edges: edges.collect(),
            any_edge_suffices: definition.settings.converge == Some(Converge::Any),
            is_handler: definition.is_handler(),
            ..Self::default()
        }
    }

    /// The entries that must end before this one's turn, apart from a flush's targets.
    pub fn predecessors(&self) -> impl Iterator<Item = usize> {
        let parents = self.edges.iter().filter_map(|edge| edge.parent);
        parents.chain(self.not_before.iter().copied())
    }
}

impl Graph {
    /// Links the definitions, or finds a cycle in their `after` or `notify`.
    pub fn build(definitions: &[Definition], options: &Options) -> Result<Self, Cycle> {
        let numbers: Numbers = definitions
            .iter()
            .enumerate()
            .map(|(entry, definition)| (definition.name.as_str(), entry))
            .collect();
        let mut graph = Self {
            vertices: definitions
                .iter()
                .map(|definition| Vertex::new(definition, &numbers, options))
                .collect(),
            children: children_by_name(definitions),
            ..Self::default()
        };
        for (entry, definition) in definitions.iter().enumerate() {
            let children = graph.children_of(&definition.name);
            let has_rescue = children.iter().any(|(_, when)| *when == When::Failure);
            graph.vertices[entry].has_rescue = has_rescue;
        }
        graph.inherit_orders(definitions)?;
        graph.put_resources_first(definitions);
        graph.order_handlers(definitions)?;
        graph.keep_related_entries_apart(definitions, &numbers, options);
        Ok(graph)
    }

    /// A graph in which nothing waits and no handler runs, for definitions that form a cycle.
    pub fn unordered(definitions: &[Definition]) -> Self {
        let vertices = definitions.iter().map(|definition| Vertex {
            order: resource_order(definition).unwrap_or(0),
            behind_barrier: true,
            is_handler: definition.is_handler(),
            ..Vertex::default()
        });
        Self {
            vertices: vertices.collect(),
            children: children_by_name(definitions),
            ..Self::default()
        }
    }

    /// The handlers that hear any of these topics, once each, in the order of a flush.
    pub fn listeners_of(&self, topics: &[String]) -> impl Iterator<Item = usize> + use<'_> {
        let topics: BTreeSet<&String> = topics.iter().collect();
        let places: BTreeSet<usize> = topics
            .into_iter()
            .filter_map(|topic| self.listeners.get(topic))
            .flatten()
            .copied()
            .collect();
        places.into_iter().map(|place| self.handlers[place])
    }

    /// The entries whose `after` has this name, each with its condition.
    pub fn children_of(&self, name: &str) -> &[(usize, When)] {
        self.children.get(name).map_or(&[], Vec::as_slice)
    }

    fn predecessor_lists(&self) -> Vec<Vec<usize>> {
        self.vertices
            .iter()
            .map(|vertex| vertex.predecessors().collect())
            .collect()
    }

    fn inherit_orders(&mut self, definitions: &[Definition]) -> Result<(), Cycle> {
        let parents = self.predecessor_lists();
        let sorted = sort::by_rank(&parents, |_| ()).map_err(|entries| Cycle {
            key: "after",
            entries,
        })?;
        for entry in sorted {
            let latest_parent = parents[entry]
                .iter()
                .filter(|parent| definitions[**parent].resource().is_none())
                .map(|parent| self.vertices[*parent].order)
                .max();
            let definition = &definitions[entry];
            let own = resource_order(definition).or(definition.settings.start_order);
            self.vertices[entry].order = own.max(latest_parent).unwrap_or(0);
        }
        Ok(())
    }

    /// An entry that waits for no lower order gets its resources through a parent that does. One
    /// that has no such parent must wait itself.
    fn put_resources_first(&mut self, definitions: &[Definition]) {
        if definitions.iter().all(|entry| entry.resource().is_none()) {
            return;
        }
        for vertex in &mut self.vertices {
            let mut parents = vertex.edges.iter().filter_map(|edge| edge.parent);
            vertex.behind_barrier |= parents.all(|parent| definitions[parent].resource().is_some());
        }
    }

    /// Sorts handlers by order and name, but each after the handlers that notify it.
    fn order_handlers(&mut self, definitions: &[Definition]) -> Result<(), Cycle> {
        // A topic is a node of its own, numbered after the entries. Notifiers and listeners then
        // need one link each, and not one for each pair.
        let mut parents = vec![Vec::new(); definitions.len()];
        let entries = definitions.iter().enumerate();
        let handlers = entries.filter(|(_, definition)| definition.is_handler());
        let mut topic_nodes: HashMap<&String, usize> = HashMap::new();
        for (entry, definition) in handlers.clone() {
            for topic in topics_heard_by(definition) {
                let node = *topic_nodes.entry(topic).or_insert_with(|| {
                    parents.push(Vec::new());
                    parents.len() - 1
                });
                parents[entry].push(node);
            }
        }
        for (entry, definition) in handlers {
            for topic in &definition.settings.notify {
                if let Some(&node) = topic_nodes.get(topic) {
                    parents[node].push(entry);
                }
            }
        }

        // A topic has no order, so it goes as soon as it can and delays no listener.
        let sorted = sort::by_rank(&parents, |node| self.vertices.get(node).map(|v| v.order));
        let is_handler = |node: &usize| definitions.get(*node).is_some_and(Definition::is_handler);
        let sorted = sorted.map_err(|nodes| Cycle {
            key: "notify",
            entries: nodes.into_iter().rev().filter(is_handler).collect(),
        })?;
        self.handlers = sorted.into_iter().filter(is_handler).collect();
        for (place, &handler) in self.handlers.iter().enumerate() {
            for topic in topics_heard_by(&definitions[handler]) {
                self.listeners.entry(topic.clone()).or_default().push(place);
            }
        }
        Ok(())
    }

    /// Makes related entries take turns, wherever the orders and edges allow it.
    ///
    /// Starting a unit starts those it wants, stopping one stops its parts, and an exec or a flush
    /// needs its targets in place. Such links may form cycles, so all entries are first put in one
    /// sequence, and of each related pair the later waits for the earlier.
    fn keep_related_entries_apart(
        &mut self,
        definitions: &[Definition],
        numbers: &Numbers,
        options: &Options,
    ) {
        let mut related = vec![Vec::new(); definitions.len()];
        for (entry, definition) in definitions.iter().enumerate() {
            for name in related_names(definition, options) {
                if let Some(&other) = numbers.get(name)
                    && self.may_wait_for(entry, other)
                {
                    related[entry].push(other);
                }
            }
        }
        let targets: BTreeSet<usize> = self
            .handlers
            .iter()
            .filter_map(|handler| numbers.get(definitions[*handler].target()?).copied())
            .filter(|target| !self.vertices[*target].is_handler)
            .collect();

        let mut place = vec![0; definitions.len()];
        let sequence = self.sequence(definitions, &related, &targets);
        for (index, entry) in sequence.into_iter().enumerate() {
            place[entry] = index;
            if definitions[entry].kind() == Kind::Flush {
                self.vertices[entry].awaited_targets = self.handler_targets.len();
            }
            if targets.contains(&entry) {
                self.handler_targets.push(entry);
            }
        }
        for (entry, others) in related.into_iter().enumerate() {
            for other in others {
                if place[other] < place[entry] {
                    self.vertices[entry].not_before.push(other);
                } else {
                    self.vertices[other].not_before.push(entry);
                }
            }
        }
    }

    fn may_wait_for(&self, entry: usize, other: usize) -> bool {
        let this = &self.vertices[entry];
        let that = &self.vertices[other];
        entry != other && !this.is_handler && !that.is_handler && that.order <= this.order
    }

    /// All entries by order, each after its parents. Where it can, an entry also comes after those
    /// related to it, and a flush after the handlers' targets.
    fn sequence(
        &self,
        definitions: &[Definition],
        related: &[Vec<usize>],
        targets: &BTreeSet<usize>,
    ) -> Vec<usize> {
        let mut required = self.predecessor_lists();
        let mut preferred = related.to_vec();
        let mut orders: Vec<i64> = self.vertices.iter().map(|vertex| vertex.order).collect();

        // One more node for each order stands for all the targets of that order.
        let mut group_nodes: BTreeMap<i64, usize> = BTreeMap::new();
        for &target in targets {
            let order = orders[target];
            let node = *group_nodes.entry(order).or_insert_with(|| {
                required.push(Vec::new());
                preferred.push(Vec::new());
                orders.push(order);
                orders.len() - 1
            });
            required[node].push(target);
        }
        for (entry, definition) in definitions.iter().enumerate() {
            if definition.kind() == Kind::Flush
                && let Some(&node) = group_nodes.get(&orders[entry])
            {
                preferred[entry].push(node);
            }
        }

        let mut sequence = sort::with_preferences(&required, &preferred, &orders);
        sequence.retain(|node| *node < definitions.len());
        sequence
    }
}

fn resource_order(definition: &Definition) -> Option<i64> {
    match definition.resource_id()?.kind {
        ResourceKind::Network => Some(NETWORKS_ORDER),
        ResourceKind::Volume | ResourceKind::Secret => Some(NETWORKS_ORDER - 1),
    }
}

/// The topics that queue a handler: its own name, and its `listen`.
pub fn topics_heard_by(handler: &Definition) -> impl Iterator<Item = &String> {
    std::iter::once(&handler.name).chain(&handler.settings.listen)
}

/// The containers that this one's unit, namespaces, volumes or action refer to.
fn related_names<'a>(
    definition: &'a Definition,
    options: &'a Options,
) -> impl Iterator<Item = &'a str> {
    let settings = &definition.settings;
    let units = settings.depends_on.iter().chain(&settings.part_of);
    units
        .filter_map(|unit| options.flavor().container_of(&unit.0))
        .chain(settings.shares())
        .chain(definition.target())
}

fn children_by_name(definitions: &[Definition]) -> HashMap<String, Vec<(usize, When)>> {
    let mut children: HashMap<String, Vec<_>> = HashMap::new();
    for (entry, definition) in definitions.iter().enumerate() {
        for dependency in &definition.settings.after.0 {
            let siblings = children.entry(dependency.name.clone()).or_default();
            siblings.push((entry, dependency.when));
        }
    }
    children
}
