//! How long a failed message waits.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub enum Backoff {
    /// Not empty. The last entry repeats.
    List(Vec<Duration>),
    Exponential {
        initial: Duration,
        factor: f64,
        max: Duration,
        /// Each delay varies by up to this share either way, and never exceeds `max`.
        jitter: f64,
    },
}

impl Default for Backoff {
    fn default() -> Self {
        Self::Exponential {
            initial: Duration::from_secs(1),
            factor: 2.0,
            max: Duration::from_secs(600),
            jitter: 0.2,
        }
    }
}

impl Backoff {
    /// The wait after the `nth` failure, from 1. `random` is in `0..=1`.
    pub fn delay(&self, nth: u32, random: f64) -> Duration {
        let step = nth.saturating_sub(1);
        match self {
            Self::List(list) => {
                let entry = list.get(step as usize).or(list.last());
                entry.copied().unwrap_or_default()
            }
            Self::Exponential {
                initial,
                factor,
                max,
                jitter,
            } => {
                let limit = max.as_secs_f64();
                let base = (initial.as_secs_f64() * factor.powf(step.into())).min(limit);
                let (low, high) = (base * (1.0 - jitter), (base * (1.0 + jitter)).min(limit));
                Duration::try_from_secs_f64(low + (high - low) * random)
                    .map_or(*max, |delay| delay.min(*max))
            }
        }
    }

    /// The most that the first `waits` delays add up to.
    pub fn total(&self, waits: u32) -> Duration {
        const SUMMED: u32 = 10_000;
        let rest = self.delay(waits, 1.0);
        (1..=waits.min(SUMMED))
            .map(|nth| self.delay(nth, 1.0))
            .fold(
                rest.saturating_mul(waits.saturating_sub(SUMMED)),
                Duration::saturating_add,
            )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_entry_of_a_list_repeats() {
        let backoff = Backoff::List([1, 3].map(Duration::from_secs).into());
        let delays = [1, 2, 3, u32::MAX].map(|nth| backoff.delay(nth, 0.9).as_secs());
        assert_eq!(delays, [1, 3, 3, 3]);
        assert_eq!(backoff.total(20_000).as_secs(), 1 + 3 * 19_999);
    }

    #[test]
    fn the_default_doubles_with_jitter_up_to_its_max() {
        let millis = |nth, random| Backoff::default().delay(nth, random).as_millis();
        assert_eq!([millis(1, 0.0), millis(1, 1.0)], [800, 1200]);
        assert_eq!(millis(4, 0.5), 8000);
        assert_eq!(
            [millis(u32::MAX, 0.0), millis(u32::MAX, 1.0)],
            [480_000, 600_000]
        );
    }
}
