//! The containers that bear one name during a replacement.

use crate::compat::flavor::Flavor;
use crate::host::container::Container;
use crate::observe::Snapshot;
use crate::spec::names::{candidate_name, previous_name};

/// What is under a name and its two swap containers' names.
pub struct SwapContainers<'a> {
    pub current: Option<&'a Container>,
    pub new: Option<&'a Container>,
    pub old: Option<&'a Container>,
}

impl<'a> SwapContainers<'a> {
    /// A stranger under a swap container's name is left out, unless one of ours says that it took
    /// it over.
    pub fn of(name: &str, flavor: &Flavor, snapshot: &'a Snapshot) -> Self {
        let current = snapshot.containers.get(name);
        let new = snapshot.containers.get(&candidate_name(name));
        let new = new.filter(|new| new.is_managed_by(flavor));
        let old = snapshot.containers.get(&previous_name(name)).filter(|old| {
            let mut ours = current.iter().chain(&new);
            old.is_managed_by(flavor)
                || ours.any(|ours| ours.labels.took_over.as_ref() == Some(&old.id))
        });
        Self { current, new, old }
    }

    /// Whether there is a swap container.
    pub fn exist(&self) -> bool {
        self.new.is_some() || self.old.is_some()
    }
}
