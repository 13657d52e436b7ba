//! The `podman` commands that would do what the API calls do. They are printed and never run.

use crate::spec::blueprint::Blueprint;
use crate::spec::definition::Definition;
use crate::spec::keys::{Effect, KEYS, Key};
use crate::spec::names::{label, pid_file};
use crate::spec::secrets::{HIDDEN, Secrets};
use crate::spec::settings::Settings;
use crate::spec::values::Shape;

/// The words of `podman create` for a container.
pub fn create(blueprint: &Blueprint<'_>, secrets: Secrets) -> Vec<String> {
    let definition = blueprint.definition();
    let mut words = vec![
        "podman".to_owned(),
        "create".to_owned(),
        format!("--name={}", blueprint.name),
        format!("--conmon-pidfile={}", pid_file(&definition.name)),
        format!("--log-driver={}", blueprint.log_driver()),
    ];
    if let Some(path) = blueprint.log_file() {
        words.push(format!("--log-opt=path={}", path.display()));
    }
    for (key, value) in &definition.settings.log_opt.0 {
        if key != "path" {
            words.push(format!("--log-opt={}={value}", key.replace('_', "-")));
        }
    }
    if let Some(seconds) = blueprint.stop_timeout() {
        words.push(format!("--stop-timeout={seconds}"));
    }
    let has_healthcheck = blueprint.has_healthcheck();
    words.extend(flags(with_additions(blueprint, secrets), secrets, |key| {
        key.shapes_container() && (has_healthcheck || !key.name.starts_with("health"))
    }));
    words.extend(definition.image().map(str::to_owned));
    words.extend(definition.settings.command.0.iter().cloned());
    words
}

/// The definition's settings, with what this program adds to every container.
fn with_additions(blueprint: &Blueprint<'_>, secrets: Secrets) -> Settings {
    let revision = blueprint.revision;
    let mut settings = revision.definition.settings.clone();
    settings.labels.0 = blueprint.labels();
    if secrets == Secrets::Hidden && blueprint.has_legacy_labels() {
        let labels = &mut settings.labels.0;
        labels.insert(label::CONFIG_DATA.to_owned(), HIDDEN.to_owned());
    }
    let (key, value) = blueprint.shutdown_annotation();
    settings.annotations.0.insert(key, value);
    if let Some(volume) = settings.probe_volume() {
        settings.volumes.push(volume);
    }
    if let Some(hash) = &revision.config_hash {
        let variable = revision.flavor().hash_variable.to_owned();
        settings.environment.0.insert(variable, hash.clone());
    }
    settings
}

/// The words of `podman exec` for an exec.
pub fn exec(definition: &Definition, secrets: Secrets) -> Vec<String> {
    let mut settings = definition.settings.clone();
    settings.user.get_or_insert_with(|| "root".to_owned());
    let mut words = vec!["podman".to_owned(), "exec".to_owned()];
    words.extend(flags(settings, secrets, |key| {
        key.effect == Effect::Process
    }));
    words.extend(definition.settings.command.0.iter().cloned());
    words
}

/// The flags for those keys that are set and that `applies` picks.
fn flags(mut settings: Settings, secrets: Secrets, applies: impl Fn(&Key) -> bool) -> Vec<String> {
    if secrets == Secrets::Hidden {
        for value in settings.environment.0.values_mut() {
            HIDDEN.clone_into(value);
        }
    }
    let mut words = Vec::new();
    for key in KEYS {
        if key.flag.is_empty() || !applies(key) || !key.is_set(&settings) {
            continue;
        }
        for value in (key.arguments)(&settings) {
            if key.shape == Shape::Boolean && value == "true" {
                words.push(key.flag.to_owned());
            } else {
                words.push(format!("{}={value}", key.flag));
            }
        }
    }
    words
}
