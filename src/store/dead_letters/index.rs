//! Follows a dead-letter stream, to know what the server's state does not say: which records are
//! tombstones, and where letters have been copied to.
//!
//! It takes about 50 bytes for each tombstone and each copy that the stream holds.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use siphasher::sip128::SipHasher13;
use tokio::time::Instant;

use super::subjects::is_letter;
use crate::{
    model::Time,
    nats::{Error, Raw, StreamInfo},
    proto::store::DeadLetter,
    store::records::{Layout, Records, is_tombstone},
};

const BATCH: usize = 256;

/// What is known of one tombstone.
#[derive(Clone, Copy)]
struct Marker {
    place: u64,
    bytes: u32,
    is_letter: bool,
}

/// The sums over all tombstones.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub records: u64,
    pub letters: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub(super) struct Index {
    /// When the stream that it follows was made.
    created: Time,
    first: u64,
    next: u64,
    /// By the hash of their subjects.
    tombstones: HashMap<u128, Marker>,
    totals: Totals,
    /// From each former place of a letter to its latest copy.
    moves: BTreeMap<u64, u64>,
}

impl Totals {
    fn count(&mut self, marker: Marker, sign: i64) {
        let add = |total: &mut u64, n: i64| *total = total.saturating_add_signed(sign * n);
        add(&mut self.records, 1);
        add(&mut self.letters, marker.is_letter.into());
        add(&mut self.bytes, marker.bytes.into());
    }
}

impl Index {
    /// Too low, while it has not caught up.
    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn tombstones_up_to(&self, last: u64) -> u64 {
        let markers = self.tombstones.values();
        markers.filter(|marker| marker.place <= last).count() as u64
    }

    /// The first letters that were at these places, with the places of their copies after `last`.
    pub fn moves(&self, places: Range<u64>, last: u64) -> Vec<(u64, u64)> {
        let moves = self.moves.range(places).map(|(&from, &to)| (from, to));
        moves.filter(|&(_, to)| to > last).take(BATCH).collect()
    }

    /// Reads up to the end that `info` shows, or until the deadline. Returns whether it got there.
    pub async fn catch_up(
        &mut self,
        records: &Records,
        layout: &Layout,
        info: &StreamInfo,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let state = &info.state;
        if info.created != self.created || self.next > state.last_seq + 1 {
            *self = Self {
                created: info.created,
                ..Self::default()
            };
        }
        self.forget_before(state.first_seq);
        let Some((_, floor)) = layout.floor else {
            return Ok(true);
        };
        self.next = self.next.max(floor.first_tombstone).max(state.first_seq);
        while self.next <= state.last_seq && Instant::now() < deadline {
            let stretch = records.read_all(self.next, state.last_seq, BATCH).await?;
            for (_, raw) in &stretch.items {
                self.note(records, layout, raw)?;
            }
            self.next = stretch.next.min(state.last_seq + 1);
        }
        Ok(self.next > state.last_seq)
    }

    fn note(&mut self, records: &Records, layout: &Layout, raw: &Raw) -> Result<(), Error> {
        let subject = SipHasher13::new().hash(raw.subject.as_bytes()).as_u128();
        if let Some(replaced) = self.tombstones.remove(&subject) {
            self.totals.count(replaced, -1);
        }
        let (place, is_letter) = (raw.sequence, is_letter(layout, raw));
        if is_tombstone(raw) {
            let marker = Marker {
                place,
                bytes: raw.stored_bytes() as u32,
                is_letter,
            };
            self.tombstones.insert(subject, marker);
            self.totals.count(marker, 1);
        } else if is_letter {
            let former = records.decode::<DeadLetter>(raw)?.former_places;
            self.moves
                .extend(former.into_iter().map(|from| (from, place)));
        }
        Ok(())
    }

    fn forget_before(&mut self, first: u64) {
        if std::mem::replace(&mut self.first, first) < first {
            let gone = self.tombstones.extract_if(|_, marker| marker.place < first);
            gone.for_each(|(_, marker)| self.totals.count(marker, -1));
            self.moves.retain(|_, to| *to >= first);
        }
    }
}
