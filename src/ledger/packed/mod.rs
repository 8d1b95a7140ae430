//! Parked messages in a form that takes a few dozen bytes each, in memory and in records alike.

mod form;
mod messages;

pub use self::{form::Packed, messages::PackedMessages};
