//! `ackgate pause` and `ackgate resume`.

use serde_json::json;

use super::{options::Options, output};
use crate::proto::api::{PauseRequest, ResumeRequest};

#[derive(clap::Args)]
pub(super) struct Args {
    #[arg(value_name = "SUB")]
    subscription: String,
    /// Only this tenant
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    tenant: Option<String>,
    /// Why, for the audit log
    #[arg(long, default_value = "", hide_default_value = true)]
    note: String,
}

pub(super) async fn run(args: Args, paused: bool, options: &Options) -> anyhow::Result<()> {
    let Args {
        subscription,
        tenant,
        note,
    } = args;
    let flag = tenant.is_some().then_some("--tenant");
    let mut admin = options.admin_that_knows(flag).await?;
    let mut done = json!({ "subscription": subscription, "paused": paused });
    let mut what = subscription.clone();
    if let Some(tenant) = &tenant {
        done["tenant"] = tenant.as_str().into();
        what = format!("tenant {tenant:?} of {what}");
    }
    let said = if paused {
        let request = PauseRequest {
            subscription,
            note,
            tenant,
        };
        admin.pause(request).await?;
        format!("Paused {what}. Running work goes on, and nothing new is leased.")
    } else {
        let request = ResumeRequest {
            subscription,
            note,
            tenant,
        };
        admin.resume(request).await?;
        format!("Resumed {what}.")
    };
    Ok(match options.json {
        true => output::json(&done),
        false => output::line(said),
    }?)
}
