//! Replaces a service: create the new container, swap the names, pass the gate, then commit or roll back.
//!
//! At every point the twins' names say how far it got, and a stored `Swap` says what it was.

use std::collections::BTreeMap;

use super::failure::{Aftermath, Failure};
use super::gate::Gate;
use super::rollback::{roll_back, undo};
use super::run::Run;
use super::service::start_dependants;
use super::task::Task;
use super::{handlers, service};
use crate::compat::flavor::Flavor;
use crate::host::container::{Container, Health};
use crate::host::podman::Details;
use crate::host::{Error, Result};
use crate::model::record::Swap;
use crate::model::report::Entry;
use crate::observe::HostFiles;
use crate::plan::replacement;
use crate::plan::swaps;
use crate::spec::names::{NEW_TWIN, OLD_TWIN};
use crate::spec::options::Wait;
use crate::spec::step::Mode;

/// The leader of a swap, or a service that shares with it and must be replaced with it.
pub struct Member<'a> {
    pub task: Task<'a>,
    pub old: Details,
    pub starts: bool,
}

impl Member<'_> {
    pub fn gate(&self) -> Gate {
        let (task, old) = (&self.task, &self.old);
        let was_healthy = match old.container.is_running() {
            true => old.container.health == Health::Healthy,
            false => {
                old.container.is_twin()
                    && old
                        .last_probe
                        .as_ref()
                        .is_some_and(|probe| probe.exit_code == 0)
            }
        };
        let wait = task.step.options.wait;
        Gate {
            settle: task.step.options.settle,
            needs_health: wait == Wait::Healthy
                || (wait == Wait::Auto && was_healthy)
                || task.has_child_waiting_for_health(),
            unit: Some(task.unit_name()),
            is_interruptible: false,
            ..Gate::running(task.definition)
        }
    }
}

pub async fn replace(leader: &Task<'_>) -> Result<(), Failure> {
    let (run, flavor) = (leader.run, leader.step.flavor());
    let sharers = run.see(|snapshot| swaps::followers(leader.name(), run.steps, flavor, snapshot));
    let _turn = if sharers.is_empty() {
        None
    } else {
        Some(run.group_swap.lock().await)
    };
    let home = |name| {
        run.see(|snapshot| swaps::home_of(name, (leader.step, leader.name()), run.steps, snapshot))
            .map(|step| (name, step))
    };
    let homes: Vec<_> = sharers
        .iter()
        .filter_map(|name| home(name.as_str()))
        .collect();
    let mut tasks = vec![leader.clone()];
    for (step, definition) in homes
        .iter()
        .filter_map(|(name, step)| Some((step.as_ref(), step.definition(name)?)))
    {
        run.edit(|snapshot| HostFiles::default().refresh(snapshot, step, definition));
        let decision = run.see(|snapshot| replacement(step, definition, snapshot, leader.name()));
        tasks.push(Task {
            run,
            step,
            definition,
            decision,
        });
    }
    let entries: Vec<Entry> = tasks[1..].iter().map(Task::entry).collect();
    let notices = tasks[1..]
        .iter()
        .map(handlers::queue)
        .collect::<Result<Vec<_>>>()
        .map_err(Failure::untouched)?;

    let result = Box::pin(swap(&tasks)).await;
    let stands = result
        .as_ref()
        .err()
        .is_none_or(|f| matches!(f.aftermath, Aftermath::Changed | Aftermath::LeftRunning));
    for ((task, entry), notice) in tasks[1..].iter().zip(entries).zip(notices) {
        if stands {
            run.settled.borrow_mut().insert(entry.name.clone(), Ok(()));
            run.report.borrow_mut().entries.retain(|e| {
                e.changed
                    || e.has_failed()
                    || (&e.name, &e.config_id) != (&entry.name, &entry.config_id)
            });
            run.finish(Entry {
                changed: true,
                ..entry
            });
        } else {
            notice.withdraw(task);
        }
    }
    result
}

async fn swap(tasks: &[Task<'_>]) -> Result<(), Failure> {
    let (run, flavor) = (tasks[0].run, tasks[0].step.flavor());
    let names: Vec<String> = tasks.iter().map(|task| task.name().to_owned()).collect();
    if let Some(twin) = names
        .iter()
        .flat_map(|name| [NEW_TWIN, OLD_TWIN].map(|end| format!("{name}{end}")))
        .find_map(|n| run.container(&n))
    {
        return Err(Failure::untouched(Error::new(format!(
            "{} is in the way: remove what depends on it, and then it",
            twin.name
        ))));
    }
    let (members, dependants) = match prepare(tasks).await {
        Ok(prepared) => prepared,
        Err(error) => {
            let failure = Failure::untouched(error);
            return Err(undo(run, flavor, &names, &[])
                .await
                .err()
                .into_iter()
                .fold(failure, Failure::and));
        }
    };
    if let Err(error) = exchange(&members).await {
        return Err(roll_back(&members, &dependants, error.into()).await);
    }
    let gates: Vec<Gate> = members.iter().map(Member::gate).collect();
    conclude(&members, &gates, &dependants).await
}

/// Everything that can fail without harm. The old containers keep running.
async fn prepare<'a>(tasks: &[Task<'a>]) -> Result<(Vec<Member<'a>>, Vec<String>)> {
    let (mut members, mut new_ids, mut dependants) = (Vec::new(), BTreeMap::new(), Vec::new());
    for (index, task) in tasks.iter().enumerate() {
        let (run, unit) = (task.run, task.unit_name());
        let old = run
            .inspect(&task.container()?)
            .await?
            .ok_or_else(|| Error::new("its container was removed during the run"))?;
        let new = create_twin(task, &old, &new_ids).await?;
        let (record, options) = (task.record(&new, None), task.step.options.clone());
        run.begin_swap(Swap {
            record,
            options,
            was_live: old.container.is_live(),
        });
        new_ids.insert(task.name().to_owned(), new.id);
        if task.decision.unit.text.is_some() {
            run.node.systemd.save_unit(
                &unit,
                run.see(|snapshot| snapshot.unit(&unit).text).as_deref(),
            )?;
        }
        dependants.extend(run.node.systemd.running_dependants(&unit).await?);
        let starts = index == 0 || old.container.is_live() || task.step.mode == Mode::Requested;
        members.push(Member {
            task: task.clone(),
            old,
            starts,
        });
    }
    dependants.retain(|unit| tasks.iter().all(|task| task.unit_name() != *unit));
    Ok((members, dependants))
}

pub async fn create_twin(
    task: &Task<'_>,
    old: &Details,
    new_ids: &BTreeMap<String, String>,
) -> Result<Container> {
    let is_ours = old.container.is_managed_by(task.step.flavor());
    let name = format!("{}{NEW_TWIN}", task.name());
    // What it had through `volumes_from` is its partner's, and comes with the partner.
    let (run, mut own_volumes) = (task.run, old.anonymous_volumes.clone());
    let partners = run.see(|snapshot| {
        snapshot
            .settings_of(&old.container)
            .unwrap_or(&task.definition.settings)
            .volumes_from
            .clone()
    });
    for partner in partners
        .iter()
        .filter_map(|partner| run.container(&partner.container))
    {
        let theirs = run
            .node
            .podman
            .inspect(&partner.id)
            .await?
            .map(|details| details.anonymous_volumes)
            .unwrap_or_default();
        own_volumes.retain(|destination, volume| theirs.get(destination) != Some(volume));
    }
    // An inherited volume would hide what a new partner brings to the same place.
    let (settings, own_mounts) = (
        &task.definition.settings,
        task.definition.settings.all_mounts(),
    );
    for partner in settings
        .volumes_from
        .iter()
        .filter_map(|partner| run.container(&partner.container))
    {
        let theirs = run
            .node
            .podman
            .inspect(&partner.id)
            .await?
            .map(|details| details.mount_points)
            .unwrap_or_default();
        own_volumes.retain(|place, _| {
            !theirs.contains(place) || own_mounts.iter().any(|own| own.destination == *place)
        });
    }
    task.create(&name, |blueprint| {
        blueprint.shared_ids.extend(new_ids.clone());
        blueprint.inherited_volumes = own_volumes;
        blueprint.took_over = (!is_ours).then(|| old.container.id.clone());
    })
    .await
}

/// The unit that runs this container, which for one that is taken over may be another flavor's.
pub fn unit_of(container: &Container, flavor: &Flavor) -> String {
    container
        .labels
        .flavor
        .unwrap_or(flavor)
        .unit(container.base_name())
}

pub async fn exchange_names(run: &Run<'_>, name: &str) -> Result<Container> {
    let gone = || Error::new("its container was removed during the run");
    let new = run
        .container(&format!("{name}{NEW_TWIN}"))
        .ok_or_else(gone)?;
    match run.container(name) {
        // A stuck container may still hold its ports, and could never be started again.
        Some(old) if old.is_stuck() => run.remove(&old).await?,
        Some(old) => drop(run.rename(&old, &format!("{name}{OLD_TWIN}")).await?),
        None => {}
    }
    run.rename(&new, name).await
}

async fn exchange(members: &[Member<'_>]) -> Result<()> {
    for Member { task, old, .. } in members.iter().rev() {
        task.run
            .stop(
                &old.container,
                Some(&unit_of(&old.container, task.step.flavor())),
            )
            .await?;
    }
    for Member { task, .. } in members {
        service::write_unit(task, &exchange_names(task.run, task.name()).await?).await?;
    }
    Ok(())
}

/// Starts the swapped containers, and commits or rolls back by what their gates say.
pub async fn conclude(
    members: &[Member<'_>],
    gates: &[Gate],
    dependants: &[String],
) -> Result<(), Failure> {
    let (leader, run) = (&members[0].task, members[0].task.run);
    let started = || {
        members
            .iter()
            .zip(gates)
            .filter(|(member, _)| member.starts)
    };
    let blame = |task: &Task<'_>, failure: Failure| match task.name() == leader.name() {
        true => failure,
        false => Failure {
            message: format!("{}, which shares with it: {}", task.name(), failure.message),
            ..failure
        },
    };
    let verdict = async {
        for (Member { task, .. }, gate) in started() {
            service::start(run, &task.container()?, gate)
                .await
                .map_err(|failure| blame(task, failure))?;
        }
        start_dependants(run, dependants).await;
        let passes = started().map(async |(Member { task, .. }, gate)| {
            gate.pass(run, &task.container()?)
                .await
                .map_err(|f| blame(task, f))
        });
        futures_util::future::try_join_all(passes).await.map(drop)
    };
    let bars_rollback = |Member { task, .. }: &Member<'_>| match run
        .container(&format!("{}{OLD_TWIN}", task.name()))
    {
        _ if !task.may_roll_back() => Some("rollback is off".to_owned()),
        None => Some(format!(
            "the old container of {} was stuck, and is gone",
            task.name()
        )),
        Some(_) => None,
    };
    match verdict.await {
        Ok(()) => Ok(commit(members).await?),
        Err(failure) if failure.aftermath == Aftermath::LeftRunning => Err(failure),
        Err(failure) => {
            let Some(bar) = members.iter().find_map(bars_rollback) else {
                return Err(roll_back(members, dependants, failure).await);
            };
            start_dependants(run, dependants).await;
            let failure = commit(members)
                .await
                .err()
                .into_iter()
                .fold(failure, Failure::and);
            Err(failure.and(format!("it was not rolled back, because {bar}")))
        }
    }
}

pub async fn commit(members: &[Member<'_>]) -> Result<()> {
    let (leader, run, flavor) = (
        &members[0].task,
        members[0].task.run,
        members[0].task.step.flavor(),
    );
    for Member { task, .. } in members
        .iter()
        .filter(|member| member.task.decision.creates_container())
    {
        task.save_service_record(&task.container()?);
    }
    // A finished job that shared with the old container would keep Podman from removing it.
    let sharers = run.see(|snapshot| swaps::followers(leader.name(), run.steps, flavor, snapshot));
    let is_finished_job = |c: &Container| {
        !c.is_live() && run.see(|snapshot| snapshot.unit(&flavor.unit(&c.name)).text.is_none())
    };
    for job in sharers
        .iter()
        .rev()
        .filter_map(|name| run.container(name))
        .filter(is_finished_job)
    {
        run.remove_by_the_end(&job).await;
    }
    for Member { task, old, .. } in members.iter().rev() {
        if unit_of(&old.container, flavor) != task.unit_name() {
            run.node
                .systemd
                .remove_unit(&unit_of(&old.container, flavor))
                .await?;
        }
        if let Some(old) = run.container(&format!("{}{OLD_TWIN}", task.name())) {
            run.remove_by_the_end(&old).await;
        }
        run.node.systemd.discard_saved_unit(&task.unit_name())?;
        run.end_swap(task.name());
        service::remove_legacy_timer(task).await?;
    }
    Ok(())
}
