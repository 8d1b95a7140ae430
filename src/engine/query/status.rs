//! What the subscription and its workers are doing, and why messages wait.

use std::time::Duration;

use super::parts::Queries;
use crate::{
    engine::{
        dedupe,
        io::{Obstacle, RepairTrouble, Session, Terms},
        leases::Credit,
    },
    ledger::Committed,
    model::Time,
    proto::store::{Position, RepairProgress},
};

/// Busy workers are the normal state. They are named as a cause once nothing has moved this long.
const STALL: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct Status<'a> {
    pub condition: Condition<'a>,
    pub backlog: u64,
    /// All that runs, or wants a worker now or once it has been read.
    pub demand: u64,
    pub in_flight: usize,
    pub waiting: usize,
    /// Those that are attached.
    pub workers: usize,
    pub committed: Committed,
    pub done_ids: usize,
    pub dedupe_window: Option<Duration>,
    pub keys: usize,
    pub oldest_open_age: Option<Duration>,
    /// The ids of the repairs that run.
    pub repairs: Vec<&'a str>,
    pub failed_attempts: u64,
}

/// The most telling thing about a subscription.
#[derive(Debug, PartialEq)]
pub enum Condition<'a> {
    Blocked(Obstacle),
    Starting,
    RepairFails {
        id: &'a str,
        trouble: &'a RepairTrouble,
    },
    Delayed {
        messages: usize,
        next: Time,
    },
    /// So many messages wait for a lock.
    Queued(usize),
    Flowing,
}

pub struct WorkerState<'a> {
    pub terms: &'a Terms,
    pub presence: Presence,
    pub running: usize,
    pub hung: usize,
    pub limit: usize,
    pub joined: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Connected,
    /// It takes no more messages.
    Draining,
    /// Its stream has ended, and its leases are kept for it.
    Away,
}

impl<'a> Queries<'a> {
    pub fn status(self) -> Status<'a> {
        let (state, index) = (self.facts.state, self.scheduler.table().index());
        let backlog = self.consumer.backlog();
        let unread: u64 = state.repairs.values().map(RepairProgress::left).sum();
        Status {
            condition: self.condition(),
            backlog,
            demand: backlog + (index.due() + index.leased()) as u64 + unread,
            in_flight: index.leased(),
            waiting: index.waiting(),
            workers: self
                .leases
                .workers()
                .values()
                .filter(|w| w.is_attached())
                .count(),
            committed: self.ledger.committed(),
            done_ids: state.done.len(),
            dedupe_window: dedupe::window_covered(self.facts),
            keys: state.versions.entries().len(),
            oldest_open_age: self.oldest_open().map(|since| self.facts.now.since(since)),
            repairs: state.repairs.values().map(|repair| &*repair.id).collect(),
            failed_attempts: self.outcomes.tally().failed_attempts,
        }
    }

    pub fn workers(self, from: Session) -> impl Iterator<Item = (Session, WorkerState<'a>)> {
        self.leases
            .workers()
            .range(from..)
            .map(|(&session, worker)| {
                let presence = match worker.limit() {
                    _ if !worker.is_attached() => Presence::Away,
                    0 => Presence::Draining,
                    _ => Presence::Connected,
                };
                let state = WorkerState {
                    terms: &worker.terms,
                    presence,
                    running: worker.running(),
                    hung: worker.hung(),
                    limit: worker.limit(),
                    joined: worker.joined,
                };
                (session, state)
            })
    }

    fn condition(self) -> Condition<'a> {
        let index = self.scheduler.table().index();
        let failing = |repair: &'a RepairProgress| {
            let trouble = self.repairs.trouble(repair.number)?;
            Some(Condition::RepairFails {
                id: &repair.id,
                trouble,
            })
        };
        if let Some(obstacle) = self.obstacle() {
            Condition::Blocked(obstacle)
        } else if self.facts.policy.live && self.consumer.is_starting() {
            Condition::Starting
        } else if let Some(failing) = self.facts.state.repairs.values().find_map(failing) {
            failing
        } else if let Some(&(next, _)) = index.delayed.first() {
            Condition::Delayed {
                messages: index.delayed.len(),
                next,
            }
        } else if index.waiting() > index.finishing {
            Condition::Queued(index.waiting() - index.finishing)
        } else {
            Condition::Flowing
        }
    }

    /// An embargo is no lateness, so its message counts from when the embargo ends.
    fn oldest_open(self) -> Option<Time> {
        let (now, mut oldest) = (self.facts.now, None);
        for (position, open) in self.facts.state.open.range(Position::LIVE) {
            let since = Time(if open.is_embargoed() {
                open.state.due
            } else {
                position.time
            });
            if since <= now {
                oldest = Some(since.min(oldest.unwrap_or(since)));
            }
            if !open.is_embargoed() {
                return oldest.or(Some(now));
            }
        }
        oldest
    }

    /// A fault of the configuration or of JetStream, as opposed to a limit or a want of workers.
    pub fn trouble(self) -> Option<Obstacle> {
        let index = self.scheduler.table().index();
        let letters = self.dead_letters.trouble().filter(|_| index.finishing > 0);
        let bodies = self
            .bodies
            .trouble()
            .filter(|_| index.due() > index.ready.len());
        (self.mismatch.cloned())
            .or_else(|| {
                self.ledger
                    .trouble()
                    .cloned()
                    .map(Obstacle::LedgerUnwritable)
            })
            .or_else(|| self.consumer.trouble().cloned())
            .or_else(|| letters.map(|why| Obstacle::DeadLetterStore(why.to_owned())))
            .or_else(|| bodies.map(|why| Obstacle::StreamUnreadable(why.to_owned())))
    }

    /// Why messages wait: a fault, or else a limit.
    pub fn obstacle(self) -> Option<Obstacle> {
        self.trouble().or_else(|| self.limit_reached())
    }

    fn limit_reached(self) -> Option<Obstacle> {
        let (policy, table) = (self.facts.policy, self.scheduler.table());
        let (index, Credit { free, ahead }) = (table.index(), self.leases.credit(policy, table));
        let has_work =
            self.consumer.backlog() > 0 || index.due() > 0 || self.consumer.is_scanning();
        Some(if policy.paused {
            Obstacle::Paused
        } else if !index.without_key_room.is_empty() {
            Obstacle::MaxKeys
        } else if has_work && ahead == 0 {
            Obstacle::NoWorkers
        } else if index.live.waiting >= policy.max_waiting as usize {
            Obstacle::MaxWaiting
        } else if !has_work || self.facts.now.since(self.scheduler.last_flow()) < STALL {
            return None;
        } else if index.leased() >= policy.max_in_flight as usize {
            Obstacle::MaxInFlight
        } else if free == 0 && index.leased() == 0 {
            Obstacle::WorkersHung
        } else if free == 0 || !index.ready.is_empty() {
            Obstacle::WorkersBusy
        } else {
            Obstacle::ConsumerSilent
        })
    }
}
