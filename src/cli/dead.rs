//! `ackgate dead`.

use std::io::Write;

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{client::Options, output};
use crate::{
    policy::text::{count, cut},
    proto::api::{
        DeadLetter, GetDeadLetterRequest, GetDeadLetterResponse, ListDeadLettersRequest,
        get_dead_letter_request::By,
    },
};

const PAGE: u64 = 250;
/// How much of a payload is shown to people.
const SHOWN_BYTES: usize = 4096;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List dead letters, oldest first
    List {
        #[arg(value_name = "SUB")]
        subscription: String,
        /// Stop after this many
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        limit: Option<u64>,
    },
    /// Show one dead letter whole
    Show(Show),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub(super) struct Show {
    #[arg(value_name = "SUB")]
    subscription: String,
    /// The message's id. If several dead letters have it, the newest is shown
    #[arg(long, group = "which")]
    id: Option<String>,
    /// The message's sequence in its stream
    #[arg(long, group = "which", value_name = "SEQUENCE")]
    seq: Option<u64>,
    /// Write only the payload, byte for byte
    #[arg(long, conflicts_with = "json")]
    payload: bool,
}

pub(super) async fn run(command: Command, options: &Options) -> anyhow::Result<()> {
    match command {
        Command::List {
            subscription,
            limit,
        } => list(subscription, limit.unwrap_or(u64::MAX), options).await,
        Command::Show(args) => show(args, options).await,
    }
}

async fn list(subscription: String, mut left: u64, options: &Options) -> anyhow::Result<()> {
    let mut admin = options.admin().await?;
    let mut request = ListDeadLettersRequest {
        subscription,
        ..ListDeadLettersRequest::default()
    };
    let mut table = output::PagedTable::default();
    loop {
        request.page_size = left.min(PAGE) as u32;
        let page = admin.list_dead_letters(request.clone()).await?.into_inner();
        let letters = page.dead_letters;
        if options.json {
            letters
                .iter()
                .try_for_each(|letter| output::json(&to_json(letter)))?;
        } else if !letters.is_empty() {
            let header = [
                "ID", "SEQUENCE", "SUBJECT", "CAUSE", "ATTEMPTS", "DEAD AT", "REASON",
            ];
            table.print(&header, letters.iter().map(row))?;
        } else if request.page_token.is_empty() {
            output::line(format!("{} has no dead letters.", request.subscription))?;
        }
        left = left.saturating_sub(letters.len() as u64);
        request.page_token = page.next_page_token;
        if left == 0 || request.page_token.is_empty() {
            return Ok(());
        }
    }
}

fn row(letter: &DeadLetter) -> Vec<String> {
    vec![
        letter.id.clone(),
        letter.sequence.to_string(),
        letter.subject.clone(),
        letter.cause.clone(),
        letter.attempts.to_string(),
        output::short_time(letter.dead_at),
        cut(&letter.reason, 120),
    ]
}

fn to_json(letter: &DeadLetter) -> Value {
    let failures = letter.failures.iter().map(|failure| {
        json!({
            "failed_at": output::time(failure.failed_at),
            "kind": failure.kind,
            "attempt": failure.attempt,
            "reason": failure.reason,
            "worker_name": failure.worker_name,
            "handler_version": failure.handler_version,
        })
    });
    json!({
        "id": letter.id,
        "stream": letter.stream,
        "sequence": letter.sequence,
        "subject": letter.subject,
        "key": output::filled(&letter.key),
        "version": letter.version,
        "published_at": output::time(letter.published_at),
        "cause": letter.cause,
        "reason": letter.reason,
        "attempts": letter.attempts,
        "dead_at": output::time(letter.dead_at),
        "failures": failures.collect::<Value>(),
    })
}

async fn show(args: Show, options: &Options) -> anyhow::Result<()> {
    let request = GetDeadLetterRequest {
        subscription: args.subscription,
        by: args.id.map(By::Id).or(args.seq.map(By::Sequence)),
    };
    let mut whole = options
        .admin()
        .await?
        .get_dead_letter(request)
        .await?
        .into_inner();
    let letter = whole.dead_letter.take().unwrap_or_default();
    if args.payload {
        anyhow::ensure!(
            !whole.withheld,
            "this token lacks the permission `payloads`"
        );
        let payload = whole
            .payload
            .context("this dead letter was stored without its payload")?;
        let mut out = std::io::stdout();
        return Ok(out.write_all(&payload).and_then(|()| out.flush())?);
    }
    if !options.json {
        return Ok(describe(&letter, &whole)?);
    }
    let mut object = to_json(&letter);
    let headers = whole
        .headers
        .iter()
        .map(|h| json!({ "name": h.name, "value": h.value }));
    object["withheld"] = whole.withheld.into();
    object["headers"] = headers.collect();
    object["raw_headers_base64"] = BASE64_STANDARD.encode(&whole.raw_headers).into();
    object["payload_base64"] = whole
        .payload
        .map(|bytes| BASE64_STANDARD.encode(bytes))
        .into();
    Ok(output::json(&object)?)
}

fn describe(letter: &DeadLetter, whole: &GetDeadLetterResponse) -> std::io::Result<()> {
    let payload = match whole
        .payload
        .as_deref()
        .map(|bytes| (bytes.len(), str::from_utf8(bytes)))
    {
        None if whole.withheld => {
            "(withheld: this token lacks the permission `payloads`)".to_owned()
        }
        None => "(not stored)".to_owned(),
        Some((0, _)) => "(empty)".to_owned(),
        Some((..=SHOWN_BYTES, Ok(text))) => text.to_owned(),
        Some((size, _)) => format!("({}; --payload writes them)", count(size, "byte")),
    };
    let facts = [
        ("id", letter.id.clone()),
        ("stream", letter.stream.clone()),
        ("sequence", letter.sequence.to_string()),
        ("subject", letter.subject.clone()),
        ("key", letter.key.clone()),
        (
            "version",
            letter.version.map(|v| v.to_string()).unwrap_or_default(),
        ),
        (
            "published at",
            output::time(letter.published_at).unwrap_or_default(),
        ),
        ("dead at", output::time(letter.dead_at).unwrap_or_default()),
        ("cause", letter.cause.clone()),
        ("reason", letter.reason.clone()),
        ("attempts", letter.attempts.to_string()),
    ];
    let headers = whole
        .headers
        .iter()
        .map(|h| ("header", format!("{}: {}", h.name, h.value)));
    let rows = facts
        .into_iter()
        .chain(headers)
        .chain([("payload", payload)]);
    let rows = rows.filter(|(_, value)| !value.is_empty());
    output::table(&[], rows.map(|(name, value)| vec![name.to_owned(), value]))?;
    if letter.failures.is_empty() {
        return Ok(());
    }
    output::line("")?;
    let failures = letter.failures.iter().map(|f| {
        let texts = [&f.kind, &f.worker_name, &f.handler_version, &f.reason].map(String::clone);
        [output::short_time(f.failed_at), f.attempt.to_string()]
            .into_iter()
            .chain(texts)
            .collect()
    });
    output::table(
        &[
            "FAILED AT",
            "ATTEMPT",
            "KIND",
            "WORKER",
            "HANDLER VERSION",
            "REASON",
        ],
        failures,
    )
}
