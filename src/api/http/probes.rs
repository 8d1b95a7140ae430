//! `/readyz` and `/metrics`.

use axum::{
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
};

use super::site::Site;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) async fn ready(State(site): State<Site>) -> (StatusCode, String) {
    match site.monitor.why_not_ready() {
        None => (StatusCode::OK, "ok\n".into()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}

pub(super) async fn metrics(State(site): State<Site>) -> impl IntoResponse {
    ([(CONTENT_TYPE, OPEN_METRICS)], site.monitor.metrics().await)
}
