//! Shows that this replica is alive, follows the registry, and judges who else is.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;

use super::{
    Replica,
    restore::{self, Awaited},
    sites::Identity,
};
use crate::{
    nats::{Error, Unfit},
    store::AuditLog,
};

const RENEW_EVERY: Duration = Duration::from_millis(1000);
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// A replica that has not renewed for this long, as seen from here, has lost its claims.
const TAKE_OVER_AFTER: Duration = Duration::from_secs(5);
const FORGET_AFTER: Duration = Duration::from_secs(60);
/// While another site is known, this is how soon a change to the server's ack subjects is noticed.
const LEARN_EVERY: Duration = Duration::from_secs(5);

enum Loss {
    /// The registry that had this id has gone.
    Gone(Option<u64>),
    /// A registry is there again.
    Back(Option<u64>, Awaited),
}

struct Presence {
    replica: Arc<Replica>,
    loss: Option<Loss>,
    learned: Option<Instant>,
    has_plain_subjects: bool,
}

/// Returns only if the server is one that Ackgate cannot work with.
pub(super) async fn run(replica: Arc<Replica>) -> Unfit {
    let mut nudges = replica.registry.bucket.nudges().await.ok();
    let mut events = replica.link.events();
    let (mut renewed, mut failing) = (None::<Instant>, true);
    let mut presence = Presence {
        replica: replica.clone(),
        loss: None,
        learned: None,
        has_plain_subjects: false,
    };
    loop {
        if let Err(unfit) = replica.link.check_server() {
            return unfit;
        }
        let due = failing || renewed.is_none_or(|at| at.elapsed() >= RENEW_EVERY);
        let started = Instant::now();
        let result = presence.step(due, failing).await;
        let is_new = result == Ok(true);
        failing = result.is_err() || presence.loss.is_some();
        replica.set_registry_trouble(result.err());
        if due && !failing {
            renewed = Some(started);
            presence.learn(is_new).await;
        }
        if !failing {
            presence.announce(due).await;
        }
        // After a failure or a long pause of our own, others' silence says nothing about them.
        judge(
            &replica,
            failing || started.elapsed() > RENEW_EVERY,
            failing,
        )
        .await;
        if is_new && !failing {
            replica.provide_again.send_replace(());
        }

        let nudge = async { nudges.as_mut()?.next().await };
        let mut heard = tokio::select! {
            Some(nudge) = nudge => Some(nudge),
            Ok(()) = events.changed() => None,
            () = tokio::time::sleep(LOOK_EVERY) => None,
        };
        while let Some(nudge) = heard {
            replica.sites().hear(&nudge);
            heard = (nudges.as_mut()).and_then(|n| n.next().now_or_never().flatten());
        }
    }
}

impl Presence {
    /// Returns whether JetStream may have lost something that the file provides.
    async fn step(&mut self, renew: bool, check_bucket: bool) -> Result<bool, Error> {
        let replica = self.replica.clone();
        let registry = &replica.registry;
        if check_bucket && !self.find_bucket().await? {
            return Ok(false);
        }
        let is_new = renew && registry.renew(&replica.id, &replica.entry()).await?;
        registry.refresh().await?;
        if renew {
            registry.write_back().await?;
        }
        Ok(is_new || check_bucket)
    }

    /// Returns whether there is a registry to go on with.
    async fn find_bucket(&mut self) -> Result<bool, Error> {
        let (link, registry) = (&self.replica.link, &self.replica.registry);
        let service = || registry.view.borrow().service.map(|entry| entry.id);
        if !registry.bucket.exists().await? {
            if self.loss.is_none() && registry.view.borrow().subscriptions.is_empty() {
                registry.bucket.create().await?;
                registry.start_over().await;
                return registry.bucket.exists().await;
            }
            if !matches!(self.loss, Some(Loss::Gone(_))) {
                let detail = restore::advice(link);
                tracing::error!(detail, "the registry is lost");
                self.loss = Some(Loss::Gone(service()));
                registry.view.send_modify(|view| view.lost = Some(detail));
            }
            return Ok(false);
        }
        if let Some(Loss::Gone(known)) = self.loss {
            registry.start_over().await;
            registry.refresh().await?;
            let awaited = Awaited::new(link, &registry.view.borrow());
            self.loss = Some(Loss::Back(known, awaited));
        }
        if let Some(Loss::Back(known, awaited)) = &mut self.loss {
            registry.refresh().await?;
            // Otherwise a replica that was restarted has started anew.
            let was_restored = service().is_none() || service() == *known;
            let waiting = awaited.look(link).await.filter(|_| was_restored);
            if waiting.is_none() {
                tracing::info!(restored = was_restored, "the registry is back");
                self.loss = None;
            }
            registry.view.send_modify(|view| view.lost = waiting);
        }
        Ok(self.loss.is_none())
    }

    /// Finds out what of ours would reach another site. In doubt, all does.
    async fn learn(&mut self, is_new: bool) {
        let link = &self.replica.link;
        let is_old = self.learned.is_none_or(|at| at.elapsed() >= LEARN_EVERY);
        let is_wanted = is_new || (is_old && self.replica.sites().knows_another());
        if link.site.domain().is_empty() {
            self.has_plain_subjects = true;
        } else if is_wanted {
            self.learned = Some(Instant::now());
            let learn = async {
                if !link.site.has_long_acks() {
                    self.replica.registry.bucket.learn_ack_root().await?;
                }
                AuditLog::new(link.clone()).has_plain_subjects().await
            };
            match tokio::time::timeout(RENEW_EVERY, learn).await {
                Ok(Ok(plain)) => self.has_plain_subjects = plain,
                _ => tracing::debug!("the form of ack subjects is not known yet"),
            }
        }
    }

    async fn announce(&self, is_due: bool) {
        let (replica, site) = (&self.replica, &self.replica.link.site);
        let (service, reaches) = {
            let view = replica.registry.view.borrow();
            let listings = view.subscriptions.iter();
            let reaches = listings.filter_map(|(name, listing)| replica.reach(name, listing));
            (view.service, reaches.collect::<Vec<_>>())
        };
        let Some(service) = service else {
            return;
        };
        let own = Identity {
            domain: site.domain(),
            service: service.id,
            has_plain_subjects: self.has_plain_subjects,
            has_long_acks: site.has_long_acks(),
        };
        let announcements = replica.sites().announce(own, &reaches, is_due);
        for announcement in announcements {
            replica.registry.bucket.nudge(announcement.into()).await;
        }
    }
}

async fn judge(replica: &Replica, restart_clocks: bool, failing: bool) {
    let own = replica.entry();
    let mut forgotten = Vec::new();
    replica.registry.view.send_modify(|view| {
        for (id, peer) in view
            .replicas
            .iter_mut()
            .filter(|(id, _)| **id != replica.id)
        {
            if restart_clocks {
                peer.renewed = Instant::now();
            }
            // We hold its socket, so there is no need to wait for its claims to run out.
            let is_predecessor = !view.loaded && peer.entry.place == own.place;
            peer.alive &= !is_predecessor && peer.renewed.elapsed() < TAKE_OVER_AFTER;
            let mut listings = view.subscriptions.values();
            if peer.renewed.elapsed() > FORGET_AFTER && listings.all(|l| l.entry.owner != *id) {
                forgotten.push(id.clone());
            }
        }
        view.replicas.retain(|id, _| !forgotten.contains(id));
        view.loaded |= !failing;
        replica.link.site.set_level(view.level());
    });
    for id in forgotten {
        if let Err(error) = replica.registry.remove_replica(&id).await {
            tracing::debug!(%error, "a former replica stays listed until another removes it");
        }
    }
    if !failing && let Err(error) = replica.registry.collect_replicas().await {
        tracing::debug!(%error, "the tombstones of former replicas stay for now");
    }
}
