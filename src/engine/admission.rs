//! Admits each message once, in stream order, and recognises those that come again.

use super::{
    ConsumerView, Coordinates, Engine, Pulled, Reach, Reply, effects::Effect, slots::Stage,
    source::Phase,
};
use crate::{
    model::{
        Message, identity,
        text::{MAX_TEXT, cut},
    },
    proto::store::{Admission, Cause, Position, Span, Standing},
};

/// The most deliveries that are kept while a scan runs. The next scan finds any others.
const MAX_HELD: usize = 4096;
/// Beyond this many repeated spans, the oldest is joined with the next that comes.
const MAX_SPANS: usize = 16;

impl Engine {
    pub(super) fn mark(&self) -> Option<Position> {
        self.ledger.state().books.mark
    }

    pub(super) fn on_pulled(&mut self, pulled: Pulled) {
        self.count_pulled();
        self.source.backlog = pulled.pending;
        self.sort(pulled);
    }

    /// A message above the mark is admitted only when it is certain that the consumer delivered
    /// nothing unseen before it. Otherwise the mark would pass over that one for good.
    pub(super) fn sort(&mut self, pulled: Pulled) {
        let (Phase::Flowing { in_step, .. }, Some(mark)) =
            (&mut self.source.phase, self.ledger.state().books.mark)
        else {
            return self.hold(pulled);
        };
        let (position, number) = (pulled.message.position, pulled.consumer_sequence);
        let (is_next, is_past) = (number == *in_step + 1, number <= *in_step);
        if is_next {
            *in_step = number;
        }
        let state = self.ledger.state();
        if position.sequence > mark.sequence {
            if is_next {
                self.confirm_consumer();
                return self.admit(pulled.message, number, None);
            }
        } else if state.is_stranger(position) {
            self.source.suspicion.note_difference(position.sequence);
        } else if is_next || state.admitted_from(position.sequence) == Some(position) {
            // Anything else may be from a stream that has replaced ours since this round's probe.
            self.on_redelivery(pulled);
            if is_next || is_past {
                return;
            }
        }
        self.resync();
    }

    fn hold(&mut self, pulled: Pulled) {
        let held = &mut self.source.held;
        self.source.held_bytes += pulled.message.size();
        if held.len() < MAX_HELD && self.source.held_bytes <= self.body_budget {
            held.push(pulled);
        }
    }

    fn on_redelivery(&mut self, pulled: Pulled) {
        let position = pulled.message.position;
        let coordinates = Coordinates {
            sequence: position.sequence,
            consumer_sequence: pulled.consumer_sequence,
        };
        let Some(slot) = self.slots.get_mut(position) else {
            if self.may_have_been_missed(&pulled.message) {
                return self.admit(pulled.message, pulled.consumer_sequence, None);
            }
            return self.after_commit(Effect::Settle(coordinates, Reply::Ack));
        };
        slot.consumer_sequence = pulled.consumer_sequence;
        match slot.stage() {
            Stage::Delayed(due) if due > self.now => self.after_commit(Effect::Nak(position)),
            Stage::Leased(..) | Stage::Ready => {}
            _ => self.give_body(position, pulled.message),
        }
    }

    /// Of a message below the mark that is not open. The stream may have lacked it when the mark
    /// passed, and have it back from a backup. It has then never run.
    fn may_have_been_missed(&self, message: &Message) -> bool {
        let (state, position) = (self.ledger.state(), message.position);
        let is_repeated =
            |span: &Span| span.after < position.sequence && position.sequence <= span.last;
        if state.recent.from(position.sequence) == Some(position) {
            return false;
        }
        if state.recent.covers(position.sequence, state.books.received) {
            return position.sequence > state.books.exempt_up_to;
        }
        state.books.repeated_spans.iter().any(is_repeated) && {
            let (admission, _) = self.describe(message, None);
            let (id, key) = self.hashes(&admission);
            let recorded = key.and_then(|key| self.recorded_version(key));
            (self.reason_to_skip(id, admission.version, recorded, Reach::New)).is_none()
        }
    }

    /// Returns whether the consumer has just turned out to be behind the mark.
    pub(super) fn note_repeated_span(&mut self, consumer: &ConsumerView) -> bool {
        let (after, last) = (consumer.delivered, self.admitted_to());
        let mut known = self.ledger.state().books.repeated_spans.iter();
        let is_new = self.source.acks_delete
            && after < last
            && !known.any(|span| span.after <= after && last <= span.last);
        if is_new {
            self.ledger.update_books(|books| {
                let mut span = Span { after, last };
                if books.repeated_spans.len() >= MAX_SPANS {
                    let oldest = books.repeated_spans.remove(0);
                    (span.after, span.last) = (after.min(oldest.after), last.max(oldest.last));
                }
                books.repeated_spans.push(span);
            });
        }
        is_new
    }

    pub(super) fn forget_passed_spans(&mut self, ack_floor: u64) {
        let is_passed = |span: &Span| span.last <= ack_floor;
        if self
            .ledger
            .state()
            .books
            .repeated_spans
            .iter()
            .any(is_passed)
        {
            self.ledger
                .update_books(|books| books.repeated_spans.retain(|span| !is_passed(span)));
        }
    }

    /// `unreadable` is why the NATS client cannot take this message as a delivery.
    pub(super) fn admit(
        &mut self,
        message: Message,
        consumer_sequence: u64,
        unreadable: Option<&str>,
    ) {
        let position = message.position;
        // It was given up with its stream, and has come back with a backup.
        if let Some(open) = self.open(position).filter(|open| open.standing.orphaned) {
            if open.is_doomed() {
                return self.resync();
            }
            self.ledger.update(position, |s| s.orphaned = false);
        }
        let (mut admission, standing) = self.describe(&message, unreadable);
        admission.consumer_sequence = consumer_sequence;
        let effect = match &standing {
            Standing { doom: Some(_), .. } => Some(Effect::Bury(position)),
            Standing { due: 1.., .. } => Some(Effect::Nak(position)),
            _ => None,
        };

        let hashes = self.hashes(&admission);
        self.ledger.admit(position, admission, standing);
        if self.slots.get(position).is_some() {
            return;
        }
        self.slots
            .insert(position, hashes, consumer_sequence, Some(message));
        if let Some(effect) = effect {
            self.after_commit(effect);
        }
        self.advance(position);
    }

    /// How a message of the subscription's own stream starts out.
    pub(super) fn describe(
        &self,
        message: &Message,
        unreadable: Option<&str>,
    ) -> (Admission, Standing) {
        let stream = &self.policy.stream;
        let id = identity::id(self.policy.id.as_ref(), stream, message);
        self.describe_as(id, stream, message, unreadable, None)
    }

    /// Where a selector finds nothing, the key and the version of `known` stand in.
    pub(super) fn describe_as(
        &self,
        id: Result<String, String>,
        stream: &str,
        message: &Message,
        unreadable: Option<&str>,
        known: Option<&Admission>,
    ) -> (Admission, Standing) {
        let mut admission = Admission {
            position: Some(message.position),
            subject: cut(message.subject(), MAX_TEXT),
            size: u32::try_from(message.size()).unwrap_or(u32::MAX),
            ..Admission::default()
        };
        let embargo = id.and_then(|id| {
            admission.id = id;
            admission.key = identity::key(self.policy.key.as_ref(), message).or_else(|why| {
                known
                    .and_then(|known| known.key.clone())
                    .map(Some)
                    .ok_or(why)
            })?;
            admission.version = identity::version(self.policy.version.as_ref(), message)
                .or_else(|why| known.and_then(|known| known.version).map(Some).ok_or(why))?;
            identity::embargo(message)
        });
        if admission.id.is_empty() {
            admission.id = identity::default_id(stream, message.position);
        }
        let mut standing = Standing::default();
        match (unreadable, embargo) {
            (Some(why), _) => standing.condemn(self.now, Cause::Unreadable, why.to_owned()),
            (None, Err(why)) => standing.condemn(self.now, Cause::Invalid, cut(&why, MAX_TEXT)),
            (None, Ok(due)) if due > self.now => standing.due = due.0,
            (None, Ok(_)) => {}
        }
        (admission, standing)
    }
}
