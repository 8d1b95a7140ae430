//! Resets and deletes subscriptions.

use super::audit::Audit;
use crate::{
    engine::{Forget, ProbeError},
    model::text::count,
    nats::Consumer,
    proto::api::*,
    service::{
        caller::Caller,
        error::{Error, Invalid, Unavailable},
        router::{Call, Router},
    },
    subscription::Command,
};

pub async fn delete(
    router: Router,
    caller: Caller,
    request: DeleteRequest,
) -> Result<DeleteResponse, Error> {
    let call = router.call(caller, &request.subscription).await?;
    let audit = Audit::of(&call, "delete", "", &request.note)?;
    // A subscription whose ledger cannot be read must still be deletable.
    let ResetResponse {
        ids, keys, open, ..
    } = count_ledger(&call).await.unwrap_or_default();
    call.replica().refresh().await;
    let delete = async |dry_run| {
        Ok::<_, Error>(DeleteResponse {
            ids,
            keys,
            open,
            ..call.replica().registry.delete(&call.name, dry_run).await?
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
    router: Router,
    caller: Caller,
    request: ResetRequest,
) -> Result<ResetResponse, Error> {
    let call = router.call(caller, &request.subscription).await?;
    let ResetRequest {
        dedupe,
        versions,
        ledger,
        dry_run,
        ..
    } = request;
    if !(dedupe || versions || ledger) {
        return Err(Invalid::NothingChosen("`dedupe`, `versions` or `ledger`").into());
    }
    if request.key.is_some() && (ledger || !versions) {
        return Err(Invalid::KeyWithoutVersions.into());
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
        let replace = call.replica().registry.replace_ledger(&call.name);
        audit.around(replace, |()| forgotten(&counted)).await?;
        // This waits for the owner, so that the caller's next command meets the new ledger.
        let _ = count_ledger(&call).await;
    }
    Ok(counted)
}

/// How many acked messages a new ledger would run again, since it starts at the consumer's ack
/// floor.
async fn may_run_again(call: &Call) -> Result<u64, Error> {
    let (policy, _) = call.replica().policy(&call.name)?;
    let consumer = Consumer::new(call.link(), &call.name, &policy);
    match consumer.acked_above_floor().await {
        Err(ProbeError::Failed(why)) => Err(Unavailable::Consumer { why }.into()),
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

/// Has the owner forget done ids or versions. A reset of the whole ledger comes here only as a dry
/// run, to be counted.
async fn reset_at_owner(call: &Call, request: &ResetRequest) -> Result<ResetResponse, Error> {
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
pub async fn count_ledger(call: &Call) -> Result<ResetResponse, Error> {
    let request = ResetRequest {
        subscription: call.name.clone(),
        ledger: true,
        dry_run: true,
        ..ResetRequest::default()
    };
    reset_at_owner(call, &request).await
}
