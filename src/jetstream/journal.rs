//! A ledger's stream.

use std::time::Duration;

use async_nats::header::NATS_EXPECTED_LAST_SEQUENCE;
use futures_util::StreamExt;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    Error, Link,
    ack_subject::Delivered,
    feed::{pull_bytes, pull_request},
    link::API_TIMEOUT,
    streams::{Get, OWN_STREAM, nanos},
};
use crate::ledger::{LoadError, Loaded, Loader, Reply, Request};

const LOAD_BATCH: usize = 8192;
const BETWEEN_PURGES: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("its stream {0} does not exist")]
    Missing(String),
    #[error(transparent)]
    Unreadable(#[from] LoadError),
    #[error(transparent)]
    Nats(#[from] Error),
}

#[derive(Clone)]
pub struct Journal {
    link: Link,
    stream: String,
    subject: String,
}

impl Journal {
    pub fn new(link: Link, subscription: &str, incarnation: &str) -> Self {
        Self {
            stream: link.names.ledger_stream(subscription, incarnation),
            subject: link.names.ledger_subject(subscription, incarnation),
            link,
        }
    }

    /// Makes an empty ledger, and returns its incarnation.
    pub async fn create(link: &Link, subscription: &str, source: &str) -> Result<String, Error> {
        let incarnation = format!("{:016x}", fastrand::u64(..));
        let journal = Self::new(link.clone(), subscription, &incarnation);
        let config = json!({
            "name": journal.stream,
            "description": format!("{OWN_STREAM} a ledger"),
            "subjects": [journal.subject],
            "storage": "file",
            "discard": "new",
            "deny_delete": true,
        });
        link.create_own_stream(config, Some(source)).await?;
        Ok(incarnation)
    }

    /// The incarnation of the subscription's most recently written ledger, whatever the registry says.
    pub async fn find(link: &Link, subscription: &str) -> Result<Option<String>, Error> {
        let streams = link
            .streams_on(&link.names.ledger_subject(subscription, "*"))
            .await?;
        let prefix = link.names.ledger_stream(subscription, "");
        let ledgers = streams.iter().filter_map(|info| {
            let incarnation = info.config.name.strip_prefix(&prefix)?;
            Some((info.state.last_ts, incarnation.to_owned()))
        });
        Ok(ledgers.max().map(|(_, incarnation)| incarnation))
    }

    pub async fn delete(&self) -> Result<(), Error> {
        self.link.delete_stream(&self.stream).await
    }

    pub async fn check_exists(&self) -> Result<u64, JournalError> {
        let info = self.link.stream_info(&self.stream).await?;
        let info = info.ok_or_else(|| JournalError::Missing(self.stream.clone()))?;
        Ok(info.state.last_seq)
    }

    pub async fn serve(&self, request: Request) -> Option<Reply> {
        let reply = match request {
            Request::Append { after, record } => {
                let expect = Some((NATS_EXPECTED_LAST_SEQUENCE, after));
                match self
                    .link
                    .publish(self.subject.clone(), expect, record)
                    .await
                {
                    Ok(ack) if ack.sequence == after + 1 => Ok(Reply::Stored),
                    Ok(_) => Ok(Reply::Conflict),
                    Err(error) if error.is(Error::WRONG_SEQUENCE) => Ok(Reply::Conflict),
                    Err(error) => Err(error),
                }
            }
            Request::ReadBack { sequence } => self.read_back(sequence).await,
            Request::Purge(steps) => {
                if let Err(error) = self.purge(steps).await {
                    tracing::warn!(stream = self.stream, %error, "the ledger's history stays until its next compaction");
                }
                return None;
            }
        };
        Some(reply.unwrap_or_else(|error| Reply::Failed(error.to_string())))
    }

    async fn purge(&self, steps: Vec<u64>) -> Result<(), Error> {
        for before in steps {
            self.link
                .purge(&self.stream, json!({ "seq": before }))
                .await?;
            tokio::time::sleep(BETWEEN_PURGES).await;
        }
        Ok(())
    }

    async fn read_back(&self, sequence: u64) -> Result<Reply, Error> {
        match self
            .link
            .get(&self.stream, Get::From(sequence, ">"))
            .await?
        {
            Some(raw) if raw.sequence == sequence => Ok(Reply::Holds(raw.payload)),
            Some(_) => Ok(Reply::Purged),
            None => Ok(Reply::Absent),
        }
    }

    /// Reads all records, through a consumer that lasts as long as the load.
    pub async fn load(&self, max_ids: usize) -> Result<Loaded, JournalError> {
        let last = self.check_exists().await?;
        let mut loader = Loader::new(max_ids);
        if last > 0 {
            let path = format!("{}.load_{:016x}", self.stream, fastrand::u64(..));
            let read = self.read(&path, &mut loader, last).await;
            let link = self.link.clone();
            tokio::spawn(async move {
                // If this fails, the server removes it once it has been idle.
                let _ = link
                    .api::<IgnoredAny>(&format!("CONSUMER.DELETE.{path}"), Value::Null)
                    .await;
            });
            read?;
        }
        Ok(loader.finish(last)?)
    }

    async fn read(&self, path: &str, loader: &mut Loader, last: u64) -> Result<(), JournalError> {
        let link = &self.link;
        let config = json!({
            "ack_policy": "none",
            "deliver_policy": "all",
            "mem_storage": true,
            "num_replicas": 1,
            "inactive_threshold": nanos(Duration::from_secs(15)),
        });
        let request = json!({ "stream_name": self.stream, "config": config });
        link.api::<IgnoredAny>(&format!("CONSUMER.CREATE.{path}"), request)
            .await?;
        let inbox = link.client.new_inbox();
        let mut records = link
            .client
            .subscribe(inbox.clone())
            .await
            .map_err(Error::other)?;
        let next = format!("{}.CONSUMER.MSG.NEXT.{path}", link.api_prefix);
        loop {
            let request = pull_request(LOAD_BATCH, pull_bytes(link));
            let pulled = link
                .client
                .publish_with_reply(next.clone(), inbox.clone(), request);
            pulled.await.map_err(Error::other)?;
            // A pull that uses up its bytes exactly ends without a word.
            let (mut left, mut bytes_left) = (LOAD_BATCH, pull_bytes(link));
            while left > 0 && bytes_left > 0 {
                let message = tokio::time::timeout(API_TIMEOUT, records.next()).await;
                let message = message.ok().flatten().ok_or(Error::TimedOut)?;
                let Some(delivered) = Delivered::of(&message) else {
                    match message.description.as_deref().unwrap_or_default() {
                        "Batch Completed" => continue,
                        "Message Size Exceeds MaxBytes" => break,
                        // The consumer has nothing more. The loader will say what is missing.
                        "Idle Heartbeat" => return Ok(()),
                        _ => return Err(Error::NoResponders.into()),
                    }
                };
                loader.feed(delivered.position.sequence, &message.payload)?;
                if delivered.position.sequence >= last {
                    return Ok(());
                }
                if message.length > 16 << 10 {
                    // Other subscriptions share this thread.
                    tokio::task::yield_now().await;
                }
                left -= 1;
                bytes_left = bytes_left.saturating_sub(message.length);
            }
        }
    }
}
