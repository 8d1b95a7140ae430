//! Keeps a dead-letter stream from filling with tombstones.
//!
//! Removing one tombstone could bring its record back. So they go only as a prefix of the stream,
//! in three steps: live records are copied forward, in their order; a floor is stored, below which
//! no reader looks; and the stream is purged up to the floor, again if records come back.
//!
//! A stream with a `max_age` needs none of this, since its tombstones age out.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tokio::time::Instant;

use super::{DeadLetters, subjects::is_letter};
use crate::{
    nats::{Error, Raw},
    proto::store::DeadLetter,
    store::records::{FLOOR, LAYOUT_KEPT_FOR, Layout, is_tombstone},
};

/// Every reader has seen a new floor by the next pass.
const PASS_EVERY: Duration = LAYOUT_KEPT_FOR.saturating_mul(5);
/// They are collected once there are this many, and no fewer than live records. So a removal costs
/// at most one copy.
const MIN_TOMBSTONES: u64 = 1000;
/// A listing or a redrive that outlasts this many collections misses the letters that were copied.
/// A redrive itself causes one each time that it halves the store.
const FORMER_PLACES_KEPT: usize = 32;
const BATCH: usize = 256;
/// How long the index is held at a time.
const SLICE: Duration = Duration::from_millis(100);

pub struct Collector {
    store: DeadLetters,
    /// The stream's end at the last pass. Later tombstones stay, so that they still stop a write
    /// of their letter that is being repeated.
    settled: Option<u64>,
    /// The floor at the last pass.
    floor: u64,
}

impl Collector {
    pub async fn run(store: DeadLetters) {
        let mut collector = Self {
            store,
            settled: None,
            floor: 0,
        };
        loop {
            if let Err(error) = collector.pass().await {
                let stream = &collector.store.records.stream;
                tracing::debug!(stream, %error, "tombstones stay until the next pass");
            }
            tokio::time::sleep(PASS_EVERY).await;
        }
    }

    async fn pass(&mut self) -> Result<(), Error> {
        let (records, settled) = (&self.store.records, self.settled.take());
        let (info, layout, tombstones, old) = loop {
            let mut index = self.store.shared.index.lock().await;
            let Some((info, layout)) = records.look().await? else {
                return Ok(());
            };
            if (index.catch_up(records, &layout, &info, Instant::now() + SLICE)).await? {
                let old = index.tombstones_up_to(settled.unwrap_or(0));
                break (info, layout, index.totals().records, old);
            }
        };
        let (Some((_, floor)), state) = (layout.floor, &info.state) else {
            return Ok(());
        };
        self.settled = Some(state.last_seq);
        let is_known = std::mem::replace(&mut self.floor, floor.floor) == floor.floor;
        if state.first_seq < floor.floor {
            return match is_known {
                true => {
                    records
                        .link
                        .purge_before(&records.stream, floor.floor)
                        .await
                }
                false => Ok(()),
            };
        }
        let live = state.messages.saturating_sub(tombstones);
        let is_worth_it = info.config.max_age == 0 && old >= MIN_TOMBSTONES.max(live);
        match settled {
            Some(settled) if is_worth_it || floor.moving => {
                self.floor = self.collect(&layout, settled, state.last_seq).await?;
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Returns the new floor, which is just after `settled`.
    async fn collect(&self, layout: &Layout, settled: u64, last: u64) -> Result<u64, Error> {
        let store = &self.store;
        store.change_floor(|floor| floor.moving = true).await?;
        if self.has_live(layout, settled).await? {
            // All of them, or the older ones would come to stand behind the newer.
            self.copy_forward(layout, last).await?;
            if self.has_live(layout, settled).await? {
                return Err(Error::other("a record has not been copied"));
            }
        }
        let last_copy = store.last_place().await?;
        let raise = store.change_floor(|floor| {
            floor.floor = floor.floor.max(settled + 1);
            (floor.moving, floor.last_copy) = (false, last_copy);
        });
        raise.await.map(|()| settled + 1)
    }

    async fn has_live(&self, layout: &Layout, last: u64) -> Result<bool, Error> {
        let mut next = layout.first_place();
        while next <= last {
            let stretch = self.store.records.read_all(next, last, BATCH).await?;
            if stretch.items.iter().any(|(_, raw)| is_live(layout, raw)) {
                return Ok(true);
            }
            next = stretch.next;
        }
        Ok(false)
    }

    async fn copy_forward(&self, layout: &Layout, last: u64) -> Result<(), Error> {
        let (records, mut next) = (&self.store.records, layout.first_place());
        while next <= last {
            let stretch = records.read_all(next, last, BATCH).await?;
            let live = stretch
                .items
                .into_iter()
                .filter(|(_, raw)| is_live(layout, raw));
            let copies: Vec<_> = live.map(|(_, raw)| self.copy(layout, raw)).collect();
            let copies = stream::iter(copies).buffered(records.link.window());
            copies.try_collect::<()>().await?;
            next = stretch.next;
        }
        Ok(())
    }

    /// A record that has been replaced meanwhile needs no copy.
    async fn copy(&self, layout: &Layout, mut raw: Raw) -> Result<(), Error> {
        let records = &self.store.records;
        if is_letter(layout, &raw) {
            let mut letter: DeadLetter = records.decode(&raw)?;
            let former = &mut letter.former_places;
            former.push(raw.sequence);
            former.drain(..former.len().saturating_sub(FORMER_PLACES_KEPT));
            raw.payload = letter.encode_to_vec().into();
        }
        let copied = records
            .link
            .publish_if(records.write_to(raw.subject, raw.payload), raw.sequence);
        copied.await.map(drop)
    }
}

fn is_live(layout: &Layout, raw: &Raw) -> bool {
    !is_tombstone(raw) && raw.subject != layout.subject(FLOOR)
}
