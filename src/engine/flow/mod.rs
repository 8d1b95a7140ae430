//! Holds leases back: rates, breakers, deferred scopes, and the fair shares of tenants.
//!
//! A *gate* says whether one more message may start. The subscription has one, and so has each
//! tenant. Nothing here is stored, writes a delay or spends an attempt.

mod breaker;
mod bucket;
mod control;
mod gate;
mod shares;
mod turns;

pub use self::breaker::BreakerState;
pub(super) use self::{
    control::{Flow, Grant, Signal},
    turns::give_turns,
};
