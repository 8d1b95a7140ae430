//! The subjects of letters and of their parts. Stored data depends on them.

use siphasher::sip128::SipHasher13;

use crate::{
    nats::Raw,
    proto::store::{Admission, DeadLetter, Position},
    store::records::Layout,
};

pub(super) fn is_letter(layout: &Layout, raw: &Raw) -> bool {
    let rest = raw.subject.strip_prefix(&layout.root);
    rest.is_some_and(|rest| rest.starts_with(".letter."))
}

/// Which letters to look for.
#[derive(Clone, Copy)]
pub enum Lookup<'a> {
    All,
    Id(&'a str),
    Sequence(u64),
    Of(&'a Admission),
}

impl Lookup<'_> {
    pub(super) fn subject(self) -> String {
        match self {
            Self::All => "letter.>".into(),
            Self::Id(id) => format!("letter.{}.*.*", hash(id)),
            Self::Sequence(sequence) => format!("letter.*.{sequence}.*"),
            Self::Of(message) => {
                let Position { sequence, time, .. } = message.position.unwrap_or_default();
                format!("letter.{}.{sequence}.{time}", hash(&message.id))
            }
        }
    }
}

impl DeadLetter {
    pub fn position(&self) -> Position {
        self.message
            .as_ref()
            .and_then(|message| message.position)
            .unwrap_or_default()
    }

    pub(super) fn dead_at(&self) -> u64 {
        self.doom.as_ref().map_or(0, |death| death.time)
    }

    pub(super) fn subject(&self) -> String {
        Lookup::Of(self.message.as_ref().unwrap_or(&Admission::default())).subject()
    }

    /// Of all parts that any writer has stored for its message, followed by `rest`.
    pub(super) fn parts_subject(&self, rest: &str) -> String {
        format!("part{}.{rest}", self.subject().trim_start_matches("letter"))
    }

    pub(super) fn part_subject(&self, n: impl std::fmt::Display) -> String {
        self.parts_subject(&format!("{:016x}.{n}", self.parts_id))
    }
}

/// Keeps the user's id out of the subject. The key is zero, so that it outlives any ledger.
fn hash(id: &str) -> String {
    format!("{:032x}", SipHasher13::new().hash(id.as_bytes()).as_u128())
}
