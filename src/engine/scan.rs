//! Reads from the mark to where the consumer has come, and admits what went astray on the way.

use super::{Action, BlockedBy, Blocker, ConsumerView, Engine, Read, Round, source::Phase};
use crate::policy::{Time, subjects};

const MAX_READ: usize = 256;

pub(super) struct Scan {
    next: u64,
    /// The consumer had delivered nothing above this by `consumer_sequence`.
    last: u64,
    consumer_sequence: u64,
    /// The server's clock at the probe. A newer message belongs to a recreated stream.
    probed_at: Time,
    reading: bool,
}

impl Scan {
    pub fn is_done(&self) -> bool {
        self.next > self.last
    }
}

impl Engine {
    pub(super) fn start_scan(&mut self, consumer: &ConsumerView, probed_at: Time) {
        self.source.trouble = None;
        self.source.phase = Phase::Scanning(Scan {
            next: self.mark().map_or(0, |mark| mark.sequence) + 1,
            last: consumer.delivered,
            consumer_sequence: consumer.consumer_sequence,
            probed_at,
            reading: false,
        });
        let unsent = self.source.unsent.drain(..);
        self.actions
            .extend(unsent.map(|(to, reply)| Action::Reply(to, reply)));
        self.terminate_unreadable(consumer.ack_floor);
        self.end_scan_if_done();
    }

    pub(super) fn drive_scan(&mut self) {
        let room = self
            .policy
            .capacity()
            .saturating_sub(self.slots.live().open);
        let has_room = self.is_active() && room > 0;
        if let Phase::Scanning(scan) = &mut self.source.phase
            && !scan.reading
            && has_room
        {
            scan.reading = true;
            self.actions.push(Action::Scan {
                round: self.source.round,
                range: scan.next..=scan.last,
                limit: room.min(MAX_READ),
                filter: subjects::cover(self.subjects()),
            });
        }
    }

    pub(super) fn on_scanned(&mut self, round: Round, reads: Vec<Read>) {
        for read in reads {
            self.on_read(round, read);
        }
    }

    fn on_read(&mut self, round: Round, read: Read) {
        let Phase::Scanning(scan) = &mut self.source.phase else {
            return;
        };
        if round != self.source.round {
            return;
        }
        scan.reading = false;
        match read {
            Read::Found(message, _) if message.position.sequence > scan.last => {
                scan.next = message.position.sequence;
            }
            Read::Found(message, _) if Time(message.position.time) > scan.probed_at => {
                return self.resync();
            }
            Read::Found(message, unreadable) => {
                let position = message.position;
                scan.next = position.sequence + 1;
                if subjects::any_matches(self.subjects(), message.subject()) {
                    self.admit(message, 0, unreadable);
                    self.shed_body(position);
                }
            }
            Read::NoneUpTo(last) if last >= scan.last => scan.next = last + 1,
            Read::NoneUpTo(_) => return self.resync(),
            Read::Failed(why) => {
                let detail = format!("the stream cannot be read: {why}");
                return self.block(Blocker::new(BlockedBy::Stream, detail));
            }
        }
        self.end_scan_if_done();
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
