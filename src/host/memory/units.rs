//! How systemd behaves, and how the node catches up with the clock.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::script::KILLED;
use super::unit_file::UnitFile;
use super::world::{Event, StoredUnit, World};
use crate::compat::flavor::container_of;
use crate::host::init::SystemState;
use crate::host::unit::{UnitFailure, UnitState};
use crate::host::{Error, ErrorKind, Result};

const RESTART_DELAY: Duration = Duration::from_millis(100);
const START_LIMIT_BURST: usize = 5;
const START_LIMIT_INTERVAL: Duration = Duration::from_secs(10);
/// `SuccessExitStatus` in our units.
const CLEAN_EXITS: [i32; 4] = [0, KILLED, 142, 143];
/// The exit code of a `podman start` that failed.
const CANNOT_START: i32 = 125;

impl StoredUnit {
    fn read_file(&self) -> Option<Rc<UnitFile>> {
        Some(Rc::new(UnitFile::parse(
            self.text.as_ref().or(self.generated.as_ref())?,
        )))
    }

    /// Whether the generator has made it, and has it start at boot.
    pub fn is_generated_for_boot(&self) -> bool {
        self.generated
            .as_ref()
            .is_some_and(|text| UnitFile::parse(text).starts_at_boot)
    }

    /// What systemd says when a call needs the file.
    pub fn why_it_has_no_file(&self, name: &str) -> Error {
        if self.masked {
            return Error::new(format!("Unit {name} is masked."));
        }
        Error::of_kind(ErrorKind::NotFound, format!("Unit {name} not found."))
    }

    /// systemd drops an inactive unit that nothing wants.
    fn become_inactive(&mut self) {
        self.state = UnitState::Inactive;
        if !self.is_wanted {
            self.loaded = None;
            self.restarts = 0;
            self.recent_starts.clear();
        }
    }

    /// Forgets its failure, its start limit and its count of restarts.
    pub fn reset_failed(&mut self) {
        self.failure = None;
        self.has_ended_badly = false;
        self.restarts = 0;
        self.recent_starts.clear();
        if self.state == UnitState::Failed {
            self.become_inactive();
        }
    }
}

impl World {
    /// Lets everything happen that is due.
    pub fn catch_up(&mut self) {
        while let Some(event) = self.next_due() {
            self.handle(event);
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Exit { id, run, code } => {
                if self.is_in_run(&id, run) {
                    self.end_run(&id, code);
                }
            }
            Event::Probe { id, run } => {
                if self.is_in_run(&id, run) && !self.containers[&id].probing.interval.is_zero() {
                    self.probe(&id);
                    self.schedule(
                        self.containers[&id].probing.interval,
                        Event::Probe { id, run },
                    );
                }
            }
            Event::ExecEnd { session } => {
                if let Some(session) = self.sessions.get_mut(&session) {
                    session.is_running = false;
                }
            }
            Event::RestartUnit { unit, start } => {
                let stored = self.unit(&unit);
                if stored.state == UnitState::Restarting && stored.starts == start {
                    stored.restarts += 1;
                    if self
                        .restart_unit(&unit)
                        .is_err_and(|e| e.kind != ErrorKind::UnitFailed)
                    {
                        self.unit(&unit).state = UnitState::Failed;
                    }
                }
            }
            Event::FinishCreate { name } => self.finish_create(&name),
            Event::StopEverything => self.stop_everything(),
        }
    }

    /// A unit, which need have no file and need not be in memory.
    pub fn unit(&mut self, name: &str) -> &mut StoredUnit {
        self.units.entry(name.to_owned()).or_default()
    }

    /// Reads the unit files again.
    pub fn reload_units(&mut self) {
        self.generate_units();
        for unit in self.units.values_mut() {
            unit.is_wanted = unit.enabled || unit.is_generated_for_boot();
            let stays = unit.is_wanted || unit.state != UnitState::Inactive;
            unit.loaded = if stays { unit.read_file() } else { None };
        }
    }

    /// The units in memory that a stop of this one reaches directly.
    pub fn dependants(&self, name: &str) -> impl Iterator<Item = (&String, &StoredUnit)> {
        self.units.iter().filter(move |(_, unit)| {
            let file = unit.loaded.as_ref();
            file.is_some_and(|file| file.follows.iter().any(|other| other == name))
        })
    }

    /// A unit, and then each that its stop reaches and that is not down.
    fn with_dependants(&self, name: &str) -> Vec<String> {
        let mut found = vec![name.to_owned()];
        let mut next = 0;
        while let Some(current) = found.get(next).cloned() {
            next += 1;
            for (name, unit) in self.dependants(&current) {
                if !unit.state.is_down() && !found.contains(name) {
                    found.push(name.clone());
                }
            }
        }
        found
    }

    /// The definition that a start would use, or why systemd refuses the job.
    fn admit(&mut self, name: &str) -> Result<Rc<UnitFile>> {
        if self.system_state == SystemState::Stopping {
            return Err(Error::new(format!(
                "Transaction for {name}/start is destructive"
            )));
        }
        let unit = self.unit(name);
        let file = unit.loaded.clone().or_else(|| unit.read_file());
        file.ok_or_else(|| unit.why_it_has_no_file(name))
    }

    /// Starts a unit, with those that it wants.
    pub fn start_unit(&mut self, name: &str) -> Result<()> {
        if self.unit(name).is_kept_down {
            return Ok(());
        }
        let listened_for = name
            .strip_suffix(".socket")
            .map(|it| format!("{it}.service"));
        if listened_for.is_some_and(|it| self.unit(&it).socket.is_some()) {
            return Ok(());
        }
        self.admit(name)?;
        self.start_units(vec![name.to_owned()]);
        self.job_result(name)
    }

    /// Starts a scheduled job's container as its unit would, and gives its ID.
    pub fn start_scheduled(&mut self, unit: &str) -> Result<String> {
        let failed = |message| Error::of_kind(ErrorKind::UnitFailed, message);
        let id = container_of(unit).and_then(|name| self.id_of(name));
        let id = id.ok_or_else(|| failed(format!("{unit} has no container")))?;
        self.start_container(&id)
            .map_err(|error| failed(error.message))?;
        Ok(id)
    }

    /// Restarts a unit and its running dependants. An automatic restart does the same.
    pub fn restart_unit(&mut self, name: &str) -> Result<()> {
        self.admit(name)?;
        let names = self.with_dependants(name);
        for name in names.iter().rev() {
            self.halt(name);
            self.unit(name).state = UnitState::Starting;
        }
        self.start_units(names);
        self.job_result(name)
    }

    fn job_result(&self, name: &str) -> Result<()> {
        if self.units[name].state == UnitState::Active || self.units[name].is_kept_down {
            return Ok(());
        }
        let message = format!("cannot start {name} (systemd says: failed)");
        Err(Error::of_kind(ErrorKind::UnitFailed, message))
    }

    /// Starts units and those that they want, each after those that it names in `After=`.
    pub fn start_units(&mut self, mut names: Vec<String>) {
        let mut seen = BTreeSet::new();
        let mut waiting = Vec::new();
        while let Some(name) = names.pop() {
            if !seen.insert(name.clone()) {
                continue;
            }
            if let Ok(file) = self.admit(&name) {
                names.extend(file.wants.iter().cloned());
                waiting.push((name, file));
            } else if self
                .units
                .get(&name)
                .is_some_and(|u| u.state == UnitState::Starting)
            {
                self.unit(&name).become_inactive();
            }
        }
        while !waiting.is_empty() {
            let ready = waiting.iter().rposition(|(_, file)| {
                waiting.iter().all(|(other, _)| !file.after.contains(other))
            });
            // systemd breaks a circle anywhere.
            let (name, file) = waiting.remove(ready.unwrap_or(0));
            self.launch(&name, file);
        }
    }

    /// Runs a unit's `ExecStart`, unless it is active or has been started too often.
    fn launch(&mut self, name: &str, file: Rc<UnitFile>) {
        let time = self.time;
        let unit = self.unit(name);
        if unit.state == UnitState::Active {
            return;
        }
        if unit.is_kept_down {
            return unit.become_inactive();
        }
        unit.loaded = Some(Rc::clone(&file));
        unit.recent_starts
            .retain(|start| time - *start < START_LIMIT_INTERVAL);
        if unit.recent_starts.len() >= START_LIMIT_BURST && !file.has_no_start_limit {
            unit.state = UnitState::Failed;
            // systemd keeps the first bad result, so the limit shows only after a clean exit.
            unit.failure = (!unit.has_ended_badly).then_some(UnitFailure::StartLimit);
            return;
        }
        if unit.state.is_down() {
            unit.restarts = 0;
        }
        unit.recent_starts.push_back(time);
        unit.starts += 1;
        unit.failure = None;
        unit.has_ended_badly = false;

        let mut main = file.container.as_ref().and_then(|name| self.id_of(name));
        let has_started = match (&main, &file.creation) {
            (Some(id), _) => self.start_with_sockets(id, name).is_ok(),
            (None, Some(words)) => {
                let result = self.run_generated(name, words, file.is_oneshot);
                main = result.clone().unwrap_or_default();
                result.is_ok()
            }
            (None, None) => file.container.is_none() && !file.fails_to_start,
        };
        if has_started {
            let unit = self.unit(name);
            unit.state = UnitState::Active;
            unit.main = main;
        } else {
            self.unit_ended(name, CANNOT_START);
        }
    }

    /// Starts a unit's container. One that runs already is given nothing.
    fn start_with_sockets(&mut self, id: &str, unit: &str) -> Result<()> {
        let was_live = self.get(id)?.container().is_live();
        self.start_container(id)?;
        if !was_live {
            self.get(id)?.has_sockets = self.unit(unit).socket.is_some();
        }
        Ok(())
    }

    /// Reacts to an end of a unit's process that systemd did not ask for.
    pub fn unit_ended(&mut self, name: &str, exit_code: i32) {
        let unit = self.unit(name);
        unit.main = None;
        unit.has_ended_badly = !CLEAN_EXITS.contains(&exit_code);
        if let Some(file) = unit.loaded.clone().filter(|file| file.restarts_always) {
            unit.state = UnitState::Restarting;
            let event = Event::RestartUnit {
                unit: name.to_owned(),
                start: unit.starts,
            };
            self.schedule(file.restart_delay.unwrap_or(RESTART_DELAY), event);
        } else if unit.has_ended_badly {
            unit.state = UnitState::Failed;
        } else {
            unit.become_inactive();
        }
    }

    /// Stops a unit and its dependants.
    pub fn stop_unit(&mut self, name: &str) {
        for name in self.with_dependants(name).iter().rev() {
            self.stop_unit_alone(name);
        }
    }

    /// Stops one unit.
    pub fn stop_unit_alone(&mut self, name: &str) {
        if self.unit(name).state.is_down() {
            return;
        }
        let exit_code = self.halt(name);
        let unit = self.unit(name);
        if CLEAN_EXITS.contains(&exit_code) {
            unit.become_inactive();
        } else {
            unit.state = UnitState::Failed;
            unit.failure = Some(UnitFailure::WhileStopping);
        }
    }

    /// Ends a unit's processes, and gives the main one's exit code.
    fn halt(&mut self, name: &str) -> i32 {
        let unit = self.unit(name);
        let Some(main) = unit.main.take() else {
            return 0;
        };
        // `ExecStop` goes by name, which another container may have by now.
        let container = unit.loaded.as_ref().and_then(|file| file.container.clone());
        if let Some(id) = container.and_then(|name| self.id_of(&name)) {
            self.stop_container(&id);
        }
        self.end_run(&main, KILLED);
        let stored = self.containers.get(&main);
        stored.map_or(0, |stored| stored.container().exit_code)
    }

    /// Stops every unit and every container, as a shutdown does.
    pub fn stop_everything(&mut self) {
        for name in Vec::from_iter(self.units.keys().cloned()) {
            self.stop_unit_alone(&name);
        }
        for id in Vec::from_iter(self.containers.keys().cloned()) {
            self.stop_container(&id);
        }
    }
}
