//! A list and a hash index that grow a little at a time. A `Vec` or a hash table of ten million
//! would stop all deliveries while it doubled, and then be half empty.

use std::{collections::VecDeque, ops};

use hashbrown::{HashTable, hash_table::Entry};

/// The hash of an id or a key.
pub type Hash = u128;

const CHUNK: usize = 4096;
const SHARDS: usize = 192;

pub struct List<T> {
    /// All but the last are full.
    chunks: VecDeque<Vec<T>>,
    /// How many of the first chunk's items have been taken off.
    skipped: usize,
    len: usize,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self {
            chunks: VecDeque::new(),
            skipped: 0,
            len: 0,
        }
    }
}

impl<T: Copy> List<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.chunks.iter().flatten().skip(self.skipped)
    }

    pub fn push(&mut self, item: T) {
        match self.chunks.back_mut() {
            Some(last) if last.len() < CHUNK => last.push(item),
            // The first starts small, since most subscriptions are.
            None => self.chunks.push_back(vec![item]),
            Some(_) => {
                let mut chunk = Vec::with_capacity(CHUNK);
                chunk.push(item);
                self.chunks.push_back(chunk);
            }
        }
        self.len += 1;
    }

    pub fn pop_front(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        let item = self.chunks[0][self.skipped];
        self.skipped = (self.skipped + 1) % CHUNK;
        if self.skipped == 0 {
            self.chunks.pop_front();
        }
        Some(item)
    }

    pub fn pop_back(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        let item = self.chunks.back_mut()?.pop();
        if self.chunks.back().is_some_and(Vec::is_empty) {
            self.chunks.pop_back();
        }
        item
    }

    #[cfg(test)]
    pub(super) fn allocated(&self) -> usize {
        self.chunks
            .iter()
            .map(|chunk| chunk.capacity() * size_of::<T>())
            .sum()
    }
}

impl<T> ops::Index<usize> for List<T> {
    type Output = T;

    fn index(&self, place: usize) -> &T {
        let place = place + self.skipped;
        &self.chunks[place / CHUNK][place % CHUNK]
    }
}

impl<T> ops::IndexMut<usize> for List<T> {
    fn index_mut(&mut self, place: usize) -> &mut T {
        let place = place + self.skipped;
        &mut self.chunks[place / CHUNK][place % CHUNK]
    }
}

/// Places in a list, by their items' hashes. A shard is given a hash's low half.
pub(super) struct Index(Box<[HashTable<u32>]>);

impl Default for Index {
    fn default() -> Self {
        Self(vec![HashTable::new(); SHARDS].into())
    }
}

impl Index {
    /// Squaring gives the first shard twice the last one's share, so that they double one after
    /// another, and not all at once.
    fn number(hash: Hash) -> usize {
        let between_1_and_2 = 1 << 16 | u64::from((hash >> 64) as u16);
        (between_1_and_2.pow(2) >> 26) as usize - 64
    }

    pub fn shard(&self, hash: Hash) -> &HashTable<u32> {
        &self.0[Self::number(hash)]
    }

    pub fn shard_mut(&mut self, hash: Hash) -> &mut HashTable<u32> {
        &mut self.0[Self::number(hash)]
    }

    /// `hash_at` gives the hash of the item in a place.
    pub fn entry(&mut self, hash: Hash, hash_at: impl Fn(u32) -> Hash) -> Entry<'_, u32> {
        let (is_it, rehash) = (
            |&place: &u32| hash_at(place) == hash,
            |&place: &u32| hash_at(place) as u64,
        );
        self.shard_mut(hash).entry(hash as u64, is_it, rehash)
    }

    #[cfg(test)]
    pub fn allocated(&self) -> usize {
        self.0.iter().map(HashTable::allocation_size).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_does_what_a_deque_does() {
        let (mut list, mut deque, mut rng) = (
            List::default(),
            VecDeque::new(),
            fastrand::Rng::with_seed(1),
        );
        for round in 0..60 {
            for item in 0..rng.usize(..3 * CHUNK) {
                match round % 3 {
                    0 => {
                        list.push(item);
                        deque.push_back(item);
                    }
                    1 => assert_eq!(list.pop_front(), deque.pop_front()),
                    _ => assert_eq!(list.pop_back(), deque.pop_back()),
                }
            }
            assert!(
                list.iter().eq(&deque) && (0..list.len()).all(|place| list[place] == deque[place])
            );
        }
    }

    #[test]
    fn every_hash_has_a_shard() {
        assert_eq!(
            [Index::number(0), Index::number(Hash::MAX)],
            [0, SHARDS - 1]
        );
    }
}
