//! Waits out the loss of the registry.
//!
//! A stream cannot be restored over one of the same name, and an empty registry would resume what
//! was paused. So a replica that has known subscriptions makes nothing anew. It halts until the
//! registry is back, and then until the streams that go with it are.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::registry::View;
use crate::nats::Link;

/// When no stream has come back for this long, the backup is taken not to have the others.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn advice(link: &Link) -> String {
    format!(
        "the registry, bucket {}, has gone from JetStream, and nothing is made anew so that a \
         backup can be restored. Restore it, for instance with `nats backup restore account`; or restart \
         the replicas to start anew, which forgets pauses and what `apply` has made",
        link.names.bucket()
    )
}

/// The streams that a registry which has come back speaks of.
pub(super) struct Awaited {
    streams: Vec<String>,
    progressed: Instant,
}

impl Awaited {
    pub fn new(link: &Link, view: &View) -> Self {
        let names = &link.names;
        let mut streams = vec![names.audit_stream(), names.repairs_stream()];
        for (name, listing) in &view.subscriptions {
            streams.push(names.ledger_stream(name, &listing.entry.incarnation));
            streams.push(names.dead_stream(name));
            streams.extend(listing.policy.iter().map(|policy| policy.stream.clone()));
        }
        Self {
            streams,
            progressed: Instant::now(),
        }
    }

    /// Says what is still waited for, if anything is.
    pub async fn look(&mut self, link: &Link) -> Option<String> {
        let looks: Vec<_> = (self.streams.iter())
            .map(|name| link.stream_info(name))
            .collect();
        let found: Vec<_> = stream::iter(looks).buffered(16).collect().await;
        let mut is_back = found.iter().map(|info| matches!(info, Ok(Some(_))));
        let before = self.streams.len();
        self.streams.retain(|_| is_back.next() != Some(true));
        if self.streams.len() < before {
            self.progressed = Instant::now();
        }
        let first = self
            .streams
            .first()
            .filter(|_| self.progressed.elapsed() < PATIENCE)?;
        Some(format!(
            "the registry is back; waiting up to 30 s for stream {first} to be restored too"
        ))
    }
}
