//! Counts the open messages whose copies each record of the store holds.

use std::{collections::BTreeMap, ops::RangeInclusive};

#[derive(Debug, Default)]
pub struct CopyUses {
    /// By the record's number. None is zero.
    counts: BTreeMap<u64, u32>,
    /// Records that have lost their last use, and that nobody has been told of.
    unused: Vec<u64>,
}

impl CopyUses {
    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// Zero stands for no record.
    pub(super) fn add(&mut self, record: u64) {
        if record > 0 {
            *self.counts.entry(record).or_default() += 1;
        }
    }

    pub(super) fn remove(&mut self, record: u64) {
        match self.counts.get_mut(&record) {
            None => assert_eq!(record, 0, "a copy's use has been counted"),
            Some(1) => {
                self.counts.remove(&record);
                self.unused.push(record);
            }
            Some(count) => *count -= 1,
        }
    }

    pub(super) fn take_unused(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.unused)
    }

    /// The longest run of unused records around this one, up to `last`.
    pub fn gap_around(&self, record: u64, last: u64) -> Option<RangeInclusive<u64>> {
        let before = self
            .counts
            .range(..=record)
            .next_back()
            .map_or(0, |(&used, _)| used);
        let after = self
            .counts
            .range(record..)
            .next()
            .map_or(u64::MAX, |(&used, _)| used);
        (before < record && record <= last).then(|| before + 1..=last.min(after - 1))
    }

    /// The first record of each run of unused ones in this range.
    pub fn gaps_in(&self, records: RangeInclusive<u64>) -> impl Iterator<Item = u64> {
        let (first, last) = records.into_inner();
        let after_used = self.counts.range(first..).map(|(used, _)| used + 1);
        let starts = [first].into_iter().chain(after_used);
        starts
            .take_while(move |&start| start <= last)
            .filter(|start| !self.counts.contains_key(start))
    }

    /// Panics unless these are the uses.
    pub(super) fn check_invariants(&self, records: impl Iterator<Item = u64>) {
        let mut expected = Self::default();
        records.for_each(|record| expected.add(record));
        assert_eq!(
            self.counts, expected.counts,
            "each copy of an open message is counted"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_ends_at_a_record_in_use_and_at_the_last_that_is_known() {
        let mut uses = CopyUses::default();
        [0, 3, 3, 4, 7]
            .into_iter()
            .for_each(|record| uses.add(record));
        assert_eq!(uses.gaps_in(1..=9).collect::<Vec<_>>(), [1, 5, 8]);
        let gaps = [2, 3, 6, 8, 10].map(|record| uses.gap_around(record, 9));
        assert_eq!(gaps, [Some(1..=2), None, Some(5..=6), Some(8..=9), None]);
        [3, 4].into_iter().for_each(|record| uses.remove(record));
        assert_eq!(uses.take_unused(), [4]);
    }
}
