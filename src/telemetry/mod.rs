//! Prometheus metrics and OpenTelemetry spans. Neither ever holds a payload.

mod counters;
mod gauges;
mod spans;

pub use self::{
    counters::Meter,
    gauges::{Reading, scrape},
    spans::{Tracing, is_tracing, span},
};
