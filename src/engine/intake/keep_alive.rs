//! Keeps JetStream from delivering open messages again. A delayed message is naked for its delay,
//! and every other one gets in-progress. Nothing is lost if either goes missing.

use std::time::Duration;

use crate::{
    engine::{
        context::Context,
        io::{Action, Reply},
        table::Table,
    },
    model::Time,
    proto::store::Position,
};

/// A third of the consumer's ack wait.
const IN_PROGRESS_EVERY: Duration = Duration::from_secs(10);
/// A message that waits longer is naked again when it returns. The server's sums must not overflow.
pub(super) const MAX_NAK: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Default)]
pub struct KeepAlive {
    next: Time,
}

impl KeepAlive {
    pub fn poll(&mut self, cx: &mut Context<'_>, table: &Table) {
        if cx.now < self.next {
            return;
        }
        self.next = cx.now + IN_PROGRESS_EVERY;
        let open = cx
            .state()
            .open
            .range(Position::LIVE)
            .filter(|(_, open)| !open.state.orphaned && !open.state.parked);
        let entries = open.map(|(&position, _)| (position, &table[position]));
        // In-progress would cut a nak's delay short.
        let held = entries.filter(|(_, entry)| entry.phase.delayed_until().is_none());
        // One that cannot be read has to be delivered again.
        let held =
            held.filter(|(_, entry)| entry.body.is_some() || cx.policy.caps.can_read(entry.size));
        let held: Vec<_> = held
            .map(|(position, entry)| entry.coordinates(position))
            .collect();
        for to in held {
            cx.act(Action::Reply(to, Reply::InProgress));
        }
    }
}

/// Naks a message for the rest of its delay, if it is still delayed.
pub fn nak(cx: &mut Context<'_>, table: &Table, position: Position) {
    if let Some(entry) = table.get(position)
        && !entry.is_parked()
        && let Some(due) = entry.phase.delayed_until()
    {
        let reply = Reply::Nak(due.since(cx.now).min(MAX_NAK));
        cx.act(Action::Reply(entry.coordinates(position), reply));
    }
}
