//! What waits for what, as a text tree, Mermaid or DOT. Each takes time linear in its output.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use crate::spec::graph::NETWORKS_ORDER;
use crate::spec::secrets::printable;
use crate::spec::step::Step;
use crate::spec::values::When;

/// A longer chain starts again at the margin, or its indentation would outgrow any screen.
const MAX_DEPTH: usize = 24;

/// How a graph is written.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Text,
    Mermaid,
    Dot,
}

/// An arrow between two entries of a step.
#[derive(Clone, Copy)]
struct Link {
    from: usize,
    to: usize,
    kind: LinkKind,
}

#[derive(Clone, Copy, PartialEq)]
enum LinkKind {
    After(When),
    Notify,
}

/// The entries of one order, or the handlers. It is never empty.
struct Group {
    title: String,
    entries: Vec<usize>,
}

impl fmt::Display for LinkKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::After(when) => when.fmt(formatter),
            Self::Notify => formatter.write_str("notify"),
        }
    }
}

/// Draws the steps, one after another.
pub fn render(steps: &[Step], format: Format) -> String {
    let mut out = String::new();
    let written = match format {
        Format::Text => steps.iter().try_for_each(|step| write_text(step, &mut out)),
        Format::Mermaid => write_mermaid(steps, &mut out),
        Format::Dot => write_dot(steps, &mut out),
    };
    written.expect("writing to a string cannot fail");
    out
}

/// Every `after` edge, and then every notification.
fn links(step: &Step) -> Vec<Link> {
    let mut links = Vec::new();
    for (to, vertex) in step.graph.vertices.iter().enumerate() {
        for edge in &vertex.edges {
            if let Some(from) = edge.parent {
                let kind = LinkKind::After(edge.when);
                links.push(Link { from, to, kind });
            }
        }
    }
    for (from, notifier) in step.definitions.iter().enumerate() {
        for to in step.graph.listeners_of(&notifier.settings.notify) {
            let kind = LinkKind::Notify;
            links.push(Link { from, to, kind });
        }
    }
    links
}

/// Entries by order, and then the handlers.
fn groups(step: &Step) -> Vec<Group> {
    let mut orders: BTreeMap<i64, Vec<usize>> = BTreeMap::new();
    for (entry, vertex) in step.graph.vertices.iter().enumerate() {
        if !vertex.is_handler {
            orders
                .entry(vertex.order.max(NETWORKS_ORDER))
                .or_default()
                .push(entry);
        }
    }
    let mut groups = Vec::new();
    for (order, entries) in orders {
        let title = match order {
            NETWORKS_ORDER => "resources".to_owned(),
            _ => format!("order {order}"),
        };
        groups.push(Group { title, entries });
    }
    if !step.graph.handlers.is_empty() {
        groups.push(Group {
            title: "handlers".to_owned(),
            entries: step.graph.handlers.clone(),
        });
    }
    groups
}

fn label(step: &Step, entry: usize) -> String {
    let definition = &step.definitions[entry];
    if step.graph.vertices[entry].any_edge_suffices {
        format!("{} ({}, any edge)", definition.name, definition.kind())
    } else {
        format!("{} ({})", definition.name, definition.kind())
    }
}

/// A step as a forest. An entry hangs under its first parent of the same order, and its other
/// links are written beside it.
struct Forest<'a> {
    step: &'a Step,
    /// For each entry, the link that it hangs by.
    branch: Vec<Option<Link>>,
    /// For each entry, those that hang under it.
    children: Vec<Vec<usize>>,
    /// For each entry, the other links that lead to it.
    side_links: Vec<Vec<Link>>,
}

impl<'a> Forest<'a> {
    fn new(step: &'a Step) -> Self {
        let vertices = &step.graph.vertices;
        let mut forest = Self {
            step,
            branch: vec![None; vertices.len()],
            children: vec![Vec::new(); vertices.len()],
            side_links: vec![Vec::new(); vertices.len()],
        };
        for link in links(step) {
            let can_hang = link.kind != LinkKind::Notify
                && vertices[link.from].order == vertices[link.to].order;
            if can_hang && forest.branch[link.to].is_none() {
                forest.branch[link.to] = Some(link);
                forest.children[link.from].push(link.to);
            } else {
                forest.side_links[link.to].push(link);
            }
        }
        forest
    }

    fn write_tree(&self, root: usize, out: &mut String) -> fmt::Result {
        let mut tops = vec![root];
        while let Some(top) = tops.pop() {
            let mut pending = vec![(top, 0)];
            while let Some((entry, depth)) = pending.pop() {
                self.write_line(entry, depth, out)?;
                for &child in self.children[entry].iter().rev() {
                    if depth < MAX_DEPTH {
                        pending.push((child, depth + 1));
                    } else {
                        tops.push(child);
                    }
                }
            }
        }
        Ok(())
    }

    fn write_line(&self, entry: usize, depth: usize, out: &mut String) -> fmt::Result {
        let mut beside = self.side_links[entry].clone();
        write!(out, "    ")?;
        if let Some(branch) = self.branch[entry] {
            if depth == 0 {
                beside.insert(0, branch);
            } else {
                write!(out, "{}└─ {}: ", "   ".repeat(depth - 1), branch.kind)?;
            }
        }
        write!(out, "{}", label(self.step, entry))?;
        for Link { from, kind, .. } in beside {
            write!(out, " <- {} ({kind})", self.step.definitions[from].name)?;
        }
        writeln!(out)
    }
}

fn write_text(step: &Step, out: &mut String) -> fmt::Result {
    let forest = Forest::new(step);
    writeln!(out, "{}", printable(&step.config_id))?;
    for group in groups(step) {
        writeln!(out, "  {}", group.title)?;
        for entry in group.entries {
            if forest.branch[entry].is_none() {
                forest.write_tree(entry, out)?;
            }
        }
    }
    Ok(())
}

/// A `config_id` is any text, so this keeps only what Mermaid and DOT both take between quotes.
fn quotable_title(step: &Step, group: &Group) -> String {
    let config_id = step
        .config_id
        .replace(|c: char| !c.is_alphanumeric() && !"_-./ ".contains(c), "_");
    format!("{config_id}: {}", group.title)
}

fn write_mermaid(steps: &[Step], out: &mut String) -> fmt::Result {
    writeln!(out, "flowchart TD")?;
    let mut previous = None;
    for (number, step) in steps.iter().enumerate() {
        for (index, group) in groups(step).iter().enumerate() {
            let id = format!("s{number}g{index}");
            writeln!(out, "  subgraph {id}[\"{}\"]", quotable_title(step, group))?;
            for &entry in &group.entries {
                writeln!(out, "    s{number}e{entry}[\"{}\"]", label(step, entry))?;
            }
            writeln!(out, "  end")?;
            if let Some(previous) = previous {
                writeln!(out, "  {previous} ==> {id}")?;
            }
            previous = Some(id);
        }
        for Link { from, to, kind } in links(step) {
            let arrow = match kind {
                LinkKind::After(_) => "-->",
                LinkKind::Notify => "-.->",
            };
            writeln!(out, "  s{number}e{from} {arrow}|{kind}| s{number}e{to}")?;
        }
    }
    Ok(())
}

fn write_dot(steps: &[Step], out: &mut String) -> fmt::Result {
    writeln!(out, "digraph steps {{")?;
    writeln!(out, "  compound=true;")?;
    writeln!(out, "  node [shape=box];")?;
    let mut previous = None;
    for (number, step) in steps.iter().enumerate() {
        for (index, group) in groups(step).iter().enumerate() {
            let cluster = format!("cluster_s{number}g{index}");
            writeln!(out, "  subgraph {cluster} {{")?;
            writeln!(out, "    label=\"{}\";", quotable_title(step, group))?;
            for &entry in &group.entries {
                let label = label(step, entry);
                writeln!(out, "    s{number}e{entry} [label=\"{label}\"];")?;
            }
            writeln!(out, "  }}")?;
            // DOT joins only nodes, so each cluster's first node stands for it.
            let node = format!("s{number}e{}", group.entries[0]);
            if let Some((previous_cluster, previous_node)) = previous {
                let attributes = format!("ltail={previous_cluster}, lhead={cluster}, style=bold");
                writeln!(out, "  {previous_node} -> {node} [{attributes}];")?;
            }
            previous = Some((cluster, node));
        }
        for Link { from, to, kind } in links(step) {
            let style = match kind {
                LinkKind::After(_) => "solid",
                LinkKind::Notify => "dashed",
            };
            let attributes = format!("label={kind}, style={style}");
            writeln!(out, "  s{number}e{from} -> s{number}e{to} [{attributes}];")?;
        }
    }
    writeln!(out, "}}")
}
