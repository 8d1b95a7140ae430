//! Who may start next: due times, the locks of keys and ids, and the limit on keys.

mod locks;
mod operator;
mod placement;
mod schedule;
#[cfg(test)]
mod tests;

pub use self::{
    locks::Lock,
    operator::{Selected, Selection},
};
pub(super) use self::{
    operator::{retry, skip},
    schedule::Scheduler,
};
