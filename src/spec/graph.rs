//! What waits for what within a step. Entries are numbered as in the step's list of definitions.

use std::collections::{BTreeSet, HashMap};

use super::definition::{Definition, Kind};
use super::options::{Options, Strategy};
use super::values::{Converge, When};

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub vertices: Vec<Vertex>,
    /// Handlers in the order that a flush runs them. They take no other turn.
    pub handlers: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Vertex {
    /// Its `start_order`, raised to that of its latest parent.
    pub order: i64,
    /// Whether it waits for every lower order.
    pub behind_barrier: bool,
    pub edges: Vec<Edge>,
    pub any_edge_suffices: bool,
    /// Entries that must not be changing while this one does. Their results do not matter.
    pub not_before: Vec<usize>,
    pub is_handler: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Edge {
    /// `None` for a parent that `--pattern` left out, which counts as a success.
    pub parent: Option<usize>,
    pub when: When,
}

/// Entries that each wait for the next, the last for the first.
#[derive(Debug)]
pub struct Cycle {
    pub key: &'static str,
    pub entries: Vec<usize>,
}

impl Vertex {
    pub fn predecessors(&self) -> impl Iterator<Item = usize> {
        self.edges
            .iter()
            .filter_map(|edge| edge.parent)
            .chain(self.not_before.iter().copied())
    }
}

impl Graph {
    pub fn build(definitions: &[Definition], options: &Options) -> Result<Self, Cycle> {
        let index: HashMap<&str, usize> = definitions
            .iter()
            .enumerate()
            .map(|(i, d)| (d.name.as_str(), i))
            .collect();
        let vertex = |definition: &Definition| {
            let after = &definition.settings.after.0;
            Vertex {
                order: 0,
                behind_barrier: options.strategy == Strategy::Linear || after.is_empty(),
                edges: after
                    .iter()
                    .map(|d| Edge {
                        parent: index.get(d.name.as_str()).copied(),
                        when: d.when,
                    })
                    .collect(),
                any_edge_suffices: definition.settings.converge == Some(Converge::Any),
                not_before: Vec::new(),
                is_handler: definition.is_handler(),
            }
        };
        let mut graph = Self {
            vertices: definitions.iter().map(vertex).collect(),
            handlers: Vec::new(),
        };
        let parents: Vec<Vec<usize>> = graph
            .vertices
            .iter()
            .map(|vertex| vertex.predecessors().collect())
            .collect();
        for entry in sorted(&parents, |_| 0).map_err(|entries| Cycle {
            key: "after",
            entries,
        })? {
            let latest = parents[entry]
                .iter()
                .map(|parent| graph.vertices[*parent].order)
                .max();
            let own = definitions[entry].settings.start_order;
            graph.vertices[entry].order = own.max(latest).unwrap_or(0);
        }
        graph.order_handlers(definitions)?;
        graph.keep_related_entries_apart(definitions, &index, options);
        Ok(graph)
    }

    pub fn unordered(definitions: &[Definition]) -> Self {
        let vertex = |definition: &Definition| Vertex {
            is_handler: definition.is_handler(),
            ..Vertex::default()
        };
        Self {
            vertices: definitions.iter().map(vertex).collect(),
            handlers: Vec::new(),
        }
    }

    fn order_handlers(&mut self, definitions: &[Definition]) -> Result<(), Cycle> {
        let handlers: Vec<usize> = (0..definitions.len())
            .filter(|entry| self.vertices[*entry].is_handler)
            .collect();
        let mut notifiers = vec![Vec::new(); definitions.len()];
        for &notifier in &handlers {
            for topic in &definitions[notifier].settings.notify {
                handlers
                    .iter()
                    .filter(|h| definitions[**h].hears(topic))
                    .for_each(|h| notifiers[*h].push(notifier));
            }
        }
        let order =
            sorted(&notifiers, |entry| self.vertices[entry].order).map_err(|mut entries| {
                entries.reverse();
                Cycle {
                    key: "notify",
                    entries,
                }
            })?;
        self.handlers = order
            .into_iter()
            .filter(|entry| self.vertices[*entry].is_handler)
            .collect();
        Ok(())
    }

    /// Starting a unit starts those it wants, stopping one stops its parts, and an exec or a flush needs its targets in place.
    /// Such pairs take turns, wherever the orders and edges allow it.
    fn keep_related_entries_apart(
        &mut self,
        definitions: &[Definition],
        index: &HashMap<&str, usize>,
        options: &Options,
    ) {
        for (entry, definition) in definitions.iter().enumerate() {
            let units = definition
                .settings
                .depends_on
                .iter()
                .chain(&definition.settings.part_of);
            let owners = units.filter_map(|unit| options.flavor().container_of(&unit.0));
            let handlers = self
                .handlers
                .iter()
                .filter(|_| definition.kind() == Kind::Flush);
            let targets: Vec<&str> = handlers
                .map(|h| &definitions[*h])
                .chain([definition])
                .filter_map(Definition::target)
                .collect();
            for name in owners.chain(definition.settings.shares()).chain(targets) {
                let Some(&other) = index.get(name) else {
                    continue;
                };
                let (this, that) = (&self.vertices[entry], &self.vertices[other]);
                if !this.is_handler
                    && !that.is_handler
                    && that.order <= this.order
                    && !self.waits_for(other, entry)
                {
                    self.vertices[entry].not_before.push(other);
                }
            }
        }
    }

    fn waits_for(&self, entry: usize, other: usize) -> bool {
        let (mut pending, mut seen) = (vec![entry], BTreeSet::new());
        while let Some(next) = pending.pop() {
            if seen.insert(next) {
                pending.extend(self.vertices[next].predecessors());
            }
        }
        seen.contains(&other)
    }
}

/// Parents before children, and otherwise by rank and then by number; or a cycle.
fn sorted(parents: &[Vec<usize>], rank: impl Fn(usize) -> i64) -> Result<Vec<usize>, Vec<usize>> {
    let mut waiting: Vec<usize> = parents.iter().map(Vec::len).collect();
    let mut children = vec![Vec::new(); parents.len()];
    for (child, parents) in parents.iter().enumerate() {
        parents
            .iter()
            .for_each(|parent| children[*parent].push(child));
    }
    let mut ready: BTreeSet<_> = (0..parents.len())
        .filter(|e| waiting[*e] == 0)
        .map(|e| (rank(e), e))
        .collect();
    let mut order = Vec::new();
    while let Some((_, entry)) = ready.pop_first() {
        order.push(entry);
        for &child in &children[entry] {
            waiting[child] -= 1;
            if waiting[child] == 0 {
                ready.insert((rank(child), child));
            }
        }
    }
    // Every entry that is left has a parent that is left, so following them must come round.
    let mut path = Vec::new();
    let mut next = waiting.iter().position(|count| *count > 0);
    while let Some(entry) = next {
        if let Some(start) = path.iter().position(|seen| *seen == entry) {
            return Err(path.split_off(start));
        }
        path.push(entry);
        next = parents[entry]
            .iter()
            .copied()
            .find(|parent| waiting[*parent] > 0);
    }
    Ok(order)
}
