//! Lists workers and open messages, and retries or skips those that wait.

use super::audit::Audit;
use crate::{
    engine::Stage,
    model::text::count,
    proto::{
        api::{selection::By, *},
        store::Position,
    },
    service::{
        caller::Caller,
        error::{Error, Invalid},
        paging::{self, Cursor},
        router::Router,
    },
    subscription::{Command, Query},
    translate::stage_name,
};

pub async fn workers(
    router: Router,
    caller: Caller,
    request: ListWorkersRequest,
) -> Result<ListWorkersResponse, Error> {
    let call = router.call(caller, &request.subscription).await?;
    let from = Cursor::read(&request.page_token)?.unwrap_or_default().next;
    let size = paging::size(request.page_size);
    // One more than fits tells where the next page begins.
    let list = |reply| Query::Workers {
        from,
        limit: size + 1,
        reply,
    };
    call.ask_owner(&request, async |handle| {
        let mut page = ListWorkersResponse::default();
        let rest = paging::fill(&mut page.workers, size, handle.query(list).await?);
        page.next_page_token
            .extend(rest.map(|next| Cursor::between(next, 0).token()));
        Ok(page)
    })
    .await
}

pub async fn list(
    router: Router,
    caller: Caller,
    request: ListMessagesRequest,
) -> Result<ListMessagesResponse, Error> {
    let call = router.call(caller, &request.subscription).await?;
    let stages = stages(&request.states)?;
    let cursor = Cursor::read(&request.page_token)?.unwrap_or_default();
    let from = Position::new(cursor.next, 0).in_repair(cursor.repair);
    let size = paging::size(request.page_size);
    let list = |reply| Query::Messages {
        from,
        stages: stages.clone(),
        limit: size + 1,
        reply,
    };
    call.ask_owner(&request, async |handle| {
        let mut page = ListMessagesResponse::default();
        let rest = paging::fill(&mut page.messages, size, handle.query(list).await?);
        let cursor = |next: Position| Cursor {
            next: next.sequence,
            repair: next.repair,
            ..Cursor::default()
        };
        page.next_page_token
            .extend(rest.map(|next| cursor(next).token()));
        Ok(page)
    })
    .await
}

/// The stages that have these names, each once. No name stands for all of them.
fn stages(names: &[String]) -> Result<Vec<Stage>, Invalid> {
    let known = Stage::ALL.map(stage_name);
    if let Some(state) = names.iter().find(|name| !known.contains(&name.as_str())) {
        let (state, known) = (state.clone(), known.into());
        return Err(Invalid::State { state, known });
    }
    let is_named =
        |&stage: &Stage| names.is_empty() || names.iter().any(|n| n == stage_name(stage));
    Ok(Stage::ALL.into_iter().filter(is_named).collect())
}

/// Checks a selection, and puts it into words for the audit log.
fn chosen(selection: Option<&Selection>) -> Result<(By, String), Error> {
    match selection.and_then(|selection| selection.by.as_ref()) {
        Some(by @ By::Id(id)) => Ok((by.clone(), format!("id {id:?}"))),
        Some(by @ By::Key(key)) => Ok((by.clone(), format!("key {key:?}"))),
        Some(by @ By::All(true)) => Ok((by.clone(), "all".into())),
        _ => Err(Invalid::NothingChosen("the selection's `id`, `key` or `all`").into()),
    }
}

pub async fn retry(
    router: Router,
    caller: Caller,
    request: RetryRequest,
) -> Result<RetryResponse, Error> {
    let call = router.call(caller, &request.subscription).await?;
    let (by, filter) = chosen(request.selection.as_ref())?;
    let change = |dry_run, reply| Command::Retry {
        by: by.clone(),
        dry_run,
        reply,
    };
    let words = |done: &RetryResponse| format!("retried {}", count(done.retried, "message"));
    Audit::of(&call, "retry", &filter, &request.note)?
        .at_owner(&call, &request, request.dry_run, change, words)
        .await
}

pub async fn skip(
    router: Router,
    caller: Caller,
    request: SkipRequest,
) -> Result<SkipResponse, Error> {
    let call = router.call(caller, &request.subscription).await?;
    let (by, filter) = chosen(request.selection.as_ref())?;
    let reason = if request.note.is_empty() {
        "an operator skipped it".into()
    } else {
        request.note.clone()
    };
    let change = |dry_run, reply| Command::Skip {
        by: by.clone(),
        reason: reason.clone(),
        dry_run,
        reply,
    };
    let words = |done: &SkipResponse| format!("skipped {}", count(done.skipped, "message"));
    Audit::of(&call, "skip", &filter, &request.note)?
        .at_owner(&call, &request, request.dry_run, change, words)
        .await
}
