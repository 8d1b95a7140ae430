//! Admits each message once, in stream order, and recognises those that come again.

use super::{
    Coordinates, Engine, Pulled, Reply,
    effects::Effect,
    slots::Stage,
    source::{Phase, Rewind},
};
use crate::{
    policy::{
        ID_HEADER, Message, NOT_BEFORE_HEADER, Policy, Selector, Time,
        text::{MAX_TEXT, cut},
    },
    proto::store::{Admission, Cause, Doom, Position, Standing},
};

/// The most deliveries that are kept while a scan runs. The next scan finds any others.
const MAX_HELD: usize = 4096;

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
        if position.sequence > mark.sequence {
            if is_next {
                return self.admit(pulled.message, number, None);
            }
        } else if position.time > mark.time {
            self.source.rewind = Rewind::Proven;
        } else {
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
            return self.after_commit(Effect::Settle(coordinates, Reply::Ack));
        };
        slot.consumer_sequence = pulled.consumer_sequence;
        match slot.stage() {
            Stage::Delayed(due) if due > self.now => self.after_commit(Effect::Nak(position)),
            Stage::Leased(..) | Stage::Ready => {}
            _ => self.give_body(pulled.message),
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
        let mut admission = Admission {
            position: Some(position),
            subject: cut(&message.subject, MAX_TEXT),
            size: u32::try_from(message.size()).unwrap_or(u32::MAX),
            consumer_sequence,
            ..Admission::default()
        };
        let embargo = identify(&self.policy, &message, &mut admission);
        if admission.id.is_empty() {
            let Position { sequence, time } = position;
            admission.id = format!("{}:{sequence}:{time}", self.policy.stream);
        }
        let doom = |cause: Cause, reason| Doom {
            cause: cause.into(),
            reason,
            time: self.now.0,
        };
        let mut standing = Standing::default();
        match (unreadable, embargo) {
            (Some(why), _) => standing.doom = Some(doom(Cause::Unreadable, why.to_owned())),
            (None, Err(why)) => standing.doom = Some(doom(Cause::Invalid, cut(&why, MAX_TEXT))),
            (None, Ok(due)) if due > self.now => standing.due = due.0,
            (None, Ok(_)) => {}
        }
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
}

/// Fills in id, key and version, and returns the time before which the message must not run.
/// The error is the reason for an `invalid` dead letter.
fn identify(policy: &Policy, message: &Message, into: &mut Admission) -> Result<Time, String> {
    let unusable =
        |role, selector: &Selector, why| format!("the {role} selector {selector} found {why}");
    match (&policy.id, message.header(ID_HEADER)) {
        (Some(selector), _) => {
            let id = selector.text(message);
            into.id = id.map_err(|why| unusable("id", selector, why))?.into();
        }
        (None, Some(id)) if id.len() > MAX_TEXT => {
            return Err(format!("its {ID_HEADER} is longer than 1 KiB"));
        }
        (None, id) => into.id = id.unwrap_or_default().to_owned(),
    }
    if let Some(selector) = &policy.key {
        let key = selector.text(message);
        into.key = Some(key.map_err(|why| unusable("key", selector, why))?.into());
    }
    if let Some(selector) = &policy.version {
        let version = selector.version(message);
        into.version = Some(version.map_err(|why| unusable("version", selector, why))?);
    }
    match message.header(NOT_BEFORE_HEADER) {
        None => Ok(Time(0)),
        Some(text) => Time::parse(text)
            .ok_or_else(|| format!("its {NOT_BEFORE_HEADER} header is not an RFC 3339 time")),
    }
}
