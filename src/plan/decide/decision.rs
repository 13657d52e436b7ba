//! What is to become of one entry, before it is lowered to operations.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::plan::action::Action;
use crate::plan::operation::Operations;
use crate::plan::reason::Reason;
use crate::spec::revision::Revision;
use crate::spec::unit_file::ScheduleFiles;
use crate::state::HoldReason;

/// A change and its reason.
#[derive(Clone, Debug)]
pub struct Decision {
    pub change: Change,
    pub reason: Reason,
    /// What the entry is to be. For healing, it is what was last applied.
    pub revision: Rc<Revision>,
    /// What a kept service's unit needs.
    pub unit_work: UnitWork,
    /// What its container or its unit needs before anything else.
    pub repairs: Operations,
    pub hold: Option<HoldReason>,
    pub warnings: Vec<String>,
    /// The work only restores or repeats what was lost, which is no news for a handler.
    pub is_quiet: bool,
}

/// What is done about an entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// Nothing, and what is under its name is not taken for it.
    Leave,
    /// Nothing: its container matches.
    Keep,
    /// Nothing: its record says that it has run.
    KeepResult,
    /// Its record disagrees with the node, and is dropped.
    Forget,
    Conflict,
    /// A predecessor's container matches, and becomes ours.
    Adopt,
    CreateService,
    ReplaceService,
    /// With `stops_first`, the unit is up in a way that a start alone would not mend.
    StartService {
        stops_first: bool,
    },
    UpdateUnit,
    /// With `awaits_earlier`, a copy is running that must end first.
    RunJob {
        is_new: bool,
        awaits_earlier: bool,
    },
    /// A job gets a new container, which its timer or somebody else is to start.
    PlaceJob,
    AwaitJob,
    Exec,
    AwaitExec,
    Restart,
    Reload,
    /// Nothing: the resource matches.
    KeepResource,
    CreateResource,
    ReplaceResource,
}

/// What a service's unit needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UnitWork {
    /// The text to write, if the file says something else.
    pub text: Option<String>,
    pub enable: bool,
    pub remove_legacy_timer: bool,
    pub order_scope: bool,
    /// The files of a scheduled job, if its timer is not in effect with these.
    pub schedule: Option<ScheduleFiles>,
    /// What is to become of its socket unit, if that differs.
    pub socket: Option<SocketWork>,
}

/// A change to a service's socket unit.
#[derive(Clone, Debug, PartialEq)]
pub struct SocketWork {
    /// `None` if the service is to have none.
    pub text: Option<String>,
    /// Whether the present one must stop listening first. A container that is kept holds on to the
    /// addresses, and they are the same.
    pub closes: bool,
}

/// Why an entry runs even if it has converged.
#[derive(Clone, Debug)]
pub enum Trigger {
    /// It is a handler, and these entries notified it.
    Notified(BTreeSet<String>),
    /// It is a rescue or a clean-up. The text is the scheduler's account of the edge.
    Edge(String),
}

impl Change {
    /// The word for it in a report.
    pub fn action(self) -> Action {
        match self {
            Self::Leave | Self::Keep | Self::KeepResult | Self::KeepResource | Self::Forget => {
                Action::None
            }
            Self::Conflict => Action::Conflict,
            Self::Adopt => Action::Adopt,
            Self::CreateService | Self::PlaceJob | Self::CreateResource => Action::Create,
            Self::ReplaceService | Self::ReplaceResource => Action::Replace,
            Self::StartService { .. } => Action::Start,
            Self::UpdateUnit => Action::UpdateUnit,
            Self::RunJob { .. } => Action::Run,
            Self::AwaitJob | Self::AwaitExec => Action::Wait,
            Self::Exec => Action::Exec,
            Self::Restart => Action::Restart,
            Self::Reload => Action::Reload,
        }
    }

    /// Whether it makes a container.
    pub fn creates_container(self) -> bool {
        matches!(
            self,
            Self::CreateService
                | Self::ReplaceService
                | Self::PlaceJob
                | Self::RunJob { is_new: true, .. }
        )
    }
}

impl Decision {
    /// A decision with no hold, warning, repair or work on the unit.
    pub fn new(change: Change, reason: Reason, revision: Rc<Revision>) -> Self {
        Self {
            change,
            reason,
            revision,
            unit_work: UnitWork::default(),
            repairs: Operations::default(),
            hold: None,
            warnings: Vec::new(),
            is_quiet: false,
        }
    }

    /// The word for it in a report.
    pub fn action(&self) -> Action {
        if self.change == Change::Keep && !self.repairs.is_empty() {
            return Action::Recover;
        }
        self.change.action()
    }

    /// Whether it changes the node. Keeping records does not count.
    pub fn changes_something(&self) -> bool {
        match self.action() {
            Action::None | Action::Conflict => false,
            Action::Adopt => self.unit_work != UnitWork::default() || !self.repairs.is_empty(),
            _ => true,
        }
    }

    /// Whether it queues the entry's handlers.
    pub fn notifies(&self) -> bool {
        let is_news = !matches!(
            self.action(),
            Action::Adopt | Action::Wait | Action::Recover
        );
        self.changes_something() && is_news && !self.is_quiet
    }
}
