//! Gives messages their turns to be due, which unpacks those that are packed.
//!
//! Up to two windows, each tenant gets its allowance. The third is kept for tenants that have no
//! message due, so that a small tenant never waits behind the turns of large ones.

use super::{
    control::{Flow, Hungry},
    shares::Window,
};
use crate::engine::{
    context::Context,
    scheduler::{InTurn, Scheduler},
};

/// Gives at most `most` turns, and returns how many.
pub fn give_turns(
    cx: &mut Context<'_>,
    scheduler: &mut Scheduler,
    flow: &mut Flow,
    most: usize,
) -> usize {
    let mut given = 0;
    flow.refresh(cx, scheduler);
    while let Some(hungry) = flow.first_hungry(cx.facts(), scheduler.table()) {
        let table = scheduler.table();
        // A message that has its turn may yet have to wait for its id, and cannot be packed then.
        let is_stuck = table.index().unpackable() >= cx.policy.max_unparked();
        let is_full = table.index().live.due > 0
            && Window::whole(cx.policy, table).is_exceeded(3, table, None);
        if given == most || is_full || is_stuck || !cx.may_start_work() {
            break;
        }
        flow.note_fed(hungry.tenant);
        // The oldest may all be poison, which would keep a breaker open for ever.
        let mut untried = (hungry.is_probing)
            .then(|| InTurn::newest_untried(cx.state(), scheduler, hungry.tenant))
            .flatten();
        while given < most
            && let Some(message) = untried.take().or(InTurn::oldest(scheduler, hungry.tenant))
            && has_room(cx, scheduler, hungry, message)
        {
            scheduler.give_turn(cx, message);
            given += 1;
        }
    }
    given
}

fn has_room(cx: &Context<'_>, scheduler: &Scheduler, hungry: Hungry, message: InTurn) -> bool {
    let (table, allowance) = (scheduler.table(), hungry.allowance);
    let counts = table.tenants()[hungry.tenant].counts;
    if counts.due == 0 && hungry.is_open {
        return true;
    }
    let size = match message {
        InTurn::Packed(sequence) => cx
            .state()
            .packed
            .at(sequence)
            .map_or(0, |packed| packed.size),
        InTurn::Unpacked(position) => table[position].size,
    };
    counts.due < allowance.messages
        && counts.due_bytes < allowance.bytes
        && !Window::whole(cx.policy, table).is_exceeded(2, table, Some(size as usize))
}
