//! One entry for each open message, which says where the message is on its way.

mod entries;
mod entry;
mod index;
#[cfg(test)]
mod tests;

pub(super) use self::{
    entries::Table,
    entry::{Entry, Finishing, Phase, Wait},
};
