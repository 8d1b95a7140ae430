//! Judges a round's probe: where to start, and whether the consumer is as we need it. Whether the
//! stream is still the same is for `continuity`.

use super::{BlockedBy, Blocker, ConsumerChange, ConsumerSettings, ConsumerView, Engine, View};
use crate::{
    model::{Start, subjects, text::count},
    proto::store::{Position, Settings},
};

impl Engine {
    pub(super) fn survey(&mut self, view: Box<View>) {
        match self.mark() {
            Some(mark) => self.check_continuity(mark, view),
            None => self.set_first_mark(&view),
        }
    }

    /// The stream is the one that the mark speaks of.
    pub(super) fn survey_consumer(&mut self, mark: Position, view: &View) {
        if !self.check_lag(view) {
            return;
        }
        self.follow_stamp(view.stamp());
        let Some(consumer) = &view.consumer else {
            return self.create_consumer(mark, view);
        };
        // It would pass over the messages that take the place of those that were lost.
        if self.source.is_consumer_ahead {
            return self.change_consumer(ConsumerChange::MakeWay);
        }
        self.source.backlog = consumer.pending;
        if view.work_queue && subjects::widens(self.subjects(), &self.policy.subjects) {
            let detail = "`subjects` is wider than before, and a work queue would delete the older \
                          messages that it now matches; reset the ledger to run them";
            return self.block(Blocker::new(BlockedBy::Settings, detail));
        }
        if consumer.subjects != self.subjects() {
            // An updated consumer does not go back for what it passed over under its old filter.
            if view.keeps_messages {
                return self.change_consumer(ConsumerChange::MakeWay);
            }
            if let Some(blocker) = self.would_lose_interest().filter(|_| !view.work_queue) {
                return self.block(blocker);
            }
        }
        if !self.is_as_wanted(consumer) {
            let update = ConsumerChange::Update(self.consumer_settings(), consumer.stamp);
            return self.change_consumer(update);
        }
        if view.standby.is_some() {
            return self.change_consumer(ConsumerChange::DeleteStandby);
        }
        // It must be in the ledger before the consumer moves on, and shows it no more.
        if self.note_repeated_span(consumer) {
            return self.resync();
        }
        self.start_scan(consumer);
    }

    /// Gives the ledger a stamp if it has none, and lets go of the former one once it can.
    fn follow_stamp(&mut self, seen: Option<u64>) {
        let books = &self.ledger.state().books;
        let stamp = match books.stamp {
            0 => self.rng.u64(1..),
            stamp => stamp,
        };
        let stamps = (stamp, seen.unwrap_or(stamp));
        if stamps != (books.stamp, books.former_stamp) {
            self.ledger.update_books(|books| {
                if books.stamp == 0 {
                    books.exempt_up_to = books.mark.unwrap_or_default().sequence;
                }
                (books.stamp, books.former_stamp) = stamps;
            });
        }
    }

    /// An interest stream deletes the messages that a consumer's new filter leaves out.
    fn would_lose_interest(&self) -> Option<Blocker> {
        let open = self.ledger.state().open.range(Position::LIVE);
        let left_out = open.filter(|(_, open)| {
            !open.standing.orphaned
                && !subjects::any_matches(self.subjects(), &open.admission.subject)
        });
        let left_out = Some(left_out.count()).filter(|&n| n > 0)?;
        let detail = format!(
            "the new `subjects` leave out {}, which the stream would delete; nothing new is pulled \
             until they have ended, which `ackgate retry` or `skip` hastens",
            count(left_out, "open message")
        );
        Some(Blocker::new(BlockedBy::Consumer, detail))
    }

    /// The filter that the ledger's mark speaks of. It follows the policy's after a scan.
    pub(super) fn subjects(&self) -> &[String] {
        let settings = self.ledger.state().settings.as_ref();
        settings.map_or(&[], |settings| &settings.subjects)
    }

    /// Returns whether that changed anything.
    pub(super) fn adopt_subjects(&mut self) -> bool {
        let changed = self.subjects() != self.policy.subjects;
        if subjects::widens(self.subjects(), &self.policy.subjects) {
            let mark = self.admitted_to();
            self.ledger.update_books(|books| books.exempt_up_to = mark);
        }
        if changed && let Some(settings) = self.ledger.state().settings.clone() {
            self.ledger.set_settings(Settings {
                subjects: self.policy.subjects.clone(),
                ..settings
            });
        }
        changed
    }

    pub(super) fn is_as_wanted(&self, consumer: &ConsumerView) -> bool {
        consumer.conforms
            && consumer.subjects == self.subjects()
            && consumer.max_ack_pending == self.policy.capacity()
            && consumer.stamp == self.ledger.state().books.stamp
    }

    fn consumer_settings(&self) -> ConsumerSettings {
        ConsumerSettings {
            subjects: self.subjects().to_vec(),
            max_ack_pending: self.policy.capacity(),
            stamp: self.ledger.state().books.stamp,
        }
    }

    fn set_first_mark(&mut self, view: &View) {
        let start = match (&view.consumer, self.policy.start) {
            // A work queue holds only what has not been settled, so all of it is to be run. Its
            // consumer has to come by all of it too, if it did not under another filter.
            (Some(consumer), _) if view.work_queue && consumer.subjects != self.policy.subjects => {
                return self.change_consumer(ConsumerChange::MakeWay);
            }
            (Some(_), _) if view.work_queue => Ok(0),
            (Some(consumer), _) => Ok(consumer.ack_floor.min(view.last_sequence)),
            (None, Start::All) => Ok(0),
            (None, _) if view.work_queue => {
                let detail = "a work queue allows only start = \"all\"";
                return self.block(Blocker::new(BlockedBy::Settings, detail));
            }
            (None, Start::New) => Ok(view.last_sequence),
            (None, Start::Sequence(start)) if start <= view.last_sequence + 1 => Ok(start - 1),
            (None, Start::Sequence(start)) => Err(format!("sequence {start}")),
            (None, Start::Time(start)) => (view.first_since.filter(|_| start <= view.now))
                .map(|first| first - 1)
                .ok_or_else(|| start.to_string()),
        };
        match start {
            Ok(sequence) => {
                let time = view.now.0;
                self.adopt_subjects();
                self.settle_lag(view.delivered());
                self.ledger
                    .update_books(|books| books.mark = Some(Position::new(sequence, time)));
                self.follow_stamp(view.stamp());
                self.resync();
            }
            Err(start) => {
                let detail = format!("waiting for the stream to reach `start`, which is {start}");
                self.block(Blocker::new(BlockedBy::Start, detail));
            }
        }
    }

    fn create_consumer(&mut self, mark: Position, view: &View) {
        // With no consumer there is nothing to scan under the old filter.
        if !(view.work_queue && subjects::widens(self.subjects(), &self.policy.subjects)) {
            self.adopt_subjects();
        }
        let open = &self.ledger.state().open;
        let oldest = open
            .range(Position::LIVE)
            .find(|(_, open)| !open.standing.orphaned);
        let start = oldest.map_or(mark.sequence + 1, |(position, _)| position.sequence);
        let start = Some(start).filter(|_| !view.work_queue);
        self.source.is_consumer_ahead = false;
        self.change_consumer(ConsumerChange::Create(self.consumer_settings(), start));
    }
}
