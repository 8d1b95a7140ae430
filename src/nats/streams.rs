//! Requests about streams.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::{Value, json};

use super::{Error, Link, link::unless, raw::Raw};
use crate::{
    config::StreamSettings,
    model::{Names, Time},
};

#[derive(Debug, Deserialize)]
pub struct StreamInfo {
    pub config: StreamConfig,
    pub state: StreamState,
    /// The server's clock.
    #[serde(default, deserialize_with = "time")]
    pub ts: Time,
    #[serde(default, deserialize_with = "time")]
    pub(crate) created: Time,
    #[serde(default)]
    pub(crate) domain: String,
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
    /// For these three, -1 or zero means no limit.
    pub(crate) max_bytes: i64,
    max_msgs: i64,
    max_msgs_per_subject: i64,
    discard: String,
    pub(crate) description: String,
    mirror: Option<Origin>,
    sources: Vec<Origin>,
}

#[derive(Debug, Deserialize)]
struct Origin {
    name: String,
}

/// What the descriptions of our own streams start with, under any prefix.
pub(crate) const OWN_STREAM: &str = "Ackgate's own:";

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
    pub(crate) consumer_count: u64,
    /// Only those that were asked for.
    subjects: BTreeMap<String, u64>,
}

pub(crate) fn time<'de, D: Deserializer<'de>>(reader: D) -> Result<Time, D::Error> {
    let text = String::deserialize(reader)?;
    Time::parse(&text).ok_or_else(|| serde::de::Error::custom("not a time"))
}

pub(crate) fn nanos(duration: Duration) -> u64 {
    (Time(0) + duration).0.min(i64::MAX as u64)
}

impl StreamInfo {
    pub fn is_work_queue(&self) -> bool {
        self.config.retention == "workqueue"
    }

    pub(crate) fn has_interest_retention(&self) -> bool {
        self.config.retention == "interest"
    }

    /// Its own limits may have removed any message that was published before this.
    pub(crate) fn expired_before(&self) -> Time {
        let config = &self.config;
        let drops_oldest = config.discard != "new" && config.max_bytes.max(config.max_msgs) > 0;
        match config.max_age {
            _ if drops_oldest || config.max_msgs_per_subject > 0 => Time::NEVER,
            0 => Time(0),
            max_age => self.ts - Duration::from_nanos(max_age),
        }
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

    /// With the number of subjects that match the filter and have a message.
    pub(crate) async fn count_subjects(
        &self,
        stream: &str,
        filter: &str,
    ) -> Result<(StreamInfo, u64), Error> {
        #[derive(Deserialize)]
        struct Counted {
            #[serde(flatten)]
            info: StreamInfo,
            #[serde(default)]
            total: u64,
        }
        // An offset past the end leaves the list of subjects out, and keeps their total.
        let request = json!({ "subjects_filter": filter, "offset": i32::MAX });
        let counted: Counted = self.api(&format!("STREAM.INFO.{stream}"), request).await?;
        Ok((counted.info, counted.total))
    }

    /// The subjects that match the filter and have a message: the first 100,000.
    pub(crate) async fn subjects(&self, stream: &str, filter: &str) -> Result<Vec<String>, Error> {
        let request = json!({ "subjects_filter": filter });
        let info: StreamInfo = self.api(&format!("STREAM.INFO.{stream}"), request).await?;
        Ok(info.state.subjects.into_keys().collect())
    }

    /// Succeeds also if a stream of that name is there already, whatever its settings.
    pub(crate) async fn create_stream(&self, config: Value) -> Result<(), Error> {
        let subject = format!(
            "STREAM.CREATE.{}",
            config["name"].as_str().unwrap_or_default()
        );
        unless::<IgnoredAny>(Error::STREAM_EXISTS, self.api(&subject, config).await).map(drop)
    }

    /// Creates a stream that must survive what its source does: with `nats.replicas`, else as
    /// many as `source` has, else three on a cluster.
    pub(crate) async fn create_own_stream(
        &self,
        mut config: Value,
        source: Option<&str>,
    ) -> Result<(), Error> {
        let registry = self.names.bucket_stream();
        if config["name"] != registry && self.stream_info(&registry).await?.is_none() {
            let why =
                "nothing is made while the registry is missing, so that a backup can be restored";
            return Err(Error::other(why));
        }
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

    pub(crate) async fn delete_stream(&self, stream: &str) -> Result<(), Error> {
        let deleted = self
            .api(&format!("STREAM.DELETE.{stream}"), Value::Null)
            .await;
        unless::<IgnoredAny>(Error::STREAM_NOT_FOUND, deleted).map(drop)
    }

    pub(crate) async fn purge(&self, stream: &str, request: Value) -> Result<(), Error> {
        let purged = self.api(&format!("STREAM.PURGE.{stream}"), request).await;
        purged.map(|IgnoredAny| ())
    }

    /// Fails if one of them does not answer.
    pub(crate) async fn streams_on(&self, subject: &str) -> Result<Vec<StreamInfo>, Error> {
        #[derive(Deserialize)]
        struct Page {
            streams: Option<Vec<StreamInfo>>,
            missing: Option<Vec<String>>,
        }
        let page: Page = self
            .api("STREAM.LIST", json!({ "subject": subject }))
            .await?;
        match page.missing.is_some_and(|missing| !missing.is_empty()) {
            true => Err(Error::NoResponders),
            false => Ok(page.streams.unwrap_or_default()),
        }
    }

    /// The newest message that matches. `None` only if the stream's state agrees.
    pub(crate) async fn get_confirmed(
        &self,
        stream: &str,
        filter: &str,
    ) -> Result<Option<Raw>, Error> {
        let found = self.get(stream, Get::Last(filter)).await?;
        if found.is_some() || self.count_subjects(stream, filter).await?.1 == 0 {
            return Ok(found);
        }
        // It may have been stored just now.
        let denied = || {
            Error::Other(format!(
                "stream {stream} counts a record, and does not give it"
            ))
        };
        self.get(stream, Get::Last(filter))
            .await?
            .map(Some)
            .ok_or_else(denied)
    }

    /// The sequence of the newest message that matches.
    pub(crate) async fn newest(&self, stream: &str, filter: &str) -> Result<Option<u64>, Error> {
        let last = async |filter| {
            Ok(self
                .get(stream, Get::Last(filter))
                .await?
                .map(|raw| raw.sequence))
        };
        match last(filter).await? {
            // For `>` a server looks only at its last sequence, whose message may be gone.
            None if filter == ">" => Ok(last("*.>").await?.max(last("*").await?)),
            newest => Ok(newest),
        }
    }

    /// Reads through the stream's leader: a direct get may be stale. A server also says "not found"
    /// when it cannot read its store, so nothing may be ended or removed on `None` alone.
    pub(crate) async fn get(&self, stream: &str, get: Get<'_>) -> Result<Option<Raw>, Error> {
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
pub(crate) enum Get<'a> {
    At(u64),
    /// The first at or after a sequence that matches a filter.
    From(u64, &'a str),
    Last(&'a str),
}
