//! One replica's view and planner, with a clock that only the test moves.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    cluster::{
        claims::{Planner, Step},
        members::Reading,
        view::View,
    },
    ledger::{Level, Stored},
    model::Policy,
    proto::store::{ReplicaEntry, SubscriptionEntry},
    store::{Listing, Update},
};

/// The entry of a replica of this release, which has its id as its place.
pub fn entry(id: &str) -> ReplicaEntry {
    ReplicaEntry {
        format: ReplicaEntry::FIRST,
        level: Level::OWN.0,
        place: id.into(),
        ..ReplicaEntry::default()
    }
}

pub fn listing(owner: &str) -> Listing {
    let entry = SubscriptionEntry {
        format: Level::OWN.0,
        owner: owner.into(),
        ..SubscriptionEntry::default()
    };
    Listing {
        revision: 0,
        entry,
        policy: Ok(Policy::new("S")),
    }
}

pub struct Scene {
    pub id: String,
    pub view: View,
    pub now: Instant,
    planner: Planner,
    revision: u64,
}

impl Scene {
    /// A replica that has written its entry, and has yet to read the registry to its end.
    pub fn starting(id: &str) -> Self {
        let mut scene = Self {
            id: id.into(),
            view: View::default(),
            now: Instant::now(),
            planner: Planner::new(id),
            revision: 0,
        };
        scene.renew(id);
        scene
    }

    /// A replica that has just read a registry in which these others are listed.
    pub fn with_others(id: &str, others: &[&str]) -> Self {
        let mut scene = Self::starting(id);
        others.iter().for_each(|other| scene.renew(other));
        scene.read();
        scene
    }

    pub fn apply(&mut self, update: Update) {
        self.view.apply(update, self.now);
    }

    pub fn renew(&mut self, id: &str) {
        self.write_entry(id, entry(id));
    }

    pub fn write_entry(&mut self, id: &str, entry: ReplicaEntry) {
        self.revision += 1;
        let (id, revision) = (id.into(), self.revision);
        self.apply(Update::Replica {
            id,
            revision,
            entry,
        });
    }

    pub fn remove_entry(&mut self, id: &str, is_foreign: bool) {
        self.revision += 1;
        let (id, revision) = (id.into(), self.revision);
        self.apply(Update::ReplicaRemoved {
            id,
            revision,
            is_foreign,
        });
    }

    pub fn set_owner(&mut self, name: &str, owner: &str) {
        self.write_listing(name, Some(listing(owner)));
    }

    pub fn write_listing(&mut self, name: &str, listing: Option<Listing>) {
        let (name, listing) = (name.into(), listing.map(Arc::new));
        self.apply(Update::Subscription { name, listing });
    }

    /// Lets time pass, and then reads the registry. Returns the replicas that are forgotten.
    pub fn read_after(&mut self, millis: u64) -> Vec<String> {
        self.now += Duration::from_millis(millis);
        self.read()
    }

    pub fn read(&mut self) -> Vec<String> {
        self.try_reading(0, false)
    }

    /// A reading that takes this long.
    pub fn try_reading(&mut self, millis: u64, has_failed: bool) -> Vec<String> {
        let started = self.now;
        self.now += Duration::from_millis(millis);
        let reading = Reading {
            started,
            ended: self.now,
            has_failed,
        };
        self.view.judge(&self.id, &self.id, reading)
    }

    pub fn live(&self) -> Vec<&str> {
        self.view.members().live().map(|(id, _)| id).collect()
    }

    pub fn plan(&mut self) -> Vec<Step> {
        self.plan_while(false)
    }

    /// The replica runs all the subscriptions that it owns.
    pub fn plan_while(&mut self, is_busy: bool) -> Vec<Step> {
        let listings = self.view.subscriptions().iter();
        let own = listings.filter(|(_, listing)| listing.entry.owner == self.id);
        let running = own.map(|(name, _)| name.clone()).collect();
        self.planner.plan(&self.view, running, is_busy, self.now)
    }
}
