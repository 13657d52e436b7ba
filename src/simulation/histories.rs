//! Random histories: edits, runs that are killed or fail anywhere, reboots, and an operator's
//! interference, beside a second stack and perhaps a daemon. Each seed is told twice: with definitions,
//! and with Quadlet files. `SIMULATION_SEED=N` tells one history alone, and `SIMULATION_HISTORIES=N` tells
//! more.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use chrono::TimeDelta;
use fastrand::Rng;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::cast::{Author, DB_IMAGE, SERVICES};
use super::checks::{HOST_UNIT, Witness, account};
use super::neighbour::{self, FAR};
use super::past::{self, Chronicle};
use super::site::{Site, caller, did, order, unless_killed};
use crate::host::ErrorKind;
use crate::host::memory::{Damage, Fault, Node, Process};
use crate::pipeline::supervise::{DaemonMode, Supervisor};
use crate::plan::Action;
use crate::plan::rollback::ReturnTo;
use crate::plan::targets::Verb;
use crate::render::report::Report;
use crate::spec::definition::Kind;
use crate::spec::values::ResourceKind;
use crate::state::FrontEnd;

/// How many are told unless more are asked for.
pub const HISTORIES: u64 = 64;

/// The histories are dealt out to this many tests, which run side by side.
const SHARDS: u64 = 4;

/// No history takes this long unless a run waits for ever.
const LONGEST_HISTORY: Duration = Duration::from_secs(3600);

/// Something that happens to the node, whether or not a run is under way.
#[derive(Clone, Copy, Debug)]
enum Mishap {
    Remove(&'static str),
    Prune,
    Shutdown,
    FillDisk,
    StepClock { hours: i64 },
}

impl Mishap {
    fn pick(random: &mut Rng) -> Self {
        match random.u32(0..8) {
            7 => Self::FillDisk,
            0..=2 => Self::Remove(SERVICES[random.usize(..SERVICES.len())]),
            3 | 4 => Self::Prune,
            5 => Self::Shutdown,
            _ => Self::StepClock {
                hours: random.i64(-48..48),
            },
        }
    }

    fn strike(self, node: &Node) {
        match self {
            Self::Remove(name) => node.podman_rm(name),
            Self::Prune => {
                node.prune_containers();
                node.remove_unused(ResourceKind::Network);
            }
            Self::Shutdown => node.begin_shutdown(),
            Self::FillDisk => node.set_state_disk_full(true),
            Self::StepClock { hours } => node.step_clock(TimeDelta::hours(hours)),
        }
    }
}

/// One history as it unfolds.
struct History<'a> {
    random: Rng,
    site: &'a Site,
    neighbour: Option<Site>,
    author: Author,
    witness: Witness,
    chronicle: Chronicle,
    /// What has happened, for whoever has to find out why a check failed.
    story: &'a mut Vec<String>,
    is_shutting_down: bool,
    /// The mode of the daemon that lives through the history, if one does.
    daemon: Option<DaemonMode>,
}

impl History<'_> {
    async fn unfold(&mut self) {
        if self.random.u32(0..4) > 0 {
            let report = self.site.converge().await;
            self.ended("deployment", Some(&report));
        }
        if let Some(neighbour) = &self.neighbour {
            let report = neighbour.converge().await;
            self.ended("the neighbour's deployment", Some(&report));
        }
        self.author.makes_mistakes = self.random.bool();
        let site = self.site;
        let mode = [DaemonMode::Heal, DaemonMode::Converge]
            .get(self.random.usize(0..8))
            .copied();
        self.story.push(format!("daemon: {mode:?}"));
        self.daemon = mode;
        let has_ended = Cell::new(false);
        let events = async {
            self.meet_events().await;
            has_ended.set(true);
        };
        tokio::join!(events, run_daemon(site, mode, &has_ended));
        self.ended("the daemon", Some(&Report::default()));
        self.conclude().await;
    }

    async fn meet_events(&mut self) {
        for _ in 0..self.random.u32(1..=5) {
            self.next_event().await;
            if self.is_shutting_down {
                self.is_shutting_down = false;
                self.story.push("boot".to_owned());
                self.site.node.reboot();
            }
            sleep(Duration::from_millis(self.random.u64(0..3000))).await;
            self.witness.look(self.site, &self.author);
        }
    }

    async fn conclude(&mut self) {
        let site = self.site;
        site.node.set_state_disk_full(false);
        if self.random.bool() {
            // A job that a killed run has left running keeps its network as it is, and so does a create.
            sleep(Duration::from_secs(5)).await;
            self.story
                .push(format!("before the rollback: {}", site.names()));
            let is_sound = !self.author.has_erred();
            self.chronicle
                .revisit(site, &mut self.random, is_sound, self.story)
                .await;
            self.story.push(self.witness.take_calls(site));
            self.witness.look(site, &self.author);
        }
        self.author.correct(site);
        self.story.push(format!("at the end: {}", site.names()));
        self.witness.conclude(site, &self.author, self.story).await;
        self.witness.look(site, &self.author);
        if let Some(neighbour) = &self.neighbour {
            neighbour::edit(neighbour, 0, json!(["90:80"]));
            neighbour.converge().await;
            assert_eq!(site.running(FAR).environment["VERSION"], "0");
            assert_eq!(
                did(&site.apply().await),
                "",
                "the neighbour has disturbed it"
            );
        }
    }

    /// The neighbour is updated or rolled back, or asks for a port that the first stack may have.
    async fn change_neighbour(&mut self) {
        let process = self.unlucky_process();
        let Some(neighbour) = &self.neighbour else {
            return;
        };
        let state = self.site.state();
        let choice = self.random.u32(0..4);
        let is_held = |name: &&str| {
            state.service(name).is_some_and(|it| {
                it.definition().settings.ports[0].host_port == Some(80)
                    && self.site.node.container(name).is_some()
            })
        };
        let is_greedy =
            choice == 0 && state.transactions.is_empty() && ["web", "api"].iter().any(is_held);
        let report = if choice == 1 {
            neighbour
                .roll_back_as(&process, &neighbour::rollback())
                .await
        } else {
            let port = if is_greedy { "80:80" } else { "90:80" };
            neighbour::edit(neighbour, self.random.u32(1..), json!([port]));
            neighbour.apply_as(&process).await
        };
        for entry in report
            .iter()
            .flat_map(|it| &it.entries)
            .filter(|it| it.changed && it.action != Action::Recover)
        {
            let is_own = entry.name == FAR || entry.kind == Some(Kind::Volume);
            assert!(
                is_own && !is_greedy,
                "the neighbour has changed {}",
                entry.name
            );
        }
        self.ended("the neighbour's change", report.as_ref());
    }

    async fn next_event(&mut self) {
        match self.random.u32(0..30) {
            28 | 29 => self.change_neighbour().await,
            20..=22 => self.roll_back().await,
            23..=25 => {
                self.edit();
                self.apply_atomically().await;
            }
            26 => {
                let process = self.unlucky_process();
                let report = self.site.prune_as(&process).await;
                self.ended("prune", report.as_ref());
            }
            27 => self.stage().await,
            0..=9 => {
                self.edit();
                self.apply().await;
            }
            10..=11 => {
                self.edit();
                self.pass(DaemonMode::Converge).await;
            }
            12..=14 => {
                // The files move on, and healing must not follow them.
                self.edit();
                self.mishap();
                sleep(Duration::from_secs(1)).await;
                self.pass(DaemonMode::Heal).await;
            }
            15 => self.operate().await,
            16 => self.mishap(),
            17 => self.power_cut(),
            18 => self.tamper(),
            _ => {
                self.story.push("the state disk fills".to_owned());

                self.site.node.set_state_disk_full(true);
                self.edit();
                self.apply().await;
            }
        }
    }

    fn edit(&mut self) {
        let before = self.site.definitions();
        for _ in 0..self.random.u32(1..=2) {
            self.author.edit(self.site, &mut self.random);
        }
        for changed in self.site.definitions() {
            if !before.contains(&changed) {
                let file = serde_json::json!([changed.settings, changed.spec]);
                self.story.push(format!("edit {}: {file}", changed.name));
            }
        }
    }

    fn mishap(&mut self) {
        let mishap = Mishap::pick(&mut self.random);
        self.story.push(format!("{mishap:?}"));
        self.expect(mishap);
        mishap.strike(&self.site.node);
    }

    fn expect(&mut self, mishap: Mishap) {
        match mishap {
            Mishap::Shutdown => self.is_shutting_down = true,
            // Its unit makes another container at once, as after any exit.
            Mishap::Remove(name) if self.site.is_quadlet => self.author.crashed.extend([name]),
            _ => {}
        }
    }

    fn power_cut(&mut self) {
        let damages = [Damage::None, Damage::LostLayer, Damage::Remnant];
        let damage = damages[self.random.usize(..damages.len())];
        self.story.push(format!("power cut: {damage:?}"));
        self.is_shutting_down = false;
        self.site.node.power_cut(|_| damage);
    }

    /// An operator uses `podman` or `systemctl` between runs.
    fn tamper(&mut self) {
        let name = SERVICES[self.random.usize(..SERVICES.len())];
        let unit = self.site.unit_of(name);
        let node = &self.site.node;
        let choice = self.random.u32(0..7);
        self.story.push(format!("tampering {choice} with {name}"));
        if matches!(choice, 0 | 3) && self.daemon == Some(DaemonMode::Converge) {
            self.author.crashed.insert(name);
        }
        match choice {
            0 => node.podman_kill(name),
            1 => node.podman_pause(name),
            2 => node.systemctl_disable(&unit),
            3 => node.lose_layer(name),
            4 => node.remove_unused(ResourceKind::Secret),
            5 => node.fire_timers(),
            _ => {
                node.systemctl_stop(&unit);
                // It fails at its start limit.
                let _ = node.systemctl_start(HOST_UNIT);
            }
        }
    }

    /// A process that, more often than not, has something go wrong at one of its changes.
    fn unlucky_process(&mut self) -> Process {
        let process = self.site.node.process();
        self.site.options.borrow_mut().concurrency = self.random.usize(1..=3);
        let reach = [12, 25, 50][self.random.usize(..3)];
        let nth = self.random.u32(1..=reach);
        let fault = match self.random.u32(0..12) {
            0 | 1 => return process,
            2 | 3 => Fault::KillBefore,
            4 | 5 => Fault::KillAfter,
            6 => Fault::KillDuring(Duration::from_millis(self.random.u64(0..5000))),
            7 => Fault::Fail(ErrorKind::Transient),
            8 => Fault::Fail(ErrorKind::Fault),
            9 => Fault::LoseAnswer,
            _ => {
                let mishap = Mishap::pick(&mut self.random);
                self.story.push(format!("{mishap:?} at change {nth}"));
                self.expect(mishap);
                let node = self.site.node.clone();
                process.before(nth, move || mishap.strike(&node));
                return process;
            }
        };
        self.story.push(format!("{fault:?} at change {nth}"));
        process.inject(nth, fault);
        process
    }

    /// Notes how a run has ended, and now and then cuts the power after a kill.
    fn ended(&mut self, what: &str, report: Option<&Report>) {
        self.chronicle.look(self.site);
        let calls = self.witness.take_calls(self.site);
        let outcome = report.map_or("it did not end".to_owned(), account);
        self.story.push(format!("{what}: {calls}\n  => {outcome}"));
        if let Some(report) = report {
            // Podman's lasting refusal to start a job looks like the job's own fault, which holds a rotation back.
            if report.entries.iter().any(|it| {
                it.kind == Some(Kind::Job)
                    && it
                        .error
                        .as_ref()
                        .is_some_and(|error| error.contains("an injected fault at Start"))
            }) {
                self.author.crashed.insert("token");
            }
            self.witness.after_report(self.site, report);
        } else if self.random.u32(0..3) == 0 {
            self.power_cut();
        }
    }

    async fn apply(&mut self) {
        let process = self.unlucky_process();
        let report = self.site.apply_as(&process).await;
        let mut changed = report
            .iter()
            .flat_map(|it| &it.entries)
            .filter(|it| it.changed);
        assert!(
            changed.all(|it| it.name != FAR || it.action == Action::Recover),
            "the neighbour was changed"
        );
        self.ended("apply", report.as_ref());
    }

    async fn apply_atomically(&mut self) {
        let before = past::before_atomic_run(self.site);
        let process = self.unlucky_process();
        self.site.options.borrow_mut().atomic = true;
        let report = self.site.apply_as(&process).await;
        self.site.options.borrow_mut().atomic = false;
        self.ended("apply --atomic", report.as_ref());
        if let (Some(before), Some(report)) = (before, report) {
            past::after_atomic_run(self.site, &before, &report);
        }
    }

    async fn roll_back(&mut self) {
        let name = SERVICES[self.random.usize(..SERVICES.len())];
        let goal = match self.random.u32(0..3) {
            0 => ReturnTo::Previous,
            1 => ReturnTo::Generation(self.random.u32(1..=3)),
            _ => ReturnTo::Entries(vec![name.to_owned()]),
        };
        let process = self.unlucky_process();
        let report = self.site.roll_back_as(&process, &order(goal.clone())).await;
        self.ended(&format!("rollback {goal:?}"), report.as_ref());
    }

    /// A newer image is pulled, which no later run may take unasked.
    async fn stage(&mut self) {
        let is_on_node = self.site.node.image_id(DB_IMAGE).is_some();
        let image = self.author.publish_newer(self.site);
        let process = self.unlucky_process();
        let report = self.site.pull_as(&process).await;
        self.ended("pull", report.as_ref());
        // A Quadlet unit that starts before a pull has put the name back gets the newer image.
        let has_taken_it = self.site.node.image_id(DB_IMAGE).as_ref() == Some(&image)
            || self
                .site
                .node
                .container("db")
                .is_some_and(|it| it.container.image_id == image);
        // A name that the node lacks is simply pulled.
        if is_on_node && !(self.site.is_quadlet && has_taken_it) {
            self.witness.staged.insert(image);
        }
    }

    async fn pass(&mut self, mode: DaemonMode) {
        let process = self.unlucky_process();
        let before = self.site.node.containers();
        let pass = self.site.pass_as(&process, mode).await;
        if mode == DaemonMode::Heal && self.daemon != Some(DaemonMode::Converge) {
            self.witness.after_healing(self.site, &before);
        }
        let report = pass.map(|pass| Report::of(&pass.runs.concat(), Default::default()));
        self.ended(&format!("{mode:?}"), report.as_ref());
    }

    async fn operate(&mut self) {
        let verbs = [
            Verb::Start,
            Verb::Stop { persists: false },
            Verb::Restart,
            Verb::Remove,
        ];
        let verb = verbs[self.random.usize(..verbs.len())];
        let name = SERVICES[self.random.usize(..SERVICES.len())];
        let process = self.unlucky_process();
        let is_for_all = self.random.u32(0..4) == 0;
        let report = if is_for_all {
            self.site.operate_on_all(&process, verb).await
        } else {
            self.site.operate(&process, verb, name).await
        };
        let name = if is_for_all { "--all" } else { name };
        self.ended(&format!("{verb} {name}"), report.as_ref());
        if matches!(verb, Verb::Stop { .. }) {
            // It fails if the node is going down, and then the boot starts it.
            let _ = self.site.node.systemctl_start(HOST_UNIT);
        }
    }
}

/// A daemon that makes a pass every second, and is started again whenever its process dies.
async fn run_daemon(site: &Site, mode: Option<DaemonMode>, has_ended: &Cell<bool>) {
    let Some(mode) = mode else {
        return;
    };
    let load = || site.load();
    while !has_ended.get() {
        let process = site.node.process();
        let supervisor = Supervisor::new(site.scope(mode), load);
        let living = async {
            while !has_ended.get() {
                sleep(Duration::from_secs(1)).await;
                let _ = supervisor
                    .pass(&process.host(), &caller(FrontEnd::Daemon), &|| {})
                    .await;
            }
        };
        unless_killed(&process, living).await;
    }
}

/// Two histories in three have a probation.
fn tell(seed: u64, story: &mut Vec<String>) {
    let seconds = seed / SHARDS % 3 * 2;
    tell_with(Duration::from_secs(seconds), seed, story);
}

fn tell_with(probation: Duration, seed: u64, story: &mut Vec<String>) {
    for is_quadlet in [false, true] {
        *story = vec![format!("as Quadlet files: {is_quadlet}")];
        within_limit(async {
            let mut site = if seed.is_multiple_of(5) {
                Site::rootless()
            } else {
                Site::new()
            };
            site.is_quadlet = is_quadlet;
            site.options.borrow_mut().keep_generations = 3;
            site.options.borrow_mut().probation = probation;
            let mut random = Rng::with_seed(seed);
            let mut history = History {
                author: Author::begin(&site, &mut random),
                witness: Witness::new(&site),
                chronicle: Chronicle::default(),
                neighbour: seed.is_multiple_of(3).then(|| neighbour::beside(&site)),
                random,
                site: &site,
                story,
                is_shutting_down: false,
                daemon: None,
            };
            history.unfold().await;
        });
    }
}

/// Runs a history on a paused clock.
pub fn within_limit(history: impl Future<Output = ()>) {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    let ended = runtime.block_on(async { timeout(LONGEST_HISTORY, Box::pin(history)).await });
    ended.expect("a run waits for ever");
}

fn number_from(variable: &str) -> Option<u64> {
    Some(std::env::var(variable).ok()?.parse().unwrap())
}

/// Tells a quarter of the histories, and names the seeds of those that fail.
pub fn tell_shard(shard: u64, count: u64, tell: fn(u64, &mut Vec<String>)) {
    let seeds = match number_from("SIMULATION_SEED") {
        Some(seed) => seed..seed + 1,
        None => {
            number_from("SIMULATION_FIRST").unwrap_or(0)
                ..number_from("SIMULATION_HISTORIES").unwrap_or(count)
        }
    };
    let mut failed = Vec::new();
    for seed in seeds.filter(|seed| seed % SHARDS == shard) {
        let mut story = Vec::new();
        let has_failed = catch_unwind(AssertUnwindSafe(|| tell(seed, &mut story))).is_err();
        if has_failed || number_from("SIMULATION_SEED").is_some() {
            println!("seed {seed}:\n{}\n", story.join("\n"));
        }
        failed.extend(has_failed.then_some(seed));
    }
    assert_eq!(failed, [0; 0], "these seeds fail");
}

#[test]
fn the_rare_histories_with_probation_hold() {
    let cases = [
        ("a prune takes a Quadlet job's network", 311),
        ("a follower that was down is started at its turn", 525),
    ];
    for (case, seed) in cases {
        println!("seed {seed}: {case}");
        tell(seed, &mut Vec::new());
    }
}

/// Each meets a case too rare for the usual number of seeds. A change to how histories are drawn
/// makes them ordinary ones.
#[test]
fn the_rare_histories_hold() {
    let cases = [
        ("a ruined job's container is foreseen", 2035),
        ("a killed removal leaves a unit", 3821),
        ("a check follows generated dependants", 4273),
        ("a network's member comes back on a new image", 4277),
        ("a rollback meets a job that is becoming a service", 4429),
        ("a stray guest holds its stray owner", 5096),
        ("a prune takes a network in mid-update", 5328),
        ("a boot starts a new container without its sockets", 8467),
        ("an unrecorded guest holds an old container", 8533),
        ("a remade container holds a port", 8920),
        (
            "a removal ends a replacement that has stopped dependants",
            10916,
        ),
        ("a failing dependant does not stop a recovery", 12122),
        ("a unit's record cannot be written", 12509),
        (
            "a unit whose record cannot be written is still on its network",
            17964,
        ),
        ("a network's member has a replacement of its own", 26008),
        ("a file is installed although that has failed", 29906),
        ("a check loads a network's member", 15364),
        (
            "an arriving service has the name of another stack's volume",
            51786,
        ),
        (
            "an unfinished container has the name of one that comes back",
            8576,
        ),
        ("a removed network has stayed, with its old subnet", 92994),
        ("a killed removal ends a Quadlet replacement", 99859),
        ("a removal leaves a network that is in use", 47771),
        ("a ruined job becomes a service", 50886),
        ("a network's members are half removed", 70446),
        (
            "a rollback tells of a service that has lost its record",
            72258,
        ),
        ("a killed removal owes a reload", 80775),
        (
            "healing leaves a guest whose owner is being replaced",
            30514,
        ),
        ("a rollback wants a port that is taken", 77657),
        ("a rollback meets a guest that was never recorded", 82557),
        ("a network's member is removed in mid-update", 84252),
        ("a scheduled job loses its record", 93585),
        ("a recovery follows a killed pull", 97609),
        ("a handler reloads a service that is paused", 63012),
        ("a rollback removes what a killed run has made again", 51204),
        ("a first record cannot be written", 53081),
        ("a boot lifts a hold that cannot be deleted", 25327),
        ("a check starts a job that is on a network", 26993),
        ("a repair is killed with no room for what it owes", 27543),
    ];
    for (case, seed) in cases {
        println!("seed {seed}: {case}");
        tell_with(Duration::ZERO, seed, &mut Vec::new());
    }
}

#[test]
fn a_quarter_of_the_histories_hold_0() {
    tell_shard(0, HISTORIES, tell);
}

#[test]
fn a_quarter_of_the_histories_hold_1() {
    tell_shard(1, HISTORIES, tell);
}

#[test]
fn a_quarter_of_the_histories_hold_2() {
    tell_shard(2, HISTORIES, tell);
}

#[test]
fn a_quarter_of_the_histories_hold_3() {
    tell_shard(3, HISTORIES, tell);
}
