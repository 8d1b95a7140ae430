//! Notices a ledger that is behind its consumer, as one from an old backup is.
//!
//! Such a ledger would run again what has been acked since, or call it `expired` where the ack
//! deleted it. Only a load can bring one, so each engine looks once.

use super::{BlockedBy, Blocker, ConsumerView, Engine, Note, View, effects::Effect};
use crate::{
    model::{Time, subjects, text::count},
    proto::store::Position,
};

/// Up to this many acked messages run again without anyone being asked, so that a subscription
/// comes through a short loss of writes by itself.
const TOLERATED: u64 = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Lag {
    #[default]
    Unchecked,
    /// With the sequence that the consumer had come to.
    Halted(u64),
    Settled,
}

impl Engine {
    /// Lets a subscription that has halted as `ledger_behind` go on.
    pub fn accept_lag(&mut self) {
        if let Lag::Halted(delivered) = self.source.lag {
            self.source.trouble = None;
            self.settle_lag(delivered);
            self.resync();
        }
    }

    /// No later owner will ask about the acks for messages up to this sequence.
    pub(super) fn settle_lag(&mut self, sequence: u64) {
        self.source.lag = Lag::Settled;
        self.ledger
            .update_books(|books| books.lag_accepted_up_to = sequence);
    }

    /// An owner that sees its consumer lose messages knows that it is not the ledger's doing.
    pub(super) fn excuse_purge(&mut self, consumer: &ConsumerView, view: &View) {
        if self.acked_unknown(consumer, view) > TOLERATED {
            self.settle_lag(consumer.delivered);
        }
    }

    /// The sequence after which this round's probe is to count the deliveries, if any.
    pub(super) fn lag_counted_after(&self) -> Option<u64> {
        let mark = self.mark().filter(|_| self.source.lag != Lag::Settled)?;
        Some((mark.sequence).max(self.ledger.state().books.lag_accepted_up_to))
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
             ended. It may be an old backup or have lost its newest records, or the stream may have \
             been purged. Restore a newer ledger, go on with `ackgate resume`, or go on from the \
             consumer's ack floor with `ackgate reset --ledger`",
            count(acked, "message")
        );
        self.source.lag = Lag::Halted(view.delivered());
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
                && position.sequence > state.books.lag_accepted_up_to
                && open.admission.consumer_sequence > 0
                && !open.standing.orphaned
                && !may_have_expired
                && subjects::any_matches(&consumer.subjects, &open.admission.subject)
        });
        (awaited.count() as u64 + view.delivered_after).saturating_sub(consumer.unacked)
    }
}
