//! `ackgate status`.

use serde_json::json;

use super::{client::Options, output};
use crate::{
    policy::time::duration_from_proto,
    proto::api::{GetStatusRequest, SubscriptionStatus},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only this subscription
    #[arg(value_name = "SUB", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    subscription: Option<String>,
}

pub(super) async fn run(args: Args, options: &Options) -> anyhow::Result<()> {
    let subscription = args.subscription.unwrap_or_default();
    let response = options
        .admin()
        .await?
        .get_status(GetStatusRequest { subscription })
        .await?;
    let statuses = response.into_inner().subscriptions;
    if options.json {
        return Ok(statuses
            .iter()
            .try_for_each(|status| output::json(&to_json(status)))?);
    }
    if statuses.is_empty() {
        return Ok(output::line("There are no subscriptions.")?);
    }
    let header = [
        "SUBSCRIPTION",
        "STATE",
        "OWNER",
        "WORKERS",
        "BACKLOG",
        "DEMAND",
        "IN FLIGHT",
        "WAITING",
        "RECEIVED",
        "SUCCEEDED",
        "DUPLICATE",
        "STALE",
        "DEAD",
        "EXPIRED",
        "OPEN",
    ];
    output::table(&header, statuses.iter().map(row))?;
    let notes = statuses.iter().filter(|status| !status.detail.is_empty());
    for (n, status) in notes.enumerate() {
        if n == 0 {
            output::line("")?;
        }
        output::line(format!("{}: {}", status.name, status.detail))?;
    }
    Ok(())
}

fn row(s: &SubscriptionStatus) -> Vec<String> {
    let c = s.counts.unwrap_or_default();
    let state = match output::filled(&s.blocked_by) {
        Some(cause) => format!("{} ({cause})", s.state),
        None => s.state.clone(),
    };
    let numbers = [
        s.workers,
        s.backlog,
        s.demand,
        s.in_flight,
        s.waiting,
        c.received,
        c.succeeded,
        c.duplicate,
        c.stale,
        c.dead,
        c.expired,
        c.open,
    ];
    let words = [
        s.name.clone(),
        state,
        output::filled(&s.owner).unwrap_or("-").into(),
    ];
    words
        .into_iter()
        .chain(numbers.map(|n| n.to_string()))
        .collect()
}

fn to_json(s: &SubscriptionStatus) -> serde_json::Value {
    let c = s.counts.unwrap_or_default();
    json!({
        "name": s.name,
        "stream": s.stream,
        "state": s.state,
        "blocked_by": output::filled(&s.blocked_by),
        "detail": output::filled(&s.detail),
        "owner": output::filled(&s.owner),
        "backlog": s.backlog,
        "demand": s.demand,
        "in_flight": s.in_flight,
        "waiting": s.waiting,
        "workers": s.workers,
        "dedupe_ids": s.dedupe_ids,
        "dedupe_window_seconds": s.dedupe_window.map(|window| duration_from_proto(window).as_secs()),
        "keys": s.keys,
        "counts": {
            "received": c.received,
            "succeeded": c.succeeded,
            "duplicate": c.duplicate,
            "stale": c.stale,
            "dead": c.dead,
            "expired": c.expired,
            "open": c.open,
        },
    })
}
