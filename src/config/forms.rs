//! Names, addresses and durations as text. The file and the command line's flags share these forms.

use std::{borrow::Cow, time::Duration};

/// The form that a text should have had. Its words go on from "must be".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Expected(Cow<'static, str>);

impl Expected {
    pub(super) fn new(form: impl Into<Cow<'static, str>>) -> Self {
        Self(form.into())
    }
}

/// Whether JetStream takes this as the name of a stream or a consumer.
pub(super) fn is_jetstream_name(name: &str) -> bool {
    let refused = |c: char| c.is_whitespace() || c.is_control() || ".*>/\\".contains(c);
    (1..=255).contains(&name.len()) && !name.contains(refused)
}

pub(super) fn parse_stream_name(text: &str) -> Result<String, Expected> {
    let form = || Expected::new("a stream's name, with no space, dot, slash, `*` or `>`");
    is_jetstream_name(text)
        .then(|| text.to_owned())
        .ok_or_else(form)
}

pub fn parse_address(text: &str) -> Result<String, Expected> {
    let plain = |c: char| c.is_ascii_alphanumeric() || ".-_:[]%".contains(c);
    match text.rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && host.chars().all(plain) && port.parse::<u16>().is_ok() =>
        {
            Ok(text.to_owned())
        }
        _ => Err(Expected::new("a host and a port, like \"127.0.0.1:7420\"")),
    }
}

pub fn parse_duration(text: &str) -> Result<Duration, Expected> {
    const CENTURY: Duration = Duration::from_secs(36_525 * 86_400);
    if text.parse::<u32>().is_ok_and(|n| n > 0) {
        return Err(Expected::new(format!(
            "a duration with a unit, such as \"{text}s\" or \"{text}ms\""
        )));
    }
    // To humantime, "5M" is five months.
    match humantime::parse_duration(text) {
        Ok(duration) if duration > CENTURY => Err(Expected::new("at most 100 years")),
        Ok(duration) if !text.contains('M') => Ok(duration),
        _ => Err(Expected::new(
            "a duration like \"500ms\", \"30s\", \"5m\", \"2h\" or \"7d\"",
        )),
    }
}

/// The duration in the largest single unit that keeps it exact, as the registry stores it.
pub fn format_duration(duration: Duration) -> String {
    const SECOND: u128 = 1_000_000_000;
    let units = [
        ("d", 86_400 * SECOND),
        ("h", 3600 * SECOND),
        ("m", 60 * SECOND),
        ("s", SECOND),
        ("ms", 1_000_000),
    ];
    let nanos = duration.as_nanos();
    let unit = units
        .into_iter()
        .find(|(_, size)| nanos.is_multiple_of(*size));
    let (name, size) = unit.unwrap_or(("ns", 1));
    format!("{}{name}", nanos / size)
}
