//! The audit log: one record on `SUBSCRIPTION.ENTRY` for each change that an operator has made.

use super::{
    Error, Link,
    records::{Recent, Records, or_create},
};
use crate::proto::store::AuditRecord;

#[derive(Clone)]
pub struct AuditLog(Records);

impl AuditLog {
    pub fn new(link: Link) -> Self {
        let (stream, root) = (link.names.audit_stream(), link.names.audit_subject());
        Self(Records { link, stream, root })
    }

    pub async fn create(&self) -> Result<(), Error> {
        self.0.create("the audit log", 0).await
    }

    /// Replaces what was stored of the same entry. A full disk is no error here, since the changes
    /// that make room must still be possible. The gateway's log has the entry then.
    pub async fn write(&self, record: &AuditRecord) -> Result<(), Error> {
        let subject = format!("{}.{:016x}", record.subscription, record.entry);
        match or_create(self.create(), || self.0.put(&subject, record)).await {
            Err(error) if error.is_full() => {
                let AuditRecord {
                    subscription,
                    action,
                    token,
                    result,
                    ..
                } = record;
                tracing::error!(subscription, action, by = token, result, %error, "the audit log cannot be written");
                Ok(())
            }
            result => result,
        }
    }

    /// `subscription` may be `*`.
    pub async fn recent(
        &self,
        subscription: &str,
        last: u64,
        limit: usize,
    ) -> Result<Recent<AuditRecord>, Error> {
        self.0
            .read_back(
                &format!("{subscription}.*"),
                last,
                limit,
                |record: &AuditRecord| record.entry,
            )
            .await
    }
}
