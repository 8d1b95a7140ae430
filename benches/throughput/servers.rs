//! The processes of a benchmark, on loopback. Each is killed when it is dropped.

use std::{
    fs,
    net::TcpListener,
    process::Stdio,
    time::{Duration, Instant},
};

use ackgate::proto::api::{
    GetStatusRequest, SubscriptionStatus, admin_service_client::AdminServiceClient,
};
use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

struct Process(std::process::Child);

impl Process {
    fn start(program: &str, args: &[&str]) -> Result<Self> {
        let child = std::process::Command::new(program)
            .args(args)
            .stderr(Stdio::null())
            .spawn();
        Ok(Self(
            child.with_context(|| format!("cannot start {program}"))?,
        ))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

async fn until(what: &str, ready: impl AsyncFn() -> bool) -> Result<()> {
    let start = Instant::now();
    while !ready().await {
        ensure!(
            start.elapsed() < Duration::from_secs(30),
            "{what} did not start"
        );
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

pub struct Nats {
    process: Process,
    pub url: String,
    folder: TempDir,
    /// A gateway that starts where the last one ran takes over at once.
    gateway_port: u16,
}

impl Nats {
    pub async fn start() -> Result<Self> {
        let (folder, port) = (TempDir::new()?, free_port()?.to_string());
        let store = folder.path().to_string_lossy().into_owned();
        let process = Process::start(
            "nats-server",
            &["-js", "-a", "127.0.0.1", "-p", &port, "-sd", &store],
        )?;
        let url = format!("nats://127.0.0.1:{port}");
        until("nats-server", async || {
            async_nats::connect(&url).await.is_ok()
        })
        .await?;
        Ok(Self {
            process,
            url,
            folder,
            gateway_port: free_port()?,
        })
    }

    pub fn id(&self) -> u32 {
        self.process.0.id()
    }
}

/// The binary as shipped, with one subscription on default settings.
pub struct Gateway {
    process: Process,
    pub url: String,
}

impl Gateway {
    pub async fn start(nats: &Nats, name: &str) -> Result<Self> {
        let listen = format!("127.0.0.1:{}", nats.gateway_port);
        // A prefix of its own keeps it from taking over the subscriptions of earlier rounds.
        let config = format!(
            "listen = '{listen}'\nhttp_listen = '127.0.0.1:0'\n\
             nats = {{ url = '{}', prefix = '{name}' }}\nsubscriptions.bench.stream = '{}'\n",
            nats.url,
            crate::STREAM
        );
        let path = nats.folder.path().join("ackgate.toml");
        fs::write(&path, config)?;
        let gateway = Self {
            process: Process::start(
                env!("CARGO_BIN_EXE_ackgate"),
                &["serve", "--config", &path.to_string_lossy()],
            )?,
            url: format!("http://{listen}"),
        };
        let running = async || {
            gateway
                .status()
                .await
                .is_ok_and(|status| status.state != "starting" && status.blocked_by != "nats")
        };
        until("the gateway", running).await?;
        Ok(gateway)
    }

    pub fn id(&self) -> u32 {
        self.process.0.id()
    }

    pub async fn status(&self) -> Result<SubscriptionStatus> {
        let mut admin = AdminServiceClient::connect(self.url.clone()).await?;
        let response = admin.get_status(GetStatusRequest::default()).await?;
        response
            .into_inner()
            .subscriptions
            .pop()
            .context("no subscription")
    }
}

/// From Linux's `/proc`. Elsewhere, all zero.
pub struct Usage {
    pub cpu_seconds: f64,
    pub resident_mib: f64,
    pub peak_mib: f64,
}

impl Usage {
    pub fn of(id: u32) -> Self {
        let read = |file| fs::read_to_string(format!("/proc/{id}/{file}")).unwrap_or_default();
        let (stat, status) = (read("stat"), read("status"));
        let number = |text: &str| text.parse::<f64>().unwrap_or(0.0);
        let ticks = stat
            .rsplit(')')
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .skip(11)
            .take(2);
        let mib = |key| {
            let line = status.lines().find_map(|line| line.strip_prefix(key));
            line.and_then(|rest| rest.split_whitespace().next())
                .map_or(0.0, number)
                / 1024.0
        };
        Self {
            cpu_seconds: ticks.map(number).sum::<f64>() / 100.0,
            resident_mib: mib("VmRSS:"),
            peak_mib: mib("VmHWM:"),
        }
    }
}
