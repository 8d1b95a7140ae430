//! The request for an account's limits and usage.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::exchange::Request;

#[derive(Serialize)]
pub struct GetAccount;

impl Request for GetAccount {
    type Answer = Account;

    fn subject(&self) -> String {
        "INFO".into()
    }

    fn has_body(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Account {
    /// With tiers, these are the totals, and their limits mean nothing.
    #[serde(flatten)]
    pub(in crate::nats) whole: Tier,
    /// By a name such as "R3".
    #[serde(default)]
    pub(in crate::nats) tiers: BTreeMap<String, Tier>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Tier {
    /// The bytes in files, over all replicas.
    pub storage: u64,
    /// What streams have set aside with their `max_bytes`.
    pub reserved_storage: u64,
    pub streams: u64,
    pub consumers: u64,
    pub limits: AccountLimits,
}

/// -1 means no limit.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AccountLimits {
    pub max_memory: i64,
    /// In a tier it is for each replica, and otherwise for all together.
    pub max_storage: i64,
    pub max_streams: i64,
    pub max_consumers: i64,
    pub max_ack_pending: i64,
    pub storage_max_stream_bytes: i64,
    pub max_bytes_required: bool,
}
