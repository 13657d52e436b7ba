//! Pulls, before anything else changes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};

use super::run::Run;
use super::task::Task;
use crate::host::{Error, Result};
use crate::model::report::{Action, Entry};
use crate::plan::describe::pull_entry;
use crate::spec::step::Mode;

/// Says whether every image is now on the node.
pub async fn pull_all(run: &Run<'_>, pulls: &BTreeMap<String, Option<PathBuf>>) -> bool {
    let concurrency = run.steps.first().map_or(1, |step| step.options.concurrency);
    let attempts =
        stream::iter(pulls).map(|(image, authfile)| pull(run, image, authfile.as_deref()));
    attempts
        .buffer_unordered(concurrency)
        .fold(true, async |all, result| all && result.is_ok())
        .await
}

async fn pull(run: &Run<'_>, image: &str, authfile: Option<&Path>) -> Result<()> {
    let (request, began) = (run.request, Instant::now());
    let _shown = request.progress.began(image, Action::Pull);
    request.progress.note(&format!("pulling {image}"));
    let attempts = async {
        let (mut retries_left, mut pause) = (
            run.steps
                .first()
                .map_or(0, |step| step.options.pull_retries),
            Duration::from_secs(1),
        );
        while let Err(error) = run.node.podman.pull(image, authfile).await {
            if retries_left == 0 {
                return Err(error);
            }
            request.progress.note(&format!(
                "{error}; trying again in {}",
                humantime::format_duration(pause)
            ));
            tokio::time::sleep(pause).await;
            (retries_left, pause) = (retries_left - 1, (pause * 2).min(Duration::from_secs(30)));
        }
        let id = run
            .node
            .podman
            .image_id(image)
            .await?
            .ok_or_else(|| Error::new("it is missing after its pull"))?;
        run.edit(|snapshot| snapshot.images.insert(image.to_owned(), id));
        Ok(())
    };
    let result = request
        .interrupt
        .unless(attempts)
        .await
        .unwrap_or_else(|| Err(Error::new("the pull was interrupted")));
    let entry = Entry {
        changed: result.is_ok(),
        seconds: began.elapsed().as_secs_f64(),
        ..pull_entry(image)
    };
    let entry = match &result {
        Ok(()) => entry,
        Err(error) => entry.failed(error),
    };
    request.progress.ended(&entry);
    run.report.borrow_mut().images.push(entry);
    result
}

/// Makes sure that the entry's image is there. Gives an ID if that must be used in place of the name: a heal brings
/// back the image that was applied, whatever its tag has come to mean.
pub async fn ensure(task: &Task<'_>) -> Result<Option<String>> {
    let (run, image) = (task.run, task.definition.image().unwrap_or_default());
    let named = run.see(|snapshot| snapshot.images.get(image).cloned());
    let applied = run.see(|snapshot| {
        snapshot
            .state
            .record(&task.step.config_id, task.name())
            .map(|r| r.image_id.clone())
    });
    if let Some(applied) =
        applied.filter(|id| task.step.mode == Mode::Heal && Some(id) != named.as_ref())
        && run.node.podman.image_id(&applied).await?.is_some()
    {
        return Ok(Some(applied));
    }
    if run
        .report
        .borrow()
        .images
        .iter()
        .any(|pull| pull.name == image && pull.has_failed())
    {
        return Err(Error::new(format!("{image} could not be pulled")));
    }
    if named.is_none() && run.node.podman.image_id(image).await?.is_none() {
        pull(
            run,
            image,
            task.definition
                .settings
                .authfile
                .as_ref()
                .map(|path| Path::new(&path.0)),
        )
        .await?;
    }
    Ok(None)
}
