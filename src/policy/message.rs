//! A message of a source stream.

use std::ops::RangeInclusive;

use bytes::Bytes;

use crate::proto::{api::Header, store::Position};

/// The default id.
pub const ID_HEADER: &str = "Nats-Msg-Id";
/// An RFC 3339 time before which no worker gets the message.
pub const NOT_BEFORE_HEADER: &str = "Ackgate-Not-Before";

#[derive(Clone, Default, PartialEq)]
pub struct Message {
    pub position: Position,
    pub subject: String,
    /// Sorted by name, because the NATS client keeps the order only among equal names.
    pub headers: Vec<Header>,
    pub payload: Bytes,
}

impl Position {
    /// All of live traffic.
    pub const LIVE: RangeInclusive<Self> = Self::of_repairs(0, 0);
    /// All that are open in any repair.
    pub const REPAIRED: RangeInclusive<Self> = Self::of_repairs(1, u64::MAX);

    pub const fn new(sequence: u64, time: u64) -> Self {
        Self {
            repair: 0,
            sequence,
            time,
        }
    }

    pub const fn of_repairs(first: u64, last: u64) -> RangeInclusive<Self> {
        Self::new(0, 0).in_repair(first)..=Self::new(u64::MAX, u64::MAX).in_repair(last)
    }

    pub const fn in_repair(self, repair: u64) -> Self {
        Self { repair, ..self }
    }

    /// The same message, as its stream knows it.
    pub const fn in_stream(self) -> Self {
        self.in_repair(0)
    }

    pub const fn is_live(self) -> bool {
        self.repair == 0
    }
}

impl Message {
    /// The first value under `name`, in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.iter();
        let header = headers.find(|header| header.name.eq_ignore_ascii_case(name))?;
        Some(&header.value)
    }

    pub fn size(&self) -> usize {
        let headers = self.headers.iter().map(|h| h.name.len() + h.value.len());
        self.subject.len() + headers.sum::<usize>() + self.payload.len()
    }
}

/// Leaves out headers and payload, which must never reach a log.
impl std::fmt::Debug for Message {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Message")
            .field("position", &self.position)
            .field("subject", &self.subject)
            .finish_non_exhaustive()
    }
}
