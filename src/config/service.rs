//! The top level of the configuration file.

use std::{collections::BTreeMap, path::Path, time::Duration};

use smart_default::SmartDefault;

use super::{
    file::{self, ConfigError},
    forms::parse_address,
    keys::Keys,
    limits::{self, Limits},
    mistake::Mistake,
    nats::{self, NatsSettings},
    reader::{self, Env, Value},
    security::{self, TlsSettings, Token},
    streams::{self, StreamSettings},
    subscription::{self, Draft},
};
use crate::model::{Names, Policy};

/// The most that one file, or one registry, holds.
pub const MAX_SUBSCRIPTIONS: usize = 2000;
const SUBSCRIPTIONS: &str = "subscriptions";

#[derive(Clone, SmartDefault)]
pub struct Config {
    #[default("127.0.0.1:7420")]
    pub listen: String,
    #[default("127.0.0.1:7421")]
    pub http_listen: String,
    pub advertise: Option<String>,
    #[default(Duration::from_secs(25))]
    pub shutdown_grace: Duration,
    pub tls: Option<TlsSettings>,
    pub tokens: Vec<Token>,
    pub nats: NatsSettings,
    pub limits: Limits,
    pub streams: BTreeMap<String, StreamSettings>,
    pub subscriptions: BTreeMap<String, Policy>,
}

#[rustfmt::skip]
fn keys() -> Keys<Config> {
    Keys::<Config>::new()
        .key("listen", address, |c| &mut c.listen)
        .key("http_listen", address, |c| &mut c.http_listen)
        .optional("advertise", address, |c| &mut c.advertise)
        .key("shutdown_grace", |v| v.duration(Duration::ZERO), |c| &mut c.shutdown_grace)
        .key("nats", nats::read, |c| &mut c.nats)
        .optional("tls", security::tls, |c| &mut c.tls)
        .key("tokens", security::tokens, |c| &mut c.tokens)
        .key("limits", limits::read, |c| &mut c.limits)
        // These two come last: they need `limits`, and the prefix of Ackgate's own names.
        .custom("streams", set_streams)
        .custom(SUBSCRIPTIONS, set_subscriptions)
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        file::load(path, |root| keys().read(root))
    }

    pub fn parse(file: &str, bytes: &[u8], env: Env) -> Result<Self, Mistake> {
        file::parse(file, bytes, env, |root| keys().read(root))
    }
}

/// Reads a file's subscriptions alone, so that its secrets need not be at hand. Also returns the
/// keys that were passed over.
pub fn load_subscriptions(
    path: &Path,
) -> Result<(BTreeMap<String, Draft>, Vec<&'static str>), ConfigError> {
    file::load(path, |root| {
        let mut others = keys().names();
        let table = root.table(&others)?;
        others.retain(|&key| key != SUBSCRIPTIONS && table.has(key));
        let drafts = (table.get(SUBSCRIPTIONS)).map(|v| subscriptions(v, subscription::read_draft));
        Ok((drafts.transpose()?.unwrap_or_default(), others))
    })
}

fn address(value: &Value) -> reader::Result<String> {
    value.parsed(parse_address)
}

fn set_streams(value: &Value, config: &mut Config) -> reader::Result<()> {
    let names = Names::new(&config.nats.prefix);
    for (name, value) in value.entries()? {
        let stream = streams::read(name, &value, &names)?;
        config.streams.insert(name.to_owned(), stream);
    }
    Ok(())
}

fn set_subscriptions(value: &Value, config: &mut Config) -> reader::Result<()> {
    let (names, limits) = (Names::new(&config.nats.prefix), config.limits);
    config.subscriptions = subscriptions(value, |v| subscription::read(v, Some(&names), limits))?;
    Ok(())
}

fn subscriptions<T>(
    value: &Value,
    read: impl Fn(&Value) -> reader::Result<T>,
) -> reader::Result<BTreeMap<String, T>> {
    let mut subscriptions = BTreeMap::new();
    for (name, value) in value.entries()? {
        value.check_name(name)?;
        if subscriptions.len() == MAX_SUBSCRIPTIONS {
            return Err(value.mistake(format!(
                "is past the limit of {MAX_SUBSCRIPTIONS} subscriptions"
            )));
        }
        subscriptions.insert(name.to_owned(), read(&value)?);
    }
    Ok(subscriptions)
}
