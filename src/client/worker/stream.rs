//! One `Work` stream to the gateway. A task of its own runs the call, and ends when the `Stream` is
//! dropped.

use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

use crate::{
    client::connection::Connection,
    proto::api::{WorkRequest, WorkResponse, worker_service_client::WorkerServiceClient},
};

pub type Client = WorkerServiceClient<Connection>;

pub struct Stream {
    /// Unbounded, since no more frames wait than there are leases.
    outgoing: mpsc::UnboundedSender<WorkRequest>,
    incoming: mpsc::Receiver<Result<WorkResponse, Status>>,
}

impl Stream {
    pub fn open(mut client: Client) -> Self {
        let (outgoing, requests) = mpsc::unbounded_channel();
        let (responses, incoming) = mpsc::channel(1);
        tokio::spawn(async move {
            let listen = async {
                let call = client.work(UnboundedReceiverStream::new(requests));
                let mut frames = call.await?.into_inner();
                while let Some(frame) = frames.message().await?
                    && responses.send(Ok(frame)).await.is_ok()
                {}
                Err(Status::unavailable("the gateway has ended the stream"))
            };
            tokio::select! {
                end = listen => drop(responses.send(end).await),
                () = responses.closed() => {}
            }
        });
        Self { outgoing, incoming }
    }

    /// A frame is lost if the stream has broken. The next stream is told all that it needs.
    pub fn send(&self, frame: WorkRequest) {
        let _ = self.outgoing.send(frame);
    }

    /// The next frame, or the status with which the stream has ended. This is safe to cancel.
    pub async fn receive(&mut self) -> Option<Result<WorkResponse, Status>> {
        self.incoming.recv().await
    }
}
