//! The *reserve* is storage that Ackgate fills with nothing, to give it up when all else is full.
//!
//! A full work queue frees room only by acks, and an ack needs a commit first. So a write that is
//! refused purges a little of the reserve, and tries again. `store/reserve.rs` fills it again from
//! the room that the acks then free. Its records are small, so that a publisher who keeps retrying
//! finds little of that room.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::{sync::Notify, time::Instant};

use super::{Error, Link, StreamInfo, api::Account, requests::Envelope};
use crate::model::{Quota, Spare};

/// What each record of a reserve takes in its stream.
pub const FILLER_BYTES: u64 = 512;
/// Storage counts as tight for this long after a refusal.
const TIGHT_FOR: Duration = Duration::from_secs(5);
/// The last quarter goes ever more slowly, down to one write in this time. Publishers that take all
/// the room may give up meanwhile, and then there has to be something left to start with.
const SLOWEST: Duration = Duration::from_secs(10);

/// How much of the reserve a write may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Draw {
    Nothing,
    UpperHalf,
    /// For the ledger and the registry, without which nothing moves.
    All,
}

/// The stream that is the reserve for streams with as many replicas. Tiers have separate quotas.
#[derive(Clone, Debug)]
pub struct ReserveStream {
    pub name: String,
    pub subject: String,
    pub spare: Spare,
}

impl ReserveStream {
    pub fn of(info: &StreamInfo) -> Option<Self> {
        let target = u64::try_from(info.config.max_msgs).ok()? * FILLER_BYTES;
        Some(Self {
            name: info.config.name.clone(),
            subject: info.config.subjects.first()?.clone(),
            spare: Spare {
                left: info.state.messages * FILLER_BYTES,
                target,
            },
        })
    }
}

#[derive(Default)]
struct Known {
    streams: Vec<ReserveStream>,
    /// The numbers of replicas that the ledgers of this process have.
    wanted: BTreeSet<u8>,
    account: Option<Account>,
    is_account_hidden: bool,
    refused: Option<Instant>,
}

/// What a replica knows of its storage.
#[derive(Default)]
pub struct Reserve {
    known: Mutex<Known>,
    /// Held while room is given up or taken back. It has the time at which some was last given up.
    turn: tokio::sync::Mutex<Option<Instant>>,
    /// A reserve has to be made, or room may be about to appear.
    pub wake: Notify,
}

impl Reserve {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn streams(&self) -> Vec<ReserveStream> {
        self.known().streams.clone()
    }

    pub fn set_streams(&self, streams: Vec<ReserveStream>) {
        self.known().streams = streams;
    }

    /// A ledger has so many replicas.
    pub fn want(&self, replicas: u8) {
        if self.known().wanted.insert(replicas) {
            self.wake.notify_one();
        }
    }

    pub fn wanted(&self) -> BTreeSet<u8> {
        self.known().wanted.clone()
    }

    /// `None` says that the user may not ask for it.
    pub fn set_account(&self, account: Option<Account>) {
        let mut known = self.known();
        (known.is_account_hidden, known.account) = (account.is_none(), account);
    }

    pub fn is_account_hidden(&self) -> bool {
        self.known().is_account_hidden
    }

    /// See [`Account::room`].
    pub fn room(&self, replicas: u8) -> Option<u64> {
        self.known().account.as_ref()?.room(replicas)
    }

    pub fn quotas(&self) -> Vec<Quota> {
        self.known()
            .account
            .iter()
            .flat_map(Account::quotas)
            .collect()
    }

    /// Of the reserve that is most in use.
    pub fn spare(&self) -> Spare {
        let known = self.known();
        let all = known.streams.iter().map(|stream| stream.spare);
        all.min_by_key(|spare| 1000 * spare.left / spare.target.max(1))
            .unwrap_or_default()
    }

    /// What is left, if a write has lately been refused for want of storage.
    pub fn tight(&self) -> Option<Spare> {
        let refused = self.known().refused?;
        (refused.elapsed() < TIGHT_FOR).then(|| self.spare())
    }

    /// A commit is followed by acks, which may free room.
    pub(super) fn note_write(&self) {
        if self.tight().is_some() {
            self.wake.notify_one();
        }
    }

    fn note_refusal(&self) {
        self.known().refused = Some(Instant::now());
    }

    fn change(&self, name: &str, left: impl FnOnce(Spare) -> u64) {
        if let Some(stream) = self.known().streams.iter_mut().find(|it| it.name == name) {
            stream.spare.left = left(stream.spare).min(stream.spare.target);
        }
    }
}

impl Link {
    /// Gives up twice as much before each new try. Returns the last try's result, if there was one.
    pub(super) async fn store_from_reserve(
        &self,
        envelope: &Envelope,
        size: u64,
        draw: Draw,
    ) -> Option<Result<u64, Error>> {
        let reserve = &self.site.reserve;
        reserve.note_refusal();
        if draw == Draw::Nothing {
            return None;
        }
        let mut last = reserve.turn.lock().await;
        if last.is_some_and(|last| last.elapsed() < pause(reserve.spare())) {
            return None;
        }
        let (mut bytes, mut result) = (size, None);
        loop {
            let streams = reserve.streams();
            let releases = streams
                .iter()
                .map(|stream| self.release(stream, bytes, draw));
            if !join_all(releases).await.contains(&Ok(true)) {
                return result;
            }
            *last = Some(Instant::now());
            match self.store(envelope).await {
                Err(error) if error.is_out_of_storage() => result = Some(Err(error)),
                stored => return Some(stored),
            }
            bytes *= 2;
        }
    }

    /// Returns whether it has given up anything.
    async fn release(&self, stream: &ReserveStream, bytes: u64, draw: Draw) -> Result<bool, Error> {
        let Some(info) = self.stream_info(&stream.name).await? else {
            return Ok(false);
        };
        let (records, wanted) = (info.state.messages, bytes.div_ceil(FILLER_BYTES));
        let given = match draw {
            Draw::All => wanted.min(records),
            _ if records >= wanted + stream.spare.target / FILLER_BYTES / 2 => wanted,
            _ => 0,
        };
        if given > 0 {
            self.purge_before(&stream.name, info.state.first_seq + given)
                .await?;
        }
        self.site
            .reserve
            .change(&stream.name, |_| (records - given) * FILLER_BYTES);
        Ok(given > 0)
    }

    /// Writes at most so many records into a reserve. Returns whether all have been stored.
    pub async fn refill(&self, stream: &ReserveStream, most: u64) -> bool {
        let reserve = &self.site.reserve;
        let _turn = reserve.turn.lock().await;
        // The server stores 30 bytes beside a record's subject and payload.
        let payload = Bytes::from(vec![0; FILLER_BYTES as usize - 30 - stream.subject.len()]);
        let envelope = Envelope {
            subject: stream.subject.as_str().into(),
            headers: None,
            payload,
        };
        let count = most.min((stream.spare.target - stream.spare.left) / FILLER_BYTES);
        let results = join_all((0..count).map(|_| self.store(&envelope))).await;
        let stored = results.iter().flatten().count() as u64;
        reserve.change(&stream.name, |spare| spare.left + stored * FILLER_BYTES);
        match results.iter().find_map(|result| result.as_ref().err()) {
            Some(error) if error.is_out_of_storage() => reserve.note_refusal(),
            // Another replica has filled it.
            Some(error) if error.is_full() => reserve.change(&stream.name, |spare| spare.target),
            _ => {}
        }
        stored == count
    }
}

/// How long after the last write from the reserve the next may come.
fn pause(Spare { left, target }: Spare) -> Duration {
    let used_of_last_quarter = 1.0 - 4.0 * left as f64 / target.max(1) as f64;
    SLOWEST.mul_f64(used_of_last_quarter.max(0.0))
}
