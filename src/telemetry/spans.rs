//! A span for each attempt.

use std::{
    collections::HashMap,
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use opentelemetry::{
    KeyValue,
    propagation::TextMapPropagator,
    trace::{Span, SpanBuilder, SpanKind, Status, TracerProvider},
};
use opentelemetry_sdk::{
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider},
};

use super::export;
use crate::{
    engine::{Attempt, AttemptFacts, Outcome},
    model::Time,
    translate::outcome_name,
};

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Spans wait in a bounded queue, which drops them when it is full, and never holds up a message.
pub struct Tracing(SdkTracerProvider);

impl Tracing {
    /// `None` unless `endpoint`, or the `OTEL_` variables, ask for spans.
    pub fn start(endpoint: Option<&str>) -> Option<Self> {
        let provider = export::provider(endpoint)?;
        TRACER.get_or_init(|| provider.tracer("ackgate"));
        Some(Self(provider))
    }

    /// Sends what is left, if the collector takes it in time.
    pub async fn stop(self, patience: Duration) {
        let _ = tokio::task::spawn_blocking(move || self.0.shutdown_with_timeout(patience)).await;
    }
}

pub fn is_tracing() -> bool {
    TRACER.get().is_some()
}

pub fn span(subscription: &str, attempt: Attempt, ended: Time) {
    let (Some(tracer), Some(facts)) = (TRACER.get(), attempt.facts) else {
        return;
    };
    let AttemptFacts {
        id,
        subject,
        sequence,
        attempt: number,
        worker_name,
        handler_version,
        repair_id,
        traceparent,
        tracestate,
    } = *facts;
    let headers = [("traceparent", traceparent), ("tracestate", tracestate)];
    let headers: HashMap<_, _> = headers
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)))
        .collect();
    let attributes = [
        KeyValue::new("messaging.system", "nats"),
        KeyValue::new("messaging.operation.name", "process"),
        KeyValue::new("messaging.operation.type", "process"),
        KeyValue::new("messaging.destination.name", subject),
        KeyValue::new(
            "messaging.destination.subscription.name",
            subscription.to_owned(),
        ),
        KeyValue::new("messaging.message.id", id),
        KeyValue::new("ackgate.sequence", sequence as i64),
        KeyValue::new("ackgate.attempt", i64::from(number)),
        KeyValue::new("ackgate.outcome", outcome_name(attempt.outcome)),
        KeyValue::new("ackgate.worker_name", worker_name),
        KeyValue::new("ackgate.handler_version", handler_version),
    ];
    let system_time = |time: Time| SystemTime::UNIX_EPOCH + time.since(Time(0));
    let mut span = SpanBuilder::from_name(format!("process {subscription}"))
        .with_kind(SpanKind::Consumer)
        .with_start_time(system_time(attempt.sent))
        .with_attributes(
            attributes
                .into_iter()
                .chain(repair_id.map(|id| KeyValue::new("ackgate.repair_id", id))),
        )
        .start_with_context(tracer, &TraceContextPropagator::new().extract(&headers));
    if matches!(
        attempt.outcome,
        Outcome::Nak | Outcome::Terminate | Outcome::Timeout | Outcome::Loss
    ) {
        // Without the worker's reason, which may quote the payload.
        span.set_attribute(KeyValue::new("error.type", outcome_name(attempt.outcome)));
        span.set_status(Status::error(outcome_name(attempt.outcome)));
    }
    span.end_with_timestamp(system_time(ended));
}
