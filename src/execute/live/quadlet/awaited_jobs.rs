//! Keeps a job that fails or hangs from keeping down the units that wait for it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::execute::live::session::Session;
use crate::host::unit::UnitState;
use crate::host::{Error, ErrorKind, Result};
use crate::spec::options::Limit;
use crate::spec::quadlet::Role;

/// How often the jobs are looked at.
const POLL: Duration = Duration::from_millis(500);

/// The jobs that a start of this unit does not run: those that have run already, and those that a rollback passes over.
pub fn spared_for(session: &Session<'_>, unit: &str) -> BTreeSet<String> {
    &finished_but(session, unit) | &session.context.snapshot().changed_jobs
}

fn finished_but(session: &Session<'_>, unit: &str) -> BTreeSet<String> {
    // An edit in place is loaded already, and must not run before its turn.
    let mut finished =
        &*session.finished_units.borrow() | &session.context.snapshot().edited_jobs();
    finished.remove(unit);
    finished
}

/// The jobs that a start of this unit would wait for, ours and the node's. A oneshot of the node's that remains
/// active is none: it stands for something that its stop takes away, such as an unlocked disk.
pub async fn awaited_jobs(session: &Session<'_>, unit: &str) -> Result<Vec<String>> {
    let oneshots = session.host.init.oneshots_before(unit).await?;
    let snapshot = session.context.snapshot();
    let mut jobs = BTreeSet::from_iter(snapshot.required_jobs(unit));
    for (name, remains) in oneshots {
        let role = snapshot.quadlets_of(&name).next().map(|it| it.runner.role);
        if role.map_or(!remains, |role| matches!(role, Role::Job | Role::OnCall)) {
            jobs.insert(name);
        }
    }
    Ok(Vec::from_iter(jobs))
}

/// The `Timeout=` of a job that is ours.
fn own_limit(session: &Session<'_>, job: &str) -> Option<Limit> {
    let snapshot = session.context.snapshot();
    snapshot.state.quadlet_named(job)?.definition().timeout()
}

/// Waits until one of these jobs has run for longer than its limit. One that awaits its turn is not timed.
pub async fn first_overdue<'a>(session: &Session<'_>, jobs: &'a [String]) -> &'a str {
    let mut began = BTreeMap::new();
    loop {
        sleep(POLL).await;
        for job in jobs {
            let state = session.host.init.state(job).await;
            if matches!(state, Ok(UnitState::Starting | UnitState::Restarting)) {
                let elapsed = began.entry(job).or_insert_with(Instant::now).elapsed();
                let limit = own_limit(session, job).unwrap_or(session.job_limit);
                if limit.duration().is_some_and(|limit| elapsed > limit) {
                    return job;
                }
            }
        }
    }
}

/// Whether a unit is a job whose files or inputs have changed. Its old version need not suit what has been updated
/// before it, as with a new password, and its own turn will judge the new one.
fn is_outdated_job(session: &Session<'_>, unit: &str) -> bool {
    let snapshot = session.context.snapshot();
    let versions = Vec::from_iter(
        snapshot
            .quadlets_of(unit)
            .filter(|it| it.runner.role == Role::Job),
    );
    versions.iter().any(|it| {
        it.shape() != versions[0].shape() || snapshot.quadlet_files.contains_key(&it.inputs_path())
    })
}

/// Starts a unit that has stopped with another. The jobs that it waits for run as systemd would run them, since
/// they may have to prepare that other anew. If one fails, or outlasts its limit, the unit starts all the same.
pub async fn start_dependant(session: &Session<'_>, unit: &str) -> Result<()> {
    if session.context.snapshot().changed_jobs.contains(unit)
        || session.context.snapshot().edited_jobs().contains(unit)
    {
        return Ok(());
    }
    if session.context.snapshot().state.is_standing_aside(unit) {
        return resume(session, unit).await;
    }
    let jobs = awaited_jobs(session, unit).await?;
    let spared = spared_for(session, unit);
    let why = tokio::select! {
        biased;
        result = session.host.init.writer().start_sparing(unit, &spared) => match result {
            Err(error) if error.kind == ErrorKind::UnitFailed && is_outdated_job(session, unit) => {
                return session.host.init.writer().forget_failure(unit).await;
            }
            Err(error) if !jobs.is_empty() && !matches!(error.kind, ErrorKind::UnitFailed | ErrorKind::NotFound) => error.message,
            result => return result.inspect(|()| session.note_required_jobs(unit)),
        },
        job = first_overdue(session, &jobs) => format!("{job} has outlasted its timeout"),
    };
    start_again(session, unit).await?;
    session
        .context
        .warn(format!("{unit} is started without its job: {why}"));
    Ok(())
}

/// Starts the old version of a service that has stood aside. A killed run may have left a job at work on its data.
async fn resume(session: &Session<'_>, unit: &str) -> Result<()> {
    let init = &session.host.init;
    let mut jobs = Vec::new();
    {
        let snapshot = session.context.snapshot();
        let state = &snapshot.state;
        if let Some(service) = state.quadlet_named(unit) {
            let all = state.all_records().map(|it| it.definition());
            let working = all.filter(|it| snapshot.works_on_data_of(it, service.definition()));
            jobs.extend(working.filter_map(|it| it.job_unit().cloned()));
        }
    }
    let ending = async {
        for job in &jobs {
            while matches!(init.state(job).await, Ok(UnitState::Starting)) {
                sleep(POLL).await;
            }
        }
    };
    tokio::select! {
        biased;
        () = ending => {}
        job = first_overdue(session, &jobs) => {
            let remedy = "apply again when that has ended";
            return Err(Error::new(format!("{unit} stays down while {job} is at work on its data: {remedy}")));
        }
    }
    start_again(session, unit).await?;
    if init.state(unit).await? == UnitState::Inactive {
        return Err(Error::new(format!(
            "a condition of {unit} does not hold after its jobs"
        )));
    }
    Ok(())
}

/// Starts a unit as it ran before the run stopped it. The jobs that it requires have served that version already,
/// and one that fails or hangs now must not keep it down. So they run only if it does not start without them.
pub async fn start_again(session: &Session<'_>, unit: &str) -> Result<()> {
    let init = session.host.init.writer();
    let finished = finished_but(session, unit);
    let mut jobs = awaited_jobs(session, unit).await?;
    // One that has a turn under way is not ours to stop.
    jobs.retain(|job| !session.has_transaction(|it| it.old_units().contains(job)));
    let mut spared = spared_for(session, unit);
    if jobs.is_empty() {
        return init.start_sparing(unit, &spared).await;
    }
    for job in &jobs {
        // Only its own `Timeout=` says that a job can be cut short without harm.
        let state = session.host.init.state(job).await?;
        let is_failing =
            state == UnitState::Restarting && session.context.snapshot().is_generated(job);
        if is_failing || (state == UnitState::Starting && own_limit(session, job).is_some()) {
            init.stop_alone(job).await?;
        }
    }
    spared.extend(jobs.iter().cloned());
    match init.start_overtaking(unit, &spared).await {
        Err(error) if error.kind == ErrorKind::UnitFailed => {
            init.start_sparing(unit, &finished).await
        }
        // Units that need each other can only be started by systemd, with all that they require.
        Err(error) if error.kind != ErrorKind::NotFound => {
            jobs.retain(|job| {
                let snapshot = session.context.snapshot();
                snapshot.is_generated(job) && !snapshot.unit(job).is_kept_down
            });
            start_past(session, unit, &jobs).await.map_err(|_| error)
        }
        // The start of a unit that requires this one would run them otherwise.
        result => result.inspect(|()| session.finished_units.borrow_mut().extend(jobs)),
    }
}

/// Starts a unit while a condition has systemd pass these jobs over.
async fn start_past(session: &Session<'_>, unit: &str, jobs: &[String]) -> Result<()> {
    let init = session.host.init.writer();
    let starting = async {
        for job in jobs {
            init.keep_down(job, true).await?;
            init.stop_alone(job).await?;
        }
        init.reload().await?;
        init.start_sparing(unit, &BTreeSet::new()).await
    };
    let mut result = starting.await;
    for job in jobs {
        result = result.and(init.keep_down(job, false).await);
    }
    result.and(init.reload().await)
}
