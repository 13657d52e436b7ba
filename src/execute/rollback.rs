//! Takes a swap back.

use chrono::Utc;

use super::failure::{Aftermath, Failure};
use super::gate::Gate;
use super::run::Run;
use super::service::start_dependants;
use super::swap::{Member, unit_of};
use crate::compat::flavor::Flavor;
use crate::host::Result;
use crate::model::record::{Hold, HoldReason};
use crate::plan::holds;
use crate::plan::swaps::Twins;
use crate::spec::names::NEW_TWIN;

/// Undoes a failed swap, and keeps the daemon from trying it again.
pub async fn roll_back(members: &[Member<'_>], dependants: &[String], failure: Failure) -> Failure {
    let (leader, run) = (&members[0].task, members[0].task.run);
    run.request
        .progress
        .note(&format!("rolling {} back", leader.name()));
    let attempt = run
        .see(|snapshot| holds::attempt(leader.definition, snapshot, &leader.decision.fingerprint));
    let file_digest = Some(leader.definition.file_digest.clone());
    run.hold(Hold {
        name: leader.name().to_owned(),
        reason: HoldReason::RolledBack,
        file_digest,
        attempt: Some(attempt),
    });
    let names: Vec<String> = members
        .iter()
        .map(|member| member.task.name().to_owned())
        .collect();
    let was_live = |member: &&Member<'_>| {
        member.old.container.is_live() || (member.old.container.is_twin() && member.starts)
    };
    let to_start: Vec<String> = members
        .iter()
        .filter(was_live)
        .map(|member| member.task.name().to_owned())
        .collect();
    // A cause that the two have in common would take no longer to end the old one.
    let took = leader
        .container()
        .ok()
        .and_then(|new| (Utc::now() - new.created).to_std().ok())
        .unwrap_or_default();
    let settle = leader.step.options.settle.min(took);
    let undone = undo(run, leader.step.flavor(), &names, &to_start).await;
    start_dependants(run, dependants).await;
    match undone {
        Ok(()) => {
            let restored = leader
                .container()
                .ok()
                .filter(|old| to_start.contains(&old.name));
            let verdict = match restored {
                Some(old) => {
                    Gate {
                        settle,
                        ..Gate::running(leader.definition)
                    }
                    .pass(run, &old)
                    .await
                }
                None => Ok(()),
            };
            let state = match verdict {
                Ok(()) => "the old container is back, but".to_owned(),
                Err(unseen) if unseen.aftermath == Aftermath::LeftRunning => {
                    "the old container was put back, but".to_owned()
                }
                Err(again) => format!(
                    "the old container was put back and is NOT running either ({}):",
                    again.message
                ),
            };
            failure
                .and(format!(
                    "{state} mounted files and databases are as the new one left them"
                ))
                .leaving(Aftermath::RolledBack)
        }
        Err(error) => failure
            .and(format!(
                "the rollback failed too: {error}; the next run takes it up"
            ))
            .leaving(Aftermath::LeftRunning),
    }
}

/// Puts the old containers back, from wherever a swap stands. The new one goes last: its name marks the work as unfinished.
pub async fn undo(
    run: &Run<'_>,
    flavor: &Flavor,
    names: &[String],
    to_start: &[String],
) -> Result<()> {
    let twins = |name: &str| run.see(|snapshot| Twins::of(name, flavor, snapshot));
    run.look_again(flavor, names).await?;
    for name in names.iter().rev() {
        run.started.borrow_mut().remove(name);
        if let Twins {
            current: Some(current),
            old: Some(_),
            new: None,
        } = twins(name)
        {
            run.stop(&current, Some(&flavor.unit(name))).await?;
            run.rename(&current, &format!("{name}{NEW_TWIN}")).await?;
        }
    }
    for name in names {
        run.node.systemd.restore_unit(&flavor.unit(name)).await?;
        if let Twins {
            current: None,
            old: Some(old),
            ..
        } = twins(name)
        {
            run.rename(&old, name).await?;
        }
    }
    let mut started = Ok(());
    for container in to_start.iter().filter_map(|name| run.container(name)) {
        let unit = unit_of(&container, flavor);
        started = started.and(match run.node.systemd.has_unit_file(&unit) {
            true => run.node.systemd.start(&unit).await,
            false => run.node.podman.start(&container).await,
        });
    }
    for new in names.iter().rev().filter_map(|name| twins(name).new) {
        run.remove(&new).await?;
    }
    names.iter().for_each(|name| run.end_swap(name));
    run.look_again(flavor, names).await.and(started)
}
