//! `AdminService`.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::timeout;
use tonic::{Code, Request, Response, Status};

use super::{
    apply::apply,
    auth::Caller,
    call::{Call, Gateway, Miss, Owner},
    dead_letters,
    peers::miss,
};
use crate::{
    config::Permission,
    engine::{BlockedBy, Blocker, Forget},
    jetstream::DeadLetters,
    proto::api::{admin_service_server::AdminService, *},
};

const STATUS_PATIENCE: Duration = Duration::from_millis(250);
/// A status waits no longer than this for an owner that has stopped answering.
const STATUS_WITHIN: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(8);

type Answer<T> = Result<Response<T>, Status>;

pub(super) struct Admin(pub Arc<Gateway>);

async fn status(call: Call) -> Result<SubscriptionStatus, Status> {
    let (replica, name) = (call.replica(), &call.name);
    let asked = call.at_owner(STATUS_PATIENCE, async |owner| match owner {
        Owner::Local(handle) => {
            let owner = replica.address.clone();
            Ok(SubscriptionStatus {
                owner,
                ..handle.status().await?
            })
        }
        Owner::Remote(address) => {
            let request = call.caller.forward(GetStatusRequest {
                subscription: name.clone(),
            });
            let answer = call
                .gateway
                .peers
                .admin(&address)?
                .get_status(request)
                .await;
            let status = answer
                .map_err(miss(&address))?
                .into_inner()
                .subscriptions
                .pop();
            status.ok_or(Miss::Unavailable(None))
        }
    });
    let silent = |_| {
        Err(Miss::Unavailable(Some(Blocker::new(
            BlockedBy::Owner,
            "its owner does not answer",
        ))))
    };
    let mut status = match timeout(STATUS_WITHIN, asked).await.unwrap_or_else(silent) {
        Ok(status) => status,
        Err(Miss::Failed(status)) => return Err(status),
        Err(Miss::Unavailable(blocker)) => {
            let mut status = SubscriptionStatus {
                stream: replica.stream(name).unwrap_or_default(),
                state: "starting".into(),
                counts: Some(Counts::default()),
                ..SubscriptionStatus::default()
            };
            blocker.inspect(|blocker| blocker.show(&mut status));
            status
        }
    };
    status.name.clone_from(name);
    if let Some(refusal) = replica
        .refusal(name)
        .filter(|refusal| !status.detail.contains(refusal))
    {
        let rest = if status.detail.is_empty() { "" } else { "; " };
        status.detail = format!("{refusal}{rest}{}", status.detail);
    }
    Ok(status)
}

/// Has the owner carry out a reset, but for that of the whole ledger, which it only counts.
async fn reset_at_owner(call: &Call, request: &ResetRequest) -> Result<ResetResponse, Status> {
    let forget = Forget {
        ids: request.dedupe || request.ledger,
        versions: request.versions || request.ledger,
        key: request.key.clone(),
    };
    let reset = call.at_owner(PATIENCE, async |owner| match owner {
        Owner::Local(handle) if request.dry_run => Ok(handle.count(forget.clone()).await?),
        Owner::Local(handle) => Ok(handle.forget(forget.clone()).await?),
        Owner::Remote(address) => {
            let answer = call
                .gateway
                .peers
                .admin(&address)?
                .reset(call.caller.forward(request.clone()))
                .await;
            Ok(answer.map_err(miss(&address))?.into_inner())
        }
    });
    let late = |_| Status::unavailable("the owner has not answered yet, and may still do it");
    Ok(timeout(2 * PATIENCE, reset).await.map_err(late)??)
}

/// What the ledger holds. When this returns, the owner has caught up with the registry.
pub(super) async fn count_ledger(call: &Call) -> Result<ResetResponse, Status> {
    let request = ResetRequest {
        subscription: call.name.clone(),
        ledger: true,
        dry_run: true,
        ..ResetRequest::default()
    };
    reset_at_owner(call, &request).await
}

async fn set_paused(call: Call, paused: bool) -> Result<(), Status> {
    let subscription = &call.name;
    if !call.caller.forwarded {
        call.replica().set_paused(subscription, paused).await?;
        tracing::info!(
            subscription,
            by = call.caller.name(),
            "{}",
            if paused { "paused" } else { "resumed" }
        );
    }
    let in_force = call.at_owner(STATUS_PATIENCE, async |owner| match owner {
        Owner::Local(handle) => Ok(handle.count(Forget::default()).await.map(|_| ())?),
        Owner::Remote(address) => {
            // A forwarded pause changes nothing: it only has the owner catch up.
            let request = call.caller.forward(PauseRequest {
                subscription: subscription.clone(),
            });
            let answer = call.gateway.peers.admin(&address)?.pause(request).await;
            answer.map(drop).map_err(miss(&address))
        }
    });
    // It is in the registry, so an owner that is away will find it.
    let _ = timeout(STATUS_WITHIN, in_force).await;
    Ok(())
}

#[tonic::async_trait]
impl AdminService for Admin {
    async fn get_status(&self, request: Request<GetStatusRequest>) -> Answer<GetStatusResponse> {
        let (gateway, caller) = (&self.0, Caller::of(&request)?);
        let one =
            async |name: String| status(Call::new(gateway, caller.clone(), &name).await?).await;
        let subscriptions = match request.into_inner().subscription {
            name if !name.is_empty() => vec![one(name).await?],
            _ => {
                gateway.replica.refresh().await;
                let names = gateway.replica.names().into_iter();
                let all = join_all(
                    names
                        .filter(|name| caller.check_subscription(name).is_ok())
                        .map(&one),
                )
                .await;
                let is_gone = |status: &Result<_, Status>| {
                    status.as_ref().is_err_and(|e| e.code() == Code::NotFound)
                };
                all.into_iter()
                    .filter(|status| !is_gone(status))
                    .collect::<Result<_, _>>()?
            }
        };
        Ok(Response::new(GetStatusResponse { subscriptions }))
    }

    async fn apply(&self, request: Request<ApplyRequest>) -> Answer<ApplyResponse> {
        let caller = Caller::of(&request)?;
        apply(&self.0, &caller, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn delete(&self, request: Request<DeleteRequest>) -> Answer<DeleteResponse> {
        let DeleteRequest {
            subscription,
            dry_run,
        } = request.get_ref();
        let call = Call::of(&self.0, &request, subscription).await?;
        // One whose ledger cannot be read must still be deletable.
        let ResetResponse { ids, keys, open } = count_ledger(&call).await.unwrap_or_default();
        call.replica().refresh().await;
        let counted = call.replica().delete(subscription, *dry_run).await?;
        if !dry_run {
            tracing::info!(subscription, by = call.caller.name(), "deleted");
        }
        Ok(Response::new(DeleteResponse {
            ids,
            keys,
            open,
            ..counted
        }))
    }

    async fn pause(&self, request: Request<PauseRequest>) -> Answer<PauseResponse> {
        set_paused(
            Call::of(&self.0, &request, &request.get_ref().subscription).await?,
            true,
        )
        .await?;
        Ok(Response::new(PauseResponse {}))
    }

    async fn resume(&self, request: Request<ResumeRequest>) -> Answer<ResumeResponse> {
        set_paused(
            Call::of(&self.0, &request, &request.get_ref().subscription).await?,
            false,
        )
        .await?;
        Ok(Response::new(ResumeResponse {}))
    }

    async fn reset(&self, request: Request<ResetRequest>) -> Answer<ResetResponse> {
        let call = Call::of(&self.0, &request, &request.get_ref().subscription).await?;
        let request = request.get_ref();
        let &ResetRequest {
            dedupe,
            versions,
            ledger,
            dry_run,
            ..
        } = request;
        if !(dedupe || versions || ledger) {
            return Err(Status::invalid_argument(
                "set `dedupe`, `versions` or `ledger`",
            ));
        }
        if request.key.is_some() && (ledger || !versions) {
            return Err(Status::invalid_argument(
                "`key` goes with `versions`, and not with `ledger`",
            ));
        }
        let counted = match ledger {
            // A ledger that cannot be read is the usual reason to reset it.
            true => count_ledger(&call).await.unwrap_or_default(),
            false => ResetResponse {
                open: 0,
                ..reset_at_owner(&call, request).await?
            },
        };
        if ledger && !dry_run {
            call.replica().replace_ledger(&call.name).await?;
            // So that the caller's next command meets the new one.
            let _ = count_ledger(&call).await;
        }
        if !dry_run && !call.caller.forwarded {
            let (subscription, by, ResetResponse { ids, keys, .. }) =
                (&call.name, call.caller.name(), counted);
            tracing::info!(
                subscription,
                by,
                dedupe,
                versions,
                ledger,
                ids,
                keys,
                "reset"
            );
        }
        Ok(Response::new(counted))
    }

    async fn list_dead_letters(
        &self,
        request: Request<ListDeadLettersRequest>,
    ) -> Answer<ListDeadLettersResponse> {
        let call = Call::of(&self.0, &request, &request.get_ref().subscription).await?;
        let store = DeadLetters::new(call.replica().link.clone(), &call.name);
        dead_letters::list(&store, request.get_ref())
            .await
            .map(Response::new)
    }

    async fn get_dead_letter(
        &self,
        request: Request<GetDeadLetterRequest>,
    ) -> Answer<GetDeadLetterResponse> {
        let call = Call::of(&self.0, &request, &request.get_ref().subscription).await?;
        let store = DeadLetters::new(call.replica().link.clone(), &call.name);
        let whole = call.caller.has(Permission::Payloads);
        dead_letters::get(&store, request.get_ref().by.as_ref(), whole)
            .await
            .map(Response::new)
    }
}
