//! Looks at a subscription's durable consumer, and sets it up.

use std::time::Duration;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json};

use super::{
    Error, Link, Source,
    link::unless,
    streams::{Get, nanos},
};
use crate::{
    engine::{ConsumerChange, ConsumerSettings, ConsumerView, Probe, ProbeError, View},
    policy::{Policy, subjects},
    proto::store::Position,
};

/// Fixed: changing it would shift every running delay.
const ACK_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Consumer {
    pub source: Source,
    pub(super) name: String,
}

#[derive(Deserialize)]
pub(super) struct Info {
    name: String,
    config: Map<String, Value>,
    delivered: Sequences,
    ack_floor: Sequences,
    pub num_ack_pending: u64,
    num_pending: u64,
    pub num_waiting: u64,
    #[serde(default)]
    paused: bool,
}

#[derive(Deserialize)]
struct Sequences {
    consumer_seq: u64,
    stream_seq: u64,
}

/// What we need of any consumer. `Null` means that it must not be set.
pub(super) fn required() -> [(&'static str, Value); 8] {
    [
        ("ack_wait", nanos(ACK_WAIT).into()),
        // With a limit, JetStream may drop a message whose deliveries are spent.
        ("max_deliver", (-1).into()),
        // A backoff list would distort the delays of our naks.
        ("backoff", Value::Null),
        ("max_batch", Value::Null),
        ("max_expires", Value::Null),
        ("max_bytes", Value::Null),
        ("headers_only", Value::Null),
        ("inactive_threshold", Value::Null),
    ]
}

impl Info {
    pub fn setting(&self, key: &str) -> &Value {
        self.config.get(key).unwrap_or(&Value::Null)
    }

    fn subjects(&self) -> Vec<String> {
        let many = self
            .setting("filter_subjects")
            .as_array()
            .into_iter()
            .flatten();
        let all = many
            .chain([self.setting("filter_subject")])
            .filter_map(Value::as_str);
        let mut subjects: Vec<_> = all.filter(|s| !s.is_empty()).map(str::to_owned).collect();
        subjects.sort();
        subjects
    }

    pub fn view(&self) -> ConsumerView {
        // Until its first ack, some servers report a floor of zero wherever the consumer started.
        let start = self.setting("opt_start_seq").as_u64().unwrap_or(1);
        let ack_floor = match self.num_ack_pending {
            0 => self.delivered.stream_seq,
            _ => self.ack_floor.stream_seq.max(start.saturating_sub(1)),
        };
        ConsumerView {
            subjects: self.subjects(),
            max_ack_pending: self.setting("max_ack_pending").as_u64().unwrap_or(0) as usize,
            conforms: required()
                .iter()
                .all(|(key, value)| self.setting(key) == value),
            delivered: self.delivered.stream_seq,
            consumer_sequence: self.delivered.consumer_seq,
            ack_floor,
            pending: self.num_pending,
        }
    }
}

impl From<Error> for ProbeError {
    fn from(error: Error) -> Self {
        match error.is(Error::STREAM_NOT_FOUND) {
            true => Self::NoStream,
            false => Self::Failed(error.to_string()),
        }
    }
}

impl Consumer {
    pub fn new(link: Link, subscription: &str, policy: &Policy) -> Self {
        let name = link.names.consumer(subscription, policy);
        let source = Source::new(link, &policy.stream);
        Self { source, name }
    }

    pub fn link(&self) -> &Link {
        &self.source.link
    }

    async fn call<T: serde::de::DeserializeOwned>(
        &self,
        verb: &str,
        body: Value,
    ) -> Result<T, Error> {
        let subject = format!("CONSUMER.{verb}.{}.{}", self.source.stream, self.name);
        self.link().api(&subject, body).await
    }

    pub(super) async fn info(&self) -> Result<Option<Info>, Error> {
        unless(
            Error::CONSUMER_NOT_FOUND,
            self.call("INFO", Value::Null).await,
        )
    }

    /// How many messages it has yet to deliver, if it exists.
    pub async fn backlog(&self) -> Result<Option<u64>, Error> {
        let info = unless(Error::STREAM_NOT_FOUND, self.info().await)?;
        Ok(info.flatten().map(|info| info.num_pending))
    }

    /// Why it delivers nothing, if that is a missing permission or a pause.
    pub async fn hindrance(&self) -> Option<String> {
        if let Some(refusal) = self.link().refusal() {
            return Some(refusal);
        }
        let is_paused = self.info().await.ok()??.paused;
        is_paused.then(|| {
            format!(
                "the consumer {} is paused in JetStream; resume it there",
                self.name
            )
        })
    }

    pub async fn probe(&self, probe: Probe) -> Result<Box<View>, ProbeError> {
        // In this order, the stream reaches at least as far as the consumer has delivered.
        let consumer = self.info().await?.map(|info| info.view());
        let stream = self.source.info().await?;
        let readable = stream.check_readable(&self.link().names);
        readable.map_err(|why| ProbeError::Forbidden(why.into()))?;
        let state = &stream.state;
        let first = Position::new(state.first_seq, state.first_ts.0);
        let mut view = Box::new(View {
            work_queue: stream.is_work_queue(),
            keeps_messages: !stream.deletes_settled(),
            first: Some(first).filter(|_| state.messages > 0),
            last_sequence: state.last_seq,
            now: stream.ts.max(state.last_ts),
            consumer,
            ..View::default()
        });
        if let Some(sequence) = probe.time_of {
            let raw = self
                .link()
                .get(&self.source.stream, Get::At(sequence))
                .await?;
            view.time_of = raw.map(|raw| raw.time);
        }
        if let Some(time) = probe.first_since {
            view.first_since = Some(self.source.first_since(time, state.last_seq).await?);
        }
        Ok(view)
    }

    pub async fn change(&self, change: ConsumerChange) -> Result<(), Error> {
        match change {
            ConsumerChange::Create(settings, start) => {
                let mut config = Map::new();
                config.insert("durable_name".into(), self.name.clone().into());
                config.insert("description".into(), "Managed by Ackgate".into());
                config.insert("ack_policy".into(), "explicit".into());
                if let Some(start) = start {
                    config.insert("deliver_policy".into(), "by_start_sequence".into());
                    config.insert("opt_start_seq".into(), start.into());
                } else {
                    config.insert("deliver_policy".into(), "all".into());
                    self.check_no_rival(&settings.subjects).await?;
                }
                self.put("create", config, &settings).await
            }
            ConsumerChange::Update(settings) => match self.info().await? {
                Some(info) => self.put("update", info.config, &settings).await,
                None => Ok(()),
            },
            ConsumerChange::Delete => {
                let deleted = self.call("DELETE", Value::Null).await;
                let deleted = unless::<IgnoredAny>(Error::CONSUMER_NOT_FOUND, deleted);
                unless(Error::STREAM_NOT_FOUND, deleted).map(drop)
            }
        }
    }

    async fn put(
        &self,
        action: &str,
        mut config: Map<String, Value>,
        settings: &ConsumerSettings,
    ) -> Result<(), Error> {
        let (one, many) = match &settings.subjects[..] {
            [] => (Value::Null, Value::Null),
            [one] => (json!(one), Value::Null),
            many => (Value::Null, json!(many)),
        };
        let own = [
            ("max_ack_pending", settings.max_ack_pending.into()),
            ("filter_subject", one),
            ("filter_subjects", many),
        ];
        for (key, value) in required().into_iter().chain(own) {
            config.insert(key.into(), value);
        }
        config.retain(|_, value| !value.is_null());
        let request =
            json!({ "stream_name": self.source.stream, "config": config, "action": action });
        let view = self.call::<Info>("CREATE", request).await?.view();
        // A server drops what it does not know without a word.
        if !view.conforms
            || view.subjects != settings.subjects
            || view.max_ack_pending != settings.max_ack_pending
        {
            return Err(Error::other("the server did not take all of its settings"));
        }
        Ok(())
    }

    /// A work queue refuses an overlapping consumer, and on some clusters that refusal leaves the
    /// consumer's name unusable. So look first.
    async fn check_no_rival(&self, own: &[String]) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Page {
            consumers: Option<Vec<Info>>,
        }
        let subject = format!("CONSUMER.LIST.{}", self.source.stream);
        let page: Page = self.link().api(&subject, json!({})).await?;
        let overlaps = |other: &&Info| {
            let theirs = other.subjects();
            let shared = own
                .iter()
                .any(|a| theirs.iter().any(|b| subjects::overlap(a, b)));
            other.name != self.name && (shared || own.is_empty() || theirs.is_empty())
        };
        match page.consumers.iter().flatten().find(overlaps) {
            Some(rival) => Err(Error::Other(format!(
                "the stream is a work queue, and its consumer {} takes the same subjects",
                rival.name
            ))),
            None => Ok(()),
        }
    }
}
