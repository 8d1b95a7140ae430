//! What the engine asks of the store of copies, and the answers.

use std::ops::RangeInclusive;

use crate::{ledger::KnownCopies, model::Message, proto::store::Position};

/// There is one at a time. Each is about the store and the records that `known` names.
#[derive(Debug)]
pub struct CopyRequest {
    pub known: KnownCopies,
    /// Open messages have copies in it, so a store that is missing must not be made anew.
    pub is_in_use: bool,
    pub task: CopyTask,
}

#[derive(Debug)]
pub enum CopyTask {
    /// Read on after the known records, or from the first if the store is another.
    Read,
    /// Store these messages. A body that is missing is read from the source. The store is made if
    /// there is none, but nothing is written to one that has any record beyond the known ones.
    Write(Vec<(Position, Option<Message>)>),
    /// Remove whichever of these records exist, unless the store is another.
    Remove(Vec<RangeInclusive<u64>>),
}

#[derive(Debug)]
pub enum CopyReply {
    Read(FoundCopies),
    Written(WrittenCopies),
    Removed,
    /// Nothing has been done, because the store is not as it is known.
    OutOfStep,
    Failed(String),
}

#[derive(Debug, Default)]
pub struct FoundCopies {
    pub copies: Vec<FoundCopy>,
    /// How far the reading has come.
    pub known: KnownCopies,
    pub has_more: bool,
}

#[derive(Debug)]
pub struct FoundCopy {
    pub record: u64,
    pub message: Message,
    /// It is not of the subscription's stream, but of one with another name.
    pub is_stranger: bool,
}

#[derive(Debug, Default)]
pub struct WrittenCopies {
    /// Each with its record.
    pub stored: Vec<(Position, u64)>,
    /// These are too large for a record, or their stream has them no more.
    pub unfit: Vec<Position>,
    /// The store's last record.
    pub last: u64,
    /// Why the other messages have not been stored.
    pub trouble: Option<String>,
}

/// Where a parked message's body is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParkedBody {
    pub position: Position,
    /// The record that has its copy. Zero if its stream has it.
    pub copy: u64,
}
