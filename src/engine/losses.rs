//! What it costs a message when its worker is lost.
//!
//! A message that kills its worker takes its neighbours along, and a broken worker takes down
//! whatever it is given. So a message that has been lost twice is a *suspect*. It waits longer
//! after each loss, runs in ever smaller groups, and goes only to a *trusted* worker. A loss counts
//! against it only if it was alone on such a worker.

use std::time::Duration;

use super::{
    Engine, Fault, Note, Session,
    effects::Effect,
    workers::{Held, Worker},
};
use crate::{
    model::text::count,
    proto::store::{Cause, FailureKind, Position},
};

const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// More than a delivery's other fields take in a frame.
const FRAME_OVERHEAD: usize = 8 << 10;

/// After the first loss a message moves at once.
fn delay(losses: u32) -> Option<Duration> {
    let doublings = losses.checked_sub(2)?.min(16);
    Some((FIRST_DELAY * (1 << doublings)).min(MAX_DELAY))
}

impl Engine {
    /// A worker is trusted once it has answered a delivery on its present stream. So that there is
    /// always one, so is the worker whose stream has lasted longest. One that keeps reconnecting
    /// beside a healthy one is neither.
    pub(super) fn is_trusted(&self, session: Session, worker: &Worker, frame: usize) -> bool {
        let mut older = self.workers.range(..session);
        worker.has_answered || !older.any(|(_, older)| older.could_try(frame))
    }

    /// Frees all the leases of a worker that is gone.
    pub(super) fn hand_back(&mut self, session: Session, worker: Worker, fault: Fault) {
        if fault == Fault::Worker && worker.running() > 0 {
            let (name, leases) = (worker.terms.name.clone(), worker.running());
            self.after_commit(Effect::Note(Note::WorkerLost { name, leases }));
        }
        for held in worker.leases() {
            self.lose_lease(session, &worker, held, fault);
        }
    }

    /// Ends the lease of a worker that is gone or away. It spends no attempt.
    pub(super) fn lose_lease(
        &mut self,
        session: Session,
        worker: &Worker,
        held: &Held,
        fault: Fault,
    ) {
        let outcome = match fault {
            Fault::Worker => "loss",
            Fault::Gateway => "interrupted",
        };
        self.actions
            .extend(self.attempt(outcome, held, &worker.terms));
        match held.position {
            Some(position) if held.sent.is_some() && fault == Fault::Worker => {
                self.count_loss(position, session, worker);
            }
            Some(position) => self.take_back(position, held.sent.is_some()),
            None => {}
        }
    }

    /// Ends a lease and blames nobody.
    pub(super) fn take_back(&mut self, position: Position, in_doubt: bool) {
        self.end_lease(position, |standing| standing.in_doubt |= in_doubt);
    }

    fn count_loss(&mut self, position: Position, session: Session, worker: &Worker) {
        let (now, max_losses, together) = (self.now, self.policy.max_losses, worker.left_with);
        let size = self.open(position).map_or(0, |open| open.admission.size);
        let frame = (worker.terms.max_frame_bytes).min(size as usize + FRAME_OVERHEAD);
        let is_trusted = self.is_trusted(session, worker, frame);
        let has_second_opinion = self.workers.values().any(|other| other.could_try(frame));
        self.end_lease(position, |standing| {
            standing.in_doubt = true;
            standing.losses = standing.losses.saturating_add(1);
            // A first loss never ends a message that another worker could try.
            let is_spared = standing.losses == 1 && max_losses == 1 && has_second_opinion;
            if together == 1 && is_trusted && !is_spared {
                standing.losses_alone = standing.losses_alone.saturating_add(1);
            }
            if let Some(delay) = delay(standing.losses) {
                standing.due = (now + delay).0;
                standing.group = u32::try_from(together / 4).unwrap_or(u32::MAX).max(1);
            }
            let reason = "the worker was lost while it held this message";
            standing.note_failure(now, FailureKind::Loss, reason, &worker.terms);
            if standing.losses_alone >= max_losses {
                let times = count(standing.losses_alone, "worker");
                let reason = format!("it was the only message on {times} that died");
                standing.condemn(now, Cause::WorkerLost, reason);
            }
        });
    }
}
