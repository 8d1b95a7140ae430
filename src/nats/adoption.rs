//! Looks at a team's consumer before it is taken over.

use std::time::Duration;

use serde_json::Value;

use super::{
    Consumer, Error,
    consumer::{Info, required},
    link::unless,
};
use crate::{
    config::format_duration,
    model::{Policy, text::count},
};

/// A client between two pulls has none waiting, so the consumer must also stand still this long.
const WATCH: Duration = Duration::from_secs(1);

pub struct Adoption {
    pub subjects: Vec<String>,
    /// What will be changed, and what will run.
    pub notes: Vec<String>,
    pub may_run_again: u64,
}

impl Adoption {
    /// The inner error is why it cannot be adopted.
    pub async fn examine(
        consumer: &Consumer,
        policy: &Policy,
    ) -> Result<Result<Self, String>, Error> {
        let look = async || Ok(unless(Error::STREAM_NOT_FOUND, consumer.info().await)?.flatten());
        let missing = || {
            Ok(Err(format!(
                "it does not exist on stream {}",
                policy.stream
            )))
        };
        let Some(first) = look().await? else {
            return missing();
        };
        if let Err(why) = check(&first, &first) {
            return Ok(Err(why.into()));
        }
        tokio::time::sleep(WATCH).await;
        let Some(info) = look().await? else {
            return missing();
        };
        if let Err(why) = check(&first, &info) {
            return Ok(Err(why.into()));
        }

        let (view, stream) = (info.view(), consumer.source.info().await?);
        let may_run_again = match stream.is_work_queue() {
            // All that is still there of what it delivered: unacked, or stranded by `max_deliver`.
            true => (stream.state.messages.saturating_sub(view.pending))
                .min((view.delivered + 1).saturating_sub(stream.state.first_seq)),
            false => view.delivered.saturating_sub(view.ack_floor),
        };
        let wanted = required()
            .into_iter()
            .chain([("max_ack_pending", policy.capacity().into())]);
        let changed = wanted.filter(|(key, value)| info.setting(key) != value);
        let mut notes: Vec<_> = changed
            .map(|(key, value)| {
                let (before, after) = (show(key, info.setting(key)), show(key, &value));
                format!("the consumer's {key} changes from {before} to {after}")
            })
            .collect();
        notes.push(format!(
            "up to {} that it has delivered may run again, of which {} had no ack; {} more wait",
            count(may_run_again, "message"),
            info.num_ack_pending,
            view.pending,
        ));
        Ok(Ok(Self {
            subjects: view.subjects,
            notes,
            may_run_again,
        }))
    }
}

fn check(earlier: &Info, info: &Info) -> Result<(), &'static str> {
    if !info.setting("deliver_subject").is_null() {
        return Err("it is a push consumer, and JetStream cannot make a pull consumer of it");
    }
    if info.setting("ack_policy") != "explicit" {
        return Err("its ack policy is not explicit, and JetStream cannot change that");
    }
    if info.setting("durable_name").is_null() {
        return Err("it is not durable");
    }
    if !info.setting("priority_groups").is_null() {
        return Err("it has priority groups");
    }
    let moved = earlier.view().consumer_sequence != info.view().consumer_sequence;
    if info.num_waiting > 0 || moved {
        return Err("others still pull from it; stop them first");
    }
    Ok(())
}

fn show(key: &str, value: &Value) -> String {
    let is_time = ["ack_wait", "backoff", "max_expires", "inactive_threshold"].contains(&key);
    match (value, value.as_u64()) {
        (Value::Null, _) => "unset".into(),
        (Value::Array(items), _) => {
            let items: Vec<_> = items.iter().map(|item| show(key, item)).collect();
            format!("[{}]", items.join(", "))
        }
        (_, Some(nanos)) if is_time => format_duration(Duration::from_nanos(nanos)),
        _ if *value == -1 => "-1 (unlimited)".into(),
        _ => value.to_string(),
    }
}
