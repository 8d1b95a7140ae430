//! Rebuilds the state from a ledger's records.

use super::{
    change::Change,
    format::{FormatError, Stored, decode},
    purge::Steps,
    record,
    snapshot::load_cost,
    soundness::Unsound,
    state::State,
};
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
    #[error(transparent)]
    Unsound(#[from] Unsound),
}

pub struct Loaded {
    pub state: State,
    pub last_sequence: u64,
    /// Where its last whole snapshot begins, or else 1.
    pub(super) base: u64,
    /// The highest epoch that wrote to it.
    pub epoch: u64,
    /// The highest format among its records.
    pub(super) format: u32,
    /// What the changes since the last compaction cost to load.
    pub(super) history: usize,
    pub(super) steps: Steps,
}

/// The fields of a `LedgerRecord` that say whether the rest is needed.
#[derive(prost::Message)]
struct Head {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(uint64, tag = "2")]
    epoch: u64,
    #[prost(enumeration = "RecordKind", tag = "4")]
    kind: i32,
}

impl Stored for Head {
    const NEWEST: u32 = LedgerRecord::NEWEST;
}

enum Base {
    Missing,
    /// Inside a snapshot, with the changes made since it began. Decoded, those would take several
    /// times the memory.
    Building(Vec<(u64, Vec<u8>)>),
    Whole,
}

pub struct Loader {
    loaded: Loaded,
    base: Base,
    /// The last record that was found missing. A whole snapshot after it makes up for that.
    gap: Option<u64>,
    snapshot_begin: u64,
    max_ids: usize,
}

impl Loader {
    pub fn new(max_ids: usize) -> Self {
        let loaded = Loaded {
            state: State::default(),
            last_sequence: 0,
            base: 1,
            epoch: 0,
            format: LedgerRecord::FIRST,
            history: 0,
            steps: Steps::default(),
        };
        Self {
            loaded,
            base: Base::Missing,
            gap: None,
            snapshot_begin: 1,
            max_ids,
        }
    }

    /// Takes the records in order, from the first that the stream still has.
    pub fn feed(&mut self, sequence: u64, bytes: &[u8]) -> Result<(), LoadError> {
        match self.loaded.last_sequence {
            0 if sequence == 1 => self.base = Base::Whole,
            0 => {}
            last if sequence != last + 1 => (self.base, self.gap) = (Base::Missing, Some(last + 1)),
            _ => {}
        }
        let unreadable = |error| LoadError::Record(sequence, error);
        let record: Head = decode(bytes).map_err(unreadable)?;
        self.loaded.last_sequence = sequence;
        self.loaded.steps.note(sequence, bytes.len());
        self.loaded.epoch = self.loaded.epoch.max(record.epoch);
        self.loaded.format = self.loaded.format.max(record.format);
        if matches!(self.base, Base::Whole) || record.kind() == RecordKind::Change {
            self.loaded.history += load_cost(bytes.len());
        }
        match record.kind() {
            RecordKind::SnapshotBegin => self.snapshot_begin = sequence,
            RecordKind::SnapshotEnd => self.loaded.base = self.snapshot_begin,
            _ => {}
        }
        match (record.kind(), &mut self.base) {
            (RecordKind::Unspecified, _) => return Err(unreadable(FormatError::Damaged)),
            (RecordKind::Change, Base::Whole) => self.apply(sequence, bytes)?,
            (RecordKind::Change, Base::Building(changes)) => {
                changes.push((sequence, bytes.to_vec()))
            }
            // A later snapshot says nothing that the unbroken changes before it did not.
            (_, Base::Whole) => {}
            (RecordKind::SnapshotBegin, _) => {
                self.loaded.state = State::default();
                self.base = Base::Building(Vec::new());
                self.apply(sequence, bytes)?;
            }
            (RecordKind::SnapshotPart, Base::Building(_)) => self.apply(sequence, bytes)?,
            (RecordKind::SnapshotEnd, Base::Building(changes)) => {
                for (sequence, change) in std::mem::take(changes) {
                    self.apply(sequence, &change)?;
                }
                self.base = Base::Whole;
            }
            (_, Base::Missing) => {}
        }
        Ok(())
    }

    fn apply(&mut self, sequence: u64, bytes: &[u8]) -> Result<(), LoadError> {
        let apply = |change: Change<'_>| drop(self.loaded.state.apply(change));
        let applied = decode(bytes).and_then(|stored| record::read(stored, self.max_ids, apply));
        applied.map_err(|error| LoadError::Record(sequence, error))
    }

    /// `last_sequence` is the stream's, as it was before the records were read.
    pub fn finish(self, last_sequence: u64) -> Result<Loaded, LoadError> {
        if self.loaded.last_sequence < last_sequence {
            return Err(LoadError::Gap(last_sequence));
        }
        match self.base {
            Base::Whole => {
                self.loaded.state.check()?;
                Ok(self.loaded)
            }
            _ if self.loaded.last_sequence == 0 => Ok(self.loaded),
            _ => Err(self.gap.map_or(LoadError::NoSnapshot, LoadError::Gap)),
        }
    }
}
