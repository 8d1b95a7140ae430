//! Asks the consumer for as much as the workers can take, plus a read-ahead.

use std::time::Duration;

use super::{Action, Engine};
use crate::model::Time;

/// The server sends a heartbeat every second on a pull that has nothing.
const SILENCE: Duration = Duration::from_millis(2500);
const MAX_BATCH: usize = 2048;

/// There is one at a time, so that every delivery is known to belong to it.
pub(super) struct Pull {
    left: usize,
    pub deadline: Time,
}

impl Engine {
    /// Silence is never trusted: the pull or its deliveries may have been lost.
    pub(super) fn check_pull(&mut self) {
        if self
            .source
            .pull
            .as_ref()
            .is_some_and(|pull| pull.deadline <= self.now)
        {
            self.resync();
        }
    }

    pub(super) fn drive_pull(&mut self) {
        if self.source.pull.is_some() {
            return;
        }
        let (free, ahead) = self.appetite();
        let live = self.slots.live();
        let wanted = (free + ahead).saturating_sub(live.due);
        let room = self.policy.capacity().saturating_sub(live.open);
        let full = live.waiting() >= self.policy.max_waiting as usize
            || self.slots.index().body_bytes >= 2 * self.body_budget;
        // Topping up the read-ahead a few at a time would cost a request for every few messages.
        if full || room == 0 || wanted <= ahead / 2 || !self.is_active() {
            return;
        }
        let batch = wanted.min(room).min(MAX_BATCH);
        self.source.pulls += 1;
        self.source.pull = Some(Pull {
            left: batch,
            deadline: self.now + SILENCE,
        });
        let number = self.source.pulls;
        self.actions.push(Action::Pull { number, batch });
    }

    /// How many more leases the workers can take, and how many messages to have ready besides.
    pub(super) fn appetite(&self) -> (usize, usize) {
        let (mut free, mut all) = (0, 0);
        for worker in self.workers.values() {
            free += worker.free();
            all += worker.limit();
        }
        let max = self.policy.max_in_flight as usize;
        let free = free.min(max.saturating_sub(self.slots.index().leased));
        let ahead = match all.min(max) {
            0 => 0,
            // With one round in hand, a quick worker would empty it before the next has come.
            slots => (2 * slots).clamp(8, MAX_BATCH),
        };
        (free, ahead)
    }

    pub(super) fn count_pulled(&mut self) {
        if let Some(pull) = &mut self.source.pull {
            pull.left -= 1;
            pull.deadline = self.now + SILENCE;
            if pull.left == 0 {
                self.source.pull = None;
            }
        }
    }

    pub(super) fn on_pull_alive(&mut self, number: u64) {
        if let Some(pull) = &mut self.source.pull
            && number == self.source.pulls
        {
            pull.deadline = self.now + SILENCE;
        }
    }

    pub(super) fn on_pull_ended(&mut self, number: u64) {
        if number == self.source.pulls {
            self.source.pull = None;
        }
    }
}
