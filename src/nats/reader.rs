//! A consumer that lasts for one reading, and takes no acks.

use std::time::Duration;

use async_nats::{Message, Subscriber};
use futures_util::StreamExt;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    Error, Link,
    feed::{pull_bytes, pull_request},
    link::API_TIMEOUT,
    streams::nanos,
};

/// It is deleted when this is dropped.
pub(crate) struct Reader {
    link: Link,
    /// `STREAM.CONSUMER`.
    path: String,
    inbox: String,
    messages: Subscriber,
    /// How many messages it had before it when it was made.
    pub pending: u64,
}

impl Reader {
    /// `config` says where it starts, and on which subjects.
    pub async fn open(link: &Link, stream: &str, mut config: Value) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Created {
            num_pending: u64,
        }
        config["ack_policy"] = "none".into();
        config["mem_storage"] = true.into();
        config["num_replicas"] = 1.into();
        config["inactive_threshold"] = nanos(Duration::from_secs(15)).into();
        let (path, inbox) = (
            format!("{stream}.load_{:016x}", fastrand::u64(..)),
            link.client.new_inbox(),
        );
        let request = json!({ "stream_name": stream, "config": config });
        let created: Created = link
            .api(&format!("CONSUMER.CREATE.{path}"), request)
            .await?;
        let messages = link.client.subscribe(inbox.clone()).await;
        Ok(Self {
            link: link.clone(),
            path,
            inbox,
            messages: messages.map_err(Error::other)?,
            pending: created.num_pending,
        })
    }

    pub async fn pull(&self, batch: usize) -> Result<(), Error> {
        let link = &self.link;
        let next = format!("{}.CONSUMER.MSG.NEXT.{}", link.api_prefix, self.path);
        let request = pull_request(batch, pull_bytes(link));
        let pulled = (link.client).publish_with_reply(next, self.inbox.clone(), request);
        pulled.await.map_err(Error::other)
    }

    /// A delivery, or a status of the pull.
    pub async fn next(&mut self) -> Result<Message, Error> {
        let message = tokio::time::timeout(API_TIMEOUT, self.messages.next()).await;
        message.ok().flatten().ok_or(Error::TimedOut)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let (link, subject) = (self.link.clone(), format!("CONSUMER.DELETE.{}", self.path));
        tokio::spawn(async move {
            // If this fails, the server removes it once it has been idle.
            let _ = link.api::<IgnoredAny>(&subject, Value::Null).await;
        });
    }
}
