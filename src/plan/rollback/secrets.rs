//! The users of a secret change together, and go back together. A database on one password and
//! its application on another are both down, however well each container runs.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::destination::{Destination, Return};
use super::past::{Past, undone_at};
use crate::host::unit::UnitState;
use crate::observe::Snapshot;
use crate::plan::holds;
use crate::plan::inventory::counterpart;
use crate::spec::copies::{OWN_VALUE, secret_key};
use crate::spec::definition::Kind;
use crate::spec::resource::ResourceKind;
use crate::spec::revision::Revision;
use crate::spec::values::Sensitive;
use crate::state::generation::Inventory;
use crate::state::{HoldReason, Record};

/// A secret that has a newer value than one of its users.
pub struct Split {
    pub secret: Record,
    pub user: String,
    /// The value that the user has.
    pub value: Sensitive,
}

impl Split {
    /// If the user has got its value since `origin`, it is the secret that has gone back without it.
    /// The secret's value is then the one for all. Says whether that is so.
    pub fn turn_if_ahead(&mut self, origin: &Inventory) -> bool {
        let name = secret_name(&self.secret).unwrap_or_default();
        let earlier = origin
            .restorable(&self.user)
            .and_then(|it| value_in(it, name));
        match own_value(&self.secret).filter(|_| earlier != Some(&self.value)) {
            Some(own) => self.value = own.clone(),
            None => return false,
        }
        true
    }
}

/// The engine's name for a record's secret, if it is one.
pub(super) fn secret_name(record: &Record) -> Option<&str> {
    let id = record.definition().resource_id()?;
    (id.kind == ResourceKind::Secret).then_some(&id.name)
}

fn value_in<'a>(user: &'a Record, secret: &str) -> Option<&'a Sensitive> {
    user.revision.contents.get(&secret_key(secret))
}

fn own_value(secret: &Record) -> Option<&Sensitive> {
    secret.revision.contents.get(OWN_VALUE)
}

/// A service that is kept down, or whose replacement is unfinished, has yet to try a new value.
fn has_had_its_say(user: &Record, snapshot: &Snapshot) -> bool {
    let state = &snapshot.state;
    user.definition().stays_up()
        && !state.is_held_down(user.name())
        && !holds::is_kept_down(&user.revision, snapshot)
        && state.transaction_of(user.name()).is_none()
}

/// Whether a user has another value of a secret than the secret itself has.
fn lags_behind(user: &Record, secret: &Record) -> bool {
    let value = secret_name(secret).and_then(|name| value_in(user, name));
    value.is_some() && value != own_value(secret)
}

/// Whether a user lags behind a secret, and is to get its value now. A stopped container is made again and not
/// started, since the next boot starts it with the value that it was made with.
pub fn is_owed_value(user: &Record, secret: &Record, snapshot: &Snapshot) -> bool {
    let is_resting = user.revision.kind() == Kind::Service
        && snapshot
            .state
            .holds_on(&user.revision)
            .has(HoldReason::Stopped)
        && snapshot.containers.contains_key(user.name())
        && !holds::is_kept_down(&user.revision, snapshot)
        && snapshot.state.transaction_of(user.name()).is_none();
    lags_behind(user, secret)
        && (user.definition().is_scheduled() || is_resting || has_had_its_say(user, snapshot))
}

/// Whether a service is stopped, and its container has an earlier value of a secret.
pub fn has_missed_rotation(name: &str, snapshot: &Snapshot) -> bool {
    let state = &snapshot.state;
    state.service(name).is_some_and(|user| {
        !holds::is_up(name, snapshot)
            && snapshot.containers.contains_key(name)
            && state.transaction_of(name).is_none()
            && state.all_records().any(|secret| lags_behind(user, secret))
    })
}

/// Whether a secret has another value than `origin` has for it.
pub fn is_rotated(secret: &Record, origin: &Inventory) -> bool {
    let earlier = counterpart(secret, &origin.records);
    earlier.is_some_and(|it| own_value(it) != own_value(secret))
}

/// The services that have yet to get, or to pass with, the value of a secret that has been rotated since `origin`.
pub fn behind_rotations(origin: &Inventory, snapshot: &Snapshot) -> BTreeSet<String> {
    let state = &snapshot.state;
    let rotated = Vec::from_iter(state.all_records().filter(|it| is_rotated(it, origin)));
    let users = state.all_records().filter(|user| {
        (has_had_its_say(user, snapshot) || state.transaction_of(user.name()).is_some())
            && rotated.iter().any(|secret| lags_behind(user, secret))
    });
    users.map(|it| it.name().to_owned()).collect()
}

/// The secrets among these records that a service among them lags behind.
pub fn splits(records: &[&Record], snapshot: &Snapshot) -> Vec<Split> {
    let mut found = Vec::new();
    for secret in records {
        let Some(name) = secret_name(secret) else {
            continue;
        };
        found.extend(
            records
                .iter()
                .copied()
                .filter(|user| has_had_its_say(user, snapshot))
                .find_map(|user| {
                    let value = value_in(user, name).filter(|it| Some(*it) != own_value(secret))?;
                    Some(Split {
                        secret: Record::clone(secret),
                        user: user.name().to_owned(),
                        value: value.clone(),
                    })
                }),
        );
    }
    found
}

impl Destination {
    /// Gives the users that lag behind a secret its value, and no other change, if `is_meant` picks the two.
    pub fn catching_up(
        is_meant: &dyn Fn(&Record, &Record) -> bool,
        present: &Inventory,
        snapshot: &Snapshot,
    ) -> Self {
        let mut destination = Self::default();
        for user in present.records.values() {
            let mut to = Rc::clone(user);
            for secret in present.records.values().filter(|it| is_meant(user, it)) {
                if let (Some(name), Some(value)) = (secret_name(secret), own_value(secret))
                    && is_owed_value(user, secret, snapshot)
                {
                    to = with_value(&to, name, value);
                }
            }
            if !Rc::ptr_eq(&to, user) {
                destination.returns.push(Return {
                    to,
                    is_change: true,
                    ..Return::new(user, present, snapshot)
                });
            }
        }
        destination
    }

    /// Adds each secret that an entry takes back to an earlier value, and all of its users.
    pub fn keep_secrets_together(
        &mut self,
        past: &Past,
        present: &Inventory,
        snapshot: &Snapshot,
    ) -> Result<(), String> {
        for secret in present.records.values() {
            let Some(name) = secret_name(secret) else {
                continue;
            };
            let earlier = self.changes().find_map(|one| {
                if secret_name(&one.to) == Some(name) {
                    return own_value(&one.to).cloned();
                }
                let now = one.from.as_ref().and_then(|from| value_in(from, name));
                value_in(&one.to, name)
                    .filter(|it| Some(*it) != now)
                    .cloned()
            });
            if let Some(value) = earlier.filter(|it| Some(it) != own_value(secret)) {
                self.return_secret(secret, &value, past, present, snapshot)?;
            }
        }
        Ok(())
    }

    /// Adds a secret with an earlier value, and its users with that value and no other change.
    pub fn return_secret(
        &mut self,
        secret: &Record,
        value: &Sensitive,
        past: &Past,
        present: &Inventory,
        snapshot: &Snapshot,
    ) -> Result<(), String> {
        let name = secret_name(secret).unwrap_or_default();
        let newest_first = past
            .generations
            .iter()
            .rev()
            .flat_map(|it| it.inventory.records.values());
        let mut known = newest_first.chain(past.previous.values());
        let earlier =
            known.find(|it| secret_name(it) == Some(name) && own_value(it) == Some(value));
        let earlier = earlier.ok_or_else(|| {
            format!("the secret {name} cannot go back: its earlier value is no longer kept")
        })?;

        let mut added = vec![Return::new(earlier, present, snapshot)];
        for user in present
            .records
            .values()
            .filter(|it| it.revision.is_restorable())
        {
            let planned = self.returns.iter().find(|it| it.to.id() == user.id());
            let target = planned.map_or(user, |it| &it.to);
            let is_dropped = self.dropped.iter().any(|it| it.id() == user.id());
            // A unit that makes its container at each start has had the new value, whatever is on record.
            let has_restarted = user.definition().generated_unit().is_some()
                && (undone_at(user, snapshot).is_some()
                    || snapshot.unit(&user.revision.unit()).state == UnitState::Failed);
            if is_dropped || value_in(target, name).is_none_or(|it| it == value && !has_restarted) {
                continue;
            }
            if user.definition().settings.rollback == Some(false) {
                return Err(format!(
                    "the secret {name} cannot go back without {}, which says `rollback: false`",
                    user.name()
                ));
            }
            added.push(Return {
                to: with_value(target, name, value),
                is_change: true,
                ..Return::new(target, present, snapshot)
            });
        }
        let is_news = added
            .iter()
            .any(|it| self.changes().all(|one| one.to.id() != it.to.id()));
        self.returns
            .retain(|one| added.iter().all(|it| it.to.id() != one.to.id()));
        self.returns.extend(added);
        self.warnings.extend(is_news.then(|| {
            format!("the secret {name} goes back to its earlier value, with all of its users")
        }));
        Ok(())
    }
}

fn with_value(user: &Record, secret: &str, value: &Sensitive) -> Rc<Record> {
    let mut revision = Revision::clone(&user.revision);
    revision.contents.insert(secret_key(secret), value.clone());
    // Another version is what tells the container, and its copy of the secret, from the present one.
    revision
        .secrets
        .entry(secret.to_owned())
        .or_default()
        .push_str(" undone");
    Rc::new(Record {
        revision: Rc::new(revision),
        ..user.clone()
    })
}
