//! The kinds of value that flow control has: rates, breakers, and the limits of tenants.

use std::{collections::BTreeMap, time::Duration};

use toml::de::DeValue;

use super::{
    kinds::{MILLISECOND, SECOND, duration, integer, number},
    reader::{Result, Value},
    stored::{Kind, StoredKeys},
    writer::Toml,
};
use crate::{
    ledger::Level,
    model::{BreakerPolicy, Rate, TenantLimits, TenantOverride, text::MAX_TEXT},
};

pub const MAX_IN_FLIGHT: u32 = 1_000_000;
const MAX_RATE: u32 = 10_000_000;
/// The default burst of the highest rate.
const MAX_BURST: u32 = MAX_RATE / 10;
const RATE_UNITS: [(&str, Duration); 3] = [
    ("s", SECOND),
    ("m", Duration::from_mins(1)),
    ("h", Duration::from_hours(1)),
];

/// These two bound a subscription's entry in the registry, which every replica holds.
const MAX_OVERRIDES: usize = 1000;
const MAX_OVERRIDE_NAMES: usize = 64 << 10;

/// "100/s", or a table that gives a burst too.
pub fn rate() -> Kind<Rate> {
    Kind::new(read_rate, write_rate)
}

fn read_rate(value: &Value) -> Result<Rate> {
    let DeValue::Table(_) = value.raw() else {
        return read_limit(value);
    };
    let table = value.table(&["limit", "burst"])?;
    let missing = || value.mistake("has no limit; add one, as in limit = \"100/s\"");
    let mut rate = read_limit(table.get("limit").ok_or_else(missing)?)?;
    table.set("burst", &mut rate.burst, |v| v.integer(1..=MAX_BURST))?;
    Ok(rate)
}

fn read_limit(value: &Value) -> Result<Rate> {
    let text = match value.raw() {
        DeValue::String(_) => value.string()?,
        _ => String::new(),
    };
    parse_limit(&text).ok_or_else(|| {
        value.expected(format!(
            "a whole number from 1 to {MAX_RATE} per s, m or h, like \"100/s\" or \"30/m\""
        ))
    })
}

fn parse_limit(text: &str) -> Option<Rate> {
    let (count, unit) = text.split_once('/')?;
    let count = count.trim().parse().ok();
    let count = count.filter(|count| (1..=MAX_RATE).contains(count))?;
    let (_, per) = RATE_UNITS.iter().find(|(name, _)| *name == unit.trim())?;
    Some(Rate::new(count, *per))
}

fn write_rate(rate: &Rate) -> Toml {
    let unit = RATE_UNITS.iter().find(|(_, per)| *per == rate.per);
    let (unit, _) = unit.expect("a rate is per second, minute or hour");
    let limit = Toml::String(format!("{}/{unit}", rate.count));
    if *rate == Rate::new(rate.count, rate.per) {
        return limit;
    }
    let burst = Toml::Integer(rate.burst.into());
    Toml::Table(vec![("limit", limit), ("burst", burst)])
}

/// True, false or a table. All its keys are stored, so that a changed default never changes them.
#[rustfmt::skip]
pub fn breaker() -> Kind<Option<BreakerPolicy>> {
    StoredKeys::<BreakerPolicy>::new()
        .key("failure_ratio", number(0.01..=1.0), |b| &mut b.failure_ratio)
        .key("min_messages", integer(1..=10_000), |b| &mut b.min_messages)
        .key("window", duration(MILLISECOND), |b| &mut b.window)
        .key("probe_every", duration(MILLISECOND), |b| &mut b.probe_every)
        .nested()
        .or_boolean()
}

#[rustfmt::skip]
pub fn per_tenant() -> Kind<TenantLimits> {
    StoredKeys::<TenantLimits>::new()
        .since(Level::PARKING)
        .key("max_in_flight", integer(1..=MAX_IN_FLIGHT).optional(), |t| &mut t.max_in_flight)
        .key("rate", rate().or("off"), |t| &mut t.rate)
        .key("breaker", breaker(), |t| &mut t.breaker)
        .nested()
        .omitted_if_default()
}

/// There is no "off" for `rate`, since a tenant without one has that of `per_tenant`.
#[rustfmt::skip]
fn override_keys() -> StoredKeys<TenantOverride> {
    StoredKeys::<TenantOverride>::new()
        .since(Level::PARKING)
        .key("max_in_flight", integer(1..=MAX_IN_FLIGHT).optional(), |t| &mut t.max_in_flight)
        .key("rate", rate().optional(), |t| &mut t.rate)
        .key("weight", integer(1..=1000), |t| &mut t.weight)
}

/// A table for each tenant that differs from `per_tenant`.
pub fn overrides() -> Kind<BTreeMap<String, TenantOverride>> {
    let write = |tenants: &BTreeMap<String, TenantOverride>| {
        let named = |(name, own): (&String, _)| (name.clone(), write_override(own));
        Toml::Named(tenants.iter().map(named).collect())
    };
    Kind::new(read_overrides, write).omitted_if_default()
}

pub fn write_override(own: &TenantOverride) -> Toml {
    Toml::Table(override_keys().entries(own))
}

fn read_overrides(value: &Value) -> Result<BTreeMap<String, TenantOverride>> {
    let keys = override_keys().keys;
    let (mut tenants, mut name_bytes) = (BTreeMap::new(), 0);
    for (name, value) in value.entries()? {
        if name.len() > MAX_TEXT {
            return Err(value.mistake("has a name of over 1 KiB, which no tenant has; shorten it"));
        }
        name_bytes += name.len();
        if tenants.len() == MAX_OVERRIDES || name_bytes > MAX_OVERRIDE_NAMES {
            return Err(value.mistake(format!(
                "is past the limit of {MAX_OVERRIDES} tenants, with 64 KiB of names; put what \
                 most of them share in `per_tenant`"
            )));
        }
        refuse_unquoted_dot(&value, &keys.names())?;
        tenants.insert(name.to_owned(), keys.read(&value)?);
    }
    Ok(tenants)
}

/// To TOML, `[tenants.acme.com]` is a table `com` of the tenant `acme`.
fn refuse_unquoted_dot(tenant: &Value, known: &[&str]) -> Result<()> {
    let is_table = |value: &Value| matches!(value.raw(), DeValue::Table(_));
    let mut entries = tenant.entries()?.into_iter();
    match entries.find(|(key, value)| !known.contains(key) && is_table(value)) {
        Some((_, value)) => Err(value.mistake(format!(
            "is an unknown key; the keys here are {}, and a name with a dot needs quotes, as in \
             tenants.\"acme.com\"",
            known.join(", ")
        ))),
        None => Ok(()),
    }
}
