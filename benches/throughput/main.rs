//! A no-op Rust worker through the gateway, beside a direct async-nats consumer that keeps no
//! state. `docs/performance.md` has the method.
//!
//! `ACKGATE_BENCH_MESSAGES` and `ACKGATE_BENCH_ROUNDS` change its size.

mod consumers;
mod servers;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use async_nats::jetstream::{self, Context, stream};
use futures_util::future::try_join_all;

use servers::{Gateway, Nats, Usage};

const STREAM: &str = "BENCH";
const PAYLOAD_BYTES: usize = 256;
const MILLION: u64 = 1_000_000;

fn setting(name: &str, default: u64) -> Result<u64> {
    Ok(std::env::var(name).map_or(Ok(default), |text| text.parse())?)
}

struct Run {
    rate: f64,
    /// Microseconds for each message: server, gateway, worker.
    cpu: [f64; 3],
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let messages = setting("ACKGATE_BENCH_MESSAGES", MILLION)?;
    let rounds = setting("ACKGATE_BENCH_ROUNDS", 5)?;
    let nats = Nats::start().await?;
    let client = async_nats::connect(&nats.url).await?;
    let context = jetstream::new(client.clone());
    let stream = fill(&context, messages).await?;
    println!(
        "nats-server {}, {messages} messages of {PAYLOAD_BYTES} bytes, {rounds} rounds",
        client.server_info().version
    );

    let (mut direct, mut through) = (Vec::new(), Vec::new());
    for round in 0..rounds {
        let name = format!("direct{round}");
        let consumer = consumers::create(&stream, &name).await?;
        let work = consumers::direct(consumer, messages);
        direct.push(measure(&nats, None, &stream, &name, messages, work).await?);

        let name = format!("round{round}");
        let gateway = Gateway::start(&nats, &name).await?;
        let (work, consumer) = (
            consumers::worker(&gateway.url, "bench", messages),
            format!("{name}_bench"),
        );
        through.push(
            measure(
                &nats,
                Some(gateway.id()),
                &stream,
                &consumer,
                messages,
                work,
            )
            .await?,
        );
        let counts = gateway.status().await?.counts.unwrap_or_default();
        ensure!(
            (counts.received, counts.succeeded) == (messages, messages),
            "{counts:?}"
        );
        if round + 1 == rounds {
            report_memory(&nats, gateway, &name).await?;
        }
    }

    println!(
        "\n{:<20} {:>26}   CPU µs a message: server / gateway / worker",
        "", "k msg/s: median (range)"
    );
    let (direct, through) = (
        report("async-nats direct", &direct),
        report("through Ackgate", &through),
    );
    println!("\nAckgate reaches {:.2} of direct.", through / direct);
    Ok(())
}

async fn fill(context: &Context, messages: u64) -> Result<stream::Stream> {
    let config = stream::Config {
        name: STREAM.into(),
        subjects: vec!["bench".into()],
        ..Default::default()
    };
    let stream = context.create_stream(config).await?;
    let payload = bytes::Bytes::from(vec![b'x'; PAYLOAD_BYTES]);
    for first in (0..messages).step_by(1000) {
        let mut acks = Vec::new();
        for _ in first..messages.min(first + 1000) {
            acks.push(
                context
                    .publish("bench", payload.clone())
                    .await?
                    .into_future(),
            );
        }
        try_join_all(acks).await?;
    }
    Ok(stream)
}

/// The clock runs until JetStream has every ack.
async fn measure(
    nats: &Nats,
    gateway: Option<u32>,
    stream: &stream::Stream,
    consumer: &str,
    messages: u64,
    work: impl Future<Output = Result<()>>,
) -> Result<Run> {
    let cpu = || {
        [Some(nats.id()), gateway, Some(std::process::id())]
            .map(|id| id.map_or(0.0, |id| Usage::of(id).cpu_seconds))
    };
    let (before, start) = (cpu(), Instant::now());
    work.await?;
    while stream
        .consumer_info(consumer)
        .await?
        .ack_floor
        .stream_sequence
        < messages
    {
        ensure!(
            start.elapsed() < Duration::from_secs(600),
            "not every message was settled"
        );
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let (rate, after) = (messages as f64 / start.elapsed().as_secs_f64(), cpu());
    let cpu = [0, 1, 2].map(|n| (after[n] - before[n]) * 1e6 / messages as f64);
    Ok(Run { rate, cpu })
}

async fn report_memory(nats: &Nats, gateway: Gateway, name: &str) -> Result<()> {
    let peak = Usage::of(gateway.id()).peak_mib;
    drop(gateway);
    let start = Instant::now();
    let loaded = Gateway::start(nats, name).await?;
    let (took, ids, full) = (
        start.elapsed(),
        loaded.status().await?.dedupe_ids,
        Usage::of(loaded.id()).resident_mib,
    );
    drop(loaded);
    let empty = Gateway::start(nats, "empty").await?;
    let idle = Usage::of(empty.id()).resident_mib;
    println!(
        "Gateway memory: {peak:.0} MiB at its peak under load; {full:.0} MiB with {ids} done ids, {idle:.0} MiB with none."
    );
    println!(
        "From its start to running with those ids, after a kill: {} ms.",
        took.as_millis()
    );
    Ok(())
}

/// Returns the median rate.
fn report(name: &str, runs: &[Run]) -> f64 {
    let sorted = |value: &dyn Fn(&Run) -> f64| {
        let mut values: Vec<_> = runs.iter().map(value).collect();
        values.sort_by(f64::total_cmp);
        values
    };
    let (rates, middle) = (sorted(&|run| run.rate / 1000.0), runs.len() / 2);
    let [server, gateway, worker] = [0, 1, 2].map(|n| sorted(&|run| run.cpu[n])[middle]);
    let rate = format!(
        "{:.0} ({:.0}-{:.0})",
        rates[middle],
        rates[0],
        rates[runs.len() - 1]
    );
    println!("{name:<20} {rate:>26}   {server:.1} / {gateway:.1} / {worker:.1}");
    rates[middle]
}
