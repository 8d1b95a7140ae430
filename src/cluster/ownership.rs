//! Runs the subscriptions that the registry gives this replica, claims those that have no owner,
//! and hands some on when it has too many or shuts down.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::Instant;

use super::{
    Replica,
    registry::{Listing, View},
    sites::Verdict,
    spread,
};
use crate::{
    ledger::Level,
    proto::store::SubscriptionEntry,
    subscription::{Assignment, Handle},
};

/// A subscription that the plan's replica has not claimed by then is anyone's.
const CLAIM_ANYWAY_AFTER: Duration = Duration::from_millis(750);
/// A new replica has to last this long before work is moved to it.
const SETTLED_AFTER: Duration = Duration::from_secs(2);
/// How long leasing may stand still for a move, waiting on workers that cannot reattach.
const MOVE_PATIENCE: Duration = Duration::from_millis(500);
const MOVE_AGAIN_AFTER: Duration = Duration::from_secs(30);
const MAX_CHANGES: usize = 32;

pub(super) struct Ownership {
    replica: Arc<Replica>,
    /// Claims and handovers under way. Each yields its subscription's name.
    changes: FuturesUnordered<BoxFuture<'static, String>>,
    changing: HashSet<String>,
    unowned_since: HashMap<String, Instant>,
    move_tried: HashMap<String, Instant>,
}

impl Ownership {
    pub fn new(replica: Arc<Replica>) -> Self {
        Self {
            replica,
            changes: FuturesUnordered::new(),
            changing: HashSet::new(),
            unowned_since: HashMap::new(),
            move_tried: HashMap::new(),
        }
    }

    /// Until the replica starts to shut down.
    pub async fn run(&mut self) {
        let replica = self.replica.clone();
        let mut view = replica.registry.view.subscribe();
        loop {
            tokio::select! {
                _ = view.changed() => {}
                Some(name) = self.changes.next() => drop(self.changing.remove(&name)),
                () = replica.stopping.cancelled() => return,
            }
            let view = view.borrow_and_update();
            if view.lost.is_some() {
                replica.owned.retain(|_, handle| {
                    handle.stop();
                    false
                });
            } else if view.loaded {
                self.follow(&view);
                self.plan(&view);
            }
        }
    }

    /// Starts and stops tasks to match the registry.
    fn follow(&mut self, view: &View) {
        let replica = self.replica.clone();
        replica.owned.retain(|name, handle| {
            let listing = view.subscriptions.get(name);
            let listing = listing.filter(|l| !matches!(replica.verdict(name, l), Verdict::Halt(_)));
            let holds = listing.and_then(|l| replica.assignment(name, l)).as_ref()
                == Some(&handle.assignment);
            if !holds {
                handle.stop();
            }
            holds && (self.changing.contains(name) || !handle.has_stopped())
        });
        for (name, listing) in &view.subscriptions {
            let (Some(assignment), Ok(policy)) =
                (replica.assignment(name, listing), &listing.policy)
            else {
                continue;
            };
            // First of all, so that no replica that would misread a new record can claim it.
            if listing.level() < view.level() {
                self.raise(name, listing, view.level());
            }
            if replica.verdict(name, listing) != Verdict::Run {
                continue;
            }
            let start = || Handle::start(replica.link.clone(), assignment, policy.clone());
            let handle = replica.owned.entry(name.clone()).or_insert_with(start);
            handle.configure(policy);
            // If the registry was lost, its epochs started again and the ledger's did not.
            if let Some(epoch) = handle.superseded_by() {
                self.claim(name, listing, epoch);
            }
        }
    }

    fn plan(&mut self, view: &View) {
        let (replica, needed) = (self.replica.clone(), view.level_in_use());
        let able = view
            .replicas
            .iter()
            .filter(|(_, p)| p.alive && !p.entry.leaving && p.entry.format > 0)
            .filter(|(_, p)| p.level() >= needed);
        let mut loads: BTreeMap<_, _> = able.map(|(id, _)| (id.as_str(), 0)).collect();
        let mut unowned = Vec::new();
        for (name, listing) in view.subscriptions.iter().filter(|(_, l)| l.policy.is_ok()) {
            if let Some(load) = loads.get_mut(listing.entry.owner.as_str()) {
                *load += 1;
            } else if view
                .owner(listing)
                .is_none_or(|owner| owner.is_too_old_for(listing))
            {
                unowned.push(name.as_str());
            }
        }
        self.unowned_since
            .retain(|name, _| unowned.binary_search(&name.as_str()).is_ok());
        for (name, to) in spread::assign(&mut loads, &unowned) {
            let since = self
                .unowned_since
                .entry(name.to_owned())
                .or_insert_with(Instant::now);
            if (to == replica.id || since.elapsed() > CLAIM_ANYWAY_AFTER)
                && let Some(listing) = view.subscriptions.get(name)
            {
                self.claim(name, listing, listing.entry.epoch);
            }
        }

        // Moves wait for calm, so that a rolling restart does not shuffle all at every step.
        let settled = |id: &&str| {
            view.replicas
                .get(*id)
                .is_some_and(|p| p.first_seen.elapsed() > SETTLED_AFTER)
        };
        if !unowned.is_empty() || !self.changing.is_empty() || !loads.keys().all(settled) {
            return;
        }
        self.move_tried
            .retain(|_, at| at.elapsed() < MOVE_AGAIN_AFTER);
        let own = replica.owned.iter().map(|entry| entry.value().clone());
        let movable: Vec<_> = own
            .filter(|h| !self.move_tried.contains_key(&h.assignment.name))
            .collect();
        let moves = spread::level(loads)
            .into_iter()
            .filter(|&(from, _)| from == replica.id);
        for (handle, (_, to)) in movable.into_iter().zip(moves) {
            let (name, to, replica) = (
                handle.assignment.name.clone(),
                to.to_owned(),
                replica.clone(),
            );
            self.move_tried.insert(name.clone(), Instant::now());
            self.change(&name, async move {
                if handle.drain(Instant::now() + MOVE_PATIENCE).await {
                    hand_over(&replica, &handle.assignment, &to).await;
                } else {
                    handle.resume();
                }
            });
        }
    }

    /// Claims a subscription under an epoch above `epoch`, if its entry is still as we saw it.
    fn claim(&mut self, name: &str, listing: &Listing, epoch: u64) {
        let entry = SubscriptionEntry {
            owner: self.replica.id.clone(),
            epoch: epoch + 1,
            ..listing.entry.clone()
        };
        self.rewrite(name, listing, entry);
    }

    /// Lets a subscription use all that this level brings. Replicas below it then leave it alone.
    fn raise(&mut self, name: &str, listing: &Listing, level: Level) {
        let entry = SubscriptionEntry {
            format: level.0,
            ..listing.entry.clone()
        };
        self.rewrite(name, listing, entry);
    }

    fn rewrite(&mut self, name: &str, listing: &Listing, entry: SubscriptionEntry) {
        let (replica, revision, key) = (self.replica.clone(), listing.revision, name.to_owned());
        self.change(name, async move {
            let written = replica.registry.write(&key, revision, Some(entry)).await;
            if written.is_err() || replica.registry.refresh().await.is_err() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        });
    }

    fn change(&mut self, name: &str, change: impl Future<Output = ()> + Send + 'static) {
        if self.changing.len() < MAX_CHANGES && self.changing.insert(name.to_owned()) {
            let name = name.to_owned();
            self.changes.push(Box::pin(async move {
                change.await;
                name
            }));
        }
    }

    /// Gives up each claim as soon as its running work allows, and by the deadline at the latest.
    pub async fn leave(self, deadline: Instant) {
        let replica = &self.replica;
        let announce = async {
            // Without it, others wait a moment for us to claim what we give up.
            let _ = replica.registry.renew(&replica.id, &replica.entry()).await;
        };
        let handles: Vec<_> = replica
            .owned
            .iter()
            .map(|entry| entry.value().clone())
            .collect();
        let releases = handles.iter().map(|handle| async move {
            if !handle.drain(deadline).await {
                handle.stop();
                handle.stopped().await;
            }
            hand_over(replica, &handle.assignment, "").await;
        });
        tokio::join!(
            announce,
            futures_util::future::join_all(releases),
            self.changes.count()
        );

        // Claims may have reached us meanwhile.
        let listings = replica.registry.view.borrow().subscriptions.clone();
        for (name, listing) in listings {
            if let Some(assignment) = replica.assignment(&name, &listing) {
                hand_over(replica, &assignment, "").await;
            }
        }
    }
}

/// Passes a claim to another replica, or to nobody.
async fn hand_over(replica: &Replica, claim: &Assignment, to: &str) {
    let updated = replica.registry.update(&claim.name, |entry| {
        if entry.owner == replica.id {
            entry.owner = to.to_owned();
            entry.epoch += 1;
        }
        Ok(())
    });
    match updated.await {
        Ok(()) => tracing::info!(subscription = claim.name, "gave up ownership"),
        Err(error) => {
            tracing::warn!(subscription = claim.name, %error, "could not give up ownership")
        }
    }
}
