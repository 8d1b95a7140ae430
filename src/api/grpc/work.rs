//! `WorkerService` and `RelayService`: opens a worker's stream at the subscription's owner.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tokio::time::timeout;
use tonic::{Request, Response, Status, Streaming};

use super::{
    auth::Caller,
    call::{Call, Gateway, Miss, Owner},
    open::Opening,
    relay,
    session::{Frames, Inbound, Session, Upstream},
};
use crate::{
    engine::Farewell,
    proto::{
        api::{WorkRequest, WorkResponse, worker_service_server::WorkerService},
        relay::{RelayRequest, RelayResponse, relay_service_server::RelayService},
    },
    subscription::{Handle, Inbox, Parting},
};

const OPEN_WITHIN: Duration = Duration::from_secs(5);
/// Long enough for a dead owner to be replaced.
const OWNER_WITHIN: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub(super) struct Workers(pub Arc<Gateway>);

#[tonic::async_trait]
impl WorkerService for Workers {
    type WorkStream = Frames;

    async fn work(
        &self,
        request: Request<Streaming<WorkRequest>>,
    ) -> Result<Response<Frames>, Status> {
        let caller = Caller::of(&request)?;
        let inbound = Inbound {
            frames: request.into_inner().boxed(),
            worker_lost: None,
        };
        Ok(Response::new(self.serve(caller, inbound)))
    }
}

#[tonic::async_trait]
impl RelayService for Workers {
    type RelayStream = BoxStream<'static, Result<RelayResponse, Status>>;

    async fn relay(
        &self,
        request: Request<Streaming<RelayRequest>>,
    ) -> Result<Response<Self::RelayStream>, Status> {
        let mut caller = Caller::of(&request)?;
        caller.forwarded = true;
        let worker_lost = Arc::<AtomicBool>::default();
        let told = worker_lost.clone();
        let frames = request.into_inner().map_ok(move |request| {
            told.fetch_or(request.worker_lost, Ordering::Relaxed);
            request.frame.unwrap_or_default()
        });
        let inbound = Inbound {
            frames: frames.boxed(),
            worker_lost: Some(worker_lost),
        };
        let frames = self
            .serve(caller, inbound)
            .map_ok(|frame| RelayResponse { frame: Some(frame) });
        Ok(Response::new(frames.boxed()))
    }
}

impl Workers {
    /// Returns before it reads, because some clients send nothing until they have the headers.
    fn serve(&self, caller: Caller, inbound: Inbound) -> Frames {
        let gateway = self.0.clone();
        let opened = async move {
            tokio::select! {
                biased;
                () = gateway.replica.stopping.cancelled() => Err(shutting_down()),
                opened = open(&gateway, caller, inbound) => opened,
            }
        };
        stream::once(opened).try_flatten().boxed()
    }
}

pub(super) fn shutting_down() -> Status {
    Status::unavailable("this gateway is shutting down; reconnect")
}

pub(super) fn changing_owner() -> Status {
    Status::unavailable("the subscription is changing its owner; reconnect")
}

async fn open(
    gateway: &Arc<Gateway>,
    caller: Caller,
    mut inbound: Inbound,
) -> Result<Frames, Status> {
    let permit = caller.open_stream()?;
    let late =
        |_| Status::invalid_argument("no `open` came within 5 s; send it as the first frame");
    let first = timeout(OPEN_WITHIN, inbound.frames.try_next())
        .await
        .map_err(late)??;
    let mut first = first.unwrap_or_default();
    let open = first.open.take();
    let opening = Opening::check(open.clone())?;
    let call = Call::new(gateway, caller, &opening.subscription).await?;
    let attached = call.at_owner(OWNER_WITHIN, async |owner| match owner {
        Owner::Local(handle) => attach(*handle, &opening).await,
        Owner::Remote(address) => relay::attach(&call, &address, open.clone(), &opening).await,
    });
    let (upstream, frames) = attached.await?;
    let session = Session {
        inbound,
        upstream,
        heartbeat: opening.heartbeat,
        caller: call.caller,
        _permit: permit,
    };
    Ok(session.start(first, frames))
}

async fn attach(handle: Handle, opening: &Opening) -> Result<(Upstream, Frames), Miss> {
    let ready = opening.ready(handle.policy().max_in_flight);
    let (attachment, inbox) = handle.attach(opening.terms.clone()).await?;
    let ready = WorkResponse {
        ready: Some(ready),
        ..WorkResponse::default()
    };
    let quiet = opening.heartbeat.map(|interval| interval.mul_f32(0.75));
    let frames = stream::try_unfold(inbox, move |inbox| next_frame(inbox, quiet));
    let frames = stream::iter([Ok(ready)]).chain(frames);
    Ok((Upstream::Local(attachment), frames.boxed()))
}

/// An empty frame, if nothing has come for as long as `quiet`.
async fn next_frame(
    mut inbox: Inbox,
    quiet: Option<Duration>,
) -> Result<Option<(WorkResponse, Inbox)>, Status> {
    let next = match quiet {
        Some(quiet) => timeout(quiet, inbox.next())
            .await
            .unwrap_or(Ok(WorkResponse::default())),
        None => inbox.next().await,
    };
    match next {
        Ok(frame) => Ok(Some((frame, inbox))),
        Err(Parting::Said(Farewell::Left)) => Ok(None),
        Err(Parting::Said(Farewell::Replaced)) => {
            Err(Status::aborted("a newer stream has the same `worker_id`"))
        }
        Err(Parting::NotReading) => Err(Status::resource_exhausted(
            "the worker sends frames but does not read any",
        )),
        Err(Parting::OwnerGone) => Err(changing_owner()),
    }
}
