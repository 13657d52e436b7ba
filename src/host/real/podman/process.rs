//! What `/proc` tells of a container's first process, and Podman does not.

use std::fs;
use std::path::Path;

/// The unit of times in `/proc`, which is the same on every kernel.
const TICKS_PER_SECOND: f64 = 100.0;

/// When it began, counted from the boot.
pub fn start_tick(pid: u32) -> Option<u64> {
    stat_field(pid, 22)
}

/// The service that its conmon runs in. Podman gives conmon a scope unless a unit started it.
pub fn supervising_unit(pid: u32) -> Option<String> {
    unit_of(stat_field(pid, 4)?)
}

/// The service whose process has written a PID file. A file that is older than the process was left
/// by an earlier one with that number.
pub fn unit_named_by(pid_file: &Path) -> Option<String> {
    let pid = fs::read_to_string(pid_file).ok()?.trim().parse().ok()?;
    let uptime = fs::read_to_string("/proc/uptime").ok()?;
    let uptime: f64 = uptime.split(' ').next()?.parse().ok()?;
    let lifetime = uptime - start_tick(pid)? as f64 / TICKS_PER_SECOND;
    let age = pid_file.metadata().ok()?.modified().ok()?.elapsed().ok()?;
    unit_of(pid.into()).filter(|_| age.as_secs_f64() < lifetime + 1.0)
}

fn unit_of(pid: u64) -> Option<String> {
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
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
