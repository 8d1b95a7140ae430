//! Publishes users' messages.

use async_nats::{HeaderMap, HeaderName, StatusCode};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::{Instant, timeout_at};

use super::{
    Error, Link,
    api::{PublishAck, read_answer},
    requests::API_TIMEOUT,
};
use crate::proto::api::Header;

/// A user's message that has been checked, as it is sent.
pub struct Outbound {
    pub subject: String,
    pub headers: Vec<Header>,
    pub payload: Bytes,
}

impl Link {
    /// Sends all in order, then waits for the answers. The outer error means that none was sent.
    pub async fn publish_all(
        &self,
        messages: Vec<Outbound>,
    ) -> Result<Vec<Result<PublishAck, Error>>, Error> {
        if !self.is_connected() {
            return Err(Error::Disconnected);
        }
        let (inbox, deadline) = (self.client.new_inbox(), Instant::now() + API_TIMEOUT);
        let subscribed = timeout_at(deadline, self.client.subscribe(format!("{inbox}.*"))).await;
        let mut answers = subscribed
            .map_err(|_| Error::TimedOut)?
            .map_err(Error::other)?;
        let mut results: Vec<_> = messages.iter().map(|_| None).collect();
        let exchange = async {
            let mut awaited = 0;
            for (n, message) in messages.into_iter().enumerate() {
                match self.send(message, format!("{inbox}.{n}")).await {
                    Ok(()) => awaited += 1,
                    Err(error) => results[n] = Some(Err(error)),
                }
            }
            while awaited > 0
                && let Some(answer) = answers.next().await
            {
                let n = answer
                    .subject
                    .rsplit('.')
                    .next()
                    .and_then(|n| n.parse::<usize>().ok());
                if let Some(result @ None) = n.and_then(|n| results.get_mut(n)) {
                    *result = Some(match answer.status {
                        Some(StatusCode::NO_RESPONDERS) => Err(Error::NoResponders),
                        _ => read_answer(&answer.payload),
                    });
                    awaited -= 1;
                }
            }
        };
        // What has no answer by then is reported as such.
        let _ = timeout_at(deadline, exchange).await;
        Ok(results
            .into_iter()
            .map(|result| result.unwrap_or(Err(Error::TimedOut)))
            .collect())
    }

    async fn send(&self, message: Outbound, reply: String) -> Result<(), Error> {
        let Outbound {
            subject,
            headers,
            payload,
        } = message;
        let mut map = HeaderMap::new();
        for Header { name, value } in headers {
            map.append(name.parse::<HeaderName>().map_err(Error::other)?, value);
        }
        let sent = self
            .client
            .publish_with_reply_and_headers(subject, reply, map, payload);
        sent.await.map_err(Error::other)
    }
}
