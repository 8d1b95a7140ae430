//! The gRPC server: its services and its limits.

use std::{sync::Arc, time::Duration};

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Server, server::TcpIncoming};
use tonic_health::{ServingStatus, server::HealthReporter};

use super::{admin::Admin, publisher::Publisher, work::Workers};
use crate::{
    cluster::Replica,
    jetstream::Link,
    proto::api::{
        self, admin_service_server as admin, publisher_service_server as publisher,
        worker_service_server as worker,
    },
};

const MAX_FRAME: usize = 4 << 20;
const MAX_PUBLISH: usize = 16 << 20;
const PING_EVERY: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Transport(#[from] tonic::transport::Error),
    #[error(transparent)]
    Reflection(#[from] tonic_reflection::server::Error),
}

/// Serves until `closing` is cancelled and the open calls have ended. Users' messages are
/// published on `publishing`, where they cannot hold up a commit.
pub async fn serve(
    listener: TcpListener,
    replica: Arc<Replica>,
    publishing: Link,
    closing: CancellationToken,
) -> Result<(), ServeError> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(api::DESCRIPTOR)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let workers = worker::WorkerServiceServer::new(Workers::new(replica.clone()));
    let publisher = publisher::PublisherServiceServer::new(Publisher::new(publishing));
    let server = Server::builder()
        .http2_keepalive_interval(Some(PING_EVERY))
        .http2_keepalive_timeout(Some(PING_EVERY))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(workers.max_decoding_message_size(MAX_FRAME))
        .add_service(publisher.max_decoding_message_size(MAX_PUBLISH))
        .add_service(admin::AdminServiceServer::new(Admin::new(replica.clone())));
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    tokio::select! {
        biased;
        () = report_health(&replica, reporter) => Ok(()),
        served = server.serve_with_incoming_shutdown(incoming, closing.cancelled()) => Ok(served?),
    }
}

/// gRPC health follows `/readyz`.
async fn report_health(replica: &Replica, reporter: HealthReporter) {
    let mut reported = None;
    loop {
        let status = match replica.readiness() {
            Ok(()) => ServingStatus::Serving,
            Err(_) => ServingStatus::NotServing,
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
