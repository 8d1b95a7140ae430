//! Why messages wait.

use crate::{
    ledger::AppendError,
    model::{
        Time,
        reset::{Conflict, Reset},
    },
};

/// What keeps a subscription from going on. Each `String` is JetStream's own reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// A setting has changed, so that the ledger would be misread.
    SettingChanged {
        conflict: Conflict,
        old: String,
        new: String,
    },
    LedgerUnwritable(AppendError),
    /// The consumer has had acks for so many messages that the ledger takes to be unfinished.
    LedgerBehind {
        acked: u64,
        stream_keeps_them: bool,
    },

    StreamMissing,
    StreamForbidden(String),
    StreamUnreachable(String),
    StreamUnreadable(String),
    /// The stream ends before messages that it has delivered.
    StreamTooShort,
    /// The stream's sequences repeat, and ids or versions are made of sequences.
    StreamRecreated(Reset),

    ConsumerRefused(String),
    /// The consumer delivers nothing, though it has messages and there is room for them.
    ConsumerSilent,
    /// `subjects` is wider than before, on a work queue.
    SubjectsWidened,
    /// The new `subjects` leave out so many open messages, which an interest stream would delete.
    SubjectsLeaveOut(usize),
    /// `start` is not "all", on a work queue.
    StartNotAllowed,
    StartSequenceAhead(u64),
    StartTimeAhead(Time),

    DeadLetterStore(String),

    Paused,
    MaxKeys,
    MaxWaiting,
    MaxInFlight,
    NoWorkers,
    WorkersBusy,
    /// Every slot is taken by a handler that has timed out.
    WorkersHung,
}

/// A repair's request that has failed, with JetStream's reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RepairTrouble {
    Reading(String),
    Storing(String),
}
