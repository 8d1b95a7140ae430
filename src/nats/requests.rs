//! Requests that have one answer: calls to JetStream's API, and writes of Ackgate's own records.
//!
//! No request waits for a connection, and each has a time limit.

use std::time::Duration;

use async_nats::{
    HeaderMap, HeaderName, RequestErrorKind,
    header::{NATS_EXPECTED_LAST_SEQUENCE, NATS_EXPECTED_LAST_SUBJECT_SEQUENCE},
};
use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::{
    Error, ErrorCode, Link,
    api::{PublishAck, Request, read_answer},
    unless,
};

pub(super) const API_TIMEOUT: Duration = Duration::from_secs(5);
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

impl Link {
    pub(super) async fn call<R: Request>(&self, request: R) -> Result<R::Answer, Error> {
        let subject = self.api_subject(&request.subject());
        let request = async_nats::Request::new().payload(request.body());
        self.request(subject, request, API_TIMEOUT).await
    }

    /// Stores a record, and returns its sequence.
    pub async fn publish(&self, subject: String, payload: Bytes) -> Result<u64, Error> {
        self.write(subject, async_nats::Request::new().payload(payload))
            .await
    }

    /// Stores a record only if its subject's last sequence is `last`, which is zero for a subject
    /// that has no message. Returns the record's sequence if it has been stored.
    pub async fn publish_if(
        &self,
        subject: String,
        last: u64,
        payload: Bytes,
    ) -> Result<Option<u64>, Error> {
        self.write_if(subject, NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, last, payload)
            .await
    }

    /// Like `publish_if`, but `last` is the last sequence of the whole stream.
    pub async fn append_after(
        &self,
        subject: String,
        last: u64,
        payload: Bytes,
    ) -> Result<Option<u64>, Error> {
        self.write_if(subject, NATS_EXPECTED_LAST_SEQUENCE, last, payload)
            .await
    }

    async fn write_if(
        &self,
        subject: String,
        condition: HeaderName,
        last: u64,
        payload: Bytes,
    ) -> Result<Option<u64>, Error> {
        let headers = HeaderMap::from_iter([(condition, last.into())]);
        let request = async_nats::Request::new().payload(payload).headers(headers);
        unless(
            ErrorCode::WRONG_SEQUENCE,
            self.write(subject, request).await,
        )
    }

    async fn write(&self, subject: String, request: async_nats::Request) -> Result<u64, Error> {
        let ack: PublishAck = self.request(subject, request, WRITE_TIMEOUT).await?;
        Ok(ack.sequence)
    }

    async fn request<T: DeserializeOwned>(
        &self,
        subject: String,
        request: async_nats::Request,
        timeout: Duration,
    ) -> Result<T, Error> {
        // The client would queue the request for as long as the outage lasts.
        if !self.is_connected() {
            return Err(Error::Disconnected);
        }
        let subject = async_nats::Subject::from(subject);
        let sent = self
            .client
            .send_request(subject.clone(), request.timeout(None));
        let answer = tokio::time::timeout(timeout, sent).await;
        let answer = answer
            .map_err(|_| self.explain_silence(&subject))?
            .map_err(|error| match error.kind() {
                RequestErrorKind::NoResponders => Error::NoResponders,
                _ => Error::other(error),
            })?;
        read_answer(&answer.payload)
    }

    /// A request gets no answer if the user may not publish it, or may not read its answer.
    fn explain_silence(&self, subject: &str) -> Error {
        let refusal = self
            .refusal()
            .filter(|text| text.contains(subject) || text.contains("_INBOX"));
        refusal.map_or(Error::TimedOut, Error::Other)
    }
}
