//! What a rollback needs of the node, found out before it changes anything.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::join_all;

use crate::execute::live::Live;
use crate::host::container::short_id;
use crate::host::{Host, Result};
use crate::observe::Snapshot;
use crate::observe::needs::{full_storage, lacks_network, missing_paths_to_restore};
use crate::plan::rollback::{Destination, limits};
use crate::spec::names::{is_local_image, split_tag};
use crate::spec::resource::ResourceKind;
use crate::spec::revision::Revision;
use crate::state::archive::Archive;
use crate::state::images::Ledger;

/// What the node lacks for a rollback.
#[derive(Default)]
pub struct Needs {
    /// What nothing will mend, each with its entry's name.
    pub problems: Vec<(String, String)>,
    /// The images that are gone, by ID: a revision that has one, and the references to try.
    pub images: BTreeMap<String, (Rc<Revision>, Vec<String>)>,
}

impl Needs {
    /// Looks for everything that the containers to be made will need.
    pub async fn find(
        host: &Host,
        destination: &Destination,
        force: bool,
        snapshot: &Snapshot,
    ) -> Result<Self> {
        let mut needs = Self::default();
        for name in limits::opted_out(destination, &snapshot.state)
            .into_iter()
            .filter(|_| !force)
        {
            let problem = "it says `rollback: false`, or a version in between did, which `rollback --force` overrules";
            needs.problems.push((name, problem.to_owned()));
        }
        for one in destination.changes() {
            for problem in limits::taken(one, destination, snapshot) {
                needs.problems.push((one.to.name().to_owned(), problem));
            }
        }
        let ledger = Archive(host.store.as_ref()).ledger()?;
        for one in destination
            .changes()
            .filter(|one| one.to.definition().image().is_some())
        {
            let revision = &one.to.revision;
            let mut problems = limits::missing(revision, destination, snapshot);
            problems.extend(missing_paths_to_restore(host, revision, &snapshot.state));
            for id in limits::needs_from_node(revision, destination) {
                let is_unlisted = id.kind == ResourceKind::Network && !snapshot.is_declared(&id);
                if is_unlisted && lacks_network(host, &id.name).await? {
                    problems.push(format!("{id} is gone"));
                }
            }
            if !destination.stand_ins(revision.name(), snapshot).is_empty() {
                problems.extend(full_storage(host).await?);
            }
            let id = &revision.image_id;
            if !needs.images.contains_key(id) && host.engine.image(id).await?.is_none() {
                let references = references(revision, &ledger, snapshot);
                if references.is_empty() {
                    problems.push(format!(
                        "its image, {}, is gone, and no registry is known to have it",
                        short_id(id)
                    ));
                } else {
                    needs
                        .images
                        .insert(id.clone(), (Rc::clone(revision), references));
                }
            }
            let name = revision.name();
            needs.problems.extend(
                problems
                    .into_iter()
                    .map(|problem| (name.to_owned(), problem)),
            );
        }
        Ok(needs)
    }

    /// Pulls the images that are gone, side by side. Says whether the node has them all now.
    pub async fn fetch_images(&self, live: &Live<'_>) -> bool {
        let pulls = self
            .images
            .values()
            .map(|(revision, references)| live.pull_again(revision, references));
        !join_all(pulls).await.contains(&false)
    }
}

/// What may fetch a revision's very image: its digests, or its name if that means no other here.
fn references(revision: &Revision, ledger: &Ledger, snapshot: &Snapshot) -> Vec<String> {
    let name = revision.definition.image().unwrap_or_default();
    if is_local_image(name) {
        return Vec::new();
    }
    let mut references = Vec::new();
    if let Some(used) = ledger
        .images
        .get(&revision.image_id)
        .filter(|_| !name.contains('@'))
    {
        let (repository, _) = split_tag(name);
        references.extend(
            used.digests
                .iter()
                .map(|digest| format!("{repository}@{digest}")),
        );
    }
    if references.is_empty() && !snapshot.images.contains_key(name) {
        references.push(name.to_owned());
    }
    references
}
