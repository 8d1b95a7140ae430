//! What follows when an engine finds that something has happened which cannot.

use futures_util::TryStreamExt;
use tokio::time::timeout;

use super::rig::{BILLING, PATIENCE, Rig, order, until};
use crate::{
    cluster::Route,
    engine::Event,
    proto::{
        api::{Ack, outcome::Verdict},
        store::Position,
    },
    service::Caller,
    telemetry,
};

#[tokio::test]
async fn a_failed_assertion_reloads_the_subscription_and_loses_nothing() {
    let (_rig, gateway) = Rig::start().await;
    gateway.publish([order("a"), order("b")]).await;
    let mut worker = gateway.worker(Caller::anyone()).await;
    assert_eq!(worker.answer(Verdict::Ack(Ack {})).await, "a");
    gateway
        .until_counts("the ack", |counts| counts.succeeded == 1)
        .await;

    let Route::Local(handle) = gateway.replica.route(BILLING) else {
        panic!("the only replica is not the owner");
    };
    // Nobody has asked for this dead letter.
    handle
        .inject(Event::LetterStored(Position::new(9, 9), Ok(())))
        .await;
    let ended = timeout(PATIENCE, worker.frames.try_for_each(async |_| Ok(()))).await;
    assert!(ended.unwrap().is_err(), "the worker is told to reconnect");

    until("a new engine", async || handle.status().await.ok()).await;
    let mut worker = gateway.worker(Caller::anyone()).await;
    assert_eq!(worker.answer(Verdict::Ack(Ack {})).await, "b");
    gateway
        .until_counts("both acks", |counts| {
            (counts.succeeded, counts.open) == (2, 0)
        })
        .await;

    let metrics = telemetry::scrape(true, Default::default(), &[BILLING.to_owned()].into(), &[]);
    let counted = r#"ackgate_assertion_failures_total{subscription="billing"} 1"#;
    assert!(metrics.lines().any(|line| line == counted), "{metrics}");
}
