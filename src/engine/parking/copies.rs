//! Keeps the ledger and the store of copies in step. A copy may be a message's only one.
//!
//! The ledger says up to which record it *knows* the store: each message in those records has ended,
//! or is open. So a known record that no open message uses can be removed, as often as it comes
//! back. Later records are read at each load, before anything else is admitted. A message in them
//! is opened again unless the ledger shows that it has ended.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use crate::{
    engine::{
        commit::Effect,
        context::Context,
        identify,
        intake::has_ended,
        io::{
            Action, CopyReply, CopyRequest, CopyTask, FoundCopies, FoundCopy, Reply, WrittenCopies,
        },
        reasons,
        scheduler::{SLICE, Scheduler},
        table::Parking,
    },
    ledger::KnownCopies,
    model::{Message, Time},
    proto::store::{Cause, Position},
};

const RETRY: Duration = Duration::from_millis(500);
/// The most that one write carries. Intake waits while more than this is queued.
const WRITE_BYTES: usize = 4 << 20;
const MAX_QUEUED_BYTES: usize = 8 * WRITE_BYTES;
/// How many runs of records one request removes.
const MAX_REMOVALS: usize = 16;

enum Request {
    Read,
    Write(Vec<Position>),
    /// With the first record of each run.
    Remove(Vec<u64>),
}

#[derive(Default)]
pub struct Copies {
    /// The records after the known ones have been read.
    is_in_step: bool,
    /// The store that is being read is not the one that the ledger knew.
    is_strange: bool,
    /// Messages that are to be copied, each with its size.
    queue: VecDeque<(Position, usize, Option<Message>)>,
    queued_bytes: usize,
    /// Each may be in a run of records that can be removed.
    unused: BTreeSet<u64>,
    request: Option<Request>,
    /// Writes and removals take turns.
    has_written: bool,
    /// Nothing is read or written before this, and nothing is removed before that.
    resume: Time,
    resume_removals: Time,
    trouble: Option<String>,
}

/// What other parts may ask.
impl Copies {
    /// Until it is, nothing else may be admitted: that would move the high-water mark past messages
    /// that only a copy has.
    pub fn is_in_step(&self) -> bool {
        self.is_in_step
    }

    /// How many messages are being copied.
    pub fn under_way(&self) -> usize {
        let writing = match &self.request {
            Some(Request::Write(positions)) => positions.len(),
            _ => 0,
        };
        self.queue.len() + writing
    }

    pub fn has_room(&self, now: Time) -> bool {
        self.is_in_step && now >= self.resume && self.queued_bytes < MAX_QUEUED_BYTES
    }

    pub fn is_backed_up(&self) -> bool {
        self.queued_bytes > WRITE_BYTES
    }

    /// Why the last reading or writing failed.
    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }

    pub fn next_wake(&self, now: Time) -> Time {
        let later = [self.resume, self.resume_removals]
            .into_iter()
            .filter(|&time| time > now);
        later.fold(Time::NEVER, Time::min)
    }
}

impl Copies {
    pub(super) fn enqueue(&mut self, position: Position, scheduler: &mut Scheduler) {
        let size = scheduler.table()[position].size as usize;
        self.queue
            .push_back((position, size, scheduler.start_copy(position)));
        self.queued_bytes += size;
    }

    /// Each request waits for the commit of all that has led to it.
    pub fn poll(&mut self, cx: &mut Context<'_>, scheduler: &mut Scheduler) {
        self.unused.extend(scheduler.take_unused_copies());
        if self.request.is_some() || cx.is_halted() {
            return;
        }
        let may_remove =
            self.is_in_step && !self.unused.is_empty() && cx.now >= self.resume_removals;
        let may_write = !self.queue.is_empty() && cx.now >= self.resume;
        let (request, task) = if !self.is_in_step && cx.now >= self.resume {
            (Request::Read, CopyTask::Read)
        } else if may_remove
            && (self.has_written || !may_write)
            && let Some(removal) = self.next_removal(cx, scheduler)
        {
            removal
        } else if may_write {
            self.next_write()
        } else {
            return;
        };
        self.has_written = matches!(request, Request::Write(_));
        self.request = Some(request);
        let known = cx.state().copies;
        cx.after_commit(Effect::Act(Action::Copies(CopyRequest { known, task })));
    }

    fn next_removal(
        &mut self,
        cx: &Context<'_>,
        scheduler: &Scheduler,
    ) -> Option<(Request, CopyTask)> {
        let mut gaps: Vec<std::ops::RangeInclusive<u64>> = Vec::new();
        while gaps.len() < MAX_REMOVALS
            && let Some(record) = self.unused.pop_first()
        {
            if gaps.last().is_none_or(|gap| !gap.contains(&record)) {
                gaps.extend(
                    scheduler
                        .copy_uses()
                        .gap_around(record, cx.state().copies.up_to),
                );
            }
        }
        let firsts: Vec<_> = gaps.iter().map(|gap| *gap.start()).collect();
        (!gaps.is_empty()).then_some((Request::Remove(firsts), CopyTask::Remove(gaps)))
    }

    fn next_write(&mut self) -> (Request, CopyTask) {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        while bytes < WRITE_BYTES
            && messages.len() < SLICE
            && let Some((position, size, body)) = self.queue.pop_front()
        {
            bytes += size;
            messages.push((position, body));
        }
        self.queued_bytes -= bytes;
        let positions = messages.iter().map(|&(position, _)| position).collect();
        (Request::Write(positions), CopyTask::Write(messages))
    }

    pub fn on_reply(&mut self, cx: &mut Context<'_>, scheduler: &mut Scheduler, reply: CopyReply) {
        let request = self.request.take().expect("only a request is answered");
        match (request, reply) {
            (Request::Read, CopyReply::Read(found)) => self.on_read(cx, scheduler, found),
            (Request::Read, CopyReply::Failed(why)) => self.fail(cx, scheduler, why),
            (Request::Write(positions), reply) => {
                match reply {
                    CopyReply::Written(written) => self.on_written(cx, scheduler, written),
                    CopyReply::Failed(why) => self.fail(cx, scheduler, why),
                    _ => {
                        self.is_in_step = false;
                        self.give_up_queue(scheduler);
                    }
                }
                positions
                    .into_iter()
                    .for_each(|position| abandon(scheduler, position, false));
            }
            (Request::Remove(firsts), CopyReply::Failed(_)) => {
                self.unused.extend(firsts);
                self.resume_removals = cx.now + RETRY;
            }
            (Request::Remove(_), _) => {}
            (Request::Read, _) => panic!("a reading has had another's answer"),
        }
    }

    fn fail(&mut self, cx: &Context<'_>, scheduler: &mut Scheduler, why: String) {
        (self.trouble, self.resume) = (Some(why), cx.now + RETRY);
        self.give_up_queue(scheduler);
    }

    fn give_up_queue(&mut self, scheduler: &mut Scheduler) {
        self.queued_bytes = 0;
        self.queue
            .drain(..)
            .for_each(|(position, ..)| abandon(scheduler, position, false));
    }

    fn on_written(
        &mut self,
        cx: &mut Context<'_>,
        scheduler: &mut Scheduler,
        written: WrittenCopies,
    ) {
        for (position, record) in written.stored {
            // Meanwhile it may have started, or ended, or have lost its stream.
            let Some(entry) = scheduler
                .table()
                .get(position)
                .filter(|it| it.parking == Parking::Copying)
            else {
                continue;
            };
            let (to, phase) = (entry.coordinates(position), entry.phase);
            if cx.state().open[position].has_ended() {
                continue;
            }
            scheduler.park(cx, position, record);
            if phase.is_in_line() || phase.delayed_until().is_some() {
                scheduler.pack(cx, position);
            }
            cx.after_commit(Effect::Settle(to, Reply::Ack));
        }
        written
            .unfit
            .into_iter()
            .for_each(|position| abandon(scheduler, position, true));
        // Any other new record is from a write that has failed, so no ack has followed it.
        let known = KnownCopies {
            up_to: written.last,
            ..cx.state().copies
        };
        let first_new = cx.state().copies.up_to.min(written.last) + 1;
        self.know(cx, scheduler, known, first_new);
        self.trouble = None;
        if let Some(why) = written.trouble {
            self.fail(cx, scheduler, why);
        }
    }

    fn on_read(&mut self, cx: &mut Context<'_>, scheduler: &mut Scheduler, found: FoundCopies) {
        self.is_strange |= found.known.store != cx.state().copies.store;
        for copy in found.copies {
            self.take(cx, scheduler, copy);
        }
        // A store that is missing may yet be restored, so what is known of it stays.
        if found.known.store != 0 {
            let first = if found.has_more { u64::MAX } else { 1 };
            self.know(cx, scheduler, found.known, first);
        }
        self.is_strange &= found.has_more;
        (self.is_in_step, self.trouble) = (!found.has_more, None);
    }

    fn take(&self, cx: &mut Context<'_>, scheduler: &mut Scheduler, copy: FoundCopy) {
        let FoundCopy {
            record,
            message,
            is_stranger,
        } = copy;
        let position = message.position;
        if let Some(entry) = scheduler.table().get(position) {
            // A ledger from before its parking takes it to be in its stream.
            if !entry.is_parked() {
                scheduler.park(cx, position, record);
            }
        } else if !cx.state().is_open(position)
            && (self.is_strange || !has_ended(cx.facts(), &message))
        {
            let mut open = identify::live(cx.facts(), &message, None);
            open.state.copy = record;
            if is_stranger {
                open.state.orphaned = true;
                open.state
                    .set_dead(cx.now, Cause::Expired, reasons::OF_ANOTHER_STREAM.into());
            }
            scheduler.open_copy(cx, &open);
        }
    }

    /// Records from `first` on are then looked at for removal.
    fn know(
        &mut self,
        cx: &mut Context<'_>,
        scheduler: &Scheduler,
        known: KnownCopies,
        first: u64,
    ) {
        if known != cx.state().copies {
            cx.ledger.set_known_copies(known);
        }
        self.unused
            .extend(scheduler.copy_uses().gaps_in(first..=known.up_to));
    }
}

fn abandon(scheduler: &mut Scheduler, position: Position, is_unfit: bool) {
    if scheduler
        .table()
        .get(position)
        .is_some_and(|entry| entry.parking == Parking::Copying)
    {
        scheduler.abandon_copy(position, is_unfit);
    }
}
