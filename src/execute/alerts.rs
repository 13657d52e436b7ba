//! Tells a stack's `alert` command of events, each once.
//!
//! systemd runs the command, so a slow or broken one delays nothing. An alert is stored after its
//! command has been launched: a kill or a full disk may repeat one, and loses none.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;

use super::context::Caller;
use super::event::{Completion, Event, Finished};
use crate::host::Host;
use crate::host::init::Launch;
use crate::observe::Snapshot;
use crate::plan::{Action, Reason, holds};
use crate::spec::secrets::Secrets;
use crate::spec::settings::Kind;
use crate::spec::step::Step;
use crate::state::{Alert, AlertEvent, Edit, FrontEnd, Item, Record, State, StepRecord, directory};

/// How long the command may take.
const LIMIT: Duration = Duration::from_secs(300);

/// One stack's way of telling somebody.
pub struct Alerts<'a> {
    host: &'a Host,
    stack: PathBuf,
    command: &'a [String],
    standing: Vec<Alert>,
}

impl<'a> Alerts<'a> {
    /// `None` if there is no command.
    pub fn new(host: &'a Host, stack: &Path, command: &'a [String]) -> Option<Self> {
        command.first()?;
        let mut standing = directory::alerts(host.store.as_ref());
        standing.retain(|it| it.stack == stack);
        Some(Self {
            host,
            stack: stack.to_owned(),
            command,
            standing,
        })
    }

    /// Those of a step. One that was made from records does not know the link that leads to it.
    pub fn of_step(host: &'a Host, step: &'a Step, state: &State) -> Option<Self> {
        let applied = state.steps.iter().find(|it| it.is_of(step));
        Self::new(
            host,
            applied.map_or(step.stack(), |it| it.stack()),
            &step.options.alert,
        )
    }

    /// Whether any of these stands for a name.
    pub fn stands(&self, name: &str, events: &[AlertEvent]) -> bool {
        self.standing
            .iter()
            .any(|it| it.name == name && events.contains(&it.event))
    }

    /// Tells of an event, unless it stands already.
    pub async fn raise(&mut self, event: AlertEvent, name: &str, message: &str) {
        self.raise_about(event, name, message, String::new()).await;
    }

    /// Tells of a step's updates that have gone back, where their runs have not lived to say so.
    pub async fn raise_held(&mut self, applied: &StepRecord, state: &State) {
        let own = state
            .all_records()
            .filter(|it| state.step_of(it) == Some(applied));
        for name in own
            .filter(|it| it.definition().stays_up())
            .map(Record::name)
        {
            if let Some(time) = failed_at(name, state) {
                let message = "an update has failed, and the old version is back";
                self.raise_about(AlertEvent::RolledBack, name, message, time)
                    .await;
            }
        }
    }

    /// The same for an event that `about` tells from others of its sort.
    pub(super) async fn raise_about(
        &mut self,
        event: AlertEvent,
        name: &str,
        message: &str,
        about: String,
    ) {
        let alert = Alert {
            stack: self.stack.clone(),
            name: name.to_owned(),
            event,
            about,
        };
        if !self.standing.contains(&alert) && self.tell(event, name, message).await {
            self.store(Edit::Save(Item::Alert(alert.clone())));
            self.standing.push(alert);
        }
    }

    /// Tells that these are over for a name, if any of them stands.
    pub async fn clear(&mut self, name: &str, events: &[AlertEvent], message: &str) {
        if self.stands(name, events) && self.tell(AlertEvent::Recovered, name, message).await {
            self.forget(name, events);
        }
    }

    fn forget(&mut self, name: &str, events: &[AlertEvent]) {
        let ended = Vec::from_iter(
            self.standing
                .extract_if(.., |it| it.name == name && events.contains(&it.event)),
        );
        for alert in ended {
            self.store(Edit::Delete(Item::Alert(alert)));
        }
    }

    fn store(&self, edit: Edit) {
        if let Err(error) = directory::save(self.host.store.as_ref(), &edit) {
            tracing::warn!("{error}; an alert may be repeated");
        }
    }

    /// Says whether the command is on its way.
    async fn tell(&self, event: AlertEvent, name: &str, message: &str) -> bool {
        let stack = self.stack.file_name().unwrap_or_default().to_string_lossy();
        let object = json!({"event": event, "stack": stack, "dir": self.stack.to_string_lossy(), "name": name, "message": message});
        let launch = Launch {
            purpose: "alert",
            command: self.command.to_vec(),
            dir: self.stack.clone(),
            input: format!("{object}\n"),
            limit: LIMIT,
        };
        let launched = self.host.init.writer().launch(&launch).await;
        launched
            .inspect_err(|error| tracing::warn!("{error}"))
            .is_ok()
    }
}

/// Tells of what has happened in a run of these steps.
pub(super) async fn tell_of_run(
    host: &Host,
    steps: &[Step],
    events: &[Event],
    snapshot: &Snapshot,
    caller: &Caller<'_>,
) {
    let entries = events
        .iter()
        .filter_map(Event::entry)
        .filter(|it| it.summary.action != Action::Undo);
    let news = entries.filter(|it| it.completion != Completion::Skipped);
    let mut latest = BTreeMap::new();
    for finished in news {
        latest.insert(
            (
                finished.summary.id(),
                finished.summary.action == Action::Recover,
            ),
            finished,
        );
    }
    for step in steps {
        let Some(mut alerts) = Alerts::of_step(host, step, &snapshot.state) else {
            continue;
        };
        // A user in another stack may have refused this one's secret.
        let is_refusal = |it: &Finished| {
            it.completion == Completion::RolledBack
                && it.summary.action == Action::Replace
                && steps.last().is_some_and(|last| std::ptr::eq(last, step))
                && steps
                    .iter()
                    .all(|one| one.config_id != it.summary.config_id)
        };
        for finished in latest
            .values()
            .filter(|it| it.summary.config_id == step.config_id || is_refusal(it))
        {
            tell_of_entry(&mut alerts, finished, snapshot, caller).await;
        }
        if let Some(applied) = snapshot.state.steps.iter().find(|it| it.is_of(step)) {
            alerts.raise_held(applied, &snapshot.state).await;
        }
        for event in events {
            if let Event::Pulled(pull) = event
                && step
                    .definitions
                    .iter()
                    .any(|it| it.image() == Some(&pull.image))
            {
                match &pull.error {
                    Some(error) => {
                        alerts
                            .raise(AlertEvent::PullFailed, &pull.image, error)
                            .await
                    }
                    None => {
                        alerts
                            .clear(&pull.image, &[AlertEvent::PullFailed], "it has been pulled")
                            .await
                    }
                }
            }
        }
    }
}

/// When the version that is held for its failure went back, if that is over.
fn failed_at(name: &str, state: &State) -> Option<String> {
    let time = state.undone_at(state.holds_named(name).rejected?)?;
    Some(time.to_rfc3339())
}

async fn tell_of_entry(
    alerts: &mut Alerts<'_>,
    finished: &Finished,
    snapshot: &Snapshot,
    caller: &Caller<'_>,
) {
    let summary = &finished.summary;
    let name = &summary.name;
    // The daemon takes a longer look at whether a service is up.
    let is_daemon = caller.front_end == FrontEnd::Daemon;
    let Some(failure) = &finished.failure else {
        if finished.changed && summary.reason != Reason::ReplacementUndone {
            let over = [
                AlertEvent::JobFailed,
                AlertEvent::FilesRefused,
                AlertEvent::Down,
                AlertEvent::Unhealthy,
            ];
            let is_gone = summary.action == Action::Remove;
            let message = if is_gone {
                "it was removed"
            } else {
                "it has been applied"
            };
            alerts
                .clear(
                    name,
                    if is_daemon && !is_gone {
                        &over[..2]
                    } else {
                        &over
                    },
                    message,
                )
                .await;
            if failed_at(name, &snapshot.state).is_none() {
                alerts.forget(name, &[AlertEvent::RolledBack]);
            }
        }
        return;
    };

    let message = match caller.secrets {
        Secrets::Hidden => &failure.message,
        Secrets::Shown => "the error is not passed on under --show-secrets",
    };
    let revision = summary.revision.as_ref();
    let is_work = revision.is_some_and(|it| !it.is_restorable());
    let is_down = summary.kind == Some(Kind::Service) && !holds::is_up(name, snapshot);
    let was_update = summary.action == Action::Replace;
    let is_taken_back = summary.action == Action::Create && snapshot.state.is_held_down(name);
    if summary.action == Action::Conflict {
        alerts.raise(AlertEvent::FilesRefused, name, message).await;
    } else if is_work {
        alerts.raise(AlertEvent::JobFailed, name, message).await;
    } else if finished.completion == Completion::RolledBack
        || is_taken_back
        || (was_update && !is_down)
    {
        // The daemon may try one version again and again. Each try of an operator's is news.
        let about = failed_at(name, &snapshot.state).unwrap_or_else(|| {
            match revision.filter(|_| is_daemon) {
                Some(revision) => revision.version(),
                None => snapshot.now.to_rfc3339(),
            }
        });
        alerts
            .raise_about(AlertEvent::RolledBack, name, message, about)
            .await;
    } else if !is_daemon && (summary.action != Action::Recover || !holds::is_up(name, snapshot)) {
        alerts.raise(AlertEvent::Down, name, message).await;
    }
}
