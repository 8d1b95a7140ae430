//! What operators do to waiting messages: run them now, or give them up.
//!
//! Millions may be packed, so each call takes one slice of the sequences, and says where to go on.

use std::{collections::HashSet, ops::Bound, sync::Arc, time::Duration};

use super::schedule::{SLICE, Scheduler};
use crate::{
    engine::{
        context::Context,
        reasons,
        table::{Phase, Wait},
    },
    ledger::MessageState,
    model::Time,
    proto::store::{Cause, Position},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    Id(String),
    Ids(Arc<HashSet<String>>),
    Key(String),
    /// Every message that is held back by a delay, a lock or the limit on keys.
    All,
    /// Every message of a tenant.
    Tenant(String),
}

/// A change of the messages of a selection, on its way through them.
#[derive(Clone, Copy, Debug)]
pub struct Sweep<'a> {
    pub selection: &'a Selection,
    pub dry_run: bool,
    /// What the last slice has returned. The first takes the default.
    pub so_far: Selected,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selected {
    pub messages: u64,
    /// How many have been left out. An embargo is the publisher's word, so it is overruled only for
    /// a message that is named by its id or its key.
    pub embargoed: u64,
    /// The sequence at which the next slice starts, if there is one.
    pub next: Option<u64>,
}

/// What a selection looks at, in a message that is neither running nor ending.
struct Idle<'a> {
    id: &'a str,
    key: Option<&'a str>,
    tenant: &'a str,
    is_delayed: bool,
    is_embargoed: bool,
    /// It lacks only a worker, or its turn.
    is_due: bool,
}

/// Makes delayed messages due: now, or else `rate` in each second from now on.
pub fn retry(
    cx: &mut Context<'_>,
    scheduler: &mut Scheduler,
    sweep: Sweep<'_>,
    rate: Option<f64>,
) -> Selected {
    let (chosen, selected) = select(cx, scheduler, sweep, |message| message.is_delayed);
    for (nth, position) in (sweep.so_far.messages..).zip(chosen) {
        let wait =
            |rate: f64| Duration::try_from_secs_f64(nth as f64 / rate).unwrap_or(Duration::MAX);
        let due = rate.map_or(Time(0), |rate| cx.now + wait(rate));
        let hasten = |state: &mut MessageState| state.due = state.due.min(due.0);
        if scheduler.table().get(position).is_some() {
            cx.ledger.update(position, hasten);
            scheduler.advance(cx, position);
        } else {
            scheduler.update_packed(cx, position, hasten);
        }
    }
    selected
}

/// Makes dead letters of messages that are not running. With `discard`, no letter is stored.
pub fn skip(
    cx: &mut Context<'_>,
    scheduler: &mut Scheduler,
    sweep: Sweep<'_>,
    reason: &str,
    discard: bool,
) -> Selected {
    let ((chosen, selected), now) = (select(cx, scheduler, sweep, |_| true), cx.now);
    for position in chosen {
        let die = |state: &mut MessageState| {
            state.set_dead(
                now,
                Cause::Skipped,
                if discard { "" } else { reason }.to_owned(),
            );
            state
                .doom
                .iter_mut()
                .for_each(|death| death.discard = discard);
        };
        if discard && !position.is_live() {
            scheduler.pass_over(cx, position, reasons::DISCARDED);
        } else if scheduler.table().get(position).is_some() {
            scheduler.reschedule(cx, position, die);
        } else {
            scheduler.update_packed(cx, position, die);
        }
    }
    selected
}

/// Returns the messages of the slice that are to be changed, oldest first.
fn select(
    cx: &Context<'_>,
    scheduler: &Scheduler,
    Sweep {
        selection,
        dry_run,
        so_far,
    }: Sweep<'_>,
    may_change: impl Fn(&Idle<'_>) -> bool,
) -> (Vec<Position>, Selected) {
    let (state, from) = (cx.state(), so_far.next.unwrap_or(0));
    let (mut chosen, mut selected) = (Vec::new(), so_far);
    let mut consider = |position, message: Idle<'_>| {
        let (is_chosen, is_named) = match selection {
            _ if !may_change(&message) => return,
            Selection::Id(id) => (message.id == id, true),
            Selection::Ids(ids) => (ids.contains(message.id), true),
            Selection::Key(key) => (message.key == Some(key), true),
            Selection::All => (!message.is_due, false),
            Selection::Tenant(tenant) => (message.tenant == tenant, false),
        };
        if is_chosen && !is_named && message.is_delayed && message.is_embargoed {
            selected.embargoed += 1;
        } else if is_chosen {
            selected.messages += 1;
            chosen.extend((!dry_run).then_some(position));
        }
    };

    let mut packed = state.packed.from(from);
    for packed in packed.by_ref().take(SLICE).filter(|packed| !packed.is_dead) {
        let tenant = scheduler.table().tenants().find(state, packed.tenant);
        let message = Idle {
            id: packed.id,
            key: packed.key,
            tenant: packed.tenant,
            is_delayed: packed.due > cx.now,
            is_embargoed: packed.is_embargoed,
            is_due: tenant
                .is_some_and(|own| scheduler.lot().is_runnable(own, packed.position.sequence)),
        };
        consider(packed.position, message);
    }
    let next = packed.next().map(|packed| packed.position.sequence);
    let end = next.map_or(Bound::Unbounded, |next| {
        Bound::Excluded(Position::new(next, 0))
    });
    for (&position, open) in state
        .open
        .range((Bound::Included(Position::new(from, 0)), end))
    {
        let phase = scheduler.table()[position].phase;
        let message = Idle {
            id: &open.admission.id,
            key: open.admission.key.as_deref(),
            tenant: &open.admission.tenant,
            is_delayed: open.state.due > cx.now.0,
            is_embargoed: open.state.is_embargoed(),
            is_due: phase.is_due() || phase == Phase::Waiting(Wait::Turn),
        };
        if !matches!(phase, Phase::Leased(_) | Phase::Finishing(_)) {
            consider(position, message);
        }
    }
    chosen.sort_unstable();
    (chosen, Selected { next, ..selected })
}
