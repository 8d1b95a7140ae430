//! Moves an open message toward a worker: its due time, its key's turn, its id's turn, and the
//! checks for duplicates and stale versions.
//!
//! While a message has both turns nothing else can end its id or raise its key's version, so the
//! checks made here still hold when the lease is granted.

use super::{Engine, Note, Reply, effects::Effect, repairs::Reach, slots::Stage};
use crate::{
    ledger::{Ending, Hash, Open},
    model::Time,
    proto::store::{Admission, Cause, Position, RepairResult},
};

/// The queue in which an ordered message keeps its place: its key's, or for a repair one of that
/// repair's own, so that its retries hold up no live message.
pub(super) fn order_of(key: Hash, position: Position) -> Hash {
    key ^ Hash::from(position.repair)
}

impl Engine {
    /// Rebuilds the queues from the ledger.
    pub(super) fn restore(&mut self) {
        self.restore_repairs();
        let state = self.ledger.state();
        for (&position, open) in state.open.range(..) {
            let (hashes, admission) = (self.hashes(&open.admission), &open.admission);
            self.slots
                .insert(position, hashes, admission.consumer_sequence, None);
        }
        let positions: Vec<_> = state.open.positions().iter().copied().collect();
        // Running work has its turns before anything can ask for them.
        for &position in &positions {
            self.restore_lease(position);
        }
        for position in positions {
            if position.is_live() && self.open(position).is_some_and(Open::is_doomed) {
                self.after_commit(Effect::Bury(position));
            }
            self.follow_clock_back(position);
            self.advance(position);
        }
    }

    /// A failure that lies in the future was timed by a clock that was ahead, and so was its delay.
    fn follow_clock_back(&mut self, position: Position) {
        let failure = self.open(position).and_then(|o| o.standing.failures.last());
        let ahead = failure.map_or(0, |failure| failure.time.saturating_sub(self.now.0));
        if ahead > 0 {
            self.ledger.update(position, |standing| {
                standing.due = standing.due.saturating_sub(ahead);
                for failure in &mut standing.failures {
                    failure.time = failure.time.saturating_sub(ahead);
                }
            });
        }
    }

    /// Forms the queues of keys and ids anew, behind the running work.
    pub(super) fn requeue(&mut self) {
        (self.keys, self.ids) = Default::default();
        let positions: Vec<_> = self
            .ledger
            .state()
            .open
            .positions()
            .iter()
            .copied()
            .collect();
        for &position in &positions {
            match self.slots.stage(position) {
                Some(Stage::Leased(..)) => self.take_turns(position),
                _ => self.slots.set_stage(position, Stage::Queued),
            }
        }
        positions
            .into_iter()
            .for_each(|position| self.advance(position));
    }

    pub(super) fn take_turns(&mut self, position: Position) {
        if let Some(slot) = self.slots.get(position) {
            self.ids.request(slot.id, position);
            if let Some(key) = slot.key {
                self.keys.request(key, position);
                if self.policy.ordered {
                    self.keys.request(order_of(key, position), position);
                }
            }
        }
    }

    /// Gives up all turns, and all places in queues.
    pub(super) fn leave_turns(&mut self, position: Position, id: Hash, key: Option<Hash>) {
        self.woken.extend(self.ids.leave(id, position));
        if let Some(key) = key {
            self.woken.extend(self.keys.leave(key, position));
            if !position.is_live() {
                self.woken
                    .extend(self.keys.leave(order_of(key, position), position));
            }
        }
    }

    pub(super) fn open(&self, position: Position) -> Option<&Open> {
        self.ledger.state().open.get(position)
    }

    pub(super) fn hashes(&self, admission: &Admission) -> (Hash, Option<Hash>) {
        let key = admission.key.as_ref().map(|key| self.ledger.hash(key));
        (self.ledger.hash(&admission.id), key)
    }

    /// Takes a message that is not leased as far as it can go now.
    pub(super) fn advance(&mut self, position: Position) {
        let (Some(slot), Some(open)) = (self.slots.get(position), self.open(position)) else {
            return;
        };
        if matches!(slot.stage(), Stage::Leased(..) | Stage::Reading) {
            return;
        }
        let (id, key, version) = (slot.id, slot.key, open.admission.version);
        let (has_body, has_key_room) = (slot.body().is_some(), slot.has_key_room());
        let (due, doomed) = (Time(open.standing.due), open.is_doomed());
        if open.standing.orphaned && !doomed && position.is_live() {
            return self.doom(position, Cause::Expired, "its stream was recreated");
        }

        let repair = self.ledger.state().repairs.get(&position.repair);
        let reach = repair.map(Reach::of).unwrap_or_default();
        match repair {
            Some(_) if open.has_ended() => return self.await_filing(position),
            Some(repair) if repair.cancelled => {
                return self.pass_over(position, "the repair was cancelled");
            }
            // An embargo must not keep a repair open for a message that it would only skip.
            Some(_) if due > self.now => {
                let recorded = key.and_then(|key| self.recorded_version(key));
                if let Some(ending) = self.reason_to_skip(id, version, recorded, reach) {
                    return self.skip(position, ending, recorded);
                }
            }
            _ => {}
        }
        // In order, a message holds its place from admission to its end, whatever it waits for.
        let has_key = key.is_none_or(|key| {
            let has_place =
                !self.policy.ordered || self.keys.request(order_of(key, position), position);
            has_place && due <= self.now && !doomed && self.keys.request(key, position)
        });
        if doomed {
            return self.rest(position, Stage::Doomed);
        }
        if due > self.now {
            return self.rest(position, Stage::Delayed(due));
        }
        if !has_key {
            return self.rest(position, Stage::Queued);
        }
        if !self.ids.request(id, position) {
            return self.wait(position, Stage::Queued);
        }

        let recorded = key.and_then(|key| self.recorded_version(key));
        if let Some(ending) = self.reason_to_skip(id, version, recorded, reach) {
            return self.skip(position, ending, recorded);
        }
        if !has_key_room && self.would_add_key(key, version) {
            if !self.has_room_for_key() {
                return self.rest(position, Stage::NoRoomForKey);
            }
            self.slots.set_key_room(position, true);
        }
        let stage = if has_body {
            Stage::Ready
        } else {
            Stage::Unread
        };
        self.slots.set_stage(position, stage);
    }

    pub(super) fn reason_to_skip(
        &self,
        id: Hash,
        version: Option<u64>,
        recorded: Option<u64>,
        reach: Reach,
    ) -> Option<Ending> {
        if reach == Reach::New && self.ledger.state().done.contains(id) {
            return Some(Ending::Duplicate);
        }
        let is_stale = match reach {
            Reach::New => version <= recorded,
            Reach::Done => version < recorded,
            Reach::Stale => false,
        };
        (version.is_some() && is_stale).then_some(Ending::Stale)
    }

    /// Advances all that have been given a turn, and new keys for which there is room now.
    pub(super) fn wake(&mut self) {
        loop {
            let waiting_key = self.slots.index().no_room_for_key.first();
            let with_room = waiting_key.copied().filter(|_| self.has_room_for_key());
            match self.woken.pop_front().or(with_room) {
                Some(position) => self.advance(position),
                None => return,
            }
        }
    }

    pub(super) fn fire_timers(&mut self) {
        while let Some(&(deadline, position)) = self.slots.index().deadlines.first()
            && deadline <= self.now
        {
            self.on_timeout(position);
        }
        while let Some(&(due, position)) = self.slots.index().delayed.first()
            && due <= self.now
        {
            self.advance(position);
        }
    }

    /// Waits, and lets others have what the message cannot use meanwhile.
    fn rest(&mut self, position: Position, stage: Stage) {
        let Some(slot) = self.slots.get(position) else {
            return;
        };
        self.woken.extend(self.ids.leave(slot.id, position));
        let keeps_key = (self.policy.ordered && position.is_live())
            || matches!(stage, Stage::Queued | Stage::NoRoomForKey);
        if let Some(key) = slot.key.filter(|_| !keeps_key) {
            self.woken.extend(self.keys.leave(key, position));
        }
        self.slots.set_key_room(position, false);
        self.wait(position, stage);
    }

    fn wait(&mut self, position: Position, stage: Stage) {
        self.slots.set_stage(position, stage);
        // A delayed message is read again when it is due, to learn whether it is still there.
        if matches!(stage, Stage::Delayed(_)) || self.slots.index().body_bytes > self.body_budget {
            self.slots.set_body(position, None);
        }
    }

    pub(super) fn recorded_version(&self, key: Hash) -> Option<u64> {
        let entry = self.ledger.state().versions.get(key)?;
        let retention = self.policy.version_retention;
        let kept = retention.is_none_or(|span| entry.second >= self.second_before(span));
        kept.then_some(entry.version)
    }

    pub(super) fn would_add_key(&self, key: Option<Hash>, version: Option<u64>) -> bool {
        let versions = &self.ledger.state().versions;
        version.is_some() && key.is_some_and(|key| versions.get(key).is_none())
    }

    fn has_room_for_key(&self) -> bool {
        let keys = self.ledger.state().versions.entries().len();
        keys + self.slots.index().key_room_taken < self.policy.max_keys as usize
    }

    fn skip(&mut self, position: Position, ending: Ending, recorded: Option<u64>) {
        match ending {
            _ if position.is_live() => {}
            Ending::Stale => return self.conclude(position, RepairResult::Stale, ""),
            _ => return self.conclude(position, RepairResult::Duplicate, ""),
        }
        let Some(open) = self.ledger.close(position, ending) else {
            return;
        };
        self.finish(position, open.standing.orphaned, Reply::Ack);
        self.after_commit(Effect::Note(Note::Skipped {
            stale: ending == Ending::Stale,
            id: open.admission.id,
            sequence: position.sequence,
            version: open.admission.version,
            recorded,
        }));
    }

    /// Lets go of a message that the ledger has just closed, and settles it in JetStream.
    pub(super) fn finish(&mut self, position: Position, orphaned: bool, reply: Reply) {
        let Some(slot) = self.slots.remove(position) else {
            return;
        };
        self.leave_turns(position, slot.id, slot.key);
        if !orphaned {
            self.after_commit(Effect::Settle(slot.coordinates(position), reply));
        }
        self.last_flow = self.now;
    }
}
