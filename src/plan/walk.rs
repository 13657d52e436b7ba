//! Whose turn it is. Orders, `after` edges and rescues are all decided here, for a plan and for a real run alike.

use std::collections::{BTreeMap, BTreeSet};

use crate::spec::graph::{Edge, Graph};
use crate::spec::step::{Mode, Step};
use crate::spec::values::When;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Succeeded {
        changed: bool,
    },
    Failed,
    /// Its update failed in an earlier run and is held. That stops what a failure stops, and calls for no rescue.
    Withheld,
    /// Its turn came, and its edges were not met.
    NotNeeded,
    /// Its turn never came, because this entry failed or is withheld.
    Blocked {
        by: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    Run(usize),
    Skip(usize, Ending),
}

pub struct Walk<'a> {
    graph: &'a Graph,
    keep_going: bool,
    endings: Vec<Option<Ending>>,
    /// Entries that have not had their turn, by order.
    pending: BTreeSet<(i64, usize)>,
    /// How many entries of each order have not ended.
    open: BTreeMap<i64, usize>,
    running: usize,
    failed: Vec<usize>,
    withheld: Vec<usize>,
}

impl<'a> Walk<'a> {
    pub fn new(graph: &'a Graph, keep_going: bool) -> Self {
        let entries = graph
            .vertices
            .iter()
            .enumerate()
            .filter(|(_, vertex)| !vertex.is_handler);
        let pending: BTreeSet<_> = entries
            .map(|(entry, vertex)| (vertex.order, entry))
            .collect();
        let mut open = BTreeMap::new();
        pending
            .iter()
            .for_each(|(order, _)| *open.entry(*order).or_default() += 1);
        Self {
            graph,
            keep_going,
            endings: vec![None; graph.vertices.len()],
            pending,
            open,
            running: 0,
            failed: Vec::new(),
            withheld: Vec::new(),
        }
    }

    /// The next turn. `None` means that a running entry must end first, or that all is done.
    pub fn next_turn(&mut self) -> Option<Turn> {
        let unimpeded = |entry: &usize| {
            self.graph.vertices[*entry]
                .predecessors()
                .all(|p| self.endings[p].is_some())
        };
        let mut candidates = self
            .pending
            .iter()
            .map(|(_, entry)| *entry)
            .filter(unimpeded);
        let turn = match candidates
            .clone()
            .find(|entry| self.is_past_barrier(*entry))
        {
            Some(entry) => self.by_edges(entry),
            None if self.running > 0 => return None,
            // Only a failure holds the rest back. A rescue may yet handle it, so that goes first, whatever its order.
            None => match candidates
                .clone()
                .find(|entry| self.trigger(*entry).is_some() && self.edges_are_met(*entry))
            {
                Some(entry) => Turn::Run(entry),
                None => {
                    let entry = candidates.next()?;
                    Turn::Skip(
                        entry,
                        self.obstacles()
                            .next()
                            .map_or(Ending::NotNeeded, |by| Ending::Blocked { by }),
                    )
                }
            },
        };
        let (Turn::Run(entry) | Turn::Skip(entry, _)) = turn;
        self.pending
            .remove(&(self.graph.vertices[entry].order, entry));
        self.running += 1;
        if let Turn::Skip(entry, ending) = turn {
            self.end(entry, ending);
        }
        Some(turn)
    }

    pub fn end(&mut self, entry: usize, ending: Ending) {
        self.running -= 1;
        self.endings[entry] = Some(ending);
        self.failed
            .extend((ending == Ending::Failed).then_some(entry));
        self.withheld
            .extend((ending == Ending::Withheld).then_some(entry));
        let order = self.graph.vertices[entry].order;
        self.open.entry(order).and_modify(|count| *count -= 1);
        if self.open.get(&order) == Some(&0) {
            self.open.remove(&order);
        }
    }

    /// The entries that never had a turn.
    pub fn unvisited(&self) -> impl Iterator<Item = usize> {
        self.pending.iter().map(|(_, entry)| *entry)
    }

    fn is_past_barrier(&self, entry: usize) -> bool {
        let vertex = &self.graph.vertices[entry];
        let is_lowest = self
            .open
            .keys()
            .next()
            .is_none_or(|lowest| *lowest >= vertex.order);
        let is_stopped = || {
            self.obstacles()
                .any(|failed| self.graph.vertices[failed].order < vertex.order)
        };
        !vertex.behind_barrier
            || (is_lowest && (self.keep_going || self.trigger(entry).is_some() || !is_stopped()))
    }

    fn is_met(&self, edge: &Edge) -> bool {
        // A parent that was left out counts as a success. One that had to be healthy fails if it is not.
        match (
            edge.parent
                .map_or(Some(Ending::Succeeded { changed: false }), |parent| {
                    self.endings[parent]
                }),
            edge.when,
        ) {
            (None | Some(Ending::Blocked { .. } | Ending::Withheld), _) => false,
            (_, When::Always) => true,
            (Some(ending), When::Failure) => ending == Ending::Failed,
            (Some(ending), When::Success | When::Healthy) => {
                matches!(ending, Ending::Succeeded { .. })
            }
        }
    }

    fn edges_are_met(&self, entry: usize) -> bool {
        let vertex = &self.graph.vertices[entry];
        let met = vertex.edges.iter().filter(|edge| self.is_met(edge)).count();
        met == vertex.edges.len() || (vertex.any_edge_suffices && met > 0)
    }

    fn by_edges(&self, entry: usize) -> Turn {
        let mut parents = self.graph.vertices[entry]
            .edges
            .iter()
            .filter_map(|edge| self.endings[edge.parent?]);
        match self.edges_are_met(entry) {
            true => Turn::Run(entry),
            false => Turn::Skip(
                entry,
                parents
                    .find(|e| matches!(e, Ending::Blocked { .. }))
                    .unwrap_or(Ending::NotNeeded),
            ),
        }
    }

    /// The `failure` or `always` edge that calls for this entry.
    fn trigger(&self, entry: usize) -> Option<&Edge> {
        let mut edges = self.graph.vertices[entry].edges.iter();
        edges.find(|edge| matches!(edge.when, When::Failure | When::Always) && self.is_met(edge))
    }

    /// Why a rescue or a clean-up runs now. The daemon cleans up only after a parent that did something.
    pub fn trigger_reason(&self, entry: usize, step: &Step) -> Option<String> {
        let acted = |edge: &Edge| {
            matches!(
                edge.parent.and_then(|p| self.endings[p]),
                Some(Ending::Failed | Ending::Succeeded { changed: true })
            )
        };
        let mut edges = self.graph.vertices[entry]
            .edges
            .iter()
            .zip(&step.definitions[entry].settings.after.0);
        edges.find_map(|(edge, parent)| match edge.when {
            _ if !self.is_met(edge) || (step.mode != Mode::Requested && !acted(edge)) => None,
            When::Failure => Some(format!("{} failed", parent.name)),
            When::Always => Some(format!("it always follows {}", parent.name)),
            _ => None,
        })
    }

    pub fn skip_reason(&self, entry: usize, ending: Ending, step: &Step) -> String {
        if let Ending::Blocked { by } = ending {
            let why = if self.withheld.contains(&by) {
                "whose update was rolled back"
            } else {
                "which failed"
            };
            return format!("it comes after {}, {why}", step.definitions[by].name);
        }
        let edges = self.graph.vertices[entry]
            .edges
            .iter()
            .zip(&step.definitions[entry].settings.after.0);
        let unmet = edges
            .filter(|(edge, _)| !self.is_met(edge))
            .map(|(edge, parent)| {
                format!(
                    "{} did not {}",
                    parent.name,
                    if edge.when == When::Failure {
                        "fail"
                    } else {
                        "succeed"
                    }
                )
            });
        unmet.collect::<Vec<_>>().join(", and ")
    }

    fn is_handled(&self, failed: usize) -> bool {
        let rescues = |edge: &Edge| edge.parent == Some(failed) && edge.when == When::Failure;
        self.graph
            .vertices
            .iter()
            .enumerate()
            .filter(|(_, vertex)| vertex.edges.iter().any(rescues))
            .any(|(rescue, _)| match self.endings[rescue] {
                Some(Ending::Succeeded { .. }) => true,
                Some(Ending::Failed) => self.is_handled(rescue),
                _ => false,
            })
    }

    pub fn unhandled_failures(&self) -> impl Iterator<Item = usize> {
        self.failed
            .iter()
            .copied()
            .filter(|failed| !self.is_handled(*failed))
    }

    /// What stops later orders and steps. A withheld entry that has a rescue was rescued when it failed.
    pub fn obstacles(&self) -> impl Iterator<Item = usize> {
        let has_rescue = |entry: usize| {
            let mut edges = self.graph.vertices.iter().flat_map(|vertex| &vertex.edges);
            edges.any(|edge| edge.parent == Some(entry) && edge.when == When::Failure)
        };
        self.unhandled_failures().chain(
            self.withheld
                .iter()
                .copied()
                .filter(move |entry| !has_rescue(*entry)),
        )
    }

    pub fn has_blocked(&self) -> bool {
        self.endings
            .iter()
            .any(|ending| matches!(ending, Some(Ending::Blocked { .. })))
    }

    pub fn is_withheld(&self) -> bool {
        self.obstacles().any(|entry| self.withheld.contains(&entry))
    }

    pub fn rescued(&self) -> impl Iterator<Item = usize> {
        self.failed
            .iter()
            .copied()
            .filter(|failed| self.is_handled(*failed))
    }
}
