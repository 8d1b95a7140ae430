//! The durable facts of one subscription, and how a record changes them.

use std::collections::BTreeMap;

use prost::encoding::{WireType, encode_key, encode_varint, message};

use super::{
    FORMAT, FormatError, Hash,
    done::DoneIds,
    versions::{Versioned, Versions},
};
use crate::proto::store::{
    self, Admission, Books, DeadLetter, LedgerRecord, Position, RepairProgress, RepairResult,
    Settings, Standing,
};

#[derive(Default)]
pub struct State {
    /// `None` in a ledger that has never been written.
    pub settings: Option<Settings>,
    pub books: Books,
    pub open: BTreeMap<Position, Box<Open>>,
    pub done: DoneIds,
    pub versions: Versions,
    /// By number.
    pub repairs: BTreeMap<u64, RepairProgress>,
}

/// A message that has been admitted and has not ended.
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
        self.standing.due > 0 && self.standing.attempts == 0 && self.standing.defers == 0
    }

    /// Without its content.
    pub fn dead_letter(&self, stream: &str) -> DeadLetter {
        let position = self.admission.position.map(Position::in_stream);
        DeadLetter {
            format: FORMAT,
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

pub(super) fn write_done(record: &mut LedgerRecord, id: Hash, second: u32) {
    match record.done.last_mut() {
        Some(run) if run.second == second => run.hashes.extend(id.to_le_bytes()),
        _ => record.done.push(store::DoneIds {
            second,
            hashes: id.to_le_bytes().into(),
        }),
    }
}

impl State {
    pub(super) fn apply(
        &mut self,
        record: LedgerRecord,
        max_ids: usize,
    ) -> Result<(), FormatError> {
        if record.forget_ids {
            self.done.clear();
        }
        if record.forget_versions {
            self.versions = Versions::default();
        }
        for key in hashes(&record.forget_keys)? {
            self.versions.remove(key);
        }
        if record.settings.is_some() {
            self.settings = record.settings;
        }
        if let Some(books) = record.books {
            self.books = books;
        }
        for position in record.closed {
            self.open.remove(&position);
        }
        for admission in record.admitted {
            let position = admission.position.ok_or(FormatError::Damaged)?;
            let open = Open {
                admission,
                ..Open::default()
            };
            self.open.insert(position, Box::new(open));
        }
        for change in record.standings {
            // A message that ended during a snapshot may be missing from it.
            if let Some(open) = change.position.and_then(|p| self.open.get_mut(&p)) {
                open.standing = change.standing.unwrap_or_default();
            }
        }
        for run in record.done {
            for id in hashes(&run.hashes)? {
                self.done.insert(id, run.second, max_ids);
            }
        }
        for bytes in record.versions.chunks(Versioned::STORED) {
            let entry = Versioned::read(bytes).ok_or(FormatError::Damaged)?;
            self.versions.set(entry);
        }
        for repair in record.repairs {
            self.repairs.insert(repair.number, repair);
        }
        for number in record.retired_repairs {
            self.repairs.remove(&number);
        }
        Ok(())
    }
}

fn hashes(bytes: &[u8]) -> Result<impl Iterator<Item = Hash>, FormatError> {
    match bytes.as_chunks() {
        (whole, []) => Ok(whole.iter().copied().map(Hash::from_le_bytes)),
        _ => Err(FormatError::Damaged),
    }
}
