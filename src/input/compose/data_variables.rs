//! The variables that say where a project's data is.
//!
//! Under `${DATA:-./data}`, the loss of `.env` is a valid edit that starts a database on an empty directory. So a
//! stack remembers which of these variables had values, and the files are refused if one no longer has.

use std::collections::BTreeSet;

use super::nodes::members;
use super::project::{Project, writable_mounts};
use super::texts::Texts;
use super::variables::Mention;

/// The names of those that have values.
pub fn with_values(project: &Project) -> BTreeSet<String> {
    let found = mentions(project).into_iter();
    found.filter(|it| it.has_value).map(|it| it.name).collect()
}

/// Refuses the files if one of these has lost its value.
pub fn require(earlier: &BTreeSet<String>, project: &Project, texts: &mut Texts) {
    for Mention {
        at,
        name,
        has_value,
    } in mentions(project)
    {
        if !has_value && earlier.contains(&name) {
            texts.error(
                at,
                format!("the variable {name} said where this data is, and has lost its value"),
                format!(
                    "set {name} again in .env; to leave the data behind, give it the new value"
                ),
            );
        }
    }
}

/// Those in the source of a writable mount, and in a volume's name or device.
fn mentions(project: &Project) -> Vec<Mention> {
    let mut places = BTreeSet::new();
    for service in members(project.model.get("services")) {
        places.extend(writable_mounts(&service.value).filter_map(|it| Some(it.get("source")?.at)));
    }
    for volume in members(project.model.get("volumes")) {
        let device = volume
            .value
            .get("driver_opts")
            .and_then(|it| it.get("device"));
        places.extend(
            volume
                .value
                .get("name")
                .into_iter()
                .chain(device)
                .map(|it| it.at),
        );
    }
    let mut found = project.scope.mentions.borrow().clone();
    found.retain(|it| places.contains(&it.at));
    found
}
