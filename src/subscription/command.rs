//! The changes that may be made to a running engine from outside.
//!
//! A command that changes the ledger is answered only once its change is committed. A dry run
//! changes nothing, and is answered at once.

use super::query::{Reply, send};
use crate::{
    engine::{Engine, Forget},
    proto::{
        api::{ResetResponse, RetryResponse, SkipResponse, selection::By},
        store::RepairProgress,
    },
};

pub enum Command {
    /// Gives the engine a fresher count of the consumer's backlog.
    SetBacklog(u64),
    /// Lets a subscription go on although its ledger is behind its consumer. Is answered at once.
    AcceptLag(Reply<()>),
    /// Forgets done ids or recorded versions.
    Forget {
        what: Forget,
        dry_run: bool,
        reply: Reply<ResetResponse>,
    },
    /// Makes delayed messages due now.
    Retry {
        by: By,
        dry_run: bool,
        reply: Reply<RetryResponse>,
    },
    /// Dead-letters messages that are not running.
    Skip {
        by: By,
        reason: String,
        dry_run: bool,
        reply: Reply<SkipResponse>,
    },
    /// Says whether a repair could start. It changes nothing, but is answered only after the next
    /// commit, so a repair that it reports as running is in the ledger.
    PrepareRepair {
        number: u64,
        reply: Reply<RepairRoom>,
    },
    /// Answers whether the repair runs now, which it does not if too many others do.
    StartRepair {
        progress: RepairProgress,
        reply: Reply<bool>,
    },
    CancelRepair {
        number: u64,
        reply: Reply<()>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepairRoom {
    /// The repair runs already.
    Running,
    Free,
    /// Too many other repairs run.
    Full,
}

/// Sends an answer that had to wait for its commit.
pub(super) type OnCommit = Box<dyn FnOnce() + Send>;

impl Command {
    /// Returns the answer, if it has to wait for a commit.
    pub(super) fn run(self, engine: &mut Engine) -> Option<OnCommit> {
        match self {
            Self::SetBacklog(backlog) => {
                engine.set_backlog(backlog);
                None
            }
            Self::AcceptLag(reply) => {
                engine.accept_lag();
                at_once(reply, ())
            }
            Self::Forget {
                what,
                dry_run,
                reply,
            } => match dry_run {
                true => at_once(reply, engine.count(&what)),
                false => on_commit(reply, engine.forget(&what)),
            },
            Self::Retry { by, dry_run, reply } => match dry_run {
                true => at_once(reply, engine.retry(&by, true)),
                false => on_commit(reply, engine.retry(&by, false)),
            },
            Self::Skip {
                by,
                reason,
                dry_run,
                reply,
            } => match dry_run {
                true => at_once(reply, engine.give_up(&by, &reason, true)),
                false => on_commit(reply, engine.give_up(&by, &reason, false)),
            },
            Self::PrepareRepair { number, reply } => on_commit(reply, room_for(engine, number)),
            Self::StartRepair { progress, reply } => {
                on_commit(reply, engine.start_repair(progress))
            }
            Self::CancelRepair { number, reply } => {
                engine.cancel_repair(number);
                on_commit(reply, ())
            }
        }
    }
}

fn room_for(engine: &Engine, number: u64) -> RepairRoom {
    match engine.repair(number) {
        Some(_) => RepairRoom::Running,
        None if engine.has_room_for_repair() => RepairRoom::Free,
        None => RepairRoom::Full,
    }
}

fn at_once<T>(reply: Reply<T>, answer: T) -> Option<OnCommit> {
    send(reply, answer);
    None
}

fn on_commit<T: Send + 'static>(reply: Reply<T>, answer: T) -> Option<OnCommit> {
    Some(Box::new(|| send(reply, answer)))
}
