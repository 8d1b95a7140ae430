//! Workers' streams: opens each at its subscription's owner, here or through a relay.
//!
//! A stream that has attached always leaves again, and says whether the worker or the gateway was
//! at fault. Only a worker's fault counts against the messages that the worker held.

mod local;
mod opening;
mod relay;
mod session;

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use self::{
    opening::Opening,
    session::{Inbound, Session, Upstream},
};
use super::{
    caller::Caller,
    error::{Error, FrameError, Unavailable},
    peers::Frames,
    router::{Owner, Router},
};
use crate::{
    config::Permission,
    net::Line,
    proto::{api::WorkRequest, relay::RelayRequest},
};

const OPEN_WITHIN: Duration = Duration::from_secs(5);
/// Long enough for a dead owner to be replaced.
const OWNER_WITHIN: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub struct Workers {
    router: Router,
    relays: TaskTracker,
}

impl Workers {
    /// `relays` counts the streams that are passed on to other replicas, for a shutdown to wait on.
    pub fn new(router: Router, relays: TaskTracker) -> Self {
        Self { router, relays }
    }

    /// Serves a worker that is connected to this replica.
    pub fn work(
        &self,
        caller: Caller,
        line: Line,
        frames: BoxStream<'static, Result<WorkRequest, Error>>,
    ) -> Frames {
        self.serve(caller, Inbound::direct(line, frames))
    }

    /// Serves a worker whose stream another replica passes on.
    pub fn relay(
        &self,
        mut caller: Caller,
        requests: BoxStream<'static, Result<RelayRequest, Error>>,
    ) -> Frames {
        caller.forwarded = true;
        self.serve(caller, Inbound::relayed(requests))
    }

    /// Returns before it reads, because some clients send nothing until they have the headers.
    fn serve(&self, caller: Caller, inbound: Inbound) -> Frames {
        let workers = self.clone();
        let opened = async move {
            let stopping = workers.router.replica.stopping.cancelled();
            tokio::select! {
                biased;
                () = stopping => Err(Unavailable::ShuttingDown.into()),
                opened = workers.open(caller, inbound) => opened,
            }
        };
        stream::once(opened).try_flatten().boxed()
    }

    async fn open(&self, caller: Caller, mut inbound: Inbound) -> Result<Frames, Error> {
        caller.check_permission(Permission::Work)?;
        let slot = caller.take_worker_slot()?;
        let first = timeout(OPEN_WITHIN, inbound.frames.try_next()).await;
        let mut first = first
            .map_err(|_| FrameError::LateOpen)??
            .unwrap_or_default();
        let open = first.open.take().ok_or(FrameError::NoOpen)?;
        let opening = Opening::check(open.clone())?;
        let call = self.router.call(caller, &open.subscription).await?;
        let attached = call.at_owner(OWNER_WITHIN, async |owner| match owner {
            Owner::Local(handle) => {
                let (attachment, frames) = local::attach(*handle, &opening).await?;
                Ok((Upstream::Local(attachment), frames))
            }
            Owner::Remote(address) => {
                let attached = relay::attach(&call, &self.relays, address, &open, &opening);
                let (relay, frames) = attached.await?;
                Ok((Upstream::Remote(relay), frames))
            }
        });
        let (upstream, frames) = attached.await?;
        let session = Session {
            inbound,
            upstream,
            heartbeat: opening.heartbeat,
            caller: call.caller,
            _slot: slot,
        };
        Ok(session.start(first, frames))
    }
}
