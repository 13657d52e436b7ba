//! Whether a container can stay.

use super::decision::{Change, Decision};
use super::resolve::present_hash;
use super::subject::Subject;
use crate::compat::flavor::HashSource;
use crate::host::container::{ConfigData, Container};
use crate::plan::reason::{Holder, Names, Reason};
use crate::spec::options::OnOtherConfigId;
use crate::spec::settings::differing_keys;

/// Why a container of ours must be replaced, if it must.
pub fn needs_delete(subject: &Subject<'_>, container: &Container) -> Option<Reason> {
    differences(subject, container)
        .or_else(|| subject.rotated_secrets(Some(container)))
        .or_else(|| subject.image_to_follow(&container.image_id))
        .or_else(|| replaced_partner(subject, container))
        .or_else(|| {
            (container.labels.has_stored_inputs && subject.step.goal.reads_files())
                .then_some(Reason::OnStoredInputs)
        })
}

/// Settles a name that somebody else holds. `takeover` is the change that would take it.
pub fn contest(
    subject: &Subject<'_>,
    container: &Container,
    holder: Holder,
    takeover: Change,
) -> Decision {
    let options = &subject.step.options;
    let is_step = matches!(holder, Holder::Step(_));
    if subject.step.goal.is_healing() || (is_step && is_as_wanted(subject, container)) {
        return subject.decision(Change::Leave, Reason::ManagedBy(holder));
    }
    let replaces_steps = options.on_other_config_id == OnOtherConfigId::Replace;
    // A rollback may return a service to the flavor that it had.
    let is_restoring =
        subject.step.goal.goes_back() && subject.snapshot.record_of(container).is_some();
    let may_take = options.take_over || (is_step && replaces_steps) || is_restoring;
    if !may_take {
        return subject.decision(Change::Conflict, Reason::NameTaken(holder));
    }
    if let Holder::Unit(unit) = &holder
        && !subject.snapshot.retired_units.contains(unit)
    {
        return subject.decision(Change::Conflict, Reason::UnitWouldFight(unit.clone()));
    }
    let mut decision = subject.decision(takeover, Reason::TakenOver(holder));
    let warning = format!("{}: {}", container.name, decision.reason);
    decision.warnings.push(warning);
    decision
}

/// Whether the container has the wanted definition, inputs and secrets.
fn is_as_wanted(subject: &Subject<'_>, container: &Container) -> bool {
    differences(subject, container).is_none() && subject.rotated_secrets(Some(container)).is_none()
}

/// How the container's definition and inputs differ from the wanted ones, if they do.
fn differences(subject: &Subject<'_>, container: &Container) -> Option<Reason> {
    let wanted = &subject.wanted;
    let settings = &wanted.definition.settings;
    let record = subject.snapshot.record_of(container);
    let mut changed = match &container.labels.config_data {
        // The key to its label is lost, and the record says what that held.
        ConfigData::Missing if record.is_some() => {
            let applied = &record?.revision;
            if applied.fingerprint == wanted.fingerprint {
                return dropped_keys(subject, container);
            }
            applied.definition.settings.differences(settings)
        }
        ConfigData::Missing => return Some(Reason::Unlabelled),
        ConfigData::Fingerprint(found) => {
            if *found == wanted.fingerprint {
                return dropped_keys(subject, container);
            }
            if record.is_none() && container.labels.config_hash == wanted.config_hash {
                return Some(Reason::SomethingChanged);
            }
            let applied = record.map(|record| &record.definition().settings);
            applied.map_or_else(Vec::new, |applied| applied.differences(settings))
        }
        ConfigData::Legacy(labelled) => {
            if record.is_some_and(|record| record.revision.fingerprint == wanted.fingerprint) {
                return dropped_keys(subject, container);
            }
            labelled.differences(settings)
        }
    };
    changed.extend(changed_files(subject, container));
    if hash_has_changed(subject, container) {
        changed.push("config hash".to_owned());
    }
    if !changed.is_empty() {
        return Some(Reason::Changed(Names(changed)));
    }
    let is_ours = container.legacy_settings().is_none();
    is_ours.then_some(Reason::FingerprintChanged)
}

/// A fingerprint that was kept through a migration may leave out a key that the record has. Only
/// the record then shows that the key has been removed.
fn dropped_keys(subject: &Subject<'_>, container: &Container) -> Option<Reason> {
    let applied = &subject.snapshot.record_of(container)?.revision;
    let wanted = &subject.wanted.definition.settings;
    if applied.definition.settings == *wanted {
        return None;
    }
    let changed = applied.definition.settings.differences(wanted);
    (!changed.is_empty()).then_some(Reason::Changed(Names(changed)))
}

/// The env files and watched paths that have changed since the container was made.
fn changed_files(subject: &Subject<'_>, container: &Container) -> Vec<String> {
    let record = subject.snapshot.record_of(container);
    let applied = record.map(|record| &record.revision.digests);
    if !subject.snapshot.is_adopted(container) {
        let differing = applied.map(|applied| differing_keys(applied, &subject.wanted.digests));
        return differing.into_iter().flatten().cloned().collect();
    }
    let mut changed = Vec::new();
    for (name, content) in &subject.inputs.files {
        let has_changed = match applied.and_then(|applied| applied.get(name)) {
            Some(digest) => *digest != content.digest,
            // Nothing says what it held when the container was made.
            None => content.modified > container.created,
        };
        if has_changed {
            changed.push(name.clone());
        }
    }
    changed
}

fn hash_has_changed(subject: &Subject<'_>, container: &Container) -> bool {
    let found = present_hash(container, subject.snapshot);
    if found == subject.wanted.config_hash {
        return false;
    }
    // edpm's hash depends on its release and on the order in which a directory is listed. And an
    // original hashes only the definitions in its own directory, so a container may have none. Then
    // only the files' times can tell.
    let source = &subject.step.flavor().hash_source;
    let record = subject.snapshot.record_of(container);
    let is_reproducible = matches!(source, HashSource::ChecksumFiles { .. })
        || record.is_some_and(|record| record.revision.is_hash_computed);
    let is_incomparable = subject.snapshot.is_adopted(container)
        && (!is_reproducible || found.is_none())
        && found == container.labels.config_hash;
    if is_incomparable
        && subject.step.options.config_hash
        && let Some(content) = &subject.inputs.config_hash
    {
        return content.modified > container.read_its_files();
    }
    true
}

/// A container keeps the namespaces and the volumes of the very partner that it was made with.
fn replaced_partner(subject: &Subject<'_>, container: &Container) -> Option<Reason> {
    let snapshot = subject.snapshot;
    for name in subject.definition().settings.shares() {
        let Some(partner) = snapshot.containers.get(name) else {
            continue;
        };
        let is_ours = matches!(partner.labels.config_data, ConfigData::Fingerprint(_))
            || snapshot.was_created_here(partner);
        if is_ours && snapshot.partner_id(container, name) != Some(&partner.id) {
            return Some(Reason::PartnerReplaced(name.to_owned()));
        }
    }
    None
}
