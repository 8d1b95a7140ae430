//! Retries or skips messages that wait.

use std::sync::Arc;

use super::audit::Audit;
use crate::{
    engine::{Selected, Selection},
    model::text::{MAX_TEXT, count},
    proto::api::{
        self, DeadLetterFilter, RetryRequest, RetryResponse, SkipRequest, SkipResponse,
        selection::By,
    },
    service::{
        caller::Caller,
        error::{Error, Invalid},
        filter::Choice,
        router::Router,
    },
    subscription::{Command, Handle, MessageChange, Unavailable},
};

/// Checks a selection, and puts it into words for the audit log.
fn chosen(selection: Option<&api::Selection>) -> Result<(Selection, String), Error> {
    match selection.and_then(|selection| selection.by.clone()) {
        Some(By::Id(id)) => Ok((Selection::Id(id.clone()), format!("id {id:?}"))),
        Some(By::Key(key)) => Ok((Selection::Key(key.clone()), format!("key {key:?}"))),
        Some(By::All(true)) => Ok((Selection::All, "all".into())),
        Some(By::Tenant(name)) if name.len() > MAX_TEXT => Err(Invalid::LongTenant.into()),
        Some(By::Tenant(name)) => Ok((Selection::Tenant(name.clone()), format!("tenant {name:?}"))),
        // A list has the same bounds here as in a filter of dead letters.
        Some(By::Ids(api::IdList { ids })) if !ids.is_empty() => {
            let Choice { filter, words } = Choice::of_letters(Some(&DeadLetterFilter {
                ids,
                ..Default::default()
            }))?;
            Ok((
                Selection::Ids(Arc::new(filter.ids.into_iter().collect())),
                words,
            ))
        }
        _ => Err(
            Invalid::NothingChosen("the selection's `id`, `ids`, `key`, `tenant` or `all`").into(),
        ),
    }
}

/// Goes through all open messages, a slice at a time, so that work goes on in between.
async fn sweep(
    handle: Handle,
    change: &MessageChange,
    selection: &Selection,
    dry_run: bool,
) -> Result<Selected, Unavailable> {
    let mut so_far = Selected::default();
    loop {
        let (change, selection) = (change.clone(), selection.clone());
        so_far = handle
            .command(|reply| Command::Change {
                change,
                selection,
                dry_run,
                so_far,
                reply,
            })
            .await?;
        if so_far.next.is_none() {
            return Ok(so_far);
        }
    }
}

pub async fn retry(
    router: Router,
    caller: Caller,
    request: RetryRequest,
) -> Result<RetryResponse, Error> {
    let call = router.call(caller, &request.subscription).await?;
    let (selection, mut filter) = chosen(request.selection.as_ref())?;
    let rate = Some(request.rate).filter(|&rate| rate != 0.0);
    if let Some(rate) = rate {
        if !(0.001..=1e9).contains(&rate) {
            return Err(Invalid::Rate.into());
        }
        filter += &format!(", at {rate} a second");
    }
    let (change, selection) = (&MessageChange::Retry { rate }, &selection);
    let retry = |handle, dry_run| async move {
        let Selected {
            messages,
            embargoed,
            ..
        } = sweep(handle, change, selection, dry_run).await?;
        Ok(RetryResponse {
            retried: messages,
            embargoed,
        })
    };
    let words = |done: &RetryResponse| format!("retried {}", count(done.retried, "message"));
    Audit::of(&call, "retry", &filter, &request.note)?
        .at_owner(&call, &request, request.dry_run, retry, words)
        .await
}

pub async fn skip(
    router: Router,
    caller: Caller,
    request: SkipRequest,
) -> Result<SkipResponse, Error> {
    let call = router.call(caller, &request.subscription).await?;
    let (selection, mut filter) = chosen(request.selection.as_ref())?;
    let reason = match request.note.as_str() {
        "" => "an operator skipped it".into(),
        note => note.to_owned(),
    };
    let discard = request.discard;
    if discard {
        filter += ", with no dead letters";
    }
    let (change, selection) = (&MessageChange::Skip { reason, discard }, &selection);
    let skip = |handle, dry_run| async move {
        let Selected {
            messages,
            embargoed,
            ..
        } = sweep(handle, change, selection, dry_run).await?;
        Ok(SkipResponse {
            skipped: messages,
            embargoed,
        })
    };
    let words = |done: &SkipResponse| format!("skipped {}", count(done.skipped, "message"));
    Audit::of(&call, "skip", &filter, &request.note)?
        .at_owner(&call, &request, request.dry_run, skip, words)
        .await
}
