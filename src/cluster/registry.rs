//! This replica's copy of the registry, and changes to the real one.

use std::{collections::BTreeMap, sync::Arc};

use prost::Message;
use tokio::{
    sync::{Mutex, watch},
    time::Instant,
};

use crate::{
    config,
    jetstream::{self, Bucket, Change},
    ledger::{self, FORMAT},
    policy::Policy,
    proto::store::{ReplicaEntry, SubscriptionEntry},
};

const SUBSCRIPTION: &str = "subscription.";
const REPLICA: &str = "replica.";

#[derive(Debug, thiserror::Error)]
pub enum RegistryError {
    #[error("there is no subscription named {0}")]
    NotFound(String),
    /// It cannot be done as things are. The text says what to do instead.
    #[error("{0}")]
    Refused(String),
    /// It may never be done.
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    Nats(#[from] jetstream::Error),
}

#[derive(Default)]
pub struct View {
    /// Whether the registry has been read to its end at least once.
    pub loaded: bool,
    pub subscriptions: BTreeMap<String, Arc<Listing>>,
    pub replicas: BTreeMap<String, Peer>,
}

pub struct Listing {
    pub revision: u64,
    pub entry: SubscriptionEntry,
    /// The error is for an entry that a newer release wrote. Such an entry is left alone.
    pub policy: Result<Policy, String>,
}

pub struct Peer {
    pub entry: ReplicaEntry,
    pub first_seen: Instant,
    /// On this replica's clock, and moved on by every failure to read the registry.
    pub renewed: Instant,
    pub alive: bool,
}

impl Peer {
    fn new(entry: ReplicaEntry) -> Self {
        Self {
            entry,
            first_seen: Instant::now(),
            renewed: Instant::now(),
            alive: true,
        }
    }
}

fn in_force(mut policy: Policy, entry: &SubscriptionEntry) -> Policy {
    policy.paused = entry.paused;
    if policy.adopt_consumer.is_some() {
        policy.subjects.clone_from(&entry.adopted_subjects);
    }
    policy
}

impl Listing {
    fn read(change: &Change) -> Option<Self> {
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

impl View {
    fn apply(&mut self, change: &Change) {
        if let Some(name) = change.key.strip_prefix(SUBSCRIPTION) {
            let Some(listing) = Listing::read(change) else {
                self.subscriptions.remove(name);
                return;
            };
            // An owner who is not listed has the same time to show up as one who is.
            let owner = &listing.entry.owner;
            if !owner.is_empty() && !self.replicas.contains_key(owner) {
                let unknown = Peer::new(ReplicaEntry::default());
                self.replicas.insert(owner.clone(), unknown);
            }
            self.subscriptions
                .insert(name.to_owned(), Arc::new(listing));
        } else if let Some(id) = change.key.strip_prefix(REPLICA) {
            let mut peer = Peer::new(ledger::decode(&change.value).unwrap_or_default());
            if let Some(known) = self.replicas.get(id).filter(|known| known.alive) {
                peer.first_seen = known.first_seen;
            }
            self.replicas.insert(id.to_owned(), peer);
        }
    }

    /// The replica that owns a subscription, unless it has been given up for dead.
    pub fn owner(&self, listing: &Listing) -> Option<&Peer> {
        let owner = self.replicas.get(&listing.entry.owner);
        owner.filter(|peer| peer.alive)
    }
}

pub struct Registry {
    pub bucket: Bucket,
    pub view: watch::Sender<View>,
    /// The revision that the view has reached.
    cursor: Mutex<u64>,
}

impl Registry {
    pub fn new(bucket: Bucket) -> Self {
        Self {
            bucket,
            view: watch::Sender::default(),
            cursor: Mutex::new(0),
        }
    }

    /// Reads what has changed.
    pub async fn refresh(&self) -> Result<(), jetstream::Error> {
        let mut cursor = self.cursor.lock().await;
        while let Some(change) = self.bucket.after(*cursor).await? {
            *cursor = change.revision;
            self.view.send_modify(|view| view.apply(&change));
        }
        Ok(())
    }

    /// Renews all of a replica's claims. Returns whether the bucket turns out to be a new one, in
    /// which case the view has been emptied.
    pub async fn renew(&self, id: &str, entry: &ReplicaEntry) -> Result<bool, jetstream::Error> {
        let seen = *self.cursor.lock().await;
        let key = format!("{REPLICA}{id}");
        let replaced = self.bucket.put(&key, entry.encode_to_vec().into()).await? <= seen;
        if replaced {
            self.start_over().await;
        }
        Ok(replaced)
    }

    pub async fn start_over(&self) {
        let mut cursor = self.cursor.lock().await;
        *cursor = 0;
        self.view.send_replace(View::default());
    }

    pub async fn remove_replica(&self, id: &str) -> Result<(), jetstream::Error> {
        self.bucket.purge(&format!("{REPLICA}{id}")).await
    }

    /// A subscription's entry as it is now, with the revision that a write has to expect.
    pub async fn read(&self, name: &str) -> Result<(u64, Option<Listing>), jetstream::Error> {
        let change = self.bucket.get(&format!("{SUBSCRIPTION}{name}")).await?;
        Ok(change.map_or((0, None), |change| {
            (change.revision, Listing::read(&change))
        }))
    }

    /// Returns whether the entry was still at `revision`. The view follows with the next refresh.
    pub async fn write(
        &self,
        name: &str,
        revision: u64,
        entry: Option<SubscriptionEntry>,
    ) -> Result<bool, jetstream::Error> {
        let value = entry.map(|entry| {
            SubscriptionEntry {
                format: FORMAT,
                ..entry
            }
            .encode_to_vec()
        });
        let key = format!("{SUBSCRIPTION}{name}");
        let written = self
            .bucket
            .swap(&key, revision, value.unwrap_or_default().into())
            .await?;
        self.bucket.nudge().await;
        Ok(written.is_some())
    }

    /// Changes an entry, trying again if another replica wrote first.
    pub async fn update(
        &self,
        name: &str,
        change: impl Fn(&mut SubscriptionEntry) -> Result<(), RegistryError>,
    ) -> Result<(), RegistryError> {
        loop {
            let (revision, listing) = self.read(name).await?;
            let listing = listing.ok_or_else(|| RegistryError::NotFound(name.to_owned()))?;
            listing.policy.map_err(RegistryError::Refused)?;
            let mut entry = listing.entry.clone();
            change(&mut entry)?;
            if entry == listing.entry || self.write(name, revision, Some(entry)).await? {
                return Ok(self.refresh().await?);
            }
        }
    }
}
