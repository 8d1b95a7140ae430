//! What the commands that call a gateway have in common.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tonic::{
    Code, Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};

use crate::{
    model::text::cut,
    net::tls,
    proto::api::{
        admin_service_client::AdminServiceClient, publisher_service_client::PublisherServiceClient,
    },
};

pub(super) type Connection = InterceptedService<Channel, Credentials>;
pub(super) type Admin = AdminServiceClient<Connection>;

/// The metadata that says who calls.
#[derive(Clone)]
pub(super) struct Credentials(Vec<(&'static str, AsciiMetadataValue)>);

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        for (name, value) in &self.0 {
            request.metadata_mut().insert(*name, value.clone());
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
    #[arg(
        long,
        global = true,
        env = "ACKGATE_CERT_FILE",
        requires = "key_file",
        value_name = "FILE"
    )]
    cert_file: Option<PathBuf>,
    /// The key of --cert-file
    #[arg(
        long,
        global = true,
        env = "ACKGATE_KEY_FILE",
        requires = "cert_file",
        value_name = "FILE"
    )]
    key_file: Option<PathBuf>,
    /// Your name in the audit log [default: the login name]
    #[arg(long, global = true, env = "ACKGATE_USER", value_name = "NAME")]
    user: Option<String>,
    /// Print JSON: one object, or one per line for a list
    #[arg(long, global = true)]
    pub json: bool,
}

impl Options {
    fn uses_tls(&self) -> bool {
        self.server.starts_with("https://") || self.ca_file.is_some() || self.cert_file.is_some()
    }

    pub fn endpoint(&self) -> anyhow::Result<Endpoint> {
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
        Ok(endpoint.connect_timeout(Duration::from_secs(5)))
    }

    pub fn credentials(&self) -> anyhow::Result<Credentials> {
        let token = self
            .token
            .as_deref()
            .map(str::trim)
            .filter(|token| !token.is_empty());
        let user = self
            .user
            .clone()
            .or_else(|| std::env::var("USER").ok())
            .unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
        let mut metadata = vec![(
            "ackgate-user",
            utf8_percent_encode(&cut(&user, 128), NON_ALPHANUMERIC)
                .to_string()
                .parse()?,
        )];
        if let Some(token) = token {
            metadata.push((
                "authorization",
                format!("Bearer {token}")
                    .parse()
                    .ok()
                    .context("the token is not plain ASCII")?,
            ));
        }
        Ok(Credentials(metadata))
    }

    async fn connect(&self) -> anyhow::Result<Connection> {
        let channel = self.endpoint()?.timeout(Duration::from_secs(300)).connect().await.map_err(|error| {
let (server, cause) = (&self.server, tls::root_cause(&error));
let is_absent = ["refused", "lookup", "timed out", "deadline", "unreachable"].iter().any(|word| cause.contains(word));
let hint = match cause.contains("invalid peer certificate") {
true => "--ca-file names who may sign its TLS certificate, which must carry the host of --server",
false if is_absent || !self.uses_tls() => "Is it running? --server or ACKGATE_SERVER gives its address",
false => self.tls_hint(),
};
anyhow!("cannot reach the gateway at {server}: {cause}. {hint}")
})?;
        Ok(InterceptedService::new(channel, self.credentials()?))
    }

    fn tls_hint(&self) -> &'static str {
        match (self.uses_tls(), &self.cert_file) {
            (false, _) => "If the gateway uses TLS, pass --ca-file or an https:// address",
            (true, None) => {
                "The gateway may not use TLS, or may demand a client certificate, which --cert-file and --key-file give"
            }
            (true, Some(_)) => {
                "The gateway may not use TLS, or may not trust the certificate of --cert-file"
            }
        }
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
        let hint = self.tls_hint();
        format!(
            "the gRPC call to {server} broke off: {}. {hint}",
            tls::root_cause(status)
        )
    }

    pub async fn admin(&self) -> anyhow::Result<Admin> {
        // A dead letter is as large as the NATS server allows.
        Ok(AdminServiceClient::new(self.connect().await?).max_decoding_message_size(usize::MAX))
    }

    pub async fn publisher(&self) -> anyhow::Result<PublisherServiceClient<Connection>> {
        Ok(PublisherServiceClient::new(self.connect().await?))
    }
}

/// Whether the same call may succeed later, as after a restart or a change of owner.
pub(super) fn is_passing(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::Unavailable
            | Code::Unknown
            | Code::Cancelled
            | Code::Internal
            | Code::ResourceExhausted
    )
}
