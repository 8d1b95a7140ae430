//! The registry's keys, and what their values say.

use std::sync::Arc;

use super::bucket::Change;
use crate::{
    config,
    ledger::{self, Level},
    model::{PARK_AFTER, Policy},
    proto::store::{ReplicaEntry, ServiceEntry, SubscriptionEntry},
};

pub(super) const SUBSCRIPTION: &str = "subscription.";
pub(super) const REPLICA: &str = "replica.";
pub(super) const SERVICE: &str = "service";

/// The latest value of one key.
pub enum Update {
    /// Without a listing, Ackgate has deleted the subscription.
    Subscription {
        name: String,
        listing: Option<Arc<Listing>>,
    },
    /// Someone has removed the key with a key-value client.
    SubscriptionPurged {
        name: String,
    },
    /// The entry is empty if it cannot be read.
    Replica {
        id: String,
        revision: u64,
        entry: ReplicaEntry,
    },
    /// `is_foreign` says that it was done with a key-value client, and so not by Ackgate.
    ReplicaRemoved {
        id: String,
        revision: u64,
        is_foreign: bool,
    },
    Service(ServiceEntry),
    /// A key that this release does not know, or a service's entry that it cannot read.
    Unknown,
}

impl Update {
    pub(super) fn read(change: &Change) -> Self {
        let (revision, is_foreign) = (change.revision, change.is_foreign_removal);
        if let Some(name) = change.key.strip_prefix(SUBSCRIPTION).map(str::to_owned) {
            if is_foreign {
                return Self::SubscriptionPurged { name };
            }
            let listing = Listing::read(change).map(Arc::new);
            Self::Subscription { name, listing }
        } else if let Some(id) = change.key.strip_prefix(REPLICA).map(str::to_owned) {
            if change.value.is_empty() {
                return Self::ReplicaRemoved {
                    id,
                    revision,
                    is_foreign,
                };
            }
            let entry = ledger::decode(&change.value).unwrap_or_default();
            Self::Replica {
                id,
                revision,
                entry,
            }
        } else if change.key == SERVICE {
            ledger::decode(&change.value).map_or(Self::Unknown, Self::Service)
        } else {
            Self::Unknown
        }
    }
}

/// A subscription's entry, with the policy that its settings give.
pub struct Listing {
    pub revision: u64,
    pub entry: SubscriptionEntry,
    /// The error is for an entry that a newer release wrote. Such an entry is left alone.
    pub policy: Result<Policy, String>,
}

impl Listing {
    /// What a replica needs in order to run the subscription.
    pub fn level(&self) -> Level {
        Level(self.entry.format)
    }

    pub(super) fn read(change: &Change) -> Option<Self> {
        if change.value.is_empty() {
            return None;
        }
        let entry = ledger::decode::<SubscriptionEntry>(&change.value);
        let policy = match &entry {
            Ok(entry) => config::subscription::restore(&entry.settings)
                .map(|policy| in_force(policy, entry))
                .map_err(|m| m.message),
            Err(error) => Err(error.to_string()),
        };
        Some(Self {
            revision: change.revision,
            entry: entry.unwrap_or_default(),
            policy: policy.map_err(|why| format!("its registry entry cannot be read: {why}")),
        })
    }
}

/// Adds to the stored settings what the rest of the entry says.
fn in_force(mut policy: Policy, entry: &SubscriptionEntry) -> Policy {
    policy.paused = entry.paused;
    policy.dead_letter.tombstones = Level(entry.format) >= Level::TOMBSTONES;
    policy.park_after = (Level(entry.format) >= Level::PARKING).then_some(PARK_AFTER);
    policy.paused_tenants = entry.paused_tenants.iter().cloned().collect();
    if policy.adopt_consumer.is_some() {
        policy.subjects.clone_from(&entry.adopted_subjects);
    }
    policy
}

/// How a replica names a subscription or a consumer to others, in its entry and in announcements.
pub fn name_hash(name: &str) -> u64 {
    siphasher::sip::SipHasher13::new().hash(name.as_bytes())
}
