//! Reads a source stream without consuming it.

use super::{Error, Link, StreamInfo, raw::Raw, streams::Get};
use crate::{engine::Read, policy::Time};

#[derive(Clone)]
pub struct Source {
    pub(super) link: Link,
    pub(super) stream: String,
}

pub(super) enum Found {
    Message(Raw),
    NoneUpTo(u64),
}

impl Source {
    pub fn new(link: Link, stream: &str) -> Self {
        let stream = stream.to_owned();
        Self { link, stream }
    }

    pub async fn fetch(&self, sequence: u64) -> Read {
        self.read(Get::At(sequence)).await
    }

    pub async fn scan(&self, from: u64, filter: &str) -> Read {
        self.read(Get::From(from, filter)).await
    }

    async fn read(&self, get: Get<'_>) -> Read {
        match self.find(get).await {
            Ok(Found::Message(raw)) => {
                let (message, unreadable) = raw.into_message();
                Read::Found(message, unreadable)
            }
            Ok(Found::NoneUpTo(last)) => Read::NoneUpTo(last),
            Err(error) => Read::Failed(error.to_string()),
        }
    }

    /// "Not found" proves nothing by itself, since a leader that is cut off says it too. So ask
    /// how far the stream goes, and then look again.
    pub(super) async fn find(&self, get: Get<'_>) -> Result<Found, Error> {
        if let Some(raw) = self.link.get(&self.stream, get).await? {
            return Ok(Found::Message(raw));
        }
        let last = self.info().await?.state.last_seq;
        let again = self.link.get(&self.stream, get).await?;
        Ok(again.map_or(Found::NoneUpTo(last), Found::Message))
    }

    pub(super) async fn info(&self) -> Result<StreamInfo, Error> {
        let info = self.link.stream_info(&self.stream).await?;
        info.ok_or_else(|| Error::Api {
            code: Error::STREAM_NOT_FOUND,
            description: "stream not found".into(),
        })
    }

    /// The first sequence stored at or after `time`, by bisection; `last + 1` if there is none.
    pub(super) async fn first_since(&self, time: Time, last: u64) -> Result<u64, Error> {
        let (mut low, mut high) = (1, last + 1);
        while low < high {
            let middle = low + (high - low) / 2;
            match self.link.get(&self.stream, Get::From(middle, ">")).await? {
                Some(raw) if raw.time < time => low = (raw.sequence + 1).min(high),
                _ => high = middle,
            }
        }
        Ok(low)
    }
}
