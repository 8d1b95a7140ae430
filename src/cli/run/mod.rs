//! `ackgate run`: a worker that starts a program for each delivery.

mod child;

use std::{ffi::OsString, time::Duration};

use self::child::Program;
use super::{
    options::Options,
    serve::{Signals, duration},
};
use crate::{
    client::worker::{Event, Settings, Worker, WorkerError},
    cluster::host_name,
    model::text::printable,
};

#[derive(clap::Args)]
#[command(after_help = "\
The program gets the payload on standard input, and ACKGATE_MESSAGE_* variables. Its exit code is
the verdict: 0 acks, 65 terminates, 75 defers, and any other naks. The end of its standard error
is the reason.")]
pub(super) struct Args {
    #[arg(value_name = "SUB")]
    subscription: String,
    /// How many messages run at once
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1000))]
    concurrency: u32,
    /// Shown in status and stored with failures [default: the host's name and the process id]
    #[arg(long, env = "ACKGATE_WORKER_NAME", value_name = "NAME")]
    worker_name: Option<String>,
    /// Stored with failures, and in the reports of repairs
    #[arg(
        long,
        env = "ACKGATE_HANDLER_VERSION",
        value_name = "VERSION",
        default_value = "",
        hide_default_value = true
    )]
    handler_version: String,
    /// How long running programs may go on after SIGTERM or Ctrl-C
    #[arg(long, value_name = "DURATION", default_value = "25s", value_parser = duration)]
    drain_timeout: Duration,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(super) async fn run(args: Args, options: &Options) -> anyhow::Result<()> {
    let subscription = args.subscription;
    let program = Program::find(args.command, subscription.clone())?;
    let default_name = || format!("{}-{}", host_name(), std::process::id());
    let settings = Settings {
        subscription: subscription.clone(),
        concurrency: args.concurrency,
        worker_name: args.worker_name.unwrap_or_else(default_name),
        handler_version: args.handler_version,
        drain_timeout: args.drain_timeout,
    };
    let worker = Worker::new(&options.target(), settings, program);
    let worker = worker.map_err(|error| options.explain_connect(error))?;

    let mut signals = Signals::new()?;
    let shutdown = async || {
        signals.next().await;
    };
    // A failure that repeats is printed once.
    let mut last_failure = String::new();
    let report = |event: Event| match event {
        Event::Ready => {
            last_failure.clear();
            eprintln!("ackgate: taking messages of {subscription}");
        }
        Event::Retrying(status) => {
            let why = options.explain(status);
            if why != last_failure {
                eprintln!("ackgate: {}; trying again", printable(&why));
            }
            last_failure = why;
        }
    };
    let ended = worker.run(shutdown, report).await;
    ended.map_err(|error| match error {
        WorkerError::Refused(status) => status.into(),
        WorkerError::Handler(error) => error,
        WorkerError::Panicked(error) => error.into(),
    })
}
