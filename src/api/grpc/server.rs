//! The gRPC server: its services and its limits.

use std::{sync::Arc, time::Duration};

use futures_util::stream;
use tonic_health::{ServingStatus, server::HealthReporter};

use super::{
    frames::{Outflows, attach_body},
    guard::Guard,
    services::Grpc,
};
use crate::{
    api::keyring::Keyring,
    net::{Listener, windows},
    proto::{
        api::{
            self, admin_service_server as admin, publisher_service_server as publisher,
            worker_service_server as worker,
        },
        relay::relay_service_server::RelayServiceServer,
    },
    service::{Admin, Monitor, Publisher, Workers},
};

const MAX_FRAME: usize = 4 << 20;
const MAX_PUBLISH: usize = 16 << 20;
const CALLS_PER_CONNECTION: u32 = 4096;
const PING_EVERY: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Transport(#[from] tonic::transport::Error),
    #[error(transparent)]
    Reflection(#[from] tonic_reflection::server::Error),
}

pub struct Server {
    pub admin: Admin,
    pub workers: Workers,
    pub publisher: Publisher,
    pub monitor: Monitor,
    pub keyring: Arc<Keyring>,
}

impl Server {
    /// Serves until `closing` resolves and the open calls have ended.
    pub async fn serve(
        self,
        listener: Listener,
        closing: impl Future<Output = ()>,
    ) -> Result<(), ServeError> {
        let (reporter, health) = tonic_health::server::health_reporter();
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(api::DESCRIPTOR)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let outflows = Outflows::default();
        let (workers, keyring) = (Grpc((self.workers, outflows.clone())), self.keyring.clone());
        let server = tonic::transport::Server::builder()
            .max_concurrent_streams(CALLS_PER_CONNECTION)
            .initial_stream_window_size(windows::STREAM)
            .initial_connection_window_size(windows::CONNECTION)
            .http2_keepalive_interval(Some(PING_EVERY))
            .http2_keepalive_timeout(Some(PING_EVERY))
            .layer(tower::layer::layer_fn(move |inner| Guard {
                inner,
                keyring: keyring.clone(),
            }))
            .layer(tower::util::MapResponseLayer::new(attach_body))
            .add_service(health)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .add_service(
                worker::WorkerServiceServer::new(workers.clone())
                    .max_decoding_message_size(MAX_FRAME),
            )
            .add_service(
                RelayServiceServer::new(workers).max_decoding_message_size(MAX_FRAME + 1024),
            )
            .add_service(
                publisher::PublisherServiceServer::new(Grpc(self.publisher))
                    .max_decoding_message_size(MAX_PUBLISH),
            )
            .add_service(admin::AdminServiceServer::new(Grpc(self.admin)));
        let incoming = stream::unfold(listener, async |mut listener| {
            Some((Ok::<_, std::io::Error>(listener.next().await.0), listener))
        });
        tokio::select! {
            biased;
            () = report_health(&self.monitor, reporter) => Ok(()),
            () = self.keyring.follow() => Ok(()),
            () = outflows.cut_the_stalled() => Ok(()),
            served = server.serve_with_incoming_shutdown(incoming, closing) => Ok(served?),
        }
    }
}

/// gRPC health follows `/readyz`.
async fn report_health(monitor: &Monitor, reporter: HealthReporter) {
    let mut reported = None;
    loop {
        let status = match monitor.why_not_ready() {
            None => ServingStatus::Serving,
            Some(_) => ServingStatus::NotServing,
        };
        if reported.replace(status) != Some(status) {
            for service in [
                "",
                worker::SERVICE_NAME,
                publisher::SERVICE_NAME,
                admin::SERVICE_NAME,
            ] {
                reporter.set_service_status(service, status).await;
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
