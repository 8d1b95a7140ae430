//! One message at a time for each key, or for each id.

use std::collections::BTreeSet;

use super::Map;
use crate::{ledger::Hash, proto::store::Position};

#[derive(Default)]
pub(super) struct Turns {
    holders: Map<Hash, Position>,
    queues: BTreeSet<(Hash, Position)>,
}

impl Turns {
    /// Whether the message has the turn. If not, it is in the queue. Asking again changes nothing.
    pub fn request(&mut self, hash: Hash, position: Position) -> bool {
        let holder = *self.holders.entry(hash).or_insert(position);
        if holder != position {
            self.queues.insert((hash, position));
        }
        holder == position
    }

    pub fn holder(&self, hash: Hash) -> Option<Position> {
        self.holders.get(&hash).copied()
    }

    /// Gives up the turn or the place in the queue. Returns who gets the turn: the oldest.
    pub fn leave(&mut self, hash: Hash, position: Position) -> Option<Position> {
        let hashbrown::hash_map::Entry::Occupied(mut holder) = self.holders.entry(hash) else {
            return None;
        };
        if *holder.get() != position {
            self.queues.remove(&(hash, position));
            return None;
        }
        let mut queue = self.queues.range((hash, Position::default())..);
        let Some(&(_, next)) = queue.next().filter(|(own, _)| *own == hash) else {
            holder.remove();
            return None;
        };
        self.queues.remove(&(hash, next));
        holder.insert(next);
        Some(next)
    }
}
