//! Decides when a snapshot is written: when the history has grown long, or has been purged.

use super::{
    record::Draft,
    snapshot::{self, Snapshot},
    state::State,
};
use crate::proto::store::RecordKind;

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
}

impl Compaction {
    pub fn new(history: usize, threshold: usize) -> Self {
        Self {
            history,
            threshold,
            snapshot: None,
            rescue: Rescue::NotNeeded,
        }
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
        if let Some(snapshot) = &mut self.snapshot {
            let draft = snapshot.next(state, record_bytes);
            if draft.record.kind() == RecordKind::SnapshotEnd {
                self.snapshot = None;
            }
            return Some(draft);
        }
        if self.rescue == Rescue::Due {
            self.rescue = Rescue::Running;
        } else if self.history < self.threshold.max(2 * snapshot::estimate(state)) {
            return None;
        }
        let (snapshot, draft) = Snapshot::begin(state);
        (self.snapshot, self.history) = (Some(snapshot), 0);
        Some(draft)
    }
}
