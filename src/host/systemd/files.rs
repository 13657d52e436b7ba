//! What the unit directories hold. Reading them is much quicker than asking systemd unit by unit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::compat::flavor::is_container_unit;
use crate::host::atomic::names_in;
use crate::host::lock::RUNTIME_DIR;
use crate::host::unit::Unit;
use crate::host::{Error, Result};
use crate::spec::names::OLD_TWIN;

pub const UNIT_DIR: &str = "/etc/systemd/system";

/// The directories that systemd searches before ours.
const OUTRANKING_DIRS: [&str; 4] = [
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/run/systemd/transient",
    "/run/systemd/generator.early",
];

#[derive(Clone, Debug, Default)]
pub struct UnitFiles {
    pub units: BTreeMap<String, Unit>,
    /// The IDs of the containers whose scopes have our drop-in.
    pub ordered_scopes: BTreeSet<String>,
}

pub fn path(name: &str) -> PathBuf {
    Path::new(UNIT_DIR).join(name)
}

pub fn saved_path(unit: &str) -> PathBuf {
    path(&format!("{unit}{OLD_TWIN}"))
}

pub fn enabling_link(unit: &str) -> PathBuf {
    path("multi-user.target.wants").join(unit)
}

pub fn scope_drop_in(container_id: &str) -> PathBuf {
    path(&format!(
        "libpod-{container_id}.scope.d/container-manage.conf"
    ))
}

/// The timer and service that ran a unit's healthcheck before Podman could.
pub fn legacy_healthcheck(unit: &str) -> [String; 2] {
    ["timer", "service"]
        .map(|kind| format!("{}_healthcheck.{kind}", unit.trim_end_matches(".service")))
}

/// Exists from before a unit file changes until systemd has reloaded, so that a killed run's reload is not forgotten.
pub fn reload_marker() -> PathBuf {
    Path::new(RUNTIME_DIR).join("reload-pending")
}

pub fn read() -> Result<UnitFiles> {
    let mut found = UnitFiles::default();
    for name in names_in(Path::new(UNIT_DIR))? {
        if is_container_unit(&name) {
            let path = path(&name);
            let unit = found.units.entry(name).or_default();
            unit.masked = fs::read_link(&path).is_ok_and(|target| target == Path::new("/dev/null"));
            unit.text = match fs::read(&path) {
                Ok(bytes) => {
                    Some(String::from_utf8_lossy(&bytes).into_owned()).filter(|_| !unit.masked)
                }
                Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => None,
                Err(cause) => return Err(Error::file("read", &path, cause)),
            };
        } else if let Some(unit) = name
            .strip_suffix(OLD_TWIN)
            .filter(|unit| is_container_unit(unit))
        {
            found
                .units
                .entry(unit.to_owned())
                .or_default()
                .has_saved_copy = true;
        } else if let Some(unit) = name
            .strip_suffix("_healthcheck.timer")
            .map(|stem| format!("{stem}.service"))
        {
            if is_container_unit(&unit) {
                found.units.entry(unit).or_default().has_legacy_timer = true;
            }
        } else if let Some(id) = name
            .strip_prefix("libpod-")
            .and_then(|rest| rest.strip_suffix(".scope.d"))
        {
            found
                .ordered_scopes
                .extend(scope_drop_in(id).exists().then(|| id.to_owned()));
        }
    }
    for name in names_in(&enabling_link(""))?
        .into_iter()
        .filter(|name| is_container_unit(name))
    {
        found.units.entry(name).or_default().enabled = true;
    }
    for dir in OUTRANKING_DIRS.map(Path::new) {
        for name in names_in(dir)?
            .into_iter()
            .filter(|name| is_container_unit(name))
        {
            found.units.entry(name).or_default().outranked_by = Some(dir.join(&name));
        }
    }
    Ok(found)
}
