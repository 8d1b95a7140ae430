//! A repair's report: a row for each message that the repair has matched.
//!
//! The stored rows come first. The last page adds the messages that are still open, and the listed
//! ids that the repair has not found.

use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::time::Instant;

use super::repair_state::{RepairState, locate};
use crate::{
    proto::{
        api::{GetRepairReportRequest, GetRepairReportResponse, RepairRow},
        store,
    },
    service::{
        caller::Caller,
        error::Error,
        paging::{self, Cursor, PAGE_BYTES, PAGE_TIME},
        router::Router,
    },
    store::{Filter, RepairStore},
};

/// How many stored pages are read at once.
const READ_AHEAD: usize = 8;

pub async fn report(
    router: Router,
    caller: Caller,
    request: GetRepairReportRequest,
) -> Result<GetRepairReportResponse, Error> {
    let (call, id, store) = locate(&router, caller, &request.id).await?;
    let cursor = Cursor::read(&request.page_token)?.unwrap_or(Cursor::between(1, 0));
    if let Some(record) = store.record().await?.filter(|record| record.ended > 0) {
        return page(&store, RepairState::stored(record), cursor).await;
    }
    call.ask_owner(&request, async |handle| {
        let state = RepairState::with_open_rows(&handle, &store, &id).await?;
        Ok(page(&store, state, cursor.clone()).await?)
    })
    .await
}

/// The cursor counts stored pages, of which one answer may hold several.
async fn page(
    store: &RepairStore,
    state: RepairState,
    mut cursor: Cursor,
) -> Result<GetRepairReportResponse, Error> {
    let (progress, is_lost) = (state.progress(), state.is_lost());
    let listed = Filter {
        ids: store.ids(&state.record).await?,
        ..Filter::default()
    };
    let mut last = match &state.running {
        Some(view) => view.stored_pages,
        // Nobody knows how many pages a lost repair has stored.
        None if is_lost => u64::MAX,
        None => progress.pages,
    };
    let mut answer = GetRepairReportResponse {
        repair: Some(state.summary()),
        ..GetRepairReportResponse::default()
    };
    let mut pages = stream::iter(cursor.next..=last)
        .map(|page| store.page(page))
        .buffered(READ_AHEAD);
    let (mut bytes, deadline) = (0, Instant::now() + PAGE_TIME);
    while bytes < PAGE_BYTES / 2
        && Instant::now() < deadline
        && let Some(page) = pages.next().await
    {
        let Some(rows) = page? else {
            if !is_lost {
                return Err(Error::RowsRemoved);
            }
            last = 0;
            break;
        };
        for row in rows.into_iter().map(shown) {
            cursor.find(listed.index(&row.id));
            bytes += row.encoded_len();
            answer.rows.push(row);
        }
        cursor.next += 1;
    }
    if cursor.next <= last {
        answer.next_page_token = cursor.token();
        return Ok(answer);
    }
    let open: Vec<_> = state.open.into_iter().map(shown).collect();
    for row in &open {
        cursor.find(listed.index(&row.id));
    }
    let (mut fitting, open) = (Vec::new(), open.into_iter().map(|row| ((), row)));
    paging::fill(&mut fitting, usize::MAX, open);
    answer.rows.extend(fitting);
    if progress.next > progress.last && !is_lost {
        answer.ids_not_found = cursor.not_found(&listed.ids).cloned().collect();
    }
    Ok(answer)
}

fn shown(row: store::RepairRow) -> RepairRow {
    let result = match row.result {
        0 => "open".into(),
        _ => row.result().name(),
    };
    let cause = match row.cause {
        0 => String::new(),
        _ => row.cause().name(),
    };
    let message = row.message.unwrap_or_default();
    RepairRow {
        id: message.id,
        sequence: message.position.unwrap_or_default().sequence,
        subject: message.subject,
        key: message.key.unwrap_or_default(),
        version: message.version,
        result,
        cause,
        reason: row.reason,
        attempts: row.attempts,
        handler_version: row.handler_version,
    }
}
