//! Opens a connection, keeps it up, and keeps a record of what last went wrong.
//!
//! The credentials file and the TLS files are read again for each try: `credentials` reads the
//! first, and the client reads the others in each handshake.

use std::{future::ready, sync::Arc, time::Duration};

use async_nats::{
    AuthError, Client, ClientError, ConnectErrorKind, ConnectOptions, Event, Server,
    connection::State,
};
use tokio::sync::watch;

use super::{
    Error,
    complaint::{self, lacks_subscription},
    credentials::Credentials,
};
use crate::{
    config::{Login, NatsSettings},
    model::Names,
};

/// The third unanswered ping gives the connection up.
const PING_EVERY: Duration = Duration::from_millis(1500);
/// How long a connection that was refused a subscription waits before it is made anew.
const RESUBSCRIBE_AFTER: Duration = Duration::from_secs(2);
/// The client cannot be told to stop trying. Once nobody wants it, it tries this seldom, and ends
/// when a try succeeds.
const ABANDONED_PAUSE: Duration = Duration::from_hours(1);

/// Changes with every event of a connection, and holds the last complaint since the last connect.
pub type Events = watch::Receiver<Option<String>>;

/// Returns at once. The client connects and reconnects for as long as its `Events` are held.
pub(super) async fn connect(
    settings: &Arc<NatsSettings>,
    name: &str,
) -> Result<(Client, Events), Error> {
    let (complaint, events) = watch::channel(None);
    let report = Report {
        connection: name.into(),
        complaint,
    };
    let (of_events, of_tries) = (report.clone(), report.clone());
    let options = secure(settings)?
        .name(name)
        .custom_inbox_prefix(Names::new(&settings.prefix).inbox())
        .retry_on_initial_connect()
        .max_reconnects(None)
        .ping_interval(PING_EVERY)
        .connection_timeout(Duration::from_secs(2))
        .reconnect_delay_callback(|attempts| match attempts {
            ..=1 => Duration::ZERO,
            n => Duration::from_millis(fastrand::u64(25..=50) * n.min(10) as u64),
        })
        .event_callback(move |event| {
            of_events.note_event(event);
            ready(())
        })
        // It runs before each round of tries, and only here does the client say why one failed.
        .reconnect_to_server_callback(move |servers, _| {
            of_tries.note_tries(&servers);
            let is_abandoned = of_tries.complaint.is_closed();
            async move {
                if is_abandoned {
                    tokio::time::sleep(ABANDONED_PAUSE).await;
                }
                None
            }
        });
    let client = options.connect(&settings.servers[..]).await;
    let client = client.map_err(Error::other)?;
    tokio::spawn(resubscribe(client.clone(), report));
    Ok((client, events))
}

/// Keeps a connection's last complaint.
#[derive(Clone)]
struct Report {
    connection: Arc<str>,
    complaint: watch::Sender<Option<String>>,
}

impl Report {
    fn note_event(&self, event: Event) {
        match event {
            Event::Connected => drop(self.complaint.send_replace(None)),
            // A refused permission otherwise shows only as a request with no answer.
            Event::ServerError(error) => self.complain(&error.to_string(), true),
            // `note_tries` learns of every other failure, with its cause.
            Event::ClientError(ClientError::Other(kind))
                if kind == ConnectErrorKind::Dns.to_string()
                    && self.complaint.borrow().is_none() =>
            {
                self.complain(&kind, false);
            }
            _ => self.complaint.send_modify(|_| {}),
        }
    }

    fn note_tries(&self, servers: &[Server]) {
        // Until the server that was just lost has been tried, the errors are an earlier outage's.
        if (servers.iter()).any(|server| server.did_connect && server.failed_attempts == 0) {
            return;
        }
        // A server that refuses says more than one that is down.
        let errors = servers.iter().filter_map(|it| it.last_error.as_deref());
        if let Some(error) = errors.min_by_key(|error| complaint::fix(error).is_none()) {
            self.complain(error, complaint::fix(error).is_some());
        }
    }

    fn complain(&self, error: &str, is_logged: bool) {
        let detail = complaint::in_words(error);
        let before = self.complaint.send_replace(Some(detail.clone()));
        // One cause can show as several errors in turn, which then have the same fix.
        let gist = complaint::fix(error).unwrap_or(&detail);
        if is_logged && !before.is_some_and(|before| before.ends_with(gist)) {
            let connection = &*self.connection;
            tracing::warn!(connection, detail, "NATS reports an error");
        }
    }

    fn lacks_subscription(&self) -> bool {
        (self.complaint.borrow().as_deref()).is_some_and(lacks_subscription)
    }
}

/// A server that refuses a subscription keeps the connection, which then never hears its answers.
/// Only a new connection asks for its subscriptions again.
async fn resubscribe(client: Client, report: Report) {
    loop {
        tokio::select! {
            () = report.complaint.closed() => return,
            () = tokio::time::sleep(RESUBSCRIBE_AFTER) => {}
        }
        if report.lacks_subscription() && client.connection_state() == State::Connected {
            let _ = client.force_reconnect().await;
        }
    }
}

/// The options that carry the credentials and the TLS settings.
fn secure(settings: &NatsSettings) -> Result<ConnectOptions, Error> {
    let mut options = match settings.login() {
        None => ConnectOptions::new(),
        Some(Login::Nkey(seed)) => ConnectOptions::with_nkey(seed),
        Some(Login::Password(user, password)) => {
            ConnectOptions::with_user_and_password(user, password)
        }
        Some(Login::Token(token)) => ConnectOptions::with_token(token),
        Some(Login::CredentialsFile(path)) => {
            Credentials::read(&path).map_err(Error::other)?;
            ConnectOptions::with_auth_callback(move |nonce| {
                let signed = Credentials::read(&path).and_then(|read| read.sign(&nonce));
                ready(signed.map_err(AuthError::new))
            })
        }
    };
    let has = |scheme| (settings.servers.iter()).any(|it| it.scheme() == scheme);
    if has("ws") && (settings.tls.is_some() || has("wss") || has("tls")) {
        return Err(Error::other(
            "a ws:// URL has no TLS, which `nats.tls` or another URL asks for; write wss://",
        ));
    }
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
