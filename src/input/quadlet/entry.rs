//! Makes an entry of a Quadlet file and the unit that was generated from it.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use super::Listing;
use super::draft::Draft;
use super::order::Start;
use crate::input::diagnostic::Diagnostics;
use crate::input::source::read_text;
use crate::spec::definition::{Definition, Spec};
use crate::spec::fingerprint::sha256;
use crate::spec::footprint::Footprint;
use crate::spec::quadlet::paths::{self, Use};
use crate::spec::quadlet::syntax::{Document, boolean, expand, split_words};
use crate::spec::quadlet::{
    Command, ENVIRONMENT, Form, OWN_SECTION, Quadlet, Role, Runner, installed_path, is_resolved,
    made_image, merged,
};
use crate::spec::realm::Realm;
use crate::spec::resource::ResourceKind;
use crate::spec::settings::Settings;
use crate::spec::values::DataSource;
use crate::spec::values::{AbsolutePath, Image, Scalar, Span};

/// The flags that bear on a pull, and that ours does not pass on.
const PULL_FLAGS: [&str; 8] = [
    "--creds",
    "--cert-dir",
    "--decryption-key",
    "--arch",
    "--os",
    "--variant",
    "--platform",
    "--module",
];

/// The entry. `unit` is the file itself if no generator has made a unit of it.
pub fn definition(
    draft: &Draft,
    unit_name: &str,
    unit: &Document,
    start: Start,
    listing: &Listing,
    realm: &Realm,
) -> Definition {
    let source = merged(&draft.file_name, &draft.staged);
    let is_generated = draft.form.is_generated() && unit.last("Unit", "SourcePath").is_some();
    let command = is_generated.then(|| command(draft.form, unit_name, unit, &source, realm));
    let command = command.unwrap_or_default();
    let mut runner = runner(draft.form, unit_name, &source, &command);
    runner.sockets.clone_from(&draft.sockets);
    if start == Start::OnCall {
        runner.role = Role::OnCall;
    }
    let path = &listing.units[&draft.file_name].path;
    let mut quadlet = Quadlet {
        file_name: draft.file_name.clone(),
        form: draft.form,
        files: draft.files.clone(),
        references: draft.references.clone(),
        mounted_paths: Vec::new(),
        data: draft.data.clone(),
        base: Some(draft.base.clone()).filter(|_| !draft.data.is_empty()),
        source: Some(path.clone()).filter(|path| *path != draft.file_name),
        is_in_place: draft.is_in_place,
        has_own_image: false,
        path_variables: BTreeMap::new(),
        is_unwanted: start == Start::ByHand
            || (start == Start::Unwanted
                && runner.role == Role::Service
                && runner.container.is_some()),
        runner,
        command,
    };
    resolve_paths(&mut quadlet, &source, realm);
    let volumes = quadlet.command.values(&["-v", "--volume"]).into_iter();
    let mounted = volumes.filter_map(|volume| Some(volume.split_once(':')?.0));
    quadlet.mounted_paths = mounted
        .filter(|path| quadlet.is_host_path(path, realm))
        .map(str::to_owned)
        .collect();
    let image = image(&quadlet, &source, realm);
    quadlet.has_own_image = image
        .as_ref()
        .is_some_and(|image| is_left_to_a_unit(image, &quadlet, &source, listing));
    Definition {
        name: draft.name.clone(),
        file_digest: sha256(serde_json::json!([quadlet.keys(), quadlet.shape()]).to_string()),
        settings: settings(&quadlet, &source, &draft.watched, image.as_deref(), realm),
        spec: Spec::Quadlet(Rc::new(quadlet)),
        ..Definition::default()
    }
}

/// The name of a container's image, if that can be told.
fn image(quadlet: &Quadlet, source: &Document, realm: &Realm) -> Option<String> {
    let mut written = source.last("Container", "Image")?.trim_matches('"');
    if Form::split(written).is_some() {
        written = &quadlet.command.words[quadlet.command.image_at?];
    }
    let mut image = written.to_owned();
    // The last assignment of a variable is the one that counts.
    for (name, value) in unit_variables(quadlet, source, realm)
        .iter()
        .rev()
        .filter_map(|pair| pair.split_once('='))
    {
        if image == format!("${name}") {
            image = format!("${{{name}}}");
        }
        image = image.replace(&format!("${{{name}}}"), value);
    }
    expand(&image, &quadlet.runner.unit, realm)
}

/// Puts the unit's variables into the paths that its command names, as systemd will.
fn resolve_paths(quadlet: &mut Quadlet, source: &Document, realm: &Realm) {
    let (unit, end) = (quadlet.runner.unit.clone(), quadlet.command.image_at);
    let words = &quadlet.command.words;
    let mut places = Vec::from_iter(1..end.unwrap_or(words.len()));
    places.retain(|&at| {
        let flag = words[at].split('=').next().unwrap_or_default();
        words[at].contains("${")
            && [flag, &words[at - 1]]
                .into_iter()
                .any(|it| paths::key_of_flag(it).is_some())
    });
    if places.is_empty() {
        return;
    }
    for pair in unit_variables(quadlet, source, realm) {
        if let Some((name, value)) = pair.split_once('=')
            && places
                .iter()
                .any(|&at| quadlet.command.words[at].contains(&format!("${{{name}}}")))
        {
            quadlet
                .path_variables
                .insert(name.to_owned(), value.to_owned());
        }
    }
    for at in places {
        if let Some(word) = expand(
            &quadlet.with_variables(&quadlet.command.words[at]),
            &unit,
            realm,
        ) {
            quadlet.command.words[at] = word;
        }
    }
}

/// What systemd gives to a unit's commands, as `NAME=VALUE`.
fn unit_variables(quadlet: &Quadlet, source: &Document, realm: &Realm) -> Vec<String> {
    let mut pairs = source.words("Service", ENVIRONMENT);
    for value in source.all("Service", "EnvironmentFile") {
        let path = quadlet
            .resolve(value.trim_start_matches('-'), realm)
            .unwrap_or_default();
        let mut brought = quadlet
            .files
            .iter()
            .filter(|(own, _)| installed_path(own, realm) == path);
        let on_node = || read_text(Path::new(&path), &mut Diagnostics::default());
        let text = brought
            .next()
            .map(|(_, file)| file.content.text())
            .or_else(on_node);
        pairs.extend(
            text.unwrap_or_default()
                .lines()
                .filter_map(split_words)
                .map(|words| words.concat()),
        );
    }
    pairs
}

/// Whether a pull ahead of the start would fail, or would fetch something else than the start does.
fn is_left_to_a_unit(image: &str, quadlet: &Quadlet, source: &Document, listing: &Listing) -> bool {
    let bare = |name: &str| {
        name.trim_start_matches("localhost/")
            .trim_end_matches(":latest")
            .to_owned()
    };
    let mut made = listing
        .units
        .values()
        .filter_map(|it| made_image(it.form, &it.document));
    let mut flags = quadlet.command.flags().into_iter();
    let mut variables = source.words("Service", ENVIRONMENT).into_iter();
    made.any(|name| bare(name) == bare(image))
        || source
            .last("Container", "Image")
            .and_then(Form::split)
            .is_some()
        || (image.starts_with("localhost/") && quadlet.prepares_itself())
        || flags.any(|(flag, _)| PULL_FLAGS.contains(&flag))
        || variables.any(|pair| pair.to_ascii_lowercase().starts_with("https_proxy="))
}

/// The generator puts its commands after any that the file has.
fn command(
    form: Form,
    unit_name: &str,
    unit: &Document,
    source: &Document,
    realm: &Realm,
) -> Command {
    let key = if form == Form::Pod {
        "ExecStartPre"
    } else {
        "ExecStart"
    };
    let line = unit.last("Service", key).unwrap_or_default();
    let mut words = split_words(line).unwrap_or_default();
    let mut is_exact = true;
    for word in &mut words {
        match expand(word, unit_name, realm) {
            Some(expanded) => *word = expanded,
            None => is_exact = false,
        }
    }
    let written = source
        .last("Container", "Image")
        .map(|image| image.trim_matches('"'));
    let written = written.filter(|image| Form::split(image).is_none());
    let mut image = written.and_then(|image| expand(image, unit_name, realm));
    if image.is_none() && form == Form::Container {
        image = word_before_arguments(&words, source);
    }
    Command::new(words, is_exact, image.as_deref())
}

/// What stands for an image that the file does not spell out. What follows is the container's, and
/// is no flag of Podman's. Some generators drop an empty argument, so those are not counted.
fn word_before_arguments(words: &[String], source: &Document) -> Option<String> {
    let arguments = split_words(source.last("Container", "Exec").unwrap_or_default())?;
    let count = arguments.iter().filter(|word| !word.is_empty()).count();
    let mut backwards = words.iter().rev().filter(|word| !word.is_empty());
    backwards.nth(count).cloned()
}

fn runner(form: Form, unit_name: &str, source: &Document, command: &Command) -> Runner {
    let is_oneshot = source.last("Service", "Type") == Some("oneshot");
    let (role, kind) = match form {
        Form::Network => (Role::Resource, Some(ResourceKind::Network)),
        Form::Volume => (Role::Resource, Some(ResourceKind::Volume)),
        Form::Image | Form::Build | Form::Artifact => (Role::Job, None),
        Form::Container | Form::Kube | Form::Service if is_oneshot => (Role::Job, None),
        _ => (Role::Service, None),
    };
    let name = command.values(&["--name"]).pop();
    let name = name.filter(|name| is_resolved(name));
    let made = command.words.last().filter(|name| is_resolved(name));
    Runner {
        unit: unit_name.to_owned(),
        role,
        container: name.filter(|_| form == Form::Container).map(str::to_owned),
        resource: kind.zip(made.cloned()),
        sockets: Vec::new(),
    }
}

/// What a word of `Snapshot=` stands for. One that `Volume=` has too means whatever has become of that mount.
fn data_source(
    word: &str,
    quadlet: &Quadlet,
    source: &Document,
    realm: &Realm,
) -> Option<DataSource> {
    let volumes = source.words("Container", "Volume");
    let place = volumes
        .iter()
        .find_map(|it| it.strip_prefix(word)?.strip_prefix(':')?.split(':').next());
    let mut mounts = quadlet
        .command
        .values(&["-v", "--volume"])
        .into_iter()
        .map(|it| Vec::from_iter(it.split(':')));
    match mounts.find(|parts| place.is_some() && parts.get(1).copied() == place) {
        Some(parts) => DataSource::read(parts[0]),
        None if word.starts_with(['.', '%']) => DataSource::read(&quadlet.resolve(word, realm)?),
        None => DataSource::read(word),
    }
}

/// What the planner needs of a Quadlet file in the terms that it has for every entry.
fn settings(
    quadlet: &Quadlet,
    source: &Document,
    read_in_place: &[String],
    image: Option<&str>,
    realm: &Realm,
) -> Settings {
    let command = &quadlet.command;
    let own = |key| source.last(OWN_SECTION, key);
    let written = source.words(OWN_SECTION, "Watch");
    let mut watched = Vec::from_iter(
        written
            .iter()
            .map(|it| expand(it, &quadlet.runner.unit, realm).unwrap_or_else(|| it.clone())),
    );
    watched.extend_from_slice(read_in_place);
    for (written, usage) in paths::named(source, quadlet.form) {
        let path = quadlet
            .resolve(&written, realm)
            .filter(|path| quadlet.is_host_path(path, realm) && !watched.contains(path));
        let pattern = path
            .as_ref()
            .filter(|it| usage == Use::UnitVariables && paths::is_pattern(it));
        watched.extend(pattern.into_iter().flat_map(|it| paths::matching(it)));
        watched.extend(path.filter(|_| matches!(usage, Use::UnitVariables | Use::Reads)));
    }
    let mut variables = source.words("Service", ENVIRONMENT).into_iter();
    let authfile = variables.find_map(|pair| {
        expand(
            pair.strip_prefix("REGISTRY_AUTH_FILE=")?,
            &quadlet.runner.unit,
            realm,
        )
    });
    let authfile = command
        .values(&["--authfile"])
        .pop()
        .or(authfile.as_deref());
    let env_files = command.values(&["--env-file"]).into_iter().filter(|path| {
        let mut data = quadlet.data.iter().map(|data| Path::new(&data.path));
        quadlet.is_host_path(path, realm)
            || (data.any(|data| Path::new(path).starts_with(data)) && Path::new(path).exists())
    });
    Settings {
        image: image.and_then(Image::read),
        start_order: own("StartOrder").and_then(|order| order.parse().ok()),
        snapshot: source
            .words(OWN_SECTION, "Snapshot")
            .iter()
            .filter_map(|it| data_source(it, quadlet, source, realm))
            .collect(),
        rollback: own("Rollback").and_then(boolean),
        timeout: own("Timeout").and_then(Span::read),
        settle: own("Settle").and_then(Span::read),
        probation: own("Probation").and_then(Span::read),
        watch: watched
            .iter()
            .filter_map(|path| AbsolutePath::read(path))
            .collect(),
        env_file: env_files.filter_map(AbsolutePath::read).collect(),
        secrets: command.secrets(),
        authfile: authfile.and_then(Scalar::read),
        tls_verify: command
            .values(&["--tls-verify"])
            .pop()
            .map(|value| boolean(value) != Some(false)),
        ..Settings::default()
    }
}
