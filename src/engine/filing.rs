//! Takes messages out of their repair: ended in the ledger, then stored as rows, then closed.
//!
//! Which rows a page holds is committed before it is stored. So whichever owner stores it, and
//! however often, each message has exactly one row.

use std::time::Duration;

use prost::Message;

use super::{Engine, Map, RepairRequest, effects::Effect, slots::Stage};
use crate::{
    model::text::cut,
    proto::store::{Position, RepairResult},
};

const PAGE_ROWS: usize = 512;
/// So that a slow repair does not make a page of each row. It grows to a minute for a long one.
const PAGE_EVERY: Duration = Duration::from_millis(500);
const MAX_HANDLER_VERSIONS: usize = 16;

impl Engine {
    pub(super) fn note_handler_version(&mut self, position: Position, version: String) {
        let short = cut(&version, 64);
        let known = self
            .ledger
            .state()
            .repairs
            .get(&position.repair)
            .map(|repair| &repair.handler_versions);
        if !short.is_empty()
            && known
                .is_some_and(|known| known.len() < MAX_HANDLER_VERSIONS && !known.contains(&short))
        {
            self.ledger.update_repair(position.repair, |repair| {
                repair.handler_versions.push(short)
            });
        }
        self.ledger
            .update(position, |standing| standing.handler_version = version);
    }

    pub(super) fn pass_over(&mut self, position: Position, reason: &str) {
        self.conclude(position, RepairResult::PassedOver, reason);
    }

    pub(super) fn conclude(&mut self, position: Position, result: RepairResult, reason: &str) {
        self.ledger.update(position, |standing| {
            standing.set_result(result);
            standing.last_error = reason.to_owned();
        });
        self.await_filing(position);
    }

    /// Lets go of all that a message held while it could still run.
    pub(super) fn await_filing(&mut self, position: Position) {
        let (Some(slot), Some(open)) = (self.slots.get(position), self.open(position)) else {
            return;
        };
        let (id, key, has_page) = (slot.id, slot.key, open.standing.filing);
        self.leave_turns(position, id, key);
        self.slots.set_key_room(position, false);
        self.slots.set_body(position, None);
        self.slots.set_stage(position, Stage::Doomed);
        if let Some(repair) = self.repairs.get_mut(&position.repair).filter(|_| !has_page) {
            repair.unfiled.insert(position);
        }
        self.last_flow = self.now;
    }

    /// Stores one page at a time, and after the last the repair's end.
    pub(super) fn drive_filing(&mut self, number: u64) {
        let is_idle = |repair: &&mut super::Repair| !repair.storing && self.now >= repair.resume;
        let Some(repair) = self.repairs.get_mut(&number).filter(is_idle) else {
            return;
        };
        let Some(progress) = self.ledger.state().repairs.get(&number) else {
            return;
        };
        let is_last = progress.has_read_all() && progress.open() == repair.unfiled.len() as u64;
        let is_due = self.now >= repair.next_page || repair.unfiled.len() >= PAGE_ROWS || is_last;
        if repair.page.is_empty() && !repair.unfiled.is_empty() && is_due {
            repair.next_page = self.now + PAGE_EVERY * (1 + progress.pages / 100).min(120) as u32;
            let mut room = self.ledger.record_bytes();
            while room > 0
                && repair.page.len() < PAGE_ROWS
                && let Some(position) = repair.unfiled.pop_first()
            {
                self.ledger.put_on_page(position, repair.page.is_empty());
                let open = self.ledger.state().open.get(position);
                let size = open.map_or(0, |open| {
                    open.admission.encoded_len() + open.standing.encoded_len()
                });
                room = room.saturating_sub(size + 16);
                repair.page.push(position);
            }
        }
        let state = self.ledger.state();
        let Some(progress) = state.repairs.get(&number) else {
            return;
        };
        let request = if !repair.page.is_empty() {
            let messages = repair
                .page
                .iter()
                .filter_map(|&position| state.open.get(position));
            RepairRequest::Report {
                page: progress.pages,
                messages: messages.cloned().collect(),
            }
        } else if progress.has_read_all() && progress.open() == 0 {
            RepairRequest::Finish(Box::new(progress.clone()))
        } else {
            return;
        };
        repair.storing = true;
        self.after_commit(Effect::Repair(number, request));
    }

    pub(super) fn on_filed(&mut self, number: u64, results: Vec<(Position, RepairResult)>) {
        let Some(repair) = self.repairs.get_mut(&number) else {
            return;
        };
        let results: Map<_, _> = results.into_iter().collect();
        for position in std::mem::take(&mut repair.page) {
            if let Some(&result) = results.get(&position) {
                self.slots.remove(position);
                self.ledger.file(position, result);
            } else {
                // The ledger has lost its newest records, and the page is from before that.
                self.ledger
                    .update(position, |standing| standing.filing = false);
                repair.unfiled.insert(position);
            }
        }
    }
}
