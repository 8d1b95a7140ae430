//! The ids that are done, oldest first: 16 bytes each in a ring, and a table of ring positions.

use std::collections::VecDeque;

use hashbrown::hash_table::Entry;

use super::tables::{Hash, Index, List};

#[derive(Default)]
pub struct DoneIds {
    ring: List<Hash>,
    /// How many ids have left the ring, which is the position of its first.
    head: u64,
    /// The low half of each id's position.
    table: Index,
    /// Fewer than the ring holds, if an id has been done again.
    len: usize,
    /// For each second in which ids were done: the second, and the position after its last id.
    seconds: VecDeque<(u32, u64)>,
}

impl DoneIds {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn contains(&self, id: Hash) -> bool {
        self.place(id).is_some()
    }

    /// The second in which it was last done.
    pub fn second_of(&self, id: Hash) -> Option<u32> {
        let (_, second, _) = self.from(self.head + self.place(id)? as u64).next()?;
        Some(second)
    }

    fn place(&self, id: Hash) -> Option<usize> {
        let place = |&position: &u32| position.wrapping_sub(self.head as u32) as usize;
        self.table
            .shard(id)
            .find(id as u64, |p| self.ring[place(p)] == id)
            .map(place)
    }

    /// Adds an id, or makes it the newest, and keeps no more than `max`.
    pub(super) fn insert(&mut self, id: Hash, second: u32, max: usize) {
        if max == 0 {
            return;
        }
        self.trim(max - 1, 0);
        let position = self.end() as u32;
        self.ring.push(id);
        let (ring, head) = (&self.ring, self.head as u32);
        match self
            .table
            .entry(id, |position| ring[position.wrapping_sub(head) as usize])
        {
            Entry::Occupied(mut entry) => *entry.get_mut() = position,
            Entry::Vacant(entry) => {
                entry.insert(position);
                self.len += 1;
            }
        }
        let end = self.end();
        match self.seconds.back_mut() {
            Some(last) if last.0 >= second => last.1 = end,
            _ => self.seconds.push_back((second, end)),
        }
    }

    /// Forgets the oldest, until at most `max` are left and none is from before `second`.
    pub(super) fn trim(&mut self, max: usize, second: u32) {
        while let Some(&(oldest, end)) = self.seconds.front()
            && (self.ring.len() > max || oldest < second)
            && let Some(id) = self.ring.pop_front()
        {
            let position = self.head as u32;
            // An id that was done again has a later position, and stays.
            if let Ok(entry) = self
                .table
                .shard_mut(id)
                .find_entry(id as u64, |&p| p == position)
            {
                entry.remove();
                self.len -= 1;
            }
            self.head += 1;
            if self.head == end {
                self.seconds.pop_front();
            }
        }
    }

    pub(super) fn clear(&mut self) {
        *self = Self {
            head: self.end(),
            ..Self::default()
        };
    }

    pub fn oldest_second(&self) -> Option<u32> {
        self.seconds.front().map(|&(second, _)| second)
    }

    /// The position that the next id will get.
    pub fn end(&self) -> u64 {
        self.head + self.ring.len() as u64
    }

    /// The ids from position `start` on, with their positions and seconds.
    pub fn from(&self, start: u64) -> impl Iterator<Item = (u64, u32, Hash)> {
        let start = start.clamp(self.head, self.end());
        let mut run = self.seconds.partition_point(|&(_, end)| end <= start);
        (start..self.end()).map(move |position| {
            let id = self.ring[(position - self.head) as usize];
            if position == self.seconds[run].1 {
                run += 1;
            }
            (position, self.seconds[run].0, id)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_go_first_by_count_and_by_age() {
        let mut done = DoneIds::default();
        for id in 1..=5 {
            done.insert(id, 100 + id as u32, 3);
        }
        let held = |done: &DoneIds| (1..=5).filter(|&id| done.contains(id)).collect::<Vec<_>>();
        assert_eq!(held(&done), [3, 4, 5]);
        done.trim(3, 105);
        assert_eq!(held(&done), [5]);
        assert_eq!(done.from(0).collect::<Vec<_>>(), [(4, 105, 5)]);
    }

    #[test]
    fn an_id_done_again_outlives_its_first_entry() {
        let mut done = DoneIds::default();
        done.insert(7, 1, 10);
        done.insert(7, 9, 10);
        done.trim(10, 5);
        assert!(done.contains(7));
    }

    #[test]
    fn positions_wrap_past_32_bits() {
        let mut done = DoneIds {
            head: u64::from(u32::MAX) - 2,
            ..DoneIds::default()
        };
        (1..=8).for_each(|id| done.insert(id, 1, 6));
        assert!((1..=8).all(|id| done.contains(id) == (id > 2)));
    }

    #[test]
    fn a_million_ids_take_under_40_bytes_each_as_they_turn_over() {
        let (mut done, mut rng) = (DoneIds::default(), fastrand::Rng::with_seed(1));
        for n in 0..3_000_000 {
            done.insert(rng.u128(..), n / 12, 1_000_000);
        }
        assert_eq!(done.len(), 1_000_000);
        let allocated = done.ring.allocated() + done.table.allocated();
        assert!(allocated < 40_000_000, "{allocated}");
    }
}
