//! The durable facts of one subscription, and how a record changes them.

use std::collections::BTreeMap;

use super::{
    FormatError, Hash, Open,
    done::DoneIds,
    open::OpenMessages,
    recent::Recent,
    versions::{Versioned, Versions},
};
use crate::proto::store::{self, Books, LedgerRecord, RecordKind, RepairProgress, Settings};

#[derive(Default)]
pub struct State {
    /// `None` in a ledger that has never been written.
    pub settings: Option<Settings>,
    pub books: Books,
    pub open: OpenMessages,
    pub recent: Recent,
    pub done: DoneIds,
    pub versions: Versions,
    /// By number.
    pub repairs: BTreeMap<u64, RepairProgress>,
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
        mut record: LedgerRecord,
        max_ids: usize,
    ) -> Result<(), FormatError> {
        self.apply_recent(&mut record);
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
            self.open.remove(position);
        }
        for admission in record.admitted {
            let position = admission.position.ok_or(FormatError::Damaged)?;
            let open = Open {
                admission,
                ..Open::default()
            };
            self.open.insert(position, open);
        }
        for change in record.standings {
            // A message that ended during a snapshot may be missing from it.
            if let Some(open) = change.position.and_then(|p| self.open.get_mut(p)) {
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

    fn apply_recent(&mut self, record: &mut LedgerRecord) {
        self.recent
            .keep_up_to(record.recent_up_to.unwrap_or(u64::MAX));
        let mut recent = std::mem::take(&mut record.recent);
        if record.kind() == RecordKind::Change {
            let admitted = record.admitted.iter().filter_map(|one| one.position);
            recent.extend(admitted.filter(|position| position.is_live()));
        }
        recent.sort_unstable();
        recent.into_iter().for_each(|one| self.recent.push(one));
        // 0.1.0 moves the mark back without a word.
        if let Some(mark) = record.books.as_ref().and_then(|books| books.mark) {
            self.recent.keep_up_to(mark.sequence);
        }
    }
}

fn hashes(bytes: &[u8]) -> Result<impl Iterator<Item = Hash>, FormatError> {
    match bytes.as_chunks() {
        (whole, []) => Ok(whole.iter().copied().map(Hash::from_le_bytes)),
        _ => Err(FormatError::Damaged),
    }
}
