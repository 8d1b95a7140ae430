//! Makes sure that the source stream is still the one that the ledger speaks of.
//!
//! A stream can be made anew, restored from any backup, or lose its newest messages, and its
//! timestamps can be anything. Messages up to the mark are taken to have ended only on one of two
//! proofs:
//!
//! - A *witness*: the stream holds a message that we admitted, with the same sequence and time.
//!   That vouches for all before it.
//! - The *stamp*: the consumer carries the ledger's random stamp, and has come as far as the mark.
//!   A consumer goes with its stream, and gets a new stamp whenever the mark goes back.
//!
//! With neither, a search reads the stream for witnesses. The mark goes back to the last of them if
//! any other message follows it, so that this message runs.

use std::ops::RangeInclusive;

use super::{BlockedBy, Blocker, Engine, Note, View, effects::Effect, source::Phase};
use crate::{
    ledger::{STALE_LEADER, State},
    model::{Selector, Time},
    proto::store::Position,
};

/// How many of the last admitted messages a spot check goes back.
const SPOT_CHECK: usize = 16;

/// What is known against the stream, from one round to the next.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Suspicion {
    /// Since when the stream has looked too short, and its last sequence. So does it look on a
    /// leader that is cut off.
    short: Option<(Time, u64)>,
    /// The stamp is no proof, so the next round searches unless it finds a witness at the mark.
    is_unproven: bool,
    /// The message at this sequence is not the one that we admitted, or it has been lost.
    differs_at: Option<u64>,
}

impl Suspicion {
    pub fn calls_for_search(&self) -> bool {
        self.is_unproven || self.differs_at.is_some()
    }

    pub fn note_difference(&mut self, sequence: u64) {
        self.differs_at = Some(self.differs_at.map_or(sequence, |at| at.min(sequence)));
    }

    /// Returns whether a leader that is cut off would have stepped down by now.
    fn note_short(&mut self, now: Time, last_sequence: u64) -> bool {
        let since = match self.short {
            Some((since, last)) if last <= last_sequence => since,
            _ => now,
        };
        self.short = Some((since, last_sequence));
        now.since(since) >= STALE_LEADER
    }

    fn lift(&mut self) {
        (self.is_unproven, self.differs_at) = (false, None);
    }
}

/// Reads the stream up to the mark, for witnesses.
pub(super) struct Search {
    pub view: Box<View>,
    next: u64,
    last: u64,
    /// The stream is ours up to here.
    proven: u64,
    /// Whether a message after that is not known to us.
    has_stranger: bool,
    /// It only looks for a reason to search in earnest.
    is_spot_check: bool,
    pub reading: bool,
}

impl Search {
    pub fn range(&self) -> RangeInclusive<u64> {
        self.next..=self.last
    }

    /// Takes the next message that is on the subscription's subjects, or where one of those was.
    pub fn meet(&mut self, position: Position, state: &State) {
        if position.sequence > self.last {
            return self.pass(position.sequence);
        }
        if position.sequence < self.next {
            return;
        }
        self.next = position.sequence + 1;
        if self.is_spot_check {
            self.has_stranger |= state.is_stranger(position);
            return;
        }
        self.has_stranger = state.admitted_from(position.sequence) != Some(position);
        if self.has_stranger {
            // Only a later witness can vouch for it, so nothing between matters.
            let witness = state.admitted_from(self.next);
            self.next = witness.map_or(u64::MAX, |witness| witness.sequence);
        } else {
            self.proven = position.sequence;
        }
    }

    /// There is nothing to meet up to this sequence.
    pub fn pass(&mut self, sequence: u64) {
        self.next = self.next.max(sequence + 1);
    }
}

impl State {
    /// The first message at or after a sequence that is known to have been admitted.
    pub(super) fn admitted_from(&self, sequence: u64) -> Option<Position> {
        let later = Position::new(sequence, 0)..=*Position::LIVE.end();
        let open = (self.open.range(later)).find(|(_, open)| !open.standing.orphaned);
        let open = open.map(|(&position, _)| position);
        open.into_iter().chain(self.recent.from(sequence)).min()
    }

    /// Whether it is known which message was admitted at this sequence.
    pub(super) fn knows(&self, sequence: u64) -> bool {
        (self.admitted_from(sequence)).is_some_and(|own| own.sequence == sequence)
    }

    /// Whether this message, which is at or below the mark, cannot be of the ledger's stream.
    pub(super) fn is_stranger(&self, position: Position) -> bool {
        let own = self.admitted_from(position.sequence);
        match own.filter(|own| own.sequence == position.sequence) {
            Some(own) => own != position,
            // No message that was admitted is later than the mark's time.
            None => position.time > self.books.mark.unwrap_or_default().time,
        }
    }

    fn owns_consumer(&self, view: &View) -> bool {
        view.stamp().is_some_and(|stamp| self.owns_stamp(stamp))
    }

    /// A ledger of 0.1.0 has no stamp, and takes any consumer for its own.
    pub(super) fn owns_stamp(&self, stamp: u64) -> bool {
        self.books.stamp == 0 || [self.books.stamp, self.books.former_stamp].contains(&stamp)
    }
}

impl Engine {
    /// The time from which on the stream's messages are not simply taken to be ours in a search.
    pub(super) fn doubted_since(&self, mark: Position) -> Time {
        let times = self.ledger.state().recent.iter().map(|own| own.time);
        Time(times.min().unwrap_or(mark.time.saturating_add(1)))
    }

    /// Goes on with the survey if the stream is proven to be the same, and otherwise sets out to
    /// learn whether it is.
    pub(super) fn check_continuity(&mut self, mark: Position, view: Box<View>) {
        if self.waits_while_short(mark, &view) {
            return;
        }
        let (state, suspicion) = (self.ledger.state(), &mut self.source.suspicion);
        let at_mark = (view.time_of).map(|time| Position::new(mark.sequence, time.0));
        let contradiction = (at_mark.into_iter().chain(view.first))
            .find(|&found| found.sequence <= mark.sequence && state.is_stranger(found));
        let has_witness = at_mark.is_some_and(|found| {
            found == mark || state.admitted_from(mark.sequence) == Some(found)
        });
        let is_ours = state.owns_consumer(&view);
        let is_restored = !is_ours && view.stamp().is_some_and(|stamp| stamp != 0);
        let has_come_as_far = (view.consumer.as_ref()).is_none_or(|c| c.delivered >= mark.sequence);
        let only_says_where_to_start =
            mark.sequence == 0 || (state.books.received == 0 && !is_restored);

        match contradiction {
            _ if suspicion.differs_at.is_some() => {}
            _ if has_witness => return self.accept_stream(mark, &view),
            Some(found) if !is_ours || state.knows(found.sequence) => {
                suspicion.note_difference(found.sequence);
            }
            _ if view.last_sequence < mark.sequence => {
                suspicion.note_difference(view.last_sequence + 1);
            }
            None if only_says_where_to_start => return self.accept_stream(mark, &view),
            None if is_ours && has_come_as_far && !suspicion.is_unproven => {
                return self.start_spot_check(mark, view);
            }
            // A message that is only too new proves nothing, as the server's clock may have jumped.
            _ => suspicion.is_unproven = true,
        }
        self.start_search(mark, view);
    }

    fn waits_while_short(&mut self, mark: Position, view: &View) -> bool {
        let (state, source) = (self.ledger.state(), &mut self.source);
        let is_short = view.last_sequence < mark.sequence && state.owns_consumer(view);
        let is_past_the_end =
            (view.consumer.as_ref()).is_some_and(|c| c.delivered > view.last_sequence);
        if !is_short && !is_past_the_end {
            source.suspicion.short = None;
            return false;
        }
        // Other messages may take the place of ours before the next look.
        source.suspicion.is_unproven |= is_short;
        let is_certain = source.suspicion.note_short(self.now, view.last_sequence);
        if is_certain || (source.is_consumer_ahead && !is_short) {
            source.is_consumer_ahead |= is_past_the_end;
            return false;
        }
        let detail = "the stream ends before messages that it has delivered; waiting to see \
                      whether it has lost them";
        self.block(Blocker::new(BlockedBy::Stream, detail));
        true
    }

    fn accept_stream(&mut self, mark: Position, view: &View) {
        self.source.suspicion.lift();
        // A mark that no admission has set has only a bound for its time. With the true one, the
        // message there is a witness.
        let state = self.ledger.state();
        let is_latest = |time: &Time| state.recent.iter().all(|own| own.time <= time.0);
        if let Some(time) = (view.time_of)
            .filter(|time| time.0 != mark.time && !state.knows(mark.sequence))
            .filter(is_latest)
        {
            let mark = Position::new(mark.sequence, time.0);
            self.ledger.update_books(|books| books.mark = Some(mark));
        }
        self.survey_consumer(mark, view);
    }

    /// A stream that lost its newest messages in a power cut keeps its consumer, stamp and all, and
    /// may have grown back before we looked.
    fn start_spot_check(&mut self, mark: Position, view: Box<View>) {
        let recent = self.ledger.state().recent.iter().rev().take(SPOT_CHECK);
        let oldest = recent.last().map_or(u64::MAX, |oldest| oldest.sequence);
        let oldest = oldest.min(mark.sequence.saturating_sub(SPOT_CHECK as u64));
        let first = view.first.map_or(u64::MAX, |first| first.sequence);
        self.search(view, oldest.max(first)..=mark.sequence, true);
    }

    fn start_search(&mut self, mark: Position, view: Box<View>) {
        let state = self.ledger.state();
        let last = mark.sequence.min(view.last_sequence);
        let proven = match view.first_since {
            _ if !state.owns_consumer(&view) => 0,
            // It is our stream, up to some point. All that points to an earlier one counts.
            Some(first_doubted) => {
                let delivered = view.consumer.as_ref().map(|consumer| consumer.delivered);
                let remembered = state.recent.from(0).map(|oldest| oldest.sequence);
                let covered = Some(state.books.exempt_up_to.saturating_add(1))
                    .filter(|&first| state.recent.covers(first, state.books.received));
                let difference = self.source.suspicion.differs_at;
                let firsts = [Some(first_doubted), remembered, covered, difference];
                let before = firsts.into_iter().flatten().map(|s| s.saturating_sub(1));
                before.chain(delivered).fold(last, u64::min)
            }
            None => return self.resync(),
        };
        self.search(view, proven + 1..=last, false);
    }

    fn search(&mut self, view: Box<View>, range: RangeInclusive<u64>, is_spot_check: bool) {
        self.source.phase = Phase::Searching(Search {
            view,
            next: *range.start(),
            last: *range.end(),
            proven: range.start() - 1,
            has_stranger: false,
            is_spot_check,
            reading: false,
        });
        self.end_search_if_done();
    }

    pub(super) fn end_search_if_done(&mut self) {
        let is_done = |phase: &Phase| matches!(phase, Phase::Searching(s) if s.range().is_empty());
        let (true, Some(mark)) = (is_done(&self.source.phase), self.mark()) else {
            return;
        };
        let Phase::Searching(search) = std::mem::take(&mut self.source.phase) else {
            return;
        };
        let (view, difference) = (search.view, self.source.suspicion.differs_at);
        if search.is_spot_check && search.has_stranger {
            self.source.suspicion.is_unproven = true;
            return self.resync();
        }
        // Stamped by Ackgate at another time: it has come back with its stream, from a backup.
        let restored = (view.consumer.as_ref()).filter(|consumer| {
            consumer.stamp != 0 && !self.ledger.state().owns_stamp(consumer.stamp)
        });
        if !search.has_stranger && difference.is_none() && restored.is_none() {
            return self.accept_stream(mark, &view);
        }
        let proven = difference.map_or(search.proven, |at| search.proven.min(at.saturating_sub(1)));
        // What that consumer has had acks for need not run again. A work queue holds none of it.
        let acked = restored
            .filter(|consumer| !view.work_queue && consumer.delivered <= view.last_sequence)
            .map_or(0, |consumer| consumer.ack_floor);
        self.rewind(proven, proven.max(acked), &view);
    }

    /// Gives up what was admitted after `proven`, and puts the mark at `sequence`.
    fn rewind(&mut self, proven: u64, sequence: u64, view: &View) {
        if let Some(flag) = self.state_tied_to_sequences() {
            let detail = format!(
                "the stream was recreated, so its sequences repeat and new messages would be \
                 skipped; run `ackgate reset` with {flag} to go on"
            );
            return self.block(Blocker::new(BlockedBy::Settings, detail));
        }
        let state = self.ledger.state();
        let later = Position::new(proven + 1, 0)..=*Position::LIVE.end();
        let orphans: Vec<_> = state.open.range(later).map(|(&open, _)| open).collect();
        let is_same_consumer = state.owns_consumer(view);
        for &position in &orphans {
            self.ledger.update(position, |s| s.orphaned = true);
            self.advance(position);
        }
        // The mark moves last, so that a crash on the way leads here again.
        let stamp = self.rng.u64(1..);
        self.ledger.rewind(proven, |books| {
            // Its time stays, so that a consumer's word does not count for a newer message.
            books.mark = books.mark.map(|mark| Position { sequence, ..mark });
            books.unreadable.retain(|&kept| kept <= proven);
            books.exempt_up_to = books.exempt_up_to.min(proven);
            (books.stamp, books.former_stamp) = (stamp, view.stamp().unwrap_or(stamp));
        });
        self.source.suspicion.lift();
        self.settle_lag(view.delivered());
        self.source.is_consumer_ahead |= is_same_consumer
            && (view.consumer.as_ref()).is_some_and(|consumer| consumer.delivered > sequence);

        self.after_commit(Effect::ForgetUnsent);
        let open = orphans.len();
        self.after_commit(Effect::Note(Note::StreamRecreated { open }));
        self.resync();
    }

    /// The flag of `ackgate reset` that forgets it.
    fn state_tied_to_sequences(&self) -> Option<&'static str> {
        let (policy, state) = (&self.policy, self.ledger.state());
        let tied = |selector: &Option<Selector>| selector.iter().any(Selector::uses_sequence);
        if tied(&policy.version) && !state.versions.entries().is_empty() {
            return Some("--versions");
        }
        (tied(&policy.id) && !state.done.is_empty()).then_some("--dedupe")
    }
}
