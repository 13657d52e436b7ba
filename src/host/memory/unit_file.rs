//! The little of a unit file that the node in memory heeds.

use std::time::Duration;

use crate::spec::quadlet::syntax::split_words;

/// A unit's definition, as systemd holds it once it has read the file.
#[derive(Debug, Default)]
pub struct UnitFile {
    /// The container that `podman start` names. Any other command stays up, except `/bin/false`.
    pub container: Option<String>,
    /// The command, if it is a generated one that creates a container or a network.
    pub creation: Option<Vec<String>>,
    pub is_oneshot: bool,
    pub starts_at_boot: bool,
    pub fails_to_start: bool,
    pub restarts_always: bool,
    pub restart_delay: Option<Duration>,
    pub has_no_start_limit: bool,
    pub can_reload: bool,
    /// The units that its start starts.
    pub wants: Vec<String>,
    /// The units whose stop or restart reaches it.
    pub follows: Vec<String>,
    pub after: Vec<String>,
}

impl UnitFile {
    /// Reads a unit file, and ignores what it does not know.
    pub fn parse(text: &str) -> Self {
        let mut file = Self::default();
        for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
            let units = value.split_whitespace().map(str::to_owned);
            match key {
                "ExecStart" => {
                    file.container = started_container(value);
                    file.creation = split_words(value).filter(|_| value.starts_with("podman "));
                    file.fails_to_start = value == "/bin/false";
                }
                "Type" => file.is_oneshot = value == "oneshot",
                "WantedBy" => file.starts_at_boot = true,
                "ExecReload" => file.can_reload = true,
                "Restart" => file.restarts_always = value == "always",
                "RestartSec" => file.restart_delay = value.parse().ok().map(Duration::from_secs),
                "StartLimitIntervalSec" => file.has_no_start_limit = value == "0",
                "After" => file.after.extend(units),
                "Wants" => file.wants.extend(units),
                "PartOf" => file.follows.extend(units),
                "Requires" | "BindsTo" => {
                    file.wants.extend(units.clone());
                    file.follows.extend(units);
                }
                _ => {}
            }
        }
        file
    }
}

fn started_container(command: &str) -> Option<String> {
    let (_, selector) = command.split_once("podman start ")?;
    let name = selector.strip_prefix("--filter name=^").unwrap_or(selector);
    Some(name.trim_end_matches('$').to_owned())
}
