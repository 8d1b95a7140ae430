//! This replica's copy of the registry, and changes to the real one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use prost::Message;
use tokio::{
    sync::{Mutex, watch},
    time::Instant,
};

use crate::{
    config,
    ledger::{self, Level, Stored},
    model::Policy,
    nats::{self, Link},
    proto::store::{ReplicaEntry, ServiceEntry, SubscriptionEntry},
    store::{Bucket, Change, Journal, JournalError},
};

const SUBSCRIPTION: &str = "subscription.";
const REPLICA: &str = "replica.";
const SERVICE: &str = "service";
/// The tombstones of former replicas are collected once there are this many.
const MAX_FORMER_REPLICAS: usize = 32;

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
    Nats(#[from] nats::Error),
}

#[derive(Default)]
pub struct View {
    /// Whether the registry has been read to its end at least once.
    pub loaded: bool,
    pub subscriptions: BTreeMap<String, Arc<Listing>>,
    pub replicas: BTreeMap<String, Peer>,
    pub service: Option<ServiceEntry>,
    /// Set while the registry is gone, or is being restored: what to tell people.
    pub lost: Option<String>,
    /// The subscriptions that have a key, deleted ones too.
    keys: BTreeSet<String>,
    /// Entries that we knew, and that the registry may lack through no doing of ours.
    unconfirmed: BTreeMap<String, Arc<Listing>>,
    /// The revisions of replicas' tombstones.
    former_replicas: BTreeSet<u64>,
}

pub struct Listing {
    pub revision: u64,
    pub entry: SubscriptionEntry,
    /// The error is for an entry that a newer release wrote. Such an entry is left alone.
    pub policy: Result<Policy, String>,
}

pub struct Peer {
    pub entry: ReplicaEntry,
    /// Of its entry. Zero if it has none.
    revision: u64,
    pub first_seen: Instant,
    /// On this replica's clock, and moved on by every failure to read the registry.
    pub renewed: Instant,
    pub alive: bool,
}

impl Peer {
    pub(super) fn new(entry: ReplicaEntry) -> Self {
        Self {
            entry,
            revision: 0,
            first_seen: Instant::now(),
            renewed: Instant::now(),
            alive: true,
        }
    }
}

fn in_force(mut policy: Policy, entry: &SubscriptionEntry) -> Policy {
    policy.paused = entry.paused;
    policy.dead_letter.tombstones = Level(entry.format) >= Level::TOMBSTONES;
    if policy.adopt_consumer.is_some() {
        policy.subjects.clone_from(&entry.adopted_subjects);
    }
    policy
}

impl Listing {
    /// What a replica needs in order to run it.
    pub fn level(&self) -> Level {
        Level(self.entry.format)
    }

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
            self.keys.insert(name.to_owned());
            if change.is_foreign_removal {
                return self.doubt(name);
            }
            self.unconfirmed.remove(name);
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
            if change.revision < self.service.map_or(0, |service| service.replica_floor) {
                return;
            }
            if change.value.is_empty() {
                self.former_replicas.insert(change.revision);
                if !change.is_foreign_removal {
                    self.replicas.remove(id);
                }
                return;
            }
            let mut peer = Peer::new(ledger::decode(&change.value).unwrap_or_default());
            peer.revision = change.revision;
            if let Some(known) = self.replicas.get(id).filter(|known| known.alive) {
                peer.first_seen = known.first_seen;
            }
            self.replicas.insert(id.to_owned(), peer);
        } else if change.key == SERVICE
            && let Ok(service) = ledger::decode::<ServiceEntry>(&change.value)
        {
            self.former_replicas
                .retain(|&at| at >= service.replica_floor);
            self.service = Some(service);
        }
    }

    fn doubt(&mut self, name: &str) {
        if let Some(listing) = self.subscriptions.get(name) {
            self.unconfirmed.insert(name.to_owned(), listing.clone());
        }
    }

    /// The replica that owns a subscription, unless it has been given up for dead.
    pub fn owner(&self, listing: &Listing) -> Option<&Peer> {
        let owner = self.replicas.get(&listing.entry.owner);
        owner.filter(|peer| peer.alive)
    }
}

pub struct Registry {
    link: Link,
    pub bucket: Bucket,
    pub view: watch::Sender<View>,
    /// The revision that the view has reached.
    cursor: Mutex<u64>,
    /// The service's id, as last seen.
    service: Mutex<Option<u64>>,
}

impl Registry {
    pub fn new(link: Link) -> Self {
        Self {
            bucket: Bucket::new(link.clone()),
            link,
            service: Mutex::default(),
            view: watch::Sender::default(),
            cursor: Mutex::new(0),
        }
    }

    /// Reads what has changed.
    pub async fn refresh(&self) -> Result<(), nats::Error> {
        let mut cursor = self.cursor.lock().await;
        // Its floor says which of the earlier entries exist.
        if *cursor == 0
            && let Some(service) = self.bucket.get(SERVICE).await?
        {
            self.view.send_modify(|view| view.apply(&service));
        }
        while let Some(change) = self.bucket.after(*cursor).await? {
            *cursor = change.revision;
            self.view.send_modify(|view| view.apply(&change));
        }
        Ok(())
    }

    /// Renews all of a replica's claims. Returns whether the bucket turns out to be a new one, in
    /// which case the view has been emptied.
    pub async fn renew(&self, id: &str, entry: &ReplicaEntry) -> Result<bool, nats::Error> {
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
        self.view.send_modify(|view| {
            view.unconfirmed.append(&mut view.subscriptions);
            *view = View {
                lost: view.lost.take(),
                unconfirmed: std::mem::take(&mut view.unconfirmed),
                ..View::default()
            };
        });
    }

    /// Writes again what this replica knows, and a purge has taken from the registry.
    pub async fn write_back(&self) -> Result<(), nats::Error> {
        // Before the count, so that a key that is new since then is not missed in it.
        let known = self.view.borrow().keys.clone();
        let is_purged = self.bucket.count(SUBSCRIPTION).await? < known.len() as u64;
        if is_purged {
            self.view.send_modify(|view| {
                known.iter().for_each(|name| view.doubt(name));
                view.keys
                    .retain(|name| view.subscriptions.contains_key(name));
            });
        }
        let unconfirmed = self.view.borrow().unconfirmed.clone();
        for (name, listing) in unconfirmed {
            let is_kept = self.write_back_entry(&name, &listing).await?;
            self.view.send_modify(|view| {
                if view.unconfirmed.remove(&name).is_some() && !is_kept {
                    view.subscriptions.remove(&name);
                    view.keys.remove(&name);
                }
            });
        }
        let (mut id, service) = (self.service.lock().await, self.view.borrow().service);
        if service.is_none() || is_purged {
            let found = self.bucket.get(SERVICE).await?;
            if found.as_ref().is_none_or(|found| found.value.is_empty()) {
                let entry = ServiceEntry {
                    format: ServiceEntry::FIRST,
                    id: id.unwrap_or_else(|| fastrand::u64(1..)),
                    replica_floor: 0,
                };
                let revision = found.map_or(0, |found| found.revision);
                (self
                    .bucket
                    .swap(SERVICE, revision, entry.encode_to_vec().into()))
                .await?;
            }
            self.refresh().await?;
        }
        *id = self.view.borrow().service.map(|service| service.id).or(*id);
        Ok(())
    }

    /// Returns whether the subscription exists. A deletion takes its ledger first, so one whose
    /// ledger is there has not been deleted.
    async fn write_back_entry(&self, name: &str, known: &Listing) -> Result<bool, nats::Error> {
        let found = self.bucket.get(&format!("{SUBSCRIPTION}{name}")).await?;
        if found
            .as_ref()
            .is_some_and(|found| !found.is_foreign_removal)
        {
            return Ok(true);
        }
        if known.policy.is_err() {
            return Ok(false);
        }
        match Journal::new(self.link.clone(), name, &known.entry.incarnation)
            .state()
            .await
        {
            Err(JournalError::Nats(error)) => return Err(error),
            Err(_) => return Ok(false),
            Ok(_) => {}
        }
        let revision = found.map_or(0, |found| found.revision);
        if self
            .write(name, revision, Some(known.entry.clone()))
            .await?
        {
            tracing::warn!(
                subscription = name,
                "its registry entry has been purged or lost; wrote it again"
            );
        }
        self.refresh().await.map(|()| true)
    }

    /// A purged entry could come back after a crash of the server, so an empty one takes its place.
    /// 0.1.0 would take that for a replica.
    pub async fn remove_replica(&self, id: &str) -> Result<(), nats::Error> {
        let key = format!("{REPLICA}{id}");
        if self.link.site.level() < Level::TOMBSTONES {
            return self.bucket.purge(&key, 0).await;
        }
        self.bucket.put(&key, Bytes::new()).await.map(drop)
    }

    /// Stores a floor below the entries of all live replicas, and purges those of others below it.
    pub async fn collect_replicas(&self) -> Result<(), nats::Error> {
        let floor = {
            let view = self.view.borrow();
            let live = view.replicas.values().filter(|peer| peer.alive);
            let oldest = live.map(|peer| peer.revision).min().unwrap_or(0);
            let older = view.former_replicas.range(..oldest).count();
            Some(oldest)
                .filter(|_| older >= MAX_FORMER_REPLICAS && view.level() >= Level::TOMBSTONES)
        };
        let Some(floor) = floor else {
            return Ok(());
        };
        if let Some(found) = self.bucket.get(SERVICE).await?
            && let Ok(mut service) = ledger::decode::<ServiceEntry>(&found.value)
        {
            service.replica_floor = service.replica_floor.max(floor);
            let value = service.encode_to_vec().into();
            if self
                .bucket
                .swap(SERVICE, found.revision, value)
                .await?
                .is_some()
            {
                (self
                    .bucket
                    .purge(&format!("{REPLICA}>"), service.replica_floor))
                .await?;
            }
        }
        self.refresh().await
    }

    /// A subscription's entry as it is now, with the revision that a write has to expect.
    pub async fn read(&self, name: &str) -> Result<(u64, Option<Listing>), nats::Error> {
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
    ) -> Result<bool, nats::Error> {
        let value = entry.map(|entry| entry.encode_to_vec());
        let key = format!("{SUBSCRIPTION}{name}");
        let written = self
            .bucket
            .swap(&key, revision, value.unwrap_or_default().into())
            .await?;
        self.bucket.nudge(Bytes::new()).await;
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
