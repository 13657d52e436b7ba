//! The stacks that the daemon serves. Each has a supervisor of its own, so that one's broken files
//! or back-offs hold no other back.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tokio::time::Instant;

use crate::compat::flavor::FlavorName;
use crate::execute::{Caller, Event};
use crate::frontend::options::DaemonArgs;
use crate::host::store::Store;
use crate::host::{Host, Result};
use crate::input::Loaded;
use crate::pipeline::supervise::{Pass, Scope, Supervisor};
use crate::pipeline::survey;
use crate::spec::step::is_inline;
use crate::state::directory;

/// The daemon's one directory, or else every stack that has been applied.
pub struct Stacks<'a> {
    arguments: &'a DaemonArgs,
    flavor: FlavorName,
    load: &'a dyn Fn(&Path) -> Loaded,
    served: RefCell<BTreeMap<PathBuf, Rc<Supervisor<'a>>>>,
}

impl<'a> Stacks<'a> {
    /// It serves none until `find`.
    pub fn new(
        arguments: &'a DaemonArgs,
        flavor: FlavorName,
        load: &'a dyn Fn(&Path) -> Loaded,
    ) -> Self {
        Self {
            arguments,
            flavor,
            load,
            served: RefCell::default(),
        }
    }

    /// Takes up the stacks that have been applied since, and lets go of those that have moved.
    pub fn find(&self, store: &dyn Store) {
        let dirs = match self.arguments.dir() {
            Some(dir) => BTreeSet::from([dir.to_owned()]),
            None => directory::steps(store)
                .iter()
                .map(|it| it.stack().to_owned())
                .collect(),
        };
        let mut served = self.served.borrow_mut();
        served.retain(|dir, _| dirs.contains(dir));
        for dir in dirs {
            served.entry(dir).or_insert_with_key(|dir| {
                let scope = Scope {
                    dir: dir.clone(),
                    flavor: self.flavor,
                    mode: self.arguments.mode,
                    is_alone: self.arguments.dir().is_some(),
                };
                let (load, dir) = (self.load, dir.clone());
                Rc::new(Supervisor::new(scope, move || load(&dir)))
            });
        }
    }

    /// Each stack's directory, with its supervisor.
    pub fn all(&self) -> BTreeMap<PathBuf, Rc<Supervisor<'a>>> {
        self.served.borrow().clone()
    }

    /// Tells each stack of a job of systemd's that has ended. Says whether any wants a pass for it.
    pub fn saw_job(&self, number: u32, unit: &str) -> bool {
        let served = self.served.borrow();
        served
            .values()
            .filter(|it| it.mounts.saw_job(number, unit))
            .count()
            > 0
    }

    /// Passes over each stack in turn.
    pub async fn pass(&self, host: &Host, caller: &Caller<'_>, acted: &dyn Fn()) -> Result<Pass> {
        let mut whole = Pass::default();
        let all = self.all();
        if all.is_empty() {
            whole.status = survey::survey(host, None, false).await?.node;
        }
        for (dir, supervisor) in &all {
            whole.add(supervisor.pass(host, caller, acted).await?, dir);
            if self.arguments.dir().is_none() && !is_inline(dir) {
                whole.inputs.insert(dir.clone());
            }
        }
        // News of one stack may have been dropped with the events of a change to another.
        if all.len() > 1
            && whole
                .runs
                .iter()
                .flatten()
                .filter_map(Event::entry)
                .any(|it| it.changed)
        {
            whole.look_again_at(Some(Instant::now()));
        }
        Ok(whole)
    }
}
