//! Topological sorts of numbered nodes. Each takes near-linear time and none recurses.
//!
//! A graph is given as `parents`: for each node, the nodes that it waits for.

use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Puts parents before children, and otherwise sorts by rank and then by number.
///
/// The error is a cycle: nodes that each wait for the next, and the last for the first.
pub fn by_rank<R: Ord>(
    parents: &[Vec<usize>],
    rank: impl Fn(usize) -> R,
) -> Result<Vec<usize>, Vec<usize>> {
    let children = reversed(parents);
    let mut waiting: Vec<usize> = parents.iter().map(Vec::len).collect();
    let mut ready: BTreeSet<_> = (0..parents.len())
        .filter(|node| waiting[*node] == 0)
        .map(|node| (rank(node), node))
        .collect();
    let mut sorted = Vec::new();
    while let Some((_, node)) = ready.pop_first() {
        sorted.push(node);
        for &child in &children[node] {
            waiting[child] -= 1;
            if waiting[child] == 0 {
                ready.insert((rank(child), child));
            }
        }
    }
    match find_cycle(parents, &waiting) {
        Some(cycle) => Err(cycle),
        None => Ok(sorted),
    }
}

/// Every node that still waits has a parent that still waits, so following them must come round.
fn find_cycle(parents: &[Vec<usize>], waiting: &[usize]) -> Option<Vec<usize>> {
    let mut path = Vec::new();
    let mut place_in_path = vec![None; parents.len()];
    let mut node = waiting.iter().position(|count| *count > 0)?;
    loop {
        if let Some(start) = place_in_path[node] {
            return Some(path.split_off(start));
        }
        place_in_path[node] = Some(path.len());
        path.push(node);
        node = *parents[node].iter().find(|parent| waiting[**parent] > 0)?;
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
    let key = |node: usize, would_wait| (rank[node], component[node], would_wait, Reverse(node));

    let required_by = reversed(required);
    let preferred_by = reversed(preferred);
    let mut must_wait: Vec<usize> = required.iter().map(Vec::len).collect();
    let mut would_wait: Vec<usize> = preferred.iter().map(Vec::len).collect();
    let mut free: BTreeSet<_> = (0..all.len())
        .filter(|node| must_wait[*node] == 0)
        .map(|node| key(node, would_wait[node] > 0))
        .collect();
    let mut sorted = Vec::new();
    while let Some((.., Reverse(node))) = free.pop_first() {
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

/// Numbers the strongly connected components from 0, parents first, by Kosaraju's algorithm.
/// Each number is less than the count of nodes.
pub fn components(parents: &[Vec<usize>]) -> Vec<usize> {
    let children = reversed(parents);
    let mut seen = vec![false; parents.len()];
    let mut finished = Vec::new();
    for node in 0..parents.len() {
        finished.extend(postorder(&children, node, &mut seen));
    }
    seen.fill(false);
    let mut component = vec![0; parents.len()];
    for (number, root) in finished.into_iter().rev().enumerate() {
        for node in postorder(parents, root, &mut seen) {
            component[node] = number;
        }
    }
    component
}

/// The unseen nodes that `links` lead to from `root`, as a depth-first search finishes them.
fn postorder(links: &[Vec<usize>], root: usize, seen: &mut [bool]) -> Vec<usize> {
    let mut finished = Vec::new();
    if seen[root] {
        return finished;
    }
    seen[root] = true;
    let mut stack = vec![(root, links[root].iter())];
    while let Some((node, rest)) = stack.last_mut() {
        if let Some(&next) = rest.find(|next| !seen[**next]) {
            seen[next] = true;
            stack.push((next, links[next].iter()));
        } else {
            finished.push(*node);
            stack.pop();
        }
    }
    finished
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
