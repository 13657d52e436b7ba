//! An upgrade restarts nothing, although earlier releases gave other fingerprints to the same files.
//! A container's label cannot change, so its record is revised to say what the files are read as now.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::compat::config_hash::{CONFIG_DATA, OPENSTACK};
use crate::compat::flavor::HashSource;
use crate::host::container::Container;
use crate::host::files::{Files, Recipe};
use crate::spec::copies::{self, Delivery, secret_key};
use crate::spec::definition::{Definition, Spec};
use crate::spec::fingerprint::Content;
use crate::spec::quadlet::form_of;
use crate::spec::revision::{HEALTHCHECK_DISABLED, Revision};
use crate::spec::step::Step;
use crate::state::Record;

/// A record as this release would have made it of the same files, if that differs. `hash` is the
/// config hash that the definition's files have now.
pub async fn revise(
    record: &Record,
    step: &Step,
    definition: &Definition,
    hash: Option<&Content>,
    digests: &BTreeMap<String, Content>,
    container: Option<&Container>,
    files: &dyn Files,
) -> Option<Record> {
    let applied = &record.revision;
    let hash = hash.filter(|_| {
        step.options.config_hash
            && !applied.is_hash_computed
            && step.flavor().hash_source == HashSource::Content
    });
    if !applied.is_migrated && hash.is_none() {
        return None;
    }
    let mut revision = Revision::clone(applied);
    if applied.is_migrated {
        // An empty entrypoint counted as none.
        let settings = &mut revision.definition.settings;
        if settings.entrypoint.0.is_empty() && definition.settings.entrypoint.0 == [""] {
            settings
                .entrypoint
                .clone_from(&definition.settings.entrypoint);
        }
        // be65050 did not store these. A unit that gains them is no news for a handler.
        if revision.definition.boot_healthy.is_empty() {
            revision
                .definition
                .boot_healthy
                .clone_from(&definition.boot_healthy);
        }
        // Its roles gave `--healthcheck-disabled` where they now give `--keep-legacy-timers`.
        if step.options.keep_legacy_timers && !step.options.healthcheck_disabled {
            revision.digests.remove(HEALTHCHECK_DISABLED);
        }
        revise_quadlet(&mut revision, definition, digests, files);
    }
    if let Some(hash) = hash
        && has_first_edpm_hash(applied, container, files).await
    {
        revision.config_hash = Some(hash.digest.clone());
        revision.is_hash_computed = true;
    }
    (revision != **applied).then(|| Record {
        revision: Rc::new(revision),
        ..record.clone()
    })
}

/// e856ea5 brought along all that a relative path named, and knew of fewer inputs.
fn revise_quadlet(
    revision: &mut Revision,
    definition: &Definition,
    digests: &BTreeMap<String, Content>,
    files: &dyn Files,
) {
    let (Some(old), Some(new)) = (revision.definition.quadlet(), definition.quadlet()) else {
        return;
    };
    let mut old = old.clone();
    let is_same_file = old.keys() == new.keys();
    let source = |path: &str| revision.dir.join(path);
    old.files.retain(|path, file| {
        let is_data = new.base.as_ref().is_some_and(|base| {
            new.data
                .iter()
                .any(|data| Path::new(base).join(path).starts_with(&data.path))
        });
        let is_unchanged = new.is_in_place
            && files
                .read(&source(path))
                .is_ok_and(|found| found.bytes == file.content.0);
        form_of(path).is_some() || !(is_data || is_unchanged)
    });
    if is_same_file {
        // Empty directories and further sockets were passed over.
        for (path, file) in new
            .files
            .iter()
            .filter(|(path, file)| file.content.0.is_empty() || new.runner.sockets.contains(path))
        {
            old.files.entry(path.clone()).or_insert(file.clone());
        }
        old.runner.sockets.clone_from(&new.runner.sockets);
        for (name, content) in digests {
            revision
                .digests
                .entry(name.clone())
                .or_insert(content.digest.clone());
        }
        if old.shape() == new.shape() {
            revision
                .definition
                .file_digest
                .clone_from(&definition.file_digest);
        }
    }
    revision.definition.spec = Spec::Quadlet(Rc::new(old));
}

/// Whether the files still give the edpm hash that be65050 computed, by a recipe of its own. That
/// passed over `/var/lib/config-data`, where a file that is newer than the start was a missed change.
async fn has_first_edpm_hash(
    applied: &Revision,
    container: Option<&Container>,
    files: &dyn Files,
) -> bool {
    let settings = &applied.definition.settings;
    let mut mounted = Vec::from_iter(settings.volumes.iter().filter_map(|it| it.0.host_path()));
    mounted.sort_unstable();
    let mut digests = Vec::new();
    for path in mounted.into_iter().map(PathBuf::from) {
        let is_hashed = path.starts_with(OPENSTACK) && path != Path::new(OPENSTACK);
        if !(is_hashed || path.starts_with(CONFIG_DATA)) || !files.exists(&path) {
            continue;
        }
        let excluded = &settings.edpm_exclude_files_from_hash;
        let Ok(content) = files.digest(Recipe::Own, &path, excluded).await else {
            return false;
        };
        if is_hashed {
            digests.push(content.digest);
        } else if container.is_some_and(|it| content.modified > it.read_its_files()) {
            return false;
        }
    }
    if digests.is_empty() {
        return applied.is_migrated || applied.config_hash.is_none();
    }
    applied.config_hash == Some(digests.join("-"))
}

/// The copy of a secret that e856ea5 knew by this name, which covered the whole value.
pub fn copy_named(revision: &Revision, name: &str) -> Option<Delivery> {
    let written = &revision.definition.settings.secrets;
    written
        .iter()
        .zip(copies::deliveries(revision))
        .find_map(|(written, mut delivery)| {
            let value = revision.contents.get(&secret_key(&written.source))?;
            let purpose = [
                copies::purpose_of(written, revision).as_bytes(),
                b"\0",
                &value.0,
            ]
            .concat();
            name.clone_into(&mut delivery.secret.source);
            delivery.content = Some(value.clone());
            (copies::copy_name(revision, &purpose) == name).then_some(delivery)
        })
}
