//! What metrics and traces are made from.

use super::{Action, Attempt, AttemptFacts, Engine, Terms, workers::Held};
use crate::proto::{api::Counts, store::Position};

/// Since this engine started.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Tally {
    pub failed_attempts: u64,
    /// Failed attempts that another will follow.
    pub retries: u64,
}

impl Engine {
    /// Has each [`Attempt`] come with its facts.
    pub fn want_facts(&mut self) {
        self.wants_facts = true;
    }

    /// With the counts as of the last commit.
    pub fn tally(&self) -> (Tally, Counts) {
        (self.tally, self.ledger.committed_counts())
    }

    /// For a lease that is about to end, if its delivery was sent.
    pub(super) fn attempt(&self, outcome: &'static str, held: &Held, by: &Terms) -> Option<Action> {
        let (position, sent) = (held.position?, held.sent?);
        let facts = self.wants_facts.then(|| self.facts(position, by)).flatten();
        Some(Action::Observe(Attempt {
            outcome,
            sent,
            facts,
        }))
    }

    fn facts(&self, position: Position, by: &Terms) -> Option<Box<AttemptFacts>> {
        let (open, body) = (self.open(position)?, self.slots.get(position)?.body());
        let header = |name| Some(body?.header(name)?.to_owned());
        let repair = self.ledger.state().repairs.get(&position.repair);
        Some(Box::new(AttemptFacts {
            id: open.admission.id.clone(),
            subject: open.admission.subject.clone(),
            sequence: position.sequence,
            attempt: open.standing.attempts.saturating_add(1),
            worker_name: by.name.clone(),
            handler_version: by.handler_version.clone(),
            repair_id: repair.map(|repair| repair.id.clone()),
            traceparent: header("traceparent"),
            tracestate: header("tracestate"),
        }))
    }
}
