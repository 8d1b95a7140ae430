//! A subscription's table, to and from a policy.

use std::time::Duration;

use toml::de::{DeTable, DeValue};

use super::reader::{Document, Result, Value};
use crate::model::{Backoff, DeadLetterPolicy, Names, Policy, Selector, Start, Time, subjects};

use crate::{ledger::Level, proto::api::Difference};

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const MAX_FILTERS: usize = 64;
/// Filters and selectors are stored together in one record of the ledger.
const MAX_STORED_TEXT: usize = 12 << 10;

const KEYS: &[&str] = &[
    "stream",
    "subjects",
    "start",
    "live",
    "adopt_consumer",
    "timeout",
    "max_in_flight",
    "max_waiting",
    "max_attempts",
    "max_losses",
    "backoff",
    "max_delay",
    "id",
    "dedupe_window",
    "dedupe_max_ids",
    "key",
    "version",
    "version_retention",
    "max_keys",
    "ordered",
    "dead_letter",
];

/// The keys that 0.1.0 does not know, each with the first level that does. A replica that meets a
/// key that it does not know cannot run the subscription, so these are stored only where they differ
/// from their defaults, and may differ only once every live replica has that level.
const ADDED: &[(&str, Level)] = &[];

pub(super) fn read(value: &Value, names: Option<&Names>) -> Result<Policy> {
    let table = value.table(KEYS)?;
    let stream = table.read("stream", stream_name)?;
    let missing = || value.mistake("has no stream; add one, as in stream = \"ORDERS\"");
    let mut p = Policy::new(stream.ok_or_else(missing)?);
    table.set("subjects", &mut p.subjects, filters)?;
    table.set("start", &mut p.start, start)?;
    table.set("live", &mut p.live, Value::boolean)?;
    p.adopt_consumer = table.read("adopt_consumer", |v| {
        let name = Some(v.string()?).filter(|name| check_stream_name(name).is_ok());
        name.ok_or_else(|| v.expected("a consumer's name, with no space, dot, slash, `*` or `>`"))
    })?;
    table.set("timeout", &mut p.timeout, |v| v.duration(MILLISECOND))?;
    table.set("max_in_flight", &mut p.max_in_flight, |v| {
        v.integer(1..=1_000_000)
    })?;
    table.set("max_waiting", &mut p.max_waiting, |v| {
        v.integer(1..=10_000_000)
    })?;
    table.set("max_attempts", &mut p.max_attempts, |v| {
        v.unless("unlimited", |v| v.integer(1..=1_000_000_000))
    })?;
    table.set("max_losses", &mut p.max_losses, |v| {
        v.integer(1..=1_000_000)
    })?;
    table.set("backoff", &mut p.backoff, backoff)?;
    table.set("max_delay", &mut p.max_delay, |v| v.duration(MILLISECOND))?;
    p.id = table.read("id", selector)?;
    table.set("dedupe_window", &mut p.dedupe_window, |v| {
        v.unless("off", |v| v.duration(SECOND))
    })?;
    table.set("dedupe_max_ids", &mut p.dedupe_max_ids, |v| {
        v.integer(1..=1_000_000_000)
    })?;
    p.key = table.read("key", selector)?;
    p.version = table.read("version", selector)?;
    table.set("version_retention", &mut p.version_retention, |v| {
        v.unless("forever", |v| v.duration(SECOND))
    })?;
    table.set("max_keys", &mut p.max_keys, |v| {
        v.integer(1..=1_000_000_000)
    })?;
    table.set("ordered", &mut p.ordered, Value::boolean)?;
    let defaults = p.dead_letter;
    table.set("dead_letter", &mut p.dead_letter, |v| {
        dead_letter(v, defaults)
    })?;

    for (name, is_set) in [("version", p.version.is_some()), ("ordered", p.ordered)] {
        if let Some(value) = table.get(name).filter(|_| is_set && p.key.is_none()) {
            return Err(value.mistake("needs `key`; add one, as in key = \"json:/account_id\""));
        }
    }
    if let Some(value) = table.get("version").filter(|_| p.version.iter().any(joins)) {
        return Err(
            value.mistake("is one number, so it cannot use `all`; use `first` or one selector")
        );
    }
    for (name, is_set) in [
        ("subjects", !p.subjects.is_empty()),
        ("start", p.start != Start::All),
        ("live", !p.live),
    ] {
        if let Some(value) = table
            .get(name)
            .filter(|_| is_set && p.adopt_consumer.is_some())
        {
            return Err(value.mistake(
                "cannot be set with `adopt_consumer`, which brings its own; leave it out",
            ));
        }
    }
    if let Some(value) = table
        .get("stream")
        .filter(|_| names.is_some_and(|n| n.is_reserved_stream(&p.stream)))
    {
        return Err(value.mistake("is a key-value bucket or one of Ackgate's own streams, which may not be read; name another"));
    }
    let stored = store(&p);
    if stored.len() > MAX_STORED_TEXT {
        return Err(value.mistake("has over 12 KiB of subjects and selectors; use wildcards"));
    }
    // A list of one is stored with its brackets, so it may be deeper than it was written.
    if DeTable::parse(&stored).is_err() {
        return Err(value.mistake("has a selector that is nested too deeply to store; flatten it"));
    }
    Ok(p)
}

fn joins(selector: &Selector) -> bool {
    match selector {
        Selector::First(selectors) => selectors.iter().any(joins),
        other => matches!(other, Selector::All(_)),
    }
}

fn stream_name(value: &Value) -> Result<String> {
    let name = value.string()?;
    check_stream_name(&name).map_err(|wanted| value.expected(wanted))?;
    Ok(name)
}

pub(super) fn check_stream_name(name: &str) -> std::result::Result<(), &'static str> {
    let refused = |c: char| c.is_whitespace() || c.is_control() || ".*>/\\".contains(c);
    if name.is_empty() || name.len() > 255 || name.contains(refused) {
        return Err("a stream's name, with no space, dot, slash, `*` or `>`");
    }
    Ok(())
}

pub(super) fn filter(value: &Value) -> Result<String> {
    let filter = value.string()?;
    subjects::check_filter(&filter).map_err(|why| {
        value.mistake(format!(
            "has a bad subject: {why}; write it like \"orders.*.placed\""
        ))
    })?;
    Ok(filter)
}

pub(super) fn filters(value: &Value) -> Result<Vec<String>> {
    let mut filters = value.filled_list(filter)?;
    if filters.len() > MAX_FILTERS {
        return Err(value.mistake(format!("has over {MAX_FILTERS} entries; use wildcards")));
    }
    filters.sort();
    for (i, a) in filters.iter().enumerate() {
        if let Some(b) = filters[i + 1..].iter().find(|b| subjects::overlap(a, b)) {
            let fix = "which JetStream refuses; keep one, or use a wildcard that covers both";
            return Err(value.mistake(format!("has \"{a}\" and \"{b}\" overlapping, {fix}")));
        }
    }
    Ok(filters)
}

fn start(value: &Value) -> Result<Start> {
    let text = match value.raw() {
        DeValue::Datetime(time) => time.to_string(),
        DeValue::String(_) => value.string()?,
        _ => String::new(),
    };
    match text.as_str() {
        "all" => Ok(Start::All),
        "new" => Ok(Start::New),
        _ => (Time::parse(&text).map(Start::Time))
            .or_else(|| value.integer(1..=i64::MAX as u64).ok().map(Start::Sequence))
            .ok_or_else(|| {
                value.expected(
                    "\"all\", \"new\", a sequence from 1, or a time like \"2026-01-31T09:00:00Z\"",
                )
            }),
    }
}

fn backoff(value: &Value) -> Result<Backoff> {
    let mut backoff = Backoff::default();
    let (
        DeValue::Table(_),
        Backoff::Exponential {
            initial,
            factor,
            max,
            jitter,
        },
    ) = (value.raw(), &mut backoff)
    else {
        return value
            .filled_list(|v| v.duration(MILLISECOND))
            .map(Backoff::List);
    };
    let table = value.table(&["initial", "factor", "max", "jitter"])?;
    table.set("initial", initial, |v| v.duration(MILLISECOND))?;
    table.set("factor", factor, |v| v.number(1.0..=100.0))?;
    *max = (*max).max(*initial);
    table.set("max", max, |v| v.duration(*initial))?;
    table.set("jitter", jitter, |v| v.number(0.0..=1.0))?;
    Ok(backoff)
}

fn selector(value: &Value) -> Result<Selector> {
    if !matches!(value.raw(), DeValue::Table(_) | DeValue::Array(_)) {
        let text = value.string()?;
        return (text.parse()).map_err(|fix| value.mistake(format!("is not a selector: {fix}")));
    }
    let wanted = || value.expected("one selector, { first = [...] } or { all = [...] }");
    if matches!(value.raw(), DeValue::Array(_)) {
        return Err(wanted());
    }
    let table = value.table(&["first", "all"])?;
    match (table.get("first"), table.get("all")) {
        (Some(list), None) => list.filled_list(selector).map(Selector::First),
        (None, Some(list)) => list.filled_list(selector).map(Selector::All),
        _ => Err(wanted()),
    }
}

fn dead_letter(value: &Value, mut policy: DeadLetterPolicy) -> Result<DeadLetterPolicy> {
    let table = value.table(&["payload", "headers", "max_age", "max_bytes"])?;
    table.set("payload", &mut policy.payload, Value::boolean)?;
    table.set("headers", &mut policy.headers, Value::boolean)?;
    policy.max_age = table.read("max_age", |v| v.duration(SECOND))?;
    policy.max_bytes = table.read("max_bytes", Value::bytes)?;
    Ok(policy)
}

/// Each key with its value as TOML, which is empty if it is not set.
fn describe(p: &Policy) -> Vec<(&'static str, String)> {
    let quote = |text: &str| serde_json::Value::from(text).to_string();
    let span = |duration: &Duration| quote(&super::format_duration(*duration));
    let span_or = |duration: Option<Duration>, word| duration.map_or(quote(word), |d| span(&d));
    let list = |items: Vec<String>| format!("[{}]", items.join(", "));
    let text = |selector: &Option<Selector>| selector.as_ref().map(Selector::to_string);
    let subjects = list(p.subjects.iter().map(|subject| quote(subject)).collect());
    let start = match p.start {
        Start::All => quote("all"),
        Start::New => quote("new"),
        Start::Sequence(sequence) => sequence.to_string(),
        Start::Time(time) => quote(&time.to_string()),
    };
    let backoff = match &p.backoff {
        Backoff::List(delays) => list(delays.iter().map(span).collect()),
        Backoff::Exponential {
            initial,
            factor,
            max,
            jitter,
        } => {
            let (initial, max) = (span(initial), span(max));
            format!("{{ initial = {initial}, factor = {factor}, max = {max}, jitter = {jitter} }}")
        }
    };
    let DeadLetterPolicy {
        payload,
        headers,
        max_age,
        max_bytes,
        tombstones: _,
    } = p.dead_letter;
    let limits: String = (max_age
        .map(|age| format!(", max_age = {}", span(&age)))
        .into_iter())
    .chain(max_bytes.map(|bytes| format!(", max_bytes = {bytes}")))
    .collect();
    let attempts = p.max_attempts.map_or(quote("unlimited"), |n| n.to_string());
    [
        ("stream", Some(quote(&p.stream))),
        (
            "subjects",
            Some(subjects).filter(|_| !p.subjects.is_empty()),
        ),
        ("start", Some(start)),
        ("live", Some(p.live.to_string())),
        ("adopt_consumer", p.adopt_consumer.as_deref().map(quote)),
        ("timeout", Some(span(&p.timeout))),
        ("max_in_flight", Some(p.max_in_flight.to_string())),
        ("max_waiting", Some(p.max_waiting.to_string())),
        ("max_attempts", Some(attempts)),
        ("max_losses", Some(p.max_losses.to_string())),
        ("backoff", Some(backoff)),
        ("max_delay", Some(span(&p.max_delay))),
        ("id", text(&p.id)),
        ("dedupe_window", Some(span_or(p.dedupe_window, "off"))),
        ("dedupe_max_ids", Some(p.dedupe_max_ids.to_string())),
        ("key", text(&p.key)),
        ("version", text(&p.version)),
        (
            "version_retention",
            Some(span_or(p.version_retention, "forever")),
        ),
        ("max_keys", Some(p.max_keys.to_string())),
        ("ordered", Some(p.ordered.to_string())),
        (
            "dead_letter",
            Some(format!(
                "{{ payload = {payload}, headers = {headers}{limits} }}"
            )),
        ),
    ]
    .into_iter()
    .map(|(key, value)| (key, value.unwrap_or_default()))
    .collect()
}

pub fn differences(old: &Policy, new: &Policy) -> Vec<Difference> {
    let pairs = describe(old).into_iter().zip(describe(new));
    let changed = pairs.filter(|(old, new)| old != new);
    changed
        .map(|((key, before), (_, after))| Difference {
            key: key.into(),
            before,
            after,
        })
        .collect()
}

/// The policy as the registry keeps it. The keys of 0.1.0 are all there, so that a changed default
/// never changes them.
pub fn store(policy: &Policy) -> String {
    stored_keys(policy, ADDED)
        // Values are quoted as JSON, which leaves this one character bare where TOML may not.
        .map(|(key, value, _)| format!("{key} = {}\n", value.replace('\u{7f}', "\\u007f")))
        .collect()
}

/// What a replica needs in order to read the stored policy, and the key that needs it.
pub fn level(policy: &Policy) -> (Level, &'static str) {
    let levels = stored_keys(policy, ADDED).map(|(key, _, level)| (level, key));
    levels.max().unwrap_or((Level::FIRST, "stream"))
}

fn stored_keys(
    policy: &Policy,
    added: &[(&str, Level)],
) -> impl Iterator<Item = (&'static str, String, Level)> {
    let defaults = describe(&Policy::new(""));
    let keys = describe(policy).into_iter().zip(defaults);
    keys.filter_map(|((key, value), (_, default))| {
        let level = match added.iter().find(|(own, _)| *own == key) {
            Some(_) if value == default => return None,
            Some(&(_, level)) => level,
            None => Level::FIRST,
        };
        (!value.is_empty()).then_some((key, value, level))
    })
}

pub fn restore(text: &str) -> Result<Policy> {
    let document = Document {
        file: "settings",
        text,
        env: None,
    };
    document.read(|table| read(table, None))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_added_key_is_stored_and_needs_its_level_only_when_it_is_set() {
        let added = [("ordered", Level(7))];
        let level_of = |policy: &Policy, wanted| {
            let mut keys = stored_keys(policy, &added);
            keys.find(|(key, ..)| *key == wanted)
                .map(|(.., level)| level)
        };
        let mut policy = Policy::new("S");
        assert_eq!(level_of(&policy, "ordered"), None);
        assert_eq!(level_of(&policy, "timeout"), Some(Level::FIRST));
        policy.ordered = true;
        assert_eq!(level_of(&policy, "ordered"), Some(Level(7)));
    }

    #[test]
    fn every_key_that_the_first_release_lacks_has_a_level() {
        let first = "stream subjects start live adopt_consumer timeout max_in_flight max_waiting \
                     max_attempts max_losses backoff max_delay id dedupe_window dedupe_max_ids key \
                     version version_retention max_keys ordered dead_letter";
        for key in KEYS {
            let is_added = ADDED.iter().any(|(added, _)| added == key);
            assert_ne!(first.split(' ').any(|old| old == *key), is_added, "{key}");
        }
    }
}
