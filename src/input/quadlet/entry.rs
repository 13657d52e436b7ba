//! Makes an entry of a Quadlet file and the unit that was generated from it.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::spec::definition::{Definition, Spec};
use crate::spec::fingerprint::sha256;
use crate::spec::names::socket_of;
use crate::spec::quadlet::syntax::{Document, boolean, expand, split_words};
use crate::spec::quadlet::{
    Command, Files, Form, OWN_SECTION, Quadlet, Role, Runner, is_host_path, is_resolved, merged,
};
use crate::spec::realm::Realm;
use crate::spec::resource::ResourceKind;
use crate::spec::settings::Settings;
use crate::spec::values::{AbsolutePath, Image, Scalar, Secret, Span};

/// A Quadlet file that has been read, with its drop-ins.
pub struct Draft {
    pub name: String,
    pub file_name: String,
    pub form: Form,
    pub files: Files,
    pub references: BTreeSet<String>,
    /// What it names by a relative path and does not bring along, as paths on the node.
    pub absent: Vec<String>,
}

/// The paths within Quadlet's directory that a unit's commands name.
pub fn relative_paths(unit: &Document, realm: &Realm) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    for word in [
        unit.words("Service", "ExecStart"),
        unit.words("Service", "ExecStartPre"),
    ]
    .concat()
    {
        for part in word.split([':', ',', '=']) {
            let Some(rest) = part.strip_prefix(&realm.quadlet_dir) else {
                continue;
            };
            if rest.is_empty() || rest.starts_with('/') {
                paths.insert(rest.trim_matches('/').to_owned());
            }
        }
    }
    paths
}

/// The units that one waits for.
pub fn parents(unit: &Document) -> BTreeSet<String> {
    let keys = ["After", "Requires", "BindsTo"].into_iter();
    keys.flat_map(|key| unit.words("Unit", key)).collect()
}

/// The entry. Without a generator, `unit` is empty.
pub fn definition(draft: Draft, unit_name: &str, unit: &Document, realm: &Realm) -> Definition {
    let source = merged(&draft.file_name, &draft.files);
    let written = source
        .last("Container", "Image")
        .map(|image| image.trim_matches('"'));
    let image = written.filter(|image| Form::split(image).is_none());
    let image = image.and_then(|image| expand(image, unit_name, realm));
    let command = command(
        draft.form,
        unit_name,
        unit,
        &source,
        image.as_deref(),
        realm,
    );
    let settings = settings(&source, unit_name, &command, image.as_deref(), realm);
    let quadlet = Quadlet {
        runner: Runner {
            socket: Some(socket_of(unit_name)).filter(|name| draft.files.contains_key(name)),
            ..runner(draft.form, unit_name, &source, &command)
        },
        mounted_paths: [mounted_paths(&command, realm), draft.absent].concat(),
        file_name: draft.file_name,
        form: draft.form,
        files: draft.files,
        references: draft.references,
        command,
    };
    Definition {
        name: draft.name,
        file_digest: sha256(serde_json::json!([quadlet.keys(), quadlet.shape()]).to_string()),
        settings,
        spec: Spec::Quadlet(Rc::new(quadlet)),
        ..Definition::default()
    }
}

/// The generator puts its commands after any that the file has.
fn command(
    form: Form,
    unit_name: &str,
    unit: &Document,
    source: &Document,
    image: Option<&str>,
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
    let mut image = image.map(str::to_owned);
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
        Form::Image | Form::Build => (Role::Job, None),
        Form::Container | Form::Kube if is_oneshot => (Role::Job, None),
        Form::Container | Form::Kube | Form::Pod => (Role::Service, None),
    };
    let name = command.values(&["--name"]).pop();
    let name = name.filter(|name| is_resolved(name));
    let made = command.words.last().filter(|name| is_resolved(name));
    Runner {
        unit: unit_name.to_owned(),
        role,
        container: name.filter(|_| form == Form::Container).map(str::to_owned),
        resource: kind.zip(made.cloned()),
        socket: None,
    }
}

fn mounted_paths(command: &Command, realm: &Realm) -> Vec<String> {
    let volumes = command.values(&["-v", "--volume"]).into_iter();
    let sources = volumes.filter_map(|volume| Some(volume.split_once(':')?.0));
    sources
        .filter(|path| is_host_path(path, realm))
        .map(str::to_owned)
        .collect()
}

/// What the planner needs of a Quadlet file in the terms that it has for every entry.
fn settings(
    source: &Document,
    unit_name: &str,
    command: &Command,
    image: Option<&str>,
    realm: &Realm,
) -> Settings {
    let own = |key| source.last(OWN_SECTION, key);
    let mut watched = source.words(OWN_SECTION, "Watch");
    for value in source.all("Service", "EnvironmentFile") {
        let path = expand(value.trim_start_matches('-'), unit_name, realm);
        watched.extend(path.filter(|path| is_host_path(path, realm)));
    }
    let env_files = command
        .values(&["--env-file"])
        .into_iter()
        .filter(|path| is_host_path(path, realm));
    let secrets = command.values(&["--secret"]).into_iter();
    Settings {
        image: image.and_then(Image::read),
        start_order: own("StartOrder").and_then(|order| order.parse().ok()),
        rollback: own("Rollback").and_then(boolean),
        timeout: own("Timeout").and_then(Span::read),
        settle: own("Settle").and_then(Span::read),
        probation: own("Probation").and_then(Span::read),
        watch: watched
            .iter()
            .filter_map(|path| AbsolutePath::read(path))
            .collect(),
        env_file: env_files.filter_map(AbsolutePath::read).collect(),
        secrets: secrets.filter_map(secret_named_in).collect(),
        ..Settings::default()
    }
}

/// The secret that a value of `--secret` names, without its options.
fn secret_named_in(value: &str) -> Option<Secret> {
    let mut fields = value.split(',');
    let source = fields.find_map(|field| field.strip_prefix("source="));
    Secret::read(source.or(value.split(',').next())?)
}
