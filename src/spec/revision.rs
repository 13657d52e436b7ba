//! An entry with everything that it refers to resolved.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::copies::{FILE_PREFIX, secret_key};
use super::definition::{Definition, Kind};
use super::fingerprint::{fingerprint, sha256};
use super::names::label;
use super::options::Options;
use super::realm::Realm;
use super::resource::Resource;
use super::step::Step;
use super::values::{Mount, Sensitive};
use crate::compat::config_hash::EdpmRelease;
use crate::compat::flavor::{Flavor, FlavorName};

/// Environment variables, by name.
pub type Variables = BTreeMap<String, String>;

/// The name among a fingerprint's digests that says that the probe was left out.
pub const HEALTHCHECK_DISABLED: &str = "--healthcheck-disabled";

/// One version of an entry. It is enough to make the same container again when the files have
/// changed and the image's tag has moved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    /// The step that it belongs to.
    pub config_id: String,
    /// That step's directory.
    pub dir: PathBuf,
    pub definition: Definition,
    pub fingerprint: String,
    /// The digests of its env files and watched paths, which the fingerprint covers.
    pub digests: BTreeMap<String, String>,
    pub config_hash: Option<String>,
    /// Whether that hash was computed from the files, and not taken over from a container.
    pub is_hash_computed: bool,
    /// Empty while the node does not have the image.
    pub image_id: String,
    /// What its env files set. `None` if they could not be read, or are not on record.
    pub file_environment: Option<Variables>,
    /// The version of each of its secrets that the engine had, by name.
    pub secrets: BTreeMap<String, String>,
    /// The content of its `files` and the values of its declared secrets, under the names that
    /// [`copies`](super::copies) gives them.
    pub contents: BTreeMap<String, Sensitive>,
    /// Whether it was stored in an earlier format, by a release that read definitions less fully.
    /// Only the migrations ask.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_migrated: bool,
    pub conventions: Conventions,
    /// The handlers that a change to it notifies.
    pub handlers: Vec<Handler>,
}

/// The options of a run that are built into a container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conventions {
    pub flavor: FlavorName,
    pub edpm_release: EdpmRelease,
    pub log_path: PathBuf,
    pub log_max_size: Option<i64>,
    pub healthcheck_disabled: bool,
    pub keeps_legacy_timers: bool,
    /// Whether a run waits for the job. If none does, Podman enforces its `timeout` and `remove`.
    pub is_awaited: bool,
}

/// A handler, as the entries that notify it know it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handler {
    pub name: String,
    /// Whether it restarts or reloads a service, which a rollback calls for too.
    pub follows_restarts: bool,
    /// Its definition, if it does. A rollback has no file to read that from.
    pub definition: Option<Rc<Definition>>,
}

impl Handler {
    fn new(handler: &Definition) -> Self {
        let follows_restarts = matches!(handler.kind(), Kind::Restart | Kind::Reload);
        Self {
            name: handler.name.clone(),
            follows_restarts,
            definition: follows_restarts.then(|| Rc::new(handler.clone())),
        }
    }
}

impl Conventions {
    /// What these options build into this definition's container.
    pub fn new(definition: &Definition, options: &Options) -> Self {
        Self {
            flavor: options.flavor,
            edpm_release: options.edpm_release,
            log_path: options.log_path.clone(),
            log_max_size: options.log_max_size,
            healthcheck_disabled: options.healthcheck_disabled,
            keeps_legacy_timers: options.keep_legacy_timers || options.healthcheck_disabled,
            is_awaited: definition.is_awaited(options),
        }
    }
}

impl Revision {
    /// The part of a revision that needs no look at the node or its files.
    pub fn unresolved(step: &Step, definition: &Definition) -> Self {
        let handlers = step.handlers_notified_by(definition).map(Handler::new);
        Self {
            config_id: step.config_id.clone(),
            dir: step.dir.clone(),
            definition: definition.clone(),

            conventions: Conventions::new(definition, &step.options),
            handlers: handlers.collect(),
            ..Self::default()
        }
    }

    /// The fingerprint of what it holds. `fingerprint` differs if it was kept through a migration.
    pub fn computed_fingerprint(&self) -> String {
        fingerprint(&self.definition, &self.digests, self.config_hash.as_deref())
    }

    /// The digest of all that tells it from another revision of its entry, hidden values included.
    /// It is neither stored nor shown.
    pub fn version(&self) -> String {
        self.version_under(&self.config_id)
    }

    /// The same, had the step with this `config_id` applied it.
    pub fn version_under(&self, config_id: &str) -> String {
        let definition = &self.definition;
        let mut contents = BTreeMap::new();
        for (name, content) in &self.contents {
            contents.insert(name, sha256(&content.0));
        }
        // A secret that is made again with the same value is the same.
        let mut secrets = self.secrets.clone();
        secrets.retain(|name, _| !self.contents.contains_key(&secret_key(name)));
        let parts = json!([
            config_id,
            self.conventions.flavor,
            self.fingerprint,
            self.image_id,
            definition.settings,
            definition.boot_after,
            definition.unit_keys(),
            contents,
            secrets,
        ]);
        sha256(parts.to_string())
    }

    /// Whether a rollback can return to it. What a job or an exec has done cannot be undone.
    pub fn is_restorable(&self) -> bool {
        self.definition.is_restorable()
    }

    /// The entry's name, which is also its container's.
    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// What kind of entry it is.
    pub fn kind(&self) -> Kind {
        self.definition.kind()
    }

    /// The flavor whose labels and unit names it has.
    pub fn flavor(&self) -> &'static Flavor {
        self.conventions.flavor.table()
    }

    /// The name that its unit has, if it has one.
    pub fn unit(&self) -> String {
        match self.definition.generated_unit() {
            Some(unit) => unit.clone(),
            None => self.flavor().unit(self.name()),
        }
    }

    /// The PID file of a container that is made from it now.
    pub fn pid_file(&self, realm: &Realm) -> String {
        realm.pid_file(self.name(), self.flavor())
    }

    /// Whether it is a job that no run waits for.
    pub fn is_unattended_job(&self) -> bool {
        self.kind() == Kind::Job && !self.conventions.is_awaited
    }

    /// Whether Podman removes its container, with its anonymous volumes, as soon as it ends.
    pub fn removes_itself(&self) -> bool {
        self.definition.settings.remove && self.is_unattended_job()
    }

    /// The labels that mark its container or its resource as managed.
    pub fn management_labels(&self) -> BTreeMap<String, String> {
        let labels = [
            (label::CONFIG_ID, self.config_id.clone()),
            (label::CONTAINER_NAME, self.name().to_owned()),
            (label::MANAGED_BY, self.flavor().managed_by.to_owned()),
            (label::CONFIG_DATA, self.fingerprint.clone()),
            (label::CONFIG_DIR, self.dir.display().to_string()),
        ];
        labels.map(|(key, value)| (key.to_owned(), value)).into()
    }

    /// Its resource as the engine is to have it, with those labels.
    pub fn labelled_resource(&self) -> Option<Resource> {
        let mut resource = self.definition.resource().cloned()?;
        resource.labels.0.extend(self.management_labels());
        resource.file = None;
        resource.value = None;
        Some(resource)
    }

    /// The values of its variables and secrets, which no output may show.
    pub fn hidden_values(&self) -> Vec<String> {
        let mut values = Vec::from_iter(self.environment().into_values());
        let contents = self.contents.iter();
        let secrets = contents.filter(|(key, _)| !key.starts_with(FILE_PREFIX));
        values.extend(secrets.map(|(_, value)| value.text()));
        values.extend(self.definition.footprint().variable_values());
        values.extend_from_slice(self.definition.filled_in_values());
        values
    }

    /// The watched paths that its container only reads, each with its digest. They are stored, so
    /// that this version can have them again as they were.
    pub fn config_inputs(&self) -> Vec<(&str, &String)> {
        let settings = &self.definition.settings;
        let mut found = Vec::new();
        for path in settings
            .watch
            .iter()
            .map(|it| it.0.as_str())
            // A generated job runs again whenever a unit that requires it starts.
            .filter(|_| {
                self.definition.is_workload()
                    && (self.is_restorable() || self.definition.generated_unit().is_some())
            })
        {
            let mut mounts = self.definition.footprint().mounts();
            mounts.retain(|mount| mount.overlaps(path));
            let is_used = mounts.iter().any(Mount::is_read_only);
            // Data that is mounted from within it is not taken from the copy.
            mounts.retain(|mount| {
                mount
                    .host_path()
                    .is_some_and(|source| Path::new(path).starts_with(source))
            });
            // systemd and Podman read a generated unit's files themselves, whatever its container can do with them.
            if (is_used && mounts.iter().all(Mount::is_read_only))
                || self.definition.generated_unit().is_some()
            {
                found.extend(
                    self.digests
                        .get(&format!("watch {path}"))
                        .map(|digest| (path, digest)),
                );
            }
        }
        found
    }

    /// The digests of the files that it reads, under names that are the same for all who read them.
    pub fn read_files(&self) -> BTreeMap<String, String> {
        let mut found = self.digests.clone();
        found.retain(|name, _| name.starts_with("env_file ") || name.starts_with("watch "));
        found.extend(self.definition.footprint().carried_files(self.name()));
        found
    }

    /// Those of them that another version reads with other content.
    pub fn read_files_unlike(&self, other: &Self) -> BTreeSet<(String, String)> {
        let theirs = other.read_files();
        let own = self.read_files().into_iter();
        own.filter(|(name, digest)| theirs.get(name).is_some_and(|it| it != digest))
            .collect()
    }

    /// Whether it reads one of these files, with the very content.
    pub fn reads_any(&self, files: &BTreeSet<(String, String)>) -> bool {
        !files.is_empty() && self.read_files().into_iter().any(|it| files.contains(&it))
    }

    /// The variables that its container or its command gets.
    pub fn environment(&self) -> Variables {
        let mut environment = self.file_environment.clone().unwrap_or_default();
        environment.extend(self.definition.settings.environment.0.clone());
        if let Some(hash) = &self.config_hash {
            environment.insert(self.flavor().hash_variable.to_owned(), hash.clone());
        }
        environment
    }
}
