//! Finds out what a user may do. But for the controllers, what cannot be read counts as allowed,
//! and is left to Podman.

use std::collections::BTreeSet;
use std::fs::read_to_string;
use std::path::Path;

use strum::IntoEnumIterator;

use super::bus::Bus;
use crate::host::Result;
use crate::host::allowance::{Allowance, Controller};
use crate::host::paths::{LINGER_DIR, LOWEST_PORT, USER_SLICE};
use crate::host::unit::UnitState;
use crate::spec::realm::{Realm, User};

/// The unit that Podman's generator has each of a user's units wait for, from Podman 5.3 on.
const NETWORK_WAITER: &str = "podman-user-wait-network-online.service";

/// `bus` is the user's own.
pub async fn read(user: &User, bus: &Bus, realm: &Realm) -> Result<Allowance> {
    let lowest_port = read_to_string(LOWEST_PORT).unwrap_or_default();
    Ok(Allowance {
        user_name: user.name.clone(),
        lowest_port: lowest_port.trim().parse().unwrap_or(0),
        missing_controllers: missing_controllers(user.uid),
        lacks_subordinate_ids: lacks_subordinate_ids(realm),
        waits_for_network_in_vain: waits_for_network_in_vain(bus).await?,
        ends_at_logout: !Path::new(LINGER_DIR).join(&user.name).exists(),
    })
}

/// With cgroups v1 there is no such file, and a user has no controller.
fn missing_controllers(uid: u32) -> BTreeSet<Controller> {
    let path = format!("{USER_SLICE}/user-{uid}.slice/user@{uid}.service/cgroup.controllers");
    let text = read_to_string(path).unwrap_or_default();
    let delegated: Vec<&str> = text.split_whitespace().collect();
    Controller::iter()
        .filter(|controller| !delegated.contains(&controller.to_string().as_str()))
        .collect()
}

/// Podman keeps its user namespace alive in a process. That tells more than `/etc/subuid`: the IDs
/// may come from a directory service, and new ones count only after `podman system migrate`.
fn lacks_subordinate_ids(realm: &Realm) -> bool {
    let Ok(pid) = read_to_string(format!("{}/libpod/tmp/pause.pid", realm.run_dir)) else {
        return false;
    };
    ["uid_map", "gid_map"].iter().any(|file| {
        let map = read_to_string(format!("/proc/{}/{file}", pid.trim())).unwrap_or_default();
        // Each range is its start inside, its start outside, and its length.
        matches!(map.split_whitespace().collect::<Vec<_>>()[..], [_, _, "1"])
    })
}

async fn waits_for_network_in_vain(bus: &Bus) -> Result<bool> {
    let waiter = bus.list_loading(&[NETWORK_WAITER.to_owned()]).await?.pop();
    if waiter.is_none_or(|waiter| !waiter.loaded || waiter.state == UnitState::Active) {
        return Ok(false);
    }
    // An operator may have masked it, or given it another command.
    let load_state: String = bus.unit(NETWORK_WAITER).get("LoadState").await?;
    let drop_ins: Vec<String> = bus.unit(NETWORK_WAITER).get("DropInPaths").await?;
    if load_state != "loaded" || drop_ins.iter().any(|path| path.contains(NETWORK_WAITER)) {
        return Ok(false);
    }
    let system = Bus::connect(None, bus.call_timeout).await?;
    Ok(system.find("network-online.target").await?.state.is_down())
}
