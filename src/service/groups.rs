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
