//! What an account's limits mean for the streams in it.

use super::{
    Error, Link,
    api::{Account, GetAccount, Tier},
};
use crate::model::Quota;

impl Link {
    /// It needs the permission for `$JS.API.INFO`, which nothing else does.
    pub async fn account(&self) -> Result<Account, Error> {
        self.call(GetAccount).await
    }
}

impl Account {
    /// Each with its name, which is empty in an account that has no tiers.
    pub fn tiers(&self) -> impl Iterator<Item = (&str, &Tier)> {
        let named = self.tiers.iter().map(|(name, tier)| (name.as_str(), tier));
        named.chain(self.tiers.is_empty().then_some(("", &self.whole)))
    }

    /// The one that a stream with so many replicas is in, if it may exist.
    pub fn tier(&self, replicas: u8) -> Option<&Tier> {
        match self.tiers.is_empty() {
            true => Some(&self.whole),
            false => self.tiers.get(&format!("R{replicas}")),
        }
    }

    /// How many bytes all streams with so many replicas may hold, if there is a limit.
    pub fn room(&self, replicas: u8) -> Option<u64> {
        let limit = u64::try_from(self.tier(replicas)?.limits.max_storage).ok()?;
        Some(match self.tiers.is_empty() {
            true => limit / u64::from(replicas.max(1)),
            false => limit,
        })
    }

    /// Of each tier that has a limit.
    pub fn quotas(&self) -> Vec<Quota> {
        let quota = |(name, tier): (&str, &Tier)| {
            let replicas = name.trim_start_matches('R').parse().unwrap_or(1);
            let limit = u64::try_from(tier.limits.max_storage)
                .ok()
                .filter(|&limit| limit > 0)?;
            Some(Quota {
                tier: name.to_owned(),
                used: tier.storage,
                limit: limit.saturating_mul(replicas),
            })
        };
        self.tiers().filter_map(quota).collect()
    }
}
