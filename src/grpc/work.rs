//! `WorkerService`: one worker's stream.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tokio::{sync::oneshot, time::timeout};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::{
    open::{Opening, sift},
    routing::{at_owner, check_known},
};
use crate::{
    cluster::Replica,
    engine::{Farewell, Fault},
    proto::api::{WorkRequest, WorkResponse, worker_service_server::WorkerService},
    subscription::{Attachment, Inbox, Parting},
};

const OPEN_WITHIN: Duration = Duration::from_secs(5);
/// Long enough for a dead owner to be replaced.
const OWNER_WITHIN: Duration = Duration::from_secs(8);

type Frames = BoxStream<'static, Result<WorkResponse, Status>>;

pub(super) struct Workers {
    replica: Arc<Replica>,
}

impl Workers {
    pub fn new(replica: Arc<Replica>) -> Self {
        Self { replica }
    }
}

#[tonic::async_trait]
impl WorkerService for Workers {
    type WorkStream = Frames;

    /// Returns before it reads, because some clients send nothing until they have the headers.
    async fn work(
        &self,
        request: Request<Streaming<WorkRequest>>,
    ) -> Result<Response<Frames>, Status> {
        let replica = self.replica.clone();
        let opened = async move {
            tokio::select! {
                biased;
                () = replica.stopping.cancelled() => Err(shutting_down()),
                opened = open(&replica, request.into_inner()) => opened,
            }
        };
        Ok(Response::new(stream::once(opened).try_flatten().boxed()))
    }
}

fn shutting_down() -> Status {
    Status::unavailable("this gateway is shutting down; reconnect")
}

async fn open(replica: &Replica, mut inbound: Streaming<WorkRequest>) -> Result<Frames, Status> {
    let late =
        |_| Status::invalid_argument("no `open` came within 5 s; send it as the first frame");
    let mut first = timeout(OPEN_WITHIN, inbound.message())
        .await
        .map_err(late)??
        .unwrap_or_default();
    let opening = Opening::check(first.open.take())?;
    check_known(replica, &opening.subscription).await?;
    let attached = at_owner(replica, &opening.subscription, OWNER_WITHIN, |handle| {
        let (ready, mut terms) = (opening.ready(handle.max_in_flight()), opening.terms.clone());
        terms.max_in_flight = ready.max_in_flight;
        async move { Ok((handle.attach(terms).await?, ready, handle.max_in_flight())) }
    });
    let ((attachment, inbox), ready, max_in_flight) = attached.await?;

    let gone = CancellationToken::new();
    let (report, mistake) = oneshot::channel();
    let listener = Listener {
        inbound,
        heartbeat: opening.heartbeat,
        max_in_flight,
        gone: gone.clone(),
    };
    tokio::spawn(listener.run(first, attachment, report));
    let speaker = Speaker {
        inbox,
        heartbeat: opening.heartbeat,
        mistake,
        _gone: gone.drop_guard(),
    };
    let ready = WorkResponse {
        ready: Some(ready),
        ..WorkResponse::default()
    };
    let frames = stream::try_unfold(speaker, Speaker::next);
    Ok(stream::iter([Ok(ready)]).chain(frames).boxed())
}

/// Reads a worker's frames.
struct Listener {
    inbound: Streaming<WorkRequest>,
    heartbeat: Option<Duration>,
    max_in_flight: u32,
    gone: CancellationToken,
}

impl Listener {
    async fn run(
        mut self,
        first: WorkRequest,
        attachment: Attachment,
        report: oneshot::Sender<Status>,
    ) {
        if let Err(status) = self.pass_on(first, &attachment).await {
            let _ = report.send(status);
        }
        attachment.leave(Fault::Worker).await;
    }

    async fn pass_on(&mut self, first: WorkRequest, attachment: &Attachment) -> Result<(), Status> {
        let mut next = Some(first);
        while let Some(mut frame) = next {
            let mistake = sift(&mut frame);
            frame.max_in_flight = frame.max_in_flight.map(|n| n.min(self.max_in_flight));
            if frame != WorkRequest::default() {
                attachment.send(frame).await;
            }
            mistake.map_or(Ok(()), Err)?;
            next = self.next().await?;
        }
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<WorkRequest>, Status> {
        // Counting intervals, and not time, keeps a pause of this process from being held against
        // the worker.
        for _ in 0..3 {
            tokio::select! {
                biased;
                frame = self.inbound.message() => return frame,
                () = self.gone.cancelled() => return Ok(None),
                () = sleep(self.heartbeat) => {}
            }
        }
        Err(Status::unavailable(
            "the worker sent no frame for three heartbeat intervals",
        ))
    }
}

async fn sleep(duration: Option<Duration>) {
    match duration {
        Some(duration) => tokio::time::sleep(duration).await,
        None => std::future::pending().await,
    }
}

/// Yields the frames for a worker.
struct Speaker {
    inbox: Inbox,
    heartbeat: Option<Duration>,
    /// Why the listener stopped, unless the worker just closed its side.
    mistake: oneshot::Receiver<Status>,
    _gone: tokio_util::sync::DropGuard,
}

impl Speaker {
    async fn next(mut self) -> Result<Option<(WorkResponse, Self)>, Status> {
        let next = tokio::select! {
            biased;
            next = self.inbox.next() => next,
            () = sleep(self.heartbeat.map(|interval| interval.mul_f32(0.75))) => Ok(WorkResponse::default()),
        };
        match next {
            Ok(frame) => Ok(Some((frame, self))),
            Err(Parting::Said(Farewell::Left)) => self.mistake.try_recv().map_or(Ok(None), Err),
            Err(Parting::Said(Farewell::Replaced)) => {
                Err(Status::aborted("a newer stream has the same `worker_id`"))
            }
            Err(Parting::NotReading) => Err(Status::resource_exhausted(
                "the worker sends frames but does not read any",
            )),
            Err(Parting::OwnerGone) => Err(Status::unavailable(
                "the subscription is changing its owner; reconnect",
            )),
        }
    }
}
