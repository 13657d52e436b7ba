//! The `podman` commands that would do what the API calls do. Only `run` and a build run one; the others are printed.

use std::path::{Path, PathBuf};

use super::copies::file_deliveries;
use super::copies::{Delivery, deliveries};
use super::resource::{Resource, ResourceKind};
use super::revision::{Revision, Variables};
use super::values::Sensitive;
use super::values::{Attachment, Network};
use super::values::{Pairs, Setting};
use crate::compat::config_hash::EdpmRelease;
use crate::spec::blueprint::Blueprint;
use crate::spec::definition::Definition;
use crate::spec::keys::{Effect, KEYS, Key};
use crate::spec::names::label;
use crate::spec::secrets::{HIDDEN, Secrets};
use crate::spec::settings::Settings;
use crate::spec::values::{ImageVolume, Shape};
use crate::syntax::{Value, literal};

/// The words of `podman create` for a container.
pub fn create(blueprint: &Blueprint<'_>, secrets: Secrets) -> Vec<String> {
    let definition = blueprint.definition();
    let mut words = vec![
        "podman".to_owned(),
        "create".to_owned(),
        format!("--name={}", blueprint.name),
        format!("--conmon-pidfile={}", blueprint.pid_file()),
    ];
    let settings = with_additions(blueprint, secrets);
    let command = settings.command.0.clone();
    if let Some(service) = &definition.service {
        words.extend(service.runtime.iter().map(|it| format!("--runtime={it}")));
        words.extend(service.platform.iter().map(|it| format!("--platform={it}")));
    }
    words.extend(container_flags(blueprint, settings, secrets));
    words.extend(definition.image().map(str::to_owned));
    words.extend(command);
    words
}

/// The flags for what the definition itself asks, without those that mark a container as managed.
pub fn own_flags(blueprint: &Blueprint<'_>) -> Vec<String> {
    let settings = as_podman_takes(&blueprint.definition().settings);
    container_flags(blueprint, settings, Secrets::Shown)
}

fn container_flags(blueprint: &Blueprint<'_>, settings: Settings, secrets: Secrets) -> Vec<String> {
    let mut words = vec![format!("--log-driver={}", blueprint.log_driver())];
    if let Some(path) = blueprint.log_file() {
        words.push(format!("--log-opt=path={}", path.display()));
    }
    if let Some(size) = blueprint.log_max_size() {
        words.push(format!("--log-opt=max-size={size}"));
    }
    if let Some(tag) = blueprint.log_tag() {
        words.push(format!("--log-opt=tag={tag}"));
    }
    if let Some(seconds) = blueprint.timeout() {
        words.push(format!("--timeout={seconds}"));
    }
    if let Some(seconds) = blueprint.stop_timeout() {
        words.push(format!("--stop-timeout={seconds}"));
    }
    let has_healthcheck = blueprint.has_healthcheck() || blueprint.times_images_healthcheck();
    words.extend(flags(settings, secrets, |key| {
        key.shapes_container() && (has_healthcheck || !key.name.starts_with("healthcheck"))
    }));
    words
}

/// As [`create`], with the options that the original role would give. Ansible's `podman_container`
/// keeps a container only if its recorded command has just those.
pub fn create_as_the_original(blueprint: &Blueprint<'_>) -> Vec<String> {
    let definition = blueprint.definition();
    let (key, units) = blueprint.shutdown_annotation();
    let mut only_ours = vec![format!("--annotation={key}={units}")];
    if definition.settings.stop_grace_period.is_none() {
        only_ours.push(format!("--stop-timeout={}", definition.grace_seconds()));
    }
    let mut only_theirs = switched_off(definition);
    let conventions = &blueprint.revision.conventions;
    if conventions.edpm_release == EdpmRelease::Fr1ToFr3 && blueprint.log_file().is_none() {
        let unused = conventions
            .log_path
            .join(format!("{}.log", definition.name));
        only_theirs.push(format!("--log-opt=path={}", unused.display()));
    }
    let mut words = create(blueprint, Secrets::Shown);
    words.retain(|word| !only_ours.contains(word));
    words.splice(2..2, only_theirs);
    words
}

/// A flag for each switch that the file itself turns off, where we would give none.
fn switched_off(definition: &Definition) -> Vec<String> {
    let text = definition.as_written.as_deref().unwrap_or_default();
    let Ok(tree) = literal::read_python(text) else {
        return Vec::new();
    };
    let mut words = Vec::new();
    for member in tree.members().unwrap_or_default() {
        if let Some(key) = Key::named(&member.key)
            && matches!(member.value.value, Value::Bool(false))
            && key.shape == Shape::Boolean
            && !key.flag.is_empty()
            && !key.is_set(&definition.settings)
        {
            words.push(format!("{}=false", key.flag));
        }
    }
    words
}

/// The settings that the command line needs to give the same container.
fn as_podman_takes(settings: &Settings) -> Settings {
    let mut settings = settings.clone();
    // This is Podman's default, and no word for it works on every version.
    settings
        .image_volume
        .take_if(|mode| *mode == ImageVolume::Anonymous);
    // Podman refuses the zero that stands for its default here.
    settings
        .healthcheck_timeout
        .take_if(|span| span.0.is_zero());
    if let Some(volume) = settings.probe_volume() {
        settings.volumes.push(volume);
    }
    settings
}

/// The definition's settings, with what this program adds to every container.
fn with_additions(blueprint: &Blueprint<'_>, secrets: Secrets) -> Settings {
    let revision = blueprint.revision;
    let mut settings = as_podman_takes(&revision.definition.settings);
    settings = settings.masked(revision.definition.filled_in_values(), secrets);
    let own = std::mem::replace(&mut settings.labels.0, blueprint.labels());
    settings.labels.0.extend(own);
    // The command names each secret, where the container gets a copy of it.
    settings.labels.0.remove(label::COPIES);
    let files = file_deliveries(revision).into_iter();
    settings.secrets.extend(files.map(|file| file.secret));
    hide_digests(&mut settings.labels, secrets);
    let (key, value) = blueprint.shutdown_annotation();
    settings.annotations.0.insert(key, value);
    if let Some(hash) = &revision.config_hash {
        let variable = revision.flavor().hash_variable.to_owned();
        settings.environment.0.insert(variable, hash.clone());
    }
    settings
}

/// Hides the labels by which a reader could test a guess at a hidden value.
fn hide_digests(labels: &mut Pairs, secrets: Secrets) {
    for (name, value) in &mut labels.0 {
        if secrets == Secrets::Hidden && (name == label::CONFIG_DATA || name == label::CONFIG_HASH)
        {
            HIDDEN.clone_into(value);
        }
    }
}

/// The words of `podman exec` for an exec.
pub fn exec(definition: &Definition, secrets: Secrets) -> Vec<String> {
    let mut settings = definition
        .settings
        .clone()
        .masked(definition.filled_in_values(), secrets);
    let command = settings.command.0.clone();
    settings.user.get_or_insert_with(|| "root".to_owned());
    let mut words = vec!["podman".to_owned(), "exec".to_owned()];
    words.extend(flags(settings, secrets, |key| {
        key.effect == Effect::Process
    }));
    words.extend(command);
    words
}

/// The words of the command that creates a resource. A secret's value would come on standard input.
pub fn create_resource(resource: &Resource, secrets: Secrets) -> Vec<String> {
    let mut resource = resource.as_shown(secrets);
    hide_digests(&mut resource.labels, secrets);
    let kind = resource.id.kind;
    let mut words = vec!["podman".to_owned(), kind.to_string(), "create".to_owned()];
    let options = Pairs(resource.driver_options());
    let repeated = [
        ("--driver", Vec::from_iter(resource.driver.clone())),
        ("--subnet", resource.subnet.arguments()),
        ("--gateway", resource.gateway.arguments()),
        ("--ip-range", resource.ip_range.arguments()),
        ("--dns", resource.dns.servers.arguments()),
        ("--opt", options.arguments()),
        ("--label", resource.labels.arguments()),
    ];
    let switches = [
        ("--internal", resource.internal),
        ("--ipv6", resource.ipv6),
        ("--disable-dns", resource.dns.is_off),
    ];
    for (flag, is_on) in switches {
        words.extend(is_on.then(|| flag.to_owned()));
    }
    for (flag, values) in repeated {
        words.extend(values.iter().map(|value| format!("{flag}={value}")));
    }
    words.push(resource.id.name.clone());
    if kind == ResourceKind::Secret {
        words.push("-".to_owned());
    }
    words
}

/// Flags that give these variables, and the environment in which Podman then finds their values, so that those are
/// on no command line. A variable that would steer Podman itself is spelled out.
pub fn by_environment(flag: &str, variables: &Variables) -> (Vec<String>, Variables) {
    let steers = |name: &str| {
        ["HOME", "PATH", "USER", "TMPDIR"].contains(&name)
            || ["XDG_", "CONTAINER", "STORAGE_", "DBUS_", "LD_", "BUILDAH_"]
                .iter()
                .any(|it| name.starts_with(it))
    };
    let flags = variables.iter().map(|(name, value)| {
        if steers(name) {
            format!("{flag}={name}={value}")
        } else {
            format!("{flag}={name}")
        }
    });
    let mut passed = variables.clone();
    passed.retain(|name, _| !steers(name));
    (flags.collect(), passed)
}

/// A passing container like an applied one. It takes nothing that the service has to itself: no name, port or address.
pub fn one_off(revision: &Revision) -> Option<OneOff> {
    let mut settings = as_podman_takes(&revision.definition.settings);
    let names = Vec::from_iter(settings.networks().cloned());
    if !names.is_empty() {
        settings.net = vec![Network::Named(names, Attachment::default())];
    }
    // The copies that a container is made with are a run's own, and are gone by now.
    let (mut variables, mut files) = (revision.environment(), Vec::new());
    settings.secrets.clear();
    for Delivery { secret, content } in deliveries(revision) {
        let target = secret.target.clone().unwrap_or(secret.source.clone());
        match content {
            None => settings.secrets.push(secret),
            Some(value) if secret.as_environment => drop(variables.insert(target, value.text())),
            Some(value) => files.push((Path::new("/run/secrets").join(target), value)),
        }
    }
    let command = std::mem::take(&mut settings.command.0);
    let own = "environment env_file ports publish_all network_aliases ip mac_address labels tty interactive remove";
    let mut words = flags(settings, Secrets::Shown, |key| {
        key.shapes_container()
            && !key.name.starts_with("health")
            && !own.split(' ').any(|it| it == key.name)
    });
    let (variables, environment) = by_environment("--env", &variables);
    words.extend(variables);
    let image = Some(revision.image_id.as_str())
        .filter(|it| !it.is_empty())
        .or(revision.definition.image())?;
    Some(OneOff {
        flags: words,
        image: image.to_owned(),
        command,
        environment,
        files,
    })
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

/// The parts of a `podman run`.
pub struct OneOff {
    pub flags: Vec<String>,
    pub image: String,
    pub command: Vec<String>,
    /// The values of the variables that the flags only name.
    pub environment: Variables,
    /// What is to be mounted at each of these places.
    pub files: Vec<(PathBuf, Sensitive)>,
}
