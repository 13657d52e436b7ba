//! Results as text, JSON, graphs and metrics. Everything that came from a user or a container passes through
//! `printable` on its way to a terminal.

pub mod graph;
pub mod json;
pub mod metrics;
mod progress;
pub mod reference;
pub mod show;
pub mod status;
pub mod text;

use std::io::Write;

use anstyle::{AnsiColor, Style};
pub use progress::{Audience, Progress};

const GOOD: Style = AnsiColor::Green.on_default();
const CHANGE: Style = AnsiColor::Yellow.on_default();
const BAD: Style = AnsiColor::Red.on_default().bold();
const QUIET: Style = Style::new().dimmed();
const STRONG: Style = Style::new().bold();

fn paint(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Colour is kept only for a terminal that wants it. A closed pipe must not end a run in mid-swap, so it is ignored.
pub fn print(text: &str) {
    let _ = anstream::stdout().lock().write_all(text.as_bytes());
}

pub fn eprint(text: &str) {
    let _ = anstream::stderr().lock().write_all(text.as_bytes());
}

pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
