//! One message at a time for each key, or for each id.

use std::collections::BTreeSet;

use super::Map;
use crate::{ledger::Hash, proto::store::Position};

#[derive(Default)]
pub(super) struct Turns(Map<Hash, Lane>);

struct Lane {
    holder: Position,
    queue: BTreeSet<Position>,
}

impl Turns {
    /// Whether the message has the turn. If not, it is in the queue. Asking again changes nothing.
    pub fn request(&mut self, hash: Hash, position: Position) -> bool {
        let lane = self.0.entry(hash).or_insert_with(|| Lane {
            holder: position,
            queue: BTreeSet::new(),
        });
        if lane.holder != position {
            lane.queue.insert(position);
        }
        lane.holder == position
    }

    pub fn holder(&self, hash: Hash) -> Option<Position> {
        self.0.get(&hash).map(|lane| lane.holder)
    }

    /// Gives up the turn or the place in the queue. Returns who gets the turn: the oldest.
    pub fn leave(&mut self, hash: Hash, position: Position) -> Option<Position> {
        let hashbrown::hash_map::Entry::Occupied(mut entry) = self.0.entry(hash) else {
            return None;
        };
        let lane = entry.get_mut();
        if lane.holder != position {
            lane.queue.remove(&position);
            return None;
        }
        let next = lane.queue.pop_first();
        match next {
            Some(next) => lane.holder = next,
            None => drop(entry.remove()),
        }
        next
    }
}
