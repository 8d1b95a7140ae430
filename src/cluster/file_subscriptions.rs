//! How far the subscriptions of this replica's configuration file have come into the registry.

use dashmap::DashMap;

use crate::{config::Config, translate::Blocker};

/// A subscription of the file that has yet to reach the registry.
#[derive(Clone)]
pub(super) struct Unregistered {
    pub stream: String,
    /// Why the last try failed. `None` while the first is under way.
    pub blocker: Option<Blocker>,
}

pub(super) struct FileSubscriptions {
    unregistered: DashMap<String, Unregistered>,
    /// Why the file's settings were not applied, for subscriptions that run on with earlier ones.
    refusals: DashMap<String, String>,
}

impl FileSubscriptions {
    pub fn new(config: &Config) -> Self {
        let unregistered = config.subscriptions.iter().map(|(name, policy)| {
            let (stream, blocker) = (policy.stream.clone(), None);
            (name.clone(), Unregistered { stream, blocker })
        });
        Self {
            unregistered: unregistered.collect(),
            refusals: DashMap::new(),
        }
    }

    pub fn unregistered(&self, name: &str) -> Option<Unregistered> {
        self.unregistered.get(name).map(|waiting| waiting.clone())
    }

    pub fn unregistered_names(&self) -> impl Iterator<Item = String> {
        self.unregistered.iter().map(|entry| entry.key().clone())
    }

    pub fn set_registered(&self, name: &str) {
        self.unregistered.remove(name);
    }

    /// Returns whether the subscription is unregistered, and this is a new reason for that.
    pub fn set_blocked(&self, name: &str, blocker: &Blocker) -> bool {
        let waiting = self.unregistered.get_mut(name);
        waiting.is_some_and(|mut waiting| {
            waiting.blocker.replace(blocker.clone()).as_ref() != Some(blocker)
        })
    }

    pub fn refusal(&self, name: &str) -> Option<String> {
        self.refusals.get(name).map(|why| why.clone())
    }

    pub fn set_refused(&self, name: &str, why: String) {
        self.refusals.insert(name.to_owned(), why);
    }
}
