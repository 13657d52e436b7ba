//! Tells of entries as they end, and on a terminal shows those that are running.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::report::{Entry, Report, View};
use super::{QUIET, eprint, paint, print, text};
use crate::execute::{Completion, Event, Listener};
use crate::plan::Action;
use crate::spec::secrets::printable;

/// Who is following a run.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Person,
    /// Standard output is kept for one JSON object.
    Program,
    /// The daemon's log.
    Log,
}

/// A listener that shows a run as it goes.
pub struct Progress {
    audience: Audience,
    view: View,
    spinner: OnceCell<ProgressBar>,
    running: RefCell<Vec<String>>,
    /// How many layers each pull that is running has begun, by its label.
    layers: RefCell<BTreeMap<String, usize>>,
    /// The step whose heading was printed last.
    heading: RefCell<String>,
    /// Is told what is running, whenever that changes.
    watcher: Option<fn(&str)>,
}

impl Listener for Progress {
    fn hear(&self, event: &Event) {
        match event {
            Event::Began { name, action } => self.began(label(name, *action)),
            Event::Ended { name, action } => self.ended(&label(name, *action)),
            Event::Advanced { image, layers } => self.advanced(label(image, Action::Pull), *layers),
            Event::Progress(note) => self.note(note),
            Event::Pulled(pull) => self.show(&Entry::of_pull(pull, &self.view)),
            Event::Finished(finished) | Event::Revised(finished) => {
                // The failure has been shown, and so has its rescue.
                if finished.completion != Completion::Rescued {
                    self.show(&Entry::of_turn(finished, &self.view));
                }
            }
            Event::ReturningTo(number, stacks) => {
                if !self.view.check && !stacks.is_empty() {
                    self.note(&format!(
                        "returning {} to generation {number}",
                        stacks.join(", ")
                    ));
                }
            }
            // These wait for the end of the run.
            Event::Warning(_) | Event::Error(_) | Event::Identified(_) | Event::Recorded { .. } => {
            }
        }
    }
}

fn label(name: &str, action: Action) -> String {
    printable(&format!("{action} {name}"))
}

fn new_spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(style);
    spinner.enable_steady_tick(Duration::from_millis(120));
    spinner
}

impl Progress {
    /// A listener that has shown nothing yet.
    pub fn new(audience: Audience, view: View) -> Self {
        Self {
            audience,
            view,
            spinner: OnceCell::new(),
            running: RefCell::default(),
            layers: RefCell::default(),
            heading: RefCell::default(),
            watcher: None,
        }
    }

    /// The same, which also tells `watcher` what is running.
    pub fn watched_by(self, watcher: fn(&str)) -> Self {
        Self {
            watcher: Some(watcher),
            ..self
        }
    }

    /// Shows what a check has found, to which nobody has listened.
    pub fn show_plan(&self, report: &Report) {
        if self.audience == Audience::Person {
            return print(&text::plan(report, std::io::stdout().is_terminal()));
        }
        for entry in report.all_entries() {
            self.show(entry);
        }
    }

    /// Shows an entry that has ended.
    fn show(&self, entry: &Entry) {
        let outcome = entry.error.as_ref().unwrap_or(&entry.reason);
        let said = printable(&format!("{}: {}: {outcome}", entry.name, entry.action));
        if !text::is_worth_a_line(entry) || self.audience == Audience::Program {
            tracing::debug!("{said}");
        } else if self.audience == Audience::Log {
            log(entry, said);
        } else {
            let mut lines = String::new();
            let config_id = &entry.config_id;
            if !config_id.is_empty() && self.heading.replace(config_id.clone()) != *config_id {
                lines = text::heading(config_id);
            }
            lines += &text::entry(entry);
            self.above_spinner(|| print(&lines));
        }
    }

    /// Takes the spinner off the terminal.
    pub fn finish(&self) {
        if let Some(spinner) = self.spinner.get() {
            spinner.finish_and_clear();
        }
    }

    fn began(&self, label: String) {
        tracing::debug!("begin: {label}");
        if self.audience == Audience::Person && std::io::stderr().is_terminal() {
            self.spinner.get_or_init(new_spinner);
        }
        self.running.borrow_mut().push(label);
        self.redraw();
    }

    fn advanced(&self, label: String, layers: usize) {
        self.layers.borrow_mut().insert(label, layers);
        self.redraw();
    }

    fn ended(&self, label: &str) {
        self.layers.borrow_mut().remove(label);
        self.running.borrow_mut().retain(|other| other != label);
        self.redraw();
    }

    fn redraw(&self) {
        let mut labels = self.running.borrow().clone();
        for label in &mut labels {
            if let Some(count) = self.layers.borrow().get(label) {
                *label += &format!(" (layer {count})");
            }
        }
        let running = labels.join(", ");
        if let Some(watcher) = self.watcher {
            watcher(&running);
        }
        if let Some(spinner) = self.spinner.get() {
            spinner.set_message(running);
        }
    }

    fn note(&self, note: &str) {
        let note = printable(note);
        if self.audience == Audience::Log {
            tracing::info!("{note}");
        } else {
            self.above_spinner(|| eprint(&format!("{}\n", paint(QUIET, note))));
        }
    }

    fn above_spinner(&self, write: impl FnOnce()) {
        match self.spinner.get() {
            Some(spinner) => spinner.suspend(write),
            None => write(),
        }
    }
}

/// Logs an entry, with fields that the journal can be searched by.
fn log(entry: &Entry, mut said: String) {
    let container_name = &entry.name;
    let config_id = &entry.config_id;
    let action = entry.action;
    let result = entry.result;
    if !entry.has_failed() {
        said += text::gate_remark(entry);
        tracing::info!(container_name, config_id, %action, %result, "{said}");
        return;
    }
    for line in &entry.output {
        said += &format!("\n{line}");
    }
    tracing::error!(container_name, config_id, %action, %result, "{said}");
}
