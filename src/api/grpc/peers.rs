//! Calls other replicas over gRPC, and tells a replica's answer from a failure to reach it.

use std::{
    error::Error as StdError,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::{Buf, BufMut, Bytes};
use dashmap::DashMap;
use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use tokio::sync::{mpsc, watch};
use tokio_rustls::rustls;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    Code, Request, Status,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    metadata::MetadataValue,
    transport::{Channel, ClientTlsConfig, Endpoint},
};

use super::{guard::FORWARDED, status::foreign};
use crate::{
    net::tls,
    proto::{
        api::{WorkResponse, admin_service_server::SERVICE_NAME},
        relay::{RelayRequest, relay_service_client::RelayServiceClient},
    },
    service::{Caller, Error, Frames, Miss, Peers, error::Unavailable},
    translate::{BlockedBy, Blocker},
};

/// Replicas come and go with their addresses. Past this many, all are connected anew.
const MAX_CHANNELS: usize = 256;

pub struct GrpcPeers {
    tls: Option<Mutex<watch::Receiver<ClientTlsConfig>>>,
    /// The connections for admin calls, by address.
    channels: DashMap<String, Channel>,
}

impl GrpcPeers {
    pub fn new(tls: Option<watch::Receiver<ClientTlsConfig>>) -> Self {
        let (tls, channels) = (tls.map(Mutex::new), DashMap::new());
        Self { tls, channels }
    }

    fn tls(&self) -> Option<MutexGuard<'_, watch::Receiver<ClientTlsConfig>>> {
        let locked = self.tls.as_ref()?.lock();
        Some(locked.unwrap_or_else(PoisonError::into_inner))
    }

    fn endpoint(&self, address: &str) -> Result<Endpoint, Miss> {
        let config = self.tls().map(|tls| tls.borrow().clone());
        let endpoint = tls::endpoint(address, config.as_ref())
            .map_err(|error| unreachable(address, &error))?;
        Ok(endpoint
            .connect_timeout(Duration::from_secs(2))
            .http2_keep_alive_interval(Duration::from_secs(5))
            .keep_alive_timeout(Duration::from_secs(10))
            .keep_alive_while_idle(true))
    }

    fn channel(&self, address: &str) -> Result<Channel, Miss> {
        // A channel reconnects with the certificates that it was made with.
        let has_new_tls = self
            .tls()
            .is_some_and(|mut tls| tls.borrow_and_update().has_changed());
        if has_new_tls || self.channels.len() >= MAX_CHANNELS {
            self.channels.clear();
        }
        let entry = self.channels.entry(address.to_owned());
        let channel =
            entry.or_try_insert_with(|| Ok::<_, Miss>(self.endpoint(address)?.connect_lazy()))?;
        Ok(channel.clone())
    }

    /// A replica that refuses our certificate just hangs up, so the reason gets a hint.
    fn unreachable_with_hint(&self, address: &str, error: &(dyn StdError + 'static)) -> Miss {
        let mut why = tls::root_cause(error);
        if self.tls.is_some() && !is_about_their_certificate(error) {
            why += "; if it is running, it may not trust this replica's certificate";
        }
        Miss::unreachable(address, why)
    }
}

impl Peers for GrpcPeers {
    fn admin<'a>(
        &'a self,
        address: &'a str,
        caller: &'a Caller,
        method: &'a str,
        request: Bytes,
    ) -> BoxFuture<'a, Result<Bytes, Miss>> {
        let call = async move {
            let path = format!("/{SERVICE_NAME}/{method}").parse();
            let path = path.map_err(|_| Error::NoSuchCall)?;
            let mut client =
                Grpc::new(self.channel(address)?).max_decoding_message_size(usize::MAX);
            let ready = client.ready().await;
            ready.map_err(|error| self.unreachable_with_hint(address, &error))?;
            match client.unary(forward(caller, request), path, Encoded).await {
                Ok(response) => Ok(response.into_inner()),
                Err(status) if is_broken(&status) => {
                    Err(self.unreachable_with_hint(address, &status))
                }
                Err(status) => Err(miss(address, status)),
            }
        };
        call.boxed()
    }

    fn relay<'a>(
        &'a self,
        address: &'a str,
        caller: &'a Caller,
        requests: mpsc::Receiver<RelayRequest>,
    ) -> BoxFuture<'a, Result<(WorkResponse, Frames), Miss>> {
        let open = async move {
            // Each stream has a connection of its own. On a shared one, a worker that does not
            // read would use up the flow-control window of all.
            let channel = self.endpoint(address)?.connect().await;
            let channel = channel.map_err(|error| unreachable(address, &error))?;
            // The owner keeps each frame within the worker's own limit.
            let mut client = RelayServiceClient::new(channel).max_decoding_message_size(usize::MAX);
            let miss = |status| miss(address, status);
            let requests = ReceiverStream::new(requests);
            let opened = client.relay(forward(caller, requests)).await;
            let mut responses = opened.map_err(miss)?.into_inner();
            let first = responses.message().await.map_err(miss)?;
            let first = first.and_then(|response| response.frame);
            let frames = responses.map(move |response| {
                // The connection lasts as long as the stream.
                let _connection = &client;
                match response {
                    Ok(response) => Ok(response.frame.unwrap_or_default()),
                    Err(status) if is_broken(&status) => Err(Unavailable::OwnerGone.into()),
                    Err(status) => Err(foreign(status)),
                }
            });
            Ok((first.ok_or(Miss::NoOwner(None))?, frames.boxed()))
        };
        open.boxed()
    }
}

/// A request to another replica, on the caller's own authority.
fn forward<T>(caller: &Caller, message: T) -> Request<T> {
    let mut request = Request::new(message);
    let metadata = request.metadata_mut();
    metadata.insert(FORWARDED, MetadataValue::from_static("1"));
    for (name, value) in &caller.credentials {
        if let Ok(value) = value.parse() {
            metadata.insert(*name, value);
        }
    }
    request
}

fn unreachable(address: &str, error: &dyn StdError) -> Miss {
    Miss::unreachable(address, tls::root_cause(error))
}

/// Whether a status comes from the transport, and not from the other replica.
fn is_broken(status: &Status) -> bool {
    status.source().is_some()
        || matches!(
            status.code(),
            Code::Unknown | Code::Internal | Code::Cancelled
        )
}

/// Sorts out what a call to the owner at `address` has failed with.
fn miss(address: &str, status: Status) -> Miss {
    match status.code() {
        _ if is_broken(&status) => unreachable(address, &status),
        Code::Unavailable => Miss::NoOwner(Some(Blocker::new(BlockedBy::Owner, status.message()))),
        _ => Miss::Failed(foreign(status)),
    }
}

/// Whether this replica has refused the other replica's certificate.
fn is_about_their_certificate(error: &(dyn StdError + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    causes.any(|cause| {
        // An I/O error does not give the error that it wraps as its source.
        let wrapped = cause.downcast_ref().and_then(std::io::Error::get_ref);
        matches!(
            wrapped.and_then(|error| error.downcast_ref()),
            Some(rustls::Error::InvalidCertificate(_) | rustls::Error::NoCertificatesPresented)
        )
    })
}

/// A codec for messages that are encoded already.
struct Encoded;

impl Codec for Encoded {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}
