//! Requests about streams and their messages.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{exchange::Request, stream_config::StreamConfig, values::is_unset};
use crate::{
    model::Time,
    nats::raw::{Raw, time},
};

#[derive(Serialize)]
pub struct GetStreamInfo<'a> {
    #[serde(skip)]
    pub stream: &'a str,
    #[serde(flatten)]
    pub detail: Option<Detail<'a>>,
}

/// What an answer about a stream is to hold besides.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Detail<'a> {
    /// The subjects that match and have a message, from `offset` on, and their `total`.
    Subjects {
        subjects_filter: &'a str,
        #[serde(skip_serializing_if = "is_unset")]
        offset: i32,
    },
    /// The sequences of the gaps.
    Deleted { deleted_details: bool },
}

impl Request for GetStreamInfo<'_> {
    type Answer = StreamInfo;

    fn subject(&self) -> String {
        format!("STREAM.INFO.{}", self.stream)
    }

    fn has_body(&self) -> bool {
        self.detail.is_some()
    }
}

#[derive(Debug, Default, Deserialize)]
pub struct StreamInfo {
    pub config: StreamConfig,
    pub state: StreamState,
    /// The server's clock.
    #[serde(default, deserialize_with = "time")]
    pub ts: Time,
    #[serde(default, deserialize_with = "time")]
    pub created: Time,
    #[serde(default)]
    pub domain: String,
    /// Only with [`Detail::Subjects`].
    #[serde(default)]
    pub total: u64,
    #[serde(default)]
    pub cluster: Cluster,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Cluster {
    /// Empty on a single server.
    pub name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct StreamState {
    pub messages: u64,
    pub bytes: u64,
    pub first_seq: u64,
    #[serde(deserialize_with = "time")]
    pub first_ts: Time,
    pub last_seq: u64,
    #[serde(deserialize_with = "time")]
    pub last_ts: Time,
    /// How many sequences between the first and the last have no message.
    pub num_deleted: u64,
    pub consumer_count: u64,
    /// Only with [`Detail::Subjects`].
    pub subjects: BTreeMap<String, u64>,
    /// Only with [`Detail::Deleted`].
    pub deleted: Option<Vec<u64>>,
}

#[derive(Serialize)]
pub struct CreateStream<'a>(pub &'a StreamConfig);

impl Request for CreateStream<'_> {
    type Answer = IgnoredAny;

    fn subject(&self) -> String {
        format!("STREAM.CREATE.{}", self.0.name)
    }
}

/// Replaces the whole configuration.
#[derive(Serialize)]
pub struct UpdateStream<'a>(pub &'a StreamConfig);

impl Request for UpdateStream<'_> {
    type Answer = IgnoredAny;

    fn subject(&self) -> String {
        format!("STREAM.UPDATE.{}", self.0.name)
    }
}

#[derive(Serialize)]
pub struct DeleteStream<'a>(pub &'a str);

impl Request for DeleteStream<'_> {
    type Answer = IgnoredAny;

    fn subject(&self) -> String {
        format!("STREAM.DELETE.{}", self.0)
    }

    fn has_body(&self) -> bool {
        false
    }
}

#[derive(Serialize)]
pub struct PurgeStream<'a> {
    #[serde(skip)]
    pub stream: &'a str,
    /// Only the messages on these subjects.
    #[serde(skip_serializing_if = "is_unset")]
    pub filter: Option<&'a str>,
    /// Only the messages before this sequence. Zero means all.
    #[serde(rename = "seq", skip_serializing_if = "is_unset")]
    pub before: Option<u64>,
}

impl Request for PurgeStream<'_> {
    type Answer = IgnoredAny;

    fn subject(&self) -> String {
        format!("STREAM.PURGE.{}", self.stream)
    }
}

/// Lists the streams whose subjects overlap `subject`.
#[derive(Serialize)]
pub struct ListStreams<'a> {
    pub subject: &'a str,
}

#[derive(Deserialize)]
pub struct StreamList {
    pub streams: Option<Vec<StreamInfo>>,
    /// The streams of a cluster that did not answer.
    pub missing: Option<Vec<String>>,
}

impl Request for ListStreams<'_> {
    type Answer = StreamList;

    fn subject(&self) -> String {
        "STREAM.LIST".into()
    }
}

/// Which message of a stream to read.
#[derive(Clone, Copy)]
pub enum Get<'a> {
    At(u64),
    /// The first at or after a sequence that matches a filter.
    From(u64, &'a str),
    /// The newest that matches a filter.
    Last(&'a str),
}

#[derive(Serialize)]
pub struct GetMessage<'a> {
    #[serde(skip)]
    stream: &'a str,
    #[serde(skip_serializing_if = "is_unset")]
    seq: Option<u64>,
    #[serde(skip_serializing_if = "is_unset")]
    next_by_subj: Option<&'a str>,
    #[serde(skip_serializing_if = "is_unset")]
    last_by_subj: Option<&'a str>,
}

impl<'a> GetMessage<'a> {
    pub fn new(stream: &'a str, get: Get<'a>) -> Self {
        let (seq, next_by_subj, last_by_subj) = match get {
            Get::At(sequence) => (Some(sequence), None, None),
            Get::From(sequence, filter) => (Some(sequence), Some(filter), None),
            Get::Last(filter) => (None, None, Some(filter)),
        };
        Self {
            stream,
            seq,
            next_by_subj,
            last_by_subj,
        }
    }
}

#[derive(Deserialize)]
pub struct StoredMessage {
    pub message: Raw,
}

impl Request for GetMessage<'_> {
    type Answer = StoredMessage;

    fn subject(&self) -> String {
        format!("STREAM.MSG.GET.{}", self.stream)
    }
}

#[derive(Serialize)]
pub struct DeleteMessage<'a> {
    #[serde(skip)]
    pub stream: &'a str,
    pub seq: u64,
    /// Spares the server overwriting the message's bytes.
    pub no_erase: bool,
}

impl Request for DeleteMessage<'_> {
    type Answer = IgnoredAny;

    fn subject(&self) -> String {
        format!("STREAM.MSG.DELETE.{}", self.stream)
    }
}
