//! Connections to other replicas.

use std::time::Duration;

use dashmap::DashMap;
use tonic::{
    Code, Request, Status,
    client::Grpc,
    codegen::http::uri::PathAndQuery,
    transport::{Channel, ClientTlsConfig, Endpoint},
};

use super::call::Miss;
use crate::{
    engine::{BlockedBy, Blocker},
    net::tls,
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

    fn channel(&self, address: &str) -> Result<Channel, Miss> {
        if self.channels.len() >= MAX_CHANNELS {
            self.channels.clear();
        }
        let entry = self.channels.entry(address.to_owned());
        let channel =
            entry.or_try_insert_with(|| Ok::<_, Miss>(self.endpoint(address)?.connect_lazy()))?;
        Ok(channel.clone())
    }

    /// Makes the admin call that its request is named after.
    pub async fn admin<Q, A>(&self, address: &str, request: Request<Q>) -> Result<A, Miss>
    where
        Q: prost::Name + 'static,
        A: prost::Message + Default + 'static,
    {
        let mut client = Grpc::new(self.channel(address)?).max_decoding_message_size(usize::MAX);
        client
            .ready()
            .await
            .map_err(|error| self.unreachable(address, &error))?;
        let answer = client
            .unary(
                request,
                admin_path(Q::NAME.trim_end_matches("Request"))?,
                tonic_prost::ProstCodec::default(),
            )
            .await;
        answer
            .map(tonic::Response::into_inner)
            .map_err(|status| match is_broken(&status) {
                true => self.unreachable(address, &status),
                false => miss(address)(status),
            })
    }

    /// A replica that refuses our certificate just hangs up.
    fn unreachable(&self, address: &str, error: &dyn std::error::Error) -> Miss {
        let mut miss = unreachable(address, error);
        if let (Miss::Unavailable(Some(blocker)), Some(_)) = (&mut miss, &self.tls)
            && !blocker.detail.contains("certificate")
        {
            blocker.detail += "; if it is running, it may not trust this replica's certificate";
        }
        miss
    }

    /// A connection for one stream. On a shared one, a worker that does not read would use up the
    /// flow-control window of all.
    pub async fn connect(&self, address: &str) -> Result<Channel, Miss> {
        let connected = self.endpoint(address)?.connect().await;
        connected.map_err(|error| unreachable(address, &error))
    }
}

pub(super) fn admin_path(method: &str) -> Result<PathAndQuery, Status> {
    format!("/ackgate.v1.AdminService/{method}")
        .parse()
        .map_err(|_| Status::unimplemented("this gateway has no such call"))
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
