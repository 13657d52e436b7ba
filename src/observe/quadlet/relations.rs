//! How Quadlet units bear on each other: which start, stop or write together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::host::unit::UnitState;
use crate::observe::Snapshot;
use crate::spec::definition::Definition;
use crate::spec::footprint::Footprint;
use crate::spec::quadlet::{Form, PULLING_KEYS, Quadlet, Role, named_units};
use crate::spec::values::MountSource;

impl Snapshot {
    /// Whether a generated unit's installed files name another unit, or the file that makes that.
    pub fn names_unit(&self, unit: &str, other: &str) -> bool {
        let mut names = Vec::from_iter(self.quadlets_of(other).map(|it| it.file_name.as_str()));
        names.push(other);
        self.quadlets_of(unit).any(|it| {
            let mut values = it.document_in(&self.quadlet_files).assignments.into_iter();
            values.any(|found| names.iter().any(|name| found.value.contains(name)))
        })
    }

    /// The generated jobs that a start of this unit runs first.
    pub fn required_jobs(&self, unit: &str) -> Vec<String> {
        let mut found = Vec::new();
        for quadlet in self.quadlets_of(unit) {
            let document = quadlet.document_in(&self.quadlet_files);
            let is_named = |job: &Quadlet, key| {
                named_units(&document, &[key], unit, &self.realm)
                    .iter()
                    .any(|it| *it == job.runner.unit || *it == job.file_name)
            };
            let jobs = self.installed_quadlets().filter(|it| {
                it.runner.role == Role::Job && is_named(it, "Requires") && is_named(it, "After")
            });
            found.extend(jobs.map(|it| it.runner.unit.clone()));
        }
        // Each may be known in two versions.
        Vec::from_iter(BTreeSet::from_iter(found))
    }

    /// The services that stop with this unit, and whose stops stop it in turn, directly or through others.
    pub fn bound_up_with(&self, quadlet: &Quadlet) -> BTreeSet<String> {
        let keys = ["Requires", "BindsTo", "Requisite", "PartOf"];
        let reach = |from: &Quadlet| {
            let (mut found, mut pending) = (BTreeSet::new(), from.named_units(&keys));
            while let Some(name) = pending.pop() {
                let named = self
                    .installed_quadlets()
                    .filter(|it| it.runner.unit == name || it.file_name == name);
                for one in named.filter(|it| found.insert(it.runner.unit.clone())) {
                    pending.extend(one.named_units(&keys));
                }
            }
            found
        };
        let mut found = reach(quadlet);
        if !found.remove(&quadlet.runner.unit) {
            return BTreeSet::new();
        }
        found.retain(|unit| {
            self.quadlets_of(unit)
                .any(|it| reach(it).contains(&quadlet.runner.unit))
        });
        found
    }

    /// A unit, with the applied units that its start would start too, directly or through others.
    pub fn started_along(&self, unit: &str) -> BTreeSet<String> {
        let mut found = BTreeSet::from([unit.to_owned()]);
        let mut pending = Vec::from_iter(self.quadlets_of(unit));
        while let Some(one) = pending.pop() {
            let pulled = one.named_units(&PULLING_KEYS);
            for other in self.installed_quadlets() {
                let is_pulled = pulled.contains(&other.runner.unit)
                    || pulled.contains(&other.file_name)
                    || one.references.contains(&other.file_name)
                    || other.starts_with(one);
                if is_pulled && found.insert(other.runner.unit.clone()) {
                    pending.extend(self.quadlets_of(&other.runner.unit));
                }
            }
        }
        found
    }

    /// Whether a job mounts data that a service writes, or names its path in a command on the host. One that only
    /// reads may be moving that data elsewhere.
    pub fn works_on_data_of(&self, job: &Definition, service: &Definition) -> bool {
        let mounts = |it: &Definition| {
            let pod = it.footprint().joined_pod();
            let pods = self
                .installed_quadlets()
                .filter(|it| pod == Some(&it.file_name));
            let mut all = it.footprint().mounts();
            all.extend(pods.flat_map(|it| it.mounts()));
            all
        };
        let on_host = job.quadlet().filter(|it| it.runner.container.is_none());
        let words = on_host.map_or(Vec::new(), |it| {
            it.document_in(&it.files).words("Service", "ExecStart")
        });
        let used = mounts(job);
        let mut written = mounts(service).into_iter().filter(|it| !it.is_read_only());
        service.stays_up()
            && written.any(|data| match (&data.source, data.host_path()) {
                (MountSource::Named(_), _) => used.iter().any(|it| it.source == data.source),
                (_, Some(path)) if is_data(path) => {
                    used.iter().any(|it| it.overlaps(path))
                        || words
                            .iter()
                            .any(|it| it.contains(path.trim_end_matches('/')))
                }
                _ => false,
            })
    }

    /// The generated units whose installed files put them on the network that this unit makes.
    pub fn members_of(&self, unit: &str) -> Vec<String> {
        let mut installed = self.installed_quadlets();
        let network = installed.find(|it| it.form == Form::Network && it.runner.unit == unit);
        self.installed_quadlets()
            .filter(|it| network.is_some_and(|network| it.references.contains(&network.file_name)))
            .map(|it| it.runner.unit.clone())
            .filter(|member| self.names_unit(member, unit))
            .collect()
    }

    /// Adds to the units that stop with this one those whose containers name its container.
    pub fn add_guests(&self, unit: &str, parts: &mut BTreeMap<String, UnitState>) {
        for name in self
            .quadlets_of(unit)
            .filter_map(|it| it.runner.container.as_deref())
        {
            for guest in self
                .installed_quadlets()
                .filter(|it| it.hosts().contains(&name))
            {
                let unit = &guest.runner.unit;
                parts.entry(unit.clone()).or_insert(self.unit(unit).state);
            }
        }
    }

    /// Whether a generated unit's container holds on to another.
    pub fn is_guest(&self, unit: &str) -> bool {
        self.quadlets_of(unit).any(|it| !it.hosts().is_empty())
    }
}

/// Whether a host's path can hold data that lasts, unlike a socket or a device.
fn is_data(path: &str) -> bool {
    let passing = ["/run", "/var/run", "/dev", "/proc", "/sys"];
    !passing.iter().any(|it| Path::new(path).starts_with(it))
}
