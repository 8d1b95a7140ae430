//! Reads and writes the registry's entries.

use bytes::Bytes;
use futures_util::stream::BoxStream;
use prost::Message;

use super::{
    bucket::Bucket,
    entries::{Listing, REPLICA, SERVICE, SUBSCRIPTION, Update},
};
use crate::{
    ledger::{self, Level, Stored},
    nats::{Draw, Error, Link},
    proto::store::{ReplicaEntry, ServiceEntry, SubscriptionEntry},
};

pub struct RegistryStore {
    link: Link,
    bucket: Bucket,
}

impl RegistryStore {
    pub fn new(link: Link) -> Self {
        let bucket = Bucket::new(link.clone());
        Self { link, bucket }
    }

    /// Also learns JetStream's domain.
    pub async fn exists(&self) -> Result<bool, Error> {
        self.bucket.exists().await
    }

    pub async fn create(&self) -> Result<(), Error> {
        self.bucket.create().await
    }

    /// Has one entry delivered, to see the form of the server's ack subjects.
    pub async fn learn_ack_root(&self) -> Result<(), Error> {
        self.bucket.learn_ack_root().await
    }

    /// Asks all replicas to read the changes now. The payload is for other sites, and may be empty.
    pub async fn nudge(&self, payload: Bytes) {
        self.link
            .broadcast(self.link.names.nudge_subject(), payload)
            .await;
    }

    pub async fn nudges(&self) -> Result<BoxStream<'static, Bytes>, Error> {
        self.link.listen(self.link.names.nudge_subject()).await
    }

    /// The first update after a revision, with its own revision. Following them from zero yields
    /// every key's latest value.
    pub async fn after(&self, revision: u64) -> Result<Option<(u64, Update)>, Error> {
        let change = self.bucket.after(revision).await?;
        Ok(change.map(|change| (change.revision, Update::read(&change))))
    }

    /// A subscription's entry as it is now, with the revision that a write has to expect.
    pub async fn read(&self, name: &str) -> Result<(u64, Option<Listing>), Error> {
        let change = self.bucket.get(&format!("{SUBSCRIPTION}{name}")).await?;
        Ok(change.map_or((0, None), |change| {
            (change.revision, Listing::read(&change))
        }))
    }

    /// Writes or deletes a subscription's entry. Returns whether the entry was still at `revision`.
    pub async fn write(
        &self,
        name: &str,
        revision: u64,
        entry: Option<SubscriptionEntry>,
    ) -> Result<bool, Error> {
        let value = entry.map(|entry| entry.encode_to_vec()).unwrap_or_default();
        let key = format!("{SUBSCRIPTION}{name}");
        let written = self.bucket.swap(&key, revision, value.into()).await?;
        self.nudge(Bytes::new()).await;
        Ok(written.is_some())
    }

    /// How many subscriptions have a key, deleted ones included.
    pub async fn count_subscriptions(&self) -> Result<u64, Error> {
        self.bucket.count(SUBSCRIPTION).await
    }

    /// If a subscription's key has gone through no doing of Ackgate's, the revision that a write
    /// has to expect.
    pub async fn find_purged(&self, name: &str) -> Result<Option<u64>, Error> {
        Ok(
            match self.bucket.get(&format!("{SUBSCRIPTION}{name}")).await? {
                Some(found) => found.is_foreign_removal.then_some(found.revision),
                None => Some(0),
            },
        )
    }

    /// Returns the entry's new revision. Only one that `is_news` may use the reserve, which a write
    /// each second would use up.
    pub async fn put_replica(
        &self,
        id: &str,
        entry: &ReplicaEntry,
        is_news: bool,
    ) -> Result<u64, Error> {
        let (key, draw) = (
            format!("{REPLICA}{id}"),
            if is_news { Draw::All } else { Draw::Nothing },
        );
        self.bucket
            .put(&key, entry.encode_to_vec().into(), draw)
            .await
    }

    /// A purged entry could come back after a crash of the server, so an empty one takes its place.
    /// While 0.1.0 runs the entry is purged, since 0.1.0 would take an empty one for a replica.
    pub async fn remove_replica(&self, id: &str) -> Result<(), Error> {
        let key = format!("{REPLICA}{id}");
        if self.link.site.level() < Level::TOMBSTONES {
            return self.bucket.purge(&key, 0).await;
        }
        self.bucket
            .put(&key, Bytes::new(), Draw::UpperHalf)
            .await
            .map(drop)
    }

    /// Stores a floor below which no replica's entry counts, and then purges those entries.
    pub async fn raise_replica_floor(&self, floor: u64) -> Result<(), Error> {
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
                let all = format!("{REPLICA}>");
                self.bucket.purge(&all, service.replica_floor).await?;
            }
        }
        Ok(())
    }

    pub async fn service(&self) -> Result<Option<Update>, Error> {
        Ok(self.bucket.get(SERVICE).await?.as_ref().map(Update::read))
    }

    /// Writes the service's entry with this id, unless there is an entry.
    pub async fn provide_service(&self, id: u64) -> Result<(), Error> {
        let found = self.bucket.get(SERVICE).await?;
        if found.as_ref().is_none_or(|found| found.value.is_empty()) {
            let entry = ServiceEntry {
                format: ServiceEntry::FIRST,
                id,
                replica_floor: 0,
            };
            let revision = found.map_or(0, |found| found.revision);
            self.bucket
                .swap(SERVICE, revision, entry.encode_to_vec().into())
                .await?;
        }
        Ok(())
    }
}
