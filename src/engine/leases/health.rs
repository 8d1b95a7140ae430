//! Finds the workers that fail or lose far more than their peers. A broken worker answers fastest,
//! so left alone it would take most of a backlog.

use std::time::Duration;

use crate::model::Time;

/// How many of a worker's last deliveries count, and how few are too few to judge by.
const KEPT: u32 = u32::BITS;
const ENOUGH: u32 = 10;
/// A lost worker counts as so many failures, however much it held.
const LOSS: u32 = 4;
/// A throttled worker gets nothing for this long after each failure.
const REST: Duration = Duration::from_secs(1);
/// So many successes in a row end the throttling.
const RECOVERY: u32 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    /// A bit for each delivery, the latest lowest, that is set if it failed.
    failures: u32,
    tries: u32,
    /// It gets one delivery at a time.
    pub is_throttled: bool,
    pub rests_until: Option<Time>,
}

impl Health {
    pub(super) fn on_outcome(&mut self, now: Time, has_failed: bool) {
        (self.failures, self.tries) = (
            self.failures << 1 | u32::from(has_failed),
            KEPT.min(self.tries + 1),
        );
        if self.is_throttled && has_failed {
            self.rests_until = Some(now + REST);
        } else if self.is_throttled && self.failures.trailing_zeros() >= RECOVERY {
            *self = Self::default();
        }
    }

    pub(super) fn on_loss(&mut self, now: Time) {
        (0..LOSS).for_each(|_| self.on_outcome(now, true));
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.tries >= ENOUGH && 2 * self.failures.count_ones() >= self.tries
    }

    /// The share that has failed, and of how many. Until a slow worker has answered enough, what it
    /// runs counts as not failed.
    fn record(&self, running: usize) -> (f64, usize) {
        let tries = self.tries as usize + if self.tries < ENOUGH { running } else { 0 };
        (
            f64::from(self.failures.count_ones()) / tries.max(1) as f64,
            tries,
        )
    }

    /// `usual` is what `usual_share` has given.
    pub(super) fn review(&mut self, now: Time, usual: Option<f64>) {
        let is_far_worse = usual.is_some_and(|usual| self.record(0).0 >= 4.0 * usual);
        self.is_throttled = self.is_suspect() && is_far_worse;
        self.rests_until = self
            .rests_until
            .filter(|&until| self.is_throttled && until > now);
    }
}

/// The share of failures that a third of the workers stay within, if enough speaks for it. Each
/// worker comes with how much it runs.
pub(super) fn usual_share<'a>(workers: impl Iterator<Item = (&'a Health, usize)>) -> Option<f64> {
    let records = workers.map(|(health, running)| health.record(running));
    let mut records: Vec<_> = records.filter(|&(_, tries)| tries > 0).collect();
    records.sort_by(|a, b| a.0.total_cmp(&b.0));
    let &(usual, _) = records.get(records.len().checked_sub(1)? / 3)?;
    let sound = records.iter().filter(|record| record.0 <= 0.25);
    (sound.map(|record| record.1).sum::<usize>() >= ENOUGH as usize).then_some(usual)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::START;

    /// A worker of whose 30 deliveries every nth has failed.
    fn failing(nth: u32) -> Health {
        let mut health = Health::default();
        (1..=30).for_each(|n| health.on_outcome(START, n % nth == 0));
        health
    }

    fn throttled(workers: &[(Health, usize)]) -> Vec<bool> {
        let usual = usual_share(workers.iter().map(|(health, running)| (health, *running)));
        let review = |&(mut health, _): &(Health, usize)| {
            health.review(START, usual);
            health.is_throttled
        };
        workers.iter().map(review).collect()
    }

    #[test]
    fn only_a_worker_that_is_far_worse_than_its_peers_is_throttled() {
        let (broken, slow) = ((failing(1), 0), (Health::default(), 19));
        assert_eq!(throttled(&[broken, (failing(10), 5)]), [true, false]);
        assert_eq!(throttled(&[broken, slow]), [true, false]);
        assert_eq!(throttled(&[broken]), [false]);
        assert_eq!(
            throttled(&[broken, (failing(1), 100)]),
            [false, false],
            "an outage"
        );
        assert_eq!(
            throttled(&[(failing(2), 0), (failing(3), 0)]),
            [false, false]
        );
    }

    #[test]
    fn a_throttled_worker_rests_after_a_failure_and_recovers_by_successes() {
        let mut health = failing(1);
        health.review(START, Some(0.0));
        health.on_outcome(START, true);
        assert_eq!(health.rests_until, Some(START + REST));
        health.review(START + REST, Some(0.0));
        (0..2).for_each(|_| health.on_outcome(START, false));
        assert!(health.is_throttled && health.rests_until.is_none());
        health.on_outcome(START, false);
        assert!(!health.is_throttled && !health.is_suspect());
    }
}
