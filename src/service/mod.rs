//! What operators, workers and publishers can do, whatever protocol they use.
//!
//! | Entry | For |
//! |---|---|
//! | [`Admin`] | Operators: status, settings, dead letters, repairs and the audit log |
//! | [`Workers`] | Workers' streams |
//! | [`Publisher`] | Publishers |
//! | [`Monitor`] | Probes and metrics, which need no token |
//!
//! Requests and responses are the messages of `proto::api`, and every failure is an [`Error`].
//! `api` finds out who calls, and each use case decides what that [`Caller`] may do. A call that
//! needs a subscription's owner goes through the [`Router`], which reaches other replicas through
//! [`Peers`]. So nothing here knows gRPC or HTTP.

mod admin;
mod caller;
mod delays;
pub mod error;
mod filter;
mod groups;
mod monitor;
mod paging;
mod peers;
pub mod publication;
mod publisher;
mod router;
#[cfg(test)]
mod tests;
mod workers;

pub use self::{
    admin::Admin,
    caller::{Caller, Identity},
    error::{Error, Kind},
    groups::Groups,
    monitor::Monitor,
    paging::Cursor,
    peers::{Frames, Miss, Peers},
    publisher::Publisher,
    router::Router,
    workers::Workers,
};
