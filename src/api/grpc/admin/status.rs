//! What subscriptions are doing, and under which settings.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::timeout;
use tonic::{Code, Status};

use crate::{
    api::grpc::{
        auth::Caller,
        call::{Call, Gateway, Miss},
    },
    cluster::Route,
    config,
    engine::{BlockedBy, Blocker},
    proto::api::*,
};

/// For a change of owner, where an answer without the owner will do.
pub const BRIEFLY: Duration = Duration::from_millis(250);
/// For an owner that has stopped answering.
pub const WITHIN: Duration = Duration::from_secs(3);

pub async fn get(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: GetStatusRequest,
) -> Result<GetStatusResponse, Status> {
    let one = async |name: String| status(Call::new(&gateway, caller.clone(), &name).await?).await;
    if !request.subscription.is_empty() {
        return Ok(GetStatusResponse {
            subscriptions: vec![one(request.subscription).await?],
        });
    }
    gateway.replica.refresh().await;
    let names = gateway.replica.names().into_iter();
    let mut all = join_all(
        names
            .filter(|name| caller.check_subscription(name).is_ok())
            .map(&one),
    )
    .await;
    all.retain(|status| !status.as_ref().is_err_and(|e| e.code() == Code::NotFound));
    Ok(GetStatusResponse {
        subscriptions: all.into_iter().collect::<Result<_, _>>()?,
    })
}

pub async fn status(call: Call) -> Result<SubscriptionStatus, Status> {
    let (replica, name) = (call.replica(), &call.name);
    let request = GetStatusRequest {
        subscription: name.clone(),
    };
    let asked = call.ask_owner(BRIEFLY, &request, async |handle| {
        let status = SubscriptionStatus {
            owner: replica.address.clone(),
            ..handle.status().await?
        };
        Ok(GetStatusResponse {
            subscriptions: vec![status],
        })
    });
    let silent = Miss::Unavailable(Some(Blocker::new(
        BlockedBy::Owner,
        "its owner does not answer",
    )));
    let mut status = match timeout(WITHIN, asked).await.unwrap_or(Err(silent)) {
        Ok(mut answer) => answer.subscriptions.pop().unwrap_or_default(),
        Err(Miss::Failed(status)) => return Err(status),
        Err(Miss::Unavailable(blocker)) => {
            let mut status = SubscriptionStatus {
                stream: replica.stream(name).unwrap_or_default(),
                state: "starting".into(),
                counts: Some(Counts::default()),
                ..SubscriptionStatus::default()
            };
            if let Some(blocker) = blocker {
                blocker.show(&mut status);
                if let Route::Remote(address) = replica.route(name) {
                    status.owner = address;
                }
            }
            status
        }
    };
    status.name.clone_from(name);
    let of_nats = replica
        .link
        .refusal()
        .filter(|_| matches!(status.state.as_str(), "starting" | "blocked"));
    for refusal in of_nats.into_iter().chain(replica.remarks(name)) {
        if !status.detail.contains(&refusal) {
            let rest = if status.detail.is_empty() { "" } else { "; " };
            status.detail = format!("{refusal}{rest}{}", status.detail);
        }
    }
    Ok(status)
}

pub async fn settings(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: GetSettingsRequest,
) -> Result<GetSettingsResponse, Status> {
    let call = Call::new(&gateway, caller, &request.subscription).await?;
    call.replica().refresh().await;
    let (policy, in_file) = call.replica().policy(&call.name)?;
    Ok(GetSettingsResponse {
        settings: config::subscription::store(&policy),
        managed_by: if in_file { "file" } else { "apply" }.into(),
    })
}
