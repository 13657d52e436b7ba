//! The contract of `Init` and `InitWriter`.

use serde_json::json;

use super::support::{
    Rig, create, deploy, inspect, listed, run, service, shell, unit_text, until, until_unit_is,
};
use crate::compat::flavor::FlavorName;
use crate::compat::shutdown_units;
use crate::host::container::Container;
use crate::host::init::{SystemState, Withheld};
use crate::host::unit::{UnitFailure, UnitState};
use crate::host::{ErrorKind, Host};
use crate::spec::names::socket_of;
use crate::spec::unit_file::socket;

const WEB: &str = "tripleo_web.service";
const SIDE: &str = "tripleo_side.service";

async fn start_tick(host: &Host, container: &Container) -> Option<u64> {
    inspect(host, container).await.container.start_tick
}

async fn state(host: &Host, unit: &str) -> UnitState {
    host.init.state(unit).await.unwrap()
}

/// The text of a unit that runs no container and is part of another.
fn follower_of(unit: &str) -> String {
    format!("[Unit]\nPartOf={unit}\n[Service]\nExecStart=/bin/sleep inf\n")
}

pub async fn a_unit_runs_its_container_until_it_is_removed(rig: &impl Rig) {
    let host = rig.host().await;
    let init = host.init.writer();
    let revision = service("web", json!({}));
    let web = deploy(&host, &revision).await;
    assert!(listed(&host, &web).await.is_running());
    let all = host.init.units().await.unwrap().units;
    assert_eq!(Vec::from_iter(all.keys()), [WEB]);
    for unit in [&all[WEB], &host.init.unit(WEB).await.unwrap()] {
        assert_eq!(unit.text, Some(unit_text(&revision)));
        assert!(unit.enabled && unit.loaded && !unit.masked && unit.saved_copy.is_none());
        assert_eq!(unit.state, UnitState::Active);
    }

    let tick = start_tick(&host, &web).await;
    init.start(WEB).await.unwrap();
    init.reload_unit(WEB).await.unwrap();
    assert_eq!(start_tick(&host, &web).await, tick);

    init.remove_unit(WEB).await.unwrap();
    init.reload().await.unwrap();
    assert!(!listed(&host, &web).await.is_live());
    assert!(host.init.units().await.unwrap().units.is_empty());
}

pub async fn a_unit_that_does_not_exist_is_inactive(rig: &impl Rig) {
    let host = rig.host().await;
    let init = host.init.writer();
    assert_eq!(
        host.init.system_state().await.unwrap(),
        SystemState::Running
    );
    let unit = host.init.unit(WEB).await.unwrap();
    assert!(unit.text.is_none() && !unit.loaded && !unit.enabled);
    assert_eq!(unit.state, UnitState::Inactive);
    assert_eq!(host.init.restarts(WEB).await.unwrap(), 0);
    assert!(host.init.dependants(WEB).await.unwrap().is_empty());
    assert_eq!(init.start(WEB).await.unwrap_err().kind, ErrorKind::NotFound);
    assert_eq!(
        init.enable(WEB).await.unwrap_err().kind,
        ErrorKind::NotFound
    );
    init.stop(WEB).await.unwrap();
    init.forget_failure(WEB).await.unwrap();
    init.restore_unit(WEB).await.unwrap();
    init.remove_unit(WEB).await.unwrap();
}

pub async fn a_unit_adopts_a_running_container_and_restarts_a_killed_one(rig: &impl Rig) {
    let host = rig.host().await;
    let init = host.init.writer();
    let revision = service("web", json!({}));
    let web = create(&host, &revision).await;
    host.engine.writer().start(&web).await.unwrap();
    let first = start_tick(&host, &web).await;
    init.write_unit(WEB, &unit_text(&revision), false)
        .await
        .unwrap();
    init.start_own(WEB).await.unwrap();
    assert_eq!(start_tick(&host, &web).await, first);

    init.restart(WEB).await.unwrap();
    let second = start_tick(&host, &web).await;
    assert!(second > first);
    rig.kill("web");
    until("it runs again", async || {
        start_tick(&host, &web).await > second
    })
    .await;
    until_unit_is(&host, WEB, UnitState::Active).await;
    assert_eq!(host.init.restarts(WEB).await.unwrap(), 1);
    init.start(WEB).await.unwrap();
    assert_eq!(host.init.restarts(WEB).await.unwrap(), 0);
}

pub async fn a_unit_with_a_start_limit_gives_up(rig: &impl Rig) {
    let host = rig.host().await;
    let init = host.init.writer();
    let flags = json!({"StartLimitBurst": "5", "RestartSec": "100ms"});
    let revision = service("web", json!({"systemd_exec_flags": flags}));
    init.write_unit(WEB, &unit_text(&revision), false)
        .await
        .unwrap();
    assert_eq!(
        init.start_own(WEB).await.unwrap_err().kind,
        ErrorKind::UnitFailed
    );
    until_unit_is(&host, WEB, UnitState::Failed).await;
    assert_eq!(host.init.restarts(WEB).await.unwrap(), 5);
    // Only a recent systemd names the limit when the last start has failed too.
    let failure = host.init.failure(WEB).await.unwrap();
    assert!(matches!(failure, None | Some(UnitFailure::StartLimit)));

    create(&host, &revision).await;
    init.start(WEB).await.unwrap();
    assert_eq!(state(&host, WEB).await, UnitState::Active);
}

pub async fn a_unit_keeps_trying_until_its_container_is_there(rig: &impl Rig) {
    let host = rig.host().await;
    let init = host.init.writer();
    let flags = json!({"RestartSec": "100ms"});
    let revision = service("web", json!({"systemd_exec_flags": flags}));
    init.write_unit(WEB, &unit_text(&revision), false)
        .await
        .unwrap();
    init.start_own(WEB).await.unwrap_err();
    until("it is past systemd's usual limit", async || {
        host.init.restarts(WEB).await.unwrap() > 6
    })
    .await;
    create(&host, &revision).await;
    until_unit_is(&host, WEB, UnitState::Active).await;
}

pub async fn a_bad_exit_on_the_stop_signal_fails_the_unit_and_not_the_stop(rig: &impl Rig) {
    let host = rig.host().await;
    let script = shell("trap 'exit 3' TERM; echo ready && sleep inf & wait");
    let keys = json!({"command": script, "stop_signal": "SIGTERM", "stop_grace_period": "30s"});
    let web = deploy(&host, &service("web", keys)).await;
    until("the trap is set", async || {
        !host
            .engine
            .logs(&web.id, web.created)
            .await
            .unwrap()
            .is_empty()
    })
    .await;
    host.init.writer().stop(WEB).await.unwrap();
    assert_eq!(state(&host, WEB).await, UnitState::Failed);
    let failure = host.init.failure(WEB).await.unwrap();
    assert_eq!(failure, Some(UnitFailure::WhileStopping));
    host.init.writer().forget_failure(WEB).await.unwrap();
    assert_eq!(state(&host, WEB).await, UnitState::Inactive);
}

pub async fn restarts_and_stops_reach_dependants_and_starts_do_not(rig: &impl Rig) {
    let host = rig.host().await;
    let init = host.init.writer();
    deploy(&host, &service("web", json!({}))).await;
    let side = deploy(&host, &service("side", json!({"net": "container:web"}))).await;
    let dependants = host.init.dependants(WEB).await.unwrap();
    assert_eq!(dependants, [(SIDE.to_owned(), UnitState::Active)].into());

    for is_automatic in [false, true] {
        let before = start_tick(&host, &side).await;
        if is_automatic {
            rig.kill("web");
        } else {
            init.restart(WEB).await.unwrap();
        }
        until("the guest has restarted", async || {
            start_tick(&host, &side).await > before
        })
        .await;
        until_unit_is(&host, SIDE, UnitState::Active).await;
    }

    init.stop_alone(WEB).await.unwrap();
    assert_eq!(state(&host, SIDE).await, UnitState::Active);
    init.start(WEB).await.unwrap();
    init.stop(WEB).await.unwrap();
    assert_eq!(state(&host, SIDE).await, UnitState::Inactive);
    init.start(WEB).await.unwrap();
    assert_eq!(state(&host, SIDE).await, UnitState::Inactive);
}

pub async fn a_start_starts_what_the_unit_wants(rig: &impl Rig) {
    let host = rig.host().await;
    let init = host.init.writer();
    init.write_unit(SIDE, &follower_of(WEB), false)
        .await
        .unwrap();
    deploy(
        &host,
        &service("web", json!({"depends_on": [SIDE, "absent.service"]})),
    )
    .await;
    assert_eq!(state(&host, SIDE).await, UnitState::Active);
    init.remove_unit(WEB).await.unwrap();
    assert_eq!(state(&host, SIDE).await, UnitState::Active);
}

pub async fn a_changed_file_counts_after_a_reload_that_any_process_can_make(rig: &impl Rig) {
    let host = rig.host().await;
    let init = host.init.writer();
    init.write_unit(SIDE, &follower_of("other.service"), false)
        .await
        .unwrap();
    init.start_own(SIDE).await.unwrap();
    init.write_unit(SIDE, &follower_of(WEB), true)
        .await
        .unwrap();
    assert!(host.init.dependants(WEB).await.unwrap().is_empty());

    let next = rig.host().await;
    assert!(next.init.needs_reload());
    next.init.writer().start(SIDE).await.unwrap();
    assert!(!host.init.needs_reload());
    assert!(host.init.dependants(WEB).await.unwrap().contains_key(SIDE));
}

pub async fn a_saved_copy_brings_back_the_file_or_its_absence(rig: &impl Rig) {
    let host = rig.host().await;
    let init = host.init.writer();
    let old = follower_of("old.service");
    init.save_unit(WEB, Some(&old)).await.unwrap();
    let listed = host.init.units().await.unwrap();
    let copy = listed.units[WEB].saved_copy.as_ref().unwrap();
    assert_eq!(copy.text.as_ref(), Some(&old));
    init.write_unit(WEB, &follower_of("new.service"), false)
        .await
        .unwrap();
    init.restore_unit(WEB).await.unwrap();
    let unit = host.init.unit(WEB).await.unwrap();
    assert_eq!(unit.text, Some(old));
    assert!(unit.saved_copy.is_none());

    init.save_unit(WEB, None).await.unwrap();
    let unit = host.init.unit(WEB).await.unwrap();
    assert_eq!(unit.saved_copy.unwrap().text, None);
    init.discard_saved_unit(WEB).await.unwrap();
    init.restore_unit(WEB).await.unwrap();
    assert!(host.init.unit(WEB).await.unwrap().text.is_some());

    init.save_unit(WEB, None).await.unwrap();
    init.restore_unit(WEB).await.unwrap();
    let unit = host.init.unit(WEB).await.unwrap();
    assert!(unit.text.is_none() && unit.saved_copy.is_none());
}

pub async fn adopting_a_unit_does_not_restart_it(rig: &impl Rig) {
    let host = rig.host().await;
    let init = host.init.writer();
    let web = deploy(&host, &service("web", json!({}))).await;
    let tick = start_tick(&host, &web).await;
    rig.plant_legacy_timer(WEB);
    assert!(host.init.units().await.unwrap().units[WEB].has_legacy_timer);
    init.remove_legacy_timer(WEB).await.unwrap();
    init.order_scope(&web.id, WEB).await.unwrap();
    let found = host.init.units().await.unwrap();
    assert!(!found.units[WEB].has_legacy_timer);
    assert!(found.ordered_scopes.contains(&web.id));
    assert_eq!(start_tick(&host, &web).await, tick);

    init.forget_scope(&web.id).await.unwrap();
    assert!(host.init.units().await.unwrap().ordered_scopes.is_empty());
}

pub async fn a_host_unit_is_installed(rig: &impl Rig) {
    let host = rig.host().await;
    let [mut unit, _] = shutdown_units::for_flavor(FlavorName::Edpm.table());
    host.init.writer().install(&unit).await.unwrap();
    assert!(host.init.is_installed(&unit).await.unwrap());
    assert!(!host.init.needs_reload());
    unit.files[0].1.push_str("# A later release\n");
    assert!(!host.init.is_installed(&unit).await.unwrap());
}

pub async fn a_socket_reads_back_and_goes_with_its_unit(rig: &impl Rig) {
    let host = rig.host().await;
    let init = host.init.writer();
    let revision = service("web", json!({"sockets": ["127.0.0.1:8080"]}));
    let text = socket::render(&revision.definition, revision.flavor());
    create(&host, &revision).await;
    init.write_socket(WEB, text.as_deref()).await.unwrap();
    assert_eq!(host.init.units().await.unwrap().units[WEB].socket, text);
    init.write_unit(WEB, &unit_text(&revision), false)
        .await
        .unwrap();
    init.start_own(WEB).await.unwrap();
    init.remove_unit(WEB).await.unwrap();
    assert_eq!(host.init.unit(WEB).await.unwrap().socket, None);
    assert!(host.init.state(&socket_of(WEB)).await.unwrap().is_down());
}

pub async fn only_a_start_by_its_unit_gives_a_container_its_sockets(rig: &impl Rig) {
    let host = rig.host().await;
    let init = host.init.writer();
    let revision = service("web", json!({"sockets": ["127.0.0.1:8080"]}));
    let text = socket::render(&revision.definition, revision.flavor());
    let container = run(&host, &revision).await;
    let withheld = async || {
        let details = inspect(&host, &container).await;
        host.init.withheld_sockets(WEB, &details).await.unwrap()
    };
    init.write_socket(WEB, text.as_deref()).await.unwrap();
    init.write_unit(WEB, &unit_text(&revision), false)
        .await
        .unwrap();
    init.start_own(WEB).await.unwrap();
    assert_eq!(withheld().await, Some(Withheld::NotPassed));
    init.restart(WEB).await.unwrap();
    assert_eq!(withheld().await, None);
    init.stop(WEB).await.unwrap();
    assert_eq!(withheld().await, None);
    init.remove_unit(WEB).await.unwrap();
}
