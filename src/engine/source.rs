//! Keeps in step with the consumer.
//!
//! A round goes from a probe (`survey` judges it) through the scan to pulling. Any doubt starts
//! a new round.

use std::time::Duration;

use super::{
    Action, BlockedBy, Blocker, ConsumerChange, Coordinates, Engine, Probe, ProbeError, Pulled,
    Reply, Round, View,
    continuity::{Search, Suspicion},
    effects::Effect,
    lag::Lag,
    pull::Pull,
    scan::Scan,
};
use crate::model::{Start, Time};

/// Between the probes of two rounds, so that a lasting fault is not a busy loop.
const ROUND_GAP: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(500);
const CHECK_EVERY: Duration = Duration::from_secs(3);
/// Where an ack deletes, it is sent only this soon after a sign that the consumer is still ours. An
/// ack names no more than a sequence, so on a restored stream it would delete another message.
const FRESH: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Source {
    pub round: Round,
    pub phase: Phase,
    /// No round probes before this.
    not_before: Time,
    /// Deliveries that came after this round's probe was sent, until its scan is done.
    pub held: Vec<Pulled>,
    pub held_bytes: usize,
    /// Acks and terms that wait until we know that the stream is still the one they are for.
    pub unsent: Vec<(Coordinates, Reply)>,
    pub pull: Option<Pull>,
    pub pulls: u64,
    /// When the consumer last showed that it is ours.
    confirmed: Time,
    pub acks_delete: bool,
    pub suspicion: Suspicion,
    /// The mark has gone back, and the consumer has yet to.
    pub is_consumer_ahead: bool,
    pub lag: Lag,
    pub backlog: u64,
    pub next_in_progress: Time,
    pub trouble: Option<Blocker>,
}

#[derive(Default)]
pub(super) enum Phase {
    /// For a commit, or for the answer to a change of the consumer.
    #[default]
    Waiting,
    Resting,
    Probing,
    Searching(Search),
    Scanning(Scan),
    Flowing {
        /// Every delivery up to this consumer sequence is at or below the mark.
        in_step: u64,
        check: Check,
    },
}

/// The probe that is repeated while messages flow.
pub(super) struct Check {
    /// Never, while one is under way.
    at: Time,
    regular_at: Time,
    /// The consumer sequence that the last regular check saw. By the next, we must have seen it too.
    expected: u64,
    /// The consumer sequence that we had seen when it was sent.
    seen: u64,
}

impl Source {
    /// Whether our consumer was on the stream that the ledger speaks of, when last we looked.
    pub fn is_verified(&self) -> bool {
        matches!(self.phase, Phase::Scanning(_) | Phase::Flowing { .. })
    }

    /// Whether an ack or a term may be sent now.
    pub fn may_settle(&self, now: Time) -> bool {
        self.is_verified() && (!self.acks_delete || now.since(self.confirmed) <= FRESH)
    }

    /// Whether acks wait for nothing but a check.
    pub fn awaits_check(&self) -> bool {
        self.is_verified() && !self.unsent.is_empty()
    }

    pub fn next_wake(&self) -> Time {
        match &self.phase {
            Phase::Resting => self.not_before,
            Phase::Flowing { check, .. } => {
                (self.pull.as_ref()).map_or(check.at, |pull| check.at.min(pull.deadline))
            }
            _ => Time::NEVER,
        }
    }
}

impl Engine {
    /// Starts a new round, once all changes so far are committed.
    pub(super) fn resync(&mut self) {
        let round = self.next_round();
        if self.mismatch.is_none() && self.policy.live {
            self.after_commit(Effect::Resume(round));
        }
    }

    /// Starts a new round after a while, and says why in the meantime.
    pub(super) fn block(&mut self, blocker: Blocker) {
        self.source.trouble = Some(blocker);
        self.source.not_before = self.now + RETRY;
        self.resync();
    }

    /// Only an owner who can still commit may touch the consumer.
    pub(super) fn change_consumer(&mut self, change: ConsumerChange) {
        let round = self.next_round();
        self.ledger.prove_fence();
        self.after_commit(Effect::ChangeConsumer(round, change));
    }

    fn next_round(&mut self) -> Round {
        self.source.round += 1;
        self.source.phase = Phase::Waiting;
        self.source.pull = None;
        self.source.round
    }

    /// The consumer has just shown that it is ours, so acks that have waited for that can go.
    pub(super) fn confirm_consumer(&mut self) {
        self.source.confirmed = self.now;
        let unsent = self.source.unsent.drain(..);
        self.actions
            .extend(unsent.map(|(to, reply)| Action::Reply(to, reply)));
    }

    pub(super) fn drive_source(&mut self) {
        let awaits_check = self.source.awaits_check();
        match &mut self.source.phase {
            Phase::Resting if self.now >= self.source.not_before => self.probe(),
            Phase::Scanning(_) | Phase::Searching(_) => self.drive_scan(),
            Phase::Flowing { check, in_step } => {
                if self.now >= check.at || (awaits_check && check.at != Time::NEVER) {
                    (check.at, check.seen) = (Time::NEVER, *in_step);
                    let action = Action::Probe(self.source.round, Probe::default());
                    self.actions.push(action);
                }
                self.drive_pull();
            }
            _ => {}
        }
    }

    fn probe(&mut self) {
        let will_search = self.source.suspicion.calls_for_search();
        let first_since = match (self.mark(), self.policy.start) {
            (None, Start::Time(time)) => Some(time),
            (Some(mark), _) if will_search => Some(self.doubted_since(mark)),
            _ => None,
        };
        let mark = self.mark().map(|mark| mark.sequence);
        let probe = Probe {
            time_of: mark.filter(|&sequence| sequence > 0),
            first_since,
            standby: true,
            delivered_after: self.lag_counted_after(),
        };
        let source = &mut self.source;
        source.phase = Phase::Probing;
        source.not_before = self.now + ROUND_GAP;
        source.held.clear();
        source.held_bytes = 0;
        self.actions.push(Action::Probe(source.round, probe));
    }

    pub(super) fn on_probed(&mut self, round: Round, view: Result<Box<View>, ProbeError>) {
        if round != self.source.round {
            return;
        }
        let view = view.map_err(|error| {
            let stream = &self.policy.stream;
            let (cause, detail) = match error {
                ProbeError::NoStream => {
                    (BlockedBy::Stream, "does not exist; waiting for it".into())
                }
                ProbeError::Forbidden(why) => {
                    (BlockedBy::Settings, format!("may not be read: {why}"))
                }
                ProbeError::Failed(why) => (BlockedBy::Stream, format!("cannot be reached: {why}")),
            };
            Blocker::new(cause, format!("stream {stream} {detail}"))
        });
        if let Ok(view) = &view {
            self.source.acks_delete = !view.keeps_messages;
        }
        match (&self.source.phase, view) {
            (_, Err(blocker)) => self.block(blocker),
            (Phase::Flowing { .. }, Ok(view)) => self.on_checked(&view),
            (_, Ok(view)) => self.survey(view),
        }
    }

    /// A check only raises doubts. What to do about them is for the next round's probe.
    fn on_checked(&mut self, view: &View) {
        let Some(consumer) = view.consumer.as_ref().filter(|c| self.is_as_wanted(c)) else {
            return self.resync();
        };
        let mark = self.admitted_to();
        let Phase::Flowing { in_step, check } = &mut self.source.phase else {
            return;
        };
        // A check that was only for acks comes too soon to miss a delivery that is on its way.
        let is_regular = self.now >= check.regular_at;
        if (is_regular && *in_step < check.expected)
            || consumer.consumer_sequence < check.seen
            || consumer.delivered.max(mark) > view.last_sequence
        {
            return self.resync();
        }
        if is_regular {
            (check.regular_at, check.expected) =
                (self.now + CHECK_EVERY, consumer.consumer_sequence);
        }
        check.at = check.regular_at;
        self.source.backlog = consumer.pending;
        self.confirm_consumer();
        self.forget_passed_spans(consumer.ack_floor);
        if is_regular {
            self.excuse_purge(consumer, view);
        }
    }

    pub(super) fn on_consumer_changed(&mut self, round: Round, result: Result<(), String>) {
        match result {
            _ if round != self.source.round => {}
            Ok(()) => self.resync(),
            Err(why) => {
                let detail = format!("the consumer cannot be set up: {why}");
                self.block(Blocker::new(BlockedBy::Consumer, detail));
            }
        }
    }

    /// The scan has admitted all that the consumer delivered up to `in_step`.
    pub(super) fn flow(&mut self, in_step: u64) {
        let check = Check {
            at: self.now + CHECK_EVERY,
            regular_at: self.now + CHECK_EVERY,
            expected: 0,
            seen: 0,
        };
        self.source.phase = Phase::Flowing { in_step, check };
        for pulled in std::mem::take(&mut self.source.held) {
            self.sort(pulled);
        }
    }
}
