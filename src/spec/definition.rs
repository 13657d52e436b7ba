//! One entry of a step, validated.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::compose::{RestartPolicy, Service};
use super::copies::{OWN_VALUE, file_key};
use super::footprint::Footprint;
use super::options::{Limit, Options};
use super::quadlet::{Keys, PULLING_KEYS, Quadlet, REQUIREMENTS, Role, Runner, differing};
use super::resource::{Resource, ResourceId, ResourceKind};

pub use super::settings::Kind;
use super::settings::Settings;
use super::values::{Origin, When};

/// The original's stop timeout for services.
const DEFAULT_GRACE: Duration = Duration::from_secs(42);

/// One entry of a step: a container, an exec, a handler's action or a resource, with its name and
/// its keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// The name of its file, without the extension.
    pub name: String,
    /// After overrides, and without the config hash variable.
    pub settings: Settings,
    pub spec: Spec,
    /// What it has from a Compose file, beside its settings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<Rc<Service>>,
    /// The config hash that the file itself carries: the original wrote it there.
    pub declared_hash: Option<String>,
    /// The services that `after` leads to, directly or through jobs.
    pub boot_after: Vec<String>,
    /// Those of them that must be healthy first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub boot_healthy: Vec<HealthWait>,
    /// Identifies what the file says, before overrides. A hold lasts until this changes.
    pub file_digest: String,
    /// Whether overrides have changed anything.
    pub overridden: bool,
    /// The keys and variables that overrides have changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overridden_keys: Vec<String>,
    /// The file as a Python literal, in the order written. Kept only for `--legacy-labels`.
    pub as_written: Option<String>,
}

/// What an entry defines. Every reader of files yields one, and it picks the entry's driver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Spec {
    /// A container, an exec or a handler's action, of which the settings say all.
    #[default]
    Settings,
    /// A network, a volume or a secret. No setting is set.
    Resource(Box<Resource>),
    /// A Quadlet unit. The settings only order it, and name its image and its inputs.
    Quadlet(Rc<Quadlet>),
}

/// A service whose health another waits for at boot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HealthWait {
    pub name: String,
    /// How long it has to become healthy. Zero means no limit.
    pub seconds: u64,
}

impl Definition {
    /// What kind of entry this is.
    pub fn kind(&self) -> Kind {
        match &self.spec {
            Spec::Settings => self.settings.kind(),
            Spec::Resource(resource) => resource.id.kind.into(),
            Spec::Quadlet(_) => Kind::Quadlet,
        }
    }

    /// The network, the volume or the secret that it defines.
    pub fn resource(&self) -> Option<&Resource> {
        match &self.spec {
            Spec::Resource(resource) => Some(resource),
            _ => None,
        }
    }

    /// The Quadlet file that it is. Only that format's driver and its reader may ask.
    pub fn quadlet(&self) -> Option<&Quadlet> {
        match &self.spec {
            Spec::Quadlet(quadlet) => Some(quadlet),
            _ => None,
        }
    }

    /// The resource that it defines, if it is one.
    pub fn resource_id(&self) -> Option<&ResourceId> {
        self.resource().map(|resource| &resource.id)
    }

    /// The kind of resource that applying it may create: its own, or copies of its secrets and
    /// files.
    pub fn resource_kind(&self) -> Option<ResourceKind> {
        let has_secrets = !self.settings.secrets.is_empty() || !self.settings.files.0.is_empty();
        let made = self.made_resource().map(|id| id.kind);
        made.or(has_secrets.then_some(ResourceKind::Secret))
    }

    /// Whether it is a job that a timer runs.
    pub fn is_scheduled(&self) -> bool {
        self.settings.schedule.is_some()
    }

    /// Its generated unit, if it is a Quadlet file.
    pub fn runner(&self) -> Option<&Runner> {
        self.quadlet().map(|quadlet| &quadlet.runner)
    }

    /// Whether it is a generated unit that a run only installs.
    pub fn is_on_call(&self) -> bool {
        self.runner()
            .is_some_and(|runner| runner.role == Role::OnCall)
    }

    /// Its image, if a run fetches that.
    pub fn image_to_pull(&self) -> Option<&str> {
        self.image()
            .filter(|_| self.quadlet().is_none_or(Quadlet::is_pulled_ahead))
    }

    /// Whether its own file wants the newest image.
    pub fn asks_for_newer_image(&self) -> bool {
        let by_unit = self.stays_up()
            && self
                .quadlet()
                .is_some_and(|it| it.pulls_at_each_start() && !it.updates_itself());
        by_unit || self.service.as_ref().is_some_and(|it| it.always_pulls)
    }

    /// Whether a Quadlet file would call it by this word, as in `pgdata.volume`.
    pub fn is_called(&self, word: &str) -> bool {
        self.quadlet().is_some_and(|it| it.file_name == word)
    }

    /// When systemd starts it by itself, if it is a service.
    pub fn restart_policy(&self) -> RestartPolicy {
        self.service
            .as_ref()
            .map(|it| it.restart)
            .unwrap_or_default()
    }

    /// The values of variables in its commands and labels, which no output may show.
    pub fn filled_in_values(&self) -> &[String] {
        self.service.as_ref().map_or(&[], |it| &it.hidden)
    }

    /// Whether its mount's source becomes a directory if it is missing.
    pub fn makes_path(&self, path: &str) -> bool {
        self.service
            .as_ref()
            .is_some_and(|it| it.made_paths.iter().any(|made| made == path))
    }

    /// Whether it is a service of either format.
    pub fn stays_up(&self) -> bool {
        self.kind() == Kind::Service
            || self
                .runner()
                .is_some_and(|runner| runner.role == Role::Service)
    }

    /// Whether it has a unit of ours, as a service and a scheduled job do.
    pub fn has_unit(&self) -> bool {
        self.kind() == Kind::Service || self.is_scheduled()
    }

    /// Where each piece of content that it carries comes from, by its name among a revision's
    /// contents.
    pub fn origins(&self) -> Vec<(String, Origin)> {
        let mut origins = Vec::new();
        for (path, file) in &self.settings.files.0 {
            origins.push((file_key(path), file.origin.clone()));
        }
        let value = self.resource().and_then(Resource::origin);
        origins.extend(value.map(|origin| (OWN_VALUE.to_owned(), origin)));
        origins
    }

    /// What it takes and needs of the node.
    pub fn footprint(&self) -> &dyn Footprint {
        match &self.spec {
            Spec::Quadlet(quadlet) => quadlet.as_ref(),
            _ => &self.settings,
        }
    }

    /// The name of its container, if it has one and that is known.
    pub fn container_name(&self) -> Option<&String> {
        match self.runner() {
            Some(runner) => runner.container.as_ref(),
            None => self.is_container().then_some(&self.name),
        }
    }

    /// The name of its unit, if that does not follow from its own name and its flavor.
    pub fn generated_unit(&self) -> Option<&String> {
        self.runner().map(|runner| &runner.unit)
    }

    /// The same, if it is a job.
    pub fn job_unit(&self) -> Option<&String> {
        let job = self.runner().filter(|runner| runner.role == Role::Job);
        job.map(|runner| &runner.unit)
    }

    /// Whether the node reads the user's very file, so that going back rewrites that.
    pub fn is_in_place(&self) -> bool {
        self.quadlet().is_some_and(|it| it.is_in_place)
    }

    /// All that it says beside its settings and its resource.
    pub fn unit_keys(&self) -> Option<Keys> {
        self.quadlet().map(Quadlet::keys)
    }

    /// The resource that it defines or that its unit makes.
    pub fn made_resource(&self) -> Option<ResourceId> {
        let made = self.runner().and_then(Runner::resource_id);
        made.or(self.resource_id().cloned())
    }

    /// Whether its container is in the namespaces of the other's.
    pub fn is_guest_of(&self, other: &Self) -> bool {
        other
            .container_name()
            .is_some_and(|name| match self.quadlet() {
                Some(quadlet) => quadlet.hosts().contains(&name.as_str()),
                None => self.settings.is_guest_of(name),
            })
    }

    /// Whether its unit cannot start without the other's.
    pub fn requires(&self, other: &Self) -> bool {
        self.names(other, &REQUIREMENTS)
    }

    /// Whether a start of its unit starts the other's.
    pub fn starts(&self, other: &Self) -> bool {
        self.names(other, &PULLING_KEYS)
    }

    fn names(&self, other: &Self, keys: &[&str]) -> bool {
        let both = self.quadlet().zip(other.quadlet());
        both.is_some_and(|(own, other)| own.names(other, keys))
    }

    /// Whether it is a generated unit that a boot starts.
    pub fn is_enabled_unit(&self) -> bool {
        self.quadlet().is_some_and(Quadlet::is_enabled)
    }

    /// The networks that it joins, each by its name or by its file's.
    pub fn networks(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::from_iter(self.footprint().needed_networks());
        let files = self.quadlet().into_iter().flat_map(|it| &it.references);
        names.extend(files.filter(|it| it.ends_with(".network")).cloned());
        names
    }

    /// Whether the two have the same variant of [`Spec`].
    pub fn is_like(&self, other: &Self) -> bool {
        discriminant(&self.spec) == discriminant(&other.spec)
    }

    /// The keys and variables in which it differs from an earlier version.
    pub fn differences_from(&self, old: &Self) -> Vec<String> {
        match (&old.spec, &self.spec) {
            (Spec::Resource(old), Spec::Resource(new)) => new.differences(old, true),
            (Spec::Quadlet(old), Spec::Quadlet(new)) => {
                let mut keys = BTreeSet::from_iter(differing(&old.keys(), &new.keys()));
                keys.extend(differing(&old.shape(), &new.shape()));
                Vec::from_iter(keys)
            }
            _ => old.settings.all_differences(&self.settings),
        }
    }

    /// Whether it has a container of its own.
    pub fn is_container(&self) -> bool {
        matches!(self.kind(), Kind::Service | Kind::Job)
    }

    /// Whether it runs something of its own: a container, or a unit of any kind.
    pub fn is_workload(&self) -> bool {
        self.is_container() || self.quadlet().is_some()
    }

    /// Whether it leaves something on the node, which an exec and a handler's action do not.
    pub fn is_removable(&self) -> bool {
        self.is_workload() || self.resource().is_some()
    }

    /// Whether a rollback can return to it. What a job or an exec has done cannot be undone.
    pub fn is_restorable(&self) -> bool {
        let is_lasting = self.runner().is_some_and(|runner| runner.role != Role::Job);
        self.has_unit() || self.resource().is_some() || is_lasting
    }

    /// Whether it runs only when notified.
    pub fn is_handler(&self) -> bool {
        self.settings.handler || !self.settings.listen.is_empty()
    }

    /// Whether it can run after a failure, as a rescue or a clean-up does.
    pub fn is_conditional(&self) -> bool {
        self.settings
            .after
            .0
            .iter()
            .any(|dependency| matches!(dependency.when, When::Failure | When::Always))
    }

    /// The image of its container, if it has one.
    pub fn image(&self) -> Option<&str> {
        if !self.is_workload() {
            return None;
        }
        self.settings.image.as_ref().map(|image| image.0.as_str())
    }

    /// The container that an exec, a restart or a reload acts on.
    pub fn target(&self) -> Option<&str> {
        match self.kind() {
            Kind::Exec => self.settings.command.0.first().map(String::as_str),
            Kind::Restart | Kind::Reload => {
                self.settings.target.as_ref().map(|name| name.0.as_str())
            }
            _ => None,
        }
    }

    /// Whether the definition lets a run go on while the job runs.
    pub fn is_detached(&self) -> bool {
        self.settings.is_detached()
    }

    /// Whether a run waits for this job and checks its exit code.
    pub fn is_awaited(&self, options: &Options) -> bool {
        !self.is_detached() || !options.valid_exit_codes.is_empty()
    }

    /// Whether `code` counts as success. The entry's own codes overrule the step's, which apply
    /// only to jobs.
    pub fn accepts_exit_code(&self, code: i32, options: &Options) -> bool {
        let mut valid = &self.settings.exit_codes;
        if valid.is_empty() && self.kind() == Kind::Job {
            valid = &options.valid_exit_codes;
        }
        if valid.is_empty() {
            return code == 0;
        }
        valid.iter().any(|valid| i32::from(*valid) == code)
    }

    /// The entry's own time limit, or `None` if it has no `timeout` key.
    ///
    /// `timeout: 0` gives `Some(Limit::None)`, which also lifts the run's limit for this entry.
    pub fn timeout(&self) -> Option<Limit> {
        let span = self.settings.timeout?;
        Some(Limit::from_timeout(span.0))
    }

    /// The time between the stop signal and SIGKILL. It is rounded up, so that only an explicit
    /// zero kills without waiting.
    pub fn grace_seconds(&self) -> u64 {
        let grace = self
            .settings
            .stop_grace_period
            .map_or(DEFAULT_GRACE, |span| span.0);
        grace.as_secs_f64().ceil() as u64
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    fn definition(settings: Json) -> Definition {
        Definition {
            settings: serde_json::from_value(settings).unwrap(),
            ..Definition::default()
        }
    }

    #[test]
    fn a_timeout_of_zero_is_no_limit_and_differs_from_none() {
        assert_eq!(definition(json!({})).timeout(), None);
        assert_eq!(
            definition(json!({"timeout": "0s"})).timeout(),
            Some(Limit::None)
        );
        assert_eq!(
            definition(json!({"timeout": 2})).timeout(),
            Some(Limit::After(Duration::from_secs(2)))
        );
    }
}
