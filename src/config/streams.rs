//! The `[streams.NAME]` tables: streams that the gateway creates if they are missing.

use std::time::Duration;

use smart_default::SmartDefault;

use super::{
    forms::parse_stream_name,
    keys::Keys,
    kinds::{SECOND, read_filters},
    reader::{Result, Value},
};
use crate::model::{Names, subjects::overlap};

#[derive(Clone, Debug, PartialEq, Eq, SmartDefault)]
pub struct StreamSettings {
    pub subjects: Vec<String>,
    /// As JetStream spells it.
    #[default("limits")]
    pub retention: &'static str,
    #[default("file")]
    pub storage: &'static str,
    pub replicas: Option<u8>,
    pub max_age: Option<Duration>,
    pub max_bytes: Option<u64>,
}

#[rustfmt::skip]
fn keys() -> Keys<StreamSettings> {
    Keys::<StreamSettings>::new()
        .key("subjects", |v| read_filters(v, overlap), |s| &mut s.subjects)
        .key("retention", |v| v.word(&["limits", "interest", "workqueue"]), |s| &mut s.retention)
        .key("storage", |v| v.word(&["file", "memory"]), |s| &mut s.storage)
        .optional("replicas", |v| v.integer(1..=5), |s| &mut s.replicas)
        .optional("max_age", |v| v.duration(SECOND), |s| &mut s.max_age)
        .optional("max_bytes", |v| v.bytes(), |s| &mut s.max_bytes)
}

pub(super) fn read(name: &str, value: &Value, names: &Names) -> Result<StreamSettings> {
    parse_stream_name(name).map_err(|form| value.expected(form))?;
    let table = keys().open(value)?;
    if !table.has("subjects") {
        return Err(value.mistake("has no subjects; add some, as in subjects = [\"orders.>\"]"));
    }
    let stream = keys().fill(&table)?;
    let mut subjects = stream.subjects.iter();
    if names.is_reserved_stream(name) || subjects.any(|s| names.is_reserved_subject(s)) {
        return Err(value.mistake(
            "has a name or a subject that belongs to NATS or to Ackgate; start each subject with \
             a word of your own",
        ));
    }
    Ok(stream)
}
