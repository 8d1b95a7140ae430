//! A sorted set of pairs, each a group and a sequence, that takes little more than their 16 bytes.
//! A `BTreeSet` that is filled in order stays half empty.

use std::collections::BTreeMap;

type Pair = (u64, u64);

const CHUNK: usize = 256;
const GROWTH: usize = 16;

#[derive(Default)]
pub(super) struct Pairs {
    /// Each by the lowest pair that it is for. None is empty.
    chunks: BTreeMap<Pair, Vec<Pair>>,
    len: usize,
}

impl Pairs {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn first(&self) -> Option<Pair> {
        Some(self.chunks.values().next()?[0])
    }

    /// The lowest sequence of a group.
    pub fn first_of(&self, group: u64) -> Option<u64> {
        let mut runs = self.runs_of(group);
        runs.find_map(|run| Some(run.first()?.1))
    }

    /// A group's sequences, the highest first.
    pub fn last_of(&self, group: u64) -> impl Iterator<Item = u64> {
        self.runs_of(group).flatten().rev().map(|pair| pair.1)
    }

    pub fn count_of(&self, group: u64) -> usize {
        self.runs_of(group).map(<[_]>::len).sum()
    }

    fn runs_of(&self, group: u64) -> impl DoubleEndedIterator<Item = &[Pair]> {
        let first = self.chunks.range(..=(group, 0)).next_back();
        let chunks = self
            .chunks
            .range(first.map_or((0, 0), |(&key, _)| key)..=(group, u64::MAX));
        chunks.map(move |(_, chunk)| {
            let start = chunk.partition_point(|pair| pair.0 < group);
            &chunk[start..chunk.partition_point(|pair| pair.0 <= group)]
        })
    }

    pub fn contains(&self, pair: Pair) -> bool {
        let chunk = self.chunks.range(..=pair).next_back();
        chunk.is_some_and(|(_, chunk)| chunk.binary_search(&pair).is_ok())
    }

    pub fn insert(&mut self, pair: Pair) {
        let chunk = match self.chunks.range_mut(..=pair).next_back() {
            Some((_, chunk)) => chunk,
            None => self.chunks.entry((0, 0)).or_default(),
        };
        let Err(place) = chunk.binary_search(&pair) else {
            return;
        };
        if chunk.len() == chunk.capacity() {
            chunk.reserve_exact(GROWTH);
        }
        chunk.insert(place, pair);
        self.len += 1;
        if chunk.len() == CHUNK {
            let later = chunk.split_off(CHUNK / 2);
            chunk.shrink_to_fit();
            self.chunks.insert(later[0], later);
        }
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, pair: Pair) -> bool {
        let Some((&key, chunk)) = self.chunks.range_mut(..=pair).next_back() else {
            return false;
        };
        let Ok(place) = chunk.binary_search(&pair) else {
            return false;
        };
        chunk.remove(place);
        self.len -= 1;
        if chunk.is_empty() {
            self.chunks.remove(&key);
        } else if chunk.capacity() > 2 * chunk.len() + GROWTH {
            chunk.shrink_to_fit();
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn pairs_do_what_a_set_does() {
        let (mut pairs, mut set) = (Pairs::default(), BTreeSet::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for step in 0..20_000 {
            let pair @ (group, _) = (rng.u64(..6), rng.u64(..400));
            if rng.u32(..100) < [90, 1][step / 10_000] {
                pairs.insert(pair);
                set.insert(pair);
            } else {
                assert_eq!(pairs.contains(pair), set.contains(&pair));
                assert_eq!(pairs.remove(pair), set.remove(&pair));
            }
            let own = || set.range((group, 0)..(group + 1, 0)).map(|pair| pair.1);
            assert_eq!(
                (pairs.first_of(group), pairs.count_of(group)),
                (own().next(), own().count())
            );
            assert_eq!(
                (pairs.first(), pairs.len()),
                (set.first().copied(), set.len())
            );
        }
    }
}
