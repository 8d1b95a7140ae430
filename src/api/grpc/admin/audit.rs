//! Writes the audit log around each change, and lists it.

use std::sync::Arc;

use tonic::Status;

use super::paging::{self, Cursor};
use crate::{
    api::grpc::{
        auth::Caller,
        call::{Call, Gateway, Miss},
    },
    config::is_name,
    ledger::Stored,
    model::{
        RepairId, Time,
        text::{MAX_TEXT, cut},
    },
    nats::Link,
    proto::{
        api::{AuditEntry, ListAuditRequest, ListAuditResponse},
        store::AuditRecord,
    },
    store::AuditLog,
    subscription::{Command, Reply, wall_clock},
};

/// A page of the largest entries stays within what any client accepts.
pub const MAX_PAGE: usize = 500;

#[derive(Clone)]
pub struct Audit {
    log: AuditLog,
    pub record: AuditRecord,
}

pub fn check_note(note: &str) -> Result<(), Status> {
    match note.len() {
        ..=MAX_TEXT => Ok(()),
        _ => Err(Status::invalid_argument("`note` is longer than 1 KiB")),
    }
}

impl Audit {
    pub fn new(
        link: &Link,
        caller: &Caller,
        subscription: &str,
        action: &str,
        filter: &str,
        note: &str,
    ) -> Result<Self, Status> {
        check_note(note)?;
        let record = AuditRecord {
            format: AuditRecord::FIRST,
            entry: fastrand::u64(..),
            time: wall_clock().0,
            token: caller.name().unwrap_or_default().into(),
            user: caller.user(),
            action: action.into(),
            subscription: subscription.into(),
            filter: cut(filter, 2 * MAX_TEXT),
            note: note.into(),
            result: "started".into(),
            repair: 0,
        };
        Ok(Self {
            log: AuditLog::new(link.clone()),
            record,
        })
    }

    pub fn of(call: &Call, action: &str, filter: &str, note: &str) -> Result<Self, Status> {
        Self::new(
            &call.replica().link,
            &call.caller,
            &call.name,
            action,
            filter,
            note,
        )
    }

    /// If this fails, the change must not be made.
    pub async fn begin(&self) -> Result<(), Status> {
        let written = self.log.write(&self.record).await;
        written.map_err(|error| {
            Status::unavailable(format!(
                "nothing was changed, because the audit log cannot be written: {error}"
            ))
        })
    }

    pub async fn end(mut self, result: Result<String, &Status>) {
        let result = result.unwrap_or_else(|status| format!("failed: {}", status.message()));
        self.record.result = cut(&result, MAX_TEXT);
        let AuditRecord {
            subscription,
            action,
            token,
            result,
            ..
        } = &self.record;
        let by = Some(token).filter(|token| !token.is_empty());
        tracing::info!(subscription, action, by, result, "an operator's change");
        if let Err(error) = self.log.write(&self.record).await {
            tracing::warn!(subscription, action, %error, "the audit log lacks this result");
        }
    }

    pub async fn around<T>(
        self,
        change: impl Future<Output = Result<T, Status>>,
        words: impl FnOnce(&T) -> String,
    ) -> Result<T, Status> {
        self.begin().await?;
        let result = change.await;
        self.end(result.as_ref().map(words)).await;
        result
    }

    /// Has the owner make a change to its engine, and write this entry. `change` is told whether it is
    /// a dry run, which leaves no entry.
    pub async fn at_owner<Q, A>(
        self,
        call: &Call,
        request: &Q,
        dry_run: bool,
        change: impl Fn(bool, Reply<A>) -> Command + Sync,
        words: fn(&A) -> String,
    ) -> Result<A, Status>
    where
        Q: prost::Name + Clone + 'static,
        A: prost::Message + Default + 'static,
    {
        call.owned(request, async |handle| {
            // Before the entry, so that an owner who is not ready writes none.
            let counted = handle.command(|reply| change(true, reply)).await?;
            if dry_run {
                return Ok(counted);
            }
            let change = async {
                Ok(handle
                    .command(|reply| change(false, reply))
                    .await
                    .map_err(Miss::from)?)
            };
            Ok(self.clone().around(change, words).await?)
        })
        .await
    }
}

/// The subject token for a subscription that need not exist, or for all.
pub fn scope<'a>(caller: &Caller, subscription: &'a str) -> Result<&'a str, Status> {
    match subscription {
        "" => Ok("*"),
        name if is_name(name) => caller.check_subscription(name).map(|()| name),
        _ => Err(Status::invalid_argument(
            "a subscription's name is 1 to 64 letters, digits, `-` or `_`",
        )),
    }
}

pub async fn list(
    gateway: Arc<Gateway>,
    caller: Caller,
    request: ListAuditRequest,
) -> Result<ListAuditResponse, Status> {
    let (log, scope) = (
        AuditLog::new(gateway.replica.link.clone()),
        scope(&caller, &request.subscription)?,
    );
    let size = paging::size(request.page_size).min(MAX_PAGE);
    let (records, rest) = log
        .recent(scope, paging::newest(&request.page_token)?, size)
        .await?;
    let seen = records
        .into_iter()
        .filter(|record| caller.check_subscription(&record.subscription).is_ok());
    let entries = seen.map(|record| AuditEntry {
        at: Some(Time(record.time).to_proto()),
        repair_id: RepairId::in_words(&record.subscription, record.repair),
        token: record.token,
        user: record.user,
        action: record.action,
        subscription: record.subscription,
        filter: record.filter,
        note: record.note,
        result: record.result,
    });
    Ok(ListAuditResponse {
        entries: entries.collect(),
        next_page_token: Cursor::between(1, rest).token_if_more(),
    })
}
