//! `[limits]`: the most that one subscription may ask of the service's memory.
//!
//! A setting above its limit is refused. One that is left out has its default, or its limit if that
//! is lower.

use super::{
    keys::{Field, Keys},
    reader::{Result, Table, Value},
};
use crate::model::Policy;

/// Each has the name of the setting that it bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub max_waiting: Option<u32>,
    pub dedupe_max_ids: Option<u32>,
    pub max_keys: Option<u32>,
    pub max_in_flight: Option<u32>,
}

/// A key, its limit, and the setting that it bounds.
type Row = (&'static str, Field<Limits, Option<u32>>, Field<Policy, u32>);

#[rustfmt::skip]
const ROWS: [Row; 4] = [
    ("max_waiting", |l| &mut l.max_waiting, |p| &mut p.max_waiting),
    ("dedupe_max_ids", |l| &mut l.dedupe_max_ids, |p| &mut p.dedupe_max_ids),
    ("max_keys", |l| &mut l.max_keys, |p| &mut p.max_keys),
    ("max_in_flight", |l| &mut l.max_in_flight, |p| &mut p.max_in_flight),
];

pub(super) fn read(value: &Value) -> Result<Limits> {
    let keys = ROWS.into_iter().fold(Keys::new(), |keys, (key, limit, _)| {
        keys.optional(key, |v| v.integer(1..=1_000_000_000), limit)
    });
    keys.read(value)
}

impl Limits {
    /// Holds a policy, which has been read from `table`, to these limits.
    pub(super) fn enforce(mut self, table: &Table, policy: &mut Policy) -> Result<()> {
        for (key, limit, setting) in ROWS {
            let (Some(limit), setting) = (*limit(&mut self), setting(policy)) else {
                continue;
            };
            let message = format!(
                "is {setting}, and the service allows {limit}; lower it, or raise `limits.{key}` \
                 in the file of `serve`"
            );
            table.refuse_if(*setting > limit, key, &message)?;
            *setting = limit.min(*setting);
        }
        Ok(())
    }

    /// The `max_waiting` of a subscription that sets none.
    pub fn default_max_waiting(self) -> u32 {
        let default = Policy::default().max_waiting;
        self.max_waiting.map_or(default, |limit| limit.min(default))
    }
}
