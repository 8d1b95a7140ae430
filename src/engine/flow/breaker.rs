//! A circuit breaker. It judges by distinct messages, each by its latest try, so that a few which
//! fail again and again cannot open it.

use std::{collections::VecDeque, time::Duration};

use foldhash::fast::FixedState;
use hashbrown::HashMap;

use crate::{
    ledger::Hash,
    model::{BreakerPolicy, Time},
    proto::store::Position,
};

/// The messages of this last stretch all count, even if they are more than `min_messages`.
const RECENT: Duration = Duration::from_secs(1);
/// While several tenants are active, so many messages must have failed outside the worst of them.
const MIN_OF_OTHERS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakerState {
    Closed,
    Open {
        next_probe: Time,
    },
    /// At most `limit` run at once. That doubles after as many successes.
    Recovering {
        limit: u32,
        successes: u32,
    },
}

/// A delivery that was acked, naked or timed out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Try {
    pub position: Position,
    pub tenant: Hash,
    pub has_failed: bool,
    pub is_probe: bool,
}

/// What else goes on behind a breaker.
#[derive(Clone, Copy)]
pub(super) struct Traffic {
    pub running: usize,
    /// The most that could run without the breaker.
    pub limit: u32,
    /// Whether a tenant other than that of the try has work.
    pub has_other_tenants: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    tried: u32,
    failed: u32,
}

/// The tries that count.
#[derive(Default)]
struct History {
    /// Oldest first. One is `None` once its message has been tried again.
    tries: VecDeque<(Time, Option<Try>)>,
    /// How many have left `tries`.
    passed: u64,
    /// Where the tries of failed messages are, counted from the first that there ever was.
    failed: HashMap<Position, u64, FixedState>,
    all: Tally,
    tenants: HashMap<Hash, Tally, FixedState>,
    /// It had the most failures when it last had one.
    worst: Hash,
}

impl History {
    fn add(&mut self, now: Time, new: Try) {
        if let Some(place) = self.failed.get(&new.position) {
            let old = self.tries[(place - self.passed) as usize].1.take();
            self.forget(old);
        }
        let own = self.tenants.entry(new.tenant).or_default();
        for tally in [&mut self.all, own] {
            tally.tried += 1;
            tally.failed += u32::from(new.has_failed);
        }
        if new.has_failed {
            self.failed
                .insert(new.position, self.passed + self.tries.len() as u64);
            if self.of(new.tenant).failed > self.of(self.worst).failed {
                self.worst = new.tenant;
            }
        }
        self.tries.push_back((now, Some(new)));
    }

    fn trim(&mut self, now: Time, policy: BreakerPolicy) {
        while let Some(&(time, old)) = self.tries.front()
            && (old.is_none()
                || now.since(time) > policy.window
                || (now.since(time) > RECENT && self.all.tried > policy.min_messages))
        {
            self.tries.pop_front();
            self.passed += 1;
            self.forget(old);
        }
    }

    fn forget(&mut self, old: Option<Try>) {
        let Some(old) = old else { return };
        let own = self
            .tenants
            .get_mut(&old.tenant)
            .expect("a try has been counted");
        for tally in [&mut self.all, own] {
            tally.tried -= 1;
            tally.failed -= u32::from(old.has_failed);
        }
        if self.of(old.tenant).tried == 0 {
            self.tenants.remove(&old.tenant);
        }
        if old.has_failed {
            self.failed.remove(&old.position);
        }
    }

    fn of(&self, tenant: Hash) -> Tally {
        self.tenants.get(&tenant).copied().unwrap_or_default()
    }

    fn without(&self, tenant: Hash) -> Tally {
        let own = self.of(tenant);
        Tally {
            tried: self.all.tried - own.tried,
            failed: self.all.failed - own.failed,
        }
    }
}

pub(super) struct Breaker {
    pub policy: BreakerPolicy,
    state: BreakerState,
    history: History,
    /// The tenants of the latest try and of the latest by another tenant, each with its time.
    latest: [(Hash, Time); 2],
    last_failure: Time,
}

impl Breaker {
    pub fn new(policy: BreakerPolicy) -> Self {
        Self {
            policy,
            state: BreakerState::Closed,
            history: History::default(),
            latest: Default::default(),
            last_failure: Time(0),
        }
    }

    pub fn state(&self) -> BreakerState {
        self.state
    }

    /// From then on it has nothing to remember of a tenant that has no messages.
    pub fn idle_at(&self) -> Time {
        self.last_failure + self.policy.window
    }

    /// A lease has been granted.
    pub fn on_lease(&mut self, now: Time) {
        if let BreakerState::Open { next_probe } = &mut self.state {
            *next_probe = now + self.policy.probe_every;
        }
    }

    pub fn on_try(&mut self, now: Time, new: Try, traffic: Traffic) {
        if new.tenant != self.latest[0].0 {
            self.latest[1] = self.latest[0];
        }
        self.latest[0] = (new.tenant, now);
        if new.has_failed {
            self.last_failure = now;
        }
        let min_messages = match self.state {
            // What was running when it opened says nothing new.
            BreakerState::Open { .. } if new.has_failed || !new.is_probe => return,
            BreakerState::Open { .. } => return self.widen(2, 0, traffic),
            BreakerState::Recovering { limit, .. } => limit.min(self.policy.min_messages),
            BreakerState::Closed => self.policy.min_messages,
        };
        self.history.add(now, new);
        self.history.trim(now, self.policy);
        match self.state {
            _ if new.has_failed && self.is_tripped(now, new.tenant, min_messages, traffic) => {
                self.state = BreakerState::Open {
                    next_probe: now + self.policy.probe_every,
                };
                self.history = History::default();
            }
            BreakerState::Recovering { limit, successes } if !new.has_failed => match successes + 1
            {
                successes if successes < limit => self.widen(limit, successes, traffic),
                // A limit that is far from used holds nothing back.
                _ if 4 * (traffic.running + 1) < limit as usize => {
                    self.state = BreakerState::Closed
                }
                _ => self.widen(2 * limit, 0, traffic),
            },
            _ => {}
        }
    }

    fn widen(&mut self, limit: u32, successes: u32, traffic: Traffic) {
        self.state = match limit < traffic.limit {
            true => BreakerState::Recovering { limit, successes },
            false => BreakerState::Closed,
        };
    }

    fn is_tripped(&self, now: Time, tenant: Hash, min_messages: u32, traffic: Traffic) -> bool {
        let is_failing = |tally: Tally| {
            // So that 16 of 20 is not below 0.8 by a rounding.
            f64::from(tally.failed) + 1e-9 >= self.policy.failure_ratio * f64::from(tally.tried)
        };
        let are_others_failing = |than| {
            let others = self.history.without(than);
            others.failed >= MIN_OF_OTHERS.min(min_messages - 1).max(1) && is_failing(others)
        };
        let is_alone =
            !traffic.has_other_tenants && now.since(self.latest[1].1) > self.policy.window;
        self.history.all.tried >= min_messages
            && is_failing(self.history.all)
            && (is_alone
                || [tenant, self.history.worst]
                    .into_iter()
                    .all(are_others_failing))
    }
}

#[cfg(test)]
mod tests {
    use super::{BreakerState::*, *};
    use crate::engine::testing::{SECOND, START, at};

    struct Rig(Breaker, Time);

    impl Rig {
        fn new() -> Self {
            Self(Breaker::new(BreakerPolicy::default()), START)
        }

        /// Each message is tried 100 ms after the one before, while as many run as may.
        fn tries(
            &mut self,
            tenant: Hash,
            sequences: impl IntoIterator<Item = u64>,
            has_failed: bool,
        ) -> BreakerState {
            for sequence in sequences {
                self.1 = self.1 + SECOND / 10;
                let (position, is_probe) = (at(sequence), self.is_open());
                let traffic = Traffic {
                    running: 15,
                    limit: 16,
                    has_other_tenants: false,
                };
                self.0.on_try(
                    self.1,
                    Try {
                        position,
                        tenant,
                        has_failed,
                        is_probe,
                    },
                    traffic,
                );
            }
            self.0.state()
        }

        fn is_open(&self) -> bool {
            matches!(self.0.state(), Open { .. })
        }
    }

    #[test]
    fn an_hour_of_successes_does_not_slow_it() {
        let mut rig = Rig::new();
        rig.tries(0, 100..36_000, false);
        assert_eq!(rig.tries(0, 1..16, true), Closed);
        assert_eq!(
            rig.tries(0, [16], true),
            Open {
                next_probe: rig.1 + 5 * SECOND
            }
        );
    }

    #[test]
    fn a_few_messages_that_always_fail_do_not_open_it() {
        assert_eq!(
            Rig::new().tries(0, (1..20).cycle().take(1000), true),
            Closed
        );
    }

    #[test]
    fn tries_before_the_window_do_not_count() {
        let mut rig = Rig::new();
        rig.tries(0, 1..20, true);
        rig.1 = rig.1 + 30 * SECOND;
        assert_eq!(rig.tries(0, 20..39, true), Closed);
    }

    #[test]
    fn one_tenants_failures_do_not_open_it_while_another_is_active() {
        let mut rig = Rig::new();
        for round in 0..20 {
            rig.tries(2, [round], round % 2 == 0);
            assert_eq!(
                rig.tries(1, (1..=50).map(|n| 100 * n + round), true),
                Closed
            );
        }
        rig.tries(2, 50..53, true);
        assert!(rig.is_open(), "both fail now");
    }

    #[test]
    fn it_doubles_what_may_run_and_opens_again_if_failures_return() {
        let mut rig = Rig::new();
        rig.tries(0, 1..30, true);
        assert_eq!(
            rig.tries(0, [30], false),
            Recovering {
                limit: 2,
                successes: 0
            }
        );
        rig.tries(0, 31..33, true);
        assert!(rig.is_open());

        assert_eq!(
            rig.tries(0, 40..43, false),
            Recovering {
                limit: 4,
                successes: 0
            }
        );
        assert_eq!(
            rig.tries(0, 43..47, false),
            Recovering {
                limit: 8,
                successes: 0
            }
        );
        assert_eq!(rig.tries(0, 47..55, false), Closed);
    }
}
