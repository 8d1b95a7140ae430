//! A token bucket. A lease *reserves* a token when it is granted, and takes it when its delivery is
//! sent. So the rate holds for what workers see, however long a commit takes.

use std::time::Duration;

use crate::model::{Rate, Time};

#[derive(Debug)]
pub(super) struct Bucket {
    rate: Rate,
    interval: Duration,
    /// When it is full, if nothing more is taken.
    full_at: Time,
}

impl Bucket {
    pub fn empty_at(time: Time, rate: Rate) -> Self {
        let interval = rate.interval();
        Self {
            rate,
            interval,
            full_at: time + interval.saturating_mul(rate.burst),
        }
    }

    pub fn rate(&self) -> Rate {
        self.rate
    }

    pub fn full_at(&self) -> Time {
        self.full_at
    }

    /// When there is a token beside those that are reserved.
    pub fn opens_at(&self, reserved: u32) -> Time {
        match self.rate.burst.checked_sub(reserved + 1) {
            Some(spare) => self.full_at - self.interval.saturating_mul(spare),
            None => Time::NEVER,
        }
    }

    pub fn take(&mut self, now: Time) {
        self.full_at = self.full_at.max(now) + self.interval;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::{SECOND, START};

    #[test]
    fn it_starts_empty_and_saves_up_no_more_than_its_burst() {
        let mut bucket = Bucket::empty_at(
            START,
            Rate {
                count: 10,
                per: SECOND,
                burst: 3,
            },
        );
        let opens = [0, 2, 3].map(|reserved| bucket.opens_at(reserved));
        assert_eq!(
            opens,
            [START + SECOND / 10, START + SECOND * 3 / 10, Time::NEVER]
        );

        let later = START + 60 * SECOND;
        for _ in 0..3 {
            assert!(bucket.opens_at(0) <= later);
            bucket.take(later);
        }
        assert_eq!(bucket.opens_at(0), later + SECOND / 10);
    }
}
