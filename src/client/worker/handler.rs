//! What a worker does with a delivery.

use tokio_util::sync::CancellationToken;

use crate::proto::api::{Defer, DeferScope, Delivery, outcome::Verdict};

pub trait Handler {
    /// A failure that is no fault of the message, and that every other message would meet too. The
    /// worker hands the message back, drains, and ends with this error.
    type Error: Send + 'static;

    /// `stop` is cancelled when the lease is revoked, or when a drain has run out of time. The
    /// delivery takes up a slot until the future has ended.
    fn handle(
        &self,
        delivery: Delivery,
        stop: CancellationToken,
    ) -> impl Future<Output = Result<Verdict, Self::Error>> + Send + 'static;
}

/// Hands the message back, with no attempt spent.
pub fn hand_back(reason: &str) -> Verdict {
    Verdict::Defer(Defer {
        delay: Some(prost_types::Duration::default()),
        reason: reason.into(),
        scope: DeferScope::Message.into(),
    })
}
