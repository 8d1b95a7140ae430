//! One connection to NATS, and requests over it.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use async_nats::{
    Client, ConnectOptions, Event, HeaderMap, HeaderName, Request, RequestErrorKind,
    connection::State, header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE,
};
use bytes::Bytes;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::watch;

use super::site::Site;
use crate::{
    config::{Login, NatsSettings},
    ledger::FormatError,
    model::Names,
    store::{
        dead_letters,
        layout::{CachedLayout, PerStream},
    },
};

pub(crate) const API_TIMEOUT: Duration = Duration::from_secs(5);
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// The third unanswered ping gives the connection up.
const PING_EVERY: Duration = Duration::from_millis(1500);
/// A ledger record must hold one message's changes beside a useful batch.
const MIN_PAYLOAD: usize = 32 << 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("NATS is not connected")]
    Disconnected,
    #[error("JetStream did not answer in time")]
    TimedOut,
    #[error("JetStream is not enabled, or has no leader for it")]
    NoResponders,
    #[error("{description} (error {code})")]
    Api { code: u32, description: String },
    /// A limit that the gateway keeps itself has refused a write.
    #[error("{0}")]
    Full(String),
    #[error("{0}")]
    Other(String),
}

impl Error {
    pub const CONSUMER_NOT_FOUND: u32 = 10014;
    pub const MESSAGE_NOT_FOUND: u32 = 10037;
    pub const STREAM_EXISTS: u32 = 10058;
    pub const STREAM_NOT_FOUND: u32 = 10059;
    /// The last sequence, of the stream or of the subject, was not the expected one.
    pub const WRONG_SEQUENCE: u32 = 10071;
    pub const NOT_CLUSTERED: u32 = 10074;
    /// Another message with this id is being stored.
    pub const ID_IN_FLIGHT: u32 = 10158;

    /// Whether a limit of a stream, an account or a disk has refused a write.
    pub fn is_full(&self) -> bool {
        let codes = [10002, 10023, 10047, 10077];
        matches!(self, Self::Full(_)) || codes.into_iter().any(|code| self.is(code))
    }

    pub fn is(&self, code: u32) -> bool {
        matches!(self, Self::Api { code: own, .. } if *own == code)
    }

    pub(crate) fn unreadable(stream: &str, place: u64, why: FormatError) -> Self {
        Self::Other(format!("record {place} of {stream} cannot be read: {why}"))
    }

    pub(crate) fn other(error: impl ToString) -> Self {
        Self::Other(error.to_string())
    }
}

/// Turns the error that means "there is none" into `None`.
pub(crate) fn unless<T>(code: u32, result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is(code) => Ok(None),
        other => other.map(Some),
    }
}

/// A server that Ackgate cannot work with.
#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("nats-server {0} is too old: Ackgate needs 2.10 or later")]
    Version(String),
    #[error("nats-server's max_payload is {0} bytes: Ackgate needs at least 32 KiB")]
    MaxPayload(usize),
}

pub fn check_version(version: &str) -> Result<(), Unfit> {
    let mut numbers = version
        .trim_start_matches('v')
        .split('.')
        .map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) >= (2, 10) => Ok(()),
        _ => Err(Unfit::Version(version.to_owned())),
    }
}

#[derive(Debug, Deserialize)]
pub struct PublishAck {
    pub stream: String,
    #[serde(rename = "seq")]
    pub sequence: u64,
    #[serde(default)]
    pub duplicate: bool,
}

#[derive(Clone)]
pub struct Link {
    pub(crate) client: Client,
    pub(crate) api_prefix: Arc<str>,
    pub settings: Arc<NatsSettings>,
    pub names: Arc<Names>,
    pub site: Arc<Site>,
    pub(crate) layouts: Arc<PerStream<CachedLayout>>,
    pub(crate) letters: Arc<PerStream<dead_letters::Shared>>,
    /// The last complaint since the last connect. It changes with every event of the connection.
    events: watch::Receiver<Option<String>>,
}

impl Link {
    /// Returns at once, and connects and reconnects for as long as it lives.
    pub async fn open(settings: Arc<NatsSettings>, name: &str) -> Result<Self, Error> {
        let (report, events) = watch::channel(None);
        let (names, connection, own) = (
            Names::new(&settings.prefix),
            name.to_owned(),
            settings.clone(),
        );
        let options = secure(&settings)
            .await?
            .name(name)
            .custom_inbox_prefix(names.inbox())
            .retry_on_initial_connect()
            .max_reconnects(None)
            .ping_interval(PING_EVERY)
            .connection_timeout(Duration::from_secs(2))
            .reconnect_delay_callback(|attempts| match attempts {
                ..=1 => Duration::ZERO,
                n => Duration::from_millis(fastrand::u64(25..=50) * n.min(10) as u64),
            })
            .event_callback(move |event| {
                note(event, report.clone(), connection.clone(), own.clone())
            });
        let client = options.connect(&settings.servers[..]).await;
        Ok(Self {
            client: client.map_err(Error::other)?,
            api_prefix: settings.domain.as_ref().map_or("$JS.API".into(), |domain| {
                format!("$JS.{domain}.API").into()
            }),
            names: Arc::new(names),
            settings,
            site: Arc::default(),
            layouts: Arc::default(),
            letters: Arc::default(),
            events,
        })
    }

    /// One more connection for the same replica.
    pub async fn open_another(&self, name: &str) -> Result<Self, Error> {
        let Self { client, events, .. } = Self::open(self.settings.clone(), name).await?;
        Ok(Self {
            client,
            events,
            ..self.clone()
        })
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

    pub fn events(&self) -> watch::Receiver<Option<String>> {
        self.events.clone()
    }

    /// For people: which servers are being tried, and what the last try said.
    pub fn outage(&self) -> Option<String> {
        if self.is_connected() {
            return None;
        }
        let servers = self.settings.servers.iter();
        let servers: Vec<_> = servers
            .map(|s| format!("{}:{}", s.host(), s.port()))
            .collect();
        let why = self.events.borrow().as_ref().map(|why| format!(" ({why})"));
        let (servers, why) = (servers.join(", "), why.unwrap_or_default());
        Some(format!("cannot reach NATS at {servers}{why}; still trying"))
    }

    /// What NATS has last refused for want of a permission.
    pub fn refusal(&self) -> Option<String> {
        self.events
            .borrow()
            .clone()
            .filter(|text| text.to_lowercase().contains("permissions violation"))
    }

    fn explain_silence(&self, subject: &str) -> Error {
        let refusal = self
            .refusal()
            .filter(|text| text.contains(subject) || text.contains("_INBOX"));
        refusal.map_or(Error::TimedOut, Error::Other)
    }

    pub fn check_server(&self) -> Result<(), Unfit> {
        let Some(info) = self
            .client
            .try_server_info()
            .filter(|_| self.is_connected())
        else {
            return Ok(());
        };
        check_version(&info.version)?;
        match info.max_payload {
            ..MIN_PAYLOAD => Err(Unfit::MaxPayload(info.max_payload)),
            _ => Ok(()),
        }
    }

    pub fn max_payload(&self) -> usize {
        self.client.max_payload()
    }

    /// Calls JetStream's API. `Null` sends no body.
    pub(crate) async fn api<T: DeserializeOwned>(
        &self,
        subject: &str,
        body: serde_json::Value,
    ) -> Result<T, Error> {
        let body = if body.is_null() {
            Bytes::new()
        } else {
            body.to_string().into()
        };
        let subject = format!("{}.{subject}", self.api_prefix);
        self.request(subject, Request::new().payload(body), API_TIMEOUT)
            .await
    }

    /// Stores a record of our own, on a condition if there is one.
    pub(crate) async fn publish(
        &self,
        subject: String,
        expect: Option<(HeaderName, u64)>,
        payload: Bytes,
    ) -> Result<PublishAck, Error> {
        let mut request = Request::new().payload(payload);
        if let Some((name, sequence)) = expect {
            request = request.headers(HeaderMap::from_iter([(name, sequence.into())]));
        }
        self.request(subject, request, WRITE_TIMEOUT).await
    }

    /// Stores a message if its subject's last sequence is `expected`; zero means that it has none.
    pub(crate) async fn publish_if(
        &self,
        subject: String,
        expected: u64,
        payload: Bytes,
    ) -> Result<Option<u64>, Error> {
        let expect = Some((NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, expected));
        let stored = self.publish(subject, expect, payload).await;
        Ok(unless(Error::WRONG_SEQUENCE, stored)?.map(|ack| ack.sequence))
    }

    async fn request<T: DeserializeOwned>(
        &self,
        subject: String,
        request: Request,
        timeout: Duration,
    ) -> Result<T, Error> {
        // The client would queue it for as long as the outage lasts.
        if !self.is_connected() {
            return Err(Error::Disconnected);
        }
        let subject = async_nats::Subject::from(subject);
        let sent = self
            .client
            .send_request(subject.clone(), request.timeout(None));
        let answer = tokio::time::timeout(timeout, sent).await;
        let answer = answer
            .map_err(|_| self.explain_silence(&subject))?
            .map_err(|error| match error.kind() {
                RequestErrorKind::NoResponders => Error::NoResponders,
                _ => Error::other(error),
            })?;
        read_answer(&answer.payload)
    }
}

/// Keeps the connection's last complaint.
async fn note(
    event: Event,
    report: watch::Sender<Option<String>>,
    connection: String,
    settings: Arc<NatsSettings>,
) {
    let complaint = match event {
        Event::Connected => None,
        Event::ServerError(error) => {
            // A refused permission otherwise shows only as a request with no answer.
            let detail = error.to_string();
            if report.borrow().as_ref() != Some(&detail) {
                tracing::warn!(connection, detail, "NATS reports an error");
            }
            Some(detail)
        }
        Event::ClientError(error) => Some(
            why_not(&settings)
                .await
                .unwrap_or_else(|| error.to_string()),
        ),
        _ => report.borrow().clone(),
    };
    report.send_replace(complaint);
}

/// The client's events call a failed TLS handshake an "IO error". A single try says more.
async fn why_not(settings: &NatsSettings) -> Option<String> {
    if settings.tls.is_none() && !settings.servers.iter().any(|server| server.tls_required()) {
        return None;
    }
    let options = secure(settings)
        .await
        .ok()?
        .connection_timeout(Duration::from_secs(1));
    let servers = settings.servers.clone();
    let tried = tokio::spawn(async move {
        options
            .connect(servers)
            .await
            .err()
            .map(|error| error.to_string())
    });
    tried.await.ok()?
}

async fn secure(settings: &NatsSettings) -> Result<ConnectOptions, Error> {
    let mut options = match settings.login() {
        None => ConnectOptions::new(),
        Some(Login::Nkey(seed)) => ConnectOptions::with_nkey(seed),
        Some(Login::Password(user, password)) => {
            ConnectOptions::with_user_and_password(user, password)
        }
        Some(Login::Token(token)) => ConnectOptions::with_token(token),
        Some(Login::CredentialsFile(path)) => {
            let options = ConnectOptions::with_credentials_file(&path).await;
            options.map_err(|why| Error::Other(format!("cannot use {}: {why}", path.display())))?
        }
    };
    if let Some(tls) = settings.tls.clone() {
        let identity = tls
            .identity
            .iter()
            .flat_map(|(certificate, key)| [certificate, key]);
        for path in tls.ca_file.iter().chain(identity) {
            std::fs::File::open(path)
                .map_err(|why| Error::Other(format!("cannot read {}: {why}", path.display())))?;
        }
        options = options.require_tls(true);
        if let Some(path) = tls.ca_file {
            options = options.add_root_certificates(path);
        }
        if let Some((certificate, key)) = tls.identity {
            options = options.add_client_certificate(certificate, key);
        }
        if tls.first {
            options = options.tls_first();
        }
    }
    Ok(options)
}

pub(crate) fn read_answer<T: DeserializeOwned>(answer: &[u8]) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Refusal {
        error: Option<ApiError>,
    }
    #[derive(Deserialize)]
    struct ApiError {
        #[serde(default)]
        err_code: u32,
        #[serde(default)]
        description: String,
    }

    // serde's own message would quote the answer.
    let strange = |_| Error::other("the answer was not one of JetStream's");
    match serde_json::from_slice(answer).map_err(strange)? {
        Refusal { error: None } => serde_json::from_slice(answer).map_err(strange),
        Refusal { error: Some(error) } => Err(Error::Api {
            code: error.err_code,
            description: error.description,
        }),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_are_compared_as_numbers() {
        let fit = |version| super::check_version(version).is_ok();
        assert!(fit("2.10.0") && fit("v2.15.3") && fit("3.0.0-beta"));
        assert!(!fit("2.9.25") && !fit("1.11.0") && !fit(""));
    }
}
