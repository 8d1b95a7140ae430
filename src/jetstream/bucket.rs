//! The registry's key-value bucket. Reads go to its leader, since a direct get may be stale.

use async_nats::Subscriber;
use bytes::Bytes;
use serde_json::json;

use super::{
    Error, Link,
    streams::{Get, OWN_STREAM},
};

/// A key's latest value. It is empty if the key has been deleted.
pub struct Change {
    pub key: String,
    pub revision: u64,
    pub value: Bytes,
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
            stream: format!("KV_{name}"),
            root: format!("$KV.{name}."),
            link,
        }
    }

    /// Returns whether it was missing.
    pub async fn provide(&self) -> Result<bool, Error> {
        if self.link.stream_info(&self.stream).await?.is_some() {
            return Ok(false);
        }
        let config = json!({
            "name": self.stream,
            "description": format!("{OWN_STREAM} the registry"),
            "subjects": [format!("{}>", self.root)],
            "storage": "file",
            "discard": "new",
            "max_msgs_per_subject": 1,
            "allow_rollup_hdrs": true,
            "deny_delete": true,
        });
        self.link
            .create_own_stream(config, None)
            .await
            .map(|()| true)
    }

    /// The first change after a revision. Following them yields every key's latest value.
    pub async fn after(&self, revision: u64) -> Result<Option<Change>, Error> {
        self.read(Get::From(revision + 1, ">")).await
    }

    pub async fn get(&self, key: &str) -> Result<Option<Change>, Error> {
        self.read(Get::Last(&format!("{}{key}", self.root))).await
    }

    async fn read(&self, get: Get<'_>) -> Result<Option<Change>, Error> {
        let raw = self.link.get(&self.stream, get).await?;
        Ok(raw.map(|raw| Change {
            key: raw.subject.trim_start_matches(&self.root).to_owned(),
            revision: raw.sequence,
            value: raw.payload,
        }))
    }

    /// `$KV` subjects do not cross into another domain, but its API maps them.
    fn write_subject(&self, key: &str) -> String {
        match self.link.settings.domain {
            Some(_) => format!("{}.{}{key}", self.link.api_prefix, self.root),
            None => format!("{}{key}", self.root),
        }
    }

    /// Returns the new revision.
    pub async fn put(&self, key: &str, value: Bytes) -> Result<u64, Error> {
        let stored = self.link.publish(self.write_subject(key), None, value);
        Ok(stored.await?.sequence)
    }

    /// Writes only if the key is still at `revision`, which is zero for a key never written.
    pub async fn swap(&self, key: &str, revision: u64, value: Bytes) -> Result<Option<u64>, Error> {
        self.link
            .publish_if(self.write_subject(key), revision, value)
            .await
    }

    /// Removes a key without a trace, so that those who follow the changes do not learn of it.
    pub async fn purge(&self, key: &str) -> Result<(), Error> {
        let filter = format!("{}{key}", self.root);
        self.link
            .purge(&self.stream, json!({ "filter": filter }))
            .await
    }

    /// Asks all replicas to read the changes now. Otherwise they do so a moment later.
    pub async fn nudge(&self) {
        if self.link.is_connected() {
            let _ = self
                .link
                .client
                .publish(self.link.names.nudge_subject(), Bytes::new())
                .await;
        }
    }

    pub async fn nudges(&self) -> Result<Subscriber, Error> {
        let subscribed = self.link.client.subscribe(self.link.names.nudge_subject());
        subscribed.await.map_err(Error::other)
    }
}
