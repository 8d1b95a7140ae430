//! What a subscription has been told to do, and the values those rules speak of. Pure.

mod backoff;
pub mod clock;
pub mod identity;
mod json;
mod message;
mod names;
mod policy;
mod repair_id;
pub mod reset;
mod selector;
pub mod subjects;
pub mod text;
pub mod time;

pub use backoff::Backoff;
pub use message::{ID_HEADER, Message, NOT_BEFORE_HEADER};
pub use names::{Names, is_name};
pub use policy::{DeadLetterPolicy, Policy, Start};
pub use repair_id::RepairId;
pub use selector::{Selector, Unusable};
pub use time::Time;
