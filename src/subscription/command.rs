//! The changes that may be made to a running engine from outside.
//!
//! A command that changes the ledger is answered only once its change is committed. A dry run
//! changes nothing, and is answered at once.

use super::query::{Reply, send};
use crate::{
    engine::{Engine, Forget, Forgotten, Selected},
    proto::{
        api::{ResetResponse, RetryResponse, SkipResponse, selection::By},
        store::RepairProgress,
    },
    translate,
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
            } => answer(reply, forget(engine, &what, dry_run), dry_run),
            Self::Retry { by, dry_run, reply } => {
                answer(reply, retry(engine, by, dry_run), dry_run)
            }
            Self::Skip {
                by,
                reason,
                dry_run,
                reply,
            } => answer(reply, skip(engine, by, &reason, dry_run), dry_run),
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

fn forget(engine: &mut Engine, what: &Forget, dry_run: bool) -> ResetResponse {
    let Forgotten { ids, keys, open } = engine.forget(what, dry_run);
    ResetResponse {
        ids,
        keys,
        open,
        ..ResetResponse::default()
    }
}

fn retry(engine: &mut Engine, by: By, dry_run: bool) -> RetryResponse {
    let selected = translate::selection(by).map(|selection| engine.retry(&selection, dry_run));
    let Selected {
        messages,
        embargoed,
    } = selected.unwrap_or_default();
    RetryResponse {
        retried: messages,
        embargoed,
    }
}

fn skip(engine: &mut Engine, by: By, reason: &str, dry_run: bool) -> SkipResponse {
    let selected = translate::selection(by).map(|these| engine.skip(&these, reason, dry_run));
    let Selected {
        messages,
        embargoed,
    } = selected.unwrap_or_default();
    SkipResponse {
        skipped: messages,
        embargoed,
    }
}

fn room_for(engine: &Engine, number: u64) -> RepairRoom {
    match engine.queries().repair(number) {
        Some(_) => RepairRoom::Running,
        None if engine.queries().has_room_for_repair() => RepairRoom::Free,
        None => RepairRoom::Full,
    }
}

fn answer<T: Send + 'static>(reply: Reply<T>, answer: T, dry_run: bool) -> Option<OnCommit> {
    if dry_run {
        at_once(reply, answer)
    } else {
        on_commit(reply, answer)
    }
}

fn at_once<T>(reply: Reply<T>, answer: T) -> Option<OnCommit> {
    send(reply, answer);
    None
}

fn on_commit<T: Send + 'static>(reply: Reply<T>, answer: T) -> Option<OnCommit> {
    Some(Box::new(|| send(reply, answer)))
}
