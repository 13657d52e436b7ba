//! What `/proc` tells of a container's first process, and Podman does not.

use std::fs;

/// When it began, counted from the boot.
pub fn start_tick(pid: u32) -> Option<u64> {
    stat_field(pid, 22)
}

/// The service that its conmon runs in. Podman gives conmon a scope unless a unit started it.
pub fn supervising_unit(pid: u32) -> Option<String> {
    let conmon = stat_field(pid, 4)?;
    let cgroups = fs::read_to_string(format!("/proc/{conmon}/cgroup")).ok()?;
    let mut parts = cgroups.split(['/', '\n']);
    // All of a user's units are inside the one that runs that user's systemd.
    let unit = parts.find(|part| part.ends_with(".service") && !part.starts_with("user@"))?;
    (unit != "podman.service").then(|| unit.to_owned())
}

/// A field of its `stat`, counted from one. The second is its name, which may hold anything.
fn stat_field(pid: u32, number: usize) -> Option<u64> {
    if pid == 0 {
        return None;
    }
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (_, after_name) = stat.rsplit_once(')')?;
    after_name.split_whitespace().nth(number - 3)?.parse().ok()
}
