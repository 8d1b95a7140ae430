//! One connection to NATS, and its state. Other files of this folder add the requests.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use async_nats::{Client, connection::State};
use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};

use super::{
    Error,
    api::is_refused_permission,
    complaint::lacks_subscription,
    connect::{Events, connect},
    per_stream::PerStream,
    site::Site,
    version::{Unfit, check_server},
};
use crate::{config::NatsSettings, model::Names};

/// Clones use the same connection. All links of a replica share `site` and `per_stream`.
#[derive(Clone)]
pub struct Link {
    pub(super) client: Client,
    pub settings: Arc<NatsSettings>,
    pub names: Arc<Names>,
    pub site: Arc<Site>,
    pub per_stream: Arc<PerStream>,
    events: Events,
    /// That of the replica's first link.
    runtime: tokio::runtime::Handle,
    /// Where the API is, if it is that of another account.
    api_prefix: Option<Arc<str>>,
    /// If it stands in for a connection that could not be had: why that could not.
    pub stands_in: Option<Arc<str>>,
}

impl Link {
    /// Returns at once, and connects and reconnects for as long as the link lives.
    pub async fn open(settings: Arc<NatsSettings>, name: &str) -> Result<Self, Error> {
        let (client, events) = connect(&settings, name).await?;
        Ok(Self {
            client,
            names: Arc::new(Names::new(&settings.prefix)),
            settings,
            site: Arc::default(),
            per_stream: Arc::default(),
            api_prefix: None,
            stands_in: None,
            runtime: tokio::runtime::Handle::current(),
            events,
        })
    }

    /// One more connection for the same replica.
    pub async fn open_another(&self, name: &str) -> Result<Self, Error> {
        let (client, events) = connect(&self.settings, name).await?;
        Ok(Self {
            client,
            events,
            ..self.clone()
        })
    }

    /// The same connection, in place of another that could not be had.
    pub fn in_place_of(&self, why: String) -> Self {
        Self {
            stands_in: Some(why.into()),
            ..self.clone()
        }
    }

    /// As `open_another`, for a link that is kept in `per_stream`. So it must not hold that, and it
    /// must outlive the runtime of the subscription that asks first.
    pub(super) async fn open_detached(&self, name: &'static str) -> Result<Self, Error> {
        let link = Self {
            per_stream: Arc::default(),
            ..self.clone()
        };
        let opening = self
            .runtime
            .spawn(async move { link.open_another(name).await });
        opening.await.map_err(Error::other)?
    }

    /// The same connection, for the streams of the account whose API is imported under a prefix.
    pub(super) fn into_account(self, api_prefix: &str) -> Self {
        Self {
            api_prefix: Some(api_prefix.into()),
            site: Arc::default(),
            ..self
        }
    }

    pub fn api_prefix(&self) -> Option<&str> {
        self.api_prefix.as_deref()
    }

    /// Whether JetStream may be behind a leaf link, which a reply above `max_payload` would close.
    pub fn crosses_leaf(&self) -> bool {
        let domain = (self.api_prefix())
            .and_then(|prefix| prefix.strip_prefix("$JS.")?.strip_suffix(".API"))
            .or(self.settings.domain.as_deref());
        self.client.try_server_info().is_some_and(|server| {
            !server.jetstream
                || domain.is_some_and(|domain| server.domain.as_deref() != Some(domain))
        })
    }

    /// The largest message whose reading has a reply within `max_payload`. That reply is in base64.
    pub fn readable_bytes(&self) -> usize {
        (self.max_payload() / 4 * 3).saturating_sub(1024)
    }

    /// The cluster of the server that it is connected to.
    pub fn cluster(&self) -> Option<String> {
        self.client.try_server_info()?.cluster
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// Whether a first connect has come to an end, either way.
    pub fn has_tried(&self) -> bool {
        self.connects() > 0 || self.events.borrow().is_some()
    }

    pub async fn connected(&self, patience: Duration) -> Result<(), Error> {
        let mut events = self.events();
        let connected = async {
            while !self.is_connected() {
                // The event comes a moment before the state that it announces.
                let _ = tokio::time::timeout(Duration::from_millis(2), events.changed()).await;
            }
        };
        tokio::time::timeout(patience, connected)
            .await
            .map_err(|_| Error::Disconnected)
    }

    /// Rises with each connect, before any message of the new connection is seen.
    pub fn connects(&self) -> u64 {
        self.client.statistics().connects.load(Ordering::Relaxed)
    }

    pub fn events(&self) -> Events {
        self.events.clone()
    }

    /// For people: which servers are being tried, and what the last try said.
    pub fn outage(&self) -> Option<String> {
        let why = self.events.borrow().clone();
        if self.is_connected() && !why.as_deref().is_some_and(lacks_subscription) {
            return None;
        }
        let why = why.map(|why| format!(" ({why})"));
        let (servers, why) = (self.settings.addresses(), why.unwrap_or_default());
        Some(format!("cannot reach NATS at {servers}{why}; still trying"))
    }

    /// What NATS has last refused for want of a permission that Ackgate cannot do without.
    pub fn refusal(&self) -> Option<String> {
        self.events
            .borrow()
            .clone()
            .filter(|text| is_refused_permission(text) && !text.contains(&self.api_subject("INFO")))
    }

    /// Passes while there is no connection, since the server is not known then.
    pub fn check_server(&self) -> Result<(), Unfit> {
        let server = self
            .client
            .try_server_info()
            .filter(|_| self.is_connected());
        server.as_ref().map_or(Ok(()), check_server)
    }

    pub fn max_payload(&self) -> usize {
        self.client.max_payload()
    }

    /// A subject of JetStream's API, in the configured domain if there is one.
    pub fn api_subject(&self, rest: &str) -> String {
        match (&self.api_prefix, &self.settings.domain) {
            (Some(prefix), _) => format!("{prefix}.{rest}"),
            (None, Some(domain)) => format!("$JS.{domain}.API.{rest}"),
            (None, None) => format!("$JS.API.{rest}"),
        }
    }

    /// Sends a message that no stream stores. Without a connection, the message is dropped.
    pub async fn broadcast(&self, subject: String, payload: Bytes) {
        if self.is_connected() {
            let _ = self.client.publish(subject, payload).await;
        }
    }

    /// The payloads that are broadcast on a subject from now on.
    pub async fn listen(&self, subject: String) -> Result<BoxStream<'static, Bytes>, Error> {
        let messages = self.client.subscribe(subject).await.map_err(Error::other)?;
        Ok(messages.map(|message| message.payload).boxed())
    }
}
