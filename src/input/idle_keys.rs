//! Keys that have no effect where they stand. Each gets a warning, so that none is dropped in
//! silence.
//!
//! Those that real TripleO and edpm files carry are left out: `ports` on the host's network, a log
//! tag without the journal, `mem_swappiness`, and the keys that order and detach.

use super::diagnostic::Mistake;
use super::review::Review;
use crate::host::generator::Generator;
use crate::spec::definition::{Definition, Kind};
use crate::spec::keys::KEYS;
use crate::spec::settings::{Effect, Key, near_miss};
use crate::spec::unit_file::is_for_unit_section;
use crate::spec::values::{LogDriver, Network};

/// Adds a warning for each such key of a definition.
pub fn check(definition: &Definition, generator: &dyn Generator, review: &mut Review<'_>) {
    for key in KEYS.iter().filter(|key| key.is_set(&definition.settings)) {
        let by_kind = ignored_by(definition, key).map(|kind| format!("{kind} ignores"));
        let message = match (by_kind, lacks_partner(definition, key)) {
            (Some(start), _) => format!("{start} `{}`", key.name),
            (None, Some(condition)) => format!("`{}` has no effect {condition}", key.name),
            (None, None) => continue,
        };
        review.add(key.name, Mistake::warning(message, "remove it"));
    }
    for setting in definition.settings.systemd_exec_flags.0.keys() {
        if let Some(remedy) = remedy_for_setting(setting, generator) {
            let message = format!("systemd ignores `{setting}` under [Unit] and [Service]");
            review.add("systemd_exec_flags", Mistake::warning(message, remedy));
        }
    }
}

/// What the entry is, if that kind of entry has no use for the key.
fn ignored_by(definition: &Definition, key: &Key) -> Option<&'static str> {
    let is_among = |names: &str| names.split(' ').any(|name| name == key.name);
    let for_services = "part_of pre_stop_exec reload_signal no_reload kill_mode on_unhealthy settle probation update";
    let (kind, is_ignored) = match definition.kind() {
        Kind::Service => ("a service", is_among("exit_codes run target")),
        Kind::Job if definition.is_scheduled() => (
            "a scheduled job",
            is_among(for_services) || is_among("target"),
        ),
        Kind::Job => (
            "a job, which has no unit,",
            is_among(for_services) || is_among("depends_on systemd_exec_flags target"),
        ),
        Kind::Exec => (
            "an exec",
            matches!(key.effect, Effect::Container | Effect::Unit)
                || is_among("on_unhealthy settle probation authfile tls_verify target"),
        ),
        _ => ("this action", key.effect != Effect::Schedule),
    };
    is_ignored.then_some(kind)
}

/// When the key has no effect, if that is so here.
fn lacks_partner(definition: &Definition, key: &Key) -> Option<&'static str> {
    let settings = &definition.settings;
    let namespace = match settings.net.first() {
        Some(Network::Namespace(namespace)) => Some(namespace),
        _ => None,
    };
    let is_on_host = namespace.is_some_and(|namespace| namespace.mode() == Some("host"));
    let has_no_file = settings.log_driver.is_some_and(|it| it != LogDriver::File);
    let (is_idle, condition) = match key.name {
        "ip" | "mac_address" | "network_aliases" => (namespace.is_some(), "with this `net`"),
        "ports" | "publish_all" => (
            !settings.can_publish_ports() && !is_on_host,
            "without a network of the container's own",
        ),
        "read_only_tmpfs" => (!settings.read_only, "without `read_only`"),
        "init_path" => (!settings.init, "without `init`"),
        "healthcheck_mount" => (
            settings.probe_volume().is_none(),
            "unless the healthcheck's program has a directory",
        ),
        "log_opt" => (
            has_no_file && settings.log_opt.0.contains_key("path"),
            "on the path of a log that is no file",
        ),
        "reload_signal" => (settings.no_reload, "with `no_reload`"),
        "converge" => (settings.after.0.is_empty(), "without `after`"),
        _ => return None,
    };
    is_idle.then_some(condition)
}

/// What to do about a setting of `systemd_exec_flags`, if this machine's systemd does not know it.
fn remedy_for_setting(setting: &str, generator: &dyn Generator) -> Option<String> {
    let section = if is_for_unit_section(setting) {
        "Unit"
    } else {
        "Service"
    };
    let sections = generator.known_keys()?;
    if sections.get(section)?.contains_key(setting) {
        return None;
    }
    let known = ["Unit", "Service"]
        .into_iter()
        .filter_map(|it| sections.get(it));
    let mut known = known.flat_map(|keys| keys.keys());
    let meant = known.find(|key| near_miss(setting, [&*key.to_lowercase()].into_iter()).is_some());
    Some(match meant.filter(|meant| *meant != setting) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => "remove it, or put it in a drop-in".to_owned(),
    })
}
