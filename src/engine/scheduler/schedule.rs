//! Moves open messages from phase to phase. The scheduler owns the table and the locks, so other
//! parts read the table, and tell the scheduler what has happened to a message.
//!
//! Between two calls, no message is `Unplaced`, and each one that waits will be placed again when
//! its wait ends: by a timer, by being woken, or by a call such as `give_body`.

use super::{
    locks::{Lock, Locks},
    placement::{Placement, place},
};
use crate::{
    engine::{
        commit::Effect,
        context::{Context, Facts},
        dedupe::{self, Identity, Skip},
        io::{Coordinates, Note, Reply, Token},
        reasons,
        table::{Finishing, Phase, Table, Wait},
    },
    ledger::{MessageState, State},
    model::{Message, Time},
    proto::store::{Cause, Position, RepairResult},
};

pub struct Scheduler {
    table: Table,
    locks: Locks,
    last_flow: Time,
}

/// Starting, and the passing of time.
impl Scheduler {
    pub fn new(now: Time, body_budget: usize) -> Self {
        Self {
            table: Table::new(body_budget),
            locks: Locks::default(),
            last_flow: now,
        }
    }

    /// Makes an entry for each message that a loaded ledger has open. Call `resume_lease` for those
    /// that are running, and then `place_restored`.
    pub fn restore(&mut self, state: &State) {
        for (&position, open) in state.open.range(..) {
            let identity = Identity::of(&open.admission, state);
            self.table
                .insert(position, identity, open.admission.consumer_sequence, None);
        }
    }

    /// Gives a message that was running under the last owner its locks, before anything else can
    /// ask for them. Returns whether they were free, which only in a damaged ledger they are not.
    pub fn resume_lease(&mut self, facts: Facts<'_>, position: Position, token: Token) -> bool {
        let message = self.table[position].identity;
        if self.locks.holder_ahead(&message, position).is_some() {
            return false;
        }
        self.locks
            .take_all(&message, position, facts.policy.ordered);
        self.table
            .set_key_room(position, message.would_add_key(facts.state));
        self.table.set_phase(position, Phase::Leased(token));
        true
    }

    pub fn place_restored(&mut self, cx: &mut Context<'_>) {
        for position in cx.state().open.positions().clone() {
            if position.is_live() && cx.state().open[position].state.is_dead() {
                cx.after_commit(Effect::StoreLetter(position));
            }
            follow_clock_back(cx, position);
            self.advance(cx, position);
        }
    }

    /// Forms the queues of keys and ids anew, behind the running work.
    pub fn requeue(&mut self, cx: &mut Context<'_>) {
        self.locks.clear();
        let positions = cx.state().open.positions().clone();
        for &position in &positions {
            let entry = &self.table[position];
            match entry.phase {
                Phase::Leased(_) => {
                    self.locks
                        .take_all(&entry.identity, position, cx.policy.ordered)
                }
                Phase::Finishing(_) => {}
                _ => self.table.set_phase(position, Phase::Unplaced),
            }
        }
        for position in positions {
            self.advance(cx, position);
        }
    }

    /// Advances the delayed messages that have come due.
    pub fn fire_timers(&mut self, cx: &mut Context<'_>) {
        while let Some(&timer @ (due, position)) = self.table.index().delayed.first()
            && due <= cx.now
        {
            self.advance(cx, position);
            assert_ne!(
                self.table.index().delayed.first(),
                Some(&timer),
                "a timer fires once"
            );
        }
    }

    /// Advances the messages that have been given a lock, and new keys for which there is room now.
    pub fn wake(&mut self, cx: &mut Context<'_>) {
        loop {
            if let Some(position) = self.locks.next_woken() {
                if self.table.get(position).is_some() {
                    self.advance(cx, position);
                }
            } else if let Some(&position) = self.table.index().without_key_room.first()
                && self.has_room_for_key(cx.facts())
            {
                self.advance(cx, position);
                let first = self.table.index().without_key_room.first();
                assert_ne!(
                    first,
                    Some(&position),
                    "a key that has room stops waiting for it"
                );
            } else {
                return;
            }
        }
    }

    pub fn has_woken(&self) -> bool {
        self.locks.has_woken()
    }

    pub fn next_wake(&self) -> Time {
        self.table
            .index()
            .delayed
            .first()
            .map_or(Time::NEVER, |&(due, _)| due)
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// When a message was last leased, or last ended.
    pub fn last_flow(&self) -> Time {
        self.last_flow
    }

    /// The other message that has a lock which this one needs.
    pub fn holder_ahead(&self, position: Position) -> Option<(Position, Lock)> {
        self.locks
            .holder_ahead(&self.table[position].identity, position)
    }

    /// Panics unless each message has the locks that its phase needs, or will be woken for them.
    pub fn check_invariants(&self, state: &State) {
        self.table.check_invariants(state);
        self.locks
            .check_invariants(|position| self.table.get(position).is_some());
        assert!(
            !self.locks.has_woken(),
            "a poll advances all that are woken"
        );
        for (position, entry) in self.table.iter() {
            let (phase, message) = (entry.phase, &entry.identity);
            let is_sound = match phase {
                Phase::Waiting(Wait::Key) => self.locks.is_queued(message, position, Lock::Key),
                Phase::Waiting(Wait::Id) => self.locks.is_queued(message, position, Lock::Id),
                Phase::Leased(_) => self.locks.holds_key_and_id(message, position),
                _ => !phase.is_due() || self.locks.holds_key_and_id(message, position),
            };
            assert!(
                is_sound,
                "the locks do not fit {position:?}, which is {phase:?}"
            );
        }
    }
}

/// What happens to a message.
impl Scheduler {
    /// Takes a message that the ledger has just opened.
    pub fn open(&mut self, cx: &mut Context<'_>, position: Position, body: Message) {
        let open = &cx.state().open[position];
        let identity = Identity::of(&open.admission, cx.state());
        self.table.insert(
            position,
            identity,
            open.admission.consumer_sequence,
            Some(body),
        );
        announce(cx, position);
        self.advance(cx, position);
    }

    /// JetStream has delivered an open message again.
    pub fn redeliver(&mut self, cx: &mut Context<'_>, body: Message, consumer_sequence: u64) {
        let position = body.position;
        self.table
            .set_consumer_sequence(position, consumer_sequence);
        match self.table[position].phase {
            phase if phase.delayed_until() > Some(cx.now) => cx.after_commit(Effect::Nak(position)),
            Phase::Leased(_) | Phase::Ready => {}
            _ => self.give_body(cx, position, body),
        }
    }

    pub fn start_reading(&mut self, position: Position) {
        self.table
            .set_phase(position, Phase::Waiting(Wait::Reading));
    }

    pub fn give_body(&mut self, cx: &mut Context<'_>, position: Position, body: Message) {
        self.table.set_body(position, Some(body));
        self.stop_reading(cx, position);
    }

    pub fn stop_reading(&mut self, cx: &mut Context<'_>, position: Position) {
        if self.table[position].phase == Phase::Waiting(Wait::Reading) {
            self.table.set_phase(position, Phase::Unplaced);
        }
        self.advance(cx, position);
    }

    /// Drops a message's body, if all bodies together take more than they may.
    pub fn shed_body(&mut self, cx: &mut Context<'_>, position: Position) {
        if self.table.index().body_bytes > 2 * self.table.body_budget() {
            self.table.set_body(position, None);
            self.advance(cx, position);
        }
    }

    pub fn start_lease(&mut self, now: Time, position: Position, token: Token) {
        self.table.set_phase(position, Phase::Leased(token));
        self.last_flow = now;
    }

    /// Returns how often in a row the message has now come back with no delay.
    pub fn count_bounce(&mut self, position: Position, has_bounced: bool) -> u8 {
        let bounces = if has_bounced {
            self.table[position].bounces.saturating_add(1)
        } else {
            0
        };
        self.table.set_bounces(position, bounces);
        bounces
    }

    /// Ends a message's lease, if it has one, in one step with `update`, and places it anew.
    pub fn reschedule(
        &mut self,
        cx: &mut Context<'_>,
        position: Position,
        update: impl FnOnce(&mut MessageState),
    ) {
        cx.ledger.update(position, |state| {
            state.lease = None;
            update(state);
        });
        announce(cx, position);
        self.table.set_phase(position, Phase::Unplaced);
        self.advance(cx, position);
    }

    pub fn dead_letter(
        &mut self,
        cx: &mut Context<'_>,
        position: Position,
        cause: Cause,
        why: &str,
    ) {
        let now = cx.now;
        self.reschedule(cx, position, |state| {
            state.set_dead(now, cause, why.to_owned())
        });
    }

    /// Lets go of a live message that the ledger has just closed. After the commit, JetStream gets
    /// the `reply`, if there is one.
    pub fn close(&mut self, cx: &mut Context<'_>, position: Position, reply: Option<Reply>) {
        let entry = self.table.remove(position);
        self.locks.leave_all(&entry.identity, position);
        if let Some(reply) = reply {
            let (sequence, consumer_sequence) = (position.sequence, entry.consumer_sequence);
            cx.after_commit(Effect::Settle(
                Coordinates {
                    sequence,
                    consumer_sequence,
                },
                reply,
            ));
        }
        self.last_flow = cx.now;
    }

    /// Ends a repair's message without running it.
    pub fn pass_over(&mut self, cx: &mut Context<'_>, position: Position, reason: &str) {
        self.end_in_repair(cx, position, RepairResult::PassedOver, reason);
    }

    /// A repair's message has ended in the ledger. It lets go of all that it held in order to run.
    pub fn await_row(&mut self, cx: &Context<'_>, position: Position) {
        self.locks
            .leave_all(&self.table[position].identity, position);
        self.table.set_key_room(position, false);
        self.table.set_body(position, None);
        self.follow_page(cx.state(), position);
        self.last_flow = cx.now;
    }

    /// The ledger has put a message's row on a page, or has taken it off.
    pub fn follow_page(&mut self, state: &State, position: Position) {
        let is_on_page = state.open[position].state.is_on_page();
        let what = if is_on_page {
            Finishing::Page
        } else {
            Finishing::Row
        };
        self.table.set_phase(position, Phase::Finishing(what));
    }

    /// Lets go of a repair's message whose page has been stored.
    pub fn close_in_repair(&mut self, position: Position) {
        let phase = self.table.remove(position).phase;
        assert_eq!(
            phase,
            Phase::Finishing(Finishing::Page),
            "{position:?} was on no page"
        );
    }

    /// Takes a message as far as it can go now. One that is leased or being read stays as it is.
    pub fn advance(&mut self, cx: &mut Context<'_>, position: Position) {
        let (entry, facts) = (&self.table[position], cx.facts());
        if matches!(
            entry.phase,
            Phase::Leased(_) | Phase::Waiting(Wait::Reading)
        ) {
            return;
        }
        let (has_body, has_room) = (entry.body.is_some(), self.has_room_for_key(facts));
        match place(facts, &mut self.locks, (position, entry), has_room) {
            Placement::Run { takes_key_room } => {
                if takes_key_room {
                    self.table.set_key_room(position, true);
                }
                let phase = if has_body {
                    Phase::Ready
                } else {
                    Phase::Waiting(Wait::Body)
                };
                self.table.set_phase(position, phase);
            }
            Placement::Wait(wait) => self.hold(cx, position, Phase::Waiting(wait)),
            Placement::AwaitDeadLetter => {
                self.hold(cx, position, Phase::Finishing(Finishing::DeadLetter));
            }
            Placement::Skip(skip) => self.skip(cx, position, skip),
            Placement::Expire => {
                self.dead_letter(cx, position, Cause::Expired, reasons::STREAM_RECREATED);
            }
            Placement::PassOver => self.pass_over(cx, position, reasons::REPAIR_CANCELLED),
            Placement::AwaitRow => self.await_row(cx, position),
        }
    }

    /// Has a message wait, and lets others have what it cannot use meanwhile.
    fn hold(&mut self, cx: &Context<'_>, position: Position, phase: Phase) {
        if phase != Phase::Waiting(Wait::Id) {
            let message = self.table[position].identity;
            self.locks.leave_id(message.id, position);
            let keeps_key = (cx.policy.ordered && position.is_live())
                || matches!(phase, Phase::Waiting(Wait::Key | Wait::KeyRoom));
            if let Some(key) = message.key.filter(|_| !keeps_key) {
                self.locks.leave_key(key, position);
            }
            self.table.set_key_room(position, false);
        }
        self.table.set_phase(position, phase);
        // A delayed message is read again when it is due, to learn whether it is still there.
        let is_over_budget = self.table.index().body_bytes > self.table.body_budget();
        if phase.delayed_until().is_some() || is_over_budget {
            self.table.set_body(position, None);
        }
    }

    fn skip(&mut self, cx: &mut Context<'_>, position: Position, skip: Skip) {
        match skip {
            _ if position.is_live() => {}
            Skip::Stale => return self.end_in_repair(cx, position, RepairResult::Stale, ""),
            Skip::Duplicate => {
                return self.end_in_repair(cx, position, RepairResult::Duplicate, "");
            }
        }
        let recorded = dedupe::recorded_version(cx.facts(), self.table[position].identity.key);
        let admission = cx.ledger.close(position, skip.into()).admission;
        self.close(cx, position, Some(Reply::Ack));
        cx.note(Note::Skipped {
            stale: skip == Skip::Stale,
            id: admission.id,
            sequence: position.sequence,
            version: admission.version,
            recorded,
        });
    }

    fn end_in_repair(
        &mut self,
        cx: &mut Context<'_>,
        position: Position,
        result: RepairResult,
        reason: &str,
    ) {
        cx.ledger.update(position, |state| {
            state.set_result(result);
            state.last_error = reason.to_owned();
        });
        self.await_row(cx, position);
    }

    fn has_room_for_key(&self, facts: Facts<'_>) -> bool {
        let keys = facts.state.versions.entries().len();
        keys + self.table.index().key_room_taken < facts.policy.max_keys as usize
    }
}

/// Orders what has to follow from a live message's new state: its dead letter, or a nak.
fn announce(cx: &mut Context<'_>, position: Position) {
    let state = &cx.state().open[position].state;
    if position.is_live() && state.is_dead() {
        cx.after_commit(Effect::StoreLetter(position));
    } else if position.is_live() && state.due > cx.now.0 {
        cx.after_commit(Effect::Nak(position));
    }
}

/// A failure that lies in the future was timed by a clock that was ahead, and so was its delay.
fn follow_clock_back(cx: &mut Context<'_>, position: Position) {
    let failure = cx.state().open[position].state.failures.last();
    let ahead = failure.map_or(0, |failure| failure.time.saturating_sub(cx.now.0));
    if ahead > 0 {
        cx.ledger.update(position, |state| {
            state.due = state.due.saturating_sub(ahead);
            for failure in &mut state.failures {
                failure.time = failure.time.saturating_sub(ahead);
            }
        });
    }
}
