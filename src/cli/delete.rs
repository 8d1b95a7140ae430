//! `ackgate delete`.

use super::{options::Options, output};
use crate::{
    model::text::count,
    proto::api::{DeleteRequest, DeleteResponse},
};

#[derive(clap::Args)]
pub(super) struct Args {
    #[arg(value_name = "SUB")]
    subscription: String,
    /// Why, for the audit log
    #[arg(long, default_value = "", hide_default_value = true)]
    note: String,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub(super) async fn run(args: Args, options: &Options) -> anyhow::Result<()> {
    let (mut admin, name) = (options.admin().await?, &args.subscription);
    let request = |dry_run| DeleteRequest {
        subscription: name.clone(),
        dry_run,
        note: args.note.clone(),
        discard_parked: Default::default(),
    };
    if !args.yes {
        let counted = admin.delete(request(true)).await?.into_inner();
        output::confirm(&format!("This deletes {name} with {}", describe(&counted)))?;
    }
    let done = admin.delete(request(false)).await?.into_inner();
    if !options.json {
        return Ok(output::line(format!(
            "Deleted {name} with {}",
            describe(&done)
        ))?);
    }
    Ok(output::message(&done)?)
}

fn describe(counted: &DeleteResponse) -> String {
    let state = [
        count(counted.dead_letters, "dead letter"),
        count(counted.open, "open message"),
        count(counted.ids, "done id"),
        count(counted.keys, "recorded version"),
    ];
    let (state, backlog) = (state.join(", "), counted.backlog);
    match output::filled(&counted.kept_consumer) {
        Some(consumer) => {
            format!("{state}. The adopted consumer {consumer} stays, with a backlog of {backlog}.")
        }
        None => format!("{state} and its consumer, with a backlog of {backlog}."),
    }
}
