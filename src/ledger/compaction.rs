//! Decides when a snapshot is written: when the history has grown long, or has been purged.

use super::{
    record::Draft,
    snapshot::{self, Snapshot},
    state::State,
};
use crate::{model::Spare, proto::store::RecordKind};

/// The threshold once storage has been full.
const FRUGAL_THRESHOLD: usize = 256 << 10;

/// Writing the state out again, after someone has purged records that it rests on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rescue {
    NotNeeded,
    Due,
    Running,
}

pub(super) struct Compaction {
    /// What the changes since the last snapshot would cost a load.
    history: usize,
    /// No history that costs less than this is compacted.
    threshold: usize,
    snapshot: Option<Snapshot>,
    rescue: Rescue,
    /// What is left of the reserve, while storage is full.
    tight: Option<Spare>,
    /// A history is compacted once it costs so many times what a snapshot would.
    ratio: usize,
}

impl Compaction {
    pub fn new(history: usize, threshold: usize) -> Self {
        Self {
            history,
            threshold,
            snapshot: None,
            rescue: Rescue::NotNeeded,
            tight: None,
            ratio: 2,
        }
    }

    /// Storage that has been full once may be so again, so from then on the history is kept short.
    pub fn set_tight(&mut self, spare: Option<Spare>) {
        self.tight = spare;
        if spare.is_some() {
            (self.threshold, self.ratio) = (self.threshold.min(FRUGAL_THRESHOLD), 1);
        }
    }

    pub fn tight(&self) -> Option<Spare> {
        self.tight
    }

    /// A snapshot that cannot be finished from the reserve must leave half of it to commits.
    fn has_room(&self, state: &State) -> bool {
        self.tight.is_none_or(|Spare { left, target }| {
            2 * left >= target || snapshot::estimate(state) as u64 <= target / 2
        })
    }

    pub fn note_change_record(&mut self, bytes: usize) {
        self.history += snapshot::load_cost(bytes);
    }

    pub fn start_rescue(&mut self) {
        self.rescue = Rescue::Due;
    }

    pub fn is_rescuing(&self) -> bool {
        self.rescue != Rescue::NotNeeded
    }

    /// The next record of a snapshot, if one is due. Ask only when every earlier record of a
    /// snapshot has been stored.
    pub fn next_record(&mut self, state: &State, record_bytes: usize) -> Option<Draft> {
        match self.rescue {
            Rescue::Due => self.snapshot = None,
            Rescue::Running if self.snapshot.is_none() => self.rescue = Rescue::NotNeeded,
            _ => {}
        }
        if self.rescue == Rescue::NotNeeded && !self.has_room(state) {
            return None;
        }
        if let Some(snapshot) = &mut self.snapshot {
            let draft = snapshot.next(state, record_bytes);
            if draft.record.kind() == RecordKind::SnapshotEnd {
                self.snapshot = None;
            }
            return Some(draft);
        }
        if self.rescue == Rescue::Due {
            self.rescue = Rescue::Running;
        } else if self.history < self.threshold.max(self.ratio * snapshot::estimate(state)) {
            return None;
        }
        let (snapshot, draft) = Snapshot::begin(state);
        (self.snapshot, self.history) = (Some(snapshot), 0);
        Some(draft)
    }
}
