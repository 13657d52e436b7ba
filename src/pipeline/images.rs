//! `pull` and `prune`.

use std::collections::BTreeSet;

use super::converge::observe;
use crate::execute::{self, Caller, Event, Interrupt, Orders, Pull, PullOutcome};
use crate::host::store::Lock;
use crate::host::{Host, Result};
use crate::plan::prune;
use crate::spec::step::Step;
use crate::state::archive::Archive;

/// Fetches the missing images of these steps, and stages the newer ones.
pub async fn pull(
    host: &Host,
    steps: &[Step],
    caller: &Caller<'_>,
    run_lock: &Lock,
) -> Result<Vec<Event>> {
    let snapshot = observe(host, steps, &caller.interrupt).await?;
    Ok(execute::pull(host, steps, snapshot, caller, run_lock).await)
}

/// What `pull` would fetch, as far as that is known without a registry.
pub async fn check_pull(host: &Host, steps: &[Step], interrupt: &Interrupt) -> Result<Vec<Event>> {
    let snapshot = observe(host, steps, interrupt).await?;
    let definitions = steps.iter().flat_map(|step| &step.definitions);
    let images: BTreeSet<&str> = definitions
        .filter_map(|entry| entry.image_to_pull())
        .collect();
    let mut events = vec![Event::Warning(
        "a check asks no registry, so newer images are not found".to_owned(),
    )];
    for image in images {
        if !snapshot.images.contains_key(image) {
            events.push(Event::Pulled(Pull::new(image, PullOutcome::Missing)));
        }
    }
    Ok(events)
}

/// Removes the images and log files that nothing needs, or with `check` only lists them. Otherwise
/// the caller holds the run lock.
pub async fn prune(host: &Host, caller: &Caller<'_>, check: bool) -> Result<Vec<Event>> {
    let snapshot = observe(host, &[], &caller.interrupt).await?;
    let archive = Archive(host.store.as_ref());
    let mut ledger = archive.ledger()?;
    ledger.logs.retain(|path, _| host.files.exists(path));
    let images = host.engine.images().await?;
    let mut plans = prune::images(&images, &ledger, &archive.needed_images()?, &snapshot);
    plans.extend(prune::logs(&ledger, &snapshot));
    let orders = Orders {
        count: plans.len(),
        plan: &|number, _| plans[number].clone(),
    };
    Ok(execute::run_command(host, &orders, snapshot, caller, check).await)
}
