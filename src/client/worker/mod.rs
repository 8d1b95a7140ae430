//! The worker's side of the protocol. A `Worker` gives each delivery to a `Handler`, reconnects
//! when its stream breaks, reattaches the leases that it holds, and drains when it is asked to.

mod handler;
mod leases;
mod run;
mod stream;

pub use self::{
    handler::{Handler, hand_back},
    run::{Event, Settings, Worker, WorkerError},
};
