//! Real replicas that start, hand over and stop a subscription's task.

use tokio::time::Instant;

use super::rig::{BILLING, Gateway, PATIENCE, Rig, order, until};
use crate::{
    cluster::Route,
    proto::api::{Ack, PauseRequest, outcome::Verdict},
    service::Caller,
    subscription::Handle,
};

fn task(gateway: &Gateway) -> Option<Handle> {
    match gateway.replica.route(BILLING) {
        Route::Local(handle) => Some(*handle),
        _ => None,
    }
}

#[tokio::test]
async fn a_replica_that_leaves_hands_its_subscription_over_under_a_higher_epoch() {
    let (rig, first) = Rig::start().await;
    let second = rig.add_replica().await;
    first.publish([order("a")]).await;
    let old = task(&first).unwrap();
    assert!(task(&second).is_none(), "a subscription has one owner");

    first.replica.stop(Instant::now() + PATIENCE);
    let new = until("the takeover", async || task(&second)).await;
    assert!(old.has_stopped());
    assert!(new.assignment.epoch > old.assignment.epoch);
    let mut worker = second.worker(Caller::anyone()).await;
    assert_eq!(worker.answer(Verdict::Ack(Ack {})).await, "a");
}

#[tokio::test]
async fn a_changed_policy_reaches_the_task_that_runs() {
    let (_rig, gateway) = Rig::start().await;
    let running = task(&gateway).unwrap();
    let request = PauseRequest {
        subscription: BILLING.into(),
        ..PauseRequest::default()
    };
    gateway
        .admin
        .pause(Caller::anyone(), request)
        .await
        .unwrap();
    until("the pause", async || running.policy().paused.then_some(())).await;
    assert!(!running.has_stopped());
}
