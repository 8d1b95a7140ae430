//! Streams that the gateway creates if they are missing.

use std::time::Duration;

use super::{
    reader::{Result, Value},
    subscription::{check_stream_name, filters},
};
use crate::model::Names;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamSettings {
    pub subjects: Vec<String>,
    /// As JetStream spells it.
    pub retention: &'static str,
    pub storage: &'static str,
    pub replicas: Option<u8>,
    pub max_age: Option<Duration>,
    pub max_bytes: Option<u64>,
}

pub(super) fn read(name: &str, value: &Value, names: &Names) -> Result<StreamSettings> {
    check_stream_name(name).map_err(|wanted| value.expected(wanted))?;
    let keys = [
        "subjects",
        "retention",
        "storage",
        "replicas",
        "max_age",
        "max_bytes",
    ];
    let table = value.table(&keys)?;
    let missing = || value.mistake("has no subjects; add some, as in subjects = [\"orders.>\"]");
    let word = |key, words: &[&'static str]| {
        let choices: Vec<_> = words.iter().map(|&word| (word, word)).collect();
        Ok(table.read(key, |v| v.one_of(&choices))?.unwrap_or(words[0]))
    };
    let subjects = table.read("subjects", filters)?.ok_or_else(missing)?;
    if names.is_reserved_stream(name) || subjects.iter().any(|s| names.is_reserved_subject(s)) {
        return Err(value.mistake("has a name or a subject that belongs to NATS or to Ackgate; start each subject with a word of your own"));
    }
    Ok(StreamSettings {
        subjects,
        retention: word("retention", &["limits", "interest", "workqueue"])?,
        storage: word("storage", &["file", "memory"])?,
        replicas: table.read("replicas", |v| v.integer(1..=5))?,
        max_age: table.read("max_age", |v| v.duration(Duration::from_secs(1)))?,
        max_bytes: table.read("max_bytes", Value::bytes)?,
    })
}
