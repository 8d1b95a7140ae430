//! One call about a subscription: who makes it, and which replica has to answer it.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;
use tonic::Status;

use super::{auth::Caller, peers::Peers};
use crate::{
    cluster::{RegistryError, Replica, Route},
    config::is_name,
    engine::Blocker,
    model::text::{cut, printable},
    nats,
    subscription::{Handle, Unavailable},
};

const LOOK_AGAIN: Duration = Duration::from_millis(10);
/// Between tries at another replica.
const ASK_AGAIN: Duration = Duration::from_millis(50);
/// How long a forwarded call waits for this replica to learn that it is the owner.
const FORWARDED_PATIENCE: Duration = Duration::from_millis(500);

/// How long an admin call waits for a change of owner, and how long it may take in all.
const PATIENCE: Duration = Duration::from_secs(8);
const WITHIN: Duration = Duration::from_secs(20);
/// A replica is ready a moment before its file's subscriptions are in the registry.
const REGISTERED_WITHIN: Duration = Duration::from_secs(1);

/// What all services share.
pub(super) struct Gateway {
    pub replica: Arc<Replica>,
    pub peers: Peers,
    /// The streams that are passed on to other replicas.
    pub relays: TaskTracker,
}

pub(super) struct Call {
    pub gateway: Arc<Gateway>,
    pub caller: Caller,
    pub name: String,
}

pub(super) enum Owner {
    Local(Box<Handle>),
    Remote(String),
}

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

impl From<Status> for Miss {
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

impl From<nats::Error> for Miss {
    fn from(error: nats::Error) -> Self {
        Self::Failed(error.into())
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
            RegistryError::Forbidden(why) => Self::permission_denied(why),
            RegistryError::Nats(error) => Self::unavailable(error.to_string()),
        }
    }
}

fn not_found(name: &str) -> Status {
    let name = cut(&printable(name), 100);
    Status::not_found(format!("there is no subscription named \"{name}\""))
}

impl Call {
    /// Fails unless the caller may reach the subscription, and it exists or may.
    pub async fn new(gateway: &Arc<Gateway>, caller: Caller, name: &str) -> Result<Self, Status> {
        if name.is_empty() {
            return Err(Status::invalid_argument("`subscription` is empty"));
        }
        caller.check_subscription(name)?;
        let replica = &gateway.replica;
        let asked = Instant::now();
        while replica.is_registering(name) && asked.elapsed() < REGISTERED_WITHIN {
            sleep(LOOK_AGAIN).await;
        }
        // Whoever forwarded it may have just changed the registry.
        let is_unknown = || matches!(replica.route(name), Route::Unknown);
        if is_name(name) && (is_unknown() || (caller.forwarded && replica.link.is_connected())) {
            replica.refresh().await;
        }
        if !is_name(name) || is_unknown() {
            return Err(not_found(name));
        }
        let (gateway, name) = (gateway.clone(), name.to_owned());
        Ok(Self {
            gateway,
            caller,
            name,
        })
    }

    pub fn replica(&self) -> &Replica {
        &self.gateway.replica
    }

    /// Answers an admin call: with `local` if this replica is the owner, else by passing it on.
    pub async fn ask_owner<Q, A, F>(
        &self,
        patience: Duration,
        request: &Q,
        local: impl Fn(Handle) -> F,
    ) -> Result<A, Miss>
    where
        Q: prost::Name + Clone + 'static,
        A: prost::Message + Default + 'static,
        F: Future<Output = Result<A, Miss>>,
    {
        self.at_owner(patience, async |owner| match owner {
            Owner::Local(handle) => local(*handle).await,
            Owner::Remote(address) => {
                self.gateway
                    .peers
                    .admin(&address, self.caller.forward(request.clone()))
                    .await
            }
        })
        .await
    }

    /// As `ask_owner`, for a call that has no answer without the owner.
    pub async fn owned<Q, A, F>(
        &self,
        request: &Q,
        local: impl Fn(Handle) -> F,
    ) -> Result<A, Status>
    where
        Q: prost::Name + Clone + 'static,
        A: prost::Message + Default + 'static,
        F: Future<Output = Result<A, Miss>>,
    {
        let late = |_| Status::unavailable("the owner has not answered yet, and may still do it");
        Ok(
            tokio::time::timeout(WITHIN, self.ask_owner(PATIENCE, request, local))
                .await
                .map_err(late)??,
        )
    }

    /// Tries `ask` until it has a result, through changes of owner. Gives up after `patience`, or
    /// at once if the subscription is halted.
    pub async fn at_owner<T, F>(
        &self,
        patience: Duration,
        ask: impl Fn(Owner) -> F,
    ) -> Result<T, Miss>
    where
        F: Future<Output = Result<T, Miss>>,
    {
        let (replica, name, start) = (self.replica(), &self.name, Instant::now());
        loop {
            let (result, pause) = match replica.route(name) {
                Route::Local(handle) => (ask(Owner::Local(handle)).await, LOOK_AGAIN),
                Route::Remote(address) if !self.caller.forwarded => tokio::select! {
                    result = ask(Owner::Remote(address.clone())) => (result, ASK_AGAIN),
                    () = replica.moved_from(name, &address) => continue,
                },
                Route::Remote(_) if start.elapsed() > FORWARDED_PATIENCE => {
                    return Err(Miss::Unavailable(None));
                }
                Route::Remote(_) => (Err(Miss::Unavailable(None)), LOOK_AGAIN),
                Route::Pending(blocker) => (Err(Miss::Unavailable(blocker)), LOOK_AGAIN),
                Route::Unknown => return Err(Miss::Failed(not_found(name))),
            };
            match &result {
                Err(Miss::Unavailable(blocker))
                    if start.elapsed() < patience
                        && !blocker.as_ref().is_some_and(|b| b.cause.halts()) => {}
                _ => return result,
            }
            sleep(pause).await;
        }
    }
}
