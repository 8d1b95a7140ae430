//! The two ways to consume. Each returns once it has answered so many messages.

use ackgate::proto::api::{
    Ack, Open, Outcome, WorkRequest, outcome::Verdict, worker_service_client::WorkerServiceClient,
};
use anyhow::{Context, Result, anyhow};
use async_nats::jetstream::{
    consumer::{PullConsumer, pull},
    stream::Stream,
};
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

const SLOTS: usize = 1000;

pub async fn create(stream: &Stream, name: &str) -> Result<PullConsumer> {
    let config = pull::Config {
        durable_name: Some(name.into()),
        max_ack_pending: 21_000,
        ..Default::default()
    };
    Ok(stream.create_consumer(config).await?)
}

pub async fn direct(consumer: PullConsumer, count: u64) -> Result<()> {
    let mut messages = consumer
        .stream()
        .max_messages_per_batch(2 * SLOTS)
        .messages()
        .await?;
    for _ in 0..count {
        let message = messages.next().await.context("the consumer ended")??;
        message.ack().await.map_err(|error| anyhow!(error))?;
    }
    Ok(())
}

/// With receipts and a reattach grace, as an SDK would open its stream.
pub async fn worker(url: &str, subscription: &str, count: u64) -> Result<()> {
    let open = Open {
        subscription: subscription.into(),
        max_in_flight: Some(SLOTS as u32),
        want_receipts: true,
        worker_id: format!("{:032x}", fastrand::u128(..)),
        reattach_grace: Some(prost_types::Duration {
            seconds: 10,
            nanos: 0,
        }),
        ..Open::default()
    };
    let (requests, outbound) = mpsc::unbounded_channel();
    requests.send(WorkRequest {
        open: Some(open),
        ..WorkRequest::default()
    })?;
    let mut client = WorkerServiceClient::connect(url.to_owned()).await?;
    let mut frames = client
        .work(UnboundedReceiverStream::new(outbound))
        .await?
        .into_inner();
    let mut recorded = 0;
    while recorded < count {
        let frame = frames.message().await?.context("the stream ended")?;
        recorded += frame.recorded.len() as u64;
        let acks = frame.deliveries.into_iter().map(|delivery| Outcome {
            lease: delivery.lease,
            verdict: Some(Verdict::Ack(Ack {})),
        });
        let outcomes: Vec<_> = acks.collect();
        if !outcomes.is_empty() {
            requests.send(WorkRequest {
                outcomes,
                ..WorkRequest::default()
            })?;
        }
    }
    Ok(())
}
