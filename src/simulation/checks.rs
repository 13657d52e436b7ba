//! What must hold during a history, and after it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::json;
use similar::TextDiff;

use super::cast::{Author, SERVICES};
use super::neighbour::FAR;
use super::site::{Site, did};
use crate::host::memory::{Action as Call, ContainerView};
use crate::host::unit::{Schedule, UnitState};
use crate::plan::Action;
use crate::render::report::{Report, Verdict};
use crate::render::text;
use crate::spec::blueprint::Blueprint;
use crate::spec::definition::{Definition, Kind};
use crate::spec::revision::{Revision, Variables};
use crate::spec::unit_file;
use crate::state::HoldReason;

/// A unit of the host's own, which stops with `db`.
pub const HOST_UNIT: &str = "agent.service";

/// Somebody else's container.
const STRANGER: &str = "stranger";

/// What tells one version of a service from another: its image's version, its variables and its
/// file.
type Version = (String, Variables, Option<String>);

fn version_of(view: &ContainerView) -> Version {
    (
        view.version.clone(),
        view.environment.clone(),
        view.delivered.get("/conf").cloned(),
    )
}

/// What a run did, and what went wrong in it.
pub fn account(report: &Report) -> String {
    format!("{}\n{}", did(report), text::problems(report))
}

/// Watches a node, and remembers what later checks need.
pub struct Witness {
    /// The IDs of the images that were only staged.
    pub staged: BTreeSet<String>,
    /// For each service: the version that a run last reported as applied, and those seen since.
    versions: BTreeMap<String, BTreeSet<Version>>,
    /// The volume that holds the data of `db`.
    data: Option<String>,
    /// The volumes that services have had.
    volumes: BTreeSet<String>,
}

impl Witness {
    /// Plants what is not ours on the node.
    pub fn new(site: &Site) -> Self {
        let mut revision = Revision::default();
        revision.definition.name = STRANGER.to_owned();
        revision.definition.settings = serde_json::from_value(json!({"image": "app:1"})).unwrap();
        let realm = site.node.realm();
        let blueprint = Blueprint::new(&revision, STRANGER, &realm);
        site.node
            .plant_container(&blueprint, BTreeMap::new())
            .unwrap();
        site.node.podman_start(STRANGER);
        let unit = format!("[Unit]\nPartOf={}\n", site.unit_of("db"));
        site.node.plant_unit(HOST_UNIT, &unit).unwrap();
        Self {
            staged: BTreeSet::new(),
            versions: BTreeMap::new(),
            data: None,
            volumes: BTreeSet::new(),
        }
    }

    /// The changes that runs have made since this was last asked, as text. None was to the
    /// stranger.
    pub fn take_calls(&self, site: &Site) -> String {
        let mut text = String::new();
        for call in site.node.take_calls() {
            assert_ne!(call.subject, STRANGER, "{call:?}");
            if call.subject == HOST_UNIT {
                assert!(matches!(call.action, Call::StartUnit | Call::ForgetFailure));
            }
            text += &format!("{:?} {}, ", call.action, call.subject);
        }
        text
    }

    /// Checks what must hold at every moment.
    pub fn look(&mut self, site: &Site, author: &Author) {
        let node = &site.node;
        assert_eq!(node.overlaps(), BTreeSet::new(), "two copies ran at once");
        assert!(
            self.volumes.is_subset(&node.volumes()),
            "a volume was deleted"
        );
        for hold in site.state().holds.values().flatten() {
            let is_blamed = hold.reason == HoldReason::RolledBack;
            assert!(
                !is_blamed || author.deserves(hold),
                "a sound update of {} was blamed",
                hold.name
            );
        }
        for view in node.containers().values() {
            let name = view.container.base_name().to_owned();
            assert!(
                !self.staged.contains(&view.container.image_id),
                "{name} has a staged image"
            );
            if SERVICES.contains(&name.as_str()) {
                let versions = self.versions.entry(name).or_default();
                versions.insert(version_of(view));
            }
        }
        if let Some(db) = node.container("db").filter(|db| db.starts > 0) {
            self.volumes.extend(db.volumes.values().cloned());
            let data = db.volumes.get("/data");
            if author.has_kept_data && self.data.is_some() {
                assert_eq!(data, self.data.as_ref(), "db has lost its data");
            }
        }
    }

    /// Takes note of what a run says that it has applied, and checks that this is on disk.
    pub fn after_report(&mut self, site: &Site, report: &Report) {
        for entry in &report.entries {
            if !matches!(
                entry.action,
                Action::Create | Action::Replace | Action::Undo
            ) || !entry.changed
            {
                continue;
            }
            let Some(view) = site.node.container(&entry.name) else {
                // Somebody has removed it before its version could be seen.
                self.versions.remove(&entry.name);
                continue;
            };
            if entry.result != Verdict::Ok || report.failed() {
                continue;
            }
            assert!(view.is_on_disk, "{} is done, and not on disk", entry.name);
            let versions = BTreeSet::from([version_of(&view)]);
            self.versions.insert(entry.name.clone(), versions);
            if entry.name == "db" && self.data.is_none() {
                self.data = view.volumes.get("/data").cloned();
            }
        }
    }

    /// Healing makes nothing that is older than what was applied, or that never was.
    pub fn after_healing(&self, site: &Site, before: &BTreeMap<String, ContainerView>) {
        let old_ids: BTreeSet<&String> = before.values().map(|old| &old.container.id).collect();
        let state = site.state();
        for view in site.node.containers().values() {
            let name = view.container.base_name();
            if old_ids.contains(&view.container.id) || !SERVICES.contains(&name) {
                continue;
            }
            // A killed run's create may have ended only now.
            let is_recorded = state
                .service(name)
                .is_some_and(|record| record.container_id == view.container.id);
            let version = version_of(view);
            let allowed = self.versions.get(name);
            if is_recorded && let Some(allowed) = allowed {
                assert!(
                    allowed.contains(&version),
                    "{name} is healed as {version:?}"
                );
            }
        }
    }

    /// With sound files, one run converges, as `status` and a check have said, and a second changes
    /// nothing.
    pub async fn conclude(&mut self, site: &Site, author: &Author, story: &mut Vec<String>) {
        tokio::time::sleep(Duration::from_secs(15)).await;
        site.options.borrow_mut().concurrency = 1;
        // A check assumes that an unfinished update will pass its gate.
        let is_predictable = !author.has_erred() || site.state().transactions.is_empty();
        let status = site.status().await;
        let planned = site.check().await;
        assert_eq!(self.take_calls(site), "", "looking has changed something");

        let report = site.apply().await;
        story.push(format!("apply: {}", self.take_calls(site)));
        story.push(account(&report));
        assert!(!report.failed(), "the last run has failed");
        assert_eq!(
            status.has_drift(),
            report.changed() || !status.queued_handlers.is_empty()
        );
        if is_predictable {
            let planned = commands(&planned);
            let done = commands(&report);
            let diff = TextDiff::from_lines(&planned, &done);
            assert!(
                planned == done,
                "the check was wrong:\n{}",
                diff.unified_diff()
            );
        }
        self.after_report(site, &report);

        tokio::time::sleep(Duration::from_secs(2)).await;
        let again = site.apply().await;
        story.push(account(&again));
        assert_eq!(did(&again), "", "a second run has more to do");
        let mut calls = site.node.take_calls();
        // A job that removes itself leaves its copy of a secret for the next run.
        calls.retain(|call| {
            !(call.action == Call::RemoveResource && call.subject.starts_with("cm-copy"))
        });
        let mut actions = calls.iter().map(|call| call.action);
        let is_restless =
            actions.any(|action| !matches!(action, Call::WriteFile | Call::RemoveFile));
        assert!(
            !is_restless,
            "a second run has changed something: {calls:?}"
        );
        self.check_node(site);
    }

    /// The node has what the files define, and nothing else of ours.
    fn check_node(&self, site: &Site) {
        let state = site.state();
        assert!(state.transactions.is_empty() && state.owed_starts.is_empty());
        assert!(state.notifications.is_empty(), "a handler is still queued");
        let mut containers = site.node.containers();
        let mut units = site.node.units();
        containers.remove(STRANGER);
        containers.remove(FAR);
        units.remove(&site.options.borrow().flavor().unit(FAR));
        let host_unit = units.remove(HOST_UNIT).unwrap();
        // It restarts whenever `db` does, and so a crash loop takes it to its start limit.
        if host_unit.state != UnitState::Failed {
            let state = host_unit.state;
            assert_eq!(state, UnitState::Active, "the host's unit is down");
        }
        if site.is_quadlet {
            return check_quadlets(site, containers);
        }
        check_resources(site);
        let flavor = site.options.borrow().flavor();
        for definition in site.definitions() {
            let name = &definition.name;
            if definition.is_container() {
                check_container(&definition, containers.remove(name));
            }
            if definition.is_scheduled() {
                let files = unit_file::render_schedule(&definition, flavor, &site.node.realm());
                let unit = units.remove(&flavor.unit(name)).unwrap();
                assert_eq!(unit.schedule, Some(Schedule::in_effect(files)));
                assert!(unit.text.is_none() && !unit.enabled, "{name}: {unit:?}");
            }
            if definition.kind() == Kind::Service {
                let unit = units.remove(&flavor.unit(name)).unwrap();
                assert_eq!(
                    unit.text,
                    Some(unit_file::render(&definition, flavor, &site.node.realm()))
                );
                assert!(
                    unit.enabled && unit.state == UnitState::Active,
                    "{name}: {unit:?}"
                );
                assert_eq!(unit.socket, unit_file::socket::render(&definition, flavor));
                assert!(unit.saved_copy.is_none(), "{name} has a saved unit");
            }
        }
        assert_eq!(
            Vec::from_iter(containers.keys()),
            [""; 0],
            "containers are left over"
        );
        assert_eq!(Vec::from_iter(units.keys()), [""; 0], "units are left over");
    }
}

/// The node has just these files, and runs what they say.
fn check_quadlets(site: &Site, mut containers: BTreeMap<String, ContainerView>) {
    let installed = site.node.quadlet_files().into_iter();
    let texts = BTreeMap::from_iter(installed.map(|(path, file)| (path, file.content.text())));
    assert_eq!(texts, *site.quadlets.borrow());
    for definition in site.definitions() {
        if let Some(network) = definition.resource() {
            assert_eq!(
                site.node.resources()[&network.id].resource.subnet,
                network.subnet
            );
        }
        if definition.kind() == Kind::Service {
            check_container(&definition, containers.remove(&definition.name));
        }
    }
    assert_eq!(
        Vec::from_iter(containers.keys()),
        [""; 0],
        "containers are left over"
    );
}

/// The resources are as defined, their users have them, and no copy of a secret is left over.
fn check_resources(site: &Site) {
    let mut resources = site.node.resources();
    resources.retain(|id, _| !id.name.starts_with(FAR));
    let mut token = None;
    for wanted in site
        .definitions()
        .into_iter()
        .filter_map(|one| one.resource().cloned())
    {
        let found = resources.remove(&wanted.id).unwrap();
        assert_eq!(wanted.differences(&found.resource, true), [""; 0]);
        assert_eq!(found.content, wanted.value);
        token = token.or(wanted.value.map(|value| value.text()));
    }
    let mut needed = BTreeSet::new();
    for definition in site.definitions() {
        let name = &definition.name;
        let Some(found) = site.node.container(name) else {
            continue;
        };
        needed.extend(found.container.labels.copies.clone());
        if definition.is_handler() || definition.is_conditional() {
            continue;
        }
        let settings = &definition.settings;
        assert_eq!(
            found.container.networks,
            Vec::from_iter(settings.networks().cloned()),
            "the networks of {name}"
        );
        if !settings.secrets.is_empty() && found.starts > 0 {
            assert_eq!(
                found.delivered.get("token"),
                token.as_ref(),
                "the secret of {name}"
            );
        }
        assert_eq!(
            found.delivered.contains_key("/conf"),
            !settings.files.0.is_empty()
        );
    }
    let copies = BTreeSet::from_iter(resources.into_keys().map(|id| id.name));
    assert!(copies.is_subset(&needed), "a resource is left over");
}

fn check_container(definition: &Definition, found: Option<ContainerView>) {
    let name = &definition.name;
    if definition.is_handler() || definition.is_conditional() {
        let is_live = found.is_some_and(|found| found.container.is_live());
        return assert!(!is_live, "{name} runs uncalled");
    }
    if definition.settings.remove {
        return assert!(found.is_none(), "{name} has not been removed");
    }
    let found = found.unwrap_or_else(|| panic!("there is no {name}"));
    let wanted = definition.settings.environment.0.get("VERSION");
    assert_eq!(
        found.environment.get("VERSION"),
        wanted,
        "{name} is outdated"
    );
    assert_eq!(
        found.container.is_running(),
        definition.kind() == Kind::Service,
        "{name}"
    );
    assert!(!found.is_cut_off, "{name} is cut off from its owner");
}

/// Each entry that changes something, with its commands.
fn commands(report: &Report) -> String {
    let mut text = String::new();
    let mut has_recovered = false;
    let mut entries = Vec::from_iter(report.entries.iter().filter(|entry| entry.changed));
    // Recoveries are reported as their probations end, side by side.
    let recoveries = entries
        .iter()
        .take_while(|it| it.action == Action::Recover)
        .count();
    entries[..recoveries].sort_by_key(|it| &it.name);
    for entry in entries {
        has_recovered |= entry.action == Action::Recover;
        text += &format!("{}:{}\n", entry.name, entry.action);
        for command in &entry.commands {
            // A gate depends on how healthy a container is that the recovery has only just started.
            if !(has_recovered && command.starts_with('#')) {
                text += &format!("  {command}\n");
            }
        }
    }
    text
}
