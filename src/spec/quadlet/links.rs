//! The other units that a unit file names.

use super::Form;
use super::syntax::{Document, expand};
use crate::spec::realm::Realm;

/// The keys of `[Unit]` whose units a start needs.
pub const REQUIREMENTS: [&str; 3] = ["Requires", "BindsTo", "Requisite"];

/// The keys of `[Unit]` whose units start along with it.
pub const PULLING_KEYS: [&str; 4] = ["Wants", "Requires", "BindsTo", "Upholds"];

/// The keys of `[Install]` that have other units start this one, each with the ending of the
/// directory of links that says so.
pub const INSTALL_KEYS: [(&str, &str); 3] = [
    ("WantedBy", "wants"),
    ("RequiredBy", "requires"),
    ("UpheldBy", "upholds"),
];

/// The unit that a file makes. `document` has its drop-ins too.
pub fn unit_of(file_name: &str, document: &Document) -> String {
    let Some((stem, form)) = Form::split_any(file_name) else {
        return file_name.to_owned();
    };
    match document.last(form.section(), "ServiceName") {
        Some(name) => format!("{name}.service"),
        None => form.unit(stem),
    }
}

/// The names under these keys of `[Unit]`, as `unit` reads them. Some may be those of Quadlet files.
pub fn named_units(document: &Document, keys: &[&str], unit: &str, realm: &Realm) -> Vec<String> {
    // A name's escapes are part of it.
    let values = keys.iter().flat_map(|key| document.all("Unit", key));
    let names = values
        .flat_map(str::split_whitespace)
        .map(|name| name.trim_matches('"'));
    names
        .map(|name| expand(name, unit, realm).unwrap_or(name.to_owned()))
        .collect()
}

/// The unit that a timer, a path, a socket or an automount starts.
pub fn called_unit(file_name: &str, document: &Document, realm: &Realm) -> Option<String> {
    let (stem, form) = Form::split_any(file_name)?;
    let named = match form {
        Form::Timer | Form::Path => document.last(form.section(), "Unit"),
        Form::Socket if document.is_true("Socket", "Accept") => {
            return Some(format!("{stem}@.service"));
        }
        Form::Socket => document.last("Socket", "Service"),
        Form::Automount => return Some(format!("{stem}.mount")),
        _ => return None,
    };
    named.map_or(Some(format!("{stem}.service")), |name| {
        expand(name, file_name, realm)
    })
}
