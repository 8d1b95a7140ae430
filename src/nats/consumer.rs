//! Looks at a subscription's durable consumer, and sets it up.

use std::time::Duration;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json};

use super::{
    Error, Link, Source,
    link::unless,
    reader::Reader,
    streams::{Get, nanos},
};
use crate::{
    engine::{ConsumerChange, ConsumerSettings, ConsumerView, Probe, ProbeError, View},
    model::{Policy, subjects},
    proto::store::Position,
};

/// Fixed: changing it would shift every running delay.
const ACK_WAIT: Duration = Duration::from_secs(30);

/// The key of the consumer's metadata that holds the ledger's stamp, in hexadecimal.
const STAMP: &str = "ackgate.stamp";

#[derive(Clone)]
pub struct Consumer {
    pub source: Source,
    pub(crate) name: String,
}

#[derive(Deserialize)]
pub(crate) struct Info {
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
pub(crate) fn required() -> [(&'static str, Value); 8] {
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

fn filter_settings(subjects: &[String]) -> [(&'static str, Value); 2] {
    let (one, many) = match subjects {
        [] => (Value::Null, Value::Null),
        [one] => (json!(one), Value::Null),
        many => (Value::Null, json!(many)),
    };
    [("filter_subject", one), ("filter_subjects", many)]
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
        let stamp = self.setting("metadata")[STAMP].as_str().unwrap_or_default();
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
            unacked: self.num_ack_pending,
            stamp: u64::from_str_radix(stamp, 16).unwrap_or(0),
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

    pub(crate) async fn info(&self) -> Result<Option<Info>, Error> {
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
        // First, so that what is published meanwhile is not taken for delivered.
        let matching = match probe.delivered_after {
            Some(after) => self.count_matching(after).await?,
            None => None,
        };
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
            expired_before: stream.expired_before(),
            consumer,
            ..View::default()
        });
        if let (Some(after), Some(consumer)) = (probe.delivered_after, &view.consumer) {
            let passed = after.max(state.first_seq.saturating_sub(1));
            let span = consumer
                .delivered
                .min(state.last_seq)
                .saturating_sub(passed);
            view.delivered_after = match matching {
                Some(matching) => matching.saturating_sub(consumer.pending).min(span),
                None if consumer.subjects.is_empty() => span.saturating_sub(state.num_deleted),
                None => 0,
            };
        }
        let has_others = state.consumer_count > u64::from(view.consumer.is_some());
        if probe.standby && has_others && stream.has_interest_retention() {
            view.standby = self.standby().info().await?.map(|info| info.view().stamp);
        }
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

    /// How many messages after a sequence its filter takes, where arithmetic does not tell and it
    /// has delivered more of them than it awaits acks for. A second consumer counts them, which
    /// only a limits stream allows without side effects.
    async fn count_matching(&self, after: u64) -> Result<Option<u64>, Error> {
        let Some(own) = self.info().await?.map(|info| info.view()) else {
            return Ok(None);
        };
        if own.delivered.saturating_sub(after) <= own.unacked {
            return Ok(None);
        }
        let stream = self.source.info().await?;
        if stream.deletes_settled() || (own.subjects.is_empty() && stream.state.num_deleted == 0) {
            return Ok(None);
        }
        let mut config =
            json!({ "deliver_policy": "by_start_sequence", "opt_start_seq": after + 1 });
        for (key, value) in filter_settings(&own.subjects) {
            config[key] = value;
        }
        match Reader::open(self.link(), &self.source.stream, config).await {
            // A stream may allow no more consumers.
            Err(Error::Api { .. }) => Ok(None),
            counter => Ok(Some(counter?.pending)),
        }
    }

    /// How many messages above its ack floor it has had acks for, and the stream still has.
    pub async fn acked_above_floor(&self) -> Result<u64, ProbeError> {
        let Some(floor) = self.info().await?.map(|info| info.view().ack_floor) else {
            return Ok(0);
        };
        let probe = Probe {
            delivered_after: Some(floor),
            ..Probe::default()
        };
        let view = self.probe(probe).await?;
        let unacked = view.consumer.map_or(0, |consumer| consumer.unacked);
        Ok(view.delivered_after.saturating_sub(unacked))
    }

    /// No subscription's consumer has such a name.
    fn standby(&self) -> Self {
        Self {
            source: self.source.clone(),
            name: format!("{}~standby", self.name),
        }
    }

    pub async fn change(&self, change: ConsumerChange) -> Result<(), Error> {
        match change {
            ConsumerChange::Create(settings, start) => {
                if start.is_none() {
                    self.check_no_rival(&settings.subjects).await?;
                }
                self.create(&settings, start).await
            }
            ConsumerChange::Update(settings, stamp) => match self.info().await? {
                Some(info) if info.view().stamp == stamp => {
                    self.put("update", info.config, &settings).await
                }
                _ => Ok(()),
            },
            ConsumerChange::MakeWay => self.make_way().await,
            ConsumerChange::DeleteStandby => match self.info().await? {
                Some(_) => self.standby().remove().await,
                None => Ok(()),
            },
        }
    }

    async fn make_way(&self) -> Result<(), Error> {
        let Some(own) = self.info().await?.map(|info| info.view()) else {
            return Ok(());
        };
        if self.source.info().await?.has_interest_retention() {
            let settings = ConsumerSettings {
                subjects: own.subjects,
                max_ack_pending: 1,
                stamp: own.stamp,
            };
            // One that is there already may be all that keeps the messages.
            if self.standby().info().await?.is_none() {
                self.standby().create(&settings, None).await?;
            }
        }
        self.remove().await
    }

    /// For good, with its standby. `keep` spares the consumer itself.
    pub async fn delete(&self, keep: bool) -> Result<(), Error> {
        self.standby().remove().await?;
        if keep { Ok(()) } else { self.remove().await }
    }

    async fn remove(&self) -> Result<(), Error> {
        let deleted = self.call("DELETE", Value::Null).await;
        let deleted = unless::<IgnoredAny>(Error::CONSUMER_NOT_FOUND, deleted);
        unless(Error::STREAM_NOT_FOUND, deleted).map(drop)
    }

    async fn create(&self, settings: &ConsumerSettings, start: Option<u64>) -> Result<(), Error> {
        let mut config = Map::new();
        config.insert("durable_name".into(), self.name.clone().into());
        config.insert("description".into(), "Managed by Ackgate".into());
        config.insert("ack_policy".into(), "explicit".into());
        let policy = start.map_or("all", |_| "by_start_sequence");
        config.insert("deliver_policy".into(), policy.into());
        config.insert("opt_start_seq".into(), start.into());
        self.put("create", config, settings).await
    }

    async fn put(
        &self,
        action: &str,
        mut config: Map<String, Value>,
        settings: &ConsumerSettings,
    ) -> Result<(), Error> {
        let own = filter_settings(&settings.subjects).into_iter();
        let own = own.chain([("max_ack_pending", settings.max_ack_pending.into())]);
        for (key, value) in required().into_iter().chain(own) {
            config.insert(key.into(), value);
        }
        let metadata = config.entry("metadata").or_insert(Value::Null);
        metadata[STAMP] = format!("{:016x}", settings.stamp).into();
        config.retain(|_, value| !value.is_null());
        let request =
            json!({ "stream_name": self.source.stream, "config": config, "action": action });
        let view = self.call::<Info>("CREATE", request).await?.view();
        // A server drops what it does not know without a word.
        if !view.conforms
            || view.subjects != settings.subjects
            || view.stamp != settings.stamp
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
