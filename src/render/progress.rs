//! Tells of entries as they end, and on a terminal shows those that are running.

use std::cell::{OnceCell, RefCell};
use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::{QUIET, eprint, paint, print, text};
use crate::model::report::{Action, Entry};
use crate::spec::secrets::printable;

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Person,
    /// Standard output is kept for one JSON object.
    Program,
    /// The daemon's log.
    Log,
}

pub struct Progress {
    audience: Audience,
    spinner: OnceCell<ProgressBar>,
    running: RefCell<Vec<String>>,
    heading: RefCell<String>,
    /// Is told what is running, whenever that changes.
    watcher: Option<fn(&str)>,
}

/// Shows an entry as running until it is dropped.
pub struct Shown<'a>(&'a Progress, String);

impl Drop for Shown<'_> {
    fn drop(&mut self) {
        self.0.running.borrow_mut().retain(|label| *label != self.1);
        self.0.redraw();
    }
}

impl Progress {
    pub fn new(audience: Audience) -> Self {
        Self {
            audience,
            spinner: OnceCell::new(),
            running: RefCell::default(),
            heading: RefCell::default(),
            watcher: None,
        }
    }

    pub fn watched_by(self, watcher: fn(&str)) -> Self {
        Self {
            watcher: Some(watcher),
            ..self
        }
    }

    pub fn began(&self, name: &str, action: Action) -> Shown<'_> {
        let label = printable(&format!("{action} {name}"));
        tracing::debug!("begin: {label}");
        if self.audience == Audience::Person && std::io::stderr().is_terminal() {
            self.spinner.get_or_init(|| {
                let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")
                    .unwrap_or(ProgressStyle::default_spinner());
                let spinner = ProgressBar::new_spinner().with_style(style);
                spinner.enable_steady_tick(Duration::from_millis(120));
                spinner
            });
        }
        self.running.borrow_mut().push(label.clone());
        self.redraw();
        Shown(self, label)
    }

    fn redraw(&self) {
        let running = self.running.borrow().join(", ");
        self.watcher.iter().for_each(|watcher| watcher(&running));
        self.spinner
            .get()
            .into_iter()
            .for_each(|spinner| spinner.set_message(running.clone()));
    }

    fn above_spinner(&self, write: impl FnOnce()) {
        match self.spinner.get() {
            Some(spinner) => spinner.suspend(write),
            None => write(),
        }
    }

    pub fn note(&self, note: &str) {
        match self.audience {
            Audience::Log => tracing::info!("{}", printable(note)),
            _ => self.above_spinner(|| eprint(&format!("{}\n", paint(QUIET, printable(note))))),
        }
    }

    pub fn ended(&self, entry: &Entry) {
        let Entry {
            name,
            config_id,
            action,
            result,
            reason,
            ..
        } = entry;
        let said = printable(&format!(
            "{name}: {action}: {}",
            entry.error.as_ref().unwrap_or(reason)
        ));
        match self.audience {
            _ if !text::is_worth_a_line(entry) => tracing::debug!("{said}"),
            Audience::Program => tracing::debug!("{said}"),
            Audience::Log if entry.has_failed() => {
                let output = entry
                    .output
                    .iter()
                    .map(|line| format!("\n{line}"))
                    .collect::<String>();
                tracing::error!(container_name = name, config_id, %action, %result, "{said}{output}");
            }
            Audience::Log => {
                tracing::info!(container_name = name, config_id, %action, %result, "{said}")
            }
            Audience::Person => {
                let is_new_step =
                    !config_id.is_empty() && self.heading.replace(config_id.clone()) != *config_id;
                let heading = if is_new_step {
                    text::heading(config_id)
                } else {
                    String::new()
                };
                self.above_spinner(|| print(&(heading + &text::entry(entry))));
            }
        }
    }

    pub fn finish(&self) {
        self.spinner
            .get()
            .iter()
            .for_each(|spinner| spinner.finish_and_clear());
    }
}
