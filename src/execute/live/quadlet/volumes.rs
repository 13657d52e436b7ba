//! Keeps the anonymous volumes of Quadlet units, such as an image's own `VOLUME`.
//!
//! A generated unit deletes those with its container, at every stop. So their data moves to named
//! volumes while the container runs, and a drop-in has each later container mount these.

use std::rc::Rc;

use super::install;
use crate::execute::failure::Failure;
use crate::execute::live::session::Session;
use crate::spec::blueprint::Volumes;
use crate::spec::quadlet::syntax::Document;
use crate::spec::quadlet::volumes::KeptVolumes;
use crate::spec::quadlet::{File, Form, Quadlet, Role, is_addition};
use crate::spec::revision::Revision;
use crate::spec::step::stack_dir;
use crate::state::Phase;

/// Names the anonymous volumes of a unit's container, if it is a service's and has any.
pub async fn keep(session: &Session<'_>, unit: &str) -> Result<(), Failure> {
    let Some((quadlet, name)) = service(session, unit) else {
        return Ok(());
    };
    let found = session.find(&name).await?;
    let Some(container) =
        found.filter(|it| it.labels.unit.as_deref() == Some(unit) && it.is_live())
    else {
        return Ok(());
    };
    let details = session.host.engine.inspect(&container.id).await?;
    let mut anonymous = details.map(|it| it.anonymous_volumes).unwrap_or_default();
    // A pod gives its volumes to every member, and Podman takes one mount for each place.
    if let Some(pod) = pod_of(session, &quadlet) {
        let document = pod.document_in(&pod.files);
        let shared = anonymous
            .extract_if(.., |place, _| KeptVolumes::is_asked_for(place, &document))
            .collect();
        name_volumes(session, &pod, pod.runner.unit.clone(), shared).await?;
    }
    name_volumes(session, &quadlet, name, anonymous).await
}

fn pod_of(session: &Session<'_>, member: &Quadlet) -> Option<Rc<Quadlet>> {
    let document = member.document_in(&member.files);
    let file_name = *document.all("Container", "Pod").last()?;
    let snapshot = session.context.snapshot();
    snapshot
        .installed_quadlets()
        .find(|it| it.file_name == file_name)
        .cloned()
}

/// Moves these volumes to named ones, and has the unit mount those. `name` is its container's.
async fn name_volumes(
    session: &Session<'_>,
    quadlet: &Quadlet,
    name: String,
    anonymous: Volumes,
) -> Result<(), Failure> {
    if anonymous.is_empty() {
        return Ok(());
    }
    let unit = &quadlet.runner.unit;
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
    kept.container = name;
    for (place, volume) in anonymous {
        let name = format!("container-manage-{volume:.12}");
        session.engine().move_volume(&volume, &name).await?;
        if let Some(earlier) = kept
            .volumes
            .insert(place.clone(), name.clone())
            .filter(|it| *it != name)
        {
            session.context.warn(format!("{unit} has started without the volume {earlier}, which has what an earlier container wrote to {place}"));
        }
    }
    install::write_if_changed(
        session,
        unit,
        quadlet.volumes_path(),
        kept.drop_in(&document),
    )
    .await?;
    // Another unit's start may bring this one up.
    Ok(session.host.init.writer().reload().await?)
}

/// Spares a container's volumes from a crash or a boot. If that fails, its next stop tries again.
pub async fn keep_or_warn(session: &Session<'_>, unit: &str) {
    if let Err(failure) = keep(session, unit).await {
        session.context.warn(format!("{unit}: {}", failure.message));
    }
}

/// The data that an update of a `.kube` file would delete, since no drop-in can give its containers a volume.
/// A rollback is not refused for that.
pub async fn lost_with_kube(
    session: &Session<'_>,
    revision: &Revision,
) -> Result<Vec<String>, Failure> {
    let name = revision.name();
    let is_kube = revision
        .definition
        .quadlet()
        .is_some_and(|it| it.form == Form::Kube);
    // Only a change that comes from files has a hold ready.
    if !is_kube || !session.has_transaction(|it| it.name == name && it.hold.is_some()) {
        return Ok(Vec::new());
    }
    let engine = &session.host.engine;
    let mut containers = engine.containers().await?;
    containers.retain(|it| it.is_live() && it.labels.unit == Some(revision.unit()));
    let mut problems = Vec::new();
    for container in containers {
        let details = engine.inspect(&container.id).await?;
        for (place, volume) in details.into_iter().flat_map(|it| it.anonymous_volumes) {
            if !engine.is_volume_empty(&volume).await? {
                problems.push(format!(
                    "{} has data at {place}, which its stop would delete: copy that out, mount a volume or an `emptyDir` there in the YAML, and `stop {name}` before you apply",
                    container.name
                ));
            }
        }
    }
    Ok(problems)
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
    let container = quadlet.runner.container.clone().unwrap_or_default();
    let renamed = left_by_renamed_file(session, &stack, &container)
        .filter(|_| kept.volumes.is_empty() || (is_new && kept.stack != stack));
    let former = renamed.map(|(path, found)| {
        kept = found;
        path
    });
    kept.container = container;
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
    let unit = &quadlet.runner.unit;
    install::write_if_changed(session, unit, path.clone(), kept.drop_in(&document)).await?;
    match former.filter(|former| *former != path) {
        Some(former) => install::write_if_changed(session, unit, former, None).await,
        None => Ok(()),
    }
}

/// The drop-in that a file of another name has for the same container of the same stack.
fn left_by_renamed_file(
    session: &Session<'_>,
    stack: &str,
    container: &str,
) -> Option<(String, KeptVolumes)> {
    let files = &session.context.snapshot().quadlet_files;
    let mut left = files
        .iter()
        .filter(|(path, _)| is_addition(path))
        .map(|(path, file)| (path.clone(), KeptVolumes::read(Some(file))));
    left.find(|(_, kept)| kept.stack == stack && kept.container == container)
}

fn with_inputs(mut document: Document, inputs: Option<&File>) -> Document {
    let text = inputs.map(|file| file.content.text()).unwrap_or_default();
    document
        .assignments
        .extend(Document::parse(&text).assignments);
    document
}
