//! Whose turn it is. Orders, `after` edges and rescues are all decided here, for a plan and for a
//! real run alike. A whole walk takes near-linear time in entries and edges.

use std::collections::{BTreeMap, BTreeSet};

use crate::spec::graph::{Edge, Graph};
use crate::spec::step::{Asker, Step};
use crate::spec::values::When;

/// How an entry's turn ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Succeeded {
        changed: bool,
    },
    Failed,
    /// Its update failed in an earlier run and is held. That stops what a failure stops, and calls
    /// for no rescue.
    Withheld,
    /// Its turn came, and its edges were not met.
    NotNeeded,
    /// Its turn never came, because this entry failed or is withheld.
    Blocked {
        by: usize,
    },
}

/// What to do with the entry of this number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    /// Run it, and then call [`Walk::end`].
    Run(usize),
    /// Only report it: it has ended already.
    Skip(usize, Ending),
}

/// An entry's order and number. Of the entries that may go, the lowest goes first.
type Rank = (i64, usize);

/// One pass over a step's graph, which hands out turns and is told how they ended.
pub struct Walk<'a> {
    graph: &'a Graph,
    keep_going: bool,
    endings: Vec<Option<Ending>>,
    /// Entries that have not had their turn.
    pending: BTreeSet<Rank>,
    /// How many entries of each order have not ended.
    open_orders: BTreeMap<i64, usize>,
    running: usize,
    waits: Waits,
    ready: Ready,
    failures: Failures,
    has_blocked: bool,
    /// For each entry, whether a failure has cost it its turn, however indirectly.
    held_back: Vec<bool>,
}

/// Counts what each entry still waits for, so that an ending touches only its own followers.
struct Waits {
    remaining: Vec<usize>,
    followers: Vec<Vec<usize>>,
    /// How many of the graph's `handler_targets` have ended, with none open before them.
    ended_targets: usize,
    /// The flushes that wait for each number of targets.
    flushes: BTreeMap<usize, Vec<usize>>,
}

/// The pending entries whose predecessors have all ended.
#[derive(Default)]
struct Ready {
    all: BTreeSet<Rank>,
    /// Those that wait for no lower order.
    free: BTreeSet<Rank>,
    /// Those that a `failure` or `always` edge calls for. A failure does not stop them.
    triggered: BTreeSet<Rank>,
    /// The triggered ones whose edges are met.
    rescues: BTreeSet<Rank>,
}

/// What has gone wrong so far.
#[derive(Default)]
struct Failures {
    /// Every entry that failed, in the sequence in which they did.
    all: Vec<usize>,
    /// The place in `all` of each failure that no rescue has handled.
    place_of_unhandled: BTreeMap<usize, usize>,
    /// The same places, in sequence.
    unhandled_places: BTreeSet<usize>,
    /// Withheld entries that have no rescue. One that has was rescued when it failed.
    withheld: Vec<usize>,
    /// The unhandled and the withheld together.
    obstacles: BTreeSet<Rank>,
}

impl Waits {
    fn new(graph: &Graph) -> Self {
        let mut waits = Self {
            remaining: vec![0; graph.vertices.len()],
            followers: vec![Vec::new(); graph.vertices.len()],
            ended_targets: 0,
            flushes: BTreeMap::new(),
        };
        for (entry, vertex) in graph.vertices.iter().enumerate() {
            if vertex.is_handler {
                continue;
            }
            for predecessor in vertex.predecessors() {
                waits.remaining[entry] += 1;
                waits.followers[predecessor].push(entry);
            }
            if vertex.awaited_targets > 0 {
                waits.remaining[entry] += 1;
                let flushes = waits.flushes.entry(vertex.awaited_targets).or_default();
                flushes.push(entry);
            }
        }
        waits
    }

    /// Notes that `entry` has ended, and returns the entries that now wait for nothing.
    fn release(&mut self, entry: usize, graph: &Graph, endings: &[Option<Ending>]) -> Vec<usize> {
        let mut followers = self.followers[entry].clone();
        while let Some(&target) = graph.handler_targets.get(self.ended_targets)
            && endings[target].is_some()
        {
            self.ended_targets += 1;
            followers.extend(self.flushes.remove(&self.ended_targets).unwrap_or_default());
        }
        let mut released = Vec::new();
        for follower in followers {
            self.remaining[follower] -= 1;
            if self.remaining[follower] == 0 {
                released.push(follower);
            }
        }
        released
    }
}

impl Ready {
    fn remove(&mut self, rank: Rank) {
        self.all.remove(&rank);
        self.free.remove(&rank);
        self.triggered.remove(&rank);
        self.rescues.remove(&rank);
    }
}

impl Failures {
    fn add_failed(&mut self, (order, entry): Rank) {
        self.place_of_unhandled.insert(entry, self.all.len());
        self.unhandled_places.insert(self.all.len());
        self.all.push(entry);
        self.obstacles.insert((order, entry));
    }

    fn add_withheld(&mut self, (order, entry): Rank) {
        self.withheld.push(entry);
        self.obstacles.insert((order, entry));
    }

    /// Marks a failure as handled. Returns false if the entry is no unhandled failure.
    fn handle(&mut self, (order, entry): Rank) -> bool {
        let Some(place) = self.place_of_unhandled.remove(&entry) else {
            return false;
        };
        self.unhandled_places.remove(&place);
        self.obstacles.remove(&(order, entry));
        true
    }
}

impl<'a> Walk<'a> {
    /// Begins a walk. With `keep_going`, a failure does not stop later orders.
    pub fn new(graph: &'a Graph, keep_going: bool) -> Self {
        let mut walk = Self {
            graph,
            keep_going,
            endings: vec![None; graph.vertices.len()],
            pending: BTreeSet::new(),
            open_orders: BTreeMap::new(),
            running: 0,
            waits: Waits::new(graph),
            ready: Ready::default(),
            failures: Failures::default(),
            has_blocked: false,
            held_back: vec![false; graph.vertices.len()],
        };
        for (entry, vertex) in graph.vertices.iter().enumerate() {
            if vertex.is_handler {
                continue;
            }
            walk.pending.insert(walk.rank(entry));
            *walk.open_orders.entry(vertex.order).or_default() += 1;
            if walk.waits.remaining[entry] == 0 {
                walk.make_ready(entry);
            }
        }
        walk
    }

    /// The next turn. `None` means that a running entry must end first, or that all is done.
    pub fn next_turn(&mut self) -> Option<Turn> {
        let turn = self.choose_turn()?;
        let (Turn::Run(entry) | Turn::Skip(entry, _)) = turn;
        self.pending.remove(&self.rank(entry));
        self.ready.remove(self.rank(entry));
        self.running += 1;
        if let Turn::Skip(entry, ending) = turn {
            self.end(entry, ending);
        }
        Some(turn)
    }

    /// Records how an entry that was told to run has ended.
    pub fn end(&mut self, entry: usize, ending: Ending) {
        self.running -= 1;
        self.endings[entry] = Some(ending);
        match ending {
            Ending::Succeeded { .. } => self.handle_failures_before(entry),
            Ending::Failed => self.failures.add_failed(self.rank(entry)),
            Ending::Withheld => {
                if !self.graph.vertices[entry].has_rescue {
                    self.failures.add_withheld(self.rank(entry));
                }
            }
            Ending::Blocked { .. } => {
                self.has_blocked = true;
                self.held_back[entry] = true;
            }
            Ending::NotNeeded => self.held_back[entry] = self.lacks_only_successes(entry),
        }
        let order = self.graph.vertices[entry].order;
        if let Some(open) = self.open_orders.get_mut(&order) {
            *open -= 1;
            if *open == 0 {
                self.open_orders.remove(&order);
            }
        }
        for follower in self.waits.release(entry, self.graph, &self.endings) {
            self.make_ready(follower);
        }
    }

    /// The entries that never had a turn.
    pub fn unvisited(&self) -> impl Iterator<Item = usize> {
        self.pending.iter().map(|(_, entry)| *entry)
    }

    /// Why a rescue or a clean-up runs now. The daemon cleans up only after a parent that did
    /// something.
    pub fn trigger_reason(&self, entry: usize, step: &Step) -> Option<String> {
        let (edge, parent) = self.named_edges(entry, step).find(|(edge, _)| {
            self.is_trigger(edge) && (step.goal.is_for(Asker::Operator) || self.parent_acted(edge))
        })?;
        if edge.when == When::Failure {
            Some(format!("{parent} failed"))
        } else {
            Some(format!("it always follows {parent}"))
        }
    }

    /// Why an entry was skipped with this ending.
    pub fn skip_reason(&self, entry: usize, ending: Ending, step: &Step) -> String {
        if let Ending::Blocked { by } = ending {
            let why = match self.endings[by] {
                Some(Ending::Withheld) => "whose update was rolled back",
                _ => "which failed",
            };
            return format!("it comes after {}, {why}", step.definitions[by].name);
        }
        let unmet: Vec<String> = self
            .named_edges(entry, step)
            .filter(|(edge, _)| !self.is_met(edge))
            .map(|(edge, parent)| match edge.when {
                When::Failure => format!("{parent} did not fail"),
                _ => format!("{parent} did not succeed"),
            })
            .collect();
        unmet.join(", and ")
    }

    /// The entries that failed and that no rescue has handled, earliest first.
    pub fn unhandled_failures(&self) -> impl Iterator<Item = usize> {
        let places = self.failures.unhandled_places.iter();
        places.map(|place| self.failures.all[*place])
    }

    /// What stops later orders and steps: unhandled failures, then withheld entries.
    pub fn obstacles(&self) -> impl Iterator<Item = usize> {
        let withheld = self.failures.withheld.iter().copied();
        self.unhandled_failures().chain(withheld)
    }

    /// Whether an obstacle has cost any entry its turn.
    pub fn has_blocked(&self) -> bool {
        self.has_blocked
    }

    /// Whether an entry that was skipped would have run but for a failure.
    pub fn is_held_back(&self, entry: usize) -> bool {
        self.held_back[entry]
    }

    /// Whether a withheld entry is among the obstacles.
    pub fn is_withheld(&self) -> bool {
        !self.failures.withheld.is_empty()
    }

    /// The entries that failed and that a rescue has handled, earliest first.
    pub fn rescued(&self) -> impl Iterator<Item = usize> {
        let failed = self.failures.all.iter().copied();
        failed.filter(|entry| !self.failures.place_of_unhandled.contains_key(entry))
    }

    fn rank(&self, entry: usize) -> Rank {
        (self.graph.vertices[entry].order, entry)
    }

    /// Its parents have all ended, so whether its edges are met is settled from here on.
    fn make_ready(&mut self, entry: usize) {
        let vertex = &self.graph.vertices[entry];
        let rank = self.rank(entry);
        self.ready.all.insert(rank);
        if !vertex.behind_barrier {
            self.ready.free.insert(rank);
        }
        if vertex.edges.iter().any(|edge| self.is_trigger(edge)) {
            self.ready.triggered.insert(rank);
            if self.edges_are_met(entry) {
                self.ready.rescues.insert(rank);
            }
        }
    }

    fn choose_turn(&self) -> Option<Turn> {
        if let Some(entry) = self.first_past_barrier() {
            return Some(self.turn_by_edges(entry));
        }
        if self.running > 0 {
            return None;
        }
        // Only a failure holds the rest back. A rescue may yet handle it, so that goes first,
        // whatever its order.
        if let Some(&(_, rescue)) = self.ready.rescues.first() {
            return Some(Turn::Run(rescue));
        }
        let &(_, entry) = self.ready.all.first()?;
        let ending = match self.obstacles().next() {
            Some(by) => Ending::Blocked { by },
            None => Ending::NotNeeded,
        };
        Some(Turn::Skip(entry, ending))
    }

    /// The first ready entry that no lower order holds back.
    fn first_past_barrier(&self) -> Option<usize> {
        let (&current, _) = self.open_orders.first_key_value()?;
        let first_obstacle = self.failures.obstacles.first();
        let is_stopped =
            !self.keep_going && first_obstacle.is_some_and(|(order, _)| *order < current);
        let candidates = if is_stopped {
            &self.ready.triggered
        } else {
            &self.ready.all
        };
        let of_current_order = candidates.first().filter(|(order, _)| *order == current);
        let (_, entry) = [of_current_order, self.ready.free.first()]
            .into_iter()
            .flatten()
            .min()?;
        Some(*entry)
    }

    fn turn_by_edges(&self, entry: usize) -> Turn {
        if self.edges_are_met(entry) {
            return Turn::Run(entry);
        }
        let blocked_parent = self.graph.vertices[entry]
            .edges
            .iter()
            .filter_map(|edge| self.endings[edge.parent?])
            .find(|ending| matches!(ending, Ending::Blocked { .. }));
        Turn::Skip(entry, blocked_parent.unwrap_or(Ending::NotNeeded))
    }

    /// A rescue that succeeds handles its failed parents, and those that they failed to rescue.
    fn handle_failures_before(&mut self, rescue: usize) {
        let mut rescues = vec![rescue];
        while let Some(rescue) = rescues.pop() {
            for edge in &self.graph.vertices[rescue].edges {
                if edge.when == When::Failure
                    && let Some(parent) = edge.parent
                    && self.failures.handle(self.rank(parent))
                {
                    rescues.push(parent);
                }
            }
        }
    }

    /// An entry's edges, each with the name of its parent.
    fn named_edges<'s>(
        &'s self,
        entry: usize,
        step: &'s Step,
    ) -> impl Iterator<Item = (&'s Edge, &'s str)> {
        let after = &step.definitions[entry].settings.after.0;
        let names = after.iter().map(|dependency| dependency.name.as_str());
        self.graph.vertices[entry].edges.iter().zip(names)
    }

    /// Whether it has unmet edges, and each is so because its parent failed or was held back.
    fn lacks_only_successes(&self, entry: usize) -> bool {
        let edges = self.graph.vertices[entry].edges.iter();
        let mut unmet = edges.filter(|edge| !self.is_met(edge));
        !self.edges_are_met(entry)
            && unmet.all(|edge| {
                let has_failed = |parent: usize| {
                    self.held_back[parent]
                        || matches!(
                            self.endings[parent],
                            Some(Ending::Failed | Ending::Withheld)
                        )
                };
                edge.when != When::Failure && edge.parent.is_some_and(has_failed)
            })
    }

    fn edges_are_met(&self, entry: usize) -> bool {
        let vertex = &self.graph.vertices[entry];
        let met = vertex.edges.iter().filter(|edge| self.is_met(edge)).count();
        met == vertex.edges.len() || (vertex.any_edge_suffices && met > 0)
    }

    /// A parent that was left out counts as a success. One that had to be healthy fails if it is
    /// not, so `healthy` needs no case of its own.
    fn is_met(&self, edge: &Edge) -> bool {
        let ending = match edge.parent {
            Some(parent) => self.endings[parent],
            None => Some(Ending::Succeeded { changed: false }),
        };
        match ending {
            None | Some(Ending::Blocked { .. } | Ending::Withheld) => false,
            Some(Ending::NotNeeded) => edge.when == When::Always,
            Some(Ending::Failed) => matches!(edge.when, When::Failure | When::Always),
            Some(Ending::Succeeded { .. }) => edge.when != When::Failure,
        }
    }

    /// Whether this is a `failure` or `always` edge that calls for its entry.
    fn is_trigger(&self, edge: &Edge) -> bool {
        matches!(edge.when, When::Failure | When::Always) && self.is_met(edge)
    }

    fn parent_acted(&self, edge: &Edge) -> bool {
        matches!(
            edge.parent.and_then(|parent| self.endings[parent]),
            Some(Ending::Failed | Ending::Succeeded { changed: true })
        )
    }
}
