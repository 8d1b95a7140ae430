//! What operators do to waiting messages: run them now, or give them up.

use super::{Engine, slots::Stage};
use crate::proto::{
    api::{RetryResponse, SkipResponse, selection::By},
    store::{Cause, Position},
};

impl Engine {
    /// Also returns how many it has left out: an embargo is the publisher's word, so it is
    /// overruled only for a message that is named.
    fn select(&self, by: &By, may_change: impl Fn(Stage) -> bool) -> (Vec<Position>, u64) {
        let (mut chosen, mut embargoed) = (Vec::new(), 0);
        for (&position, open) in self.ledger.state().open.range(..) {
            let Some(stage) = self
                .slots
                .stage(position)
                .filter(|&stage| may_change(stage))
            else {
                continue;
            };
            match (by, stage) {
                (By::Id(id), _) if open.admission.id == *id => chosen.push(position),
                (By::Key(key), _) if open.admission.key.as_ref() == Some(key) => {
                    chosen.push(position)
                }
                (By::All(true), Stage::Delayed(_)) if open.is_embargoed() => embargoed += 1,
                (By::All(true), Stage::Delayed(_) | Stage::Queued | Stage::NoRoomForKey) => {
                    chosen.push(position)
                }
                _ => {}
            }
        }
        (chosen, embargoed)
    }

    pub fn retry(&mut self, by: &By, dry_run: bool) -> RetryResponse {
        let (chosen, embargoed) = self.select(by, |stage| matches!(stage, Stage::Delayed(_)));
        for &position in chosen.iter().filter(|_| !dry_run) {
            self.ledger.update(position, |standing| standing.due = 0);
            self.advance(position);
        }
        RetryResponse {
            retried: chosen.len() as u64,
            embargoed,
        }
    }

    pub fn give_up(&mut self, by: &By, reason: &str, dry_run: bool) -> SkipResponse {
        let (chosen, embargoed) = self.select(by, |stage| {
            !matches!(stage, Stage::Leased(..) | Stage::Doomed)
        });
        for &position in chosen.iter().filter(|_| !dry_run) {
            self.doom(position, Cause::Skipped, reason);
        }
        SkipResponse {
            skipped: chosen.len() as u64,
            embargoed,
        }
    }
}
