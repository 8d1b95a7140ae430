//! Puts the configuration file's streams and subscriptions in place, trying until that is done.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Manager, Registry, RegistryError, file_subscriptions::FileSubscriptions};
use crate::{
    config::Config,
    model::Policy,
    nats::Link,
    store::{AuditLog, RepairStore},
    translate::{BlockedBy, Blocker},
};

const RETRY: Duration = Duration::from_millis(500);

/// Does all of it each time that `again` changes.
pub(super) async fn run(
    registry: Arc<Registry>,
    file: Arc<FileSubscriptions>,
    config: Config,
    mut again: watch::Receiver<()>,
) {
    let mut streams = BTreeMap::new();
    let mut subscriptions = BTreeMap::new();
    let mut _own;
    loop {
        // NATS may have come back without its memory streams, or without anything.
        let has_work = streams.len() + subscriptions.len() > 0;
        let is_asked = tokio::select! {
            Ok(()) = again.changed() => true,
            () = tokio::time::sleep(RETRY), if has_work => false,
        };
        if registry.view().lost().is_some() {
            continue;
        }
        if is_asked {
            let wanted = config.streams.iter();
            streams.extend(wanted.map(|(name, settings)| (name, (settings, None))));
            subscriptions.extend(&config.subscriptions);
            _own = AbortOnDropHandle::new(tokio::spawn(provide_own(registry.link.clone())));
        }
        for (name, (settings, last_error)) in std::mem::take(&mut streams) {
            match registry.link.provide_stream(name, settings).await {
                Ok(true) => tracing::info!(stream = name, "created a stream"),
                Ok(false) => {}
                Err(error) => {
                    if last_error.as_ref() != Some(&error) {
                        tracing::warn!(
                            stream = name, %error,
                            "cannot create a stream; still trying"
                        );
                    }
                    streams.insert(name, (settings, Some(error)));
                }
            }
        }
        let tries: Vec<_> = subscriptions
            .iter()
            .map(|(&name, &policy)| provide(&registry, &file, name, policy))
            .collect();
        let done: Vec<_> = stream::iter(tries).buffer_unordered(8).collect().await;
        for name in done.into_iter().flatten() {
            subscriptions.remove(name);
        }
    }
}

/// Makes the audit log and the stream of repairs. A first write would make them too, but may come
/// while a NATS node is down, when no stream with three replicas can be placed.
async fn provide_own(link: Link) {
    let audit = AuditLog::new(link.clone());
    if let Err(error) = tokio::try_join!(audit.create(), RepairStore::create(link)) {
        tracing::warn!(%error, "the streams of the audit log and of repairs are not set up yet");
    }
}

/// Returns the name, once there is nothing more to do for it.
async fn provide<'a>(
    registry: &Registry,
    file: &FileSubscriptions,
    name: &'a String,
    policy: &Policy,
) -> Option<&'a String> {
    let blocker = match register(registry, file, name, policy).await {
        Ok(()) => {
            file.set_registered(name);
            return Some(name);
        }
        Err(RegistryError::Refused(why)) => Blocker::new(BlockedBy::Consumer, why),
        Err(RegistryError::Forbidden(why)) => Blocker::new(BlockedBy::Settings, why),
        Err(error) => Blocker::new(BlockedBy::Ledger, format!("it cannot be set up: {error}")),
    };
    if file.set_blocked(name, &blocker) {
        tracing::warn!(
            subscription = name,
            blocked_by = blocker.cause.name(),
            detail = blocker.detail,
            "blocked"
        );
    }
    None
}

async fn register(
    registry: &Registry,
    file: &FileSubscriptions,
    name: &str,
    policy: &Policy,
) -> Result<(), RegistryError> {
    let exists = registry.store.read(name).await?.1.is_some();
    // Only at the start does the file overrule the registry: another replica's may be newer.
    if exists && file.unregistered(name).is_none() {
        return Ok(());
    }
    match registry.plan(name, policy, Manager::File).await {
        Ok(plan) => {
            registry.carry_out(&plan).await?;
            for note in &plan.change.notes {
                tracing::info!(subscription = name, "{note}");
            }
            for warning in &plan.change.warnings {
                tracing::warn!(subscription = name, "{warning}");
            }
        }
        // It goes on as it was: one subscription's mistake must not keep a replica from starting.
        Err(RegistryError::Refused(why) | RegistryError::Forbidden(why)) if exists => {
            let detail = format!("its settings in the file were refused: {why}");
            tracing::error!(subscription = name, detail, "refused");
            file.set_refused(name, detail);
            registry.refresh().await?;
        }
        Err(error) => return Err(error),
    }
    Ok(())
}
