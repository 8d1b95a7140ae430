//! The books of repairs. A repair's message is admitted, ends, is filed elsewhere, and only then is
//! closed and counted.

use prost::Message;

use super::{Ledger, Open, State};
use crate::proto::store::{
    Admission, Position, RepairBooks, RepairProgress, RepairResult, Standing,
};

impl RepairBooks {
    pub fn ended(&self) -> u64 {
        let failed = self.failed_as_before + self.failed_differently;
        self.succeeded + self.duplicate + self.stale + failed + self.passed_over
    }
}

impl RepairProgress {
    pub fn open(&self) -> u64 {
        self.books.map_or(0, |books| books.matched - books.ended())
    }

    /// Whether it will admit nothing more.
    pub fn has_read_all(&self) -> bool {
        self.cancelled || self.next > self.last
    }

    /// At most this many more will match.
    pub fn left(&self) -> u64 {
        let matched = self.books.map_or(0, |books| books.matched);
        match self.has_read_all() {
            true => 0,
            false => self
                .most
                .saturating_sub(matched)
                .min(self.last - self.next + 1),
        }
    }
}

impl State {
    pub fn open_in_repair(&self, number: u64) -> impl Iterator<Item = (Position, &Open)> {
        let open = self.open.range(Position::of_repairs(number, number));
        open.map(|(&position, open)| (position, open))
    }
}

impl Ledger {
    pub fn start_repair(&mut self, repair: RepairProgress) {
        let number = repair.number;
        self.state.repairs.insert(number, repair);
        self.update_repair(number, |_| {});
    }

    pub fn update_repair(&mut self, number: u64, change: impl FnOnce(&mut RepairProgress)) {
        self.touch_repair(number, change);
        self.changed(1);
    }

    /// Opens a message in its repair, which goes on reading at `next`.
    pub fn admit_to_repair(
        &mut self,
        position: Position,
        admission: Admission,
        standing: Standing,
        next: u64,
    ) {
        let is_new = self.state.open.get(position).is_none();
        self.touch_repair(position.repair, |repair| {
            repair.next = next;
            repair.books.get_or_insert_default().matched += u64::from(is_new);
        });
        self.insert(position, admission, standing);
    }

    /// A new page begins in one step with its first row, so that none is ever empty.
    pub fn put_on_page(&mut self, position: Position, is_first: bool) {
        self.touch_repair(position.repair, |repair| {
            repair.pages += u64::from(is_first)
        });
        self.update(position, |standing| standing.filing = true);
    }

    /// Closes a repair's message whose row has been stored.
    pub fn file(&mut self, position: Position, result: RepairResult) {
        let Some(open) = self.state.open.remove(position) else {
            return;
        };
        self.touch_repair(position.repair, |repair| {
            let books = repair.books.get_or_insert_default();
            *match result {
                RepairResult::Succeeded => &mut books.succeeded,
                RepairResult::Duplicate => &mut books.duplicate,
                RepairResult::Stale => &mut books.stale,
                RepairResult::FailedAsBefore => &mut books.failed_as_before,
                RepairResult::FailedDifferently => &mut books.failed_differently,
                RepairResult::PassedOver | RepairResult::Unspecified => &mut books.passed_over,
            } += 1;
        });
        self.write_closed(position, &open);
    }

    /// Forgets a repair that has nothing open.
    pub fn retire_repair(&mut self, number: u64) {
        self.state.repairs.remove(&number);
        self.pending.record.retired_repairs.push(number);
        self.changed(16);
    }

    /// Cuts no record, so that the caller's next change goes into the same one.
    fn touch_repair(&mut self, number: u64, change: impl FnOnce(&mut RepairProgress)) {
        let Some(repair) = self.state.repairs.get_mut(&number) else {
            return;
        };
        change(repair);
        if !self.pending.touched_repairs.contains(&number) {
            self.pending.touched_repairs.push(number);
            self.pending.bytes += repair.encoded_len() + 64;
        }
    }
}
