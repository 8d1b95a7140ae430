//! The HTTP server, for probes.

use std::sync::Arc;

use axum::{Router, extract::State, http::StatusCode, routing::get};

use crate::{cluster::Replica, net::Listener};

pub async fn serve(listener: Listener, replica: Arc<Replica>) -> std::io::Result<()> {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(replica);
    axum::serve(listener, routes).await
}

async fn ready(State(replica): State<Arc<Replica>>) -> (StatusCode, String) {
    match replica.readiness() {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}
