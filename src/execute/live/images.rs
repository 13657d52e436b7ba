//! Pulls, and the choice of image for a new container.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::session::Session;
use crate::execute::event::{Event, PULL_FORBIDDEN, Pull, PullOutcome};
use crate::host::container::short_id;
use crate::host::engine::PullOptions;
use crate::host::{Error, Result};
use crate::plan::Action;
use crate::plan::operation::Creation;
use crate::spec::revision::Revision;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Fetches an image that the node lacks, reports that, and gives its ID.
pub async fn pull(session: &Session<'_>, image: &str, options: &PullOptions) -> Result<String> {
    let context = session.context;
    let began = Instant::now();
    // Somebody may have fetched it since the run began, and a pull could move its name.
    let result = match session.host.engine.image(image).await {
        Ok(Some(found)) => Ok(found.id),
        _ => fetch(session, image, options, session.pull_retries).await,
    };
    if let Ok(id) = &result {
        let images = &mut context.snapshot_mut().images;
        images.insert(image.to_owned(), id.clone());
    } else {
        session.failed_pulls.borrow_mut().insert(image.to_owned());
    }
    context.emit(Event::Pulled(Pull {
        error: result.as_ref().err().map(Error::to_string),
        duration: began.elapsed(),
        ..Pull::new(image, PullOutcome::Missing)
    }));
    result
}

/// Asks the registry for an image, and gives the ID that the reference has then.
pub async fn fetch(
    session: &Session<'_>,
    image: &str,
    options: &PullOptions,
    retries: u32,
) -> Result<String> {
    let is_built = options.service.build.is_some();
    if !is_built && !session.may_pull {
        return Err(Error::new(PULL_FORBIDDEN));
    }
    if !is_built && options.service.never_pulls {
        return Err(Error::new(
            "the node lacks it, and its `pull_policy` is never: load it first",
        ));
    }
    let context = session.context;
    let _shown = context.show(image, Action::Pull);
    context.progress(format!(
        "{} {image}",
        if is_built { "building" } else { "pulling" }
    ));
    session.needs_sync.set(true);
    let attempts = pull_with_retries(session, image, options, if is_built { 0 } else { retries });
    let result = context.caller.interrupt.unless(attempts).await;
    result.unwrap_or_else(|| Err(Error::new("the pull was interrupted")))
}

async fn pull_with_retries(
    session: &Session<'_>,
    image: &str,
    options: &PullOptions,
    mut retries_left: u32,
) -> Result<String> {
    let advanced = |layers| {
        let image = image.to_owned();
        session
            .context
            .caller
            .listener
            .hear(&Event::Advanced { image, layers });
    };
    let mut pause = FIRST_PAUSE;
    while let Err(error) = session.engine().pull(image, options, &advanced).await {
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

/// Fetches the very image of an earlier revision by one of these references, and reports that. No
/// name moves. Says whether the node has it now.
pub async fn pull_again(session: &Session<'_>, revision: &Revision, references: &[String]) -> bool {
    let began = Instant::now();
    let options = PullOptions::from(&revision.definition);
    let mut pull = Pull::new(
        revision.definition.image().unwrap_or_default(),
        PullOutcome::Missing,
    );
    for reference in references {
        pull.error = match fetch(session, reference, &options, 0).await {
            Ok(id) if id == revision.image_id => None,
            Ok(_) => Some(format!("{reference} is another image now")),
            Err(error) => Some(error.message),
        };
        if pull.error.is_none() {
            break;
        }
    }
    let has_succeeded = pull.error.is_none();
    pull.error = pull.error.map(|error| {
        format!(
            "the image {} is gone: {error}",
            short_id(&revision.image_id)
        )
    });
    pull.duration = began.elapsed();
    session.context.emit(Event::Pulled(pull));
    has_succeeded
}

/// Makes sure that a new container's image is there. Gives an ID if that must be used in place of
/// the name: what is restored gets the image that was applied, whatever its tag has come to mean.
pub async fn ensure(session: &Session<'_>, creation: &Creation) -> Result<Option<String>> {
    let revision = &creation.revision;
    let name = revision.definition.image().unwrap_or_default();
    let applied = &revision.image_id;
    let is_pinned = creation.is_restored && !applied.is_empty();
    if !is_pinned && session.context.snapshot().images.contains_key(name) {
        let snapshot = session.context.snapshot();
        let staging = snapshot.state.stagings.get(name);
        let unsettled = staging.filter(|staging| staging.newer.is_none());
        return Ok(unsettled.map(|staging| staging.in_effect.clone()));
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
        let options = PullOptions::from(&revision.definition);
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
