//! What the commands that call a gateway have in common.

use std::time::Duration;

use anyhow::{Context, anyhow};
use tonic::{
    Code, Status,
    transport::{Channel, Endpoint},
};

use crate::proto::api::{
    admin_service_client::AdminServiceClient, publisher_service_client::PublisherServiceClient,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Client options")]
pub(super) struct Options {
    /// The gateway's gRPC address
    #[arg(
        long,
        global = true,
        env = "ACKGATE_SERVER",
        default_value = "127.0.0.1:7420",
        value_name = "ADDRESS"
    )]
    server: String,
    /// Print JSON: one object, or one per line for a list
    #[arg(long, global = true)]
    pub json: bool,
}

impl Options {
    async fn channel(&self) -> anyhow::Result<Channel> {
        let server = &self.server;
        let url = if server.contains("://") {
            server.clone()
        } else {
            format!("http://{server}")
        };
        let endpoint = Endpoint::from_shared(url).ok();
        let endpoint = endpoint
            .with_context(|| format!("--server {server} is not an address like 127.0.0.1:7420"))?;
        let endpoint = endpoint
            .connect_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(60));
        endpoint.connect().await.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            anyhow!("cannot reach the gateway at {server}: {cause}. Is it running? --server or ACKGATE_SERVER gives its address")
        })
    }

    /// A failed call, for people.
    pub fn explain(&self, status: &Status) -> String {
        let (server, message) = (&self.server, status.message());
        if status.code() == Code::Unimplemented || message.starts_with("grpc-status header missing")
        {
            return format!(
                "{server} does not answer as a gateway's gRPC address does; that is `listen`, by default port 7420"
            );
        }
        match std::error::Error::source(status) {
            Some(_) => format!("the gRPC call to {server} broke off: {message}"),
            None => message.to_owned(),
        }
    }

    pub async fn admin(&self) -> anyhow::Result<AdminServiceClient<Channel>> {
        // A dead letter is as large as the NATS server allows.
        Ok(AdminServiceClient::new(self.channel().await?).max_decoding_message_size(usize::MAX))
    }

    pub async fn publisher(&self) -> anyhow::Result<PublisherServiceClient<Channel>> {
        Ok(PublisherServiceClient::new(self.channel().await?))
    }
}
