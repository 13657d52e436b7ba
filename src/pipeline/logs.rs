//! `logs`: what a container has printed, from whichever log driver.

use crate::host::container::Container;
use crate::host::engine::LogRequest;
use crate::host::{Error, Host, Result};
use crate::observe::Snapshot;
use crate::plan::Reason;
use crate::spec::names::base_name;
use crate::spec::secrets::{Secrets, printable_lines};
use crate::spec::settings::near_miss;
use crate::state::archive::Archive;

/// A line that grows past this is passed on unfinished.
const LONGEST_LINE: usize = 1 << 20;

/// Passes a managed container's log to `show` in whole lines, which are fit for a terminal and have
/// the values of variables and secrets masked. It ends when the log does, or when `show` says false.
pub async fn logs(
    host: &Host,
    name: &str,
    request: &LogRequest,
    snapshot: &Snapshot,
    secrets: Secrets,
    show: &dyn Fn(&str) -> bool,
) -> Result<()> {
    let container = find(name, snapshot)?;
    let values = values_in_log(host, name, container, snapshot)?;
    let show_lines = |lines: &[u8]| {
        show(&printable_lines(
            &secrets.mask(&String::from_utf8_lossy(lines), &values),
        ))
    };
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
    host.engine
        .stream_log(&container.id, request, &mut sink)
        .await?;
    show_lines(&pending);
    Ok(())
}

/// All that a container may have printed, and the earlier ones that wrote to the same file.
fn values_in_log(
    host: &Host,
    name: &str,
    container: &Container,
    snapshot: &Snapshot,
) -> Result<Vec<String>> {
    let name = base_name(snapshot.entry_named(name));
    let mut values = snapshot.secret_values(name);
    if let Some(settings) = container.legacy_settings() {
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

fn find<'a>(name: &str, snapshot: &'a Snapshot) -> Result<&'a Container> {
    if let Some(container) = snapshot.managed_container(name) {
        return Ok(container);
    }
    if let Some(record) = snapshot.state.with_any_unit(snapshot.entry_named(name)) {
        let unit = record.revision.unit();
        return Err(Error::new(format!(
            "{name} has no container now: {}",
            snapshot.realm.see_journal(&unit)
        )));
    }
    let reason = match snapshot.containers.get(name) {
        Some(_) => Reason::NotManaged,
        None => match near_miss(name, snapshot.containers.keys().map(String::as_str)) {
            Some(meant) => Reason::Misspelt(meant.to_owned()),
            None => Reason::NoSuchContainer,
        },
    };
    Err(Error::new(format!("{name}: {reason}")))
}
