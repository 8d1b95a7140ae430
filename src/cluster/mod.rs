//! The registry of subscriptions and replicas, and who owns what.
//!
//! A claim only decides who should run a subscription. What keeps two owners from both acting is
//! the ledger's fence.

mod changes;
mod gate;
mod ownership;
mod plan;
mod presence;
mod provision;
mod registry;
mod replica;
mod restore;
mod sites;
mod spread;

pub use self::{
    plan::{Manager, Plan},
    registry::RegistryError,
    replica::{Replica, Route, host_name},
};
