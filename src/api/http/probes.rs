//! `/readyz` and `/metrics`.

use axum::{
    extract::State,
    http::{
        HeaderMap, StatusCode,
        header::{ACCEPT, CONTENT_TYPE, VARY},
    },
    response::IntoResponse,
};

use super::{exposition::negotiate, site::Site};

pub(super) async fn ready(State(site): State<Site>) -> (StatusCode, String) {
    match site.monitor.why_not_ready() {
        None => (StatusCode::OK, "ok\n".into()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}

pub(super) async fn metrics(State(site): State<Site>, headers: HeaderMap) -> impl IntoResponse {
    let accept = headers.get_all(ACCEPT).iter();
    let accept: Vec<_> = accept.filter_map(|value| value.to_str().ok()).collect();
    let (kind, text) = negotiate(&accept.join(","), site.monitor.metrics().await);
    ([(CONTENT_TYPE, kind), (VARY, "accept")], text)
}
