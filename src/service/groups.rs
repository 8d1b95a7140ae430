//! Adds up dead letters by cause and reason, in bounded memory. The gateway adds up the letters of
//! a page with it, and the command line adds up the pages.

use std::collections::BTreeMap;

use crate::{
    model::Time,
    proto::{api::DeadLetterGroup, store::Cause},
};

/// Beyond this, further reasons are counted under their cause alone.
const MAX_GROUPS: usize = 500;

#[derive(Default)]
pub struct Groups(BTreeMap<(String, Option<String>), DeadLetterGroup>);

impl Groups {
    /// Counts one dead letter.
    pub fn count(&mut self, cause: Cause, reason: String, time: Time) {
        self.add(DeadLetterGroup {
            cause: cause.name(),
            reason: Some(reason),
            count: 1,
            first_dead_at: Some(time.to_proto()),
            last_dead_at: Some(time.to_proto()),
        });
    }

    pub fn add(&mut self, mut group: DeadLetterGroup) {
        let mut key = (group.cause.clone(), group.reason.clone());
        if self.0.len() >= MAX_GROUPS && !self.0.contains_key(&key) {
            (key.1, group.reason) = (None, None);
        }
        let count = std::mem::take(&mut group.count);
        let (first, last) = (group.first_dead_at, group.last_dead_at);
        let sum = self.0.entry(key).or_insert(group);
        let times = [sum.first_dead_at, sum.last_dead_at, first, last];
        let times = times.into_iter().flatten().map(Time::from_proto);
        sum.first_dead_at = times.clone().min().map(Time::to_proto);
        sum.last_dead_at = times.max().map(Time::to_proto);
        sum.count += count;
    }

    pub fn largest_first(self) -> Vec<DeadLetterGroup> {
        let mut groups: Vec<_> = self.0.into_values().collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        groups
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(letters: impl IntoIterator<Item = (String, u64)>) -> Vec<DeadLetterGroup> {
        let mut groups = Groups::default();
        for (reason, time) in letters {
            groups.count(Cause::Terminated, reason, Time(time));
        }
        groups.largest_first()
    }

    #[test]
    fn a_group_has_its_count_and_its_first_and_last_times() {
        let letters = [("a", 5), ("b", 9), ("b", 2), ("b", 4)];
        let groups = count(letters.map(|(reason, time)| (reason.into(), time)));
        let expected = DeadLetterGroup {
            cause: "terminated".into(),
            reason: Some("b".into()),
            count: 3,
            first_dead_at: Some(Time(2).to_proto()),
            last_dead_at: Some(Time(9).to_proto()),
        };
        assert_eq!((&groups[0], groups.len()), (&expected, 2));
    }

    #[test]
    fn the_sum_of_pages_is_the_sum_of_their_letters() {
        let letters = |times: std::ops::Range<u64>| times.map(|n| ((n % 7).to_string(), n));
        let mut sum = Groups::default();
        for group in [count(letters(1..30)), count(letters(30..50))].concat() {
            sum.add(group);
        }
        assert_eq!(sum.largest_first(), count(letters(1..50)));
    }

    #[test]
    fn reasons_beyond_the_limit_count_under_their_cause() {
        let reasons = (0..MAX_GROUPS + 20).chain([0]);
        let groups = count(reasons.map(|n| (n.to_string(), 1)));
        assert_eq!(groups.len(), MAX_GROUPS + 1);
        assert_eq!((groups[0].reason.as_deref(), groups[0].count), (None, 20));
        assert_eq!(
            (groups[1].reason.as_deref(), groups[1].count),
            (Some("0"), 2)
        );
    }

    /// The console adds up pages in the browser, where it cannot call `Groups`.
    #[test]
    fn the_console_has_the_same_limit() {
        let script = include_str!("../api/http/console/views/dead-letters.js");
        assert!(script.contains(&format!("const MOST_GROUPS = {MAX_GROUPS};")));
    }
}
