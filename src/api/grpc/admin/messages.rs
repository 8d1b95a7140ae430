//! Lists workers and open messages, and retries or skips those that wait.

use std::sync::Arc;

use tonic::Status;

use super::{
    audit::Audit,
    paging::{self, Cursor},
};
use crate::{
    api::grpc::{
        auth::Caller,
        call::{Call, Gateway},
    },
    model::text::{count, cut},
    proto::{
        api::{selection::By, *},
        store::Position,
    },
    subscription::{Command, Query},
};

const STATES: [&str; 5] = ["running", "ready", "waiting", "queued", "ending"];

pub async fn workers(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: ListWorkersRequest,
) -> Result<ListWorkersResponse, Status> {
    let call = Call::new(&gateway, caller, &request.subscription).await?;
    let (from, size) = (
        Cursor::read(&request.page_token)?.unwrap_or_default().next,
        paging::size(request.page_size),
    );
    let list = |reply| Query::Workers {
        from,
        limit: size + 1,
        reply,
    };
    call.owned(&request, async |handle| {
        let mut page = ListWorkersResponse::default();
        let rest = paging::fill(&mut page.workers, size, handle.query(list).await?);
        page.next_page_token
            .extend(rest.map(|next| Cursor::between(next, 0).token()));
        Ok(page)
    })
    .await
}

pub async fn list(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: ListMessagesRequest,
) -> Result<ListMessagesResponse, Status> {
    let call = Call::new(&gateway, caller, &request.subscription).await?;
    if let Some(state) = request
        .states
        .iter()
        .find(|state| !STATES.contains(&state.as_str()))
    {
        let (state, known) = (cut(state, 100), STATES.join(", "));
        return Err(Status::invalid_argument(format!(
            "an open message has no state {state:?}; there are {known}"
        )));
    }
    let cursor = Cursor::read(&request.page_token)?.unwrap_or_default();
    let (from, size) = (
        Position::new(cursor.next, 0).in_repair(cursor.repair),
        paging::size(request.page_size),
    );
    let list = |reply| Query::Messages {
        from,
        states: request.states.clone(),
        limit: size + 1,
        reply,
    };
    call.owned(&request, async |handle| {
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

/// With its words for the audit log.
fn chosen(selection: Option<&Selection>) -> Result<(By, String), Status> {
    match selection.and_then(|selection| selection.by.as_ref()) {
        Some(by @ By::Id(id)) => Ok((by.clone(), format!("id {id:?}"))),
        Some(by @ By::Key(key)) => Ok((by.clone(), format!("key {key:?}"))),
        Some(by @ By::All(true)) => Ok((by.clone(), "all".into())),
        _ => Err(Status::invalid_argument(
            "set the selection's `id`, `key` or `all`",
        )),
    }
}

pub async fn retry(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: RetryRequest,
) -> Result<RetryResponse, Status> {
    let call = Call::new(&gateway, caller, &request.subscription).await?;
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
    gateway: Arc<Gateway>,
    caller: Caller,
    request: SkipRequest,
) -> Result<SkipResponse, Status> {
    let call = Call::new(&gateway, caller, &request.subscription).await?;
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
