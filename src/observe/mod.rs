//! Takes a snapshot of the node in a fixed number of calls. A listing that fails is an error, never an empty node.

mod file_digest;
pub mod inputs;
mod tree;

use std::collections::BTreeSet;

use chrono::{TimeDelta, Utc};
pub use inputs::HostFiles;

use crate::host::container::Container;
use crate::host::unit::UnitState;
use crate::host::{Error, Node, Result};
use crate::model::snapshot::Snapshot;
use crate::spec::step::Step;

pub async fn observe(node: &Node, steps: &[Step]) -> Result<Snapshot> {
    let references: BTreeSet<&str> = steps
        .iter()
        .flat_map(|step| &step.definitions)
        .filter_map(|d| d.image())
        .collect();
    // The files are read on another thread, while Podman works on its listings.
    let (store, own_steps) = (node.store.clone(), steps.to_vec());
    let reading = tokio::task::spawn_blocking(move || {
        let (mut snapshot, mut files) = (
            Snapshot {
                state: store.load()?,
                ..Snapshot::default()
            },
            HostFiles::default(),
        );
        for step in &own_steps {
            step.definitions
                .iter()
                .for_each(|definition| files.refresh(&mut snapshot, step, definition));
        }
        Ok(snapshot)
    });
    let local = async {
        reading
            .await
            .map_err(|cause| Error::new(format!("cannot read the node's files: {cause}")))?
    };
    let (live, images, mut snapshot) =
        tokio::try_join!(list(node), node.podman.image_ids(&references), local)?;
    live.replace_in(&mut snapshot);
    snapshot.images = images;
    snapshot.forgotten_steps = steps
        .iter()
        .filter(|step| is_forgotten(step, &snapshot))
        .map(|s| s.config_id.clone())
        .collect();
    Ok(snapshot)
}

/// The containers and the units.
pub struct Live(Snapshot);

impl Live {
    pub fn replace_in(self, snapshot: &mut Snapshot) {
        let Snapshot {
            now,
            containers,
            units,
            ordered_scopes,
            ..
        } = self.0;
        *snapshot = Snapshot {
            now,
            containers,
            units,
            ordered_scopes,
            ..std::mem::take(snapshot)
        };
    }
}

pub async fn list(node: &Node) -> Result<Live> {
    let (containers, files) = tokio::try_join!(node.podman.containers(), node.systemd.units())?;
    let mut live = Snapshot {
        now: Utc::now(),
        units: files.units,
        ordered_scopes: files.ordered_scopes,
        ..Snapshot::default()
    };
    live.containers = containers
        .into_iter()
        .map(|container| (container.name.clone(), container))
        .collect();
    for container in live.containers.values() {
        let Some(name) = container
            .labels
            .flavor
            .map(|flavor| flavor.unit(&container.name))
        else {
            continue;
        };
        // Between two crashes a unit looks well. Only its count of restarts tells, and that costs a call.
        let was_just_restarted = container.has_just_started(live.now)
            && container.started - container.created > TimeDelta::seconds(2);
        if let Some(unit) = live
            .units
            .get_mut(&name)
            .filter(|unit| unit.state != UnitState::Inactive)
            && (unit.state != UnitState::Active || was_just_restarted)
        {
            unit.restarts = node.systemd.restarts(&name).await?;
            if unit.state == UnitState::Failed {
                unit.failure = node.systemd.failure(&name).await?;
            }
        }
    }
    Ok(Live(live))
}

fn is_forgotten(step: &Step, snapshot: &Snapshot) -> bool {
    let state = &snapshot.state;
    let was_here = |c: &Container| {
        c.is_managed_by(step.flavor())
            && (state.steps.is_empty() || c.labels.config_id == step.config_id)
    };
    let is_known = state
        .steps
        .iter()
        .any(|applied| applied.config_id == step.config_id);
    !state.damaged.is_empty() || (!is_known && snapshot.containers.values().any(was_here))
}
