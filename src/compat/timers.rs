//! The units with which the original ran healthchecks before Podman could.

const TIMER_ENDING: &str = "_healthcheck.timer";

/// The timer and the service that ran a unit's healthcheck, in that order.
pub fn legacy_healthcheck(unit: &str) -> [String; 2] {
    let stem = unit.strip_suffix(".service").unwrap_or(unit);
    [
        format!("{stem}{TIMER_ENDING}"),
        format!("{stem}_healthcheck.service"),
    ]
}

/// The unit whose healthcheck a timer ran, if it is named as such a timer is.
pub fn unit_checked_by(timer: &str) -> Option<String> {
    let stem = timer.strip_suffix(TIMER_ENDING)?;
    Some(format!("{stem}.service"))
}
