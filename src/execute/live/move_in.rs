//! Takes a project over from another Compose program, whole or not at all.
//!
//! Its containers may have other names than ours, and may require each other. So all of them stop first, and wait
//! under marked names while the project is deployed. The names say which of them ran, and no kill can
//! separate that from the containers.

use super::Live;
use crate::host::Result;
use crate::host::container::Container;
use crate::observe::projects;
use crate::spec::step::Step;

const WAS_UP: &str = ".cm-was-up";
const WAS_DOWN: &str = ".cm-was-down";
/// Marks the oldest container once the project has come up. That is the last to be removed.
const REPLACED: &str = ".cm-replaced";

/// The containers of one project that wait for the verdict, oldest first.
pub struct Forerunners {
    containers: Vec<Container>,
}

impl Forerunners {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.containers.is_empty()
    }

    /// Whether a run has found that they are not needed any more.
    pub fn are_replaced(&self) -> bool {
        self.containers.iter().any(|it| it.name.ends_with(REPLACED))
    }
}

/// A container's own name, if it has a marked one.
fn own_name(container: &Container) -> Option<&str> {
    [WAS_UP, WAS_DOWN, REPLACED]
        .iter()
        .find_map(|mark| container.name.strip_suffix(mark))
}

impl Live<'_> {
    /// Stops the containers that these steps take over, frees their names, and notes their anonymous volumes.
    pub async fn set_forerunners_aside(&self, steps: &[Step]) -> Result<()> {
        let session = &self.session;
        let found = projects::taken_over(steps, &session.context.snapshot());
        for (old, heir) in found.iter().rev() {
            self.before_stop().await;
            let Some(details) = session.inspect(old).await? else {
                continue;
            };
            if own_name(old).is_none() {
                session.context.progress(format!("stopping {}", old.name));
                session
                    .engine()
                    .rename(
                        old,
                        &format!(
                            "{}{}",
                            old.name,
                            if old.is_live() { WAS_UP } else { WAS_DOWN }
                        ),
                    )
                    .await?;
            }
            session.engine().stop(old, details.stop_timeout).await?;
            session.forget(old);
            let mut snapshot = session.context.snapshot_mut();
            snapshot
                .former_volumes
                .extend(heir.map(|it| (it.name.clone(), details.anonymous_volumes)));
        }
        Ok(())
    }

    /// A project's containers that have been set aside.
    pub async fn forerunners(&self, project: &str) -> Result<Forerunners> {
        let mut containers = self.session.host.engine.containers().await?;
        containers.retain(|it| {
            own_name(it).is_some()
                && it
                    .labels
                    .replica
                    .as_ref()
                    .is_some_and(|it| it.project == project)
        });
        containers.sort_by_key(|it| it.created);
        Ok(Forerunners { containers })
    }

    /// Removes them. Their volumes stay.
    pub async fn discard_forerunners(&self, old: &Forerunners) -> Result<()> {
        if let Some(oldest) = old.containers.first().filter(|_| !old.are_replaced()) {
            self.session
                .engine()
                .rename(
                    oldest,
                    &format!("{}{REPLACED}", own_name(oldest).unwrap_or_default()),
                )
                .await?;
        }
        for container in old.containers.iter().rev() {
            self.session.engine().remove(container).await?;
        }
        Ok(())
    }

    /// Gives them their names back, and starts those that ran. The project's own services must be gone.
    pub async fn restore_forerunners(&self, old: &Forerunners) -> Result<()> {
        let session = &self.session;
        let mut result = Ok(());
        for container in &old.containers {
            let name = own_name(container).unwrap_or_default();
            // A job's container outlasts an undo.
            if let Some(job) = session
                .find(name)
                .await?
                .filter(|it| it.labels.flavor.is_some())
            {
                session.engine().remove(&job).await?;
            }
            session.engine().rename(container, name).await?;
            if container.name.ends_with(WAS_UP) {
                // Podman takes a container's name in DNS from the one that it starts with.
                session.engine().stop(container, 10).await?;
                result = result.and(session.engine().start(container).await);
            }
        }
        result
    }
}
