//! Opens a connection: credentials, TLS, reconnects, and a record of what last went wrong.

use std::{sync::Arc, time::Duration};

use async_nats::{Client, ConnectOptions, Event};
use tokio::sync::watch;

use super::Error;
use crate::{
    config::{Login, NatsSettings},
    model::Names,
};

/// The third unanswered ping gives the connection up.
const PING_EVERY: Duration = Duration::from_millis(1500);

/// Changes with every event of a connection, and holds the last complaint since the last connect.
pub type Events = watch::Receiver<Option<String>>;

/// Returns at once. The client connects and reconnects for as long as it lives.
pub(super) async fn connect(
    settings: &Arc<NatsSettings>,
    name: &str,
) -> Result<(Client, Events), Error> {
    let (report, events) = watch::channel(None);
    let (connection, own) = (name.to_owned(), settings.clone());
    let options = secure(settings)
        .await?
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
        .event_callback(move |event| note(event, report.clone(), connection.clone(), own.clone()));
    let client = options.connect(&settings.servers[..]).await;
    Ok((client.map_err(Error::other)?, events))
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

/// The options that carry the credentials and the TLS settings.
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
