//! `ackgate serve`.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use futures_util::future::OptionFuture;
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
    time::{Instant, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::logging::LogOptions;
use crate::{
    api::{grpc, http},
    cluster::{Replica, host_name},
    config::{self, Config},
    nats::Link,
    net::{self, Listener},
    telemetry::Tracing,
};

/// The part of the grace that is kept for giving up claims and ending streams.
const CLOSING: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(super) struct Args {
    /// The configuration file
    #[arg(long, short, env = "ACKGATE_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// Replaces `nats.url`. Several are parted by commas
    #[arg(
        long,
        env = "ACKGATE_NATS_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    nats_url: Option<String>,
    #[command(flatten)]
    server: ServerOptions,
}

/// Flags that `serve` and `dev` share.
#[derive(clap::Args)]
pub(super) struct ServerOptions {
    /// Replaces `listen`, the gRPC address
    #[arg(long, env = "ACKGATE_LISTEN", value_name = "ADDRESS", value_parser = address)]
    listen: Option<String>,
    /// Replaces `http_listen`
    #[arg(long, env = "ACKGATE_HTTP_LISTEN", value_name = "ADDRESS", value_parser = address)]
    http_listen: Option<String>,
    /// Replaces `shutdown_grace`
    #[arg(long, env = "ACKGATE_SHUTDOWN_GRACE", value_name = "DURATION", value_parser = duration)]
    shutdown_grace: Option<Duration>,
    /// Replaces `advertise`, where other replicas reach this one
    #[arg(long, env = "ACKGATE_ADVERTISE", value_name = "ADDRESS", value_parser = address)]
    advertise: Option<String>,
    /// Listen beyond loopback with no tokens, so that anyone who can connect may do anything
    #[arg(long, env = "ACKGATE_INSECURE", value_parser = clap::builder::BoolishValueParser::new())]
    insecure: bool,
    /// Export a span for each attempt to this OTLP collector, over gRPC
    #[arg(
        long,
        env = "OTEL_EXPORTER_OTLP_ENDPOINT",
        value_name = "URL",
        hide_env_values = true
    )]
    otlp_endpoint: Option<String>,
    #[command(flatten)]
    pub log: LogOptions,
}

fn address(text: &str) -> Result<String, String> {
    config::parse_address(text).map_err(|form| format!("it must be {form}"))
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    config::parse_duration(text).map_err(|form| format!("it must be {form}"))
}

impl ServerOptions {
    fn apply(self, config: Config) -> Config {
        Config {
            listen: self.listen.unwrap_or(config.listen),
            http_listen: self.http_listen.unwrap_or(config.http_listen),
            advertise: self.advertise.or(config.advertise),
            shutdown_grace: self.shutdown_grace.unwrap_or(config.shutdown_grace),
            ..config
        }
    }
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let mut config = Config::load(&args.config)?;
    if let Some(url) = &args.nats_url {
        config.nats.servers =
            config::parse_servers(url).map_err(|form| anyhow!("--nats-url must be {form}"))?;
    }
    args.server.log.start()?;
    serve(config, args.server, Signals::new()?).await
}

/// The signals that ask for a shutdown.
pub(super) struct Signals([Signal; 3]);

impl Signals {
    pub fn new() -> std::io::Result<Self> {
        let [term, int, hup] = [
            SignalKind::terminate(),
            SignalKind::interrupt(),
            SignalKind::hangup(),
        ]
        .map(signal);
        Ok(Self([term?, int?, hup?]))
    }

    /// Returns whether it was Ctrl-C.
    pub async fn next(&mut self) -> bool {
        let [term, int, hup] = &mut self.0;
        tokio::select! {
            _ = term.recv() => false,
            _ = hup.recv() => false,
            _ = int.recv() => true,
        }
    }
}

/// Resolves an address, and refuses one that would let strangers in.
async fn resolve(
    key: &str,
    address: &str,
    config: &Config,
    insecure: bool,
) -> anyhow::Result<Vec<SocketAddr>> {
    let sockets = tokio::net::lookup_host(address).await;
    let sockets: Vec<_> = sockets
        .with_context(|| format!("cannot listen on {address} (`{key}`)"))?
        .collect();
    if sockets.iter().all(|socket| socket.ip().is_loopback()) {
        return Ok(sockets);
    }
    match (config.tokens.is_empty(), insecure, &config.tls) {
        (true, false, _) => bail!(
            "`{key}` is {address}, which reaches beyond this machine, and there are no tokens; add a \
             [tokens.NAME] table, or pass --insecure"
        ),
        (true, true, _) => tracing::warn!(
            address,
            "there are no tokens: anyone who can connect may do anything"
        ),
        (false, _, None) if key == "listen" => tracing::warn!(
            address,
            "there is no TLS: tokens and payloads cross the network in the clear"
        ),
        (false, ..) => {}
    }
    Ok(sockets)
}

async fn bind(
    key: &str,
    sockets: &[SocketAddr],
    tls: Option<TlsAcceptor>,
) -> anyhow::Result<(Listener, SocketAddr)> {
    let failed = || {
        format!(
            "cannot listen on {} (`{key}`)",
            sockets
                .first()
                .map(SocketAddr::to_string)
                .unwrap_or_default()
        )
    };
    let tcp = TcpListener::bind(sockets).await.with_context(failed)?;
    let socket = tcp.local_addr()?;
    Ok((Listener::new(tcp, tls), socket))
}

fn advertised(config: &Config, socket: SocketAddr) -> String {
    let host = match config.listen.rsplit_once(':') {
        Some((host, _)) if !socket.ip().is_unspecified() => host.to_owned(),
        _ => host_name(),
    };
    config
        .advertise
        .clone()
        .unwrap_or(format!("{host}:{}", socket.port()))
}

fn start_tracing(endpoint: Option<&str>) -> anyhow::Result<Option<Tracing>> {
    let is_off =
        std::env::var("OTEL_SDK_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"));
    let Some(endpoint) = endpoint.filter(|endpoint| !endpoint.is_empty() && !is_off) else {
        return Ok(None);
    };
    let started = Some(endpoint)
        .filter(|url| url.starts_with("http://") || url.starts_with("https://"))
        .and_then(|url| Tracing::start(url).ok());
    started
        .context("--otlp-endpoint must be a URL like http://localhost:4317")
        .map(Some)
}

/// Runs a replica until a signal comes, and returns by the end of its grace.
pub(super) async fn serve(
    config: Config,
    options: ServerOptions,
    mut signals: Signals,
) -> anyhow::Result<()> {
    let (insecure, tracing) = (
        options.insecure,
        start_tracing(options.otlp_endpoint.as_deref())?,
    );
    let config = options.apply(config);
    let keyring = grpc::Keyring::new(&config.tokens)?;
    let (mut grpc_tls, mut http_tls, mut peer_tls) = (None, None, None);
    if let Some(tls) = &config.tls {
        grpc_tls = Some(net::tls::acceptor(
            tls,
            "h2",
            tls.client_ca_file.as_deref(),
        )?);
        // A probe has no certificate to show.
        http_tls = Some(net::tls::acceptor(tls, "http/1.1", None)?);
        peer_tls = Some(net::tls::client(
            tls.ca_file.as_deref(),
            Some((&tls.cert_file, &tls.key_file)),
        )?);
    }
    let grpc_sockets = resolve("listen", &config.listen, &config, insecure).await?;
    let http_sockets = resolve("http_listen", &config.http_listen, &config, insecure).await?;
    raise_file_limit();
    let nats = Arc::new(config.nats.clone());
    let link = Link::open(nats.clone(), "ackgate").await?;
    let publishing = Link::open(nats, "ackgate publisher").await?;
    let (grpc_listener, socket) = bind("listen", &grpc_sockets, grpc_tls).await?;
    let (http_listener, http_socket) = bind("http_listen", &http_sockets, http_tls).await?;
    let replica = Replica::new(link, &config, advertised(&config, socket), socket);
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(grpc = %socket, http = %http_socket, version, "listening");

    let (closing, relays) = (CancellationToken::new(), TaskTracker::new());
    let server = grpc::Server::new(
        replica.clone(),
        keyring,
        peer_tls,
        publishing,
        relays.clone(),
    );
    let site = http::Site {
        replica: replica.clone(),
        admin: server.local_admin(),
        is_loopback: http_socket.ip().is_loopback(),
    };
    let mut grpc = tokio::spawn(server.serve(grpc_listener, closing.clone().cancelled_owned()));
    let http = tokio::spawn(http::serve(http_listener, site));
    let grace = config.shutdown_grace.max(CLOSING);
    let mut cluster = tokio::spawn(replica.clone().run(config));
    tokio::select! {
        _ = signals.next() => {}
        ended = &mut cluster => return Ok(ended??),
        ended = &mut grpc => return ended?.context("the gRPC server failed"),
        ended = http => return ended?.context("the HTTP server failed"),
    }

    tracing::info!(grace = config::format_duration(grace), "shutting down");
    replica.stop(Instant::now() + (grace - CLOSING));
    relays.close();
    let orderly = async {
        let _ = tokio::join!(cluster, relays.wait());
        closing.cancel();
        // A connection that sends nothing would hold the server open for ever.
        let spans = OptionFuture::from(tracing.map(|tracing| tracing.stop(CLOSING / 2)));
        let _ = tokio::join!(timeout(CLOSING / 2, grpc), spans);
    };
    tokio::select! {
        _ = timeout(grace, orderly) => {}
        () = async { while !signals.next().await {} } => {}
    }
    tracing::info!("stopped");
    Ok(())
}

/// Each subscription and each worker takes a socket, and the usual soft limit is 1,024.
fn raise_file_limit() {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum.or(limit.current);
    // If it cannot be raised, the log says so when it is reached.
    let _ = setrlimit(Resource::Nofile, limit);
}
