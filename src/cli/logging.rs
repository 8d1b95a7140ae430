//! The server's log, on standard error.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    io::IsTerminal,
};

use anyhow::Context;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub(super) struct LogOptions {
    /// For people, or one JSON object per line
    #[arg(
        long,
        env = "ACKGATE_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT"
    )]
    log_format: Format,
    /// The least severe level that is logged
    #[arg(long, env = "ACKGATE_LOG_LEVEL", default_value = "info", value_name = "LEVEL",
          value_parser = ["error", "warn", "info", "debug"])]
    log_level: String,
}

impl LogOptions {
    pub fn start(&self) -> anyhow::Result<()> {
        // Libraries may log payloads and credentials, so only our own lines can be turned on.
        let filter = EnvFilter::try_new(format!("off,ackgate={}", self.log_level))?;
        let log = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_target(false)
            .with_writer(std::io::stderr);
        let coloured = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let started = match self.log_format {
            Format::Text => log.with_ansi(coloured).try_init(),
            Format::Json => log
                .json()
                .flatten_event(true)
                .with_current_span(false)
                .with_span_list(false)
                .try_init(),
        };
        started.ok().context("the log has been started already")?;
        // The default hook would write lines that are not in the log's format.
        std::panic::set_hook(Box::new(|panic| {
            let (at, reason) = (
                panic.location().map(ToString::to_string),
                panic.payload_as_str(),
            );
            // RUST_BACKTRACE asks for one.
            let trace =
                Some(Backtrace::capture()).filter(|it| it.status() == BacktraceStatus::Captured);
            tracing::error!(
                at,
                reason,
                backtrace = trace.map(tracing::field::display),
                "panicked"
            );
        }));
        Ok(())
    }
}
