//! Fetches newer images without putting them in effect.
//!
//! A pull moves the image's name, and the daemon follows names. So the name is moved back, and the
//! newer image waits under a name of ours. What the name meant is stored first, which keeps every
//! plan to that image if the run is killed in between.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::images;
use super::session::Session;
use crate::execute::event::{Event, Pull, PullOutcome};
use crate::host::engine::PullOptions;
use crate::host::{Error, ErrorKind, Host, Result};
use crate::plan::{Cause, inventory};
use crate::spec::names::{is_local_image, is_name_for, kept_image, split_tag};
use crate::spec::step::Step;
use crate::state::archive::Archive;
use crate::state::images::Staging;
use crate::state::{Edit, HoldReason, Item, State, Transaction};

/// Fetches the missing images of these steps, and stages the newer ones. Each is reported.
pub async fn stage_all(session: &Session<'_>, steps: &[Step], concurrency: usize) {
    let mut wanted = BTreeMap::new();
    for definition in steps.iter().flat_map(|step| &step.definitions) {
        if let Some(image) = definition.image_to_pull()
            && session.context.snapshot().local_image(definition).is_none()
        {
            wanted.insert(
                image,
                PullOptions {
                    is_refresh: true,
                    ..definition.into()
                },
            );
        }
    }
    let pulls = stream::iter(&wanted).map(|(image, options)| stage(session, steps, image, options));
    pulls.buffer_unordered(concurrency).collect::<()>().await;
}

async fn stage(session: &Session<'_>, steps: &[Step], image: &str, options: &PullOptions) {
    let context = session.context;
    let began = Instant::now();
    let earlier = context.snapshot().staged_image(image).cloned();
    let named = context.snapshot().images.get(image).cloned();
    let result = if let Some(in_effect) = named {
        ask_registry(session, image, options, in_effect, earlier.clone()).await
    } else if let Some(in_effect) = applied_image(session, image).await {
        name_again(session, image, options, in_effect).await
    } else {
        // The pull reports its own failure.
        let _ = images::pull(session, image, options).await;
        return;
    };
    let mut pull = Pull::new(image, PullOutcome::Current);
    pull.error = result.err().map(|error| error.message);
    pull.duration = began.elapsed();
    if let Some(id) = context.snapshot().staged_image(image) {
        pull.outcome = PullOutcome::Staged {
            id: id.clone(),
            is_new: earlier.as_ref() != Some(id),
            replaces: users(image, steps),
        };
    }
    context.emit(Event::Pulled(pull));
}

fn users(image: &str, steps: &[Step]) -> Vec<String> {
    let definitions = steps.iter().flat_map(|step| &step.definitions);
    definitions
        .filter(|definition| {
            definition.image() == Some(image) && (definition.has_unit() || definition.stays_up())
        })
        .map(|definition| definition.name.clone())
        .collect()
}

/// `earlier` is the image that is staged already, which stays so if the registry does not answer.
async fn ask_registry(
    session: &Session<'_>,
    image: &str,
    options: &PullOptions,
    in_effect: String,
    earlier: Option<String>,
) -> Result<()> {
    let names = if options.service.build.is_some() {
        BTreeSet::from([image.to_owned()])
    } else {
        movable_names(session, image, &in_effect).await?
    };
    if names.is_empty() {
        return Ok(());
    }
    let staging = Staging {
        reference: image.to_owned(),
        names,
        in_effect,
        newer: None,
    };
    fetch_and_settle(session, staging, options, earlier).await
}

/// The image that was applied under a name which the node has lost, if the node still has that.
async fn applied_image(session: &Session<'_>, image: &str) -> Option<String> {
    let ids = inventory::images_applied_as(image, &session.context.snapshot());
    for id in ids {
        if let Ok(Some(found)) = session.host.engine.image(&id).await {
            return Some(found.id);
        }
    }
    None
}

/// Fetches a lost name, and gives it to the image that is in use. Only the pull tells how the name
/// is written in full.
async fn name_again(
    session: &Session<'_>,
    image: &str,
    options: &PullOptions,
    in_effect: String,
) -> Result<()> {
    let staging = Staging {
        reference: image.to_owned(),
        names: BTreeSet::new(),
        in_effect,
        newer: None,
    };
    fetch_and_settle(session, staging, options, None).await?;
    if let Some(found) = session.host.engine.image(image).await? {
        let images = &mut session.context.snapshot_mut().images;
        images.insert(image.to_owned(), found.id);
    }
    Ok(())
}

async fn fetch_and_settle(
    session: &Session<'_>,
    staging: Staging,
    options: &PullOptions,
    earlier: Option<String>,
) -> Result<()> {
    store(session, Edit::Save(Item::Staging(staging.clone())))?;
    let fetched = images::fetch(session, &staging.reference, options, session.pull_retries).await;
    settle(session, staging, earlier.filter(|_| fetched.is_err())).await?;
    fetched.map(drop)
}

/// The names that a pull of this reference may move. An ID, a digest and an image that somebody
/// else has built here have none.
async fn movable_names(session: &Session<'_>, image: &str, id: &str) -> Result<BTreeSet<String>> {
    if image.contains('@') || id.starts_with(image.trim_start_matches("sha256:")) {
        return Ok(BTreeSet::new());
    }
    let found = session.host.engine.image(id).await?;
    let mut names = found.map(|found| found.names).unwrap_or_default();
    if names.iter().any(|name| is_name_for(name, image)) {
        names.retain(|name| is_name_for(name, image));
    }
    // What is left of an alias is its tag.
    names.retain(|name| split_tag(name).1 == split_tag(image).1 && !is_local_image(name));
    Ok(names)
}

/// Puts the names back, and stages whatever they had come to mean, or else `earlier`.
async fn settle(
    session: &Session<'_>,
    mut staging: Staging,
    earlier: Option<String>,
) -> Result<()> {
    let found = session.host.engine.image(&staging.reference).await?;
    let is_lost = found.is_none();
    let moved_to = found
        .map(|found| found.id)
        .filter(|id| *id != staging.in_effect);
    if let Some(id) = &moved_to {
        if staging.names.is_empty() {
            staging.names = movable_names(session, &staging.reference, id).await?;
        }
        session.engine().name_image(id, &kept_image(id)).await?;
    }
    // Somebody may have removed the newer image meanwhile, and the name with it.
    if moved_to.is_some() || is_lost {
        for name in &staging.names {
            session
                .engine()
                .name_image(&staging.in_effect, name)
                .await?;
        }
    }
    staging.newer = moved_to.or(earlier);
    if staging.newer.is_none() {
        return store(session, Edit::Delete(Item::Staging(staging)));
    }
    store(session, Edit::Save(Item::Staging(staging)))
}

/// Puts back the names that interrupted pulls have moved. The caller holds the run lock.
pub async fn settle_interrupted(session: &Session<'_>) {
    let stagings = session.context.snapshot().state.stagings.clone();
    for staging in stagings.into_values().filter(|one| one.newer.is_none()) {
        let result = match settle(session, staging.clone(), None).await {
            Err(error) if error.kind == ErrorKind::NotFound => {
                store(session, Edit::Delete(Item::Staging(staging)))
            }
            other => other,
        };
        if let Err(error) = result {
            session
                .context
                .warn(format!("{error}; the next run tries again"));
        }
    }
}

/// Moves the names whose staged images the run takes, and reports that. Says whether all have
/// moved. With `is_trial`, a name is to go back if its image fails.
pub async fn take_all(session: &Session<'_>, is_trial: bool) -> bool {
    let context = session.context;
    let stagings = context.snapshot().taken_stagings();
    for staging in stagings {
        let reference = staging.reference.clone();
        let id = staging.newer.clone().unwrap_or_default();
        let error = take(session, staging, &id, is_trial).await.err();
        let has_failed = error.is_some();
        context.emit(Event::Pulled(Pull {
            error: error.map(|error| error.message),
            ..Pull::new(&reference, PullOutcome::Taken(id))
        }));
        if has_failed {
            return false;
        }
    }
    true
}

async fn take(session: &Session<'_>, staging: Staging, id: &str, is_trial: bool) -> Result<()> {
    if is_trial {
        let archive = Archive(session.host.store.as_ref());
        let mut ledger = archive.ledger()?;
        ledger
            .on_trial
            .insert(staging.reference.clone(), staging.clone());
        archive.set_ledger(&ledger)?;
    }
    for name in &staging.names {
        session.engine().name_image(id, name).await?;
    }
    store(session, Edit::Delete(Item::Staging(staging)))
}

/// Ends the trials that a run with these events has decided, whichever run began them.
pub async fn end_trials(session: &Session<'_>, events: &[Event]) -> Result<()> {
    let archive = Archive(session.host.store.as_ref());
    for staging in archive.ledger()?.on_trial.into_values() {
        let id = staging.newer.clone().unwrap_or_default();
        let Some(Verdict {
            has_failed,
            is_in_use,
        }) = verdict(&id, events, &session.context.snapshot().state)
        else {
            continue;
        };
        let mut ledger = archive.ledger()?;
        ledger.images.entry(id.clone()).or_default().is_rejected |= has_failed;
        archive.set_ledger(&ledger)?;
        if !is_in_use {
            give_back(session, &staging, &id).await?;
        }
        ledger.on_trial.remove(&staging.reference);
        archive.set_ledger(&ledger)?;
    }
    Ok(())
}

/// Whether a killed run has decided a trial, and has not ended it.
pub fn has_decided_trial(host: &Host, state: &State) -> bool {
    let ledger = Archive(host.store.as_ref()).ledger().unwrap_or_default();
    let mut ids = ledger.on_trial.values().filter_map(|it| it.newer.as_ref());
    ids.any(|id| verdict(id, &[], state).is_some())
}

/// How an image has fared. With several users, both may hold.
struct Verdict {
    has_failed: bool,
    is_in_use: bool,
}

/// `None` for an image that is being tried, or has yet to be.
fn verdict(image_id: &str, events: &[Event], state: &State) -> Option<Verdict> {
    let mut begun = state.transactions.values().flat_map(Transaction::services);
    if begun.any(|it| it.image_id == image_id) {
        return None;
    }
    let mut applied = state.all_records().map(|it| &it.revision);
    let is_in_use = applied.any(|it| it.is_restorable() && it.image_id == image_id);
    let has_failed = has_failed(image_id, events, state);
    (has_failed || is_in_use).then_some(Verdict {
        has_failed,
        is_in_use,
    })
}

/// A killed run's events are lost, but its holds are not.
fn has_failed(image_id: &str, events: &[Event], state: &State) -> bool {
    let mut failed = events.iter().filter_map(Event::entry).filter(|it| {
        let failure = it.failure.as_ref();
        failure.is_some_and(|failure| failure.cause == Cause::Itself)
    });
    let holds = state.holds.values().flatten();
    let mut rejected = holds
        .filter(|it| it.reason == HoldReason::RolledBack)
        .flat_map(|it| &it.inputs);
    failed.any(|it| {
        it.summary
            .revision
            .as_ref()
            .is_some_and(|revision| revision.image_id == image_id)
    }) || rejected.any(|it| it.image_id == image_id)
}

/// Gives a name back to the earlier image, or the next start or change of any of its users would try the failed one.
async fn give_back(session: &Session<'_>, staging: &Staging, failed_id: &str) -> Result<()> {
    let found = session.host.engine.image(&staging.reference).await?;
    if found.is_none_or(|it| it.id != failed_id) {
        return Ok(());
    }
    let unsettled = Staging {
        newer: None,
        ..staging.clone()
    };
    store(session, Edit::Save(Item::Staging(unsettled.clone())))?;
    settle(session, unsettled, None).await
}

fn store(session: &Session<'_>, edit: Edit) -> Result<()> {
    let stored = session.store(edit, true);
    stored.map_err(|failure| Error::new(failure.message))
}
