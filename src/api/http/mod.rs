//! The HTTP server: probes, metrics, status for autoscalers, and the console.

mod api;
mod browsers;
mod metrics;
mod pages;

use std::sync::Arc;

use axum::{
    Router,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    middleware,
    response::Redirect,
    routing::{get, post},
};

use crate::{api::grpc::LocalAdmin, cluster::Replica, net::Listener};

/// As for gRPC.
const MAX_BODY: usize = 4 << 20;

#[derive(Clone)]
pub struct Site {
    pub replica: Arc<Replica>,
    pub admin: LocalAdmin,
    /// Whether only this machine can connect.
    pub is_loopback: bool,
}

pub async fn serve(listener: Listener, site: Site) -> std::io::Result<()> {
    let to_console = get(async || Redirect::temporary("/console/"));
    let routes = Router::new()
        .route("/metrics", get(metrics::scrape))
        .route("/v1/subscriptions/{name}", get(api::status))
        .route("/console/api/{method}", post(api::call))
        .route_layer(middleware::from_fn_with_state(
            site.clone(),
            browsers::keep_out_other_sites,
        ))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/", to_console.clone())
        .route("/console", to_console)
        .route("/console/", get(pages::file))
        .route("/console/{*path}", get(pages::file))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(middleware::map_response(browsers::restrict))
        .with_state(site);
    axum::serve(listener, routes).await
}

async fn ready(State(site): State<Site>) -> (StatusCode, String) {
    match site.replica.readiness() {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}
