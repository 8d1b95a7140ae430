//! Passes a worker's stream on to the replica that owns its subscription.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::StreamExt;
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout_at},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::{
    call::{Call, Miss},
    open::Opening,
    peers,
    session::{Frames, Upstream},
    work::{changing_owner, shutting_down},
};
use crate::{
    cluster::Replica,
    engine::Fault,
    proto::{
        api::{Open, WorkRequest, WorkResponse},
        relay::{RelayRequest, RelayResponse, relay_service_client::RelayServiceClient},
    },
};

/// How long the owner's side is kept open after the worker's is gone, for its last frames to arrive.
const LINGER: Duration = Duration::from_secs(5);

/// The leases that the worker runs, if it cannot reattach and a shutdown has to wait for them.
type Running = Option<watch::Sender<HashSet<String>>>;

pub(super) struct Relay {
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

pub(super) async fn attach(
    call: &Call,
    address: &str,
    open: Option<Open>,
    opening: &Opening,
) -> Result<(Upstream, Frames), Miss> {
    let gateway = &call.gateway;
    let (requests, queue) = mpsc::channel(2);
    let first = request(WorkRequest {
        open,
        ..WorkRequest::default()
    });
    let outbound = futures_util::stream::iter([first]).chain(ReceiverStream::new(queue));
    // The owner keeps each frame within the worker's own limit.
    let mut client = RelayServiceClient::new(gateway.peers.connect(address).await?)
        .max_decoding_message_size(usize::MAX);
    let miss = peers::miss(address);
    let mut responses = client
        .relay(call.caller.forward(outbound))
        .await
        .map_err(&miss)?
        .into_inner();
    let ready = responses
        .message()
        .await
        .map_err(&miss)?
        .and_then(|response| response.frame);
    let ready = ready.ok_or(Miss::Unavailable(None))?;

    let running = opening.terms.grace.is_zero().then(watch::Sender::default);
    let (frames, for_worker) = mpsc::channel(1);
    let (replica, name, address) = (
        gateway.replica.clone(),
        call.name.clone(),
        address.to_owned(),
    );
    let pump = pump(responses, frames.clone(), running.clone());
    gateway.relays.spawn(async move {
        let _connection = client;
        tokio::select! {
            () = pump => {}
            // A frozen owner ends nothing. One that hands over has ended the stream by now.
            () = async { replica.moved_from(&name, &address).await; sleep(Duration::from_millis(100)).await } => {
                let _ = frames.send(Err(changing_owner())).await;
            }
            () = async { frames.closed().await; sleep(LINGER).await } => {}
        }
    });
    let replica = gateway.replica.clone();
    let frames = futures_util::stream::iter([Ok(ready)]).chain(ReceiverStream::new(for_worker));
    Ok((
        Upstream::Remote(Relay {
            requests,
            running,
            replica,
        }),
        frames.boxed(),
    ))
}

async fn pump(
    mut responses: Streaming<RelayResponse>,
    frames: mpsc::Sender<Result<WorkResponse, Status>>,
    running: Running,
) {
    while let Some(response) = responses.next().await {
        let frame = match response {
            Ok(response) => Ok(response.frame.unwrap_or_default()),
            Err(status) if peers::is_broken(&status) => Err(changing_owner()),
            Err(status) => Err(Status::new(status.code(), status.message())),
        };
        if let (Some(running), Ok(frame)) = (&running, &frame) {
            running.send_modify(|leases| {
                leases.extend(frame.deliveries().map(|delivery| delivery.lease));
                frame
                    .revoked
                    .iter()
                    .for_each(|revoked| _ = leases.remove(&revoked.lease));
            });
        }
        // With the worker gone, this reads on until the owner has heard of it.
        let _ = frames.send(frame).await;
    }
}

impl Relay {
    /// If the owner is gone, the other direction says so.
    pub async fn send(&self, mut frame: WorkRequest) {
        if self.replica.stopping.is_cancelled() {
            frame.max_in_flight = Some(0);
        }
        let Ok(permit) = self.requests.reserve().await else {
            return;
        };
        if let Some(running) = &self.running {
            running.send_modify(|leases| {
                frame
                    .outcomes
                    .iter()
                    .for_each(|o| _ = leases.remove(&o.lease))
            });
        }
        permit.send(request(frame));
    }

    /// Resolves during a shutdown, once ending the stream would disturb no running work.
    pub async fn drained(&self) -> Status {
        let deadline = self.replica.deadline().await;
        if let Some(running) = &self.running {
            let drained = async {
                self.send(WorkRequest::default()).await;
                let _ = running.subscribe().wait_for(HashSet::is_empty).await;
            };
            let _ = timeout_at(deadline, drained).await;
        }
        shutting_down()
    }

    pub async fn leave(self, fault: Fault) {
        if fault == Fault::Worker {
            let _ = self
                .requests
                .send(RelayRequest {
                    frame: None,
                    worker_lost: true,
                })
                .await;
        }
    }
}
