//! Connections to other replicas.

use std::time::Duration;

use dashmap::DashMap;
use tonic::{
    Code, Status,
    transport::{Channel, ClientTlsConfig, Endpoint},
};

use super::call::Miss;
use crate::{
    engine::{BlockedBy, Blocker},
    net::tls,
    proto::api::admin_service_client::AdminServiceClient,
};

/// Replicas come and go with their addresses. Past this many, all are connected anew.
const MAX_CHANNELS: usize = 256;

pub(super) struct Peers {
    tls: Option<ClientTlsConfig>,
    channels: DashMap<String, Channel>,
}

impl Peers {
    pub fn new(tls: Option<ClientTlsConfig>) -> Self {
        let channels = DashMap::new();
        Self { tls, channels }
    }

    fn endpoint(&self, address: &str) -> Result<Endpoint, Miss> {
        let endpoint = tls::endpoint(address, self.tls.as_ref())
            .map_err(|error| unreachable(address, &error))?;
        Ok(endpoint
            .connect_timeout(Duration::from_secs(2))
            .http2_keep_alive_interval(Duration::from_secs(5))
            .keep_alive_timeout(Duration::from_secs(10))
            .keep_alive_while_idle(true))
    }

    pub fn admin(&self, address: &str) -> Result<AdminServiceClient<Channel>, Miss> {
        if self.channels.len() >= MAX_CHANNELS {
            self.channels.clear();
        }
        let entry = self.channels.entry(address.to_owned());
        let channel =
            entry.or_try_insert_with(|| Ok::<_, Miss>(self.endpoint(address)?.connect_lazy()))?;
        Ok(AdminServiceClient::new(channel.clone()))
    }

    /// A connection for one stream. On a shared one, a worker that does not read would use up the
    /// flow-control window of all.
    pub async fn connect(&self, address: &str) -> Result<Channel, Miss> {
        let connected = self.endpoint(address)?.connect().await;
        connected.map_err(|error| unreachable(address, &error))
    }
}

fn unreachable(address: &str, error: &dyn std::error::Error) -> Miss {
    let detail = format!(
        "its owner at {address} cannot be reached from here: {}",
        tls::root_cause(error)
    );
    Miss::Unavailable(Some(Blocker::new(BlockedBy::Owner, detail)))
}

/// Whether it comes from the transport, and not from the other replica.
pub(super) fn is_broken(status: &Status) -> bool {
    std::error::Error::source(status).is_some()
        || matches!(
            status.code(),
            Code::Unknown | Code::Internal | Code::Cancelled
        )
}

/// Sorts out what a call to the owner at `address` has failed with.
pub(super) fn miss(address: &str) -> impl Fn(Status) -> Miss {
    move |status| match status.code() {
        _ if is_broken(&status) => unreachable(address, &status),
        Code::Unavailable => {
            Miss::Unavailable(Some(Blocker::new(BlockedBy::Owner, status.message())))
        }
        code => Miss::Failed(Status::new(code, status.message())),
    }
}
