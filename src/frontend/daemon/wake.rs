//! What wakes the daemon: files, Podman's events and systemd's jobs. Each is only a hint to look.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::event::{AccessKind, AccessMode};
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::compat::flavor::is_container_unit;
use crate::host::container::Health;
use crate::host::real::Access;
use crate::host::real::events::{self, Event};
use crate::input;
use crate::state::directory::PAUSE_MARKER;

/// How long no file must have changed before the daemon looks.
const FILE_QUIET: Duration = Duration::from_millis(500);
/// The same for the node, where a service may be down meanwhile.
const NODE_QUIET: Duration = Duration::from_millis(200);
/// A container in a crash loop is never quiet, and must not keep the others from being healed.
const LONGEST_NODE_BURST: Duration = Duration::from_secs(2);
const LONGEST_FILE_BURST: Duration = Duration::from_secs(30);
const FIRST_RECONNECT: Duration = Duration::from_secs(1);
const LONGEST_RECONNECT: Duration = Duration::from_secs(30);

/// Hints that have come close together, and that nobody has acted on yet.
struct Burst {
    /// The times of the first and of the latest.
    span: watch::Sender<Option<(Instant, Instant)>>,
    quiet: Duration,
    longest: Duration,
}

impl Burst {
    fn new(quiet: Duration, longest: Duration) -> Self {
        Self {
            span: watch::Sender::new(None),
            quiet,
            longest,
        }
    }

    fn add(&self) {
        let now = Instant::now();
        self.span
            .send_modify(|span| *span = Some((span.map_or(now, |(first, _)| first), now)));
    }

    fn clear(&self) {
        self.span.send_replace(None);
    }

    /// When it counts as over. `None` if there is none.
    fn end(&self) -> Option<Instant> {
        let (first, latest) = (*self.span.borrow())?;
        Some((latest + self.quiet).min(first + self.longest))
    }

    async fn begun(&self) {
        let _ = self.span.subscribe().wait_for(Option::is_some).await;
    }
}

/// Waits for whichever of these bursts are under way to end.
async fn until_quiet(bursts: &[&Burst]) {
    loop {
        match bursts.iter().filter_map(|burst| burst.end()).max() {
            Some(end) if end > Instant::now() => sleep_until(end).await,
            _ => return,
        }
    }
}

/// Gathers the hints.
pub struct Waker {
    files: Arc<Burst>,
    node: Burst,
    /// The node's hints once more, for the healing that goes on beside a pass.
    node_for_healing: Burst,
    /// The definitions' directory, the pause marker and the overrides file.
    fixed: Vec<PathBuf>,
    /// Env files and watched paths.
    inputs: RefCell<BTreeSet<PathBuf>>,
    watcher: RefCell<Option<RecommendedWatcher>>,
}

impl Waker {
    /// A waker that watches nothing until the first pass.
    pub fn new(dir: Option<&Path>, state_dir: &Path, overrides: Option<&Path>) -> Self {
        let pause_marker = state_dir.join(PAUSE_MARKER);
        // With no directory, what is served changes with the steps that are applied.
        let steps = state_dir.join("steps");
        let fixed = [dir.unwrap_or(&steps), &pause_marker]
            .into_iter()
            .chain(overrides);
        let fixed = fixed.map(|path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
        Self {
            files: Arc::new(Burst::new(FILE_QUIET, LONGEST_FILE_BURST)),
            node: Burst::new(NODE_QUIET, LONGEST_NODE_BURST),
            node_for_healing: Burst::new(NODE_QUIET, LONGEST_NODE_BURST),
            fixed: fixed.collect(),
            inputs: RefCell::default(),
            watcher: RefCell::default(),
        }
    }

    /// Watches these files too, in place of the last ones.
    pub fn watch_inputs(&self, inputs: &BTreeSet<PathBuf>) {
        self.inputs.replace(inputs.clone());
        self.watch();
    }

    /// Forgets the hints so far, since a pass is about to see whatever caused them.
    pub fn begin_pass(&self) {
        if self.watcher.borrow().is_none() || self.files.end().is_some() {
            self.watch();
        }
        self.files.clear();
        self.node.clear();
        self.node_for_healing.clear();
    }

    /// Forgets the hints that a pass has caused itself.
    pub fn forget_node_events(&self) {
        self.node.clear();
    }

    /// Waits for any burst under way to end.
    pub async fn quiet(&self) {
        until_quiet(&[&self.files, &self.node]).await;
    }

    /// Waits for something to happen, and then for quiet.
    pub async fn next_quiet(&self) {
        tokio::select! {
            () = self.files.begun() => {}
            () = self.node.begun() => {}
        }
        self.quiet().await;
    }

    /// As `next_quiet`, for the node alone and for the healing beside a pass.
    pub async fn next_node_change(&self) {
        self.node_for_healing.begun().await;
        until_quiet(&[&self.node_for_healing]).await;
        self.node_for_healing.clear();
    }

    /// Follows Podman's events for ever. A probe is news only if its verdict is.
    pub async fn follow_podman(&self, access: &Access) {
        self.keep_following(async |connected| {
            let mut verdicts: HashMap<String, Health> = HashMap::new();
            let handle = |event| match event {
                Event::Probed { id, health } => {
                    if verdicts.insert(id, health).unwrap_or(Health::Healthy) != health {
                        self.node_changed();
                    }
                }
                Event::Changed { id } => {
                    verdicts.remove(&id);
                    self.node_changed();
                }
            };
            let _ = events::follow_podman(access, connected, handle).await;
        })
        .await;
    }

    /// Follows systemd's jobs and unit files for ever. `is_news` hears of every job.
    pub async fn follow_systemd(&self, access: &Access, is_news: &dyn Fn(u32, &str) -> bool) {
        self.keep_following(async |connected| {
            let handle = |job: Option<(u32, &str)>| {
                if job.is_none_or(|(number, unit)| is_news(number, unit) || is_container_unit(unit))
                {
                    self.node_changed();
                }
            };
            let _ = events::follow_systemd(access, connected, handle).await;
        })
        .await;
    }

    /// Whatever happened while a connection was down is unknown, so both losing it and getting it
    /// back count as news.
    async fn keep_following(&self, follow: impl AsyncFn(&dyn Fn())) {
        let mut pause = FIRST_RECONNECT;
        loop {
            let was_connected = Cell::new(false);
            let connected = || {
                was_connected.set(true);
                self.node_changed();
            };
            follow(&connected).await;
            if was_connected.get() {
                self.node_changed();
                pause = FIRST_RECONNECT;
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_RECONNECT);
        }
    }

    fn node_changed(&self) {
        self.node.add();
        self.node_for_healing.add();
    }

    /// Watches are made anew, since a directory may have been replaced. The old ones end only then.
    fn watch(&self) {
        let mut roots = self.fixed.clone();
        roots.extend(self.inputs.borrow().iter().cloned());
        match new_watcher(&roots, Arc::clone(&self.files)) {
            Ok(watcher) => *self.watcher.borrow_mut() = Some(watcher),
            Err(cause) => {
                tracing::warn!(
                    "cannot watch the files, so a change may wait for the timer: {cause}"
                );
            }
        }
    }
}

/// A watcher that adds to `burst` when something at or below these paths is written.
fn new_watcher(roots: &[PathBuf], burst: Arc<Burst>) -> notify::Result<RecommendedWatcher> {
    let wanted = roots.to_vec();
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        if event.is_ok_and(|event| is_news(&event, &wanted)) {
            burst.add();
        }
    })?;
    let parents: BTreeSet<&Path> = roots.iter().filter_map(|root| root.parent()).collect();
    for parent in parents.into_iter().filter(|parent| parent.is_dir()) {
        watcher.watch(parent, RecursiveMode::NonRecursive)?;
    }
    for root in roots.iter().filter(|root| root.is_dir()) {
        // A Compose project's directory often holds its databases too. The files that it reads are roots themselves.
        let depth = if input::is_project_dir(root) {
            RecursiveMode::NonRecursive
        } else {
            RecursiveMode::Recursive
        };
        watcher.watch(root, depth)?;
    }
    Ok(watcher)
}

fn is_news(event: &notify::Event, roots: &[PathBuf]) -> bool {
    if let EventKind::Access(kind) = event.kind
        && kind != AccessKind::Close(AccessMode::Write)
    {
        return false;
    }
    let mut paths = event.paths.iter();
    event.need_rescan() || paths.any(|path| roots.iter().any(|root| path.starts_with(root)))
}
