//! `ackgate dev`.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::{Child, Command},
    time::{Instant, sleep, timeout},
};

use super::serve::{ServerOptions, Signals, serve};
use crate::{
    config::{self, Config},
    nats::check_version,
};

const PATIENCE: Duration = Duration::from_secs(30);
const INSTALL: &str = "install one with `go install github.com/nats-io/nats-server/v2@v2.15.3`, \
                       or name it with --nats-server";

const DEFAULT_CONFIG: &str = r#"
[streams.ORDERS]
subjects = ["orders.>"]

[subscriptions.billing]
stream = "ORDERS"
"#;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The configuration file. Without one, the subscription `billing` reads `orders.>`
    #[arg(long, short, env = "ACKGATE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the nats-server keeps its data and its log
    #[arg(
        long,
        env = "ACKGATE_DATA_DIR",
        default_value = ".ackgate",
        value_name = "FOLDER"
    )]
    data_dir: PathBuf,
    /// The nats-server program
    #[arg(
        long,
        env = "ACKGATE_NATS_SERVER",
        default_value = "nats-server",
        value_name = "PROGRAM"
    )]
    nats_server: PathBuf,
    /// The nats-server's port on 127.0.0.1 [default: a free one]
    #[arg(long, env = "ACKGATE_NATS_PORT", value_name = "PORT")]
    nats_port: Option<u16>,
    #[command(flatten)]
    server: ServerOptions,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let mut config = match &args.config {
        Some(path) => Config::load(path)?,
        None => Config::parse("the default", DEFAULT_CONFIG.as_bytes(), &|_| None)?,
    };
    args.server.log.start()?;
    let signals = Signals::new()?;
    let mut nats = start(&args).await?;
    let served = async {
        let url = url(&mut nats, &args).await?;
        tracing::info!(url, data_dir = %args.data_dir.display(), "started a private nats-server");
        // Nothing of the file's `[nats]` fits a single local server, but the prefix.
        config.nats = config::NatsSettings {
            servers: config::parse_servers(&url).map_err(|form| anyhow!("{url} is not {form}"))?,
            prefix: config.nats.prefix,
            ..config::NatsSettings::default()
        };
        config
            .streams
            .values_mut()
            .for_each(|stream| stream.replicas = None);
        let log = args.data_dir.join("nats-server.log");
        tokio::select! {
            served = serve(config, args.server, signals) => served,
            status = nats.wait() => bail!("nats-server ended ({}); see {}", status?, log.display()),
        }
    };
    let served = served.await;
    if let Some(pid) = nats.id().and_then(|id| Pid::from_raw(id as i32)) {
        kill_process(pid, Signal::TERM)?;
        // Past this, dropping it kills it.
        let _ = timeout(PATIENCE, nats.wait()).await;
    }
    served
}

async fn start(args: &Args) -> anyhow::Result<Child> {
    let (program, folder) = (&args.nats_server, &args.data_dir);
    let version = Command::new(program).arg("--version").output().await;
    let version =
        version.map_err(|error| anyhow!("cannot run {}: {error}; {INSTALL}", program.display()))?;
    let version = String::from_utf8_lossy(&version.stdout);
    let version = version.trim().strip_prefix("nats-server: ");
    let version = version
        .with_context(|| format!("{} is not a nats-server; {INSTALL}", program.display()))?;
    check_version(version).map_err(|why| anyhow!("{why}; {INSTALL}"))?;

    let lock = fs::create_dir_all(folder).and_then(|()| File::create(folder.join("lock")));
    let lock = lock.with_context(|| format!("cannot write to {}", folder.display()))?;
    let pid_file = folder.join("nats-server.pid");
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        let pid = fs::read_to_string(pid_file).unwrap_or_default();
        bail!(
            "{} is in use by another `ackgate dev`, or by a nats-server that one left behind \
             (process {pid}); stop it, or pass another --data-dir",
            folder.display()
        );
    }
    let log = File::create(folder.join("nats-server.log"))?;
    let port = args
        .nats_port
        .map_or("-1".to_owned(), |port| port.to_string());
    let mut command = Command::new(program);
    command.args(["--jetstream", "--addr", "127.0.0.1", "--port", &port]);
    command
        .arg("--store_dir")
        .arg(folder)
        .arg("--ports_file_dir")
        .arg(folder)
        .arg("--pid")
        .arg(pid_file);
    // As its input, the lock lasts as long as the server does, even if we are killed.
    command.stdin(lock).stdout(log.try_clone()?).stderr(log);
    // In a group of its own, it outlives a Ctrl-C until the gateway has drained.
    Ok(command.process_group(0).kill_on_drop(true).spawn()?)
}

/// Waits for the server to write down where it listens.
async fn url(nats: &mut Child, args: &Args) -> anyhow::Result<String> {
    let (folder, deadline) = (&args.data_dir, Instant::now() + PATIENCE);
    let suffix = format!("_{}.ports", nats.id().unwrap_or_default());
    let read = |path: &Path| {
        let ports: serde_json::Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        ports["nats"][0].as_str().map(str::to_owned)
    };
    while nats.try_wait()?.is_none() && Instant::now() < deadline {
        let mut paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
        let ports_file = paths.find(|path| path.to_string_lossy().ends_with(&suffix));
        if let Some(url) = ports_file.as_deref().and_then(read) {
            return Ok(url);
        }
        sleep(Duration::from_millis(10)).await;
    }
    let log = fs::read_to_string(folder.join("nats-server.log")).unwrap_or_default();
    bail!(
        "nats-server did not start: {}",
        log.lines().last().unwrap_or("it logged nothing")
    )
}
