//! Tells other sites of this service, listens to them, and says which subscriptions may run.
//! The rules are in `sites`.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Registry,
    members::RENEW_EVERY,
    sites::{Identity, Reach, Sites, Verdict},
};
use crate::{
    model::Names,
    store::{AuditLog, Listing},
};

/// While another site is known, this is how soon a change to the server's ack subjects is noticed.
const LEARN_EVERY: Duration = Duration::from_secs(5);

/// What is known of other sites, for any task to ask.
pub(super) struct SiteWatch {
    names: Arc<Names>,
    sites: Mutex<Sites>,
}

impl SiteWatch {
    pub fn new(names: Arc<Names>) -> Self {
        Self {
            names,
            sites: Mutex::default(),
        }
    }

    /// Whether running a subscription could harm another site.
    pub fn verdict(&self, name: &str, listing: &Listing) -> Verdict {
        let reach = self.reach(name, listing);
        reach.map_or(Verdict::Run, |reach| {
            self.sites().judge(reach, Instant::now())
        })
    }

    /// For status: what this service shares with another, without it being a reason to halt.
    pub fn warning(&self, name: &str, listing: Option<&Listing>) -> Option<String> {
        let reach = listing.and_then(|listing| self.reach(name, listing));
        self.sites().warning(reach)
    }

    fn sites(&self) -> MutexGuard<'_, Sites> {
        self.sites.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reach(&self, name: &str, listing: &Listing) -> Option<Reach> {
        let policy = listing.policy.as_ref().ok()?;
        let consumer = self.names.consumer(name, policy);
        let consumer = policy.live.then_some((&*policy.stream, &*consumer));
        Some(Reach::new(name, consumer, policy.adopt_consumer.is_some()))
    }
}

/// Keeps a [`SiteWatch`] up to date, and speaks for this service.
pub(super) struct Announcer<'a> {
    registry: &'a Registry,
    watch: &'a SiteWatch,
    learned: Option<Instant>,
    has_plain_subjects: bool,
}

impl<'a> Announcer<'a> {
    pub fn new(registry: &'a Registry, watch: &'a SiteWatch) -> Self {
        Self {
            registry,
            watch,
            learned: None,
            has_plain_subjects: false,
        }
    }

    pub fn hear(&self, payload: &[u8]) {
        self.watch.sites().hear(payload, Instant::now());
    }

    /// Finds out what of ours would reach another site. In doubt, all does. `is_new` says that
    /// JetStream may have changed.
    pub async fn learn(&mut self, is_new: bool) {
        let link = &self.registry.link;
        let is_old = self.learned.is_none_or(|at| at.elapsed() >= LEARN_EVERY);
        let is_wanted = is_new || (is_old && self.watch.sites().knows_another());
        if link.site.domain().is_empty() {
            self.has_plain_subjects = true;
        } else if is_wanted {
            self.learned = Some(Instant::now());
            let learn = async {
                if !link.site.has_long_acks() {
                    self.registry.store.learn_ack_root().await?;
                }
                AuditLog::new(link.clone()).has_plain_subjects().await
            };
            match tokio::time::timeout(RENEW_EVERY, learn).await {
                Ok(Ok(plain)) => self.has_plain_subjects = plain,
                _ => tracing::debug!("the form of ack subjects is not known yet"),
            }
        }
    }

    /// `is_due` asks for a sign of life even if there is nothing new to say.
    pub async fn announce(&self, is_due: bool) {
        let (service, reaches) = {
            let view = self.registry.view();
            let listings = view.subscriptions().iter();
            let reaches = listings.filter_map(|(name, listing)| self.watch.reach(name, listing));
            (view.service_id(), reaches.collect::<Vec<_>>())
        };
        let Some(service) = service else {
            return;
        };
        let site = &self.registry.link.site;
        let own = Identity {
            domain: site.domain(),
            service,
            has_plain_subjects: self.has_plain_subjects,
            has_long_acks: site.has_long_acks(),
        };
        let announcements = self
            .watch
            .sites()
            .announce(own, &reaches, is_due, Instant::now());
        for announcement in announcements {
            self.registry.store.nudge(announcement.into()).await;
        }
    }
}
