//! Makes one stream of records, and reads and writes the records by their subjects.
//!
//! Callers give `rest`: a subject or a filter without the root that all of the stream's subjects
//! start with.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use super::{
    format::{self, is_tombstone},
    layout::{CachedLayout, Layout},
};
use crate::{
    ledger::{Level, Stored},
    nats::{
        Draw, Error, ErrorCode, Link, Raw, Source, StreamConfig, StreamInfo, StreamState, Stretch,
        Write, unless,
    },
    proto::store::Tombstone,
    store::own_stream::create_own_stream,
};

/// The most records in the stream of repairs, and in the audit log. The oldest go first.
const MAX_RECORDS: i64 = 1_000_000;

#[derive(Clone)]
pub enum Kind {
    /// Of this subscription.
    DeadLetters(String),
    Repairs,
    Audit,
}

#[derive(Clone)]
pub struct Records {
    pub link: Link,
    pub stream: String,
    kind: Kind,
    layout: Arc<CachedLayout>,
}

/// What a subject holds.
pub enum Slot<M> {
    Empty,
    Removed(Tombstone),
    Live(M),
}

impl Records {
    pub fn new(link: Link, kind: Kind) -> Self {
        let stream = match &kind {
            Kind::DeadLetters(subscription) => link.names.dead_stream(subscription),
            Kind::Repairs => link.names.repairs_stream(),
            Kind::Audit => link.names.audit_stream(),
        };
        Self {
            layout: link.per_stream.of(&stream),
            link,
            stream,
            kind,
        }
    }

    /// The stream as it is now, if it exists.
    pub async fn look(&self) -> Result<Option<(StreamInfo, Arc<Layout>)>, Error> {
        self.look_into(&mut *self.layout.lock().await).await
    }

    async fn look_into(
        &self,
        cached: &mut Option<Arc<Layout>>,
    ) -> Result<Option<(StreamInfo, Arc<Layout>)>, Error> {
        let Some(info) = self.link.stream_info(&self.stream).await? else {
            *cached = None;
            return Ok(None);
        };
        let has_floor = matches!(self.kind, Kind::DeadLetters(_));
        let layout = Layout::read(&self.link, &info, has_floor).await;
        *cached = unless(ErrorCode::STREAM_NOT_FOUND, layout)?.map(Arc::new);
        Ok(cached.clone().map(|layout| (info, layout)))
    }

    /// The stream's layout as it was a moment ago, if the stream exists.
    pub async fn layout(&self) -> Result<Option<Arc<Layout>>, Error> {
        let mut cached = self.layout.lock().await;
        if !cached.as_ref().is_some_and(|layout| layout.is_fresh()) {
            self.look_into(&mut cached).await?;
        }
        Ok(cached.clone())
    }

    /// For a write, which a stream that does not exist would not answer either.
    async fn subject(&self, rest: &str) -> Result<String, Error> {
        Ok(self
            .layout()
            .await?
            .ok_or(Error::NoResponders)?
            .subject(rest))
    }

    /// All zero if the stream does not exist.
    pub async fn state(&self) -> Result<StreamState, Error> {
        let info = self.link.stream_info(&self.stream).await?;
        Ok(info.map(|info| info.state).unwrap_or_default())
    }

    /// The newest record that matches, and the place that a write over it has to expect.
    pub async fn slot<M: Stored>(&self, rest: &str) -> Result<(u64, Slot<M>), Error> {
        let Some(layout) = self.layout().await? else {
            return Ok((0, Slot::Empty));
        };
        let raw = self
            .link
            .get_confirmed(&self.stream, &layout.subject(rest))
            .await;
        let Some(raw) = unless(ErrorCode::STREAM_NOT_FOUND, raw)?.flatten() else {
            return Ok((0, Slot::Empty));
        };
        let slot = match is_tombstone(&raw) {
            _ if raw.sequence < layout.first_place() => Slot::Empty,
            true => Slot::Removed(self.decode(&raw)?),
            false => Slot::Live(self.decode(&raw)?),
        };
        Ok((raw.sequence, slot))
    }

    /// The record on a subject, with its place.
    pub async fn get<M: Stored>(&self, rest: &str) -> Result<Option<(u64, M)>, Error> {
        Ok(match self.slot(rest).await? {
            (place, Slot::Live(record)) => Some((place, record)),
            _ => None,
        })
    }

    /// The subjects that match and hold anything, without the stream's root.
    pub async fn subjects(&self, rest: &str) -> Result<Vec<String>, Error> {
        let (root, filter) = (self.subject("").await?, self.subject(rest).await?);
        let subjects = self.link.subjects(&self.stream, &filter).await?;
        let rests = subjects
            .iter()
            .filter_map(|subject| subject.strip_prefix(&root));
        Ok(rests.map(str::to_owned).collect())
    }

    /// All that the server holds, tombstones too.
    pub async fn read_all(
        &self,
        next: u64,
        last: u64,
        limit: usize,
    ) -> Result<Stretch<Raw>, Error> {
        self.link
            .read_on(&self.stream, ">", next, last, limit)
            .await
    }

    /// Looks at `limit` at most, so it may find none before it has come to `last`.
    pub async fn read_live(
        &self,
        rest: &str,
        next: u64,
        last: u64,
        limit: usize,
    ) -> Result<Stretch<Raw>, Error> {
        let Some(layout) = self.layout().await? else {
            return Ok(Stretch::end(last));
        };
        let (filter, next) = (layout.subject(rest), next.max(layout.first_place()));
        let read = self
            .link
            .read_on(&self.stream, &filter, next, last, limit)
            .await;
        let mut stretch = unless(ErrorCode::STREAM_NOT_FOUND, read)?.unwrap_or(Stretch::end(last));
        stretch.items.retain(|(_, raw)| !is_tombstone(raw));
        stretch.next = stretch.next.min(last.saturating_add(1));
        Ok(stretch)
    }

    pub async fn read_on<M: Stored>(
        &self,
        rest: &str,
        next: u64,
        last: u64,
        limit: usize,
    ) -> Result<Stretch<M>, Error> {
        let Stretch { items, next } = self.read_live(rest, next, last, limit).await?;
        let items = items
            .iter()
            .map(|(place, raw)| Ok((*place, self.decode(raw)?)));
        let items = items.collect::<Result<_, Error>>()?;
        Ok(Stretch { items, next })
    }

    pub fn decode<M: Stored>(&self, raw: &Raw) -> Result<M, Error> {
        format::decode(&self.stream, raw)
    }

    /// Makes the stream of repairs or the audit log. Succeeds also if it exists.
    pub async fn create_shared(&self, what: &str, max_age: u64) -> Result<(), Error> {
        let limit =
            |config: &mut StreamConfig| (config.max_msgs, config.max_age) = (MAX_RECORDS, max_age);
        let may_name_domain = self.link.site.level() >= Level::TOMBSTONES;
        self.create(what, limit, None, may_name_domain).await
    }

    /// `limit` sets the stream's limits. 0.1.0 knows no subjects that name a domain.
    pub async fn create(
        &self,
        what: &str,
        limit: impl FnOnce(&mut StreamConfig),
        source: Option<&Source>,
        may_name_domain: bool,
    ) -> Result<(), Error> {
        let (names, domain) = (&self.link.names, self.link.site.domain());
        let domain = if may_name_domain { &domain } else { "" };
        let root = match &self.kind {
            Kind::DeadLetters(subscription) => names.dead_subject(subscription, domain),
            Kind::Repairs => names.repairs_subject(domain),
            Kind::Audit => names.audit_subject(domain),
        };
        let mut config = StreamConfig::own(&self.stream, what, format!("{root}.>"));
        config.max_msgs_per_subject = 1;
        limit(&mut config);
        create_own_stream(&self.link, config, source).await?;
        self.look().await.map(drop)
    }

    /// Leaves alone a stream of this name that is not ours.
    pub async fn delete(&self) -> Result<(), Error> {
        let info = self.link.stream_info(&self.stream).await?;
        if info.is_some_and(|info| info.config.is_own()) {
            self.link.delete_stream(&self.stream).await?;
        }
        *self.layout.lock().await = None;
        Ok(())
    }

    pub async fn put(&self, rest: &str, record: &impl Message) -> Result<(), Error> {
        self.link
            .publish(self.write(rest, record).await?)
            .await
            .map(drop)
    }

    async fn write(&self, rest: &str, record: &impl Message) -> Result<Write<'_>, Error> {
        Ok(self.write_to(self.subject(rest).await?, record.encode_to_vec().into()))
    }

    /// For a whole subject, as a record that has been read has it.
    pub fn write_to(&self, subject: String, payload: Bytes) -> Write<'_> {
        Write {
            stream: &self.stream,
            subject,
            payload,
            draw: Draw::UpperHalf,
        }
    }

    /// Returns whether the subject's record was at `place`, so that this has replaced it. Zero
    /// means that it has none.
    pub async fn put_if(
        &self,
        rest: &str,
        place: u64,
        record: &impl Message,
    ) -> Result<bool, Error> {
        let stored = self
            .link
            .publish_if(self.write(rest, record).await?, place)
            .await?;
        Ok(stored.is_some())
    }

    /// What a purge removes can come back after a crash of the server.
    pub async fn purge(&self, rest: &str) -> Result<(), Error> {
        let Some(layout) = self.layout().await? else {
            return Ok(());
        };
        let filter = layout.subject(rest);
        let purged = self.link.purge_subjects(&self.stream, &filter, None).await;
        unless(ErrorCode::STREAM_NOT_FOUND, purged).map(drop)
    }
}
