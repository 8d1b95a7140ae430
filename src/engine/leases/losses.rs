//! Crash isolation: what it costs a message when its worker is lost.
//!
//! A message that kills its worker takes its neighbours along, and a broken worker takes down
//! whatever it is given. So a message that has been lost twice is a *suspect*. It waits longer
//! after each loss, runs in ever smaller groups, and goes only to a *trusted* worker. A loss counts
//! against the message only if it was alone on a trusted worker.

use std::time::Duration;

use super::holders::Leases;
use crate::{
    engine::{io::Session, reasons},
    ledger::MessageState,
    model::Time,
    proto::store::Cause,
};

const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// More than a delivery's other fields take in a frame.
const FRAME_OVERHEAD: usize = 8 << 10;

/// A worker is trusted once it has answered a delivery on its present stream. So that there is
/// always a trusted worker, the one whose stream has lasted longest is trusted too. A worker that
/// keeps reconnecting beside a healthy one is neither.
pub(super) fn is_trusted(leases: &Leases, session: Session, frame: usize) -> bool {
    let mut older = leases.workers().range(..session);
    leases.workers()[&session].has_answered || !older.any(|(_, older)| older.could_try(frame))
}

/// The circumstances in which a message has lost its worker.
#[derive(Clone, Copy)]
pub(super) struct Loss {
    /// How many leases the worker held.
    pub together: usize,
    pub was_trusted: bool,
    /// Whether another worker could try the message.
    pub has_second_opinion: bool,
}

impl Loss {
    /// For a message of this size, on a worker that is absent.
    pub fn of(leases: &Leases, session: Session, size: u32) -> Self {
        let worker = &leases.workers()[&session];
        let frame = worker
            .terms
            .max_frame_bytes
            .min(size as usize + FRAME_OVERHEAD);
        Self {
            together: worker.absence.expect("a lost worker is absent").left_with,
            was_trusted: is_trusted(leases, session, frame),
            has_second_opinion: leases
                .workers()
                .values()
                .any(|other| other.could_try(frame)),
        }
    }

    pub fn count_against(self, state: &mut MessageState, now: Time, max_losses: u32) {
        state.in_doubt = true;
        state.losses = state.losses.saturating_add(1);
        // A first loss never ends a message that another worker could try.
        let is_spared = state.losses == 1 && max_losses == 1 && self.has_second_opinion;
        if self.together == 1 && self.was_trusted && !is_spared {
            state.losses_alone = state.losses_alone.saturating_add(1);
        }
        // After its first loss a message moves at once.
        if let Some(doublings) = state.losses.checked_sub(2) {
            state.due = (now + (FIRST_DELAY * (1 << doublings.min(16))).min(MAX_DELAY)).0;
            state.group = u32::try_from(self.together / 4).unwrap_or(u32::MAX).max(1);
        }
        if state.losses_alone >= max_losses {
            let reason = reasons::killed_its_workers(state.losses_alone);
            state.set_dead(now, Cause::WorkerLost, reason);
        }
    }
}
