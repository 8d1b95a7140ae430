//! Turns the configuration file into settings and policies.

mod nats;
mod reader;
pub mod reset;
mod security;
mod streams;
pub mod subscription;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, io::Read, path::Path, time::Duration};

use self::reader::{Document, Env, Table, Value};
pub use self::{
    nats::{Login, NatsSettings, parse_servers},
    reader::Mistake,
    security::{Permission, Secret, TlsSettings, Token},
    streams::StreamSettings,
};
pub use crate::model::is_name;
use crate::model::{Names, Policy};

const MAX_FILE_BYTES: u64 = 2 << 20;
/// The most that one file, or one registry, holds.
pub const MAX_SUBSCRIPTIONS: usize = 2000;

#[derive(Clone)]
pub struct Config {
    pub listen: String,
    pub http_listen: String,
    pub advertise: Option<String>,
    pub shutdown_grace: Duration,
    pub tls: Option<TlsSettings>,
    pub tokens: Vec<Token>,
    pub nats: NatsSettings,
    pub streams: BTreeMap<String, StreamSettings>,
    pub subscriptions: BTreeMap<String, Policy>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {0}: {1}")]
    Unreadable(String, std::io::Error),
    #[error(transparent)]
    Mistake(#[from] Mistake),
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:7420".into(),
            http_listen: "127.0.0.1:7421".into(),
            shutdown_grace: Duration::from_secs(25),
            advertise: None,
            tls: None,
            tokens: Vec::new(),
            nats: NatsSettings::default(),
            streams: BTreeMap::new(),
            subscriptions: BTreeMap::new(),
        }
    }
}

const KEYS: &[&str] = &[
    "listen",
    "http_listen",
    "advertise",
    "shutdown_grace",
    "nats",
    "tls",
    "tokens",
    "streams",
    "subscriptions",
];

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        load(path, read)
    }

    pub fn parse(file: &str, bytes: &[u8], env: Env) -> Result<Self, Mistake> {
        parse(file, bytes, env, read)
    }
}

/// Reads a file's subscriptions alone, so that its secrets need not be at hand. Also returns the
/// keys that it has passed over.
pub fn load_subscriptions(
    path: &Path,
) -> Result<(BTreeMap<String, Policy>, Vec<&'static str>), ConfigError> {
    load(path, |root| {
        let table = root.table(KEYS)?;
        let others = KEYS
            .iter()
            .filter(|&&key| key != "subscriptions" && table.get(key).is_some());
        Ok((subscriptions(&table, None)?, others.copied().collect()))
    })
}

fn load<T>(path: &Path, read: impl FnOnce(&Value) -> reader::Result<T>) -> Result<T, ConfigError> {
    let file = path.display().to_string();
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| ConfigError::Unreadable(file.clone(), error))?;
    Ok(parse(
        &file,
        &bytes,
        &|name| std::env::var(name).ok(),
        read,
    )?)
}

fn parse<T>(
    file: &str,
    bytes: &[u8],
    env: Env,
    read: impl FnOnce(&Value) -> reader::Result<T>,
) -> Result<T, Mistake> {
    let mistake = |before: &[u8], message: &str| Mistake {
        file: file.to_owned(),
        line: before.split(|&byte| byte == b'\n').count(),
        message: message.to_owned(),
    };
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(mistake(&[], "the file is larger than 2 MiB"));
    }
    let not_utf8 = "this is not UTF-8 text; save the file as UTF-8";
    let text = str::from_utf8(bytes).map_err(|e| mistake(&bytes[..e.valid_up_to()], not_utf8))?;
    if let Some((before, _)) = text.split_once('\0') {
        return Err(mistake(before.as_bytes(), not_utf8));
    }
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let env = Some(env);
    Document { file, text, env }.read(read)
}

fn read(root: &Value) -> reader::Result<Config> {
    let table = root.table(KEYS)?;
    let mut config = Config::default();
    let address = |v: &Value| parse_address(&v.string()?).map_err(|form| v.expected(form));
    table.set("listen", &mut config.listen, address)?;
    table.set("http_listen", &mut config.http_listen, address)?;
    config.advertise = table.read("advertise", address)?;
    table.set("shutdown_grace", &mut config.shutdown_grace, |v| {
        v.duration(Duration::ZERO)
    })?;
    table.set("nats", &mut config.nats, nats::read)?;
    config.tls = table.read("tls", security::tls)?;
    table.set("tokens", &mut config.tokens, security::tokens)?;
    let names = Names::new(&config.nats.prefix);
    for (name, value) in table.read("streams", Value::entries)?.unwrap_or_default() {
        let stream = streams::read(name, &value, &names)?;
        config.streams.insert(name.to_owned(), stream);
    }
    config.subscriptions = subscriptions(&table, Some(&names))?;
    Ok(config)
}

fn subscriptions(root: &Table, names: Option<&Names>) -> reader::Result<BTreeMap<String, Policy>> {
    let mut subscriptions = BTreeMap::new();
    for (name, value) in root
        .read("subscriptions", Value::entries)?
        .unwrap_or_default()
    {
        check_name(name, &value)?;
        if subscriptions.len() == MAX_SUBSCRIPTIONS {
            return Err(value.mistake(format!(
                "is past the limit of {MAX_SUBSCRIPTIONS} subscriptions"
            )));
        }
        subscriptions.insert(name.to_owned(), subscription::read(&value, names)?);
    }
    Ok(subscriptions)
}

fn check_name(name: &str, value: &Value) -> reader::Result<()> {
    if !is_name(name) {
        return Err(value.mistake("has a bad name; use 1 to 64 letters, digits, `-` or `_`"));
    }
    Ok(())
}

/// The error goes on from "must be".
pub fn parse_address(text: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_alphanumeric() || ".-_:[]%".contains(c);
    match text.rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && host.chars().all(plain) && port.parse::<u16>().is_ok() =>
        {
            Ok(text.to_owned())
        }
        _ => Err("a host and a port, like \"127.0.0.1:7420\""),
    }
}

/// The error goes on from "must be".
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const CENTURY: Duration = Duration::from_secs(36_525 * 86_400);
    if text.parse::<u32>().is_ok_and(|n| n > 0) {
        return Err(format!(
            "a duration with a unit, such as \"{text}s\" or \"{text}ms\""
        ));
    }
    // To humantime, "5M" is five months.
    match humantime::parse_duration(text) {
        Ok(duration) if duration > CENTURY => Err("at most 100 years".into()),
        Ok(duration) if !text.contains('M') => Ok(duration),
        _ => Err("a duration like \"500ms\", \"30s\", \"5m\", \"2h\" or \"7d\"".into()),
    }
}

/// In the largest unit that keeps it exact.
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
