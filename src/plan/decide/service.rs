//! Whether a service is created, replaced, started or kept, and what its unit needs.

use super::decision::{Change, Decision, SocketWork, UnitWork};
use super::needs_delete::{contest, needs_delete};
use super::ownership::{Owner, owner};
use super::subject::Subject;
use crate::host::container::{Container, ContainerState, Health};
use crate::host::unit::UnitState;
use crate::observe::Snapshot;
use crate::plan::reason::{Reason, Shown};
use crate::spec::revision::Revision;
use crate::spec::unit_file;

/// What is to become of a service.
pub fn decide(subject: &Subject<'_>) -> Decision {
    match find_own(subject, Change::CreateService, Change::ReplaceService) {
        Err(decision) => *decision,
        Ok(container) => match reason_to_replace(subject, container) {
            Some(reason) => subject.decision(Change::ReplaceService, reason),
            None => keep(subject, container),
        },
    }
}

/// The container of an entry that has a unit, if that is ours to keep or replace. Otherwise the
/// decision, in which `create` makes a first container and `takeover` takes another's name.
pub fn find_own<'a>(
    subject: &Subject<'a>,
    create: Change,
    takeover: Change,
) -> Result<&'a Container, Box<Decision>> {
    let settle = |change, reason| Err(Box::new(subject.decision(change, reason)));
    let unit = subject.unit();
    if unit.masked {
        return settle(
            Change::Conflict,
            Reason::masked(subject.wanted.unit(), &subject.snapshot.realm),
        );
    }
    if let Some(path) = &unit.outranked_by {
        return settle(Change::Conflict, Reason::Outranked(Shown(path.clone())));
    }
    let Some(container) = subject.container else {
        let reason = match subject.record {
            Some(_) => Reason::ContainerGone,
            None => Reason::New,
        };
        return settle(create, reason);
    };
    if let Owner::Other(holder) = owner(subject.step, container, subject.snapshot) {
        return Err(Box::new(contest(subject, container, holder, takeover)));
    }
    if subject.step.goal.is_healing() && !subject.is_as_applied(container) {
        return settle(Change::Forget, Reason::NotAsApplied);
    }
    Ok(container)
}

fn reason_to_replace(subject: &Subject<'_>, container: &Container) -> Option<Reason> {
    // A container that is merely on its way down looks stuck too.
    let unit = subject.unit();
    let has_stayed_so = container.state == ContainerState::Broken
        || unit.state.is_down()
        || (unit.restarts > 0 && (!subject.is_for_daemon() || unit.state == UnitState::Restarting));
    if container.is_stuck() && has_stayed_so {
        return Some(Reason::Stuck(container.state));
    }
    if subject.step.goal.is_healing() {
        return None;
    }
    if subject.may_repeat() && subject.definition().settings.recreate {
        return Some(Reason::Recreate);
    }
    needs_delete(subject, container)
}

/// The decision for a service whose container stays.
fn keep(subject: &Subject<'_>, container: &Container) -> Decision {
    let snapshot = subject.snapshot;
    let work = unit_work(&subject.wanted, Some(container), snapshot);
    let is_new_to_us = subject.is_new_to_us(container);
    let mut decision = if let Some(reason) = reason_to_start(subject, container) {
        let unit = subject.unit();
        let is_cut_off = matches!(reason, Reason::OwnerRestarted(_));
        let is_ailing = unit.restarts > 0 || !container.is_live() || is_cut_off;
        let stops_first = is_ailing && !unit.state.is_down();
        subject.decision(Change::StartService { stops_first }, reason)
    } else if is_new_to_us {
        subject.decision(Change::Adopt, Reason::Matches)
    } else if let Some(reason) = reason_to_update(subject, &work) {
        subject.decision(Change::UpdateUnit, reason)
    } else {
        subject.decision(Change::Keep, Reason::UpToDate)
    };
    decision.unit_work = work;
    decision.is_quiet = decision.reason == Reason::UnitDiffers && asks_for_the_same_unit(subject);

    let name = &container.name;
    decision.warnings.extend(subject.image_warning(container));
    if container.health == Health::Unhealthy {
        decision.warnings.push(format!("{name} is unhealthy"));
    }
    if is_new_to_us && container.is_running() && lacks_probe(&subject.wanted, container, snapshot) {
        let warning = format!("{name} has no native healthcheck until it is next replaced");
        decision.warnings.push(warning);
    }
    decision
}

/// Whether the applied definition would give this unit too, so that its new text is only a new
/// release's.
fn asks_for_the_same_unit(subject: &Subject<'_>) -> bool {
    let Some(record) = subject.record else {
        return true;
    };

    let (flavor, realm) = (subject.wanted.flavor(), &subject.snapshot.realm);
    unit_file::render(record.definition(), flavor, realm)
        == unit_file::render(subject.definition(), flavor, realm)
}

fn reason_to_start(subject: &Subject<'_>, container: &Container) -> Option<Reason> {
    let unit = subject.unit();
    if unit.state == UnitState::Active
        && let Some(owner) = restarted_owner(subject, container)
    {
        return Some(Reason::OwnerRestarted(owner.to_owned()));
    }
    // Only an operator's `apply` runs it again, as `docker compose up` does.
    if container.has_finished()
        && !subject.may_repeat()
        && !subject.record.is_some_and(|it| it.is_start_owed)
    {
        return None;
    }
    // systemd is still at it, and the daemon is woken again when it is done.
    if subject.is_for_daemon() && !unit.state.is_down() {
        return None;
    }
    if subject.snapshot.is_in_crash_loop(Some(container), unit) {
        return Some(Reason::KeepsRestarting);
    }
    match (container.state, unit.state) {
        (ContainerState::Running, UnitState::Active) => None,
        (ContainerState::Running, _) => Some(Reason::OutsideUnit),
        (ContainerState::Paused, _) => Some(Reason::Paused),
        (_, UnitState::Failed) => Some(Reason::UnitFailed),
        _ => Some(Reason::NotRunning),
    }
}

/// An owner gets new namespaces at each start, which cuts off a guest that started before. An
/// adopted guest is spared, since adoption restarts nothing.
fn restarted_owner<'a>(subject: &'a Subject<'_>, guest: &Container) -> Option<&'a str> {
    if !guest.is_running() || subject.snapshot.is_adopted(guest) {
        return None;
    }
    let since = guest.start_tick?;
    let mut owners = subject.definition().settings.namespace_owners();
    owners.find(|name| {
        let owner = subject.snapshot.containers.get(*name);
        owner.is_some_and(|owner| owner.is_running() && owner.start_tick > Some(since))
    })
}

fn reason_to_update(subject: &Subject<'_>, work: &UnitWork) -> Option<Reason> {
    if work.text.is_some() && subject.unit().text.is_some() {
        Some(Reason::UnitDiffers)
    } else if work.text.is_some() {
        Some(Reason::UnitMissing)
    } else if work.socket.is_some() {
        Some(Reason::UnitDiffers)
    } else if work.enable {
        Some(Reason::UnitDisabled)
    } else if work.remove_legacy_timer {
        Some(Reason::LegacyTimer)
    } else if work.order_scope {
        Some(Reason::Unordered)
    } else {
        None
    }
}

/// What a service's unit needs. `kept` is its container, unless that is to be a new one.
pub fn unit_work(revision: &Revision, kept: Option<&Container>, snapshot: &Snapshot) -> UnitWork {
    let unit = snapshot.unit(&revision.unit());
    let socket = unit_file::socket::render(&revision.definition, revision.flavor());
    let needs_timer = revision.conventions.keeps_legacy_timers
        || kept.is_some_and(|kept| lacks_probe(revision, kept, snapshot));
    UnitWork {
        text: new_text(revision, kept, snapshot),
        enable: !unit.enabled,
        remove_legacy_timer: unit.has_legacy_timer && !needs_timer,
        order_scope: kept.is_some_and(|kept| {
            snapshot.is_adopted(kept) && !snapshot.ordered_scopes.contains(&kept.id)
        }),
        schedule: None,
        socket: (unit.socket != socket).then(|| SocketWork {
            text: socket,
            closes: unit.socket.is_some() && !kept.is_some_and(Container::is_live),
        }),
    }
}

/// What the unit needs in order to run a container that has been stopped or has yet to start.
pub fn unit_work_for(
    revision: &Revision,
    container: Option<&Container>,
    snapshot: &Snapshot,
) -> UnitWork {
    UnitWork {
        text: new_text(revision, container, snapshot),
        ..unit_work(revision, None, snapshot)
    }
}

/// The unit's text for this container or else a new one, unless its file has that text.
fn new_text(
    revision: &Revision,
    container: Option<&Container>,
    snapshot: &Snapshot,
) -> Option<String> {
    let realm = &snapshot.realm;
    let pid_file = container.map_or_else(|| revision.pid_file(realm), |it| it.pid_file(realm));
    let text = unit_file::render_with(&revision.definition, revision.flavor(), &pid_file, realm);
    (snapshot.unit(&revision.unit()).text.as_ref() != Some(&text)).then_some(text)
}

/// A probe cannot be added to a container, so an adopted one may have none but its legacy timer.
fn lacks_probe(revision: &Revision, container: &Container, snapshot: &Snapshot) -> bool {
    revision.definition.settings.healthcheck.is_active()
        && !revision.conventions.healthcheck_disabled
        && snapshot.is_adopted(container)
        && container.health == Health::None
}
