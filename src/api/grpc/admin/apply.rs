//! `AdminService.Apply`.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};
use tonic::Status;

use super::{
    audit::{Audit, check_note},
    changes::count_ledger,
    status::status,
};
use crate::{
    api::grpc::{
        auth::Caller,
        call::{Call, Gateway},
    },
    cluster::{Manager, Plan},
    config::{self, MAX_SUBSCRIPTIONS, is_name},
    engine::BlockedBy,
    ledger::Level,
    model::{
        reset::Held,
        text::{cut, printable},
    },
    proto::api::{ApplyRequest, ApplyResponse},
};

const AT_ONCE: usize = 8;

pub async fn apply(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: ApplyRequest,
) -> Result<ApplyResponse, Status> {
    let (gateway, caller) = (&gateway, &caller);
    check_note(&request.note)?;
    if request.subscriptions.len() > MAX_SUBSCRIPTIONS {
        return Err(Status::invalid_argument(format!(
            "a call holds at most {MAX_SUBSCRIPTIONS} subscriptions"
        )));
    }
    let mut policies = BTreeMap::new();
    let mut adopted = BTreeMap::new();
    for (name, settings) in &request.subscriptions {
        caller.check_subscription(name)?;
        let wrong =
            |why: &str| Status::invalid_argument(format!("{}: {why}", cut(&printable(name), 100)));
        if !is_name(name) {
            return Err(wrong("a name is 1 to 64 letters, digits, `-` or `_`"));
        }
        let policy =
            config::subscription::restore(settings).map_err(|mistake| wrong(&mistake.message))?;
        caller.check_stream(&policy.stream)?;
        if let Some(consumer) = policy.adopt_consumer.clone()
            && let Some(other) = adopted.insert((policy.stream.clone(), consumer), name)
        {
            return Err(wrong(&format!("{other} adopts the same consumer")));
        }
        policies.insert(name, policy);
    }

    let replica = &gateway.replica;
    replica.refresh().await;
    let planning: Vec<_> = (policies.iter())
        .map(async |(name, policy)| {
            let plan = replica.plan(name, policy, Manager::Apply).await?;
            check_ledger(gateway, caller, &plan).await.map(|()| plan)
        })
        .collect();
    let plans: Vec<_> = stream::iter(planning)
        .buffered(AT_ONCE)
        .try_collect()
        .await?;
    let mut names = replica.names();
    names.extend(policies.keys().map(|&name| name.clone()));
    if names.len() > MAX_SUBSCRIPTIONS {
        return Err(Status::failed_precondition(format!(
            "there can be no more than {MAX_SUBSCRIPTIONS} subscriptions"
        )));
    }
    if !request.dry_run {
        let changing = plans.iter().filter(|plan| plan.change.action != "none");
        let steps: Vec<_> = changing
            .map(|plan| carry_out(gateway, caller, plan, &request.note))
            .collect();
        stream::iter(steps)
            .buffered(AT_ONCE)
            .try_collect::<()>()
            .await?;
    }
    let changes = plans.into_iter().map(|plan| plan.change).collect();
    Ok(ApplyResponse { changes })
}

/// Refuses a change under which the ledger would be misread. This look is only a forecast: the
/// owner decides, in one step with the change.
async fn check_ledger(gateway: &Arc<Gateway>, caller: &Caller, plan: &Plan) -> Result<(), Status> {
    if !plan.changes_ledger_settings() {
        return Ok(());
    }
    let name = &plan.change.subscription;
    let held = count_ledger(&Call::new(gateway, caller.clone(), name).await?).await?;
    Ok(plan.check_ledger(Held {
        open: held.open > 0,
        ids: held.ids > 0,
        versions: held.keys > 0,
    })?)
}

/// Takes a change back if the owner has halted on it, because of a message that came meanwhile.
async fn confirm(gateway: &Arc<Gateway>, caller: &Caller, plan: &Plan) -> Result<(), Status> {
    if !plan.changes_ledger_settings() {
        return Ok(());
    }
    let (replica, name) = (&gateway.replica, &plan.change.subscription);
    let call = Call::new(gateway, caller.clone(), name).await?;
    // An owner that is away judges the change when it is back.
    if count_ledger(&call).await.is_err()
        || status(call).await?.blocked_by != BlockedBy::Settings.name()
    {
        return Ok(());
    }
    if let Err(refusal) = check_ledger(gateway, caller, plan).await {
        replica.take_back(plan).await?;
        return Err(refusal);
    }
    // An owner of 0.1.0 halts on its mark in the old stream too, and admits nothing meanwhile.
    if plan.changes("stream").is_some() && replica.link.site.level() == Level::FIRST {
        replica.replace_ledger(name).await?;
    }
    Ok(())
}

async fn carry_out(
    gateway: &Arc<Gateway>,
    caller: &Caller,
    plan: &Plan,
    note: &str,
) -> Result<(), Status> {
    let (replica, name) = (&gateway.replica, &plan.change.subscription);
    let change = async {
        replica.carry_out(plan).await?;
        confirm(gateway, caller, plan).await
    };
    let settings = plan.change.differences.iter().map(|d| {
        format!(
            "{} = {}",
            d.key,
            if d.after.is_empty() {
                "unset"
            } else {
                &d.after
            }
        )
    });
    let audit = Audit::new(
        &replica.link,
        caller,
        name,
        "apply",
        &settings.collect::<Vec<_>>().join(", "),
        note,
    )?;
    audit
        .around(change, |()| format!("{}d", plan.change.action))
        .await?;
    // So that the change is in force when the call returns. If the owner is away, it will be.
    let _ = count_ledger(&Call::new(gateway, caller.clone(), name).await?).await;
    replica.started(name, &plan.policy).await;
    Ok(())
}
