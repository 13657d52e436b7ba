//! Keeps the images that a rollback may need on the node, and the ledger of what `prune` may
//! remove.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::context::Context;
use super::forecast::Forecast;
use crate::host::engine::Image;
use crate::host::{Host, Result};
use crate::observe::Snapshot;
use crate::plan::prune;
use crate::spec::blueprint::Blueprint;
use crate::spec::names::kept_image;
use crate::spec::revision::Revision;
use crate::spec::values::Sensitive;
use crate::state::archive::Archive;
use crate::state::images::Ledger;
use crate::state::{Edit, Item, directory};

/// Names the images that a run is about to leave without a container. [`update`] names any that
/// this fails to.
pub async fn protect_leaving_images(host: &Host, planned: &Forecast) {
    let mut leaving = BTreeSet::new();
    for finished in planned.changes() {
        let summary = &finished.summary;
        let old = summary
            .comparison
            .as_ref()
            .and_then(|old| old.image_id.as_ref());
        let new = summary.revision.as_ref().map(|new| &new.image_id);
        leaving.extend(old.filter(|_| old != new));
    }
    for id in leaving {
        let _ = host.engine.writer().name_image(id, &kept_image(id)).await;
    }
}

/// Adds what these revisions use to the ledger, of which a run has `tried` some, and gives our name
/// to exactly the images that are kept for later.
pub async fn update(
    host: &Host,
    context: &Context<'_>,
    used: &[Rc<Revision>],
    tried: &[Rc<Revision>],
) {
    if let Err(error) = try_update(host, context, used, tried).await {
        tracing::debug!("the kept images are not up to date: {error}");
    }
}

async fn try_update(
    host: &Host,
    context: &Context<'_>,
    used: &[Rc<Revision>],
    tried: &[Rc<Revision>],
) -> Result<()> {
    let archive = Archive(host.store.as_ref());
    let mut kept = archive.needed_images()?;
    let mut current = prune::images_in_use(&context.snapshot());
    for staging in context.snapshot().state.stagings.values() {
        if let Some(newer) = &staging.newer {
            kept.insert(newer.clone());
            current.remove(newer);
        }
    }
    let images = host.engine.images().await?;
    for image in &images {
        let name = kept_image(&image.id);
        let is_named = image.names.contains(&name);
        if is_named && !kept.contains(&image.id) {
            host.engine.writer().unname_image(&image.id, &name).await?;
        } else if !is_named && kept.contains(&image.id) && !current.contains(&image.id) {
            host.engine.writer().name_image(&image.id, &name).await?;
        }
    }

    forget_addresses(host, context, &archive)?;
    let before = archive.ledger()?;
    let mut ledger = before.clone();
    add_uses(&mut ledger, used, &context.snapshot());
    add_tries(&mut ledger, tried, &context.snapshot());
    add_digests(&mut ledger, &images);
    for id in context
        .snapshot()
        .state
        .stagings
        .values()
        .flat_map(|it| &it.newer)
    {
        ledger
            .images
            .entry(id.clone())
            .or_default()
            .known_since
            .get_or_insert(host.init.now());
    }
    let present: BTreeSet<&String> = images.iter().map(|image| &image.id).collect();
    ledger
        .images
        .retain(|id, _| present.contains(id) || kept.contains(id));
    ledger
        .logs
        .retain(|path, name| host.files.exists(path) || context.container(name).is_some());
    add_logged_values(&mut ledger, used, &context.snapshot());
    if ledger == before {
        return Ok(());
    }
    archive.set_ledger(&ledger)
}

fn add_uses(ledger: &mut Ledger, used: &[Rc<Revision>], snapshot: &Snapshot) {
    let mut images = Vec::new();
    for revision in used {
        let Some(reference) = revision.definition.image() else {
            continue;
        };
        images.push((&revision.image_id, reference));
        // A file that a definition names may be anybody's.
        if revision.definition.is_container()
            && !revision.definition.settings.log_opt.0.contains_key("path")
            && let Some(path) =
                Blueprint::new(revision, revision.name(), &snapshot.realm).log_file()
        {
            ledger.logs.insert(path, revision.name().to_owned());
        }
    }
    for staging in snapshot.state.stagings.values() {
        images.extend(
            staging
                .newer
                .as_ref()
                .map(|id| (id, staging.reference.as_str())),
        );
    }
    for (id, reference) in images.into_iter().filter(|(id, _)| !id.is_empty()) {
        let image = ledger.images.entry(id.clone()).or_default();
        image.references.insert(reference.to_owned());
    }
}

fn add_logged_values(ledger: &mut Ledger, used: &[Rc<Revision>], snapshot: &Snapshot) {
    for revision in used
        .iter()
        .filter(|it| it.definition.container_name().is_some())
    {
        let mut given = revision.hidden_values();
        // A secret that no file declares is no part of a revision.
        for name in revision.secrets.keys() {
            let value = snapshot.secret(name).and_then(|it| it.content.as_ref());
            given.extend(value.map(Sensitive::text));
        }
        let known = ledger.logged_values.entry(revision.name().to_owned());
        let known = known.or_default();
        given.retain(|value| !known.contains(value));
        known.extend(given);
    }
    let with_logs: BTreeSet<&String> = ledger.logs.values().collect();
    ledger.logged_values.retain(|name, values| {
        !values.is_empty()
            && (with_logs.contains(name)
                || snapshot.containers.contains_key(name)
                || snapshot.state.records.contains_key(name))
    });
}

fn add_tries(ledger: &mut Ledger, tried: &[Rc<Revision>], snapshot: &Snapshot) {
    let state = &snapshot.state;
    ledger.last_tried.retain(|name, _| {
        state.holds.contains_key(name) || state.incidents.values().any(|one| one.name == *name)
    });
    for revision in tried {
        let record = state.record(&revision.config_id, revision.name());
        if record.is_none_or(|record| record.revision.image_id != revision.image_id) {
            ledger
                .last_tried
                .insert(revision.name().to_owned(), revision.image_id.clone());
        }
    }
}

fn add_digests(ledger: &mut Ledger, images: &[Image]) {
    for image in images {
        if let Some(used) = ledger.images.get_mut(&image.id) {
            used.digests.extend(image.digests.iter().cloned());
        }
    }
}

/// Forgets the addresses of the services that have gone, and that no rollback can bring back.
fn forget_addresses(host: &Host, context: &Context<'_>, archive: &Archive<'_>) -> Result<()> {
    let state = &context.snapshot().state;
    let mut gone = Vec::from_iter(
        state
            .addresses
            .values()
            .filter(|it| state.with_any_unit(&it.name).is_none()),
    );
    if gone.is_empty() {
        return Ok(());
    }
    let generations = archive.generations()?;
    gone.retain(|it| {
        !generations
            .iter()
            .any(|one| one.inventory.has_service(&it.name))
    });
    for kept in gone {
        directory::save(
            host.store.as_ref(),
            &Edit::Delete(Item::KeptAddresses(kept.clone())),
        )?;
    }
    Ok(())
}
