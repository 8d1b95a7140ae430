//! A subscription's durable consumer: looking at it, setting it up, and adopting a team's.

mod activity;
mod adoption;
mod durable;
mod probe;
mod settings;
mod setup;

pub use self::{adoption::Adoption, durable::Consumer};
