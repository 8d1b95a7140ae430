//! The time that an engine is told.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::policy::Time;

pub fn wall_clock() -> Time {
    Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// The wall clock, except that it goes on counting when that is set back.
pub(super) struct Clock {
    time: Time,
    at: Instant,
}

impl Clock {
    pub fn new() -> Self {
        Self {
            time: wall_clock(),
            at: Instant::now(),
        }
    }

    pub fn now(&mut self) -> Time {
        let counted = self.time + self.at.elapsed();
        // The monotonic clock stands still while a machine is suspended.
        if wall_clock() > counted + Duration::from_millis(100) {
            *self = Self::new();
            return self.time;
        }
        counted
    }

    pub fn instant(&self, time: Time) -> Instant {
        self.at + time.since(self.time)
    }
}
