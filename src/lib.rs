//! The inside of the `ackgate` binary. It is a library only so that the simulator and the
//! fuzzers can reach it, and may change in any release.
//! `docs/architecture.md` is its map.

#![doc(hidden)]

pub mod cli;
mod cluster;
pub mod config;
pub mod engine;
mod grpc;
mod http;
pub mod jetstream;
mod json;
pub mod ledger;
mod net;
pub mod policy;
pub mod proto;
mod repair;
mod subscription;
mod telemetry;

pub use self::{grpc::Cursor, repair::RepairId};
