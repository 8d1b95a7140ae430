//! A map for keys that are numbered, and are mostly visited in the order of their numbers.

use std::hash::Hash;

use crate::proto::store::Position;

const MAX_RING: usize = 4096;

pub trait Numbered: Copy + Eq + Hash {
    fn number(&self) -> u64;
}

impl Numbered for Position {
    fn number(&self) -> u64 {
        self.sequence
    }
}

/// Neighbouring numbers are neighbours in memory, so the processor fetches the next entry while it
/// works on this one. In a hash table, each look at each message would wait for memory: with one in
/// its place, a message takes 21% more time in `make bench-engine`.
pub struct Window<K, V> {
    /// By the key's number, modulo its length, which is a power of two.
    ring: Vec<Option<(K, V)>>,
    /// Those whose place a later one has taken. The seed is fixed, so that a simulation replays.
    others: hashbrown::HashMap<K, Box<V>, foldhash::fast::FixedState>,
    len: usize,
}

impl<K, V> Default for Window<K, V> {
    fn default() -> Self {
        Self {
            ring: [None].into(),
            others: Default::default(),
            len: 0,
        }
    }
}

impl<K: Numbered, V> Window<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// In no useful order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let ring = self.ring.iter().flatten().map(|(key, value)| (key, value));
        ring.chain(self.others.iter().map(|(key, value)| (key, &**value)))
    }

    fn place(&self, key: K) -> usize {
        key.number() as usize & (self.ring.len() - 1)
    }

    #[inline]
    pub fn get(&self, key: K) -> Option<&V> {
        match &self.ring[self.place(key)] {
            Some((own, value)) if *own == key => Some(value),
            _ => self.others.get(&key).map(Box::as_ref),
        }
    }

    #[inline]
    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        let place = self.place(key);
        match &mut self.ring[place] {
            Some((own, value)) if *own == key => Some(value),
            _ => self.others.get_mut(&key).map(Box::as_mut),
        }
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        if let Some(old) = self.get_mut(key) {
            return Some(std::mem::replace(old, value));
        }
        self.len += 1;
        if self.len > self.ring.len() && self.ring.len() < MAX_RING {
            let longer = (0..2 * self.ring.len()).map(|_| None).collect();
            for (key, value) in std::mem::replace(&mut self.ring, longer)
                .into_iter()
                .flatten()
            {
                self.put(key, value);
            }
        }
        self.put(key, value);
        None
    }

    fn put(&mut self, key: K, value: V) {
        let place = self.place(key);
        if let Some((key, value)) = self.ring[place].take() {
            self.others.insert(key, Box::new(value));
        }
        self.ring[place] = Some((key, value));
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        let place = self.place(key);
        let value = match self.ring[place].take_if(|(own, _)| *own == key) {
            Some((_, value)) => value,
            None => *self.others.remove(&key)?,
        };
        self.len -= 1;
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_window_does_what_a_map_does() {
        let (mut window, mut map, mut rng) = (
            Window::default(),
            BTreeMap::new(),
            fastrand::Rng::with_seed(1),
        );
        for step in 0..100_000 {
            let key = Position::new(rng.u64(..=step / 8), rng.u64(..2));
            match rng.u32(..4) {
                0 => assert_eq!(window.remove(key), map.remove(&key)),
                1 => assert_eq!(window.get(key), map.get(&key)),
                _ => {
                    window.insert(key, step);
                    map.insert(key, step);
                }
            }
            assert_eq!(window.len(), map.len());
        }
        assert_eq!(window.ring.len(), MAX_RING);
        assert!(
            window
                .iter()
                .collect::<BTreeMap<_, _>>()
                .into_iter()
                .eq(&map)
        );
    }
}
