//! Finds the messages of a tenant that lack only their turn, whether or not they are packed.

use super::schedule::{InTurn, SLICE, Scheduler};
use crate::{engine::table::TenantNo, ledger::State};

impl InTurn {
    pub fn oldest(scheduler: &Scheduler, tenant: TenantNo) -> Option<Self> {
        let unpacked = scheduler.table().index().without_turn_of(tenant).next();
        match scheduler.lot().first_runnable(tenant) {
            Some(sequence) if unpacked.is_none_or(|other| sequence < other.sequence) => {
                Some(Self::Packed(sequence))
            }
            _ => unpacked.map(Self::Unpacked),
        }
    }

    /// One of the newest that has never failed.
    pub fn newest_untried(state: &State, scheduler: &Scheduler, tenant: TenantNo) -> Option<Self> {
        let is_untried = |sequence: &u64| {
            let packed = state.packed.at(*sequence);
            packed.is_some_and(|packed| packed.unpack().state.attempts == 0)
        };
        let mut packed = scheduler.lot().newest_runnable(tenant).take(SLICE);
        let mut unpacked = scheduler
            .table()
            .index()
            .without_turn_of(tenant)
            .rev()
            .take(SLICE);
        packed.find(is_untried).map(Self::Packed).or_else(|| {
            let found = unpacked.find(|&position| state.open[position].state.attempts == 0);
            found.map(Self::Unpacked)
        })
    }
}
