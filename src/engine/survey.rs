//! Judges a round's probe: where to start, whether the stream is still the same, and whether the
//! consumer is as we need it.

use super::{
    BlockedBy, Blocker, ConsumerChange, ConsumerSettings, ConsumerView, Engine, Note, View,
    effects::Effect, source::Rewind,
};
use crate::{
    ledger::STALE_LEADER,
    policy::{Selector, Start, subjects},
    proto::store::{Position, Settings},
};

impl Engine {
    pub(super) fn survey(&mut self, view: &View) {
        let Some(mark) = self.mark() else {
            return self.set_first_mark(view);
        };
        let newer = |time| time > mark.time;
        let first_is_newer = |first: Position| first.sequence <= mark.sequence && newer(first.time);
        let replaced = match view.time_of {
            Some(time) => newer(time.0),
            None => view.first.is_some_and(first_is_newer),
        };
        let shorter = view.last_sequence < mark.sequence;
        if replaced || self.source.rewind == Rewind::Proven || (shorter && view.consumer.is_none())
        {
            return self.rewind(mark, view);
        }
        let Some(consumer) = &view.consumer else {
            return self.create_consumer(mark, view);
        };
        if shorter || consumer.delivered > view.last_sequence {
            return self.suspect_rewind(shorter);
        }
        self.source.rewind = Rewind::No;
        self.source.backlog = consumer.pending;
        if view.work_queue && subjects::widens(self.subjects(), &self.policy.subjects) {
            let detail = "`subjects` is wider than before, and a work queue would delete the older \
                          messages that it now matches; reset the ledger to run them";
            return self.block(Blocker::new(BlockedBy::Settings, detail));
        }
        // An updated consumer does not go back for what it passed over under its old filter.
        if view.keeps_messages && consumer.subjects != self.subjects() {
            return self.change_consumer(ConsumerChange::Delete);
        }
        if !self.is_as_wanted(consumer) {
            return self.change_consumer(ConsumerChange::Update(self.consumer_settings()));
        }
        self.start_scan(consumer, view.now);
    }

    /// The filter that the ledger's mark speaks of. It follows the policy's after a scan.
    pub(super) fn subjects(&self) -> &[String] {
        let settings = self.ledger.state().settings.as_ref();
        settings.map_or(&[], |settings| &settings.subjects)
    }

    /// Returns whether that changed anything.
    pub(super) fn adopt_subjects(&mut self) -> bool {
        let changed = self.subjects() != self.policy.subjects;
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
    }

    fn consumer_settings(&self) -> ConsumerSettings {
        ConsumerSettings {
            subjects: self.subjects().to_vec(),
            max_ack_pending: self.policy.capacity(),
        }
    }

    fn set_first_mark(&mut self, view: &View) {
        let start = match (&view.consumer, self.policy.start) {
            // A work queue holds only what has not been settled, so all of it is to be run. Its
            // consumer has to come by all of it too, if it did not under another filter.
            (Some(consumer), _) if view.work_queue && consumer.subjects != self.policy.subjects => {
                return self.change_consumer(ConsumerChange::Delete);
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
                self.ledger
                    .update_books(|books| books.mark = Some(Position::new(sequence, time)));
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
        self.source.rewind = Rewind::No;
        self.change_consumer(ConsumerChange::Create(self.consumer_settings(), start));
    }

    /// `shorter` is whether the stream ends below the mark, and not just below the consumer.
    fn suspect_rewind(&mut self, shorter: bool) {
        match self.source.rewind {
            Rewind::Suspected(since) if self.now.since(since) >= STALE_LEADER => {
                if !shorter {
                    self.source.rewind = Rewind::No;
                    return self.change_consumer(ConsumerChange::Delete);
                }
                self.source.rewind = Rewind::Proven;
            }
            Rewind::Suspected(_) => {}
            _ => self.source.rewind = Rewind::Suspected(self.now),
        }
        let detail = "the stream ends before messages that it has delivered; waiting to see \
                      whether it has lost them";
        self.block(Blocker::new(BlockedBy::Stream, detail));
    }

    /// The stream's sequences have gone back: it was recreated, or it lost its newest messages.
    fn rewind(&mut self, mark: Position, view: &View) {
        self.source.rewind = Rewind::Proven;
        if let Some(flag) = self.state_tied_to_sequences() {
            let detail = format!(
                "the stream was recreated, so its sequences repeat and new messages would be \
                 skipped; run `ackgate reset` with {flag} to go on"
            );
            return self.block(Blocker::new(BlockedBy::Settings, detail));
        }
        let sequence = match (&view.consumer, view.first_since) {
            (None, _) => 0,
            // A consumer goes with its stream, so this one is the same, less its newest messages.
            (Some(_), Some(first_newer)) => mark.sequence.min(first_newer - 1),
            (Some(_), None) => return self.resync(),
        };
        let state = self.ledger.state();
        let open = state
            .open
            .range(Position::LIVE)
            .map(|(&position, _)| position);
        let orphans: Vec<_> = open.filter(|open| open.sequence > sequence).collect();
        for &position in &orphans {
            self.ledger.update(position, |s| s.orphaned = true);
            self.advance(position);
        }
        // The mark moves last, so that a crash on the way leads here again.
        self.ledger.update_books(|books| {
            let time = view.now.0.max(mark.time);
            books.mark = Some(Position::new(sequence, time));
            books.unreadable.retain(|&kept| kept <= sequence);
        });
        self.source.rewind = Rewind::No;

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
