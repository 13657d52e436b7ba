//! Writes definitions as Quadlet files, so that one history can be told in either format.

use serde_json::Value as Json;

use crate::spec::definition::{Definition, Kind};
use crate::spec::values::Setting;

/// The keys that the generator of the node in memory has a counterpart for.
const KEYS: [&str; 10] = [
    "kind",
    "subnet",
    "image",
    "command",
    "environment",
    "restart",
    "detach",
    "part_of",
    "rollback",
    "net",
];

/// As much of a file as a Quadlet file can say. `None` for an entry that has no counterpart.
pub fn reduced(mut file: Json) -> Option<Json> {
    let is_special = ["action", "handler", "schedule"]
        .iter()
        .any(|key| !file[key].is_null());
    let is_rescue = file["after"][0]["when"] == "failure";
    if is_special || is_rescue || (file["kind"].is_string() && file["kind"] != "network") {
        return None;
    }
    let keys = file.as_object_mut()?;
    keys.retain(|key, value| KEYS.contains(&key.as_str()) && (key != "net" || value == "lan"));
    Some(file)
}

/// The name and the text of the file for a definition that [`reduced`] has left.
pub fn file_of(definition: &Definition, boot_target: &str) -> (String, String) {
    let (name, settings) = (&definition.name, &definition.settings);
    if let Some(network) = definition.resource() {
        let text = format!("[Network]\nSubnet={}\n", network.subnet[0]);
        return (format!("{name}.network"), text);
    }
    let mut text = match definition.kind() {
        Kind::Service => format!("[Install]\nWantedBy={boot_target}\n[Service]\nRestart=always\n"),
        _ => "[X-ContainerManage]\nStartOrder=0\n[Service]\nType=oneshot\nRemainAfterExit=yes\n"
            .to_owned(),
    };
    if !settings.part_of.is_empty() {
        text += "[Unit]\nPartOf=db.service\nAfter=db.service\n";
    }
    if let Some(may) = settings.rollback {
        text += &format!("[X-ContainerManage]\nRollback={may}\n");
    }
    text += &format!(
        "[Container]\nContainerName={name}\nImage={}\n",
        definition.image().unwrap()
    );
    for pair in settings.environment.arguments() {
        text += &format!("Environment={pair}\n");
    }
    if settings.networks().count() > 0 {
        text += "Network=lan.network\n";
    }
    if !settings.command.0.is_empty() {
        let words = settings.command.0.iter().map(String::as_str);
        text += &format!("Exec={}\n", shlex::try_join(words).unwrap());
    }
    (format!("{name}.container"), text)
}
