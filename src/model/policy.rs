//! One subscription's settings, as values.

use std::time::Duration;

use super::{Backoff, Selector, Time};

const HOUR: Duration = Duration::from_secs(3600);

/// One subscription's settings. `docs/configuration.md` gives their meanings.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub stream: String,
    /// Sorted. Empty means the whole stream.
    pub subjects: Vec<String>,
    pub start: Start,
    /// If not, it has no consumer, and only repairs feed it.
    pub live: bool,
    pub adopt_consumer: Option<String>,
    /// Not a key of the file: `pause` and `resume` set it.
    pub paused: bool,
    pub timeout: Duration,
    pub max_in_flight: u32,
    pub max_waiting: u32,
    /// `None` means unlimited.
    pub max_attempts: Option<u32>,
    pub max_losses: u32,
    pub backoff: Backoff,
    pub max_delay: Duration,
    pub id: Option<Selector>,
    /// `None` means off.
    pub dedupe_window: Option<Duration>,
    pub dedupe_max_ids: u32,
    pub key: Option<Selector>,
    pub version: Option<Selector>,
    /// `None` means forever.
    pub version_retention: Option<Duration>,
    pub max_keys: u32,
    pub ordered: bool,
    pub dead_letter: DeadLetterPolicy,
}

/// Where a new subscription begins in its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    All,
    New,
    Sequence(u64),
    Time(Time),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeadLetterPolicy {
    pub payload: bool,
    pub headers: bool,
    pub max_age: Option<Duration>,
    pub max_bytes: Option<u64>,
    /// Not a key of the file: whether every replica that may read the store knows tombstones.
    pub tombstones: bool,
}

impl Policy {
    /// The defaults.
    pub fn new(stream: impl Into<String>) -> Self {
        Self {
            stream: stream.into(),
            subjects: Vec::new(),
            start: Start::All,
            live: true,
            adopt_consumer: None,
            paused: false,
            timeout: Duration::from_secs(300),
            max_in_flight: 1000,
            max_waiting: 20_000,
            max_attempts: Some(25),
            max_losses: 5,
            backoff: Backoff::default(),
            max_delay: 7 * 24 * HOUR,
            id: None,
            dedupe_window: Some(24 * HOUR),
            dedupe_max_ids: 1_000_000,
            key: None,
            version: None,
            version_retention: None,
            max_keys: 10_000_000,
            ordered: false,
            dead_letter: DeadLetterPolicy {
                payload: true,
                headers: true,
                max_age: None,
                max_bytes: None,
                tombstones: false,
            },
        }
    }

    /// The most messages that may be open, which is also the consumer's `MaxAckPending`.
    pub fn capacity(&self) -> usize {
        self.max_in_flight as usize + self.max_waiting as usize
    }

    /// How many done ids are kept.
    pub fn ids_kept(&self) -> usize {
        self.dedupe_window
            .map_or(0, |_| self.dedupe_max_ids as usize)
    }

    /// The longest that backoff can keep a failing message open. `None` means without end.
    pub fn retry_span(&self) -> Option<Duration> {
        self.max_attempts
            .map(|attempts| self.backoff.total(attempts.saturating_sub(1)))
    }
}
