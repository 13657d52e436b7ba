//! The command and the unit that each definition stands for, without a look at the node.

use serde::Serialize;

use super::{STRONG, paint};
use crate::host::podman::command_line;
use crate::host::systemd::UNIT_DIR;
use crate::model::snapshot::Snapshot;
use crate::observe::HostFiles;
use crate::plan::decide;
use crate::plan::describe::shell;
use crate::spec::blueprint::Blueprint;
use crate::spec::definition::{Definition, Kind};
use crate::spec::secrets::{Secrets, printable, printable_lines};
use crate::spec::step::Step;
use crate::spec::unit_file;

#[derive(Serialize)]
pub struct Shown {
    name: String,
    config_id: String,
    kind: Kind,
    fingerprint: String,
    argv: Vec<String>,
    unit_name: Option<String>,
    unit: Option<String>,
}

impl Shown {
    pub fn new(step: &Step, definition: &Definition, secrets: Secrets) -> Self {
        let mut empty_node = Snapshot::default();
        HostFiles::default().refresh(&mut empty_node, step, definition);
        let (decision, kind) = (
            decide(step, definition, &empty_node, None),
            definition.kind(),
        );
        let revision = decision.revision(step, definition);
        let blueprint = Blueprint::new(&revision, &definition.name);
        let argv = match kind {
            Kind::Service | Kind::Job => {
                command_line::create(&blueprint, &definition.name, secrets)
            }
            Kind::Exec => command_line::exec(definition, secrets),
            Kind::Flush => Vec::new(),
            _ => vec![
                "systemctl".to_owned(),
                kind.to_string(),
                step.flavor().unit(definition.target().unwrap_or_default()),
            ],
        };
        Self {
            name: definition.name.clone(),
            config_id: step.config_id.clone(),
            kind,
            fingerprint: decision.fingerprint,
            argv,
            unit_name: (kind == Kind::Service).then(|| step.flavor().unit(&definition.name)),
            unit: (kind == Kind::Service).then(|| unit_file::render(definition, step.flavor())),
        }
    }

    pub fn text(&self) -> String {
        let heading = paint(
            STRONG,
            printable(&format!(
                "# {} ({} in {})",
                self.name, self.kind, self.config_id
            )),
        );
        let unit = self
            .unit_name
            .iter()
            .zip(&self.unit)
            .map(|(name, text)| format!("\n# {UNIT_DIR}/{name}\n{}", printable_lines(text)));
        format!(
            "{heading}\n{}\n{}\n",
            shell(&self.argv),
            unit.collect::<String>()
        )
    }
}
