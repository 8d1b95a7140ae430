//! A subscription's dead-letter stream.
//!
//! A letter is one record on `letter.IDHASH.SEQUENCE.TIME`. Large content goes before it, in
//! records on `part.IDHASH.SEQUENCE.TIME.PARTSID.N`. Each subject is written only if it is empty, so a write
//! can be repeated any number of times. A letter that is updated moves to the end of the stream.

use std::{collections::BTreeSet, sync::Arc};

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message as _;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use siphasher::sip128::SipHasher13;
use tokio::sync::Mutex;

use super::{
    Error, Link, Sighting, Source, Stretch,
    link::unless,
    raw::{Raw, header_block},
    records::Records,
    source::Found,
    streams::{Get, OWN_STREAM, nanos},
};
use crate::{
    engine::Burial,
    ledger::FORMAT,
    policy::{DeadLetterPolicy, Time},
    proto::store::{Admission, Content, DeadLetter, DeadLetterPart, Position},
};

/// Larger content is stored apart, so that a listing does not have to read it.
const INLINE_BYTES: usize = 4 << 10;
const PART_BYTES: usize = 512 << 10;

#[derive(Clone, Copy)]
pub enum Lookup<'a> {
    All,
    Id(&'a str),
    Sequence(u64),
    Of(&'a Admission),
}

impl Lookup<'_> {
    fn subject(self) -> String {
        match self {
            Self::All => "letter.>".into(),
            Self::Id(id) => format!("letter.{}.*.*", hash(id)),
            Self::Sequence(sequence) => format!("letter.*.{sequence}.*"),
            Self::Of(message) => {
                let Position { sequence, time, .. } = message.position.unwrap_or_default();
                format!("letter.{}.{sequence}.{time}", hash(&message.id))
            }
        }
    }
}

impl DeadLetter {
    pub fn position(&self) -> Position {
        self.message
            .as_ref()
            .and_then(|message| message.position)
            .unwrap_or_default()
    }

    fn subject(&self) -> String {
        Lookup::Of(self.message.as_ref().unwrap_or(&Admission::default())).subject()
    }

    /// Of all parts that any writer has stored for its message, followed by `rest`.
    fn parts_subject(&self, rest: &str) -> String {
        format!("part{}.{rest}", self.subject().trim_start_matches("letter"))
    }

    fn part_subject(&self, n: impl std::fmt::Display) -> String {
        self.parts_subject(&format!("{:016x}.{n}", self.parts_id))
    }
}

#[derive(Clone)]
pub struct DeadLetters {
    records: Records,
    /// Random. No two writers share parts, so each may take back its own.
    writer: u64,
    /// The limits that the stream is known to have.
    configured: Arc<Mutex<Option<DeadLetterPolicy>>>,
}

impl DeadLetters {
    pub fn new(link: Link, subscription: &str) -> Self {
        let (stream, root) = (
            link.names.dead_stream(subscription),
            link.names.dead_subject(subscription),
        );
        Self {
            records: Records { link, stream, root },
            writer: fastrand::u64(..),
            configured: Arc::default(),
        }
    }

    /// Creates the stream, or brings its limits up to date.
    pub async fn configure(&self, policy: DeadLetterPolicy, source: &str) -> Result<(), Error> {
        let mut configured = self.configured.lock().await;
        if *configured == Some(policy) {
            return Ok(());
        }
        let max_age = policy.max_age.map_or(0, nanos);
        let subject = format!("STREAM.INFO.{}", self.records.stream);
        let info = self.records.link.api::<Value>(&subject, Value::Null);
        let Some(mut info) = unless(Error::STREAM_NOT_FOUND, info.await)? else {
            let config = json!({
                "name": self.records.stream,
                "description": format!("{OWN_STREAM} dead letters"),
                "subjects": [self.records.subject(">")],
                "storage": "file",
                "discard": "new",
                "max_msgs_per_subject": 1,
                "max_age": max_age,
                "max_bytes": policy.max_bytes.map_or(-1, |bytes| bytes as i64),
            });
            self.records
                .link
                .create_own_stream(config, Some(source))
                .await?;
            *configured = Some(policy);
            return Ok(());
        };
        // JetStream would drop letters to get under a lower limit. Full is as far as we go.
        let held = info["state"]["bytes"].as_u64().unwrap_or(0);
        let limit = policy.max_bytes.map(|bytes| bytes.max(held));
        let max_bytes = limit.map_or(-1, |bytes| bytes as i64);
        let mut config = info["config"].take();
        if config["max_age"] != max_age || config["max_bytes"] != max_bytes {
            config["max_age"] = max_age.into();
            config["max_bytes"] = max_bytes.into();
            // It may not exceed `max_age`. Zero has the server choose.
            config["duplicate_window"] = 0.into();
            let subject = format!("STREAM.UPDATE.{}", self.records.stream);
            self.records
                .link
                .api::<IgnoredAny>(&subject, config)
                .await?;
        }
        *configured = Some(policy).filter(|_| limit == policy.max_bytes);
        Ok(())
    }

    pub async fn bury(
        &self,
        burial: Burial,
        policy: DeadLetterPolicy,
        source: &Source,
    ) -> Result<(), Error> {
        self.configure(policy, &source.stream).await?;
        let mut content = read_content(&burial, source).await?;
        if !policy.payload {
            content.payload = None;
        }
        if !policy.headers {
            content.headers.clear();
        }
        let written = self.write(burial.letter, &content).await;
        if written == Err(Error::NoResponders) {
            // The stream may have been deleted. The next try will make it again.
            *self.configured.lock().await = None;
        }
        written
    }

    async fn write(&self, mut letter: DeadLetter, content: &Content) -> Result<(), Error> {
        let content = Bytes::from(content.encode_to_vec());
        if content.len() <= INLINE_BYTES {
            letter.content = content;
            return self
                .records
                .put_if(&letter.subject(), 0, &letter)
                .await
                .map(drop);
        }
        let size = PART_BYTES.min(self.records.link.max_payload() - 1024);
        letter.parts_id = SipHasher13::new_with_keys(self.writer, size as u64)
            .hash(&content)
            .h1;
        letter.parts = content.len().div_ceil(size) as u32;
        let written = async {
            for (n, part) in content.chunks(size).enumerate() {
                let record = DeadLetterPart {
                    format: FORMAT,
                    content: content.slice_ref(part),
                };
                self.records
                    .put_if(&letter.part_subject(n), 0, &record)
                    .await?;
            }
            self.records.put_if(&letter.subject(), 0, &letter).await
        };
        match written.await {
            Ok(_) => self.remove_stray_parts(&letter).await,
            // They would take the room of smaller letters, and no discard could remove them.
            Err(error)
                if error.is_full()
                    && self
                        .records
                        .get::<DeadLetter>(&letter.subject())
                        .await?
                        .is_none() =>
            {
                self.records
                    .purge(&letter.part_subject('*'))
                    .await
                    .and(Err(error))
            }
            Err(error) => Err(error),
        }
    }

    /// Removes what other tries have left of the same message, now that one has become its letter.
    async fn remove_stray_parts(&self, ours: &DeadLetter) -> Result<(), Error> {
        let Some((_, letter)) = self.records.get::<DeadLetter>(&ours.subject()).await? else {
            return Ok(());
        };
        let request =
            json!({ "subjects_filter": self.records.subject(&letter.parts_subject(">")) });
        let info: Value = self
            .records
            .link
            .api(&format!("STREAM.INFO.{}", self.records.stream), request)
            .await?;
        let stored = info["state"]["subjects"]
            .as_object()
            .into_iter()
            .flat_map(|subjects| subjects.keys());
        let ids: BTreeSet<_> = stored
            .filter_map(|subject| subject.rsplit('.').nth(1))
            .collect();
        for id in ids {
            if u64::from_str_radix(id, 16) != Ok(letter.parts_id) {
                self.records
                    .purge(&letter.parts_subject(&format!("{id}.*")))
                    .await?;
            }
        }
        Ok(())
    }

    /// Returns whether the letter was still at `place`, and so has been replaced.
    pub async fn update(
        &self,
        place: u64,
        letter: &DeadLetter,
        policy: DeadLetterPolicy,
    ) -> Result<bool, Error> {
        // Its parts must not age out before it does.
        for n in (0..letter.parts).filter(|_| policy.max_age.is_some()) {
            let subject = letter.part_subject(n);
            if let Some((place, part)) = self.records.get::<DeadLetterPart>(&subject).await? {
                self.records.put_if(&subject, place, &part).await?;
            }
        }
        self.records.put_if(&letter.subject(), place, letter).await
    }

    /// Returns whether it has gone. One that has moved from `place` may stay.
    pub async fn remove(&self, place: u64, letter: &DeadLetter) -> Result<bool, Error> {
        if letter.parts > 0 {
            // The letter last, so that a removal that broke off is seen, and can be repeated.
            self.records.purge(&letter.part_subject('*')).await?;
            return self.records.purge(&letter.subject()).await.map(|()| true);
        }
        let (subject, request) = (
            format!("STREAM.MSG.DELETE.{}", self.records.stream),
            json!({ "seq": place, "no_erase": true }),
        );
        match self.records.link.api::<IgnoredAny>(&subject, request).await {
            // Servers differ in how they say that there is no such message.
            Err(Error::Api { .. })
                if self
                    .records
                    .link
                    .get(&self.records.stream, Get::At(place))
                    .await?
                    .is_none() =>
            {
                Ok(false)
            }
            result => result.map(|_| true),
        }
    }

    pub async fn count(&self) -> Result<u64, Error> {
        // An offset past the end leaves the list of subjects out, and keeps their total. Parts are few.
        let request =
            json!({ "subjects_filter": self.records.subject("part.>"), "offset": i32::MAX });
        let info = self
            .records
            .link
            .api::<Value>(&format!("STREAM.INFO.{}", self.records.stream), request)
            .await;
        let info = unless(Error::STREAM_NOT_FOUND, info)?.unwrap_or_default();
        let [records, parts] =
            [&info["state"]["messages"], &info["total"]].map(|n| n.as_u64().unwrap_or(0));
        Ok(records.saturating_sub(parts))
    }

    pub async fn delete(&self) -> Result<(), Error> {
        self.records.link.delete_stream(&self.records.stream).await
    }

    /// No letter is at a later place now.
    pub async fn last_place(&self) -> Result<u64, Error> {
        Ok(self.records.state().await?.last_seq)
    }

    /// Reads about `limit` of the letters that any of `lookups` finds, from `next` towards `last`.
    pub async fn read_on(
        &self,
        lookups: &[Lookup<'_>],
        next: u64,
        last: u64,
        limit: usize,
    ) -> Result<Stretch<DeadLetter>, Error> {
        let each = if lookups.len() > 1 {
            (limit / lookups.len()).max(2)
        } else {
            limit
        };
        let subjects: Vec<_> = lookups.iter().map(|lookup| lookup.subject()).collect();
        let reads: Vec<_> = subjects
            .iter()
            .map(|subject| self.records.read_on(subject, next, last, each))
            .collect();
        let stretches: Vec<_> = stream::iter(reads).buffered(8).try_collect().await?;
        let next = stretches
            .iter()
            .map(|stretch| stretch.next)
            .min()
            .unwrap_or(next);
        let mut items: Vec<_> = stretches
            .into_iter()
            .flat_map(|stretch| stretch.items)
            .collect();
        items.retain(|(place, _)| *place < next);
        items.sort_by_key(|(place, _)| *place);
        Ok(Stretch { items, next })
    }

    /// The newest letter that matches, with its place.
    pub async fn find(&self, lookup: Lookup<'_>) -> Result<Option<(u64, DeadLetter)>, Error> {
        self.records.get(&lookup.subject()).await
    }

    /// Without a payload if a part of it has been removed.
    pub async fn content(&self, letter: &DeadLetter) -> Result<Content, Error> {
        let mut bytes = BytesMut::from(letter.content.clone());
        for n in 0..letter.parts {
            match self
                .records
                .get::<DeadLetterPart>(&letter.part_subject(n))
                .await?
            {
                Some((_, part)) => bytes.extend_from_slice(&part.content),
                None => return Ok(Content::default()),
            }
        }
        Content::decode(bytes.freeze()).map_err(|_| Error::other("its payload is damaged"))
    }

    /// The message that a letter is about. What the letter lacks comes from the stream.
    pub async fn message(&self, letter: &DeadLetter) -> Result<Option<Sighting>, Error> {
        let (
            Content {
                subject,
                headers,
                payload,
            },
            position,
        ) = (self.content(letter).await?, letter.position());
        if (payload.is_none() || headers.is_empty())
            && let Some(whole) = Source::new(self.records.link.clone(), &letter.stream)
                .message(position)
                .await?
        {
            return Ok(Some(whole));
        }
        let (sequence, time) = (position.sequence, Time(position.time));
        Ok(payload.map(|payload| {
            Raw {
                subject,
                sequence,
                headers,
                payload,
                time,
            }
            .into_message()
        }))
    }
}

/// Keeps the user's id out of the subject. The key is zero, so that it outlives any ledger.
fn hash(id: &str) -> String {
    format!("{:032x}", SipHasher13::new().hash(id.as_bytes()).as_u128())
}

/// From the stream, whose header bytes are exact. Else from memory, else nothing but the subject.
async fn read_content(burial: &Burial, source: &Source) -> Result<Content, Error> {
    let found = source.find(Get::At(burial.position.sequence)).await;
    match (unless(Error::STREAM_NOT_FOUND, found)?, &burial.body) {
        (Some(Found::Message(raw)), _) if raw.position() == burial.position => Ok(Content {
            subject: raw.subject,
            headers: raw.headers,
            payload: Some(raw.payload),
        }),
        (_, Some(body)) => Ok(Content {
            subject: body.subject().to_owned(),
            headers: header_block(&body.headers()),
            payload: Some(body.payload().to_vec().into()),
        }),
        (Some(Found::NoneUpTo(last)), None)
            if last < burial.position.sequence && !burial.orphaned =>
        {
            Err(Error::other("the source stream ends before the message"))
        }
        (_, None) => Ok(Content::default()),
    }
}
