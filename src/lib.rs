//! The inside of the `ackgate` binary. It is a library only so that the simulator and the
//! fuzzers can reach it, and may change in any release.
//! `docs/architecture.md` is its map.

#![doc(hidden)]

mod api;
pub mod cli;
mod cluster;
pub mod config;
pub mod engine;
pub mod jetstream;
mod json;
pub mod ledger;
pub mod model;
mod net;
pub mod proto;
mod repair;
mod subscription;
mod telemetry;

pub use self::{api::grpc::Cursor, repair::RepairId};
