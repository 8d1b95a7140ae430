//! Keeps in step with the consumer.
//!
//! A round goes from a probe (`survey` judges it) through the scan to pulling. Any doubt starts
//! a new round.

use std::time::Duration;

use super::{
    Action, BlockedBy, Blocker, ConsumerChange, Coordinates, Engine, Probe, ProbeError, Pulled,
    Reply, Round, View, effects::Effect, pull::Pull, scan::Scan,
};
use crate::policy::{Start, Time};

/// Between the probes of two rounds, so that a lasting fault is not a busy loop.
const ROUND_GAP: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(500);
const CHECK_EVERY: Duration = Duration::from_secs(3);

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
    pub rewind: Rewind,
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
    /// The consumer sequence that the last check saw. By the next, we must have seen it too.
    expected: u64,
}

/// What we know of the stream's sequences having gone back.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Rewind {
    #[default]
    No,
    /// The stream has looked too short since then. So does it on a leader that is cut off.
    Suspected(Time),
    Proven,
}

impl Source {
    /// Whether our consumer was on the stream that the ledger speaks of, when last we looked.
    pub fn is_verified(&self) -> bool {
        matches!(self.phase, Phase::Scanning(_) | Phase::Flowing { .. })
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

    pub(super) fn drive_source(&mut self) {
        match &mut self.source.phase {
            Phase::Resting if self.now >= self.source.not_before => self.probe(),
            Phase::Scanning(_) => self.drive_scan(),
            Phase::Flowing { check, .. } => {
                if self.now >= check.at {
                    check.at = Time::NEVER;
                    let action = Action::Probe(self.source.round, Probe::default());
                    self.actions.push(action);
                }
                self.drive_pull();
            }
            _ => {}
        }
    }

    fn probe(&mut self) {
        let first_since = match (self.mark(), self.policy.start) {
            (None, Start::Time(time)) => Some(time),
            (Some(mark), _) if self.source.rewind == Rewind::Proven => Some(Time(mark.time + 1)),
            _ => None,
        };
        let probe = Probe {
            time_of: self.mark().map(|mark| mark.sequence).filter(|&s| s > 0),
            first_since,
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
        match (&self.source.phase, view) {
            (_, Err(blocker)) => self.block(blocker),
            (Phase::Flowing { .. }, Ok(view)) => self.on_checked(&view),
            (_, Ok(view)) => self.survey(&view),
        }
    }

    /// A check only raises doubts. What to do about them is for the next round's probe.
    fn on_checked(&mut self, view: &View) {
        let Some(consumer) = view.consumer.as_ref().filter(|c| self.is_as_wanted(c)) else {
            return self.resync();
        };
        let Phase::Flowing { in_step, check } = &mut self.source.phase else {
            return;
        };
        if *in_step < check.expected || consumer.delivered > view.last_sequence {
            return self.resync();
        }
        check.at = self.now + CHECK_EVERY;
        check.expected = consumer.consumer_sequence;
        self.source.backlog = consumer.pending;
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
            expected: 0,
        };
        self.source.phase = Phase::Flowing { in_step, check };
        for pulled in std::mem::take(&mut self.source.held) {
            self.sort(pulled);
        }
    }
}
