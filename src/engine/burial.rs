//! Dead letters: doomed in the ledger, then stored, then settled, then terminated in JetStream.

use std::{collections::VecDeque, time::Duration};

use super::{
    Action, Coordinates, Engine, NewLetter, Note, Reply, effects::Effect, fetch::Transfers,
};
use crate::{
    ledger::Ending,
    model::Time,
    proto::store::{Cause, Position},
};

const RETRY: Duration = Duration::from_secs(1);
/// How many unreadable messages are remembered. One that the ack floor has passed can come again,
/// from a consumer that was made anew or a server that forgot its acks.
const MAX_UNREADABLE: usize = 256;

#[derive(Default)]
pub(super) struct Burials {
    /// Messages whose doom is committed.
    pub queue: VecDeque<Position>,
    running: Transfers,
    pub resume: Time,
    pub trouble: Option<String>,
}

impl Engine {
    pub(super) fn doom(&mut self, position: Position, cause: Cause, reason: &str) {
        let now = self.now;
        self.end_lease(position, |s| s.condemn(now, cause, reason.to_owned()));
    }

    pub(super) fn drive_burials(&mut self) {
        while self.now >= self.burials.resume
            && let Some(&position) = self.burials.queue.front()
            && let Some(open) = self.ledger.state().open.get(position)
            && (self.burials.running).start(position, open.admission.size as usize)
        {
            self.burials.queue.pop_front();
            let settings = self.ledger.state().settings.as_ref();
            let letter = open.dead_letter(settings.map_or("", |s| &s.stream));
            let body = self.slots.get(position).and_then(|s| s.body().cloned());
            self.actions.push(Action::StoreLetter(Box::new(NewLetter {
                position,
                letter,
                body,
                orphaned: open.standing.orphaned,
            })));
        }
    }

    pub(super) fn on_buried(&mut self, position: Position, result: Result<(), String>) {
        self.burials.running.end(position);
        if let Err(why) = result {
            // To the back, so that one too large for the room left does not hold up the others.
            self.burials.queue.push_back(position);
            self.burials.resume = self.now + RETRY;
            self.burials.trouble = Some(why);
            return;
        }
        if self.now >= self.burials.resume {
            self.burials.trouble = None;
        }
        let Some(standing) = self.open(position).map(|open| &open.standing) else {
            return;
        };
        let cause = standing.doom.as_ref().map(|doom| doom.cause());
        let (cause, orphaned) = (cause.unwrap_or_default(), standing.orphaned);
        let ending = match cause {
            Cause::Expired => Ending::Expired,
            _ => Ending::Dead,
        };
        if cause == Cause::Unreadable && !orphaned {
            self.remember_unreadable(position.sequence);
        }
        let Some(open) = self.ledger.close(position, ending) else {
            return;
        };
        self.finish(position, orphaned, Reply::Term);
        self.after_commit(Effect::Note(Note::Dead {
            id: open.admission.id,
            sequence: position.sequence,
            cause,
        }));
    }

    fn remember_unreadable(&mut self, sequence: u64) {
        self.ledger.update_books(|books| {
            if books.unreadable.len() >= MAX_UNREADABLE {
                books.unreadable.remove(0);
            }
            books.unreadable.push(sequence);
        });
    }

    /// One whose TERM was lost would break the connection again and again.
    pub(super) fn terminate_unreadable(&mut self, ack_floor: u64) {
        for sequence in self.ledger.state().books.unreadable.clone() {
            let [first, last] = [0, u64::MAX].map(|time| Position::new(sequence, time));
            if sequence > ack_floor
                && self
                    .ledger
                    .state()
                    .open
                    .range(first..=last)
                    .next()
                    .is_none()
            {
                let to = Coordinates {
                    sequence,
                    consumer_sequence: 0,
                };
                self.after_commit(Effect::Settle(to, Reply::Term));
            }
        }
    }
}
