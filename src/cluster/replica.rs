//! This replica, as its servers see it.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use dashmap::DashMap;
use tokio::{sync::watch, time::Instant};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    ownership::Ownership,
    presence, provision,
    registry::{Listing, Registry, RegistryError, View},
    sites::{Reach, Sites, Verdict},
};
use crate::{
    config::Config,
    engine::{BlockedBy, Blocker},
    ledger::{Level, Stored},
    model::Policy,
    nats::{self, Link, Unfit},
    proto::store::ReplicaEntry,
    subscription::{Assignment, Handle},
};

pub struct Replica {
    pub link: Link,
    /// Where other replicas reach this one.
    pub address: String,
    /// Cancelled when the shutdown begins.
    pub stopping: CancellationToken,
    /// Until when a shutdown waits for running work.
    deadline: OnceLock<Instant>,
    pub(super) id: String,
    /// See `ReplicaEntry`.
    pub(super) file_subscriptions: Vec<u64>,
    pub(super) refusals: DashMap<String, String>,
    place: String,
    pub(super) registry: Registry,
    pub(super) owned: DashMap<String, Handle>,
    /// The file's subscriptions that have yet to reach the registry.
    pub(super) unregistered: DashMap<String, Unregistered>,
    /// Changes when JetStream may have lost something.
    pub(super) provide_again: watch::Sender<()>,
    sites: Mutex<Sites>,
    registry_trouble: Mutex<Option<nats::Error>>,
}

pub(super) struct Unregistered {
    stream: String,
    pub blocker: Option<Blocker>,
}

/// Where a call about a subscription has to go.
pub enum Route {
    Local(Box<Handle>),
    /// To the replica at this address.
    Remote(String),
    /// Nowhere at the moment, with the reason if it is more than a change of owner.
    Pending(Option<Blocker>),
    Unknown,
}

pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

impl Replica {
    /// `socket` is the one that its gRPC server is bound to.
    pub fn new(
        link: Link,
        config: &Config,
        address: String,
        socket: std::net::SocketAddr,
    ) -> Arc<Self> {
        let unregistered = config.subscriptions.iter().map(|(name, policy)| {
            let (stream, blocker) = (policy.stream.clone(), None);
            (name.clone(), Unregistered { stream, blocker })
        });
        Arc::new(Self {
            id: format!("{:016x}", fastrand::u64(..)),
            place: format!("{} {socket} {address}", host_name()),
            address,
            stopping: CancellationToken::new(),
            deadline: OnceLock::new(),
            file_subscriptions: config
                .subscriptions
                .keys()
                .map(|name| name_hash(name))
                .collect(),
            refusals: DashMap::new(),
            registry: Registry::new(link.clone()),
            owned: DashMap::new(),
            unregistered: unregistered.collect(),
            provide_again: watch::Sender::default(),
            sites: Mutex::default(),
            registry_trouble: Mutex::default(),
            link,
        })
    }

    /// Begins the shutdown. Running work is waited for until the deadline.
    pub fn stop(&self, deadline: Instant) {
        self.deadline.get_or_init(|| deadline);
        self.stopping.cancel();
    }

    /// Resolves when the shutdown begins.
    pub async fn deadline(&self) -> Instant {
        self.stopping.cancelled().await;
        *self.deadline.get_or_init(Instant::now)
    }

    /// Takes part in the cluster until `stop`, and then leaves it.
    pub async fn run(self: Arc<Self>, config: Config) -> Result<(), Unfit> {
        let provision = provision::run(self.clone(), config, self.provide_again.subscribe());
        let provision = AbortOnDropHandle::new(tokio::spawn(provision));
        let mut ownership = Ownership::new(self.clone());
        let take_part = async {
            ownership.run().await;
            drop(provision);
            ownership.leave(self.deadline().await).await;
        };
        tokio::select! {
            unfit = presence::run(self.clone()) => return Err(unfit),
            () = take_part => {}
        }
        // Otherwise another replica removes the entry after a while.
        let _ = self.registry.remove_replica(&self.id).await;
        Ok(())
    }

    pub(super) fn entry(&self) -> ReplicaEntry {
        ReplicaEntry {
            format: ReplicaEntry::FIRST,
            level: Level::OWN.0,
            address: self.address.clone(),
            place: self.place.clone(),
            leaving: self.stopping.is_cancelled(),
            file_subscriptions: self.file_subscriptions.clone(),
        }
    }

    pub(super) fn assignment(&self, name: &str, listing: &Listing) -> Option<Assignment> {
        (listing.entry.owner == self.id).then(|| Assignment {
            name: name.to_owned(),
            incarnation: listing.entry.incarnation.clone(),
            epoch: listing.entry.epoch,
        })
    }

    pub(super) fn sites(&self) -> MutexGuard<'_, Sites> {
        self.sites.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn reach(&self, name: &str, listing: &Listing) -> Option<Reach> {
        let policy = listing.policy.as_ref().ok()?;
        let consumer = self.link.names.consumer(name, policy);
        let consumer = policy.live.then_some((&*policy.stream, &*consumer));
        Some(Reach::new(name, consumer, policy.adopt_consumer.is_some()))
    }

    /// Whether running a subscription could harm another site.
    pub(super) fn verdict(&self, name: &str, listing: &Listing) -> Verdict {
        let reach = self.reach(name, listing);
        reach.map_or(Verdict::Run, |reach| self.sites().judge(reach))
    }

    pub(super) fn set_registry_trouble(&self, error: Option<nats::Error>) {
        let mut trouble = self
            .registry_trouble
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        match (&*trouble, &error) {
            (None, Some(error)) if self.registry.view.borrow().loaded || self.link.has_tried() => {
                tracing::warn!(detail = self.explain(error), "the registry is out of reach");
            }
            (None, _) => return,
            (Some(_), None) => tracing::info!("the registry is in reach"),
            (Some(_), Some(_)) => {}
        }
        *trouble = error;
    }

    fn explain(&self, error: &nats::Error) -> String {
        let hint = match (error, &self.link.settings.domain) {
            (nats::Error::NoResponders | nats::Error::TimedOut, Some(domain)) => {
                format!("; is `nats.domain`, {domain}, right?")
            }
            _ => String::new(),
        };
        (self.link.outage())
            .unwrap_or_else(|| format!("the registry cannot be used: {error}{hint}"))
    }

    /// Why NATS cannot be used, if it cannot.
    pub fn nats_trouble(&self) -> Option<Blocker> {
        let trouble = self
            .registry_trouble
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let detail = trouble
            .as_ref()
            .map(|error| self.explain(error))
            .or_else(|| self.link.outage());
        Some(Blocker::new(BlockedBy::Nats, detail?))
    }

    /// Whether it should be sent calls. The error is the reason why not.
    pub fn readiness(&self) -> Result<(), String> {
        if self.stopping.is_cancelled() {
            return Err("shutting down".into());
        }
        if let Some(outage) = self.link.outage() {
            return Err(outage);
        }
        if let Some(lost) = self.registry.view.borrow().lost.clone() {
            return Err(lost);
        }
        if !self.registry.view.borrow().loaded {
            return Err(self
                .nats_trouble()
                .map_or("starting".into(), |blocker| blocker.detail));
        }
        Ok(())
    }

    /// Catches up with the registry, so that what another replica has just done is known here.
    pub async fn refresh(&self) {
        // If that fails, or takes long, the view is as good as it gets.
        let _ = tokio::time::timeout(
            std::time::Duration::from_millis(500),
            self.registry.refresh(),
        )
        .await;
    }

    /// Whether it is one of the file's, and the first try to put it in the registry is under way.
    pub fn is_registering(&self, name: &str) -> bool {
        let is_trying = (self.unregistered.get(name)).is_some_and(|own| own.blocker.is_none());
        is_trying && self.readiness().is_ok()
    }

    pub fn names(&self) -> BTreeSet<String> {
        let mut names: BTreeSet<_> = self
            .unregistered
            .iter()
            .map(|entry| entry.key().clone())
            .collect();
        names.extend(self.registry.view.borrow().subscriptions.keys().cloned());
        names
    }

    /// The stream that a subscription reads.
    pub fn stream(&self, name: &str) -> Option<String> {
        let waiting = self
            .unregistered
            .get(name)
            .map(|waiting| waiting.stream.clone());
        waiting.or_else(|| {
            let view = self.registry.view.borrow();
            Some(
                view.subscriptions
                    .get(name)?
                    .policy
                    .as_ref()
                    .ok()?
                    .stream
                    .clone(),
            )
        })
    }

    /// A subscription's settings, and whether a replica's file manages them.
    pub fn policy(&self, name: &str) -> Result<(Policy, bool), RegistryError> {
        let view = self.registry.view.borrow();
        let waiting = || {
            RegistryError::Refused(format!(
                "{name} has not been set up yet; its status says why"
            ))
        };
        let listing = view.subscriptions.get(name).ok_or_else(waiting)?;
        Ok((
            listing.policy.clone().map_err(RegistryError::Refused)?,
            !listing.entry.applied,
        ))
    }

    pub fn route(&self, name: &str) -> Route {
        let pending = |blocker| Route::Pending(self.nats_trouble().or(blocker));
        let lost = self.registry.view.borrow().lost.clone();
        if let Some(detail) = lost {
            return pending(Some(Blocker::new(BlockedBy::RegistryLost, detail)));
        }
        if let Some(blocker) = self
            .unregistered
            .get(name)
            .map(|waiting| waiting.blocker.clone())
        {
            return pending(blocker);
        }
        let view = self.registry.view.borrow();
        let blocker = match view.subscriptions.get(name) {
            None if view.loaded => return Route::Unknown,
            None => None,
            Some(listing) => match (
                &listing.policy,
                self.assignment(name, listing),
                view.owner(listing),
            ) {
                (Err(why), ..) => Some(Blocker::new(BlockedBy::Settings, why)),
                (Ok(policy), Some(assignment), _) => match self.owned.get(name) {
                    Some(handle) if handle.assignment == assignment => {
                        // A caller must not meet the policy that the registry has replaced.
                        handle.configure(policy);
                        return Route::Local(Box::new(handle.clone()));
                    }
                    _ => match self.verdict(name, listing) {
                        Verdict::Halt(blocker) => Some(blocker),
                        _ => None,
                    },
                },
                (_, None, Some(owner)) if !owner.entry.address.is_empty() => {
                    return Route::Remote(owner.entry.address.clone());
                }
                _ => None,
            },
        };
        drop(view);
        pending(blocker)
    }

    /// Resolves once the subscription's owner is no longer the replica at `address`.
    pub async fn moved_from(&self, name: &str, address: &str) {
        let stays = |view: &View| {
            let owner = view
                .subscriptions
                .get(name)
                .and_then(|listing| view.owner(listing));
            owner.is_some_and(|owner| owner.entry.address == address)
        };
        // The sender lives as long as we do.
        let _ = self
            .registry
            .view
            .subscribe()
            .wait_for(|view| !stays(view))
            .await;
    }

    /// What status should say besides: why this replica's file has not been applied to the
    /// subscription, what an older replica holds back, and what reaches another site.
    pub fn remarks(&self, name: &str) -> impl Iterator<Item = String> + use<> {
        let refusal = self.refusals.get(name).map(|why| why.clone());
        let (held_back, reach) = {
            let view = self.registry.view.borrow();
            let listing = view.subscriptions.get(name);
            (
                view.held_back(name),
                listing.and_then(|listing| self.reach(name, listing)),
            )
        };
        [self.sites().warning(reach), held_back, refusal]
            .into_iter()
            .flatten()
    }
}

pub(super) fn name_hash(name: &str) -> u64 {
    siphasher::sip::SipHasher13::new().hash(name.as_bytes())
}
