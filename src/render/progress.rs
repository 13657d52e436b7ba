//! Tells of entries as they end, and on a terminal shows those that are running.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::io::IsTerminal;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressState, ProgressStyle};

use super::report::{Entry, Report, View};
use super::{QUIET, eprint, paint, print, text};
use crate::execute::{Completion, Event, Finished, Listener};
use crate::plan::Action;
use crate::spec::entry_id::EntryId;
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

/// The spinner's own thread reads these, to count the seconds down.
type Probations = Arc<Mutex<BTreeMap<String, Instant>>>;

/// A listener that shows a run as it goes.
pub struct Progress {
    audience: Audience,
    view: View,
    spinner: OnceCell<ProgressBar>,
    running: RefCell<Vec<String>>,
    /// How many layers each pull that is running has begun, by its label.
    layers: RefCell<BTreeMap<String, usize>>,
    /// When each probation that is under way ends, by its entry's name.
    probations: Probations,
    /// The entries that have been shown as on probation.
    announced: RefCell<BTreeSet<EntryId>>,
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
            Event::Finished(finished) | Event::Revised(finished) => self.turn_ended(finished),
            Event::Probation { name, length } => self.probation(name, *length),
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

fn new_spinner(probations: Probations) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}\n{probations}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
    let style = style.with_key(
        "probations",
        move |_: &ProgressState, line: &mut dyn Write| {
            if let Ok(probations) = probations.lock() {
                let _ = line.write_str(&time_left(&probations));
            }
        },
    );
    let spinner = ProgressBar::new_spinner().with_style(style);
    spinner.enable_steady_tick(Duration::from_millis(120));
    spinner
}

/// What is on probation and for how long, as far as that fits a line.
fn time_left(probations: &BTreeMap<String, Instant>) -> String {
    const MOST: usize = 3;
    let mut parts = Vec::new();
    for (name, end) in probations.iter().take(MOST) {
        let left = end.saturating_duration_since(Instant::now());
        parts.push(format!("{name} ({} s left)", left.as_secs_f64().ceil()));
    }
    if probations.len() > MOST {
        parts.push(format!("{} more", probations.len() - MOST));
    }
    if parts.is_empty() {
        return String::new();
    }
    format!("  on probation: {}", parts.join(", "))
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
            probations: Probations::default(),
            announced: RefCell::default(),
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

    /// A person is told of a replacement when it passes its gate, and again only if it then fails.
    /// The log gets the verdict alone.
    fn turn_ended(&self, finished: &Finished) {
        let mut entry = Entry::of_turn(finished, &self.view);
        let was_announced = self.announced.borrow_mut().remove(&finished.summary.id());
        match finished.completion {
            // The failure has been shown, and so has its rescue.
            Completion::Rescued => {}
            Completion::Done if was_announced => {}
            Completion::OnProbation if self.audience == Audience::Log => {}
            Completion::OnProbation => {
                self.announced.borrow_mut().insert(finished.summary.id());
                entry.reason += "; on probation";
                self.show(&entry);
            }
            _ => self.show(&entry),
        }
    }

    fn probation(&self, name: &str, length: Option<Duration>) {
        let name = printable(name);
        if let Some(length) = length.filter(|_| self.audience == Audience::Log) {
            tracing::info!(
                "{name} is on probation for {}",
                humantime::format_duration(length)
            );
        }
        if let Ok(mut probations) = self.probations.lock() {
            match length.and_then(|length| Instant::now().checked_add(length)) {
                Some(end) => probations.insert(name, end),
                None => probations.remove(&name),
            };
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
            self.spinner
                .get_or_init(|| new_spinner(Arc::clone(&self.probations)));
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
