//! Requests about consumers.

use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{
    consumer_config::ConsumerConfig,
    exchange::Request,
    values::{Nanos, is_unset},
};

#[derive(Serialize)]
pub struct GetConsumerInfo<'a> {
    pub stream: &'a str,
    pub name: &'a str,
}

impl Request for GetConsumerInfo<'_> {
    type Answer = ConsumerInfo;

    fn subject(&self) -> String {
        format!("CONSUMER.INFO.{}.{}", self.stream, self.name)
    }

    fn has_body(&self) -> bool {
        false
    }
}

#[derive(Debug, Deserialize)]
pub struct ConsumerInfo {
    pub name: String,
    pub config: ConsumerConfig,
    pub delivered: Sequences,
    pub ack_floor: Sequences,
    /// How many deliveries await an ack.
    pub num_ack_pending: u64,
    /// How many messages have yet to be delivered.
    pub num_pending: u64,
    /// How many pulls are waiting.
    pub num_waiting: u64,
    #[serde(default)]
    pub paused: bool,
}

#[derive(Debug, Deserialize)]
pub struct Sequences {
    pub consumer_seq: u64,
    pub stream_seq: u64,
}

/// Creates a consumer, or replaces its whole configuration.
#[derive(Serialize)]
pub struct CreateConsumer<'a> {
    #[serde(rename = "stream_name")]
    pub stream: &'a str,
    #[serde(skip)]
    pub name: &'a str,
    pub config: &'a ConsumerConfig,
    /// Without one, the server does whichever applies.
    #[serde(skip_serializing_if = "is_unset")]
    pub action: Option<Action>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
}

impl Request for CreateConsumer<'_> {
    type Answer = ConsumerInfo;

    fn subject(&self) -> String {
        format!("CONSUMER.CREATE.{}.{}", self.stream, self.name)
    }
}

#[derive(Serialize)]
pub struct DeleteConsumer<'a> {
    pub stream: &'a str,
    pub name: &'a str,
}

impl Request for DeleteConsumer<'_> {
    type Answer = IgnoredAny;

    fn subject(&self) -> String {
        format!("CONSUMER.DELETE.{}.{}", self.stream, self.name)
    }

    fn has_body(&self) -> bool {
        false
    }
}

#[derive(Serialize)]
pub struct ListConsumers<'a> {
    #[serde(skip)]
    pub stream: &'a str,
}

#[derive(Deserialize)]
pub struct ConsumerList {
    pub consumers: Option<Vec<ConsumerInfo>>,
}

impl Request for ListConsumers<'_> {
    type Answer = ConsumerList;

    fn subject(&self) -> String {
        format!("CONSUMER.LIST.{}", self.stream)
    }
}

/// Asks for deliveries. It is no [`Request`], since many messages answer it.
#[derive(Serialize)]
pub struct Pull {
    pub batch: usize,
    pub max_bytes: usize,
    pub expires: Nanos,
    pub idle_heartbeat: Nanos,
}

impl Pull {
    /// The part of the subject that follows `$JS.API.`.
    pub fn subject(stream: &str, consumer: &str) -> String {
        format!("CONSUMER.MSG.NEXT.{stream}.{consumer}")
    }
}
