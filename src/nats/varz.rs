//! Reads a server's own settings from its monitoring port. No account can see them.

use std::{io, time::Duration};

use serde::Deserialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

const PATIENCE: Duration = Duration::from_secs(3);
const MAX_ANSWER: u64 = 1 << 20;

/// The part of `/varz` that is about JetStream. Names of fields are the server's.
#[derive(Deserialize)]
pub struct Varz {
    pub config: Settings,
    pub stats: Usage,
    #[serde(default)]
    pub limits: Caps,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub max_storage: i64,
    /// In nanoseconds.
    pub sync_interval: u64,
    pub sync_always: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub storage: u64,
    pub reserved_storage: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Caps {
    /// Zero means no limit.
    #[serde(alias = "MaxAckPending")]
    pub max_ack_pending: i64,
}

impl Varz {
    pub async fn fetch(address: &str) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Page {
            jetstream: Varz,
        }

        let answer = timeout(PATIENCE, get(address)).await??;
        let body = answer.split_once("\r\n\r\n").map(|(_, body)| body);
        let page = body.and_then(|body| serde_json::from_str::<Page>(body).ok());
        let strange = || io::Error::other("it is not the monitoring port of a JetStream server");
        Ok(page.ok_or_else(strange)?.jetstream)
    }
}

/// In HTTP/1.0, the answer is not chunked, and ends with the connection.
async fn get(address: &str) -> io::Result<String> {
    let mut socket = TcpStream::connect(address).await?;
    let request = format!("GET /varz HTTP/1.0\r\nHost: {address}\r\n\r\n");
    socket.write_all(request.as_bytes()).await?;
    let mut answer = String::new();
    socket.take(MAX_ANSWER).read_to_string(&mut answer).await?;
    Ok(answer)
}
