//! Notices a ledger that is behind its consumer, as one from an old backup is.
//!
//! Such a ledger would run again what has been acked since, or call it `expired` where the ack
//! deleted it. Only a load can bring one, so each engine looks once.

use super::{BlockedBy, Blocker, ConsumerView, Engine, Note, View, effects::Effect};
use crate::{
    policy::{Time, subjects, text::count},
    proto::store::Position,
};

/// Up to this many acked messages run again without anyone being asked, so that a subscription
/// comes through a short loss of writes by itself.
const TOLERATED: u64 = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Lag {
    #[default]
    Unchecked,
    Halted,
    Settled,
}

impl Engine {
    /// Lets a subscription that has halted as `ledger_behind` go on.
    pub fn accept_lag(&mut self) {
        if self.source.lag == Lag::Halted {
            (self.source.lag, self.source.trouble) = (Lag::Settled, None);
            self.resync();
        }
    }

    /// Returns whether the subscription may go on.
    pub(super) fn check_lag(&mut self, view: &View) -> bool {
        let acked = match &view.consumer {
            Some(consumer) if self.source.lag != Lag::Settled => self.acked_unknown(consumer, view),
            _ => 0,
        };
        if acked <= TOLERATED {
            self.source.lag = Lag::Settled;
            if acked > 0 {
                self.after_commit(Effect::Note(Note::LedgerBehind { acked }));
            }
            return true;
        }
        let fate = match view.keeps_messages {
            true => "run again",
            false => "become `expired` dead letters, or run again",
        };
        let detail = format!(
            "{} that JetStream has had acks for would {fate}: the ledger does not know that they \
             ended. It may be an old backup, or have lost its newest records. Restore a newer one, \
             go on with `ackgate resume`, or go on from the consumer's ack floor with \
             `ackgate reset --ledger`",
            count(acked, "message")
        );
        self.source.lag = Lag::Halted;
        self.block(Blocker::new(BlockedBy::LedgerBehind, detail));
        false
    }

    /// By the ledger, the consumer should await an ack for all that it has delivered and that has
    /// not ended. Returns how many fewer it awaits.
    fn acked_unknown(&self, consumer: &ConsumerView, view: &View) -> u64 {
        let state = self.ledger.state();
        if state.books.received == 0 {
            return 0;
        }
        let first = view.first.map_or(u64::MAX, |first| first.sequence);
        let awaited = state.open.range(Position::LIVE).filter(|(position, open)| {
            let may_have_expired = Time(position.time) < view.expired_before
                || (view.keeps_messages && position.sequence < first);
            position.sequence <= consumer.delivered
                && open.admission.consumer_sequence > 0
                && !open.standing.orphaned
                && !may_have_expired
                && subjects::any_matches(&consumer.subjects, &open.admission.subject)
        });
        (awaited.count() as u64 + view.delivered_after).saturating_sub(consumer.unacked)
    }
}
