//! Commit, then act. An *effect* is something that a worker or JetStream may hear of only once the
//! ledger has committed every change that was made before it. Effects keep their order.

use std::collections::VecDeque;

use bytes::Bytes;

use super::{
    io::{Action, ConsumerChange, Coordinates, Reply, Round, Token},
    table::TenantNo,
};
use crate::{
    ledger::{Ledger, Ticket},
    proto::store::Position,
};

/// All but `Act` go back to a part once they are committed, since things may have changed by then.
#[derive(Debug)]
pub(super) enum Effect {
    Act(Action),
    Deliver(Token, TenantNo, Bytes),
    /// An ack or a term.
    Settle(Coordinates, Reply),
    /// A nak, for what is left of the message's delay by then.
    Nak(Position),
    StoreLetter(Position),
    StartRound(Round),
    ChangeConsumer(Round, ConsumerChange),
    /// The acks that have been held back were for a stream that is no more.
    DropHeldAcks,
}

#[derive(Default)]
pub(super) struct Commit {
    /// Oldest first.
    effects: VecDeque<(Ticket, Effect)>,
    actions: Vec<Action>,
}

impl Commit {
    /// Queues an action that needs no commit.
    pub fn act(&mut self, action: Action) {
        self.actions.push(action);
    }

    /// Holds an effect back until all changes so far are committed.
    pub fn hold(&mut self, ledger: &Ledger, effect: Effect) {
        self.effects.push_back((ledger.ticket(), effect));
    }

    /// Makes every effect wait for the changes so far, even if its own are committed.
    pub fn hold_all_again(&mut self, ledger: &Ledger) {
        let ticket = ledger.ticket();
        self.effects.iter_mut().for_each(|(own, _)| *own = ticket);
    }

    /// The oldest effect, if its changes are committed.
    pub fn release(&mut self, ledger: &Ledger) -> Option<Effect> {
        let &(ticket, _) = self.effects.front()?;
        if !ledger.is_committed(ticket) {
            return None;
        }
        self.effects.pop_front().map(|(_, effect)| effect)
    }

    pub fn held(&self) -> impl ExactSizeIterator<Item = &Effect> {
        self.effects.iter().map(|(_, effect)| effect)
    }

    pub fn take_actions(&mut self) -> impl Iterator<Item = Action> {
        self.actions.drain(..)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        engine::testing::{START, empty_ledger},
        ledger,
    };

    fn released(commit: &mut Commit, ledger: &Ledger) -> Vec<Round> {
        let effects = std::iter::from_fn(|| commit.release(ledger));
        let round = |effect| match effect {
            Effect::StartRound(round) => round,
            other => panic!("{other:?}"),
        };
        effects.map(round).collect()
    }

    #[test]
    fn an_effect_waits_for_the_changes_before_it_and_for_no_later_ones() {
        let (mut commit, mut ledger) = (Commit::default(), empty_ledger());
        commit.hold(&ledger, Effect::StartRound(1));
        ledger.poll(START).unwrap();
        commit.hold(&ledger, Effect::StartRound(2));
        ledger.prove_fence();
        commit.hold(&ledger, Effect::StartRound(3));
        assert_eq!(released(&mut commit, &ledger), [0; 0]);

        ledger.handle(START, ledger::Reply::Stored).unwrap();
        assert_eq!(released(&mut commit, &ledger), [1, 2]);
        ledger.poll(START).unwrap();
        ledger.handle(START, ledger::Reply::Stored).unwrap();

        ledger.prove_fence();
        commit.hold_all_again(&ledger);
        assert_eq!(
            released(&mut commit, &ledger),
            [0; 0],
            "it has to pass the fence again"
        );
    }
}
