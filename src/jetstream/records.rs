//! A stream of our own that holds one record on each subject.

use bytes::Bytes;
use prost::Message;
use serde_json::json;

use super::{
    Error, Link, Stretch,
    link::unless,
    raw::Raw,
    streams::{Get, OWN_STREAM, StreamState},
};
use crate::ledger;

/// The most records in the stream of repairs, and in the audit log. The oldest go first.
const MAX_RECORDS: u64 = 1_000_000;

#[derive(Clone)]
pub(super) struct Records {
    pub link: Link,
    pub stream: String,
    /// The tokens that all of its subjects start with.
    pub root: String,
}

/// Records, the newest first, and the place from which to go on back. Zero if there is no more.
pub type Recent<M> = (Vec<M>, u64);

impl Records {
    pub fn subject(&self, rest: &str) -> String {
        format!("{}.{rest}", self.root)
    }

    /// All zero if the stream does not exist.
    pub async fn state(&self) -> Result<StreamState, Error> {
        let info = self.link.stream_info(&self.stream).await?;
        Ok(info.map(|info| info.state).unwrap_or_default())
    }

    /// The newest that matches, with its place.
    pub async fn get<M: Message + Default>(&self, rest: &str) -> Result<Option<(u64, M)>, Error> {
        let raw = self
            .link
            .get(&self.stream, Get::Last(&self.subject(rest)))
            .await;
        unless(Error::STREAM_NOT_FOUND, raw)?
            .flatten()
            .map(|raw| self.decode(&raw))
            .transpose()
    }

    pub async fn read_on<M: Message + Default>(
        &self,
        rest: &str,
        next: u64,
        last: u64,
        limit: usize,
    ) -> Result<Stretch<M>, Error> {
        let read = self
            .link
            .read_on(&self.stream, &self.subject(rest), next, last, limit)
            .await;
        let Stretch { items, next } =
            unless(Error::STREAM_NOT_FOUND, read)?.unwrap_or(Stretch::end(last));
        let items = items
            .iter()
            .map(|(_, raw)| self.decode(raw))
            .collect::<Result<_, _>>()?;
        Ok(Stretch { items, next })
    }

    /// Reads back from `last`. JetStream reads only forward, so this takes spans that grow while
    /// they hold too few, and shrink while they hold too many. `name` tells records apart.
    pub async fn read_back<M: Message + Default>(
        &self,
        rest: &str,
        last: u64,
        limit: usize,
        name: fn(&M) -> u64,
    ) -> Result<Recent<M>, Error> {
        let is_first_page = last == u64::MAX;
        let state = self.state().await?;
        let (first, mut last) = (state.first_seq.max(1), last.min(state.last_seq));
        let (mut found, mut span) = (Vec::new(), limit as u64);
        while last >= first && found.len() < limit {
            let from = (last + 1).saturating_sub(span).max(first);
            let stretch = self.read_on(rest, from, last, limit).await?;
            if stretch.next <= last {
                span = (last + 1 - from).div_ceil(2);
                continue;
            }
            found.extend(stretch.items.into_iter().rev());
            (last, span) = (from - 1, span.saturating_mul(2));
        }
        // A record that was rewritten meanwhile has moved past where this began.
        if is_first_page {
            let moved = self
                .read_on(
                    rest,
                    state.last_seq + 1,
                    self.state().await?.last_seq,
                    limit,
                )
                .await?
                .items;
            found.retain(|(_, old)| !moved.iter().any(|(_, new)| name(new) == name(old)));
            found.splice(..0, moved.into_iter().rev());
        }
        let rest = found
            .get(limit)
            .map_or(if last >= first { last } else { 0 }, |(place, _)| *place);
        Ok((
            found
                .into_iter()
                .take(limit)
                .map(|(_, record)| record)
                .collect(),
            rest,
        ))
    }

    fn decode<M: Message + Default>(&self, raw: &Raw) -> Result<(u64, M), Error> {
        let unreadable = |why| {
            Error::Other(format!(
                "record {} of {} cannot be read: {why}",
                raw.sequence, self.stream
            ))
        };
        Ok((
            raw.sequence,
            ledger::decode(&raw.payload).map_err(unreadable)?,
        ))
    }

    /// Succeeds also if it exists.
    pub async fn create(&self, what: &str, max_age: u64) -> Result<(), Error> {
        let config = json!({
            "name": self.stream,
            "description": format!("{OWN_STREAM} {what}"),
            "subjects": [self.subject(">")],
            "storage": "file",
            "max_msgs_per_subject": 1,
            "max_msgs": MAX_RECORDS,
            "max_age": max_age,
        });
        self.link.create_own_stream(config, None).await
    }

    pub async fn put(&self, rest: &str, record: &impl Message) -> Result<(), Error> {
        self.link
            .publish(self.subject(rest), None, encode(record))
            .await
            .map(drop)
    }

    /// Returns whether the subject's record was at `place`, so that this has replaced it. Zero
    /// means that it has none.
    pub async fn put_if(
        &self,
        rest: &str,
        place: u64,
        record: &impl Message,
    ) -> Result<bool, Error> {
        Ok(self
            .link
            .publish_if(self.subject(rest), place, encode(record))
            .await?
            .is_some())
    }

    pub async fn purge(&self, rest: &str) -> Result<(), Error> {
        let purged = self
            .link
            .purge(&self.stream, json!({ "filter": self.subject(rest) }))
            .await;
        unless(Error::STREAM_NOT_FOUND, purged).map(drop)
    }
}

/// Runs `write`, and again if its stream had to be made first.
pub(super) async fn or_create<T, F>(
    create: impl Future<Output = Result<(), Error>>,
    write: impl Fn() -> F,
) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    match write().await {
        Err(Error::NoResponders | Error::TimedOut) => create.await?,
        result => return result,
    }
    write().await
}

fn encode(record: &impl Message) -> Bytes {
    record.encode_to_vec().into()
}
