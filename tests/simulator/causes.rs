//! Holds the cause that status names against what is really so.

use ackgate::proto::api::SubscriptionStatus;

use crate::world::World;

/// A cause may outlast its truth for so many seconds, until the engine has looked again.
const LAG: u32 = 12;

impl World {
    /// Call it once a second.
    pub fn check_cause(&mut self) {
        let status = self
            .status()
            .filter(|status| self.is_calm() && !self.is_true(status));
        self.false_causes = status.as_ref().map_or(0, |_| self.false_causes + 1);
        assert!(self.false_causes <= LAG, "G8: a false cause: {status:?}");
    }

    fn is_true(&self, status: &SubscriptionStatus) -> bool {
        let (jetstream, policy) = (&self.jetstream, &self.policy);
        let has_workers = self.workers.iter().any(|worker| worker.stream.is_some());
        let consumer = jetstream.consumer.as_ref();
        match status.blocked_by.as_str() {
            "" => true,
            "consumer" => consumer.is_none_or(|it| it.pending.len() >= it.settings.max_ack_pending),
            "stream" => {
                !jetstream.exists
                    || consumer.is_some_and(|it| it.delivered > jetstream.last_sequence)
                    || self.checker.highest_sequence() > jetstream.last_sequence
                    || self.checker.was_cut
            }
            "dead_letter_store" => jetstream.letters_full,
            "parked_store" => jetstream.copies.is_full,
            "paused" => policy.paused,
            "no_workers" => !has_workers || status.workers == 0,
            "workers_busy" | "workers_hung" => status.workers > 0,
            "max_in_flight" => status.in_flight >= policy.max_in_flight.into(),
            "max_waiting" => status.waiting + status.holds > 0,
            "max_keys" => status.keys + status.in_flight + status.demand >= policy.max_keys.into(),
            "rate" => policy.rate.is_some(),
            "breaker" => policy.breaker.is_some(),
            "hold" => status.holds > 0,
            "tenant_paused" => !policy.paused_tenants.is_empty(),
            "deferred" | "tenant_deferred" => self.checker.has_deferred_scope,
            "tenant_rate" | "tenant_max_in_flight" => policy.tenant.is_some(),
            _ => false,
        }
    }
}
