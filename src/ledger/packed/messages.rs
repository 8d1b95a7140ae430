//! All packed messages of a ledger, in the order of their sequences. No two have one sequence.
//!
//! They lie side by side in *leaves* of about 4 KiB. A map with an allocation for each message would
//! take more than twice the memory.

use std::{collections::BTreeMap, ops::Range};

use super::form::{Packed, split};
use crate::proto::store::Position;

const LEAF_BYTES: usize = 4 << 10;
/// A leaf grows by this much at a time. Doubling would leave a third of the memory unused.
const GROWTH: usize = 256;

#[derive(Default)]
struct Leaf {
    bytes: Vec<u8>,
    /// No message here has a higher sequence.
    last: u64,
}

impl Leaf {
    /// Where the message with this sequence is, or an empty range where it would go.
    fn find(&self, sequence: u64) -> Range<usize> {
        let mut rest = &self.bytes[..];
        while sequence <= self.last
            && let Some((own, whole, _)) = split(&mut rest)
        {
            if own >= sequence {
                let start = self.bytes.len() - rest.len() - whole.len();
                return start..start + whole.len() * usize::from(own == sequence);
            }
        }
        self.bytes.len()..self.bytes.len()
    }

    /// Takes off the later half, and returns it with its first sequence.
    fn split_off(&mut self) -> Option<(u64, Self)> {
        let mut rest = &self.bytes[..];
        let mut last = 0;
        while rest.len() > self.bytes.len() / 2 {
            last = split(&mut rest)?.0;
        }
        let (start, (first, ..)) = (self.bytes.len() - rest.len(), split(&mut rest)?);
        let later = Self {
            bytes: self.bytes.split_off(start),
            last: self.last,
        };
        self.bytes.shrink_to_fit();
        self.last = last;
        Some((first, later))
    }
}

#[derive(Default)]
pub struct PackedMessages {
    /// Each by the lowest sequence that it is for. None is empty.
    leaves: BTreeMap<u64, Leaf>,
    len: usize,
    bytes: usize,
}

impl PackedMessages {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What they take in a snapshot.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// None has a higher sequence.
    pub fn last_sequence(&self) -> u64 {
        self.leaves.values().next_back().map_or(0, |leaf| leaf.last)
    }

    pub fn at(&self, sequence: u64) -> Option<Packed<'_>> {
        let (_, leaf) = self.leaves.range(..=sequence).next_back()?;
        Packed::read_head(&mut &leaf.bytes[leaf.find(sequence)])
    }

    #[inline]
    pub fn get(&self, position: Position) -> Option<Packed<'_>> {
        if self.is_empty() {
            return None;
        }
        self.at(position.sequence)
            .filter(|packed| packed.position == position)
    }

    /// Those from a sequence on.
    pub fn from(&self, sequence: u64) -> impl Iterator<Item = Packed<'_>> {
        let first = self.leaves.range(..=sequence).next_back();
        let leaves = self.leaves.range(first.map_or(0, |(&key, _)| key)..);
        leaves.flat_map(move |(_, leaf)| {
            let mut rest = &leaf.bytes[leaf.find(sequence).start..];
            std::iter::from_fn(move || Packed::read_head(&mut rest))
        })
    }

    /// Replaces any message that has the same sequence.
    pub(in crate::ledger) fn insert(&mut self, packed: Packed<'_>) {
        let (sequence, new) = (packed.position.sequence, packed.bytes);
        let key = match self.leaves.range(..=sequence).next_back() {
            // Messages mostly come in order, and then each leaf is filled before the next begins.
            Some((_, leaf))
                if sequence > leaf.last && leaf.bytes.len() + new.len() > LEAF_BYTES =>
            {
                sequence
            }
            Some((&key, _)) => key,
            None => 0,
        };
        let leaf = self.leaves.entry(key).or_default();
        let old = leaf.find(sequence);
        self.len += usize::from(old.is_empty());
        self.bytes = self.bytes + new.len() - old.len();
        if leaf.bytes.capacity() < leaf.bytes.len() + new.len() {
            leaf.bytes.reserve_exact(new.len().max(GROWTH));
        }
        leaf.bytes.splice(old, new.iter().copied());
        leaf.last = leaf.last.max(sequence);
        if leaf.bytes.len() > LEAF_BYTES
            && let Some((first, later)) = leaf.split_off()
        {
            self.leaves.insert(first, later);
        }
    }

    pub(in crate::ledger) fn remove(&mut self, position: Position) {
        let mut leaves = self.leaves.range_mut(..=position.sequence);
        let Some((&key, leaf)) = leaves.next_back() else {
            return;
        };
        let place = leaf.find(position.sequence);
        if Packed::read_head(&mut &leaf.bytes[place.clone()])
            .is_none_or(|it| it.position != position)
        {
            return;
        }
        (self.len, self.bytes) = (self.len - 1, self.bytes - place.len());
        leaf.bytes.drain(place);
        match leaves.next_back() {
            _ if leaf.bytes.is_empty() => drop(self.leaves.remove(&key)),
            Some((_, before)) if before.bytes.len() + leaf.bytes.len() < LEAF_BYTES / 2 => {
                before.bytes.reserve_exact(leaf.bytes.len());
                before.bytes.append(&mut leaf.bytes);
                before.last = leaf.last;
                self.leaves.remove(&key);
            }
            _ if leaf.bytes.capacity() > leaf.bytes.len() * 3 / 2 + GROWTH => {
                leaf.bytes.shrink_to_fit()
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ledger::Open, proto::store::Admission};

    fn insert(messages: &mut PackedMessages, sequence: u64, id: &str) {
        let admission = Admission {
            position: Some(Position::new(sequence, 1)),
            id: id.into(),
            ..Admission::default()
        };
        let mut bytes = Vec::new();
        Packed::write(
            &Open {
                admission,
                ..Open::default()
            },
            &mut bytes,
        );
        messages.insert(Packed::read(&mut &bytes[..]).unwrap());
    }

    #[test]
    fn they_do_what_a_map_does() {
        let (mut messages, mut map) = (PackedMessages::default(), BTreeMap::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for step in 0..30_000 {
            let sequence = rng.u64(..1500);
            if rng.u32(..10) < [8, 2][step / 5000 % 2] {
                let id = "x".repeat(rng.choice([0, 30, 30, 30, 300, 5000]).unwrap());
                insert(&mut messages, sequence, &id);
                map.insert(sequence, id.len());
            } else {
                messages.remove(Position::new(sequence, 2));
                assert_eq!(
                    messages.at(sequence).map(|it| it.id.len()),
                    map.remove(&sequence)
                );
                messages.remove(Position::new(sequence, 1));
            }
            let from = rng.u64(..1500);
            let found = messages
                .from(from)
                .map(|it| (it.position.sequence, it.id.len()));
            assert!(
                found
                    .take(5)
                    .eq(map.range(from..).take(5).map(|(&at, &id)| (at, id)))
            );
            assert_eq!(messages.len(), map.len());
        }
    }

    #[test]
    fn little_memory_is_unused_in_whatever_order_they_come() {
        let mut shuffled: Vec<_> = (0..20_000).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
        for order in [(0..20_000).collect(), (0..20_000).rev().collect(), shuffled] {
            let mut messages = PackedMessages::default();
            order
                .iter()
                .for_each(|&sequence| insert(&mut messages, sequence, "order-0000000"));
            let allocated: usize = messages
                .leaves
                .values()
                .map(|leaf| leaf.bytes.capacity() + 80)
                .sum();
            assert!(
                allocated < messages.bytes() * 115 / 100,
                "{allocated} for {}",
                messages.bytes()
            );
        }
    }
}
