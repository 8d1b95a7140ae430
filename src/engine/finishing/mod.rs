//! The durable work before a message closes: its dead letter, or its row in a repair's report.

mod dead_letters;
mod holds;
mod report;
#[cfg(test)]
mod tests;

pub(super) use self::{dead_letters::DeadLetters, holds::HoldWatch, report::Report};
