//! Fills the stream, as fast as it can or at a fixed rate.

use std::{
    io::Write,
    thread,
    time::{Duration, Instant},
};

use async_nats::{HeaderMap, header::NATS_MESSAGE_ID, jetstream};
use serde::Deserialize;
use tokio::sync::mpsc;

use crate::{Result, connect, tally::unix_micros};

const SUBJECT: &str = "bench.new";
/// At full speed, only the last message of so many, or of so many bytes, asks for an ack.
const WINDOW: u64 = 2000;
const WINDOW_BYTES: u64 = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Publisher {
    url: String,
    /// The number of the first message, which is also its version.
    first: u64,
    count: u64,
    bytes: usize,
    /// The field `key` takes one of so many values, at random.
    keys: u64,
    /// The fields `cycle0`, `cycle1` and so on go round so many values.
    cycles: Vec<u64>,
    pace: Option<Pace>,
}

#[derive(Clone, Copy, Deserialize)]
struct Pace {
    per_second: u64,
    burst: u64,
}

impl Publisher {
    /// The caller checks that the stream has them all.
    pub async fn run(self) -> Result {
        let client = connect(&self.url, None).await?;
        let context = jetstream::new(client.clone());
        let window = (WINDOW_BYTES / self.bytes as u64).clamp(1, WINDOW);
        let mut clock = self.pace.map(|pace| (pace.burst, ticks(pace)));
        let mut unconfirmed = None;
        for n in 0..self.count {
            if let Some((burst, ticks)) = &mut clock
                && n.is_multiple_of(*burst)
            {
                ticks.recv().await;
            }
            let (headers, payload) = self.message(self.first + n)?;
            if (self.count - 1 - n).is_multiple_of(window) {
                let sent = context.publish_with_headers(SUBJECT, headers, payload.into());
                if let Some(earlier) = unconfirmed.replace(sent.await?) {
                    earlier.await?;
                }
            } else {
                let sent = client.publish_with_headers(SUBJECT, headers, payload.into());
                sent.await?;
            }
        }
        if let Some(last) = unconfirmed {
            last.await?;
        }
        Ok(())
    }

    fn message(&self, number: u64) -> Result<(HeaderMap, Vec<u8>)> {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, format!("id-{number:010}"));
        let (sent, key) = (unix_micros(), scramble(number) % self.keys);
        let mut json = Vec::with_capacity(self.bytes);
        write!(json, r#"{{"sent":{sent},"key":"k{key}","version":{number}"#)?;
        for (field, length) in self.cycles.iter().enumerate() {
            write!(json, r#","cycle{field}":"k{}""#, number % length)?;
        }
        json.extend(br#","pad":""#);
        json.resize(json.len().max(self.bytes.saturating_sub(2)), b'x');
        json.extend(br#""}"#);
        Ok((headers, json))
    }
}

/// From a thread, since Tokio's timers are only as fine as a millisecond.
fn ticks(pace: Pace) -> mpsc::Receiver<()> {
    let (sender, ticks) = mpsc::channel(1);
    let period = Duration::from_secs_f64(pace.burst as f64 / pace.per_second as f64);
    thread::spawn(move || {
        let mut next = Instant::now();
        while sender.blocking_send(()).is_ok() {
            next += period;
            thread::sleep(next.saturating_duration_since(Instant::now()));
        }
    });
    ticks
}

/// The output function of SplitMix64.
fn scramble(number: u64) -> u64 {
    let z = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}
