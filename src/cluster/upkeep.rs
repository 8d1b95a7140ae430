//! Keeps the registry whole and small: writes back the entries that a purge has taken, and collects
//! the tombstones of former replicas. Every replica does both, and any step can be repeated.

use super::Registry;
use crate::{
    ledger::Level,
    nats::Error,
    store::{Journal, JournalError, Listing},
};

pub(super) struct Upkeep<'a> {
    registry: &'a Registry,
    /// The service's id, as last seen. It outlasts the view.
    service_id: Option<u64>,
}

impl<'a> Upkeep<'a> {
    pub fn new(registry: &'a Registry) -> Self {
        Self {
            registry,
            service_id: None,
        }
    }

    /// Writes again what this replica knows, and a purge has taken from the registry.
    pub async fn write_back(&mut self) -> Result<(), Error> {
        let registry = self.registry;
        // Before the count, so that a key that is new since then is not missed in it.
        let known = registry.view().keys().clone();
        let is_purged = registry.store.count_subscriptions().await? < known.len() as u64;
        if is_purged {
            registry.change_view(|view| view.doubt_all(&known));
        }
        let unconfirmed = registry.view().unconfirmed().clone();
        for (name, listing) in unconfirmed {
            let exists = self.write_back_entry(&name, &listing).await?;
            registry.change_view(|view| view.confirm(&name, exists));
        }
        if is_purged || registry.view().service_id().is_none() {
            let id = self.service_id.unwrap_or_else(|| fastrand::u64(1..));
            registry.store.provide_service(id).await?;
            registry.refresh().await?;
        }
        self.service_id = registry.view().service_id().or(self.service_id);
        Ok(())
    }

    /// Returns whether the subscription exists. A deletion takes the ledger first, so a
    /// subscription whose ledger is there has not been deleted.
    async fn write_back_entry(&self, name: &str, known: &Listing) -> Result<bool, Error> {
        let Registry { link, store, .. } = self.registry;
        let Some(revision) = store.find_purged(name).await? else {
            return Ok(true);
        };
        if known.policy.is_err() {
            return Ok(false);
        }
        let journal = Journal::new(link.clone(), name, &known.entry.incarnation);
        match journal.state().await {
            Err(JournalError::Nats(error)) => return Err(error),
            Err(_) => return Ok(false),
            Ok(_) => {}
        }
        if store
            .write(name, revision, Some(known.entry.clone()))
            .await?
        {
            tracing::warn!(
                subscription = name,
                "its registry entry has been purged or lost; wrote it again"
            );
        }
        self.registry.refresh().await.map(|()| true)
    }

    /// Purges the tombstones of former replicas, once there are many.
    pub async fn collect_replicas(&self) -> Result<(), Error> {
        let floor = {
            let view = self.registry.view();
            view.next_replica_floor()
                .filter(|_| view.level() >= Level::TOMBSTONES)
        };
        let Some(floor) = floor else {
            return Ok(());
        };
        self.registry.store.raise_replica_floor(floor).await?;
        self.registry.refresh().await
    }
}
