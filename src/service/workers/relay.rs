//! Passes a worker's stream on to the replica that owns its subscription.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout_at},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::TaskTracker;

use super::opening::Opening;
use crate::{
    cluster::Replica,
    engine::Fault,
    proto::{
        api::{Open, WorkRequest, WorkResponse},
        relay::RelayRequest,
    },
    service::{
        error::{Error, Unavailable},
        peers::{Frames, Miss},
        router::Call,
    },
};

/// How long the owner's side stays open after the worker is gone, for its last frames to arrive.
const LINGER: Duration = Duration::from_secs(5);
/// An owner that hands over has ended the stream within this. A frozen owner ends nothing.
const HANDOVER: Duration = Duration::from_millis(100);

/// The leases that the worker runs, if it cannot reattach and a shutdown has to wait for them.
type Running = Option<watch::Sender<HashSet<String>>>;

/// The way from the worker to the owner.
pub struct Relay {
    requests: mpsc::Sender<RelayRequest>,
    running: Running,
    replica: Arc<Replica>,
}

fn request(frame: WorkRequest) -> RelayRequest {
    RelayRequest {
        frame: Some(frame),
        worker_lost: false,
    }
}

/// Opens the stream at the owner, and starts a task in `relays` that carries the owner's frames.
pub async fn attach(
    call: &Call,
    relays: &TaskTracker,
    address: String,
    open: &Open,
    opening: &Opening,
) -> Result<(Relay, Frames), Miss> {
    let (requests, queue) = mpsc::channel(2);
    let first = request(WorkRequest {
        open: Some(open.clone()),
        ..WorkRequest::default()
    });
    // The queue is new, so it is open and has room.
    let _ = requests.try_send(first);
    let opened = call.router.peers.relay(&address, &call.caller, queue);
    let (ready, from_owner) = opened.await?;

    let running = opening.terms.grace.is_zero().then(watch::Sender::default);
    let (to_worker, frames) = mpsc::channel(1);
    let pump = pump(from_owner, to_worker.clone(), running.clone());
    let (replica, name) = (call.router.replica.clone(), call.name.clone());
    relays.spawn(async move {
        let owner_gone = async {
            replica.moved_from(&name, &address).await;
            sleep(HANDOVER).await;
        };
        let worker_gone = async {
            to_worker.closed().await;
            sleep(LINGER).await;
        };
        tokio::select! {
            () = pump => {}
            () = owner_gone => {
                let _ = to_worker.send(Err(Unavailable::OwnerGone.into())).await;
            }
            () = worker_gone => {}
        }
    });
    let relay = Relay {
        requests,
        running,
        replica: call.router.replica.clone(),
    };
    let frames = stream::iter([Ok(ready)]).chain(ReceiverStream::new(frames));
    Ok((relay, frames.boxed()))
}

async fn pump(
    mut from_owner: Frames,
    to_worker: mpsc::Sender<Result<WorkResponse, Error>>,
    running: Running,
) {
    loop {
        // What is not read stays with the owner, which then grants this worker no more. With the worker
        // gone there is no place, and this reads on until the owner has heard of it.
        let place = to_worker.reserve().await;
        let Some(frame) = from_owner.next().await else {
            return;
        };
        if let (Some(running), Ok(frame)) = (&running, &frame) {
            running.send_modify(|leases| {
                leases.extend(frame.deliveries().map(|delivery| delivery.lease));
                for revoked in &frame.revoked {
                    leases.remove(&revoked.lease);
                }
            });
        }
        if let Ok(place) = place {
            place.send(frame);
        }
    }
}

impl Relay {
    /// If the owner is gone, the frames for the worker say so.
    pub async fn send(&self, mut frame: WorkRequest) {
        if self.replica.stopping.is_cancelled() {
            frame.max_in_flight = Some(0);
        }
        let Ok(permit) = self.requests.reserve().await else {
            return;
        };
        if let Some(running) = &self.running {
            running.send_modify(|leases| {
                for outcome in &frame.outcomes {
                    leases.remove(&outcome.lease);
                }
            });
        }
        permit.send(request(frame));
    }

    /// Resolves during a shutdown, once ending the stream would disturb no running work.
    pub async fn drained(&self) -> Error {
        let deadline = self.replica.deadline().await;
        if let Some(running) = &self.running {
            let drained = async {
                self.send(WorkRequest::default()).await;
                let _ = running.subscribe().wait_for(HashSet::is_empty).await;
            };
            let _ = timeout_at(deadline, drained).await;
        }
        Unavailable::ShuttingDown.into()
    }

    pub async fn leave(self, fault: Fault) {
        if fault == Fault::Worker {
            let lost = RelayRequest {
                frame: None,
                worker_lost: true,
            };
            let _ = self.requests.send(lost).await;
        }
    }
}
