//! Prometheus metrics and OpenTelemetry spans. Neither ever holds a payload.

mod counters;
mod export;
mod gauges;
mod spans;

pub use self::{
    counters::{Meter, count_assertion_failure},
    gauges::{Reading, scrape},
    spans::{Tracing, is_tracing, span},
};
