//! What the tests of single parts share: a [`Base`] on a ledger that commits when it is told to.

use std::time::Duration;

use super::{
    commit::Effect, context::Base, identify, io::Action, scheduler::Scheduler, settings,
    table::Phase,
};
use crate::{
    ledger::{self, Ledger, Loader, Writer},
    model::{Message, Policy, Time},
    proto::store::Position,
};

pub const SECOND: Duration = Duration::from_secs(1);
pub const START: Time = Time(1_000_000_000_000_000);

pub fn empty_ledger() -> Ledger {
    let writer = Writer {
        epoch: 1,
        run: 1,
        record_bytes: 1 << 20,
        compact_after: 1 << 30,
    };
    Ledger::new(Loader::new(0).finish(0).unwrap(), writer)
}

pub fn base(change: impl FnOnce(&mut Policy)) -> Base {
    let mut policy = Policy::new("S");
    change(&mut policy);
    let mut base = Base::new(policy, empty_ledger(), START);
    settings::adopt(&mut base.context()).unwrap();
    base
}

/// Takes a message's id, key and version from a payload such as `["a", "k", 5]`.
pub fn keyed(policy: &mut Policy) {
    [policy.id, policy.key, policy.version] =
        ["json:/0", "json:/1", "json:/2"].map(|s| s.parse().ok());
}

/// The position of the stream's message with this sequence.
pub fn at(sequence: u64) -> Position {
    Position::new(sequence, sequence)
}

pub fn message(sequence: u64, payload: &str) -> Message {
    Message::new(at(sequence), "orders", Vec::new(), payload.as_bytes())
}

/// Commits all changes so far, and returns the effects that have waited for that.
pub fn commit(base: &mut Base) -> Vec<Effect> {
    while base.ledger.poll(base.now).is_some() {
        base.ledger.handle(base.now, ledger::Reply::Stored).unwrap();
    }
    std::iter::from_fn(|| base.context().next_effect()).collect()
}

pub fn actions(base: &mut Base) -> Vec<Action> {
    base.commit.take_actions().collect()
}

/// Opens the stream's next message, as `intake` would.
pub fn admit(base: &mut Base, scheduler: &mut Scheduler, payload: &str) -> Position {
    let message = message(base.ledger.state().admitted_to() + 1, payload);
    let (position, open) = (
        message.position,
        identify::live(base.facts(), &message, None),
    );
    base.ledger.admit(position, open);
    scheduler.open(&mut base.context(), position, message);
    position
}

/// The phases of the open messages, oldest first, once those that were woken have moved.
pub fn phases(base: &mut Base, scheduler: &mut Scheduler) -> Vec<Phase> {
    scheduler.wake(&mut base.context());
    scheduler.shed_bodies();
    scheduler.check_invariants(base.facts());
    let open = base.ledger.state().open.positions().iter();
    open.map(|&position| scheduler.table()[position].phase)
        .collect()
}
