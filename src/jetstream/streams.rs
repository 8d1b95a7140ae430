//! Requests about streams.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::{Value, json};

use super::{Error, Link, link::unless, raw::Raw};
use crate::{
    config::StreamSettings,
    policy::{Names, Time},
};

#[derive(Debug, Deserialize)]
pub struct StreamInfo {
    pub config: StreamConfig,
    pub state: StreamState,
    /// The server's clock.
    #[serde(default, deserialize_with = "time")]
    pub ts: Time,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct StreamConfig {
    pub name: String,
    pub subjects: Vec<String>,
    pub retention: String,
    pub num_replicas: u8,
    /// In nanoseconds. Zero means no limit.
    pub max_age: u64,
    description: String,
    mirror: Option<Origin>,
    sources: Vec<Origin>,
}

#[derive(Debug, Deserialize)]
struct Origin {
    name: String,
}

/// What the descriptions of our own streams start with, under any prefix.
pub(super) const OWN_STREAM: &str = "Ackgate's own:";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct StreamState {
    pub messages: u64,
    pub bytes: u64,
    pub first_seq: u64,
    #[serde(deserialize_with = "time")]
    pub first_ts: Time,
    pub last_seq: u64,
    /// Gaps between the first and the last.
    pub num_deleted: u64,
    #[serde(deserialize_with = "time")]
    pub last_ts: Time,
}

pub(super) fn time<'de, D: Deserializer<'de>>(reader: D) -> Result<Time, D::Error> {
    let text = String::deserialize(reader)?;
    Time::parse(&text).ok_or_else(|| serde::de::Error::custom("not a time"))
}

pub(super) fn nanos(duration: Duration) -> u64 {
    (Time(0) + duration).0.min(i64::MAX as u64)
}

impl StreamInfo {
    pub fn is_work_queue(&self) -> bool {
        self.config.retention == "workqueue"
    }

    /// Fails if a subscription on it would show workers what belongs to NATS or to Ackgate.
    pub fn check_readable(&self, names: &Names) -> Result<(), &'static str> {
        let config = &self.config;
        let origins = config
            .mirror
            .iter()
            .chain(&config.sources)
            .map(|origin| &origin.name);
        let reserved = origins
            .chain([&config.name])
            .any(|name| names.is_reserved_stream(name))
            || config
                .subjects
                .iter()
                .any(|subject| names.is_reserved_subject(subject))
            || config.description.starts_with(OWN_STREAM);
        if reserved {
            return Err("it holds subjects that belong to NATS or to Ackgate");
        }
        Ok(())
    }

    /// Whether an ack or a term removes the message.
    pub fn deletes_settled(&self) -> bool {
        self.config.retention != "limits"
    }
}

impl Link {
    pub async fn stream_info(&self, stream: &str) -> Result<Option<StreamInfo>, Error> {
        let info = self
            .api(&format!("STREAM.INFO.{stream}"), Value::Null)
            .await;
        unless(Error::STREAM_NOT_FOUND, info)
    }

    /// Succeeds also if a stream of that name is there already, whatever its settings.
    pub(super) async fn create_stream(&self, config: Value) -> Result<(), Error> {
        let subject = format!(
            "STREAM.CREATE.{}",
            config["name"].as_str().unwrap_or_default()
        );
        unless::<IgnoredAny>(Error::STREAM_EXISTS, self.api(&subject, config).await).map(drop)
    }

    /// Creates a stream that must survive what its source does: with `nats.replicas`, else as
    /// many as `source` has, else three on a cluster.
    pub(super) async fn create_own_stream(
        &self,
        mut config: Value,
        source: Option<&str>,
    ) -> Result<(), Error> {
        let mut replicas = self.settings.replicas;
        if let (None, Some(source)) = (replicas, source) {
            replicas = self
                .stream_info(source)
                .await?
                .map(|info| info.config.num_replicas);
        }
        config["num_replicas"] = replicas.unwrap_or(3).into();
        match self.create_stream(config.clone()).await {
            Err(error) if replicas.is_none() && error.is(Error::NOT_CLUSTERED) => {
                config["num_replicas"] = 1.into();
                self.create_stream(config).await
            }
            result => result,
        }
    }

    /// Creates a stream of the configuration file. Returns whether it was missing.
    pub async fn provide_stream(
        &self,
        name: &str,
        settings: &StreamSettings,
    ) -> Result<bool, Error> {
        if self.stream_info(name).await?.is_some() {
            return Ok(false);
        }
        let config = json!({
            "name": name,
            "subjects": settings.subjects,
            "retention": settings.retention,
            "storage": settings.storage,
            "num_replicas": settings.replicas.or(self.settings.replicas).unwrap_or(1),
            "max_age": settings.max_age.map_or(0, nanos),
            "max_bytes": settings.max_bytes.map_or(-1, |bytes| bytes as i64),
            // A full stream refuses the publisher, who can tell, and drops nothing unseen.
            "discard": "new",
        });
        self.create_stream(config).await.map(|()| true)
    }

    pub(super) async fn delete_stream(&self, stream: &str) -> Result<(), Error> {
        let deleted = self
            .api(&format!("STREAM.DELETE.{stream}"), Value::Null)
            .await;
        unless::<IgnoredAny>(Error::STREAM_NOT_FOUND, deleted).map(drop)
    }

    pub(super) async fn purge(&self, stream: &str, request: Value) -> Result<(), Error> {
        let purged = self.api(&format!("STREAM.PURGE.{stream}"), request).await;
        purged.map(|IgnoredAny| ())
    }

    pub(super) async fn streams_on(&self, subject: &str) -> Result<Vec<StreamInfo>, Error> {
        #[derive(Deserialize)]
        struct Page {
            streams: Option<Vec<StreamInfo>>,
        }
        let page: Page = self
            .api("STREAM.LIST", json!({ "subject": subject }))
            .await?;
        Ok(page.streams.unwrap_or_default())
    }

    /// Reads through the stream's leader: a direct get may be stale.
    pub(super) async fn get(&self, stream: &str, get: Get<'_>) -> Result<Option<Raw>, Error> {
        #[derive(Deserialize)]
        struct Answer {
            message: Raw,
        }
        let request = match get {
            Get::At(sequence) => json!({ "seq": sequence }),
            Get::From(sequence, filter) => json!({ "seq": sequence, "next_by_subj": filter }),
            Get::Last(filter) => json!({ "last_by_subj": filter }),
        };
        let answer = self.api(&format!("STREAM.MSG.GET.{stream}"), request).await;
        Ok(unless::<Answer>(Error::MESSAGE_NOT_FOUND, answer)?.map(|answer| answer.message))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Get<'a> {
    At(u64),
    /// The first at or after a sequence that matches a filter.
    From(u64, &'a str),
    Last(&'a str),
}
