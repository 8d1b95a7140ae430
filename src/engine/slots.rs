//! Where each open message is on its way, with an index for each stage that is looked up.

use std::collections::BTreeSet;

use super::{Coordinates, Session};
use crate::{
    ledger::{Hash, Window},
    model::{Message, Time},
    proto::store::Position,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Behind another message with its key or id.
    Queued,
    /// Until it is due. Only these are naked; all others get in-progress.
    Delayed(Time),
    /// Its key is new, and `max_keys` has been reached.
    NoRoomForKey,
    /// It has its turn, but no body.
    Unread,
    Reading,
    Ready,
    /// With the time at which the lease times out: never, until the delivery has been sent.
    Leased(Session, Time),
    /// Until its dead letter, or its row in a repair, has been stored.
    Doomed,
}

pub(super) struct Slot {
    pub id: Hash,
    pub key: Option<Hash>,
    /// Of its latest delivery.
    pub consumer_sequence: u64,
    /// How often in a row it has come back with no delay.
    pub bounces: u8,
    stage: Stage,
    body: Option<Message>,
    /// It counts toward `max_keys`, since an ack would add its key.
    has_key_room: bool,
}

impl Slot {
    pub fn stage(&self) -> Stage {
        self.stage
    }

    pub fn body(&self) -> Option<&Message> {
        self.body.as_ref()
    }

    pub fn has_key_room(&self) -> bool {
        self.has_key_room
    }

    pub fn coordinates(&self, position: Position) -> Coordinates {
        Coordinates {
            sequence: position.sequence,
            consumer_sequence: self.consumer_sequence,
        }
    }
}

#[derive(Default)]
pub(super) struct Slots {
    slots: Window<Position, Slot>,
    index: Index,
}

/// Derived from the slots, and changed only with them.
#[derive(Default)]
pub(super) struct Index {
    pub ready: BTreeSet<Position>,
    pub unread: BTreeSet<Position>,
    pub no_room_for_key: BTreeSet<Position>,
    pub delayed: BTreeSet<(Time, Position)>,
    pub deadlines: BTreeSet<(Time, Position)>,
    pub reading: usize,
    pub leased: usize,
    pub doomed: usize,
    pub key_room_taken: usize,
    /// Of bodies that are not out on a lease. Those are bounded by their workers' limits.
    pub body_bytes: usize,
    /// The part of all this that is in repairs.
    pub repaired: Share,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Share {
    pub open: usize,
    /// Those that have their turn and want a worker.
    pub due: usize,
    pub leased: usize,
}

impl Share {
    pub fn waiting(self) -> usize {
        self.open - self.leased - self.due
    }
}

impl Index {
    fn track(&mut self, position: Position, slot: &Slot, add: bool) {
        fn member<T: Ord>(set: &mut BTreeSet<T>, item: T, add: bool) {
            if add {
                set.insert(item);
            } else {
                set.remove(&item);
            }
        }
        let count =
            |total: &mut usize, n: usize| *total = if add { *total + n } else { *total - n };
        count(&mut self.key_room_taken, slot.has_key_room.into());
        if !position.is_live() {
            count(&mut self.repaired.open, 1);
            match slot.stage {
                Stage::Ready | Stage::Unread | Stage::Reading => count(&mut self.repaired.due, 1),
                Stage::Leased(..) => count(&mut self.repaired.leased, 1),
                _ => {}
            }
        }
        match slot.stage {
            Stage::Ready => member(&mut self.ready, position, add),
            Stage::Unread => member(&mut self.unread, position, add),
            Stage::NoRoomForKey => member(&mut self.no_room_for_key, position, add),
            Stage::Delayed(due) => member(&mut self.delayed, (due, position), add),
            Stage::Reading => count(&mut self.reading, 1),
            Stage::Leased(_, deadline) => {
                if deadline != Time::NEVER {
                    member(&mut self.deadlines, (deadline, position), add);
                }
                return count(&mut self.leased, 1);
            }
            Stage::Doomed => count(&mut self.doomed, 1),
            Stage::Queued => {}
        }
        count(&mut self.body_bytes, slot.body().map_or(0, Message::size));
    }

    /// Messages that have their turn and want a worker.
    pub fn due(&self) -> usize {
        self.ready.len() + self.unread.len() + self.reading
    }
}

impl Slots {
    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Repairs have limits of their own, so that they take no room from live traffic.
    pub fn live(&self) -> Share {
        let (index, repaired) = (&self.index, self.index.repaired);
        Share {
            open: self.slots.len() - repaired.open,
            due: index.due() - repaired.due,
            leased: index.leased - repaired.leased,
        }
    }

    pub fn waiting(&self) -> usize {
        self.slots.len() - self.index.leased - self.index.due()
    }

    pub fn get(&self, position: Position) -> Option<&Slot> {
        self.slots.get(position)
    }

    pub fn get_mut(&mut self, position: Position) -> Option<&mut Slot> {
        self.slots.get_mut(position)
    }

    pub fn stage(&self, position: Position) -> Option<Stage> {
        self.get(position).map(Slot::stage)
    }

    pub fn next_timer(&self) -> Option<Time> {
        let firsts = [self.index.delayed.first(), self.index.deadlines.first()];
        firsts.into_iter().flatten().map(|&(time, _)| time).min()
    }

    pub fn insert(
        &mut self,
        position: Position,
        (id, key): (Hash, Option<Hash>),
        consumer_sequence: u64,
        body: Option<Message>,
    ) {
        let slot = Slot {
            id,
            key,
            consumer_sequence,
            bounces: 0,
            stage: Stage::Queued,
            body,
            has_key_room: false,
        };
        self.index.track(position, &slot, true);
        self.slots.insert(position, slot);
    }

    pub fn remove(&mut self, position: Position) -> Option<Slot> {
        let slot = self.slots.remove(position)?;
        self.index.track(position, &slot, false);
        Some(slot)
    }

    pub fn set_stage(&mut self, position: Position, stage: Stage) {
        self.change(position, |slot| slot.stage = stage);
    }

    pub fn set_body(&mut self, position: Position, body: Option<Message>) {
        self.change(position, |slot| slot.body = body);
    }

    pub fn set_key_room(&mut self, position: Position, has_room: bool) {
        self.change(position, |slot| slot.has_key_room = has_room);
    }

    fn change(&mut self, position: Position, change: impl FnOnce(&mut Slot)) {
        if let Some(slot) = self.slots.get_mut(position) {
            self.index.track(position, slot, false);
            change(slot);
            self.index.track(position, slot, true);
        }
    }
}
