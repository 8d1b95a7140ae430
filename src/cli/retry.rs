//! `ackgate retry` and `ackgate skip`.

use std::path::PathBuf;

use super::{id_list, options::Options, output, repair};
use crate::{
    model::text::count,
    proto::api::{selection::By, *},
};

#[derive(clap::Args)]
pub(super) struct Retry {
    #[command(flatten)]
    chosen: Chosen,
    /// Make this many due each second, and not all at once
    #[arg(long, value_name = "N", value_parser = repair::rate)]
    rate: Option<f64>,
}

#[derive(clap::Args)]
pub(super) struct Skip {
    #[command(flatten)]
    chosen: Chosen,
    /// Store no dead letters: the messages count as dead, and cannot be redriven
    #[arg(long)]
    discard: bool,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
struct Chosen {
    #[arg(value_name = "SUB")]
    subscription: String,
    /// The message with this id
    #[arg(long, group = "which", allow_hyphen_values = true)]
    id: Option<String>,
    /// The ids in this file, one to a line or a CSV column; `-` is standard input
    #[arg(long, group = "which", value_name = "FILE")]
    ids_from: Option<PathBuf>,
    /// The messages of this key
    #[arg(long, group = "which", allow_hyphen_values = true)]
    key: Option<String>,
    /// All of this tenant's that wait, but for those under embargo
    #[arg(long, group = "which", value_name = "NAME", allow_hyphen_values = true)]
    tenant: Option<String>,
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

impl Chosen {
    /// Standard input can be read only once, so this is called only once.
    fn selection(&self) -> anyhow::Result<Option<Selection>> {
        let ids = self.ids_from.as_deref().map(id_list::load).transpose()?;
        let by = (self.id.clone().map(By::Id))
            .or(ids.map(|ids| By::Ids(IdList { ids })))
            .or(self.key.clone().map(By::Key))
            .or(self.tenant.clone().map(By::Tenant))
            .unwrap_or(By::All(true));
        Ok(Some(Selection { by: Some(by) }))
    }

    /// The flag that chooses, if a gateway of 0.1.0 does not know it.
    fn newer_flag(&self) -> Option<&'static str> {
        let tenant = self.tenant.is_some().then_some("--tenant");
        tenant.or(self.ids_from.is_some().then_some("--ids-from"))
    }

    fn may_ask(&self) -> bool {
        !(self.yes || self.dry_run)
    }

    /// One message that is named needs no question, unless it would be gone for good.
    fn asks(&self) -> bool {
        self.may_ask() && self.id.is_none()
    }

    fn say(&self, would: &str, did: &str, n: u64, embargoed: u64) -> anyhow::Result<()> {
        anyhow::ensure!(
            n > 0 || self.all || self.tenant.is_some() || self.dry_run,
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

pub(super) async fn retry(Retry { chosen, rate }: Retry, options: &Options) -> anyhow::Result<()> {
    let selection = chosen.selection()?;
    let flag = chosen.newer_flag().or(rate.map(|_| "--rate"));
    let mut admin = options.admin_that_knows(flag).await?;
    let request = |dry_run| RetryRequest {
        subscription: chosen.subscription.clone(),
        selection: selection.clone(),
        dry_run,
        note: chosen.note.clone(),
        rate: rate.unwrap_or(0.0),
    };
    if chosen.asks()
        && let n @ 2.. = admin.retry(request(true)).await?.into_inner().retried
    {
        let when = rate.map_or("now".into(), |rate| format!("at {rate} a second"));
        output::confirm(&format!("This runs {n} waiting messages {when}."))?;
    }
    let done = admin.retry(request(chosen.dry_run)).await?.into_inner();
    if options.json {
        return Ok(output::message(&done)?);
    }
    chosen.say("Would retry", "Retried", done.retried, done.embargoed)
}

pub(super) async fn skip(Skip { chosen, discard }: Skip, options: &Options) -> anyhow::Result<()> {
    let selection = chosen.selection()?;
    let flag = chosen.newer_flag().or(discard.then_some("--discard"));
    let mut admin = options.admin_that_knows(flag).await?;
    let request = |dry_run| SkipRequest {
        subscription: chosen.subscription.clone(),
        selection: selection.clone(),
        dry_run,
        note: chosen.note.clone(),
        discard,
    };
    if chosen.asks() || (discard && chosen.may_ask()) {
        match admin.skip(request(true)).await?.into_inner().skipped {
            n @ 1.. if discard => output::confirm(&format!(
                "This discards {} for good: no dead letter is stored, so none can be redriven.",
                count(n, "waiting message")
            ))?,
            n @ 2.. => output::confirm(&format!("This makes {n} waiting messages dead letters."))?,
            _ => {}
        }
    }
    let done = admin.skip(request(chosen.dry_run)).await?.into_inner();
    if options.json {
        return Ok(output::message(&done)?);
    }
    let (would, did) = match discard {
        true => ("Would discard", "Discarded"),
        false => ("Would skip", "Skipped"),
    };
    chosen.say(would, did, done.skipped, done.embargoed)
}
