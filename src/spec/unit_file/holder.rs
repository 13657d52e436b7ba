//! The units of a start-first service's helpers. Neither is enabled. The holder runs for as long as the
//! service's unit or the stand-in's wants it, so the service's ports are free whenever the service is down.

use super::{HEADER, PODMAN, STOPPED_BY_SIGNAL, Section, comeback};
use crate::spec::realm::Realm;
use crate::spec::settings::Settings;
use crate::spec::start_first::{holder_unit, stand_in_name, stand_in_unit};

/// The name and the text of each.
pub fn render(service: &str, holder: &str, realm: &Realm) -> [(String, String); 2] {
    [
        (holder_unit(holder), of_holder(service, holder, realm)),
        (stand_in_unit(holder), of_stand_in(service, holder)),
    ]
}

fn of_holder(name: &str, holder: &str, realm: &Realm) -> String {
    let mut unit = Section::new("Unit");
    unit.add("Description", &format!("{name} network namespace"));
    unit.add("StopWhenUnneeded", "yes");
    for (key, value) in comeback::unit_lines(&Settings::default(), realm) {
        unit.add(key, &value);
    }
    let mut service = Section::new("Service");
    service.add("Type", "forking");
    // After a `podman restart`, systemd would find the new conmon in Podman's file and restart nothing, while the
    // service stayed in the old namespace. So systemd gets a copy, which only the unit's own start makes.
    let pid_file = realm.bare_pid_file(holder);
    service.add("PIDFile", &format!("{pid_file}.unit"));
    service.add("Restart", "always");
    service.add("RestartSec", "1");
    if realm.is_rootless() {
        service.add("ExecStartPre", &comeback::await_network());
    }
    service.add("ExecStart", &format!("{PODMAN} start {holder}"));
    service.add(
        "ExecStartPost",
        &format!("/bin/cp {pid_file} {pid_file}.unit"),
    );
    let stop = format!("{PODMAN} stop -t 1 {holder}");
    service.add("ExecStop", &stop);
    service.add("ExecStopPost", &format!("-{stop}"));
    service.add("SuccessExitStatus", STOPPED_BY_SIGNAL);
    format!("{HEADER}\n{}\n{}", unit.0, service.0)
}

/// A run starts the stand-in itself, since that must be wired up first. The unit only stops it, at a shutdown too.
fn of_stand_in(name: &str, holder: &str) -> String {
    let mut unit = Section::new("Unit");
    unit.add("Description", &format!("{name} stand-in"));
    for key in ["Wants", "After", "PartOf"] {
        unit.add(key, &holder_unit(holder));
    }
    let mut service = Section::new("Service");
    service.add("Type", "oneshot");
    service.add("RemainAfterExit", "yes");
    service.add("ExecStart", "/bin/true");
    service.add(
        "ExecStop",
        &format!("-{PODMAN} stop --ignore {}", stand_in_name(name)),
    );
    format!("{HEADER}\n{}\n{}", unit.0, service.0)
}
