//! Keeps a member's restart from racing with its pod's end.
//!
//! A Quadlet pod ends with its last member, but only a moment later. A member that starts meanwhile is
//! stopped again. So a pod that is left empty is stopped at once, and the next member's start brings
//! it up.

use std::rc::Rc;

use tokio::sync::{Mutex, MutexGuard};

use crate::execute::live::session::Session;
use crate::host::Result;
use crate::host::unit::UnitState;
use crate::spec::footprint::Footprint;
use crate::spec::quadlet::{Form, Quadlet, Runner};

/// The pod of a member.
pub struct Pod {
    quadlet: Rc<Quadlet>,
    turn: Rc<Mutex<()>>,
}

impl Pod {
    /// The pod that a unit's installed file puts it in.
    pub fn of(session: &Session<'_>, member: &Runner) -> Option<Self> {
        let snapshot = session.context.snapshot();
        let document = snapshot
            .quadlets_of(&member.unit)
            .next()?
            .document_in(&snapshot.quadlet_files);
        let file_name = document.last("Container", "Pod")?;
        let quadlet = snapshot
            .installed_quadlets()
            .find(|it| it.form == Form::Pod && it.file_name == file_name)?;
        let mut turns = session.pod_turns.borrow_mut();
        Some(Self {
            turn: Rc::clone(turns.entry(file_name.to_owned()).or_default()),
            quadlet: Rc::clone(quadlet),
        })
    }

    /// Waits until no other member of the same pod is being stopped or started.
    pub async fn lock(pod: Option<&Self>) -> Option<MutexGuard<'_, ()>> {
        Some(pod?.turn.lock().await)
    }

    /// Stops it if it is about to end by itself.
    pub async fn end_if_empty(&self, session: &Session<'_>) -> Result<()> {
        if self.quadlet.command.values(&["--exit-policy"]).pop() != Some("stop") {
            return Ok(());
        }
        let name = self.quadlet.pods().pop();
        let unit = &self.quadlet.runner.unit;
        let mut members = session.host.engine.containers().await?;
        members.retain(|it| it.pod == name && it.labels.unit.as_ref() != Some(unit));
        if members.iter().any(|it| it.is_running()) {
            return Ok(());
        }
        self.stop(session).await
    }

    /// Sees a pod that is going down to its end, and forgets how often it has started.
    pub async fn make_ready(&self, session: &Session<'_>) -> Result<()> {
        let (init, unit) = (&session.host.init, &self.quadlet.runner.unit);
        match init.state(unit).await? {
            UnitState::Active | UnitState::Starting => init.writer().forget_failure(unit).await,
            _ => self.stop(session).await,
        }
    }

    async fn stop(&self, session: &Session<'_>) -> Result<()> {
        let (init, unit) = (session.host.init.writer(), &self.quadlet.runner.unit);
        init.stop(unit).await?;
        init.forget_failure(unit).await
    }
}
