//! Watches for deliveries that go astray while messages flow.
//!
//! The consumer numbers its deliveries. A message above the high-water mark is admitted only if its
//! delivery is the very next one. Otherwise the mark would pass over an unseen message for good.

use std::time::Duration;

use crate::{
    engine::io::{ConsumerView, Pulled, View},
    ledger::State,
    model::Time,
};

const CHECK_EVERY: Duration = Duration::from_secs(3);
/// The most deliveries that are held. The next scan finds any others.
const MAX_HELD: usize = 4096;

/// What a delivery turns out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arrival {
    /// The next message.
    New,
    /// A message that came before. With `after_gap`, deliveries before this one are missing.
    Again { after_gap: bool },
    /// Not the message that was admitted at its sequence.
    Foreign,
    /// Deliveries are missing, and this one may be of a stream that has replaced ours.
    AfterGap,
}

pub(super) struct Arrivals {
    /// Every delivery up to this consumer sequence is at or below the high-water mark.
    seen: u64,
    /// When the next regular *check* is due, which is a probe that only raises doubts.
    next_check: Time,
    /// While a check is under way: what `seen` was when it was sent.
    checking: Option<u64>,
    /// The consumer sequence that the last regular check found. By the next, we must have seen it.
    expected: u64,
}

impl Arrivals {
    pub fn new(now: Time, seen: u64) -> Self {
        Self {
            seen,
            next_check: now + CHECK_EVERY,
            checking: None,
            expected: 0,
        }
    }

    pub fn judge(&mut self, state: &State, pulled: &Pulled) -> Arrival {
        let (position, number) = (pulled.message.position, pulled.consumer_sequence);
        let (is_next, after_gap) = (number == self.seen + 1, number > self.seen + 1);
        if is_next {
            self.seen = number;
        }
        if position.sequence > state.admitted_to() {
            if is_next {
                Arrival::New
            } else {
                Arrival::AfterGap
            }
        } else if state.is_foreign(position) {
            Arrival::Foreign
        } else if is_next || state.admitted_from(position.sequence) == Some(position) {
            Arrival::Again { after_gap }
        } else {
            Arrival::AfterGap
        }
    }

    /// Whether every delivery up to this one has arrived.
    pub fn has_seen(&self, consumer_sequence: u64) -> bool {
        consumer_sequence <= self.seen
    }

    /// Returns whether a check is to be sent now. With `is_urgent`, acks wait for one.
    pub fn start_check(&mut self, now: Time, is_urgent: bool) -> bool {
        let is_due = self.checking.is_none() && (is_urgent || now >= self.next_check);
        if is_due {
            self.checking = Some(self.seen);
        }
        is_due
    }

    pub fn next_check(&self) -> Time {
        if self.checking.is_some() {
            Time::NEVER
        } else {
            self.next_check
        }
    }

    /// Returns `None` if the check raises a doubt, and otherwise whether it was a regular one.
    pub fn end_check(
        &mut self,
        now: Time,
        state: &State,
        view: &View,
        consumer: &ConsumerView,
    ) -> Option<bool> {
        let seen_before = self
            .checking
            .take()
            .expect("only a check is answered during the flow");
        // A check that was only for acks comes too soon to miss a delivery that is on its way.
        let is_regular = now >= self.next_check;
        if (is_regular && self.seen < self.expected)
            || consumer.consumer_sequence < seen_before
            || consumer.delivered.max(state.admitted_to()) > view.last_sequence
        {
            return None;
        }
        if is_regular {
            (self.next_check, self.expected) = (now + CHECK_EVERY, consumer.consumer_sequence);
        }
        Some(is_regular)
    }
}

/// The deliveries that came after a round's probe was sent, until the round's scan is done.
pub(super) struct Held {
    deliveries: Vec<Pulled>,
    /// Of all that came, whether or not they were kept.
    bytes: usize,
    max_bytes: usize,
}

impl Held {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            deliveries: Vec::new(),
            bytes: 0,
            max_bytes,
        }
    }

    pub fn push(&mut self, pulled: Pulled) {
        self.bytes += pulled.message.size();
        if self.deliveries.len() < MAX_HELD && self.bytes <= self.max_bytes {
            self.deliveries.push(pulled);
        }
    }

    pub fn take(&mut self) -> Vec<Pulled> {
        std::mem::take(&mut self.deliveries)
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.max_bytes);
    }
}
