//! Leases, the workers that hold them, and all that starts or ends one.

mod dispatch;
mod health;
mod holders;
mod losses;
mod outcomes;
mod sessions;
#[cfg(test)]
mod tests;
mod worker;

pub use self::outcomes::{FAILURES_KEPT, Tally};
pub(super) use self::{
    dispatch::Dispatcher,
    holders::{Credit, Leases, Stage as LeaseStage},
    outcomes::Outcomes,
    sessions::Sessions,
};
