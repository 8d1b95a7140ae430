//! Carries the engine's notices to one worker's stream, in frames that it accepts.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::Context,
};

use futures_util::task::AtomicWaker;
use prost::Message;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::{
    engine::{Farewell, Notice},
    net::unsent::Charge,
    proto::api::WorkResponse,
    translate,
};

/// A frame is cut here, so that a worker can start on the first of many deliveries.
pub(super) const FRAME_BYTES: usize = 256 << 10;
/// A worker that has more than this unread is *clogged*, and is granted no lease.
const CLOGGED_BYTES: usize = 2 << 20;
/// What may wait unread besides deliveries.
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

/// A frame comes with how much of it is not deliveries.
type Item = Result<(WorkResponse, usize, Charge), Parting>;

/// What has been put in the outbox, and not taken from the inbox.
#[derive(Default)]
struct Unread {
    bytes: AtomicUsize,
    /// The part of `bytes` that is not deliveries.
    control: AtomicUsize,
    /// Waits for the worker to be clogged no more.
    driver: AtomicWaker,
}

pub(super) struct Outbox {
    sender: mpsc::UnboundedSender<Item>,
    unread: Arc<Unread>,
    max_frame: usize,
    frame: WorkResponse,
    bytes: usize,
    /// The part of `bytes` that is not deliveries.
    control: usize,
}

pub struct Inbox {
    receiver: mpsc::UnboundedReceiver<Item>,
    unread: Arc<Unread>,
    given_up: Pin<Box<WaitForCancellationFutureOwned>>,
}

/// `given_up` ends the inbox of an engine that is stuck, and so cannot drop its outbox.
pub(super) fn channel(max_frame: usize, given_up: CancellationToken) -> (Outbox, Inbox) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let unread = Arc::<Unread>::default();
    let outbox = Outbox {
        sender,
        unread: unread.clone(),
        max_frame: max_frame.min(FRAME_BYTES),
        frame: WorkResponse::default(),
        bytes: 0,
        control: 0,
    };
    let given_up = Box::pin(given_up.cancelled_owned());
    (
        outbox,
        Inbox {
            receiver,
            unread,
            given_up,
        },
    )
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
            let control = std::mem::take(&mut self.control) + size_of::<Item>();
            let charge = Charge::new(std::mem::take(&mut self.bytes) + size_of::<Item>());
            self.unread.control.fetch_add(control, Ordering::Relaxed);
            self.unread
                .bytes
                .fetch_add(charge.bytes(), Ordering::Relaxed);
            // If the stream is gone, its `Left` is on the way.
            let _ = self
                .sender
                .send(Ok((std::mem::take(&mut self.frame), control, charge)));
        }
    }

    pub fn is_overfull(&self) -> bool {
        self.unread.control.load(Ordering::Relaxed) > UNREAD_BYTES
    }

    pub fn has_unread(&self) -> bool {
        self.unread.bytes.load(Ordering::Relaxed) > 0
    }

    pub fn is_clogged(&self) -> bool {
        self.unread.bytes.load(Ordering::Relaxed) > CLOGGED_BYTES
    }

    /// If it is, the task is woken when that may have changed.
    pub fn is_still_clogged(&self, cx: &Context<'_>) -> bool {
        self.unread.driver.register(cx.waker());
        self.is_clogged()
    }

    pub fn end(&mut self, parting: Parting) {
        self.flush();
        let _ = self.sender.send(Err(parting));
    }
}

impl Inbox {
    pub async fn next(&mut self) -> Result<WorkResponse, Parting> {
        let item = tokio::select! {
            biased;
            item = self.receiver.recv() => item,
            () = &mut self.given_up => None,
        };
        let (frame, control, charge) = item.ok_or(Parting::OwnerGone)??;
        self.unread.control.fetch_sub(control, Ordering::Relaxed);
        if self
            .unread
            .bytes
            .fetch_sub(charge.bytes(), Ordering::Relaxed)
            > CLOGGED_BYTES
        {
            self.unread.driver.wake();
        }
        Ok(frame)
    }
}
