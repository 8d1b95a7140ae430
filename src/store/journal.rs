//! A ledger's stream: appends behind the fence, purges of its history, and the load.

use std::time::Duration;

use super::own_stream::create_own_stream;
use crate::{
    ledger::{LoadError, Loaded, Loader, Reply, Request},
    nats::{Discard, Error, Get, Link, Reader, StreamConfig, StreamState},
};

const BETWEEN_PURGES: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("its stream {0} does not exist")]
    Missing(String),
    #[error(transparent)]
    Unreadable(#[from] LoadError),
    /// The node that was read from lags, or a compaction has overtaken the load.
    #[error("the load got {0} of its {1} records; trying again")]
    Incomplete(u64, u64),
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
        let config = StreamConfig {
            discard: Some(Discard::New),
            deny_delete: true,
            ..StreamConfig::own(&journal.stream, "a ledger", journal.subject)
        };
        create_own_stream(link, config, Some(source)).await?;
        Ok(incarnation)
    }

    /// The incarnation of the subscription's last written ledger, whatever the registry says.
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

    pub async fn state(&self) -> Result<StreamState, JournalError> {
        if let Some(info) = self.link.stream_info(&self.stream).await? {
            return Ok(info.state);
        }
        // A node that has just started may not know of it yet.
        let listed = self.link.streams_on(&self.subject).await?.pop();
        let missing = || JournalError::Missing(self.stream.clone());
        listed.map(|info| info.state).ok_or_else(missing)
    }

    pub async fn serve(&self, request: Request) -> Option<Reply> {
        let reply = match request {
            Request::Append { after, record } => {
                let stored = self.link.append_after(self.subject.clone(), after, record);
                stored
                    .await
                    .map(|sequence| match sequence == Some(after + 1) {
                        true => Reply::Stored,
                        false => Reply::Conflict,
                    })
            }
            Request::ReadBack { sequence } => self.read_back(sequence).await,
            Request::Purge(steps) => {
                if let Err(error) = self.purge(steps).await {
                    tracing::warn!(
                        stream = self.stream, %error,
                        "the ledger's history stays until its next compaction"
                    );
                }
                return None;
            }
        };
        Some(reply.unwrap_or_else(|error| Reply::Failed(error.to_string())))
    }

    async fn purge(&self, steps: Vec<u64>) -> Result<(), JournalError> {
        let snapshot = steps.last().copied().unwrap_or(0);
        for before in steps {
            // The stream may have lost the snapshot since, or have been restored from before it.
            if self.state().await?.last_seq <= snapshot {
                return Err(LoadError::Gap(snapshot).into());
            }
            self.link.purge_before(&self.stream, before).await?;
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

    pub async fn load(&self, max_ids: usize) -> Result<Loaded, JournalError> {
        let state = self.state().await?;
        let mut loader = Loader::new(max_ids);
        let read = match state.last_seq {
            0 => 0,
            _ => self.read(&mut loader, &state).await?,
        };
        match loader.finish(state.last_seq) {
            // Records are lost only if the stream's leader does not count them either.
            Err(_) if read < state.messages => Err(JournalError::Incomplete(read, state.messages)),
            loaded => Ok(loaded?),
        }
    }

    /// Returns how many it has read of the records that `state` counts.
    async fn read(&self, loader: &mut Loader, state: &StreamState) -> Result<u64, JournalError> {
        let mut reader = Reader::open(&self.link, &self.stream).await?;
        let mut read = 0;
        // If the records end early, the loader will say what is missing.
        while let Some((sequence, record)) = reader.next().await? {
            loader.feed(sequence, &record)?;
            read += u64::from((state.first_seq..=state.last_seq).contains(&sequence));
            if sequence >= state.last_seq {
                break;
            }
            if record.len() > 16 << 10 {
                // Other subscriptions share this thread.
                tokio::task::yield_now().await;
            }
        }
        Ok(read)
    }
}
