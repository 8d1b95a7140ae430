//! Changes to a whole subscription: pause, resume, reset and delete.

use std::sync::Arc;

use tokio::time::timeout;
use tonic::Status;

use super::{
    audit::Audit,
    status::{BRIEFLY, WITHIN},
};
use crate::{
    api::grpc::{
        auth::Caller,
        call::{Call, Gateway},
    },
    engine::{Forget, ProbeError},
    model::text::count,
    nats::Consumer,
    proto::api::*,
    subscription::{Command, Query},
};

pub async fn pause(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: PauseRequest,
) -> Result<PauseResponse, Status> {
    let call = Call::new(&gateway, caller, &request.subscription).await?;
    set_paused(&call, true, &request.note).await?;
    let in_force = call.ask_owner(BRIEFLY, &request, async |handle| {
        handle.query(Query::Ping).await?;
        Ok(PauseResponse {})
    });
    // It is in the registry, so an owner that is away will find it.
    let _ = timeout(WITHIN, in_force).await;
    Ok(PauseResponse {})
}

pub async fn resume(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: ResumeRequest,
) -> Result<ResumeResponse, Status> {
    let call = Call::new(&gateway, caller, &request.subscription).await?;
    set_paused(&call, false, &request.note).await?;
    let in_force = call.ask_owner(BRIEFLY, &request, async |handle| {
        handle.command(Command::AcceptLag).await?;
        Ok(ResumeResponse {})
    });
    let _ = timeout(WITHIN, in_force).await;
    Ok(ResumeResponse {})
}

async fn set_paused(call: &Call, paused: bool, note: &str) -> Result<(), Status> {
    // One that is forwarded is in the registry already, and only has the owner catch up.
    if !call.caller.forwarded {
        let (action, result) = if paused {
            ("pause", "paused")
        } else {
            ("resume", "resumed")
        };
        let change = async { Ok(call.replica().set_paused(&call.name, paused).await?) };
        Audit::of(call, action, "", note)?
            .around(change, |()| result.into())
            .await?;
    }
    Ok(())
}

pub async fn delete(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: DeleteRequest,
) -> Result<DeleteResponse, Status> {
    let call = Call::new(&gateway, caller, &request.subscription).await?;
    let audit = Audit::of(&call, "delete", "", &request.note)?;
    // One whose ledger cannot be read must still be deletable.
    let ResetResponse {
        ids, keys, open, ..
    } = count_ledger(&call).await.unwrap_or_default();
    call.replica().refresh().await;
    let delete = async |dry_run| {
        Ok(DeleteResponse {
            ids,
            keys,
            open,
            ..call.replica().delete(&call.name, dry_run).await?
        })
    };
    let counted = delete(true).await?;
    if request.dry_run {
        return Ok(counted);
    }
    let words = |gone: &DeleteResponse| {
        format!(
            "deleted, with {} and {}",
            count(gone.dead_letters, "dead letter"),
            count(open, "open message")
        )
    };
    audit.around(delete(false), words).await
}

pub async fn reset(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: ResetRequest,
) -> Result<ResetResponse, Status> {
    let call = Call::new(&gateway, caller, &request.subscription).await?;
    let ResetRequest {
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
    if !ledger {
        return Ok(ResetResponse {
            open: 0,
            ..reset_at_owner(&call, &request).await?
        });
    }
    let audit = Audit::of(&call, "reset", "ledger", &request.note)?;
    // A ledger that cannot be read is the usual reason to reset it.
    let mut counted = count_ledger(&call).await.unwrap_or_default();
    if !call.caller.forwarded {
        counted.may_run_again = may_run_again(&call).await?;
    }
    if !dry_run {
        let replace = async {
            Ok(call
                .replica()
                .replace_ledger(&call.name)
                .await
                .map(|()| counted)?)
        };
        audit.around(replace, forgotten).await?;
        // So that the caller's next command meets the new one.
        let _ = count_ledger(&call).await;
    }
    Ok(counted)
}

/// A new ledger starts at the consumer's ack floor.
async fn may_run_again(call: &Call) -> Result<u64, Status> {
    let (policy, _) = call.replica().policy(&call.name)?;
    let consumer = Consumer::new(call.replica().link.clone(), &call.name, &policy);
    match consumer.acked_above_floor().await {
        Err(ProbeError::Failed(why)) => Err(Status::unavailable(format!(
            "the messages that would run again cannot be counted: {why}"
        ))),
        counted => Ok(counted.unwrap_or(0)),
    }
}

fn forgotten(counted: &ResetResponse) -> String {
    format!(
        "forgot {} and {}",
        count(counted.ids, "done id"),
        count(counted.keys, "recorded version")
    )
}

/// Has the owner carry out a reset, but for that of the whole ledger, which it only counts.
async fn reset_at_owner(call: &Call, request: &ResetRequest) -> Result<ResetResponse, Status> {
    let forget = Forget {
        ids: request.dedupe || request.ledger,
        versions: request.versions || request.ledger,
        key: request.key.clone(),
    };
    let parts = [("dedupe", forget.ids), ("versions", forget.versions)]
        .into_iter()
        .filter(|(_, chosen)| *chosen);
    let key = forget.key.as_ref().map(|key| format!("key {key:?}"));
    let filter = parts
        .map(|(part, _)| part.to_owned())
        .chain(key)
        .collect::<Vec<_>>()
        .join(", ");
    let change = |dry_run, reply| Command::Forget {
        what: forget.clone(),
        dry_run,
        reply,
    };
    let audit = Audit::of(call, "reset", &filter, &request.note)?;
    audit
        .at_owner(call, request, request.dry_run, change, forgotten)
        .await
}

/// What the ledger holds. When this returns, the owner has caught up with the registry.
pub async fn count_ledger(call: &Call) -> Result<ResetResponse, Status> {
    let request = ResetRequest {
        subscription: call.name.clone(),
        ledger: true,
        dry_run: true,
        ..ResetRequest::default()
    };
    reset_at_owner(call, &request).await
}
