//! The positions of the messages that were admitted last, whether or not they have ended.
//!
//! A sequence alone does not name a message, since a stream can be replaced or restored. Finding
//! one of these positions in a stream proves that it is the stream that the ledger speaks of.

use std::collections::VecDeque;

use crate::proto::store::Position;

const KEPT: usize = 4096;

/// Sequences and times, in the order of the sequences.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recent(VecDeque<(u64, u64)>);

impl Recent {
    pub(super) fn push(&mut self, Position { sequence, time, .. }: Position) {
        let place = match self.0.back() {
            Some(&(last, _)) if last >= sequence => self.place(sequence),
            _ => self.0.len(),
        };
        if self.0.get(place).is_some_and(|&(own, _)| own == sequence) {
            self.0[place] = (sequence, time);
        } else if self.0.len() < KEPT {
            self.0.insert(place, (sequence, time));
        } else if place > 0 {
            self.0.pop_front();
            self.0.insert(place - 1, (sequence, time));
        }
    }

    fn place(&self, sequence: u64) -> usize {
        self.0.partition_point(|&(own, _)| own < sequence)
    }

    /// Whether a message with this sequence would be here, had it been admitted. `received` is how
    /// many have been.
    pub fn covers(&self, sequence: u64, received: u64) -> bool {
        received <= KEPT as u64 || self.0.front().is_some_and(|&(first, _)| first <= sequence)
    }

    pub(super) fn keep_up_to(&mut self, last: u64) {
        while self.0.back().is_some_and(|&(sequence, _)| sequence > last) {
            self.0.pop_back();
        }
    }

    /// The first at or after a sequence.
    pub fn from(&self, sequence: u64) -> Option<Position> {
        let &(sequence, time) = self.0.get(self.place(sequence))?;
        Some(Position::new(sequence, time))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Position> {
        (self.0.iter()).map(|&(sequence, time)| Position::new(sequence, time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_come_in_any_order_and_the_last_for_a_sequence_counts() {
        let mut recent = Recent::default();
        for (sequence, time) in [(1, 10), (4, 40), (7, 70), (4, 5), (2, 20)] {
            recent.push(Position::new(sequence, time));
        }
        assert_eq!(recent.0, [(1, 10), (2, 20), (4, 5), (7, 70)]);
        assert_eq!(recent.from(5), Some(Position::new(7, 70)));
    }

    #[test]
    fn the_oldest_go() {
        let mut recent = Recent::default();
        (1..=KEPT as u64 + 2).for_each(|sequence| recent.push(Position::new(sequence, 0)));
        recent.push(Position::new(1, 0));
        assert_eq!(recent.from(0), Some(Position::new(3, 0)));
        assert_eq!(
            [2, 3].map(|sequence| recent.covers(sequence, 5000)),
            [false, true]
        );
    }
}
