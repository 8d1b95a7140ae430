//! Shows that this replica is alive, follows the registry, and judges who else is.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;

use super::Replica;
use crate::jetstream::{Error, Unfit};

const RENEW_EVERY: Duration = Duration::from_millis(1000);
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// A replica that has not renewed for this long, as seen from here, has lost its claims.
const TAKE_OVER_AFTER: Duration = Duration::from_secs(5);
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// Returns only if the server is one that Ackgate cannot work with.
pub(super) async fn run(replica: Arc<Replica>) -> Unfit {
    let registry = &replica.registry;
    let mut nudges = registry.bucket.nudges().await.ok();
    let mut events = replica.link.events();
    let (mut renewed, mut failing) = (None::<Instant>, true);
    loop {
        if let Err(unfit) = replica.link.check_server() {
            return unfit;
        }
        let due = failing || renewed.is_none_or(|at| at.elapsed() >= RENEW_EVERY);
        let started = Instant::now();
        let result = step(&replica, due, failing).await;
        failing = result.is_err();
        replica.set_registry_trouble(result.err());
        if due && !failing {
            renewed = Some(started);
        }
        // After a failure or a long pause of our own, others' silence says nothing about them.
        judge(
            &replica,
            failing || started.elapsed() > RENEW_EVERY,
            failing,
        )
        .await;

        let nudge = async { nudges.as_mut()?.next().await };
        tokio::select! {
            Some(_) = nudge => {}
            Ok(()) = events.changed() => {}
            () = tokio::time::sleep(LOOK_EVERY) => {}
        }
        while nudges
            .as_mut()
            .is_some_and(|n| n.next().now_or_never().flatten().is_some())
        {}
    }
}

async fn step(replica: &Replica, renew: bool, check_bucket: bool) -> Result<(), Error> {
    let registry = &replica.registry;
    let mut is_new = check_bucket && registry.bucket.provide().await?;
    if is_new {
        registry.start_over().await;
    }
    if renew {
        is_new |= registry.renew(&replica.id, &replica.entry()).await?;
    }
    if is_new || check_bucket {
        replica.provide_again.notify_one();
    }
    registry.refresh().await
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
    });
    for id in forgotten {
        if let Err(error) = replica.registry.remove_replica(&id).await {
            tracing::debug!(%error, "a former replica stays listed until another removes it");
        }
    }
}
