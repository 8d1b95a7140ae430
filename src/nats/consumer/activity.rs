//! Keeps a consumer from being deleted as idle, where its stream forces an `inactive_threshold` on it.

use std::time::Duration;

use super::Consumer;
use crate::nats::api::{Pull, to_json};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const PULL_EXPIRES: Duration = Duration::from_millis(50);

impl Consumer {
    /// Only a pull counts as activity. One for a single byte takes no message.
    pub(in crate::nats) async fn stay_active(self) {
        let subject = self
            .link()
            .api_subject(&Pull::subject(self.stream(), self.name()));
        let pull = Pull {
            batch: 1,
            max_bytes: 1,
            expires: PULL_EXPIRES.into(),
            idle_heartbeat: Duration::ZERO.into(),
        };
        loop {
            let limit = self.granted.idle_limit();
            tokio::time::sleep(limit.map_or(LOOK_EVERY, |limit| limit / 4)).await;
            if limit.is_some() {
                // The engine's own requests notice whatever makes this one fail.
                let _ = self
                    .link()
                    .client
                    .request(subject.clone(), to_json(&pull))
                    .await;
            }
        }
    }
}
