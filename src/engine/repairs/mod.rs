//! Repairs: a second source of messages, beside the consumer. Once admitted, a repair's message
//! goes the way of all others, and then leaves through its repair's report.

mod candidate;
mod running;
#[cfg(test)]
mod tests;

pub use self::{candidate::Plan, running::MAX_REPAIRS};
pub(super) use self::{candidate::plan, running::Repairs};
