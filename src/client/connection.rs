//! Connects to a gateway, and says in every call who is calling.

use std::{path::PathBuf, time::Duration};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};

use super::failure::ConnectError;
use crate::{
    model::text::cut,
    net::tls,
    proto::api::{
        admin_service_client::AdminServiceClient, publisher_service_client::PublisherServiceClient,
    },
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(300);

pub type Connection = InterceptedService<Channel, Credentials>;
pub type Admin = AdminServiceClient<Connection>;
pub type Publisher = PublisherServiceClient<Connection>;

/// Which gateway to call, and as whom.
pub struct Target {
    /// A host and a port. With `https://` before them, TLS is used even without files.
    pub server: String,
    /// The token's secret. A blank one counts as none.
    pub token: Option<String>,
    /// Verifies the gateway, in place of the system's roots.
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The caller's name in the audit log.
    pub user: String,
}

/// The metadata that says who calls.
#[derive(Clone)]
pub struct Credentials(Vec<(&'static str, AsciiMetadataValue)>);

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        for (name, value) in &self.0 {
            request.metadata_mut().insert(*name, value.clone());
        }
        Ok(request)
    }
}

impl Target {
    pub fn uses_tls(&self) -> bool {
        self.server.starts_with("https://") || self.ca_file.is_some() || self.identity.is_some()
    }

    pub async fn admin(&self) -> Result<Admin, ConnectError> {
        // A dead letter is as large as the NATS server allows.
        Ok(Admin::new(self.connect().await?).max_decoding_message_size(usize::MAX))
    }

    pub async fn publisher(&self) -> Result<Publisher, ConnectError> {
        Ok(Publisher::new(self.connect().await?))
    }

    /// A connection for long streams. It is made on first use, and again whenever it has broken.
    pub(super) fn lasting(&self, ping_every: Duration) -> Result<Connection, ConnectError> {
        let endpoint = self
            .endpoint()?
            .http2_keep_alive_interval(ping_every)
            .keep_alive_timeout(2 * ping_every);
        Ok(Connection::new(
            endpoint.connect_lazy(),
            self.credentials()?,
        ))
    }

    async fn connect(&self) -> Result<Connection, ConnectError> {
        let channel = self.endpoint()?.timeout(CALL_TIMEOUT).connect().await;
        let channel = channel.map_err(|error| ConnectError::unreachable(&error))?;
        Ok(Connection::new(channel, self.credentials()?))
    }

    fn endpoint(&self) -> Result<Endpoint, ConnectError> {
        let identity = self.identity.as_ref();
        let identity = identity.map(|(certificate, key)| (certificate.as_path(), key.as_path()));
        let tls = self
            .uses_tls()
            .then(|| tls::client(self.ca_file.as_deref(), identity))
            .transpose()?;
        let address = self
            .server
            .trim_start_matches("https://")
            .trim_start_matches("http://");
        let endpoint = tls::endpoint(address, tls.as_ref()).map_err(|error| {
            let cause = tls::root_cause(&error);
            ConnectError::Address { cause }
        })?;
        Ok(endpoint.connect_timeout(CONNECT_TIMEOUT))
    }

    fn credentials(&self) -> Result<Credentials, ConnectError> {
        let user = utf8_percent_encode(&cut(&self.user, 128), NON_ALPHANUMERIC).to_string();
        let user = user.parse().expect("percent-encoded text is plain ASCII");
        let mut metadata = vec![("ackgate-user", user)];
        let token = self.token.as_deref().map(str::trim);
        if let Some(token) = token.filter(|token| !token.is_empty()) {
            let bearer = format!("Bearer {token}").parse();
            metadata.push(("authorization", bearer.map_err(|_| ConnectError::Token)?));
        }
        Ok(Credentials(metadata))
    }
}
