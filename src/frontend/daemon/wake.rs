//! What wakes the daemon: files, Podman's events and systemd's jobs.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use crate::compat::flavor::is_container_unit;
use crate::host::Access;
use crate::host::podman::{Event, Podman};
use crate::host::systemd::Systemd;

const QUIET: Duration = Duration::from_millis(500);
/// A container in a crash loop is never quiet, and must not keep the others from being healed.
const LONGEST_NODE_BURST: Duration = Duration::from_secs(2);
const LONGEST_FILE_BURST: Duration = Duration::from_secs(30);
const RECONNECT: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Pending {
    /// The first and the latest event of a burst.
    files: Option<(Instant, Instant)>,
    node: Option<(Instant, Instant)>,
    /// Definitions that were written to and not yet closed. Half a YAML file can be valid.
    open_files: HashMap<PathBuf, Instant>,
}

#[derive(Default)]
struct Shared {
    pending: Mutex<Pending>,
    bell: Notify,
}

impl Shared {
    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ring(&self, burst: fn(&mut Pending) -> &mut Option<(Instant, Instant)>) {
        let now = Instant::now();
        burst(&mut self.pending()).get_or_insert((now, now)).1 = now;
        self.bell.notify_one();
    }

    fn file_event(&self, event: &notify::Event, roots: &[PathBuf]) {
        let is_read = matches!(event.kind, EventKind::Access(kind) if kind != AccessKind::Close(AccessMode::Write));
        let paths: Vec<&PathBuf> = event
            .paths
            .iter()
            .filter(|path| roots.iter().any(|root| path.starts_with(root)))
            .collect();
        if is_read || (paths.is_empty() && !event.need_rescan()) {
            return;
        }
        for path in paths {
            let is_definition = path.starts_with(&roots[0])
                && path.extension().is_some_and(|ending| {
                    ["yml", "yaml"]
                        .iter()
                        .any(|yaml| ending.eq_ignore_ascii_case(yaml))
                });
            match event.kind {
                EventKind::Modify(ModifyKind::Data(_)) if is_definition => self
                    .pending()
                    .open_files
                    .insert(path.clone(), Instant::now()),
                EventKind::Modify(ModifyKind::Metadata(_)) => None,
                _ => self.pending().open_files.remove(path),
            };
        }
        self.ring(|pending| &mut pending.files);
    }
}

pub struct Waker {
    shared: Arc<Shared>,
    /// The definitions' directory, then the pause marker.
    fixed: [PathBuf; 2],
    inputs: RefCell<BTreeSet<PathBuf>>,
    watcher: RefCell<Option<RecommendedWatcher>>,
}

impl Waker {
    pub fn new(dir: &Path, state_dir: &Path) -> Self {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let fixed = [
            absolute(dir),
            absolute(&crate::host::state::pause_marker(state_dir)),
        ];
        Self {
            shared: Arc::default(),
            fixed,
            inputs: RefCell::default(),
            watcher: RefCell::default(),
        }
    }

    /// Watches are made anew for each pass, since a directory may have been replaced. The old ones end only then.
    fn watch(&self) {
        let roots: Vec<PathBuf> = self
            .fixed
            .iter()
            .chain(self.inputs.borrow().iter())
            .cloned()
            .collect();
        let (shared, wanted) = (Arc::clone(&self.shared), roots.clone());
        let handler = move |event: notify::Result<notify::Event>| {
            event
                .iter()
                .for_each(|event| shared.file_event(event, &wanted))
        };
        let watcher = notify::recommended_watcher(handler).and_then(|mut watcher| {
            let parents: BTreeSet<&Path> = roots
                .iter()
                .filter_map(|root| root.parent())
                .filter(|parent| parent.is_dir())
                .collect();
            parents
                .into_iter()
                .try_for_each(|parent| watcher.watch(parent, RecursiveMode::NonRecursive))?;
            roots
                .iter()
                .filter(|root| root.is_dir())
                .try_for_each(|root| watcher.watch(root, RecursiveMode::Recursive))?;
            Ok(watcher)
        });
        match watcher {
            Ok(watcher) => drop(self.watcher.replace(Some(watcher))),
            Err(cause) => tracing::warn!(
                "cannot watch the files, so a change may wait for the timer: {cause}"
            ),
        }
    }

    pub fn watch_inputs(&self, inputs: &BTreeSet<PathBuf>) {
        self.inputs.replace(inputs.clone());
        self.watch();
    }

    pub fn begin_pass(&self) {
        if self.watcher.borrow().is_none() || self.shared.pending().files.is_some() {
            self.watch();
        }
        let mut pending = self.shared.pending();
        (pending.files, pending.node) = (None, None);
    }

    pub fn forget_node_events(&self) {
        self.shared.pending().node = None;
    }

    /// When a writer that never closes its file stops being waited for.
    pub fn file_being_written_until(&self) -> Option<Instant> {
        let mut pending = self.shared.pending();
        pending
            .open_files
            .retain(|_, written| written.elapsed() < LONGEST_FILE_BURST);
        pending
            .open_files
            .values()
            .max()
            .map(|written| *written + LONGEST_FILE_BURST)
    }

    fn quiet_at(&self) -> Option<Instant> {
        let pending = self.shared.pending();
        let end = |burst: Option<(Instant, Instant)>, longest| {
            burst.map(|(first, last)| (last + QUIET).min(first + longest))
        };
        end(pending.files, LONGEST_FILE_BURST).max(end(pending.node, LONGEST_NODE_BURST))
    }

    /// Waits for any burst under way to end.
    pub async fn quiet(&self) {
        while let Some(at) = self.quiet_at().filter(|at| *at > Instant::now()) {
            sleep_until(at).await;
        }
    }

    /// Waits for something to happen, and then for quiet.
    pub async fn next_quiet(&self) {
        while self.quiet_at().is_none() {
            self.shared.bell.notified().await;
        }
        self.quiet().await;
    }

    fn node_changed(&self) {
        self.shared.ring(|pending| &mut pending.node);
    }

    /// Whatever happened while a connection was down is unknown, so both losing it and getting it back count as news.
    async fn keep_following(&self, follow: impl AsyncFn(&dyn Fn())) {
        loop {
            let was_connected = std::cell::Cell::new(false);
            follow(&|| {
                was_connected.set(true);
                self.node_changed();
            })
            .await;
            if was_connected.get() {
                self.node_changed();
            }
            sleep(RECONNECT).await;
        }
    }

    pub async fn follow_podman(&self, access: &Access) {
        self.keep_following(async |connected| {
            let mut health: HashMap<String, String> = HashMap::new();
            let handle = |event| match event {
                Event::Probed { id, status } => {
                    if health
                        .insert(id, status.clone())
                        .as_deref()
                        .unwrap_or("healthy")
                        != status
                    {
                        self.node_changed();
                    }
                }
                Event::Changed { id } => {
                    health.remove(&id);
                    self.node_changed();
                }
            };
            let _ = Podman::new(access).follow_events(connected, handle).await;
        })
        .await;
    }

    pub async fn follow_systemd(&self, access: &Access) {
        self.keep_following(async |connected| {
            let handle = |unit: Option<&str>| {
                if unit.is_none_or(is_container_unit) {
                    self.node_changed();
                }
            };
            if let Ok(systemd) = Systemd::connect(access.call_timeout).await {
                let _ = systemd.follow_jobs(connected, handle).await;
            }
        })
        .await;
    }
}
