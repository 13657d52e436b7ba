//! Keeps the anonymous volumes of Quadlet units, such as an image's own `VOLUME`.
//!
//! A generated unit deletes those with its container, at every stop. So their data moves to named
//! volumes while the container runs, and a drop-in has each later container mount these.

use std::rc::Rc;

use super::install;
use crate::execute::failure::Failure;
use crate::execute::live::create;
use crate::execute::live::session::Session;
use crate::spec::quadlet::syntax::Document;
use crate::spec::quadlet::volumes::KeptVolumes;
use crate::spec::quadlet::{File, Quadlet, Role};
use crate::spec::revision::Revision;
use crate::spec::step::stack_dir;
use crate::state::Phase;

/// Names the anonymous volumes of a unit's container, if it is a service's and has any. Says whether
/// it had.
pub async fn keep(session: &Session<'_>, unit: &str) -> Result<bool, Failure> {
    let Some((quadlet, name)) = service(session, unit) else {
        return Ok(false);
    };
    let found = create::find(session, &name).await?;
    let Some(container) =
        found.filter(|it| it.labels.unit.as_deref() == Some(unit) && it.is_live())
    else {
        return Ok(false);
    };
    let details = session.host.engine.inspect(&container.id).await?;
    let anonymous = details.map(|it| it.anonymous_volumes).unwrap_or_default();
    if anonymous.is_empty() {
        return Ok(false);
    }
    let (mut kept, document) = {
        let snapshot = session.context.snapshot();
        let mut kept = KeptVolumes::read(snapshot.quadlet_files.get(&quadlet.volumes_path()));
        if let Some(record) = snapshot.state.quadlet_named(unit) {
            kept.stack = stack_dir(&record.revision.dir).display().to_string();
        }
        let inputs = snapshot.quadlet_files.get(&quadlet.inputs_path());
        (
            kept,
            with_inputs(quadlet.document_in(&snapshot.quadlet_files), inputs),
        )
    };
    for (place, volume) in anonymous {
        let name = format!("container-manage-{volume:.12}");
        session.engine().move_volume(&volume, &name).await?;
        kept.volumes.insert(place, name);
    }
    install::write_if_changed(
        session,
        unit,
        quadlet.volumes_path(),
        kept.drop_in(&document),
    )
    .await?;
    Ok(true)
}

/// A version that is being rolled back has no data worth the risk of a longer outage.
fn service(session: &Session<'_>, unit: &str) -> Option<(Rc<Quadlet>, String)> {
    let snapshot = session.context.snapshot();
    let quadlet = snapshot
        .quadlets_of(unit)
        .find(|it| it.runner.role == Role::Service)?;
    let mut transactions = snapshot.state.transactions.values();
    let is_going_back = transactions.any(|it| {
        it.phase == Phase::RollingBack && it.revision().is_some_and(|new| new.unit() == unit)
    });
    let has_file = snapshot.quadlet_files.contains_key(&quadlet.file_name) || quadlet.is_in_place;
    Some((Rc::clone(quadlet), quadlet.runner.container.clone()?))
        .filter(|_| has_file && !is_going_back)
}

/// Fits the drop-in to the mounts that a revision has itself. `inputs` is its drop-in for those.
pub async fn fit(
    session: &Session<'_>,
    revision: &Revision,
    quadlet: &Quadlet,
    inputs: Option<&File>,
) -> Result<(), Failure> {
    let (path, stack) = (
        quadlet.volumes_path(),
        stack_dir(&revision.dir).display().to_string(),
    );
    let (mut kept, is_new) = {
        let files = &session.context.snapshot().quadlet_files;
        (
            KeptVolumes::read(files.get(&path)),
            !files.contains_key(&quadlet.file_name),
        )
    };
    let is_anothers = is_new && kept.stack != stack;
    let document = with_inputs(quadlet.document_in(&quadlet.files), inputs);
    for (place, name) in &kept.volumes {
        if is_anothers || !KeptVolumes::is_mounted_at(place, &document) {
            let entry = revision.name();
            session.context.warn(format!("{entry} does not get the volume {name}, which has what an earlier container wrote to {place}"));
        }
    }
    kept.volumes.retain(|_, _| !is_anothers);
    kept.stack = stack;
    install::write_if_changed(session, &quadlet.runner.unit, path, kept.drop_in(&document)).await
}

fn with_inputs(mut document: Document, inputs: Option<&File>) -> Document {
    let text = inputs.map(|file| file.content.text()).unwrap_or_default();
    document
        .assignments
        .extend(Document::parse(&text).assignments);
    document
}
