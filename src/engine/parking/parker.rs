//! Chooses the messages that will run last, once too many wait, and parks and packs them.

use std::time::Duration;

use super::copier::Copier;
use crate::{
    engine::{
        commit::Effect,
        context::Context,
        intake::ConsumerSync,
        io::{Action, Reply},
        scheduler::{SLICE, Scheduler},
        table::{Entry, Parking, Table},
    },
    model::Time,
    proto::store::Position,
};

/// After a search that has found too few, since that search may have looked at all that wait.
const REST: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Parker {
    resume: Time,
}

impl Parker {
    /// Returns whether it has packed any message.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        scheduler: &mut Scheduler,
        consumer: &mut ConsumerSync,
        copies: &mut Copier,
    ) -> bool {
        let unpacked = scheduler
            .table()
            .index()
            .live
            .waiting
            .saturating_sub(copies.under_way());
        let excess =
            unpacked.saturating_sub(cx.policy.park_threshold().unwrap_or(u32::MAX) as usize);
        if excess == 0 || cx.now < self.resume || cx.is_halted() || cx.ledger.is_congested() {
            return false;
        }
        let needs_copies = consumer.do_acks_delete();
        let may_park = consumer.is_verified()
            && cx.ledger.tight().is_none()
            && (!needs_copies || copies.has_room(cx.now));
        let chosen = last_to_run(scheduler.table(), excess.min(SLICE), |entry| {
            match entry.parking {
                Parking::Parked(_) => true,
                Parking::Unparked => may_park && cx.policy.caps.can_read(entry.size),
                Parking::Copying | Parking::Unfit => false,
            }
        });
        let (mut moved, mut has_packed) = (0, false);
        for position in chosen {
            let entry = &scheduler.table()[position];
            let (to, is_parked) = (entry.coordinates(position), entry.is_parked());
            let was_naked = entry.phase.delayed_until().is_some() && entry.body.is_none();
            if !is_parked {
                let has_way_back = match needs_copies {
                    true => copies.has_room(cx.now),
                    false => consumer.secure_floor(cx, position.sequence),
                };
                if !has_way_back {
                    continue;
                }
                if was_naked {
                    // This ends its delay, so a lost ack cannot leave it in the consumer for days.
                    cx.act(Action::Reply(to, Reply::InProgress));
                }
            }
            moved += 1;
            if !is_parked && needs_copies {
                copies.enqueue(position, scheduler);
                continue;
            }
            scheduler.pack(cx, position);
            has_packed = true;
            if !is_parked {
                cx.after_commit(Effect::Settle(to, Reply::Ack));
            }
        }
        if moved < excess.min(SLICE) {
            self.resume = cx.now + REST;
        }
        has_packed
    }

    pub fn next_wake(&self, now: Time) -> Time {
        if self.resume > now {
            self.resume
        } else {
            Time::NEVER
        }
    }
}

/// Takes from the larger of two groups: the delayed messages, the latest due first, and those that
/// wait behind others, the newest first. Returns them oldest first.
fn last_to_run(table: &Table, wanted: usize, is_fit: impl Fn(&Entry) -> bool) -> Vec<Position> {
    let index = table.index();
    let is_fit = |position: &Position| position.is_live() && is_fit(&table[*position]);
    let mut delayed = index
        .delayed
        .iter()
        .rev()
        .map(|&(_, position)| position)
        .filter(is_fit);
    let mut in_line = index.in_line.iter().rev().copied().filter(is_fit);
    let mut surplus = index.live_delayed as isize - index.in_line.len() as isize;
    let mut chosen: Vec<_> = std::iter::from_fn(|| {
        let has_more_delayed = surplus >= 0;
        surplus += if has_more_delayed { -1 } else { 1 };
        match has_more_delayed {
            true => delayed.next().or_else(|| in_line.next()),
            false => in_line.next().or_else(|| delayed.next()),
        }
    })
    .take(wanted)
    .collect();
    chosen.sort_unstable();
    chosen
}
