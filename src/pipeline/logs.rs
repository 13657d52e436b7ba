//! `logs`: what a container has printed, from whichever log driver.

use std::path::Path;

use futures_util::future::try_join_all;

use crate::host::container::Container;
use crate::host::engine::LogRequest;
use crate::host::{Error, Host, Result};
use crate::observe::Snapshot;
use crate::plan::Reason;
use crate::spec::blueprint::Blueprint;
use crate::spec::names::base_name;
use crate::spec::secrets::{Secrets, printable_lines};
use crate::spec::settings::near_miss;
use crate::state::archive::Archive;
use crate::state::stacks::{StackName, Stacks};

/// A line that grows past this is passed on unfinished.
const LONGEST_LINE: usize = 1 << 20;

/// The entries with containers that were applied from a directory.
pub fn names_in(dir: &Path, snapshot: &Snapshot) -> Result<Vec<String>> {
    let stacks = Stacks::named(&StackName::Dir(dir.to_owned()), &snapshot.state)?;
    let records = snapshot
        .state
        .all_records()
        .filter(|it| stacks.has(&it.revision) && it.definition().container_name().is_some());
    let mut names = Vec::from_iter(records.map(|it| it.name().to_owned()));
    names.retain(|name| Source::find(name, snapshot).is_ok());
    names.dedup();
    Ok(names)
}

/// Passes the logs of managed containers to `show` in whole lines, which are fit for a terminal and
/// have the values of variables and secrets masked. It ends when the logs do, or when `show` says
/// false.
pub async fn logs(
    host: &Host,
    names: &[String],
    request: &LogRequest,
    snapshot: &Snapshot,
    secrets: Secrets,
    show: &dyn Fn(&str) -> bool,
) -> Result<()> {
    let width = names
        .iter()
        .map(String::len)
        .max()
        .filter(|_| names.len() > 1);
    let mut streams = Vec::new();
    for name in names {
        let source = Source::find(name, snapshot)?;
        let values = values_in_log(host, name, source.container, snapshot)?;
        let show_lines = move |lines: &[u8]| {
            let text = printable_lines(&secrets.mask(&String::from_utf8_lossy(lines), &values));
            match width {
                Some(width) => show(&String::from_iter(
                    text.lines().map(|line| format!("{name:width$} | {line}\n")),
                )),
                None => show(&text),
            }
        };
        streams.push(in_lines(host, source, request, show_lines));
    }
    if request.follows {
        return try_join_all(streams).await.map(drop);
    }
    for stream in streams {
        stream.await?;
    }
    Ok(())
}

async fn in_lines(
    host: &Host,
    source: Source<'_>,
    request: &LogRequest,
    show_lines: impl Fn(&[u8]) -> bool,
) -> Result<()> {
    let mut pending = Vec::new();
    let mut sink = |bytes: &[u8]| {
        pending.extend_from_slice(bytes);
        let end = match pending.iter().rposition(|byte| *byte == b'\n') {
            Some(last_break) => last_break + 1,
            None if pending.len() > LONGEST_LINE => pending.len(),
            None => return true,
        };
        show_lines(pending.drain(..end).as_slice())
    };
    source.stream(host, request, &mut sink).await?;
    show_lines(&pending);
    Ok(())
}

/// Where a name's log is. A log file outlives its containers by itself. In the journal Podman finds
/// only the present container's lines, so there they are looked up by name.
struct Source<'a> {
    container: Option<&'a Container>,
    /// The containers' name, unless they log to a file.
    in_journal: Option<&'a str>,
}

impl<'a> Source<'a> {
    fn find(name: &str, snapshot: &'a Snapshot) -> Result<Self> {
        let container = snapshot.managed_container(name);
        let mut records = snapshot.state.records_named(snapshot.entry_named(name));
        let record = records.find(|it| it.definition().container_name().is_some());
        let has_file = record.is_some_and(|it| {
            it.definition().is_container()
                && Blueprint::new(&it.revision, it.name(), &snapshot.realm)
                    .log_file()
                    .is_some()
        });
        let in_journal = record
            .filter(|_| !has_file)
            .and_then(|it| it.definition().container_name())
            .map(String::as_str);
        if container.is_none() && in_journal.is_none() {
            return Err(why_absent(name, snapshot));
        }
        Ok(Self {
            container,
            in_journal,
        })
    }

    async fn stream(
        &self,
        host: &Host,
        request: &LogRequest,
        sink: &mut dyn FnMut(&[u8]) -> bool,
    ) -> Result<()> {
        if let Some(name) = self.in_journal {
            let (mut has_present, mut goes_on) = (false, true);
            let mut from_journal = |id: &str, line: &[u8]| {
                let is_present = self.container.is_some_and(|it| it.id == id);
                has_present |= is_present;
                // Podman repeats those. If 4.3 is told to begin later, it does not follow.
                if !(is_present && request.follows) {
                    goes_on = sink(line);
                }
                goes_on
            };
            host.engine
                .stream_journal(name, request, &mut from_journal)
                .await?;
            if !goes_on || (has_present && !request.follows) {
                return Ok(());
            }
        }
        match self.container {
            Some(container) => host.engine.stream_log(&container.id, request, sink).await,
            None => Ok(()),
        }
    }
}

/// All that a container may have printed, and the earlier ones of its name.
fn values_in_log(
    host: &Host,
    name: &str,
    container: Option<&Container>,
    snapshot: &Snapshot,
) -> Result<Vec<String>> {
    let name = base_name(snapshot.entry_named(name));
    let mut values = snapshot.secret_values(name);
    if let Some(settings) = container.and_then(Container::legacy_settings) {
        values.extend(settings.environment.0.values().cloned());
    }
    let archive = Archive(host.store.as_ref());
    let logged = archive.ledger()?.logged_values.remove(name);
    values.extend(logged.unwrap_or_default());
    // The ledger lacks what was applied before it was kept, and by a run that was killed.
    for generation in archive.generations()? {
        let records = generation.inventory.records.into_values();
        let own = records.filter(|record| record.name() == name);
        values.extend(own.flat_map(|record| record.revision.hidden_values()));
    }
    values.sort();
    values.dedup();
    Ok(values)
}

fn why_absent(name: &str, snapshot: &Snapshot) -> Error {
    if let Some(record) = snapshot.state.with_any_unit(snapshot.entry_named(name)) {
        let unit = record.revision.unit();
        return Error::new(format!(
            "{name} has no container now: {}",
            snapshot.realm.see_journal(&unit)
        ));
    }
    let reason = match snapshot.containers.get(name) {
        Some(_) => Reason::NotManaged,
        None => match near_miss(name, snapshot.containers.keys().map(String::as_str)) {
            Some(meant) => Reason::Misspelt(meant.to_owned()),
            None => Reason::NoSuchContainer,
        },
    };
    Error::new(format!("{name}: {reason}"))
}
