//! Reads the body of a message that is due and has none, so that no message depends on being
//! delivered again.

use std::{ops::RangeInclusive, time::Duration};

use crate::{
    engine::{
        context::Context,
        io::{Action, Read},
        leases::Credit,
        reasons,
        scheduler::Scheduler,
        table::{Phase, Wait},
        transfers::Transfers,
    },
    model::Time,
    proto::store::{Cause, Position},
};

const RETRY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct BodyReader {
    reading: Transfers,
    /// No request starts before this.
    resume: Time,
    trouble: Option<String>,
}

impl BodyReader {
    /// `may_read_live` is false while the ledger may be behind its consumer. Such a ledger has
    /// messages open that have long ended.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        scheduler: &mut Scheduler,
        credit: Credit,
        may_read_live: bool,
    ) {
        let index = scheduler.table().index();
        if index.without_body.is_empty() || cx.now < self.resume || !cx.may_start_work() {
            return;
        }
        if may_read_live {
            // Messages of repairs take no room from live ones.
            let credit = Credit {
                free: credit.free + index.repairs.due,
                ..credit
            };
            self.read_among(cx, scheduler, Position::LIVE, credit);
        }
        self.read_among(cx, scheduler, Position::REPAIRED, credit);
    }

    fn read_among(
        &mut self,
        cx: &mut Context<'_>,
        scheduler: &mut Scheduler,
        these: RangeInclusive<Position>,
        Credit { free, ahead }: Credit,
    ) {
        while let table = scheduler.table()
            && let index = table.index()
            && let Some(&position) = index.without_body.range(these.clone()).next()
        {
            let is_wanted =
                index.ready.len() + index.reading < free + ahead && table.has_room_for_bodies();
            // The oldest goes first, however many younger ones have been pulled meanwhile.
            let is_oldest = index.ready.range(*these.start()..position).next().is_none();
            let size = cx.state().open[position].admission.size as usize;
            if !(is_wanted || (is_oldest && ahead > 0 && index.reading == 0))
                || !self.reading.start(position, size)
            {
                return;
            }
            scheduler.start_reading(position);
            cx.act(Action::Fetch(position));
        }
    }

    pub fn on_read(
        &mut self,
        cx: &mut Context<'_>,
        scheduler: &mut Scheduler,
        position: Position,
        read: Read,
    ) {
        self.reading.end(position);
        self.trouble = None;
        // The message may have got its body from a delivery, or have been skipped by an operator.
        let phase = scheduler.table().get(position).map(|entry| entry.phase);
        if phase != Some(Phase::Waiting(Wait::Reading)) {
            return;
        }
        let why = match read {
            Read::Found(message, _) if message.position == position.in_stream() => {
                return scheduler.give_body(cx, position, message);
            }
            Read::Found(..) | Read::NoneUpTo(_) if !position.is_live() => {
                return scheduler.pass_over(cx, position, reasons::REMOVED_FROM_SOURCE);
            }
            Read::NoneUpTo(last) if last < position.sequence => {
                reasons::STREAM_TOO_SHORT.to_owned()
            }
            Read::Found(..) | Read::NoneUpTo(_) => {
                let reason = reasons::REMOVED_FROM_STREAM;
                return scheduler.dead_letter(cx, position, Cause::Expired, reason);
            }
            Read::Failed(why) => why,
        };
        (self.trouble, self.resume) = (Some(why), cx.now + RETRY);
        scheduler.stop_reading(cx, position);
    }

    /// Why the last body could not be read.
    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }

    pub fn next_wake(&self, now: Time) -> Time {
        if self.resume > now {
            self.resume
        } else {
            Time::NEVER
        }
    }
}
