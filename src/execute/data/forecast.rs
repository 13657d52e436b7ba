//! Says what a run's snapshots will do, before it begins.

use std::collections::{BTreeMap, BTreeSet};

use super::survey::{Survey, is_due, sources, started_by, survey};
use crate::execute::event::Event;
use crate::execute::forecast::Forecast;
use crate::host::Host;
use crate::observe::Snapshot;
use crate::spec::step::Step;
use crate::spec::values::bytes_in_words;

/// What a run's snapshots will do, as warnings, and why any cannot be taken, as errors.
pub async fn of_run(
    host: &Host,
    planned: &Forecast,
    steps: &[Step],
    snapshot: &Snapshot,
) -> Vec<Event> {
    let mut events = Vec::new();
    // Every copy of the run is kept at least until its end.
    let mut promised = BTreeMap::new();
    // An entry is reported again at the end of its probation.
    let mut seen = BTreeSet::new();
    for revision in planned
        .changes()
        .filter(|it| seen.insert(it.summary.id()))
        .filter_map(|it| started_by(&it.summary))
        .filter(|_| steps.iter().all(|it| it.goal.reads_files()))
    {
        let name = revision.name();
        let found = if is_due(revision, snapshot) {
            survey(host, revision, steps, snapshot, &mut promised).await
        } else {
            sources(&revision.definition, steps, snapshot).map(|_| Survey {
                places: Vec::new(),
                users: Vec::new(),
            })
        };
        match found {
            Err(error) => events.push(Event::Error(format!(
                "{name} cannot take its snapshot: {error}"
            ))),
            Ok(found) if found.places.is_empty() => {}
            Ok(found) => {
                let copied = Vec::from_iter(
                    found
                        .places
                        .iter()
                        .map(|it| format!("{} ({})", it.source, bytes_in_words(it.extent.size))),
                )
                .join(" and ");
                let stopped =
                    Vec::from_iter(found.users.iter().map(|it| it.container.name.as_str()))
                        .join(", ");
                let stopped = if stopped.is_empty() {
                    "nothing"
                } else {
                    &stopped
                };
                events.push(Event::Warning(format!(
                    "{name} takes a snapshot first: it stops {stopped}, and copies {copied}"
                )));
            }
        }
    }
    events
}
