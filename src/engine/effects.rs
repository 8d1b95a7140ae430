//! Commit, then act: all that workers and JetStream hear goes through here.

use std::time::Duration;

use bytes::Bytes;

use super::{
    Action, ConsumerChange, Coordinates, Engine, Note, Notice, RepairRequest, Reply, Round,
    Session, slots::Stage, source::Phase, token::Token,
};
use crate::proto::store::Position;

/// A third of the consumer's ack wait.
const IN_PROGRESS_EVERY: Duration = Duration::from_secs(10);
/// A message that waits longer is naked again when it returns. The server's sums must not overflow.
const MAX_NAK: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) enum Effect {
    Deliver(Session, Token, Bytes),
    Tell(Session, Notice),
    /// An ack or a term.
    Settle(Coordinates, Reply),
    /// For what is left of its delay by then.
    Nak(Position),
    Bury(Position),
    Resume(Round),
    ChangeConsumer(Round, ConsumerChange),
    /// The acks that have been held back were for a stream that is no more.
    ForgetUnsent,
    Note(Note),
    Repair(u64, RepairRequest),
}

impl Engine {
    /// Holds an effect back until all changes so far are committed.
    pub(super) fn after_commit(&mut self, effect: Effect) {
        self.effects.push_back((self.ledger.ticket(), effect));
    }

    pub(super) fn tell(&mut self, session: Session, notice: Notice) {
        self.after_commit(Effect::Tell(session, notice));
    }

    pub(super) fn release_effects(&mut self) {
        while let Some(&(ticket, _)) = self.effects.front()
            && self.ledger.is_committed(ticket)
            && let Some((_, effect)) = self.effects.pop_front()
        {
            self.release(effect);
        }
    }

    fn release(&mut self, effect: Effect) {
        let source = &mut self.source;
        match effect {
            Effect::Deliver(session, token, delivery) => self.send(session, token, delivery),
            Effect::Tell(session, notice) => self.actions.push(Action::Tell(session, notice)),
            Effect::Settle(to, reply) if source.may_settle(self.now) => {
                self.actions.push(Action::Reply(to, reply));
            }
            Effect::Settle(to, reply) => source.unsent.push((to, reply)),
            Effect::Nak(position) => {
                if let Some(slot) = self.slots.get(position)
                    && let Stage::Delayed(due) = slot.stage()
                    && source.is_verified()
                {
                    let reply = Reply::Nak(due.since(self.now).min(MAX_NAK));
                    let to = slot.coordinates(position);
                    self.actions.push(Action::Reply(to, reply));
                }
            }
            Effect::Bury(position) => self.burials.queue.push_back(position),
            Effect::Resume(round) if round == source.round => source.phase = Phase::Resting,
            Effect::ChangeConsumer(round, change) if round == source.round => {
                self.actions.push(Action::ChangeConsumer(round, change));
            }
            Effect::Resume(_) | Effect::ChangeConsumer(..) => {}
            Effect::ForgetUnsent => source.unsent.clear(),
            Effect::Note(note) => self.actions.push(Action::Note(note)),
            Effect::Repair(number, request) => self.actions.push(Action::Repair(number, request)),
        }
    }

    /// Sends a delivery, unless its lease was taken back during the commit.
    fn send(&mut self, session: Session, token: Token, delivery: Bytes) {
        let worker = self.workers.get_mut(&session);
        if let Some(held) = worker.and_then(|worker| worker.lease(token))
            && let Some(position) = held.position
        {
            held.sent = Some(self.now);
            self.restart_timeout(position);
            self.actions
                .push(Action::Tell(session, Notice::Delivery(delivery)));
        }
    }

    /// Keeps JetStream from redelivering what we hold. In-progress would cut a nak's delay short.
    pub(super) fn keep_alive(&mut self) {
        if self.now < self.source.next_in_progress || !self.source.is_verified() {
            return;
        }
        self.source.next_in_progress = self.now + IN_PROGRESS_EVERY;
        for (&position, open) in self.ledger.state().open.range(Position::LIVE) {
            if let Some(slot) = self.slots.get(position)
                && !matches!(slot.stage(), Stage::Delayed(_))
                && !open.standing.orphaned
            {
                let to = slot.coordinates(position);
                self.actions.push(Action::Reply(to, Reply::InProgress));
            }
        }
    }
}
