//! Which ids are done and which versions are recorded, within the limits on both. Near a limit
//! either answer is right, so each question has a sure and a possible answer.

use std::{collections::HashMap, time::Duration};

use ackgate::model::{Policy, Time};

use crate::scenario::Published;

/// Ids and keys age by whole seconds.
const ROUNDING: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Memory {
    acks: usize,
    /// When each id was last acked, and how many acks there had been by then.
    ids: HashMap<String, (Time, usize)>,
    /// Each key's last version, when that was acked, and the highest that it has had.
    versions: HashMap<String, (u64, Time, u64)>,
}

impl Memory {
    pub fn sizes(&self) -> (usize, usize) {
        (self.ids.len(), self.versions.len())
    }

    pub fn forget_ids(&mut self) {
        self.ids.clear();
    }

    pub fn forget_versions(&mut self) {
        self.versions.clear();
    }

    pub fn on_acked(&mut self, policy: &Policy, at: Time, message: &Published, is_live: bool) {
        self.acks += 1;
        if policy.dedupe_window.is_some() {
            self.ids.insert(message.id.clone(), (at, self.acks));
        }
        if policy.version.is_some() {
            let (last, since, highest) = self.versions.entry(message.key.clone()).or_default();
            *highest = message.version.max(*highest);
            if is_live || message.version >= *last {
                (*last, *since) = (message.version, at);
            }
        }
    }

    pub fn is_surely_done(&self, policy: &Policy, now: Time, id: &str) -> bool {
        self.ids.get(id).is_some_and(|&(at, acks)| {
            let later = self.acks - acks;
            Some(now.since(at) + ROUNDING) < policy.dedupe_window && later < policy.ids_kept()
        })
    }

    pub fn may_be_done(&self, id: &str) -> bool {
        self.ids.contains_key(id)
    }

    pub fn sure_version(&self, policy: &Policy, now: Time, key: &str) -> Option<u64> {
        let &(last, since, _) = self.versions.get(key)?;
        let is_kept = |retention| now.since(since) + ROUNDING < retention;
        policy.version_retention.is_none_or(is_kept).then_some(last)
    }

    pub fn highest_version(&self, key: &str) -> Option<u64> {
        self.versions.get(key).map(|&(.., highest)| highest)
    }
}
