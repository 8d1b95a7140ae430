//! Lists workers and open messages.

use tokio::time::Instant;

use crate::{
    engine::Stage,
    proto::{api::*, store::Position},
    service::{
        caller::Caller,
        error::{Error, Invalid},
        paging::{self, Cursor, PAGE_TIME},
        router::Router,
    },
    subscription::Query,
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
    let list = |from, reply| Query::Messages {
        from,
        stages: stages.clone(),
        limit: size + 1,
        reply,
    };
    call.ask_owner(&request, async |handle| {
        let mut page = ListMessagesResponse::default();
        let (mut rest, deadline) = (Some(from), Instant::now() + PAGE_TIME);
        while let Some(from) =
            rest.take_if(|_| page.messages.len() < size && Instant::now() < deadline)
        {
            let slice = handle.query(|reply| list(from, reply)).await?;
            if let Some(left) = paging::fill(&mut page.messages, size, slice.items) {
                rest = Some(left);
                break;
            }
            rest = slice.next;
        }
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
