//! `/metrics`.

use axum::{extract::State, http::header::CONTENT_TYPE, response::IntoResponse};
use futures_util::future::join_all;

use super::Site;
use crate::{
    cluster::Route,
    subscription::Unavailable,
    telemetry::{self, Reading},
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) async fn scrape(State(Site { replica, .. }): State<Site>) -> impl IntoResponse {
    let (names, cut_off) = (replica.names(), replica.nats_trouble());
    let readings: Vec<_> = names
        .iter()
        .map(async |name| {
            let reading = match replica.route(name) {
                // Cut off from NATS, it cannot know whether another replica has taken over.
                Route::Local(_) if cut_off.is_some() => Reading::Unowned(cut_off.clone()?),
                Route::Local(handle) => match handle.status().await {
                    Ok(status) => Reading::Running(Box::new(status)),
                    Err(Unavailable(blocker)) => Reading::Opening(blocker),
                },
                Route::Pending(blocker) => Reading::Unowned(blocker?),
                Route::Remote(_) | Route::Unknown => return None,
            };
            Some((name, reading))
        })
        .collect();
    let readings: Vec<_> = join_all(readings).await.into_iter().flatten().collect();
    (
        [(CONTENT_TYPE, OPEN_METRICS)],
        telemetry::scrape(replica.readiness().is_ok(), &names, &readings),
    )
}
