//! A subscription's dead-letter stream.
//!
//! A letter is one record on `letter.IDHASH.SEQUENCE.TIME`. Large content goes before it, in
//! records on `part.SEQUENCE.TIME.SIZE.N`. Each subject is written only if it is empty, so a write
//! can be repeated any number of times.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use prost::Message as _;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use siphasher::sip128::SipHasher13;
use tokio::sync::Mutex;

use super::{
    Error, Link, Source,
    link::unless,
    raw::header_block,
    source::Found,
    streams::{Get, OWN_STREAM, nanos},
};
use crate::{
    engine::Burial,
    ledger::{self, FORMAT},
    policy::DeadLetterPolicy,
    proto::store::{Content, DeadLetter, DeadLetterPart, Position},
};

/// Larger content is stored apart, so that a listing does not have to read it.
const INLINE_BYTES: usize = 4 << 10;
const PART_BYTES: usize = 512 << 10;

pub enum Lookup<'a> {
    Id(&'a str),
    Sequence(u64),
}

#[derive(Clone)]
pub struct DeadLetters {
    link: Link,
    stream: String,
    root: String,
    /// The limits that the stream is known to have.
    configured: Arc<Mutex<Option<DeadLetterPolicy>>>,
}

impl DeadLetters {
    pub fn new(link: Link, subscription: &str) -> Self {
        Self {
            stream: link.names.dead_stream(subscription),
            root: link.names.dead_subject(subscription),
            configured: Arc::default(),
            link,
        }
    }

    /// Creates the stream, or brings its limits up to date.
    pub async fn configure(&self, policy: DeadLetterPolicy, source: &str) -> Result<(), Error> {
        let mut configured = self.configured.lock().await;
        if *configured == Some(policy) {
            return Ok(());
        }
        let max_age = policy.max_age.map_or(0, nanos);
        let subject = format!("STREAM.INFO.{}", self.stream);
        let info = self.link.api::<Value>(&subject, Value::Null);
        let Some(mut info) = unless(Error::STREAM_NOT_FOUND, info.await)? else {
            let config = json!({
                "name": self.stream,
                "description": format!("{OWN_STREAM} dead letters"),
                "subjects": [format!("{}.>", self.root)],
                "storage": "file",
                "discard": "new",
                "max_msgs_per_subject": 1,
                "max_age": max_age,
                "max_bytes": policy.max_bytes.map_or(-1, |bytes| bytes as i64),
            });
            self.link.create_own_stream(config, Some(source)).await?;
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
            let subject = format!("STREAM.UPDATE.{}", self.stream);
            self.link.api::<IgnoredAny>(&subject, config).await?;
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
        let written = self.write(burial.position, burial.letter, &content).await;
        if written == Err(Error::NoResponders) {
            // The stream may have been deleted. The next try will make it again.
            *self.configured.lock().await = None;
        }
        written
    }

    async fn write(
        &self,
        position: Position,
        mut letter: DeadLetter,
        content: &Content,
    ) -> Result<(), Error> {
        let Position { sequence, time } = position;
        let id = letter.message.as_ref().map_or("", |message| &message.id);
        let subject = format!("{}.letter.{}.{sequence}.{time}", self.root, hash(id));
        let content = Bytes::from(content.encode_to_vec());
        if content.len() <= INLINE_BYTES {
            letter.content = content;
        } else {
            let size = PART_BYTES.min(self.link.max_payload() - 1024);
            letter.part_size = size as u32;
            for part in content.chunks(size) {
                let record = DeadLetterPart {
                    format: FORMAT,
                    content: content.slice_ref(part),
                };
                let subject = self.part_subject(position, &letter, letter.parts);
                self.link
                    .publish_if(subject, 0, record.encode_to_vec().into())
                    .await?;
                letter.parts += 1;
            }
        }
        let stored = self
            .link
            .publish_if(subject, 0, letter.encode_to_vec().into());
        stored.await.map(drop)
    }

    fn part_subject(&self, position: Position, letter: &DeadLetter, n: u32) -> String {
        let Position { sequence, time } = position;
        format!(
            "{}.part.{sequence}.{time}.{}.{n}",
            self.root, letter.part_size
        )
    }

    pub async fn count(&self) -> Result<u64, Error> {
        // An offset past the end leaves the list of subjects out, and keeps their total.
        let request =
            json!({ "subjects_filter": format!("{}.letter.>", self.root), "offset": i32::MAX });
        let info = self
            .link
            .api::<Value>(&format!("STREAM.INFO.{}", self.stream), request)
            .await;
        let total = unless(Error::STREAM_NOT_FOUND, info)?.and_then(|info| info["total"].as_u64());
        Ok(total.unwrap_or(0))
    }

    pub async fn delete(&self) -> Result<(), Error> {
        self.link.delete_stream(&self.stream).await
    }

    /// The first letter at or after a place in the store, with its own place.
    pub async fn next(&self, from: u64) -> Result<Option<(u64, DeadLetter)>, Error> {
        self.get(Get::From(from, &format!("{}.letter.>", self.root)))
            .await
    }

    /// The newest letter that matches.
    pub async fn find(&self, lookup: Lookup<'_>) -> Result<Option<DeadLetter>, Error> {
        let filter = match lookup {
            Lookup::Id(id) => format!("{}.letter.{}.*.*", self.root, hash(id)),
            Lookup::Sequence(sequence) => format!("{}.letter.*.{sequence}.*", self.root),
        };
        Ok(self
            .get(Get::Last(&filter))
            .await?
            .map(|(_, letter)| letter))
    }

    pub async fn content(&self, letter: &DeadLetter) -> Result<Content, Error> {
        let position = letter.message.as_ref().and_then(|message| message.position);
        let mut bytes = BytesMut::from(letter.content.clone());
        for n in 0..letter.parts {
            let subject = self.part_subject(position.unwrap_or_default(), letter, n);
            let part = self.get::<DeadLetterPart>(Get::Last(&subject)).await?;
            let (_, part) =
                part.ok_or_else(|| Error::other("a part of its payload has been removed"))?;
            bytes.extend_from_slice(&part.content);
        }
        Content::decode(bytes.freeze()).map_err(|_| Error::other("its payload is damaged"))
    }

    async fn get<M: prost::Message + Default>(
        &self,
        get: Get<'_>,
    ) -> Result<Option<(u64, M)>, Error> {
        let raw = self.link.get(&self.stream, get).await;
        let Some(raw) = unless(Error::STREAM_NOT_FOUND, raw)?.flatten() else {
            return Ok(None);
        };
        let record = ledger::decode(&raw.payload).map_err(|why| {
            Error::Other(format!(
                "record {} of {} cannot be read: {why}",
                raw.sequence, self.stream
            ))
        })?;
        Ok(Some((raw.sequence, record)))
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
            subject: body.subject.clone(),
            headers: header_block(&body.headers),
            payload: Some(body.payload.clone()),
        }),
        (Some(Found::NoneUpTo(last)), None)
            if last < burial.position.sequence && !burial.orphaned =>
        {
            Err(Error::other("the source stream ends before the message"))
        }
        (_, None) => Ok(Content::default()),
    }
}
