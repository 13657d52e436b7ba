//! Results as text, JSON, graphs and metrics. Everything that came from a user or a container
//! passes through `printable` on its way to a terminal.

mod commands;
pub mod diagnostic;
mod diff;
pub mod graph;
pub mod history;
pub mod json;
pub mod metrics;
mod progress;
mod quadlet;
pub mod reference;
pub mod report;
pub mod rows;
pub mod show;
pub mod snapshots;
pub mod status;
mod table;
pub mod text;

use std::io::{self, Write};
use std::sync::OnceLock;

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

/// A name such as `not_running`, as words.
fn in_words(value: impl ToString) -> String {
    value.to_string().replace('_', " ")
}

/// The first error that kept something from standard output.
static LOST_OUTPUT: OnceLock<io::Error> = OnceLock::new();

/// Writes to standard output. Colour is kept only for a terminal that wants it.
///
/// A failed write must not end a run in mid-swap, so it is only remembered, for [`lost_output`].
/// A closed pipe is no failure: the reader has chosen to stop.
pub fn print(text: &str) {
    try_print(text);
}

/// As [`print`], and says whether anybody is still reading.
pub fn try_print(text: &str) -> bool {
    let mut stdout = anstream::stdout().lock();
    let written = stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush());
    let Err(error) = written else {
        return true;
    };
    if error.kind() != io::ErrorKind::BrokenPipe {
        LOST_OUTPUT.get_or_init(|| error);
    }
    false
}

/// Why some of what was printed did not reach standard output, if any did not.
pub fn lost_output() -> Option<&'static io::Error> {
    LOST_OUTPUT.get()
}

/// Writes to standard error. A failure is ignored, since there is nowhere left to report it.
pub fn eprint(text: &str) {
    let _ = anstream::stderr().lock().write_all(text.as_bytes());
}

/// A number and its noun, such as `1 step` or `2 steps`.
pub fn counted(count: usize, one: &str, many: &str) -> String {
    let noun = if count == 1 { one } else { many };
    format!("{count} {noun}")
}
