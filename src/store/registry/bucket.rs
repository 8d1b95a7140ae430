//! The registry's key-value bucket. Reads go to its leader, since a direct get may be stale.

use bytes::Bytes;

use crate::{
    nats::{Discard, Draw, Error, Get, Link, Raw, Reader, StreamConfig, Write, lossy_headers},
    store::own_stream::create_own_stream,
};

/// A key's latest value. It is empty if the key has been deleted.
pub struct Change {
    pub key: String,
    pub revision: u64,
    pub value: Bytes,
    /// It has been deleted or purged with a key-value client, and so not by Ackgate.
    pub is_foreign_removal: bool,
}

#[derive(Clone)]
pub struct Bucket {
    link: Link,
    stream: String,
    /// What a key's subject starts with.
    root: String,
}

impl Bucket {
    pub fn new(link: Link) -> Self {
        let name = link.names.bucket();
        Self {
            stream: link.names.bucket_stream(),
            root: format!("$KV.{name}."),
            link,
        }
    }

    /// Also learns JetStream's domain.
    pub async fn exists(&self) -> Result<bool, Error> {
        if let Some(info) = self.link.stream_info(&self.stream).await? {
            self.link.site.set_domain(info.domain);
            return Ok(true);
        }
        // A node that has just started may not know of it yet.
        let listed = self.link.streams_on(&format!("{}>", self.root)).await?;
        match listed.iter().any(|info| info.config.name == self.stream) {
            true => Err(Error::NoResponders),
            false => Ok(false),
        }
    }

    /// Has one of its records delivered, to see the form of the server's ack subjects.
    pub async fn learn_ack_root(&self) -> Result<(), Error> {
        Reader::learn_ack_root(&self.link, &self.stream).await
    }

    /// How many keys start with this prefix, deleted ones included.
    pub async fn count(&self, prefix: &str) -> Result<u64, Error> {
        let filter = format!("{}{prefix}>", self.root);
        Ok(self.link.count_subjects(&self.stream, &filter).await?.1)
    }

    pub async fn create(&self) -> Result<(), Error> {
        let config = StreamConfig {
            discard: Some(Discard::New),
            max_msgs_per_subject: 1,
            allow_rollup_hdrs: true,
            deny_delete: true,
            ..StreamConfig::own(&self.stream, "the registry", format!("{}>", self.root))
        };
        create_own_stream(&self.link, config, None).await
    }

    /// The first change after a revision. Following them yields every key's latest value.
    pub async fn after(&self, revision: u64) -> Result<Option<Change>, Error> {
        let raw = self.link.get(&self.stream, Get::From(revision + 1, ">"));
        Ok(raw.await?.map(|raw| self.change(raw)))
    }

    pub async fn get(&self, key: &str) -> Result<Option<Change>, Error> {
        let subject = format!("{}{key}", self.root);
        let raw = self.link.get_confirmed(&self.stream, &subject).await?;
        Ok(raw.map(|raw| self.change(raw)))
    }

    fn change(&self, raw: Raw) -> Change {
        Change {
            key: raw.subject.trim_start_matches(&self.root).to_owned(),
            revision: raw.sequence,
            is_foreign_removal: (lossy_headers(&raw.headers).iter())
                .any(|h| h.name == "KV-Operation"),
            value: raw.payload,
        }
    }

    /// `$KV` subjects do not cross into another domain, but its API maps them.
    fn write(&self, key: &str, payload: Bytes, draw: Draw) -> Write<'_> {
        let subject = match self.link.settings.domain {
            Some(_) => self.link.api_subject(&format!("{}{key}", self.root)),
            None => format!("{}{key}", self.root),
        };
        Write {
            stream: &self.stream,
            subject,
            payload,
            draw,
        }
    }

    /// Returns the new revision.
    pub async fn put(&self, key: &str, value: Bytes, draw: Draw) -> Result<u64, Error> {
        self.link.publish(self.write(key, value, draw)).await
    }

    /// Writes only if the key is still at `revision`, which is zero for a key never written.
    pub async fn swap(&self, key: &str, revision: u64, value: Bytes) -> Result<Option<u64>, Error> {
        self.link
            .publish_if(self.write(key, value, Draw::All), revision)
            .await
    }

    /// Removes the keys that match without a trace: those before a revision, or with zero all. They
    /// can come back after a crash of the server.
    pub async fn purge(&self, keys: &str, before: u64) -> Result<(), Error> {
        let filter = format!("{}{keys}", self.root);
        self.link
            .purge_subjects(&self.stream, &filter, Some(before))
            .await
    }
}
