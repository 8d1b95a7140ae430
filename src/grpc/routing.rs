//! Finds the owner of a subscription for a call, waiting out a change of owner.

use std::time::Duration;

use tokio::time::Instant;
use tonic::Status;

use crate::{
    cluster::{RegistryError, Replica, Route},
    config::is_name,
    engine::Blocker,
    policy::text::{cut, printable},
    subscription::{Handle, Unavailable},
};

const LOOK_AGAIN: Duration = Duration::from_millis(10);

/// Why a try at the owner gave no result.
pub(super) enum Miss {
    /// Worth another try.
    Unavailable(Option<Blocker>),
    Failed(Status),
}

impl From<Unavailable> for Miss {
    fn from(Unavailable(blocker): Unavailable) -> Self {
        Self::Unavailable(blocker)
    }
}

impl From<Miss> for Status {
    fn from(miss: Miss) -> Self {
        match miss {
            Miss::Unavailable(Some(blocker)) => Self::unavailable(blocker.detail),
            Miss::Unavailable(None) => {
                Self::unavailable("the subscription is changing its owner; try again")
            }
            Miss::Failed(status) => status,
        }
    }
}

impl From<RegistryError> for Status {
    fn from(error: RegistryError) -> Self {
        match error {
            RegistryError::NotFound(name) => not_found(&name),
            RegistryError::Refused(why) => Self::failed_precondition(why),
            RegistryError::Nats(error) => Self::unavailable(error.to_string()),
        }
    }
}

pub(super) fn not_found(name: &str) -> Status {
    let name = cut(&printable(name), 100);
    Status::not_found(format!("there is no subscription named \"{name}\""))
}

/// Fails unless the subscription exists, or may.
pub(super) async fn check_known(replica: &Replica, name: &str) -> Result<(), Status> {
    if name.is_empty() {
        return Err(Status::invalid_argument("`subscription` is empty"));
    }
    if is_name(name) && matches!(replica.route(name), Route::Unknown) {
        replica.refresh().await;
    }
    if !is_name(name) || matches!(replica.route(name), Route::Unknown) {
        return Err(not_found(name));
    }
    Ok(())
}

/// Tries `call` until it has a result. Gives up after `patience`, or at once on a known fault.
pub(super) async fn at_owner<T, F: Future<Output = Result<T, Miss>>>(
    replica: &Replica,
    name: &str,
    patience: Duration,
    call: impl Fn(Handle) -> F,
) -> Result<T, Miss> {
    let deadline = Instant::now() + patience;
    loop {
        let blocker = match replica.route(name) {
            Route::Local(handle) => match call(*handle).await {
                Err(Miss::Unavailable(blocker)) => blocker,
                result => return result,
            },
            Route::Remote(_) => None,
            Route::Pending(blocker) => blocker,
            Route::Unknown => return Err(Miss::Failed(not_found(name))),
        };
        if Instant::now() >= deadline || blocker.as_ref().is_some_and(|b| b.cause.halts()) {
            return Err(Miss::Unavailable(blocker));
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
}
