//! Says what the subscription is doing, and why messages wait.

use std::time::Duration;

use super::{Engine, source::Phase};
use crate::{
    model::{Time, text::count, time::duration_to_proto},
    proto::{
        api::SubscriptionStatus,
        store::{Position, RepairProgress},
    },
};

/// Busy workers are the normal state. They are named as a cause once nothing has moved this long.
const STALL: Duration = Duration::from_secs(3);

/// The values of `blocked_by`. `docs/guarantees.md` lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockedBy {
    Paused,
    Nats,
    Owner,
    Stream,
    Consumer,
    Start,
    Ledger,
    LedgerLost,
    LedgerBehind,
    RegistryLost,
    OtherSite,
    Settings,
    DeadLetterStore,
    NoWorkers,
    WorkersBusy,
    WorkersHung,
    MaxInFlight,
    MaxWaiting,
    MaxKeys,
}

impl BlockedBy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Paused => "paused",
            Self::Nats => "nats",
            Self::Owner => "owner",
            Self::Stream => "stream",
            Self::Consumer => "consumer",
            Self::Start => "start",
            Self::Ledger => "ledger",
            Self::LedgerLost => "ledger_lost",
            Self::LedgerBehind => "ledger_behind",
            Self::RegistryLost => "registry_lost",
            Self::OtherSite => "other_site",
            Self::Settings => "settings",
            Self::DeadLetterStore => "dead_letter_store",
            Self::NoWorkers => "no_workers",
            Self::WorkersBusy => "workers_busy",
            Self::WorkersHung => "workers_hung",
            Self::MaxInFlight => "max_in_flight",
            Self::MaxWaiting => "max_waiting",
            Self::MaxKeys => "max_keys",
        }
    }

    /// Whether only an operator can end it.
    pub fn halts(self) -> bool {
        matches!(
            self,
            Self::LedgerLost
                | Self::LedgerBehind
                | Self::RegistryLost
                | Self::OtherSite
                | Self::Settings
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    pub cause: BlockedBy,
    pub detail: String,
}

impl Blocker {
    pub fn new(cause: BlockedBy, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        Self { cause, detail }
    }

    pub fn show(&self, status: &mut SubscriptionStatus) {
        let state = match self.cause {
            BlockedBy::Paused => "paused",
            cause if cause.halts() => "halted",
            _ => "blocked",
        };
        status.state = state.into();
        status.blocked_by = self.cause.name().into();
        status.detail.clone_from(&self.detail);
    }
}

impl Engine {
    /// Takes a fresher count of the consumer's backlog than its last delivery or probe gave.
    pub fn set_backlog(&mut self, backlog: u64) {
        self.source.backlog = backlog;
    }

    /// Without the name and the owner, which the engine does not know.
    pub fn status(&self) -> SubscriptionStatus {
        let (state, index) = (self.ledger.state(), self.slots.index());
        let attached = self.workers.values().filter(|w| w.is_attached());
        let mut status = SubscriptionStatus {
            stream: self.policy.stream.clone(),
            state: "running".into(),
            backlog: self.source.backlog,
            demand: self.source.backlog
                + (index.due() + index.leased) as u64
                + state
                    .repairs
                    .values()
                    .map(RepairProgress::left)
                    .sum::<u64>(),
            in_flight: index.leased as u64,
            waiting: self.slots.waiting() as u64,
            workers: attached.count() as u64,
            counts: Some(self.ledger.committed_counts()),
            dedupe_ids: state.done.len() as u64,
            dedupe_window: self.window_covered().map(duration_to_proto),
            keys: state.versions.entries().len() as u64,
            oldest_open_age: self
                .oldest_open()
                .map(|since| duration_to_proto(self.now.since(since))),
            repairs: state
                .repairs
                .values()
                .map(|repair| repair.id.clone())
                .collect(),
            failed_attempts: self.tally.failed_attempts,
            ..SubscriptionStatus::default()
        };
        if let Some(blocker) = self.blocker() {
            blocker.show(&mut status);
        } else if self.policy.live && self.source.pulls == 0 && !self.source.is_verified() {
            status.state = "starting".into();
        } else if let Some(trouble) = self.repair_trouble() {
            status.detail = trouble;
        } else if let Some((due, _)) = index.delayed.first() {
            let delayed = count(index.delayed.len(), "message");
            status.detail = format!("{delayed} delayed; the next is due at {due:.0}");
        } else if self.slots.waiting() > index.doomed {
            let queued = count(self.slots.waiting() - index.doomed, "message");
            status.detail = format!("{queued} queued behind another with the same key or id");
        }
        status
    }

    /// An embargo is no lateness, so its message counts from when it ends.
    fn oldest_open(&self) -> Option<Time> {
        let mut oldest = None;
        for (position, open) in self.ledger.state().open.range(Position::LIVE) {
            let since = Time(if open.is_embargoed() {
                open.standing.due
            } else {
                position.time
            });
            if since <= self.now {
                oldest = Some(since.min(oldest.unwrap_or(since)));
            }
            if !open.is_embargoed() {
                return oldest.or(Some(self.now));
            }
        }
        oldest
    }

    pub(super) fn window_covered(&self) -> Option<Duration> {
        let (window, done) = (self.policy.dedupe_window?, &self.ledger.state().done);
        let full = done.len() >= self.policy.ids_kept();
        let oldest = done.oldest_second().filter(|_| full).map(Time::from_second);
        Some(oldest.map_or(window, |oldest| self.now.since(oldest).min(window)))
    }

    /// A fault of the configuration or of JetStream, as opposed to a limit or a want of workers.
    pub fn trouble(&self) -> Option<Blocker> {
        let blocker = |cause, detail| Some(Blocker::new(cause, detail));
        if let Some(why) = &self.mismatch {
            return blocker(BlockedBy::Settings, why.clone());
        }
        if let Some(why) = self.ledger.trouble() {
            return blocker(
                BlockedBy::Ledger,
                format!("the ledger cannot be written: {why}"),
            );
        }
        if let Some(trouble) = &self.source.trouble {
            return Some(trouble.clone());
        }
        if let (Some(why), 1..) = (&self.burials.trouble, self.slots.index().doomed) {
            let detail =
                format!("dead letters stay in their stream until they can be stored: {why}");
            return blocker(BlockedBy::DeadLetterStore, detail);
        }
        let index = self.slots.index();
        let why = (self.fetches.trouble.as_ref()).filter(|_| index.due() > index.ready.len())?;
        blocker(
            BlockedBy::Stream,
            format!("the stream cannot be read: {why}"),
        )
    }

    pub(super) fn blocker(&self) -> Option<Blocker> {
        if let Some(trouble) = self.trouble() {
            return Some(trouble);
        }
        let (policy, index) = (&self.policy, self.slots.index());
        let blocker = |cause, detail| Some(Blocker::new(cause, detail));
        if policy.paused {
            return blocker(
                BlockedBy::Paused,
                "nothing is leased until `ackgate resume`".into(),
            );
        }
        if !index.no_room_for_key.is_empty() {
            let max = policy.max_keys;
            let detail = format!("new keys wait, because `max_keys` ({max}) has been reached");
            return blocker(BlockedBy::MaxKeys, detail);
        }
        let scanning = matches!(self.source.phase, Phase::Scanning(_));
        let has_work = self.source.backlog > 0 || index.due() > 0 || scanning;
        let (free, ahead) = self.appetite();
        if has_work && ahead == 0 {
            return blocker(BlockedBy::NoWorkers, "no worker is taking messages".into());
        }
        if self.slots.live().waiting() >= policy.max_waiting as usize {
            let max = policy.max_waiting;
            let detail = format!("nothing new is pulled, because `max_waiting` ({max}) is full");
            return blocker(BlockedBy::MaxWaiting, detail);
        }
        if !has_work || self.now.since(self.last_flow) < STALL {
            return None;
        }
        if index.leased >= policy.max_in_flight as usize {
            let max = policy.max_in_flight;
            let detail = format!("all of `max_in_flight` ({max}) is taken by running work");
            return blocker(BlockedBy::MaxInFlight, detail);
        }
        if free == 0 && index.leased == 0 {
            let detail = "every slot is taken by a handler that timed out and has not returned";
            return blocker(BlockedBy::WorkersHung, detail.into());
        }
        if free == 0 || !index.ready.is_empty() {
            return blocker(BlockedBy::WorkersBusy, "no worker has room for more".into());
        }
        let detail = "the consumer delivers nothing; acks that were lost may fill it until its \
                      ack wait of 30 s has passed";
        blocker(BlockedBy::Consumer, detail.into())
    }
}
