//! Reads from the mark to where the consumer has come, and admits what went astray on the way. It
//! also does the reading for a search, which `continuity` judges.

use super::{
    Action, BlockedBy, Blocker, ConsumerView, Engine, Probe, Read, Round, Scanned, View,
    source::Phase,
};
use crate::{model::subjects, proto::store::Position};

const MAX_READ: usize = 256;
/// A search jumps, so most of a longer read could be wasted.
const MAX_SEARCH_READ: usize = 64;

pub(super) struct Scan {
    next: u64,
    /// The consumer had delivered nothing above this by `consumer_sequence`.
    last: u64,
    consumer_sequence: u64,
    reading: bool,
}

impl Scan {
    pub fn is_done(&self) -> bool {
        self.next > self.last
    }
}

impl Engine {
    pub(super) fn start_scan(&mut self, consumer: &ConsumerView) {
        self.source.trouble = None;
        self.source.phase = Phase::Scanning(Scan {
            next: self.admitted_to() + 1,
            last: consumer.delivered,
            consumer_sequence: consumer.consumer_sequence,
            reading: false,
        });
        self.confirm_consumer();
        self.terminate_unreadable(consumer.ack_floor);
        self.end_scan_if_done();
    }

    pub(super) fn drive_scan(&mut self) {
        let capacity = self.policy.capacity();
        let room = capacity.saturating_sub(self.slots.live().open);
        let (has_room, mark) = (self.is_active() && room > 0, self.admitted_to());
        let (range, limit, time_of) = match &mut self.source.phase {
            Phase::Scanning(scan) if !scan.reading && has_room => {
                scan.reading = true;
                let mark = Some(mark).filter(|&mark| mark > 0);
                (scan.next..=scan.last, room.min(MAX_READ), mark)
            }
            // No read is coming whose probe would let the acks go.
            Phase::Scanning(scan) if !scan.reading && !self.source.unsent.is_empty() => {
                return self.resync();
            }
            Phase::Searching(search) if !search.reading => {
                search.reading = true;
                (search.range(), MAX_SEARCH_READ, None)
            }
            _ => return,
        };
        self.actions.push(Action::Scan {
            round: self.source.round,
            range,
            limit,
            filter: subjects::cover(self.subjects()),
            then: Probe {
                time_of,
                standby: true,
                ..Probe::default()
            },
        });
    }

    pub(super) fn on_scanned(&mut self, round: Round, scanned: Result<Scanned, String>) {
        match scanned {
            _ if round != self.source.round => {}
            Ok(scanned) if self.is_of_the_same_stream(&scanned.view) => {
                if self.source.is_verified() {
                    self.confirm_consumer();
                }
                for read in scanned.reads {
                    if round == self.source.round {
                        self.on_read(read);
                    }
                }
            }
            Ok(_) => self.resync(),
            Err(why) => self.on_read(Read::Failed(why)),
        }
    }

    /// The stream may have been replaced since this round's probe.
    fn is_of_the_same_stream(&self, view: &View) -> bool {
        let state = self.ledger.state();
        let at_mark = (view.time_of).map(|time| Position::new(self.admitted_to(), time.0));
        match (&self.source.phase, &view.consumer) {
            (Phase::Searching(search), _) => view.stamp() == search.view.stamp(),
            (Phase::Scanning(scan), Some(consumer)) => {
                consumer.stamp == state.books.stamp
                    && consumer.consumer_sequence >= scan.consumer_sequence
                    && !at_mark.is_some_and(|found| state.is_stranger(found))
            }
            _ => false,
        }
    }

    fn on_read(&mut self, read: Read) {
        let is_ours = matches!(&read, Read::Found(message, _)
            if subjects::any_matches(self.subjects(), message.subject()));
        match (&mut self.source.phase, read) {
            (Phase::Scanning(_) | Phase::Searching(_), Read::Failed(why)) => {
                let detail = format!("the stream cannot be read: {why}");
                self.block(Blocker::new(BlockedBy::Stream, detail));
            }
            (Phase::Scanning(scan), read) => {
                scan.reading = false;
                match read {
                    Read::Found(message, unreadable) => {
                        let position = message.position;
                        scan.next = position.sequence + 1;
                        if is_ours && position.sequence <= scan.last {
                            self.admit(message, 0, unreadable);
                            self.shed_body(position);
                        }
                    }
                    Read::NoneUpTo(last) if last >= scan.last => scan.next = last + 1,
                    _ => return self.resync(),
                }
                self.end_scan_if_done();
            }
            (Phase::Searching(search), read) => {
                search.reading = false;
                let state = self.ledger.state();
                match read {
                    Read::Found(message, _)
                        if is_ours || state.knows(message.position.sequence) =>
                    {
                        search.meet(message.position, state);
                    }
                    Read::Found(message, _) => search.pass(message.position.sequence),
                    Read::NoneUpTo(last) if last >= *search.range().end() => search.pass(last),
                    _ => return self.resync(),
                }
                self.end_search_if_done();
            }
            _ => {}
        }
    }

    fn end_scan_if_done(&mut self) {
        if let Phase::Scanning(scan) = &self.source.phase
            && scan.is_done()
        {
            let in_step = scan.consumer_sequence;
            if self.adopt_subjects() {
                self.resync();
            } else {
                self.flow(in_step);
            }
        }
    }
}
