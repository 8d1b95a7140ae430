//! A subscription's durable facts, and the journal that keeps them. Pure.
//!
//! [`Ledger::state`] shows committed and pending changes together. Whoever acts on it takes a
//! [`Ticket`] first, and waits until that is committed. Each method that changes the state is
//! atomic: records are cut only between them.

mod done;
mod format;
mod journal;
mod load;
mod open;
mod purge;
mod recent;
mod repairs;
mod snapshot;
mod soundness;
mod state;
mod tables;
#[cfg(test)]
mod tests;
mod versions;
mod window;

use prost::Message;
use siphasher::sip128::SipHasher13;

pub use self::{
    format::{FormatError, Level, Stored, decode},
    journal::{Fenced, Reply, Request, STALE_LEADER},
    load::{LoadError, Loaded, Loader},
    open::Open,
    soundness::Unsound,
    state::State,
    window::{Numbered, Window},
};
use self::{
    journal::{Journal, Sealed},
    open::Unwritten,
    snapshot::Snapshot,
    versions::{Versioned, Versions},
};
use crate::{
    model::Time,
    proto::{
        api::Counts,
        store::{
            Admission, Books, LedgerRecord, Position, RecordKind, RepairProgress, RepairResult,
            Settings, Standing,
        },
    },
};

/// The hash of an id or a key.
pub type Hash = u128;

/// Stands for every change made before it was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    Duplicate,
    Stale,
    Dead,
    Expired,
}

/// What an ack leaves behind.
#[derive(Clone, Copy, Debug, Default)]
pub struct Proof {
    pub id: Option<Hash>,
    pub version: Option<(Hash, u64)>,
}

/// Who writes, and in what sizes.
#[derive(Clone, Copy, Debug)]
pub struct Writer {
    pub epoch: u64,
    /// Random.
    pub run: u64,
    /// A record is cut once it holds this much. One more message's changes must still fit.
    pub record_bytes: usize,
    /// History is compacted once it costs this much, or twice what a snapshot would.
    pub compact_after: usize,
}

/// The changes that the next record will carry.
#[derive(Default)]
struct Pending {
    record: LedgerRecord,
    touched: Vec<Position>,
    touched_repairs: Vec<u64>,
    /// An overestimate, and zero only if there is nothing to write.
    bytes: usize,
}

pub struct Ledger {
    state: State,
    writer: Writer,
    pending: Pending,
    journal: Journal,
    snapshot: Option<Snapshot>,
    history: usize,
    rescue: Rescue,
}

/// Writing the state out again, after someone has purged records that it rests on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rescue {
    NotNeeded,
    Due,
    Running,
}

impl Ledger {
    /// The first commit is the fence: once it has succeeded, no earlier owner can write.
    pub fn new(loaded: Loaded, writer: Writer) -> Self {
        let mut ledger = Self {
            journal: Journal::new(
                loaded.base..=loaded.last_sequence,
                loaded.steps,
                counts(&loaded.state),
            ),
            state: loaded.state,
            writer,
            pending: Pending::default(),
            snapshot: None,
            history: loaded.history,
            rescue: Rescue::NotNeeded,
        };
        ledger.prove_fence();
        ledger
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn run(&self) -> u64 {
        self.writer.run
    }

    pub fn record_bytes(&self) -> usize {
        self.writer.record_bytes
    }

    pub fn hash(&self, text: &str) -> Hash {
        let settings = self.state.settings.as_ref();
        let (k0, k1) = settings.map_or((0, 0), |s| (s.hash_key0, s.hash_key1));
        let hasher = SipHasher13::new_with_keys(k0, k1);
        hasher.hash(text.as_bytes()).as_u128()
    }

    /// Makes sure that there is something to commit, so that the next ticket tests the fence.
    pub fn prove_fence(&mut self) {
        self.changed(1);
    }

    pub fn set_settings(&mut self, settings: Settings) {
        let bytes = settings.encoded_len();
        self.pending.record.settings = Some(settings.clone());
        self.state.settings = Some(settings);
        self.changed(bytes);
    }

    pub fn update_books(&mut self, change: impl FnOnce(&mut Books)) {
        change(&mut self.state.books);
        self.changed(1);
    }

    /// Forgets which messages were admitted after `proven`, and lets `change` move the mark.
    pub fn rewind(&mut self, proven: u64, change: impl FnOnce(&mut Books)) {
        self.seal();
        change(&mut self.state.books);
        self.state.recent.keep_up_to(proven);
        self.pending.record.recent_up_to = Some(proven);
        self.changed(1);
    }

    /// Opens a message and moves the mark up to it.
    pub fn admit(&mut self, position: Position, admission: Admission, standing: Standing) {
        let books = &mut self.state.books;
        // The mark's time never falls, though a new leader's clock may be behind the old one's.
        let mark = books.mark.unwrap_or_default();
        let (sequence, time) = (
            position.sequence.max(mark.sequence),
            position.time.max(mark.time),
        );
        books.mark = Some(Position::new(sequence, time));
        // A stream restored from a backup may bring back a message that is still open.
        self.state.recent.push(position);
        if self.state.open.get(position).is_some() {
            self.pending.record.recent.push(position);
            return self.changed(32);
        }
        books.received += 1;
        self.insert(position, admission, standing);
    }

    fn insert(&mut self, position: Position, admission: Admission, standing: Standing) {
        let bytes = admission.encoded_len() + standing.encoded_len() + 48;
        if self.state.open.get(position).is_none() {
            self.pending.touched.push(position);
            self.state.open.insert(
                position,
                Open {
                    admission,
                    standing,
                    unwritten: Unwritten::All,
                },
            );
        }
        self.changed(bytes);
    }

    pub fn update(&mut self, position: Position, change: impl FnOnce(&mut Standing)) {
        let Some(open) = self.state.open.get_mut(position) else {
            return;
        };
        change(&mut open.standing);
        if open.unwritten == Unwritten::Nothing {
            open.unwritten = Unwritten::Standing;
            self.pending.touched.push(position);
        }
        let bytes = open.standing.encoded_len() + 40;
        self.changed(bytes);
    }

    /// Ends a message as succeeded, keeping at most `max_ids` done ids. One of a repair stays open
    /// until it is filed.
    pub fn succeed(&mut self, position: Position, proof: Proof, now: Time, max_ids: usize) {
        let second = now.second();
        if let Some(id) = proof.id.filter(|_| max_ids > 0) {
            self.state.done.insert(id, second, max_ids);
            state::write_done(&mut self.pending.record, id, second);
            self.pending.bytes += 32;
        }
        // A repair may have been asked to run an older version.
        let falls = |&(key, version): &(Hash, u64)| {
            !position.is_live()
                && self
                    .state
                    .versions
                    .get(key)
                    .is_some_and(|old| old.version > version)
        };
        if let Some((key, version)) = proof.version.filter(|new| !falls(new)) {
            let entry = Versioned {
                key,
                version,
                second,
            };
            self.state.versions.set(entry);
            entry.write(&mut self.pending.record.versions);
            self.pending.bytes += Versioned::STORED;
        }
        if position.is_live() {
            self.close(position, Ending::Succeeded);
        } else {
            self.update(position, |standing| {
                standing.lease = None;
                standing.set_result(RepairResult::Succeeded);
            });
        }
    }

    /// Ends a live message.
    pub fn close(&mut self, position: Position, ending: Ending) -> Option<Open> {
        let open = self.state.open.remove(position)?;
        let books = &mut self.state.books;
        *match ending {
            Ending::Succeeded => &mut books.succeeded,
            Ending::Duplicate => &mut books.duplicate,
            Ending::Stale => &mut books.stale,
            Ending::Dead => &mut books.dead,
            Ending::Expired => &mut books.expired,
        } += 1;
        self.write_closed(position, &open);
        Some(open)
    }

    fn write_closed(&mut self, position: Position, open: &Open) {
        if open.unwritten != Unwritten::All {
            self.pending.record.closed.push(position);
        } else if position.is_live() {
            self.pending.record.recent.push(position);
        }
        self.changed(32);
    }

    pub fn forget_ids(&mut self) {
        self.seal();
        self.state.done.clear();
        self.pending.record.forget_ids = true;
        self.changed(1);
    }

    /// Forgets one key's version, or all.
    pub fn forget_versions(&mut self, key: Option<Hash>) {
        self.seal();
        let record = &mut self.pending.record;
        if let Some(key) = key {
            self.state.versions.remove(key);
            record.forget_keys.extend(key.to_le_bytes());
        } else {
            self.state.versions = Versions::default();
            record.forget_versions = true;
        }
        self.changed(16);
    }

    /// Drops ids from before `second`. This needs no record: a load drops them again.
    pub fn age_ids(&mut self, second: u32, max_ids: usize) {
        self.state.done.trim(max_ids, second);
    }

    /// Drops some of the keys last updated before `second`. This needs no record either.
    pub fn age_versions(&mut self, second: u32) {
        self.state.versions.sweep(second, 100_000);
    }

    pub fn ticket(&self) -> Ticket {
        let uncommitted = self.journal.queued() + usize::from(self.pending.bytes > 0);
        Ticket(self.journal.committed + uncommitted as u64)
    }

    pub fn is_committed(&self, ticket: Ticket) -> bool {
        ticket.0 <= self.journal.committed
    }

    /// Whether so many records wait that no more work should be started.
    pub fn is_congested(&self) -> bool {
        self.journal.queued() > 4
    }

    /// The counts as of the last commit.
    pub fn committed_counts(&self) -> Counts {
        self.journal.counts
    }

    /// Why the last append failed, until one succeeds.
    pub fn trouble(&self) -> Option<&str> {
        self.journal.trouble.as_deref()
    }

    /// The next I/O to do. One append carries all that changed during the one before.
    pub fn poll(&mut self, now: Time) -> Option<Request> {
        if self.journal.queued() == 0 {
            self.seal();
            self.compact();
        }
        self.journal.poll(now)
    }

    pub fn handle(&mut self, now: Time, reply: Reply) -> Result<(), Fenced> {
        self.journal.handle(now, reply)
    }

    /// Takes the first and the last sequence of the ledger's stream, as they were a moment ago.
    /// Returns whether it has been purged, so that the state has to be written again.
    pub fn inspect(&mut self, first: u64, last: u64) -> bool {
        if self.journal.is_beyond(last) && self.journal.queued() == 0 {
            // An append finds out whether the stream has lost records.
            self.prove_fence();
        }
        let purged = self.journal.has_lost_its_base(first);
        if purged {
            self.rescue = Rescue::Due;
        }
        purged
    }

    /// Whether this is for now the only whole copy of the state.
    pub fn is_rescuing(&self) -> bool {
        self.rescue != Rescue::NotNeeded
    }

    pub fn next_wake(&self) -> Time {
        self.journal.next_wake()
    }

    fn changed(&mut self, bytes: usize) {
        self.pending.bytes += bytes;
        if self.pending.bytes >= self.writer.record_bytes {
            self.seal();
        }
    }

    fn seal(&mut self) {
        if self.pending.bytes == 0 {
            return;
        }
        let (mut record, mut encoded) = (
            std::mem::take(&mut self.pending.record),
            Vec::with_capacity(self.pending.bytes),
        );
        for position in self.pending.touched.drain(..) {
            if let Some(open) = self.state.open.get_mut(position) {
                let what = std::mem::take(&mut open.unwritten);
                open.write(what, &mut encoded);
            }
        }
        let repairs = self.pending.touched_repairs.drain(..);
        record
            .repairs
            .extend(repairs.filter_map(|number| self.state.repairs.get(&number).cloned()));
        self.pending.bytes = 0;
        record.set_kind(RecordKind::Change);
        record.books = Some(self.state.books.clone());
        self.history += snapshot::load_cost(self.push(record, encoded));
    }

    /// Queues one record of a snapshot. All changes so far are queued ahead of it, so that by
    /// the time it is stored it holds only what is committed.
    fn compact(&mut self) {
        match self.rescue {
            Rescue::Due => self.snapshot = None,
            Rescue::Running if self.snapshot.is_none() => self.rescue = Rescue::NotNeeded,
            _ => {}
        }
        let mut encoded = Vec::new();
        let record = match &mut self.snapshot {
            Some(snapshot) => snapshot.next(&self.state, self.writer.record_bytes, &mut encoded),
            None => {
                let worth_it = 2 * snapshot::estimate(&self.state);
                if self.rescue == Rescue::Due {
                    self.rescue = Rescue::Running;
                } else if self.history < self.writer.compact_after.max(worth_it) {
                    return;
                }
                let (snapshot, record) = Snapshot::begin(&self.state);
                self.snapshot = Some(snapshot);
                self.history = 0;
                record
            }
        };
        if record.kind() == RecordKind::SnapshotEnd {
            self.snapshot = None;
        }
        self.push(record, encoded);
    }

    /// `encoded` is more of the record's fields. Returns its size.
    fn push(&mut self, mut record: LedgerRecord, encoded: Vec<u8>) -> usize {
        record.format = LedgerRecord::FIRST;
        record.epoch = self.writer.epoch;
        record.run = self.writer.run;
        let bytes = [record.encode_to_vec(), encoded].concat();
        let size = bytes.len();
        self.journal.push(Sealed {
            bytes: bytes.into(),
            kind: record.kind(),
            counts: counts(&self.state),
        });
        size
    }
}

fn counts(state: &State) -> Counts {
    Counts {
        received: state.books.received,
        succeeded: state.books.succeeded,
        duplicate: state.books.duplicate,
        stale: state.books.stale,
        dead: state.books.dead,
        expired: state.books.expired,
        open: state.open.len() as u64
            - state
                .repairs
                .values()
                .map(RepairProgress::open)
                .sum::<u64>(),
    }
}
