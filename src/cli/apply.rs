//! `ackgate apply`.

use std::path::PathBuf;

use anyhow::bail;

use super::{options::Options, output};
use crate::{
    config,
    model::text::count,
    proto::api::{ApplyRequest, Change},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A configuration file, of which the subscriptions are read
    file: PathBuf,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    /// Why, for the audit log
    #[arg(long, default_value = "", hide_default_value = true)]
    note: String,
    /// Do not ask before a consumer is adopted
    #[arg(long, short)]
    yes: bool,
}

pub(super) async fn run(args: Args, options: &Options) -> anyhow::Result<()> {
    let (drafts, ignored) = config::load_subscriptions(&args.file)?;
    if drafts.is_empty() {
        bail!("{} has no [subscriptions.NAME] table", args.file.display());
    }
    if !ignored.is_empty() {
        eprintln!(
            "note: only subscriptions are applied; ignored: {}",
            ignored.join(", ")
        );
    }
    let mut admin = options.admin().await?;
    let mut apply = async |dry_run| {
        let settings = drafts
            .iter()
            .map(|(name, draft)| (name.clone(), draft.text.clone()));
        let subscriptions = settings.collect();
        anyhow::Ok(
            admin
                .apply(ApplyRequest {
                    subscriptions,
                    dry_run,
                    note: args.note.clone(),
                    discard_parked: Default::default(),
                })
                .await?
                .into_inner()
                .changes,
        )
    };
    if !args.yes
        && !args.dry_run
        && drafts
            .values()
            .any(|draft| draft.policy.adopt_consumer.is_some())
    {
        let adopts = |change: &Change| change.differences.iter().any(|d| d.key == "adopt_consumer");
        let adoptions: Vec<_> = apply(true).await?.into_iter().filter(adopts).collect();
        for line in adoptions.iter().flat_map(describe) {
            eprintln!("{}", crate::model::text::printable(&line));
        }
        if !adoptions.is_empty() {
            output::confirm(&format!(
                "This takes over {}.",
                count(adoptions.len(), "consumer")
            ))?;
        }
    }
    for change in apply(args.dry_run).await? {
        match options.json {
            true => output::message(&change)?,
            false => describe(&change).iter().try_for_each(output::line)?,
        }
    }
    if args.dry_run && !options.json {
        output::line("This was a dry run: nothing was changed.")?;
    }
    Ok(())
}

fn describe(change: &Change) -> Vec<String> {
    let action = if change.action == "none" {
        "unchanged"
    } else {
        &change.action
    };
    let mut lines = vec![format!("{}: {action}", change.subscription)];
    for difference in &change.differences {
        for (sign, value) in [('-', &difference.before), ('+', &difference.after)] {
            lines.extend(
                output::filled(value).map(|value| format!("  {sign} {} = {value}", difference.key)),
            );
        }
    }
    lines.extend(change.notes.iter().map(|note| format!("  note: {note}")));
    lines.extend(
        change
            .warnings
            .iter()
            .map(|warning| format!("  warning: {warning}")),
    );
    lines
}
