//! Reads the body of a message whose turn has come, so that none depends on being redelivered.

use std::{ops::RangeInclusive, time::Duration};

use super::{Action, Engine, Map, Read, lag::Lag, slots::Stage};
use crate::{
    model::{Message, Time},
    proto::store::{Cause, Position},
};

const RETRY: Duration = Duration::from_millis(250);

/// Requests that each carry a whole message. Too many at once make the server close the connection.
#[derive(Default)]
pub(super) struct Transfers(Map<Position, usize>);

impl Transfers {
    const MAX: usize = 32;
    const MAX_BYTES: usize = 8 << 20;

    /// Returns whether there was room. There always is for one.
    pub fn start(&mut self, position: Position, bytes: usize) -> bool {
        let total = bytes + self.0.values().sum::<usize>();
        let fits = self.0.is_empty() || (self.0.len() < Self::MAX && total <= Self::MAX_BYTES);
        if fits {
            self.0.insert(position, bytes);
        }
        fits
    }

    pub fn end(&mut self, position: Position) {
        self.0.remove(&position);
    }
}

#[derive(Default)]
pub(super) struct Fetches {
    running: Transfers,
    pub resume: Time,
    pub trouble: Option<String>,
}

impl Engine {
    pub(super) fn drive_fetches(&mut self) {
        let index = self.slots.index();
        if index.unread.is_empty() || self.now < self.fetches.resume || !self.is_active() {
            return;
        }
        // A ledger that is behind has messages open that have long ended.
        if self.source.lag == Lag::Settled || !self.policy.live {
            self.fetch_among(Position::LIVE, self.slots.index().repaired.due);
        }
        self.fetch_among(Position::REPAIRED, 0);
    }

    /// `yielding` is how many messages that are due take no room from these.
    fn fetch_among(&mut self, these: RangeInclusive<Position>, yielding: usize) {
        let (free, ahead) = self.appetite();
        while let index = self.slots.index()
            && let Some(&position) = index.unread.range(these.clone()).next()
        {
            // The oldest goes first, however many younger ones have been pulled meanwhile.
            let is_oldest = index.ready.range(*these.start()..position).next().is_none();
            let wanted = index.ready.len() + index.reading < free + ahead + yielding
                && index.body_bytes < 2 * self.body_budget;
            let size = self.open(position).map_or(0, |open| open.admission.size);
            if !(wanted || (is_oldest && ahead > 0 && index.reading == 0))
                || !self.fetches.running.start(position, size as usize)
            {
                return;
            }
            self.slots.set_stage(position, Stage::Reading);
            self.actions.push(Action::Fetch(position));
        }
    }

    pub(super) fn on_fetched(&mut self, position: Position, read: Read) {
        self.fetches.running.end(position);
        self.fetches.trouble = None;
        if self.slots.stage(position) != Some(Stage::Reading) {
            return;
        }
        self.slots.set_stage(position, Stage::Unread);
        let why = match read {
            Read::Found(message, _) if message.position == position.in_stream() => {
                return self.give_body(position, message);
            }
            Read::Found(..) | Read::NoneUpTo(_) if !position.is_live() => {
                return self.pass_over(position, "its source removed it before it was done");
            }
            Read::NoneUpTo(last) if last < position.sequence => "it is too short".to_owned(),
            Read::Found(..) | Read::NoneUpTo(_) => {
                let reason = "the stream removed it before it was done";
                return self.doom(position, Cause::Expired, reason);
            }
            Read::Failed(why) => why,
        };
        self.fetches.trouble = Some(why);
        self.fetches.resume = self.now + RETRY;
        self.advance(position);
    }

    pub(super) fn give_body(&mut self, position: Position, message: Message) {
        self.slots.set_body(position, Some(message));
        if self.slots.stage(position) == Some(Stage::Reading) {
            self.slots.set_stage(position, Stage::Unread);
        }
        self.advance(position);
    }

    /// Drops the body of a message that no pull asked for, if there is no room for it.
    pub(super) fn shed_body(&mut self, position: Position) {
        if self.slots.index().body_bytes > 2 * self.body_budget {
            self.slots.set_body(position, None);
            self.advance(position);
        }
    }
}
