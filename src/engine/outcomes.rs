//! What ends a lease: a worker's verdict, or a timeout.

use std::time::Duration;

use super::{
    Engine, Notice, Reply, Session, Terms, effects::Effect, slots::Stage, token::Token,
    workers::Held,
};
use crate::{
    ledger::Proof,
    model::{
        Selector, Time,
        text::{MAX_TEXT, cut},
        time::duration_from_proto,
    },
    proto::{
        api::{Outcome, RevocationReason, WorkRequest, outcome::Verdict},
        store::{Cause, Doom, Failure, FailureKind, Position, Standing},
    },
};

/// How many of its last failures a message keeps.
pub const FAILURES_KEPT: usize = 5;
/// A worker's delay below this is no delay.
const NO_DELAY: Duration = Duration::from_millis(1);

impl Standing {
    pub(super) fn note_failure(&mut self, now: Time, kind: FailureKind, reason: &str, by: &Terms) {
        if self.failures.len() >= FAILURES_KEPT {
            self.failures.remove(0);
        }
        self.failures.push(Failure {
            time: now.0,
            kind: kind.into(),
            attempt: self.attempts.saturating_add(1),
            reason: reason.to_owned(),
            worker_name: by.name.clone(),
            handler_version: by.handler_version.clone(),
        });
    }

    pub(super) fn condemn(&mut self, now: Time, cause: Cause, reason: String) {
        self.doom = Some(Doom {
            cause: cause.into(),
            reason,
            time: now.0,
        });
    }
}

/// An attempt that has failed.
struct Failed {
    kind: FailureKind,
    reason: String,
    /// The worker's own.
    delay: Option<prost_types::Duration>,
}

impl Engine {
    pub(super) fn on_frame(&mut self, session: Session, frame: WorkRequest) {
        if !self.workers.get(&session).is_some_and(|w| w.is_attached()) {
            return;
        }
        if let Some(limit) = frame.max_in_flight {
            self.set_limit(session, limit);
        }
        for progress in frame.progress {
            match self.sent_lease(session, &progress.lease) {
                Some((_, held)) => held
                    .position
                    .into_iter()
                    .for_each(|p| self.restart_timeout(p)),
                None => self.revoke(session, progress.lease, RevocationReason::NotHeld),
            }
        }
        for outcome in frame.outcomes {
            self.on_outcome(session, outcome);
        }
    }

    fn sent_lease(&mut self, session: Session, lease: &str) -> Option<(Token, Held)> {
        let token = Token::parse(lease)?;
        let held = self.workers.get_mut(&session)?.lease(token)?;
        held.sent.map(|_| (token, *held))
    }

    pub(super) fn restart_timeout(&mut self, position: Position) {
        if let Some(Stage::Leased(session, _)) = self.slots.stage(position) {
            let stage = Stage::Leased(session, self.now + self.policy.timeout);
            self.slots.set_stage(position, stage);
        }
    }

    fn on_outcome(&mut self, session: Session, outcome: Outcome) {
        let Outcome { lease, verdict } = outcome;
        let Some((token, held)) = self.sent_lease(session, &lease) else {
            return self.revoke(session, lease, RevocationReason::NotHeld);
        };
        let (Some(worker), Some(verdict)) = (self.workers.get_mut(&session), verdict) else {
            return;
        };
        worker.release(token);
        worker.has_answered = true;
        let wants_receipt = worker.terms.want_receipts;
        let Some(position) = held.position else {
            return;
        };
        let outcome = match verdict {
            Verdict::Ack(_) => "ack",
            Verdict::Nak(_) => "nak",
            Verdict::Terminate(_) => "terminate",
            Verdict::Defer(_) => "defer",
        };
        let attempt = self
            .workers
            .get(&session)
            .and_then(|w| self.attempt(outcome, &held, &w.terms));
        self.actions.extend(attempt);
        let failed = |kind, reason: &str, delay| Failed {
            kind,
            reason: cut(reason, MAX_TEXT),
            delay,
        };
        match verdict {
            Verdict::Ack(_) => self.succeed(position),
            Verdict::Nak(nak) => {
                let failed = failed(FailureKind::Nak, &nak.reason, nak.delay);
                self.fail(position, Some(session), failed);
            }
            Verdict::Terminate(terminate) => {
                let failed = failed(FailureKind::Terminate, &terminate.reason, None);
                self.fail(position, Some(session), failed);
            }
            Verdict::Defer(defer) => self.defer(position, defer.delay, &defer.reason),
        }
        if wants_receipt {
            self.tell(session, Notice::Recorded(lease));
        }
    }

    fn succeed(&mut self, position: Position) {
        let (Some(slot), Some(open)) = (self.slots.get(position), self.open(position)) else {
            return;
        };
        let orphaned = open.standing.orphaned || self.is_of_an_old_stream(position);
        // The old stream's sequences must not be held against the new one's.
        let counts = |by: &Option<Selector>| !(orphaned && by.iter().any(Selector::uses_sequence));
        let version = slot.key.zip(open.admission.version);
        let proof = Proof {
            id: Some(slot.id).filter(|_| counts(&self.policy.id)),
            version: version.filter(|_| counts(&self.policy.version)),
        };
        self.ledger
            .succeed(position, proof, self.now, self.policy.ids_kept());
        if position.is_live() {
            self.finish(position, orphaned, Reply::Ack);
        } else {
            self.await_filing(position);
        }
    }

    pub(super) fn on_timeout(&mut self, position: Position) {
        let Some(Stage::Leased(session, _)) = self.slots.stage(position) else {
            return;
        };
        let lease = self.open(position).and_then(|o| o.standing.lease.as_ref());
        let token = lease.map(|lease| lease.token());
        // A worker that cannot reach us can neither answer nor report progress.
        if token.is_some_and(|token| self.time_out_away(session, token)) {
            // In a damaged ledger two leases can share a token, and the worker holds only one.
            if matches!(self.slots.stage(position), Some(Stage::Leased(..))) {
                self.take_back(position, true);
            }
            return;
        }
        let lease = token.map(|token| token.to_string()).unwrap_or_default();
        let held = self
            .sent_lease(session, &lease)
            .zip(self.workers.get(&session));
        let attempt =
            held.and_then(|((_, held), worker)| self.attempt("timeout", &held, &worker.terms));
        self.actions.extend(attempt);
        let timeout = humantime::format_duration(self.policy.timeout);
        let failed = Failed {
            kind: FailureKind::Timeout,
            reason: format!("no outcome or progress within {timeout}"),
            delay: None,
        };
        self.fail(position, Some(session), failed);
        if let Some(worker) = self.workers.get_mut(&session)
            && let Some(token) = token
            && let Some(mut held) = worker.release(token)
        {
            (held.position, held.group) = (None, 0);
            worker.hold(token, held);
            self.revoke(session, lease, RevocationReason::TimedOut);
        }
    }

    pub(super) fn fail_too_large(&mut self, position: Position, frame: usize) {
        let failed = Failed {
            kind: FailureKind::TooLarge,
            reason: format!("it needs a frame of {frame} bytes, which no worker accepts"),
            delay: None,
        };
        self.fail(position, None, failed);
    }

    fn fail(&mut self, position: Position, by: Option<Session>, failed: Failed) {
        let Failed {
            kind,
            reason,
            delay,
        } = failed;
        let before = self.open(position).map_or(0, |o| o.standing.attempts);
        let attempts = before.saturating_add(1);
        let spent = self.policy.max_attempts.is_some_and(|max| attempts >= max);
        let cause = match kind {
            FailureKind::Terminate => Some(Cause::Terminated),
            FailureKind::TooLarge => spent.then_some(Cause::TooLarge),
            _ => spent.then_some(Cause::AttemptsExhausted),
        };
        self.tally.failed_attempts += 1;
        self.tally.retries += u64::from(cause.is_none());
        let (now, due) = (self.now, self.due(position, delay, attempts));
        let worker = by.and_then(|session| self.workers.get(&session));
        let terms = worker.map(|w| w.terms.clone()).unwrap_or_default();
        self.end_lease(position, |standing| {
            standing.note_failure(now, kind, &reason, &terms);
            standing.attempts = attempts;
            standing.in_doubt |= kind == FailureKind::Timeout;
            if kind == FailureKind::Nak {
                // Its worker has lived through it, so it need not be kept apart any more.
                standing.group = 0;
            }
            match cause {
                Some(cause) => standing.condemn(now, cause, reason),
                None => (standing.due, standing.last_error) = (due.0, reason),
            }
        });
    }

    fn defer(&mut self, position: Position, delay: Option<prost_types::Duration>, reason: &str) {
        let counted = delay.is_none_or(|delay| !duration_from_proto(delay).is_zero());
        let before = self.open(position).map_or(0, |o| o.standing.defers);
        let defers = before.saturating_add(counted.into());
        let due = self.due(position, delay, defers);
        self.end_lease(position, |standing| {
            standing.due = due.0;
            if counted {
                (standing.defers, standing.group) = (defers, 0);
            }
            if counted || !reason.is_empty() {
                standing.last_error = cut(reason, MAX_TEXT);
            }
        });
    }

    /// When a message runs again: after the worker's delay, else after the backoff's `nth`.
    fn due(&mut self, position: Position, asked: Option<prost_types::Duration>, nth: u32) -> Time {
        let asked = asked.map(|delay| duration_from_proto(delay).min(self.policy.max_delay));
        let mut delay = asked.unwrap_or_else(|| self.policy.backoff.delay(nth, self.rng.f64()));
        if let Some(slot) = self.slots.get_mut(position) {
            slot.bounces = match asked {
                Some(asked) if asked < NO_DELAY => slot.bounces.saturating_add(1),
                _ => 0,
            };
            delay = delay.max(pace(slot.bounces));
        }
        if delay.is_zero() {
            return Time(0);
        }
        self.now + delay
    }

    /// Ends a message's lease, if it has one, in one step with `change`, and sends it on its way.
    pub(super) fn end_lease(&mut self, position: Position, change: impl FnOnce(&mut Standing)) {
        let (mut doomed, mut delayed) = (false, false);
        self.ledger.update(position, |standing| {
            standing.lease = None;
            change(standing);
            (doomed, delayed) = (standing.doom.is_some(), standing.due > self.now.0);
        });
        if doomed && position.is_live() {
            self.after_commit(Effect::Bury(position));
        } else if delayed && position.is_live() {
            self.after_commit(Effect::Nak(position));
        }
        self.slots.set_stage(position, Stage::Queued);
        self.advance(position);
    }
}

/// Keeps a worker that always asks for no delay from spinning: three returns in a row are
/// immediate, and further ones wait 10 ms, 20 ms and so on up to a second.
fn pace(bounces: u8) -> Duration {
    match bounces.checked_sub(4) {
        None => Duration::ZERO,
        Some(step) => Duration::from_millis((10 << step.min(7)).min(1000)),
    }
}
