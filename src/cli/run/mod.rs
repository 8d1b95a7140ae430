//! `ackgate run`: a worker that starts a program for each delivery.

mod child;
mod worker;

use std::{ffi::OsString, time::Duration};

use super::{client::Options, serve::duration};

#[derive(clap::Args)]
#[command(after_help = "\
The program gets the payload on standard input, and ACKGATE_MESSAGE_* variables. Its exit code is
the verdict: 0 acks, 65 terminates, 75 defers, and any other naks. The end of its standard error
is the reason.")]
pub(super) struct Args {
    #[arg(value_name = "SUB")]
    subscription: String,
    /// How many messages run at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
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
    child::check(&args.command[0])?;
    worker::Worker::new(args, options)?.run().await
}
