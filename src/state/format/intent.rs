//! The stored shape of an unfinished replacement.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{StoredHandler, StoredHold, StoredRecord};
use crate::compat::flavor::FlavorName;
use crate::spec::gate::Gate;
use crate::spec::options::Limit;
use crate::spec::quadlet::Files;
use crate::spec::resource::Resource;
use crate::state::hold::Hold;
use crate::state::intent::{Intent, Member, NetworkChange, Old, Phase};
use crate::state::notification::Notice;
use crate::state::{Former, Predecessor, QuadletChange};

/// A file in `intents`.
#[derive(Serialize, Deserialize)]
pub struct StoredIntent {
    name: String,
    config_id: String,
    phase: Phase,
    members: Vec<StoredMember>,
    #[serde(default)]
    network: Option<StoredNetworkChange>,
    #[serde(default)]
    quadlet: Option<StoredQuadletChange>,
    dependants: Vec<String>,
    notices: Vec<StoredNotice>,
    hold: Option<StoredHold>,
    has_stopped_old: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredMember {
    name: String,
    flavor: FlavorName,
    revision: Option<StoredRecord>,
    is_restored: bool,
    new_id: Option<String>,
    old_id: String,
    old_unit: String,
    old_has_unit: bool,
    old_was_up: bool,
    gate: Option<StoredGate>,
    is_excused: bool,
    may_roll_back: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredNetworkChange {
    old: Resource,
    new: StoredRecord,
}

#[derive(Serialize, Deserialize)]
struct StoredQuadletChange {
    new: StoredRecord,
    new_files: Files,
    old: Option<Former>,
    predecessor: Option<Predecessor>,
    gate: StoredGate,
    may_roll_back: bool,
}

impl From<&QuadletChange> for StoredQuadletChange {
    fn from(change: &QuadletChange) -> Self {
        Self {
            new: StoredRecord::of_revision(&change.new),
            new_files: change.new_files.clone(),
            old: change.old.clone(),
            predecessor: change.predecessor.clone(),
            gate: change.gate.into(),
            may_roll_back: change.may_roll_back,
        }
    }
}

impl From<StoredQuadletChange> for QuadletChange {
    fn from(stored: StoredQuadletChange) -> Self {
        Self {
            new: stored.new.with_options(None).revision,
            new_files: stored.new_files,
            old: stored.old,
            predecessor: stored.predecessor,
            gate: stored.gate.into(),
            may_roll_back: stored.may_roll_back,
        }
    }
}

impl From<Gate> for StoredGate {
    fn from(gate: Gate) -> Self {
        Self {
            settle: gate.settle,
            needs_health: gate.needs_health,
            timeout: gate.timeout.duration(),
        }
    }
}

impl From<StoredGate> for Gate {
    fn from(stored: StoredGate) -> Self {
        Self {
            settle: stored.settle,
            needs_health: stored.needs_health,
            timeout: stored.timeout.map_or(Limit::None, Limit::After),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredGate {
    settle: Duration,
    needs_health: bool,
    timeout: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
struct StoredNotice {
    config_id: String,
    handler: StoredHandler,
    notifier: String,
    is_new: bool,
}

impl From<&Intent> for StoredIntent {
    fn from(intent: &Intent) -> Self {
        let notices = intent.notices.iter().map(|notice| StoredNotice {
            config_id: notice.config_id.clone(),
            handler: StoredHandler::from(&notice.handler),
            notifier: notice.notifier.clone(),
            is_new: notice.is_new,
        });
        Self {
            name: intent.name.clone(),
            config_id: intent.config_id.clone(),
            phase: intent.phase,
            members: intent.members.iter().map(StoredMember::from).collect(),
            network: intent.network.as_ref().map(|change| StoredNetworkChange {
                old: change.old.clone(),
                new: StoredRecord::of_revision(&change.new),
            }),
            quadlet: intent.quadlet.as_ref().map(StoredQuadletChange::from),
            dependants: intent.dependants.clone(),
            notices: notices.collect(),
            hold: intent.hold.as_ref().map(StoredHold::from),
            has_stopped_old: intent.has_stopped_old,
        }
    }
}

impl From<StoredIntent> for Intent {
    fn from(stored: StoredIntent) -> Self {
        let notices = stored.notices.into_iter().map(|notice| Notice {
            config_id: notice.config_id,
            handler: notice.handler.into(),
            notifier: notice.notifier,
            is_new: notice.is_new,
        });
        Self {
            name: stored.name,
            config_id: stored.config_id,
            phase: stored.phase,
            members: stored.members.into_iter().map(Member::from).collect(),
            network: stored.network.map(|change| NetworkChange {
                old: change.old,
                new: change.new.with_options(None).revision,
            }),
            quadlet: stored.quadlet.map(QuadletChange::from),
            dependants: stored.dependants,
            notices: notices.collect(),
            hold: stored.hold.map(Hold::from),
            has_stopped_old: stored.has_stopped_old,
        }
    }
}

impl From<&Member> for StoredMember {
    fn from(member: &Member) -> Self {
        Self {
            name: member.name.clone(),
            flavor: member.flavor,
            revision: member.revision.as_ref().map(StoredRecord::of_revision),
            is_restored: member.is_restored,
            new_id: member.new_id.clone(),
            old_id: member.old.id.clone(),
            old_unit: member.old.unit.clone(),
            old_has_unit: member.old.has_unit,
            old_was_up: member.old.was_up,
            gate: member.gate.map(StoredGate::from),
            is_excused: member.is_excused,
            may_roll_back: member.may_roll_back,
        }
    }
}

impl From<StoredMember> for Member {
    fn from(stored: StoredMember) -> Self {
        let record = stored.revision.map(|record| record.with_options(None));
        Self {
            name: stored.name,
            flavor: stored.flavor,
            revision: record.map(|record| record.revision),
            is_restored: stored.is_restored,
            new_id: stored.new_id,
            old: Old {
                id: stored.old_id,
                unit: stored.old_unit,
                has_unit: stored.old_has_unit,
                was_up: stored.old_was_up,
            },
            gate: stored.gate.map(Gate::from),
            is_excused: stored.is_excused,
            may_roll_back: stored.may_roll_back,
        }
    }
}
