//! Stores one repair's report. A message that has ended in the ledger gets a row on a page, and is
//! closed once that page is stored. After the last page, the repair's end is stored.
//!
//! Which rows a page holds is committed before the page is stored. So whichever owner stores it,
//! and however often, each message has exactly one row.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use prost::Message;

use crate::{
    engine::{
        commit::Effect,
        context::Context,
        io::{Action, RepairRequest},
        scheduler::Scheduler,
    },
    model::Time,
    proto::store::{Position, RepairResult},
};

const PAGE_ROWS: usize = 512;
/// So that a slow repair does not make a page of each row. It grows to a minute for a long one.
const PAGE_EVERY: Duration = Duration::from_millis(500);

pub struct Report {
    /// The repair's number.
    number: u64,
    /// A page, or the repair's end, is on its way to being stored.
    is_storing: bool,
    /// Until then, rows gather for the next page.
    next_page: Time,
}

impl Report {
    pub fn new(number: u64) -> Self {
        Self {
            number,
            is_storing: false,
            next_page: Time(0),
        }
    }

    pub fn next_page(&self) -> Time {
        self.next_page
    }

    /// Asks for the next page to be stored, or else the repair's end, if either is due.
    pub fn poll(&mut self, cx: &mut Context<'_>, scheduler: &mut Scheduler) {
        if self.is_storing {
            return;
        }
        if !scheduler.table().index().pages.contains_key(&self.number) {
            self.fill_page(cx, scheduler);
        }
        let (state, index) = (cx.state(), scheduler.table().index());
        let progress = &state.repairs[&self.number];
        let request = match index.pages.get(&self.number) {
            Some(page) => RepairRequest::Report {
                page: progress.pages,
                messages: page
                    .iter()
                    .map(|&position| state.open[position].clone())
                    .collect(),
            },
            None if progress.is_over() => RepairRequest::Finish(Box::new(progress.clone())),
            None => return,
        };
        self.is_storing = true;
        cx.after_commit(Effect::Act(Action::Repair(self.number, request)));
    }

    fn fill_page(&mut self, cx: &mut Context<'_>, scheduler: &mut Scheduler) {
        let Some(rows) = scheduler.table().index().rows.get(&self.number) else {
            return;
        };
        let progress = &cx.state().repairs[&self.number];
        let is_last = progress.has_read_all() && progress.open() == rows.len() as u64;
        if cx.now < self.next_page && rows.len() < PAGE_ROWS && !is_last {
            return;
        }
        self.next_page = cx.now + PAGE_EVERY * (1 + progress.pages / 100).min(120) as u32;
        let rows: Vec<_> = rows.iter().copied().take(PAGE_ROWS).collect();
        let mut room = cx.ledger.writer().record_bytes;
        for (row, position) in rows.into_iter().enumerate() {
            cx.ledger.put_on_page(position, row == 0);
            scheduler.follow_page(cx.state(), position);
            let open = &cx.state().open[position];
            room =
                room.saturating_sub(open.admission.encoded_len() + open.state.encoded_len() + 16);
            if room == 0 {
                break;
            }
        }
    }

    /// The request has been answered, with a success or not.
    pub fn on_answered(&mut self) {
        assert!(
            self.is_storing,
            "nothing of repair {} was being stored",
            self.number
        );
        self.is_storing = false;
    }

    /// Closes the messages of the page, each with the result that its stored row has.
    pub fn on_page_stored(
        &self,
        cx: &mut Context<'_>,
        scheduler: &mut Scheduler,
        results: Vec<(Position, RepairResult)>,
    ) {
        let results = BTreeMap::from_iter(results);
        let page: BTreeSet<_> = scheduler.table().index().pages[&self.number].clone();
        for position in page {
            if let Some(&result) = results.get(&position) {
                scheduler.close_in_repair(position);
                cx.ledger.close_in_repair(position, result);
            } else {
                // The ledger has lost its newest records, and the stored page is from before that.
                cx.ledger.take_off_page(position);
                scheduler.follow_page(cx.state(), position);
            }
        }
    }
}
