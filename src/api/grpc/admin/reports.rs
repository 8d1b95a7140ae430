//! Says how repairs stand. Any replica knows one that has ended, and its target's owner the others.

use std::sync::Arc;

use futures_util::{StreamExt, future::join_all, stream};
use tokio::time::{Instant, timeout};
use tonic::Status;

use super::{
    audit,
    paging::{self, Cursor, PAGE_BYTES, PAGE_TIME},
    status::{BRIEFLY, WITHIN},
};
use crate::{
    api::grpc::{
        auth::Caller,
        call::{Call, Gateway, Miss},
    },
    engine::RepairView,
    model::{RepairId, Time, text::cut},
    proto::{
        api::*,
        store::{self, RepairRecord},
    },
    store::{Filter, RepairStore},
    subscription::{Handle, Query, RunningRepair},
};

/// All that is known of a repair at one moment.
pub struct Found {
    record: RepairRecord,
    /// While it runs.
    view: Option<RepairView>,
    open: Vec<store::RepairRow>,
}

fn not_found(id: &str) -> Status {
    Status::not_found(format!(
        "there is no repair {:?}; `ackgate repairs` lists them",
        cut(id, 100)
    ))
}

pub async fn locate(
    gateway: &Arc<Gateway>,
    caller: Caller,
    id: &str,
) -> Result<(Call, RepairId, RepairStore), Status> {
    let id = RepairId::parse(id).ok_or_else(|| not_found(id))?;
    let store = RepairStore::new(gateway.replica.link.clone(), &id.target, id.number);
    Ok((Call::new(gateway, caller, &id.target).await?, id, store))
}

impl Found {
    fn stored(record: RepairRecord) -> Self {
        Self {
            record,
            view: None,
            open: Vec::new(),
        }
    }

    /// The engine first: a repair that it has let go of has been stored as ended by then.
    pub async fn at_owner(
        handle: &Handle,
        store: &RepairStore,
        id: &RepairId,
        with_open: bool,
    ) -> Result<Self, Miss> {
        let number = id.number;
        let running = handle.query(|reply| Query::Repair {
            number,
            with_open,
            reply,
        });
        let (view, open) = match running.await? {
            Some(RunningRepair { view, open }) => (Some(view), open),
            None => (None, Vec::new()),
        };
        let record = store.record().await?;
        match record {
            Some(record) if record.ended > 0 => Ok(Self::stored(record)),
            None if view.is_none() => Err(not_found(&id.to_string()).into()),
            record => Ok(Self {
                record: record.unwrap_or_default(),
                view,
                open,
            }),
        }
    }

    fn progress(&self) -> store::RepairProgress {
        self.view
            .as_ref()
            .map(|view| &view.progress)
            .or(self.record.progress.as_ref())
            .cloned()
            .unwrap_or_default()
    }

    pub fn repair(&self) -> Repair {
        let (progress, record) = (self.progress(), &self.record);
        let (audit, books) = (
            record.audit.clone().unwrap_or_default(),
            progress.books.unwrap_or_default(),
        );
        let (state, detail) = match &self.view {
            Some(_) if progress.cancelled => (
                "running",
                "it has been cancelled, and ends when its running work does".into(),
            ),
            Some(view) => ("running", view.detail.clone()),
            None if record.ended == 0 => (
                "lost",
                "its target's ledger was reset, or its start broke off".into(),
            ),
            None if progress.cancelled => ("cancelled", String::new()),
            None => ("finished", String::new()),
        };
        let counts = RepairCounts {
            matched: books.matched,
            succeeded: books.succeeded,
            duplicate: books.duplicate,
            stale: books.stale,
            failed_as_before: books.failed_as_before,
            failed_differently: books.failed_differently,
            passed_over: books.passed_over,
            open: progress.open(),
        };
        Repair {
            kind: audit.action,
            subscription: record.subscription.clone(),
            target: audit.subscription,
            state: state.into(),
            detail,
            token: audit.token,
            user: audit.user,
            filter: audit.filter,
            note: audit.note,
            force: progress.force,
            include_stale: progress.include_stale,
            rate: progress.rate,
            started_at: Some(Time(audit.time).to_proto()),
            ended_at: (record.ended > 0).then(|| Time(record.ended).to_proto()),
            counts: Some(counts),
            left: if self.view.is_some() {
                progress.left()
            } else {
                0
            },
            handler_versions: progress.handler_versions,
            id: progress.id,
        }
    }
}

/// With the state `unknown` if its owner cannot say.
async fn current(gateway: &Arc<Gateway>, caller: Caller, record: RepairRecord) -> Repair {
    let (has_ended, stored) = (record.ended > 0, Found::stored(record).repair());
    if has_ended {
        return stored;
    }
    let asked = async {
        let (call, id, store) = locate(gateway, caller, &stored.id).await?;
        let request = GetRepairRequest {
            id: stored.id.clone(),
        };
        let asked = call.ask_owner(BRIEFLY, &request, async |handle| {
            Ok(GetRepairResponse {
                repair: Some(Found::at_owner(&handle, &store, &id, false).await?.repair()),
            })
        });
        Ok::<_, Status>(asked.await?.repair.unwrap_or_default())
    };
    let silent = |_| Err(Status::unavailable("its target's owner does not answer"));
    let asked = timeout(WITHIN, asked).await.unwrap_or_else(silent);
    asked.unwrap_or_else(|status| Repair {
        state: "unknown".into(),
        detail: status.message().into(),
        ..stored
    })
}

pub async fn get(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: GetRepairRequest,
) -> Result<GetRepairResponse, Status> {
    let (call, _, store) = locate(&gateway, caller, &request.id).await?;
    let record = store
        .record()
        .await?
        .ok_or_else(|| not_found(&request.id))?;
    Ok(GetRepairResponse {
        repair: Some(current(&gateway, call.caller, record).await),
    })
}

pub async fn list(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: ListRepairsRequest,
) -> Result<ListRepairsResponse, Status> {
    let (scope, newest) = (
        audit::scope(&caller, &request.subscription)?,
        paging::newest(&request.page_token)?,
    );
    let size = paging::size(request.page_size).min(audit::MAX_PAGE);
    let (mut records, rest) =
        RepairStore::recent(gateway.replica.link.clone(), scope, newest, size).await?;
    records.retain(|record| {
        record
            .audit
            .as_ref()
            .is_some_and(|audit| caller.check_subscription(&audit.subscription).is_ok())
    });
    let repairs: Vec<_> = records
        .into_iter()
        .map(|record| current(&gateway, caller.clone(), record))
        .collect();
    Ok(ListRepairsResponse {
        repairs: join_all(repairs).await,
        next_page_token: Cursor::between(1, rest).token_if_more(),
    })
}

pub async fn report(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: GetRepairReportRequest,
) -> Result<GetRepairReportResponse, Status> {
    let (call, id, store) = locate(&gateway, caller, &request.id).await?;
    let cursor = Cursor::read(&request.page_token)?.unwrap_or(Cursor::between(1, 0));
    if let Some(record) = store.record().await?.filter(|record| record.ended > 0) {
        return page(&store, Found::stored(record), cursor).await;
    }
    call.owned(&request, async |handle| {
        Ok(page(
            &store,
            Found::at_owner(&handle, &store, &id, true).await?,
            cursor.clone(),
        )
        .await?)
    })
    .await
}

async fn page(
    store: &RepairStore,
    found: Found,
    mut cursor: Cursor,
) -> Result<GetRepairReportResponse, Status> {
    let (progress, listed) = (
        found.progress(),
        Filter {
            ids: store.ids(&found.record).await?,
            ..Filter::default()
        },
    );
    let is_lost = found.view.is_none() && found.record.ended == 0;
    let mut last = match &found.view {
        Some(view) => view.filed_pages,
        None if is_lost => u64::MAX,
        None => progress.pages,
    };
    let mut answer = GetRepairReportResponse {
        repair: Some(found.repair()),
        ..GetRepairReportResponse::default()
    };
    let mut pages = stream::iter(cursor.next..=last)
        .map(|page| store.page(page))
        .buffered(8);
    let (mut bytes, deadline) = (0, Instant::now() + PAGE_TIME);
    while bytes < PAGE_BYTES / 2
        && Instant::now() < deadline
        && let Some(page) = pages.next().await
    {
        let Some(rows) = page? else {
            if !is_lost {
                return Err(Status::data_loss(
                    "this repair's rows have been removed, as the oldest are",
                ));
            }
            last = 0;
            break;
        };
        for row in rows.into_iter().map(shown) {
            cursor.find(listed.index(&row.id));
            bytes += prost::Message::encoded_len(&row);
            answer.rows.push(row);
        }
        cursor.next += 1;
    }
    if cursor.next <= last {
        answer.next_page_token = cursor.token();
        return Ok(answer);
    }
    let (mut open, rows) = (
        Vec::new(),
        found.open.into_iter().map(shown).collect::<Vec<_>>(),
    );
    rows.iter()
        .for_each(|row| cursor.find(listed.index(&row.id)));
    paging::fill(&mut open, usize::MAX, rows.into_iter().map(|row| ((), row)));
    answer.rows.extend(open);
    if progress.next > progress.last && !is_lost {
        answer.ids_not_found = cursor.not_found(&listed.ids).cloned().collect();
    }
    Ok(answer)
}

fn shown(row: store::RepairRow) -> RepairRow {
    let result = if row.result == 0 {
        "open".into()
    } else {
        row.result().name()
    };
    let (cause, message) = (
        if row.cause == 0 {
            String::new()
        } else {
            row.cause().name()
        },
        row.message.unwrap_or_default(),
    );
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
