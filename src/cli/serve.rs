//! `ackgate serve`.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::logging::LogOptions;
use crate::{
    cluster::Replica,
    config::{self, Config},
    grpc, http,
    jetstream::Link,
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
    pub fn apply(self, config: Config) -> Config {
        Config {
            listen: self.listen.unwrap_or(config.listen),
            http_listen: self.http_listen.unwrap_or(config.http_listen),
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
    serve(args.server.apply(config), Signals::new()?).await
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
    async fn next(&mut self) -> bool {
        let [term, int, hup] = &mut self.0;
        tokio::select! {
            _ = term.recv() => false,
            _ = hup.recv() => false,
            _ = int.recv() => true,
        }
    }
}

async fn bind(key: &str, address: &str) -> anyhow::Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address} (`{key}`)"))?;
    let socket = listener.local_addr()?;
    Ok((listener, socket))
}

/// Runs a replica until a signal comes, and returns by the end of its grace.
pub(super) async fn serve(config: Config, mut signals: Signals) -> anyhow::Result<()> {
    let (grpc_listener, socket) = bind("listen", &config.listen).await?;
    let (http_listener, http_socket) = bind("http_listen", &config.http_listen).await?;
    let address = match socket.ip().is_unspecified() {
        true => format!("{}:{}", crate::cluster::host_name(), socket.port()),
        false => socket.to_string(),
    };
    let nats = Arc::new(config.nats.clone());
    let link = Link::open(nats.clone(), "ackgate").await?;
    let publishing = Link::open(nats, "ackgate publisher").await?;
    let replica = Replica::new(link, &config, address, socket);
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(grpc = %socket, http = %http_socket, version, "listening");

    let closing = CancellationToken::new();
    let mut grpc = tokio::spawn(grpc::serve(
        grpc_listener,
        replica.clone(),
        publishing,
        closing.clone(),
    ));
    let http = tokio::spawn(http::serve(http_listener, replica.clone()));
    let grace = config.shutdown_grace.max(CLOSING);
    let deadline = move || Instant::now() + (grace - CLOSING);
    let mut cluster = tokio::spawn(replica.clone().run(config, deadline));
    tokio::select! {
        _ = signals.next() => {}
        ended = &mut cluster => return Ok(ended??),
        ended = &mut grpc => return ended?.context("the gRPC server failed"),
        ended = http => return ended?.context("the HTTP server failed"),
    }

    tracing::info!(grace = config::format_duration(grace), "shutting down");
    replica.stopping.cancel();
    let orderly = async {
        let _ = cluster.await;
        closing.cancel();
        // A connection that sends nothing would hold the server open for ever.
        let _ = timeout(CLOSING / 2, grpc).await;
    };
    tokio::select! {
        _ = timeout(grace, orderly) => {}
        () = async { while !signals.next().await {} } => {}
    }
    tracing::info!("stopped");
    Ok(())
}
