//! What the service needs of other replicas. `api::grpc` provides it.

use bytes::Bytes;
use futures_util::{future::BoxFuture, stream::BoxStream};
use tokio::sync::mpsc;

use super::{
    caller::Caller,
    error::{Error, Unavailable},
};
use crate::{
    nats,
    proto::{api::WorkResponse, relay::RelayRequest},
    subscription,
    translate::{BlockedBy, Blocker},
};

/// The frames for a worker. An error is the last item.
pub type Frames = BoxStream<'static, Result<WorkResponse, Error>>;

/// Calls the replica at an address on a caller's authority, and marks the call as forwarded.
pub trait Peers: Send + Sync {
    /// Makes the admin call named `method`. The request and the response are encoded.
    fn admin<'a>(
        &'a self,
        address: &'a str,
        caller: &'a Caller,
        method: &'a str,
        request: Bytes,
    ) -> BoxFuture<'a, Result<Bytes, Miss>>;

    /// Opens a worker's stream. Returns the owner's first frame, and the frames after it.
    fn relay<'a>(
        &'a self,
        address: &'a str,
        caller: &'a Caller,
        requests: mpsc::Receiver<RelayRequest>,
    ) -> BoxFuture<'a, Result<(WorkResponse, Frames), Miss>>;
}

/// Why one try at a subscription's owner gave no result.
#[derive(Debug)]
pub enum Miss {
    /// No owner could answer, so another try may succeed. Holds the reason, if there is one beyond
    /// a change of owner.
    NoOwner(Option<Blocker>),
    /// The answer is an error, and another try would get the same.
    Failed(Error),
}

impl Miss {
    /// The owner at `address` cannot be reached, or its answer cannot be read.
    pub fn unreachable(address: &str, why: impl std::fmt::Display) -> Self {
        let detail = format!("its owner at {address} cannot be reached from here: {why}");
        Self::NoOwner(Some(Blocker::new(BlockedBy::Owner, detail)))
    }
}

impl From<subscription::Unavailable> for Miss {
    fn from(subscription::Unavailable(blocker): subscription::Unavailable) -> Self {
        Self::NoOwner(blocker)
    }
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<nats::Error> for Miss {
    fn from(error: nats::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Miss> for Error {
    fn from(miss: Miss) -> Self {
        match miss {
            Miss::NoOwner(Some(Blocker { detail, .. })) => Unavailable::Blocked { detail }.into(),
            Miss::NoOwner(None) => Unavailable::ChangingOwner.into(),
            Miss::Failed(error) => error,
        }
    }
}

impl From<subscription::Unavailable> for Error {
    fn from(unavailable: subscription::Unavailable) -> Self {
        Miss::from(unavailable).into()
    }
}
