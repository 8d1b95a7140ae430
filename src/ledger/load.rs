//! Rebuilds the state from a ledger's records.

use super::{FormatError, State, decode};
use crate::proto::store::{LedgerRecord, RecordKind};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    /// A compaction during the load looks like this too, so it is worth trying again.
    #[error("record {0} is missing")]
    Gap(u64),
    #[error("its first records are gone, and no whole snapshot replaces them")]
    NoSnapshot,
    #[error("record {0} cannot be read: {1}")]
    Record(u64, FormatError),
}

pub struct Loaded {
    pub state: State,
    pub last_sequence: u64,
    /// The highest epoch that wrote to it.
    pub epoch: u64,
    /// What the changes since the last compaction cost to load.
    pub(super) history: usize,
}

enum Base {
    Missing,
    /// Inside a snapshot, with the changes made since it began.
    Building(Vec<(u64, LedgerRecord)>),
    Whole,
}

pub struct Loader {
    loaded: Loaded,
    base: Base,
    max_ids: usize,
}

impl Loader {
    pub fn new(max_ids: usize) -> Self {
        let loaded = Loaded {
            state: State::default(),
            last_sequence: 0,
            epoch: 0,
            history: 0,
        };
        Self {
            loaded,
            base: Base::Missing,
            max_ids,
        }
    }

    /// Takes the records in order, from the first that the stream still has.
    pub fn feed(&mut self, sequence: u64, bytes: &[u8]) -> Result<(), LoadError> {
        match self.loaded.last_sequence {
            0 if sequence == 1 => self.base = Base::Whole,
            0 => {}
            last if sequence != last + 1 => return Err(LoadError::Gap(last + 1)),
            _ => {}
        }
        let unreadable = |error| LoadError::Record(sequence, error);
        let record: LedgerRecord = decode(bytes).map_err(unreadable)?;
        self.loaded.last_sequence = sequence;
        self.loaded.epoch = self.loaded.epoch.max(record.epoch);
        if matches!(self.base, Base::Whole) || record.kind() == RecordKind::Change {
            self.loaded.history += super::snapshot::load_cost(bytes.len());
        }
        match (record.kind(), &mut self.base) {
            (RecordKind::Unspecified, _) => return Err(unreadable(FormatError::Damaged)),
            (RecordKind::Change, Base::Whole) => self.apply(sequence, record)?,
            (RecordKind::Change, Base::Building(changes)) => changes.push((sequence, record)),
            // A later snapshot says nothing that the unbroken changes before it did not.
            (_, Base::Whole) => {}
            (RecordKind::SnapshotBegin, _) => {
                self.loaded.state = State::default();
                self.base = Base::Building(Vec::new());
                self.apply(sequence, record)?;
            }
            (RecordKind::SnapshotPart, Base::Building(_)) => self.apply(sequence, record)?,
            (RecordKind::SnapshotEnd, Base::Building(changes)) => {
                for (sequence, change) in std::mem::take(changes) {
                    self.apply(sequence, change)?;
                }
                self.base = Base::Whole;
            }
            (_, Base::Missing) => {}
        }
        Ok(())
    }

    fn apply(&mut self, sequence: u64, record: LedgerRecord) -> Result<(), LoadError> {
        let applied = self.loaded.state.apply(record, self.max_ids);
        applied.map_err(|error| LoadError::Record(sequence, error))
    }

    /// `last_sequence` is the stream's, as it was before the records were read.
    pub fn finish(self, last_sequence: u64) -> Result<Loaded, LoadError> {
        if self.loaded.last_sequence < last_sequence {
            return Err(LoadError::Gap(last_sequence));
        }
        match self.base {
            Base::Whole => Ok(self.loaded),
            _ if self.loaded.last_sequence == 0 => Ok(self.loaded),
            _ => Err(LoadError::NoSnapshot),
        }
    }
}
