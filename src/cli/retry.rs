//! `ackgate retry` and `ackgate skip`.

use super::{options::Options, output};
use crate::{
    model::text::count,
    proto::api::{selection::By, *},
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub(super) struct Args {
    #[arg(value_name = "SUB")]
    subscription: String,
    /// The message with this id
    #[arg(long, group = "which", allow_hyphen_values = true)]
    id: Option<String>,
    /// The messages of this key
    #[arg(long, group = "which", allow_hyphen_values = true)]
    key: Option<String>,
    /// All that wait, but for those under embargo
    #[arg(long, group = "which")]
    all: bool,
    /// Only count them
    #[arg(long)]
    dry_run: bool,
    /// Why, for the audit log. It is also a skipped message's reason
    #[arg(long, default_value = "", hide_default_value = true)]
    note: String,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Args {
    fn selection(&self) -> Option<Selection> {
        let by = self
            .id
            .clone()
            .map(By::Id)
            .or(self.key.clone().map(By::Key))
            .unwrap_or(By::All(true));
        Some(Selection { by: Some(by) })
    }

    /// One message that is named needs no question.
    fn asks(&self) -> bool {
        !(self.yes || self.dry_run || self.id.is_some())
    }

    fn say(&self, would: &str, did: &str, n: u64, embargoed: u64) -> anyhow::Result<()> {
        anyhow::ensure!(
            n > 0 || self.all || self.dry_run,
            "no such message is waiting; `ackgate explain` says where it is"
        );
        output::line(format!(
            "{} {}.",
            if self.dry_run { would } else { did },
            count(n, "message")
        ))?;
        if embargoed > 0 {
            output::line(format!(
                "Left {} under embargo, which only --id or --key overrules.",
                count(embargoed, "message")
            ))?;
        }
        Ok(())
    }
}

pub(super) async fn retry(args: Args, options: &Options) -> anyhow::Result<()> {
    let mut admin = options.admin().await?;
    let request = |dry_run| RetryRequest {
        subscription: args.subscription.clone(),
        selection: args.selection(),
        dry_run,
        note: args.note.clone(),
        rate: Default::default(),
    };
    if args.asks()
        && let n @ 2.. = admin.retry(request(true)).await?.into_inner().retried
    {
        output::confirm(&format!("This runs {n} waiting messages now."))?;
    }
    let done = admin.retry(request(args.dry_run)).await?.into_inner();
    if options.json {
        return Ok(output::message(&done)?);
    }
    args.say("Would retry", "Retried", done.retried, done.embargoed)
}

pub(super) async fn skip(args: Args, options: &Options) -> anyhow::Result<()> {
    let mut admin = options.admin().await?;
    let request = |dry_run| SkipRequest {
        subscription: args.subscription.clone(),
        selection: args.selection(),
        dry_run,
        note: args.note.clone(),
        discard: Default::default(),
    };
    if args.asks()
        && let n @ 2.. = admin.skip(request(true)).await?.into_inner().skipped
    {
        output::confirm(&format!("This makes {n} waiting messages dead letters."))?;
    }
    let done = admin.skip(request(args.dry_run)).await?.into_inner();
    if options.json {
        return Ok(output::message(&done)?);
    }
    args.say("Would skip", "Skipped", done.skipped, done.embargoed)
}
