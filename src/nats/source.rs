//! Reads a source stream without consuming it.

use std::ops::RangeInclusive;

use futures_util::future::try_join_all;

use super::{Error, ErrorCode, Get, Link, Raw, StreamInfo, Stretch, unless};
use crate::{
    engine::Read,
    model::{Message, Time, subjects},
    proto::store::Position,
};

/// With more gaps than this, a stream is not asked where they are.
const MAX_GAPS: u64 = 50_000;

/// A message, with the reason if the NATS client could not take it as a delivery.
pub type Sighting = (Message, Option<&'static str>);

#[derive(Clone)]
pub struct Source {
    link: Link,
    stream: String,
}

pub enum Found {
    Message(Raw),
    /// The message is not there, and this is the stream's last sequence.
    NoneUpTo(u64),
}

impl Source {
    pub fn new(link: Link, stream: &str) -> Self {
        let stream = stream.to_owned();
        Self { link, stream }
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn stream(&self) -> &str {
        &self.stream
    }

    pub async fn scan(&self, range: RangeInclusive<u64>, limit: usize, filter: &str) -> Vec<Read> {
        let (next, last) = range.into_inner();
        match self
            .link
            .read_on(&self.stream, filter, next, last, limit)
            .await
        {
            Ok(Stretch { items, next }) => {
                let found = items.into_iter().map(|(_, raw)| raw.into_message());
                found
                    .map(|(message, unreadable)| Read::Found(message, unreadable))
                    .chain((next > last).then_some(Read::NoneUpTo(last)))
                    .collect()
            }
            Err(error) => vec![Read::Failed(error.to_string())],
        }
    }

    pub async fn fetch(&self, sequence: u64) -> Read {
        match self.find(sequence).await {
            Ok(Found::Message(raw)) => {
                let (message, unreadable) = raw.into_message();
                Read::Found(message, unreadable)
            }
            Ok(Found::NoneUpTo(last)) => Read::NoneUpTo(last),
            Err(error) => Read::Failed(error.to_string()),
        }
    }

    /// "Not found" proves nothing by itself: a leader that is cut off says it too, and so does one
    /// that cannot read its store. So the stream's state has to agree.
    pub async fn find(&self, sequence: u64) -> Result<Found, Error> {
        let get = |get| self.link.get(&self.stream, get);
        if let Some(raw) = get(Get::At(sequence)).await? {
            return Ok(Found::Message(raw));
        }
        let state = self.info().await?.state;
        let none = Ok(Found::NoneUpTo(state.last_seq));
        if state.messages == 0 || !(state.first_seq..=state.last_seq).contains(&sequence) {
            return none;
        }
        // It may lie in a gap. A message beyond it, or a newest one before it, shows that it does.
        let is_in_a_gap = match get(Get::From(sequence, ">")).await? {
            Some(raw) if raw.sequence == sequence => return Ok(Found::Message(raw)),
            Some(_) => true,
            None => {
                (self.link.newest(&self.stream, ">").await?).is_some_and(|newest| newest < sequence)
            }
        };
        if is_in_a_gap && state.num_deleted > 0 {
            return none;
        }
        Err(Error::Other(format!(
            "stream {} counts message {sequence}, and does not give it",
            self.stream
        )))
    }

    /// Fails if the stream holds what belongs to NATS or to Ackgate. Any stream may come to have
    /// the name of this one.
    pub async fn readable(&self) -> Result<StreamInfo, Error> {
        let info = self.info().await?;
        let refused = |why| Error::Other(format!("stream {} may not be read: {why}", self.stream));
        info.check_readable(&self.link.names)
            .map_err(refused)
            .map(|()| info)
    }

    /// This very message, if the stream still has it.
    pub async fn message(&self, position: Position) -> Result<Option<Sighting>, Error> {
        Ok(
            match unless(
                ErrorCode::STREAM_NOT_FOUND,
                self.find(position.sequence).await,
            )? {
                Some(Found::Message(raw)) if raw.position() == position => Some(raw.into_message()),
                _ => None,
            },
        )
    }

    /// Reads the messages on `filters` from `next` towards `last`, looking at `limit` at most.
    pub async fn read_on(
        &self,
        filters: &[String],
        next: u64,
        last: u64,
        limit: usize,
    ) -> Result<Stretch<Sighting>, Error> {
        self.readable().await?;
        let filter = subjects::cover(filters);
        let Stretch { items, next } = self
            .link
            .read_on(&self.stream, &filter, next, last, limit)
            .await?;
        let items = items
            .into_iter()
            .filter(|(_, raw)| subjects::any_matches(filters, &raw.subject));
        Ok(Stretch {
            items: items
                .map(|(place, raw)| (place, raw.into_message()))
                .collect(),
            next,
        })
    }

    /// When the first message on `filters` at or after `from` was published. With many filters,
    /// that may be a message on another subject.
    pub async fn first_time(&self, filters: &[String], from: u64) -> Result<Option<Time>, Error> {
        let filters = match filters.len() {
            1..=8 => filters.iter().map(String::as_str).collect(),
            _ => vec![">"],
        };
        let firsts = filters
            .into_iter()
            .map(|filter| self.link.get(&self.stream, Get::From(from, filter)));
        Ok(try_join_all(firsts)
            .await?
            .into_iter()
            .flatten()
            .map(|raw| raw.time)
            .min())
    }

    /// How many of these sequences the stream has removed.
    pub async fn removed(
        &self,
        info: &StreamInfo,
        range: RangeInclusive<u64>,
    ) -> Result<u64, Error> {
        let (state, (from, to)) = (&info.state, (*range.start(), *range.end()));
        let before = state.first_seq.min(to + 1).saturating_sub(from);
        if !(1..=MAX_GAPS).contains(&state.num_deleted) {
            return Ok((before + state.num_deleted).min((to + 1).saturating_sub(from)));
        }
        let gaps = self.link.gaps(&self.stream).await?.into_iter();
        Ok(before + gaps.filter(|gap| range.contains(gap)).count() as u64)
    }

    pub(super) async fn info(&self) -> Result<StreamInfo, Error> {
        let info = self.link.stream_info(&self.stream).await?;
        info.ok_or_else(|| Error::Api {
            code: ErrorCode::STREAM_NOT_FOUND,
            description: "stream not found".into(),
        })
    }

    /// The first sequence stored at or after `time`, by bisection; `last + 1` if there is none.
    pub async fn first_since(&self, time: Time, last: u64) -> Result<u64, Error> {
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
