//! Durations, and the fields that a request leaves out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A duration as the server has it: a signed count of nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nanos(pub i64);

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(i64::MAX))
    }
}

/// For a field that is never negative.
pub fn nanos(duration: Duration) -> u64 {
    Nanos::from(duration).0.unsigned_abs()
}

/// The server takes a missing field for zero, false or empty, so such a value is not sent.
pub(super) fn is_unset<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
