//! Definitions as Quadlet files, whose units keep their names.

use std::collections::BTreeSet;

use super::schedule::add_job_terms;
use super::words::{command_line as spelt, is_plain, quote};
use super::{
    STOPPED_BY_SIGNAL, Section, add_reload_and_pre_stop, comeback, is_for_unit_section, socket,
    stop_timeout, unit_section,
};
use crate::spec::blueprint::Blueprint;
use crate::spec::command_line;
use crate::spec::copies::file_deliveries;
use crate::spec::definition::{Definition, Kind};
use crate::spec::keys::KEYS;
use crate::spec::names::socket_of;
use crate::spec::options::OnRestartNever;
use crate::spec::quadlet::{File, Files, OWN_SECTION};
use crate::spec::realm::Realm;
use crate::spec::resource::{Resource, ResourceId, ResourceKind};
use crate::spec::revision::Revision;
use crate::spec::secrets::Secrets;
use crate::spec::step::Step;
use crate::spec::values::{Restart, Setting};

/// A Quadlet file may hold passwords.
const PRIVATE: u32 = 0o600;

/// Podman reads no longer line from an env file.
const LONGEST_ENV_LINE: usize = 60_000;

/// An empty argument. Some generators end a command at `""`, and systemd leaves an unset variable empty.
const EMPTY_ARGUMENT: &str = "${CONTAINER_MANAGE_NOTHING}";

/// The keys for which a Quadlet file has no counterpart.
const LOST_KEYS: [&str; 12] = [
    "update",
    "retries",
    "retry_sleep",
    "run",
    "recreate",
    "on_unhealthy",
    "authfile",
    "tls_verify",
    "converge",
    "notify",
    "kill_mode",
    "edpm_exclude_files_from_hash",
];

/// What has become of one definition.
#[derive(Default)]
pub struct Exported {
    /// None, if it has to stay a definition.
    pub files: Files,
    /// What does not carry over.
    pub losses: Vec<String>,
}

/// Exports one entry of a step. `declared` has the networks and volumes that get files too.
pub fn export(
    revision: &Revision,
    step: &Step,
    declared: &BTreeSet<ResourceId>,
    realm: &Realm,
) -> Exported {
    let definition = &revision.definition;
    if let Some(obstacle) = obstacle(definition, step) {
        return Exported {
            files: Files::new(),
            losses: vec![format!("not exported: {obstacle}")],
        };
    }
    let mut exported = Exported::default();
    match definition.resource() {
        Some(resource) if resource.external => {}
        Some(resource) => exported.add_resource(resource),
        None => {
            let blueprint = Blueprint::new(revision, revision.name(), realm);
            exported.add_container(&blueprint, step, declared);
        }
    }
    exported
}

fn obstacle(definition: &Definition, step: &Step) -> Option<&'static str> {
    let is_only_created = definition.settings.restart == Some(Restart::Never)
        && step.options.on_restart_never == OnRestartNever::Create;
    match definition.kind() {
        Kind::Quadlet => Some("it is a Quadlet file already"),
        Kind::Secret => Some("Quadlet declares no secrets"),
        Kind::Exec => Some("Quadlet runs no commands in other containers"),
        Kind::Restart | Kind::Reload | Kind::Flush => Some("Quadlet has no handlers"),
        _ if definition.is_handler() => Some("Quadlet has no handlers"),
        _ if definition.is_conditional() => Some("Quadlet runs nothing after a failure"),

        _ if is_only_created => Some("Quadlet cannot create a container and leave it"),
        _ => None,
    }
}

impl Exported {
    fn add_text(&mut self, path: String, sections: &[Section]) {
        let texts: Vec<&str> = sections.iter().map(|section| section.0.as_str()).collect();
        let file = File::new(texts.join("\n").into_bytes(), PRIVATE);
        self.files.insert(path, file);
    }

    fn add_resource(&mut self, resource: &Resource) {
        let id = &resource.id;
        let heading = match id.kind {
            ResourceKind::Network => "Network",
            _ => "Volume",
        };
        let mut section = Section::new(heading);
        section.add(&format!("{heading}Name"), &id.name);
        let words = command_line::create_resource(resource, Secrets::Shown);
        for flag in words.iter().filter(|word| word.starts_with("--")) {
            section.add("PodmanArgs", &quote(flag));
        }
        self.add_text(format!("{}.{}", id.name, id.kind), &[section]);
    }

    fn add_container(
        &mut self,
        blueprint: &Blueprint<'_>,
        step: &Step,
        declared: &BTreeSet<ResourceId>,
    ) {
        let (revision, realm) = (blueprint.revision, blueprint.realm);
        let definition = &revision.definition;
        let flavor = revision.flavor();
        let unit = revision.unit();
        let stem = unit.trim_end_matches(".service");

        let mut about = unit_section(definition, flavor, realm);
        for parent in &definition.settings.after.0 {
            let is_exported = step.definition(&parent.name).is_some_and(|one| {
                one.is_container() && !one.is_scheduled() && obstacle(one, step).is_none()
            });
            if is_exported && !definition.boot_after.contains(&parent.name) {
                about.add("After", &flavor.unit(&parent.name));
            }
        }
        let mut container = container_section(blueprint, declared);
        self.add_files(revision, stem, &mut container);
        let mut service = service_section(blueprint, step);
        self.add_variables(definition, stem, &mut container, &mut service);
        let mut sections = vec![about, container, service, own_section(definition, step)];
        if definition.kind() == Kind::Service {
            let mut install = Section::new("Install");
            install.add("WantedBy", realm.boot_target);
            sections.push(install);
        }
        self.add_text(format!("{stem}.container"), &sections);
        if let Some(section) = socket::socket_section(definition) {
            self.add_text(socket_of(&unit), &[section]);
        }
        if let Some(calendar) = &definition.settings.schedule {
            let (mut timer, mut install) = (Section::new("Timer"), Section::new("Install"));
            timer.add("OnCalendar", &calendar.0);
            timer.add("AccuracySec", "1s");
            install.add("WantedBy", "timers.target");
            self.add_text(format!("{stem}.timer"), &[timer, install]);
        }
        self.losses.extend(losses(definition, step));
    }

    /// Every user can read a generated unit, so its variables go to private files. Podman's kind holds
    /// no line break, and such a value reaches it through systemd's.
    fn add_variables(
        &mut self,
        definition: &Definition,
        stem: &str,
        container: &mut Section,
        service: &mut Section,
    ) {
        let (mut podmans, mut systemds) = (String::new(), String::new());
        for path in &definition.settings.env_file {
            container.add("EnvironmentFile", &quote(&path.0));
        }
        for (name, value) in &definition.settings.environment.0 {
            if value.contains(['\n', '\r']) || value.len() > LONGEST_ENV_LINE {
                let escaped = String::from_iter(
                    value
                        .chars()
                        .flat_map(|c| ["\\\"$`".contains(c).then_some('\\'), Some(c)])
                        .flatten(),
                );
                systemds += &format!("{name}=\"{escaped}\"\n");
                container.add("PodmanArgs", &quote(&format!("--env={name}")));
            } else {
                podmans += &format!("{name}={value}\n");
            }
        }
        for (text, section, ending) in
            [(podmans, container, "env"), (systemds, service, "unit-env")]
        {
            if !text.is_empty() {
                section.add("EnvironmentFile", &format!("./{stem}.{ending}"));
                self.files.insert(
                    format!("{stem}.{ending}"),
                    File::new(text.into_bytes(), PRIVATE),
                );
            }
        }
    }

    /// Its `files` travel beside it, and are mounted.
    fn add_files(&mut self, revision: &Revision, stem: &str, container: &mut Section) {
        for (index, delivery) in file_deliveries(revision).into_iter().enumerate() {
            let secret = delivery.secret;
            let target = secret.target.unwrap_or_default();
            let path = format!("{stem}.files/{}", index + 1);
            let place = target.replace('%', "%%").replace('$', "$$");
            container.add("Volume", &format!("./{path}:{place}:ro,z"));
            let file = File::new(delivery.content.unwrap_or_default().0, secret.mode);
            self.files.insert(path, file);
            if secret.uid != 0 || secret.gid != 0 {
                self.losses.push(format!("{target} will belong to root"));
            }
        }
    }
}

fn container_section(blueprint: &Blueprint<'_>, declared: &BTreeSet<ResourceId>) -> Section {
    let definition = blueprint.definition();
    let mut section = Section::new("Container");
    section.add("ContainerName", &definition.name);
    section.add("Image", definition.image().unwrap_or_default());
    let command = &definition.settings.command.0;
    if !command.is_empty() {
        let words = command.iter().map(|word| {
            if word.is_empty() {
                EMPTY_ARGUMENT.to_owned()
            } else {
                spelt(std::slice::from_ref(word))
            }
        });
        section.add("Exec", &Vec::from_iter(words).join(" "));
    }
    for word in command_line::own_flags(blueprint) {
        let (flag, value) = word.split_once('=').unwrap_or((&word, ""));
        // These keys are split into words, as a command is. The others are taken as they stand.
        let (key, value) = match flag {
            "--env" | "--env-file" => continue,
            "--label" => ("Label", quote(value)),
            _ if !is_plain(value) => ("PodmanArgs", quote(&word)),
            "--volume" => ("Volume", naming(ResourceKind::Volume, value, declared)),
            "--network" => ("Network", naming(ResourceKind::Network, value, declared)),
            "--publish" => ("PublishPort", value.to_owned()),
            "--secret" => ("Secret", value.to_owned()),
            _ => ("PodmanArgs", quote(&word)),
        };
        section.add(key, &value);
    }
    section
}

/// A value that begins with the name of a declared network or volume names its file instead.
fn naming(kind: ResourceKind, value: &str, declared: &BTreeSet<ResourceId>) -> String {
    let (name, rest) = value.split_at(value.find(':').unwrap_or(value.len()));
    if declared.contains(&ResourceId::new(kind, name)) {
        format!("{name}.{kind}{rest}")
    } else {
        value.to_owned()
    }
}

fn service_section(blueprint: &Blueprint<'_>, step: &Step) -> Section {
    let definition = blueprint.definition();
    let mut section = Section::new("Service");
    if definition.kind() == Kind::Service {
        section.add("Restart", "always");
        for (key, value) in comeback::service_lines(definition, step.flavor(), blueprint.realm) {
            section.add(key, &value);
        }
        add_reload_and_pre_stop(&mut section, definition);
        section.add("SuccessExitStatus", STOPPED_BY_SIGNAL);
    } else {
        section.add("Type", "oneshot");
        // A timer starts no unit that is still active.
        if !definition.is_scheduled() {
            section.add("RemainAfterExit", "yes");
        }
        add_job_terms(&mut section, definition);
    }
    if let Some(dir) = blueprint
        .log_file()
        .as_deref()
        .and_then(|path| path.parent())
    {
        let dir = quote(&dir.to_string_lossy());
        section.add("ExecStartPre", &format!("/bin/mkdir -p {dir}"));
    }
    section.add("TimeoutStopSec", &stop_timeout(definition));
    section.add_flags(definition, |key| !is_for_unit_section(key));
    section
}

fn own_section(definition: &Definition, step: &Step) -> Section {
    let settings = &definition.settings;
    let mut section = Section::new(OWN_SECTION);
    let order = step.order_of(&definition.name).unwrap_or_default();
    section.add("StartOrder", &order.to_string());
    for path in &settings.watch {
        // No specifier is resolved here.
        let escaped = path.0.replace('\\', "\\\\").replace('"', "\\\"");
        section.add("Watch", &format!("\"{escaped}\""));
    }
    for source in &settings.snapshot {
        section.add("Snapshot", &quote(&source.to_string()));
    }
    if let Some(rollback) = settings.rollback {
        section.add("Rollback", &rollback.to_string());
    }
    let times = [
        ("Timeout", settings.timeout),
        ("Settle", settings.settle),
        ("Probation", settings.probation),
    ];
    for (key, span) in times {
        if let Some(span) = span {
            section.add(key, &format!("{}ms", span.0.as_millis()));
        }
    }
    section
}

fn losses(definition: &Definition, step: &Step) -> Vec<String> {
    let settings = &definition.settings;
    let mut losses = Vec::new();
    for key in KEYS {
        if LOST_KEYS.contains(&key.name) && key.is_set(settings) {
            losses.push(format!("`{}` does not carry over", key.name));
        }
    }
    for volume in settings.volumes.arguments() {
        if !volume.contains(':') {
            losses.push(format!(
                "the anonymous volume {volume} would be lost: name it"
            ));
        }
    }
    if definition.kind() == Kind::Job && !definition.is_scheduled() {
        losses.push("it runs once more, at the first apply".to_owned());
        if !definition.is_awaited(&step.options) {
            losses.push("a run now waits for its end".to_owned());
        }
    }
    losses
}
