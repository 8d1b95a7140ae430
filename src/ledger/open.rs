//! The messages that have been admitted and have not ended.

use std::{collections::BTreeSet, ops::RangeBounds};

use prost::encoding::{WireType, encode_key, encode_varint, message};

use super::{Stored, Window};
use crate::proto::store::{Admission, DeadLetter, Position, RepairResult, Standing};

#[derive(Default)]
pub struct OpenMessages {
    messages: Window<Position, Open>,
    order: BTreeSet<Position>,
}

impl OpenMessages {
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn get(&self, position: Position) -> Option<&Open> {
        self.messages.get(position)
    }

    pub fn positions(&self) -> &BTreeSet<Position> {
        &self.order
    }

    pub fn range(
        &self,
        range: impl RangeBounds<Position>,
    ) -> impl DoubleEndedIterator<Item = (&Position, &Open)> {
        self.order
            .range(range)
            .filter_map(|position| Some((position, self.get(*position)?)))
    }

    pub(super) fn get_mut(&mut self, position: Position) -> Option<&mut Open> {
        self.messages.get_mut(position)
    }

    pub(super) fn insert(&mut self, position: Position, open: Open) {
        self.messages.insert(position, open);
        self.order.insert(position);
    }

    pub(super) fn remove(&mut self, position: Position) -> Option<Open> {
        self.order.remove(&position);
        self.messages.remove(position)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Open {
    pub admission: Admission,
    pub standing: Standing,
    pub(super) unwritten: Unwritten,
}

/// What of an open message the next record has to carry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Unwritten {
    #[default]
    Nothing,
    Standing,
    All,
}

impl Open {
    pub fn is_doomed(&self) -> bool {
        self.standing.doom.is_some()
    }

    /// Whether it is open only until its dead letter, or its row in a repair, has been stored.
    pub fn has_ended(&self) -> bool {
        self.is_doomed() || self.standing.result() != RepairResult::Unspecified
    }

    /// Whether its due time, past or not, is its publisher's.
    pub fn is_embargoed(&self) -> bool {
        let standing = &self.standing;
        standing.due > 0 && [standing.attempts, standing.defers, standing.losses] == [0; 3]
    }

    /// Without its content.
    pub fn dead_letter(&self, stream: &str) -> DeadLetter {
        let position = self.admission.position.map(Position::in_stream);
        DeadLetter {
            format: DeadLetter::FIRST,
            stream: stream.to_owned(),
            message: Some(Admission {
                position,
                ..self.admission.clone()
            }),
            doom: self.standing.doom.clone(),
            attempts: self.standing.attempts,
            failures: self.standing.failures.clone(),
            ..DeadLetter::default()
        }
    }

    /// Adds its entries of `LedgerRecord.admitted` and `.standings` to an encoded record, which spares
    /// copying them into one. Fields may come in any order.
    pub(super) fn write(&self, what: Unwritten, record: &mut Vec<u8>) {
        const ADMITTED: u32 = 11;
        const STANDINGS: u32 = 12;
        if what == Unwritten::All {
            message::encode(ADMITTED, &self.admission, record);
        }
        if what == Unwritten::Standing || self.standing != Standing::default() {
            let position = self.admission.position.unwrap_or_default();
            encode_key(STANDINGS, WireType::LengthDelimited, record);
            encode_varint(
                (message::encoded_len(1, &position) + message::encoded_len(2, &self.standing))
                    as u64,
                record,
            );
            message::encode(1, &position, record);
            message::encode(2, &self.standing, record);
        }
    }
}
