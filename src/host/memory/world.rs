//! Everything that the node in memory holds. `containers` and `units` give it its behaviour.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use tokio::sync::watch;
use tokio::time::Instant;

use super::data::Tree;
use super::script::{self, Outcome, Surroundings};
use super::unit_file::UnitFile;
use crate::host::engine::{Details, ExecResult};
use crate::host::init::{Launch, SystemState};
use crate::host::resource::Existing;
use crate::host::store::LockName;
use crate::host::unit::{Schedule, UnitFailure, UnitState};
use crate::spec::fingerprint::sha256;
use crate::spec::quadlet::Files;
use crate::spec::realm::Realm;
use crate::spec::resource::ResourceId;
use crate::spec::values::Port;

/// The time of day at which every node begins: the start of 2030.
const EPOCH_SECONDS: i64 = 1_893_456_000;

/// What an image holds. Equal ones have the same ID.
#[derive(Clone, Debug, PartialEq)]
pub struct ImageSpec {
    /// The content of its `/version`.
    pub version: String,
    /// What a container runs if its definition has no command.
    pub command: Vec<String>,
    /// Its `VOLUME` paths.
    pub volumes: BTreeSet<String>,
}

impl ImageSpec {
    /// An image that stays up and has no volumes.
    pub fn new(version: &str) -> Self {
        Self {
            version: version.to_owned(),
            command: vec!["sleep".to_owned(), "inf".to_owned()],
            volumes: BTreeSet::new(),
        }
    }

    /// The same with another `VOLUME`.
    pub fn with_volume(mut self, path: &str) -> Self {
        self.volumes.insert(path.to_owned());
        self
    }

    /// The same with another default command.
    pub fn with_script(mut self, script: &str) -> Self {
        self.command = ["sh", "-c", script].map(str::to_owned).to_vec();
        self
    }

    /// Its ID, on any node.
    pub fn id(&self) -> String {
        sha256(format!("{self:?}"))
    }
}

/// A call that changes something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Create,
    Start,
    Stop,
    Unpause,
    Rename,
    Remove,
    RemoveRemnant,
    CreateResource,
    RemoveResource,
    Attach,
    Detach,
    Reconnect,
    Sync,
    Pull,
    NameImage,
    UnnameImage,
    RemoveImage,
    RemoveLog,
    LinkSource,
    Steer,
    CopyData,
    ExchangeData,
    RemoveData,
    CreateExec,
    RunExec,
    InstallQuadletFile,
    WriteUnit,
    SaveUnit,
    RestoreUnit,
    DiscardSavedUnit,
    DeleteUnit,
    Enable,
    StartUnit,
    RestartUnit,
    ReloadUnit,
    StopUnit,
    StopUnitAlone,
    ForgetFailure,
    KeepDown,
    WriteSchedule,
    WriteSocket,
    SwitchTimer,
    RemoveLegacyTimer,
    OrderScope,
    ForgetScope,
    ReloadInit,
    WriteFile,
    RemoveFile,
    RenameFile,
}

/// One line of the log of changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// As `Process::id`.
    pub process: u64,
    pub action: Action,
    /// The name of the container, image, unit or file.
    pub subject: String,
}

/// A container.
pub struct StoredContainer {
    /// What an inspection gives, apart from what follows from its state.
    pub details: Details,
    pub command: Vec<String>,
    pub image: Rc<ImageSpec>,
    /// The name of the volume at each mount point, or `None` for a bind or a tmpfs.
    pub mounts: BTreeMap<String, Option<String>>,
    /// For each container whose namespaces it uses, by ID: the run of it that this one last joined.
    pub owners: BTreeMap<String, u32>,
    pub ports: Vec<Port>,
    /// The fixed address that it has on each of its networks, if it has one.
    pub addresses: BTreeMap<String, IpAddr>,
    /// The secret that each start looks up for a variable, by the variable's name.
    pub secret_variables: BTreeMap<String, String>,
    /// What it has of secrets, by the file or the variable that holds each.
    pub delivered: BTreeMap<String, String>,
    pub removes_itself: bool,
    pub timeout: Option<Duration>,
    pub probing: Probing,
    pub starts: u32,
    pub reloads: u32,
    /// How its latest run goes.
    pub outcome: Option<Outcome>,
    pub is_on_disk: bool,
    pub has_lost_layer: bool,
    /// Whether a unit with a socket began its latest run.
    pub has_sockets: bool,
}

/// A healthcheck's settings, and how it stands.
#[derive(Default)]
pub struct Probing {
    pub interval: Duration,
    pub start_period: Duration,
    pub retries: u32,
    /// When failures begin to count.
    pub counts_from: Duration,
    pub failures: u32,
}

/// An exec session.
pub struct Session {
    pub container: String,
    pub command: Vec<String>,
    pub is_running: bool,
    /// What it will end with, or has.
    pub result: ExecResult,
    pub ends_at: Option<Duration>,
}

/// A unit: its files, and what systemd has in memory.
#[derive(Default)]
pub struct StoredUnit {
    pub text: Option<String>,
    /// What the generator made for it at the last reload.
    pub generated: Option<String>,
    /// Empty for a unit that had no file.
    pub saved: Option<String>,
    pub enabled: bool,
    pub masked: bool,
    pub has_legacy_timer: bool,
    pub schedule: Option<Schedule>,
    /// The text of its socket unit. Listening is not modelled.
    pub socket: Option<String>,
    pub is_kept_down: bool,
    pub loaded: Option<Rc<UnitFile>>,
    /// It was enabled at the last reload, so it stays in memory while inactive.
    pub is_wanted: bool,
    pub state: UnitState,
    pub failure: Option<UnitFailure>,
    pub has_ended_badly: bool,
    pub restarts: u32,
    pub recent_starts: VecDeque<Duration>,
    pub starts: u32,
    /// The ID of the container whose conmon is its main process.
    pub main: Option<String>,
}

/// One of the host's own files.
#[derive(Clone)]
pub struct HostFile {
    pub bytes: Vec<u8>,
    pub modified: DateTime<Utc>,
    pub is_open_for_writing: bool,
}

/// Who holds a lock.
pub struct Holder {
    pub process: u64,
    pub note: String,
}

/// Something that will happen by itself. `run` and `start` count starts, so that an event lapses
/// when its container or its unit has been started again.
pub enum Event {
    Exit { id: String, run: u32, code: i32 },
    Probe { id: String, run: u32 },
    ExecEnd { session: String },
    RestartUnit { unit: String, start: u32 },
    FinishCreate { name: String },
    StopEverything,
}

/// The node.
pub struct World {
    pub realm: Rc<Realm>,
    began: Instant,
    /// The time since `began` that the node has caught up with.
    pub time: Duration,
    pub clock_offset: TimeDelta,
    /// By time, and then in the order in which they were scheduled.
    pub events: BTreeMap<(Duration, u64), Event>,
    serial: u64,
    /// The number of containers started since the boot.
    pub ticks: u64,
    pub system_state: SystemState,

    /// By ID, which is also the order of their creation.
    pub containers: BTreeMap<String, StoredContainer>,
    /// What Podman is still creating for a client that has gone, by name.
    pub unfinished: BTreeMap<String, StoredContainer>,
    /// IDs, by name.
    pub remnants: BTreeMap<String, String>,
    pub sessions: BTreeMap<String, Session>,
    pub volumes: BTreeSet<String>,
    /// Whether each holder that has a link to a stand-in steers to it, by the holder's name.
    pub links: BTreeMap<String, bool>,
    /// By ID.
    pub images: BTreeMap<String, Rc<ImageSpec>>,
    /// IDs, by name.
    pub tags: BTreeMap<String, String>,
    /// By name, and by each reference by digest.
    pub registry: BTreeMap<String, ImageSpec>,
    pub is_registry_down: bool,
    /// The reference by digest of each image that was pulled, by ID.
    pub sources: BTreeMap<String, String>,
    /// Networks and secrets, and the volumes that were created on purpose.
    pub resources: BTreeMap<ResourceId, Existing>,

    pub units: BTreeMap<String, StoredUnit>,
    pub quadlet_files: Files,
    pub ordered_scopes: BTreeSet<String>,
    pub launched: Vec<Launch>,
    /// The processes that have a guard. A test plays its part.
    pub guarded: BTreeSet<u64>,
    /// For each change that waits for a reload: who made it, and the loaded unit that it alters.
    pub pending_reload: Vec<(u64, Option<String>)>,

    pub state_files: BTreeMap<String, Vec<u8>>,
    pub unreadable: BTreeSet<String>,
    /// `None` if the state's disk has no end.
    pub free_state_bytes: Option<usize>,
    /// Every lock that has been taken since the boot.
    pub locks: BTreeMap<LockName, Option<Holder>>,
    pub host_files: BTreeMap<String, HostFile>,
    /// The volumes' data, and its copies.
    pub trees: BTreeMap<PathBuf, Tree>,

    /// The living processes, by ID. Dropping a sender tells its process that it is dead.
    pub processes: BTreeMap<u64, watch::Sender<()>>,
    pub calls: Vec<Call>,
    /// The starts of containers by entry, and of execs by `CONTAINER COMMAND`.
    pub runs: BTreeMap<String, u32>,
    /// Those of `runs` of which two copies have run at once.
    pub overlaps: BTreeSet<String>,
}

impl World {
    /// A node that has booted, and has nothing on it.
    pub fn new(realm: Realm) -> Self {
        Self {
            realm: Rc::new(realm),
            began: Instant::now(),
            time: Duration::ZERO,
            clock_offset: TimeDelta::zero(),
            events: BTreeMap::new(),
            serial: 0,
            ticks: 0,
            system_state: SystemState::Running,
            containers: BTreeMap::new(),
            unfinished: BTreeMap::new(),
            remnants: BTreeMap::new(),
            sessions: BTreeMap::new(),
            volumes: BTreeSet::new(),
            trees: BTreeMap::new(),
            links: BTreeMap::new(),
            images: BTreeMap::new(),
            tags: BTreeMap::new(),
            registry: BTreeMap::new(),
            is_registry_down: false,
            sources: BTreeMap::new(),
            resources: BTreeMap::new(),
            units: BTreeMap::new(),
            quadlet_files: Files::new(),
            ordered_scopes: BTreeSet::new(),
            launched: Vec::new(),
            guarded: BTreeSet::new(),
            pending_reload: Vec::new(),
            state_files: BTreeMap::new(),
            unreadable: BTreeSet::new(),
            free_state_bytes: None,
            locks: BTreeMap::new(),
            host_files: BTreeMap::new(),
            processes: BTreeMap::new(),
            calls: Vec::new(),
            runs: BTreeMap::new(),
            overlaps: BTreeSet::new(),
        }
    }

    /// The time of day.
    pub fn now(&self) -> DateTime<Utc> {
        DateTime::UNIX_EPOCH + TimeDelta::seconds(EPOCH_SECONDS) + self.clock_offset + self.time
    }

    /// A number that has not been given before.
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// 64 hexadecimal digits, of which the first twelve are unique.
    pub fn next_id(&mut self) -> String {
        const REST: &str = "cccccccccccccccccccccccccccccccccccccccccccccccccccc";
        format!("{:012x}{REST}", self.next_serial())
    }

    /// Has something happen after a delay.
    pub fn schedule(&mut self, delay: Duration, event: Event) {
        let serial = self.next_serial();
        self.events.insert((self.time + delay, serial), event);
    }

    /// Moves `time` on to the next event that is due and gives that, or else to the present.
    pub fn next_due(&mut self) -> Option<Event> {
        let present = self.began.elapsed();
        if let Some(first) = self.events.first_entry()
            && first.key().0 <= present
        {
            self.time = first.key().0;
            return Some(first.remove());
        }
        self.time = present;
        None
    }

    /// Counts a run of an entry or an exec.
    pub fn count_run(&mut self, name: String, overlaps: bool) {
        if overlaps {
            self.overlaps.insert(name.clone());
        }
        *self.runs.entry(name).or_default() += 1;
    }

    /// Ends a process and frees its locks.
    pub fn end_process(&mut self, process: u64) {
        self.processes.remove(&process);
        for lock in self.locks.values_mut() {
            lock.take_if(|holder| holder.process == process);
        }
    }

    /// The host's file at a path, or those below it, each with the rest of its path.
    pub fn files_at<'a>(&'a self, path: &'a str) -> impl Iterator<Item = (&'a str, &'a HostFile)> {
        let path = path.trim_end_matches('/');
        with_prefix(&self.host_files, path)
            .filter(|(rest, _)| rest.is_empty() || rest.starts_with('/'))
    }

    /// Whether the host has a file or a directory at a path.
    pub fn has_path(&self, path: &str) -> bool {
        self.files_at(path).next().is_some()
    }

    /// How a command would go in a container, if it began now.
    pub fn judge(&self, container: &StoredContainer, command: &[String]) -> Outcome {
        let surroundings = Surroundings {
            version: &container.image.version,
            exists: &|path| self.has_path(path),
        };
        script::judge(command, &surroundings)
    }
}

/// The entries whose keys begin with a prefix, each with the rest of its key.
pub fn with_prefix<'a, T>(
    map: &'a BTreeMap<String, T>,
    prefix: &'a str,
) -> impl Iterator<Item = (&'a str, &'a T)> {
    map.range(prefix.to_owned()..)
        .map_while(move |(key, value)| Some((key.strip_prefix(prefix)?, value)))
}
