//! A *search* reads the stream up to the high-water mark, for messages that the ledger remembers.
//! `continuity` starts it, and judges what it has found.

use std::ops::RangeInclusive;

use crate::{ledger::State, proto::store::Position};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// To find the last witness.
    Witnesses,
    /// Only to find a reason for a search for witnesses.
    SpotCheck,
}

#[derive(Debug)]
pub(super) struct Search {
    purpose: Purpose,
    next: u64,
    last: u64,
    proven: u64,
    has_foreign: bool,
}

impl Search {
    /// A search jumps, so most of a longer read could be wasted.
    pub const MAX_READ: usize = 64;

    /// The stream is taken to be the ledger's before `range`.
    pub fn new(purpose: Purpose, range: RangeInclusive<u64>) -> Self {
        let (next, last) = range.into_inner();
        Self {
            purpose,
            next,
            last,
            proven: next - 1,
            has_foreign: false,
        }
    }

    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    /// What is left to read.
    pub fn range(&self) -> RangeInclusive<u64> {
        self.next..=self.last
    }

    /// The stream is the ledger's up to this sequence.
    pub fn proven(&self) -> u64 {
        self.proven
    }

    /// Whether a message after `proven` is not one that the ledger knows.
    pub fn has_foreign(&self) -> bool {
        self.has_foreign
    }

    /// Takes the next message that is on the subscription's subjects, or where one of those was.
    pub fn meet(&mut self, position: Position, state: &State) {
        if position.sequence > self.last {
            return self.pass(position.sequence);
        }
        if position.sequence < self.next {
            return;
        }
        self.next = position.sequence + 1;
        if self.purpose == Purpose::SpotCheck {
            self.has_foreign |= state.is_foreign(position);
            return;
        }
        self.has_foreign = state.admitted_from(position.sequence) != Some(position);
        if self.has_foreign {
            // Only a later witness can vouch for it, so nothing between matters.
            let witness = state.admitted_from(self.next);
            self.next = witness.map_or(u64::MAX, |witness| witness.sequence);
        } else {
            self.proven = position.sequence;
        }
    }

    /// There is nothing to meet up to this sequence.
    pub fn pass(&mut self, sequence: u64) {
        self.next = self.next.max(sequence + 1);
    }
}
