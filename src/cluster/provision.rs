//! Puts the configuration file's streams and subscriptions in place, and keeps trying until they are.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};

use super::{RegistryError, Replica};
use crate::{
    config::{self, Config, format_duration},
    engine::{BlockedBy, Blocker},
    jetstream::{Journal, Link},
    policy::Policy,
    proto::store::SubscriptionEntry,
};

const RETRY: Duration = Duration::from_millis(500);

pub(super) async fn run(replica: Arc<Replica>, config: Config) {
    let mut streams = BTreeMap::new();
    let mut subscriptions = BTreeMap::new();
    loop {
        // NATS may have come back without its memory streams, or without anything.
        tokio::select! {
            () = replica.provide_again.notified() => {
                streams.extend(config.streams.iter().map(|(name, settings)| (name, (settings, None))));
                subscriptions.extend(&config.subscriptions);
            }
            () = tokio::time::sleep(RETRY), if streams.len() + subscriptions.len() > 0 => {}
        }
        for (name, (settings, last_error)) in std::mem::take(&mut streams) {
            match replica.link.provide_stream(name, settings).await {
                Ok(true) => tracing::info!(stream = name, "created a stream"),
                Ok(false) => {}
                Err(error) => {
                    if last_error.as_ref() != Some(&error) {
                        tracing::warn!(stream = name, %error, "cannot create a stream; still trying");
                    }
                    streams.insert(name, (settings, Some(error)));
                }
            }
        }
        let tries: Vec<_> = subscriptions
            .iter()
            .map(|(&name, &policy)| provide(&replica, name, policy))
            .collect();
        let done: Vec<_> = stream::iter(tries).buffer_unordered(8).collect().await;
        for name in done.into_iter().flatten() {
            subscriptions.remove(name);
        }
    }
}

/// Returns the name, once there is nothing more to do for it.
async fn provide<'a>(replica: &Replica, name: &'a String, policy: &Policy) -> Option<&'a String> {
    // Only at the start does the file overrule the registry: another replica's may be newer.
    let at_start = replica.unregistered.contains_key(name);
    let blocker = match register(replica, name, policy, at_start).await {
        Ok(()) => {
            replica.unregistered.remove(name);
            for warning in warnings(&replica.link, policy)
                .await
                .iter()
                .filter(|_| at_start)
            {
                tracing::warn!(subscription = name, "{warning}");
            }
            return Some(name);
        }
        Err(error) => Blocker::new(BlockedBy::Ledger, format!("it cannot be set up: {error}")),
    };
    if let Some(mut waiting) = replica.unregistered.get_mut(name) {
        if waiting.blocker.as_ref() != Some(&blocker) {
            tracing::warn!(subscription = name, detail = blocker.detail, "blocked");
        }
        waiting.blocker = Some(blocker);
    }
    None
}

async fn register(
    replica: &Replica,
    name: &str,
    policy: &Policy,
    overrule: bool,
) -> Result<(), RegistryError> {
    let (registry, link) = (&replica.registry, &replica.link);
    let settings = config::subscription::store(policy);
    if let (revision, None) = registry.read(name).await? {
        // A ledger is there if the registry was lost, or if a try before this one broke off.
        let found = Journal::find(link, name).await?;
        let incarnation = match &found {
            Some(incarnation) => incarnation.clone(),
            None => Journal::create(link, name, &policy.stream).await?,
        };
        let entry = SubscriptionEntry {
            settings: settings.clone(),
            incarnation: incarnation.clone(),
            ..SubscriptionEntry::default()
        };
        if !registry.write(name, revision, Some(entry)).await?
            && let (None, (_, Some(winner))) = (found, registry.read(name).await?)
            && winner.entry.incarnation != incarnation
        {
            Journal::new(link.clone(), name, &incarnation)
                .delete()
                .await?;
        }
    }
    let update = registry.update(name, |entry| {
        if overrule {
            entry.settings.clone_from(&settings);
        }
        Ok(())
    });
    update.await
}

/// What in a policy can lose data, given its stream.
pub(super) async fn warnings(link: &Link, policy: &Policy) -> Vec<String> {
    let Ok(Some(info)) = link.stream_info(&policy.stream).await else {
        return Vec::new();
    };
    let (stream, max_age) = (&policy.stream, Duration::from_nanos(info.config.max_age));
    let mut warnings = Vec::new();
    if !max_age.is_zero() && policy.retry_span().is_none_or(|span| span > max_age) {
        warnings.push(format!(
            "retries can outlast the max_age of stream {stream} ({}), and a message that expires \
             leaves a dead letter without payload; lower `max_attempts` or `backoff`, or raise max_age",
            format_duration(max_age)
        ));
    }
    if !policy.dead_letter.payload && info.deletes_settled() {
        warnings.push(format!(
            "stream {stream} deletes what is settled, so with `payload = false` a dead letter's \
             payload is gone for good"
        ));
    }
    warnings
}
