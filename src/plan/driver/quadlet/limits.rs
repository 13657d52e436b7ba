//! What a Quadlet file asks that this Podman or this user could not give.

use crate::host::allowance::Allowance;
use crate::host::version::Version;
use crate::observe::Snapshot;
use crate::plan::allowance::{Demand, LIMITS, SOCKET, refusals};
use crate::plan::versions;
use crate::spec::quadlet::Quadlet;
use crate::spec::quadlet::syntax::boolean;

/// An older generator reads no drop-ins, and so neither the user's nor the one that pins an image
/// for a rollback.
const OLDEST_PODMAN: Version = Version(5, 0);

/// Why the node's Podman is too old for any Quadlet file, if it is.
pub fn of_podman(snapshot: &Snapshot) -> Option<String> {
    let unmet = versions::unmet(
        vec![("a Quadlet file".to_owned(), OLDEST_PODMAN)],
        snapshot.podman,
    )?;
    Some(format!(
        "{unmet}. An older generator reads no drop-ins, so a failed update could not get its old image back"
    ))
}

/// Why a user could not start this one, with the remedy.
pub fn of_user(quadlet: &Quadlet, allowance: &Allowance) -> Option<String> {
    if *allowance == Allowance::default() {
        return None;
    }
    let document = quadlet.document_in(&quadlet.files);
    let mut demands = Vec::new();
    for (flag, value) in quadlet.command.flags() {
        demands.push(Demand::new(flag, flag, value));
    }
    for (key, _) in LIMITS {
        demands.extend(
            document
                .last("Service", key)
                .map(|it| Demand::new(key, key, it)),
        );
    }
    for address in quadlet.listened_at() {
        demands.push(Demand::new("ListenStream", SOCKET, &address));
    }
    let mut obstacles = refusals(&demands, allowance);
    let has_defaults = document
        .last("Quadlet", "DefaultDependencies")
        .and_then(boolean);
    if allowance.waits_for_network_in_vain && has_defaults != Some(false) {
        obstacles.push(
            "each start would wait 90 s for network-online.target, which nothing starts here: run \
             `sudo systemctl add-wants multi-user.target network-online.target` and start it, or \
             write `DefaultDependencies=false` under [Quadlet]"
                .to_owned(),
        );
    }
    (!obstacles.is_empty()).then(|| obstacles.join("; "))
}
