//! What waits for what, as a text tree, Mermaid or DOT.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::spec::secrets::printable;
use crate::spec::step::Step;
use crate::spec::values::When;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Text,
    Mermaid,
    Dot,
}

struct Link {
    from: usize,
    to: usize,
    /// `None` for a notification.
    when: Option<When>,
}

impl Link {
    fn label(&self) -> String {
        self.when
            .map_or("notify".to_owned(), |when| when.to_string())
    }
}

fn links(step: &Step) -> Vec<Link> {
    let mut links = Vec::new();
    for (to, vertex) in step.graph.vertices.iter().enumerate() {
        links.extend(vertex.edges.iter().filter_map(|edge| {
            Some(Link {
                from: edge.parent?,
                to,
                when: Some(edge.when),
            })
        }));
    }
    for (from, notifier) in step.definitions.iter().enumerate() {
        let hearers = step.graph.handlers.iter().filter(|h| {
            notifier
                .settings
                .notify
                .iter()
                .any(|t| step.definitions[**h].hears(t))
        });
        links.extend(hearers.map(|to| Link {
            from,
            to: *to,
            when: None,
        }));
    }
    links
}

/// Entries by order, and then the handlers.
fn groups(step: &Step) -> Vec<(String, Vec<usize>)> {
    let mut orders: BTreeMap<i64, Vec<usize>> = BTreeMap::new();
    let entries = step
        .graph
        .vertices
        .iter()
        .enumerate()
        .filter(|(_, vertex)| !vertex.is_handler);
    entries.for_each(|(entry, vertex)| orders.entry(vertex.order).or_default().push(entry));
    let handlers = (!step.graph.handlers.is_empty())
        .then(|| ("handlers".to_owned(), step.graph.handlers.clone()));
    orders
        .into_iter()
        .map(|(order, entries)| (format!("order {order}"), entries))
        .chain(handlers)
        .collect()
}

fn label(step: &Step, entry: usize) -> String {
    let any = if step.graph.vertices[entry].any_edge_suffices {
        ", any edge"
    } else {
        ""
    };
    format!(
        "{} ({}{any})",
        step.definitions[entry].name,
        step.definitions[entry].kind()
    )
}

pub fn render(steps: &[Step], format: Format) -> String {
    let mut out = String::new();
    let _ = match format {
        Format::Text => steps.iter().try_for_each(|step| tree(step, &mut out)),
        Format::Mermaid => mermaid(steps, &mut out),
        Format::Dot => dot(steps, &mut out),
    };
    out
}

fn tree(step: &Step, out: &mut String) -> std::fmt::Result {
    let links = links(step);
    writeln!(out, "{}", printable(&step.config_id))?;
    for (title, entries) in groups(step) {
        writeln!(out, "  {title}")?;
        // An entry hangs under its first parent of the same order; its other edges are written beside it.
        let hook = |entry: usize| {
            links.iter().find(|link| {
                link.to == entry && link.when.is_some() && entries.contains(&link.from)
            })
        };
        let mut pending: Vec<(usize, usize)> = entries
            .iter()
            .rev()
            .filter(|e| hook(**e).is_none())
            .map(|e| (*e, 0))
            .collect();
        while let Some((entry, depth)) = pending.pop() {
            let branch = hook(entry)
                .map(|link| format!("└─ {}: ", link.label()))
                .unwrap_or_default();
            let others = links.iter().filter(|link| {
                link.to == entry && !hook(entry).is_some_and(|hook| std::ptr::eq(hook, *link))
            });
            let others: String = others
                .map(|link| {
                    format!(
                        " <- {} ({})",
                        step.definitions[link.from].name,
                        link.label()
                    )
                })
                .collect();
            writeln!(
                out,
                "    {}{branch}{}{others}",
                "   ".repeat(depth.saturating_sub(1)),
                label(step, entry)
            )?;
            pending.extend(
                entries
                    .iter()
                    .rev()
                    .filter(|e| hook(**e).is_some_and(|link| link.from == entry))
                    .map(|e| (*e, depth + 1)),
            );
        }
    }
    Ok(())
}

/// A `config_id` is any text; both formats take this much between quotes.
fn title(step: &Step, group: &str) -> String {
    let id: String = step
        .config_id
        .chars()
        .map(|c| {
            if c.is_alphanumeric() || "_-./ ".contains(c) {
                c
            } else {
                '_'
            }
        })
        .collect();
    format!("{id}: {group}")
}

fn mermaid(steps: &[Step], out: &mut String) -> std::fmt::Result {
    writeln!(out, "flowchart TD")?;
    let mut previous = None;
    for (number, step) in steps.iter().enumerate() {
        for (index, (group, entries)) in groups(step).into_iter().enumerate() {
            let id = format!("s{number}g{index}");
            writeln!(out, "  subgraph {id}[\"{}\"]", title(step, &group))?;
            entries.iter().try_for_each(|entry| {
                writeln!(out, "    s{number}e{entry}[\"{}\"]", label(step, *entry))
            })?;
            writeln!(out, "  end")?;
            previous
                .replace(id.clone())
                .iter()
                .try_for_each(|previous| writeln!(out, "  {previous} ==> {id}"))?;
        }
        for link in links(step) {
            let arrow = if link.when.is_some() { "-->" } else { "-.->" };
            writeln!(
                out,
                "  s{number}e{} {arrow}|{}| s{number}e{}",
                link.from,
                link.label(),
                link.to
            )?;
        }
    }
    Ok(())
}

fn dot(steps: &[Step], out: &mut String) -> std::fmt::Result {
    writeln!(
        out,
        "digraph steps {{\n  compound=true;\n  node [shape=box];"
    )?;
    let mut previous = None;
    for (number, step) in steps.iter().enumerate() {
        for (index, (group, entries)) in groups(step).into_iter().enumerate() {
            let (cluster, first) = (
                format!("cluster_s{number}g{index}"),
                format!("s{number}e{}", entries[0]),
            );
            writeln!(
                out,
                "  subgraph {cluster} {{\n    label=\"{}\";",
                title(step, &group)
            )?;
            entries.iter().try_for_each(|entry| {
                writeln!(
                    out,
                    "    s{number}e{entry} [label=\"{}\"];",
                    label(step, *entry)
                )
            })?;
            writeln!(out, "  }}")?;
            if let Some((from_cluster, from)) = previous.replace((cluster.clone(), first.clone())) {
                writeln!(
                    out,
                    "  {from} -> {first} [ltail={from_cluster}, lhead={cluster}, style=bold];"
                )?;
            }
        }
        for link in links(step) {
            let style = if link.when.is_some() {
                "solid"
            } else {
                "dashed"
            };
            writeln!(
                out,
                "  s{number}e{} -> s{number}e{} [label={}, style={style}];",
                link.from,
                link.to,
                link.label()
            )?;
        }
    }
    writeln!(out, "}}")
}
