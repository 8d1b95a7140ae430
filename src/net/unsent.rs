//! The one budget of this process for the frames that are on their way to workers.
//!
//! A frame is charged while it is in an outbox, and from when it is encoded until its last byte has
//! been written to the socket. A charge never waits and never fails. Instead, engines ask for [`room`]
//! first, and with none left serve only the workers that have nothing unread.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

pub const BUDGET: usize = 64 << 20;
/// When to ask again after finding no room.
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

/// Whether the budget is so nearly used up that an engine's next deliveries may take the rest.
pub fn is_tight() -> bool {
    room() < BUDGET / 4
}
