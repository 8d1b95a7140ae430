//! Has the consumer deliver a message again whose body is needed, and is too large to be read.
//!
//! That happens on a work queue behind a leaf link. A nak with no delay brings the message back. If
//! the nak is ignored, the consumer's ack wait does, since no in-progress is sent for it.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    engine::{
        context::Context,
        io::{Action, Reply},
        table::{Finishing, Phase, Table, Wait},
    },
    model::Time,
    proto::store::Position,
};

const NAK_EVERY: Duration = Duration::from_secs(2);
/// A message that has not come by then is taken to be gone, so that a read of it is safe.
const PATIENCE: Duration = Duration::from_secs(65);

#[derive(Default)]
pub struct Recalls {
    /// Each with the times of its first nak and of its next. There are no more than are open.
    awaited: BTreeMap<Position, (Time, Time)>,
}

impl Recalls {
    /// Returns whether the message can only be had in this way.
    pub fn add(&mut self, cx: &Context<'_>, table: &Table, position: Position) -> bool {
        let entry = &table[position];
        let is_needed =
            position.is_live() && !entry.is_parked() && !cx.policy.caps.can_read(entry.size);
        if is_needed {
            self.awaited.entry(position).or_insert((cx.now, cx.now));
        }
        is_needed
    }

    pub fn len(&self) -> usize {
        self.awaited.len()
    }

    pub fn is_empty(&self) -> bool {
        self.awaited.is_empty()
    }

    /// Call it only while the consumer is known to be on the ledger's stream. Returns how many naks
    /// it has sent, which is how many messages to pull even if there is no room.
    pub fn poll(&mut self, cx: &mut Context<'_>, table: &Table) -> usize {
        let mut naks = 0;
        self.awaited.retain(|&position, (since, next)| {
            let Some(entry) = table.get(position).filter(|entry| entry.body.is_none()) else {
                return false;
            };
            match entry.phase {
                Phase::Waiting(Wait::Reading) if cx.now.since(*since) > PATIENCE => {
                    cx.act(Action::Fetch(position));
                    return false;
                }
                Phase::Waiting(Wait::Reading) | Phase::Finishing(Finishing::DeadLetter) => {}
                _ => return false,
            }
            if cx.now >= *next {
                *next = cx.now + NAK_EVERY;
                naks += 1;
                cx.act(Action::Reply(
                    entry.coordinates(position),
                    Reply::Nak(Duration::ZERO),
                ));
            }
            true
        });
        naks
    }
}
