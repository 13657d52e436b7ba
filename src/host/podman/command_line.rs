//! The `podman` commands that would do what the API calls do. They are printed and never run.

use crate::spec::blueprint::Blueprint;
use crate::spec::definition::Definition;
use crate::spec::keys::KEYS;
use crate::spec::names::label;
use crate::spec::names::pid_file;
use crate::spec::secrets::{HIDDEN, Secrets};
use crate::spec::settings::{Effect, Key, Settings};
use crate::spec::values::Shape;

pub fn create(blueprint: &Blueprint<'_>, name: &str, secrets: Secrets) -> Vec<String> {
    let definition = blueprint.definition();
    let mut settings = definition.settings.clone();
    settings.labels.0 = blueprint.labels();
    if secrets == Secrets::Hidden && blueprint.has_legacy_labels() {
        settings
            .labels
            .0
            .insert(label::CONFIG_DATA.to_owned(), HIDDEN.to_owned());
    }
    settings
        .annotations
        .0
        .extend([blueprint.shutdown_annotation()]);
    settings.volumes.extend(definition.settings.probe_volume());
    settings.environment.0.extend(
        blueprint
            .revision
            .config_hash
            .clone()
            .map(|h| (blueprint.revision.flavor().hash_variable.into(), h)),
    );

    let mut words = vec![
        "podman".to_owned(),
        "create".to_owned(),
        format!("--name={name}"),
    ];
    words.push(format!("--conmon-pidfile={}", pid_file(&definition.name)));
    words.push(format!("--log-driver={}", blueprint.log_driver()));
    words.extend(
        blueprint
            .log_file()
            .map(|path| format!("--log-opt=path={}", path.display())),
    );
    let log_options = settings.log_opt.0.iter().filter(|(key, _)| *key != "path");
    words.extend(
        log_options.map(|(key, value)| format!("--log-opt={}={value}", key.replace('_', "-"))),
    );
    words.extend(
        blueprint
            .stop_timeout()
            .map(|seconds| format!("--stop-timeout={seconds}")),
    );
    let applies = |key: &Key| {
        key.shapes_container() && (blueprint.has_healthcheck() || !key.name.starts_with("health"))
    };
    words.extend(flags(settings, secrets, applies));
    words.extend(definition.image().map(str::to_owned));
    words.extend(definition.settings.command.0.iter().cloned());
    words
}

pub fn exec(definition: &Definition, secrets: Secrets) -> Vec<String> {
    let mut settings = definition.settings.clone();
    settings.user.get_or_insert_with(|| "root".to_owned());
    let flags = flags(settings, secrets, |key| key.effect == Effect::Process);
    ["podman", "exec"]
        .map(str::to_owned)
        .into_iter()
        .chain(flags)
        .chain(definition.settings.command.0.clone())
        .collect()
}

fn flags(mut settings: Settings, secrets: Secrets, applies: impl Fn(&Key) -> bool) -> Vec<String> {
    if secrets == Secrets::Hidden {
        settings
            .environment
            .0
            .values_mut()
            .for_each(|value| HIDDEN.clone_into(value));
    }
    let keys = KEYS
        .iter()
        .filter(|key| !key.flag.is_empty() && applies(key) && key.is_set(&settings));
    let repetitions = keys.flat_map(|key| {
        (key.arguments)(&settings)
            .into_iter()
            .map(move |value| (key, value))
    });
    let flag = |(key, value): (&Key, String)| match key.shape {
        Shape::Boolean if value == "true" => key.flag.to_owned(),
        _ => format!("{}={value}", key.flag),
    };
    repetitions.map(flag).collect()
}
