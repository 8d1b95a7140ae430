//! Reads an open worker's stream, and decides how it ends and whose fault that is.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{opening::sift, relay::Relay};
use crate::{
    engine::Fault,
    net::Line,
    proto::{api::WorkRequest, relay::RelayRequest},
    service::{
        caller::Caller,
        error::{Error, Unavailable},
        peers::Frames,
    },
    subscription::Attachment,
};

/// The frames from a worker.
pub struct Inbound {
    pub frames: BoxStream<'static, Result<WorkRequest, Error>>,
    /// For a stream that another replica passes on: whether it has said that its worker is lost.
    worker_lost: Option<Arc<AtomicBool>>,
    /// For a worker that is connected here: its connection.
    line: Option<Line>,
}

/// Where the frames from a worker go.
pub enum Upstream {
    Local(Attachment),
    Remote(Relay),
}

pub struct Session {
    pub inbound: Inbound,
    pub upstream: Upstream,
    pub heartbeat: Option<Duration>,
    pub caller: Caller,
    pub _slot: OwnedSemaphorePermit,
}

/// Why a stream is ended on this side, and whether that is the worker's fault.
type Ending = (Error, Fault);

impl Session {
    /// Starts to read the worker's frames. Returns the owner's frames, and after the last of them
    /// the reason why the reading stopped.
    pub fn start(self, first: WorkRequest, frames: Frames) -> Frames {
        let (report, mut reason) = oneshot::channel();
        tokio::spawn(self.run(first, report));
        let ending = stream::once(async move { reason.try_recv().ok().map(Err) });
        frames.chain(ending.filter_map(std::future::ready)).boxed()
    }

    /// `report` closes when nobody takes the owner's frames any more.
    async fn run(mut self, first: WorkRequest, mut report: oneshot::Sender<Error>) {
        let mut fault = match self.pass_on(first, &mut report).await {
            Ok(()) => Fault::Worker,
            Err((error, fault)) => {
                let _ = report.send(error);
                fault
            }
        };
        // A relay that ends without saying that its worker is lost has failed itself.
        if self
            .inbound
            .worker_lost
            .is_some_and(|lost| !lost.load(Ordering::Relaxed))
        {
            fault = Fault::Gateway;
        }
        // No message is to blame if this replica has closed the connection.
        if self.inbound.line.is_some_and(|line| line.is_cut()) {
            fault = Fault::Gateway;
        }
        match self.upstream {
            Upstream::Local(attachment) => attachment.leave(fault).await,
            Upstream::Remote(relay) => relay.leave(fault).await,
        }
    }

    async fn pass_on(
        &mut self,
        first: WorkRequest,
        report: &mut oneshot::Sender<Error>,
    ) -> Result<(), Ending> {
        let Self {
            inbound,
            upstream,
            heartbeat,
            caller,
            ..
        } = self;
        let upstream = &*upstream;
        let reading = async {
            let mut next = Some(first);
            while let Some(mut frame) = next {
                let mistake = sift(&mut frame);
                match upstream {
                    Upstream::Local(attachment) => attachment.send(frame).await,
                    Upstream::Remote(relay) => relay.send(frame).await,
                }
                mistake.map_or(Ok(()), Err)?;
                next = inbound.next(*heartbeat, report).await?;
            }
            Ok(())
        };
        let drained = async {
            match upstream {
                Upstream::Remote(relay) => relay.drained().await,
                // The engine waits for its own workers, and then ends their streams.
                Upstream::Local(_) => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            error = caller.revoked() => Err((error, Fault::Gateway)),
            error = drained => Err((error, Fault::Gateway)),
            read = reading => read.map_err(|error| (error, Fault::Worker)),
        }
    }
}

impl Inbound {
    pub fn direct(line: Line, frames: BoxStream<'static, Result<WorkRequest, Error>>) -> Self {
        Self {
            frames,
            worker_lost: None,
            line: Some(line),
        }
    }

    pub fn relayed(requests: BoxStream<'static, Result<RelayRequest, Error>>) -> Self {
        let worker_lost = Arc::<AtomicBool>::default();
        let told = worker_lost.clone();
        let frames = requests.map_ok(move |request| {
            told.fetch_or(request.worker_lost, Ordering::Relaxed);
            request.frame.unwrap_or_default()
        });
        Self {
            frames: frames.boxed(),
            worker_lost: Some(worker_lost),
            line: None,
        }
    }

    /// `None` at the end of the stream, or when `report` has closed.
    async fn next(
        &mut self,
        heartbeat: Option<Duration>,
        report: &mut oneshot::Sender<Error>,
    ) -> Result<Option<WorkRequest>, Error> {
        // The replica next to the worker judges it first. Counting intervals, and not time, keeps a
        // pause of this process from being held against the worker.
        let intervals = if self.worker_lost.is_some() { 6 } else { 3 };
        for _ in 0..intervals {
            tokio::select! {
                biased;
                frame = self.frames.try_next() => return frame,
                () = report.closed() => return Ok(None),
                () = tokio::time::sleep(heartbeat.unwrap_or_default()), if heartbeat.is_some() => {}
            }
        }
        Err(Unavailable::WorkerSilent.into())
    }
}
