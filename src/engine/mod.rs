//! Every decision of one subscription, as a state machine with no I/O and no clock. Pure.
//!
//! Give it events with [`Engine::handle`], then call [`Engine::poll`] and carry out the actions.
//! A message's way leads through `pull`, `admission`, `schedule`, `dispatch`, `outcomes` and
//! `effects`. The engine holds only what can be rebuilt from the ledger.

mod admission;
mod burial;
mod continuity;
mod dispatch;
mod effects;
mod fetch;
mod filing;
mod inspect;
mod io;
mod lag;
mod losses;
mod observe;
mod operate;
mod outcomes;
mod pull;
mod repairs;
mod scan;
mod schedule;
mod settings;
mod slots;
mod source;
mod status;
mod survey;
#[cfg(test)]
mod tests;
mod token;
mod turns;
mod workers;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use self::{
    burial::Burials, dispatch::Draft, effects::Effect, fetch::Fetches, repairs::Repair,
    slots::Slots, source::Source, turns::Turns, workers::Worker,
};
pub use self::{
    inspect::Wanted,
    io::*,
    observe::Tally,
    outcomes::FAILURES_KEPT,
    repairs::{MAX_REPAIRS, Reach, RepairView},
    settings::Forget,
    status::{BlockedBy, Blocker},
    token::Token,
};
use crate::{
    ledger::{Ledger, Ticket},
    model::{Policy, Time},
    proto::store::Position,
};

/// With a fixed seed, so that a simulation replays. No key is chosen by an outsider.
type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState>;

const TICK: Duration = Duration::from_secs(1);
const INSPECT_EVERY: Duration = Duration::from_secs(2);
/// A longer gap between two polls means that this process was not running.
const PAUSE: Duration = Duration::from_secs(3);

pub struct Engine {
    policy: Policy,
    ledger: Ledger,
    /// What waiting messages may keep of their bodies, in bytes. Pulls stop at twice this.
    body_budget: usize,
    now: Time,
    next_tick: Time,
    next_inspection: Time,
    rng: fastrand::Rng,

    source: Source,
    slots: Slots,
    keys: Turns,
    ids: Turns,
    /// Messages that have been given a turn and have yet to use it.
    woken: VecDeque<Position>,
    workers: BTreeMap<Session, Worker>,
    leases_granted: u64,
    draft: Draft,
    fetches: Fetches,
    burials: Burials,
    /// By number, as in the ledger.
    repairs: BTreeMap<u64, Repair>,
    /// The number of the lease that a repair is owed.
    repairs_turn: u64,
    tally: Tally,
    wants_facts: bool,

    /// What may happen only once its ticket is committed, oldest first.
    effects: VecDeque<(Ticket, Effect)>,
    actions: Vec<Action>,

    /// Why the ledger cannot be used with this policy.
    mismatch: Option<String>,
    draining: bool,
    /// When a message was last leased or ended.
    last_flow: Time,
}

impl Engine {
    pub fn new(policy: Policy, ledger: Ledger, body_budget: usize, now: Time) -> Self {
        let mut engine = Self {
            rng: fastrand::Rng::with_seed(ledger.run()),
            policy,
            ledger,
            body_budget,
            now,
            next_tick: now,
            next_inspection: now + INSPECT_EVERY,
            source: Source::default(),
            slots: Slots::default(),
            keys: Turns::default(),
            ids: Turns::default(),
            woken: VecDeque::new(),
            workers: BTreeMap::new(),
            leases_granted: 0,
            draft: Draft::default(),
            fetches: Fetches::default(),
            burials: Burials::default(),
            repairs: BTreeMap::new(),
            repairs_turn: 0,
            tally: Tally::default(),
            wants_facts: false,
            effects: VecDeque::new(),
            actions: Vec::new(),
            mismatch: None,
            draining: false,
            last_flow: now,
        };
        engine.adopt_settings();
        engine.age();
        engine.restore();
        engine
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn handle(&mut self, now: Time, event: Event) {
        self.set_time(now);
        match event {
            Event::Joined(session, terms) => self.on_joined(session, *terms),
            Event::Frame(session, frame) => self.on_frame(session, *frame),
            Event::Left(session, fault) => self.on_left(session, fault),
            Event::Delivered(pulled) => self.on_pulled(pulled),
            Event::PullAlive(number) => self.on_pull_alive(number),
            Event::PullEnded(number) => self.on_pull_ended(number),
            Event::Disturbed => self.resync(),
            Event::Probed(round, view) => self.on_probed(round, view),
            Event::ConsumerChanged(round, result) => self.on_consumer_changed(round, result),
            Event::Scanned(round, read) => self.on_scanned(round, read),
            Event::Fetched(position, read) => self.on_fetched(position, read),
            Event::LetterStored(position, result) => self.on_buried(position, result),
            Event::Repair(number, reply) => self.on_repair_reply(number, reply),
            Event::Inspected { first, last } => {
                if self.ledger.inspect(first, last) {
                    self.actions.push(Action::Note(Note::LedgerPurged));
                }
            }
            Event::Ledger(reply) => {
                if self.ledger.handle(self.now, reply).is_err() {
                    self.actions.push(Action::Fenced);
                }
            }
        }
    }

    /// Does all that can be done now, and hands out the actions in the order to take them.
    pub fn poll(&mut self, now: Time) -> impl Iterator<Item = Action> {
        self.set_time(now);
        if self.now >= self.next_tick {
            self.next_tick = self.now + TICK;
            self.age();
            self.keep_alive();
            if self.now >= self.next_inspection {
                self.next_inspection = self.now + INSPECT_EVERY;
                self.actions.push(Action::InspectLedger);
            }
        }
        self.release_effects();
        self.end_graces();
        self.check_pull();
        self.fire_timers();
        self.admit_to_repairs();
        self.wake();
        self.dispatch();
        // A message that was too large may have given up its turn.
        while !self.woken.is_empty() {
            self.wake();
            self.dispatch();
        }
        self.drive_repairs();
        self.release_effects();
        self.drive_source();
        self.drive_fetches();
        self.drive_burials();
        while let Some(request) = self.ledger.poll(self.now) {
            self.actions.push(Action::Ledger(request));
        }
        self.actions.drain(..)
    }

    /// When `poll` is due if no event comes first.
    pub fn next_wake(&self) -> Time {
        let retries = [self.fetches.resume, self.burials.resume];
        let graces = self.workers.values().filter_map(Worker::grace_end);
        let repairs = self
            .repairs
            .values()
            .flat_map(|repair| [repair.resume, repair.next_start, repair.next_page]);
        (retries
            .into_iter()
            .chain(repairs)
            .filter(|&time| time > self.now))
        .chain(graces)
        .chain([self.ledger.next_wake(), self.source.next_wake()])
        .chain(self.slots.next_timer())
        .fold(self.next_tick, Time::min)
    }

    /// Stops leasing and pulling ahead of a handover, or goes on after all.
    pub fn set_draining(&mut self, draining: bool) {
        self.draining = draining;
    }

    /// Whether a shutdown now would disturb no running work and forget no outcome.
    pub fn is_drained(&self) -> bool {
        !self.workers.values().any(Worker::would_lose_work)
            && self.is_committed()
            && !self.ledger.is_rescuing()
            && !self.source.awaits_check()
    }

    /// Whether all that has happened is in the ledger, and has been acted on.
    pub fn is_committed(&self) -> bool {
        self.effects.is_empty() && self.ledger.is_committed(self.ledger.ticket())
    }

    /// Stands for all changes so far.
    pub fn ticket(&self) -> Ticket {
        self.ledger.ticket()
    }

    pub fn has_committed(&self, ticket: Ticket) -> bool {
        self.ledger.is_committed(ticket)
    }

    /// Must come before any look or change that is not an event.
    pub fn set_time(&mut self, now: Time) {
        let paused = now.since(self.now) > PAUSE;
        self.now = self.now.max(now);
        if paused {
            self.restart_deadlines();
            // Another may own the subscription by now, and the stream may be another too.
            self.ledger.prove_fence();
            let ticket = self.ledger.ticket();
            self.effects.iter_mut().for_each(|(own, _)| *own = ticket);
            self.resync();
        }
    }

    /// Whether new work may be started.
    fn is_active(&self) -> bool {
        let congested = self.ledger.is_congested() || self.effects.len() > self.max_effects();
        self.mismatch.is_none() && !self.draining && !self.policy.paused && !congested
    }

    fn max_effects(&self) -> usize {
        4 * self.policy.capacity() + 4096
    }

    fn age(&mut self) {
        let window = self.policy.dedupe_window.unwrap_or_default();
        let (second, max_ids) = (self.second_before(window), self.policy.ids_kept());
        self.ledger.age_ids(second, max_ids);
        if let Some(retention) = self.policy.version_retention {
            self.ledger.age_versions(self.second_before(retention));
        }
    }

    /// The second that `span` ago fell in.
    fn second_before(&self, span: Duration) -> u32 {
        (self.now - span).second()
    }
}
