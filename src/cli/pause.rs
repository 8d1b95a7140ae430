//! `ackgate pause` and `ackgate resume`.

use serde_json::json;

use super::{options::Options, output};
use crate::proto::api::{PauseRequest, ResumeRequest};

#[derive(clap::Args)]
pub(super) struct Args {
    #[arg(value_name = "SUB")]
    subscription: String,
    /// Why, for the audit log
    #[arg(long, default_value = "", hide_default_value = true)]
    note: String,
}

pub(super) async fn run(
    Args {
        subscription: name,
        note,
    }: Args,
    paused: bool,
    options: &Options,
) -> anyhow::Result<()> {
    let (mut admin, subscription) = (options.admin().await?, name.clone());
    let said = if paused {
        admin
            .pause(PauseRequest {
                subscription,
                note,
                tenant: Default::default(),
            })
            .await?;
        format!("Paused {name}. Running work goes on, and nothing new is leased.")
    } else {
        admin
            .resume(ResumeRequest {
                subscription,
                note,
                tenant: Default::default(),
            })
            .await?;
        format!("Resumed {name}.")
    };
    Ok(match options.json {
        true => output::json(&json!({ "subscription": name, "paused": paused })),
        false => output::line(said),
    }?)
}
