//! The task that owns one subscription: it loads the ledger, and drives an engine with real I/O.

mod clock;
mod driver;
mod handle;
mod log;
mod outbox;
mod requests;
mod task;

pub use self::{
    clock::wall_clock,
    handle::{Assignment, Attachment, Handle, Unavailable},
    outbox::{Inbox, Parting},
};
