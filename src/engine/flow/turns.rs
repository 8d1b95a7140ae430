//! Gives messages their turns to be due, which unpacks those that are packed.
//!
//! Up to two windows, each tenant gets its allowance. The third is kept for tenants that have no
//! message due, so that a small tenant never waits behind the turns of large ones.

use super::{control::Flow, shares::Window};
use crate::engine::{
    context::Context,
    scheduler::{InTurn, Scheduler},
    table::TenantNo,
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
    while let Some((tenant, allowance, is_open)) = flow.first_hungry(cx.facts(), scheduler.table())
    {
        let table = scheduler.table();
        // A message that has its turn may yet have to wait for its id, and cannot be packed then.
        let is_stuck = table.index().unpackable() >= cx.policy.max_unparked();
        let is_full = table.index().live.due > 0
            && Window::whole(cx.policy, table).is_exceeded(3, table, None);
        if given == most || is_full || is_stuck || !cx.may_start_work() {
            break;
        }
        flow.note_fed(tenant);
        while given < most
            && let Some(message) = next(cx, scheduler, tenant, allowance, is_open)
        {
            scheduler.give_turn(cx, message);
            given += 1;
        }
    }
    given
}

/// The tenant's next message, if there is room for it.
fn next(
    cx: &Context<'_>,
    scheduler: &Scheduler,
    tenant: TenantNo,
    allowance: Window,
    is_open: bool,
) -> Option<InTurn> {
    let (table, message) = (scheduler.table(), scheduler.next_in_turn(tenant)?);
    let counts = table.tenants()[tenant].counts;
    if counts.due == 0 && is_open {
        return Some(message);
    }
    let size = match message {
        InTurn::Packed(sequence) => cx.state().packed.at(sequence)?.size,
        InTurn::Unpacked(position) => table[position].size,
    };
    let has_room = counts.due < allowance.messages
        && counts.due_bytes < allowance.bytes
        && !Window::whole(cx.policy, table).is_exceeded(2, table, Some(size as usize));
    has_room.then_some(message)
}
