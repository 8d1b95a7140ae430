//! Certificates from files.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use hyper_rustls::ConfigBuilderExt;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ClientConfig, RootCertStore, ServerConfig, crypto,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::WebPkiClientVerifier,
    },
};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::windows;
use crate::config::TlsSettings;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {why}", path.display())]
pub struct TlsError {
    path: PathBuf,
    why: String,
}

fn about<E: ToString>(path: &Path) -> impl Fn(E) -> TlsError {
    move |why| TlsError {
        path: path.to_owned(),
        why: why.to_string(),
    }
}

/// The file's text, and the certificates in it.
fn certificates(path: &Path) -> Result<(Vec<u8>, Vec<CertificateDer<'static>>), TlsError> {
    let pem = std::fs::read(path).map_err(about(path))?;
    let found = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>();
    let found = found.ok().filter(|found| !found.is_empty());
    Ok((
        pem,
        found
            .ok_or("it holds no certificate in PEM form")
            .map_err(about(path))?,
    ))
}

/// The parser's own error may quote the key.
fn key(path: &Path) -> Result<(Vec<u8>, PrivateKeyDer<'static>), TlsError> {
    let pem = std::fs::read(path).map_err(about(path))?;
    let key = PrivateKeyDer::from_pem_slice(&pem)
        .map_err(|_| "it holds no unencrypted private key in PEM form");
    Ok((pem, key.map_err(about(path))?))
}

fn roots(path: &Path) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(path)?.1);
    let roots = Some(roots).filter(|roots| !roots.is_empty());
    roots
        .ok_or("none of its certificates can be read")
        .map_err(about(path))
}

#[allow(
    deprecated,
    reason = "async-nats and tonic use ring too, and it needs no CMake to build"
)]
fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

/// For a server that speaks `protocol`. With a `client_ca`, it demands a certificate under that.
pub fn acceptor(
    tls: &TlsSettings,
    protocol: &str,
    client_ca: Option<&Path>,
) -> Result<TlsAcceptor, TlsError> {
    let provider = provider();
    let builder =
        ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let builder = builder.map_err(about(&tls.cert_file))?;
    let builder = match client_ca {
        None => builder.with_no_client_auth(),
        Some(path) => {
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots(path)?.into(), provider).build();
            builder.with_client_cert_verifier(verifier.map_err(about(path))?)
        }
    };
    let config = builder.with_single_cert(certificates(&tls.cert_file)?.1, key(&tls.key_file)?.1);
    let mismatch = |why| format!("it does not go with {}: {why}", tls.cert_file.display());
    let mut config = config.map_err(mismatch).map_err(about(&tls.key_file))?;
    config.alpn_protocols = vec![protocol.into()];
    Ok(Arc::new(config).into())
}

/// Trusts `ca_file`, or else the system's roots. `identity` is a certificate and its key.
pub fn client(
    ca_file: Option<&Path>,
    identity: Option<(&Path, &Path)>,
) -> Result<ClientTlsConfig, TlsError> {
    let mut config = match ca_file {
        Some(path) => {
            roots(path)?;
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(certificates(path)?.0))
        }
        None => ClientTlsConfig::new().with_native_roots(),
    };
    if let Some((certificate, private)) = identity {
        config = config.identity(Identity::from_pem(
            certificates(certificate)?.0,
            key(private)?.0,
        ));
    }
    Ok(config.timeout(Duration::from_secs(5)))
}

/// As [`client`], for HTTP. A system that has no roots trusts nobody, and can still use `http://`.
pub fn http_client(
    ca_file: Option<&Path>,
    identity: Option<(&Path, &Path)>,
) -> Result<ClientConfig, TlsError> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.expect("ring has the default versions of TLS");
    let builder = match ca_file {
        Some(path) => builder.with_root_certificates(roots(path)?),
        None => (builder.clone().with_native_roots())
            .unwrap_or_else(|_| builder.with_root_certificates(RootCertStore::empty())),
    };
    match identity {
        Some((certificate, private)) => builder
            .with_client_auth_cert(certificates(certificate)?.1, key(private)?.1)
            .map_err(about(private)),
        None => Ok(builder.with_no_client_auth()),
    }
}

/// `address` is a host and a port.
pub fn endpoint(
    address: &str,
    tls: Option<&ClientTlsConfig>,
) -> Result<Endpoint, tonic::transport::Error> {
    let endpoint = match tls {
        Some(tls) => Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls.clone()),
        None => Endpoint::from_shared(format!("http://{address}")),
    };
    Ok(endpoint?
        .initial_stream_window_size(windows::STREAM)
        .initial_connection_window_size(windows::CONNECTION))
}

/// The innermost cause, which is the one that says something.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
