//! The time that engines are told: the wall clock, without its brief jumps.

use std::time::Duration;

use super::time::Time;

/// A step of the wall clock is followed once it has lasted this long.
pub const LASTING: Duration = Duration::from_secs(30);
/// Smaller differences come from reading two clocks one after the other.
const NOISE: Duration = Duration::from_millis(100);

/// Counts on the monotonic clock, from a start that the wall clock gives.
pub struct Clock {
    /// The time at which the monotonic clock read zero.
    start: Time,
    /// Another start that the wall clock has been pointing to, and since when.
    rival: Option<(Time, Duration)>,
}

/// The clock has been set from the first time to the second.
pub type Step = (Time, Time);

fn is_near(a: Time, b: Time) -> bool {
    a.since(b).max(b.since(a)) <= NOISE
}

impl Clock {
    /// `wall` is the time at which the monotonic clock reads zero.
    pub fn new(wall: Time) -> Self {
        Self {
            start: wall,
            rival: None,
        }
    }

    /// Takes a reading of each clock. The time falls only with a step, which is returned too.
    pub fn read(&mut self, monotonic: Duration, wall: Time) -> (Time, Option<Step>) {
        let (counted, start) = (self.start + monotonic, wall - monotonic);
        match self.rival {
            _ if is_near(start, self.start) => self.rival = None,
            Some((rival, since)) if is_near(start, rival) => {
                if monotonic.saturating_sub(since) >= LASTING {
                    *self = Self::new(start);
                    return (wall, Some((counted, wall)));
                }
            }
            _ => self.rival = Some((start, monotonic)),
        }
        (counted, None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u32 = 1_000_000;
    const DAYS: i32 = 2 * 86_400;

    /// The seconds at which the clock steps, and how far it is ahead in the end.
    fn run(offset_at: impl Fn(u32) -> i32) -> (Vec<u32>, i64) {
        let (mut clock, mut steps, mut ahead) = (Clock::new(Time::from_second(START)), vec![], 0);
        for second in 0..100 {
            let wall = Time::from_second((START + second).saturating_add_signed(offset_at(second)));
            let (now, step) = clock.read(Duration::from_secs(second.into()), wall);
            steps.extend(step.map(|_| second));
            ahead = i64::from(now.second()) - i64::from(START + second);
            assert!(ahead == 0 || !steps.is_empty());
        }
        (steps, ahead)
    }

    #[test]
    fn brief_jumps_either_way_change_nothing() {
        let jumps = |second| [0, DAYS, -DAYS, DAYS, 0][second as usize / 20];
        assert_eq!(run(jumps), (vec![], 0));
    }

    #[test]
    fn a_lasting_step_either_way_is_followed_once() {
        for offset in [DAYS, -DAYS, 1] {
            let step = |second| if second < 10 { 0 } else { offset };
            assert_eq!(run(step), (vec![40], offset.into()));
        }
    }
}
