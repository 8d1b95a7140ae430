//! Every decision of one subscription, as a state machine with no I/O and no clock. Pure.
//!
//! Give it events with [`Engine::handle`], then call [`Engine::poll`] and carry out the actions.
//! The engine holds only what can be rebuilt from the ledger.
//!
//! This file only wires the parts together. Each part owns its state, and is handed the other parts
//! that it may touch. A message's way leads through `intake`, `scheduler`, `leases` and, if it dies
//! or is a repair's, `finishing`.
//!
//! What cannot happen is asserted. An engine that has panicked must be dropped, and its
//! subscription loaded again from the ledger. No assertion's text holds anything of a message but
//! its position.

mod commit;
mod context;
mod dedupe;
mod finishing;
mod identify;
mod intake;
mod io;
mod leases;
mod query;
mod reasons;
mod repairs;
mod scheduler;
mod settings;
mod table;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod transfers;

use std::time::Duration;

use self::{
    commit::Effect,
    context::Base,
    finishing::DeadLetters,
    intake::{BodyReader, ConsumerSync, KeepAlive, Room},
    leases::{Dispatcher, Leases, Outcomes, Sessions},
    repairs::Repairs,
    scheduler::Scheduler,
};
pub use self::{
    dedupe::{Reach, Skip},
    io::*,
    leases::{FAILURES_KEPT, Tally},
    query::*,
    repairs::{MAX_REPAIRS, Plan},
    scheduler::{Lock, Selected, Selection},
    settings::{Forget, Forgotten},
};
use crate::{
    ledger::{Counts, Ledger, Ticket},
    model::{Policy, Time},
    proto::store::RepairProgress,
};

const TICK: Duration = Duration::from_secs(1);
const INSPECT_EVERY: Duration = Duration::from_secs(2);
/// A longer gap between two polls means that this process was not running.
const PAUSE: Duration = Duration::from_secs(3);

pub struct Engine {
    base: Base,
    consumer: ConsumerSync,
    bodies: BodyReader,
    keep_alive: KeepAlive,
    scheduler: Scheduler,
    leases: Leases,
    dispatcher: Dispatcher,
    outcomes: Outcomes,
    dead_letters: DeadLetters,
    repairs: Repairs,
    /// Why the ledger cannot be used with this policy.
    mismatch: Option<Obstacle>,
    next_tick: Time,
    next_inspection: Time,
}

/// Events in, actions out.
impl Engine {
    /// `body_budget` is how many bytes of their bodies the messages that wait may keep.
    pub fn new(
        policy: Policy,
        ledger: Ledger,
        body_budget: usize,
        encoder: Box<dyn Encoder>,
        now: Time,
    ) -> Self {
        let base = Base::new(policy, ledger, now);
        let mut engine = Self {
            consumer: ConsumerSync::new(body_budget),
            bodies: BodyReader::default(),
            keep_alive: KeepAlive::default(),
            scheduler: Scheduler::new(now, body_budget),
            leases: Leases::default(),
            dispatcher: Dispatcher::new(encoder),
            outcomes: Outcomes::default(),
            dead_letters: DeadLetters::default(),
            repairs: Repairs::new(base.facts()),
            mismatch: None,
            next_tick: now,
            next_inspection: now + INSPECT_EVERY,
            base,
        };
        engine.adopt_settings();
        engine.restore();
        engine
    }

    /// Takes up the open messages and the leases that the ledger has.
    fn restore(&mut self) {
        let (cx, scheduler) = (&mut self.base.context(), &mut self.scheduler);
        let (leases, outcomes) = (&mut self.leases, &mut self.outcomes);
        dedupe::expire(cx);
        scheduler.restore(cx.state());
        Sessions {
            leases,
            outcomes,
            scheduler,
        }
        .restore(cx);
        self.scheduler.place_restored(cx);
    }

    pub fn handle(&mut self, now: Time, event: Event) {
        self.set_time(now);
        let (cx, consumer) = (&mut self.base.context(), &mut self.consumer);
        let (leases, outcomes) = (&mut self.leases, &mut self.outcomes);
        let mut sessions = Sessions {
            leases,
            outcomes,
            scheduler: &mut self.scheduler,
        };
        let scheduler = &mut *sessions.scheduler;
        match event {
            Event::Joined(session, terms) => sessions.join(cx, session, *terms),
            Event::Frame(session, frame) => sessions.on_frame(cx, session, frame),
            Event::Left(session, fault) => sessions.leave(cx, session, fault),
            Event::Delivered(pulled) => consumer.on_delivered(cx, scheduler, pulled),
            Event::PullAlive(number) => consumer.on_pull_alive(cx.now, number),
            Event::PullEnded(number) => consumer.on_pull_ended(number),
            Event::Disturbed => consumer.restart(cx),
            Event::Probed(round, view) => consumer.on_probed(cx, scheduler, round, view),
            Event::ConsumerChanged(round, done) => consumer.on_consumer_changed(cx, round, done),
            Event::Scanned(round, reads) => consumer.on_scanned(cx, scheduler, round, reads),
            Event::Fetched(position, read) => self.bodies.on_read(cx, scheduler, position, read),
            Event::LetterStored(position, done) => {
                self.dead_letters.on_stored(cx, scheduler, position, done);
            }
            Event::Repair(number, reply) => self.repairs.on_reply(cx, scheduler, number, reply),
            Event::Inspected { first, last } => {
                if cx.ledger.inspect(first, last) {
                    cx.act(Action::Note(Note::LedgerPurged));
                }
            }
            Event::Ledger(reply) => {
                if cx.ledger.handle(cx.now, reply).is_err() {
                    cx.act(Action::Fenced);
                }
            }
        }
    }

    /// Does all that can be done now, and hands out the actions in the order to take them.
    pub fn poll(&mut self, now: Time) -> impl Iterator<Item = Action> {
        self.set_time(now);
        self.tick();
        self.release_effects();
        self.fire_timers();
        self.start_work();
        self.release_effects();
        self.send_requests();
        self.base.commit.take_actions()
    }

    /// When `poll` is due if no event comes first. After a poll, that is in the future.
    pub fn next_wake(&self) -> Time {
        let now = self.base.now;
        let wakes = [
            self.base.ledger.next_wake(),
            self.consumer.next_wake(),
            self.bodies.next_wake(now),
            self.scheduler.next_wake(),
            self.leases.next_wake(),
            self.dead_letters.next_wake(now),
            self.repairs.next_wake(now),
        ];
        wakes.into_iter().fold(self.next_tick, Time::min)
    }

    /// Must come before any command or query.
    pub fn set_time(&mut self, now: Time) {
        let base = &mut self.base;
        let was_paused = now.since(base.now) > PAUSE;
        base.now = base.now.max(now);
        if was_paused {
            self.leases.restart_deadlines(base.now, &base.policy);
            // Meanwhile another replica may have taken over, or the stream may have been replaced.
            base.ledger.prove_fence();
            base.commit.hold_all_again(&base.ledger);
            self.consumer.restart(&mut base.context());
        }
    }

    /// Panics unless all parts agree with each other and with the ledger. It holds after a poll,
    /// and looks at every open message, so it is for tests.
    pub fn check_invariants(&self) {
        let (state, table) = (self.base.ledger.state(), self.scheduler.table());
        self.scheduler.check_invariants(state);
        self.leases.check_invariants(table);
        self.dead_letters.check_invariants(table, &self.base.commit);
        self.repairs.check_invariants(state);
    }
}

/// The steps of a poll.
impl Engine {
    fn tick(&mut self) {
        let cx = &mut self.base.context();
        if cx.now < self.next_tick {
            return;
        }
        self.next_tick = cx.now + TICK;
        dedupe::expire(cx);
        if self.consumer.is_verified() {
            self.keep_alive.poll(cx, self.scheduler.table());
        }
        if cx.now >= self.next_inspection {
            self.next_inspection = cx.now + INSPECT_EVERY;
            cx.act(Action::InspectLedger);
        }
    }

    /// Hands each effect that is committed to the part that acts on it.
    fn release_effects(&mut self) {
        let (cx, consumer) = (&mut self.base.context(), &mut self.consumer);
        while let Some(effect) = cx.next_effect() {
            match effect {
                Effect::Act(action) => cx.act(action),
                Effect::Deliver(token, delivery) => self.leases.deliver(cx, token, delivery),
                Effect::Settle(to, reply) => consumer.settle(cx, to, reply),
                Effect::Nak(position) if consumer.is_verified() => {
                    intake::nak(cx, self.scheduler.table(), position);
                }
                // JetStream delivers the message again, and it is naked then.
                Effect::Nak(_) => {}
                Effect::StoreLetter(position) => self.dead_letters.enqueue(position),
                Effect::StartRound(round) => consumer.on_round_committed(round),
                Effect::ChangeConsumer(round, to) => consumer.on_change_committed(cx, round, to),
                Effect::DropHeldAcks => consumer.drop_held_acks(),
            }
        }
    }

    fn fire_timers(&mut self) {
        let (cx, scheduler) = (&mut self.base.context(), &mut self.scheduler);
        let (leases, outcomes) = (&mut self.leases, &mut self.outcomes);
        let mut sessions = Sessions {
            leases,
            outcomes,
            scheduler,
        };
        sessions.end_graces(cx);
        self.consumer.fire_timers(cx);
        sessions.fire_timers(cx);
        self.scheduler.fire_timers(cx);
    }

    fn start_work(&mut self) {
        let (cx, scheduler) = (&mut self.base.context(), &mut self.scheduler);
        let (leases, outcomes) = (&mut self.leases, &mut self.outcomes);
        if !self.repairs.is_empty() {
            let credit = leases.credit(cx.policy, scheduler.table());
            self.repairs.admit(cx, scheduler, credit);
        }
        loop {
            scheduler.wake(cx);
            self.dispatcher
                .dispatch(cx, scheduler, leases, outcomes, self.consumer.backlog());
            // A message that was too large for every worker may have given up its locks.
            if !scheduler.has_woken() {
                break;
            }
        }
        self.repairs.poll(cx, scheduler);
    }

    fn send_requests(&mut self) {
        let (cx, scheduler) = (&mut self.base.context(), &mut self.scheduler);
        let credit = self.leases.credit(cx.policy, scheduler.table());
        let room = Room::of(cx, scheduler.table(), credit);
        self.consumer.poll(cx, room);
        let may_read_live = !(cx.policy.live && self.consumer.may_ledger_be_behind());
        self.bodies.poll(cx, scheduler, credit, may_read_live);
        self.dead_letters.poll(cx, scheduler.table());
        while let Some(request) = cx.ledger.poll(cx.now) {
            cx.act(Action::Ledger(request));
        }
    }
}

/// Commands. What one changes is committed once a `ticket` taken after it is.
impl Engine {
    /// Goes on under another policy for the same stream, disturbing no running work.
    pub fn configure(&mut self, policy: Policy) {
        let old = std::mem::replace(&mut self.base.policy, policy);
        self.leases.set_cap(self.base.policy.max_in_flight);
        if old.ordered != self.base.policy.ordered {
            self.scheduler.requeue(&mut self.base.context());
        }
        self.adopt_settings();
    }

    fn adopt_settings(&mut self) {
        self.mismatch = settings::adopt(&mut self.base.context()).err();
        self.base.is_halted = self.mismatch.is_some();
        self.consumer.restart(&mut self.base.context());
    }

    /// Stops leasing and pulling ahead of a handover, or goes on after all.
    pub fn set_draining(&mut self, is_draining: bool) {
        self.base.is_draining = is_draining;
    }

    /// Has each [`Attempt`] come with its facts.
    pub fn want_facts(&mut self) {
        self.outcomes.want_facts();
    }

    /// Takes a fresher count of the consumer's backlog than its last delivery or probe gave.
    pub fn set_backlog(&mut self, backlog: u64) {
        self.consumer.set_backlog(backlog);
    }

    /// Lets a subscription go on that has halted because its ledger is behind its consumer.
    pub fn accept_lag(&mut self) {
        self.consumer.accept_lag(&mut self.base.context());
    }

    pub fn forget(&mut self, what: &Forget, dry_run: bool) -> Forgotten {
        let forgotten = what.count(self.base.ledger.state());
        if !dry_run {
            what.carry_out(&mut self.base.ledger);
            self.adopt_settings();
        }
        forgotten
    }

    /// Makes delayed messages due now.
    pub fn retry(&mut self, selection: &Selection, dry_run: bool) -> Selected {
        scheduler::retry(
            &mut self.base.context(),
            &mut self.scheduler,
            selection,
            dry_run,
        )
    }

    /// Makes dead letters of messages that are not running.
    pub fn skip(&mut self, selection: &Selection, reason: &str, dry_run: bool) -> Selected {
        scheduler::skip(
            &mut self.base.context(),
            &mut self.scheduler,
            selection,
            reason,
            dry_run,
        )
    }

    /// Returns whether the repair runs now, which it does not if too many others do.
    pub fn start_repair(&mut self, repair: RepairProgress) -> bool {
        self.repairs.start(&mut self.base.context(), repair)
    }

    pub fn cancel_repair(&mut self, number: u64) {
        self.repairs
            .cancel(&mut self.base.context(), &mut self.scheduler, number);
    }
}

/// Looking, which changes nothing.
impl Engine {
    pub fn queries(&self) -> Queries<'_> {
        Queries {
            facts: self.base.facts(),
            ledger: &self.base.ledger,
            mismatch: self.mismatch.as_ref(),
            consumer: &self.consumer,
            bodies: &self.bodies,
            scheduler: &self.scheduler,
            leases: &self.leases,
            outcomes: &self.outcomes,
            dead_letters: &self.dead_letters,
            repairs: &self.repairs,
        }
    }

    pub fn policy(&self) -> &Policy {
        &self.base.policy
    }

    /// With the counts as of the last commit.
    pub fn tally(&self) -> (Tally, Counts) {
        (self.outcomes.tally(), self.base.ledger.committed().counts)
    }

    /// Stands for all changes so far.
    pub fn ticket(&self) -> Ticket {
        self.base.ledger.ticket()
    }

    pub fn has_committed(&self, ticket: Ticket) -> bool {
        self.base.ledger.is_committed(ticket)
    }

    /// Whether a shutdown now would disturb no running work and forget no outcome.
    pub fn is_drained(&self) -> bool {
        !self
            .leases
            .workers()
            .values()
            .any(|worker| worker.would_lose_work())
            && self.base.commit.held().len() == 0
            && self.has_committed(self.ticket())
            && !self.base.ledger.is_rescuing()
            && !self.consumer.awaits_check()
    }
}
