//! Takes waiting messages out of JetStream's consumer, where each one costs the server work.
//!
//! A message is *parked* once the ledger says so. JetStream then gets its ack, though it is still
//! open. Before that, something outside the ledger must be able to bring it back: on a limits stream
//! the consumer's `parked_from` (see `intake/floor.rs`), and on any other stream a *copy*.

mod copier;
mod parker;

pub(super) use self::{copier::Copier, parker::Parker};
