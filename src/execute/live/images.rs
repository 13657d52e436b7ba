//! Pulls, and the choice of image for a new container.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::session::Session;
use crate::execute::event::{Event, Pull};
use crate::host::container::short_id;
use crate::host::engine::PullOptions;
use crate::host::{Error, Result};
use crate::plan::Action;
use crate::plan::operation::Creation;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Fetches an image, reports that, and gives its ID.
pub async fn pull(session: &Session<'_>, image: &str, options: &PullOptions) -> Result<String> {
    let context = session.context;
    let began = Instant::now();
    let _shown = context.show(image, Action::Pull);
    context.progress(format!("pulling {image}"));
    let attempts = pull_with_retries(session, image, options);
    let result = context.caller.interrupt.unless(attempts).await;
    let result = result.unwrap_or_else(|| Err(Error::new("the pull was interrupted")));
    if let Ok(id) = &result {
        session.needs_sync.set(true);
        let images = &mut context.snapshot_mut().images;
        images.insert(image.to_owned(), id.clone());
    } else {
        session.failed_pulls.borrow_mut().insert(image.to_owned());
    }
    context.emit(Event::Pulled(Pull {
        image: image.to_owned(),
        error: result.as_ref().err().map(Error::to_string),
        duration: began.elapsed(),
    }));
    result
}

async fn pull_with_retries(
    session: &Session<'_>,
    image: &str,
    options: &PullOptions,
) -> Result<String> {
    let mut retries_left = session.pull_retries;
    let mut pause = FIRST_PAUSE;
    while let Err(error) = session.engine().pull(image, options).await {
        if retries_left == 0 {
            return Err(error);
        }
        let shown = humantime::format_duration(pause);
        let note = format!("{error}; trying again in {shown}");
        session.context.progress(note);
        sleep(pause).await;
        retries_left -= 1;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    match session.host.engine.image(image).await? {
        Some(found) => Ok(found.id),
        None => Err(Error::new("it is missing after its pull")),
    }
}

/// Makes sure that a new container's image is there. Gives an ID if that must be used in place of
/// the name: what is restored gets the image that was applied, whatever its tag has come to mean.
pub async fn ensure(session: &Session<'_>, creation: &Creation) -> Result<Option<String>> {
    let revision = &creation.revision;
    let name = revision.definition.image().unwrap_or_default();
    let applied = &revision.image_id;
    let is_pinned = creation.is_restored && !applied.is_empty();
    if !is_pinned && session.context.snapshot().images.contains_key(name) {
        return Ok(None);
    }
    let engine = &session.host.engine;
    let mut named = engine.image(name).await?.map(|image| image.id);
    if is_pinned && named.as_ref() != Some(applied) && engine.image(applied).await?.is_some() {
        return Ok(Some(applied.clone()));
    }
    if named.is_none() {
        if session.failed_pulls.borrow().contains(name) {
            return Err(Error::new(format!("{name} could not be pulled")));
        }
        let options = PullOptions::from(&revision.definition.settings);
        named = Some(pull(session, name, &options).await?);
    }
    if is_pinned && named.as_ref() != Some(applied) {
        return Err(Error::new(format!(
            "the image that was applied, {}, is gone, and {name} is another now: `apply` moves it \
             to that one",
            short_id(applied)
        )));
    }
    Ok(None)
}
