//! `follow`: asks the registry at a stack's times, and picks the images that may be taken.

use std::cell::RefCell;

use chrono::{DateTime, Utc};
use tokio::time::Instant;

use crate::host::{Host, Result};
use crate::observe::Snapshot;
use crate::spec::options::Options;
use crate::state::archive::Archive;

/// When a stack's registries are next asked. A time that passes while no daemon runs is not made up.
#[derive(Default)]
pub struct Following {
    /// The calendar, and the next time that it names.
    next: RefCell<Option<(String, Option<DateTime<Utc>>)>>,
}

impl Following {
    /// Whether a time has come since this last said so.
    pub fn is_due(&self, host: &Host, calendar: Option<&String>) -> bool {
        let now = host.init.now();
        let mut next = self.next.borrow_mut();
        let known = next.take().filter(|(known, _)| Some(known) == calendar);
        let is_due = known
            .as_ref()
            .is_some_and(|(_, time)| time.is_some_and(|it| it <= now));
        let look_up = || {
            let time = host.init.next_time(calendar?, now);
            if time.is_none() {
                tracing::warn!(
                    "`follow: {}` names no time to come, so no image is followed",
                    calendar?
                );
            }
            Some((calendar?.clone(), time))
        };
        *next = known.filter(|_| !is_due).or_else(look_up);
        is_due
    }

    /// When the next time comes.
    pub fn deadline(&self, host: &Host) -> Option<Instant> {
        let time = self.next.borrow().as_ref()?.1?;
        Some(Instant::now() + (time - host.init.now()).to_std().unwrap_or_default())
    }
}

/// Has the snapshot take the staged images of its own names that are old enough, and have not failed.
pub fn take_ripe_images(
    host: &Host,
    options: &Options,
    is_own: &dyn Fn(&str) -> bool,
    snapshot: &mut Snapshot,
) -> Result<()> {
    let ledger = Archive(host.store.as_ref()).ledger()?;
    let now = host.init.now();
    snapshot.take_staged_images(|name, id| {
        is_own(name)
            && ledger.images.get(id).is_some_and(|image| {
                let age = image
                    .known_since
                    .and_then(|since| (now - since).to_std().ok());
                !image.is_rejected && age.unwrap_or_default() >= options.min_age
            })
    });
    Ok(())
}
