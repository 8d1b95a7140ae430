//! The one budget of this process for the frames that are on their way to workers.
//!
//! A frame is charged from when it is put in an outbox, or comes from another replica, until its last
//! byte has been written to the worker's socket. A charge never waits and never fails. Instead, those
//! who bring in more payloads ask for [`room`] first.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

pub const BUDGET: usize = 64 << 20;
/// When to ask again after finding no room. That is rare, and does not last.
pub const ASK_AGAIN: Duration = Duration::from_millis(10);

static USED: AtomicUsize = AtomicUsize::new(0);

/// Takes bytes of the budget until it is dropped.
pub struct Charge(usize);

impl Charge {
    pub fn new(bytes: usize) -> Self {
        USED.fetch_add(bytes, Ordering::Relaxed);
        Self(bytes)
    }

    pub fn bytes(&self) -> usize {
        self.0
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        USED.fetch_sub(self.0, Ordering::Relaxed);
    }
}

pub fn room() -> usize {
    BUDGET.saturating_sub(USED.load(Ordering::Relaxed))
}

/// Whether the budget is so nearly used up that those who hold it and do not read must go.
pub fn is_tight() -> bool {
    room() < BUDGET / 4
}

pub async fn until_room() {
    while room() == 0 {
        tokio::time::sleep(ASK_AGAIN).await;
    }
}
