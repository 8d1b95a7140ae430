//! Writes an engine's notes to the log, at a limited rate. A worker's reason may quote a payload,
//! so it is never among them.

use std::{
    collections::HashMap,
    mem::{Discriminant, discriminant},
};

use tracing::{info, warn};

use crate::{engine::Note, model::Time, translate::Blocker};

/// Of each kind of note, for each subscription.
const LINES_PER_SECOND: u32 = 10;

#[derive(Default)]
struct Budget {
    second: u32,
    used: u32,
    /// Lines left out since the last one written.
    omitted: u64,
}

#[derive(Default)]
pub(super) struct Log {
    subscription: String,
    budgets: HashMap<Discriminant<Note>, Budget>,
    trouble: Option<Blocker>,
}

impl Log {
    pub fn new(subscription: &str) -> Self {
        Self {
            subscription: subscription.to_owned(),
            ..Self::default()
        }
    }

    pub fn note(&mut self, now: Time, note: Note) {
        let budget = self.budgets.entry(discriminant(&note)).or_default();
        if budget.second != now.second() {
            (budget.second, budget.used) = (now.second(), 0);
        }
        if budget.used == LINES_PER_SECOND {
            budget.omitted += 1;
            return;
        }
        budget.used += 1;
        let omitted = Some(std::mem::take(&mut budget.omitted)).filter(|&n| n > 0);
        let subscription = &self.subscription;
        match note {
            Note::Skipped {
                stale,
                id,
                sequence,
                version,
                recorded,
            } => {
                let what = if stale {
                    "a stale version"
                } else {
                    "a duplicate"
                };
                info!(
                    subscription,
                    id,
                    sequence,
                    version,
                    recorded_version = recorded,
                    omitted,
                    "skipped {what}"
                );
            }
            Note::Dead {
                id,
                sequence,
                cause,
            } => {
                warn!(
                    subscription,
                    id,
                    sequence,
                    cause = cause.name(),
                    omitted,
                    "stored a dead letter"
                );
            }
            Note::WorkerLost { name, leases } => warn!(
                subscription,
                worker = name,
                leases,
                omitted,
                "lost a worker"
            ),
            Note::Missed(messages) => {
                warn!(
                    subscription,
                    messages, omitted, "the stream has removed messages before they were admitted"
                )
            }
            Note::LedgerPurged => {
                warn!(subscription, "the ledger has been purged; writing it again")
            }
            Note::LedgerBehind { acked } => warn!(
                subscription,
                acked,
                "the ledger is behind the consumer, so messages that were acked may run again"
            ),
            Note::StreamRecreated { open } => {
                warn!(
                    subscription,
                    expired = open,
                    "the stream was recreated or restored, or has lost its newest messages"
                );
            }
        }
    }

    /// Logs when trouble begins, changes its kind, or ends.
    pub fn trouble(&mut self, trouble: Option<Blocker>) {
        let cause = |trouble: &Option<Blocker>| trouble.as_ref().map(|blocker| blocker.cause);
        let subscription = &self.subscription;
        match &trouble {
            _ if cause(&trouble) == cause(&self.trouble) => {}
            Some(Blocker { cause, detail }) => {
                warn!(subscription, blocked_by = cause.name(), detail, "blocked")
            }
            None => info!(subscription, "no longer blocked"),
        }
        self.trouble = trouble;
    }
}
