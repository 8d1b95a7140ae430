//! What operators do to waiting messages: run them now, or give them up.

use super::{Engine, slots::Stage};
use crate::proto::{
    api::{RetryResponse, selection::By},
    store::{Cause, Position},
};

impl Engine {
    fn select(&self, by: &By) -> Vec<(Position, Stage)> {
        let open = self.ledger.state().open.iter();
        let chosen = open.filter_map(|(&position, open)| {
            let stage = self.slots.stage(position)?;
            let is_chosen = match (stage, by) {
                (Stage::Leased(..) | Stage::Doomed, _) => false,
                (_, By::Id(id)) => open.admission.id == *id,
                (_, By::Key(key)) => open.admission.key.as_ref() == Some(key),
                (Stage::Ready | Stage::Unread | Stage::Reading, By::All(_)) => false,
                (_, &By::All(all)) => all,
            };
            is_chosen.then_some((position, stage))
        });
        chosen.collect()
    }

    /// An embargo is the publisher's word, so it ends early only for a message that is named.
    pub fn retry(&mut self, by: &By, dry_run: bool) -> RetryResponse {
        let mut counted = RetryResponse::default();
        for (position, stage) in self.select(by) {
            if !matches!(stage, Stage::Delayed(_)) {
                continue;
            }
            if matches!(by, By::All(_))
                && self.open(position).is_some_and(|open| open.is_embargoed())
            {
                counted.embargoed += 1;
                continue;
            }
            counted.retried += 1;
            if !dry_run {
                self.ledger.update(position, |standing| standing.due = 0);
                self.advance(position);
            }
        }
        counted
    }

    /// Returns how many it makes dead letters.
    pub fn give_up(&mut self, by: &By, reason: &str, dry_run: bool) -> u64 {
        let chosen = self.select(by);
        for &(position, _) in chosen.iter().filter(|_| !dry_run) {
            self.doom(position, Cause::Skipped, reason);
        }
        chosen.len() as u64
    }
}
