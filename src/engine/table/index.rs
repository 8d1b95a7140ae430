//! Finds and counts entries by their phase. All of it follows from the entries.

use std::collections::{BTreeMap, BTreeSet};

use super::entry::{Entry, Finishing, Phase, Wait};
use crate::{
    model::{Message, Time},
    proto::store::Position,
};

#[derive(Debug, Default, PartialEq)]
pub struct Index {
    pub ready: BTreeSet<Position>,
    pub without_body: BTreeSet<Position>,
    pub without_key_room: BTreeSet<Position>,
    pub delayed: BTreeSet<(Time, Position)>,
    /// By the repair's number. A repair with none has no set.
    pub rows: BTreeMap<u64, BTreeSet<Position>>,
    pub pages: BTreeMap<u64, BTreeSet<Position>>,
    pub reading: usize,
    pub finishing: usize,
    pub key_room_taken: usize,
    /// Of bodies that are not out on a lease. Those are bounded by their workers' limits.
    pub body_bytes: usize,
    /// Repairs have limits of their own, so that they take no room from live traffic.
    pub live: Share,
    pub repairs: Share,
}

/// The messages of live traffic, or of all repairs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share {
    /// Those that have their locks and want a worker.
    pub due: usize,
    pub leased: usize,
    /// All others, the finishing ones included.
    pub waiting: usize,
}

impl Share {
    pub fn open(self) -> usize {
        self.due + self.leased + self.waiting
    }
}

impl Index {
    pub fn due(&self) -> usize {
        self.live.due + self.repairs.due
    }

    pub fn leased(&self) -> usize {
        self.live.leased + self.repairs.leased
    }

    pub fn waiting(&self) -> usize {
        self.live.waiting + self.repairs.waiting
    }

    pub(super) fn add(&mut self, position: Position, entry: &Entry) {
        self.track::<true>(position, entry);
    }

    pub(super) fn remove(&mut self, position: Position, entry: &Entry) {
        self.track::<false>(position, entry);
    }

    fn track<const ADD: bool>(&mut self, position: Position, entry: &Entry) {
        let count = |total: &mut usize, n| *total = if ADD { *total + n } else { *total - n };
        count(&mut self.key_room_taken, entry.has_key_room.into());
        let share = if position.is_live() {
            &mut self.live
        } else {
            &mut self.repairs
        };
        match entry.phase {
            Phase::Leased(_) => return count(&mut share.leased, 1),
            phase if phase.is_due() => count(&mut share.due, 1),
            _ => count(&mut share.waiting, 1),
        }
        count(
            &mut self.body_bytes,
            entry.body.as_ref().map_or(0, Message::size),
        );
        match entry.phase {
            Phase::Ready => member::<ADD, _>(&mut self.ready, position),
            Phase::Waiting(Wait::Body) => member::<ADD, _>(&mut self.without_body, position),
            Phase::Waiting(Wait::KeyRoom) => member::<ADD, _>(&mut self.without_key_room, position),
            Phase::Waiting(Wait::Embargo(due) | Wait::Retry(due)) => {
                member::<ADD, _>(&mut self.delayed, (due, position));
            }
            Phase::Waiting(Wait::Reading) => count(&mut self.reading, 1),
            Phase::Finishing(what) => {
                count(&mut self.finishing, 1);
                match what {
                    Finishing::Row => member_of_repair::<ADD>(&mut self.rows, position),
                    Finishing::Page => member_of_repair::<ADD>(&mut self.pages, position),
                    Finishing::DeadLetter => {}
                }
            }
            Phase::Unplaced | Phase::Waiting(Wait::Key | Wait::Id) | Phase::Leased(_) => {}
        }
    }
}

fn member<const ADD: bool, T: Ord>(set: &mut BTreeSet<T>, item: T) {
    let has_changed = if ADD {
        set.insert(item)
    } else {
        set.remove(&item)
    };
    assert!(
        has_changed,
        "an index has fallen out of step with its table"
    );
}

fn member_of_repair<const ADD: bool>(
    sets: &mut BTreeMap<u64, BTreeSet<Position>>,
    position: Position,
) {
    let set = sets.entry(position.repair).or_default();
    member::<ADD, _>(set, position);
    if set.is_empty() {
        sets.remove(&position.repair);
    }
}
