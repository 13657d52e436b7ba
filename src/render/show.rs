//! The command and the unit that a definition stands for.

use serde::Serialize;

use super::commands::shell;
use super::quadlet::generated_command;
use super::{STRONG, paint};
use crate::spec::blueprint::Blueprint;
use crate::spec::definition::Kind;
use crate::spec::names::{socket_of, timer_of};
use crate::spec::realm::Realm;
use crate::spec::revision::Revision;
use crate::spec::secrets::{Secrets, printable, printable_lines};
use crate::spec::{command_line, unit_file};

/// One entry of `show`. The serialised names are a public interface.
#[derive(Serialize)]
pub struct Shown {
    name: String,
    config_id: String,
    kind: Kind,
    fingerprint: String,
    argv: Vec<String>,
    unit_name: Option<String>,
    unit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    socket: Option<String>,
}

impl Shown {
    /// What a revision stands for.
    pub fn new(revision: &Revision, secrets: Secrets, realm: &Realm) -> Self {
        let definition = &revision.definition;
        let kind = revision.kind();
        let generated = generated_command(definition, secrets);
        let mut unit = (kind == Kind::Service)
            .then(|| unit_file::render(definition, revision.flavor(), realm));
        let mut timer = None;
        if definition.is_scheduled() {
            let files = unit_file::render_schedule(definition, revision.flavor(), realm);
            unit = Some(files.service);
            timer = Some(files.timer);
        }
        Self {
            name: definition.name.clone(),
            config_id: revision.config_id.clone(),
            kind,
            fingerprint: revision.fingerprint.clone(),
            unit_name: (unit.is_some() || generated.is_some()).then(|| revision.unit()),
            argv: generated.unwrap_or_else(|| command(revision, secrets, realm)),
            unit,
            timer,
            socket: unit_file::socket::render(definition, revision.flavor()),
        }
    }

    /// The same, for a person.
    pub fn text(&self, realm: &Realm) -> String {
        let heading = format!("# {} ({} in {})", self.name, self.kind, self.config_id);
        let heading = paint(STRONG, printable(&heading));
        let dir = &realm.unit_dir;
        let mut text = format!("{heading}\n{}\n", shell(&self.argv));
        let name = self.unit_name.clone().unwrap_or_default();
        let files = [
            (timer_of(&name), &self.timer),
            (socket_of(&name), &self.socket),
        ];
        for (name, file) in [(name, &self.unit)].into_iter().chain(files) {
            if let Some(file) = file {
                text += &format!("\n# {dir}/{name}\n{}", printable_lines(file));
            }
        }
        text + "\n"
    }
}

/// The command that carries out a definition. A flush has none.
fn command(revision: &Revision, secrets: Secrets, realm: &Realm) -> Vec<String> {
    if let Some(resource) = revision.labelled_resource() {
        return command_line::create_resource(&resource, secrets);
    }
    match revision.kind() {
        Kind::Service | Kind::Job => {
            command_line::create(&Blueprint::new(revision, revision.name(), realm), secrets)
        }
        Kind::Exec => command_line::exec(&revision.definition, secrets),
        verb @ (Kind::Restart | Kind::Reload) => {
            let target = revision.definition.target().unwrap_or_default();
            let unit = revision.flavor().unit(target);
            let systemctl = realm.systemctl.split(' ').map(str::to_owned);
            systemctl.chain([verb.to_string(), unit]).collect()
        }
        _ => Vec::new(),
    }
}
