//! The command line: a file for each command.

mod apply;
mod check;
mod client;
mod dead;
mod delete;
mod dev;
mod logging;
mod output;
mod pause;
mod publish;
mod reset;
mod serve;
mod status;

use std::{io::ErrorKind, process::ExitCode};

use clap::{Parser, Subcommand};

use crate::policy::text::printable;

/// Streams NATS JetStream messages to workers in any language over gRPC.
#[derive(Parser)]
#[command(name = "ackgate", version)]
struct Cli {
    #[command(flatten)]
    client: client::Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a replica
    Serve(serve::Args),
    /// Run a replica with a private nats-server
    Dev(dev::Args),
    /// Validate a configuration file, without a server
    Check(check::Args),
    /// Create and change subscriptions, on all replicas
    Apply(apply::Args),
    /// Delete a subscription with its state and its dead letters
    Delete(delete::Args),
    /// Stop leasing a subscription's messages
    Pause(pause::Args),
    /// Go on after a pause
    Resume(pause::Args),
    /// Publish a message, or one for each line of JSON
    Publish(publish::Args),
    /// Show what subscriptions are doing
    Status(status::Args),
    /// Forget done ids, versions or a whole ledger
    Reset(reset::Args),
    /// Look at dead letters
    #[command(subcommand)]
    Dead(dead::Command),
}

pub fn main() -> ExitCode {
    let Cli { client, command } = Cli::parse();
    let Err(error) = run(command, &client) else {
        return ExitCode::SUCCESS;
    };
    // The reader has seen enough, as `head` does.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|e| e.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let message = match error.downcast_ref::<tonic::Status>() {
        Some(status) => client.explain(status),
        None => format!("{error:#}"),
    };
    eprintln!("error: {}", printable(&message));
    ExitCode::FAILURE
}

fn run(command: Command, client: &client::Options) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        match command {
            Command::Serve(args) => serve::run(args).await,
            Command::Dev(args) => dev::run(args).await,
            Command::Check(args) => check::run(&args, client),
            Command::Apply(args) => apply::run(args, client).await,
            Command::Delete(args) => delete::run(args, client).await,
            Command::Pause(args) => pause::run(args, true, client).await,
            Command::Resume(args) => pause::run(args, false, client).await,
            Command::Publish(args) => publish::run(args, client).await,
            Command::Status(args) => status::run(args, client).await,
            Command::Reset(args) => reset::run(args, client).await,
            Command::Dead(command) => dead::run(command, client).await,
        }
    });
    // A read of standard input cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    result
}
