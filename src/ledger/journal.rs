//! Appends records one at a time behind the fence, and finds out what became of each.

use std::{collections::VecDeque, ops::RangeInclusive, time::Duration};

use bytes::Bytes;

use super::{purge::Steps, summary::Counts};
use crate::{model::Time, proto::store::RecordKind};

const RETRY: Duration = Duration::from_millis(100);
/// A leader that is cut off goes on answering for up to 10 s, from a stream that has moved on.
pub const STALE_LEADER: Duration = Duration::from_secs(15);

/// I/O on the ledger's stream. `Append` and `ReadBack` get exactly one `Reply`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Store the record, if the stream's last sequence is `after`.
    Append {
        after: u64,
        record: Bytes,
    },
    ReadBack {
        sequence: u64,
    },
    /// Remove all records below each of these sequences in turn, with time for appends between.
    Purge(Vec<u64>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Stored,
    /// The last sequence was another: a rival's record is there, or an earlier try of ours.
    Conflict,
    /// The record at the sequence.
    Holds(Bytes),
    /// The sequence has been compacted away, which only a later owner can have done.
    Purged,
    /// The stream ends before the sequence.
    Absent,
    /// No answer, or one that settles nothing.
    Failed(String),
}

/// Another owner has written to the ledger, or it has lost its newest records. Either way nothing
/// more can be committed without loading it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fenced;

/// Why an append has to be tried again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    #[error("record {0} is neither there nor accepted")]
    Absent(u64),
    #[error("{0}")]
    Failed(String),
}

/// The counts of live messages as of a commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Committed {
    pub counts: Counts,
    pub open: u64,
    pub parked: u64,
}

/// A record that is ready to be appended.
pub(super) struct Sealed {
    pub bytes: Bytes,
    pub kind: RecordKind,
    pub committed: Committed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    AppendAt(Time),
    ReadBack,
    Waiting,
}

pub(super) struct Journal {
    /// The first record that a load needs.
    base: u64,
    last_sequence: u64,
    queue: VecDeque<Sealed>,
    step: Step,
    snapshot_begin: u64,
    steps: Steps,
    purge: Option<Vec<u64>>,
    /// Since when the stream has neither had nor accepted the next record.
    absent_since: Option<Time>,
    appended: u64,
    committed: Committed,
    trouble: Option<AppendError>,
}

impl Journal {
    pub fn new(needed: RangeInclusive<u64>, steps: Steps, committed: Committed) -> Self {
        Self {
            base: *needed.start(),
            last_sequence: *needed.end(),
            queue: VecDeque::new(),
            step: Step::AppendAt(Time(0)),
            snapshot_begin: 0,
            steps,
            purge: None,
            absent_since: None,
            appended: 0,
            committed,
            trouble: None,
        }
    }

    pub fn push(&mut self, record: Sealed) {
        self.queue.push_back(record);
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// How many records this journal has committed.
    pub fn appended(&self) -> u64 {
        self.appended
    }

    pub fn committed(&self) -> Committed {
        self.committed
    }

    pub fn trouble(&self) -> Option<&AppendError> {
        self.trouble.as_ref()
    }

    pub fn is_beyond(&self, sequence: u64) -> bool {
        self.last_sequence > sequence
    }

    /// Whether a stream that starts at `first` lacks what a load needs. It says so once.
    pub fn has_lost_its_base(&mut self, first: u64) -> bool {
        let lost = first > self.base;
        self.base = self.base.max(first);
        lost
    }

    pub fn next_wake(&self) -> Time {
        match self.step {
            Step::AppendAt(time) if !self.queue.is_empty() => time,
            _ => Time::NEVER,
        }
    }

    pub fn poll(&mut self, now: Time) -> Option<Request> {
        if let Some(steps) = self.purge.take() {
            return Some(Request::Purge(steps));
        }
        let record = self.queue.front()?;
        let request = match self.step {
            Step::AppendAt(time) if time <= now => Request::Append {
                after: self.last_sequence,
                record: record.bytes.clone(),
            },
            Step::ReadBack => Request::ReadBack {
                sequence: self.last_sequence + 1,
            },
            Step::AppendAt(_) | Step::Waiting => return None,
        };
        self.step = Step::Waiting;
        Some(request)
    }

    pub fn handle(&mut self, now: Time, reply: Reply) -> Result<(), Fenced> {
        let ours = |bytes: &Bytes| self.queue.front().is_some_and(|sent| sent.bytes == bytes);
        match reply {
            Reply::Stored => self.commit(),
            Reply::Holds(bytes) if ours(&bytes) => self.commit(),
            Reply::Holds(_) | Reply::Purged => return Err(Fenced),
            Reply::Conflict => self.step = Step::ReadBack,
            Reply::Absent if now.since(*self.absent_since.get_or_insert(now)) > STALE_LEADER => {
                return Err(Fenced);
            }
            Reply::Absent => self.try_again(now, AppendError::Absent(self.last_sequence + 1)),
            Reply::Failed(why) => self.try_again(now, AppendError::Failed(why)),
        }
        Ok(())
    }

    /// The record may yet land, so nothing but the same bytes may be sent in its place.
    fn try_again(&mut self, now: Time, error: AppendError) {
        self.trouble = Some(error);
        self.step = Step::AppendAt(now + RETRY);
    }

    fn commit(&mut self) {
        let record = (self.queue.pop_front()).expect("only an append is answered as stored");
        self.last_sequence += 1;
        self.steps.note(self.last_sequence, record.bytes.len());
        self.appended += 1;
        self.committed = record.committed;
        (self.trouble, self.absent_since) = (None, None);
        self.step = Step::AppendAt(Time(0));
        match record.kind {
            RecordKind::SnapshotBegin => self.snapshot_begin = self.last_sequence,
            // Some servers take a purge up to sequence 1 for a purge of everything.
            RecordKind::SnapshotEnd if self.snapshot_begin > 1 => {
                self.base = self.base.max(self.snapshot_begin);
                self.purge = Some(self.steps.take(self.snapshot_begin));
            }
            _ => {}
        }
    }
}
