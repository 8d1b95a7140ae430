//! Reads a repair's source, and admits what it finds beside live traffic. From there a message goes
//! the way of all others, until `filing` takes it out.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use super::{Action, Batch, Candidate, Engine, RepairReply, RepairRequest, slots::Stage};
use crate::{
    ledger::{Ending, Open},
    model::{Time, subjects, text::count},
    proto::{
        api::RepairPlan,
        store::{Admission, Position, RepairProgress, RepairResult, Standing},
    },
};

/// That run on one subscription at once.
pub const MAX_REPAIRS: usize = 8;
const RETRY: Duration = Duration::from_secs(1);
/// How far a rate may fall behind and still be made up.
const CATCH_UP: Duration = Duration::from_millis(50);
/// A repair admits no more while so many of its messages wait to be filed.
const MAX_UNFILED: usize = 2048;

/// What may run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    #[default]
    New,
    /// Also what is done, down to each key's recorded version.
    Done,
    /// Everything.
    Stale,
}

impl Reach {
    pub fn of(repair: &RepairProgress) -> Self {
        match (repair.force, repair.include_stale) {
            (_, true) => Self::Stale,
            (true, _) => Self::Done,
            _ => Self::New,
        }
    }
}

#[derive(Default)]
pub(super) struct Repair {
    /// Read, and not yet admitted.
    candidates: VecDeque<Candidate>,
    /// Where the reading goes on once they all are.
    read_to: Option<u64>,
    reading: bool,
    /// Its rate admits nothing before this.
    pub next_start: Time,
    /// Its messages that have ended, and have no page yet.
    pub unfiled: BTreeSet<Position>,
    /// Those of the page that is being stored.
    pub page: Vec<Position>,
    /// A page, or its end, is on the way to being stored.
    pub storing: bool,
    /// Until then, endings gather for the next page.
    pub next_page: Time,
    /// No request starts before this.
    pub resume: Time,
    pub trouble: Option<String>,
}

/// A running repair, as operators see it.
pub struct RepairView {
    pub progress: RepairProgress,
    /// What holds it up.
    pub detail: String,
    /// The rows on pages up to this one are those that its books count as ended.
    pub filed_pages: u64,
}

impl Engine {
    /// Returns whether it runs now, which it does not if too many others do.
    pub fn start_repair(&mut self, repair: RepairProgress) -> bool {
        if !self.repairs.contains_key(&repair.number) {
            if !self.has_room_for_repair() {
                return false;
            }
            self.repairs.insert(
                repair.number,
                Repair {
                    next_start: self.now,
                    ..Repair::default()
                },
            );
            self.ledger.start_repair(repair);
        }
        true
    }

    pub fn cancel_repair(&mut self, number: u64) {
        let is_over = |repair: &RepairProgress| repair.has_read_all() && repair.open() == 0;
        if self.ledger.state().repairs.get(&number).is_none_or(is_over) {
            return;
        }
        self.ledger
            .update_repair(number, |repair| repair.cancelled = true);
        let open = self.ledger.state().open_in_repair(number);
        for position in open.map(|(position, _)| position).collect::<Vec<_>>() {
            self.advance(position);
        }
    }

    pub fn repair(&self, number: u64) -> Option<RepairView> {
        let (progress, repair) = (
            self.ledger.state().repairs.get(&number)?,
            self.repairs.get(&number)?,
        );
        let mut delayed = (self.slots.index().delayed.iter()).filter(|(_, p)| p.repair == number);
        let delay = || {
            let (due, _) = delayed.next()?;
            Some(format!(
                "{} delayed; the next is due at {due:.0}",
                count(1 + delayed.count(), "message")
            ))
        };
        let full = || {
            let is_full = self.slots.index().repaired.waiting() >= self.policy.max_waiting as usize;
            is_full
                .then(|| "repairs have as many messages waiting as `max_waiting` allows".to_owned())
        };
        let blocker = || self.blocker().map(|blocker| blocker.detail);
        Some(RepairView {
            progress: progress.clone(),
            detail: repair
                .trouble
                .clone()
                .or_else(blocker)
                .or_else(full)
                .or_else(delay)
                .unwrap_or_default(),
            filed_pages: progress.pages - u64::from(!repair.page.is_empty()),
        })
    }

    pub fn admission(&self, position: Position) -> Option<&Admission> {
        self.open(position).map(|open| &open.admission)
    }

    pub fn has_room_for_repair(&self) -> bool {
        self.repairs.len() < MAX_REPAIRS
    }

    pub fn open_in_repair(&self, number: u64) -> impl Iterator<Item = &Open> {
        self.ledger
            .state()
            .open_in_repair(number)
            .map(|(_, open)| open)
    }

    pub(super) fn repair_trouble(&self) -> Option<String> {
        let mut repairs = self
            .repairs
            .values()
            .zip(self.ledger.state().repairs.values());
        repairs.find_map(|(repair, progress)| {
            Some(format!(
                "repair {}: {}",
                progress.id,
                repair.trouble.as_ref()?
            ))
        })
    }

    /// Adds to a dry run what would become of these messages now.
    pub fn plan_repair(&self, candidates: &[Candidate], reach: Reach, plan: &mut RepairPlan) {
        let window = self.window_covered().unwrap_or_default();
        for candidate in candidates {
            let (admission, standing) = self.examine(candidate);
            let (id, key) = self.hashes(&admission);
            let recorded = key.and_then(|key| self.recorded_version(key));
            plan.matched += 1;
            plan.removed += u64::from(candidate.gone);
            *match self.reason_to_skip(id, admission.version, recorded, reach) {
                _ if standing.result() == RepairResult::PassedOver => &mut plan.passed_over,
                _ if standing.doom.is_some() => &mut plan.invalid,
                Some(Ending::Stale) => &mut plan.stale,
                Some(_) => &mut plan.duplicate,
                None => {
                    let age = self.now.since(Time(candidate.message.position.time));
                    plan.beyond_dedupe_window += u64::from(age >= window);
                    &mut plan.would_run
                }
            } += 1;
        }
    }

    /// Whether a repair's message is of an earlier stream of this name, where that matters: its sequence
    /// would be held against live messages that have yet to run.
    pub(super) fn is_of_an_old_stream(&self, position: Position) -> bool {
        if position.is_live() || !self.policy.live {
            return false;
        }
        let mut earlier = self
            .ledger
            .state()
            .open
            .range(..=Position::new(position.sequence, u64::MAX));
        position.sequence > self.admitted_to()
            || self.ledger.state().is_stranger(position.in_stream())
            || earlier
                .next_back()
                .is_some_and(|(live, _)| live.time > position.time)
    }

    /// How a message starts out in a repair.
    fn examine(&self, candidate: &Candidate) -> (Admission, Standing) {
        let Candidate {
            stream,
            message,
            letter,
            ..
        } = candidate;
        // A dead letter may have been stored without the headers that the selectors read.
        let known = letter.as_ref().filter(|_| message.headers().is_empty());
        let unreadable = candidate.unreadable.as_deref();
        let (admission, standing) =
            self.describe_as(candidate.id.clone(), stream, message, unreadable, known);
        let (position, is_ours) = (
            message.position,
            self.policy.live && **stream == self.policy.stream,
        );
        let is_ahead = |mark: Position| {
            position.sequence > mark.sequence || self.ledger.state().is_stranger(position)
        };
        let reason = if is_ours && self.open(position).is_some() {
            "live traffic has it open"
        } else if is_ours
            && letter.is_none()
            && self.mark().is_none_or(is_ahead)
            && subjects::any_matches(self.subjects(), message.subject())
        {
            "live traffic has yet to come to it"
        } else if candidate.gone {
            "its payload is neither in its dead letter nor in its stream"
        } else {
            let orphaned = self.policy.live && !is_ours;
            return (
                admission,
                Standing {
                    orphaned,
                    ..standing
                },
            );
        };
        let standing = Standing {
            result: RepairResult::PassedOver.into(),
            last_error: reason.into(),
            ..Standing::default()
        };
        (admission, standing)
    }

    pub(super) fn restore_repairs(&mut self) {
        let state = self.ledger.state();
        for &number in state.repairs.keys() {
            let page = state
                .open_in_repair(number)
                .filter(|(_, open)| open.standing.filing)
                .map(|(position, _)| position);
            self.repairs.insert(
                number,
                Repair {
                    page: page.collect(),
                    next_start: self.now,
                    ..Repair::default()
                },
            );
        }
    }

    /// Takes a message from each repair in turn, for as long as there is room.
    pub(super) fn admit_to_repairs(&mut self) {
        if self.repairs.is_empty() {
            return;
        }
        let (free, ahead) = self.appetite();
        let mut numbers: Vec<_> = self.repairs.keys().copied().collect();
        self.rng.shuffle(&mut numbers);
        while !numbers.is_empty() {
            numbers.retain(|&number| self.admit_to_repair(number, (free + ahead).max(8)));
        }
    }

    /// Returns whether it has admitted one. No more than `wanted` may want a worker.
    fn admit_to_repair(&mut self, number: u64, wanted: usize) -> bool {
        let (index, is_active) = (self.slots.index(), self.is_active());
        let (Some(repair), Some(progress)) = (
            self.repairs.get_mut(&number),
            self.ledger.state().repairs.get(&number),
        ) else {
            return false;
        };
        let (rate, share) = (progress.rate, index.repaired);
        // More than a second's worth would go out in a burst when a worker comes.
        let wanted = if rate > 0.0 {
            wanted.min(rate.ceil() as usize)
        } else {
            wanted
        };
        let has_room = share.due < wanted
            && (share.due == 0 || index.body_bytes < self.body_budget)
            && share.waiting() < self.policy.max_waiting as usize
            && repair.unfiled.len() < MAX_UNFILED;
        if !has_room || !is_active || progress.cancelled || self.now < repair.next_start {
            return false;
        }
        let Some(candidate) = repair.candidates.pop_front() else {
            return false;
        };
        let position = candidate.message.position.in_repair(number);
        let (mut admission, standing) = self.examine(&candidate);
        admission.position = Some(position);
        let hashes = self.hashes(&admission);
        self.ledger
            .admit_to_repair(position, admission, standing, candidate.place + 1);
        if self.slots.get(position).is_none() {
            self.slots
                .insert(position, hashes, 0, Some(candidate.message));
            self.advance(position);
        }
        let runs = self.slots.stage(position) != Some(Stage::Doomed);
        if let Some(repair) = self.repairs.get_mut(&number).filter(|_| runs && rate > 0.0) {
            let earliest = self.now - CATCH_UP;
            let gap = Duration::try_from_secs_f64(rate.recip()).unwrap_or(Duration::MAX);
            repair.next_start = repair.next_start.max(earliest) + gap;
        }
        true
    }

    pub(super) fn drive_repairs(&mut self) {
        for number in self.repairs.keys().copied().collect::<Vec<_>>() {
            self.read_on(number);
            self.drive_filing(number);
        }
    }

    fn read_on(&mut self, number: u64) {
        let is_active = self.is_active();
        let Some(repair) = self
            .repairs
            .get_mut(&number)
            .filter(|r| r.candidates.is_empty())
        else {
            return;
        };
        if let Some(next) = repair.read_to.take() {
            self.ledger
                .update_repair(number, |progress| progress.next = next);
        }
        if let Some(progress) = self.ledger.state().repairs.get(&number)
            && is_active
            && !(progress.has_read_all() || repair.reading || self.now < repair.resume)
        {
            repair.reading = true;
            let (next, last) = (progress.next, progress.last);
            self.actions
                .push(Action::Repair(number, RepairRequest::Read { next, last }));
        }
    }

    pub(super) fn on_repair_reply(&mut self, number: u64, reply: RepairReply) {
        let Some(repair) = self.repairs.get_mut(&number) else {
            return;
        };
        match reply {
            RepairReply::Read(_) => repair.reading = false,
            _ => repair.storing = false,
        }
        repair.trouble = None;
        let trouble = match reply {
            RepairReply::Read(Ok(Batch { candidates, next })) => {
                (repair.candidates, repair.read_to) = (candidates.into(), Some(next));
                return;
            }
            RepairReply::Reported(Ok(results)) => return self.on_filed(number, results),
            RepairReply::Finished(Ok(())) => {
                self.repairs.remove(&number);
                return self.ledger.retire_repair(number);
            }
            RepairReply::Read(Err(why)) => format!("its source cannot be read: {why}"),
            RepairReply::Reported(Err(why)) | RepairReply::Finished(Err(why)) => {
                format!("its results cannot be stored: {why}")
            }
        };
        (repair.trouble, repair.resume) = (Some(trouble), self.now + RETRY);
    }
}
