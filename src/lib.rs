//! The inside of the `ackgate` binary. It is a library only so that the simulator can
//! reach it, and may change in any release. `docs/architecture.md` is its map.

#![doc(hidden)]

pub mod cli;
mod cluster;
mod config;
pub mod engine;
mod grpc;
mod http;
mod jetstream;
mod json;
pub mod ledger;
mod net;
pub mod policy;
pub mod proto;
mod repair;
mod subscription;
mod telemetry;
