//! What operators do to waiting messages: run them now, or give them up.

use super::schedule::Scheduler;
use crate::{
    engine::{
        context::Context,
        table::{Phase, Table, Wait},
    },
    ledger::State,
    proto::store::{Cause, Position},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    Id(String),
    Key(String),
    /// Every message that is held back by a delay, a lock or the limit on keys.
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selected {
    pub messages: u64,
    /// How many `All` has left out. An embargo is the publisher's word, so it is overruled only for
    /// a message that is named.
    pub embargoed: u64,
}

/// Makes delayed messages due now.
pub fn retry(
    cx: &mut Context<'_>,
    scheduler: &mut Scheduler,
    selection: &Selection,
    dry_run: bool,
) -> Selected {
    let is_delayed = |phase: Phase| phase.delayed_until().is_some();
    let (chosen, selected) = select(cx.state(), scheduler.table(), selection, is_delayed);
    for position in chosen.into_iter().filter(|_| !dry_run) {
        cx.ledger.update(position, |state| state.due = 0);
        scheduler.advance(cx, position);
    }
    selected
}

/// Makes dead letters of messages that are not running.
pub fn skip(
    cx: &mut Context<'_>,
    scheduler: &mut Scheduler,
    selection: &Selection,
    reason: &str,
    dry_run: bool,
) -> Selected {
    let is_idle = |phase| !matches!(phase, Phase::Leased(_) | Phase::Finishing(_));
    let (chosen, selected) = select(cx.state(), scheduler.table(), selection, is_idle);
    for position in chosen.into_iter().filter(|_| !dry_run) {
        scheduler.dead_letter(cx, position, Cause::Skipped, reason);
    }
    selected
}

fn select(
    state: &State,
    table: &Table,
    selection: &Selection,
    may_change: impl Fn(Phase) -> bool,
) -> (Vec<Position>, Selected) {
    let (mut chosen, mut embargoed) = (Vec::new(), 0);
    for (&position, open) in state.open.range(..) {
        let phase = table[position].phase;
        let is_chosen = match selection {
            _ if !may_change(phase) => false,
            Selection::Id(id) => open.admission.id == *id,
            Selection::Key(key) => open.admission.key.as_ref() == Some(key),
            Selection::All if matches!(phase, Phase::Waiting(Wait::Embargo(_))) => {
                embargoed += 1;
                false
            }
            Selection::All => !phase.is_due(),
        };
        if is_chosen {
            chosen.push(position);
        }
    }
    let messages = chosen.len() as u64;
    (
        chosen,
        Selected {
            messages,
            embargoed,
        },
    )
}
