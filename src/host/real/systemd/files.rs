//! What the unit directories hold. Reading them is much quicker than asking systemd unit by unit.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::sockets::decoy_text;
use super::timers::TIMERS_TARGET;
use crate::compat::flavor::is_container_unit;
use crate::compat::timers::{legacy_healthcheck, unit_checked_by};
use crate::host::Result;
use crate::host::init::Units;
use crate::host::real::atomic::{self, names_in};
use crate::host::unit::{SavedCopy, Schedule, Unit};
use crate::spec::names::{PREVIOUS_SUFFIX, socket_of, timer_of};
use crate::spec::realm::Realm;
use crate::spec::unit_file::socket::decoy_of;
use crate::spec::unit_file::{ScheduleFiles, is_for_schedule, is_ours};

/// The directories of a realm's units and Quadlet files.
pub struct UnitDirs {
    pub realm: Rc<Realm>,
}

impl UnitDirs {
    /// Where a unit's file is.
    pub fn path(&self, unit: &str) -> PathBuf {
        Path::new(&self.realm.unit_dir).join(unit)
    }

    /// Where a unit's file is kept for a rollback.
    pub fn saved_path(&self, unit: &str) -> PathBuf {
        self.path(&format!("{unit}{PREVIOUS_SUFFIX}"))
    }

    /// The directory of links to the units that a unit requires.
    pub fn requires_dir(&self, unit: &str) -> PathBuf {
        self.path(&format!("{unit}.requires"))
    }

    /// The link that has a target start a unit.
    pub fn wants_link(&self, target: &str, unit: &str) -> PathBuf {
        Path::new(&self.realm.wants_dir(target)).join(unit)
    }

    /// The link that has a unit start at boot.
    pub fn enabling_link(&self, unit: &str) -> PathBuf {
        self.wants_link(self.realm.boot_target, unit)
    }

    /// The drop-in that keeps a unit from starting.
    pub fn keep_down_drop_in(&self, unit: &str) -> PathBuf {
        self.path(&format!("{unit}.d"))
            .join("container-manage-stopped.conf")
    }

    /// The drop-in that lets go of a container's kept addresses.
    pub fn address_drop_in(&self, unit: &str) -> PathBuf {
        self.path(&format!("{unit}.d"))
            .join("container-manage-addresses.conf")
    }

    /// The drop-in that gives a container its stored config inputs before it starts.
    pub fn inputs_drop_in(&self, unit: &str) -> PathBuf {
        self.path(&format!("{unit}.d"))
            .join("container-manage-restore.conf")
    }

    /// Our drop-in for the scope that a container's processes run in.
    pub fn scope_drop_in(&self, container_id: &str) -> PathBuf {
        self.path(&format!("libpod-{container_id}.scope.d"))
            .join("container-manage.conf")
    }

    /// What the files say of every unit that has a flavor's prefix.
    pub fn read_all(&self) -> Result<Units> {
        let mut found = Units::default();
        let mut names = BTreeSet::new();
        for name in names_in(Path::new(&self.realm.unit_dir))? {
            if let Some(id) = container_of_scope_dir(&name) {
                if self.scope_drop_in(id).exists() {
                    found.ordered_scopes.insert(id.to_owned());
                }
            } else if let Some(unit) = name.strip_suffix(PREVIOUS_SUFFIX) {
                names.insert(unit.to_owned());
            } else if let Some(stem) = name.strip_suffix(".socket") {
                names.insert(format!("{stem}.service"));
            } else if let Some(stem) = name.strip_suffix(".timer") {
                names.insert(unit_checked_by(&name).unwrap_or(format!("{stem}.service")));
            } else {
                names.insert(name);
            }
        }
        let enabled_dir = self.realm.wants_dir(self.realm.boot_target);
        for dir in self.realm.outranking_unit_dirs.iter().chain([&enabled_dir]) {
            names.extend(names_in(Path::new(dir))?);
        }
        for name in names {
            if is_container_unit(&name) {
                let unit = self.read(&name)?;
                found.units.insert(name, unit);
            }
        }
        Ok(found)
    }

    /// A package's file for a unit, which a generated unit or one of ours would hide.
    pub fn packaged(&self, unit: &str) -> Option<PathBuf> {
        let instance = if self.realm.is_rootless() {
            "user"
        } else {
            "system"
        };
        let paths = ["/usr/local/lib", "/usr/lib"]
            .map(|top| PathBuf::from(format!("{top}/systemd/{instance}/{unit}")));
        paths.into_iter().find(|path| path.is_file())
    }

    /// What the files say of one unit.
    pub fn read(&self, unit: &str) -> Result<Unit> {
        let file = self.path(unit);
        let masked = fs::read_link(&file).is_ok_and(|target| target == Path::new("/dev/null"));
        let mut text = if masked { None } else { read_text(&file)? };
        let schedule = self.read_schedule(unit, text.take_if(|text| is_for_schedule(text)))?;
        let [timer, _] = legacy_healthcheck(unit);
        let outranked_by = self
            .realm
            .outranking_unit_dirs
            .iter()
            .map(|dir| Path::new(dir).join(unit))
            .find(|other| is_present(other));
        Ok(Unit {
            text,
            enabled: is_present(&self.enabling_link(unit)),
            masked,
            outranked_by,
            has_legacy_timer: is_present(&self.path(&timer)),
            schedule,
            socket: self.read_socket(unit)?,
            is_kept_down: is_present(&self.keep_down_drop_in(unit)),
            saved_copy: read_text(&self.saved_path(unit))?.map(SavedCopy::from_content),
            ..Unit::default()
        })
    }

    /// `service` is the text of the unit's own file, if that is a scheduled job's.
    fn read_schedule(&self, unit: &str, service: Option<String>) -> Result<Option<Schedule>> {
        let name = timer_of(unit);
        let timer = read_text(&self.path(&name))?.filter(|text| is_for_schedule(text));
        if service.is_none() && timer.is_none() {
            return Ok(None);
        }
        Ok(Some(Schedule {
            files: ScheduleFiles {
                service: service.unwrap_or_default(),
                timer: timer.unwrap_or_default(),
            },
            is_enabled: is_present(&self.wants_link(TIMERS_TARGET, &name)),
            is_waiting: false,
        }))
    }

    /// A socket that is not ours, such as one beside a Quadlet file, has no decoy.
    fn read_socket(&self, unit: &str) -> Result<Option<String>> {
        let text = read_text(&self.path(&socket_of(unit)))?.filter(|text| is_ours(text));
        let decoy = self.path(&decoy_of(unit));
        Ok(match text {
            Some(text) if has_text(&decoy, &decoy_text(unit)) => Some(text),
            None if !is_present(&decoy) => None,
            _ => Some(String::new()),
        })
    }
}

fn read_text(path: &Path) -> Result<Option<String>> {
    let bytes = atomic::read(path)?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

/// Whether a file exists with exactly this text.
pub fn has_text(path: &Path, text: &str) -> bool {
    fs::read(path).is_ok_and(|found| found == text.as_bytes())
}

/// A link counts even if it leads nowhere.
fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn container_of_scope_dir(name: &str) -> Option<&str> {
    name.strip_prefix("libpod-")?.strip_suffix(".scope.d")
}
