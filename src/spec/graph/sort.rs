//! Topological sorts of numbered nodes. Each takes near-linear time and none recurses.
//!
//! A graph is given as `parents`: for each node, the nodes that it waits for.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

/// Puts parents before children, and otherwise sorts by rank and then by number.
///
/// The error is a cycle: nodes that each wait for the next, and the last for the first.
pub fn by_rank<R: Ord>(
    parents: &[Vec<usize>],
    rank: impl Fn(usize) -> R,
) -> Result<Vec<usize>, Vec<usize>> {
    let no_preferences = vec![Vec::new(); parents.len()];
    let sorted = by_key(parents, &no_preferences, |node, _| rank(node));
    match find_cycle(parents, &sorted) {
        Some(cycle) => Err(cycle),
        None => Ok(sorted),
    }
}

/// Every node that a sort left out has a parent that was left out, so following them must come round.
fn find_cycle(parents: &[Vec<usize>], sorted: &[usize]) -> Option<Vec<usize>> {
    let sorted = BTreeSet::from_iter(sorted);
    let mut path = Vec::new();
    let mut place_in_path = vec![None; parents.len()];
    let mut node = (0..parents.len()).find(|node| !sorted.contains(node))?;
    loop {
        if let Some(start) = place_in_path[node] {
            return Some(path.split_off(start));
        }
        place_in_path[node] = Some(path.len());
        path.push(node);
        node = *parents[node].iter().find(|node| !sorted.contains(node))?;
    }
}

/// Sorts by rank, with every node after its `required` parents and, unless that closes a cycle,
/// after its `preferred` ones. In a cycle, the highest number that is free to go goes first.
///
/// The required links must form no cycle, and no parent may have a higher rank than its child.
pub fn with_preferences(
    required: &[Vec<usize>],
    preferred: &[Vec<usize>],
    rank: &[i64],
) -> Vec<usize> {
    let all: Vec<Vec<usize>> = required
        .iter()
        .zip(preferred)
        .map(|(required, preferred)| [&required[..], preferred].concat())
        .collect();
    let component = components(&all);
    by_key(required, preferred, |node, would_wait| {
        (rank[node], component[node], would_wait, Reverse(node))
    })
}

/// Of the nodes whose `required` parents have gone, the one with the least key goes next, and of
/// equals the lowest number. `key` is told whether a `preferred` parent of the node has yet to go.
/// Nodes in or behind a cycle of required links are left out.
///
/// This is Kahn's algorithm. petgraph's sorts give no say in which of the free nodes goes next.
fn by_key<K: Ord>(
    required: &[Vec<usize>],
    preferred: &[Vec<usize>],
    key: impl Fn(usize, bool) -> K,
) -> Vec<usize> {
    let key = |node, would_wait| (key(node, would_wait), node);
    let required_by = reversed(required);
    let preferred_by = reversed(preferred);
    let mut must_wait: Vec<usize> = required.iter().map(Vec::len).collect();
    let mut would_wait: Vec<usize> = preferred.iter().map(Vec::len).collect();
    let mut free: BTreeSet<_> = (0..required.len())
        .filter(|node| must_wait[*node] == 0)
        .map(|node| key(node, would_wait[node] > 0))
        .collect();
    let mut sorted = Vec::new();
    while let Some((_, node)) = free.pop_first() {
        sorted.push(node);
        for &child in &preferred_by[node] {
            would_wait[child] -= 1;
            if would_wait[child] == 0 && free.remove(&key(child, true)) {
                free.insert(key(child, false));
            }
        }
        for &child in &required_by[node] {
            must_wait[child] -= 1;
            if must_wait[child] == 0 {
                free.insert(key(child, would_wait[child] > 0));
            }
        }
    }
    sorted
}

/// Numbers the strongly connected components from 0, parents first.
pub fn components(parents: &[Vec<usize>]) -> Vec<usize> {
    let mut graph = DiGraph::<(), ()>::new();
    let nodes: Vec<NodeIndex> = parents.iter().map(|_| graph.add_node(())).collect();
    for (child, parents) in nodes.iter().zip(parents) {
        graph.extend_with_edges(parents.iter().map(|parent| (*child, nodes[*parent])));
    }
    let mut component = vec![0; parents.len()];
    // `tarjan_scc` recurses, and a long chain would overflow the stack.
    for (number, members) in kosaraju_scc(&graph).into_iter().enumerate() {
        for member in members {
            component[member.index()] = number;
        }
    }
    component
}

fn reversed(parents: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut children = vec![Vec::new(); parents.len()];
    for (child, parents) in parents.iter().enumerate() {
        for &parent in parents {
            children[parent].push(child);
        }
    }
    children
}
