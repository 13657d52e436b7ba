//! How release 1.0 identified a file and an update. The holds that it stored go by that.

use crate::observe::Snapshot;
use crate::spec::copies::FILE_PREFIX;
use crate::spec::revision::Revision;

/// A revision with the file digest and the fingerprint that release 1.0 gave to the same files.
/// `None` once a later release has applied or held the entry.
pub fn as_it_saw(wanted: &Revision, snapshot: &Snapshot) -> Option<Revision> {
    let record = snapshot.state.record(&wanted.config_id, wanted.name())?;
    let hold = snapshot.state.holds.get(wanted.name());
    if record.revision.edition > 0 || hold.is_some_and(|hold| hold.edition > 0) {
        return None;
    }
    let mut seen = wanted.clone();
    let definition = &mut seen.definition;
    definition.settings = definition.settings.as_release_1_0_read_them();
    definition.settings.schedule = None;
    if !definition.overridden {
        let mut filed = definition.settings.clone();
        if let Some(hash) = &definition.declared_hash {
            let variable = wanted.flavor().hash_variable.to_owned();
            filed.environment.0.insert(variable, hash.clone());
        }
        definition.file_digest = filed.digest();
    }

    let inputs = snapshot.inputs(&wanted.config_id, wanted.name());
    seen.digests
        .retain(|name, _| !name.starts_with(FILE_PREFIX));
    if let Some(former) = inputs
        .former_hash
        .as_ref()
        .filter(|_| wanted.is_hash_computed)
    {
        let declared = wanted.definition.declared_hash.clone();
        let existing = record.revision.config_hash.clone();
        seen.config_hash = former.digest.clone().or(declared).or(existing);
    }
    seen.fingerprint = seen.computed_fingerprint();
    Some(seen)
}
