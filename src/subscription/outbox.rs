//! Carries the engine's notices to one worker's stream, in frames that it accepts.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use prost::Message;
use tokio::sync::mpsc;

use crate::{
    engine::{Farewell, Notice},
    proto::api::WorkResponse,
    translate,
};

/// A frame is cut here, so that a worker can start on the first of many deliveries.
const FRAME_BYTES: usize = 256 << 10;
/// What may wait unread besides deliveries, which the worker's own limits bound.
const UNREAD_BYTES: usize = 16 << 20;

/// Why a stream gets no more frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parting {
    Said(Farewell),
    /// The worker goes on sending but does not read.
    NotReading,
    /// This replica no longer runs the subscription.
    OwnerGone,
}

type Item = Result<(WorkResponse, usize), Parting>;

pub(super) struct Outbox {
    sender: mpsc::UnboundedSender<Item>,
    unread: Arc<AtomicUsize>,
    max_frame: usize,
    frame: WorkResponse,
    bytes: usize,
    /// The part of `bytes` that is not deliveries.
    control: usize,
}

pub struct Inbox {
    receiver: mpsc::UnboundedReceiver<Item>,
    unread: Arc<AtomicUsize>,
}

pub(super) fn channel(max_frame: usize) -> (Outbox, Inbox) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let unread = Arc::<AtomicUsize>::default();
    let outbox = Outbox {
        sender,
        unread: unread.clone(),
        max_frame: max_frame.min(FRAME_BYTES),
        frame: WorkResponse::default(),
        bytes: 0,
        control: 0,
    };
    (outbox, Inbox { receiver, unread })
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn push(&mut self, notice: Notice) {
        match notice {
            Notice::Delivery(delivery) => {
                self.make_room(delivery.len());
                self.frame.deliveries.push(delivery);
            }
            Notice::Recorded(lease) => {
                self.control += self.make_room(lease.len());
                self.frame.recorded.push(lease);
            }
            Notice::Revoked(lease, reason) => {
                let revocation = translate::revocation(lease, reason);
                self.control += self.make_room(revocation.encoded_len());
                self.frame.revoked.push(revocation);
            }
            Notice::Limit(limit) => {
                self.control += self.make_room(size_of::<u32>());
                self.frame.max_in_flight = Some(limit);
                // A delivery under a later limit must not come in the same frame.
                self.flush();
            }
            Notice::End(farewell) => self.end(Parting::Said(farewell)),
        }
    }

    /// Returns what an item of this length takes in a frame.
    fn make_room(&mut self, length: usize) -> usize {
        let size = 1 + prost::length_delimiter_len(length) + length;
        if self.bytes + size > self.max_frame {
            self.flush();
        }
        self.bytes += size;
        size
    }

    pub fn flush(&mut self) {
        if !self.is_empty() {
            let cost = std::mem::take(&mut self.control) + size_of::<Item>();
            self.bytes = 0;
            self.unread.fetch_add(cost, Ordering::Relaxed);
            // If the stream is gone, its `Left` is on the way.
            let _ = self
                .sender
                .send(Ok((std::mem::take(&mut self.frame), cost)));
        }
    }

    pub fn is_overfull(&self) -> bool {
        self.unread.load(Ordering::Relaxed) > UNREAD_BYTES
    }

    pub fn end(&mut self, parting: Parting) {
        self.flush();
        let _ = self.sender.send(Err(parting));
    }
}

impl Inbox {
    pub async fn next(&mut self) -> Result<WorkResponse, Parting> {
        let (frame, cost) = self.receiver.recv().await.ok_or(Parting::OwnerGone)??;
        self.unread.fetch_sub(cost, Ordering::Relaxed);
        Ok(frame)
    }
}
