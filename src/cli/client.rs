//! What the commands that call a gateway have in common.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, bail};
use tonic::{
    Code, Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};

use crate::{
    net::tls,
    proto::api::{
        admin_service_client::AdminServiceClient, publisher_service_client::PublisherServiceClient,
    },
};

pub(super) type Connection = InterceptedService<Channel, Bearer>;

#[derive(Clone)]
pub(super) struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = self.0.clone() {
            request.metadata_mut().insert("authorization", value);
        }
        Ok(request)
    }
}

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
    /// The token's secret, where the gateway has tokens
    #[arg(long, global = true, env = "ACKGATE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Verifies the gateway [default with https://: the system's roots]
    #[arg(long, global = true, env = "ACKGATE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A client certificate, for mutual TLS
    #[arg(long, global = true, env = "ACKGATE_CERT_FILE", value_name = "FILE")]
    cert_file: Option<PathBuf>,
    /// The key of --cert-file
    #[arg(long, global = true, env = "ACKGATE_KEY_FILE", value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Print JSON: one object, or one per line for a list
    #[arg(long, global = true)]
    pub json: bool,
}

impl Options {
    fn uses_tls(&self) -> bool {
        self.server.starts_with("https://") || self.ca_file.is_some() || self.cert_file.is_some()
    }

    async fn connect(&self) -> anyhow::Result<Connection> {
        if self.cert_file.is_some() != self.key_file.is_some() {
            bail!("--cert-file and --key-file go together");
        }
        let identity = self.cert_file.as_deref().zip(self.key_file.as_deref());
        let tls = self
            .uses_tls()
            .then(|| tls::client(self.ca_file.as_deref(), identity))
            .transpose()?;
        let server = &self.server;
        let address = server
            .trim_start_matches("https://")
            .trim_start_matches("http://");
        let endpoint = tls::endpoint(address, tls.as_ref()).map_err(|error| {
            anyhow!(
                "--server {server} cannot be used ({}); it must be an address like 127.0.0.1:7420",
                tls::root_cause(&error)
            )
        })?;
        let endpoint = endpoint
            .connect_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(300));
        let channel = endpoint.connect().await.map_err(|error| {
            let cause = tls::root_cause(&error);
            let hint = match cause.contains("certificate") {
                true => "--ca-file names who may sign its certificate, which must carry the host of --server",
                false if self.uses_tls() => "Is it running, and with TLS? --server or ACKGATE_SERVER gives its address",
                false => "Is it running? --server or ACKGATE_SERVER gives its address",
            };
            anyhow!("cannot reach the gateway at {server}: {cause}. {hint}")
        })?;
        let token = self
            .token
            .as_deref()
            .map(str::trim)
            .filter(|token| !token.is_empty());
        let bearer = token.map(|token| {
            format!("Bearer {token}")
                .parse()
                .ok()
                .context("the token is not plain ASCII")
        });
        Ok(InterceptedService::new(
            channel,
            Bearer(bearer.transpose()?),
        ))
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
        if status.code() == Code::Unauthenticated {
            return format!("{message}; --token or ACKGATE_TOKEN gives it");
        }
        if std::error::Error::source(status).is_none() {
            return message.to_owned();
        }
        let hint = match (self.uses_tls(), &self.cert_file) {
            (false, _) => "If the gateway uses TLS, pass --ca-file or an https:// address",
            (true, None) => {
                "If the gateway demands a client certificate, pass --cert-file and --key-file"
            }
            (true, Some(_)) => "The gateway may not trust this client certificate",
        };
        format!(
            "the gRPC call to {server} broke off: {}. {hint}",
            tls::root_cause(status)
        )
    }

    pub async fn admin(&self) -> anyhow::Result<AdminServiceClient<Connection>> {
        // A dead letter is as large as the NATS server allows.
        Ok(AdminServiceClient::new(self.connect().await?).max_decoding_message_size(usize::MAX))
    }

    pub async fn publisher(&self) -> anyhow::Result<PublisherServiceClient<Connection>> {
        Ok(PublisherServiceClient::new(self.connect().await?))
    }
}
