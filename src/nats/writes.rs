//! Writes Ackgate's own records. A write that finds no room makes some, and tries again.

use std::time::Duration;

use async_nats::{
    HeaderMap, HeaderName,
    header::{NATS_EXPECTED_LAST_SEQUENCE, NATS_EXPECTED_LAST_SUBJECT_SEQUENCE},
};
use bytes::Bytes;

use super::{Draw, Error, ErrorCode, Link, api::PublishAck, requests::Envelope, unless};

const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// About what a stream stores with a record, beside its subject and its payload.
const OVERHEAD: usize = 100;

/// A record, and where it goes.
#[derive(Clone)]
pub struct Write<'a> {
    pub stream: &'a str,
    pub subject: String,
    pub payload: Bytes,
    /// How much of the reserve it may use.
    pub draw: Draw,
}

impl Link {
    /// Stores a record, and returns its sequence.
    pub async fn publish(&self, write: Write<'_>) -> Result<u64, Error> {
        self.write(write, None).await
    }

    /// Stores a record only if its subject's last sequence is `last`, which is zero for a subject
    /// that has no message. Returns the record's sequence if it has been stored.
    pub async fn publish_if(&self, write: Write<'_>, last: u64) -> Result<Option<u64>, Error> {
        self.write_if(write, NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, last)
            .await
    }

    /// Like `publish_if`, but `last` is the last sequence of the whole stream.
    pub async fn append_after(&self, write: Write<'_>, last: u64) -> Result<Option<u64>, Error> {
        let stored = self
            .write_if(write.clone(), NATS_EXPECTED_LAST_SEQUENCE, last)
            .await?;
        if stored.is_some() {
            return Ok(stored);
        }
        // A single server of 2.10 counts a message that a quota has refused, and from then on expects
        // a sequence that it does not have. The subject's last sequence comes from its store.
        match Box::pin(self.stream_info(write.stream)).await {
            Ok(Some(info)) if info.config.num_replicas == 1 && info.state.last_seq == last => {
                Box::pin(self.publish_if(write, last)).await
            }
            _ => Ok(None),
        }
    }

    async fn write_if(
        &self,
        write: Write<'_>,
        condition: HeaderName,
        last: u64,
    ) -> Result<Option<u64>, Error> {
        let headers = HeaderMap::from_iter([(condition, last.into())]);
        unless(
            ErrorCode::WRONG_SEQUENCE,
            self.write(write, Some(headers)).await,
        )
    }

    async fn write(&self, write: Write<'_>, headers: Option<HeaderMap>) -> Result<u64, Error> {
        let Write {
            stream,
            subject,
            payload,
            draw,
        } = write;
        let size = (subject.len() + payload.len() + OVERHEAD) as u64;
        let envelope = Envelope {
            subject: subject.into(),
            headers,
            payload,
        };
        let mut result = self.store(&envelope).await;
        // Boxed, since every commit would otherwise carry the state of these rare cases.
        if result
            .as_ref()
            .is_err_and(|error| error.is(ErrorCode::STORE_FAILED))
            && Box::pin(self.grow(stream, size)).await?
        {
            result = self.store(&envelope).await;
        }
        if let Err(error) = &result
            && error.is_out_of_storage()
            && let Some(again) = Box::pin(self.store_from_reserve(&envelope, size, draw)).await
        {
            result = again;
        }
        if result.is_ok() {
            self.site.reserve.note_write();
        }
        result
    }

    pub(super) async fn store(&self, envelope: &Envelope) -> Result<u64, Error> {
        let ack: PublishAck = self.request(envelope, WRITE_TIMEOUT).await?;
        Ok(ack.sequence)
    }
}
