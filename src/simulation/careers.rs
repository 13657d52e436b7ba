//! Random careers of one stack: releases that work, fail or are killed, and rollbacks among them. They
//! are judged as an operator would, by a list of the releases that were seen to work, and never by
//! what is stored. `SIMULATION_SEED=N` tells one alone.

use std::path::PathBuf;
use std::time::Duration;

use chrono::{DateTime, Utc};
use fastrand::Rng;
use serde_json::json;
use tokio::time::sleep;

use super::histories::{tell_shard, within_limit};
use super::neighbour;
use super::site::{Site, caller, did, job, order, release};
use crate::execute::rollback::Order;
use crate::host::memory::{Fault, Process};
use crate::pipeline::supervise::{DaemonMode, Supervisor};
use crate::plan::rollback::ReturnTo;
use crate::render::report::{Report, View};
use crate::state::stacks::StackName;
use crate::state::{FrontEnd, HoldReason};

const CAREERS: u64 = 32;

/// The version of each service, and the password.
#[derive(Clone, Debug, Default, PartialEq)]
struct Release {
    versions: [u32; 3],
    password: u32,
    /// Whether the second service has its other name.
    is_renamed: bool,
}

impl Release {
    fn names(&self) -> [&'static str; 3] {
        ["db", if self.is_renamed { "site" } else { "web" }, "proxy"]
    }
}

/// Where a run has left the node.
#[derive(Debug)]
struct Stage {
    release: Release,
    /// The services that were not as their files said.
    lagging: Vec<usize>,
    /// Whether an `apply` has said that it worked. A rollback may pass over any other.
    is_good: bool,
    /// Whether a rollback has returned to it.
    is_chosen: bool,
}

/// What is wrong with the files.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    DiesAtOnce(usize),
    DiesLater(usize),
    JobFails,
}

/// What the latest command was, to an operator who now says `rollback`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Latest {
    /// It has worked, so the node is to go one release further back.
    Success,
    /// It has failed, so the node is to be on the newest good release.
    Failure,
    /// It was killed or unattended, and may have done nothing. Either is right.
    Unknown,
}

struct Career<'a> {
    random: Rng,
    site: &'a Site,
    neighbour: Option<Site>,
    story: &'a mut Vec<String>,
    files: Release,
    flaw: Option<Flaw>,
    serial: u32,
    /// From the oldest on.
    past: Vec<Stage>,
    latest: Latest,
    /// When the latest run began.
    began: DateTime<Utc>,
}

impl Career<'_> {
    async fn unfold(&mut self) {
        self.write_files();
        self.site.converge().await;
        self.reach(true);
        for _ in 0..self.random.u32(3..=8) {
            sleep(Duration::from_secs(1)).await;
            match self.random.u32(0..12) {
                0..=3 => self.apply().await,
                4 | 5 => self.apply_and_kill().await,
                6 => self.let_the_daemon_apply().await,
                7 => self.update_the_neighbour().await,
                8 => self.roll_back(true).await,
                _ => self.roll_back(false).await,
            }
        }
        self.roll_back(false).await;
    }

    /// Writes the next release, or now and then leaves the files as they are.
    fn edit(&mut self) {
        if self.random.u32(0..6) == 0 {
            return;
        }
        self.serial += 1;
        let mended = self.flaw.take();
        self.flaw = match self.random.u32(0..8) {
            0 => Some(Flaw::DiesAtOnce(self.random.usize(0..3))),
            1 | 2 => Some(Flaw::DiesLater(self.random.usize(0..3))),
            3 => Some(Flaw::JobFails),
            _ => None,
        };
        for (index, version) in self.files.versions.iter_mut().enumerate() {
            let is_its = |flaw| matches!(flaw, Some(Flaw::DiesAtOnce(it) | Flaw::DiesLater(it)) if it == index);
            if self.random.bool() || is_its(mended) || is_its(self.flaw) {
                *version = self.serial;
            }
        }
        if !self.site.is_quadlet && self.random.u32(0..4) == 0 {
            self.files.password = self.serial;
        }
        if self.random.u32(0..8) == 0 {
            self.site.undefine(self.files.names()[1]);
            self.files.is_renamed ^= true;
            self.files.versions[1..].fill(self.serial);
        }
        self.write_files();
    }

    fn write_files(&mut self) {
        let names = self.files.names();
        let keys = [
            json!({"secrets": ["pw"]}),
            json!({"secrets": ["pw"], "start_order": 2, "ports": ["80:80"]}),
            json!({"after": [names[1]], "start_order": 2}),
        ];
        for (index, keys) in keys.into_iter().enumerate() {
            let script = match self.flaw {
                Some(Flaw::DiesAtOnce(it)) if it == index => "exit 1",
                Some(Flaw::DiesLater(it)) if it == index => "sleep 3 && exit 1",
                _ => "sleep inf",
            };
            let file = release(self.files.versions[index], script, keys);
            self.site.define(names[index], file);
        }
        let password = self.files.password.to_string();
        self.site
            .define("pw", json!({"kind": "secret", "value": password}));
        let script = format!("exit {}", u8::from(self.flaw == Some(Flaw::JobFails)));
        self.site
            .define("migrate", job(&script, json!({"start_order": 1})));
    }

    /// All must be up, and on one password.
    #[track_caller]
    fn running(&self) -> Release {
        let is_there = |name| {
            self.site
                .node
                .container(name)
                .is_some_and(|it| it.container.is_running())
        };
        assert!(
            is_there("web") != is_there("site"),
            "not one of the two runs: {}",
            self.site.names()
        );
        let mut release = Release {
            is_renamed: is_there("site"),
            ..Release::default()
        };
        let names = release.names();
        let [password, of_web] = [names[0], names[1]].map(|name| {
            let delivered = self.site.running(name).delivered;
            delivered.get("pw").map_or(0, |it| it.parse().unwrap())
        });
        assert_eq!(password, of_web, "the users of the secret differ");
        release.password = password;
        release.versions = names.map(|name| self.site.version(name).parse().unwrap());
        release
    }

    fn prepare_run(&mut self, what: &str, may_be_atomic: bool) {
        self.edit();
        let is_atomic = may_be_atomic && self.random.u32(0..3) == 0;
        self.site.options.borrow_mut().atomic = is_atomic;
        self.site.node.take_alerts();
        self.began = self.site.node.host().init.now();
        self.story.push(format!(
            "{what} {:?}, {:?}, atomic: {is_atomic}",
            self.files, self.flaw
        ));
    }

    fn note(&mut self, report: Option<&Report>) {
        let said = report.map(|it| {
            let warnings =
                Vec::from_iter(it.warnings.iter().filter(|it| !it.contains("grace period")));
            format!("{} {warnings:?} {:?}", did(it), it.errors)
        });
        self.story
            .push(format!("  {}", said.as_deref().unwrap_or("killed")));
    }

    /// Notes where a run has left the node.
    fn reach(&mut self, is_good: bool) {
        let release = self.running();
        let lagging =
            Vec::from_iter((0..3).filter(|it| release.versions[*it] != self.files.versions[*it]));
        // An atomic run that fails returns to where an unfinished one began.
        if let Some(place) = self
            .past
            .iter()
            .rposition(|it| it.release == release)
            .filter(|_| self.site.options.borrow().atomic && !is_good && release != self.files)
        {
            self.past.truncate(place + 1);
        }
        match self.past.last_mut() {
            Some(newest) if newest.release == release => newest.is_good |= is_good,
            _ => self.past.push(Stage {
                release,
                lagging,
                is_good,
                is_chosen: false,
            }),
        }
    }

    async fn apply(&mut self) {
        self.prepare_run("apply", true);
        let before = self.running();
        let report = self.site.apply().await;
        self.judge_apply(&report, &before);
    }

    fn judge_apply(&mut self, report: &Report, before: &Release) {
        self.note(Some(report));
        let now = self.running();
        assert_eq!(report.failed(), self.flaw.is_some());
        let alerts = self.site.node.take_alerts();
        let told = Vec::from_iter(
            alerts
                .split(' ')
                .filter_map(|it| it.strip_prefix("rolled_back:")),
        );
        let was_good = self.past.last().is_some_and(|it| it.is_good);
        self.reach(self.flaw.is_none());
        self.latest = match self.flaw {
            None => {
                assert_eq!((&now, told), (&self.files, Vec::new()));
                Latest::Success
            }
            Some(Flaw::DiesAtOnce(index) | Flaw::DiesLater(index)) => {
                assert_ne!(now.versions[index], self.files.versions[index]);
                assert_eq!(told, [self.files.names()[index]]);
                Latest::Failure
            }
            // It says nothing against services that are all as their files say.
            Some(Flaw::JobFails) if now == self.files => Latest::Unknown,
            Some(Flaw::JobFails) => Latest::Failure,
        };
        if report.failed() && was_good && self.site.options.borrow().atomic {
            assert_eq!(now, *before);
        }
    }

    fn doomed_process(&mut self) -> Process {
        let process = self.site.node.process();
        let nth = self.random.u32(1..120);
        self.story.push(format!("  a kill at {nth}"));
        process.inject(nth, Fault::KillAfter);
        process
    }

    async fn apply_and_kill(&mut self) {
        self.prepare_run("apply", true);
        let before = self.running();
        let process = self.doomed_process();
        if let Some(report) = self.site.apply_as(&process).await {
            return self.judge_apply(&report, &before);
        }
        self.note(None);
        if self.random.u32(0..3) == 0 {
            self.story.push("  a reboot, and the daemon".to_owned());
            self.site.node.reboot();
            self.run_daemon().await;
        } else {
            self.site.stand_guard().await;
        }
        self.judge_unattended();
    }

    async fn let_the_daemon_apply(&mut self) {
        self.prepare_run("daemon", false);
        let tried = self.run_daemon().await;
        self.judge_unattended();
        // What an operator has rolled back lags on purpose.

        self.past
            .last_mut()
            .unwrap()
            .lagging
            .retain(|it| tried.contains(self.files.names()[*it]));
    }

    /// It takes two passes to remove a service whose file is gone. Gives what they did.
    async fn run_daemon(&mut self) -> String {
        let site = self.site;
        let supervisor = Supervisor::new(site.scope(DaemonMode::Converge), || site.load());
        let mut events = Vec::new();
        for _ in 0..2 {
            let host = site.node.host();
            let pass = Box::pin(supervisor.pass(&host, &caller(FrontEnd::Daemon), &|| {})).await;
            events.extend(pass.unwrap().runs.concat());
            sleep(Duration::from_secs(10)).await;
        }
        let report = Report::of(&events, View::plain(&site.node.realm()));
        self.note(Some(&report));
        did(&report)
    }

    fn judge_unattended(&mut self) {
        let now = self.running();
        if let Some(Flaw::DiesAtOnce(index) | Flaw::DiesLater(index)) = self.flaw {
            assert_ne!(now.versions[index], self.files.versions[index]);
            let name = self.files.names()[index];
            let hold = self.site.state().holds_named(name).rejected.cloned();
            if hold.is_some_and(|it| {
                it.reason == HoldReason::RolledBack && it.since >= Some(self.began)
            }) {
                assert!(
                    self.site
                        .node
                        .take_alerts()
                        .contains(&format!("rolled_back:{name}")),
                    "nobody is told"
                );
            }
        }
        let stages = self.past.len();
        self.reach(false);
        let has_arrived = self.past.len() > stages && now == self.files && self.flaw.is_none();
        self.latest = if has_arrived {
            Latest::Success
        } else {
            Latest::Unknown
        };
    }

    async fn update_the_neighbour(&mut self) {
        let Some(other) = &self.neighbour else { return };
        self.serial += 1;
        self.story.push("the neighbour's update".to_owned());
        let before = self.running();
        neighbour::edit(other, self.serial, json!([]));
        let report = other.apply().await;
        self.note(Some(&report));
        assert!(!report.failed());
        // It finishes what a killed run has left, if that had no guard yet.
        if self.running() != before {
            assert!(did(&report).contains(":recover"));
            self.judge_unattended();
        }
    }

    /// Where a rollback may end, by their places among the stages.
    fn destinations(&self) -> Vec<usize> {
        let (now, earlier) = self.past.split_last().unwrap();
        let mut found = Vec::new();
        if now.lagging.is_empty() || now.is_good || now.is_chosen || self.latest == Latest::Unknown
        {
            match self.latest {
                Latest::Failure if now.is_good => return vec![earlier.len()],
                Latest::Success => {}
                _ => found.push(earlier.len()),
            }
        }
        for (place, stage) in earlier.iter().enumerate().rev() {
            // Beside a service whose updates keep failing, each release of the others counts.
            let lags_as_now = |it: &usize| stage.release.versions[*it] == now.release.versions[*it];
            if stage.is_good || stage.lagging.iter().all(lags_as_now) {
                found.push(place);
            }
            if stage.is_good && stage.release != now.release {
                return found;
            }
        }
        found.push(earlier.len());
        found
    }

    async fn roll_back(&mut self, is_killed: bool) {
        let before = self.running();
        let allowed = self.destinations();
        self.story.push(format!(
            "rollback from {before:?} after {:?}, to {allowed:?} of {:?}",
            self.latest, self.past
        ));
        for it in self.site.generations() {
            let (number, reason) = (it.heading.number, it.heading.reason);
            self.story.push(format!(
                "  # {number}: {reason}, without {:?}",
                it.left_undone
            ));
        }
        let order = Order {
            stacks: Some(StackName::Dir(PathBuf::from(self.site.tree))),
            ..order(ReturnTo::Previous)
        };
        let mut ended = None;
        if is_killed {
            let process = self.doomed_process();
            ended = self.site.roll_back_as(&process, &order).await;
            self.site.stand_guard().await;
        }
        let now = self.running();
        let has_arrived = now != before && allowed.iter().any(|it| self.past[*it].release == now);
        if ended.is_none() && !has_arrived {
            let process = self.site.node.process();
            ended = self.site.roll_back_as(&process, &order).await;
        }
        self.note(ended.as_ref());

        let now = self.running();
        let place = allowed.into_iter().find(|it| self.past[*it].release == now);
        let place = place.unwrap_or_else(|| panic!("the rollback has ended on {now:?}"));
        if now != before {
            assert!(!ended.as_ref().is_some_and(Report::failed));
            self.past.truncate(place + 1);
            self.past[place].is_chosen = true;
            self.latest = ended.map_or(Latest::Unknown, |_| Latest::Success);
        }
    }
}

fn tell(seed: u64, story: &mut Vec<String>) {
    within_limit(async {
        let mut site = Site::new();
        site.is_quadlet = seed % 3 == 2;
        site.options.borrow_mut().probation = Duration::from_secs(5);
        site.options.borrow_mut().alert = vec!["tell".to_owned()];
        let mut random = Rng::with_seed(seed);
        story.push(format!("as Quadlet files: {}", site.is_quadlet));
        let mut career = Career {
            neighbour: random.bool().then(|| neighbour::beside(&site)),
            random,
            site: &site,
            story,
            files: Release::default(),
            flaw: None,
            serial: 0,
            past: Vec::new(),
            latest: Latest::Success,
            began: DateTime::UNIX_EPOCH,
        };
        career.unfold().await;
    });
}

#[test]
fn half_of_the_careers_hold_0() {
    (0..2).for_each(|shard| tell_shard(shard, CAREERS, tell));
}

#[test]
fn half_of_the_careers_hold_1() {
    (2..4).for_each(|shard| tell_shard(shard, CAREERS, tell));
}
