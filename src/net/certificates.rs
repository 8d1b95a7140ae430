//! A replica's own TLS files, which are read again when they change.
//!
//! The files take effect together or not at all. Connections that are open are left as they are.

use std::{path::Path, time::Duration};

use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tonic::transport::ClientTlsConfig;

use super::tls::{self, TlsError};
use crate::config::TlsSettings;

const READ_EVERY: Duration = Duration::from_secs(1);

/// Of each file, or `None` for one that cannot be read.
type Contents = Vec<Option<Vec<u8>>>;

pub struct Certificates {
    settings: TlsSettings,
    /// What the files held when they were last tried.
    tried: Contents,
    pub grpc: watch::Sender<TlsAcceptor>,
    pub http: watch::Sender<TlsAcceptor>,
    /// For calls to other replicas.
    pub peers: watch::Sender<ClientTlsConfig>,
}

impl Certificates {
    pub fn load(settings: &TlsSettings) -> Result<Self, TlsError> {
        let tried = contents(settings);
        let (grpc, http, peers) = build(settings)?;
        Ok(Self {
            settings: settings.clone(),
            tried,
            grpc: watch::Sender::new(grpc),
            http: watch::Sender::new(http),
            peers: watch::Sender::new(peers),
        })
    }

    /// Never returns.
    pub async fn follow(mut self) {
        let mut last = self.tried.clone();
        loop {
            tokio::time::sleep(READ_EVERY).await;
            let now = contents(&self.settings);
            // A chain that is cut between two certificates looks sound, so a change counts only once
            // the files have read the same twice.
            if now == last && now != self.tried {
                self.tried.clone_from(&now);
                self.reload();
            }
            last = now;
        }
    }

    fn reload(&self) {
        match build(&self.settings) {
            Ok((grpc, http, peers)) => {
                self.grpc.send_replace(grpc);
                self.http.send_replace(http);
                self.peers.send_replace(peers);
                tracing::info!("the TLS files have changed, and new connections use them");
            }
            Err(error) => tracing::warn!(
                %error,
                "the TLS files have changed and cannot be used; keeping the earlier ones"
            ),
        }
    }
}

fn build(settings: &TlsSettings) -> Result<(TlsAcceptor, TlsAcceptor, ClientTlsConfig), TlsError> {
    let identity = (&*settings.cert_file, &*settings.key_file);
    Ok((
        tls::acceptor(settings, "h2", settings.client_ca_file.as_deref())?,
        // A probe has no certificate to show.
        tls::acceptor(settings, "http/1.1", None)?,
        tls::client(settings.ca_file.as_deref(), Some(identity))?,
    ))
}

fn contents(settings: &TlsSettings) -> Contents {
    let authorities = settings.client_ca_file.iter().chain(&settings.ca_file);
    let files = authorities.chain([&settings.cert_file, &settings.key_file]);
    let read = |path: &Path| std::fs::read(path).ok();
    files.map(|path| read(path)).collect()
}
