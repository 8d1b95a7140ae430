//! Ends the holds whose dead letters have gone, as by a discard or by their age.
//!
//! It goes round the holds, a batch each second, and all the way without a pause when it is asked.

use std::time::Duration;

use crate::{
    engine::{
        context::Context,
        io::Action,
        scheduler::{SLICE, Scheduler},
    },
    ledger::HoldName,
    model::Time,
    proto::store::Hold,
};

const BATCH: usize = 64;
const BATCH_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct HoldWatch {
    /// The last one that has been looked at in this round.
    last: Option<HoldName>,
    is_looking: bool,
    /// So many are to be looked at without a pause.
    urgent: usize,
    next: Time,
}

impl HoldWatch {
    /// Dead letters have been discarded.
    pub fn hurry(&mut self, cx: &Context<'_>) {
        self.urgent = cx.state().holds.len();
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, scheduler: &mut Scheduler) {
        if cx.state().holds.is_empty() || cx.is_halted() {
            return;
        }
        if !cx.policy.holds_keys() {
            let holds = cx.state().holds.after(None).map(|(name, _)| name);
            for name in holds.take(SLICE).collect::<Vec<_>>() {
                scheduler.release(cx, name);
            }
        } else if !self.is_looking && (self.urgent > 0 || cx.now >= self.next) {
            let holds = &cx.state().holds;
            let round = holds.after(self.last).chain(holds.after(None));
            let (names, batch): (Vec<_>, Vec<_>) = round
                .take(BATCH.min(holds.len()))
                .map(|(name, hold)| (name, hold.clone()))
                .unzip();
            (self.last, self.urgent) = (names.last().copied(), self.urgent.saturating_sub(BATCH));
            (self.is_looking, self.next) = (true, cx.now + BATCH_EVERY);
            cx.act(Action::FindLetters(batch));
        }
    }

    pub fn on_letters_gone(
        &mut self,
        cx: &mut Context<'_>,
        scheduler: &mut Scheduler,
        gone: Vec<Hold>,
    ) {
        self.is_looking = false;
        for hold in gone {
            scheduler.release(
                cx,
                (
                    cx.state().hash(&hold.key),
                    hold.position.unwrap_or_default(),
                ),
            );
        }
    }
}
